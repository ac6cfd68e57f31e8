"""Tables as people save them, and bad rows."""

import pytest

from flowwarden.errors import FlowwardenError
from tests.support import traffic
from tests.support.renderers import ZEEK_FIELDS, aws, lines, spelled, zeek, zeek_json, zeek_rows
from tests.support.tables import read

CONNECTIONS = traffic.later(
    [
        traffic.Connection(60 * n, "10.0.0.1", "192.0.2.1", 443, sent=1200 * n, received=5000, duration_s=1.25)
        for n in range(12)
    ],
    19 * 86400,
)
ROWS = [[str(cell) for cell in row] for row in zeek_rows(CONNECTIONS)]
CLEAN = read(zeek(CONNECTIONS))[0]


def table(rows=ROWS, header=ZEEK_FIELDS, separator=",", cell="{}"):
    return lines(separator.join(cell.format(text) for text in row) for row in [header, *rows])


def changed(columns, change):
    return [[change(cell) if at in columns else cell for at, cell in enumerate(row)] for row in ROWS]


def dated(spelling):
    return table(changed([0], lambda cell: spelled(float(cell), spelling)), separator="\t")


RESAVED = {
    "commas": table(),
    "pipes": table(separator="|"),
    "decimal commas": table(changed([0, 7], lambda cell: cell.replace(".", ",")), separator=";"),
    "thousands": table(changed([8, 9], lambda cell: f"{int(cell):,}"), cell='"{}"'),
    "whole numbers as floats": table(changed([3, 5, 8], lambda cell: f"{cell}.0")),
    "quoted": table(cell='"{}"'),
    "padded": table(cell=" {}  "),
    "padded and quoted": table(cell=' "{}"'),
    "upper case": table(changed([6], str.upper), [name.upper().replace(".", " ") for name in ZEEK_FIELDS]),
    "title": b"Export of 20 January\n\n" + table(),
    "index column": table([[str(n), *row] for n, row in enumerate(ROWS)], ["", *ZEEK_FIELDS]),
    "empty rows": table([*ROWS[:3], [""] * 17, [], *ROWS[3:], [""] * 17]),
    "trailing separators": table([[*row, ""] for row in ROWS]),
    "joined files": table(ROWS[:5]) + table(ROWS[5:]),
    "joined files of two layouts": table(ROWS[:5]) + table([row[::-1] for row in ROWS[5:]], ZEEK_FIELDS[::-1]),
    "joined zeek logs": zeek(CONNECTIONS[:5]) + zeek(CONNECTIONS[5:]),
    "no last line end": table().rstrip(),
    "milliseconds": table(changed([0], lambda cell: f"{float(cell) * 1000:.0f}")),
    **{
        spelling: dated(spelling)
        for spelling in [
            "%Y-%m-%dT%H:%M:%SZ",
            "%Y-%m-%d %H:%M:%S.%f+00:00",
            "%d.%m.%Y %H:%M",
            "%m/%d/%y %I:%M:%S %p",
            "%d/%m/%Y %H:%M:%S",
            "%b %d, %Y %H:%M:%S UTC",
            "%d-%b-%Y %H:%M",
        ]
    },
}


@pytest.mark.parametrize("name", RESAVED)
def test_a_resaved_table_reads_like_the_clean_one(name):
    flows, stats = read(RESAVED[name])
    assert flows.equals(CLEAN) and not stats.incomplete


def test_an_ambiguous_date_is_refused_until_the_order_is_given():
    content = table(changed([0], lambda cell: "02/03/2026 10:00"))
    with pytest.raises(FlowwardenError, match=r"'02/03/2026 10:00' can be read two ways.*date_order"):
        read(content)
    assert read(content, date_order="month-first")[0]["start"][0].month == 2


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (ROWS[4][:9], "wrong number of cells"),
        ([*ROWS[4], "x"], "wrong number of cells"),
        ([*ROWS[4][:2], "10.0.0.256", *ROWS[4][3:]], "unreadable id.orig_h: '10.0.0.256'"),
        ([*ROWS[4][:3], "70000", *ROWS[4][4:]], "unreadable id.orig_p"),
        ([*ROWS[4][:8], "-5", *ROWS[4][9:]], "unreadable orig_bytes"),
        (["soon", *ROWS[4][1:]], "unreadable ts"),
        (["-", *ROWS[4][1:]], "no start"),
        ([ROWS[4][0], 'C"', *ROWS[4][2:]], "a stray quotation mark"),
    ],
)
def test_a_bad_row_is_counted_and_located(row, cause):
    flows, stats = read(table([*ROWS[:4], row, *ROWS[5:]]))
    assert len(flows) == 11 and stats.bad_rows.total() == 1
    assert stats.bad_row_places[0].startswith(f"input.log, line 6: {cause}")


@pytest.mark.parametrize("line", [b'{"ts": 1', b"[1]", b"words", b'{"ts": {"a": 1}}'])
def test_a_bad_json_line_is_counted_and_located(line):
    flows, stats = read(zeek_json(CONNECTIONS[:2]) + b"\n" + line + b"\n" + zeek_json(CONNECTIONS[2:]))
    assert len(flows) == 12 and stats.bad_row_places[0].startswith("input.log, line 4")


def test_a_wholly_bad_file_is_refused_with_the_cause():
    with pytest.raises(FlowwardenError, match=r"12 of 12 rows are bad.*line 2: unreadable id.orig_h"):
        read(table(changed([2], lambda cell: "host")))


def test_a_flow_that_ends_before_it_starts_is_repaired_and_counted():
    flows, stats = read(table(changed([7], lambda cell: "-3")))
    assert flows["end"].equals(flows["start"]) and stats.repaired.total() == 12


def test_a_line_has_a_limit():
    _, stats = read(aws(CONNECTIONS) + b"x" * 2**21)
    assert "longer than 1 MiB" in stats.unreadable[0] and stats.records == 24
