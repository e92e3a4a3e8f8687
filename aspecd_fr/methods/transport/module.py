"""Applying `transport`: carry every kind of face onto one distribution, then say what is kept.

All profiles share one core, which removes every attribute that it was fitted to. An attribute
that a person keeps is written back as a short code. So tightening a profile is a projection, and
gives what protecting the raw template would have.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from aspecd_fr.batching import chunks
from aspecd_fr.methods.contract import Module, Posteriors
from aspecd_fr.methods.transport.steps import Core
from aspecd_fr.numeric.arrays import to_json
from aspecd_fr.templates import Array, Matrix, unit

_ROUNDING = 2e-4  # what float16 storage can leave in a direction that is empty


class TransportModule:
    def __init__(self, core: Core, stored: Mapping[str, Array], suppress: Sequence[str]) -> None:
        """`stored` is the core as arrays."""
        self.core, self._stored, self._suppress = core, stored, sorted(suppress)
        self._kept = [code for code in core.codes if code.attribute not in suppress]
        self._erases = any(erasure.attribute in suppress for erasure in core.erasures)
        directions = {code.attribute: code.directions for code in core.codes}
        directions |= {erasure.attribute: erasure.directions for erasure in core.erasures}
        self._removed = np.linalg.qr(np.vstack([directions[name] for name in suppress]).T)[0].T
        self._empty = np.vstack([self._removed, core.unused]).T
        self.shared_span = core.output
        self.classes = {code.attribute: code.classes for code in core.codes}

    def __call__(self, templates: Matrix) -> Matrix:
        parts = (self.guessing(templates[rows])[0] for rows in chunks(len(templates), 2048))
        return np.concatenate([templates[:0], *parts])

    def guessing(self, templates: Matrix) -> tuple[Matrix, Posteriors]:
        core = self.core
        reduced = core.reduction(templates)
        evidence = core.router.evidence(reduced)
        weights, posteriors = core.router.weights(evidence), core.router.posteriors(evidence)
        carried = core.carrying(reduced, weights)
        if core.evening:
            carried = core.evening(carried, weights)
        carried = core.refinement(carried, weights)
        output = carried @ core.output
        for code in self._kept:
            output += code(posteriors, carried, weights)
        if core.damage:
            output += core.damage(templates)
        if self._erases:
            output = self.tighten(unit(output), self)
        return output, {code.attribute: posteriors @ code.cells for code in core.codes}

    def arrays(self) -> dict[str, Array]:
        return {**self._stored, "suppress": to_json(self._suppress)}

    def tighten(self, templates: Matrix, weaker: Module) -> Matrix:
        return np.asarray(templates - templates @ self._removed.T @ self._removed)

    def made(self, templates: Matrix) -> Array:
        return np.asarray(np.abs(templates @ self._empty).max(axis=1) < _ROUNDING)
