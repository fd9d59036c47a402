"""The listwise loss, its gradient and the RMSprop update, as helpers for the training step and for fold-in.

With x_i the score of list entry i and c_i its weight, the loss of a source is Σ_i c_i · (log Z_i − x_i).
The partition function Z_i sums exp(x) over the entries from i on (from the first entry, if i is tied) and over the
tail. The tail is the set of nodes that are not on the list, and is estimated from weighted negative samples.

Buffers of list scores have LANES elements of padding, so that SIMD loops need no remainder loop.
"""

import numpy as np

from arcvec.backends.constants import EPSILON, LANES, MASKED_LOG_WEIGHT
from arcvec.backends.cpu.kernels import simd
from arcvec.backends.cpu.kernels.jit import as_index, jit_helper
from arcvec.backends.cpu.kernels.simd import RowWidth, SimdVector

SAMPLE_FILTER_SIZE = 1 << 14  # Slots of the hash filter that lets most list entries skip the search in the samples.
PREFETCH_DISTANCE = 32  # In embedding rows.
LOSS_BUFFER_ROWS = 3  # Rows of the `loss_buffer` of `compute_list_loss`.
MIN_GRADIENT = 1e-20  # Avoids subnormal numbers, which make matrix products many times slower.
SINGLE_VECTOR_WIDTH = simd.encode_width(LANES)


@jit_helper
def mark_samples(samples: np.ndarray, sample_filter: np.ndarray, is_marked: bool) -> None:
    """Set the slots of `samples` in the hash filter `sample_filter` to `is_marked`."""
    for i in range(len(samples)):
        sample_filter[samples[i] & (SAMPLE_FILTER_SIZE - 1)] = is_marked


@jit_helper
def score_list(
    vector: SimdVector, target: np.ndarray, list_targets: np.ndarray, scores: np.ndarray, width: RowWidth
) -> None:
    """Set `scores[i]` to the dot product of `vector` and `target[list_targets[i]]`."""
    for i in range(len(list_targets)):
        simd.prefetch_row(target, list_targets[as_index(min(i + PREFETCH_DISTANCE, len(list_targets) - 1))], width)
        scores[i] = simd.dot(vector, simd.load_row(target, list_targets[i], width))


@jit_helper
def _find_first_index(samples: np.ndarray, node: int) -> int:
    """Return the first index of `node` in the sorted `samples` by branchless binary search.

    If `node` is absent, the index is that of another value.
    """
    index, remaining = 0, len(samples)
    while remaining > 1:
        half = remaining >> 1
        index += half * (samples[as_index(index + half - 1)] < node)
        remaining -= half
    return index


@jit_helper
def compute_log_tail(
    list_targets: np.ndarray,
    samples: np.ndarray,
    log_weights: np.ndarray,
    sample_filter: np.ndarray,
    scores: np.ndarray,
) -> float:
    """Return the log of the tail, log Σ exp(scores + log_weights), and replace each score by its fraction of the sum.

    `samples` must be sorted and marked in `sample_filter`. Samples that occur in `list_targets` are masked.
    """
    for i in range(len(list_targets)):
        if sample_filter[as_index(list_targets[i] & (SAMPLE_FILTER_SIZE - 1))]:
            index = _find_first_index(samples, list_targets[i])
            while index < len(samples) and samples[index] == list_targets[i]:
                scores[index] = MASKED_LOG_WEIGHT
                index += 1
    lane_maxima = simd.zeros(SINGLE_VECTOR_WIDTH) + MASKED_LOG_WEIGHT
    for i in range(0, len(samples), LANES):
        lane_maxima = simd.maximum(lane_maxima, simd.load(scores, i) + simd.load(log_weights, i))
    max_score = simd.reduce_max(lane_maxima)
    sums = simd.zeros(SINGLE_VECTOR_WIDTH)
    for i in range(0, len(samples), LANES):
        terms = simd.exp(simd.load(scores, i) + simd.load(log_weights, i) - max_score)
        simd.store(scores, i, terms)
        sums = sums + terms
    scale_in_place(scores, 1 / simd.reduce_sum(sums))
    return max_score + np.log(simd.reduce_sum(sums))


