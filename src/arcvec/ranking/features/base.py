"""The feature extractor protocol, and the assembly of several extractors' columns into the MLP's input matrix."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from arcvec.backends.constants import LANES, pad_to_lanes
from arcvec.backends.cpu.kernels.metapath_walks import SourceBatch
from arcvec.graph.csr import Csr


class CandidatePairs(NamedTuple):
    """A batch of (source, target) pairs, as the walker returns them."""

    sources: SourceBatch
    targets: Csr  # row i lists the targets of source i; each entry is one pair
    # float32 of shape (n_pairs, n_channels · 16): per channel (edge weighting), a column for each of `LANE_METAPATHS`
    walk_scores: np.ndarray
    source_vectors: np.ndarray | None = None  # one embedding per source, if the sources are not in the graph


class FeatureExtractor(Protocol):
    """Computes a group of named features for each pair."""

    @property
    def names(self) -> Sequence[str]: ...

    def write_features(self, pairs: CandidatePairs, out: np.ndarray, first_column: int) -> None:
        """Write one column of `out` per name, starting at `first_column`. `out` has one row per pair."""


def get_feature_names(extractors: Sequence[FeatureExtractor]) -> list[str]:
    return [name for extractor in extractors for name in extractor.names]


def count_feature_columns(extractors: Sequence[FeatureExtractor]) -> int:
    """Return the feature matrix's width: the feature count plus a column for the bias, padded to `LANES`."""
    return pad_to_lanes(len(get_feature_names(extractors)) + 1)


def extract_features(extractors: Sequence[FeatureExtractor], pairs: CandidatePairs) -> np.ndarray:
    """Return a float32 matrix with one row per pair: the features of `extractors` in order, then zero padding."""
    out = np.empty((len(pairs.walk_scores), count_feature_columns(extractors)), np.float32)
    out[:, -LANES:] = 0  # This covers the bias column and the padding. The extractors overwrite the rest.
    first_column = 0
    for extractor in extractors:
        extractor.write_features(pairs, out, first_column)
        first_column += len(extractor.names)
    return out


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scale `vectors` to unit L2 norm along the last axis. Zero vectors stay zero."""
    return vectors / compute_vector_norms(vectors)[..., None]


def compute_vector_norms(vectors: np.ndarray) -> np.ndarray:
    """Return the L2 norms along the last axis, floored at 1e-12 so that they are safe to divide by."""
    return np.maximum(np.sqrt(np.square(vectors).sum(axis=-1)), np.float32(1e-12))
