"""The quality model: how high a face scores against strangers' faces of its kind.

Poor faces, covered ones and young children's score high against one another. A face's *score shift*
is the share of the way from an ordinary threshold up to 1 that its own threshold has to go.
"""

from dataclasses import dataclass, field

import numpy as np

from aspecd_fr.numeric.arrays import HALF
from aspecd_fr.templates import Array, Matrix

BANDS = 16
UNJUDGEABLE = 0.9  # a face with a larger shift could match nothing but its own photo
TOO_POOR = "the face is too poor to tell from other people's"


@dataclass(frozen=True)
class Features:
    """f = (z, log of the mean of z² in each band of directions), for whitened z = (x - mean) basis.

    Damage of any kind moves a template into directions that ordinary faces hardly use. So the bands
    carry over to damage that the fit never saw.
    """

    mean: Array  # (d,)
    basis: Array = field(metadata=HALF)  # (d, bands * width)
    scale: Array  # (bands * width + bands,)

    def __call__(self, x: Matrix) -> Matrix:
        z = (x - self.mean) @ self.basis
        bands = z.reshape(len(z), len(self.scale) - z.shape[1], -1)
        energies = np.einsum("nbw,nbw->nb", bands, bands) / bands.shape[2]
        return np.asarray(np.hstack([z, np.log(energies + 1e-3)]) * self.scale)


@dataclass(frozen=True)
class QualityModel:
    """c = relu(f hidden + hidden_bias) out + out_bias, then raised along the line `caution`."""

    features: Features
    hidden: Array  # (features, units)
    hidden_bias: Array  # (units,)
    out: Array  # (units,)
    out_bias: float
    caution: Array  # (2, points): values of c, and the score shift at each

    def __call__(self, x: Matrix) -> Array:
        units = np.maximum(self.features(x) @ self.hidden + self.hidden_bias, 0)
        return np.asarray(np.interp(units @ self.out + self.out_bias, *self.caution), np.float32)
