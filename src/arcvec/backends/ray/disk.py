"""Disk-backed arrays for the Ray driver, whose embedding matrices may be larger than its memory."""

import math
import os
import tempfile

import numpy as np

from arcvec.utils.chunking import split_range

BYTES_PER_CHUNK = 1 << 26  # The size of the chunk of rows that is permuted in memory.


def allocate_on_disk(shape: tuple[int, ...]) -> np.ndarray:
    """Return a float32 array that is memory-mapped to an anonymous temporary file."""
    with tempfile.TemporaryFile() as file:
        if hasattr(os, "posix_fallocate"):  # A full disk then raises an error now, instead of crashing a later write.
            os.posix_fallocate(file.fileno(), 0, math.prod(shape) * np.dtype(np.float32).itemsize)
        return np.asarray(np.memmap(file, np.float32, "w+", shape=shape))


def permute_rows_on_disk(matrix: np.ndarray, order: np.ndarray) -> None:
    """Move row i of `matrix` to row `order[i]`, in place.

    Scattered writes would flush each page to disk many times. Each chunk is therefore first sorted by destination, so
    that a chunk of the result reads one contiguous range of rows from each sorted chunk.
    """
    chunks = split_range(len(matrix), max(1, BYTES_PER_CHUNK // matrix[0].nbytes))
    staged, staged_indices = allocate_on_disk(matrix.shape), np.empty_like(order)
    for chunk in chunks:
        by_destination = np.argsort(order[chunk])
        staged[chunk] = matrix[chunk][by_destination]
        staged_indices[order[chunk][by_destination]] = np.arange(chunk.start, chunk.stop)
    for chunk in chunks:
        matrix[chunk] = staged[staged_indices[chunk]]
