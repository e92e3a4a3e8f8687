"""Progress of long work. Silent unless the command line, or the caller, switches it on."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

visible = False

_SECONDS_A_LINE = 10


def track(items: Iterable[T], what: str, total: int | None = None, unit: str = "it") -> Iterator[T]:
    """Yield the items, and show on standard error how many are done."""
    if not visible:
        return iter(items)
    if not sys.stderr.isatty():
        return _logged(items, what, len(items) if isinstance(items, Sized) else total, unit)
    from tqdm import tqdm

    bar: Iterable[T] = tqdm(items, what, total, False, unit=f" {unit}", mininterval=0.2, delay=1)
    return iter(bar)


def _logged(items: Iterable[T], what: str, total: int | None, unit: str) -> Iterator[T]:
    """A log gets a plain line now and then, instead of a bar."""
    last, done_before = time.monotonic(), 0
    for done, item in enumerate(items, 1):
        yield item
        if (seconds := time.monotonic() - last) >= _SECONDS_A_LINE:
            line = f"{what}: {done:,} of {total:,}" if total else f"{what}: {done:,}"
            line += "" if unit == "it" else f" {unit}"
            # From the latest rate, since a resumed run starts fast.
            minutes = round(((total or 0) - done) * seconds / (done - done_before) / 60)
            say(f"{line}, about {minutes:,} minutes left" if minutes > 1 else line)
            last, done_before = time.monotonic(), done


def say(message: str) -> None:
    if visible:
        with suppress(OSError):  # the work goes on if nobody reads the log
            print(message, file=sys.stderr, flush=True)
