"""Fitting a network with one hidden layer, by least squares."""

import numpy as np

from aspecd_fr.batching import chunks
from aspecd_fr.templates import Array, Matrix

_BATCH, _RATE = 256, 2e-3


def fit_network(
    inputs: Matrix, targets: Array, units: int, penalty: float, epochs: int, seed: int
) -> list[Array]:
    """The four arrays of relu(inputs hidden + hidden_bias) out + out_bias, by Adam.

    `penalty` weighs the squares of the weights against the mean squared error.
    """
    generator = np.random.default_rng(seed)
    first = generator.normal(0, inputs.shape[1] ** -0.5, (inputs.shape[1], units))
    starts = first, np.zeros(units), generator.normal(0, units**-0.5, units), np.zeros(1)
    hidden, hidden_bias, out, out_bias = arrays = [start.astype(np.float32) for start in starts]
    means, squares = ([np.zeros_like(array) for array in arrays] for _ in range(2))
    orders = (generator.permutation(len(inputs)) for _ in range(epochs))
    batches = [order[rows] for order in orders for rows in chunks(len(order), _BATCH)]
    for step, rows in enumerate(batches, 1):
        x = inputs[rows]
        active = np.maximum(x @ hidden + hidden_bias, 0)
        error = (active @ out + out_bias - targets[rows].astype(np.float32)) / len(rows)
        back = np.outer(error, out) * (active > 0)
        gradients = [x.T @ back + penalty * hidden, back.sum(axis=0)]
        gradients += [error @ active + penalty * out, error.sum(keepdims=True)]
        rate = _RATE * (1 - step / len(batches)) * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        for array, gradient, mean, square in zip(arrays, gradients, means, squares, strict=True):
            gradient += 1e-12  # keeps dead units from decaying into slow denormal numbers
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            array -= rate * mean / (np.sqrt(square) + 1e-8)
    return arrays
