"""Ours, and the default: boosted trees for known attacks, and a novelty score for the others."""

import numpy as np

from flowwarden.learning.batches import apply_in_pieces
from flowwarden.learning.estimator import Amount, Positive, Rate, Share, seed_from, settings
from flowwarden.learning.novelty import Distance, TwoStageVerdict
from flowwarden.learning.sampling import by_class
from flowwarden.learning.scaling import Scaler
from flowwarden.learning.stage import Array, Chain, Constant, Stage
from flowwarden.learning.trees.boosting import as_shares, boost, telling_rows
from flowwarden.methods.method import Method

_HELD_OUT_SHARE, _FEWEST_TO_HOLD_OUT = 0.25, 100
_NOVELTY_ROWS, _FAMILY_ROWS_A_CLASS = 100_000, 20_000


@settings
class BoostNovelty(Method):
    """Both thresholds are set on held-out benign rows, so that together they flag `false_positive_rate` of them."""

    uses_benign = True

    false_positive_rate: Rate = 0.005
    # The trees' part of that budget. The novelty score gets what they leave.
    tree_budget_share: Share = 0.5
    # Far down among benign rows, the trees' order is noise that does not carry over to other traffic.
    most_tree_rate: Share = 0.005
    rounds: Positive = 100
    leaves: Positive = 31
    learning_rate: Rate = 0.15
    ridge: Amount = 0.001

    def _train(self, rows: Array, classes: Array, random: np.random.Generator) -> Stage:
        if self.benign_ is None:
            # Nothing is novel, and no alarm is false, without a benign class.
            count = len(self.classes_)
            return as_shares(boost(rows, classes, count, seed_from(random), self.rounds, **self._tree_settings()))
        is_attack = classes != self.benign_
        benign = random.permutation(np.flatnonzero(~is_attack))
        held_count = min(int(len(benign) * _HELD_OUT_SHARE), _NOVELTY_ROWS) if len(benign) >= _FEWEST_TO_HOLD_OUT else 0
        held_out, known = rows[benign[: held_count or None]], rows[benign[held_count:][:_NOVELTY_ROWS]]
        used, weights = telling_rows(
            rows, is_attack, np.sort(np.r_[benign[held_count:], np.flatnonzero(is_attack)]), random
        )
        trees = boost(rows[used], is_attack[used], 2, seed_from(random), self.rounds, weights, **self._tree_settings())
        scaler = Scaler.fit(known, "standard", log=True, clip=1e3)
        novelty = Chain([scaler, Distance.fit(scaler.apply(known), max(self.ridge, 1e-9))])

        logits, distances = apply_in_pieces(trees, held_out)[:, 0], apply_in_pieces(novelty, held_out)
        budget = int(self.false_positive_rate * (len(held_out) + 1))
        tree_rate = min(self.tree_budget_share * self.false_positive_rate, self.most_tree_rate)
        tree_threshold = _exceeded_by(logits, int(tree_rate * (len(held_out) + 1)))
        passed = logits <= tree_threshold
        novelty_threshold = _exceeded_by(distances[passed], budget - int((~passed).sum()))
        self.report_["held-out benign rows"] = held_count
        self.report_["of them flagged"] = int((~passed | (distances > novelty_threshold)).sum())
        family = self._family_stage(rows, classes, np.flatnonzero(is_attack), random)
        return TwoStageVerdict(
            trees, tree_threshold, novelty, novelty_threshold, family, self.benign_, len(self.classes_)
        )

    def _tree_settings(self) -> dict[str, float]:
        return {"num_leaves": max(self.leaves, 2), "learning_rate": self.learning_rate}

    def _family_stage(self, rows: Array, classes: Array, attacks: Array, random: np.random.Generator) -> Stage:
        count = len(self.classes_) - 1
        if count == 1:
            return Constant(np.ones(1))
        chosen = attacks[by_class(classes[attacks], _FAMILY_ROWS_A_CLASS, random)]
        families = classes[chosen] - (classes[chosen] > self.benign_)
        trees = boost(rows[chosen], families, count, seed_from(random), self.rounds // 3 + 1, **self._tree_settings())
        return as_shares(trees)


def _exceeded_by(scores: Array, count: int) -> float:
    """The lowest threshold that at most `count` of the scores exceed."""
    return float(np.sort(scores)[max(len(scores) - 1 - max(count, 0), 0)]) if len(scores) else 0.0
