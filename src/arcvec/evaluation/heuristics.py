"""Heuristic scorers, which need no fitting. `baselines` configures them for `compare`.

Each retrieves the top targets of a source without scoring every node.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from arcvec.backends import open_backend
from arcvec.backends.series import Series
from arcvec.evaluation.negatives import find_valid_endpoints, is_non_edge
from arcvec.evaluation.scorers import get_excluded_edges, sample_tie_order
from arcvec.graph.csr import Csr, concatenate_ranges, convert_lengths_to_offsets
from arcvec.graph.graph import Graph
from arcvec.utils.chunking import split_range, split_rows

PAIRS_PER_TASK = 1 << 13  # Number of pairs that one thread pool task scores.
SOURCES_PER_TASK = 64  # Number of sources that one thread pool task ranks.
IN_NEIGHBOR_BONUS = 32  # Added to the score of an in-neighbor. It exceeds the logarithm of any Adamic-Adar score.
TIE_NOISE = 1e-4  # Maximum relative perturbation of scores. Without it, the walks would order equal scores by id.


class Heuristic(ABC):
    """A scorer that ranks the result of `rank_candidates` first, and then all other targets by `target_prior`.

    `target_prior` holds one float32 weight per node, and defaults to 1.
    """

    def __init__(self, graph: Graph, target_prior: np.ndarray | None = None) -> None:
        self.graph = graph
        self.target_prior = (
            np.ones(graph.n_nodes, np.float32) if target_prior is None else target_prior.astype(np.float32)
        )

    @abstractmethod
    def score_rows(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray: ...

    def score_all(self, sources: np.ndarray) -> np.ndarray:
        all_nodes = np.arange(self.graph.n_nodes, dtype=np.int32)
        scores = self.score_rows(np.repeat(sources, len(all_nodes)), np.tile(all_nodes, len(sources)))
        return scores.reshape(len(sources), -1)

    def rank_candidates(self, sources: np.ndarray, depth: int, new_only: bool, tie_order: np.ndarray) -> Csr:
        """Return each source's own candidates in rank order. Only the first `depth` are needed; the default is none."""
        return Csr.create_empty(len(sources))

    def get_top_k(self, sources: np.ndarray, depth: int, new_only: bool, seed: int) -> Csr:
        """Return the top `depth` targets of each source in rank order, without the pairs of `get_excluded_edges`."""
        tie_order, excluded_edges = sample_tie_order(self.graph.n_nodes, seed), get_excluded_edges(self.graph, new_only)
        candidates = self.rank_candidates(sources, depth, new_only, tie_order)
        targets = find_valid_endpoints(self.graph)[1]
        ranking = targets[np.lexsort((tie_order[targets], -self.target_prior[targets]))]
        # Take a prefix of the ranking long enough that `depth` remain without the source and its excluded targets.
        lengths = depth + 1 + sum(edges.get_row_lengths()[sources] for edges in excluded_edges)
        lengths = np.minimum(lengths, len(ranking)) * (candidates.get_row_lengths() < depth)
        fallback = Csr(
            convert_lengths_to_offsets(lengths), ranking[concatenate_ranges(np.zeros_like(lengths), lengths)]
        )
        is_candidate = np.isin(fallback.to_pair_keys(), candidates.to_pair_keys())
        fallback = fallback.filter_entries(
            ~is_candidate & is_non_edge(excluded_edges, sources[fallback.get_entry_rows()], fallback.columns)
        )
        top_k = candidates.concatenate_per_row(fallback)
        return top_k.filter_entries(top_k.get_indices_in_row() < depth)


