"""The steps of `transport`, in the order in which a template passes through them.

A *class* is one value of an attribute. Gender and ethnicity are the *main* attributes, and any
other is a *further* one. A *group* is a kind of face with a Gaussian of its own, such as the Indian
women of one data set, and a *cell* is a group with one class of each further attribute.

A raw template `x` has `d` values, its reduction `z` has `m`, and its identity part `y` has `k`. For
each row and cell, `w` is the routing weight and `p` the posterior probability.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from aspecd_fr.methods.transport.codes import Code, DamageCode, Erasure
from aspecd_fr.names import PRIVACIES
from aspecd_fr.numeric.arrays import HALF
from aspecd_fr.numeric.rows import per_row, softmax
from aspecd_fr.templates import Array, Matrix, unit


class Routed(NamedTuple):
    identity: Matrix  # y, of unit length
    weights: Matrix  # w
    posteriors: Matrix  # p


@dataclass(frozen=True)
class Reduction:
    """z = (x - mean) basis: the leading principal components."""

    mean: Array  # (d,)
    basis: Array = field(metadata=HALF)  # (d, m)

    def __call__(self, x: Matrix) -> Matrix:
        return np.asarray((x - self.mean) @ self.basis)


@dataclass(frozen=True)
class Router:
    """evidence = (z atoms)² quadratic + z linear + bias, and w, p = softmax(evidence / T).

    That is each cell's Gaussian log-likelihood, up to a term that all cells share. The cells'
    precisions differ only along the atoms, so one product serves them all.
    """

    atoms: Array = field(metadata=HALF)  # (m, atoms)
    quadratic: Array  # (atoms, cells)
    linear: Array  # (m, cells)
    bias: Array  # (cells,)
    routing_temperature: float  # high, so that two photos of a person get much the same map
    labelling_temperature: float

    def evidence(self, z: Matrix) -> Matrix:
        return np.asarray(np.square(z @ self.atoms) @ self.quadratic + z @ self.linear + self.bias)

    def __call__(self, z: Matrix) -> tuple[Matrix, Matrix]:
        evidence = self.evidence(z)
        return (
            softmax(evidence / self.routing_temperature),
            softmax(evidence / self.labelling_temperature),
        )


@dataclass(frozen=True)
class TransportMap:
    """y = Σ_g s_g (z - p means) linear_g, for shares s ∝ max(w groups - floor / G, 0).

    Each group's map takes its Gaussian onto one that all groups share.
    """

    groups: Array  # (cells, G)
    means: Array  # (cells, m)
    linear: Array = field(metadata=HALF)  # (G, m, k)
    floor: float

    def __call__(self, z: Matrix, w: Matrix, p: Matrix) -> Matrix:
        return blend(z - p @ self.means, w @ self.groups, self.linear, self.floor)[0]

    def prefix(self, k: int) -> "TransportMap":
        return replace(self, linear=np.ascontiguousarray(self.linear[..., :k]))


@dataclass(frozen=True)
class AttributeCorrection:
    """y ← y + Σ_j (w gates)_j (y linear_j + shift_j): undoes what further classes do.

    No value of the result depends on those that only a weaker level has.
    """

    gates: Array  # (cells, J)
    linear: Array = field(metadata=HALF)  # (k, J, k)
    shift: Array  # (J, k)

    def __call__(self, y: Matrix, w: Matrix) -> Matrix:
        gates = w @ self.gates
        return np.asarray(y + (gates[:, None] @ per_row(y, self.linear))[:, 0] + gates @ self.shift)

    def prefix(self, k: int) -> "AttributeCorrection":
        linear = np.ascontiguousarray(self.linear[:k, :, :k])
        return AttributeCorrection(self.gates, linear, self.shift[:, :k])


@dataclass(frozen=True)
class Core:
    """All that the profiles share. A template is written out as unit(y) output + offset + codes.

    The arrays are those of the weakest level. A stronger one keeps only the first values of y.
    """

    reduction: Reduction
    router: Router
    transport: TransportMap
    correction: AttributeCorrection | None
    lengths: Array  # k at each of `PRIVACIES`
    output: Array  # (k, d), orthonormal rows
    offset: Array | None  # (d,): keeps the modules that came before from taking these for theirs
    codes: tuple[Code, ...]
    damage: DamageCode | None
    erasures: tuple[Erasure, ...]
    unused: Array  # (8, d): directions that faces use and no output does

    def __call__(self, x: Matrix) -> Routed:
        z = self.reduction(x)
        weights, posteriors = self.router(z)
        y = self.transport(z, weights, posteriors)
        y = self.correction(y, weights) if self.correction else y
        return Routed(unit(y), weights, posteriors)

    def at_privacy(self, privacy: str) -> "Core":
        k = int(self.lengths[PRIVACIES.index(privacy)])
        output = self.output[:k]
        return replace(
            self,
            transport=self.transport.prefix(k),
            correction=self.correction and self.correction.prefix(k),
            output=output,
            erasures=tuple(erasure.within(output) for erasure in self.erasures),
        )


def blend(z: Matrix, weights: Matrix, maps: Array, floor: float) -> tuple[Matrix, Matrix]:
    """Σ_g s_g z maps_g, and the shares s. Small shares fade to nothing, so few maps are read."""
    shares = np.maximum(weights - floor / len(maps), 0)
    shares /= shares.sum(axis=1, keepdims=True)
    y = np.zeros((len(z), maps.shape[2]), np.float32)
    for group in np.flatnonzero(shares.any(axis=0)):
        rows = np.flatnonzero(shares[:, group]) if len(z) > 1 else slice(None)
        y[rows] += z[rows] @ maps[group] * shares[rows, group, None]
    return y, shares
