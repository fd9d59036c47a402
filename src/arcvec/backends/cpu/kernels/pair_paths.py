"""Counts of the paths of one and two steps between given pairs, by relation, for the relation classifier."""

from typing import NamedTuple

import numpy as np

from arcvec.backends.cpu.kernels.jit import jit_helper, jit_kernel

# The counts of one pair and one relation r. For each of the four combinations of directions, four columns count the
# two-step paths: all, those whose first edge has r, those whose second edge has r, and those in which both have it.
# The last two count the edges from the target to the source: all, and those with r.
REVERSE_COLUMN, PATH_COUNT_WIDTH = 16, 18


class NeighborLists(NamedTuple):
    """Each node's edges in both directions, sorted by neighbor. Node u has the entries `offsets[u]:offsets[u + 1]`."""

    offsets: np.ndarray
    neighbors: np.ndarray
    directed_relations: np.ndarray  # 2 · relation for an out-edge, and 2 · relation + 1 for an in-edge.


@jit_helper
def _find_first_entry(neighbors: np.ndarray, start: int, end: int, node: int) -> int:
    """Return the first index from `start` to `end` whose neighbor is not below `node`."""
    while start < end:
        middle = (start + end) >> 1
        start, end = (middle + 1, end) if neighbors[middle] < node else (start, middle)
    return start


@jit_kernel
def count_pair_paths(
    lists: NeighborLists,
    sources: np.ndarray,
    targets: np.ndarray,
    relations: np.ndarray,
    indices: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to `out[i, j]` the counts of pair i for the relation `relations[i, j]`.

    `indices` is a scratch array that is -1 for every relation. The time per pair grows with its lower degree.
    """
    offsets, neighbors, directed = lists
    for pair in range(len(sources)):
        source, target, counts = sources[pair], targets[pair], out[pair]
        for index in range(relations.shape[1]):
            indices[relations[pair, index]] = index
        is_swapped = offsets[source + 1] - offsets[source] > offsets[target + 1] - offsets[target]
        scanned, searched = (target, source) if is_swapped else (source, target)
        match, end = offsets[searched], offsets[searched + 1]
        for entry in range(offsets[scanned], offsets[scanned + 1]):
            if neighbors[entry] == searched and directed[entry] & 1 != is_swapped:
                counts[0, REVERSE_COLUMN] += 1
                if indices[directed[entry] >> 1] >= 0:
                    counts[indices[directed[entry] >> 1], REVERSE_COLUMN + 1] += 1
            match = _find_first_entry(neighbors, match, end, neighbors[entry])
            for other in range(match, end):
                if neighbors[other] != neighbors[entry]:
                    break
                first, second = (directed[other], directed[entry]) if is_swapped else (directed[entry], directed[other])
                column = 4 * (2 * (first & 1) + (second & 1))
                first_index, second_index = indices[first >> 1], indices[second >> 1]
                counts[0, column] += 1
                if first_index >= 0:
                    counts[first_index, column + 1] += 1
                    counts[first_index, column + 3] += first_index == second_index
                if second_index >= 0:
                    counts[second_index, column + 2] += 1
        for index in range(relations.shape[1]):
            indices[relations[pair, index]] = -1
            for column in range(0, PATH_COUNT_WIDTH, 4):
                counts[index, column] = counts[0, column]
