"""The attribute index: each node's TF-IDF vector, and its attribute neighbors (the nodes of highest cosine).

An inverted index with a bounded search per node finds all neighbors in linear time. The attribute features read the
result, and the model file stores it.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from arcvec.backends.interface import Backend
from arcvec.graph.csr import Csr, convert_lengths_to_offsets, encode_pair_keys
from arcvec.graph.graph import Graph
from arcvec.graph.nodes import Nodes
from arcvec.ranking.attributes.terms import build_attribute_vectors, count_terms, count_words, move_to_id_space
from arcvec.ranking.attributes.tokenizers import DEFAULT_TOKENIZER, Tokenizer
from arcvec.utils.chunking import split_range
from arcvec.utils.threads import ThreadLocalFactory, limit_blas_threads

if TYPE_CHECKING:
    from arcvec.backends.cpu.kernels.attribute_search import TermSearchWorkspace

# Maximum attribute neighbors per node.
NEIGHBOR_COUNT = 20
# Nodes with a lower cosine are not attribute neighbors.
MIN_COSINE = 0.02
# The search budget, in postings read per node, is TOTAL_BUDGET / n_nodes within these bounds. Small node tables can
# afford an exact search.
MIN_BUDGET, MAX_BUDGET, TOTAL_BUDGET = 1_000, 40_000, 10**8
# Maximum length of one term's posting list, as a fraction of the search budget.
MAX_TERM_FRACTION = 1 / 4
NODES_PER_TASK = 512


class AttributeIndex(NamedTuple):
    """An inverted index of the nodes' terms. The field names are keys in the model file.

    Term ids are in order of ascending document frequency.
    """

    hashes: np.ndarray  # the sorted hashes of all terms
    term_ids: np.ndarray  # the term id of each hash
    idf: np.ndarray  # by term id: the inverse document frequency
    terms: Csr  # by node: its TF-IDF weights, with unit L2 norm
    postings: Csr  # by term id: the nodes in which its weight is highest, in descending order
    neighbors: Csr  # by node: its attribute neighbors with their cosines, in descending order
    tokenizer: Tokenizer = DEFAULT_TOKENIZER

    @property
    def has_neighbors(self) -> np.ndarray:
        """A mask of the nodes that have at least one attribute neighbor."""
        return self.neighbors.get_row_lengths() > 0

    def vectorize_text(self, text: str, id_space: int) -> Csr:
        """Return the TF-IDF vector of `text` as one row, without the words that no node has.

        Each id space has its own terms, and `id_space` selects them.
        """
        counts = count_words([text], self.tokenizer)
        counts = counts._replace(columns=move_to_id_space(counts.columns, id_space))
        hash_indices = np.searchsorted(self.hashes, counts.columns)
        is_known = hash_indices < len(self.hashes)
        is_known[is_known] = self.hashes[hash_indices[is_known]] == counts.columns[is_known]
        return _compute_tfidf(
            counts.filter_entries(is_known)._replace(columns=self.term_ids[hash_indices[is_known]]), self.idf
        )

    def find_neighbors(self, terms: Csr, rows: np.ndarray, workspace: "TermSearchWorkspace") -> Csr:
        """Return the attribute neighbors of each row of `terms`. Row i excludes the node `rows[i]` (-1 for none)."""
        from arcvec.backends.cpu.kernels.attribute_search import find_top_k_by_cosine  # Numba is slow to import
        from arcvec.backends.cpu.kernels.top_k import decode_top_k

        keys = np.empty((len(rows), NEIGHBOR_COUNT), np.int64)
        find_top_k_by_cosine(
            terms, rows, self.terms, self.postings, _compute_search_budget(self.terms.n_rows), workspace, keys
        )
        neighbors = decode_top_k(keys, NEIGHBOR_COUNT)
        return neighbors.filter_entries(neighbors.values >= MIN_COSINE)

    def permute_nodes(self, order: np.ndarray) -> "AttributeIndex":
        """Return a reordered index, in which row i is the old row `order[i]`."""
        new_rows, neighbors = np.argsort(order).astype(np.int32), self.neighbors.take(order)
        return self._replace(
            terms=self.terms.take(order),
            postings=self.postings._replace(columns=new_rows[self.postings.columns]),
            neighbors=neighbors._replace(columns=new_rows[neighbors.columns]),
        )


def get_attribute_index(nodes: Nodes, backend: Backend | None = None) -> AttributeIndex:
    """Return the index that `nodes` holds. If it has none, build it, in parallel if `backend` is specified."""
    state = nodes.attribute_state
    if state.index is None:
        state.index = _build_attribute_index(nodes, backend)
    return state.index


def find_cold_rows(graph: Graph, uses_attributes: bool) -> np.ndarray:
    """Return the rows of the isolated nodes that have attribute neighbors, or no rows unless `uses_attributes`."""
    if not uses_attributes:
        return np.empty(0, np.int32)
    is_cold = graph.is_isolated(np.arange(graph.n_nodes)) & get_attribute_index(graph.nodes).has_neighbors
    return np.flatnonzero(is_cold).astype(np.int32)


def get_attribute_vectors(nodes: Nodes) -> np.ndarray | None:
    """Return the result of `build_attribute_vectors(nodes)`, which `nodes` keeps."""
    state = nodes.attribute_state
    if state.vectors is None:
        state.vectors = build_attribute_vectors(nodes)
    return state.vectors


def _build_attribute_index(nodes: Nodes, backend: Backend | None) -> AttributeIndex:
    n_nodes = len(nodes)
    with limit_blas_threads():
        counts = count_terms(nodes, get_attribute_vectors(nodes))
    hashes, hash_indices, frequencies = np.unique(counts.columns, return_inverse=True, return_counts=True)
    rarest_first = np.argsort(frequencies, kind="stable")
    term_ids = np.argsort(rarest_first).astype(np.int32)
    idf = np.log((1 + np.count_nonzero(counts.get_row_lengths())) / frequencies[rarest_first]).astype(np.float32)
    terms = _compute_tfidf(counts._replace(columns=term_ids[hash_indices]), idf)
    index = AttributeIndex(
        hashes, term_ids, idf, terms, _build_postings(terms, frequencies[rarest_first]), Csr.create_empty(n_nodes)
    )
    return index._replace(neighbors=find_neighbors(index, np.arange(n_nodes, dtype=np.int32), None, backend))


def find_neighbors(
    index: AttributeIndex, rows: np.ndarray, is_allowed: np.ndarray | None, backend: Backend | None
) -> Csr:
    """Return the attribute neighbors of `rows`, among the nodes in the mask `is_allowed` if there is one."""
    from arcvec.backends.cpu.kernels.attribute_search import TermSearchWorkspace

    if is_allowed is not None:
        index = index._replace(postings=index.postings.filter_entries(is_allowed[index.postings.columns]))
    workspace = ThreadLocalFactory(TermSearchWorkspace.allocate, index.terms.n_rows, len(index.idf))

    def search_chunk(chunk: slice) -> Csr:
        return index.find_neighbors(index.terms.take(rows[chunk]), rows[chunk], workspace())

    chunks = split_range(len(rows), NODES_PER_TASK)
    return Csr.stack(
        map(search_chunk, chunks)
        if backend is None
        else backend.map_local(search_chunk, chunks, "Finding similar nodes")
    )


def _compute_tfidf(counts: Csr, idf: np.ndarray) -> Csr:
    """Return the weights (1 + log count) · idf, with each row sorted by term id and scaled to unit L2 norm."""
    order = np.argsort(counts.to_pair_keys())
    columns = counts.columns[order]
    weights = (1 + np.log(counts.get_weights()[order])) * idf[columns]
    norms = np.sqrt(Csr(counts.offsets, columns, weights**2).sum_rows())
    return Csr(counts.offsets, columns, (weights / np.repeat(norms, counts.get_row_lengths())).astype(np.float32))


def _build_postings(terms: Csr, frequencies: np.ndarray) -> Csr:
    """Transpose `terms` into posting lists, sorted by descending weight and truncated to `MAX_TERM_FRACTION`."""
    # Positive floats have the same order as their bit patterns, read as integers.
    order = np.argsort(
        encode_pair_keys(terms.columns, np.iinfo(np.int32).max - terms.values.view(np.int32)), kind="stable"
    )
    postings = Csr(convert_lengths_to_offsets(frequencies), terms.get_entry_rows()[order], terms.values[order])
    return postings.filter_entries(
        postings.get_indices_in_row() < MAX_TERM_FRACTION * _compute_search_budget(terms.n_rows)
    )


def _compute_search_budget(n_nodes: int) -> int:
    return min(MAX_BUDGET, max(MIN_BUDGET, TOTAL_BUDGET // n_nodes))
