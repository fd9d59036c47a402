"""Restricts a two-sided graph's proximity matrix to its source-to-target block, which is all that HOPE factorizes."""

from typing import Any

import numpy as np

from arcvec.backends.interface import SeriesOperator
from arcvec.graph.domain import Domain


class SubmatrixOperator:
    """A `SeriesOperator` for S[sources][:, targets], or for its transpose if that has more rows.

    A solver's basis has one row per matrix column, so the smaller side is used for the columns.
    """

    def __init__(self, full_operator: SeriesOperator, domain: Domain) -> None:
        sources, targets = np.flatnonzero(domain.source_mask), np.flatnonzero(domain.target_mask)
        self._is_transposed = len(sources) < len(targets)
        self.rows, self.columns = (targets, sources) if self._is_transposed else (sources, targets)
        self.shape = len(self.rows), len(self.columns)
        self.block_width = full_operator.block_width
        self._full_operator = full_operator
        self._device_indices = full_operator.upload(self.rows), full_operator.upload(self.columns)
        self._scatter_buffer = full_operator.allocate(sum(self.shape), self.block_width)

    def multiply(self, block: Any, transposed: bool = False) -> Any:
        output_rows, input_rows = self._device_indices[::-1] if transposed else self._device_indices
        full_block = self._scatter_buffer[:, : block.shape[1]]
        full_block[input_rows] = block
        full_block[output_rows] = 0
        return self._full_operator.multiply(full_block, transposed != self._is_transposed)[output_rows]

    def upload(self, array: np.ndarray) -> Any:
        return self._full_operator.upload(array)

    def download(self, array: Any) -> np.ndarray:
        return self._full_operator.download(array)

    def allocate(self, rows: int, columns: int) -> Any:
        return self._full_operator.allocate(rows, columns)

    def compute_inner_products(self, left: Any, right: Any) -> np.ndarray:
        return self._full_operator.compute_inner_products(left, right)

    def combine_columns(self, basis: Any, factors: np.ndarray, out: Any, add: bool = False) -> None:
        self._full_operator.combine_columns(basis, factors, out, add)

    def merge_factors(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return one float32 matrix indexed by graph row, with `left` at `self.rows` and `right` at `self.columns`."""
        embeddings = np.empty((sum(self.shape), left.shape[1]), np.float32)
        embeddings[self.rows], embeddings[self.columns] = left, right
        return embeddings
