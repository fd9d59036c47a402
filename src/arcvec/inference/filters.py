"""The filter stage of a query: converting its options to the rows that each query node may get as results.

The searches apply the resulting `Filters` before they select the top k.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from arcvec.errors import format_option
from arcvec.graph.block_list import BlockedPairs
from arcvec.graph.csr import Csr, encode_pair_keys
from arcvec.graph.ids import IdMap
from arcvec.graph.nodes import Nodes, TypeSelector
from arcvec.graph.rankings import Direction
from arcvec.graph.relations import RelationPairs, list_excluded_relations, list_queried_relations
from arcvec.graph.time_units import Times, describe_times
from arcvec.graph.timeline import NO_DATE_LIMIT, compute_node_dates, compute_reversed_date_ranks, compute_source_dates
from arcvec.inference.option_parsing import parse_before, parse_pair_columns
from arcvec.inference.options import QueryOptions
from arcvec.inference.query import Query, WarningCallback, find_known_rows, format_count
from arcvec.inference.relation_queries import reword_shared_id_errors
from arcvec.model.model import Model

if TYPE_CHECKING:
    from arcvec.backends.cpu.kernels.candidate_selection import CandidateFilter

DateKind = Literal["node", "source", "reversed_source"]  # Which function of `graph.timeline` computed the dates.
ExclusionMatrix = Csr | RelationPairs | BlockedPairs


class CandidateSetKey(NamedTuple):
    """Identifies, within one model, the candidates' vectors, rows and dates. Search structures are cached by it."""

    direction: Direction | None
    results: TypeSelector | None
    date_kind: DateKind | None


@dataclass(frozen=True, eq=False)
class Filters:
    """The restrictions on the results of one query. Query rows from `n_nodes` on are nodes outside the graph."""

    n_nodes: int
    exclusions: tuple[ExclusionMatrix, ...]  # Row i of each matrix lists the excluded results of node i, sorted.
    allowed_rows: np.ndarray | None  # The sorted candidate rows of all query nodes. None allows all.
    dates: np.ndarray | None  # int32 per row. A result's date must not exceed the query node's date limit.
    date_limit: int | None  # The limit of all query nodes. If None, each one's limit is its own date.
    cache_key: CandidateSetKey | None  # None if the user has restricted `allowed_rows`, which is then not cached.

    def get_date_limits(self, rows: np.ndarray) -> np.ndarray:
        """Return, for each of the query nodes `rows`, the highest value of `dates` that a result may have, as int32."""
        limits = np.full(len(rows), NO_DATE_LIMIT if self.date_limit is None else self.date_limit, np.int32)
        if self.dates is not None and self.date_limit is None:
            is_in_graph = rows < self.n_nodes
            limits[is_in_graph] = np.minimum(self.dates[rows[is_in_graph]], NO_DATE_LIMIT)
        return limits

    @cached_property
    def allowed_mask(self) -> np.ndarray:
        """The mask of `allowed_rows`. It is empty if all rows are allowed."""
        mask = np.zeros(0 if self.allowed_rows is None else self.n_nodes, bool)
        mask[self.allowed_rows] = True
        return mask

    def to_candidate_filter(self, rows: np.ndarray, allowed_mask: np.ndarray) -> "CandidateFilter":
        """Return the filters of the query nodes `rows` in the form that the walk kernels apply."""
        from arcvec.ranking.walker import NO_FILTER  # Deferred because Numba is slow to import.

        candidate_filter = NO_FILTER._replace(excluded=self.get_excluded(rows), allowed=allowed_mask)
        if self.dates is None:
            return candidate_filter
        return candidate_filter._replace(dates=self.dates, max_dates=self.get_date_limits(rows))

    def get_excluded(self, rows: np.ndarray) -> Csr:
        """Return the sorted excluded results of each of the query nodes `rows`, including the node itself."""
        indices = np.arange(len(rows))
        is_in_graph = rows < self.n_nodes
        keys = [encode_pair_keys(indices[is_in_graph], rows[is_in_graph])]
        for matrix in self.exclusions:
            has_row = rows < matrix.n_rows
            entries = matrix.take(rows[has_row])
            keys.append(encode_pair_keys(indices[has_row][entries.get_entry_rows()], entries.columns))
        return Csr.from_keys(np.sort(np.concatenate(keys)), len(rows))


def build_filters(model: Model, query: Query, options: QueryOptions, warn: WarningCallback) -> Filters:
    """Return the filters of `query`. Pass `warn` a message for each option with skipped or ineffective input."""
    date_kind, dates, date_limit = _build_date_filter(model, query, options, warn)
    allowed_rows = _find_allowed_rows(query, options, warn)
    exclusions = _get_excluded_links(model, query, options)
    if options.exclude is not None:
        exclusions.append(_build_excluded_pairs(query, options.exclude, warn))
    cache_key = (
        CandidateSetKey(query.direction, query.result_selector, date_kind) if options.candidates is None else None
    )
    return Filters(query.graph.n_nodes, tuple(exclusions), allowed_rows, dates, date_limit, cache_key)


