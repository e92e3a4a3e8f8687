"""Fitting the router: the cells' log-likelihoods, in a form that is cheap to compute."""

import numpy as np

from aspecd_fr.methods.transport.steps import Router
from aspecd_fr.numeric.gaussians import Gaussian, pooled, power, share_forms
from aspecd_fr.templates import Array

_POOLING = 0.4  # how far each cell's covariance is taken toward that of all
_FORMS = 20
_ATOMS_A_COMPONENT = 1.7
_STEPS, _RATE, _MOMENTUM = 30, 0.25, 0.85
# Evidence grows with the components, so the temperatures do too.
_ROUTING_DEGREES, _LABELLING_DEGREES = 1 / 42, 1 / 100


def fit_router(cells: list[Gaussian]) -> Router:
    common, counts = pooled(cells), np.array([cell.count for cell in cells])
    # The work is done where all directions vary alike, so that none outweighs the others.
    whitening, identity = power(common, -0.5).astype(np.float32), np.eye(len(common), dtype="f4")
    means = np.array([cell.mean for cell in cells], np.float32) @ whitening
    own = whitening @ np.array([cell.covariance for cell in cells], np.float32) @ whitening
    precisions = np.linalg.inv(_POOLING * identity + (1 - _POOLING) * own)
    shared = np.average(precisions, axis=0, weights=counts.astype(np.float32))
    atoms = _fit_atoms(precisions - shared, np.sqrt(counts))
    amounts = _amounts(precisions - shared, atoms)
    precisions = shared + (atoms * amounts[:, None]) @ atoms.T
    linear = (precisions @ means[..., None])[..., 0]
    bias = (np.linalg.slogdet(precisions)[1] - (linear * means).sum(axis=1)) / 2
    routing, labelling = (max(1, len(common) * d) for d in (_ROUTING_DEGREES, _LABELLING_DEGREES))
    return Router(whitening @ atoms, -amounts.T / 2, whitening @ linear.T, bias, routing, labelling)


def _fit_atoms(matrices: Array, weights: Array) -> Array:
    """Unit columns u such that each matrix is close to a weighted sum of their u uᵀ.

    They start as eigenvectors of the matrices' principal forms, and descend the squared error.
    """
    forms, mix = share_forms(matrices, weights, _FORMS)
    sizes = (weights @ mix**2) ** 0.25
    forms = np.asarray(forms.transpose(1, 0, 2) * (sizes / sizes.max())[:, None, None], "f4")
    length = forms.shape[1]
    values, vectors = np.linalg.eigh(forms)
    largest = np.argsort(-np.abs(values).ravel())[: round(_ATOMS_A_COMPONENT * length)]
    atoms: Array = vectors.transpose(0, 2, 1).reshape(-1, length)[largest].T
    velocity = np.zeros_like(atoms)
    for _ in range(_STEPS):
        amounts = _amounts(forms, atoms)
        together = amounts.T @ amounts
        wanted = np.einsum("fma,fa->ma", forms @ atoms, amounts)
        error = wanted - atoms @ (atoms.T @ atoms * together)
        velocity = _MOMENTUM * velocity + error / (np.diag(together) + 1e-9)
        atoms = atoms + _RATE * velocity
        atoms /= np.linalg.norm(atoms, axis=0)
    return atoms


def _amounts(matrices: Array, atoms: Array) -> Array:
    """By least squares, how much of each atom each matrix has: `(matrices, atoms)`."""
    gram = np.square(atoms.T @ atoms) + 1e-3 * np.eye(atoms.shape[1], dtype=np.float32)
    return np.asarray(np.linalg.solve(gram, np.einsum("fma,ma->af", matrices @ atoms, atoms)).T)
