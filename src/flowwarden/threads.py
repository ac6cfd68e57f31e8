"""Overlapping the stages of the pipeline. The heavy work releases the interpreter lock."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
_MOST_WORKERS = 4


def core_count() -> int:
    """Spark sets OMP_NUM_THREADS to the cores that a task may use."""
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


def in_threads(tasks: Iterable[Callable[[], Item]]) -> Iterator[Item]:
    """The results in order. Only a few tasks are under way at once, since each holds a part in memory."""
    workers = min(core_count(), _MOST_WORKERS)
    with ThreadPoolExecutor(workers) as pool:
        running: deque[Future[Item]] = deque()
        for task in tasks:
            running.append(pool.submit(task))
            if len(running) > workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
