"""The memory layout of embedding matrices and training batches, which all backends share."""

from typing import NamedTuple

import numpy as np

BLOCK_SIZE = 128  # The number of sources that share one set of negative samples.
LANES = 16  # Embedding rows and sample sets are padded to a multiple of this many elements, the SIMD width.
MASKED_LOG_WEIGHT = np.float32(-1e30)  # The log weight of a sample that is excluded from the loss.
EXP_FLOOR = -70.0  # The minimum exponent. It keeps every sum of exponentials positive and its reciprocal finite.
N_MOMENTS = 3  # The number of RMSprop state values per row.
EPSILON = np.float32(1e-16)  # Added to RMSprop's mean square to avoid division by zero.
QUANTIZATION_STEP, INT16_MAX = 2.0**-11, 2**15 - 1  # An int16 embedding value is a multiple of this step, up to ±16.

# The first rows of a relational walk's weight table. See `relation_walks`.
N_OCTAVES = 12  # A count's octave is its bit length, up to N_OCTAVES - 1.
OUTPUT_ROW = 0  # The weight of each step's lanes in the mix.
IMPORTANCE_ROW = 1  # An upper bound on what each step's lanes contribute to the mix, by which the budget is spent.
# By octave: factors for the size of the group that a step follows, and for the reached node's degree in the query
# relation and in all relations.
GROUP_SIZE_ROW, RELATION_DEGREE_ROW, TOTAL_DEGREE_ROW, FIRST_STEP_TYPE_ROW = (2 + i * N_OCTAVES for i in range(4))


def pad_to_lanes(count: int) -> int:
    """Round `count` up to a multiple of `LANES`."""
    return -(-count // LANES) * LANES


def dequantize_rows(rows: np.ndarray) -> np.ndarray:
    """Convert int16 `rows` to float32. Return rows of any other dtype unchanged."""
    return rows * np.float32(QUANTIZATION_STEP) if rows.dtype == np.int16 else rows


def to_bfloat16_bits(values: np.ndarray) -> np.ndarray:
    """Round `values` to bfloat16, which has float32's range and 8 bits of precision. Return the bits as uint16."""
    return ((values.astype(np.float32, copy=False).view(np.uint32) + 0x8000) >> 16).astype(np.uint16)


class SampledBatch(NamedTuple):
    """The sources of one training step, with one set of negative samples per block of `BLOCK_SIZE` sources."""

    sources: np.ndarray  # Row indices in ascending order.
    samples: np.ndarray  # int32, shape (n_blocks, n_samples). Each row is sorted.
    log_weights: np.ndarray  # Same shape: the log of the number of nodes that each sample represents.
