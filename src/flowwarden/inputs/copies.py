"""Leaving out the inputs that another holds in full: the same file twice, a compressed copy, or an earlier one."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

from flowwarden.errors import FlowwardenError, InaccessibleError
from flowwarden.inputs.sources import ZIP_MAGIC, Source, archive_members, glimpse, opened

# Copies share their first line with a number in it, which is a record and not a header.
_FIRST_RECORD = re.compile(rb"^(?!#)[^\n]*?\d{3}[^\n]{0,200}", re.MULTILINE)
_BINARY_KEY_BYTES, _LONGEST_KEY_BYTES = 64, 1024
# What a writer puts after its last record, and writes over or leaves out when it goes on.
_ENDING = re.compile(rb"(#close[^\n]*)?[\s\]}]*")
_ENDING_BYTES = 64
_STEP_BYTES = 2**20
# Looking at an object costs a request. Among more than these, only those with a twin in name or tag are looked at.
_FEW_OBJECTS = 100
_MOST_OPEN_ARCHIVES = 64


def without_copies(sources: Sequence[Source]) -> tuple[list[Source], int]:
    """The sources in their order, and how many files were left out. What cannot be compared stays."""
    with ExitStack() as stack:
        alike: defaultdict[int, list[tuple[int, Source]]] = defaultdict(list)
        for number, file, beginning in _files(sources, stack):
            if key := _key(beginning):
                alike[hash(key)].append((number, file))
        copies = [copy for group in alike.values() if len(group) > 1 for copy in _copies_among(group)]
    left_out: defaultdict[int, set[str]] = defaultdict(set)
    for number, file in copies:
        left_out[number].add(file.name)
    kept = [
        replace(source, members_left_out=frozenset(left_out[number])) if number in left_out else source
        for number, source in enumerate(sources)
        if source.name not in left_out.get(number, ())
    ]
    return kept, len(copies)


def _files(sources: Sequence[Source], stack: ExitStack) -> Iterator[tuple[int, Source, bytes]]:
    """Each file that can be read twice, or member of an archive, with its source's number and its first bytes."""
    objects, archives = [source for source in sources if source.version], 0
    stems, tags = Counter(map(_stem, sources if objects else ())), Counter(source.version for source in objects)
    for number, source in enumerate(sources):
        is_local = source.path is not None and source.reopens
        may_have_twin = len(sources) > 1 and (
            len(objects) <= _FEW_OBJECTS or stems[_stem(source)] > 1 or tags[source.version] > 1
        )
        if not is_local and not (source.version and may_have_twin):
            continue
        beginning = glimpse(source)
        if not (is_local and beginning.startswith(ZIP_MAGIC)):
            yield number, source, beginning
        elif (archives := archives + 1) <= _MOST_OPEN_ARCHIVES:
            with suppress(FlowwardenError, OSError):  # reading it will say what is wrong
                members = list(archive_members(source, stack.enter_context(source.open())))
                names = Counter(member.name for member in members)
                yield from ((number, member, glimpse(member)) for member in members if names[member.name] == 1)


def _stem(source: Source) -> str:
    return source.name.rpartition("/")[2].removesuffix(".gz").removesuffix(".zst")


def _key(beginning: bytes) -> bytes:
    if b"\0" in beginning[:_BINARY_KEY_BYTES]:
        return beginning[:_BINARY_KEY_BYTES]
    record = _FIRST_RECORD.search(beginning)
    return record[0][:_LONGEST_KEY_BYTES].rstrip(b",]} \r") if record else b""


def _copies_among(group: list[tuple[int, Source]]) -> Iterator[tuple[int, Source]]:
    heads = {}
    for place, (_, file) in enumerate(group):
        with suppress(FlowwardenError), opened(file) as (_, stream):
            heads[place] = stream.head[:-_ENDING_BYTES]
    # Sorted, a beginning comes just before everything that continues it.
    order, dropped = sorted(heads, key=heads.__getitem__), set[int]()
    for at, first in enumerate(order):
        for later in range(at + 1, len(order)):
            second = order[later]
            if first in dropped or not heads[second].startswith(heads[first]):
                break
            if second not in dropped:
                earlier, other = sorted([first, second])
                holds_other, is_held = _compare(group[earlier][1], group[other][1])
                if holds_other:
                    dropped.add(other)
                elif is_held:
                    dropped.add(earlier)
    return (group[place] for place in dropped)


def _compare(first: Source, second: Source) -> tuple[bool, bool]:
    """Whether the first holds all that the second does, and the other way round."""
    with suppress(FlowwardenError), opened(first) as (_, one), opened(second) as (_, other):
        while (ours := one.take(_STEP_BYTES)) == (theirs := other.take(_STEP_BYTES)) and ours:
            pass
        common = _common_bytes(ours, theirs)
        ours, theirs = ours[common:] + one.take(_ENDING_BYTES), theirs[common:] + other.take(_ENDING_BYTES)
        # A file that is cut off may hide more than we saw, so it is left out only for one that is sound.
        is_inaccessible = any(isinstance(stream.failure, InaccessibleError) for stream in (one, other))
        if not is_inaccessible:
            return _is_ending(theirs) and not one.failure, _is_ending(ours) and not other.failure
    return False, False


def _common_bytes(one: bytes, other: bytes) -> int:
    import numpy as np

    size = min(len(one), len(other))
    differing = np.flatnonzero(np.frombuffer(one, np.uint8, size) != np.frombuffer(other, np.uint8, size))
    return int(differing[0]) if len(differing) else size


def _is_ending(rest: bytes) -> bool:
    return len(rest) < _ENDING_BYTES and _ENDING.fullmatch(rest) is not None
