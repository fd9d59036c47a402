"""Top-k selection of scored columns, shared by the walk and search kernels.

A candidate is encoded as one int64 key, with the score in the high 32 bits and the complemented column in the low
bits. A larger key has a higher score or, for equal scores, a lower column.
"""

from typing import Any

import numpy as np

from arcvec.backends.cpu.kernels.jit import jit_helper
from arcvec.backends.cpu.kernels.simd import bitcast_to_int
from arcvec.graph.csr import Csr, convert_lengths_to_offsets

NO_KEY = np.iinfo(np.int64).min  # Marks an unused element, and sorts below every key.
LOW_BITS_MASK = 0x7FFFFFFF
SCORE_SHIFT = 32
PIVOT_HASH_MULTIPLIER = 0x2545F4914F6CDD1D  # The multiplier of xorshift*.


def _to_sortable_bits(bits: Any) -> Any:
    """Map float32 bits to an integer with the same sort order, by flipping the low 31 bits of negative values.

    The mapping is its own inverse.
    """
    return bits ^ ((bits >> 31) & LOW_BITS_MASK)


_to_sortable_bits_jit = jit_helper(_to_sortable_bits)


@jit_helper
def encode_key(score: float, column: int) -> int:
    return _to_sortable_bits_jit(bitcast_to_int(score)) << SCORE_SHIFT | (LOW_BITS_MASK - column)


@jit_helper
def decode_score(key: int) -> np.float32:
    return np.int32(_to_sortable_bits_jit(key >> SCORE_SHIFT)).view(np.float32)


@jit_helper
def decode_column(key: int) -> int:
    return LOW_BITS_MASK - (key & LOW_BITS_MASK)


@jit_helper
def partition_top_k(keys: np.ndarray, count: int, k: int) -> int:
    """Move the `k` largest of the distinct `keys[:count]` to the front by quickselect, and return the k-th largest."""
    low, high = 0, count - 1
    while low < high:
        # The pivot index is a hash, because walks produce their nodes in nearly sorted order.
        key_hash = (keys[low] * PIVOT_HASH_MULTIPLIER >> 33) & LOW_BITS_MASK
        pivot_index = low + key_hash % (high - low + 1)
        pivot = keys[pivot_index]
        keys[pivot_index] = keys[high]
        split = low
        for i in range(low, high):  # Branchless, because the comparison is unpredictable.
            key = keys[np.uint64(i)]
            keys[np.uint64(i)] = keys[np.uint64(split)]
            keys[np.uint64(split)] = key
            split += key > pivot
        keys[high] = keys[split]
        keys[split] = pivot
        if split >= k - 1:
            high = split - 1
        if split <= k - 1:
            low = split + 1
    return keys[k - 1]


def select_top_k(candidates: Csr, k: int) -> Csr:
    """Return the `k` entries of each row with the highest float32 values, in descending order."""
    lengths = candidates.get_row_lengths()
    keys = np.full((candidates.n_rows, lengths.max(initial=1)), NO_KEY)
    score_bits = _to_sortable_bits(candidates.values.view(np.int32)).astype(np.int64)
    is_used = np.arange(keys.shape[1]) < lengths[:, None]
    keys[is_used] = score_bits << SCORE_SHIFT | (LOW_BITS_MASK - candidates.columns)
    return decode_top_k(keys, k)


def decode_top_k(keys: np.ndarray, k: int) -> Csr:
    """Return the columns and scores of the `k` largest keys of each row, in descending order.

    `keys` is a 2-D int64 array padded with NO_KEY, and is sorted in place.
    """
    keys.sort(axis=1)
    top_keys = keys[:, : -k - 1 : -1]
    is_used = top_keys != NO_KEY
    flat_keys = top_keys[is_used]
    columns = LOW_BITS_MASK - flat_keys.astype(np.int32)
    scores = _to_sortable_bits((flat_keys >> SCORE_SHIFT).astype(np.int32)).view(np.float32)
    return Csr(convert_lengths_to_offsets(is_used.sum(axis=1)), columns, scores)
