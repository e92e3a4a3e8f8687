"""What modules hold for checking templates: which recogniser made one, and how poor it is."""

from dataclasses import dataclass, field

import numpy as np

from aspecd_fr.numeric.arrays import HALF
from aspecd_fr.templates import Array, Matrix
from aspecd_fr.thresholds.quality import QualityModel


@dataclass(frozen=True)
class RawShape:
    """A recogniser hardly uses some directions. Noise, and other recognisers, use them all."""

    mean: Array  # (d,)
    quiet: Array = field(metadata=HALF)  # (d, d / 4)
    limit: float

    def foreign(self, templates: Matrix) -> Array:
        return np.asarray(np.square((templates - self.mean) @ self.quiet).sum(axis=1) > self.limit)


@dataclass(frozen=True)
class Guards:
    """Each may be missing from modules of format 1. The fields name the stored arrays."""

    shape: RawShape | None = None
    raw_gauge: QualityModel | None = None  # reads a raw template
    protected_gauge: QualityModel | None = None  # reads a protected one, without its key
    signature: Array | None = (
        None  # (d, up to 32): directions that faces use, and no profile's output
    )
