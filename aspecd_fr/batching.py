"""Cutting work into pieces, so that memory stays flat and cores are not fought over."""

import itertools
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
_limit: Any = None


def chunks(count: int, size: int = 8192) -> Iterator[slice]:
    """Slices that cover `count` rows, so that memory stays flat."""
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    return iter(lambda: list(itertools.islice(remaining, size)), [])


@cache
def cores() -> int:
    """How many cores this process may use, given its affinity and its container's CPU quota."""
    from loky import cpu_count

    return int(cpu_count())


def inference_threads() -> int:
    """How many threads run the face models. More would mostly wait for the interpreter's lock."""
    return min(cores(), 16)


def helped_map(pool: Executor, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`map` in the caller's thread. Idle workers help, and busy ones are not waited for."""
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
    """For small products beside other work: BLAS threads would spin on the cores it needs.

    OpenBLAS has only one limit for the whole process, so the first thread to come sets it and the
    last to leave lifts it. Nobody waits; a large product elsewhere meanwhile gets one core.
    """
    global _inside, _limit
    with _lock:
        if not _inside:
            _limit = _thread_pools().limit(limits=1, user_api="blas")
        _inside += 1
    try:
        yield
    finally:
        with _lock:
            _inside -= 1
            if not _inside:
                _limit.restore_original_limits()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
    os.register_at_fork(after_in_child=cores.cache_clear)  # a child may be pinned to other cores


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
