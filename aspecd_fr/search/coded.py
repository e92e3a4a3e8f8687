"""A large gallery is searched in three steps, each of fewer people and more exact than the last.

FAISS scans the coarse codes for a shortlist, the fine codes rank it, and the best few are read
from the store for their names and true scores. So the first result is nearly always that of an
exact search, and later ones may not be.
"""

import operator
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np

from aspecd_fr.batching import chunks, cores, map_with_idle_workers
from aspecd_fr.search.codes import Coder, faiss_on_this_thread
from aspecd_fr.search.gpu import Gpu, Scan
from aspecd_fr.search.source import Hits, Source
from aspecd_fr.templates import Array, Matrix

T = TypeVar("T")

_BLOCKS_A_SHARD = 256
_SHORTLIST = 320  # of a shard
_SHORTLIST_OF_MATCHES = 24  # enough where only scores above a threshold are wanted
_SPARE = 2  # more are read than are wanted, as the fine codes may swap near-equal scores
_FINE_ERROR = 0.02  # far more than a fine code's score is off by
_PROBES_A_TASK = 48


@dataclass(frozen=True)
class _Shard:
    """The people of one profile in a run of blocks."""

    first: int  # the number of `slots[0]`
    slots: Array  # of the whole run
    places: Array  # theirs in `slots`
    scan: Scan


class CodedSearch:
    def __init__(self, source: Source, coder: Coder, gpu: Gpu | None) -> None:
        self._source, self._coder, self._gpu = source, coder, gpu
        self._slots: dict[int, Array] = {}  # by run
        self._shards: dict[int, dict[int, _Shard]] = {}  # by run and profile; replaced, not edited
        self._today = 0

    def update(self, changed: dict[int, bytes], size: int, today: int) -> None:
        """Slots change under searches that are running, which check what they find in the store."""
        for block, stamp in changed.items():
            slots, (run, place) = self._source.slots(block, stamp), divmod(block, _BLOCKS_A_SHARD)
            if run not in self._slots:
                self._slots[run] = np.zeros((_BLOCKS_A_SHARD, len(slots)), slots.dtype)
            self._slots[run][place].view(np.uint8)[:] = slots.view(np.uint8)
        runs = {b // _BLOCKS_A_SHARD for b in changed} if today == self._today else set(self._slots)
        for run in sorted(runs):
            self._shards = self._shards | {run: self._build(run, size, today)}
        self._today = today

    def nearest(self, profile: int, probes: Matrix, top: int, floor: float) -> list[Hits]:
        shards = [own[profile] for own in self._shards.values() if profile in own]
        if not shards:
            return [[] for _ in probes]
        reduced, count = probes @ self._coder.basis, top + _SPARE
        shortlist = 2 * top + (_SHORTLIST if floor <= -1 else _SHORTLIST_OF_MATCHES)
        tasks = [
            partial(self._look, shard, reduced[rows], shortlist, count)
            for rows in chunks(len(probes), _PROBES_A_TASK)
            for shard in shards
        ]
        looks, found = _on_every_core(tasks), []
        for task, rows in enumerate(chunks(len(probes), _PROBES_A_TASK)):
            own = looks[task * len(shards) : (task + 1) * len(shards)]
            numbers, scores = (np.hstack(parts) for parts in zip(*own, strict=True))
            numbers, scores = _best(numbers, scores, count)
            numbers[scores < floor - _FINE_ERROR] = -1
            found += self._read(profile, probes[rows], numbers, top, floor)
        return found

    def _look(
        self, shard: _Shard, probes: Array, shortlist: int, count: int
    ) -> tuple[Array, Array]:
        places = shard.places[shard.scan(probes, min(shortlist, len(shard.places)))]
        scores = np.empty(places.shape, np.float32)
        for row, probe in enumerate(probes):
            codes = self._coder.fields(shard.slots.take(places[row])["code"])
            scores[row] = codes["fine"].astype(np.float32) @ probe * codes["step"]
        return _best(places + shard.first, scores, count)

    def _read(
        self, profile: int, probes: Matrix, numbers: Array, top: int, floor: float
    ) -> list[Hits]:
        wanted = sorted(set(numbers.ravel().tolist()) - {-1})
        present, profiles, days, names, templates = self._source.rows(wanted)
        rows = {
            number: row
            for row, number in enumerate(present)
            if profiles[row] == profile and days[row] >= self._today
        }
        found = []
        for probe, own in zip(probes, numbers.tolist(), strict=True):
            chosen = [rows[number] for number in dict.fromkeys(own) if number in rows]
            scores = (templates[chosen] @ probe).clip(-1, 1).tolist() if chosen else []
            hits = [(names[r], s) for r, s in zip(chosen, scores, strict=True) if s >= floor]
            found.append(sorted(hits, key=lambda hit: -hit[1])[:top])
        return found

    def _build(self, run: int, size: int, today: int) -> dict[int, _Shard]:
        first = run * self._slots[run].size
        slots = self._slots[run].ravel()[: size - first]
        profiles = np.where(slots["last_day"] >= today, slots["profile"], 0)
        codes, shards = self._coder.fields(slots["code"]), {}
        for profile in np.flatnonzero(np.bincount(profiles)).tolist():
            if profile:
                places = np.flatnonzero(profiles == profile)
                scan = self._gpu and self._gpu.scan(codes[places])
                scan = scan or partial(_scan, self._coder.scanner(codes["coarse"][places]))
                shards[profile] = _Shard(first, slots, places, scan)
        return shards


def _scan(scanner: Any, probes: Array, count: int) -> Array:
    with faiss_on_this_thread():
        places: Array = scanner.search(probes, count)[1]
    return places


def _best(numbers: Array, scores: Array, count: int) -> tuple[Array, Array]:
    if scores.shape[1] <= count:
        return numbers, scores
    chosen = np.arange(len(scores))[:, None], scores.argpartition(-count, axis=1)[:, -count:]
    return numbers[chosen], scores[chosen]


def _on_every_core(tasks: Sequence[Callable[[], T]]) -> list[T]:
    if cores() == 1:
        return [task() for task in tasks]
    return map_with_idle_workers(_helpers(os.getpid()), operator.call, tasks)


@cache
def _helpers(_process: int) -> ThreadPoolExecutor:
    """A forked child has none of its parent's threads."""
    return ThreadPoolExecutor(cores() - 1, "aspecd-fr-search")
