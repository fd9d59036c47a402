"""The edge budget that bounds the cost of one step in `series_walks` and `metapath_walks`.

High-degree nodes make an exact row cost O(edges). Under a budget, a step expands the frontier nodes in descending
order of the weight that they push to each neighbor, until their edges exceed the budget. A histogram over
logarithmic weight buckets approximates that order.
"""

import numpy as np

from arcvec.backends.cpu.kernels.jit import as_index, jit_helper
from arcvec.backends.cpu.kernels.simd import bitcast_to_int

BUCKET_SHIFT = 21  # Keeps the exponent and the top two mantissa bits of a float32.
N_BUCKETS, BUCKETS_PER_CHUNK = 1024, 32
UNLIMITED_BUDGET = 2**62


@jit_helper
def get_weight_bucket(weight: float) -> int:
    """Return the histogram bucket of a non-negative `weight`. There are four buckets per power of two."""
    return (bitcast_to_int(weight) >> BUCKET_SHIFT) & (N_BUCKETS - 1)


@jit_helper
def find_cutoff_bucket(edges_by_bucket: np.ndarray, budget: int) -> tuple[int, int]:
    """Return the highest bucket whose edges exceed the remaining `budget`, and the budget that remains for it.

    Buckets consume the budget from the highest down. The bucket is -1 if all edges fit. Zeroes `edges_by_bucket`.
    """
    cutoff, end = -1, N_BUCKETS
    while end > 0:  # Most buckets are empty, so consume whole chunks of buckets while they fit.
        edge_count = 0
        for bucket in range(end - BUCKETS_PER_CHUNK, end):
            edge_count += edges_by_bucket[as_index(bucket)]
        if edge_count > budget:
            break
        budget -= edge_count
        end -= BUCKETS_PER_CHUNK
    for bucket in range(end - 1, -1, -1):
        edge_count = edges_by_bucket[as_index(bucket)]
        if edge_count > budget:
            cutoff = bucket
            break
        budget -= edge_count
    for bucket in range(N_BUCKETS):
        edges_by_bucket[bucket] = 0
    return cutoff, budget
