"""The kernel of `inference/fold_in.py`: listwise training of one unseen node's vector against fixed embeddings."""

from typing import NamedTuple

import numpy as np

from arcvec.backends.constants import LANES, N_MOMENTS
from arcvec.backends.cpu.kernels import listwise_loss, simd
from arcvec.backends.cpu.kernels.jit import jit_kernel
from arcvec.backends.cpu.kernels.simd import RowWidth
from arcvec.utils.memory import allocate_aligned


class NegativeSamples(NamedTuple):
    """One sorted row of negative samples per optimizer step, with their log weights and embeddings."""

    samples: np.ndarray
    log_weights: np.ndarray
    vectors: np.ndarray  # Shape (n_steps, n_samples, width).


class FoldInList(NamedTuple):
    """The ranked list of the unseen node. The first `n_tied` entries are tied for the top rank."""

    nodes: np.ndarray
    weights: np.ndarray
    n_tied: int
    vectors: np.ndarray  # Shape (len(nodes), width): the embeddings of `nodes`.


class _FoldInWorkspace(NamedTuple):
    """The buffers of `_optimize_vector`, which cannot allocate."""

    indices: np.ndarray  # 0, 1, 2, ...
    scores: np.ndarray
    sample_scores: np.ndarray
    loss_buffer: np.ndarray
    sample_filter: np.ndarray
    moments: np.ndarray


def fold_in_vector(
    initial_vector: np.ndarray,
    fixed_columns: slice,
    ranked_list: FoldInList,
    negatives: NegativeSamples,
    rmsprop_parameters: np.ndarray,
) -> tuple[np.ndarray, float]:
    """Run one RMSprop step per row of `rmsprop_parameters`, and return the vector and its log partition.

    The columns `fixed_columns` keep their values from `initial_vector`.
    """
    length, n_samples = len(ranked_list.nodes), negatives.samples.shape[1]
    workspace = _FoldInWorkspace(
        np.arange(max(length, n_samples), dtype=np.int32),
        allocate_aligned(length + LANES),
        allocate_aligned(n_samples),
        allocate_aligned(listwise_loss.LOSS_BUFFER_ROWS, length + LANES),
        np.zeros(listwise_loss.SAMPLE_FILTER_SIZE, np.bool_),
        np.zeros((1, N_MOMENTS), np.float32),
    )
    vector = initial_vector[None].copy()
    log_partition = _optimize_vector(
        vector,
        initial_vector,
        (fixed_columns.start, fixed_columns.stop),
        ranked_list,
        negatives,
        rmsprop_parameters,
        workspace,
        simd.encode_width(len(initial_vector)),
    )
    return vector[0], log_partition


@jit_kernel
def _optimize_vector(
    vector: np.ndarray,
    initial_vector: np.ndarray,
    fixed_columns: tuple[int, int],
    ranked_list: FoldInList,
    negatives: NegativeSamples,
    rmsprop_parameters: np.ndarray,
    workspace: _FoldInWorkspace,
    width: RowWidth,
) -> float:
    """Optimize `vector`, of shape (1, width), in place, and return the log partition of the last step."""
    list_indices = workspace.indices[: len(ranked_list.nodes)]
    sample_indices = workspace.indices[: negatives.samples.shape[1]]
    log_partition = 0.0
    for step in range(len(rmsprop_parameters)):
        samples, sample_vectors = negatives.samples[step], negatives.vectors[step]
        listwise_loss.score_list(
            simd.load_row(vector, 0, width), ranked_list.vectors, list_indices, workspace.scores, width
        )
        listwise_loss.score_list(
            simd.load_row(vector, 0, width), sample_vectors, sample_indices, workspace.sample_scores, width
        )
        listwise_loss.mark_samples(samples, workspace.sample_filter, True)
        log_tail = listwise_loss.compute_log_tail(
            ranked_list.nodes, samples, negatives.log_weights[step], workspace.sample_filter, workspace.sample_scores
        )
        listwise_loss.mark_samples(samples, workspace.sample_filter, False)
        _, tail_gradient, log_partition = listwise_loss.compute_list_loss(
            workspace.scores, ranked_list.weights, ranked_list.n_tied, log_tail, workspace.loss_buffer
        )
        listwise_loss.scale_in_place(workspace.sample_scores, tail_gradient)
        gradient = listwise_loss.sum_weighted_rows(ranked_list.vectors, list_indices, workspace.scores, width)
        gradient = gradient + listwise_loss.sum_weighted_rows(
            sample_vectors, sample_indices, workspace.sample_scores, width
        )
        listwise_loss.apply_rmsprop(vector, workspace.moments, 0, gradient, rmsprop_parameters[step], width)
        for column in range(fixed_columns[0], fixed_columns[1]):
            vector[0, column] = initial_vector[column]
    return log_partition
