"""Single entries of a two-step proximity, for the baseline heuristics in `evaluation/heuristics.py`.

Each entry is the intersection of two sorted neighbor lists, and its cost is roughly that of the shorter list. A walk
from the source would instead visit all neighbors of every adjacent high-degree node to compute one entry.
"""

import numpy as np

from arcvec.backends.cpu.kernels.jit import as_index, jit_helper, jit_kernel
from arcvec.graph.csr import Csr

MAX_MERGE_RATIO = 8  # Up to this length ratio, lists are merged linearly, which has no branch to mispredict.


@jit_helper
def _gallop_to_column(columns: np.ndarray, low: int, end: int, node: int) -> int:
    """Return the first index after `low` whose column is at least `node`, or `end`, by exponential search.

    Requires `columns[low] < node`.
    """
    stride = 1
    while low + stride < end and columns[as_index(low + stride)] < node:
        low += stride
        stride *= 2
    high = min(low + stride, end)
    while high - low > 1:
        middle = (low + high) >> 1
        if columns[as_index(middle)] < node:
            low = middle
        else:
            high = middle
    return high


@jit_kernel
def score_two_step_pairs(
    step: Csr, transposed: Csr, scales: np.ndarray, sources: np.ndarray, targets: np.ndarray, out: np.ndarray
) -> None:
    """Set out[i] = scales[u] · (step²)[u, v] for the i-th pair (u, v), with the same rounding as the walk kernels."""
    for pair in range(len(sources)):
        source, target = sources[pair], targets[pair]
        out_edge, out_end = step.offsets[source], step.offsets[source + 1]
        in_edge, in_end = transposed.offsets[target], transposed.offsets[target + 1]
        lengths = out_end - out_edge, in_end - in_edge
        is_unbalanced = max(lengths) > MAX_MERGE_RATIO * min(lengths)
        total = 0.0
        while out_edge < out_end and in_edge < in_end:
            successor, predecessor = step.columns[as_index(out_edge)], transposed.columns[as_index(in_edge)]
            if successor == predecessor:
                total += scales[source] * step.values[as_index(out_edge)] * transposed.values[as_index(in_edge)]
            if not is_unbalanced or successor == predecessor:
                out_edge += successor <= predecessor
                in_edge += predecessor <= successor
            elif successor < predecessor:
                out_edge = _gallop_to_column(step.columns, out_edge, out_end, predecessor)
            else:
                in_edge = _gallop_to_column(transposed.columns, in_edge, in_end, successor)
        out[pair] = total
