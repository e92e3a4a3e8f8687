"""Splitting work into batches and among cores."""

import itertools
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_lock = threading.Lock()
_inside = 0  # threads that are in `one_core`
_limits: list[tuple[Any, int]] = []  # each BLAS library, with the threads that it had


def chunks(count: int, size: int = 8192) -> Iterator[slice]:
    """Slices that cover `count` rows, so that memory stays flat."""
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    return iter(lambda: list(itertools.islice(remaining, size)), [])


def shrinking_batches(items: Iterable[T], size: int, workers: int) -> Iterator[list[T]]:
    """Batches of `size` that get smaller near the end, so that the workers finish together."""
    remaining, waiting = iter(items), list[T]()
    while waiting := [*waiting, *itertools.islice(remaining, size * workers - len(waiting))]:
        share = math.ceil(len(waiting) / workers)
        yield waiting[:share]
        waiting = waiting[share:]


@cache
def cores() -> int:
    """How many cores this process may use, given its affinity and its container's CPU quota."""
    from loky import cpu_count

    return int(cpu_count())


def inference_threads() -> int:
    """How many threads run the face models. More would mostly wait for the interpreter's lock."""
    return min(cores(), 16)


def map_with_idle_workers(pool: Executor, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """A parallel `map` in which the caller does every item that no idle worker has started."""
    offered = [pool.submit(work, item) for item in items[:0:-1]][::-1]
    try:
        done = [work(item) for item in items[:1]]
        own = {n: work(items[n + 1]) for n, future in enumerate(offered) if future.cancel()}
        return done + [own[n] if n in own else future.result() for n, future in enumerate(offered)]
    finally:
        for future in offered:
            future.cancel()


@contextmanager
def one_core() -> Iterator[None]:
    """Keep BLAS to one thread, for small products beside work that needs the other cores.

    OpenBLAS has only one limit for the whole process, so the first thread to come sets it and the
    last to leave lifts it. Nobody waits; a large product elsewhere meanwhile gets one core.
    """
    global _inside, _limits
    with _lock:
        if not _inside:
            _limits = [(blas, blas.num_threads) for blas in _blas_libraries()]
            for blas, _ in _limits:
                blas.set_num_threads(1)
        _inside += 1
    try:
        yield
    finally:
        with _lock:
            _inside -= 1
            if not _inside:
                for blas, threads in _limits:
                    blas.set_num_threads(threads)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
    os.register_at_fork(after_in_child=cores.cache_clear)  # a child may be pinned to other cores


@cache
def _blas_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)
