"""The last stage of a query: assembling the search results into `Rankings`, in the order of the query nodes.

Query nodes that cannot be searched get an empty row, or the most popular nodes if `unknown` is "popular".
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from arcvec.errors import format_option
from arcvec.graph.csr import Csr, concatenate_ranges, convert_lengths_to_offsets
from arcvec.graph.ids import as_text
from arcvec.graph.rankings import Rankings
from arcvec.graph.relations import count_result_degrees
from arcvec.inference.filters import Filters
from arcvec.inference.options import UnknownPolicy
from arcvec.inference.query import Query, WarningCallback
from arcvec.utils.chunking import split_rows
from arcvec.utils.progress import log

DEPTH_GROWTH_FACTOR = 4  # Each retry scans a prefix of the popularity ranking that is this many times longer.
ENTRIES_PER_CHUNK = 1 << 22  # Ranking entries that a retry scans at a time.

# Takes the rows of some query nodes, and yields their top-k results in chunks, with one row per query node.
SearchFunction = Callable[[np.ndarray], Iterator[Csr]]


class QueryResult(NamedTuple):
    """The rankings of a query, in batches that are computed on iteration, and all of its warnings."""

    batches: Iterator[Rankings]
    warnings: list[str]


def report_result(result: QueryResult) -> Iterator[Rankings]:
    """Log the warnings of `result` and return its batches, as the Python API and the CLI do."""
    log_warnings(result.warnings)
    return result.batches


def log_warnings(warnings: Iterable[str]) -> None:
    for message in warnings:
        log.warning("%s", message)


def assemble_rankings(
    query: Query,
    filters: Filters,
    has_signal: np.ndarray,
    search: SearchFunction,
    unknown: UnknownPolicy,
    warn: WarningCallback,
) -> Iterator[Rankings]:
    """Return an iterator over the rankings of `query.rows` in chunks. `warn` is called before this function returns.

    `has_signal` is a mask of the query nodes that have edges or attribute neighbors, and a nonzero vector. Only those
    are passed to `search`.
    """
    is_other_side = _is_on_other_side(query)
    has_signal = has_signal & ~is_other_side
    if unknown != "popular" and not has_signal.all():
        _warn_no_results(query, query.rows[~has_signal], is_other_side[~has_signal], warn)
    return _iter_rankings(query, filters, has_signal, search, unknown)


def _iter_rankings(
    query: Query, filters: Filters, has_signal: np.ndarray, search: SearchFunction, unknown: UnknownPolicy
) -> Iterator[Rankings]:
    """Yield the chunks of `assemble_rankings`. At least one is yielded, so that an empty table gets its header."""
    rows = query.rows
    has_candidates = filters.allowed_rows is None or len(filters.allowed_rows) > 0
    searched_indices = np.flatnonzero(has_signal & has_candidates)
    popularity_ranking = (
        rank_by_popularity(query, filters) if unknown == "popular" and len(searched_indices) < len(rows) else None
    )
    start = searched_count = 0
    for results in search(rows[searched_indices]) if len(searched_indices) else [Csr.create_empty(0)]:
        searched_count += results.n_rows
        # The chunk `rows[start:end]` extends to the next searched node, so it includes the skipped nodes before that.
        end = searched_indices[searched_count] if searched_count < len(searched_indices) else len(rows)
        if end - start > results.n_rows:
            is_searched = has_signal[start:end] & has_candidates
            skipped_rows = rows[start:end][~is_searched]
            fallback = (
                Csr.create_empty(len(skipped_rows))
                if popularity_ranking is None
                else _take_first_allowed(query, filters, skipped_rows, popularity_ranking)
            )
            results = interleave_rows(results, fallback, ~is_searched)
        yield query.take(slice(start, end)).to_rankings(results)
        start = end


def _is_on_other_side(query: Query) -> np.ndarray:
    """Return a mask of the query nodes that have edges, but are not on the side `query.query_side`.

    In a two-sided graph with one id space, an item's id can be passed where a user's is expected.
    """
    if query.result_types == ():  # The relation does not apply to the query nodes' type.
        return query.rows < query.graph.n_nodes
    is_other_side = np.zeros(len(query.rows), bool)
    if (side := query.query_side) is not None:
        is_in_graph = query.rows < query.graph.n_nodes
        rows = query.rows[is_in_graph]
        is_other_side[is_in_graph] = ~query.graph.domain.get_mask(side)[rows] & ~query.graph.is_isolated(rows)
    return is_other_side


def rank_by_popularity(query: Query, filters: Filters) -> Csr:
    """Return a one-row matrix of the allowed nodes with positive degree, in descending order and scored by degree.

    The degree is the out-degree if the results are sources, and the in-degree otherwise, in the query's relation.
    """
    adjacency = query.graph.outgoing if query.result_side == "source" else query.graph.incoming
    degrees = adjacency.get_row_lengths()
    if query.direction is not None and len(query.graph.schema.relations) > 1:
        degrees = count_result_degrees(query.graph, query.directed_relation)
    rows = (
        np.flatnonzero(degrees)
        if filters.allowed_rows is None
        else filters.allowed_rows[degrees[filters.allowed_rows] > 0]
    )
    if filters.dates is not None:
        rows = rows[filters.dates[rows] <= filters.get_date_limits(query.rows).max()]
    rows = rows[np.argsort(-degrees[rows], kind="stable")].astype(np.int32)
    return Csr(np.array([0, len(rows)]), rows, degrees[rows].astype(np.float32))


def _take_first_allowed(query: Query, filters: Filters, rows: np.ndarray, ranking: Csr, depth: int = 0) -> Csr:
    """Return, for each of the query nodes `rows`, the first k entries of the one-row `ranking` that pass its filters.

    Only a prefix is scanned: `depth` entries (k if 0) plus one per exclusion. Nodes whose date limit leaves fewer
    than k are retried with a greater depth.
    """
    depth = depth or query.k
    excluded = filters.get_excluded(rows)
    lengths = np.minimum(depth + excluded.get_row_lengths(), len(ranking.columns))
    indices = concatenate_ranges(np.zeros_like(lengths), lengths)
    prefixes = Csr(convert_lengths_to_offsets(lengths), ranking.columns[indices], ranking.values[indices])
    prefixes = prefixes.filter_entries(~excluded.contains(prefixes.get_entry_rows(), prefixes.columns))
    if filters.dates is not None:
        prefixes = prefixes.filter_entries(
            filters.dates[prefixes.columns] <= filters.get_date_limits(rows)[prefixes.get_entry_rows()]
        )
    prefixes = prefixes.filter_entries(prefixes.get_indices_in_row() < query.k)
    is_incomplete = (prefixes.get_row_lengths() < query.k) & (lengths < len(ranking.columns))
    if not is_incomplete.any():
        return prefixes
    chunks = split_rows(rows[is_incomplete], max(1, ENTRIES_PER_CHUNK // (DEPTH_GROWTH_FACTOR * depth)))
    retried = Csr.stack(
        _take_first_allowed(query, filters, chunk, ranking, DEPTH_GROWTH_FACTOR * depth) for chunk in chunks
    )
    return interleave_rows(prefixes.take(np.flatnonzero(~is_incomplete)), retried, is_incomplete)


def interleave_rows(first: Csr, second: Csr, is_second: np.ndarray) -> Csr:
    """Merge two matrices: row i is the next row of `second` if `is_second[i]`, and the next row of `first` if not."""
    return Csr.stack([first, second]).take(np.argsort(np.argsort(is_second, kind="stable")))


def _warn_no_results(query: Query, rows: np.ndarray, is_other_side: np.ndarray, warn: WarningCallback) -> None:
    """Pass `warn` one message per cause for the query nodes `rows`, which get no results."""
    is_unknown = rows >= query.graph.n_nodes
    side_message = "not a target" if query.query_side == "target" else "not a source"
    if query.result_types == () and query.graph.nodes.has_named_types:
        side_message += " of this relation"
    elif query.direction is not None:
        side_message += f", so use {format_option('direction', 'out' if query.direction == 'in' else 'in')}"
    popular_hint = f"{format_option('unknown', 'popular')} returns the most popular nodes"
    causes = {
        "no such node": is_unknown,
        f"it is {side_message}": is_other_side,
        f"it has no edges or usable attributes, or a zero vector; {popular_hint}": ~is_unknown & ~is_other_side,
    }
    for cause, mask in causes.items():
        if len(affected_rows := rows[mask]):
            first_id = as_text(replace(query, rows=affected_rows[:1]).to_rankings(Csr.create_empty(1)).nodes[0])
            count_suffix = f" and {len(affected_rows) - 1:,} more" if len(affected_rows) > 1 else ""
            warn(f"no results for {first_id!r}{count_suffix}: {cause}")
