"""Fold-in: fitting a vector for an unseen node (one that is not in the graph) against the frozen embeddings.

`unseen_nodes` uses the vector to rank candidates. HOPE models fit it by least squares, and listwise models by gradient
steps on the listwise loss.
"""

from abc import ABC, abstractmethod

import numpy as np

from arcvec.backends import ComputeConfig
from arcvec.backends.constants import BLOCK_SIZE, pad_to_lanes
from arcvec.backends.cpu.kernels.fold_in import FoldInList, NegativeSamples, fold_in_vector
from arcvec.backends.cpu.kernels.top_k import select_top_k
from arcvec.backends.interface import RmsPropParameters
from arcvec.backends.padding import pad_columns
from arcvec.graph.csr import Csr
from arcvec.graph.nodes import Side
from arcvec.graph.rankings import Direction
from arcvec.model.model import Model
from arcvec.model.settings import ListwiseSettings
from arcvec.proximity.base import Proximity, ProximityContext, compute_training_budget
from arcvec.proximity.series_evaluator import SeriesEvaluator
from arcvec.ranking.evaluator import PathMixEvaluator
from arcvec.ranking.features.attributes import TextQuery
from arcvec.ranking.offset import compute_source_offsets
from arcvec.ranking.pathmix import PathMix
from arcvec.ranking.walker import NO_ROWS, MetapathWalker
from arcvec.training.least_squares import invert_gram_matrix
from arcvec.training.listwise import SOURCE_DECAY
from arcvec.training.ranked_lists import combine_tied_and_ranked
from arcvec.training.sampling import NegativeSampler
from arcvec.utils.chunking import split_range

LIST_LENGTH = 100  # The maximum number of ranked nodes that a vector is fitted to, besides the links.
# Scales the weight of a list's ranked segment if a series produced it,
# because a series is less predictive than PathMix.
SERIES_WEIGHT_FACTOR = 0.25
STEP_COUNT, SAMPLE_COUNT = 20, 128  # RMSProp steps per vector, and negative samples per step.
ROWS_PER_CHUNK = 1 << 14  # Rows converted to float64 at a time for the Gram matrix.


class FoldIn(ABC):
    """Fits an unseen node's source vector from its targets ("out"), or its target vector from its sources ("in")."""

    def __init__(self, model: Model, direction: Direction) -> None:
        self._model, self._is_out = model, direction == "out"
        self._embeddings = model.target if self._is_out else model.source
        side: Side = "target" if self._is_out else "source"
        self._is_candidate, self._candidate_rows = model.graph.domain.get_mask(side), model.graph.domain.get_rows(side)

    @abstractmethod
    def compute_vector(self, links: np.ndarray, text_query: TextQuery | None = None) -> np.ndarray:
        """Return the vector, of shape (dim,), of an unseen node whose neighbors are the sorted rows `links`.

        `text_query` requires a model that uses attributes.
        """


def create_fold_in(model: Model, direction: Direction, walker: MetapathWalker | None) -> FoldIn:
    """Return the fold-in for the model's method and `direction`. `walker` is the ranker's, if the model has one."""
    settings, proximity = model.metadata.settings, model.metadata.proximity.to_proximity()
    if not isinstance(settings, ListwiseSettings):
        return _LeastSquaresFoldIn(model, direction, proximity)
    if direction == "in":
        return _ListwiseTargetFoldIn(model, direction, settings)
    return _ListwiseSourceFoldIn(model, settings, proximity, walker)


class _LeastSquaresFoldIn(FoldIn):
    """HOPE's fold-in: the least-squares solution v of E · v = s, for embeddings E and the node's proximities s."""

    def __init__(self, model: Model, direction: Direction, proximity: Proximity) -> None:
        super().__init__(model, direction)
        self._series = _UnseenNodeSeries(model, proximity, self._is_out)
        rows = self._candidate_rows
        chunks = (self._embeddings[rows[chunk]].astype(np.float64) for chunk in split_range(len(rows), ROWS_PER_CHUNK))
        self._gram_inverse = invert_gram_matrix(np.sum([chunk.T @ chunk for chunk in chunks], axis=0))

    def compute_vector(self, links: np.ndarray, text_query: TextQuery | None = None) -> np.ndarray:
        proximity_row = self._series.compute_row(links, self._is_candidate)
        return (proximity_row.values @ self._embeddings[proximity_row.columns] @ self._gram_inverse).astype(np.float32)


