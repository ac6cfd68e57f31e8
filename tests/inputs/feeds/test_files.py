import gzip
import random
import subprocess
import time
from itertools import pairwise

import pytest

import flowwarden
from flowwarden.config import Config, Watching
from tests.support import renderers, traffic
from tests.support.processes import FLOWWARDEN, append, essence, eventually, records_stored, running, stored, watching
from tests.support.renderers import RENDERERS, zeek
from tests.support.tables import detect

DAY = sorted(traffic.eventful_day(), key=lambda one: one.time_s)


@pytest.mark.parametrize("name", RENDERERS)
def test_a_growing_file_of_any_format_gives_what_detect_gives(name, tmp_path):
    content, chance, path = RENDERERS[name](DAY), random.Random(1), tmp_path / "flows"
    path.touch()
    cuts = [0, 10, *sorted(chance.sample(range(10, len(content)), 3)), len(content)]
    with watching(path, tmp_path / "state") as results:
        for begin, end in pairwise(cuts):
            append(path, content[begin:end])
            time.sleep(0.25)
        subprocess.run(["touch", "-d", "-1 hour", path])
    expected = flowwarden.detect(path)
    assert essence(stored(tmp_path / "state")) == essence(expected)
    assert (results[0].flows, results[0].incomplete) == (expected.stats.flows, False)


@pytest.mark.parametrize("watched", ["logs", "logs/conn.log"])
@pytest.mark.parametrize("rotation", ["rename", "compress", "copy and truncate"])
def test_rotation_while_down_loses_and_doubles_nothing(watched, rotation, tmp_path):
    (path := tmp_path / "logs/conn.log").parent.mkdir()
    content = zeek(DAY[:900])
    path.write_bytes(content[: content.index(b"\n", len(content) // 2) + 1])
    flowwarden.watch(tmp_path / watched, tmp_path / "state", once=True)
    path.write_bytes(content)
    if rotation == "rename":
        path.rename(f"{path}.1")
    else:
        path.with_suffix(".log.1.gz").write_bytes(gzip.compress(content) if rotation == "compress" else content)
    path.write_bytes(zeek(DAY[900:]))
    for _ in range(2):
        flowwarden.watch(tmp_path / watched, tmp_path / "state", once=True)
    assert records_stored(tmp_path / "state") == len(DAY)
    assert essence(stored(tmp_path / "state")) == essence(detect(DAY))


def test_a_file_that_is_moved_away_is_read_to_its_end(tmp_path):
    (path := tmp_path / "conn.log").write_bytes((content := zeek(DAY))[:5000])
    with watching(path, tmp_path / "state"):
        eventually(lambda: records_stored(tmp_path / "state"))
        append(path.rename(tmp_path / "archived"), content[5000:])
    assert records_stored(tmp_path / "state") == len(DAY)


def test_a_json_array_that_grows_is_counted_once(tmp_path):
    for count in (900, len(DAY)):
        (tmp_path / "PT1H.json").write_bytes(b"[" + b",".join(renderers.zeek_json(DAY[:count]).splitlines()) + b"]")
        flowwarden.watch(tmp_path / "PT1H.json", tmp_path / "state", once=True)
    assert records_stored(tmp_path / "state") == len(DAY)
    assert essence(stored(tmp_path / "state")) == essence(detect(DAY))


def test_a_bad_row_is_located_in_the_whole_file_and_stalls_nothing(tmp_path):
    (path := tmp_path / "conn.log").write_bytes(b"".join((rows := zeek(DAY).splitlines(keepends=True))[:100]))
    flowwarden.watch(path, tmp_path / "state", once=True)
    append(path, b"".join([*rows[100:110], b"nonsense\n", *rows[110:]]))
    stats = flowwarden.watch(path, tmp_path / "state", once=True)
    assert "line 111:" in stats.bad_row_places[0]
    assert flowwarden.watch(path, tmp_path / "state", once=True).records == 0


def test_replies_that_come_late_to_s3_are_paired_and_raise_nothing(aws, tmp_path):
    (s3 := aws("s3")).create_bucket(Bucket="watched")
    visits = [traffic.Connection(n, "10.0.0.9", "10.0.0.5", 2000 + n, sent=900, received=900) for n in range(40)]
    records = list(renderers.aws_records(visits + traffic.guessing()))
    with watching("s3://watched/logs/", tmp_path, config=Config(watch=Watching(s3_poll_s=0.1))):
        for half in (0, 1):
            body = renderers.lines(renderers.aws_lines(records[half::2]))
            s3.put_object(Bucket="watched", Key=f"logs/{1 - half}.log.gz", Body=gzip.compress(body))
            eventually(lambda half=half: records_stored(tmp_path) == (half + 1) * len(records) // 2)
        assert [finding.kind for finding in eventually(lambda: stored(tmp_path))] == ["brute_force"]
    assert [finding.flows for finding in stored(tmp_path)] == [40]


@pytest.mark.parametrize("render", [zeek, renderers.capture])
def test_standard_input_reports_while_open_and_sigterm_flushes(render, tmp_path):
    with running(*FLOWWARDEN, "watch", "-", "--state", tmp_path, until="Watching", stdin=subprocess.PIPE) as process:
        process.stdin.buffer.write(render(DAY))
        process.stdin.flush()
        eventually(lambda: len(stored(tmp_path)) == 4, within_s=60)
        process.terminate()
        assert process.wait() == 0
    assert essence(stored(tmp_path)) == essence(detect(DAY, render))
