"""Fitting the core of `transport`. docs/methods.md explains the steps."""

import numpy as np

from aspecd_fr.batching import chunks
from aspecd_fr.errors import InputError
from aspecd_fr.protection.methods import FitOptions, LabelledTemplates
from aspecd_fr.protection.transport import ROUTING_TEMPERATURE, Core, softmax, to_json
from aspecd_fr.templates import Array, Matrix
from aspecd_fr.training.cells import Cells, fit_cells, one_hot
from aspecd_fr.training.gaussians import pooled, power, principal_axes, share_forms, transport_map

_VARIANCE, _MOST_COMPONENTS = 0.98, 320
_DROPPED_SHARE, _KEPT_SHARE, _ROUTED_SHARE = 0.05, 0.5, 0.8  # of the components
_ROUTER_FORMS, MAP_FORMS = 20, 28
_ROUTER_POOLING = 0.4
# How long a kept attribute's code is beside the core's 1. A longer one helps to tell people apart,
# but lets an attacker compare like with like; age's would not help, so it is merely readable.
_MAIN_CODE, _FURTHER_CODE = 0.22, 0.04
_UNUSED = 8


def fit_core(faces: LabelledTemplates, options: FitOptions) -> Core:
    from aspecd_fr.training.refinement import refine

    names = {name: sorted(set(column.tolist()) - {""}) for name, column in faces.labels.items()}
    arrays = _principal_space(faces.templates) | {"classes": to_json(names)}
    reduced = Core(arrays).reduce(faces.templates)
    cells = fit_cells(reduced, faces, names)
    counts = np.array([gaussian.count for gaussian in cells.gaussians])
    room = faces.templates.shape[1] - sum(map(len, names.values())) - _UNUSED
    maps, span = _maps(cells, counts, options.strength, room)
    shifts = -np.einsum("cd,cdk->ck", np.array([g.mean for g in cells.gaussians]), maps)
    arrays |= _router(cells, counts) | packed_maps(maps, shifts, counts)
    arrays["counts"] = counts.astype(np.float32)
    arrays["output"] = np.linalg.qr(arrays["basis"].astype(float) @ span, "reduced")[0].T
    arrays["output"] *= np.sign(np.diag(arrays["output"] @ arrays["basis"] @ span))[:, None]
    arrays["output"] = arrays["output"].astype(np.float32)
    arrays["refine.groups"] = _gates(cells)
    for name, classes in names.items():
        arrays[f"{name}.cells"] = np.eye(len(classes), dtype=np.uint8)[cells.classes[name]]
    evidence, carried = route_and_carry(Core(arrays), reduced)
    arrays |= _codes(Core(arrays), faces, cells, evidence)
    groups = softmax(evidence / ROUTING_TEMPERATURE) @ arrays["refine.groups"]
    return Core(arrays | refine(carried, groups, faces, cells, options))


def route_and_carry(core: Core, reduced: Matrix) -> tuple[Matrix, Matrix]:
    evidence, carried = [], []
    for rows in chunks(len(reduced), 256):
        evidence.append(core.evidence(reduced[rows]))
        carried.append(core.carry(reduced[rows], softmax(evidence[-1] / ROUTING_TEMPERATURE)))
    return np.concatenate(evidence), np.concatenate(carried)


def packed_maps(maps: Array, shifts: Array, counts: Array) -> dict[str, Array]:
    forms, mix = share_forms(maps, counts, MAP_FORMS)
    return {
        "maps.forms": forms.astype(np.float16),
        "maps.mix": mix.astype(np.float32),
        "maps.shift": shifts.astype(np.float32),
    }


def _gates(cells: Cells) -> Array:
    """The sets of cells that get a correction: each group, and each effect of a further attribute."""
    anchor = cells.classes[cells.main[0]]
    further = [
        c * (anchor.max() + 1) + anchor for n, c in cells.classes.items() if n not in cells.main
    ]
    return np.hstack([one_hot(numbers) for numbers in (cells.groups, *further)]).astype(np.uint8)


