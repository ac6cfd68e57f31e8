import pytest

import flowwarden
from flowwarden.errors import FlowwardenError
from flowwarden.evaluation.papers import PAPERS
from flowwarden.flows.rules import LabelRules
from flowwarden.outputs import lines
from flowwarden.readers.reader import FlowReader
from tests.support import traffic as t
from tests.support.renderers import aws, capture, zeek
from tests.support.tables import detect, source

YESTERDAY = t.browsing(0) + t.guessing(sessions=80) + t.scan()
TODAY = t.browsing(1) + t.guessing("198.18.0.1", sessions=70)


def labelled(tmp_path, text, name="labels.csv"):
    (tmp_path / name).write_text(text)
    (batch,) = FlowReader(source(zeek(YESTERDAY)))
    return dict(LabelRules(tmp_path / name).labels(batch.frame).value_counts().rows())


@pytest.mark.parametrize("method", ["boost-novelty", *PAPERS])
def test_from_a_capture_through_labels_to_a_finding(method, command, tmp_path):
    (tmp_path / "a.pcap").write_bytes(capture(YESTERDAY))
    (tmp_path / "labels.csv").write_text(f"label,source\nbrute_force,203.0.113.8\nprobe,{t.OUTSIDER}\n")
    arguments = [
        "train",
        tmp_path / "a.pcap",
        "--labels",
        tmp_path / "labels.csv",
        "--method",
        method,
        "-o",
        tmp_path / "m",
    ]
    assert command(*arguments).status == 0
    findings = [
        f
        for f in detect(TODAY, capture, models=[tmp_path / "m"])
        if f.kind == "classified_attack" and f.severity != "low"
    ]
    assert [(finding.source, finding.evidence["family"]) for finding in findings] == [("198.18.0.1", "brute_force")]
    assert findings[0].evidence["explanation"]


@pytest.mark.parametrize("write", [lines.as_json_lines, lines.as_csv])
def test_findings_are_labels(write, tmp_path):
    assert labelled(tmp_path, write(detect(YESTERDAY))) == {"benign": 200, "brute_force": 80, "probe": 60}


def test_rules_by_network_port_and_time_and_the_first_wins(tmp_path):
    rules = "My labels\nLabel; Address; Port; From; Until\nearly;203.0.113.0/24;;;2026-01-01 12:01:45\nssh;10.0.0.5;22;;\nrest;203.0.113.7;;;\n"
    assert labelled(tmp_path, rules) == {"benign": 200, "early": 11, "ssh": 80, "rest": 49}
    assert labelled(tmp_path, '[[rule]]\nlabel = "ssh"\nport = 22\n', "a.toml") == {"benign": 260, "ssh": 80}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("label,source\nx,10.0.0.300", "rule 1: '10.0.0.300'"),
        ("label,sauce\nx,1", "no column is called 'sauce'"),
        ("", "no rules"),
    ],
)
def test_a_bad_rule_is_named(tmp_path, text, cause):
    with pytest.raises(FlowwardenError, match=cause):
        labelled(tmp_path, text)


def test_logs_train_with_host_window_features_and_a_split_by_time(tmp_path):
    (tmp_path / "labels.csv").write_text("label,source\nbrute_force,203.0.113.8\n")
    inputs = [source(zeek(YESTERDAY)), source(capture(t.browsing(2)))]
    model = flowwarden.train(inputs, labels=tmp_path / "labels.csv", holdout=0.25)
    assert model.notes["holdout"]["split"] == "time" and "source_flows_in_hour" in model.space.names
    scores = flowwarden.score(source(zeek(TODAY)), model)
    assert scores["src_port"].to_list() == [one.src_port for one in TODAY]
    assert (scores["predicted"][200:] == "brute_force").all() and len(
        flowwarden.score(source(aws(TODAY)), model)
    ) == 270
