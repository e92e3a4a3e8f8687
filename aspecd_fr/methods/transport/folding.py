"""Choosing the span that all groups are mapped into, and each group's map onto it.

The span is built a block at a time, so that its first blocks alone make a protected template too.
"""

import numpy as np

from aspecd_fr.numeric.gaussians import Gaussian, pooled, power, principal_axes, transport_map
from aspecd_fr.templates import Array, Matrix

_LOOKALIKE_SHARE = 0.02  # of the components
# Maps that differ less cost less in recognition, but what they leave can be told from the modules.
_POOLING = 0.1
_MEAN_PENALTY = 3.0
_WHITENING = 0.3  # a flatter spectrum narrows strangers' scores, and shows look-alikes more
_SPAN_STEPS = 6


def dampings(groups: list[Gaussian], confusion: Array, lookalike: Array) -> Array:
    """For each group `(m, m)`: turns down the directions that its map had better not read.

    Those are the `lookalike` columns, and the directions toward the means of the groups that it is
    mistaken for, since an error in routing shows most there.
    """
    means = np.array([group.mean for group in groups])
    apart = means - means[:, None]
    penalties = _MEAN_PENALTY * (apart * confusion[..., None]).transpose(0, 2, 1) @ apart
    penalties += np.eye(means.shape[1]) + 1e4 * lookalike @ lookalike.T
    return np.asarray(np.linalg.inv(penalties), np.float32)


def lookalike_directions(groups: list[Gaussian], kinds: list[Matrix]) -> Array:
    """As columns. `kinds` holds the reduced rows of each kind of face that may look alike."""
    common = pooled(groups)
    if not kinds:
        return common[:, :0]
    # Half whitened: a direction counts by how loud it is, and by how unusual.
    scaling = power(common, -0.25).astype(np.float32)
    scaled = (rows @ scaling for rows in kinds)
    excess = sum(np.linalg.matrix_power(rows.T @ rows / len(rows), 2) for rows in scaled)
    loudest = principal_axes(np.asarray(excess))[1][:, : round(_LOOKALIKE_SHARE * len(common))]
    return np.asarray(np.linalg.qr(np.linalg.solve(scaling, loudest))[0])


def fold(
    groups: list[Gaussian], anchors: Array, damping: Array, lengths: list[int]
) -> tuple[Array, Array]:
    """Each group's linear map `(G, m, k)`, and the span `(m, k)` in which they all land.

    `anchors` is each group's class of the first attribute. A block ends at each of `lengths`.
    """
    covariances = np.array([group.covariance for group in groups], np.float32)
    for anchor in np.unique(anchors):
        of_class = pooled([groups[number] for number in np.flatnonzero(anchors == anchor)])
        covariances[anchors == anchor] += _POOLING * (of_class - covariances[anchors == anchor])
    weights = np.asarray(1 / np.bincount(anchors)[anchors], np.float32)
    readable = damping @ covariances @ damping
    free = np.eye(covariances.shape[1], dtype=np.float32)
    maps, span = covariances[..., :0], free[:, :0]
    for length in sorted(lengths):
        rest = readable - _explained(readable, maps) @ readable
        within = _widest_span(free.T @ rest @ free, weights, length - span.shape[1])
        block = free @ within
        # Each group fills the block from the directions in which its own faces vary most.
        fills = rest @ block
        target = power(np.average(block.T @ fills, axis=0, weights=weights), 1 - _WHITENING)
        fills -= _explained(covariances, maps).transpose(0, 2, 1) @ fills
        arrived = (fills.transpose(0, 2, 1) @ covariances @ fills).astype(float)
        own = fills @ transport_map(arrived, target.astype(float)).astype(np.float32)
        maps, span = np.concatenate([maps, own], axis=2), np.hstack([span, block])
        free = free @ np.linalg.svd(within.T)[2][within.shape[1] :].T
    return maps, span


def _explained(covariances: Array, maps: Array) -> Array:
    """For each group `(m, m)`: takes a column z to the part of it that z maps can predict."""
    pulled, turned = covariances @ maps, maps.transpose(0, 2, 1)
    return np.asarray(pulled @ np.linalg.solve(turned @ pulled, turned))


def _widest_span(covariances: Array, weights: Array, kept: int) -> Array:
    """The span in which every group varies much: it maximises their mean log-determinant.

    Men's and women's faces vary in largely different directions. This lays the one set over the
    other, so that little is left for the maps to stretch.
    """
    span = principal_axes(np.average(covariances, axis=0, weights=weights))[1][:, :kept]
    for _ in range(_SPAN_STEPS):
        pulled = covariances @ span
        gradient = np.average(pulled @ np.linalg.inv(span.T @ pulled), axis=0, weights=weights)
        span = np.linalg.qr(gradient)[0]
    return np.asarray(span)
