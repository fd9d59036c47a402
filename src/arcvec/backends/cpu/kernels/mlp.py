"""The forward pass and the gradient of the ranker's MLP, which `ranking/mlp.py` calls.

A logit is a linear term plus one hidden layer of ReLUs, evaluated in groups of UNITS_PER_GROUP units. Each logit is
summed in a fixed order, so it does not depend on the other pairs in the batch.
"""

from typing import NamedTuple

import numpy as np

from arcvec.backends.constants import LANES
from arcvec.backends.cpu.kernels import simd
from arcvec.backends.cpu.kernels.blas import NO_TRANSPOSE, TRANSPOSE, multiply_matrices
from arcvec.backends.cpu.kernels.jit import as_index, jit_helper, jit_kernel

UNITS_PER_GROUP = 2 * LANES
GROUP_WIDTH, SINGLE_VECTOR_WIDTH = (0, 0), (0,)  # `simd.encode_width` of UNITS_PER_GROUP and of LANES.
UNROLLED_PAIRS = 4  # Pairs evaluated together, to saturate the processor's multipliers.


class TrainingExamples(NamedTuple):
    """Candidate pairs, grouped by source. The pairs of source i are at `offsets[i] : offsets[i + 1]`."""

    offsets: np.ndarray
    features: np.ndarray  # Standardized; the last used column is the constant 1.
    labels: np.ndarray  # Positive for held-out edges.
    base_logits: np.ndarray  # Fixed logits that are added to the output of the MLP.
    # By source, or empty: its condition, such as its query relation, which has linear weights and biases of its own.
    conditions: np.ndarray = np.empty(0, np.int32)


class MlpParameters(NamedTuple):
    """The weights of an MLP with one group of units during training, or their gradient."""

    linear: np.ndarray  # By feature column.
    hidden: np.ndarray  # By feature column and unit. The row after the last feature holds the biases.
    output: np.ndarray  # By unit.
    condition_linear: np.ndarray  # By condition: an offset to `linear`.
    condition_biases: np.ndarray  # By condition: an offset to the biases.


@jit_helper
def _compute_activations(
    features: np.ndarray, n_pairs: int, n_features: int, hidden: np.ndarray, biases: simd.SimdVector, out: np.ndarray
) -> None:
    """Write the ReLU activations of one group of units for the first `n_pairs` rows of `features` to `out`.

    `out` needs `n_pairs` rows, rounded up to a multiple of UNROLLED_PAIRS.
    """
    zero, last_pair = simd.zeros(GROUP_WIDTH), n_pairs - 1
    for pair in range(0, n_pairs, UNROLLED_PAIRS):
        rows = (
            features[pair],
            features[min(pair + 1, last_pair)],
            features[min(pair + 2, last_pair)],
            features[min(pair + 3, last_pair)],
        )
        first = second = third = fourth = biases
        for column in range(n_features):
            weights = simd.load_row(hidden, column, GROUP_WIDTH)
            first, second = first + weights * rows[0][column], second + weights * rows[1][column]
            third, fourth = third + weights * rows[2][column], fourth + weights * rows[3][column]
        simd.store_row(out, pair, simd.maximum(first, zero))
        simd.store_row(out, pair + 1, simd.maximum(second, zero))
        simd.store_row(out, pair + 2, simd.maximum(third, zero))
        simd.store_row(out, pair + 3, simd.maximum(fourth, zero))


@jit_helper
def _compute_linear_term(features: np.ndarray, pair: int, linear: np.ndarray) -> float:
    total = simd.zeros(SINGLE_VECTOR_WIDTH)
    for column in range(0, len(linear), LANES):
        total = total + simd.load(features, pair * features.shape[1] + column) * simd.load(linear, column)
    return simd.reduce_sum(total)


@jit_helper
def _accumulate_linear_gradient(features: np.ndarray, logit_gradients: np.ndarray, gradient: np.ndarray) -> None:
    for column in range(0, len(gradient), LANES):
        total = simd.load(gradient, column)
        for pair in range(len(features)):
            total = total + simd.load(features, pair * features.shape[1] + column) * logit_gradients[pair]
        simd.store(gradient, column, total)


