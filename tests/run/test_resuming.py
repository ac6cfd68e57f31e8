"""A damaged checkpoint loses only what is damaged, and says so."""

import pytest

import flowwarden
from flowwarden.state.database import State
from tests.support import traffic
from tests.support.processes import stored
from tests.support.renderers import zeek

DAMAGE = {
    "a table of another content": (
        "UPDATE history_files SET checksum = checksum + 1 WHERE table_name = 'contacts'",
        "rows of its contacts",
    ),
    "tables that are gone": ("UPDATE history_files SET name = name || '-gone'", "rows of its signals"),
    "the days to judge": ("UPDATE notes SET value = '1' WHERE name = 'unjudged_days'", "'unjudged_days'"),
    "the days' marks": ("UPDATE notes SET value = '{' WHERE name = 'history_days'", "'history_days'"),
    "positions cut short": ("UPDATE positions SET position = substr(position, 1, 1) || '{'", "positions are lost"),
    "positions of another shape": ("""UPDATE positions SET position = '{"done": "x"}'""", "positions are lost"),
    "a position's field": ("UPDATE positions SET position = replace(position, 'done', 'dune')", "positions are lost"),
    "the feed's notes": ("UPDATE positions SET position = replace(position, '\"files\": {}', '\"files\": 1')", "lost"),
    "notes": ("UPDATE notes SET value = '{' WHERE name IN ('counts', 'clock_us', 'sensor')", "'clock_us'"),
    "counts": ("""UPDATE notes SET value = '{"recards": 1}' WHERE name = 'counts'""", "counts"),
    "the baseline": ("UPDATE notes SET value = '1' WHERE name = 'learned_until_hour'", "baseline is learned anew"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_watch_says_what_was_lost_and_goes_on_with_its_findings_and_verdicts(name, tmp_path, command):
    (logs := tmp_path / "logs").mkdir()
    (logs / "0.log").write_bytes(zeek(traffic.guessing()))
    flowwarden.watch(logs, state := tmp_path / "state", once=True)
    (logs / "0.log").unlink()
    statement, words = DAMAGE[name]
    (state / "baseline.model").write_bytes(b"nonsense")
    with State(state) as database:
        database.rows("UPDATE findings SET verdict = 'confirmed'")
        database.rows(statement)
    (logs / "1.log").write_bytes(zeek(traffic.scan()))
    result = command("watch", logs, "--state", state, "--once")
    assert result.status == 0 and "was damaged" in result.err and words in result.err
    assert {finding.kind for finding in stored(state)} == {"brute_force", "port_scan"}
    with State(state) as database:
        assert database.value("SELECT verdict FROM findings WHERE kind = 'brute_force'") == "confirmed"
    assert "damaged" not in command("watch", logs, "--state", state, "--once").err


@pytest.mark.parametrize(
    ("table", "words"), [("history_files", "all stored traffic"), ("positions", "all input positions")]
)
def test_pages_of_the_checkpoint_that_were_overwritten(table, words, tmp_path, command):
    (logs := tmp_path / "logs").mkdir()
    (logs / "0.log").write_bytes(zeek(traffic.guessing()))
    flowwarden.watch(logs, state := tmp_path / "state", once=True)
    with State(state) as database:
        page, size = (
            database.value("SELECT rootpage FROM sqlite_master WHERE name = ?", table),
            database.value("PRAGMA page_size"),
        )
        database.rows("PRAGMA wal_checkpoint(TRUNCATE)")
    with (state / "state.db").open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(bytes(size))
    (logs / "0.log").unlink()
    (logs / "1.log").write_bytes(zeek(traffic.scan()))
    result = command("watch", logs, "--state", state, "--once")
    assert result.status == 0 and words in result.err
    assert {finding.kind for finding in stored(state)} == {"brute_force", "port_scan"}
    assert "damaged" not in command("watch", logs, "--state", state, "--once").err
