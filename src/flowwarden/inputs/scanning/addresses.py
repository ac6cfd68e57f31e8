"""Steps that read columns of addresses. Brackets, zones and IPv6 that ends in IPv4 are left to other readers."""

import numpy as np
from numpy import int64, uint64

from flowwarden.inputs.scanning.words import WORD_BYTES, ZERO_DIGITS, Cells, byte_at, non_digits, word_at
from flowwarden.kernels import Array, step
from flowwarden.model.addresses import IPV4_BASE

_POINT, _COLON = b".:"
_HEX_VALUES = np.array([int(chr(byte), 16) if byte in b"0123456789abcdefABCDEF" else -1 for byte in range(256)])
_IPV6_GROUPS, _GROUP_BITS, _GROUP_DIGITS = 8, 16, 4


@step
def read_addresses(cells: Cells, count: int, uppers: Array, lowers: Array, is_read: Array) -> None:
    """To their upper and lower 64 bits."""
    for cell in range(count):
        start = cells.starts[uint64(cell)]
        cells.first_words[uint64(cell)] = word_at(cells.text, start)
        cells.second_words[uint64(cell)] = word_at(cells.text, start + WORD_BYTES)
    for cell in range(count):
        size = cells.ends[uint64(cell)] - cells.starts[uint64(cell)]
        is_sure, address = _ipv4(cells.first_words[uint64(cell)], cells.second_words[uint64(cell)], size)
        is_read[uint64(cell)], lowers[uint64(cell)] = is_sure, IPV4_BASE + address
    for cell in range(count):
        uppers[uint64(cell)] = 0
    for cell in range(count):
        if not is_read[uint64(cell)]:
            is_read[cell], uppers[cell], lowers[cell] = _ipv6(cells.text, cells.starts[cell], cells.ends[cell])


@step
def _ipv4(word: uint64, next_word: uint64, size: int) -> tuple[bool, int]:
    """From a cell's first sixteen bytes, with no branch, so that many cells are read at once."""
    address, is_sure = 0, True
    for _ in range(3):
        digit_count = 1 if _byte_of(word, 1) == _POINT else 2 if _byte_of(word, 2) == _POINT else 3
        is_octet, octet = _octet(word, digit_count)
        is_sure &= is_octet & (_byte_of(word, digit_count) == _POINT)
        taken_bits = uint64(8 * (digit_count + 1))
        word, next_word = word >> taken_bits | next_word << (uint64(64) - taken_bits), next_word >> taken_bits
        address, size = address << 8 | octet, size - digit_count - 1
    is_octet, octet = _octet(word, min(max(size, 1), 3))
    return is_sure & is_octet & (size >= 1) & (size <= 3), address << 8 | octet


@step
def _octet(word: uint64, digit_count: int) -> tuple[bool, int]:
    digits = (word ^ ZERO_DIGITS) << uint64(8 * (3 - digit_count)) & uint64(0xFFFFFF)
    octet = 100 * _byte_of(digits, 0) + 10 * _byte_of(digits, 1) + _byte_of(digits, 2)
    return (non_digits(digits) == 0) & (octet <= 255), octet


@step
def _byte_of(word: uint64, place: int) -> int:
    return int64(word >> uint64(8 * place)) & 0xFF


@step
def _ipv6(text: Array, start: int, end: int) -> tuple[bool, uint64, uint64]:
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
