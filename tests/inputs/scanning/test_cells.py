"""Each kind of cell, read by the kernel and by another parser."""

import ipaddress
import random
import re

import polars as pl
import pytest

from flowwarden.inputs.scanning import strings, table
from flowwarden.inputs.scanning.lines import TILE_BYTES, Dialect, Spelling
from flowwarden.inputs.scanning.table import Field, scan
from flowwarden.model.addresses import AddressBook, parse_addresses
from tests.support.kernels import check_bounds

TWO_CELLS = Dialect(ord(","), ord("#"), 2)


@pytest.fixture(params=["machine code", "bounds checked"])
def kernels(request, monkeypatch):
    monkeypatch.setattr(table, "_MAX_ODD_SHARE", 1)
    if request.param == "bounds checked":
        check_bounds(monkeypatch.setattr)


def scanned(cells, spelling):
    """The value of each cell that the kernel was sure about."""
    result = scan(["".join(f"x,{cell}\n" for cell in cells).encode()], TWO_CELLS, [Field("cell", 1, spelling)])
    odd = set(result.odd_rows.tolist())
    assert result.odd_lines == [f"x,{cells[row]}\n".encode() for row in sorted(odd)]
    return {
        cell: value for row, (cell, value) in enumerate(zip(cells, result.frame["cell"], strict=True)) if row not in odd
    }


def mutated(chance, text, letters):
    at = chance.randrange(len(text) + 1)
    return text[:at] + chance.choice(["", *letters]) + text[at + chance.randrange(2) :]


def numbers(chance):
    digits = ["".join(chance.choices("0123456789", k=chance.randrange(1, 20))) for _ in range(4000)]
    return [*digits, *(mutated(chance, text, ".....-+e/: é") for text in digits), "", "-", str(2**53), str(2**53 + 1)]


def addresses(chance):
    """Well spelled, and then with a slip."""
    sound = [str(ipaddress.IPv4Address(bytes(chance.choices([0, 7, 10, 99, 100, 255], k=4)))) for _ in range(1000)]
    for _ in range(1000):
        groups = [chance.choice([0, 0, 1, 0xFFFF, chance.getrandbits(16)]) for _ in range(8)]
        address = ipaddress.IPv6Address(":".join(f"{group:x}" for group in groups))
        sound += [] if address.ipv4_mapped else [address.compressed, address.exploded.upper()]
    others = [
        "",
        "-",
        ":",
        ":::",
        "1::2::3",
        "1:2:3:4:5:6:7:8::",
        "::ffff:1.2.3.4",
        "[::1]",
        "fe80::1%eth0",
        "1.2.3.256",
    ]
    return [*sound, "::", "010.0.0.001"], [*others, *(mutated(chance, text, "0069af::..g/ é") for text in sound * 3)]


def test_integers(kernels):
    cells = numbers(random.Random(1))
    expected = {cell: int(cell) for cell in cells if re.fullmatch("[0-9]{1,16}", cell)}
    assert scanned(cells, Spelling.INTEGER) == expected | {"": None, "-": None}


def test_decimals_are_rounded_correctly(kernels):
    cells = numbers(random.Random(2))
    digits = {cell: cell.replace(".", "") for cell in cells if re.fullmatch(r"[0-9]+\.?[0-9]*", cell)}
    expected = {cell: float(cell) for cell, text in digits.items() if len(text) <= 16 and int(text) <= 2**53}
    assert scanned(cells, Spelling.DECIMAL) == expected | {"": None, "-": None}


def test_truths(kernels):
    expected = dict.fromkeys("Tt1", True) | dict.fromkeys("Ff0", False) | {"": None, "-": None}
    assert scanned([*expected, "TT", "true", "y", "2", "é"], Spelling.TRUTH) == expected


def test_addresses(kernels):
    sound, slipped = addresses(random.Random(3))
    found = scanned(sound + slipped, Spelling.ADDRESS)
    assert found.keys() >= set(sound)
    assert list(found.values()) == parse_addresses(pl.Series(list(found))).to_list()
    assert {cell for cell, address in found.items() if address is None} == {"", "-"}


def test_addresses_in_a_column_of_strings(kernels, monkeypatch):
    monkeypatch.setattr(strings, "MIN_SCANNED_ROWS", 1)
    chance = random.Random(4)
    sound, slipped = addresses(chance)
    texts = pl.Series("address", chance.sample([*sound, *slipped, *[None] * 500], 9000))
    nulled = texts.set(texts.str.contains("7").fill_null(False), None)
    for column in (texts, nulled, pl.concat([texts[5:900], texts[:0], nulled[3000:]], rechunk=False), texts.clear(9)):
        assert strings.as_addresses(column, AddressBook()).equals(parse_addresses(column), check_names=True)
    assert strings.as_addresses(pl.Series(sound), book=None).null_count() == 0


def test_symbols(kernels):
    chance = random.Random(5)
    cells = ["".join(chance.choices("aé", k=chance.randrange(1, 30))) for _ in range(5000)]
    unset = dict.fromkeys(["", "-", "(empty)"])
    assert scanned([*cells, *unset, " a "], Spelling.SYMBOL) == {cell: cell for cell in cells} | unset | {" a ": "a"}


@pytest.mark.parametrize(("count", "digits"), [(70_000, 6), (3000, 1000)])
def test_symbols_for_which_there_is_no_room_are_odd(kernels, count, digits):
    found = scanned([str(number).zfill(digits) for number in range(count)], Spelling.SYMBOL)
    assert count / 2 < len(found) < count and all(cell == symbol for cell, symbol in found.items())


@pytest.mark.parametrize("text", [b"x,1\nx," + b"1" * TILE_BYTES + b"\n", b"\n" * 2 * TILE_BYTES])
def test_lines_that_are_too_long_or_too_short_are_left_alone(kernels, text):
    assert scan([text], TWO_CELLS, [Field("cell", 1, Spelling.INTEGER)]) is None


def test_a_tile_may_be_nothing_but_stops(kernels):
    text = b"\n" * TILE_BYTES + b"," * (TILE_BYTES - 1) + b"\n" + b"x,00000007\n" * TILE_BYTES
    result = scan([text], TWO_CELLS, [Field("cell", 1, Spelling.INTEGER)])
    assert len(result.odd_lines) == TILE_BYTES + 1 and result.frame["cell"].sum() == 7 * TILE_BYTES
