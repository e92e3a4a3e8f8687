"""Cosine-sensitive noise (Terhörst et al., 2019): turn each template by a fixed angle."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from aspecd_fr import FitOptions, LabelledTemplates
from aspecd_fr.templates import Array, Matrix, unit

_COSINE = 0.8


@dataclass(frozen=True)
class Noise:
    cosine: float

    def __call__(self, templates: Matrix) -> Matrix:
        noise = np.array([_noise(row) for row in templates], np.float32)
        across = unit(noise - (noise * templates).sum(axis=1, keepdims=True) * templates)
        return np.asarray(self.cosine * templates + (1 - self.cosine**2) ** 0.5 * across)

    def arrays(self) -> dict[str, Array]:
        return {"cosine": np.array([self.cosine])}


class CSN:
    """Needs no labels. The published random scale is left out: templates have unit length."""

    def fit(self, faces: LabelledTemplates, suppress: Sequence[str], options: FitOptions) -> Noise:
        return Noise(_COSINE**options.strength)

    def load(self, arrays: Mapping[str, Array]) -> Noise:
        return Noise(float(arrays["cosine"][0]))


def _noise(template: Array) -> Array:
    """Drawn from the template's own bits, since protection has to be deterministic."""
    seed = int.from_bytes(hashlib.sha256(np.packbits(template > 0).tobytes()).digest())
    return np.random.default_rng(seed).standard_normal(len(template), np.float32)
