"""Verdicts and suppressions, through the console's forms and the commands."""

import json
import re
import time
from dataclasses import replace

import polars as pl
import pytest
from starlette.testclient import TestClient

import flowwarden
from flowwarden.config import Config
from flowwarden.console.app import make_app
from flowwarden.console.desk import Desk
from flowwarden.console.guard import derived
from flowwarden.inputs.reader import FlowReader
from flowwarden.run.labels import read_labels
from tests.support import renderers
from tests.support import traffic as t
from tests.support.packets import UDP
from tests.support.renderers import zeek
from tests.support.tables import source
from tests.support.traffic import CLIENT, SERVER, Connection

GUESSER = "203.0.113.8"
DISTRIBUTED = [one for n in range(40) for one in t.guessing(f"198.51.100.{n}", sessions=2)]
GUESSES = t.guessing()
LOGIN = [Connection(1000, GUESSER, SERVER, 22, sent=50_000, received=90_000, duration_s=900)]


class Console:
    def __init__(self, folder):
        self.folder = folder
        app = make_app(Desk(folder, Config(), None, None), "token")
        self.client = TestClient(app, "http://localhost", headers={"Authorization": "Bearer token"})

    def detect(self, connections, **options):
        return flowwarden.detect(source(zeek(connections)), state=self.folder, **options)

    def findings(self, show="active"):
        return self.client.get("/v1/findings", params={"show": show}).json()["findings"]

    def of(self, address):
        (finding,) = [one for one in self.findings("all") if one["source"] == address]
        return finding

    def post(self, path, **form):
        return self.client.post(path, data=form | {"csrf": derived("token", "form")})

    def review(self, finding, **form):
        return self.post(f"/findings/{finding['id']}/verdict", **form)

    def suppress(self, finding, **form):
        return self.post(f"/findings/{finding['id']}/suppress", reason="known", **form)

    def rules(self):
        return re.findall(r'name="rule" value="(\d+)"', self.client.get("/response").text)

    def blocked(self):
        return {block["address"] for block in self.client.get("/v1/blocks").json()}


@pytest.fixture
def console(tmp_path):
    return Console(tmp_path / "state")


def test_suppressing_a_finding_of_many_sources_hides_no_single_one(console):
    console.detect(DISTRIBUTED + GUESSES)
    console.suppress(console.of(None))
    result = console.detect(DISTRIBUTED + GUESSES + t.guessing("203.0.113.9"))
    shown = {GUESSER, "203.0.113.9"}
    assert {one.source for one in result} == {one["source"] for one in console.findings()} == shown


def test_the_button_counts_what_it_would_hide(console):
    console.detect(t.scan() + t.later(t.scan(), 3 * 86400))
    finding = console.findings()[0]
    assert "Suppress 2 findings" in console.client.get(f"/findings/{finding['id']}").text
    console.suppress(finding)
    assert console.findings() == []


def test_an_exported_dismissal_labels_only_its_own_flows(console, tmp_path):
    admin = [Connection(605, "192.0.2.1", SERVER, 22, sent=50_000, received=90_000)]
    everything = DISTRIBUTED + GUESSES + admin
    (batch,) = FlowReader(source(zeek(everything)))

    def labelled(text):
        (tmp_path / "labels.jsonl").write_text(text)
        labels = read_labels(tmp_path / "labels.jsonl").labels(batch.frame)
        return dict(labels.value_counts().iter_rows())

    as_detected = "".join(json.dumps(one.to_json()) + "\n" for one in console.detect(everything))
    assert labelled(as_detected) == {"brute_force": 120, "benign": 1}
    console.review(console.of(None), verdict="dismissed")
    assert labelled(console.client.get("/verdicts.jsonl").text) == {"brute_force": 40, "benign": 81}


@pytest.mark.parametrize("how", ["dismissed", "suppressed", "configured"])
def test_a_hidden_guesser_comes_back_and_is_sent_when_it_logs_in(console, tmp_path, how):
    rule = f"[[suppress]]\nsource = '{GUESSER}'" if how == "configured" else ""
    (config := tmp_path / "c.toml").write_text(f"[[outputs.file]]\npath = '{tmp_path}/sent'\nformat = 'json'\n{rule}")
    console.detect(GUESSES[:20], config=config)
    if how == "dismissed":
        console.review(console.of(GUESSER), verdict="dismissed", comment="noise")
    if how == "suppressed":
        console.suppress(console.of(GUESSER))
    console.detect(GUESSES, config=config)
    assert console.findings() == []
    console.detect(GUESSES + LOGIN, config=config)
    (finding,) = console.findings()
    assert (finding["severity"], finding["verdict"]) == ("high", None)
    assert pl.read_ndjson(tmp_path / "sent")["severity"][-1] == "high"
    if how == "dismissed":
        assert [(one["action"], one["comment"]) for one in finding["history"]] == [
            ("dismissed", "noise"),
            ("reopened", "It has become high since it was dismissed."),
        ]