class _ListwiseFoldIn(FoldIn):
    """Base of the listwise fold-ins. The negative samples are drawn once, so equal inputs give equal vectors."""

    def __init__(self, model: Model, direction: Direction, settings: ListwiseSettings) -> None:
        super().__init__(model, direction)
        graph = model.graph
        n_sources, n_targets = graph.domain.n_sources, graph.domain.n_targets
        self._mean_tied_count = (not graph.is_two_sided) + graph.n_edges / (n_sources if self._is_out else n_targets)
        self._degrees = (graph.incoming if self._is_out else graph.outgoing).get_row_lengths()
        sampler = NegativeSampler(self._degrees + 1.0, SAMPLE_COUNT, settings.random_state, self._candidate_rows)
        _, samples, log_weights = sampler.sample_batch(np.empty(STEP_COUNT * BLOCK_SIZE, np.int32), 0, 0)
        self._negative_samples = NegativeSamples(samples, log_weights, pad_columns(self._embeddings[samples]))
        self._optimizer_parameters = _build_rmsprop_parameters(settings)

    def _fit_vector(self, links: np.ndarray, ranked: Csr, ranked_weight: float = 1) -> np.ndarray:
        """Return a vector fitted to one list: `links`, tied at the top, followed by the single row of `ranked`.

        `ranked_weight` multiplies the weights of the ranked segment.
        """
        entries = combine_tied_and_ranked(Csr(np.array([0, len(links)]), links), ranked, self._mean_tied_count)
        entries.values[len(links) :] *= ranked_weight
        fold_in_list = FoldInList(
            entries.columns, entries.values, len(links), pad_columns(self._embeddings[entries.columns])
        )
        dim = self._embeddings.shape[1]
        initial_vector, offset = np.zeros(pad_to_lanes(dim), np.float32), slice(self._model.trained_columns.stop, dim)
        initial_vector[offset] = not self._is_out  # The offset column of a target is always 1.
        vector, log_partition = fold_in_vector(
            initial_vector, offset, fold_in_list, self._negative_samples, self._optimizer_parameters
        )
        if self._is_out:
            vector[offset] = compute_source_offsets(np.array([log_partition]), np.array([len(links)]))
        return vector[:dim]


class _ListwiseSourceFoldIn(_ListwiseFoldIn):
    """Fits a source vector to a list of the node's links, followed by the nodes of highest proximity."""

    def __init__(
        self, model: Model, settings: ListwiseSettings, proximity: Proximity, walker: MetapathWalker | None
    ) -> None:
        super().__init__(model, "out", settings)
        self._evaluator: PathMixEvaluator | _UnseenNodeSeries
        if not isinstance(proximity, PathMix):
            self._evaluator = _UnseenNodeSeries(model, proximity, True)
            return
        assert proximity.learned is not None
        if walker is None:
            graph = model.graph
            basis = model.basis or proximity.compute_basis(graph)
            walker = proximity.create_walker(graph, basis, compute_training_budget(graph), graph.domain.target_filter)
        self._evaluator = PathMixEvaluator(walker, proximity.learned)

    def compute_vector(self, links: np.ndarray, text_query: TextQuery | None = None) -> np.ndarray:
        if isinstance(self._evaluator, PathMixEvaluator):
            evaluator = self._evaluator if text_query is None else self._evaluator.with_text_query(text_query)
            return self._fit_vector(
                links, evaluator.rank_source_batch(evaluator.walker.create_unseen_batch(links), LIST_LENGTH)
            )
        proximity_row = self._evaluator.compute_row(links, self._is_candidate)
        return self._fit_vector(
            links,
            select_top_k(proximity_row.filter_entries(~np.isin(proximity_row.columns, links)), LIST_LENGTH),
            SERIES_WEIGHT_FACTOR,
        )


