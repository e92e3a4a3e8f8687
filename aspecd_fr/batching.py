"""Cutting work into pieces, so that memory stays flat and cores are not fought over."""

import itertools
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

_limiting = threading.RLock()


def chunks(count: int, size: int = 8192) -> Iterator[slice]:
    """Slices that cover `count` rows, so that memory stays flat."""
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    return iter(lambda: list(itertools.islice(remaining, size)), [])


@contextmanager
def one_core() -> Iterator[None]:
    """For small products beside inference: BLAS threads would spin on the cores that it needs."""
    with _limiting, _thread_pools().limit(limits=1):
        yield


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
