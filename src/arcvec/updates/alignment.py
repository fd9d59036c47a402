"""Rotation of retrained embeddings back into their previous vector space, as the last step of a full retraining.

Applying the same rotation to the source and the target matrix changes no score.
"""

import numpy as np

from arcvec.utils.chunking import split_range

MAX_SAMPLE_SIZE = 20_000  # rows that `subsample_rows` returns
ROWS_PER_CHUNK = 1 << 12  # bounds the temporary array of the in-place rotation


def subsample_rows(rows: np.ndarray) -> np.ndarray:
    """Return at most MAX_SAMPLE_SIZE evenly spaced elements of `rows`."""
    return rows[:: 1 + len(rows) // MAX_SAMPLE_SIZE]


class ProcrustesAligner:
    """Keeps a copy of a sample of `rows` of each matrix, as the reference for `align`."""

    def __init__(self, matrices: list[np.ndarray], rows: np.ndarray) -> None:
        self._rows = subsample_rows(rows)
        self._reference_vectors = [matrix[self._rows] for matrix in matrices]

    def align(self, matrices: list[np.ndarray]) -> None:
        """Rotate all `matrices` in place by the one rotation that best fits the reference (orthogonal Procrustes)."""
        pairs = zip(matrices, self._reference_vectors, strict=True)
        cross_covariance = np.sum(
            [matrix[self._rows].T @ reference for matrix, reference in pairs], axis=0, dtype=np.float64
        )
        left, _, right = np.linalg.svd(cross_covariance)
        rotation = (left @ right).astype(np.float32)
        for matrix in matrices:
            for chunk in split_range(len(matrix), ROWS_PER_CHUNK):
                matrix[chunk] = matrix[chunk] @ rotation
