"""Choosing the span that all groups are carried into, and each group's map onto it."""

import numpy as np

from aspecd_fr.numeric.gaussians import Gaussian, pooled, power, principal_axes, transport_map
from aspecd_fr.templates import Array, Matrix

_TELLING_SHARE, _CROWDING_SHARE, _KEPT_SHARE = 0.08, 0.02, 0.487  # of the components
_FEWEST_KEPT = 44  # a short template, such as dlib's, cannot spare half of its directions
_WHITENING = 0.05  # a flatter spectrum narrows strangers' scores, and shows look-alikes more


def safe_directions(cells: list[Gaussian], crowds: list[Matrix]) -> Array:
    """As columns: all but those in which cells differ most, and those in which faces crowd.

    `crowds` holds the reduced rows of each kind of face that may crowd.
    """
    counts, means = np.array([c.count for c in cells]), np.array([c.mean for c in cells])
    length = means.shape[1]
    # Where the cells' means differ most, an error in routing shows most.
    spread = (means - counts @ means / counts.sum()) * (counts / (counts + 30))[:, None]
    telling = max(1, min(round(_TELLING_SHARE * length), len(means) - 1))
    rest = np.linalg.svd(spread)[2][telling:].T
    if not crowds:
        return np.asarray(rest)
    # Half whitened: a direction counts by how loud it is, and by how unusual.
    scaling = power(rest.T @ pooled(cells) @ rest, -0.25)
    scaled = (rows @ rest @ scaling for rows in crowds)
    excess = sum(np.linalg.matrix_power(rows.T @ rows / len(rows), 2) for rows in scaled)
    count = round(_CROWDING_SHARE * length)
    crowded = np.linalg.solve(scaling, principal_axes(np.asarray(excess))[1][:, :count])
    return np.asarray(rest @ np.linalg.svd(crowded.T)[2][count:].T)


def fold(groups: list[Gaussian], safe: Array, strength: float, room: int) -> tuple[Array, Array]:
    """Each group's linear map `(G, m, k)`, and the span `(m, k)` in which they all land."""
    counts = np.array([group.count for group in groups])
    covariances = safe.T @ np.array([group.covariance for group in groups]) @ safe
    wanted = max(_KEPT_SHARE * len(safe), _FEWEST_KEPT) / strength**0.5
    span = _widest_span(covariances, counts, int(np.clip(wanted, 4, min(safe.shape[1], room))))
    target = power(span.T @ np.average(covariances, axis=0, weights=counts) @ span, 1 - _WHITENING)
    # Each group fills the span from the directions in which its own faces vary most.
    fills = covariances @ span
    arrived = fills.transpose(0, 2, 1) @ covariances @ fills
    maps = [safe @ fill @ transport_map(c, target) for fill, c in zip(fills, arrived, strict=True)]
    return np.array(maps), safe @ span


def _widest_span(covariances: Array, counts: Array, kept: int) -> Array:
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
