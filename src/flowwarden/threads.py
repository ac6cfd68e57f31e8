"""Overlapping the stages of the pipeline. The heavy work releases the interpreter lock."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from itertools import chain, islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_MAX_WORKERS = 4
_is_in_task = ContextVar("is_in_task", default=False)


def core_count() -> int:
    """Those that the caller may use. Spark sets OMP_NUM_THREADS to a task's."""
    if _is_in_task.get():
        return 1
    if (stated := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(stated):
        return int(stated)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def one_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """Produce the next item in a thread while the caller works on this one. No item may be None."""
    iterator = iter(items)
    with ThreadPoolExecutor(1) as pool:
        upcoming = pool.submit(next, iterator, None)
        while (item := upcoming.result()) is not None:
            upcoming = pool.submit(next, iterator, None)
            yield item


def worked_ahead(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[tuple[Item, Callable[[], Result]]]:
    """Each item in order, with a call that waits for its result or raises its error.

    Only a few items are under way at once, since each holds a part in memory.
    """
    workers = min(core_count(), _MAX_WORKERS)
    with ThreadPoolExecutor(workers) as pool:
        running: deque[tuple[Item, Callable[[], Result]]] = deque()
        try:
            for item in items:
                running.append((item, pool.submit(work, item).result))
                if len(running) > workers:
                    yield running.popleft()
        except Exception:
            yield from running  # what came before a failure still counts
            raise
        while running:
            yield running.popleft()


def in_threads(tasks: Iterable[Callable[[], Item]]) -> Iterator[Item]:
    """The results in order. Each task has one core, unless it is alone."""
    firsts = list(islice(iterator := iter(tasks), 2))
    if len(firsts) < 2 or core_count() == 1:
        return (task() for task in chain(firsts, iterator))
    return (result() for _, result in worked_ahead(_as_task, chain(firsts, iterator)))


def _as_task(task: Callable[[], Item]) -> Item:
    _is_in_task.set(True)
    return task()


def in_turn(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[tuple[Item, Callable[[], Result]]]:
    """Like `worked_ahead`, for work that is too small to be worth a thread."""
    return ((item, partial(work, item)) for item in items)
