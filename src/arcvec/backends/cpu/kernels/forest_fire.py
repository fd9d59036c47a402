"""The kernel of the forest-fire graph generator in `evaluation/generate.py`.

Each new node links to a random earlier node. It then runs a randomized breadth-first search (the fire) from that
node along outgoing and incoming edges, and links to every node that the search visits.
"""

from typing import NamedTuple

import numpy as np

from arcvec.backends.cpu.kernels.jit import jit_helper, jit_kernel

ATTEMPTS_PER_LINK = 4  # Random draws per requested edge, because some draws select already visited nodes.
IN_LINK_CAPACITY_FACTOR = 4  # Elements of `in_sources` per edge, for a node's current and abandoned segments.
MIN_PROBABILITY = 1e-300  # Keeps the log of a probability finite.
LCG_MULTIPLIER, LCG_INCREMENT = 6364136223846793005, 1442695040888963407
RANDOM_BITS = 40  # A draw uses this many high bits of the state, which are the most random.


class ForestFireState(NamedTuple):
    """The partially generated graph: outgoing edges in CSR form, and a growable segment of in-neighbors per node."""

    offsets: np.ndarray
    targets: np.ndarray  # The out-neighbors of each node, which also serve as the queue of its search.
    in_starts: np.ndarray
    in_counts: np.ndarray
    in_sources: np.ndarray  # The in-neighbor segments. A full segment is moved to a new one of twice the capacity.
    in_end: np.ndarray  # One element: the first free index in `in_sources`.
    visited_by: np.ndarray  # By node: the last node whose search visited it.

    @classmethod
    def allocate(cls, n_nodes: int, max_edges: int) -> "ForestFireState":
        return cls(
            offsets=np.zeros(n_nodes + 1, np.int64),
            targets=np.empty(max_edges, np.int32),
            in_starts=np.zeros(n_nodes, np.int64),
            in_counts=np.zeros(n_nodes, np.int64),
            in_sources=np.empty(IN_LINK_CAPACITY_FACTOR * max_edges, np.int32),
            in_end=np.zeros(1, np.int64),
            visited_by=np.zeros(n_nodes, np.int64),
        )


@jit_helper
def _advance_lcg(rng_state: int) -> tuple[int, float]:
    """Advance Knuth's 64-bit linear congruential generator, and return the new state and a uniform value in (0, 1)."""
    rng_state = rng_state * LCG_MULTIPLIER + LCG_INCREMENT
    bits = (rng_state >> (64 - RANDOM_BITS)) & ((1 << RANDOM_BITS) - 1)
    return rng_state, (bits + 0.5) / (1 << RANDOM_BITS)


@jit_helper
def _add_in_link(forest: ForestFireState, source: int, target: int) -> None:
    in_degree, start = forest.in_counts[target], forest.in_starts[target]
    if in_degree & (in_degree - 1) == 0:  # The segment is full if `in_degree` is 0 or a power of two.
        for i in range(in_degree):
            forest.in_sources[forest.in_end[0] + i] = forest.in_sources[start + i]
        start = forest.in_starts[target] = forest.in_end[0]
        forest.in_end[0] += max(1, 2 * in_degree)
    forest.in_sources[start + in_degree] = source
    forest.in_counts[target] += 1


@jit_kernel
def add_forest_fire_nodes(
    start_node: int, end_node: int, burn_probabilities: np.ndarray, rng_state: int, forest: ForestFireState
) -> bool:
    """Add the nodes in range(start_node, end_node). Return False if their edges exceed the capacity of `forest`.

    `burn_probabilities` holds the forward and backward parameters of the geometric distribution of the number of
    neighbors to visit from each node.
    """
    offsets, targets = forest.offsets, forest.targets
    for node in range(start_node, end_node):
        head = offsets[node]
        if head == len(targets):
            return False
        rng_state, uniform = _advance_lcg(rng_state)
        targets[head] = int(uniform * node)
        end = head + 1
        forest.visited_by[targets[head]] = node
        while head < end:
            current = targets[head]
            head += 1
            for direction in range(2):
                if direction == 0:
                    neighbors = targets[offsets[current] : offsets[current + 1]]
                else:
                    neighbors = forest.in_sources[forest.in_starts[current] :][: forest.in_counts[current]]
                rng_state, uniform = _advance_lcg(rng_state)
                geometric = int(np.log(uniform) / np.log(burn_probabilities[direction] + MIN_PROBABILITY))
                n_remaining = min(len(neighbors), geometric)
                for _ in range(ATTEMPTS_PER_LINK * n_remaining):
                    rng_state, uniform = _advance_lcg(rng_state)
                    neighbor = neighbors[int(uniform * len(neighbors))]
                    if n_remaining and forest.visited_by[neighbor] != node:
                        if end == len(targets):
                            return False
                        forest.visited_by[neighbor] = node
                        targets[end] = neighbor
                        end += 1
                        n_remaining -= 1
        offsets[node + 1] = end
        for edge in range(offsets[node], end):
            _add_in_link(forest, node, targets[edge])
    return True
