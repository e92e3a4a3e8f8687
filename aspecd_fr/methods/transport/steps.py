"""The steps of `transport`, in the order in which a template passes through them.

A *class* is one value of an attribute. Gender and ethnicity are the *main* attributes, and any
other is a *further* one. A *group* is one combination of main classes in one population, and a
*cell* is a group with one class of each further attribute. A template has `d` values, `m` once it
is reduced, and `k` once it is carried. `w` is a row's routing weights, one for each cell.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from aspecd_fr.batching import chunks
from aspecd_fr.numeric.arrays import HALF
from aspecd_fr.templates import Array, Matrix, unit
from aspecd_fr.thresholds.quality import QualityModel

_ROWS = 256  # so that the products of a chunk stay in the processor's cache


@dataclass(frozen=True)
class Reduction:
    """z = (x - mean) basis: the leading principal components."""

    mean: Array  # (d,)
    basis: Array = field(metadata=HALF)  # (d, m)

    def __call__(self, x: Matrix) -> Matrix:
        return np.asarray((x - self.mean) @ self.basis)


@dataclass(frozen=True)
class Router:
    """evidence_c = Σ_f mix_fc z form_f zᵀ + z linear_c + bias_c, and w = softmax(evidence / T).

    That is each cell's Gaussian log-likelihood, up to a term that all cells share. The forms are
    symmetric, so only their columns from the diagonal down are kept, in strips.
    """

    strips: tuple[Array, ...] = field(metadata=HALF)  # each (rows, forms, columns)
    mix: Array  # (forms, cells)
    linear: Array  # (m, cells)
    bias: Array  # (cells,)
    routing_temperature: float
    labelling_temperature: float

    def evidence(self, z: Matrix) -> Matrix:
        energies = np.zeros((len(z), len(self.mix), 1), np.float32)
        for rows in chunks(len(z), _ROWS):
            for strip in self.strips:
                rest = z[rows, -len(strip) :]
                energies[rows] += _per_row(rest, strip) @ rest[:, : strip.shape[2], None]
        return np.asarray(energies[..., 0] @ self.mix + (z @ self.linear + self.bias))

    def weights(self, evidence: Matrix) -> Matrix:
        """Soft, so that two photos of a person seldom take different ways."""
        return _softmax(evidence / self.routing_temperature)

    def posteriors(self, evidence: Matrix) -> Matrix:
        """How likely each cell is."""
        return _softmax(evidence / self.labelling_temperature)


@dataclass(frozen=True)
class Carrying:
    """y = unit(Σ_g s_g (z linear_g + shift_g)), for shares s ∝ max(w groups - faint / G, 0).

    Each group's map lands its Gaussian on one that all share. Faint shares fade to nothing, so a
    row needs only a few of the maps.
    """

    groups: Array  # (cells, G)
    linear: Array = field(metadata=HALF)  # (G, m, k)
    shift: Array  # (G, k)
    faint: float

    def __call__(self, z: Matrix, w: Matrix) -> Matrix:
        shares = np.maximum(w @ self.groups - self.faint / len(self.linear), 0)
        shares /= shares.sum(axis=1, keepdims=True)
        y = shares @ self.shift
        for group in np.flatnonzero(shares.any(axis=0)):
            rows = np.flatnonzero(shares[:, group])
            y[rows] += z[rows] @ self.linear[group] * shares[rows, group, None]
        return unit(y)


@dataclass(frozen=True)
class Evening:
    """y ← unit(y + Σ_j (w gates)_j (y linear_j + shift_j)): undoes what further classes do."""

    gates: Array  # (cells, J)
    linear: Array = field(metadata=HALF)  # (k, J, k)
    shift: Array  # (J, k)

    def __call__(self, y: Matrix, w: Matrix) -> Matrix:
        gates = w @ self.gates
        return unit(y + (gates[:, None] @ _per_row(y, self.linear))[:, 0] + gates @ self.shift)


@dataclass(frozen=True)
class Refinement:
    """y ← unit(y + Σ_j (w gates)_j (shift_j + y down_j up_j)): mends what is not Gaussian."""

    gates: Array  # (cells, J)
    shift: Array = field(metadata=HALF)  # (J, k)
    down: Array = field(metadata=HALF)  # (k, J, rank)
    up: Array = field(metadata=HALF)  # (J * rank, k)

    def __call__(self, y: Matrix, w: Matrix) -> Matrix:
        return unit(self.moved(y, w))

    def moved(self, y: Any, w: Any) -> Any:
        """Before the scaling. Fitting calls this on torch's tensors."""
        gates = w @ self.gates
        gated = (_per_row(y, self.down) * gates[:, :, None]).reshape(len(y), -1)
        return y + gates @ self.shift + gated @ self.up


