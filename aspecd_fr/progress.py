"""Progress of long work. Silent unless the command line, or the caller, switches it on."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

visible = False


def track(items: Iterable[T], what: str, total: int | None = None, unit: str = "it") -> Iterator[T]:
    if not visible:
        return iter(items)
    from tqdm import tqdm

    interval = 0.2 if sys.stderr.isatty() else 10  # a log file should not fill with bars
    bar: Iterable[T] = tqdm(
        items, what, total, False, unit=f" {unit}", mininterval=interval, delay=1
    )
    return iter(bar)


def say(message: str) -> None:
    if visible:
        print(message, file=sys.stderr, flush=True)
