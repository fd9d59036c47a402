"""One step of the listwise trainer, in two passes in which no two threads write the same row.

The source pass processes blocks of BLOCK_SIZE sources. It updates the source embeddings, and records the gradient of
the targets as terms (target, row, factor), each of which adds `factor * GradientTerms.vectors[row]` to its target.
The target pass processes ranges of targets: it sums the terms of each target and updates its embedding.

The order of every sum depends only on the batch, so results are bitwise identical for any thread count.
"""

from typing import NamedTuple

import numpy as np

from arcvec.backends.constants import BLOCK_SIZE, LANES, MASKED_LOG_WEIGHT, N_MOMENTS, SampledBatch
from arcvec.backends.cpu.kernels import listwise_loss, simd
from arcvec.backends.cpu.kernels.blas import NO_TRANSPOSE, TRANSPOSE, multiply_matrices
from arcvec.backends.cpu.kernels.jit import as_index, jit_helper, jit_kernel
from arcvec.backends.cpu.kernels.simd import RowWidth
from arcvec.graph.csr import RankedLists
from arcvec.utils.memory import allocate_aligned

LIST_PREFETCH_LINES = 8  # Cache lines to prefetch from an upcoming list.
TARGET_PREFETCH_DISTANCE, TERM_PREFETCH_DISTANCE = 8, 64  # In targets and in terms.


class TrainerArrays(NamedTuple):
    """The arrays of `TrainerState`, with one row per node. `log_partitions` holds the log partition of each source."""

    source: np.ndarray
    target: np.ndarray
    source_moments: np.ndarray
    target_moments: np.ndarray
    log_partitions: np.ndarray


class GradientTerms(NamedTuple):
    """The gradient of the targets, which the source pass writes and the target pass reads.

    For each block, `vectors` has BLOCK_SIZE rows of source vectors from before the update, then one gradient row
    per sample.
    """

    vectors: np.ndarray
    records: np.ndarray  # Rows of int32 (target, row of `vectors`, factor bits), by block and then by target range.
    starts: np.ndarray  # Shape (n_blocks, n_ranges + 1): offsets into `records`.
    shift: int  # The range of a target is `target >> shift`.


class BlockWorkspace(NamedTuple):
    """Per-thread buffers for the source pass."""

    sample_vectors: np.ndarray  # The target embeddings of the block's samples.
    sample_scores: np.ndarray  # Shape (BLOCK_SIZE, n_samples).
    gradients: np.ndarray  # One row per source of the block.
    sample_filter: np.ndarray
    loss_buffer: np.ndarray
    targets: np.ndarray  # With `rows` and `factors`: the block's terms, before they are grouped by range.
    rows: np.ndarray
    factors: np.ndarray

    @classmethod
    def allocate(cls, n_samples: int, width: int, max_list_length: int, max_terms: int) -> "BlockWorkspace":
        return cls(
            allocate_aligned(n_samples, width),
            allocate_aligned(BLOCK_SIZE, n_samples),
            allocate_aligned(BLOCK_SIZE, width),
            np.zeros(listwise_loss.SAMPLE_FILTER_SIZE, np.bool_),
            allocate_aligned(listwise_loss.LOSS_BUFFER_ROWS, max_list_length + LANES),
            np.empty(max_terms, np.int32),
            np.empty(max_terms, np.int32),
            np.empty(max_terms + LANES, np.float32),
        )


@jit_helper
def begin_block(
    block: int, sampled: SampledBatch, target: np.ndarray, workspace: BlockWorkspace, width: RowWidth
) -> tuple[int, int]:
    """Gather the embeddings of the block's samples, and record one term for each unmasked sample.

    Returns the block's first row in `GradientTerms.vectors` and the term count. The row of a masked sample is neither
    read nor updated, because with shared embeddings another thread may be updating it as a source.
    """
    samples = sampled.samples[block]
    first_row = block * (BLOCK_SIZE + len(samples))
    for i in range(len(samples)):
        simd.prefetch_row(target, samples[i], width)
    n_terms = 0
    for i in range(len(samples)):
        if sampled.log_weights[block, i] == MASKED_LOG_WEIGHT:
            simd.store_row(workspace.sample_vectors, i, simd.zeros(width))
            continue
        simd.store_row(workspace.sample_vectors, i, simd.load_row(target, samples[i], width))
        workspace.targets[n_terms] = samples[i]
        workspace.rows[n_terms] = first_row + BLOCK_SIZE + i
        workspace.factors[n_terms] = 1
        n_terms += 1
    return first_row, n_terms