class _ListwiseTargetFoldIn(_ListwiseFoldIn):
    """Computes a target vector from the node's sources and, optionally, its text.

    The attribute neighbors of `text_query` together have the weight of one link.
    """

    def compute_vector(self, links: np.ndarray, text_query: TextQuery | None = None) -> np.ndarray:
        if text_query is None or not len(text_query.neighbors.columns):
            return self._compute_from_links(links)
        weights = text_query.neighbors.values**2
        text_vector = weights @ self._model.target[text_query.neighbors.columns] / weights.sum()
        return (
            (text_vector + len(links) * self._compute_from_links(links)) / (1 + len(links))
            if len(links)
            else text_vector
        )

    def _compute_from_links(self, links: np.ndarray) -> np.ndarray:
        """Return the midpoint of the vector fitted to the sources `links` and a weighted mean of their targets.

        A target's weight is (Σ 1 / out-degree)² / √in-degree, where the sum is over the `links` that link to it.
        """
        graph, fitted_vector = self._model.graph, self._fit_vector(links, Csr.create_empty(1))
        sibling_edges = graph.outgoing.take(links)
        if not len(sibling_edges.columns):
            return fitted_vector
        targets, indices = np.unique(sibling_edges.columns, return_inverse=True)
        in_degrees = graph.incoming.offsets[targets + 1] - graph.incoming.offsets[targets]
        walk_scores = np.bincount(indices, 1 / self._degrees[links][sibling_edges.get_entry_rows()])
        weights = walk_scores**2 / np.sqrt(in_degrees)
        top_targets = select_top_k(Csr(np.array([0, len(targets)]), targets, weights.astype(np.float32)), LIST_LENGTH)
        mean_target = top_targets.values @ self._model.target[top_targets.columns] / top_targets.values.sum()
        return (fitted_vector + mean_target) / 2


class _UnseenNodeSeries:
    """Computes an unseen node's row of the proximity matrix if `is_out`, and its column otherwise."""

    def __init__(self, model: Model, proximity: Proximity, is_out: bool) -> None:
        graph = model.graph
        with ComputeConfig().open_backend() as backend:
            series = proximity.build_series(graph, ProximityContext(backend, NO_ROWS))
        self._is_out, self._degrees, self._row_scale = is_out, graph.outgoing.get_row_lengths(), series.row_scale
        self._mean_step_weights = series.step.sum_rows() / np.maximum(series.step.get_row_lengths(), 1)
        if is_out and len(series.row_scale):
            self._mean_step_weights *= series.row_scale
        # A proximity defines no step weights for edges that are not in the graph. Such edges get the mean step weight
        # of an existing source with a similar out-degree.
        self._distinct_degrees, proxy_rows = np.unique(self._degrees, return_index=True)
        self._representative_rows = proxy_rows[self._distinct_degrees > 0]
        self._distinct_degrees = self._distinct_degrees[self._distinct_degrees > 0]
        if not is_out:
            series = series._replace(step=series.step.transpose())
        self._evaluator = SeriesEvaluator(series, compute_training_budget(graph))

    def compute_row(self, links: np.ndarray, candidate_mask: np.ndarray) -> Csr:
        """Return the proximities as a one-row matrix, restricted to `candidate_mask`."""
        if self._is_out:
            proxy_rows = np.full(len(links), self._find_row_by_degree(len(links)))
        else:
            proxy_rows = np.where(self._degrees[links] > 0, links, self._find_row_by_degree(1))
        row = self._evaluator.compute_unseen_row(links, self._mean_step_weights[proxy_rows])
        if not self._is_out and len(self._row_scale):
            row = row._replace(values=row.values * self._row_scale[row.columns])
        return row.filter_entries(candidate_mask[row.columns])

    def _find_row_by_degree(self, degree: int) -> int:
        """Return a row whose out-degree is positive and closest to `degree`."""
        return int(self._representative_rows[np.abs(self._distinct_degrees - degree).argmin()])


def _build_rmsprop_parameters(settings: ListwiseSettings) -> np.ndarray:
    """Return one float32 row of `RmsPropParameters` per step, with a linearly decaying learning rate."""
    learning_rates = settings.learning_rate * (1 - np.arange(STEP_COUNT) / STEP_COUNT)
    return np.array(
        [RmsPropParameters(rate, SOURCE_DECAY, settings.l2, step + 1) for step, rate in enumerate(learning_rates)],
        np.float32,
    )
