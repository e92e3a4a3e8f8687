"""Fitting the guards of a set of modules."""

from collections.abc import Mapping, Sequence

import numpy as np

from aspecd_fr.methods.contract import LabelledTemplates, Module
from aspecd_fr.numeric.gaussians import principal_axes
from aspecd_fr.protection.guards import Guards, RawShape
from aspecd_fr.templates import Array, Matrix, unit
from aspecd_fr.thresholds.fitting import fit_quality_model, needed_score_shifts

_PROTECTED_CAUTION = 1.3  # a protected template tells less of its face than a raw one does
_FEW_ROWS, _MOST_REPEATS = 3000, 6  # a small population, such as babies, is learned from repeatedly
# For each width of a signature, the root mean square that every raw template must have in it. Each
# lies well above the limit under which `signatures` takes a template for a protected one.
_LEAST_RAW = {32: 0.014, 8: 0.0025}


def fit_guards(
    everyone: LabelledTemplates, levels: Mapping[str, Sequence[Module]], seed: int
) -> dict[str, Guards]:
    """For each level of privacy, given the modules of all its profiles, the strictest first."""
    faces = everyone.thinned()
    raw, whole, kinds = faces.templates, faces.damage == "", faces.kinds()
    _, source, sizes = np.unique(faces.sources, return_inverse=True, return_counts=True)
    rows = np.repeat(np.arange(len(faces)), np.clip(_FEW_ROWS // sizes, 1, _MOST_REPEATS)[source])
    protected = {privacy: _in_any_profile(raw, own, seed) for privacy, own in levels.items()}
    shape, shared = _raw_shape(everyone.templates), _signature(raw, list(protected.values()))
    guards = {}
    for privacy, own in protected.items():
        strictest = unit(levels[privacy][0](raw))
        shift = needed_score_shifts(raw, strictest, kinds, faces.people, whole)[rows]
        guards[privacy] = Guards(
            shape,
            fit_quality_model(raw[rows], shift, whole[rows], seed),
            fit_quality_model(own[rows], _PROTECTED_CAUTION * shift, whole[rows], seed),
            _signature(raw, [own]) if shared is None else shared,
        )
    return guards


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
    """None if the protected templates leave too few directions empty that raw ones use."""
    sample = np.vstack([rows[:: 1 + len(rows) // 10_000] for rows in protected], dtype=float)
    variances, axes = principal_axes(sample.T @ sample / len(sample))
    empty = axes[:, variances < 1e-11]
    outside = raw[:: 1 + len(raw) // 4096] @ empty
    loudest = np.asarray(empty @ principal_axes(outside.T @ outside)[1], np.float32)
    for width, least in _LEAST_RAW.items():
        signature = loudest[:, :width]
        if width <= empty.shape[1] and np.square(raw @ signature).mean(axis=1).min() > least**2:
            return signature
    return None
