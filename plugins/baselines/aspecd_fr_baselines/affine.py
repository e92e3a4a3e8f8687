"""Most of the baselines come down to one affine map."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from aspecd_fr.templates import Array, Matrix


@dataclass(frozen=True)
class Affine:
    weight: Array
    bias: Array

    def __call__(self, templates: Matrix) -> Matrix:
        return np.asarray(templates @ self.weight + self.bias)

    def arrays(self) -> dict[str, Array]:
        return {"weight": self.weight, "bias": self.bias}


def affine(weight: Array, bias: Array) -> Affine:
    return Affine(weight.astype(np.float32), bias.astype(np.float32))


class AffineMethod:
    def load(self, arrays: Mapping[str, Array]) -> Affine:
        return Affine(arrays["weight"], arrays["bias"])
