"""Applying `transport`: map every kind of face onto one distribution, then write what is kept.

All profiles share one core, which removes every attribute that it was fitted to. An attribute
that a person keeps is written back as a short code. So tightening a profile is a projection, and
gives what protecting the raw template would have.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from aspecd_fr.batching import chunks
from aspecd_fr.methods.contract import Module, Posteriors
from aspecd_fr.methods.transport import version_2
from aspecd_fr.methods.transport.steps import Core
from aspecd_fr.numeric.arrays import to_json
from aspecd_fr.templates import Array, Matrix, unit

_ROWS = 1024  # so that the products of a chunk stay in the processor's cache
# What rounding leaves in an empty direction: by float16, and by text with three decimals.
_FINE_ROUNDING, _COARSE_ROUNDING = 2e-4, 2e-3
_SAMPLED = 8  # directions that show whether a level's own part of a template is there


class TransportModule:
    """One profile at one level."""

    def __init__(
        self, core: Core | version_2.Core, stored: Mapping[str, Array], suppress: Sequence[str]
    ) -> None:
        """`stored` is the core as arrays."""
        self.core, self._stored, self._suppress = core, stored, sorted(suppress)
        self._kept = [code for code in core.codes if code.attribute not in suppress]
        self._erases = any(erasure.attribute in suppress for erasure in core.erasures)
        directions = {code.attribute: code.directions for code in core.codes}
        directions |= {erasure.attribute: erasure.directions for erasure in core.erasures}
        self._removed = np.linalg.qr(np.vstack([directions[name] for name in suppress]).T)[0].T
        self.shared_span = core.output
        self.classes = {code.attribute: code.classes for code in core.codes}

    def __call__(self, templates: Matrix) -> Matrix:
        protected = np.empty(templates.shape, np.float32)
        for rows in chunks(len(templates), _ROWS):
            protected[rows] = self._protect(templates[rows])[0]
        return protected

    def guessing(self, templates: Matrix) -> tuple[Matrix, Posteriors]:
        protected, posteriors = self._protect(templates)
        return protected, {code.attribute: posteriors @ code.cells for code in self.core.codes}

    def arrays(self) -> dict[str, Array]:
        return {**self._stored, "suppress": to_json(self._suppress)}

    def tighten(self, templates: Matrix, weaker: Module) -> Matrix:
        return np.asarray(templates - templates @ self._removed.T @ self._removed)

    def made(self, templates: Matrix) -> Array:
        # The unused directions show how coarsely a row has been rounded.
        rounding = _largest(templates, self.core.unused)
        empty = np.where(rounding < _FINE_ROUNDING / 4, _FINE_ROUNDING, _COARSE_ROUNDING)
        return np.asarray(np.maximum(rounding, _largest(templates, self._removed)) < empty)

    def _protect(self, templates: Matrix) -> tuple[Matrix, Matrix]:
        core = self.core
        identity, weights, posteriors = core(templates)
        output = identity @ core.output
        for code in self._kept:
            output += code(posteriors, identity, weights)
        if core.damage:
            output += core.damage(templates)
        if core.offset is not None:
            output += core.offset
        return self.tighten(output, self) if self._erases else output, posteriors


class NestedModule(TransportModule):
    """One profile at one level, of a fit that holds all levels."""

    def __init__(
        self,
        core_at: Callable[[str], Core],
        whole: Core,
        stored: Mapping[str, Array],
        suppress: Sequence[str],
        privacy: str,
    ) -> None:
        super().__init__(core_at(privacy), stored, suppress)
        self.whole, self._core_at, self._privacy = whole, core_at, privacy
        self._dropped = whole.output[len(self.shared_span) :]

    def arrays(self) -> dict[str, Array]:
        return {**super().arrays(), "privacy": to_json(self._privacy)}

    def at_privacy(self, privacy: str) -> "NestedModule":
        return NestedModule(self._core_at, self.whole, self._stored, self._suppress, privacy)

    def truncate(self, templates: Matrix) -> Matrix:
        """The identity part keeps its length, so the codes keep their weight beside it."""
        identity, kept = templates @ self.whole.output.T, len(self.shared_span)
        shorter = unit(identity[:, :kept]) * np.linalg.norm(identity, axis=1, keepdims=True)
        truncated = templates - identity @ self.whole.output + shorter @ self.shared_span
        return self.tighten(truncated, self)

    def made(self, templates: Matrix) -> Array:
        """False for the templates of any other level, and of the modules that these replaced."""
        weaker = _largest(templates, self._dropped[:_SAMPLED]) > _COARSE_ROUNDING
        stronger = _largest(templates, self.shared_span[-_SAMPLED:]) < _COARSE_ROUNDING
        made, offset = super().made(templates) & ~weaker & ~stronger, self.core.offset
        return np.asarray(
            made if offset is None else made & (templates @ offset > offset @ offset / 2)
        )


def _largest(templates: Matrix, directions: Array) -> Array:
    return np.asarray(np.abs(templates @ directions.T).max(axis=1, initial=0))