@dataclass(frozen=True)
class Decoupling:
    """a ← (a - Σ_g s_g y explained_g) / (s spread), for s = w groups.

    How a code goes together with the carried template, and how much it varies, differ by group.
    Left alone, a kept age would tell gender and ethnicity that way.
    """

    groups: Array  # (cells, G)
    explained: Array = field(metadata=HALF)  # (k, G, classes)
    spread: Array  # (G,)

    def __call__(self, a: Matrix, y: Matrix, w: Matrix) -> Matrix:
        shares = w @ self.groups
        rest = a - (shares[:, None] @ _per_row(y, self.explained))[:, 0]
        return np.asarray(rest / (shares @ self.spread)[:, None])


@dataclass(frozen=True)
class Infancy:
    """(p cells) direction: part of a kept age, by which a threshold knows a baby's face."""

    cells: Array  # (cells,)
    direction: Array  # (d,)

    def __call__(self, p: Matrix) -> Matrix:
        return np.asarray((p @ self.cells)[:, None] * self.direction)


@dataclass(frozen=True)
class Code:
    """x' ← x' + a means, for a = p cells - w centre and posteriors p: writes a kept attribute back.

    The code lies in `directions`, which nothing else uses, so a projection removes it.
    """

    attribute: str
    classes: tuple[str, ...]
    cells: Array  # (cells, classes)
    centre: Array  # (cells, classes)
    means: Array  # (classes, d)
    directions: Array  # orthonormal rows
    decoupling: Decoupling | None
    infancy: Infancy | None

    def __call__(self, p: Matrix, y: Matrix, w: Matrix) -> Matrix:
        a = p @ self.cells - w @ self.centre
        code = (self.decoupling(a, y, w) if self.decoupling else a) @ self.means
        return np.asarray(code + self.infancy(p) if self.infancy else code)


@dataclass(frozen=True)
class DamageCode:
    """x' ← x' + gauge(x) direction: says how poor the photo was, and is zero for most.

    Carrying drops the directions that would show it, and a threshold has to know.
    """

    gauge: QualityModel
    direction: Array  # (d,)

    def __call__(self, x: Matrix) -> Matrix:
        return np.asarray(self.gauge(x)[:, None] * self.direction)


@dataclass(frozen=True)
class Erasure:
    """x' ← x' - x' directionsᵀ directions, for an attribute that was added to fitted modules."""

    attribute: str
    directions: Array  # (classes - 1, d)


@dataclass(frozen=True)
class Core:
    """All that the profiles share. A carried template is written out as x' = y output."""

    reduction: Reduction
    router: Router
    carrying: Carrying
    evening: Evening | None
    refinement: Refinement
    output: Array  # (k, d), orthonormal rows
    codes: tuple[Code, ...]
    damage: DamageCode | None
    erasures: tuple[Erasure, ...]
    unused: Array  # (8, d): directions that faces use and no output does


def _softmax(scores: Array) -> Matrix:
    # The floor keeps denormal numbers, which are slow to multiply, out of the weights.
    weights = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -30))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def _per_row(rows: Any, forms: Any) -> Any:
    """`(n, a)` times each of the `(a, b, c)` forms, as one matrix product: `(n, b, c)`."""
    return (rows @ forms.reshape(len(forms), -1)).reshape(len(rows), *forms.shape[1:])
