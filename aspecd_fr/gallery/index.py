"""FAISS indexes in memory, kept in step with the gallery file."""

import json
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from aspecd_fr.errors import GalleryError
from aspecd_fr.gallery.blocks import SLOTS, Blocks
from aspecd_fr.gallery.sqlite_file import GalleryFile
from aspecd_fr.gallery.store import Hits
from aspecd_fr.templates import Array, Matrix

EXACT_UP_TO = 50_000  # people; past this, codes give a shortlist and templates rank it
_BLOCKS_A_SHARD = 64
_FIRST_LOOK, _SHORTLIST, _LONG_LIST = 16, 256, 8192


@dataclass(frozen=True)
class _Shard:
    ids: Array
    index: Any


class Index:
    """Every call is made inside a transaction, so a search never sees someone forgotten."""

    def __init__(self, file: GalleryFile, blocks: Blocks, device: str) -> None:
        self._file, self._blocks, self._device = file, blocks, device
        self._shards: dict[int, dict[int, _Shard]] = {}  # by their first block, then by profile
        self._revision = -1
        self._exact = True

    def nearest(self, profile: int, probes: Matrix, top: int) -> list[Hits]:
        self._refresh()
        if self._exact:
            ids, _ = self._scan(profile, probes, top)
            return [self._ranked(probe, row)[:top] for probe, row in zip(probes, ids, strict=True)]
        ids, estimates = self._scan(
            profile, probes @ self._blocks.coder.basis, _SHORTLIST + 4 * top
        )
        return [
            self._settle(profile, top, *row) for row in zip(probes, ids, estimates, strict=True)
        ]

    def _settle(self, profile: int, top: int, probe: Array, ids: Array, estimates: Array) -> Hits:
        """Rank the shortlist until nobody further down is likely to beat the best so far."""
        coder, seen = self._blocks.coder, ids[: _FIRST_LOOK + 2 * top]
        hits = self._ranked(probe, seen)
        if not hits:
            return hits
        reduced = probe @ coder.basis
        lowest = coder.lowest_estimate(reduced, hits[0][1])
        if estimates[-1] > lowest:
            (ids,), (estimates,) = self._scan(profile, reduced[None], _LONG_LIST)
        rest = ids[estimates > lowest]
        if len(rest) > len(seen):
            hits += self._ranked(probe, np.setdiff1d(rest, seen), top)
        return sorted(hits, key=lambda hit: -hit[1])[:top]

    def _ranked(self, probe: Array, ids: Array, top: int | None = None) -> Hits:
        rows = self._file.run(
            "SELECT name, template FROM json_each(?) JOIN templates ON templates.id = value",
            json.dumps(ids.tolist()),
        )
        if not rows:
            return []
        scores = np.einsum("nd,d->n", self._file.unseal(rows), probe).clip(-1, 1)
        return [(rows[row][0], float(scores[row])) for row in np.argsort(-scores)[:top]]

    def _scan(self, profile: int, probes: Array, count: int) -> tuple[Array, Array]:
        found = [(np.empty((len(probes), 0), np.int64), np.empty((len(probes), 0), np.float32))]
        for shards in self._shards.values():
            if shard := shards.get(profile):
                scores, places = shard.index.search(probes, min(count, len(shard.ids)))
                found.append((shard.ids[places], scores))
        ids, scores = (np.hstack(parts) for parts in zip(*found, strict=True))
        best = np.argsort(-scores, axis=1)[:, :count]
        return np.take_along_axis(ids, best, 1), np.take_along_axis(scores, best, 1)

    def _refresh(self) -> None:
        revision = self._blocks.revision()
        if revision == self._revision:
            return
        people = self._file.one("SELECT sum(people) FROM profiles") or 0
        exact, blocks = (
            people <= EXACT_UP_TO or _gpu(self._device) is not None,
            self._blocks.count(),
        )
        if self._revision < 0 or exact != self._exact:
            self._shards, self._exact, self._revision = {}, exact, -1
        changed = (
            self._blocks.changed_since(self._revision) if self._revision >= 0 else range(blocks)
        )
        size = 1 if exact and _gpu(self._device) is None else _BLOCKS_A_SHARD
        for first in {block - block % size for block in changed}:
            members = range(first, min(first + size, blocks))
            self._shards[first] = (
                self._exact_shards(members) if exact else self._coded_shards(members)
            )
        self._revision = revision

    def _exact_shards(self, blocks: range) -> dict[int, _Shard]:
        import faiss

        parts = [part for part in map(self._blocks.templates, blocks) if len(part[0])]
        if not parts:
            return {}
        ids, profiles, templates = (np.concatenate(column) for column in zip(*parts, strict=True))
        shards = {}
        for profile in np.unique(profiles).tolist():
            index = faiss.IndexFlatIP(templates.shape[1])
            if resources := _gpu(self._device):
                index = faiss.index_cpu_to_gpu(resources, 0, index)
            index.add(templates[profiles == profile])
            shards[profile] = _Shard(ids[profiles == profile], index)
        return shards

    def _coded_shards(self, blocks: range) -> dict[int, _Shard]:
        slots = np.concatenate([self._blocks.read(block) for block in blocks])
        shards = {}
        for profile in np.flatnonzero(np.bincount(slots["profile"])).tolist():
            if profile:
                places = np.flatnonzero(slots["profile"] == profile)
                scanner = self._blocks.coder.scanner(slots["code"][places])
                shards[profile] = _Shard(places + blocks[0] * SLOTS, scanner)
        return shards


@cache
def _gpu(device: str) -> Any:
    import faiss

    if device != "cpu" and faiss.get_num_gpus():
        return faiss.StandardGpuResources()
    if device == "cuda":
        raise GalleryError(
            "FAISS cannot use CUDA here; `aspecd-fr doctor` says how to install faiss-gpu, "
            "and --device auto searches on the CPU"
        )
    return None
