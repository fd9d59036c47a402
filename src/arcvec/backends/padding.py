"""Padding of embeddings to the width that the kernels read."""

import numpy as np

from arcvec.backends.constants import pad_to_lanes


def pad_columns(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` as a contiguous array whose last axis is zero-padded to a multiple of the SIMD width."""
    padding = pad_to_lanes(vectors.shape[-1]) - vectors.shape[-1]
    return np.pad(vectors, [(0, 0)] * (vectors.ndim - 1) + [(0, padding)]) if padding else np.ascontiguousarray(vectors)
