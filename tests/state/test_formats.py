"""Released states open whole, and a damaged one is never taken for a new one."""

import shutil
import sqlite3
from pathlib import Path

import pytest

import flowwarden
from flowwarden.config import Config
from flowwarden.errors import FlowwardenError
from flowwarden.history.history import History
from flowwarden.response.policy import RefusedError
from flowwarden.run.remembered import responder_for
from flowwarden.state import outbox
from flowwarden.state.blocks import active_blocks
from flowwarden.state.database import FORMAT_VERSION, State
from flowwarden.state.findings import stored_findings
from flowwarden.state.suppressions import bring_up_to_date, suppressions
from flowwarden.state.verdicts import history
from tests.support import renderers, traffic
from tests.support.processes import stored
from tests.support.tables import kinds_and_sources


def released(name, folder):
    folder.mkdir(exist_ok=True)
    shutil.copy(Path(__file__).parents[1] / "stored" / name, folder / "state.db")
    return folder


def test_a_state_of_format_1_opens_whole_and_watch_goes_on_from_it(tmp_path):
    with State(released("format-1.db", tmp_path)) as state:
        assert kinds_and_sources(stored_findings(state)) == {("brute_force", "203.0.113.8")}
        assert [block.address for block in active_blocks(state, 0)] == ["203.0.113.8"]
        assert len(outbox.due(state, "file", 2e9, 9)) == 1 and len(state.audit_log()) >= 1
    # Its windows hold the first five probes, which are too few by themselves.
    (log := tmp_path / "conn.log").write_bytes(renderers.zeek(traffic.scan()[5:12]))
    flowwarden.watch(log, tmp_path, once=True)
    assert [(one.flows, one.severity) for one in stored(tmp_path)] == [(40, "medium"), (12, "low")]


def test_what_people_did_in_format_1_is_kept(tmp_path):
    with State(released("format-1-reviewed.db", tmp_path)) as state:
        bring_up_to_date(state, 2e9)
        rows = {row["source"]: row for row in state.rows("SELECT * FROM findings")}
        assert {source: (row["verdict"], row["suppressed"]) for source, row in rows.items()} == {
            traffic.CLIENT: ("confirmed", False),
            traffic.OUTSIDER: ("dismissed", False),
            # The rule that was made from the distributed finding no longer hides the two guessers.
            None: (None, True),
            "203.0.113.8": (None, False),
            "203.0.113.9": (None, False),
        }
        assert [one["comment"] for one in history(state, rows[traffic.CLIENT]["id"])] == ["our inventory", "it was not"]
        assert [(rule.reason, rule.max_severity) for rule in suppressions(state).values()] == [("noise", "medium")]
        assert {one.address: (one.is_manual, bool(one.cleared_s)) for one in active_blocks(state, 0)} == {
            "198.19.0.0/24": (True, False),
            "203.0.113.8": (False, False),
            "203.0.113.9": (False, True),
        }
        for address, reason in [("192.0.2.201", "allowlist"), ("198.18.0.1", "own hosts")]:
            with pytest.raises(RefusedError, match=reason):
                responder_for(state, Config(), None).block(address, 60, "", "someone", 2e9)


def test_a_migrated_state_has_the_tables_of_a_new_one(tmp_path):
    def shape(state):
        names = state.pairs("SELECT name, type FROM sqlite_schema")
        return {name: [tuple(row) for row in state.rows(f"PRAGMA {kind}_info({name})")] for name, kind in names.items()}

    with State(released("format-1.db", tmp_path / "old")) as old, State(tmp_path / "new", create=True) as new:
        History(old)
        assert shape(old) == shape(new)


def test_a_migration_that_fails_changes_nothing(tmp_path):
    with sqlite3.connect(released("format-1-reviewed.db", tmp_path) / "state.db") as connection:
        connection.execute("CREATE INDEX blocks_by_finding ON blocks (id)")
        before = list(connection.iterdump())
    with pytest.raises(FlowwardenError, match="already exists"):
        State(tmp_path)
    assert list(connection.iterdump()) == before


def test_a_later_format_is_refused(tmp_path):
    with State(tmp_path, create=True) as state:
        state.rows(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    with pytest.raises(FlowwardenError, match="upgrade"):
        State(tmp_path)


@pytest.mark.parametrize(("content", "cause"), [(b"", "is empty"), (b"not a database" * 99, "not a database")])
@pytest.mark.parametrize("create", [False, True])
def test_a_damaged_file_is_refused_and_left_as_it_is(tmp_path, content, cause, create):
    (tmp_path / "state.db").write_bytes(content)
    with pytest.raises(FlowwardenError, match=cause):
        State(tmp_path, create)
    assert (tmp_path / "state.db").read_bytes() == content
