"""Zeek's ssh.log says how a login ended, where the sizes cannot."""

import json

import pytest

import flowwarden
from flowwarden.state.blocks import active_blocks
from flowwarden.state.database import State
from tests.support.processes import stored
from tests.support.renderers import lines, zeek
from tests.support.traffic import ending_now, guessing

FIELDS = ["ts", "id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p", "auth_success", "auth_attempts"]
LIKE_LOGINS, LIKE_REFUSALS = {"sent": 3300, "received": 3900}, {"sent": 1250, "received": 1694, "turns": 10}


def ssh_log(connections, accepted, as_json=False):
    rows = [[one.start_s + 0.01, one.src, one.src_port, one.dst, one.port, accepted, 1] for one in connections]
    if as_json:
        records = ({name: value for name, value in zip(FIELDS, row, strict=True) if value is not None} for row in rows)
        return lines(map(json.dumps, records))
    cells = [[*map(str, row[:5]), {True: "T", False: "F", None: "-"}[accepted], "1"] for row in rows]
    return lines(["#separator \\x09", "#path\tssh", *map("\t".join, [["#fields", *FIELDS], *cells])])


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize(
    ("shape", "accepted", "is_guessing"),
    [
        (LIKE_LOGINS, False, True),
        (LIKE_LOGINS, None, False),
        (LIKE_REFUSALS, True, False),
        (LIKE_REFUSALS, None, True),
        (LIKE_REFUSALS, False, True),
        ({"sent": 4000, "received": 20_000}, False, False),
    ],
)
def test_the_logged_outcome_overrules_the_sizes(tmp_path, shape, accepted, is_guessing, as_json):
    (logs := tmp_path / "logs").mkdir()
    sessions = ending_now(guessing(**shape))
    (logs / "conn.log").write_bytes(zeek(sessions))
    (logs / "ssh.log").write_bytes(ssh_log(sessions, accepted, as_json))
    expected = [("medium", 40)] if is_guessing else []
    result, stats = flowwarden.detect(logs), flowwarden.watch(logs, tmp_path / "state", once=True)
    for findings in (result, stored(tmp_path / "state")):
        assert [(one.severity, one.flows) for one in findings] == expected
    assert result.stats.flows == stats.flows == len(flowwarden.read_flows(logs)) == 40
    with State(tmp_path / "state") as state:
        assert len(active_blocks(state, 0)) == len(expected)


def test_the_cloud_vms_ssh_logs_add_no_flow_and_lose_no_guesser(data):
    alone, both = (flowwarden.detect(str(data / "flows" / name)) for name in ("rita-cloud-vm/2024*", "rita-cloud-vm"))
    assert both.stats.files["zeek-ssh"] and both.stats.flows == alone.stats.flows
    assert {(one.kind, one.source, one.severity) for one in both} >= {(f.kind, f.source, f.severity) for f in alone}