@jit_helper
def add_list_gradient(
    source_index: int,
    vector_row: int,
    list_targets: np.ndarray,
    n_terms: int,
    target: np.ndarray,
    workspace: BlockWorkspace,
    width: RowWidth,
) -> int:
    """Set the gradient of one source from its list, record one term per list entry, and return the new term count.

    `workspace.factors[n_terms:]` holds the gradient of the list's scores. `source_index` is the source's index in the
    block, and `vector_row` is its row in `GradientTerms.vectors`.
    """
    simd.store_row(
        workspace.gradients,
        source_index,
        listwise_loss.sum_weighted_rows(target, list_targets, workspace.factors[n_terms:], width),
    )
    for i in range(len(list_targets)):
        workspace.targets[as_index(n_terms + i)] = list_targets[i]
        workspace.rows[as_index(n_terms + i)] = vector_row
    return n_terms + len(list_targets)


@jit_helper
def finish_block(
    block: int, score_gradients: np.ndarray, n_terms: int, terms: GradientTerms, workspace: BlockWorkspace
) -> None:
    """Add the samples' contribution to the source and target gradients, and group the block's terms by range.

    `score_gradients`, of shape (n_sources, n_samples), is the gradient with respect to the samples' scores.
    """
    n_sources, n_samples = score_gradients.shape
    block_vectors = terms.vectors[block * (BLOCK_SIZE + n_samples) :]
    multiply_matrices(
        score_gradients, NO_TRANSPOSE, workspace.sample_vectors, NO_TRANSPOSE, workspace.gradients[:n_sources], 1.0
    )
    multiply_matrices(
        score_gradients,
        TRANSPOSE,
        block_vectors[:n_sources],
        NO_TRANSPOSE,
        block_vectors[BLOCK_SIZE : BLOCK_SIZE + n_samples],
        0.0,
    )
    listwise_loss.group_terms_by_range(
        workspace.targets[:n_terms], workspace.rows, workspace.factors, terms.shift, terms.starts[block], terms.records
    )


@jit_helper
def prefetch_next_lists(sources: np.ndarray, i: int, lists: RankedLists, target: np.ndarray, width: RowWidth) -> None:
    """Prefetch the first target embeddings of the list of `sources[i + 1]`, and the list of `sources[i + 2]`."""
    start = lists.offsets[sources[min(i + 1, len(sources) - 1)]]
    for entry in range(start, min(start + listwise_loss.PREFETCH_DISTANCE, len(lists.targets))):
        simd.prefetch_row(target, lists.targets[as_index(entry)], width)
    start = lists.offsets[sources[min(i + 2, len(sources) - 1)]]
    for entry in range(start, start + LIST_PREFETCH_LINES * LANES, LANES):
        simd.prefetch(lists.targets, entry)
        simd.prefetch(lists.weights, entry)


@jit_kernel
def run_source_pass(
    block_range: tuple[int, int],
    sampled: SampledBatch,
    lists: RankedLists,
    state: TrainerArrays,
    rmsprop_parameters: np.ndarray,
    terms: GradientTerms,
    losses: np.ndarray,
    workspace: BlockWorkspace,
    width: RowWidth,
) -> None:
    """Update the sources of the blocks in the half-open `block_range`, and fill their `terms` and `losses[block]`."""
    for block in range(block_range[0], block_range[1]):
        sources = sampled.sources[block * BLOCK_SIZE : (block + 1) * BLOCK_SIZE]
        samples = sampled.samples[block]
        for source in sources:
            simd.prefetch_row(state.source, source, width)
            simd.prefetch(state.source_moments, N_MOMENTS * source)
            simd.prefetch(state.log_partitions, source)
            simd.prefetch(lists.offsets, source)
            simd.prefetch(lists.n_tied, source)
        first_row, n_terms = begin_block(block, sampled, state.target, workspace, width)
        vectors = terms.vectors[first_row : first_row + len(sources)]
        sample_scores = workspace.sample_scores[: len(sources)]
        for i in range(len(sources)):
            simd.store_row(vectors, i, simd.load_row(state.source, sources[i], width))
        multiply_matrices(vectors, NO_TRANSPOSE, workspace.sample_vectors, TRANSPOSE, sample_scores, 0.0)

        listwise_loss.mark_samples(samples, workspace.sample_filter, True)
        losses[block] = 0
        for i in range(len(sources)):
            source = sources[i]
            start, end = lists.offsets[source], lists.offsets[source + 1]
            list_targets = lists.targets[start:end]
            scores = workspace.factors[n_terms:]
            listwise_loss.score_list(simd.load_row(vectors, i, width), state.target, list_targets, scores, width)
            prefetch_next_lists(sources, i, lists, state.target, width)
            log_tail = listwise_loss.compute_log_tail(
                list_targets, samples, sampled.log_weights[block], workspace.sample_filter, sample_scores[i]
            )
            loss, tail_gradient, state.log_partitions[source, 0] = listwise_loss.compute_list_loss(
                scores, lists.weights[start:end], lists.n_tied[source], log_tail, workspace.loss_buffer
            )
            losses[block] += loss
            listwise_loss.scale_in_place(sample_scores[i], tail_gradient)
            n_terms = add_list_gradient(i, first_row + i, list_targets, n_terms, state.target, workspace, width)
        listwise_loss.mark_samples(samples, workspace.sample_filter, False)

        finish_block(block, sample_scores, n_terms, terms, workspace)
        for i in range(len(sources)):
            gradient = simd.load_row(workspace.gradients, i, width)
            listwise_loss.apply_rmsprop(
                state.source, state.source_moments, sources[i], gradient, rmsprop_parameters, width
            )


