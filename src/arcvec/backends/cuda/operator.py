"""The GPU implementation of `SeriesOperator`, which the SVD and the least-squares updates use."""

from typing import Any

import numpy as np

from arcvec.backends.cuda.device import allocate_empty, to_device, to_host
from arcvec.backends.cuda.segment_sums import multiply_sparse_dense
from arcvec.backends.series import Series, multiply_series
from arcvec.utils.chunking import split_range

ROWS_PER_CHUNK = 1 << 18  # The maximum number of rows in one dense matrix product.


class CudaOperator:
    """Multiplies a `Series` by tall PyTorch tensors. The step matrix and its transpose stay on the GPU."""

    block_width = 32
    upload = staticmethod(to_device)
    download = staticmethod(to_host)

    def __init__(self, series: Series) -> None:
        self._series = series
        self._step_matrices = [tuple(map(to_device, step)) for step in (series.step, series.step.transpose())]

    def allocate(self, rows: int, columns: int) -> Any:
        return allocate_empty(rows, columns)

    def multiply(self, block: Any, transposed: bool = False) -> Any:
        def apply_step(current: Any, scales: Any, added: Any) -> Any:
            offsets, columns, values = self._step_matrices[transposed]
            return multiply_sparse_dense(offsets, columns, values, current).addcmul_(scales[:, None], added)

        return multiply_series(self._series, block.contiguous(), transposed, apply_step, to_device).clone()

    def compute_inner_products(self, left: Any, right: Any) -> np.ndarray:
        return to_host(sum((left[chunk].T @ right[chunk]).double() for chunk in split_range(len(left), ROWS_PER_CHUNK)))

    def combine_columns(self, basis: Any, factors: np.ndarray, out: Any, add: bool = False) -> None:
        device_factors = to_device(factors.astype(np.float32))
        for chunk in split_range(len(basis), ROWS_PER_CHUNK):
            product = basis[chunk] @ device_factors
            out[chunk] = out[chunk] + product if add else product
