"""The sparse matrix types that every layer shares: int32 row and column indices, int64 offsets, float32 values."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from arcvec.utils.chunking import split_range

NO_VALUES = np.empty(0, np.float32)
MAX_SORTED_ENTRIES = 1 << 21  # up to this many entries, transposing by a sort takes less time than importing SciPy
ENTRIES_PER_CHUNK = 1 << 18  # bounds the temporary arrays of the in-place operations


def convert_lengths_to_offsets(lengths: np.ndarray) -> np.ndarray:
    """Return the int64 prefix sums of `lengths`, with a leading 0."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the concatenation of `range(start, start + length)` for each start and length."""
    offsets = convert_lengths_to_offsets(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def invert_permutation(order: np.ndarray) -> np.ndarray:
    """Return the int32 array `inverse` with `inverse[order[i]] == i`."""
    inverse = np.empty(len(order), np.int32)
    inverse[order] = np.arange(len(order), dtype=np.int32)
    return inverse


def filter_in_place(array: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Write `array[mask]` over the start of `array`, and return a view of it."""
    if mask.all():
        return array
    kept_count = 0
    for chunk in split_range(len(array), ENTRIES_PER_CHUNK):
        kept = array[chunk][mask[chunk]]
        array[kept_count : kept_count + len(kept)] = kept
        kept_count += len(kept)
    return array[:kept_count]


def encode_pair_keys(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the int64 key `row << 32 | column` of each pair. The keys sort by row and then by column."""
    keys = rows.astype(np.int64)
    keys <<= 32
    keys |= columns
    return keys


def count_true_before(offsets: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the number of true elements in `mask[:offset]` for each offset.

    Only the indices of the rarer value are listed, which avoids allocating an integer for every element.
    """
    if 2 * np.count_nonzero(mask) <= len(mask):
        return np.searchsorted(np.flatnonzero(mask), offsets)
    return offsets - np.searchsorted(np.flatnonzero(~mask), offsets)


class Csr(NamedTuple):
    """A matrix in compressed sparse row format.

    Row i has the entries `offsets[i]:offsets[i + 1]` of `columns` and `values`. Empty `values` mean that all are 1.
    """

    offsets: np.ndarray
    columns: np.ndarray
    values: np.ndarray = NO_VALUES

    @classmethod
    def create_empty(cls, n_rows: int) -> "Csr":
        return cls(np.zeros(n_rows + 1, np.int64), np.empty(0, np.int32))

    @classmethod
    def from_keys(cls, keys: np.ndarray, n_rows: int, values: np.ndarray = NO_VALUES) -> "Csr":
        """Build a matrix from sorted `keys`, as `encode_pair_keys` defines them."""
        offsets = np.searchsorted(keys, np.arange(n_rows + 1, dtype=np.int64) << 32)
        return cls(offsets, keys.astype(np.int32), values)

    @classmethod
    def from_scipy(cls, matrix: Any) -> "Csr":
        matrix = matrix.tocsr()
        if not matrix.has_canonical_format:
            matrix = matrix.copy()  # sum_duplicates works in place, and the matrix may be the user's
            matrix.sum_duplicates()
        columns, values = np.asarray(matrix.indices, np.int32), np.asarray(matrix.data, np.float32)
        return cls(matrix.indptr.astype(np.int64), columns, values)

    @classmethod
    def stack(cls, matrices: Iterable["Csr"]) -> "Csr":
        """Concatenate the rows of `matrices`."""
        offsets, columns, values = zip(cls.create_empty(0), *matrices, strict=True)
        lengths = np.concatenate([np.diff(matrix_offsets) for matrix_offsets in offsets])
        return cls(convert_lengths_to_offsets(lengths), np.concatenate(columns), np.concatenate(values))

    @property
    def n_rows(self) -> int:
        return len(self.offsets) - 1

    def get_row_lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    def get_entry_rows(self) -> np.ndarray:
        """Return the int32 row of each entry."""
        return np.repeat(np.arange(self.n_rows, dtype=np.int32), self.get_row_lengths())

    def get_indices_in_row(self) -> np.ndarray:
        """Return each entry's zero-based index within its row."""
        return np.arange(len(self.columns)) - np.repeat(self.offsets[:-1], self.get_row_lengths())

    def to_pair_keys(self) -> np.ndarray:
        return encode_pair_keys(self.get_entry_rows(), self.columns)

    def get_row(self, row: int) -> np.ndarray:
        """Return a view of the column indices of `row`."""
        return self.columns[self.offsets[row] : self.offsets[row + 1]]

    def get_weights(self) -> np.ndarray:
        """Return the value of each entry, including the implicit ones of a matrix without `values`."""
        return self.values if len(self.values) else np.ones(len(self.columns), np.float32)

    def sum_rows(self) -> np.ndarray:
        sums = self.get_row_lengths().astype(np.float64)
        if len(self.values):
            is_nonempty = sums > 0
            sums[is_nonempty] = np.add.reduceat(self.values, self.offsets[:-1][is_nonempty], dtype=np.float64)
        return sums

    def take(self, rows: np.ndarray) -> "Csr":
        """Return the matrix whose row i is `rows[i]` of this one."""
        lengths = self.offsets[rows + 1] - self.offsets[rows]
        return self._select_entries(
            convert_lengths_to_offsets(lengths), concatenate_ranges(self.offsets[rows], lengths)
        )

    def with_rows(self, rows: np.ndarray, replacements: "Csr") -> "Csr":
        """Return a copy in which `rows[i]` is replaced by row i of `replacements`."""
        stacked_rows = np.arange(self.n_rows)
        stacked_rows[rows] = self.n_rows + np.arange(len(rows))
        return Csr.stack([self, replacements]).take(stacked_rows)

    def filter_entries(self, mask: np.ndarray) -> "Csr":
        """Return a matrix with the same rows and only the entries where `mask` is true."""
        return self._select_entries(count_true_before(self.offsets, mask), mask)

    def concatenate_per_row(self, other: "Csr") -> "Csr":
        """Return the matrix in which each row's entries are followed by those of the same row of `other`."""
        offsets = self.offsets + other.offsets
        is_from_self = np.repeat(
            np.tile([True, False], self.n_rows),
            np.column_stack([self.get_row_lengths(), other.get_row_lengths()]).ravel(),
        )
        columns, values = np.empty(len(is_from_self), np.int32), np.empty(len(is_from_self), np.float32)
        for mask, matrix in (is_from_self, self), (~is_from_self, other):
            columns[mask], values[mask] = matrix.columns, matrix.get_weights()
        return Csr(offsets, columns, values)

    def _select_entries(self, offsets: np.ndarray, entries: np.ndarray) -> "Csr":
        return Csr(offsets, self.columns[entries], self.values[entries] if len(self.values) else NO_VALUES)

    def contains(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return whether each (row, column) pair is an entry. Columns must be sorted within rows."""
        return self.find_entries(rows, columns)[1]

    def find_entries(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each pair's entry index, or its insertion index if it is absent, and a mask of the pairs that exist.

        This is a vectorized binary search, so columns must be sorted within rows.
        """
        low, end = self.offsets[rows], self.offsets[rows + 1]
        high = end.copy()
        active_pairs = np.flatnonzero(low < high)
        while len(active_pairs):
            middle = (low[active_pairs] + high[active_pairs]) >> 1
            is_before = self.columns[middle] < columns[active_pairs]
            low[active_pairs[is_before]] = middle[is_before] + 1
            high[active_pairs[~is_before]] = middle[~is_before]
            active_pairs = active_pairs[low[active_pairs] < high[active_pairs]]
        is_found = low < end
        is_found[is_found] = self.columns[low[is_found]] == columns[is_found]
        return low, is_found

    def transpose(self) -> "Csr":
        """Return the transpose of a square matrix, with sorted columns in each row."""
        if len(self.values) or len(self.columns) > MAX_SORTED_ENTRIES:
            return self._from_compact_scipy(self._to_compact_scipy().T.tocsr())
        keys = encode_pair_keys(self.columns, self.get_entry_rows())
        keys.sort()
        return Csr.from_keys(keys, self.n_rows)

    def permute_and_transpose(self, order: np.ndarray) -> "Csr":
        """Return the transpose of the square matrix whose row and column i are `order[i]` of this one.

        Transposing also sorts the columns within each row.
        """
        permuted = self._to_compact_scipy()[order]
        new_rows = invert_permutation(order)
        for chunk in split_range(len(self.columns), ENTRIES_PER_CHUNK):
            permuted.indices[chunk] = new_rows[permuted.indices[chunk]]
        return self._from_compact_scipy(permuted.T.tocsr())

    def _to_compact_scipy(self) -> Any:
        """Return a square SciPy array for reordering entries. Without `values`, each entry has a one-byte dummy."""
        return self._as_scipy(self.values if len(self.values) else np.zeros(len(self.columns), bool), self.n_rows)

    def _from_compact_scipy(self, matrix: Any) -> "Csr":
        """Invert `_to_compact_scipy`, dropping any dummy values."""
        values = matrix.data if len(self.values) else NO_VALUES
        return Csr(matrix.indptr.astype(np.int64), np.asarray(matrix.indices, np.int32), values)

    def to_scipy(self, n_columns: int | None = None) -> Any:
        """Return a SciPy CSR array, square by default, which may share memory with this matrix."""
        return self._as_scipy(self.get_weights(), self.n_rows if n_columns is None else n_columns)

    def _as_scipy(self, values: np.ndarray, n_columns: int) -> Any:
        from scipy.sparse import csr_array

        # With int64 offsets, SciPy would copy the column indices to int64 too.
        offsets = self.offsets.astype(np.int32) if self.offsets[-1] < 2**31 else self.offsets
        return csr_array((values, self.columns, offsets), shape=(self.n_rows, n_columns))


class RankedLists(NamedTuple):
    """The training data of the listwise trainer, in CSR layout: for each source, targets from best to worst.

    The first `n_tied[u]` entries of source u's list are tied for the first rank. `weights` holds each entry's weight
    in the loss.
    """

    offsets: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    n_tied: np.ndarray