def _principal_space(templates: Matrix) -> dict[str, Array]:
    """The leading components, scaled so that the mean variance is one."""
    variances, axes = principal_axes(np.cov(templates.T, dtype=np.float32).astype(float))
    enough = int(np.searchsorted(np.cumsum(variances), _VARIANCE * variances.sum())) + 1
    count = min(enough, _MOST_COMPONENTS, len(templates) // 4)
    if count < 8:
        raise InputError("the templates vary in fewer than 8 directions; are they embeddings?")
    basis = axes[:, :count] / np.sqrt(variances[:count].mean())
    return {"mean": templates.mean(axis=0), "basis": basis.astype(np.float16)}


def _router(cells: Cells, counts: Array) -> dict[str, Array]:
    head = round(_ROUTED_SHARE * len(cells.gaussians[0].mean))
    common = pooled(cells.gaussians)[:head, :head]
    means = np.array([gaussian.mean[:head] for gaussian in cells.gaussians])
    own = np.array([gaussian.covariance[:head, :head] for gaussian in cells.gaussians])
    precisions = np.linalg.inv(_ROUTER_POOLING * common + (1 - _ROUTER_POOLING) * own)
    # The forms are found where all directions vary alike, so that none outweighs the others.
    root, inverse_root = power(common, 0.5), power(common, -0.5)
    shared = np.average(precisions, axis=0, weights=counts)
    forms, mix = share_forms(root @ (precisions - shared) @ root, counts, _ROUTER_FORMS)
    forms = inverse_root @ forms.transpose(1, 0, 2) @ inverse_root
    precisions = shared + np.tensordot(mix, forms, 1)
    linear = np.einsum("cij,cj->ic", precisions, means)
    bias = (np.linalg.slogdet(precisions)[1] - (linear.T * means).sum(axis=1)) / 2
    return {
        "router.forms": forms.transpose(1, 0, 2).astype(np.float16),
        "router.mix": (-mix.T / 2).astype(np.float32),
        "router.linear": linear.astype(np.float32),
        "router.bias": bias.astype(np.float32),
    }


def _maps(cells: Cells, counts: Array, strength: float, room: int) -> tuple[Array, Array]:
    """Each cell's linear map, and the span in which they all land."""
    means = np.array([gaussian.mean for gaussian in cells.gaussians])
    length = means.shape[1]
    # Where the cells' means differ most, an error in routing shows most: those directions go.
    spread = (means - counts @ means / counts.sum()) * (counts / (counts + 30))[:, None]
    dropped = max(1, min(round(_DROPPED_SHARE * length), len(means) - 1))
    rest = np.linalg.svd(spread)[2][dropped:].T
    covariances = rest.T @ np.array([g.covariance for g in cells.gaussians]) @ rest
    kept = int(np.clip(_KEPT_SHARE * length / strength**0.5, 4, min(rest.shape[1], room)))
    groups = np.unique(cells.groups)
    by_group = np.array([covariances[cells.groups == group].mean(axis=0) for group in groups])
    span = _fold(by_group, np.bincount(cells.groups, counts), kept)
    target = span.T @ np.average(covariances, axis=0, weights=counts) @ span
    # Each cell fills the span from the directions in which its own faces vary most.
    fills = covariances @ span
    arrived = fills.transpose(0, 2, 1) @ covariances @ fills
    maps = [rest @ fill @ transport_map(c, target) for fill, c in zip(fills, arrived, strict=True)]
    return np.array(maps), rest @ span


def _fold(covariances: Array, counts: Array, kept: int) -> Array:
    """The span in which every class varies much: it maximises their mean log-determinant.

    Men's and women's faces vary in largely different directions. This lays the one set over the
    other, so that little is left for the maps to stretch.
    """
    span = principal_axes(np.average(covariances, axis=0, weights=counts))[1][:, :kept]
    for _ in range(12):
        pulled = covariances @ span
        gradient = np.average(pulled @ np.linalg.inv(span.T @ pulled), axis=0, weights=counts)
        span = np.linalg.qr(gradient)[0]
    return np.asarray(span)


def _codes(
    core: Core, faces: LabelledTemplates, cells: Cells, evidence: Matrix
) -> dict[str, Array]:
    """For each attribute: its classes' mean templates, moved clear of all that is in use."""
    arrays: dict[str, Array] = {}
    used = core.stored["output"].astype(float)
    centred = faces.templates - core.stored["mean"]
    groups = softmax(evidence / ROUTING_TEMPERATURE) @ one_hot(cells.groups)
    for name in cells.classes:
        classes = core.classes[name]
        means = np.array([centred[faces.labels[name] == c].mean(axis=0) for c in classes], float)
        means -= means.mean(axis=0)
        means -= means @ used.T @ used
        directions = np.linalg.svd(means, full_matrices=False)[2][: len(classes) - 1]
        used = np.vstack([used, directions])
        posterior = core.posterior(evidence, name)
        centre = np.tile(posterior.mean(axis=0), (groups.shape[1], 1))
        if name not in cells.main:
            # Older people in the data are more often men. Counted from its group's own average,
            # a kept age does not give that away.
            gram = groups.T @ groups + np.eye(groups.shape[1])
            centre += np.linalg.solve(gram, groups.T @ (posterior - centre[0]))
        arrays[f"{name}.centre"] = centre[cells.groups].astype(np.float32)
        typical = np.sqrt(np.square((posterior - groups @ centre) @ means).sum(axis=1).mean())
        length = _MAIN_CODE if name in cells.main else _FURTHER_CODE
        arrays[f"{name}.code"] = (means * length / typical).astype(np.float32)
        arrays[f"{name}.directions"] = directions.astype(np.float32)
    outside = centred[:4096] - centred[:4096] @ used.T @ used
    arrays["unused"] = principal_axes(outside.T @ outside)[1][:, :_UNUSED].T.astype(np.float32)
    return arrays
