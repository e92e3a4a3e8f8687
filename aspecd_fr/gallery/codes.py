"""Templates as 32-byte codes, which FAISS scans far faster than the templates themselves."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import safetensors.numpy

from aspecd_fr.batching import one_core
from aspecd_fr.templates import Array, Matrix

CODE_BYTES = 32
_PARTS, _PART_LENGTH = 2 * CODE_BYTES, 3
_LENGTH = _PARTS * _PART_LENGTH


@dataclass(frozen=True, eq=False)
class Coder:
    """A product quantiser. It is fitted to the modules' axes, so nothing of anyone is in it."""

    basis: Array
    deviations: Array
    centroids: Array
    kept: float  # the share of a template's variance that its code keeps

    @classmethod
    def for_axes(cls, axes: Array) -> "Coder":
        import faiss

        padded = np.zeros((len(axes), _LENGTH), np.float32)
        padded[:, : axes.shape[1]] = axes[:, :_LENGTH]
        padded = padded[:, np.arange(_LENGTH).reshape(_PART_LENGTH, _PARTS).T.ravel()]  # even parts
        deviations = np.linalg.norm(padded, axis=0)
        sample = np.random.default_rng(0).standard_normal((1024, _LENGTH), np.float32) * deviations
        quantiser = faiss.ProductQuantizer(_LENGTH, _PARTS, 4)
        quantiser.cp.niter = 8
        quantiser.train(sample)
        kept = float(
            np.square(quantiser.decode(quantiser.compute_codes(sample))).sum(axis=1).mean()
        )
        centroids = faiss.vector_to_array(quantiser.centroids)
        return cls(padded / np.maximum(deviations, 1e-9), deviations, centroids, min(kept, 0.99))

    def to_bytes(self) -> bytes:
        names = "basis", "deviations", "centroids", "kept"
        return safetensors.numpy.save({n: np.array(getattr(self, n), order="C") for n in names})

    @classmethod
    def from_bytes(cls, content: bytes) -> "Coder":
        arrays = safetensors.numpy.load(content)
        return cls(
            arrays["basis"], arrays["deviations"], arrays["centroids"], float(arrays["kept"])
        )

    def encode(self, templates: Matrix) -> Array:
        with one_core():  # photos are being embedded on the others
            codes: Array = self._quantiser.sa_encode(templates @ self.basis)
        return codes

    def scanner(self, codes: Array) -> Any:
        """A FAISS index of these codes, to search with `probes @ basis`."""
        import faiss

        plain = self._empty_index()
        plain.add_sa_codes(codes)
        return faiss.IndexPQFastScan(plain)

    def lowest_estimate(self, probe: Array, score: float) -> float:
        """What the code of a template with this score reaches, nearly 99 times in 100."""
        spread = float(np.linalg.norm(probe * self.deviations))
        return float(self.kept * score - 2.2 * spread * (self.kept * (1 - self.kept)) ** 0.5)

    @cached_property
    def _quantiser(self) -> Any:
        return self._empty_index()

    def _empty_index(self) -> Any:
        import faiss

        index = faiss.IndexPQ(_LENGTH, _PARTS, 4, faiss.METRIC_INNER_PRODUCT)
        faiss.copy_array_to_vector(self.centroids, index.pq.centroids)
        index.is_trained = True
        return index
