"""Adapting a `transport` core to a new population, from its templates alone."""

import numpy as np

from aspecd_fr.protection.transport import ROUTING_TEMPERATURE, Core, softmax
from aspecd_fr.templates import Array, Matrix
from aspecd_fr.training.cells import person_weights
from aspecd_fr.training.gaussians import Gaussian, pooled, transport_map
from aspecd_fr.training.transport import packed_maps, route_and_carry

# What "nothing needs to change" is worth, in people.
_SHIFT_PRIOR, _COVARIANCE_PRIOR = 15, 2500


def adapt(core: Core, templates: Matrix, people: Array) -> Core:
    """Remove what the core's own routing can still tell about its output on these people.

    No row and no guessed label is kept: only corrections to the cells' maps.
    """
    reduced, weights = core.reduce(templates), person_weights(people)
    stored = core.stored
    maps = np.einsum(
        "cm,dmk->cdk", stored["maps.mix"], stored["maps.forms"].astype(np.float32), optimize=True
    )
    shifts = stored["maps.shift"].astype(float)
    memberships = [stored[f"{name}.cells"].astype(np.float32) for name in core.classes]
    for membership in memberships:
        routing, output = _run(core, reduced)
        shares = routing @ membership * weights[:, None]
        classes = [Gaussian.of(output, share + 1e-6) for share in shares.T]
        common = pooled(classes) + 1e-6 * np.eye(output.shape[1])
        stretches = [
            transport_map(c.towards(common, _COVARIANCE_PRIOR).covariance, common) for c in classes
        ]
        per_cell = np.array(stretches)[membership.argmax(axis=1)]
        maps, shifts = maps @ per_cell, np.einsum("ck,ckj->cj", shifts, per_cell)
        core = Core(stored | packed_maps(maps, shifts, stored["counts"]))
    # A class's shift is shared by all of its cells, so small cells lean on their kin.
    design = np.hstack([np.ones((len(maps), 1)), stored["refine.groups"], *memberships])
    routing, output = _run(core, reduced)
    features = routing @ design * np.sqrt(weights)[:, None]
    gram = features.T @ features + _SHIFT_PRIOR * np.eye(design.shape[1])
    offsets = design @ np.linalg.solve(gram, features.T @ (output * np.sqrt(weights)[:, None]))
    length = np.linalg.norm(np.einsum("nd,dk->nk", reduced, maps.mean(axis=0)), axis=1).mean()
    return Core(core.stored | {"maps.shift": (shifts - offsets * length).astype(np.float32)})


def _run(core: Core, reduced: Matrix) -> tuple[Matrix, Matrix]:
    evidence, carried = route_and_carry(core, reduced)
    routing = softmax(evidence / ROUTING_TEMPERATURE)
    return routing, core.correct(carried, routing)
