"""Applying the arrays of version 2, which galleries and protectors of release 0.2.0 carry.

The names of the fields are the names of the stored arrays. `steps` explains the symbols.
"""

from dataclasses import dataclass

import numpy as np

from aspecd_fr.batching import chunks
from aspecd_fr.methods.transport.codes import Code, DamageCode, Erasure
from aspecd_fr.methods.transport.steps import Reduction, Routed, blend
from aspecd_fr.numeric.rows import per_row, softmax
from aspecd_fr.templates import Array, Matrix, unit

_ROWS = 256  # so that the products of a chunk stay in the processor's cache


@dataclass(frozen=True)
class Router:
    """evidence_c = Σ_f mix_fc z form_f zᵀ + z linear_c + bias_c.

    That is each cell's Gaussian log-likelihood, up to a term that all cells share. The forms are
    symmetric, so only their columns from the diagonal down are kept, in strips.
    """

    strips: tuple[Array, ...]  # each (rows, forms, columns)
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
                energies[rows] += per_row(rest, strip) @ rest[:, : strip.shape[2], None]
        return np.asarray(energies[..., 0] @ self.mix + (z @ self.linear + self.bias))


@dataclass(frozen=True)
class TransportMap:
    """y = unit(Σ_g s_g (z linear_g + shift_g)), for shares s ∝ max(w groups - faint / G, 0)."""

    groups: Array  # (cells, G)
    linear: Array  # (G, m, k)
    shift: Array  # (G, k)
    faint: float

    def __call__(self, z: Matrix, w: Matrix) -> Matrix:
        y, shares = blend(z, w @ self.groups, self.linear, self.faint)
        return unit(y + shares @ self.shift)


@dataclass(frozen=True)
class AttributeCorrection:
    """y ← unit(y + Σ_j (w gates)_j (y linear_j + shift_j)): undoes what further classes do."""

    gates: Array  # (cells, J)
    linear: Array  # (k, J, k)
    shift: Array  # (J, k)

    def __call__(self, y: Matrix, w: Matrix) -> Matrix:
        gates = w @ self.gates
        return unit(y + (gates[:, None] @ per_row(y, self.linear))[:, 0] + gates @ self.shift)


@dataclass(frozen=True)
class Refinement:
    """y ← unit(y + Σ_j (w gates)_j (shift_j + y down_j up_j)): a learned correction."""

    gates: Array  # (cells, J)
    shift: Array  # (J, k)
    down: Array  # (k, J, rank)
    up: Array  # (J * rank, k)

    def __call__(self, y: Matrix, w: Matrix) -> Matrix:
        gates = w @ self.gates
        gated = (per_row(y, self.down) * gates[:, :, None]).reshape(len(y), -1)
        return unit(y + gates @ self.shift + gated @ self.up)


@dataclass(frozen=True)
class Core:
    reduction: Reduction
    router: Router
    carrying: TransportMap
    evening: AttributeCorrection | None
    refinement: Refinement
    output: Array  # (k, d), orthonormal rows
    codes: tuple[Code, ...]
    damage: DamageCode | None
    erasures: tuple[Erasure, ...]
    unused: Array  # (8, d): directions that faces use and no output does
    offset: Array | None  # never stored by this version

    @property
    def transport(self) -> TransportMap:
        return self.carrying

    def __call__(self, x: Matrix) -> Routed:
        z = self.reduction(x)
        evidence = self.router.evidence(z)
        weights = softmax(evidence / self.router.routing_temperature)
        y = self.carrying(z, weights)
        y = self.evening(y, weights) if self.evening else y
        posteriors = softmax(evidence / self.router.labelling_temperature)
        return Routed(self.refinement(y, weights), weights, posteriors)
