"""PFRNet (Bortolato et al., 2020): the paper's autoencoder, compared by its identity part."""

from collections.abc import Sequence

import numpy as np

from aspecd_fr import FitOptions, InputError, LabelledTemplates
from aspecd_fr.errors import require_extra
from aspecd_fr_baselines.affine import Affine, AffineMethod, affine


class PFRNet(AffineMethod):
    """At strength 1, as published: 496 of 512 values for identity. More strength leaves fewer."""

    def fit(self, faces: LabelledTemplates, suppress: Sequence[str], options: FitOptions) -> Affine:
        templates, classes = faces.labelled(suppress[0])
        if len(suppress) > 1 or classes.max() != 1:
            raise InputError(
                "pfrnet suppresses one attribute of two classes; try --suppress gender"
            )
        require_extra("aspecd", "torch")
        from aspecd_fr.methods.aspecd.fitting import fit_autoencoder

        arrays = fit_autoencoder(templates, classes, options, identity_share=496 / 512)
        weight, bias = (arrays[f"identity.{part}"].astype(float) for part in ("weight", "bias"))
        length = templates.shape[1]
        padding = length - len(bias)  # a module keeps a template's length
        return affine(
            np.pad(weight.T * length**0.5, ((0, 0), (0, padding))), np.pad(bias, (0, padding))
        )
