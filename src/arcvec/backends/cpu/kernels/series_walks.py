"""The kernels of `SeriesEvaluator`, which compute rows of a `Series` by pushing weight from the source along edges.

`budget` bounds the edges that each step after the first traverses; see `frontier.py`.
"""

from typing import NamedTuple

import numpy as np

from arcvec.backends.cpu.kernels.frontier import N_BUCKETS, find_cutoff_bucket, get_weight_bucket
from arcvec.backends.cpu.kernels.jit import as_index, jit_helper, jit_kernel
from arcvec.backends.cpu.kernels.top_k import NO_KEY, encode_key, partition_top_k
from arcvec.backends.series import Series
from arcvec.graph.csr import Csr

MIN_REACHED_WEIGHT = np.float32(1e-37)  # A reached node never has weight 0, which marks unreached nodes.


class SeriesWorkspace(NamedTuple):
    """Per-thread buffers. The arrays that are indexed by node are all zero between rows."""

    pushed_weights: np.ndarray  # By node, for the current step; float64 because high-degree nodes sum many terms.
    sums: np.ndarray  # By node: the partial sum of the current row.
    reached: np.ndarray  # The nodes that have been added to `sums`.
    frontier: np.ndarray
    frontier_weights: np.ndarray  # Parallel to `frontier`.
    next_frontier: np.ndarray
    edges_by_bucket: np.ndarray
    keys: np.ndarray

    @classmethod
    def allocate(cls, n_nodes: int) -> "SeriesWorkspace":
        dtypes = np.float64, np.float32, np.int32, np.int32, np.float32, np.int32
        pushed_weights, sums, reached, frontier, frontier_weights, next_frontier = (
            np.zeros(n_nodes + 1, dtype) for dtype in dtypes
        )
        edges_by_bucket, keys = np.zeros(N_BUCKETS, np.int64), np.empty(n_nodes + 1, np.int64)
        return cls(pushed_weights, sums, reached, frontier, frontier_weights, next_frontier, edges_by_bucket, keys)


@jit_helper
def _push_frontier(step: Csr, frontier_size: int, budget: int, workspace: SeriesWorkspace) -> int:
    """Replace the frontier by its product with `step`, traversing at most `budget` edges, and return its new size."""
    offsets, columns, values = step
    cutoff, cutoff_budget = -1, 0
    if budget < len(columns):
        for i in range(frontier_size):
            start, end = offsets[as_index(workspace.frontier[i])], offsets[as_index(workspace.frontier[i] + 1)]
            if end > start:
                workspace.edges_by_bucket[
                    get_weight_bucket(workspace.frontier_weights[i] * values[as_index(start)])
                ] += end - start
        cutoff, cutoff_budget = find_cutoff_bucket(workspace.edges_by_bucket, budget)
    pushed_weights, next_frontier = workspace.pushed_weights, workspace.next_frontier
    next_size = 0
    for i in range(frontier_size):
        start, end = offsets[as_index(workspace.frontier[i])], offsets[as_index(workspace.frontier[i] + 1)]
        weight = workspace.frontier_weights[i]
        if cutoff >= 0 and end > start:
            bucket = get_weight_bucket(weight * values[as_index(start)])
            if bucket < cutoff or (bucket == cutoff and end - start > cutoff_budget):
                continue
            cutoff_budget -= (end - start) * (bucket == cutoff)
        for edge in range(start, end):
            node = np.uint32(columns[as_index(edge)])
            previous = pushed_weights[node]
            next_frontier[as_index(next_size)] = node
            next_size += previous == 0
            pushed_weights[node] = max(previous + weight * values[as_index(edge)], MIN_REACHED_WEIGHT)
    for i in range(next_size):
        node = np.uint32(next_frontier[i])
        workspace.frontier[i], workspace.frontier_weights[i], pushed_weights[node] = node, pushed_weights[node], 0
    return next_size


@jit_helper
def _sum_from_power(
    series: Series, first_power: int, frontier_size: int, budget: int, workspace: SeriesWorkspace
) -> int:
    """Add the series terms from `first_power` on to `workspace.sums`, and return the number of nodes reached.

    The frontier must hold the source's weights after `first_power` steps.
    """
    n_reached = 0
    for power in range(first_power, len(series.coefficients)):
        if power > first_power:
            frontier_size = _push_frontier(
                series.step, frontier_size, budget if power > 1 else len(series.step.columns), workspace
            )
        if frontier_size == 0:
            break
        if series.coefficients[power] == 0:
            continue
        for i in range(frontier_size):
            node = np.uint32(workspace.frontier[i])
            term = series.coefficients[power] * workspace.frontier_weights[i]
            if power < len(series.column_scales):
                term *= series.column_scales[power, node]
            previous = workspace.sums[node]
            workspace.reached[as_index(n_reached)] = node
            n_reached += previous == 0
            workspace.sums[node] = max(previous + term, MIN_REACHED_WEIGHT)
    return n_reached


