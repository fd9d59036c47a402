"""Select the columns of a parsed table that hold an edge's endpoints and values, or a node's id and label."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from arcvec.errors import InputError, format_option
from arcvec.graph.id_indexing import CONTAINER_TYPES, is_missing, is_polars_series
from arcvec.io.detection import column_checks
from arcvec.io.detection.column_names import (
    AMBIGUOUS_RELATION_NAMES,
    DIRECTION_VALUES,
    EDGE_TYPE_NAMES,
    ID_NAMES,
    LABEL_NAMES,
    RATING_NAMES,
    RELATION_NAMES,
    SOURCE_TYPE_NAMES,
    TARGET_TYPE_NAMES,
    TIME_NAMES,
    WEIGHT_NAMES,
    find_named_pairs,
    find_names,
    normalize_column_name,
)
from arcvec.io.table import OPTIONAL_ROLES, TYPE_ROLES, ColumnOptions, NoRowsError, Table

INDEX_NAMES = "", "Unnamed: 0", "__index_level_0__"  # pandas' row labels


class EdgeColumns(NamedTuple):
    """The 0-based column index of each role. `kind` is Gephi's Directed/Undirected column."""

    source: int
    target: int
    weight: int | None = None
    time: int | None = None
    kind: int | None = None
    relation: int | None = None
    rating: int | None = None
    source_type: int | None = None
    target_type: int | None = None


def select_edge_columns(table: Table, options: ColumnOptions, n_declared_columns: int = 0) -> EdgeColumns:
    """Assign roles from `options`, then from default column names, and validate inferred roles against the data.

    `n_declared_columns` is the number of leading columns that the file format defines as source, target, weight and
    time, in that order. If it is nonzero, the validation is skipped.
    """
    if not table.n_rows:
        raise NoRowsError("it holds no rows")
    if table.n_columns < 2:
        hint = f": specify the separator with {format_option('delimiter')}" if table.separator else ""
        raise InputError(f"an edge needs two columns, and there is only one{hint}")
    if not n_declared_columns:
        column_checks.check_edge_list_shape(table, options)
    specified: dict[str, Any] = {
        role: resolve_column_index(selector, table) for role, selector in options.get_selected_columns().items()
    }
    if len(set(specified.values())) < len(specified):
        numbers = [index + 1 for index in specified.values()]
        raise InputError(f"one column was chosen twice: the selected columns are {numbers}")
    source, target = specified.get("source"), specified.get("target")
    defaults = _find_default_columns(table, specified, n_declared_columns) if table.n_columns > 2 else {}

    def list_candidates() -> list[int]:
        reserved = {*defaults.values(), *(specified.get(role) for role in OPTIONAL_ROLES)}
        indices = (i for i in range(table.n_columns) if i not in reserved)
        named_indices = (i for i in indices if _get_column_name(table, i) not in INDEX_NAMES)
        return sorted(named_indices, key=lambda index: index not in table.key_columns)

    if len(list_candidates()) < 2:  # as in `user,behavior,time`
        defaults = {role: index for role, index in defaults.items() if role in ("weight", "time", "kind")}
    candidates = list_candidates()
    relation = None
    if table.names is None and not n_declared_columns and "relation" not in specified and len(candidates) == 3:
        relation = _find_unnamed_relation_column(table, options, candidates)
    if is_triples := relation is not None and relation not in (source, target):
        defaults["relation"] = candidates.pop(candidates.index(relation))
    endpoints = _select_endpoint_columns(table, source, target, candidates)
    if not n_declared_columns:
        if table.names is None and not is_triples:
            column_checks.check_unnamed_columns(table, options, endpoints, candidates)
        elif table.names and source is None and target is None:
            column_checks.check_named_endpoints(table, endpoints, candidates)
        column_checks.check_single_ids(table, endpoints, is_inferred=source is None or target is None)
    usable_defaults = {
        role: index
        for role, index in defaults.items()
        if getattr(options, role, None) is not False and index not in endpoints and not _is_empty_column(table, index)
    }
    columns = usable_defaults | specified | {"source": endpoints[0], "target": endpoints[1]}
    if len(type_roles := columns.keys() & TYPE_ROLES) == 1:
        if type_roles <= specified.keys() and options.source_type is not False and options.target_type is not False:
            raise InputError(f"node types need both {format_option('source_type')} and {format_option('target_type')}")
        del columns[type_roles.pop()]
    return EdgeColumns(**columns)


def _find_unnamed_relation_column(table: Table, options: ColumnOptions, candidates: list[int]) -> int | None:
    """Return which of three `candidates` holds relations: one that has only a model's, or the middle of triples."""
    known_columns = [index for index in find_known_relation_columns(table, options) if index in candidates[1:]]
    if known_columns:
        return known_columns[0]
    return candidates[1] if column_checks.are_triples(table, candidates) else None


def find_known_relation_columns(table: Table, options: ColumnOptions) -> list[int]:
    """Return the text columns of an update that hold only names of the model's relations."""
    if options.model_schema is None or not options.model_schema.has_named_relations:
        return []
    names = {relation.name for relation in options.model_schema.relations}
    samples = map(table.sample_column, range(min(table.n_columns, column_checks.MAX_COMPARED_COLUMNS)))
    return [index for index, sample in enumerate(samples) if sample.is_text and sample.distinct_values <= names]


def _find_default_columns(table: Table, specified: dict[str, int], n_declared_columns: int) -> dict[str, int]:
    """Return, by optional role, the first column that has a default name or position and is not in `specified`."""
    names = table.names or []

    def find_normalized(default_names: Sequence[str]) -> list[int]:
        return [index for index, name in enumerate(names) if normalize_column_name(name) in default_names]

    declared = range(min(n_declared_columns, table.n_columns))
    relation_names = [*RELATION_NAMES, *(AMBIGUOUS_RELATION_NAMES if find_named_pairs(names) else ())]
    matches = {
        "weight": [*find_normalized(WEIGHT_NAMES), *declared[2:3]],
        "time": [*find_normalized(TIME_NAMES), *declared[3:4]],
        "kind": [index for index in find_normalized(EDGE_TYPE_NAMES) if not may_hold_relations(table, index)],
        "relation": [index for index in find_names(names, relation_names) if may_hold_relations(table, index)],
        "rating": find_names(names, RATING_NAMES),
    }
    type_matches = dict(
        zip(TYPE_ROLES, (find_names(names, SOURCE_TYPE_NAMES), find_names(names, TARGET_TYPE_NAMES)), strict=True)
    )
    if all(role in specified or len(indices) == 1 for role, indices in type_matches.items()):
        matches |= type_matches
    unused = {role: [i for i in indices if i not in specified.values()] for role, indices in matches.items()}
    return {role: indices[0] for role, indices in unused.items() if indices}


def may_hold_relations(table: Table, index: int) -> bool:
    """Return whether column `index` has values, which are neither nested nor Gephi's Directed and Undirected."""
    column = table.columns[index]
    if column.dtype.is_nested() if is_polars_series(column) else isinstance(column[0], CONTAINER_TYPES):
        return False
    values = set(map(str.lower, table.sample_column(index).distinct_values))
    return not values <= DIRECTION_VALUES if values else not _is_empty_column(table, index)


def _select_endpoint_columns(
    table: Table, source: int | None, target: int | None, candidates: list[int]
) -> tuple[int, int]:
    """Fill in whichever of `source` and `target` is None, from the column names or else the first `candidates`."""
    if source is not None and target is not None:
        return source, target
    pairs = find_named_pairs(table.names or ())
    if table.names and (len(pairs) > 1 or (not pairs and len(candidates) > 2)):
        pairs = [pair for pair in pairs if source in (None, pair[0]) and target in (None, pair[1])]
        if len(pairs) != 1:
            problem = f"it is not clear which of the columns {_format_column_names(table.names)} hold the nodes"
            raise column_checks.create_ambiguity_error(
                table, problem, pairs or column_checks.infer_endpoint_pairs(table, candidates)
            )
    named = pairs[0] if pairs else ()
    if source is None:
        source = next((index for index in (*named, *candidates) if index != target and index in candidates), None)
    if target is None:
        target = next(
            (index for index in (*reversed(named), *candidates) if index != source and index in candidates), None
        )
    if source is None or target is None:
        raise InputError("no two columns are left for the source and the target")
    return source, target


def _get_column_name(table: Table, index: int) -> str | None:
    return table.names[index].strip() if table.names else None


def _is_empty_column(table: Table, index: int) -> bool:
    """Return whether every cell is missing. Gephi exports its Timestamp column even if no edge has a timestamp."""
    if table.sample_column(index).distinct_values:
        return False
    return all(is_missing(cell) or cell == "" for cell in table.columns[index])


def _format_column_names(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:20]) + (", ..." if len(names) > 20 else "")


def resolve_column_index(selector: str | int | bool | None, table: Table) -> int | None:
    """Return the 0-based index for a column name or a 1-based number. Return None if `selector` is None or a bool."""
    if selector is None or isinstance(selector, bool):
        return None
    if isinstance(selector, str):
        names = table.names or []
        casefolded = [name.strip().casefold() for name in names]
        if selector in names:
            return names.index(selector)
        if selector.strip().casefold() in casefolded:
            return casefolded.index(selector.strip().casefold())
        if not selector.isdecimal():
            hint = (
                f"the columns are {_format_column_names(names)}" if names else "there is no header, so give its number"
            )
            raise InputError(f"no column {selector!r}: {hint}")
    if not 1 <= int(selector) <= table.n_columns:
        raise InputError(f"no column {selector}: they are numbered from 1 to {table.n_columns}")
    return int(selector) - 1


def select_label_columns(names: Sequence[str] | None, columns: Sequence[Any]) -> tuple[Any, Any]:
    """Return the id column and the label column: those with default names, or else the first two."""
    if len(columns) < 2:
        raise InputError("labels need two columns: id and label")
    normalized = [normalize_column_name(name) for name in names or ()]
    start = int(len(normalized) > 2 and not normalized[0])  # skip an unnamed column of row numbers
    label = next((index for index, name in enumerate(normalized) if name in LABEL_NAMES), start + 1)
    first_other = start + (label == start)
    node = next((index for index, name in enumerate(normalized) if name in ID_NAMES and index != label), first_other)
    return columns[node], columns[label]
