"""What is written beside the identity part, in directions of its own. See `steps` for symbols."""

from dataclasses import dataclass, field

import numpy as np

from aspecd_fr.numeric.arrays import HALF
from aspecd_fr.numeric.rows import per_row
from aspecd_fr.templates import Array, Matrix, unit
from aspecd_fr.thresholds.quality import QualityModel


@dataclass(frozen=True)
class Decoupling:
    """a ← (a - Σ_g s_g y explained_g) / (s spread), for s = w groups.

    How a code goes together with the identity part, and how much it varies, differ by group. Left
    alone, a kept age would tell gender and ethnicity that way. Only the values of y that every
    level has are read, so that the code is the same at all levels.
    """

    groups: Array  # (cells, G)
    explained: Array = field(metadata=HALF)  # (k, G, classes)
    spread: Array  # (G,)

    def __call__(self, a: Matrix, y: Matrix, w: Matrix) -> Matrix:
        shares, y = w @ self.groups, unit(y[:, : len(self.explained)])
        rest = a - (shares[:, None] @ per_row(y, self.explained))[:, 0]
        return np.asarray(rest / (shares @ self.spread)[:, None])


@dataclass(frozen=True)
class InfantCode:
    """(p cells) direction: part of a kept age, by which a threshold knows a baby's face."""

    cells: Array  # (cells,)
    direction: Array  # (d,)

    def __call__(self, p: Matrix) -> Matrix:
        return np.asarray((p @ self.cells)[:, None] * self.direction)


@dataclass(frozen=True)
class Code:
    """a means + flag, for a = p cells - w centre: writes a kept attribute back.

    The code lies in `directions`, which nothing else uses, so a projection removes it.
    """

    attribute: str
    classes: tuple[str, ...]
    cells: Array  # (cells, classes)
    centre: Array  # (cells, classes)
    means: Array  # (classes, d)
    directions: Array  # orthonormal rows
    decoupling: Decoupling | None
    infancy: InfantCode | None
    flag: Array | None  # (d,): shows that the attribute is kept, even where `a` is zero

    def __call__(self, p: Matrix, y: Matrix, w: Matrix) -> Matrix:
        a = p @ self.cells - w @ self.centre
        code: Matrix = (self.decoupling(a, y, w) if self.decoupling else a) @ self.means
        if self.infancy:
            code += self.infancy(p)
        if self.flag is not None:
            code += self.flag
        return code


@dataclass(frozen=True)
class DamageCode:
    """gauge(x) direction: says how poor the photo was, and is zero for most.

    The identity part hardly shows that, and a threshold has to know.
    """

    gauge: QualityModel
    direction: Array  # (d,)

    def __call__(self, x: Matrix) -> Matrix:
        return np.asarray(self.gauge(x)[:, None] * self.direction)


@dataclass(frozen=True)
class Erasure:
    """The directions to project out, for an attribute that was added to fitted modules."""

    attribute: str
    directions: Array  # (classes - 1, d)

    def within(self, span: Array) -> "Erasure":
        return Erasure(self.attribute, self.directions @ span.T @ span)
