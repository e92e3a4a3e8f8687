"""A template's two codes: a coarse one that FAISS scans, and a fine one that ranks what it finds.

Both are of the template's coordinates along the modules' axes. The coarse code has four bits for
every three coordinates, and the fine one a byte for each.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import safetensors.numpy

from aspecd_fr.batching import one_core
from aspecd_fr.templates import Array, Matrix

_PART_LENGTH = 3


@dataclass(frozen=True, eq=False)
class Coder:
    """It is fitted to the modules' axes, so nothing of anyone is in it."""

    basis: Array  # (a template's length, 3 * parts)
    centroids: Array  # (parts * 16 * 3,), as FAISS's product quantiser has them

    @classmethod
    def for_axes(cls, axes: Array) -> "Coder":
        parts = 2 * -(-axes.shape[1] // (2 * _PART_LENGTH))  # two fill a byte
        padded = np.zeros((len(axes), parts * _PART_LENGTH), np.float32)
        padded[:, : axes.shape[1]] = axes
        # Dealt out like cards, so that each part gets long and short axes alike.
        padded = padded[:, np.arange(padded.shape[1]).reshape(_PART_LENGTH, parts).T.ravel()]
        deviations = np.linalg.norm(padded, axis=0)
        sample = np.random.default_rng(0).standard_normal((2048, len(deviations)), np.float32)
        with faiss_on_this_thread() as faiss:
            quantiser = faiss.ProductQuantizer(len(deviations), parts, 4)
            quantiser.cp.niter = 10
            quantiser.train(sample * deviations)
            centroids = faiss.vector_to_array(quantiser.centroids)
        return cls(padded / np.maximum(deviations, 1e-9), centroids)

    def to_bytes(self) -> bytes:
        arrays = {"basis": np.ascontiguousarray(self.basis), "centroids": self.centroids}
        return safetensors.numpy.save(arrays)

    @classmethod
    def from_bytes(cls, content: bytes) -> "Coder":
        return cls(**safetensors.numpy.load(content))

    @property
    def size(self) -> int:
        return self._layout.itemsize

    def encode(self, templates: Matrix) -> Array:
        """A row of `size` bytes each."""
        codes = np.empty(len(templates), self._layout)
        with one_core(), faiss_on_this_thread():  # photos are being embedded on the other cores
            reduced = templates @ self.basis
            codes["coarse"] = self._quantiser.sa_encode(reduced)
        codes["step"] = np.maximum(np.abs(reduced).max(axis=1), 1e-9) / 127
        codes["fine"] = np.rint(reduced / codes["step"][:, None])
        return codes.view(np.uint8).reshape(len(templates), self.size)

    def fields(self, codes: Array) -> Array:
        """A view of rows of bytes, with the fields `coarse`, `step` and `fine`."""
        return codes.view(self._layout)[..., 0]

    def scanner(self, coarse: Array) -> Any:
        """A FAISS index of these codes, to search with `probes @ basis`."""
        with faiss_on_this_thread() as faiss:
            plain = self._empty_index()
            plain.add_sa_codes(coarse)
            return faiss.IndexPQFastScan(plain)

    @cached_property
    def _layout(self) -> np.dtype[np.void]:
        length = self.basis.shape[1]
        coarse = "coarse", "u1", (length // (2 * _PART_LENGTH),)
        return np.dtype([coarse, ("step", "<f4"), ("fine", "i1", length)])

    @cached_property
    def _quantiser(self) -> Any:
        return self._empty_index()

    def _empty_index(self) -> Any:
        import faiss

        length = self.basis.shape[1]
        index = faiss.IndexPQ(length, length // _PART_LENGTH, 4, faiss.METRIC_INNER_PRODUCT)
        faiss.copy_array_to_vector(self.centroids, index.pq.centroids)
        index.is_trained = True
        return index


@contextmanager
def faiss_on_this_thread() -> Iterator[Any]:
    """Once OpenMP has started threads, it hangs in a forked child. The limit is this thread's."""
    import faiss

    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield faiss
    finally:
        faiss.omp_set_num_threads(threads)
