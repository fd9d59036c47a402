"""Pair features and additional candidates that are derived from node attributes.

Attribute walks add a third step type to O and I: A moves to an attribute neighbor. The other features are cosines
between the target and the source or its neighbors, of their TF-IDF terms or of their attribute vectors.
"""

from copy import copy
from typing import NamedTuple

import numpy as np

from arcvec.backends.cpu.kernels import attribute_walks
from arcvec.backends.cpu.kernels.attribute_search import N_PROBES, TermSearchWorkspace, compute_term_cosines
from arcvec.backends.cpu.kernels.metapath_walks import SourceBatch
from arcvec.backends.cpu.kernels.pair_features import sum_embedding_rows, write_probe_products
from arcvec.graph.csr import Csr, convert_lengths_to_offsets
from arcvec.graph.graph import Graph
from arcvec.ranking.attributes.index import get_attribute_index, get_attribute_vectors
from arcvec.ranking.features.base import CandidatePairs, normalize_vectors
from arcvec.utils.threads import ThreadLocalFactory

# Candidates that attribute walks add per source with edges, and per cold source (one without edges).
ATTRIBUTE_CANDIDATES, COLD_CANDIDATES = 50, 200
ATTRIBUTE_MIX, TERMS_COSINE = "attribute mix", "terms cosine"
# These names are saved. "Own targets" and "own in-neighbors" are the source's out-neighbors and in-neighbors.
WALK_FEATURE_NAMES = [
    *(f"attribute {metapath}" for metapath in attribute_walks.METAPATHS if "A" in metapath),
    ATTRIBUTE_MIX,
]
TERM_FEATURE_NAMES = [TERMS_COSINE, "terms cosine with own targets", "terms cosine with own in-neighbors"]
VECTOR_FEATURE_NAMES = ["attribute cosine", "attribute cosine with own targets"]
NO_NODE_MASK = np.empty(0, np.bool_)  # an empty mask allows all nodes


class TextQuery(NamedTuple):
    """The text of an unseen node: its TF-IDF `terms` and its attribute `neighbors`, each a matrix with one row."""

    terms: Csr
    neighbors: Csr


class AttributeExtractor:
    """The `FeatureExtractor` for attributes. It also retrieves candidates, within `target_filter` if specified."""

    def __init__(self, graph: Graph, target_filter: np.ndarray | None) -> None:
        self._attribute_index, self._vectors = get_attribute_index(graph.nodes), get_attribute_vectors(graph.nodes)
        self.names = [
            *WALK_FEATURE_NAMES,
            *TERM_FEATURE_NAMES,
            *([] if self._vectors is None else VECTOR_FEATURE_NAMES),
        ]
        self._step_matrices = self._attribute_index.neighbors, Csr(*graph.outgoing[:2]), Csr(*graph.incoming[:2])
        self._allowed_mask = NO_NODE_MASK if target_filter is None else target_filter.copy()
        self._text_query = TextQuery(Csr.create_empty(1), Csr.create_empty(1))
        n_terms = len(self._attribute_index.idf)
        self._walk_workspace = ThreadLocalFactory(attribute_walks.AttributeWalkWorkspace.allocate, graph.n_nodes)
        self._search_workspace = ThreadLocalFactory(TermSearchWorkspace.allocate, graph.n_nodes, n_terms)
        self._probe_buffer = ThreadLocalFactory(np.zeros, (n_terms, N_PROBES), np.float32)

    def build_text_query(self, text: str, id_space: int) -> TextQuery:
        """Vectorize `text` and find its attribute neighbors. They are nodes of `id_space`."""
        terms = self._attribute_index.vectorize_text(text, id_space)
        return TextQuery(
            terms, self._attribute_index.find_neighbors(terms, np.array([-1], np.int32), self._search_workspace())
        )

    def with_text_query(self, text_query: TextQuery) -> "AttributeExtractor":
        """Return a shallow copy in which the unseen source node has the text of `text_query`."""
        extractor = copy(self)
        extractor._text_query = text_query
        return extractor

    def is_cold(self, source_batch: SourceBatch) -> np.ndarray:
        """Return, for each source, whether it has neither in-edges nor out-edges."""
        offsets = self._step_matrices[2].offsets
        in_degrees = offsets.take(source_batch.rows + 1, mode="clip") - offsets[source_batch.rows]
        return (source_batch.links.get_row_lengths() == 0) & (in_degrees == 0)

    def find_candidates(self, source_batch: SourceBatch) -> Csr:
        """Return, with one row per source, the new targets that have the highest attribute walk scores."""
        counts = np.where(self.is_cold(source_batch), COLD_CANDIDATES, ATTRIBUTE_CANDIDATES)
        candidates = Csr(convert_lengths_to_offsets(counts), np.empty(counts.sum(), np.int32))
        first_steps, workspace = self._get_first_steps(source_batch), self._walk_workspace()
        attribute_walks.find_attribute_candidates(
            self._step_matrices, first_steps, source_batch.rows, counts, self._allowed_mask, workspace, candidates
        )
        return Csr(candidates.offsets, candidates.columns[: candidates.offsets[-1]])

    def write_features(self, pairs: CandidatePairs, out: np.ndarray, first_column: int) -> None:
        source_batch, targets, terms = pairs.sources, Csr(*pairs.targets[:2]), self._attribute_index.terms
        _, out_neighbors, in_neighbors = first_steps = self._get_first_steps(source_batch)
        attribute_walks.write_attribute_walk_features(
            self._step_matrices, first_steps, source_batch.rows, targets, self._walk_workspace(), out, first_column
        )
        first_column += len(WALK_FEATURE_NAMES)
        source_terms = _take_source_rows(terms, source_batch, self._text_query.terms)
        compute_term_cosines(
            targets, source_terms, out_neighbors, in_neighbors, terms, self._probe_buffer(), out, first_column
        )
        if self._vectors is not None:
            source_vectors = self._vectors.take(source_batch.rows, axis=0, mode="clip")
            source_vectors[source_batch.rows >= len(self._vectors)] = 0
            probes = np.stack(
                [source_vectors, normalize_vectors(sum_embedding_rows(out_neighbors, self._vectors))], axis=1
            )
            write_probe_products(targets, probes, self._vectors, out, first_column + len(TERM_FEATURE_NAMES))

    def _get_first_steps(self, source_batch: SourceBatch) -> attribute_walks.StepMatrices:
        """Return the sources' attribute neighbors, out-neighbors and in-neighbors: the first A, O and I steps."""
        neighbors, _, incoming = self._step_matrices
        attribute_neighbors = _take_source_rows(neighbors, source_batch, self._text_query.neighbors)
        return (
            attribute_neighbors,
            Csr(*source_batch.links[:2]),
            _take_source_rows(incoming, source_batch, Csr.create_empty(1)),
        )


def _take_source_rows(matrix: Csr, source_batch: SourceBatch, unseen_row: Csr) -> Csr:
    """Return the sources' rows of `matrix`, or `unseen_row` for an unseen node, which is always alone in its batch."""
    is_unseen = len(source_batch.rows) == 1 and source_batch.rows[0] >= matrix.n_rows
    return unseen_row if is_unseen else matrix.take(source_batch.rows)
