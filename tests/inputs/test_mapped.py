"""Tables that are read through `[input.columns]`."""

import json

import pytest

from flowwarden.errors import FlowwardenError
from tests.support.renderers import lines
from tests.support.tables import read
from tests.support.traffic import NOON_S, OUTSIDER, SERVER

ROW = {"ts": NOON_S, "from": OUTSIDER, "to": SERVER, "sp": 40000, "dp": 22, "pr": 6}
ENDS = dict(zip(["start", "src_ip", "dst_ip", "src_port", "dst_port", "protocol"], ROW, strict=True))
ONE_WAY = ENDS | {"packets": "n", "bytes": "size"}


def as_csv(*rows):
    return lines([",".join(rows[0]), *(",".join(map(str, row.values())) for row in rows)])


def as_json(*rows):
    return lines(map(json.dumps, rows))


either_layout = pytest.mark.parametrize("layout", [as_csv, as_json])


@either_layout
def test_the_mapping_beats_a_column_of_our_own_name(layout):
    row = ROW | {"src_bytes": 1300, "label": 1, "src_ip_bytes": 2028, "type": "password"}
    flows, _ = read(layout(row), columns=ENDS | {"src_bytes": "src_ip_bytes", "label": "type"})
    assert flows.select("src_bytes", "label").row(0) == (2028, "password")


@either_layout
@pytest.mark.parametrize(("sent", "received"), [("bytes>", "bytes<"), ("отправлено", "получено")])
def test_names_that_differ_only_in_signs_or_script_are_told_apart(layout, sent, received):
    flows, _ = read(layout(ROW | {received: 2, sent: 1}), columns=ENDS | {"src_bytes": sent, "dst_bytes": received})
    assert flows.select("src_bytes", "dst_bytes").row(0) == (1, 2)


@either_layout
def test_one_column_may_stand_for_two(layout):
    flows, _ = read(layout(ROW), columns=ENDS | {"end": "ts"})
    assert flows["end"].item().timestamp() == NOON_S


def test_sizes_of_both_kinds_are_refused():
    with pytest.raises(FlowwardenError, match="a row is one direction, so it has no dst_bytes"):
        read(as_csv(ROW | {"n": 1, "size": 40, "back": 40}), columns=ONE_WAY | {"dst_bytes": "back"})


@pytest.mark.parametrize("labels", [["attacker", "victim"], ["normal", "victim"], ["bruteforce", "normal"]])
def test_a_flow_has_its_openers_label(labels):
    request = ROW | {"n": 14, "size": 2028, "class": labels[0]}
    reply = request | {"from": SERVER, "to": OUTSIDER, "sp": 22, "dp": 40000, "class": labels[1]}
    assert read(as_csv(reply, request), columns=ONE_WAY | {"label": "class"})[0]["label"].item() == labels[0]


def test_an_attack_in_any_of_the_openers_records_labels_the_flow():
    rows = [ROW | {"ts": NOON_S + n, "n": 9, "size": 900, "class": label} for n, label in enumerate(["normal", "dos"])]
    assert read(as_csv(*rows), columns=ONE_WAY | {"label": "class"})[0]["label"].item() == "dos"


@either_layout
@pytest.mark.parametrize(("name", "mapping"), [("sampling_rate", {}), ("one_in", {"sampling_rate": "one_in"})])
def test_sampled_sizes_are_scaled_and_the_run_says_so(layout, name, mapping):
    flows, stats = read(layout(ROW | {"n": 10, "size": 15_000, name: 100}), columns=ONE_WAY | mapping)
    assert flows["src_bytes"].item() == 1_500_000 and "every packet" in stats.lacking and stats.repaired.total() == 1


@pytest.mark.parametrize("columns", [ENDS, ONE_WAY], ids=["two-way", "one-way"])
@pytest.mark.parametrize("verdict", [{"disposition": "Blocked"}, {"flow": {"verdict": "DROPPED"}}, {"action": "deny"}])
def test_a_firewalls_verdict_is_the_outcome(columns, verdict):
    assert read(as_json(ROW | {"n": 1, "size": 40} | verdict), columns=columns)[0]["outcome"].item() == "blocked"


def test_what_is_not_mapped_is_reported_as_lacking():
    _, stats = read(as_csv(ROW), columns={name: ENDS[name] for name in ("start", "src_ip", "dst_ip")})
    assert stats.lacking == {"flags", "ports", "protocol", "sizes"}


def test_seconds_since_a_capture_began_are_said_to_be_no_dates(command, tmp_path):
    (tmp_path / "packets.csv").write_bytes(as_csv(ROW | {"ts": 0.0}, ROW | {"ts": 0.5}))
    (tmp_path / "map.toml").write_text("[input.columns]\n" + "".join(f'{a} = "{b}"\n' for a, b in ENDS.items()))
    result = command("detect", tmp_path / "packets.csv", "--config", tmp_path / "map.toml")
    assert result.status == 0 and "are no dates" in result.out + result.err
