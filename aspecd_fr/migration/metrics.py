"""How an app compares templates, so that its new threshold can be given in the same terms."""

import math
from dataclasses import dataclass

import numpy as np

from aspecd_fr.errors import InputError
from aspecd_fr.templates import Array, Matrix, unit

COSINE, L2, L2_SQUARED, COSINE_DISTANCE = "cosine", "l2", "l2-squared", "cosine-distance"
DISTANCES = (L2, L2_SQUARED, COSINE_DISTANCE)
_LARGEST_BETWEEN_UNIT_VECTORS = 4  # a squared distance
_LOOSEST, _STRICTEST = -0.5, 0.9  # cosines that an L2 threshold on long vectors may stand for


@dataclass(frozen=True)
class OldThreshold:
    """The threshold that an app has used so far, as far as the user has told of it."""

    cosine: float | None = None
    distance: float | None = None
    metric: str | None = None
    normalised: bool = False

    def __post_init__(self) -> None:
        if self.cosine is not None and self.distance is not None:
            raise InputError("give the old threshold or the old distance, not both")
        if self.metric not in (None, *DISTANCES):
            raise InputError(
                f"the metric is l2, l2-squared or cosine-distance, not {self.metric!r}"
            )
        if self.cosine is not None and self.metric:
            raise InputError("the old threshold is a cosine; with a metric, give the old distance")
        if self.cosine is not None and not -1 < self.cosine < 1:
            raise InputError(
                f"the old threshold must be a cosine between -1 and 1, not {self.cosine}; "
                "if it is a distance, give it as the old distance"
            )
        if self.distance is not None and not 0 < self.distance < math.inf:
            raise InputError(f"the old distance must be above 0, not {self.distance}")

    @property
    def value(self) -> float | None:
        return self.distance if self.cosine is None else self.cosine


@dataclass(frozen=True)
class Metric:
    name: str = COSINE
    # The mean squared length of the vectors that the app compares, if it does not normalise them.
    scale: float | None = None

    def to_cosine(self, value: float) -> float:
        if self.name in (COSINE, COSINE_DISTANCE):
            return value if self.name == COSINE else 1 - value
        return 1 - (value * value if self.name == L2 else value) / (2 * (self.scale or 1))

    def for_protected(self, cosine: float) -> float:
        """Protected templates have length 1, whatever the raw ones had."""
        squared = 2 - 2 * cosine
        values = {COSINE: cosine, COSINE_DISTANCE: 1 - cosine, L2_SQUARED: squared}
        return values.get(self.name, math.sqrt(max(squared, 0)))

    def sides(self, rows: Array) -> tuple[Matrix, Matrix]:
        """Two matrices whose products are the app's scores, on the scale of `to_cosine`."""
        if self.scale is None:
            return unit(rows), unit(rows)
        scaled = np.asarray(rows, np.float32) / self.scale**0.5
        offsets = (1 - np.square(scaled).sum(axis=1, keepdims=True)) / 2
        ones = np.ones_like(offsets)
        return np.hstack([scaled, offsets, ones]), np.hstack([scaled, ones, offsets])


def app_metric(old: OldThreshold, sample: Array, l2_index: bool) -> Metric:
    """From what the user says and what the store shows. It asks rather than guesses."""
    lengths = np.linalg.norm(np.asarray(sample, np.float32), axis=1).astype(float)
    is_unit = old.normalised or np.abs(lengths - 1).max(initial=0) < 0.05
    scale = None if is_unit else float(np.square(lengths).mean())
    if old.distance is None:
        if l2_index and scale:
            raise InputError(
                f"the index measures distances between templates of length {scale**0.5:.3g}. "
                "Protected ones have length 1, so the app's old distance would accept every "
                "stranger; give that distance, to get the new one",
                code="needs_old_distance",
            )
        return Metric(old.metric or (L2_SQUARED if l2_index and old.cosine is None else COSINE))
    name = old.metric or _evident_metric(old.distance, scale, l2_index)
    metric = Metric(name, None if name == COSINE_DISTANCE else scale)
    cosine = metric.to_cosine(old.distance)
    if metric.scale and cosine > _STRICTEST:
        raise InputError(
            f"the stored templates have a length of {metric.scale**0.5:.3g}, so no two photos are "
            f"within an {name} distance of {old.distance:g}. Say whether the app normalises them "
            "first, or uses another metric",
            code="needs_metric",
        )
    if cosine <= _LOOSEST:
        raise InputError(
            f"every stranger is within the {name} distance {old.distance:g} of templates of length "
            f"{(metric.scale or 1) ** 0.5:.3g}; check the distance, and say which metric it is",
            code="needs_metric",
        )
    return metric


def _evident_metric(distance: float, scale: float | None, l2_index: bool) -> str:
    if scale and distance > _LARGEST_BETWEEN_UNIT_VECTORS:
        # Between long vectors, a plain distance and its square are far apart.
        cosines = {name: Metric(name, scale).to_cosine(distance) for name in (L2, L2_SQUARED)}
        possible = [name for name, cosine in cosines.items() if _LOOSEST < cosine <= _STRICTEST]
        if len(possible) == 1:
            return possible[0]
    if l2_index:
        return L2_SQUARED
    raise InputError(
        f"which distance is {distance:g}? The store does not tell. Name the metric: l2 "
        "(np.linalg.norm(a - b)), l2-squared (what FAISS reports) or cosine-distance (1 - cosine)"
        + (", and say whether the app normalises the templates first" if scale else ""),
        code="needs_metric",
    )
