"""A small gallery is searched exactly, by FAISS, and a search reads nothing from the store."""

from dataclasses import dataclass

import numpy as np

from aspecd_fr.search.codes import faiss_on_this_thread
from aspecd_fr.search.source import Hits, Source
from aspecd_fr.templates import Array, Matrix


@dataclass(frozen=True)
class _Part:
    """The people of one profile in one block."""

    names: Array
    last_days: Array
    templates: Matrix

    def on(self, day: int) -> "_Part":
        valid = self.last_days >= day
        if valid.all():
            return self
        return _Part(self.names[valid], self.last_days[valid], self.templates[valid])


class ExactSearch:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._blocks: dict[int, dict[int, _Part]] = {}  # by block, then by profile
        self._profiles: dict[int, tuple[Array, list[Matrix]]] = {}  # replaced whole, never edited

    def update(self, changed: dict[int, bytes], size: int, today: int) -> None:
        self._blocks |= {block: self._read(block, size) for block in changed}
        parts: dict[int, list[_Part]] = {}
        for block in sorted(self._blocks):
            for profile, part in self._blocks[block].items():
                parts.setdefault(profile, []).append(part.on(today))
        self._profiles = {
            profile: (np.concatenate([p.names for p in own]), [p.templates for p in own])
            for profile, own in parts.items()
        }

    def nearest(self, profile: int, probes: Matrix, top: int, floor: float) -> list[Hits]:
        names, parts = self._profiles.get(profile, (np.empty(0), []))
        if not len(names):
            return [[] for _ in probes]
        scores, places, first = [], [], 0
        with faiss_on_this_thread() as faiss:
            for part in filter(len, parts):
                own = faiss.knn(probes, part, min(top, len(part)), faiss.METRIC_INNER_PRODUCT)
                scores.append(own[0])
                places.append(own[1] + first)
                first += len(part)
        best = np.arange(len(probes))[:, None], np.argsort(-np.hstack(scores), 1, "stable")[:, :top]
        rows = names[np.hstack(places)[best]].tolist(), np.hstack(scores)[best].clip(-1, 1).tolist()
        return [
            [hit for hit in zip(*row, strict=True) if hit[1] >= floor]
            for row in zip(*rows, strict=True)
        ]

    def _read(self, block: int, size: int) -> dict[int, _Part]:
        step = self._source.block_size
        numbers = range(block * step, min((block + 1) * step, size))
        _, profiles, days, names, templates = self._source.rows(numbers)
        columns = np.array(names, object), np.array(days), templates
        return {
            profile: _Part(*(column[np.equal(profiles, profile)] for column in columns))
            for profile in set(profiles)
        }
