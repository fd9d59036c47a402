"""Pair features that are derived from the default method's trained embeddings. Only the ranker uses them."""

import numpy as np

from arcvec.backends.cpu.kernels.simd import encode_width
from arcvec.backends.cpu.kernels.vector_features import TargetFeatureCache, fill_target_cache, write_embedding_features
from arcvec.backends.padding import pad_columns
from arcvec.graph.graph import Graph
from arcvec.ranking.features.base import CandidatePairs
from arcvec.ranking.features.walks import REACHED_COLUMN
from arcvec.ranking.offset import recover_log_partitions
from arcvec.utils.memory import allocate_aligned

RELATIVE_PRODUCT, UNREACHED_PRODUCT = "product less level", "product less level, unreached"


class EmbeddingExtractor:
    """The `FeatureExtractor` for the embedding matrices `source` and `target`.

    The last column of both matrices is the offset (see `arcvec.ranking.offset`), which all products exclude.
    For a pair (u, v), the features are, in the order of `names`:

    1. source[u] · target[v].
    2. The cosine of target[v] with the mean target embedding of u's out-neighbors.
    3. The cosine of source[u] with the mean source embedding of v's in-neighbors.
    4. The cosine of source[u] with target[v].
    5. The dot product minus u's log partition.
    6. The same if no walk reaches v, and otherwise 0.
    """

    names = (
        "product",
        "cosine with own targets",
        "cosine with its in-neighbors",
        "cosine",
        RELATIVE_PRODUCT,
        UNREACHED_PRODUCT,
    )

    def __init__(self, graph: Graph, source: np.ndarray, target: np.ndarray) -> None:
        self._incoming, self._offset_column = graph.incoming, source.shape[1] - 1
        self._source = pad_columns(source)
        target_embeddings = self._source if target is source else pad_columns(target)
        cache_indices = np.arange(len(target_embeddings), dtype=np.int32)
        in_neighbor_means = allocate_aligned(*target_embeddings.shape, dtype=np.int16)
        self._targets = TargetFeatureCache(
            target_embeddings, cache_indices, in_neighbor_means, np.zeros(len(target_embeddings), np.float32)
        )
        self._mask = (np.arange(target_embeddings.shape[1]) < self._offset_column).astype(np.float32)
        self._width = encode_width(target_embeddings.shape[1])

    def restrict_targets(self, targets: np.ndarray) -> None:
        """Declare, before any call to `write_features`, that only `targets` will occur.

        Their cached in-neighbor means are then contiguous, and take less memory.
        """
        is_expected = np.zeros(len(self._targets.cache_indices), bool)
        is_expected[targets] = True
        self._targets.cache_indices[is_expected] = np.arange(np.count_nonzero(is_expected))

    def write_features(self, pairs: CandidatePairs, out: np.ndarray, first_column: int) -> None:
        links = pairs.sources.links
        source_embeddings = (
            self._source[pairs.sources.rows] if pairs.source_vectors is None else pad_columns(pairs.source_vectors)
        )
        log_partitions = recover_log_partitions(source_embeddings[:, self._offset_column], links.get_row_lengths())
        self._cache_target_statistics(pairs.targets.columns)
        columns = first_column, REACHED_COLUMN
        write_embedding_features(
            pairs.targets,
            links,
            source_embeddings,
            log_partitions,
            self._targets,
            self._mask,
            columns,
            out,
            self._width,
        )

    def _cache_target_statistics(self, rows: np.ndarray) -> None:
        """Cache the in-neighbor mean and the norm of each target in `rows` that is not cached yet.

        This needs no lock: threads that process the same target write identical values, and the norm, which marks the
        target as cached, is written last.
        """
        if len(rows := rows[self._targets.norms.take(rows) == 0]):
            rows.sort()
            rows = rows[np.diff(rows, prepend=-1) > 0]
            norms = np.empty(len(rows), np.float32)
            fill_target_cache(rows, self._incoming, self._source, self._targets, self._mask, norms, self._width)
            self._targets.norms[rows] = norms