@jit_helper
def _sum_row(series: Series, source: int, budget: int, workspace: SeriesWorkspace) -> int:
    """Compute row `source` of `series` in `workspace.sums`, and return the number of nodes reached."""
    workspace.frontier[0] = source
    workspace.frontier_weights[0] = series.row_scale[source] if len(series.row_scale) else np.float32(1)
    n_reached = _sum_from_power(series, 0, 1, budget, workspace)
    if series.unit_diagonal:
        workspace.sums[source] = 1
    masked = series.masked
    if len(masked.columns):
        for entry in range(masked.offsets[source], masked.offsets[source + 1]):
            workspace.sums[masked.columns[entry]] = 0
    return n_reached


@jit_kernel
def find_series_top_k(
    series: Series,
    sources: np.ndarray,
    is_allowed: np.ndarray,
    budget: int,
    workspace: SeriesWorkspace,
    top_keys: np.ndarray,
) -> None:
    """Fill row i of `top_keys` with the keys of the highest positive entries in row `sources[i]` of `series`.

    The source and the nodes that are false in `is_allowed` are excluded. The keys are unsorted and padded with NO_KEY.
    """
    k, keys = top_keys.shape[1], workspace.keys
    for row in range(len(sources)):
        n_reached = _sum_row(series, sources[row], budget, workspace)
        workspace.sums[sources[row]] = 0
        n_kept, threshold = 0, encode_key(np.float32(0), np.int32(0))
        for i in range(n_reached):
            node = workspace.reached[i]
            key = encode_key(workspace.sums[np.uint32(node)], node)
            workspace.sums[np.uint32(node)] = 0
            keys[as_index(n_kept)] = key
            n_kept += (key > threshold) & is_allowed[np.uint32(node)]
            if n_kept == 3 * k or (i == n_reached - 1 and n_kept > k):
                threshold, n_kept = partition_top_k(keys, n_kept, k), k
        for i in range(k):
            top_keys[row, i] = keys[i] if i < n_kept else NO_KEY


@jit_kernel
def sum_after_first_step(series: Series, frontier_size: int, budget: int, workspace: SeriesWorkspace) -> int:
    """Compute a row in `workspace.sums` from a frontier that holds its first step.

    Returns the number of nodes in `workspace.reached`. The caller must zero their sums.
    """
    return _sum_from_power(series, 1, frontier_size, budget, workspace)


@jit_kernel
def compute_series_entries(
    series: Series, sources: np.ndarray, budget: int, workspace: SeriesWorkspace, requested: Csr
) -> None:
    """Fill `requested.values`. Row i of `requested` lists the columns to read from row `sources[i]` of `series`."""
    for row in range(len(sources)):
        n_reached = _sum_row(series, sources[row], budget, workspace)
        for entry in range(requested.offsets[row], requested.offsets[row + 1]):
            requested.values[entry] = workspace.sums[requested.columns[entry]]
        for i in range(n_reached):
            workspace.sums[workspace.reached[i]] = 0


@jit_kernel
def compute_power_diagonal(
    step: Csr, transposed: Csr, power: int, nodes: np.ndarray, budget: int, workspace: SeriesWorkspace, out: np.ndarray
) -> None:
    """Set `out[i]` to (step^power)[v, v] for v = `nodes[i]`.

    This is the dot product of row v of step^(power // 2) and column v of the remaining power.
    """
    for row in range(len(nodes)):
        n_reached, product = 0, 0.0
        for half in range(2):
            workspace.frontier[0], workspace.frontier_weights[0], frontier_size = nodes[row], 1, 1
            for step_index in range((power + half) // 2):
                frontier_size = _push_frontier(
                    transposed if half else step, frontier_size, budget if step_index else len(step.columns), workspace
                )
            for i in range(frontier_size):
                if half:
                    product += workspace.sums[workspace.frontier[i]] * workspace.frontier_weights[i]
                else:
                    workspace.reached[i], workspace.sums[workspace.frontier[i]], n_reached = (
                        workspace.frontier[i],
                        workspace.frontier_weights[i],
                        frontier_size,
                    )
        for i in range(n_reached):
            workspace.sums[workspace.reached[i]] = 0
        out[row] = product
