"""The product of a sparse matrix and a tall dense block, which is one Horner step of `CpuOperator.multiply`."""

import numpy as np

from arcvec.backends.cpu.kernels import simd
from arcvec.backends.cpu.kernels.jit import as_index, jit_kernel
from arcvec.backends.cpu.kernels.simd import RowWidth
from arcvec.graph.csr import Csr

PREFETCH_DISTANCE = 24  # In matrix entries, each of which reads one row of the block.
ENTRIES_PER_PARTIAL_SUM = 512  # A single float32 sum over a high-degree row would lose precision.


@jit_kernel
def multiply_add(
    row_range: tuple[int, int],
    matrix: Csr,
    block: np.ndarray,
    scales: np.ndarray,
    addend: np.ndarray,
    out: np.ndarray,
    width: RowWidth,
) -> None:
    """Compute out = matrix · block + diag(scales) · addend for the rows in the half-open `row_range`.

    If `scales` has one element, it applies to all rows.
    """
    offsets, columns, values = matrix
    last_entry = len(columns) - 1
    for row in range(row_range[0], row_range[1]):
        scale = scales[as_index(min(row, len(scales) - 1))]
        result = simd.load_row(addend, row, width) * scale
        end = offsets[as_index(row + 1)]
        for chunk_start in range(offsets[as_index(row)], end, ENTRIES_PER_PARTIAL_SUM):
            partial_sum = simd.zeros(width)
            for entry in range(chunk_start, min(chunk_start + ENTRIES_PER_PARTIAL_SUM, end)):
                simd.prefetch_row(block, columns[as_index(min(entry + PREFETCH_DISTANCE, last_entry))], width)
                partial_sum = (
                    partial_sum + simd.load_row(block, columns[as_index(entry)], width) * values[as_index(entry)]
                )
            result = result + partial_sum
        simd.store_row(out, row, result)
