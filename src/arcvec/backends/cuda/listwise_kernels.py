"""The fused Triton kernels of the listwise training step, which `CudaTrainerState.step` launches.

`backends/cpu/kernels/listwise_loss.py` defines the loss, its partitions Z and the tail.
"""

import triton
import triton.language as tl

from arcvec.backends import constants
from arcvec.backends.cuda.segment_sums import load_rows, sum_term_range

MASKED_LOG_WEIGHT = tl.constexpr(float(constants.MASKED_LOG_WEIGHT))
EXP_FLOOR = tl.constexpr(constants.EXP_FLOOR)
EPSILON = tl.constexpr(float(constants.EPSILON))
N_MOMENTS = tl.constexpr(constants.N_MOMENTS)
SENTINEL_ROW = tl.constexpr(2**31 - 1)  # Greater than every row index. It pads the binary search among the samples.


@triton.jit
def _compute_clamped_exp(x: tl.tensor) -> tl.tensor:
    return tl.exp(tl.where(x < EXP_FLOOR, EXP_FLOOR, x))


@triton.jit
def compute_list_gradients(
    sources: tl.tensor,
    offsets: tl.tensor,
    targets: tl.tensor,
    weights: tl.tensor,
    n_tied: tl.tensor,
    target: tl.tensor,
    vectors: tl.tensor,
    samples: tl.tensor,
    sample_scores: tl.tensor,
    term_starts: tl.tensor,
    term_targets: tl.tensor,
    term_rows: tl.tensor,
    factors: tl.tensor,
    weight_ratios: tl.tensor,
    gradients: tl.tensor,
    losses: tl.tensor,
    log_partitions: tl.tensor,
    n_samples: tl.tensor,
    sample_bits: tl.constexpr,
    BLOCK: tl.constexpr,
    CHUNK: tl.constexpr,
    WIDTH: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    """Compute the loss and its derivatives with one program per source, which reads CHUNK list entries at a time.

    On entry, `sample_scores` holds the samples' scores plus their log weights. On exit, it holds the loss's
    derivatives with respect to them. The derivatives for the list entries are written to `factors`, and the list's
    contribution to the source's gradient to `gradients`. `weight_ratios` is scratch memory for each entry's weight / Z.
    """
    batch_index = tl.program_id(0).to(tl.int64)
    source = tl.load(sources + batch_index)
    start = tl.load(offsets + source)
    length = (tl.load(offsets + source + 1) - start).to(tl.int32)
    tied_count = tl.load(n_tied + source)
    first_term = tl.load(term_starts + batch_index)
    lanes, columns = tl.arange(0, CHUNK), tl.arange(0, SPAN)
    vector = tl.load(vectors + batch_index * WIDTH + columns, columns < WIDTH, 0.0)
    samples += batch_index // BLOCK * n_samples
    sample_scores += batch_index * n_samples

    max_score = tl.full((), MASKED_LOG_WEIGHT, tl.float32)
    for chunk_start in range(0, length, CHUNK):
        indices = chunk_start + lanes
        in_bounds = indices < length
        list_targets = tl.load(targets + start + indices, in_bounds, 0)
        scores = tl.sum(load_rows(target, list_targets, in_bounds, WIDTH, SPAN) * vector[None, :], 1)
        tl.store(factors + first_term + indices, scores, in_bounds)
        tl.store(term_targets + first_term + indices, list_targets, in_bounds)
        tl.store(term_rows + first_term + indices, tl.zeros((CHUNK,), tl.int32) + batch_index.to(tl.int32), in_bounds)
        max_score = tl.maximum(max_score, tl.max(tl.where(in_bounds, scores, MASKED_LOG_WEIGHT), 0))
        # Mask the samples that are on the list, by binary search. The samples are sorted and may repeat.
        sample_index = tl.zeros((CHUNK,), tl.int32)
        for bit in tl.static_range(sample_bits):
            probe = sample_index + (1 << (sample_bits - 1 - bit))
            probed = tl.load(samples + probe - 1, probe <= n_samples, SENTINEL_ROW)
            sample_index = tl.where(probed < list_targets, probe, sample_index)
        is_match = tl.load(samples + sample_index, in_bounds & (sample_index < n_samples), -1) == list_targets
        while tl.max(is_match.to(tl.int32), 0) > 0:
            tl.store(sample_scores + sample_index, tl.full((CHUNK,), MASKED_LOG_WEIGHT, tl.float32), is_match)
            sample_index += 1
            is_match = tl.load(samples + sample_index, is_match & (sample_index < n_samples), -1) == list_targets
    tl.debug_barrier()

    for chunk_start in range(0, n_samples, CHUNK):
        max_score = tl.maximum(
            max_score,
            tl.max(tl.load(sample_scores + chunk_start + lanes, chunk_start + lanes < n_samples, MASKED_LOG_WEIGHT), 0),
        )
    tail = tl.zeros((), tl.float32)
    for chunk_start in range(0, n_samples, CHUNK):
        tail += tl.sum(
            tl.exp(
                tl.load(sample_scores + chunk_start + lanes, chunk_start + lanes < n_samples, MASKED_LOG_WEIGHT)
                - max_score
            ),
            0,
        )

    # Iterate backwards, because each entry's Z is a suffix sum. Tied entries share the total, known only at the end.
    suffix_sum = tail + tl.exp(tl.full((), EXP_FLOOR, tl.float32))
    untied_sum = suffix_sum
    tied_weight = tl.zeros((), tl.float32)
    loss = tl.zeros((), tl.float32)
    for processed_count in range(0, length, CHUNK):
        indices = length - 1 - processed_count - lanes
        in_bounds = indices >= 0
        is_ranked = indices >= tied_count
        scores = tl.load(factors + first_term + indices, in_bounds, 0.0) - max_score
        weight = tl.load(weights + start + indices, in_bounds, 0.0)
        exp_scores = tl.where(in_bounds, _compute_clamped_exp(tl.where(in_bounds, scores, 0.0)), 0.0)
        partitions = suffix_sum + tl.cumsum(exp_scores, 0)
        tl.store(weight_ratios + first_term + indices, tl.where(is_ranked, weight / partitions, 0.0), in_bounds)
        loss += tl.sum(weight * (tl.where(is_ranked, tl.log(partitions), 0.0) - scores), 0)
        tied_weight += tl.sum(tl.where(is_ranked, 0.0, weight), 0)
        untied_sum += tl.sum(tl.where(is_ranked, exp_scores, 0.0), 0)
        suffix_sum += tl.sum(exp_scores, 0)
    tl.store(losses + batch_index, loss + tied_weight * tl.log(suffix_sum))
    tl.store(log_partitions + source, max_score + tl.log(untied_sum))
    tl.debug_barrier()

    prefix_sum = tied_weight / suffix_sum
    gradient = tl.zeros((CHUNK, SPAN), tl.float32)
    for chunk_start in range(0, length, CHUNK):
        indices = chunk_start + lanes
        in_bounds = indices < length
        weight_ratio = tl.load(weight_ratios + first_term + indices, in_bounds, 0.0)
        exp_scores = _compute_clamped_exp(
            tl.load(factors + first_term + indices, in_bounds, MASKED_LOG_WEIGHT) - max_score
        )
        softmax_terms = exp_scores * (prefix_sum + tl.cumsum(weight_ratio, 0))
        score_gradients = softmax_terms - tl.load(weights + start + indices, in_bounds, 0.0)
        tl.debug_barrier()  # Several threads may read a score that one of them now overwrites.
        tl.store(factors + first_term + indices, score_gradients, in_bounds)
        list_targets = tl.load(targets + start + indices, in_bounds, 0)
        gradient += load_rows(target, list_targets, in_bounds, WIDTH, SPAN) * score_gradients[:, None]
        prefix_sum += tl.sum(weight_ratio, 0)
    tl.store(gradients + batch_index * WIDTH + columns, tl.sum(gradient, 0), columns < WIDTH)
    for chunk_start in range(0, n_samples, CHUNK):
        scores = tl.load(sample_scores + chunk_start + lanes, chunk_start + lanes < n_samples, MASKED_LOG_WEIGHT)
        tl.debug_barrier()
        tl.store(
            sample_scores + chunk_start + lanes,
            tl.exp(scores - max_score) * prefix_sum,
            chunk_start + lanes < n_samples,
        )


@triton.jit
def _apply_rmsprop(
    embeddings: tl.tensor,
    moments: tl.tensor,
    row: tl.tensor,
    gradient: tl.tensor,
    rmsprop_parameters: tl.tensor,
    WIDTH: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    """Apply one RMSprop step with L2 regularization to `embeddings[row]`, like the CPU's `apply_rmsprop`."""
    learning_rate = tl.load(rmsprop_parameters)
    decay = tl.load(rmsprop_parameters + 1)
    l2 = tl.load(rmsprop_parameters + 2)
    elapsed_epochs = tl.load(rmsprop_parameters + 3)
    columns = tl.arange(0, SPAN)
    vector = tl.load(embeddings + row * WIDTH + columns, columns < WIDTH, 0.0)
    moments += N_MOMENTS * row
    gradient += vector * (l2 * (elapsed_epochs - tl.load(moments + 2)))
    mean_square = decay * tl.load(moments) + (1 - decay) * tl.sum(gradient * gradient, 0) / WIDTH
    total_weight = decay * tl.load(moments + 1) + (1 - decay)
    tl.debug_barrier()
    tl.store(moments, mean_square)
    tl.store(moments + 1, total_weight)
    tl.store(moments + 2, elapsed_epochs)
    step_size = learning_rate * tl.sqrt(total_weight / (mean_square + EPSILON))
    tl.store(embeddings + row * WIDTH + columns, vector - gradient * step_size, columns < WIDTH)


@triton.jit
def update_sources(
    sources: tl.tensor,
    gradients: tl.tensor,
    embeddings: tl.tensor,
    moments: tl.tensor,
    rmsprop_parameters: tl.tensor,
    WIDTH: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    """Apply `gradients` to the rows `sources`, with one program per source."""
    batch_index = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, SPAN)
    gradient = tl.load(gradients + batch_index * WIDTH + columns, columns < WIDTH, 0.0)
    _apply_rmsprop(
        embeddings, moments, tl.load(sources + batch_index).to(tl.int64), gradient, rmsprop_parameters, WIDTH, SPAN
    )


@triton.jit
def update_targets(
    bounds: tl.tensor,
    rows: tl.tensor,
    factors: tl.tensor,
    term_vectors: tl.tensor,
    subtotals: tl.tensor,
    embeddings: tl.tensor,
    moments: tl.tensor,
    rmsprop_parameters: tl.tensor,
    SEGMENT: tl.constexpr,
    CHUNK: tl.constexpr,
    WIDTH: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    """Sum each target's gradient terms and apply the result, with one program per target.

    The terms are sorted by target, so no atomic additions are needed and the result is deterministic.
    """
    row = tl.program_id(0).to(tl.int64)
    start, end = tl.load(bounds + row), tl.load(bounds + row + 1)
    if end > start:
        gradient = sum_term_range(start, end, rows, factors, term_vectors, subtotals, SEGMENT, CHUNK, WIDTH, SPAN)
        _apply_rmsprop(embeddings, moments, row, gradient, rmsprop_parameters, WIDTH, SPAN)
