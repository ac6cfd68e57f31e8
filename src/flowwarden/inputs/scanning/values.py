"""Steps that read one cell, `text[start:end]`. Each says whether it was sure, and leaves other spellings alone.

They read eight bytes at a time, since a loop over bytes stalls on guessing where it ends. So the text must go on for a
word past `end`, and the byte at `end` must be no digit, point or colon.
"""

import numpy as np
from numpy import int64, uint64

from flowwarden.kernels import Array, step
from flowwarden.model.addresses import IPV4_BASE

WORD_BYTES = 8
_POINT, _COLON = b".:"
_ZERO_DIGITS, _TOP_BITS = uint64(0x3030303030303030), uint64(0x8080808080808080)
# Added to a byte, this sets its top bit if it is over nine.
_OVER_NINE = uint64(0x7676767676767676)
_MAX_DIGITS = 2 * WORD_BYTES
_POWERS_OF_TEN = 10 ** np.arange(_MAX_DIGITS)
# Up to here a float holds every integer, so that one division rounds a decimal correctly.
_MAX_EXACT = 2**53
_HEX_VALUES = np.array([int(chr(byte), 16) if byte in b"0123456789abcdefABCDEF" else -1 for byte in range(256)])
_IPV6_GROUPS, _GROUP_BITS, _GROUP_DIGITS = 8, 16, 4


@step
def byte_at(text: Array, at: int) -> int:
    return int64(text[uint64(at)])


@step
def word_at(text: Array, at: int) -> uint64:
    """Eight bytes, the first one lowest. It compiles to one load."""
    word = uint64(0)
    for place in range(WORD_BYTES):
        word |= uint64(text[uint64(at + place)]) << uint64(8 * place)
    return word


@step
def lowest_bit(word: uint64) -> int:
    """The place of the lowest bit that is set, or 64. It compiles to one instruction."""
    place = 64
    while word:
        word, place = word << uint64(1), place - 1
    return place


@step
def _non_digits(digits: uint64) -> uint64:
    """The top bit of each byte that is over nine."""
    return ((digits + _OVER_NINE) | digits) & _TOP_BITS


@step
def _value_of(digits: uint64) -> int:
    """Each product joins neighbours: eight digits to pairs, pairs to fours, and those to the whole."""
    pairs = (digits * uint64(10 << 8 | 1)) >> uint64(8) & uint64(0x00FF00FF00FF00FF)
    fours = (pairs * uint64(100 << 16 | 1)) >> uint64(16) & uint64(0x0000FFFF0000FFFF)
    return int64((fours * uint64(10_000 << 32 | 1)) >> uint64(32))


@step
def _digits(text: Array, at: int, count: int) -> uint64:
    """One to eight bytes as the values of digits, after leading zeros."""
    return (word_at(text, at) ^ _ZERO_DIGITS) << uint64(8 * (WORD_BYTES - count))


@step
def _digit_count(text: Array, at: int) -> int:
    """Up to eight."""
    return lowest_bit(_non_digits(word_at(text, at) ^ _ZERO_DIGITS)) >> 3


@step
def read_integer(text: Array, start: int, end: int) -> tuple[bool, int]:
    count = end - start
    if 0 < count <= WORD_BYTES:
        digits = _digits(text, start, count)
        return not _non_digits(digits), _value_of(digits)
    if WORD_BYTES < count <= _MAX_DIGITS:
        upper, lower = _digits(text, start, count - WORD_BYTES), _digits(text, end - WORD_BYTES, WORD_BYTES)
        return not _non_digits(upper) | _non_digits(lower), _value_of(upper) * 10**WORD_BYTES + _value_of(lower)
    return False, 0


@step
def read_decimal(text: Array, start: int, end: int) -> tuple[bool, float]:
    point = start + _digit_count(text, start)
    if point == start + WORD_BYTES:
        point += _digit_count(text, point)
    is_sure, scaled = read_integer(text, start, point)
    scale = 1
    if point < end:
        is_fraction, fraction = read_integer(text, point + 1, end)
        if not is_fraction or byte_at(text, point) != _POINT or end - start - 1 > _MAX_DIGITS:
            return False, 0.0
        scale = _POWERS_OF_TEN[uint64(end - point - 1)]
        scaled = scaled * scale + fraction
    return is_sure and scaled <= _MAX_EXACT, scaled / scale


@step
def read_address(text: Array, start: int, end: int) -> tuple[bool, uint64, uint64]:
    """With the upper and the lower 64 bits."""
    address, at = 0, start
    for place in range(4):
        count = _digit_count(text, at)
        if not 1 <= count <= 3 or not (at + count == end if place == 3 else byte_at(text, at + count) == _POINT):
            return _read_ipv6(text, start, end)
        octet = _value_of(_digits(text, at, count))
        if octet > 255:
            return False, uint64(0), uint64(0)
        address, at = address << 8 | octet, at + count + 1
    return True, uint64(0), uint64(IPV4_BASE + address)


@step
def _read_ipv6(text: Array, start: int, end: int) -> tuple[bool, uint64, uint64]:
    """Groups go to their places from the left until `::`, and are pushed in from the right after it."""
    left_high = left_low = right_high = right_low = uint64(0)
    is_shortened = byte_at(text, start) == _COLON and byte_at(text, start + 1) == _COLON
    at, groups = start + 2 if is_shortened else start, 0
    while at < end and groups < _IPV6_GROUPS:
        group, first = 0, at
        while at < end and _HEX_VALUES[text[uint64(at)]] >= 0:
            group, at = group << 4 | _HEX_VALUES[text[uint64(at)]], at + 1
        if not 1 <= at - first <= _GROUP_DIGITS:
            return False, left_high, left_low
        if is_shortened:
            right_high = right_high << uint64(_GROUP_BITS) | right_low >> uint64(64 - _GROUP_BITS)
            right_low = right_low << uint64(_GROUP_BITS) | uint64(group)
        elif groups < 4:
            left_high |= uint64(group) << uint64(_GROUP_BITS * (3 - groups))
        else:
            left_low |= uint64(group) << uint64(_GROUP_BITS * (7 - groups))
        groups += 1
        if at + 1 >= end or byte_at(text, at) != _COLON:
            break
        at += 1
        if byte_at(text, at) == _COLON and not is_shortened:
            is_shortened, at = True, at + 1
    is_whole = groups < _IPV6_GROUPS if is_shortened else groups == _IPV6_GROUPS
    return at == end and is_whole, left_high | right_high, left_low | right_low
