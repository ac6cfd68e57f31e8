import pytest

import flowwarden
from flowwarden.errors import FlowwardenError
from flowwarden.evaluation.papers import PAPERS
from flowwarden.inputs.reader import FlowReader
from flowwarden.outputs import lines
from flowwarden.run.labels import read_labels
from tests.support import traffic as t
from tests.support.renderers import aws, capture, zeek
from tests.support.tables import detect, source

YESTERDAY = t.browsing(0) + t.guessing(sessions=80) + t.scan()
TODAY = t.browsing(1) + t.guessing("198.18.0.1", sessions=70)


def labelled(tmp_path, text, name="labels.csv"):
    (tmp_path / name).write_text(text)
    (batch,) = FlowReader(source(zeek(YESTERDAY)))
    return dict(read_labels(tmp_path / name).labels(batch.frame).value_counts().rows())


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
        ("label,port\nssh,22\nTotal,", "rule 2: 'Total' has no condition"),
        ('{"label": "x", "port": 1}\n{"label": "x",}', "rule 2: Expecting"),
        ("label,sorce,port\nx,203.0.113.8,22", "no column is called 'sorce'"),
        ("label,Angreifer,port\nx,203.0.113.8,22", "no column is called 'Angreifer'"),
        ("label,source,prot\nx,203.0.113.8,22", "no column is called 'prot'"),
        ("label,source,port,src_port\nx,203.0.113.8,22,5", "no column is called 'src_port'"),
        ("label,source,protocol\nx,203.0.113.8,udp", "no column is called 'protocol'"),
        ("label,source,strat\nx,203.0.113.8,2026-01-01", "no column is called 'strat'"),
        ("label,source,date\nx,203.0.113.8,2026-01-01", "no column is called 'date'"),
        ("label,source\nx,203.0.113.8,22", "more cells than"),
        ("label,source,src\nx,203.0.113.8,203.0.113.9", "two values for source"),
        ("label,port\nx,22.5", "'22.5' is no port"),
        ("label,port\nx,8.000", "'8.000' is no port"),
        ("label,start\nx,1/2/2026 12:00", "labels.csv: .*1/2/2026.* two ways"),
        ("label,start\nx,2026-01-01\nx,1.77E+09", r"rule 2: '1.77E\+09' is no time"),
        ("label,start,end\nx,2026-01-02,2026-01-01", "ends before it starts"),
    ],
)
def test_a_bad_rule_is_named(tmp_path, text, cause):
    with pytest.raises(FlowwardenError, match=cause):
        labelled(tmp_path, text)


@pytest.mark.parametrize(
    "end",
    [
        "1/1/2026 12:01:45",
        "01.01.2026 12:01:45",
        "1/1/26 12:01:45 PM",
        "1-Jan-2026 12:01:45",
        "46023.50121528",
        "1767268905",
        "1767268905000",
        "2026-01-01T13:01:45+01:00",
    ],
)
def test_times_as_spreadsheets_write_them(tmp_path, end):
    assert labelled(tmp_path, f"label,address,end\nearly,203.0.113.0/24,{end}")["early"] == 11


def test_the_order_of_day_and_month_comes_from_the_other_dates_or_the_configuration(tmp_path):
    assert labelled(tmp_path, "label,port,start,end\nssh,22,31/12/2025 00:00,2/1/2026 00:00")["ssh"] == 80
    (tmp_path / "labels.csv").write_text("label,port,start,end\nssh,22,1/12/2025 00:00,2/1/2026 00:00")
    (tmp_path / "c.toml").write_text("input.date_order = 'day-first'")
    model = flowwarden.train(source(zeek(YESTERDAY)), labels=tmp_path / "labels.csv", config=tmp_path / "c.toml")
    assert model.notes["rows_read"]["ssh"] == 80


def test_an_end_without_a_time_includes_its_day(tmp_path):
    assert labelled(tmp_path, "label,port,start,end\nssh,22,2026-01-01,2026-01-01")["ssh"] == 80


def test_extra_columns_and_a_port_with_a_decimal_point(tmp_path):
    rules = "ID,Label,Source IP,Dest Port,Ticket,Status,Added,Score,Kind\n1,ssh,,22.0,4711,open,2026-02-01,0.9,login\n"
    assert labelled(tmp_path, rules) == {"benign": 260, "ssh": 80}


def test_comments_and_fences_are_no_rules_and_a_last_rule_may_fit_everything(tmp_path):
    assert labelled(tmp_path, "```\nlabel,port\n# known\nbenign,22\nrest,\n```") == {"benign": 80, "rest": 260}
    assert labelled(tmp_path, '# mine\n{"label": "ssh", "port": 22}')["ssh"] == 80
    assert labelled(tmp_path, '[[rule]]\nlabel = "ssh"\nport = 22\n', "A.TOML")["ssh"] == 80


def test_a_rule_labelled_clean_names_no_attack(tmp_path):
    assert labelled(tmp_path, "label,port\nclean,22") == {"benign": 340}


def test_utf_16_is_named(tmp_path):
    (tmp_path / "labels.csv").write_text("label,port\nssh,22", "utf-16")
    with pytest.raises(FlowwardenError, match="UTF-16"):
        read_labels(tmp_path / "labels.csv")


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