@jit_kernel
def run_forward_pass(
    features: np.ndarray,
    linear: np.ndarray,
    hidden: np.ndarray,
    output: np.ndarray,
    activations: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the logit of each row of `features` to `out`.

    `hidden` has shape (n_groups, n_features + 1, UNITS_PER_GROUP), and `output` has UNITS_PER_GROUP weights per group.
    `activations` is a scratch buffer with UNITS_PER_GROUP columns and a multiple of UNROLLED_PAIRS rows.
    """
    for start in range(0, len(out), len(activations)):
        n_pairs = min(len(activations), len(out) - start)
        for pair in range(start, start + n_pairs):
            out[as_index(pair)] = _compute_linear_term(features, pair, linear)
        for group in range(len(hidden)):
            biases = simd.load_row(hidden[group], hidden.shape[1] - 1, GROUP_WIDTH)
            _compute_activations(features[start:], n_pairs, hidden.shape[1] - 1, hidden[group], biases, activations)
            weights = simd.load_row(output, group, GROUP_WIDTH)
            for pair in range(n_pairs):
                out[as_index(start + pair)] += simd.dot(simd.load_row(activations, pair, GROUP_WIDTH), weights)


@jit_kernel
def accumulate_gradient(
    examples: TrainingExamples,
    sources: np.ndarray,
    n_features: int,
    parameters: MlpParameters,
    gradient: MlpParameters,
    activations: np.ndarray,
    logit_gradients: np.ndarray,
) -> None:
    """Add the gradient of the loss of `sources` to `gradient`, for an MLP with one group of units.

    The loss is the negative log-likelihood of the held-out edges under a softmax over each source's candidates.
    `activations` and `logit_gradients` are scratch buffers for the pairs of one source.
    """
    linear, hidden, output, condition_linear, condition_biases = parameters
    output_weights, output_gradient = simd.load_row(output, 0, GROUP_WIDTH), simd.zeros(GROUP_WIDTH)
    for source in sources:
        start, end = examples.offsets[source], examples.offsets[source + 1]
        features, n_pairs = examples.features[start:end], end - start
        condition = examples.conditions[source] if len(examples.conditions) else -1
        biases = simd.load_row(hidden, n_features, GROUP_WIDTH)
        if condition >= 0:
            biases = biases + simd.load_row(condition_biases, condition, GROUP_WIDTH)
        _compute_activations(features, n_pairs, n_features, hidden, biases, activations)
        max_logit, label_sum = np.float32(-np.inf), np.float32(0)
        for pair in range(n_pairs):
            logit = _compute_linear_term(features, pair, linear) + simd.dot(
                simd.load_row(activations, pair, GROUP_WIDTH), output_weights
            )
            if condition >= 0:
                logit += _compute_linear_term(features, pair, condition_linear[condition])
            logit_gradients[pair] = logit + examples.base_logits[as_index(start + pair)]
            max_logit, label_sum = (
                max(max_logit, logit_gradients[pair]),
                label_sum + examples.labels[as_index(start + pair)],
            )
        simd.store(logit_gradients, n_pairs, simd.zeros(SINGLE_VECTOR_WIDTH) - np.inf)
        sums = simd.zeros(SINGLE_VECTOR_WIDTH)
        for pair in range(0, n_pairs, LANES):
            # The lower bound of -30 avoids subnormal numbers.
            exp_logits = simd.exp(simd.maximum(simd.load(logit_gradients, pair) - max_logit, -30))
            simd.store(logit_gradients, pair, exp_logits)
            sums = sums + exp_logits
        scale = label_sum / simd.reduce_sum(sums)
        for pair in range(n_pairs):
            logit_gradients[pair] = logit_gradient = (
                logit_gradients[pair] * scale - examples.labels[as_index(start + pair)]
            )
            activation = simd.load_row(activations, pair, GROUP_WIDTH)
            output_gradient = output_gradient + activation * logit_gradient
            simd.store_row(activations, pair, simd.select_where_positive(activation, output_weights * logit_gradient))
        _accumulate_linear_gradient(features, logit_gradients, gradient.linear)
        multiply_matrices(features, TRANSPOSE, activations[:n_pairs], NO_TRANSPOSE, gradient.hidden, 1.0)
        if condition >= 0:
            _accumulate_linear_gradient(features, logit_gradients, gradient.condition_linear[condition])
            bias_gradient = simd.load_row(gradient.condition_biases, condition, GROUP_WIDTH)
            for pair in range(n_pairs):
                bias_gradient = bias_gradient + simd.load_row(activations, pair, GROUP_WIDTH)
            simd.store_row(gradient.condition_biases, condition, bias_gradient)
    simd.store_row(gradient.output, 0, simd.load_row(gradient.output, 0, GROUP_WIDTH) + output_gradient)