def test_a_dismissed_finding_comes_back_when_it_spreads(console):
    console.detect(GUESSES)
    console.review(console.of(GUESSER), verdict="dismissed")
    console.detect(GUESSES + t.guessing(dst=CLIENT))
    assert [one["verdict"] for one in console.findings()] == [None]


def test_a_dismissed_finding_comes_back_at_ten_times_the_pace_but_not_with_more_of_the_same(console):
    slow = t.guessing(sessions=200, gap_s=70)
    console.detect(slow[:9])
    console.review(console.of(GUESSER), verdict="dismissed")
    console.detect(slow)
    assert console.findings() == []
    console.detect(slow + t.guessing(sessions=3000, gap_s=0.2))
    assert len(console.findings()) == 1


def test_an_old_page_cannot_hide_what_has_become_worse(console):
    console.detect(GUESSES + LOGIN)
    finding = console.of(GUESSER)
    assert console.review(finding, verdict="dismissed", severity="medium").status_code == 409
    assert console.suppress(finding, severity="medium").status_code == 409
    assert len(console.findings()) == 1


@pytest.mark.parametrize(
    "verdicts", [(None, "confirmed"), ("dismissed", "confirmed"), ("confirmed", "dismissed"), (None, "dismissed")]
)
def test_findings_that_are_joined_keep_every_verdict_and_comment(console, verdicts):
    days = [t.periodic(port=4444), t.later(t.periodic(port=4444), 2 * 86400)]
    between = t.later(t.periodic(port=4444, calls=1400), 7200)
    for day in days:
        console.detect(day)
    for finding, verdict in zip(sorted(console.findings(), key=lambda one: one["first_seen"]), verdicts, strict=True):
        if verdict:
            console.review(finding, verdict=verdict, comment=f"it is {verdict}")
    console.detect(between)
    (whole,), winner = console.findings("all"), min(filter(None, verdicts))
    assert (whole["verdict"], whole["comment"]) == (winner, f"it is {winner}")
    assert [one["action"] for one in whole["history"]] == list(filter(None, verdicts))
    console.review(whole, verdict="")
    console.detect(days[0] + days[1])
    assert console.findings("all")[0]["verdict"] is None


def test_a_withdrawn_finding_is_shown_apart_and_labels_flows_only_if_it_has_a_verdict(console):
    served = [replace(one, protocol=UDP, state="SF", sent=90, received=400) for one in t.sweep(port=161)]
    records = list(renderers.aws_records(served))
    for side in ([one for one in records if one["srcaddr"] == CLIENT], records):
        flowwarden.detect(source(renderers.lines(renderers.aws_lines(side))), state=console.folder)
    (sweep,) = console.findings("withdrawn")
    assert console.findings() == [] and sweep["withdrawn"] and sweep["history"][-1]["action"] == "withdrawn"
    page = console.client.get(f"/findings/{sweep['id']}").text
    assert "later records have cleared it" in page and f'Scope</dt><dd class="address">{sweep["scope"]}' in page
    assert sweep["id"] in console.client.get("/findings?show=withdrawn").text
    assert console.client.get("/verdicts.jsonl").text == ""
    console.review(sweep, verdict="confirmed")
    assert console.client.get("/verdicts.jsonl").json()["verdict"] == "confirmed"


def test_a_comment_gives_no_verdict_and_erases_nothing(console):
    console.detect(GUESSES)
    finding = console.of(GUESSER)
    console.review(finding, verdict="dismissed", comment="first")
    console.review(finding, comment="second")
    assert console.of(GUESSER)["verdict"] == "dismissed"
    console.review(finding, verdict="confirmed", comment="")
    assert console.of(GUESSER)["comment"] == "second"
    page = console.client.get(f"/findings/{finding['id']}").text
    assert "first" in page.partition("History")[2]


