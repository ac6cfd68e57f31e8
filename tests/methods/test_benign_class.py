import numpy as np
import pytest

import flowwarden
from flowwarden.errors import FlowwardenError
from flowwarden.methods import make_method
from tests.support.tables import kdd, source

RANDOM = np.random.default_rng(0)
IS_ATTACK = np.arange(600) >= 500
ROWS = np.column_stack([RANDOM.normal(8 * IS_ATTACK, 1), RANDOM.normal(5, 1, 600)])
# Like benign rows in the one feature that the trees can use.
NOVEL = [[0, 500]]


def fitted(benign, attack, method="boost-novelty", /, **settings):
    return make_method(method, **settings).fit(ROWS, np.where(IS_ATTACK, attack, benign))


@pytest.mark.parametrize(
    ("benign", "attack"),
    [
        ("clean", "attack"), ("good", "bad"), (1, -1), (1.0, -1.0), ("1", "-1"), (0, 1), (False, True),
        ("Not Malicious", "Malicious"), ("regular", "anomaly"), ("safe", "dos"), ("normal", "abnormal"),
    ],
)  # fmt: skip
def test_usual_names_tell_the_benign_class_so_that_novelty_is_an_attack(benign, attack):
    model = fitted(benign, attack, rounds=10)
    assert model.classes_[model.benign_] == benign and model.predict(NOVEL)[0] == attack


@pytest.mark.parametrize(("benign", "attack"), [("web", "ssh"), (2, 1), (1, 0), (-1, 1)])
def test_the_benign_class_can_be_stated(benign, attack):
    assert fitted(benign, attack, rounds=10, benign=benign).predict(NOVEL)[0] == attack


def test_a_stated_class_must_be_one_of_the_labels():
    with pytest.raises(FlowwardenError, match="'a', 'b'"):
        fitted("a", "b", benign="c")


@pytest.mark.parametrize("method", ["boost-novelty", "lkm-fuzzy", "fcm-ae"])
def test_labels_that_do_not_tell_make_no_class_benign_whatever_their_order(method):
    with pytest.warns(UserWarning, match="name it with benign="):
        one, other = fitted(1, 2, method), fitted(2, 1, method)
    assert one.benign_ is None and other.benign_ is None
    assert ((one.predict(ROWS) == 2) == IS_ATTACK).mean() > 0.98
    assert ((other.predict(ROWS) == 1) == IS_ATTACK).mean() > 0.98


def test_train_names_the_classes_when_none_is_benign():
    with pytest.raises(FlowwardenError, match=r"its classes are .*dos"):
        flowwarden.train(source(kdd().replace(b"normal", b"smurf", -1)))
    with pytest.raises(FlowwardenError, match="label harmless rows benign"):
        flowwarden.train(source(kdd()), settings={"benign": "dos"})
