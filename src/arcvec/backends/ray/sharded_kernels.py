"""The source pass of the listwise step for `TrainerShard`, split at the points where workers exchange messages.

All arithmetic is shared with the CPU backend, whose `listwise_loss` module defines the loss and the tail. A worker is
the *holder* of its target rows and the *owner* of the same source rows.
"""

from typing import NamedTuple

import numpy as np

from arcvec.backends.constants import BLOCK_SIZE, SampledBatch
from arcvec.backends.cpu.kernels import listwise_loss, listwise_step, simd
from arcvec.backends.cpu.kernels.blas import NO_TRANSPOSE, TRANSPOSE, multiply_matrices
from arcvec.backends.cpu.kernels.jit import as_index, jit_kernel
from arcvec.backends.cpu.kernels.listwise_step import BlockWorkspace, GradientTerms, TrainerArrays
from arcvec.backends.cpu.kernels.simd import RowWidth
from arcvec.graph.csr import RankedLists

SOURCE_PREFETCH_DISTANCE = 4  # In rows.


class ShardBatch(NamedTuple):
    """A holder's buffers for one batch. The owners' replies replace `scores` and `log_tails` by their derivatives."""

    vectors: np.ndarray  # The source vectors, later replaced by their gradients.
    starts: np.ndarray  # The offset of each source in `scores`.
    scores: np.ndarray
    log_tails: np.ndarray  # Per source: the log of this holder's contribution to the tail.
    sample_fractions: np.ndarray  # Per source and sample: the sample's fraction of that contribution.


@jit_kernel
def score_shard_targets(
    blocks: tuple[int, int],
    sampled: SampledBatch,
    lists: RankedLists,
    target: np.ndarray,
    shard_batch: ShardBatch,
    workspace: BlockWorkspace,
    width: RowWidth,
) -> None:
    """On a holder, score its list entries and samples for the sources in the range `blocks`, into `shard_batch`."""
    for block in range(blocks[0], blocks[1]):
        low, high = block * BLOCK_SIZE, min((block + 1) * BLOCK_SIZE, len(sampled.sources))
        samples = sampled.samples[block]
        listwise_step.begin_block(block, sampled, target, workspace, width)
        multiply_matrices(
            shard_batch.vectors[low:high],
            NO_TRANSPOSE,
            workspace.sample_vectors,
            TRANSPOSE,
            shard_batch.sample_fractions[low:high],
            0.0,
        )
        listwise_loss.mark_samples(samples, workspace.sample_filter, True)
        for i in range(low, high):
            list_targets = lists.targets[lists.offsets[sampled.sources[i]] : lists.offsets[sampled.sources[i] + 1]]
            vector = simd.load_row(shard_batch.vectors, i, width)
            listwise_loss.score_list(vector, target, list_targets, shard_batch.scores[shard_batch.starts[i] :], width)
            listwise_step.prefetch_next_lists(sampled.sources, i, lists, target, width)
            shard_batch.log_tails[i] = listwise_loss.compute_log_tail(
                list_targets,
                samples,
                sampled.log_weights[block],
                workspace.sample_filter,
                shard_batch.sample_fractions[i],
            )
        listwise_loss.mark_samples(samples, workspace.sample_filter, False)


@jit_kernel
def compute_score_gradients(
    source_range: tuple[int, int],
    sources: np.ndarray,
    lists: RankedLists,
    starts: np.ndarray,
    scores: np.ndarray,
    tails: np.ndarray,
    log_partitions: np.ndarray,
    losses: np.ndarray,
    loss_buffer: np.ndarray,
) -> None:
    """On an owner, replace `scores` and the log `tails` by the loss's derivatives with respect to them.

    `lists.targets` contains each entry's holder. `starts[holder, i]` is the offset in `scores` of that holder's scores
    for source i, and `tails` is indexed the same way. `loss_buffer` has one more row than `compute_list_loss` needs,
    for one list's scores in list order.
    """
    merged = loss_buffer[listwise_loss.LOSS_BUFFER_ROWS]
    for i in range(source_range[0], source_range[1]):
        start, end = lists.offsets[sources[i]], lists.offsets[sources[i] + 1]
        for entry in range(start, end):
            holder = lists.targets[as_index(entry)]
            merged[as_index(entry - start)] = scores[as_index(starts[holder, i])]
            starts[holder, i] += 1
        max_log_tail, total = tails[0, i], 0.0
        for holder in range(len(tails)):
            max_log_tail = max(max_log_tail, tails[holder, i])
        for holder in range(len(tails)):
            tails[holder, i] = np.exp(tails[holder, i] - max_log_tail)
            total += tails[holder, i]
        log_tail = np.float32(max_log_tail + np.log(total))
        losses[i], tail_gradient, log_partitions[sources[i], 0] = listwise_loss.compute_list_loss(
            merged, lists.weights[start:end], lists.n_tied[sources[i]], log_tail, loss_buffer
        )
        for holder in range(len(tails)):
            tails[holder, i] *= tail_gradient / total
        for entry in range(end - 1, start - 1, -1):
            holder = lists.targets[as_index(entry)]
            starts[holder, i] -= 1
            scores[as_index(starts[holder, i])] = merged[as_index(entry - start)]


@jit_kernel
def gather_gradients(
    blocks: tuple[int, int],
    sampled: SampledBatch,
    lists: RankedLists,
    target: np.ndarray,
    shard_batch: ShardBatch,
    terms: GradientTerms,
    workspace: BlockWorkspace,
    width: RowWidth,
) -> None:
    """On a holder, write the targets' gradient `terms`, and replace `shard_batch.vectors` by the source gradients."""
    for block in range(blocks[0], blocks[1]):
        low, high = block * BLOCK_SIZE, min((block + 1) * BLOCK_SIZE, len(sampled.sources))
        first_row, n_terms = listwise_step.begin_block(block, sampled, target, workspace, width)
        for i in range(low, high):
            simd.store_row(terms.vectors, first_row + i - low, simd.load_row(shard_batch.vectors, i, width))
            list_targets = lists.targets[lists.offsets[sampled.sources[i]] : lists.offsets[sampled.sources[i] + 1]]
            listwise_step.prefetch_next_lists(sampled.sources, i, lists, target, width)
            for j in range(len(list_targets)):
                workspace.factors[as_index(n_terms + j)] = shard_batch.scores[as_index(shard_batch.starts[i] + j)]
            listwise_loss.scale_in_place(shard_batch.sample_fractions[i], shard_batch.log_tails[i])
            n_terms = listwise_step.add_list_gradient(
                i - low, first_row + i - low, list_targets, n_terms, target, workspace, width
            )
        listwise_step.finish_block(block, shard_batch.sample_fractions[low:high], n_terms, terms, workspace)
        for i in range(low, high):
            simd.store_row(shard_batch.vectors, i, simd.load_row(workspace.gradients, i - low, width))


@jit_kernel
def update_shard_sources(
    sources: np.ndarray, gradients: np.ndarray, state: TrainerArrays, rmsprop_parameters: np.ndarray, width: RowWidth
) -> None:
    """On an owner, apply one RMSprop step to the local rows `sources`."""
    for i in range(len(sources)):
        simd.prefetch_row(state.source, sources[min(i + SOURCE_PREFETCH_DISTANCE, len(sources) - 1)], width)
        listwise_loss.apply_rmsprop(
            state.source,
            state.source_moments,
            sources[i],
            simd.load_row(gradients, i, width),
            rmsprop_parameters,
            width,
        )