@jit_helper
def compute_list_loss(
    scores: np.ndarray, weights: np.ndarray, n_tied: int, log_tail: float, loss_buffer: np.ndarray
) -> tuple[float, float, float]:
    """Compute the loss of one list, and replace `scores` by the gradient of the loss with respect to them.

    Returns the loss, its derivative with respect to `log_tail`, and the log partition: log Z of the first entry after
    the `n_tied` tied entries. `loss_buffer` has LOSS_BUFFER_ROWS rows of at least `len(weights) + LANES` elements.
    """
    length = len(weights)
    zero = simd.zeros(SINGLE_VECTOR_WIDTH)
    exp_scores, partitions, ratios = loss_buffer[0], loss_buffer[1], loss_buffer[2]
    for i in range(length):
        ratios[i] = simd.load_scalar(weights, i)
    simd.store(scores, length, zero + MASKED_LOG_WEIGHT)
    simd.store(ratios, length, zero)
    simd.store(partitions, length, zero + 1)
    lane_maxima = zero + log_tail
    for i in range(0, length, LANES):
        lane_maxima = simd.maximum(lane_maxima, simd.load(scores, i))
    max_score = simd.reduce_max(lane_maxima)
    for i in range(0, length, LANES):
        simd.store(exp_scores, i, simd.exp(simd.load(scores, i) - max_score))
    tail = simd.reduce_max(simd.exp(zero + (log_tail - max_score)))

    # Z_i is a suffix sum. All tied entries use the full sum.
    running_sum = np.float64(tail)
    for i in range(length - 1, n_tied - 1, -1):
        running_sum += exp_scores[as_index(i)]
        partitions[as_index(i)] = running_sum
    log_partition = max_score + np.log(running_sum)
    for i in range(n_tied):
        running_sum += exp_scores[i]
    for i in range(n_tied):
        partitions[i] = running_sum

    losses = zero
    for i in range(0, length, LANES):
        weight, partition = simd.load(ratios, i), simd.load(partitions, i)
        losses = losses + weight * (simd.log(partition) + (max_score - simd.load(scores, i)))
        simd.store(ratios, i, weight / partition)

    # The derivative for entry i is exp(x_i) · Σ_j c_j / Z_j − c_i, over every Z_j that includes entry i.
    running_sum = 0.0
    for i in range(n_tied):
        running_sum += ratios[i]
    for i in range(length):
        if i >= n_tied:
            running_sum += ratios[i]
        scores[i] = exp_scores[i] * np.float32(running_sum) - simd.load_scalar(weights, i)
    return simd.reduce_sum(losses), tail * running_sum, log_partition


@jit_helper
def scale_in_place(values: np.ndarray, factor: float) -> None:
    """Multiply `values` by `factor`, and clamp the results to at least MIN_GRADIENT."""
    floor = simd.zeros(SINGLE_VECTOR_WIDTH) + MIN_GRADIENT
    for i in range(0, len(values), LANES):
        simd.store(values, i, simd.maximum(floor, simd.load(values, i) * factor))


@jit_helper
def sum_weighted_rows(embeddings: np.ndarray, rows: np.ndarray, factors: np.ndarray, width: RowWidth) -> SimdVector:
    """Return Σ_i factors[i] · embeddings[rows[i]]."""
    result = simd.zeros(width)
    for i in range(len(rows)):
        result = result + simd.load_row(embeddings, rows[i], width) * factors[i]
    return result


@jit_helper
def apply_rmsprop(
    embeddings: np.ndarray, moments: np.ndarray, row: int, gradient: SimdVector, parameters: np.ndarray, width: RowWidth
) -> None:
    """Apply one RMSprop step with L2 regularization to `embeddings[row]`, using one accumulator for the whole row.

    `parameters` holds the fields of `RmsPropParameters`. `moments[row]` holds the mean squared gradient, the total
    weight of that mean, and the time in epochs up to which L2 regularization has been applied to the row.
    """
    learning_rate, decay, l2, elapsed_epochs = parameters[0], parameters[1], parameters[2], parameters[3]
    vector = simd.load_row(embeddings, row, width)
    update_weight = np.float32(1) - decay
    gradient = gradient + vector * (l2 * (elapsed_epochs - moments[row, 2]))
    mean_square = decay * moments[row, 0] + update_weight * simd.dot(gradient, gradient) / np.float32(
        LANES * len(width)
    )
    total_weight = decay * moments[row, 1] + update_weight
    moments[row, 0], moments[row, 1], moments[row, 2] = mean_square, total_weight, elapsed_epochs
    step_size = learning_rate * np.sqrt(total_weight / (mean_square + EPSILON))
    simd.store_row(embeddings, row, vector - gradient * step_size)


@jit_helper
def group_terms_by_range(
    targets: np.ndarray, rows: np.ndarray, factors: np.ndarray, shift: int, starts: np.ndarray, records: np.ndarray
) -> None:
    """Write a block's (target, row, factor bits) terms to `records`, stably grouped by the range `target >> shift`.

    On entry, `starts[0]` is the first free index in `records`. On return, range r is at `starts[r] : starts[r + 1]`.
    """
    offset = starts[0]
    for i in range(len(starts)):
        starts[i] = 0
    for i in range(len(targets)):
        starts[as_index((targets[i] >> shift) + 1)] += 1
    for i in range(len(starts)):
        n_terms = starts[i]
        starts[i] = offset
        offset += n_terms
    for i in range(len(targets)):
        bucket = as_index((targets[i] >> shift) + 1)
        index = as_index(starts[bucket])
        starts[bucket] += 1
        records[index, 0], records[index, 1], records[index, 2] = targets[i], rows[i], simd.bitcast_to_int(factors[i])
