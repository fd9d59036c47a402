"""The stages of a query in order, for recommendations, similar nodes and unseen nodes. Start at `QueryPipeline.run`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np

from arcvec.backends import ComputeConfig
from arcvec.errors import InputError, SettingError, format_option
from arcvec.graph.csr import Csr, invert_permutation
from arcvec.graph.nodes import SIDES
from arcvec.graph.rankings import Direction
from arcvec.graph.relations import find_default_relation, find_result_types, project_predicted
from arcvec.inference.exact_search import VectorSearch
from arcvec.inference.filters import Filters, build_filters
from arcvec.inference.option_parsing import load_filter_options
from arcvec.inference.options import QueryOptions, ScoringMode
from arcvec.inference.query import LINK_SIDES, Query, resolve_query
from arcvec.inference.results import QueryResult, assemble_rankings
from arcvec.model.model import Model
from arcvec.utils.chunking import group_indices

if TYPE_CHECKING:
    from arcvec.inference.fold_in import FoldIn
    from arcvec.inference.relational_search import RelationalSearch
    from arcvec.inference.two_stage_search import RankerSearch


class QueryPipeline:
    """Runs the queries on one model. It is thread-safe, and builds each search structure on first use."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.vector_search = VectorSearch(model)
        self._ranker_search: RankerSearch | None = None
        self._relational_search: RelationalSearch | None = None
        self._fold_ins: dict[Direction, FoldIn] = {}
        self._lock = Lock()

    def run(self, query: Query, options: QueryOptions) -> QueryResult:
        """Run the resolved `query`. In a heterogeneous graph, each relation and node type is a separate query."""
        graph = self.model.graph
        if query.direction is None or not graph.schema.is_heterogeneous:
            return self._run_stages(query, options, options.to_compute_config())
        assert query.relations is not None
        keys = query.relations * np.int64(len(graph.schema.node_types) + 1) + query.get_node_types()
        groups = group_indices(keys) or [np.arange(0)]
        queries = []
        for indices in groups:
            group = query.take(indices)
            relation, is_in = divmod(group.directed_relation, 2)
            queries.append(
                replace(group, result_types=find_result_types(graph.schema, relation, bool(is_in), group.node_type))
            )
        return self._run_groups(query, groups, queries, options)

    def _run_groups(
        self, query: Query, groups: list[np.ndarray], queries: list[Query], options: QueryOptions
    ) -> QueryResult:
        """Run `queries[i]`, which has the nodes at `groups[i]`, on one backend, and restore the order of `query`."""
        compute_config = options.to_compute_config()
        if len(queries) == 1:
            return self._run_stages(queries[0], options, compute_config)
        options, results, warnings = load_filter_options(options), [], []
        with compute_config.share_backend() as shared_config:
            for group in queries:
                result = self._run_stages(group, options, shared_config)
                results += [batch.best for batch in result.batches]
                warnings += result.warnings
        rankings = query.to_rankings(Csr.stack(results).take(invert_permutation(np.concatenate(groups))))
        return QueryResult(iter([rankings]), list(dict.fromkeys(warnings)))  # Several groups may report the same one.

    def _run_stages(self, query: Query, options: QueryOptions, compute_config: ComputeConfig) -> QueryResult:
        """Build the filters of `query`, search for its top k, and assemble the rankings."""
        warnings = list(query.warnings)
        use_ranker = query.direction is not None and self.should_use_ranker(options)
        has_signal = self._has_signal(query)
        has_results = query.result_types != () and (has_signal.any() or options.unknown == "popular")
        if query.graph.nodes.has_named_types and not has_results:  # Their ids may be ambiguous for this group alone.
            options = replace(options, candidates=None, exclude=None)
        filters = build_filters(self.model, query, options, warnings.append)
        search = partial(self._search, query, filters, use_ranker, compute_config)
        batches = assemble_rankings(query, filters, has_signal, search, options.unknown, warnings.append)
        return QueryResult(batches, warnings)

    def recommend(self, ids: Any, options: QueryOptions) -> QueryResult:
        """Return the most likely links of `ids`, or of all nodes if `ids` is None."""
        direction = options.direction
        return self.run(resolve_query(self.model, ids, options, direction, LINK_SIDES[direction]), options)

    def find_similar(self, ids: Any, options: QueryOptions) -> QueryResult:
        """Return the most similar nodes of `ids`, or of all nodes if `ids` is None."""
        is_two_sided = self.model.graph.is_two_sided
        side = options.side if is_two_sided and not self.model.graph.nodes.has_named_types else None
        query = resolve_query(self.model, ids, options, None, (side, side))
        if self.model.graph.nodes.has_named_types:
            return self._run_each_type(query, options)
        has_single_side = side is not None or not is_two_sided
        return self.run(query, options) if has_single_side else self._run_each_side(query, options)

    def score_rows(
        self, sources: np.ndarray, targets: np.ndarray, by: ScoringMode, relations: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the score of each pair of rows (`sources[i]`, `targets[i]`), for the query relation `relations[i]`."""
        if not (self.should_use_ranker(QueryOptions(by=by or "vectors")) and len(sources)):
            return self.vector_search.score_rows(sources, targets, relations)
        if self.model.relational is None:
            return self.get_ranker_search().score_rows(sources, targets, ComputeConfig())
        if relations is None:
            relations = np.full(len(sources), find_default_relation(self.model.graph.schema))
        return self.get_relational_search().score_rows(sources, targets, relations)

    def classify_rows(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the probability of each relation for each pair of rows, of shape (n_pairs, n_relations)."""
        schema = self.model.graph.schema
        if not schema.has_named_relations:
            raise SettingError("classify needs a model whose edges have relations or ratings")
        if len(schema.relations) == 1:
            return np.ones((len(sources), 1), np.float32)
        if self.model.relational is None:
            raise SettingError(f"classify needs the default method, since {self.model.method} merges the relations")
        return self.get_relational_search().classify_rows(sources, targets, ComputeConfig())

    @property
    def has_ranker(self) -> bool:
        return self.model.metadata.ranker is not None or self.model.relational is not None

    def should_use_ranker(self, options: QueryOptions) -> bool:
        """Return whether `options` select the ranker. Raise `SettingError` if the requested one cannot apply."""
        conflict = options.find_ranker_conflict(is_relational=self.model.relational is not None)
        if options.by is None:
            return self.has_ranker and conflict is None
        if options.by == "ranker" and conflict:
            option = format_option(conflict, getattr(options, conflict))
            raise SettingError(f"{option} needs {format_option('by', 'vectors')}")
        if options.by == "ranker" and not self.has_ranker:
            raise SettingError(
                f"this model has no ranker: use {format_option('by', 'vectors')}, or embed with the default method"
            )
        return options.by == "ranker"

    def get_relational_search(self) -> "RelationalSearch":
        if self._relational_search is None:
            from arcvec.inference.relational_search import RelationalSearch  # Deferred because Numba is slow to import.

            with self._lock:
                self._relational_search = self._relational_search or RelationalSearch(self.model)
        return self._relational_search

    def get_ranker_search(self) -> "RankerSearch":
        if self._ranker_search is None:
            from arcvec.inference.two_stage_search import RankerSearch  # Deferred because Numba is slow to import.

            with self._lock:
                self._ranker_search = self._ranker_search or RankerSearch(self.model)
        return self._ranker_search

    def get_fold_in(self, direction: Direction) -> "FoldIn":
        if direction not in self._fold_ins:
            from arcvec.inference.fold_in import create_fold_in

            if self.model.method == "other":
                raise InputError("this embedding has no metadata, because its vectors were not fitted by arcvec")
            walker = self.get_ranker_search().evaluator.walker if self.has_ranker and direction == "out" else None
            self._fold_ins[direction] = create_fold_in(
                replace(self.model, graph=project_predicted(self.model.graph)), direction, walker
            )
        return self._fold_ins[direction]

    def _has_signal(self, query: Query) -> np.ndarray:
        """Return a mask of the query nodes that can be searched: known ones need signal and a nonzero vector."""
        if query.unseen_node is not None:
            return np.array([query.unseen_node.has_signal])
        has_signal = query.rows < query.graph.n_nodes
        rows = query.rows[has_signal]
        has_signal[has_signal] = ~self.model.lacks_signal(rows) & self.vector_search.has_vector(query, rows)
        return has_signal

    def _search(
        self, query: Query, filters: Filters, use_ranker: bool, compute_config: ComputeConfig, rows: np.ndarray
    ) -> Iterator[Csr]:
        """Yield the top-k results of the query nodes `rows` in chunks. An unseen node is folded in first."""
        searcher: VectorSearch | RankerSearch | RelationalSearch = self.vector_search
        if use_ranker:
            searcher = self.get_ranker_search() if self.model.relational is None else self.get_relational_search()
        if (node := query.unseen_node) is None:
            yield from searcher.search(query, filters, rows, compute_config)
            return
        assert query.direction is not None
        if self.model.relational is None:
            vector = self.get_fold_in(query.direction).compute_vector(node.links, node.text_query)
        else:
            vector = self.get_relational_search().compute_unseen_vector(query)
        yield searcher.search_unseen_node(query, filters, vector)

    def _run_each_side(self, query: Query, options: QueryOptions) -> QueryResult:
        """Run `query` with each node's results restricted to that node's side.

        Unknown ids count as sources, unless all known query nodes are targets.
        """
        is_in_graph = query.rows < query.graph.n_nodes
        is_target = np.zeros(len(query.rows), bool)
        is_target[is_in_graph] = query.graph.domain.target_mask[query.rows[is_in_graph]]
        if not is_target.any() or is_target[is_in_graph].all():
            side = SIDES[int(is_target.any())]
            return self.run(replace(query, sides=(side, side)), options)
        groups = group_indices(is_target.view(np.uint8))
        queries = [
            replace(query.take(indices), sides=(side, side)) for side, indices in zip(SIDES, groups, strict=True)
        ]
        return self._run_groups(query, groups, queries, options)

    def _run_each_type(self, query: Query, options: QueryOptions) -> QueryResult:
        """Run `query` with each node's results restricted to that node's type. Without one, it takes any type."""
        groups = group_indices(query.get_node_types()) or [np.arange(0)]
        queries = [
            replace(group, result_types=None if group.node_type is None else (group.node_type,))
            for group in map(query.take, groups)
        ]
        return self._run_groups(query, groups, queries, options)
