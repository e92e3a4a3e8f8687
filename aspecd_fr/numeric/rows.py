"""Operations on each row of a matrix."""

import numpy as np

from aspecd_fr.templates import Array, Matrix


def softmax(scores: Array) -> Matrix:
    # The floor keeps denormal numbers, which are slow to multiply, out of the weights.
    weights = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -30))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def per_row(rows: Array, forms: Array) -> Array:
    """`(n, a)` times each of the `(a, b, c)` forms, as one matrix product: `(n, b, c)`."""
    return np.asarray(rows @ forms.reshape(len(forms), -1)).reshape(len(rows), *forms.shape[1:])
