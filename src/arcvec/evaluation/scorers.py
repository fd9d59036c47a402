"""The `Scorer` interface through which the metrics use embeddings, proximities and heuristics, and top-k selection."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from arcvec.backends import open_backend
from arcvec.evaluation.predicted import get_predicted_graph
from arcvec.graph.csr import Csr, convert_lengths_to_offsets
from arcvec.graph.graph import Graph
from arcvec.graph.relations import project_predicted
from arcvec.io.reader import read_graph
from arcvec.proximity.base import Proximity, ProximityContext, compute_pair_scores
from arcvec.utils.chunking import split_range, split_rows
from arcvec.utils.progress import report_progress

SCORES_PER_CHUNK = 1 << 23  # Number of float32 scores to hold in memory at a time (32 MiB).
MIN_SOURCES_PER_CHUNK = 16  # Minimum number of sources per block, even if that exceeds SCORES_PER_CHUNK.


class Scorer(Protocol):
    """An object that scores pairs of nodes, which are given as rows of `graph`. Higher means a more likely edge."""

    @property
    def graph(self) -> Graph:
        """The training graph."""

    def score_rows(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the score of each pair (sources[i], targets[i])."""

    def score_all(self, sources: np.ndarray) -> np.ndarray:
        """Return a new float32 array of shape (len(sources), n_nodes) with each source's score for every node."""


def get_excluded_edges(graph: Graph, new_only: bool) -> tuple[Csr, ...]:
    """Return the pairs that must not be recommended: existing edges and, if `new_only`, their reverses."""
    return (graph.outgoing, graph.incoming) if new_only else (graph.outgoing,)


def iter_score_blocks(
    scorer: Scorer, sources: np.ndarray, excluded_edges: Sequence[Csr] = ()
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield blocks of `sources`, each with its scores of shape (len(block), n_nodes).

    The score is −∞ for the source itself, for pairs in `excluded_edges`, and for non-targets of a two-sided graph.
    """
    graph = scorer.graph
    for chunk in split_range(len(sources), max(MIN_SOURCES_PER_CHUNK, SCORES_PER_CHUNK // graph.n_nodes)):
        block = sources[chunk]
        scores = scorer.score_all(block)
        scores[np.arange(len(block)), block] = -np.inf
        scores[:, np.flatnonzero(~graph.domain.target_mask)] = -np.inf
        for edges in excluded_edges:
            block_edges = edges.take(block)
            scores[block_edges.get_entry_rows(), block_edges.columns] = -np.inf
        yield block, scores
        report_progress("Scoring", chunk.stop, len(sources))


def select_top_columns(scores: np.ndarray, counts: np.ndarray | int, tie_order: np.ndarray) -> Csr:
    """Return the `counts` highest-scoring columns of each row in rank order, omitting scores of −∞.

    Ties are broken by `tie_order`, so that the order of the ids leaks no information.
    """
    counts = np.broadcast_to(np.minimum(counts, scores.shape[1]), len(scores))
    top_columns = [_select_top_in_row(row, count, tie_order) for row, count in zip(scores, counts, strict=True)]
    return Csr(
        convert_lengths_to_offsets(np.array([len(columns) for columns in top_columns])),
        np.concatenate(top_columns).astype(np.int32),
    )


def _select_top_in_row(row: np.ndarray, count: int, tie_order: np.ndarray) -> np.ndarray:
    # The count-th highest score of a strided subset is a cheap lower bound on that of the whole row.
    stride = max(1, int((len(row) / count) ** 0.5) // 2)
    threshold = np.partition(row[::stride], -count)[-count]
    candidates = np.flatnonzero(row > threshold)
    if len(candidates) > count:
        candidates = candidates[row[candidates] >= np.partition(row[candidates], -count)[-count]]
    elif threshold > -np.inf:
        tied = np.flatnonzero(row == threshold)
        selected_ties = np.argpartition(tie_order[tied], min(count, len(tied)) - 1)[:count]
        candidates = np.concatenate([candidates, tied[selected_ties]])
    return candidates[np.lexsort((tie_order[candidates], -row[candidates]))[:count]]


def sample_tie_order(n_nodes: int, seed: int) -> np.ndarray:
    """Return a random tie-breaking priority for each node. The lower value ranks first."""
    return np.random.default_rng(seed).permutation(n_nodes)


class ProximityScorer:
    """A scorer that evaluates a proximity directly, without embeddings. Metrics accept it in place of an Embedding.

    Parameters
    ----------
    measure : Proximity
    graph : anything that `read_graph` takes
        Of a graph with relations, the predicted ones are merged and the others are ignored.
    seed : int
        Used if `measure` is fitted to the graph.

    Examples
    --------
    >>> from arcvec import Katz
    >>> from arcvec.evaluation import reconstruction
    >>> reconstruction(ProximityScorer(Katz(), [("a", "b"), ("b", "c")]))["reconstruction"].value
    1.0
    """

    def __init__(self, measure: Proximity, graph: Any, seed: int = 0) -> None:
        graph = read_graph(graph)
        self.graph, graph = get_predicted_graph(graph), project_predicted(graph)
        self._fitted_graph = graph  # As ELTRA and HOPE see it: with the node types of all relations.
        with open_backend() as backend:
            self._evaluator = measure.fit(graph, backend, seed).create_evaluator(graph, ProximityContext(backend))

    def score_rows(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        with open_backend() as backend:
            return compute_pair_scores(self._evaluator, self._fitted_graph, sources, targets, backend)

    def score_all(self, sources: np.ndarray) -> np.ndarray:
        n_nodes = self.graph.n_nodes
        all_nodes = Csr(np.array([0, n_nodes]), np.arange(n_nodes, dtype=np.int32))
        with open_backend() as backend:
            rows = backend.map_local(
                lambda source_chunk: self._evaluator.score_pairs(source_chunk, all_nodes),
                split_rows(sources, 1),
                "Scoring",
            )
            return np.stack(list(rows))
