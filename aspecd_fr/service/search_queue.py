"""Searching together the photos of requests that are waiting at the same time.

No search waits for others to arrive: a thread that becomes free takes what is already there.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from aspecd_fr.gallery.results import Match

MAX_BATCH = 8

SearchBatch = Callable[[list[bytes], int, float | None], list[list[Match]]]


@dataclass(eq=False)
class _Search:
    photo: bytes
    options: tuple[int, float | None]  # top and fmr
    result: Future[list[Match]] = field(default_factory=Future)


class SearchQueue:
    def __init__(self, search_batch: SearchBatch, threads: int) -> None:
        self._search_batch = search_batch
        self._pool = ThreadPoolExecutor(threads, "searcher")
        self._waiting: list[_Search] = []
        self._lock = threading.Lock()

    def submit(self, photo: bytes, top: int, fmr: float | None) -> Future[list[Match]]:
        search = _Search(photo, (top, fmr))
        with self._lock:
            self._waiting.append(search)
        self._pool.submit(self._run_next_batch)
        return search.result

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _run_next_batch(self) -> None:
        with self._lock:
            waiting = self._waiting
            batch = [each for each in waiting if each.options == waiting[0].options][:MAX_BATCH]
            self._waiting = [each for each in waiting if each not in batch]
        if batch := [each for each in batch if each.result.set_running_or_notify_cancel()]:
            self._run(batch)

    def _run(self, batch: list[_Search]) -> None:
        try:
            found = self._search_batch([each.photo for each in batch], *batch[0].options)
        except Exception as error:
            if len(batch) == 1:
                batch[0].result.set_exception(error)
                return
            for search in batch:  # so that one client's photo cannot fail another's request
                self._run([search])
        else:
            for search, matches in zip(batch, found, strict=True):
                search.result.set_result(matches)
