"""Fitting `transport`: each step from the output of those before it."""

import numpy as np

from aspecd_fr.errors import InputError
from aspecd_fr.methods.contract import FitOptions, LabelledTemplates
from aspecd_fr.methods.transport.cells import fit_cells, fit_groups, further_effects
from aspecd_fr.methods.transport.coding import UNUSED, fit_codes, fit_damage_code, loudest_outside
from aspecd_fr.methods.transport.folding import fold, safe_directions
from aspecd_fr.methods.transport.grouping import Grouping, group_rows, one_hot
from aspecd_fr.methods.transport.refining import fit_refinement
from aspecd_fr.methods.transport.steps import Carrying, Core, Evening, Reduction, Router
from aspecd_fr.numeric.gaussians import Gaussian, pooled, power, principal_axes, share_forms
from aspecd_fr.templates import Array, Matrix

_VARIANCE, _MOST_COMPONENTS = 0.98, 320
_ROUTER_FORMS, _ROUTER_POOLING, _STRIPS = 24, 0.4, 4
_ROUTING_TEMPERATURE, _LABELLING_TEMPERATURE = 7.0, 2.0
_COMPONENTS_A_DEGREE = 40
_FAINT = 0.3  # of an even share
_FURTHER_GAIN = 1.2  # routing among further classes is unsure, which waters their maps down


def fit_core(everyone: LabelledTemplates, options: FitOptions) -> Core:
    faces = everyone.undamaged()
    reduction = _fit_reduction(faces.templates)
    reduced = reduction(faces.templates)
    grouping = group_rows(reduced, faces)
    groups = fit_groups(reduced, grouping)
    cells = fit_cells(reduced, grouping, groups)
    router = _fit_router(cells)
    evidence = router.evidence(reduced)
    weights = router.weights(evidence)

    room = faces.templates.shape[1] - sum(map(len, grouping.names.values())) - UNUSED
    safe = safe_directions(cells, _crowds(reduction, everyone))
    maps, span = fold(groups, safe, options.strength, room)
    shifts = -np.einsum("gm,gmk->gk", np.array([group.mean for group in groups]), maps)
    carrying = Carrying(
        one_hot(grouping.cells()[0]), maps.astype("f4"), shifts.astype("f4"), _FAINT
    )
    evening = _fit_evening(carrying(reduced, weights), grouping)

    def carry(z: Matrix, w: Matrix) -> Matrix:
        return evening(carrying(z, w), w) if evening else carrying(z, w)

    gates = np.hstack([carrying.groups, evening.gates]) if evening else carrying.groups
    carried = carry(reduced, weights)
    refinement = fit_refinement(carried, weights, gates, faces, grouping, options)
    output = _orthonormal(reduction.basis @ span).T
    carried = refinement(carried, weights)
    codes = fit_codes(faces, grouping, router.posteriors(evidence), weights, carried, output)
    used = np.vstack([output, *(code.directions for code in codes)])
    free = loudest_outside(faces.templates, used)
    damage = None
    if len(faces) < len(everyone):
        z = reduction(everyone.templates)
        carried = carry(z, router.weights(router.evidence(z)))
        damage = fit_damage_code(everyone, carried, free[-1], options.seed)
    return Core(
        reduction, router, carrying, evening, refinement, output, codes, damage, (), free[:-1]
    )


def _fit_reduction(templates: Matrix) -> Reduction:
    """Scaled so that the components' mean variance is one."""
    variances, axes = principal_axes(np.cov(templates.T, dtype=np.float32).astype(float))
    enough = int(np.searchsorted(np.cumsum(variances), _VARIANCE * variances.sum())) + 1
    count = min(enough, _MOST_COMPONENTS, len(templates) // 4)
    if count < 8:
        raise InputError("the templates vary in fewer than 8 directions; are they embeddings?")
    basis = axes[:, :count] / np.sqrt(variances[:count].mean())
    return Reduction(templates.mean(axis=0), basis.astype(np.float32))


def _fit_router(cells: list[Gaussian]) -> Router:
    common, counts = pooled(cells), np.array([cell.count for cell in cells])
    means = np.array([cell.mean for cell in cells])
    own = np.array([cell.covariance for cell in cells])
    precisions = np.linalg.inv(_ROUTER_POOLING * common + (1 - _ROUTER_POOLING) * own)
    # The forms are found where all directions vary alike, so that none outweighs the others.
    root, inverse_root = power(common, 0.5), power(common, -0.5)
    shared = np.average(precisions, axis=0, weights=counts)
    forms, mix = share_forms(root @ (precisions - shared) @ root, np.sqrt(counts), _ROUTER_FORMS)
    forms = inverse_root @ forms.transpose(1, 0, 2) @ inverse_root
    precisions = shared + np.tensordot(mix, forms, 1)
    linear = np.einsum("cij,cj->ic", precisions, means)
    bias = (np.linalg.slogdet(precisions)[1] - (linear.T * means).sum(axis=1)) / 2
    strips = []
    for columns in np.array_split(np.arange(len(common)), _STRIPS):
        strip = forms[:, columns[0] :, columns].transpose(1, 0, 2).astype(np.float32, "C")
        strip[len(columns) :] *= 2  # for their mirror images above the diagonal
        strips.append(strip)
    mix, linear, bias = (values.astype(np.float32) for values in (-mix.T / 2, linear, bias))
    # Evidence grows with the components, so a short template needs less softening.
    temperature = min(_ROUTING_TEMPERATURE, len(common) / _COMPONENTS_A_DEGREE)
    return Router(tuple(strips), mix, linear, bias, temperature, _LABELLING_TEMPERATURE)


def _crowds(reduction: Reduction, faces: LabelledTemplates) -> list[Matrix]:
    """The reduced rows of each kind of face, if any were spoilt to learn from."""
    if not (spoilt := faces.damage != "").any():
        return []
    kinds = faces.kinds()
    own = [kinds == kind for kind in np.unique(kinds[~spoilt])]
    # Damage has hundreds of small kinds, which together should count as much as a few large ones.
    shares = np.array_split(np.unique(kinds[spoilt]), len(own))
    rows = own + [np.isin(kinds, share) for share in shares if len(share)]
    return [reduction(faces.templates[chosen]) for chosen in rows]


def _fit_evening(carried: Matrix, grouping: Grouping) -> Evening | None:
    centred = carried - grouping.weights @ carried / grouping.weights.sum()
    if not (effects := further_effects(centred, grouping)):
        return None
    classes = grouping.cells()[1]
    anchor = classes[grouping.main[0]]
    gates = [(anchor == first) & (classes[name] == value) for name, first, value in effects]
    undone = np.linalg.inv([effect.stretch for effect in effects.values()])
    linear = _FURTHER_GAIN * (undone - np.eye(carried.shape[1]))
    return Evening(
        gates=np.array(gates, np.float32).T,
        linear=linear.transpose(1, 0, 2).astype(np.float32, "C"),
        shift=-_FURTHER_GAIN * np.array([effect.shift for effect in effects.values()], np.float32),
    )


def _orthonormal(columns: Array) -> Array:
    """Each still points the way it did, so that protected templates resemble raw ones."""
    basis, triangle = np.linalg.qr(columns)
    return np.asarray(basis * np.sign(np.diag(triangle)))