class PopularityHeuristic(Heuristic):
    """Scores a pair by the target's prior alone, whatever the source. The default prior is the in-degree."""

    def __init__(self, graph: Graph, target_prior: np.ndarray | None = None) -> None:
        super().__init__(graph, graph.incoming.get_row_lengths() if target_prior is None else target_prior)

    def score_rows(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self.target_prior[targets]


class TwoStepHeuristic(Heuristic):
    """Scores (u, v) by the sum of the weights in `series` of all paths u → w → v, times `target_prior[v]`."""

    def __init__(self, graph: Graph, series: Series, target_prior: np.ndarray | None = None) -> None:
        super().__init__(graph, target_prior)
        self._series = series

    @cached_property
    def _transposed_step(self) -> Csr:
        return self._series.step.transpose()

    def score_rows(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        from arcvec.backends.cpu.kernels.two_step_scores import score_two_step_pairs
        from arcvec.proximity.series_evaluator import check_finite_scores

        step, transposed = self._series.step, self._transposed_step
        scales = self._series.row_scale if len(self._series.row_scale) else np.ones(step.n_rows, np.float32)
        sources, targets = np.ascontiguousarray(sources, np.int32), np.ascontiguousarray(targets, np.int32)
        scores = np.empty(len(sources), np.float32)

        def score_chunk(chunk: slice) -> None:
            score_two_step_pairs(step, transposed, scales, sources[chunk], targets[chunk], scores[chunk])

        with open_backend() as backend:
            list(backend.map_local(score_chunk, split_range(len(scores), PAIRS_PER_TASK), "Scoring pairs"))
        check_finite_scores(scores)
        return scores * self.target_prior[targets]

    def rank_candidates(self, sources: np.ndarray, depth: int, new_only: bool, tie_order: np.ndarray) -> Csr:
        graph = self.graph
        scales = self.target_prior * (1 - TIE_NOISE * tie_order / graph.n_nodes)
        excluded_edges = graph.outgoing.concatenate_per_row(graph.incoming) if new_only else graph.outgoing
        return find_top_k_by_walks(
            replace_target_scales(self._series, scales)._replace(masked=excluded_edges), sources, depth
        )


class ReciprocityHeuristic(TwoStepHeuristic):
    """Ranks the source's in-neighbors first. The two-step score orders them, and also the remaining targets."""

    def score_rows(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        is_in_neighbor = self.graph.incoming.contains(sources, targets)
        return np.log1p(super().score_rows(sources, targets)) + IN_NEIGHBOR_BONUS * is_in_neighbor

    def rank_candidates(self, sources: np.ndarray, depth: int, new_only: bool, tie_order: np.ndarray) -> Csr:
        two_step_candidates = super().rank_candidates(sources, depth, True, tie_order)
        if new_only:
            return two_step_candidates
        in_neighbors = self.graph.incoming.take(sources)
        in_neighbors = in_neighbors.filter_entries(
            ~self.graph.outgoing.contains(sources[in_neighbors.get_entry_rows()], in_neighbors.columns)
        )
        source_indices = in_neighbors.get_entry_rows()
        scores = super().score_rows(sources[source_indices], in_neighbors.columns)
        order = np.lexsort((tie_order[in_neighbors.columns], -scores, source_indices))
        return Csr(in_neighbors.offsets, in_neighbors.columns[order]).concatenate_per_row(two_step_candidates)


def replace_target_scales(series: Series, scales: np.ndarray) -> Series:
    """Return `series` with its column scales replaced by `scales`, one factor per target, at every power."""
    return series._replace(column_scales=np.tile(scales.astype(np.float32), (len(series.coefficients), 1)))


def find_top_k_by_walks(series: Series, sources: np.ndarray, depth: int, budget: int | None = None) -> Csr:
    """Return the top `depth` targets of each source under `series`, in rank order, with their scores as values.

    `budget` limits the number of edges that one step from a source follows. None gives the exact result.
    """
    from arcvec.proximity.series_evaluator import SeriesEvaluator

    evaluator, depth = SeriesEvaluator(series, budget), min(depth, series.step.n_rows)
    with open_backend() as backend:
        tasks = split_rows(sources, SOURCES_PER_TASK)
        return Csr.stack(backend.map_local(lambda task: evaluator.get_top_k(task, depth), tasks, "Ranking neighbours"))
