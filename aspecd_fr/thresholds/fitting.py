"""Teaching a `QualityModel` from groups of faces that were taken, or spoilt, in the same way."""

import numpy as np

from aspecd_fr.numeric.gaussians import principal_axes
from aspecd_fr.numeric.network import fit_network
from aspecd_fr.templates import Array, Matrix
from aspecd_fr.thresholds.quality import BANDS, Features, QualityModel

_STRANGERS, _FEWEST_STRANGERS = 400, 20
_DEVIATIONS = 4  # about where one stranger in 10,000 scores
_UNITS, _PENALTY, _EPOCHS = 64, 0.005, 8
# Faces whose strangers are alike when raw keep rare look-alikes after protection. So past a floor,
# a share of the raw shift counts: one for unspoilt faces, such as babies', and one for spoilt ones.
_RAW_FLOOR, _UNSPOILT_SHARE, _SPOILT_SHARE = 0.1, 0.45, 0.6
_TARGET_SCALE, _DIRECTION_SCALE, _BAND_SCALE = 5, 0.2, 2
_NOISE = 0.035  # what the model says of ordinary faces, by chance
# Damage that the fit never saw is underrated, and the rarest scores lie further out than a normal
# distribution's. Chosen on kinds of damage that were left out.
_CAUTION = np.array([[0, 0.1, 0.3, 0.6, 1], [0, 0.37, 0.62, 0.82, 1]], np.float32)


def needed_score_shifts(
    raw: Matrix, protected: Matrix, groups: Array, people: Array, ordinary: Array
) -> Array:
    """The shift that each row's threshold needs, given its template before and after protection."""
    before, after = (
        measured_score_shifts(own, groups, people, ordinary) for own in (raw, protected)
    )
    share = np.where(ordinary, _UNSPOILT_SHARE, _SPOILT_SHARE)
    return np.where(before > _RAW_FLOOR, np.maximum(after, share * before), after)


def measured_score_shifts(
    templates: Matrix, groups: Array, people: Array, ordinary: Array
) -> Array:
    """How far each row's scores against strangers of its group reach past `ordinary` rows'."""
    reach, generator = np.full(len(templates), np.nan), np.random.default_rng(0)
    people = np.unique(people, return_inverse=True)[1]
    groups = np.unique(groups, return_inverse=True)[1]
    for rows in (np.flatnonzero(groups == group) for group in range(groups.max() + 1)):
        others = generator.permutation(rows)[:_STRANGERS]
        if len(set(people[others])) >= _FEWEST_STRANGERS:
            scores, apart = (
                templates[rows] @ templates[others].T,
                people[rows, None] != people[others],
            )
            reach[rows] = scores.mean(axis=1, where=apart)
            reach[rows] += _DEVIATIONS * scores.std(axis=1, where=apart)
    usual = np.nanmedian(reach[ordinary])
    return np.asarray(np.nan_to_num((reach - usual) / max(1 - usual, 0.01)).clip(-0.2, 0.9))


def fit_quality_model(
    templates: Matrix, score_shift: Array, ordinary: Array, seed: int
) -> QualityModel:
    """`ordinary` says which rows are of unspoilt photos."""
    variances, axes = principal_axes(np.cov(templates[ordinary].T, dtype="f4").astype(float))
    # A direction that only spoilt faces use still counts; one that never varies does not.
    used = (templates[:: 1 + len(templates) // 9000] @ axes).var(axis=0) > 1e-8
    basis = (axes / np.sqrt(variances + 1e-4 * variances.mean()))[:, used]
    bands = min(BANDS, basis.shape[1])
    basis = basis[:, basis.shape[1] % bands :]
    features = Features(
        mean=templates[ordinary].mean(axis=0),
        basis=basis.astype(np.float16).astype(np.float32),
        scale=np.repeat([_DIRECTION_SCALE, _BAND_SCALE], [basis.shape[1], bands]).astype("f4"),
    )
    hidden, hidden_bias, out, out_bias = fit_network(
        features(templates).astype(np.float32),
        score_shift * _TARGET_SCALE,
        _UNITS,
        _PENALTY,
        _EPOCHS,
        seed,
    )
    return QualityModel(
        features,
        # Weights that the penalty has all but removed would be slow to multiply.
        hidden=np.where(np.abs(hidden) > 1e-8, hidden, 0),
        hidden_bias=hidden_bias,
        out=np.where(np.abs(out) > 1e-8, out, 0) / _TARGET_SCALE,
        out_bias=float(out_bias[0]) / _TARGET_SCALE - _NOISE,
        caution=_CAUTION,
    )
