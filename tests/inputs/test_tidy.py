"""The quick ways through text give what the careful one does."""

import io
import random

import polars as pl
import pytest

from flowwarden.inputs import blocks, delimited_rows, parquet, tidy
from flowwarden.inputs.reader import FlowReader
from flowwarden.inputs.scanning import strings
from tests.support import traffic
from tests.support.kernels import check_bounds
from tests.support.renderers import aws, zeek
from tests.support.tables import source

FLOWS = [
    *traffic.browsing(flows=50),
    *traffic.scan(ports=10),
    traffic.Connection(5, "2001:db8::1", "2001:db8::2", 443, sent=500, received=900),
    traffic.Connection(6, "10.0.0.9", "192.0.2.53", 53, sent=40, received=90, protocol=17),
]
LOGS = {"aws": aws(FLOWS), "zeek": zeek(FLOWS)}
NO_DATA = b"2 123456789012 eni-0aa11111 - - - - - - - 1767268800 1767268860 - NODATA\n"
every_log = pytest.mark.parametrize("name", LOGS)


def outcome(contents):
    reader = FlowReader([source(content, f"{at}.log") for at, content in enumerate(contents)], keep_bad_rows=True)
    frames = [part if isinstance(part, pl.DataFrame) else part.frame for part in reader.unpaired()]
    whole = pl.concat([pl.DataFrame(), *frames], how="diagonal")
    return dict(whole.schema), whole.rows(named=True), reader.stats


def by_kernel(contents, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tidy, "MIN_SCANNED_BYTES", 0)
        return outcome(contents)


def damaged(content, chance):
    lines = content.splitlines(keepends=True)
    header = [line for line in lines if line.startswith((b"#", b"version"))]
    for _ in range(chance.randrange(4)):
        number = chance.randrange(20, len(lines))
        line, at = lines[number], chance.randrange(len(lines[number]))
        slip = line[:at] + bytes([chance.choice(b'\0\r\n\t ,".:#-9x\xff')]) + line[at + chance.randrange(2) :]
        changes = [slip, slip, slip, line[:at] + b"\n", b"\n", b"# " + line, NO_DATA, b"".join(header)]
        lines[number] = chance.choice(changes)
    content = b"".join(lines).replace(b"\n", chance.choice([b"\n", b"\n", b"\r\n"]))
    return content[: chance.choice([None, None, chance.randrange(len(content) // 2, len(content))])]


@every_log
def test_the_kernel_changes_nothing_in_damaged_logs(name, monkeypatch):
    check_bounds(monkeypatch.setattr)
    chance, bad_rows = random.Random(name), 0
    for _ in range(60):
        monkeypatch.setattr(blocks, "BLOCK_BYTES", chance.choice([2**20, 2**20, chance.randrange(1000, 6000)]))
        contents = [damaged(LOGS[name], chance) for _ in range(chance.choice([1, 1, 3]))]
        expected = outcome(contents)
        assert by_kernel(contents, monkeypatch) == expected
        bad_rows += expected[2].bad_rows.total()
    assert bad_rows > 20


@every_log
def test_the_kernel_agrees_with_reading_line_by_line(name, monkeypatch):
    quickly = by_kernel([LOGS[name]], monkeypatch)
    monkeypatch.setattr(delimited_rows, "read_tidy", lambda *_: None)
    assert quickly == outcome([LOGS[name]]) and quickly[2].records >= len(FLOWS)


@every_log
@pytest.mark.parametrize("file_count", [1, 3])
def test_odd_lines_alone_take_the_careful_way(name, file_count, monkeypatch):
    content = LOGS[name] + b"\ntorn 1\n" + LOGS[name] + (NO_DATA if name == "aws" else b"") + LOGS[name]
    expected, looked_at, real = outcome([content] * file_count), [], delimited_rows.numbered_lines
    monkeypatch.setattr(delimited_rows, "numbered_lines", lambda text, at: looked_at.append(text) or real(text, at))
    assert by_kernel([content] * file_count, monkeypatch) == expected
    assert len(looked_at) == file_count and all(b"10.0." not in text for text in looked_at)


def test_rows_under_another_header_are_not_read_by_the_first(monkeypatch):
    swapped = LOGS["aws"].replace(b"srcaddr dstaddr", b"dstaddr srcaddr")
    for block_bytes in (2**20, 3000):
        monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
        contents = [LOGS["aws"] + swapped + LOGS["aws"]]
        _, rows, _ = found = by_kernel(contents, monkeypatch)
        assert found == outcome(contents) and rows[len(rows) // 3]["src_ip"] == rows[0]["dst_ip"]


def test_blocks_of_a_plain_file_end_with_lines(tmp_path, monkeypatch):
    (path := tmp_path / "vpc.log").write_bytes(content := LOGS["aws"] * 20)
    expected = outcome([content])[1]
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 30_000)
    assert pl.concat(FlowReader(path).unpaired()).rows(named=True) == expected


def test_parquet_in_parts_reads_like_the_text(monkeypatch):
    content = LOGS["aws"] + NO_DATA
    numbers = dict.fromkeys("srcport dstport protocol packets bytes start end".split(), "-")
    table = pl.read_csv(content, separator=" ", null_values=numbers, schema_overrides={"account-id": pl.String})
    table.write_parquet(file := io.BytesIO(), row_group_size=30)
    monkeypatch.setattr(strings, "MIN_SCANNED_ROWS", 1)
    monkeypatch.setattr(parquet, "_ROWS_IN_A_PART", 40)
    assert outcome([file.getvalue()]) == outcome([content])
