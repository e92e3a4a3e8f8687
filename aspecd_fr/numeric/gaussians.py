"""Gaussians: their moments, and the optimal-transport maps between them."""

from dataclasses import dataclass

import numpy as np

from aspecd_fr.templates import Array


@dataclass(frozen=True)
class Gaussian:
    count: float
    mean: Array
    covariance: Array

    @classmethod
    def of(cls, rows: Array, weights: Array) -> "Gaussian":
        count = float(weights.sum())
        mean = weights @ rows / count
        scaled = (rows - mean) * np.sqrt(weights)[:, None]
        return cls(count, mean.astype(float), (scaled.T @ scaled).astype(float) / count)

    def towards(self, covariance: Array, worth: float) -> "Gaussian":
        """Shrink the covariance toward a prior that is worth so many people."""
        own = self.count / (self.count + worth)
        return Gaussian(self.count, self.mean, own * self.covariance + (1 - own) * covariance)


def pooled(gaussians: list[Gaussian]) -> Array:
    """Their mean covariance."""
    total = sum(gaussian.count * gaussian.covariance for gaussian in gaussians)
    return np.asarray(total / sum(gaussian.count for gaussian in gaussians))


def power(matrix: Array, exponent: float) -> Array:
    """Of a symmetric matrix, or of each in a stack."""
    values, vectors = np.linalg.eigh(matrix)
    powers = np.maximum(values, 1e-9 * values[..., -1:]) ** exponent
    return np.asarray(vectors * powers[..., None, :] @ vectors.swapaxes(-1, -2))


def transport_map(source: Array, target: Array) -> Array:
    """The linear map that turns one covariance into another and moves points least."""
    root = power(target, 0.5)
    return np.asarray(root @ power(root @ source @ root, -0.5) @ root)


def principal_axes(matrix: Array) -> tuple[Array, Array]:
    """Eigenvalues from the largest down, and their vectors as columns."""
    values, vectors = np.linalg.eigh(matrix)
    return np.maximum(values[::-1], 0), vectors[:, ::-1]


def share_forms(matrices: Array, weights: Array, rank: int) -> tuple[Array, Array]:
    """Write many `(d, k)` matrices as mixes of a few forms: `(d, rank, k)` and `(many, rank)`."""
    flat = matrices.reshape(len(matrices), -1)
    scaled = flat * np.sqrt(weights, dtype=flat.dtype)[:, None]
    values, vectors = principal_axes(scaled @ scaled.T)
    rank = max(1, min(rank, int((values > 1e-6 * values[0]).sum())))
    forms = (vectors[:, :rank] / np.sqrt(np.maximum(values[:rank], 1e-30))).T @ scaled
    return forms.reshape(rank, *matrices.shape[1:]).transpose(1, 0, 2), flat @ forms.T
