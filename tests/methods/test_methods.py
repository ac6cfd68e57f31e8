"""What holds for every method."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

import flowwarden
from flowwarden.errors import FlowwardenError
from flowwarden.evaluation.papers import PAPERS
from flowwarden.methods import METHODS, make_method
from tests.support.tables import kdd, source

every_method = pytest.mark.parametrize("name", METHODS)
shares_models = pytest.mark.xdist_group("saved models")
published_methods = pytest.mark.parametrize("name", PAPERS)
# The checks fit each method some fifty times, and do not need long searches.
BRIEF = {"evaluations": 40, "rounds": 20, "candidate_rules": 12, "trees": 10, "sub_clusters": 4, "units": 32}


def brief(name):
    settings = make_method(name).get_params()
    return make_method(name, **{key: value for key, value in BRIEF.items() if key in settings})


# The other networks differ from `dnn` only in their forward pass, and compiling them for each check is slow.
@pytest.mark.parametrize("name", [name for name in METHODS if name not in ("cnn", "lstm", "gru", "conv-autoencoder")])
def test_scikit_learns_checks(name):
    with warnings.catch_warnings(action="ignore"):
        results = check_estimator(brief(name), on_fail=None)
    assert [(result["check_name"], result["exception"]) for result in results if result["status"] == "failed"] == []
    assert len(results) > 40


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name in METHODS:
        flowwarden.train(source(kdd()), method=name).save(folder / name)
    return folder


@shares_models
def test_every_saved_model_scores_without_the_training_stack(saved, tmp_path):
    (tmp_path / "new.txt").write_bytes(kdd(seed=1))
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['sklearn', 'lightgbm', 'jax', 'optax'])); import flowwarden; "
        "print(*(flowwarden.evaluate(sys.argv[1], path)['class_accuracy'] for path in sys.argv[2:]))"
    )
    arguments = [sys.executable, "-c", script, tmp_path / "new.txt", *(saved / name for name in METHODS)]
    accuracies = subprocess.run(arguments, capture_output=True, check=True).stdout.split()
    assert {name: float(accuracy) > 0.95 for name, accuracy in zip(METHODS, accuracies, strict=True)} == dict.fromkeys(
        METHODS, True
    )


@shares_models
def test_findings_are_explained_in_each_methods_way(saved):
    wording = {"enhanced-id3": (", above", ", at most"), "lkm-fuzzy": ("THEN dos",), "flibcm-maxout": (", usually",)}
    for name in METHODS:
        findings = flowwarden.detect(source(kdd(seed=1)), models=[saved / name])
        (reason, *_) = next(f for f in findings if f.evidence["family"] == "dos").evidence["explanation"]
        assert any(words in reason for words in wording.get(name, [" is "])), name


@published_methods
@pytest.mark.parametrize("preset", ["tuned", "published"])
def test_a_seed_gives_one_model_file(name, preset, tmp_path):
    for copy in "ab":
        flowwarden.train(source(kdd(200)), method=name, preset=preset, seed=7).save(tmp_path / copy)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@every_method
def test_awkward_data(name):
    random = np.random.default_rng(0)
    labels = np.array(["benign"] * 150 + ["dos"] * 148 + ["rare"] * 2)
    rows = np.column_stack([random.normal(10 * (labels != "benign"), 1), np.ones(300), random.random(300)])
    rows[::25, 2], rows[5, 2] = np.inf, np.nan
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        fitted = brief(name).fit(rows, labels)
        assert np.isfinite(fitted.predict_proba(np.vstack([rows, [-np.inf, 1e38, np.nan]]))).all()
    assert ((fitted.predict(rows) == "benign") == (labels == "benign")).mean() > 0.95
    assert np.isfinite(brief(name).fit(np.ones((300, 3)), labels).predict_proba(rows)).all()
    with pytest.raises(FlowwardenError, match="one class"):
        brief(name).fit(rows, ["benign"] * 300)


@shares_models
def test_an_unseen_symbol_is_no_error(saved):
    scores = flowwarden.score(source(kdd(seed=1).replace(b"private", b"brand_new")), saved / "flibcm-maxout")
    assert (
        scores["predicted"].null_count() == 0 and (scores.filter(label="neptune")["predicted"] != "benign").mean() > 0.9
    )


def test_stages_can_be_swapped_from_the_command_line(command, tmp_path):
    (tmp_path / "a.txt").write_bytes(kdd())
    train = ["train", tmp_path / "a.txt", "-o", tmp_path / "m", "--method"]
    assert command(*train, "kmeans-dbn", "--set", "optimiser=whale", "--set", "widths=8,4").status == 0
    assert (
        flowwarden.load_model(tmp_path / "m").notes["settings"].items()
        >= {"optimiser": "whale", "widths": [8, 4]}.items()
    )
    assert "grey-wolf" in command(*train, "kmeans-dbn", "--set", "optimiser=owl").err


def test_self_taught_learns_from_unlabelled_rows():
    alone, helped = (
        flowwarden.train(source(kdd()), method="self-taught", unlabelled=more).stage.stages[1].parameters[0]
        for more in (None, source(kdd(seed=5, columns=41)))
    )
    assert not np.array_equal(alone, helped)


def test_training_a_network_without_jax_names_the_extra(tmp_path):
    (tmp_path / "a.txt").write_bytes(kdd())
    script = "import sys; sys.modules['optax'] = None; from flowwarden.cli.main import run; run()"
    done = subprocess.run(
        [sys.executable, "-c", script, "train", tmp_path / "a.txt", "-o", tmp_path / "m", "--method", "dnn"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and "flowwarden[deep]" in done.stderr.splitlines()[-1]
