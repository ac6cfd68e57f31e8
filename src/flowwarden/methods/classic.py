"""The papers' comparison models, apart from the networks."""

import warnings

import numpy as np
from sklearn import ensemble, linear_model, svm, tree
from sklearn.exceptions import ConvergenceWarning

from flowwarden.learning.estimator import Amount, Positive, Rate, seed_from, settings
from flowwarden.learning.instances import Neighbours, RadialBasis, Vote
from flowwarden.learning.sampling import in_proportion
from flowwarden.learning.scaling import Linear, Scaler, compressed
from flowwarden.learning.stage import Array, Chain, Softmax, Stage
from flowwarden.learning.trees.boosting import as_shares, boost
from flowwarden.learning.trees.forest import from_sklearn
from flowwarden.methods.method import Method


@settings
class ScaledMethod(Method):
    """Trains on standardised features."""

    log: bool = True

    def _train_scaled(self, rows: Array, classes: Array, random: np.random.Generator) -> Stage:
        raise NotImplementedError

    def _train(self, rows: Array, classes: Array, random: np.random.Generator) -> Stage:
        scaler = Scaler.fit(rows, "standard", self.log)
        return Chain([scaler, self._train_scaled(scaler.apply(rows), classes, random)])


@settings
class LogisticRegression(ScaledMethod):
    iterations: Positive = 200

    def _train_scaled(self, rows: Array, classes: Array, random: np.random.Generator) -> Stage:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fitted = linear_model.LogisticRegression(max_iter=self.iterations).fit(rows, classes)
        missing = len(self.classes_) - len(fitted.coef_)  # for two classes, only the second has weights
        return Chain(
            [Linear(np.pad(fitted.coef_.T, ((0, 0), (missing, 0))), np.pad(fitted.intercept_, (missing, 0))), Softmax()]
        )


@settings
class Svm(ScaledMethod):
    """An RBF machine for each class against the rest. Training is quadratic, so it takes a sample."""

    most_rows: Positive = 10_000
    penalty: Amount = 10.0

    def _train_scaled(self, rows: Array, classes: Array, random: np.random.Generator) -> Stage:
        chosen, gamma = in_proportion(classes, self.most_rows, random), 1 / rows.shape[1]
        weights, bias = (
            np.zeros((len(chosen), len(self.classes_)), np.float32),
            np.zeros(len(self.classes_), np.float32),
        )
        for value in range(len(self.classes_)):
            machine = svm.SVC(C=self.penalty, gamma=gamma).fit(rows[chosen], classes[chosen] == value)
            weights[machine.support_, value], bias[value] = machine.dual_coef_[0], machine.intercept_[0]
        used = weights.any(axis=1)
        return Chain([RadialBasis(rows[chosen][used], gamma), Linear(weights[used], bias), Softmax()])


def nearest_neighbours(
    rows: Array,
    classes: Array,
    class_count: int,
    random: np.random.Generator,
    neighbours: int = 5,
    most_rows: int = 20_000,
) -> Stage:
    chosen = in_proportion(classes, most_rows, random)
    return Neighbours(rows[chosen], classes[chosen], neighbours, class_count)


@settings
class Knn(ScaledMethod):
    neighbours: Positive = 5
    most_rows: Positive = 20_000

    def _train_scaled(self, rows: Array, classes: Array, random: np.random.Generator) -> Stage:
        return nearest_neighbours(rows, classes, len(self.classes_), random, self.neighbours, self.most_rows)


@settings
class DecisionTree(Method):
    def _train(self, rows: Array, classes: Array, random: np.random.Generator) -> Stage:
        fitted = tree.DecisionTreeClassifier(random_state=seed_from(random)).fit(compressed(rows, log=False), classes)
        return from_sklearn([fitted], fitted.classes_, len(self.classes_))


@settings
class RandomForest(Method):
    trees: Positive = 50

    def _train(self, rows: Array, classes: Array, random: np.random.Generator) -> Stage:
        forest = ensemble.RandomForestClassifier(self.trees, n_jobs=-1, random_state=seed_from(random))
        forest.fit(compressed(rows, log=False), classes)
        self.report_["importance"] = forest.feature_importances_.tolist()
        return from_sklearn(forest.estimators_, forest.classes_, len(self.classes_))


@settings
class LightGbm(Method):
    rounds: Positive = 100
    leaves: Positive = 31
    learning_rate: Rate = 0.1

    def _train(self, rows: Array, classes: Array, random: np.random.Generator) -> Stage:
        shape = {"num_leaves": max(self.leaves, 2), "learning_rate": self.learning_rate}
        return as_shares(boost(rows, classes, len(self.classes_), seed_from(random), self.rounds, **shape))


@settings
class Voting(Method):
    """The mean of a decision tree's, a random forest's, logistic regression's and kNN's class shares."""

    def _train(self, rows: Array, classes: Array, random: np.random.Generator) -> Stage:
        voters = (DecisionTree, RandomForest, LogisticRegression, Knn)
        return Vote([voter(random_state=seed_from(random)).fit(rows, classes).stage_ for voter in voters])
