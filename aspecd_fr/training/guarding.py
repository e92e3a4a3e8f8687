"""Fitting the guards of a set of modules."""

from collections.abc import Sequence

import numpy as np

from aspecd_fr.methods.contract import LabelledTemplates, Module
from aspecd_fr.numeric.gaussians import principal_axes
from aspecd_fr.protection.guards import Guards, RawShape
from aspecd_fr.templates import Array, Matrix, unit
from aspecd_fr.thresholds.fitting import fit_quality_model, measured_score_shifts

# Faces that crowd when raw, as babies' do, have look-alikes that protection does not part.
_RAW_SHARE = 0.45
_SIGNATURE = 8


def fit_guards(faces: LabelledTemplates, modules: Sequence[Module], seed: int) -> Guards:
    """`modules` are those of all profiles, the strictest first."""
    turn = np.random.default_rng(seed).integers(len(modules), size=len(faces))
    protected = np.empty_like(faces.templates)
    for number, module in enumerate(modules):
        protected[turn == number] = unit(module(faces.templates[turn == number]))
    whole = faces.damage == ""
    own, raw = (
        measured_score_shifts(rows, faces.kinds(), faces.people, whole)
        for rows in (unit(modules[0](faces.templates)), faces.templates)
    )
    score_shift = np.where(raw > 0.1, np.maximum(own, _RAW_SHARE * raw), own)
    return Guards(
        shape=_raw_shape(faces.templates),
        raw_gauge=fit_quality_model(faces.templates, score_shift, whole, seed),
        protected_gauge=fit_quality_model(protected, score_shift, whole, seed),
        signature=_signature(faces.templates, protected),
    )


def varying_axes(templates: Matrix) -> Array:
    """The directions that hold protected templates, each scaled by how much it holds."""
    variances, axes = principal_axes((templates.T @ templates).astype(float) / len(templates))
    count = int(np.searchsorted(np.cumsum(variances), 0.9995 * variances.sum())) + 1
    return np.asarray(axes[:, :count] * np.sqrt(variances[:count]), np.float16)


def _raw_shape(templates: Matrix) -> RawShape:
    length, mean = templates.shape[1], templates.mean(axis=0)
    quiet = principal_axes(np.cov(templates.T))[1][:, -max(1, length // 4) :]
    own = np.square((templates - mean) @ quiet).sum(axis=1).max()
    # Noise has a quarter of its energy there. Faces unlike any in the fit must still pass.
    return RawShape(mean, quiet, max(0.1, 4 * float(own)))


def _signature(raw: Matrix, protected: Matrix) -> Array | None:
    """None for a method whose output fills the space."""
    sample = protected[:: 1 + len(protected) // 20_000].astype(float)
    variances, axes = principal_axes(sample.T @ sample / len(sample))
    empty = axes[:, variances < 1e-11]
    outside = raw[:: 1 + len(raw) // 4096] @ empty
    if empty.shape[1] < _SIGNATURE or outside.std(axis=0).max() < 0.01:
        return None
    return np.asarray(empty @ principal_axes(outside.T @ outside)[1][:, :_SIGNATURE])
