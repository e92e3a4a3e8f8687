"""Fitting the guards of a set of modules."""

from collections.abc import Mapping, Sequence

import numpy as np

from aspecd_fr.methods.contract import LabelledTemplates, Module
from aspecd_fr.numeric.gaussians import principal_axes
from aspecd_fr.protection.guards import Guards, RawShape
from aspecd_fr.templates import Array, Matrix, unit
from aspecd_fr.thresholds.fitting import fit_quality_model, measured_score_shifts

# Faces whose strangers are alike when raw, as babies' are, keep some look-alikes after protection.
_RAW_SHARE, _RAW_FLOOR = 0.45, 0.1
_SIGNATURE, _LEAST_SIGNATURE = 32, 8


def fit_guards(
    everyone: LabelledTemplates, levels: Mapping[str, Sequence[Module]], seed: int
) -> dict[str, Guards]:
    """For each level of privacy, given the modules of all its profiles, the strictest first."""
    faces = everyone.thinned()
    whole, kinds = faces.damage == "", faces.kinds()
    raw = measured_score_shifts(faces.templates, kinds, faces.people, whole)
    protected, shifts = {}, {}
    for privacy, modules in levels.items():
        protected[privacy] = _in_any_profile(faces.templates, modules, seed)
        own = measured_score_shifts(unit(modules[0](faces.templates)), kinds, faces.people, whole)
        shifts[privacy] = np.where(raw > _RAW_FLOOR, np.maximum(own, _RAW_SHARE * raw), own)
    shape = _raw_shape(everyone.templates)
    raw_quality = fit_quality_model(faces.templates, np.max([*shifts.values()], 0), whole, seed)
    shared = _signature(faces.templates, list(protected.values()))
    return {
        privacy: Guards(
            shape=shape,
            raw_gauge=raw_quality,
            protected_gauge=fit_quality_model(rows, shifts[privacy], whole, seed),
            signature=_signature(faces.templates, [rows]) if shared is None else shared,
        )
        for privacy, rows in protected.items()
    }


def varying_axes(templates: Matrix) -> Array:
    """The directions that hold protected templates, each scaled by how much it holds."""
    variances, axes = principal_axes((templates.T @ templates).astype(float) / len(templates))
    count = int(np.searchsorted(np.cumsum(variances), 0.9995 * variances.sum())) + 1
    return np.asarray(axes[:, :count] * np.sqrt(variances[:count]), np.float16)


def _in_any_profile(templates: Matrix, modules: Sequence[Module], seed: int) -> Matrix:
    turn = np.random.default_rng(seed).integers(len(modules), size=len(templates))
    protected = np.empty_like(templates)
    for number, module in enumerate(modules):
        protected[turn == number] = unit(module(templates[turn == number]))
    return protected


def _raw_shape(templates: Matrix) -> RawShape:
    length, mean = templates.shape[1], templates.mean(axis=0)
    covariance = np.cov(templates.T, dtype=np.float32).astype(float)
    quiet = principal_axes(covariance)[1][:, -max(1, length // 4) :].astype(np.float32)
    own = np.square(templates @ quiet - mean @ quiet).sum(axis=1).max()
    # Noise has a quarter of its energy there. Faces unlike any in the fit must still pass.
    return RawShape(mean, quiet, max(0.1, 4 * float(own)))


def _signature(raw: Matrix, protected: Sequence[Matrix]) -> Array | None:
    """None for a method whose output fills the space."""
    sample = np.vstack([rows[:: 1 + len(rows) // 10_000] for rows in protected], dtype=float)
    variances, axes = principal_axes(sample.T @ sample / len(sample))
    empty = axes[:, variances < 1e-11]
    outside = raw[:: 1 + len(raw) // 4096] @ empty
    if empty.shape[1] < _LEAST_SIGNATURE or outside.std(axis=0).max() < 0.01:
        return None
    return np.asarray(empty @ principal_axes(outside.T @ outside)[1][:, :_SIGNATURE], np.float32)
