"""IVE (Terhörst et al., 2019) and Multi-IVE (Melzi et al., 2023): drop telling columns."""

from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.ensemble import RandomForestClassifier

from aspecd_fr import FitOptions, LabelledTemplates
from aspecd_fr.numeric.gaussians import principal_axes
from aspecd_fr.templates import Array
from aspecd_fr_baselines.affine import Affine, AffineMethod, affine

_ROWS_A_TREE = 2000
_SHARE = 100 / 512  # of the columns, dropped at strength 1


class _Eliminating(AffineMethod):
    """A stronger setting goes on where a weaker one stopped, so the rounds are kept."""

    a_round: int

    def __init__(self) -> None:
        self._runs: dict[object, tuple[Iterator[Array], list[int]]] = {}

    def _kept(
        self, columns: Array, faces: LabelledTemplates, suppress: Sequence[str], options: FitOptions
    ) -> Array:
        count = columns.shape[1]
        key = faces, tuple(suppress), options.seed
        labels = [faces.labels[attribute] for attribute in suppress]
        rounds, dropped = self._runs.setdefault(
            key, (self._rounds(columns, labels, options.seed), [])
        )
        wanted = int(np.clip(round(_SHARE * count * options.strength), 1, 0.95 * count))
        while len(dropped) < wanted:
            dropped += next(rounds).tolist()
        return ~np.isin(np.arange(count), dropped[:wanted])

    def _rounds(self, columns: Array, labels: list[Array], seed: int) -> Iterator[Array]:
        left = np.arange(columns.shape[1])
        generator = np.random.default_rng(seed)
        while len(left):
            importance = np.zeros(len(left))
            for classes in labels:
                rows = generator.permutation(np.flatnonzero(classes != ""))[: 10 * _ROWS_A_TREE]
                forest = RandomForestClassifier(
                    30,
                    min_samples_leaf=10,
                    max_samples=min(_ROWS_A_TREE, len(rows)),
                    random_state=seed,
                    n_jobs=-1,
                )
                importance += forest.fit(columns[rows][:, left], classes[rows]).feature_importances_
            telling = np.argsort(-importance)[: self.a_round]
            yield left[telling]
            left = np.delete(left, telling)


class IVE(_Eliminating):
    """At strength 1, as published for 512 values: 20 rounds of 5 columns."""

    a_round = 5

    def fit(self, faces: LabelledTemplates, suppress: Sequence[str], options: FitOptions) -> Affine:
        mean, deviation = faces.templates.mean(axis=0), faces.templates.std(axis=0) + 1e-9
        kept = self._kept((faces.templates - mean) / deviation, faces, suppress, options)
        return affine(np.diag(kept / deviation), -mean * kept / deviation)


class MultiIVE(_Eliminating):
    """In PCA space, sparing no component."""

    a_round = 3

    def fit(self, faces: LabelledTemplates, suppress: Sequence[str], options: FitOptions) -> Affine:
        mean, axes = faces.templates.mean(axis=0), principal_axes(np.cov(faces.templates.T))[1]
        components = (faces.templates - mean) @ axes.astype(np.float32)
        kept = axes[:, self._kept(components, faces, suppress, options)]
        return affine(kept @ kept.T, -mean @ kept @ kept.T)
