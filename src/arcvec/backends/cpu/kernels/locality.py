"""Node reordering that makes communities contiguous, to improve the cache locality of walks and training."""

from functools import partial

import numpy as np

from arcvec.backends.cpu.kernels.jit import as_index, jit_helper, jit_kernel
from arcvec.graph.csr import Csr
from arcvec.utils.chunking import split_range
from arcvec.utils.threads import ThreadLocalFactory, ThreadPool

N_ROUNDS = 3  # Rounds of label propagation.
PHASES_PER_ROUND = 8  # Each phase reads the labels of earlier phases, independently of the thread count.
MAX_VOTING_NEIGHBORS = 32  # Per node and direction.
NODES_PER_TASK = 1 << 16
HASH_MULTIPLIER = 2654435761  # Knuth's multiplicative hash.
TIE_BREAK_BITS = 16


@jit_helper
def _compute_label_priority(vote_count: int, label: int) -> int:
    """Return a sort key that orders labels by `vote_count` and breaks ties by a hash of `label`."""
    tie_break = (label * HASH_MULTIPLIER >> 8) & ((1 << TIE_BREAK_BITS) - 1)
    return vote_count << TIE_BREAK_BITS | tie_break


@jit_kernel
def _propagate_labels(
    first_node: int, adjacencies: tuple[Csr, Csr], labels: np.ndarray, votes: np.ndarray, new_labels: np.ndarray
) -> None:
    """Set `new_labels[i]` to the most frequent label among the neighbors of node `first_node + i`.

    `votes` is a counter per label, and is all zero on entry and on return.
    """
    for node in range(first_node, first_node + len(new_labels)):
        best_label, best_priority = labels[node], 0
        for is_counting in (1, 0):  # The second pass resets `votes`.
            for offsets, columns, _ in adjacencies:
                for edge in range(offsets[node], min(offsets[node + 1], offsets[node] + MAX_VOTING_NEIGHBORS)):
                    label = labels[np.uint32(columns[as_index(edge)])]
                    vote_count = (votes[np.uint32(label)] + 1) * is_counting
                    votes[np.uint32(label)] = vote_count
                    priority = _compute_label_priority(vote_count, label) * is_counting
                    if priority > best_priority:
                        best_label, best_priority = label, priority
        new_labels[node - first_node] = best_label


@jit_kernel
def _permute_by_cycles(matrix: np.ndarray, order: np.ndarray, is_done: np.ndarray, row_buffer: np.ndarray) -> None:
    for cycle_start in range(len(order)):
        if is_done[cycle_start]:
            continue
        for column in range(len(row_buffer)):
            row_buffer[column] = matrix[cycle_start, column]
        row = cycle_start
        while not is_done[cycle_start]:
            row = order[row]
            for column in range(len(row_buffer)):
                row_buffer[column], matrix[row, column] = matrix[row, column], row_buffer[column]
            is_done[row] = True


def permute_rows_in_place(matrix: np.ndarray, order: np.ndarray) -> None:
    """Move row i of `matrix` to row `order[i]`, without allocating a second matrix."""
    _permute_by_cycles(matrix, order, np.zeros(len(order), bool), np.empty(matrix.shape[1], matrix.dtype))


def compute_community_order(outgoing: Csr, incoming: Csr, pool: ThreadPool) -> np.ndarray:
    """Return the nodes as an int32 array, ordered by the communities that label propagation finds.

    The labels of the last round are the primary sort key, and those of the previous round are the secondary key.
    """
    n_nodes = outgoing.n_rows
    labels = np.arange(n_nodes, dtype=np.int32)
    votes = ThreadLocalFactory(np.zeros, n_nodes, np.uint8)
    labels_by_round = []

    def propagate_chunk(first_node: int, new_labels: np.ndarray, chunk: slice) -> None:
        _propagate_labels(first_node + chunk.start, (outgoing, incoming), labels, votes(), new_labels[chunk])

    for _ in range(N_ROUNDS):
        for phase in split_range(n_nodes, -(-n_nodes // PHASES_PER_ROUND)):
            new_labels = np.empty_like(labels[phase])
            pool.run(
                partial(propagate_chunk, phase.start, new_labels), pool.split_tasks(len(new_labels), NODES_PER_TASK)
            )
            labels[phase] = new_labels
        labels_by_round.append(labels.copy())
    return np.lexsort(labels_by_round[-2:]).astype(np.int32)
