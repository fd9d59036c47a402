"""The CPU implementation of `SeriesOperator`, which the SVD and least-squares trainers use.

It multiplies a `Series` by tall dense blocks with Horner's rule, so the proximity matrix is never formed.
"""

from itertools import pairwise

import numpy as np

from arcvec.backends.constants import LANES, pad_to_lanes
from arcvec.backends.cpu.kernels import simd
from arcvec.backends.cpu.kernels.sparse_products import multiply_add
from arcvec.backends.series import Series, multiply_series
from arcvec.graph.csr import Csr
from arcvec.utils.chunking import split_range
from arcvec.utils.memory import allocate_aligned
from arcvec.utils.threads import ThreadPool

DENSE_ROWS_PER_TASK = 2048  # Independent of the thread count, so that floating-point sums are too.
MAX_DENSE_TASKS = 256  # Tasks per inner product; each task stores a partial sum.
MIN_TASK_SIZE = 40_000  # In entries plus rows; smaller sparse products are faster on one thread.
MAX_TASK_SIZE = 1 << 22  # In entries plus rows; bounds the latency of Ctrl-C.
TASKS_PER_THREAD = 2


class CpuOperator:
    """Multithreaded products on NumPy arrays. `SeriesOperator` documents the public methods."""

    block_width = LANES

    def __init__(self, series: Series, pool: ThreadPool) -> None:
        self._series, self._pool = series, pool
        self._step_matrices = series.step, series.step.transpose()
        self._row_ranges = [self._split_balanced_ranges(step) for step in self._step_matrices]
        self._buffers: list[np.ndarray] = []

    def _split_balanced_ranges(self, step: Csr) -> list[tuple[int, int]]:
        """Split the rows of `step` into (start, stop) ranges of similar cost, measured in entries plus rows."""
        cumulative_cost = step.offsets + np.arange(step.n_rows + 1)
        total_cost = int(cumulative_cost[-1])
        parallel_task_count = min(total_cost // MIN_TASK_SIZE, TASKS_PER_THREAD * self._pool.thread_count)
        task_count = max(1, parallel_task_count, total_cost // MAX_TASK_SIZE)
        bounds = np.searchsorted(cumulative_cost, np.linspace(0, total_cost, task_count + 1)).tolist()
        return list(pairwise(bounds))

    def upload(self, array: np.ndarray) -> np.ndarray:
        return array

    def download(self, array: np.ndarray) -> np.ndarray:
        return array

    def allocate(self, rows: int, columns: int) -> np.ndarray:
        return allocate_aligned(rows, columns)

    def multiply(self, block: np.ndarray, transposed: bool = False) -> np.ndarray:
        n_rows, n_columns = block.shape
        width = pad_to_lanes(n_columns)
        if not self._buffers or self._buffers[0].shape[1] != width:
            self._buffers = [allocate_aligned(n_rows, width) for _ in range(3)]
        padded_block, first_buffer, second_buffer = self._buffers
        padded_block[:, :n_columns] = block
        step, row_ranges = self._step_matrices[transposed], self._row_ranges[transposed]
        simd_width = simd.encode_width(width)

        def apply_step(current: np.ndarray, scales: np.ndarray, addend: np.ndarray) -> np.ndarray:
            out = second_buffer if current is first_buffer else first_buffer
            self._pool.run(
                lambda row_range: multiply_add(row_range, step, current, scales, addend, out, simd_width), row_ranges
            )
            return out

        return multiply_series(self._series, padded_block, transposed, apply_step, self.upload)[:, :n_columns].copy()

    def compute_inner_products(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        rows_per_task = DENSE_ROWS_PER_TASK * (1 + len(left) // (MAX_DENSE_TASKS * DENSE_ROWS_PER_TASK))
        chunks = split_range(len(left), rows_per_task)
        products = np.empty((len(chunks), left.shape[1], right.shape[1]), np.float32)
        self._pool.run(lambda i: np.matmul(left[chunks[i]].T, right[chunks[i]], out=products[i]), range(len(chunks)))
        return products.sum(axis=0, dtype=np.float64)

    def combine_columns(self, basis: np.ndarray, factors: np.ndarray, out: np.ndarray, add: bool = False) -> None:
        factors = np.ascontiguousarray(factors, np.float32)

        def combine_chunk(chunk: slice) -> None:
            if add:
                out[chunk] += basis[chunk] @ factors
            else:
                out[chunk] = basis[chunk] @ factors

        self._pool.run(combine_chunk, split_range(len(basis), DENSE_ROWS_PER_TASK))