def _build_date_filter(
    model: Model, query: Query, options: QueryOptions, warn: WarningCallback
) -> tuple[DateKind | None, np.ndarray | None, int | None]:
    """Return the kind of dates, `Filters.dates` and `Filters.date_limit`, for results that are dated before `before`.

    If `before` is None and the model's edges point backward in time, they exclude links that point to a later node.
    """
    graph = query.graph
    if options.before is not None:
        dates = compute_node_dates(graph)
        times = Times(dates.times, graph.schema.date_unit)
        if (limit := dates.find_rank_before(parse_before(options.before, times))) < 0:
            first_time = describe_times(times._replace(values=dates.times[:1]))
            warn(f"no node dates from before {options.before!s}; the first times are {first_time}")
        return "node", dates.ranks, limit
    if not graph.schema.links_run_back or query.direction is None:
        return None, None, None
    if query.direction == "out":
        return "source", compute_source_dates(graph).ranks, None
    return "reversed_source", compute_reversed_date_ranks(graph), None


def _find_allowed_rows(query: Query, options: QueryOptions, warn: WarningCallback) -> np.ndarray | None:
    """Return the sorted rows that are on the results' side and in `candidates`, or None if all rows are allowed."""
    if options.candidates is None:
        return query.side_rows
    with reword_shared_id_errors("candidates"):
        rows = find_known_rows(query.graph, options.candidates, query.result_selector, "candidates", warn=warn)
    return rows if query.side_rows is None else np.intersect1d(query.side_rows, rows, True)


def _get_excluded_links(model: Model, query: Query, options: QueryOptions) -> list[ExclusionMatrix]:
    """Return the matrices of the blocked links, and of the links that `keep_known` and `new_only` exclude."""
    graph = query.graph
    if query.direction is None:
        return [graph.outgoing, graph.incoming] if options.new_only else []
    is_out = query.direction == "out"
    known_links, reverse_links = (graph.outgoing, graph.incoming) if is_out else (graph.incoming, graph.outgoing)
    if query.unseen_node is not None:  # Its row is `n_nodes`. It has no blocked or reverse links.
        offsets = np.zeros(graph.n_nodes + 2, np.int64)
        offsets[-1] = len(query.unseen_node.links)
        return [] if options.keep_known else [Csr(offsets, query.unseen_node.links)]
    relation = query.directed_relation // 2 if len(graph.schema.relations) > 1 else 0
    matrices: list[ExclusionMatrix] = []
    if model.blocked is not None:
        matrices.append(BlockedPairs(model.blocked, graph, list_queried_relations(graph.schema, relation), not is_out))
    if len(graph.schema.relations) > 1:  # A pair with a negative relation is excluded even with `keep_known`.
        relations = list_excluded_relations(graph.schema, relation)
        matrices.append(
            RelationPairs(
                graph, graph.schema.find_relations("negative") if options.keep_known else relations, not is_out
            )
        )
    elif not options.keep_known:
        matrices.append(known_links)
    if options.new_only:
        matrices.append(reverse_links)
    return matrices


def _build_excluded_pairs(query: Query, exclude: Any, warn: WarningCallback) -> Csr:
    """Convert the id pairs in `exclude` to a matrix for `Filters.exclusions`. Skip unknown ids with a warning."""
    endpoints = parse_pair_columns(exclude)
    query_ids, result_ids = endpoints[::-1] if query.direction == "in" else endpoints
    nodes, n_rows = query.graph.nodes, query.graph.n_nodes
    if not nodes.has_named_types:
        query_rows = nodes.find_by_id_or_name(query_ids, query.query_side)
    elif query.node_type is None or query.unseen_node is not None:
        query_rows = np.full(len(query_ids), -1)
    else:
        query_rows = nodes.find_by_id_or_name(query_ids, (query.node_type,))
    if query.unknown_ids is not None:
        indices = IdMap(query.unknown_ids).find_rows(query_ids)
        query_rows = np.where(indices >= 0, n_rows + indices, query_rows)
        n_rows += len(query.unknown_ids)
    result_rows, has_query_row = np.full(len(query_rows), -1), query_rows >= 0
    with reword_shared_id_errors("exclude"):
        result_rows[has_query_row] = nodes.find_by_id_or_name(
            _take_ids(result_ids, has_query_row), query.result_selector
        )
    is_known = result_rows >= 0
    skipped_count = int(np.count_nonzero(~is_known))
    if nodes.has_named_types:  # A pair of other node types is not unknown, since it may apply to another query node.
        has_query_id, has_result_id = (
            _has_any_type(nodes, _take_ids(ids, ~is_known)) for ids in (query_ids, result_ids)
        )
        skipped_count -= int(np.count_nonzero((has_query_id | has_query_row[~is_known]) & has_result_id))
    if skipped_count:
        warn(f"{format_option('exclude')}: skipped {format_count(skipped_count, 'pair')} with an unknown id")
    return Csr.from_keys(np.sort(encode_pair_keys(query_rows[is_known], result_rows[is_known])), n_rows)


def _take_ids(ids: Any, mask: np.ndarray) -> Any:
    return ids[mask] if isinstance(ids, np.ndarray) else list(compress(ids, mask))


def _has_any_type(nodes: Nodes, ids: Any) -> np.ndarray:
    """Return a mask of the `ids` that are an id or a name in at least one node type."""
    return np.max([nodes.find_by_id_or_name(ids, (index,)) for index in nodes.get_id_spaces()], axis=0) >= 0
