import numpy as np
import pytest
from sklearn import metrics

from flowwarden.evaluation import splits
from flowwarden.evaluation.measures import confusion_of, report

RANDOM = np.random.default_rng(0)
TRUTH, SAID = RANDOM.choice(["benign", "dos", "probe"], (2, 500))


def test_measures_agree_with_scikit_learn():
    measured, attack, flagged = report(confusion_of(TRUTH, SAID)), TRUTH != "benign", SAID != "benign"
    functions = {
        "accuracy": metrics.accuracy_score,
        "sensitivity": metrics.recall_score,
        "precision": metrics.precision_score,
        "f_measure": metrics.f1_score,
        "mcc": metrics.matthews_corrcoef,
    }
    for name, function in functions.items():
        assert measured[name] == pytest.approx(function(attack, flagged))
    assert measured["specificity"] == pytest.approx(metrics.recall_score(~attack, ~flagged)) == 1 - measured["fpr"]
    assert measured["npv"] == pytest.approx(metrics.precision_score(~attack, ~flagged))
    assert measured["attack_class_mean"]["sensitivity"] == pytest.approx(
        metrics.recall_score(TRUTH, SAID, labels=["dos", "probe"], average="macro")
    )


def test_a_measure_without_rows_is_unknown():
    assert report(confusion_of(["benign"], ["benign"]))["sensitivity"] is None


def test_splits():
    held = splits.stratified(TRUTH, 0.2, seed=1)
    assert all(abs(held[name == TRUTH].mean() - 0.2) < 0.01 for name in set(TRUTH))
    assert (sum(splits.folds(TRUTH, 5, seed=1)) == 1).all()
    times = RANDOM.permutation(500)
    late = splits.by_time(TRUTH, times, 0.2)
    assert times[late & (TRUTH == "dos")].min() > times[~late & (TRUTH == "dos")].max()
    hosts = times % 10
    held = splits.by_host(hosts, 0.2, seed=1)
    assert len(set(hosts[held])) == 2 and not set(hosts[held]) & set(hosts[~held])