def test_a_rule_has_the_same_effect_from_the_console_and_the_configuration(console, command, tmp_path):
    (log := tmp_path / "conn.log").write_bytes(zeek(day := t.sweep() + t.periodic(port=4444)))
    (config := tmp_path / "c.toml").write_text("[[suppress]]\nkind = 'host_sweep'")
    configured = command("detect", log, "--config", config, "--format", "json")
    console.detect(day)
    console.suppress(next(one for one in console.findings() if one["kind"] == "host_sweep"))
    again = command("detect", log, "--state", console.folder, "--format", "json", "--report", tmp_path / "report.html")
    assert again.out == configured.out == command("findings", "--state", console.folder, "--format", "json").out
    assert len(again.out.splitlines()) == 1 and "tried TCP port 445" not in (tmp_path / "report.html").read_text()
    console.suppress(console.findings()[0])
    assert command("detect", log, "--state", console.folder, "--fail-on", "low").status == 0


def test_what_the_configuration_hid_is_there_when_the_rule_goes(console, tmp_path):
    (config := tmp_path / "c.toml").write_text("[[suppress]]\nsource = '203.0.113.0/24'")
    assert console.detect(GUESSES, config=config).suppressed == 1
    console.detect(t.sweep())
    assert {one["source"] for one in console.findings()} == {GUESSER, CLIENT}


def test_rules_expire(console, command, tmp_path, monkeypatch):
    (config := tmp_path / "c.toml").write_text(
        "[[suppress]]\nkind = 'port_scan'\nexpires = 2020-01-31\n[[suppress]]\nkind = 'host_sweep'\nexpires = 2999-01-31"
    )
    assert {one.kind for one in console.detect(t.scan() + t.sweep() + GUESSES, config=config)} == {
        "port_scan",
        "brute_force",
    }
    console.suppress(console.of(GUESSER), **{"for": "1d"})
    assert len(console.findings()) == 1
    now_s = time.time()
    monkeypatch.setattr(time, "time", lambda: now_s + 2 * 86400)
    assert GUESSER in command("findings", "--state", console.folder).out
    assert len(console.findings()) == 2 and console.rules() == []


def test_a_second_click_adds_no_rule_and_an_old_page_removes_no_other(console):
    console.detect(GUESSES + t.scan())
    for _ in range(2):
        console.suppress(console.of(GUESSER))
    (first,) = console.rules()
    console.post("/unsuppress", rule=first)
    console.suppress(console.of(t.OUTSIDER))
    assert console.post("/unsuppress", rule=first).status_code == 404 and len(console.rules()) == 1


@pytest.mark.parametrize("how", ["dismissed", "suppressed"])
def test_hiding_a_finding_lifts_its_automatic_block_but_no_persons(console, tmp_path, how):
    (log := tmp_path / "conn.log").write_bytes(zeek(t.ending_now(GUESSES + t.guessing("203.0.113.9"))))
    flowwarden.watch(log, console.folder, once=True)
    console.post("/block", address="203.0.113.9", finding=console.of("203.0.113.9")["id"], **{"for": "1d"})
    assert console.blocked() == {GUESSER, "203.0.113.9"}
    for finding in console.findings():
        console.suppress(finding) if how == "suppressed" else console.review(finding, verdict=how)
    assert console.blocked() == {"203.0.113.9"}


def test_unblock_on_a_row_lifts_that_row_alone(console):
    console.detect(GUESSES)
    addresses = {"203.0.113.1", "203.0.113.2", "203.0.113.0/24"}
    for address in sorted(addresses):
        for one in addresses:
            console.post("/block", address=one, **{"for": "7d"})
        console.post("/unblock", address=address)
        assert console.blocked() == addresses - {address}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[suppress]]\nkind = 'portscan'", "no kind is called 'portscan'"),
        ("[[suppress]]\nsource = ''", "no address"),
        ("[[suppress]]\nport = 70000", "no port"),
        ("[detectors.flood]\nconnections = 0", "connections must be above 0"),
        ("[detectors.beacon]\nsurprise = nan", "surprise must be above 0"),
        ("[detectors.brute_force]\nshort_share = 80", "at most 1"),
        ("[detectors.port_scan]\nports = { day = 0 }", "must be above 0"),
    ],
)
def test_a_setting_that_could_not_work_is_an_error(command, tmp_path, text, cause):
    (log := tmp_path / "conn.log").write_bytes(zeek(t.flood()))
    (config := tmp_path / "c.toml").write_text(text)
    result = command("detect", log, "--config", config)
    assert result.status == 2 and cause in result.err


def test_a_configuration_in_utf_16_is_named_as_such(command, tmp_path):
    (config := tmp_path / "c.toml").write_text("local = ['10.0.0.0/8']", "utf-16")
    assert "UTF-16" in command("detect", config, "--config", config).err
