"""An input that another holds in full is left out, and counted."""

import gzip
import zipfile

import pytest
import zstandard

import flowwarden
from flowwarden.inputs.reader import FlowReader
from tests.support import renderers, traffic
from tests.support.renderers import RENDERERS, zeek

FLOWS = traffic.browsing(flows=900)
COPIES = "files that repeat other input"


def counts(inputs):
    stats = flowwarden.detect(inputs).stats
    assert not stats.incomplete
    return stats.flows, stats.skipped[COPIES]


def written(folder, *contents):
    for number, content in enumerate(contents):
        (folder / f"{number}.log").write_bytes(content)
    return folder


@pytest.mark.parametrize("name", RENDERERS)
def test_plain_and_compressed_copies_of_any_format(name, tmp_path):
    content = RENDERERS[name](FLOWS[:50])
    assert counts(written(tmp_path, gzip.compress(content), content, content, zstandard.compress(content))) == (50, 3)


def test_a_file_that_is_named_twice(tmp_path):
    written(tmp_path, zeek(FLOWS[:50]), zeek(FLOWS[50:60]))
    assert counts([tmp_path, tmp_path / "0.log", tmp_path / "0*"]) == (60, 2)


PARTS = {
    "closed earlier": lambda whole: zeek(FLOWS[:5]),
    "torn in its head": lambda whole: whole[:3000],
    "torn further on": lambda whole: whole[:-3000],
    "compressed and cut off": lambda whole: gzip.compress(whole)[:-3000],
}


@pytest.mark.parametrize("name", PARTS)
@pytest.mark.parametrize("order", [1, -1])
def test_a_partial_copy_gives_way_to_the_whole(name, order, tmp_path):
    assert counts(written(tmp_path, *[whole := zeek(FLOWS), PARTS[name](whole)][::order])) == (len(FLOWS), 1)


def test_an_earlier_copy_of_a_json_array(tmp_path):
    arrays = [b"[" + b",".join(renderers.zeek_json(FLOWS[:count]).splitlines()) + b"]\n" for count in (10, 30)]
    assert counts(written(tmp_path, *arrays)) == (30, 1)


@pytest.mark.parametrize("shared", [1, 800])
def test_files_that_only_begin_alike_are_both_read(shared, tmp_path):
    written(tmp_path, zeek(FLOWS[: shared + 5]), zeek(FLOWS[:shared] + FLOWS[-1:]))
    assert counts(tmp_path) == (2 * shared + 6, 0)


@pytest.mark.parametrize("name", ["+.zip", "z.zip"])
def test_an_archive_beside_what_was_unpacked_from_it(name, tmp_path):
    with zipfile.ZipFile(written(tmp_path, zeek(FLOWS[:50])) / name, "w") as archive:
        archive.writestr("a.log", zeek(FLOWS[:50]))
        archive.writestr("b.log", zeek(FLOWS[50:60]))
    assert counts(tmp_path) == (60, 1)


@pytest.mark.parametrize("few_objects", [0, 100])
def test_copies_in_s3(few_objects, aws, tmp_path, monkeypatch):
    monkeypatch.setattr("flowwarden.inputs.copies._FEW_OBJECTS", few_objects)
    (client := aws("s3")).create_bucket(Bucket="copies")
    client.put_object(Bucket="copies", Key="a/0.log.gz", Body=gzip.compress(zeek(FLOWS[:50])))
    for key in ("a/one.log", "b/other.log"):
        client.put_object(Bucket="copies", Key=key, Body=zeek(FLOWS[50:60]))
    assert counts(["s3://copies/", written(tmp_path, zeek(FLOWS[:50]))]) == (60, 2)


def test_scoring_keeps_a_row_for_each_row(tmp_path):
    reader = FlowReader(written(tmp_path, zeek(FLOWS[:50]), zeek(FLOWS[:50])), keep_bad_rows=True)
    assert sum(len(batch.frame) for batch in reader) == 100
