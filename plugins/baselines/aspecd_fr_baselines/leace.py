"""LEACE (Belrose et al., 2023): the least linear edit that leaves no linear trace of the labels."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import orth

from aspecd_fr import FitOptions, LabelledTemplates
from aspecd_fr.numeric.gaussians import power
from aspecd_fr_baselines.affine import Affine, AffineMethod, affine


class LEACE(AffineMethod):
    """Has one solution, so it ignores the strength."""

    def fit(self, faces: LabelledTemplates, suppress: Sequence[str], options: FitOptions) -> Affine:
        mean, covariance = faces.templates.mean(axis=0), np.cov(faces.templates.T).astype(float)
        differences = []
        for attribute in suppress:
            templates, classes = faces.labelled(attribute)
            means = [templates[classes == c].mean(axis=0, dtype=float) for c in np.unique(classes)]
            differences += [other - means[0] for other in means[1:]]
        whiten = power(covariance, -0.5)
        telling = orth(whiten @ np.array(differences).T)
        erased = whiten @ telling @ telling.T @ power(covariance, 0.5)
        return affine(np.eye(len(mean)) - erased, mean @ erased)
