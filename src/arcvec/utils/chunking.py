"""Splits ranges and arrays of rows into chunks, for parallel tasks and to bound temporary memory."""

import numpy as np

ROWS_PER_TASK = 512  # The default number of rows in one parallel task.


def split_range(count: int, chunk_size: int) -> list[slice]:
    """Return consecutive slices of at most `chunk_size` elements that cover `range(count)`."""
    return [slice(start, min(start + chunk_size, count)) for start in range(0, count, chunk_size)]


def split_rows(rows: np.ndarray, chunk_size: int = ROWS_PER_TASK) -> list[np.ndarray]:
    return [rows[chunk] for chunk in split_range(len(rows), chunk_size)]


def group_indices(keys: np.ndarray) -> list[np.ndarray]:
    """Return the ascending indices of each distinct value of `keys`, in ascending order of the values."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []
