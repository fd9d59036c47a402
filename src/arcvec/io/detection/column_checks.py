"""Validate the column roles that `columns` selects against samples of the data.

A check never changes the selection: it passes, or raises an `InputError` that suggests alternatives. `endpoints` is the
selected (source, target) pair of column indices, and `candidates` lists the columns that may hold node ids.
"""

import re
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from arcvec.errors import InputError, format_option
from arcvec.io.detection.column_names import (
    WEIGHT_NAMES,
    are_reversed_names,
    are_unambiguous_names,
    find_named_pairs,
    is_id_name,
    normalize_column_name,
    split_words,
)
from arcvec.io.table import ColumnOptions, ColumnSample, Table

ColumnPair = tuple[int, int]

MAX_EDGE_COLUMNS = 4  # source, target, weight and time
MAX_COMPARED_COLUMNS = 12  # the checks sample at most this many columns
MIN_RELATIVE_OVERLAP = 0.8  # the first column pair with more than this fraction of the best overlap is selected
MIN_LIST_FRACTION = 0.25  # a column holds lists if more than this fraction of its distinct values look like lists
BRACKETS, PARENTHESES = re.compile(r"""[\[{](|['"].*['"]|.*,.*)[\]}]"""), re.compile(r"\(.*,.*\)")
LIST_SEPARATORS, LIST_SEPARATORS_OR_SPACES = re.compile(r"[,;|]"), re.compile(r"[,;|\s]+")
TUPLE_START, TUPLE_END = re.compile(r"[(\[{]+[^()\[\]{}]+"), re.compile(r"[^(\[{]+[)\]}]")
ONE_EDGE_PER_ROW_HINT = "write each edge on a row of its own"


def format_options(**options: Any) -> str:
    """Format several options in the syntax of the current interface: CLI flags or Python keyword arguments."""
    formatted = [format_option(name, value) for name, value in options.items()]
    return (" " if formatted[0].startswith("-") else ", ").join(formatted)


def format_edge(endpoints: Sequence[Any]) -> str:
    """Return "source -> target" for an error message, with each id on one line and truncated to 40 characters."""
    source, target = (" ".join(str(node).split())[:40] for node in endpoints)
    return f"{source} -> {target}"


def create_ambiguity_error(table: Table, problem: str, pairs: Sequence[ColumnPair]) -> InputError:
    """Return an error that shows, for each of `pairs`, the resulting first edge and the options that select it."""
    alternatives = [
        f"{format_edge(table.get_first_edge(*pair))} with {_format_pair_options(table, pair)}" for pair in pairs
    ]
    if not alternatives:
        return InputError(f"{problem}: choose them with {format_option('source')} and {format_option('target')}")
    return InputError(f"{problem}. The first edge is {'; or '.join(alternatives)}")


def _format_pair_options(table: Table, pair: ColumnPair) -> str:
    """Return the options that resolve the ambiguity in favor of `pair`: its columns, or the roles of the others."""
    value_columns = _find_unassigned_columns(table, pair)
    if not value_columns:
        names = table.names or []
        is_usable = [bool(names) and names[i].isidentifier() and names.count(names[i]) == 1 for i in pair]
        source, target = (names[i] if all(is_usable) else i + 1 for i in pair)
        may_have_relations = not names and pair == (0, 1) and table.n_columns > 2
        return format_options(source=source, target=target) + f" or {format_options(relation=3)}" * may_have_relations
    numeric = [index for index in value_columns if table.sample_column(index).is_numeric]
    signed = [index for index in numeric if (table.sample_column(index).numbers < 0).any()]
    options = [format_options(weight=index + 1) for index in numeric[:2] if index not in signed]
    options += [format_options(time=index + 1) for index in value_columns[:2] if index not in signed]
    options += [format_options(rating=index + 1) for index in (signed or numeric)[:1]]
    warning = f" (which also makes edges of the rows that are negative in column {signed[0] + 1})" if signed else ""
    return " or ".join([*options, format_options(weight=False) + warning])


def _find_unassigned_columns(table: Table, pair: ColumnPair) -> list[int]:
    """Return the later columns that may hold weights or times, if there is no header and `pair` is the first two."""
    if table.names or pair != (0, 1):
        return []
    others = range(2, min(table.n_columns, MAX_COMPARED_COLUMNS))
    return [
        index for index in others if table.sample_column(index).is_numeric or table.sample_column(index).is_temporal
    ]


def infer_endpoint_pairs(table: Table, candidates: Sequence[int]) -> list[ColumnPair]:
    """Return the (source, target) column pairs that the data suggests, most likely first."""
    candidates = _drop_unlikely_columns(table, candidates)
    first_two = candidates[0], candidates[1]
    are_disjoint = not _compute_pair_overlap(table, first_two)
    overlapping_pair = _find_overlapping_pair(table, candidates)
    if are_disjoint and overlapping_pair and _are_text_columns(table, overlapping_pair):
        return [overlapping_pair]
    if are_disjoint and len(candidates) > 2 and _may_be_triples(*map(table.sample_column, candidates[:3])):
        outer_pair = candidates[0], candidates[2]
        n_relations, n_objects = (len(table.sample_column(index).distinct_values) for index in candidates[1:3])
        if n_relations == n_objects:
            return [first_two, outer_pair]
        return [outer_pair] if n_relations == 1 or _compute_pair_overlap(table, outer_pair) else [outer_pair, first_two]
    return (
        [overlapping_pair, first_two]
        if overlapping_pair and _compute_pair_overlap(table, overlapping_pair) > _compute_pair_overlap(table, first_two)
        else [first_two]
    )


def _drop_unlikely_columns(table: Table, candidates: Sequence[int]) -> Sequence[int]:
    """Narrow `candidates` by each criterion in turn, unless it would leave fewer than two columns."""
    names = table.names or [""] * table.n_columns
    criteria: list[Callable[[int], bool]] = [
        lambda index: not table.sample_column(index).is_dates_or_fractions,
        lambda index: index not in table.key_columns or len(table.sample_column(index).distinct_values) > 1,
        lambda index: is_id_name(names[index]) and normalize_column_name(names[index]) != "id",
    ]
    for criterion in criteria:
        if len(remaining := list(filter(criterion, candidates[:MAX_COMPARED_COLUMNS]))) > 1:
            candidates = remaining
    return candidates


def _may_be_triples(subjects: ColumnSample, relations: ColumnSample, objects: ColumnSample) -> bool:
    """Return whether three columns could be the subject, relation and object of knowledge graph triples."""
    is_same_type = subjects.is_text == objects.is_text and not objects.is_temporal
    return relations.is_text and is_same_type and len(relations.distinct_values) <= len(objects.distinct_values)


def are_triples(table: Table, columns: Sequence[int]) -> bool:
    """Return whether the middle one of three unnamed `columns` holds relations: text that is in neither other one.

    So that (user, item, value) rows do not qualify, the outer columns must share ids, or the last must have more
    distinct values than the middle.
    """
    subjects, relations, objects = map(table.sample_column, columns)
    if not relations.is_text or relations.compute_jaccard(subjects) or relations.compute_jaccard(objects):
        return False
    if subjects.is_dates_or_fractions or objects.is_dates_or_fractions:
        return False
    if subjects.compute_jaccard(objects):
        return subjects.is_text or _may_be_triples(subjects, relations, objects)
    has_fewer_relations = len(relations.distinct_values) < len(objects.distinct_values)
    return has_fewer_relations and _may_be_triples(subjects, relations, objects)


def _find_overlapping_pair(table: Table, candidates: Sequence[int]) -> ColumnPair | None:
    """Return the first column pair whose id overlap is near the maximum, or None. Yes/no flags do not count as ids."""
    id_columns = [i for i in candidates[:MAX_COMPARED_COLUMNS] if table.sample_column(i).may_be_ids]
    pairs = [
        (i, j)
        for i, j in combinations(id_columns, 2)
        if len(table.sample_column(i).distinct_values | table.sample_column(j).distinct_values) > 2
    ]
    max_overlap = max((_compute_pair_overlap(table, pair) for pair in pairs), default=0)
    return next(
        (pair for pair in pairs if _compute_pair_overlap(table, pair) > MIN_RELATIVE_OVERLAP * max_overlap), None
    )


def _compute_pair_overlap(table: Table, pair: ColumnPair) -> float:
    return table.sample_column(pair[0]).compute_jaccard(table.sample_column(pair[1]))


def _are_text_columns(table: Table, columns: Sequence[int]) -> bool:
    return all(table.sample_column(index).is_text for index in columns)


def check_edge_list_shape(table: Table, options: ColumnOptions) -> None:
    """Reject a table that is not an edge list, such as adjacency lists, an adjacency matrix or printed tuples."""
    if all(cell.endswith(":") for cell in table.sample_column(0).cells) and table.separator:  # as in `1: 2 3`
        raise InputError(f"these are adjacency lists: {ONE_EDGE_PER_ROW_HINT}")
    if table.separator and _has_bracketed_rows(table):
        example = table.sample_column(0).cells[0][:40]
        raise InputError(
            f"its rows are in brackets, like printed tuples, so the first id would be {example!r}: write the rows "
            f"without brackets and quotes, or pass {format_option('delimiter')} if the brackets belong to the ids"
        )
    if table.n_columns < 3 or find_named_pairs(table.names or ()):
        return
    if _is_adjacency_matrix(table, options):
        raise InputError(f"this is an adjacency matrix: {ONE_EDGE_PER_ROW_HINT}, or pass it in Python as SciPy sparse")
    if table.names or None not in (options.source, options.target):
        return
    samples = [table.sample_column(index) for index in range(min(table.n_columns, MAX_COMPARED_COLUMNS))]
    is_same_type = len({sample.is_numeric for sample in samples}) == 1
    if table.n_rows == 2 and table.n_columns > MAX_EDGE_COLUMNS and is_same_type:
        raise InputError(f"this looks like a row of sources above a row of targets: {ONE_EDGE_PER_ROW_HINT}")
    nodes, *others = samples
    if table.n_columns > 3 and _may_be_triples(*samples[:3]) and not nodes.compute_jaccard(others[0]):
        node_sample = ColumnSample(nodes.cells + others[1].cells)
        if _is_majority_contained(others[2], node_sample) and (others[2].is_text or "" in others[-1].cells):
            raise InputError(f"its rows list several targets after a relation, as SIF allows: {ONE_EDGE_PER_ROW_HINT}")
    if len(nodes.distinct_values) < len(nodes.cells) or table.n_rows < 2:
        return  # adjacency lists have one row for each node
    is_ragged = "" in others[-1].cells
    may_be_weighted = nodes.is_numeric and not is_ragged and table.n_columns <= MAX_EDGE_COLUMNS
    are_all_nodes = not may_be_weighted and all(_is_majority_contained(other, nodes) for other in others)
    if are_all_nodes or (is_ragged and table.n_columns > 3 and len({other.is_numeric for other in others}) == 1):
        raise InputError(f"these are adjacency lists: {ONE_EDGE_PER_ROW_HINT}")


def _has_bracketed_rows(table: Table) -> bool:
    """Return whether each row opens a bracket in its first cell and closes it in a later one, as in `(1, 2)`."""
    if not all(map(TUPLE_START.fullmatch, table.sample_column(0).cells)):
        return False
    later_columns = range(1, min(table.n_columns, MAX_COMPARED_COLUMNS))
    return any(all(map(TUPLE_END.match, table.sample_column(index).cells)) for index in later_columns)


def _is_majority_contained(sample: ColumnSample, nodes: ColumnSample) -> bool:
    """Return whether more than half of the distinct values of `sample` occur in `nodes`."""
    return 2 * len(sample.distinct_values & nodes.distinct_values) > len(sample.distinct_values)


def _is_adjacency_matrix(table: Table, options: ColumnOptions) -> bool:
    """Return whether `table` is numeric and has its row labels as column names, is square, or holds only 0 and 1."""
    samples = [table.sample_column(index) for index in range(min(table.n_columns, MAX_COMPARED_COLUMNS))]
    if not all(sample.is_numeric for sample in samples[1:]):
        return False
    if table.names and samples[0].distinct_values <= set(table.names[1:]) and table.n_rows > 1:
        return True
    if options.get_selected_columns().keys() - {"target"}:
        return False
    if table.n_rows == table.n_columns and samples[0].is_numeric:
        has_zero_diagonal = not any(sample.numbers[index] for index, sample in enumerate(samples))
        if has_zero_diagonal or table.n_columns > MAX_EDGE_COLUMNS:
            return True
    return table.n_rows > 2 and all(np.isin(sample.numbers, (0, 1)).all() for sample in samples[1:])


def check_unnamed_columns(
    table: Table, options: ColumnOptions, endpoints: ColumnPair, candidates: Sequence[int]
) -> None:
    """Check a table without a header: `options` must give the roles of extra columns, and agree with the data."""
    if table.n_columns == 2:
        return
    are_endpoints_specified = None not in (options.source, options.target)
    are_values_specified = options.weight is False or options.time is False
    are_values_specified |= bool(options.get_selected_columns().keys() - {"source", "target"})
    if are_endpoints_specified and (
        are_values_specified or not _find_unassigned_columns(table, (min(endpoints), max(endpoints)))
    ):
        return
    pairs = infer_endpoint_pairs(table, candidates)
    if are_values_specified and (endpoints in pairs or endpoints != (candidates[0], candidates[1])):
        return
    raise create_ambiguity_error(
        table, f"there are {table.n_columns} columns and no header to say what they hold", pairs
    )


def check_named_endpoints(table: Table, endpoints: ColumnPair, candidates: Sequence[int]) -> None:
    """Reject `endpoints` selected by name if the names are ambiguous or other columns appear to hold the ids."""
    names = table.names or []
    source, target = names[endpoints[0]], names[endpoints[1]]
    if weight_name := next((name for name in (source, target) if normalize_column_name(name) in WEIGHT_NAMES), None):
        raise create_ambiguity_error(
            table, f"the column {weight_name!r} holds weights, so a column of ids may be missing", [endpoints]
        )
    if not find_named_pairs([source, target]) and are_reversed_names(source, target):
        problem = f"the names {source!r} and {target!r} may mean that edges run from the second to the first"
        raise create_ambiguity_error(table, problem, [(endpoints[1], endpoints[0]), endpoints])
    # A column such as `source_country` is an attribute of the source, not an alternative to it.
    endpoint_words = {*split_words(source), *split_words(target)} - {"id"}
    others = [
        index for index in candidates if index not in endpoints and endpoint_words.isdisjoint(split_words(names[index]))
    ]
    if others and (alternative := _find_alternative_pair(table, endpoints, others)):
        problem = f"the columns {source!r} and {target!r} have endpoint names, but others seem to hold the nodes"
        raise create_ambiguity_error(table, problem, [alternative, endpoints])


def _find_alternative_pair(table: Table, endpoints: ColumnPair, others: list[int]) -> ColumnPair | None:
    """Return a column pair that is more likely than `endpoints` to hold the node ids, or None."""
    source, target = endpoints
    names = table.names or []
    if len(others) > 1 and _is_interval(table, endpoints):
        overlapping_pair = _find_overlapping_pair(table, others)
        if overlapping_pair and (_are_text_columns(table, overlapping_pair) or overlapping_pair[1] < source):
            return overlapping_pair
        alternatives = [index for index in others if names[index].casefold() != "id"]
        if len(alternatives) > 1 and (alternatives[1] < source or table.sample_column(source).is_temporal):
            return alternatives[0], alternatives[1]
    if _compute_pair_overlap(table, endpoints):
        return None
    overlapping_pair = _find_overlapping_pair(table, sorted([*endpoints, *others]))
    # Counts and ratings overlap too, so an overlap of numeric columns counts only against ambiguous names.
    are_names_ambiguous = (
        overlapping_pair
        and set(overlapping_pair).isdisjoint(endpoints)
        and not are_unambiguous_names(names[source], names[target])
    )
    if overlapping_pair and (
        are_names_ambiguous
        or _are_text_columns(table, overlapping_pair)
        or find_named_pairs([names[index] for index in overlapping_pair])
    ):
        min_distinct_count = min(len(table.sample_column(index).distinct_values) for index in endpoints)
        first_values, second_values = (table.sample_column(index).distinct_values for index in overlapping_pair)
        if len(first_values | second_values) >= min_distinct_count:
            return overlapping_pair
    # A column named `source` may hold the row's provenance.
    preceding = [index for index in others if index < target and table.sample_column(index).may_be_ids]
    if preceding and normalize_column_name(names[source]) == "source" and table.sample_column(source).is_text:
        n_sources, n_alternatives = (
            len(table.sample_column(index).distinct_values) for index in (source, preceding[-1])
        )
        if n_sources <= n_alternatives and (
            source > target or 2 * n_sources < n_alternatives < len(table.sample_column(source).cells)
        ):
            return preceding[-1], target
    return None


def _is_interval(table: Table, endpoints: ColumnPair) -> bool:
    """Return whether `endpoints` hold the start and end of an interval, such as a call or a contract."""
    starts, stops = table.sample_column(endpoints[0]), table.sample_column(endpoints[1])
    if starts.is_numeric and stops.is_numeric:
        has_start_name = normalize_column_name((table.names or [])[endpoints[0]]) in ("start", "from")
        return has_start_name and not (starts.numbers > stops.numbers).any()
    return starts.is_temporal


def check_single_ids(table: Table, endpoints: ColumnPair, is_inferred: bool) -> None:
    """Reject an endpoint column whose cells are lists of ids.

    Bracketed or delimited lists are always rejected. Weaker evidence (parentheses, spaces, any integers) counts only if
    `is_inferred`, so that specifying the columns overrides it.
    """
    for index, other in endpoints, endpoints[::-1]:
        column, nodes = table.sample_column(index), table.sample_column(other)
        if "".join(column.cells).isalnum():
            continue
        if _has_id_lists(column, nodes, BRACKETS, LIST_SEPARATORS):
            advice = ""
        elif is_inferred and _has_id_lists(column, nodes, PARENTHESES, LIST_SEPARATORS_OR_SPACES, accept_integers=True):
            advice = (
                ". If each cell is one id after all, pass "
                f"{format_options(source=endpoints[0] + 1, target=endpoints[1] + 1)}"
            )
        else:
            continue
        example = max(column.cells[:20], key=len)[:40]
        raise InputError(f"column {index + 1} holds lists of ids, such as {example!r}: {ONE_EDGE_PER_ROW_HINT}{advice}")


def _has_id_lists(
    column: ColumnSample,
    nodes: ColumnSample,
    bracket_pattern: re.Pattern[str],
    separator_pattern: re.Pattern[str],
    accept_integers: bool = False,
) -> bool:
    """Return whether the cells of `column` are lists, and those of `nodes`, the other endpoint column, are not.

    A list matches `bracket_pattern`, or splits at `separator_pattern` into items of which most occur in `nodes`.
    With `accept_integers`, items that are all integers also count.
    """
    threshold = MIN_LIST_FRACTION * len(column.distinct_values)
    if len(list(filter(bracket_pattern.fullmatch, column.distinct_values))) > threshold:
        return not any(map(bracket_pattern.fullmatch, nodes.distinct_values))
    list_cells = [cell for cell in column.distinct_values if separator_pattern.search(cell.strip())]
    if len(list_cells) <= threshold or any(map(separator_pattern.search, nodes.distinct_values)):
        return False
    items = [item.strip() for cell in list_cells for item in separator_pattern.split(cell)]
    are_nodes = 2 * sum(item in nodes.distinct_values for item in items) > len(items)
    return are_nodes or (accept_integers and all(map(str.isdecimal, items)))
