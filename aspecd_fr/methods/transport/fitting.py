"""Fitting `transport`: each step from the output of those before it."""

from dataclasses import replace

import numpy as np

from aspecd_fr.batching import chunks
from aspecd_fr.errors import InputError
from aspecd_fr.methods.contract import FitOptions, LabelledTemplates
from aspecd_fr.methods.transport.cells import fit_cells, fit_groups, further_effects
from aspecd_fr.methods.transport.coding import fit_code, fit_damage_code
from aspecd_fr.methods.transport.folding import dampings, fold, lookalike_directions
from aspecd_fr.methods.transport.grouping import Grouping, group_rows, one_hot
from aspecd_fr.methods.transport.layout import UNUSED, Layout
from aspecd_fr.methods.transport.module import TransportModule
from aspecd_fr.methods.transport.routing import fit_router
from aspecd_fr.methods.transport.steps import (
    AttributeCorrection,
    Core,
    Reduction,
    Routed,
    TransportMap,
)
from aspecd_fr.numeric.gaussians import principal_axes
from aspecd_fr.templates import Array, Matrix, unit

# The faintest components differ most between data sets, and add little to recognition.
_VARIANCE, _SHORT_VARIANCE = 0.95, 0.99  # the second counts up to `_SHORT` components
_SHORT, _FEWEST_COMPONENTS = 72, 32
_STANDARD_SHARE = 0.513  # of the components
_FEWEST_KEPT = 40  # a short template, such as dlib's, cannot spare half of its directions
_LIGHT, _STRONG = 1.66, 0.735  # times the standard length
_LEAST_BLOCK = 8
_FLOOR = 0.95  # of an even share, which the largest one always reaches
_SAMPLE = 8192


def fit_core(everyone: LabelledTemplates, options: FitOptions) -> Core:
    faces = everyone.undamaged()
    reduction = _fit_reduction(faces.templates)
    reduced = reduction(faces.templates)
    groups, grouping = fit_groups(reduced, group_rows(reduced, faces))
    cells = fit_cells(reduced, grouping, groups)
    router = fit_router(cells)
    weights, posteriors = router(reduced)

    of_cells = one_hot(grouping.cells()[0])
    confusion = (weights @ of_cells).T @ (weights @ of_cells)
    confusion /= confusion.sum(axis=1, keepdims=True)
    lookalike = lookalike_directions(groups, _lookalike_faces(reduction, everyone))
    room = len(reduction.mean) - sum(len(own) + 1 for own in grouping.names.values()) - UNUSED - 2
    lengths = _lengths(reduced.shape[1], min(room, len(lookalike) - lookalike.shape[1]), options)
    maps, span = fold(groups, grouping.anchors, dampings(groups, confusion, lookalike), lengths)
    means = np.array([cell.mean for cell in cells], np.float32)
    transport = TransportMap(of_cells, means, maps, _FLOOR)
    identity = transport(reduced, weights, posteriors)
    if correction := _fit_correction(identity, grouping, lengths):
        identity = correction(identity, weights)

    (_, standard, strong), sample = lengths, slice(None, None, 1 + len(faces) // _SAMPLE)
    # Where they can, the directions point the way they did, so that raw templates still compare.
    layout, natural = Layout(faces.templates[sample]), unit((reduction.basis @ span).T)
    if isinstance(options.previous, TransportModule):
        output, offset, unused = layout.following(options.previous, identity[sample, :standard])
    else:
        output, offset, unused = layout.nearest(natural[:standard]), None, natural[:0]
    routed = Routed(unit(identity[:, :strong]), weights, posteriors)
    codes = tuple(fit_code(name, faces, grouping, routed, layout) for name in grouping.names)
    output = np.vstack([output, layout.nearest(natural[standard:])])
    unused = np.vstack([unused, layout.loudest(UNUSED - len(unused))])
    steps = reduction, router, transport, correction, np.array(lengths)
    core = Core(*steps, output, offset, codes, None, (), unused)
    if len(faces) == len(everyone):
        return core
    some, applied = everyone.thinned(), core.at_privacy("standard")
    identity = np.vstack([applied(some.templates[rows]).identity for rows in chunks(len(some))])
    return replace(core, damage=fit_damage_code(some, identity, layout, options.seed))


def _fit_reduction(templates: Matrix) -> Reduction:
    """Scaled so that the components' mean variance is one."""
    variances, axes = principal_axes(np.cov(templates.T, dtype=np.float32).astype(float))
    held = np.cumsum(variances) / variances.sum()
    usual, short = np.searchsorted(held, [_VARIANCE, _SHORT_VARIANCE]) + 1
    count = min(max(usual, min(short, _SHORT)), len(templates) // 4)
    if count < _FEWEST_COMPONENTS:
        raise InputError(
            f"the templates vary in under {_FEWEST_COMPONENTS} directions; are they embeddings?"
        )
    basis = axes[:, :count] / np.sqrt(variances[:count].mean())
    return Reduction(templates.mean(axis=0), basis.astype(np.float32))


def _lengths(components: int, room: int, options: FitOptions) -> list[int]:
    """Of the identity part at the light, standard and strong levels."""
    if room < 3 * _LEAST_BLOCK:
        raise InputError("these templates are too short to hold an identity and so many classes")
    wanted = max(_STANDARD_SHARE * components, _FEWEST_KEPT) / options.strength**0.5
    standard = int(np.clip(round(wanted), 2 * _LEAST_BLOCK, room - _LEAST_BLOCK))
    light = min(round(_LIGHT * standard), room)
    return [light, standard, min(round(_STRONG * standard), standard - _LEAST_BLOCK)]


def _lookalike_faces(reduction: Reduction, faces: LabelledTemplates) -> list[Matrix]:
    """The reduced rows of each kind of face, if any were spoilt to learn from."""
    if not (spoilt := faces.damage != "").any():
        return []
    kinds = np.unique(faces.kinds(), return_inverse=True)[1]
    own = [kinds == kind for kind in np.unique(kinds[~spoilt])]
    # Damage has hundreds of small kinds, which together should count as much as a few large ones.
    shares = np.array_split(np.unique(kinds[spoilt]), len(own))
    rows = own + [np.isin(kinds, share) for share in shares if len(share)]
    return [reduction(faces.templates[chosen]) for chosen in rows]


def _fit_correction(
    identity: Matrix, grouping: Grouping, lengths: list[int]
) -> AttributeCorrection | None:
    if not (effects := further_effects(identity, grouping)):
        return None
    groups, classes = grouping.cells()
    anchors = grouping.anchors[groups]
    gates = [(anchors == first) & (classes[name] == value) for name, first, value in effects]
    undone = np.linalg.inv([effect.stretch for effect in effects.values()])
    # Where a later block goes together with an earlier one, the later one alone gives way.
    block: Array = np.searchsorted(sorted(lengths), np.arange(identity.shape[1]), side="right")
    linear = (undone - np.eye(len(block))) * (1 + np.sign(block - block[:, None]))
    return AttributeCorrection(
        gates=np.array(gates, np.float32).T,
        linear=linear.transpose(1, 0, 2).astype(np.float32, "C"),
        shift=-np.array([effect.shift for effect in effects.values()], np.float32),
    )
