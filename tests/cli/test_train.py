import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import polars as pl
import pytest

import flowwarden
from tests.support import renderers, traffic
from tests.support.tables import kdd, kdd_rows, source

FAMILIES = {"normal": "benign", "neptune": "dos", "satan": "probe"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    flowwarden.train(source(kdd())).save(path := tmp_path_factory.mktemp("model") / "kdd.model")
    return path


def agreement(predicted, seed):
    return (predicted == pl.Series([FAMILIES[row[41]] for row in kdd_rows(len(predicted), seed)])).mean()


def test_train_is_repeatable_and_reports_its_rows(command, model, tmp_path):
    (tmp_path / "a.txt").write_bytes(kdd() + kdd(100))
    result = command("train", tmp_path / "a.txt", "-o", tmp_path / "again.model")
    assert result.status == 0 and "without duplicates: benign" in result.err
    assert flowwarden.score(source(kdd(seed=2)), tmp_path / "again.model").equals(
        flowwarden.score(source(kdd(seed=2)), model)
    )


def test_score_gives_a_row_for_each_row_in_order_without_labels(command, model, tmp_path):
    rows = kdd(200, seed=1, columns=41).splitlines(keepends=True)
    (tmp_path / "new.txt").write_bytes(b"".join([*rows[:50], b"0,tcp,cut\n", *rows[50:]]))
    assert command("score", tmp_path / "new.txt", "--model", model, "-o", tmp_path / "out.parquet").status == 3
    scores = pl.read_parquet(tmp_path / "out.parquet")
    assert scores["predicted"][50] is None and "line 51" in scores["problem"][50]
    assert agreement(scores["predicted"].drop_nulls(), seed=1) > 0.97
    assert ((scores["score"] > 0.5) == (scores["predicted"] != "benign")).all()


def test_evaluate(command, model, tmp_path):
    (tmp_path / "a.txt").write_bytes(kdd(seed=1))
    measures = json.loads(command("evaluate", tmp_path / "a.txt", "--model", model, "--format", "json").out)
    assert (
        measures["rows"] == 600 and measures["accuracy"] > 0.97 and set(measures["classes"]) == set(FAMILIES.values())
    )
    assert "sensitivity" in command("evaluate", tmp_path / "a.txt", "--model", model).out


def test_findings_from_a_table_without_addresses(model):
    findings = flowwarden.detect(source(kdd(seed=1)), models=[model])
    serious = [finding for finding in findings if finding.severity != "low"]
    assert {(finding.kind, finding.source, finding.evidence["family"]) for finding in serious} == {
        ("classified_attack", None, "dos"),
        ("classified_attack", None, "probe"),
    }
    assert all(finding.evidence["explanation"] for finding in findings)


def test_a_model_refuses_other_features(command, model, tmp_path):
    (tmp_path / "a.log").write_bytes(renderers.zeek(traffic.scan()))
    result = command("detect", tmp_path / "a.log", "--model", model)
    assert result.status == 2 and result.err.count("\n") == 1 and "KDD" in result.err


def test_damaged_foreign_and_newer_models_are_refused(command, model, tmp_path):
    (tmp_path / "a.txt").write_bytes(kdd(20))
    (tmp_path / "cut").write_bytes(model.read_bytes()[:-99])
    (tmp_path / "pickle").write_bytes(pickle.dumps({}))
    for name, document in [
        ("newer", '{"format": 2}'),
        ("foreign", '{"format": 1, "model": {"$type": "Popen"}}'),
    ]:
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("model.json", document)
    for name in ("cut", "pickle", "newer", "foreign", "absent"):
        result = command("evaluate", tmp_path / "a.txt", "--model", tmp_path / name)
        assert result.status == 2 and result.err.count("\n") == 1 and name in result.err


def test_a_model_of_format_1_opens_and_scores_without_the_training_stack(tmp_path):
    """The file was trained on `kdd()`, and must never be made anew."""
    (tmp_path / "a.txt").write_bytes(kdd(seed=1))
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['sklearn', 'lightgbm', 'jax'])); import flowwarden; "
        "print(flowwarden.evaluate(sys.argv[1], sys.argv[2])['class_accuracy'])"
    )
    arguments = [
        sys.executable,
        "-c",
        script,
        tmp_path / "a.txt",
        Path(__file__).parents[1] / "stored/format-1.model",
    ]
    assert float(subprocess.run(arguments, capture_output=True, check=True).stdout) > 0.97


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (kdd(columns=41), [], "no labelled rows"),
        (kdd().replace(b"neptune", b"normal").replace(b"satan", b"normal"), [], "one class"),
        (kdd().replace(b"normal", b"smurf"), [], "no benign rows"),
        (kdd(), ["--set", "depth=3"], "no setting 'depth'"),
        (kdd(), ["--set", "rounds=-1"], "rounds=-1"),
        (kdd(), ["--false-positive-rate", "5"], "less than 1"),
        (kdd(), ["--method", "magic"], "choose from"),
    ],
    ids=range(7),
)
def test_what_cannot_be_trained_says_why(command, tmp_path, content, options, cause):
    (tmp_path / "a.txt").write_bytes(content)
    result = command("train", tmp_path / "a.txt", "-o", tmp_path / "m", *options)
    assert result.status == 2 and cause in result.err and not (tmp_path / "m").exists()


def test_nsl_kdd_holdout(data):
    model = flowwarden.train(data / "benchmarks/nsl-kdd/KDDTrain+.txt.gz", holdout=0.2)
    assert model.notes["holdout"]["class_accuracy"] >= 0.995
    assert 0.75 < flowwarden.evaluate(data / "benchmarks/nsl-kdd/KDDTest+.txt.gz", model)["accuracy"] < 0.95


def test_a_model_from_the_corrected_tables_runs_on_captures(data):
    model = flowwarden.train(data / "benchmarks/cse-cic-ids2018-improved")
    capture = data / "captures/applications/android.pcap"
    assert len(flowwarden.score(capture, model)["predicted"].drop_nulls()) == len(flowwarden.read_flows(capture))
