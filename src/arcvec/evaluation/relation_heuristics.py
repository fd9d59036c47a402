"""Heuristic scorers of a graph with relations. `baselines` configures them for `compare`."""

import numpy as np
from scipy.sparse import csr_array

from arcvec.evaluation.heuristics import Heuristic
from arcvec.evaluation.relation_scorers import TripleScorer
from arcvec.evaluation.scorers import sample_tie_order
from arcvec.graph.csr import Csr, concatenate_ranges, convert_lengths_to_offsets, invert_permutation
from arcvec.graph.graph import Graph
from arcvec.graph.rankings import Direction
from arcvec.graph.relations import (
    RelationPairs,
    extract_triples,
    find_result_types,
    list_excluded_relations,
    list_queried_relations,
)
from arcvec.utils.chunking import group_indices


class RelationHeuristic(TripleScorer):
    """Ranks the result of `rank_candidates` first, and then the other nodes by their degree in the query's relation."""

    def __init__(self, relational_graph: Graph) -> None:
        super().__init__(relational_graph)
        triples = extract_triples(relational_graph)
        shape = len(relational_graph.schema.relations), relational_graph.n_nodes
        # The degrees by relation and node, of the results of each query direction.
        self._result_degrees = {
            direction: csr_array((np.ones(len(rows), np.float32), (triples.relations, rows)), shape)
            for direction, rows in (("out", triples.targets), ("in", triples.sources))
        }

    def score_rows(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self.count_degrees(len(self.relational_graph.schema.relations), "out")[targets]

    def count_degrees(self, relation: int, direction: Direction) -> np.ndarray:
        """Return each node's number of edges as a result of the query relation `relation`."""
        relations = list_queried_relations(self.relational_graph.schema, relation)
        return self._result_degrees[direction][relations].sum(axis=0)

    def rank_candidates(
        self, rows: np.ndarray, relations: np.ndarray, direction: Direction, depth: int, seed: int
    ) -> Csr:
        """Return each query's own candidates, with their scores as values. They need not be filtered or sorted."""
        return Csr.create_empty(len(rows))

    def rank_queries(self, rows: np.ndarray, relations: np.ndarray, direction: Direction, depth: int, seed: int) -> Csr:
        graph = self.relational_graph
        candidates = self.rank_candidates(rows, relations, direction, depth, seed)
        groups = group_indices(relations * np.int64(len(graph.node_types)) + graph.nodes.types[rows])
        tie_order = sample_tie_order(graph.n_nodes, seed)
        results = (
            self._rank_group(rows[group], int(relations[group[0]]), direction, depth, candidates.take(group), tie_order)
            for group in groups
        )
        return Csr.stack(results).take(invert_permutation(np.concatenate(groups)))

    def _rank_group(
        self, rows: np.ndarray, relation: int, direction: Direction, depth: int, candidates: Csr, tie_order: np.ndarray
    ) -> Csr:
        """Implement `rank_queries` for `rows` of one node type and one relation."""
        graph, is_in = self.relational_graph, direction == "in"
        result_types = find_result_types(graph.schema, relation, is_in, int(graph.nodes.types[rows[0]]))
        allowed_rows, degrees = graph.domain.get_type_rows(result_types), self.count_degrees(relation, direction)
        ranking = allowed_rows[np.lexsort((tie_order[allowed_rows], -degrees[allowed_rows]))]
        excluded = RelationPairs(graph, list_excluded_relations(graph.schema, relation), is_in).take(rows)
        lengths = np.minimum(depth + 1 + excluded.get_row_lengths(), len(ranking))
        fallback = Csr(
            convert_lengths_to_offsets(lengths), ranking[concatenate_ranges(np.zeros_like(lengths), lengths)]
        )
        fallback = fallback.filter_entries(~np.isin(fallback.to_pair_keys(), candidates.to_pair_keys()))
        columns = candidates.columns
        order = np.lexsort(
            (tie_order[columns], -degrees[columns], -candidates.get_weights(), candidates.get_entry_rows())
        )
        results = Csr(candidates.offsets, columns[order]).concatenate_per_row(fallback)
        query_indices = results.get_entry_rows()
        results = results.filter_entries(
            np.isin(graph.nodes.types[results.columns], result_types)
            & (results.columns != rows[query_indices])
            & ~excluded.contains(query_indices, results.columns)
        )
        return results.filter_entries(results.get_indices_in_row() < depth)


class RelationPopularityHeuristic(RelationHeuristic):
    """Ranks by degree in the query's relation, and classifies a pair by naive Bayes on its endpoints' degrees."""

    def classify_rows(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        counts = self._result_degrees["out"].sum(axis=1) + 1
        prior = counts / counts.sum()
        out_degrees, in_degrees = (
            self._result_degrees[direction][:, rows].T.toarray()
            for direction, rows in (("in", sources), ("out", targets))
        )
        likelihoods = (out_degrees + prior) * (in_degrees + prior) / prior
        return likelihoods / likelihoods.sum(axis=1, keepdims=True)


class LinkedPairHeuristic(RelationHeuristic):
    """Ranks first the pairs that have another relation, such as "viewed but not bought", by their number of events."""

    def __init__(self, relational_graph: Graph) -> None:
        super().__init__(relational_graph)
        assert relational_graph.occurrences is not None
        counts = relational_graph.occurrences.count_events().astype(np.float32)
        event_counts = relational_graph.outgoing._replace(values=counts)
        self._event_counts = {"out": event_counts, "in": event_counts.transpose()}

    def score_rows(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        event_counts, degrees = self._event_counts["out"], super().score_rows(sources, targets).astype(np.float64)
        entries, is_linked = event_counts.find_entries(sources, targets)
        scores = degrees / (degrees + 1)
        scores[is_linked] += event_counts.values[entries[is_linked]]
        return scores

    def rank_candidates(
        self, rows: np.ndarray, relations: np.ndarray, direction: Direction, depth: int, seed: int
    ) -> Csr:
        return self._event_counts[direction].take(rows)


class MergedHeuristic(RelationHeuristic):
    """A plain heuristic for every relation: `forward` on the predicted edges, and `backward` on their reverses."""

    def __init__(self, relational_graph: Graph, forward: Heuristic, backward: Heuristic) -> None:
        super().__init__(relational_graph)
        self._heuristics = {"out": forward, "in": backward}

    def score_rows(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self._heuristics["out"].score_rows(sources, targets)

    def rank_candidates(
        self, rows: np.ndarray, relations: np.ndarray, direction: Direction, depth: int, seed: int
    ) -> Csr:
        distinct_rows, indices = np.unique(rows, return_inverse=True)
        top_k = self._heuristics[direction].get_top_k(distinct_rows, depth, False, seed)
        return top_k._replace(values=-top_k.get_indices_in_row().astype(np.float32)).take(indices)
