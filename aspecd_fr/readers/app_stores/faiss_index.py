"""Taking an app's FAISS index apart, and building its like from other templates."""

from pathlib import Path
from typing import Any

import faiss
import numpy as np
from faiss.contrib.inspect_tools import get_invlist

from aspecd_fr.errors import InputError
from aspecd_fr.templates import Array


class AppIndex:
    def __init__(self, index: Any, name: str) -> None:
        self._old, self._name = index, name
        self._mapped = isinstance(self._old, faiss.IndexIDMap)
        inner = faiss.downcast_index(self._old.index) if self._mapped else self._old
        self._new = _empty_like(inner, name)
        self._ids, self.rows = _contents(inner)
        self.by_distance: bool = inner.metric_type == faiss.METRIC_L2
        if not self.by_distance and inner.metric_type != faiss.METRIC_INNER_PRODUCT:
            raise InputError(f"{name} compares by neither the inner product nor the L2 distance")

    @classmethod
    def read(cls, path: Path) -> "AppIndex":
        try:
            return cls(faiss.read_index(str(path)), str(path))
        except (RuntimeError, MemoryError):
            raise InputError(f"{path} is not a whole FAISS index") from None

    def with_rows(self, rows: Array) -> Any:
        """A new index of the same kind, with the same ids."""
        ids, new = self._ids, self._new
        if not new.is_trained:  # the old centroids are averages of raw templates
            if len(rows) < new.nlist:
                raise InputError(f"{self._name} has fewer templates than its {new.nlist} lists")
            new.train(rows)
        if self._mapped:
            ids, new = faiss.vector_to_array(self._old.id_map)[ids], type(self._old)(new)
        if self._mapped or isinstance(new, faiss.IndexIVF):
            new.add_with_ids(rows, ids)
        else:
            new.add(rows)
        return new

    def write(self, rows: Array, path: Path) -> None:
        faiss.write_index(self.with_rows(rows), str(path))


def _empty_like(index: Any, source: str) -> Any:
    if isinstance(index, faiss.IndexFlat):
        return faiss.IndexFlat(index.d, index.metric_type)
    if isinstance(index, faiss.IndexHNSWFlat):
        new = faiss.IndexHNSWFlat(index.d, index.hnsw.nb_neighbors(1), index.metric_type)
        new.hnsw.efSearch, new.hnsw.efConstruction = index.hnsw.efSearch, index.hnsw.efConstruction
        return new
    if isinstance(index, faiss.IndexIVFFlat):
        new = faiss.index_factory(index.d, f"IVF{index.nlist},Flat", index.metric_type)
        new.nprobe = index.nprobe
        new.set_direct_map_type(index.direct_map.type)
        return new
    raise InputError(
        f"{source} is an {type(index).__name__}, which does not keep whole templates; "
        "protect a Flat, HNSWFlat or IVFFlat index, or the embeddings as a .npy file"
    )


def _contents(index: Any) -> tuple[Array, Array]:
    if not isinstance(index, faiss.IndexIVF):
        return np.arange(index.ntotal), index.reconstruct_n(0, index.ntotal)
    lists = [get_invlist(index.invlists, number) for number in range(index.nlist)]
    ids, codes = (np.concatenate(column) for column in zip(*lists, strict=True))
    order = np.argsort(ids, kind="stable")
    return ids[order], codes.view(np.float32)[order]