@jit_helper
def _sort_by_target(
    range_index: int, terms: GradientTerms, term_ends: np.ndarray, rows: np.ndarray, factor_bits: np.ndarray
) -> int:
    """Counting-sort the terms of one target range into `rows` and `factor_bits`, and return their count.

    `term_ends[i]` is set to the end offset of the terms of the range's i-th target.
    """
    first_target = range_index << terms.shift
    for i in range(len(term_ends)):
        term_ends[i] = 0
    for block in range(len(terms.starts)):
        for term in range(terms.starts[block, range_index], terms.starts[block, range_index + 1]):
            term_ends[as_index(terms.records[as_index(term), 0] - first_target)] += 1
    total_terms = 0
    for i in range(len(term_ends)):
        n_terms = term_ends[i]
        term_ends[i] = total_terms
        total_terms += n_terms
    for block in range(len(terms.starts)):
        for term in range(terms.starts[block, range_index], terms.starts[block, range_index + 1]):
            record = as_index(term)
            local_target = as_index(terms.records[record, 0] - first_target)
            sorted_index = as_index(term_ends[local_target])
            term_ends[local_target] += 1
            rows[sorted_index], factor_bits[sorted_index] = terms.records[record, 1], terms.records[record, 2]
    return total_terms


@jit_kernel
def run_target_pass(
    ranges: tuple[int, int],
    terms: GradientTerms,
    state: TrainerArrays,
    rmsprop_parameters: np.ndarray,
    term_ends: np.ndarray,
    active_targets: np.ndarray,
    rows: np.ndarray,
    factors: np.ndarray,
    width: RowWidth,
) -> None:
    """Sum the terms of each target in the half-open interval `ranges` of target ranges, and update its embedding.

    `term_ends`, `active_targets`, `rows` and `factors` are per-thread buffers for sorting a range's terms by target.
    """
    factor_bits = factors.view(np.int32)
    for range_index in range(ranges[0], ranges[1]):
        first_target = range_index << terms.shift
        n_terms = _sort_by_target(range_index, terms, term_ends, rows, factor_bits)
        n_active, start = 0, 0
        for i in range(len(term_ends)):  # Branchless, because whether a target has terms is unpredictable.
            active_targets[as_index(n_active)] = i
            n_active += term_ends[i] > start
            start = term_ends[i]
        start = 0
        for i in range(n_active):
            prefetch_target = first_target + active_targets[as_index(min(i + TARGET_PREFETCH_DISTANCE, n_active - 1))]
            simd.prefetch_row(state.target, prefetch_target, width)
            simd.prefetch(state.target_moments, N_MOMENTS * prefetch_target)
            end, gradient = term_ends[as_index(active_targets[i])], simd.zeros(width)
            for term in range(start, end):
                simd.prefetch_row(terms.vectors, rows[as_index(min(term + TERM_PREFETCH_DISTANCE, n_terms - 1))], width)
                vector = simd.load_row(terms.vectors, rows[as_index(term)], width)
                gradient = gradient + vector * factors[as_index(term)]
            listwise_loss.apply_rmsprop(
                state.target,
                state.target_moments,
                as_index(first_target + active_targets[i]),
                gradient,
                rmsprop_parameters,
                width,
            )
            start = end


@jit_kernel
def accumulate_target_weights(lists: RankedLists, totals: np.ndarray) -> None:
    """Add the weight of every list entry to `totals[target]`."""
    for entry in range(len(lists.targets)):
        totals[np.uint32(lists.targets[entry])] += simd.load_scalar(lists.weights, entry)
