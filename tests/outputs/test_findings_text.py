import csv
import json
from dataclasses import replace

from flowwarden.model.finding import Finding, Severity
from flowwarden.outputs import lines, terminal


def finding(number, kind="port_scan", severity=Severity.MEDIUM, campaign=None):
    source, summary = f"203.0.113.{number}", f"Summary {number}."
    return Finding(
        f"id{number}", kind, severity, source, "10.0.0.5", 22, None, None, number, summary, {}, campaign, scope="vpc-1"
    )


def test_the_table_folds_campaigns_in_one_pass():
    guessers = [finding(number, "brute_force", Severity.HIGH, "guessing") for number in range(1, 6)]
    pair = [finding(number, campaign="pair") for number in (10, 11)]
    others = [finding(number, "flood") for number in range(20, 30)]
    low = [finding(number, kind, Severity.LOW) for number, kind in enumerate(["spam", "beacon", "beacon"], 40)]
    table = terminal.as_lines(iter([*guessers, pair[0], *others, pair[1], *low]), width=400, colour=False)
    assert [" ".join(line.split()) for line in table] == [
        "high brute_force SSH (port 22) on 10.0.0.5 answers the Internet, and 5 sources guessed at it in 15 sessions, "
        "most from 203.0.113.5. None of these went on to a working session.",
        *(f"medium port_scan Summary {number}." for number in (10, 11)),
        *(f"medium flood Summary {number}." for number in range(20, 25)),
        "medium 5 more 5 flood",
        "low 3 findings 2 beacon, 1 spam",
        "low clearest beacon Summary 41.",
        "20 findings. --all lists each; --format json adds the evidence.",
    ]


def test_lines_come_in_pieces_under_one_header(monkeypatch):
    monkeypatch.setattr(lines, "_FINDINGS_AT_ONCE", 2)
    findings = [finding(number) for number in range(5)]
    rows = list(csv.DictReader("".join(lines.in_pieces(iter(findings), "csv")).splitlines()))
    assert [row["id"] for row in rows] == [one.id for one in findings]
    assert list(rows[0].items())[-2:] == [("evidence", "{}"), ("scope", "vpc-1")]
    pieces = list(lines.in_pieces(iter(findings), "json"))
    assert len(pieces) == 3
    assert [json.loads(line) for line in "".join(pieces).splitlines()] == [one.to_json() for one in findings]


def test_the_table_names_scopes_if_there_are_several():
    findings = [replace(finding(number), scope=f"vpc-{number}") for number in (1, 2)]
    assert [line.split()[-1] for line in terminal.as_lines(findings, width=400, colour=False)] == ["(vpc-1)", "(vpc-2)"]
