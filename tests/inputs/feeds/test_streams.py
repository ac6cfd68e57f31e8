"""However a log is copied, and whichever source holds the copy, each record counts once."""

import gzip
import hashlib
import os
import time

import pytest

import flowwarden
from flowwarden.state import checkpoints
from flowwarden.state.database import State
from tests.support import renderers, traffic
from tests.support.processes import append, essence, eventually, note, records_stored, stored, watching
from tests.support.renderers import zeek
from tests.support.tables import detect

DAY = sorted(traffic.eventful_day(), key=lambda one: one.time_s)
COPIES = "files that repeat other input"


@pytest.fixture
def sources(tmp_path):
    for name in ("current", "archive"):
        (tmp_path / name).mkdir()
    return [tmp_path / "current", tmp_path / "archive"]


@pytest.fixture
def once(sources, tmp_path):
    return lambda: flowwarden.watch(sources, tmp_path / "state", once=True)


@pytest.mark.parametrize("name", renderers.RENDERERS)
@pytest.mark.parametrize("is_later", [False, True])
def test_a_compressed_copy_in_another_source_counts_once(name, is_later, sources, once, tmp_path):
    (sources[0] / "flows").write_bytes(content := renderers.RENDERERS[name](traffic.guessing()))
    if is_later:
        once()
    (sources[1] / "flows.gz").write_bytes(gzip.compress(content))
    assert once().skipped[COPIES] == 1
    assert essence(stored(tmp_path / "state")) == essence(expected := flowwarden.detect(sources[0]))
    assert note(tmp_path / "state", "counts")["flows"] == expected.stats.flows


def test_overlapping_sources_count_a_growing_file_once(sources, tmp_path):
    (log := sources[0] / "conn.log").touch()
    content = zeek(DAY)
    with watching([sources[0], log, sources[0] / "*.log"], tmp_path / "state") as results:
        for begin in range(0, len(content), step := len(content) // 4):
            append(log, content[begin : begin + step])
            time.sleep(0.25)
    assert (results[0].records, results[0].skipped[COPIES]) == (len(DAY), 2)
    assert essence(stored(tmp_path / "state")) == essence(detect(DAY))


def test_a_mirror_that_is_now_ahead_and_now_behind_loses_and_doubles_nothing(sources, tmp_path):
    content, logs = zeek(DAY), [source / "conn.log" for source in sources]
    with watching(sources, tmp_path / "state"):
        for turn, size in enumerate([3000, 5000, 9000, 40_000, 90_000, 150_000, len(content), len(content)]):
            log = logs[turn % 2]
            append(log, content[log.stat().st_size if log.exists() else 0 : size])
            time.sleep(0.2)
        eventually(lambda: records_stored(tmp_path / "state") >= len(DAY))
    assert records_stored(tmp_path / "state") == len(DAY)


@pytest.mark.parametrize("size", [5000, 100_000])
@pytest.mark.parametrize("is_part_first", [False, True])
@pytest.mark.parametrize("is_old", [False, True])
def test_a_copy_that_is_torn_off_loses_and_doubles_nothing(size, is_part_first, is_old, sources, once, tmp_path):
    content = zeek(DAY)
    files = [(sources[0] / "conn.log", content), (sources[1] / "conn.log", content[: content.index(b"\n", size) + 30])]
    for path, data in reversed(files) if is_part_first else files:
        path.write_bytes(data)
        if is_old:
            os.utime(path, (0, 0))
        once()
    assert note(tmp_path / "state", "counts")["flows"] == len(DAY)


@pytest.mark.parametrize("render", [zeek, renderers.zeek_json])
def test_a_last_record_without_its_line_end_is_taken_once(render, sources, once):
    content = render(DAY[:50])
    (log := sources[0] / "conn.log").write_bytes(content[: (cut := content.index(b"\n", 3000))])
    taken = once().records
    assert taken == sum(not line.startswith(b"#") for line in content[:cut].splitlines())
    append(log, content[cut:])
    assert (later := once()).records == 50 - taken and not later.incomplete


def test_a_shorter_log_that_only_begins_like_another_is_read(sources, once):
    (sources[0] / "conn.log").write_bytes(zeek(DAY[:100]))
    once()
    (sources[1] / "conn.log").write_bytes(zeek(DAY[:1] + DAY[100:105]))
    assert once().records == 6


def test_a_file_that_is_renamed_after_weeks_is_not_read_again(sources, once, monkeypatch):
    (log := sources[0] / "conn.log").write_bytes(zeek(DAY[:100]))
    once()
    now = time.time
    for week in (2, 4):
        monkeypatch.setattr(time, "time", lambda week=week: now() + week * 7 * 86400)
        assert once().records == 0
        log = log.rename(f"{log}.1")
        assert once().records == 0


def test_a_stream_is_forgotten_some_weeks_after_its_file(sources, once, monkeypatch, tmp_path):
    (log := sources[0] / "conn.log").write_bytes(zeek(DAY[:100]))
    once()
    log.unlink()
    once()
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 14 * 86400)
    once()
    with State(tmp_path / "state") as state:
        assert not state.rows("SELECT * FROM positions WHERE name LIKE '%stream %' OR name LIKE '%gone %'")


def test_positions_of_the_first_release_are_honoured_by_every_source(sources, once, tmp_path):
    def digest(data):
        return hashlib.sha256(data).hexdigest()[:24]

    content = renderers.zeek_json(DAY[:100])
    taken = b"".join(content.splitlines(keepends=True)[:60])
    position = {"known_bytes": len(taken), "known_hash": digest(taken), "done": len(taken), "lines": 60}
    position |= {"header": "", "counts": {}, "seen_s": time.time()}
    stream = f"stream {digest(content.splitlines()[0])} 0"
    entries = {"since": time.time(), stream: position, f"file 1 2 3 {sources[0]}/conn.log": stream}
    with State(tmp_path / "state", create=True) as state:
        checkpoints.save_positions(state, {f"{sources[0]}\n{name}": value for name, value in entries.items()})
    (sources[1] / "conn.log.gz").write_bytes(gzip.compress(content))
    assert once().records == 40
