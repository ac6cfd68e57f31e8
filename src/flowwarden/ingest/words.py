"""Hash tables of 64-bit words, for kernels. No word may be zero, which a hash is too rarely to matter."""

from typing import NamedTuple

import numpy as np

from flowwarden.kernels import Array, kernel, step
from flowwarden.model.hosts import mixed

VACANT = np.uint64(0)
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
# So that the first slot nearly always answers.
_SET_SPARSENESS = 8


class Numbered(NamedTuple):
    # For each word, in order of first appearance.
    numbers: Array
    # For each number, where its word first appears.
    firsts: Array


def vacant_slots(max_words: int) -> Array:
    return np.zeros(2 ** (max_words * 3 // 2).bit_length(), np.uint64)


def numbered(words: Array, max_distinct: int | None = None) -> Numbered:
    slots = vacant_slots(min(len(words), max_distinct or len(words)))
    numbers, firsts = np.empty(len(words), np.uint32), np.empty(len(words), np.uint32)
    count = _number(words, slots, np.empty(len(slots), np.uint32), numbers, firsts)
    return Numbered(numbers, firsts[:count])


def word_set(words: Array) -> Array:
    """The table that `holds` takes."""
    slots = vacant_slots(_SET_SPARSENESS * len(words))
    _number(words, slots, np.empty(len(slots), np.uint32), *np.empty((2, len(words)), np.uint32))
    return slots


@step
def joined(word: np.uint64, more: int) -> np.uint64:
    """A hash of both."""
    return mixed(word + (np.uint64(more) + np.uint64(1)) * GOLDEN_RATIO)


@step
def slot_of(slots: Array, word: np.uint64) -> np.uint64:
    """Where the word is, or else the vacant slot where it belongs."""
    mask = np.uint64(len(slots) - 1)
    slot = ((word * GOLDEN_RATIO) >> np.uint64(32)) & mask
    while (slots[slot] != word) & (slots[slot] != VACANT):
        slot = (slot + np.uint64(1)) & mask
    return slot


@step
def holds(slots: Array, word: np.uint64) -> bool:
    return slots[slot_of(slots, word)] != VACANT


@kernel
def _number(words: Array, slots: Array, slot_numbers: Array, numbers: Array, firsts: Array) -> int:
    count = 0
    for at in range(len(words)):
        slot = slot_of(slots, words[at])
        if slots[slot] == VACANT:
            slots[slot], slot_numbers[slot], firsts[count] = words[at], count, at
            count += 1
        numbers[at] = slot_numbers[slot]
    return count
