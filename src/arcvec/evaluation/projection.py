"""Projection of embeddings to two dimensions, for the node maps of the report and the server."""

import numpy as np
from sklearn.manifold import TSNE
from sklearn.preprocessing import minmax_scale

from arcvec.model.model import Model

# t-SNE's perplexity (the effective number of neighbors) for large inputs, and its maximum number of iterations.
MAX_PERPLEXITY, TSNE_ITERATIONS = 30, 500


def concatenate_embeddings(model: Model, rows: np.ndarray) -> np.ndarray:
    """Return the source and target vectors of `rows`, concatenated per row and without any offset column."""
    return np.hstack([matrix[rows, model.trained_columns] for matrix in (model.source, model.target)])


def project_to_2d(vectors: np.ndarray, seed: int) -> np.ndarray:
    """Return (n, 2) coordinates in the unit square, by t-SNE on the cosine distances of the centered `vectors`."""
    centered = vectors - vectors.mean(axis=0)
    if not centered.any():  # t-SNE divides by the standard deviation, which would be 0.
        return np.full((len(vectors), 2), 0.5)
    perplexity = min(MAX_PERPLEXITY, (len(vectors) - 1) / 3)  # t-SNE uses 3 · perplexity neighbors.
    tsne = TSNE(perplexity=perplexity, metric="cosine", max_iter=TSNE_ITERATIONS, random_state=seed)
    return minmax_scale(tsne.fit_transform(centered))
