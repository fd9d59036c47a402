"""A NumPy implementation of the Adam optimizer, for the few thousand parameters of the metapath mix and the MLP."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

# Decay rates per step of the first and second moment estimates, and the term that keeps the denominator positive.
BETA1, BETA2, EPSILON = 0.9, 0.99, 1e-8


def minimize_with_adam(
    compute_gradient: Callable[[np.ndarray, Any], np.ndarray],
    initial_parameters: np.ndarray,
    batches: Sequence[Any] | np.ndarray,
    learning_rate: float,
) -> np.ndarray:
    """Take one step per batch, with a learning rate that decays linearly to 0, and return the float32 parameters.

    `compute_gradient(parameters, batch)` returns the gradient of the loss on one element of `batches`.
    """
    parameters = initial_parameters.astype(np.float32)
    first_moment, second_moment = np.zeros_like(parameters), np.zeros_like(parameters)
    for step, batch in enumerate(batches):
        gradient = compute_gradient(parameters, batch)
        first_moment += (1 - BETA1) * (gradient - first_moment)
        second_moment += (1 - BETA2) * (gradient**2 - second_moment)
        bias_correction = (1 - BETA2 ** (step + 1)) ** 0.5 / (1 - BETA1 ** (step + 1))
        parameters -= (
            learning_rate
            * (1 - step / len(batches))
            * bias_correction
            * first_moment
            / (np.sqrt(second_moment) + EPSILON)
        )
    return parameters


def sample_shuffled_epochs(count: int, sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `sample_count` indices from consecutive random permutations of `range(count)`."""
    return np.concatenate([rng.permutation(count) for _ in range(sample_count // count + 1)])[:sample_count]
