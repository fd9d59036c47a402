"""`Edges`, the columnar form to which every input is converted before the `Graph` is built.

The converters here create it from a table with selected columns, or from edges with attribute dictionaries.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from msgspec import structs

from arcvec.errors import InputError, SettingError, format_option
from arcvec.graph.categories import Categories
from arcvec.graph.graph import Graph
from arcvec.graph.id_indexing import index_ids, is_polars_series
from arcvec.graph.node_types import generate_relations
from arcvec.graph.ratings import convert_ratings, infer_rating_threshold
from arcvec.graph.roles import assign_roles
from arcvec.io.detection.column_names import (
    RATING_NAMES,
    RELATION_NAMES,
    are_distinct_entity_names,
    are_user_and_item,
    find_names,
)
from arcvec.io.detection.columns import EdgeColumns, may_hold_relations
from arcvec.io.relation_columns import parse_category_column, parse_rating_column
from arcvec.io.table import RELATIONAL_ROLES, SAMPLED_CELLS, ColumnOptions, ColumnSample, LocationError, Table
from arcvec.utils.memory import check_memory

MEMORY_PER_NODE = 100  # estimated bytes, for checking a declared node count against the available memory


@dataclass
class Edges:
    """The arguments of `Graph.from_edges`, and metadata about how the input was read."""

    format: str
    sources: Any
    targets: Any
    weights: Any = None
    times: Any = None
    nodes: Any = None
    target_nodes: Any = None  # set only if the input itself is bipartite
    names: dict[str, str] = field(default_factory=dict)  # display names, by node id
    undirected: Any = False  # one bool, or one per edge
    endpoint_names: tuple[str, str] | None = None  # the names of the source and target columns
    columns: dict[str, str] = field(default_factory=dict)  # the label of the column or attribute, by role
    ignored_columns: list[str] = field(default_factory=list)
    unused_values: list[str] = field(default_factory=list)  # ignored columns or attributes that hold numbers or dates
    skipped: dict[str, int] = field(default_factory=dict)  # row counts, by cause
    styles: dict[str, str | None] = field(default_factory=dict)  # by role; `io.cells` defines styles
    is_positional: bool = False  # see `Table.is_positional`
    relations: Categories | None = None
    ratings: np.ndarray | None = None  # float64, with NaN for an edge without a rating
    rating_threshold: float | None = None  # set only if the input declares it
    source_types: Categories | None = None  # with node types, `nodes` maps each type to ids
    target_types: Categories | None = None

    def is_bipartite(self, options: ColumnOptions) -> bool:
        """Return `options.bipartite` if set, and otherwise infer it from `target_nodes` and the column names."""
        if self.source_types is not None:
            return False
        if options.bipartite is not None:
            return options.bipartite
        return self.target_nodes is not None or (
            self.endpoint_names is not None and are_user_and_item(*self.endpoint_names)
        )

    def to_graph(self, options: ColumnOptions) -> Graph:
        bipartite = self.is_bipartite(options)
        undirected = options.undirected or self.undirected
        if bipartite and np.any(undirected):
            raise SettingError(
                "the edges of a two-sided graph run from sources to targets, so they cannot be undirected: "
                f"with {format_option('bipartite', False)}, both columns hold one kind of node"
            )
        if not bipartite and options.bipartite is None and self.source_types is None:
            self._check_id_space_overlap()
        nodes, target_nodes = self._split_nodes_by_side() if bipartite else (self.nodes, self.target_nodes)
        if self.is_positional:
            nodes, target_nodes = create_index_range(self.sources), create_index_range(self.targets)
        columns = self.sources, self.targets, self.weights, self.times
        relations, threshold = self._resolve_relations(options)
        graph = Graph.from_edges(
            *columns,
            relations=relations,
            source_types=self.source_types,
            target_types=self.target_types,
            nodes=nodes,
            undirected=undirected,
            bipartite=bipartite,
            target_nodes=target_nodes,
        )
        schema = assign_roles(graph.schema, options.predict, options.negative)
        graph.schema = structs.replace(schema, rating_threshold=threshold)
        if any(name and name != node for node, name in self.names.items()):
            names = [self.names.get(str(node), "").replace("\0", " ") for node in graph.ids.tolist()]
            graph.nodes = replace(graph.nodes, names=np.array(names, object))
        return graph

    def _resolve_relations(self, options: ColumnOptions) -> tuple[Categories | None, float | None]:
        """Return the relations, including those that the ratings give, and the rating threshold if there are any."""
        for role in options.get_selected_columns().keys() & RELATIONAL_ROLES - self.columns.keys():
            raise SettingError(f"{format_option(role)} does not apply to this input ({self.format})")
        if self.ratings is None:
            if options.rating_threshold is not None:
                raise SettingError(
                    f"{format_option('rating_threshold')} needs ratings: select them with {format_option('rating')}"
                )
            return self.relations, None
        model_threshold = options.model_schema.rating_threshold if options.model_schema else None
        thresholds = options.rating_threshold, model_threshold, self.rating_threshold
        threshold = next((float(value) for value in thresholds if value is not None), None)
        threshold = infer_rating_threshold(self.ratings) if threshold is None else threshold
        if self.relations is None and self.source_types is not None:
            unrated = generate_relations(self.source_types, self.target_types)
            return convert_ratings(self.ratings, threshold, unrated, keeps_relations=False), threshold
        return convert_ratings(self.ratings, threshold, self.relations), threshold

    def _split_nodes_by_side(self) -> tuple[Any, Any]:
        """Return the source and target node lists. In a combined list, a node that is no edge's target is a source."""
        if self.nodes is None or self.target_nodes is not None:
            return self.nodes, self.target_nodes
        id_map, (nodes, targets) = index_ids([self.nodes, self.targets])
        return id_map.values[np.setdiff1d(nodes, targets)], None

    def _check_id_space_overlap(self) -> None:
        """Raise if the column names suggest two node types but an id occurs in both columns, which is ambiguous."""
        if self.endpoint_names is None or not are_distinct_entity_names(*self.endpoint_names):
            return
        id_map, (sources, targets) = index_ids([self.sources, self.targets])
        if len(shared_ids := sources[np.isin(sources, targets, kind="table")]):
            source_name, target_name = self.endpoint_names
            raise InputError(
                f"the id {id_map.values[shared_ids[0]]} is under both {source_name!r} and {target_name!r}: pass "
                f"{format_option('bipartite', True)} if these are two kinds of node, "
                f"or {format_option('bipartite', False)} if one"
            )


def create_index_range(indices: np.ndarray) -> np.ndarray:
    """Return 0 to `indices.max()` inclusive, after checking that so many nodes fit in memory."""
    node_count = int(indices.max()) + 1
    advice = "if its values are ids and not row indices, pass {'source': edge_index[0], 'target': edge_index[1]}"
    check_memory(MEMORY_PER_NODE * node_count, f"an edge_index with {node_count:,} nodes", advice)
    return np.arange(node_count)


def convert_table_to_edges(
    table: Table, edge_columns: EdgeColumns, time_format: str | None, styles: dict[str, Any] | None = None
) -> Edges:
    """Extract `edge_columns` from `table`, and parse weights and times that are text.

    `styles` holds the number and date styles of a previous file with the same schema.
    """
    edges = Edges(
        table.format,
        table.get_required_column(edge_columns.source, "source id"),
        table.get_required_column(edge_columns.target, "target id"),
    )
    edges.styles = dict(styles or {})
    if edge_columns.weight is not None:
        edges.weights = table.columns[edge_columns.weight]
        if _is_polars_text(edges.weights):
            from arcvec.io.cells import parse_weights

            edges.weights, edges.styles["weight"] = parse_weights(
                table, edge_columns.weight, edges.styles.get("weight")
            )
    if edge_columns.time is not None:
        edges.times = table.columns[edge_columns.time]
        if time_format is not None:
            edges.times = parse_time_column(table, edge_columns.time, time_format)
        elif _is_polars_text(edges.times):
            from arcvec.io.cells import parse_times

            edges.times, edges.styles["time"] = parse_times(table, edge_columns.time, edges.styles.get("time"))
    if edge_columns.relation is not None:
        edges.relations = parse_category_column(table, edge_columns.relation, "relation")
    if edge_columns.source_type is not None and edge_columns.target_type is not None:
        edges.source_types = parse_category_column(table, edge_columns.source_type, "source_type")
        edges.target_types = parse_category_column(table, edge_columns.target_type, "target_type")
    if edge_columns.rating is not None:
        edges.ratings, edges.styles["rating"] = parse_rating_column(
            table, edge_columns.rating, edges.styles.get("rating")
        )
    if edge_columns.kind is not None:
        edges.undirected = _parse_undirected_flags(table.columns[edge_columns.kind])

    labels = [f"{i + 1} ({table.names[i]})" if table.names else str(i + 1) for i in range(table.n_columns)]
    edges.columns = {role: labels[index] for role, index in edge_columns._asdict().items() if index is not None}
    edges.ignored_columns = [label for index, label in enumerate(labels) if index not in edge_columns]
    samples = (
        (name, table.sample_column(index)) for index, name in enumerate(table.names or ()) if index not in edge_columns
    )
    edges.unused_values = [name for name, sample in samples if _may_hold_values(sample, time_format)]
    edges.endpoint_names = (table.names[edge_columns.source], table.names[edge_columns.target]) if table.names else None
    edges.skipped = table.skipped
    edges.is_positional = table.is_positional
    return edges


def parse_time_column(table: Table, index: int, time_format: str) -> Any:
    """Return column `index` parsed with `time_format`. Raise `LocationError` at the first cell that does not match."""
    from arcvec.io.cells import parse_formatted_times

    column = table.get_required_column(index, "time")
    if hasattr(column[0], "timetuple") or isinstance(column[0], np.datetime64):
        return column  # already parsed
    cells = column.cast(str).to_list() if is_polars_series(column) else list(map(str, column))
    times = parse_formatted_times(cells, time_format)
    if len(invalid_rows := np.flatnonzero(np.isnan(times))):
        row = int(invalid_rows[0])
        problem = f"the time {cells[row]!r} does not match {format_option('time_format', time_format)}"
        raise LocationError(table.format_location(row), problem)
    return times


def _is_polars_text(column: Any) -> bool:
    return is_polars_series(column) and str(column.dtype) == "String"


def _may_hold_values(sample: ColumnSample, time_format: str | None) -> bool:
    """Return whether a column could hold weights or times. With a `time_format`, any cell with a digit may be one."""
    has_digits = bool(sample.distinct_values) and all(any(map(str.isdigit, cell)) for cell in sample.distinct_values)
    return sample.is_numeric or sample.is_temporal or (time_format is not None and has_digits)


def _parse_undirected_flags(edge_types: Any) -> np.ndarray:
    """Return a mask of the edges whose value in Gephi's Type column is "undirected", ignoring case."""
    if _is_polars_text(edge_types):
        return (edge_types.str.to_lowercase() == "undirected").fill_null(False).to_numpy()
    return np.array(
        [isinstance(edge_type, str) and edge_type.lower() == "undirected" for edge_type in edge_types], bool
    )


def check_no_column_options(options: ColumnOptions) -> None:
    """Reject `options.source` and `options.target` for an input that has no columns."""
    if options.source is not None or options.target is not None:
        raise SettingError(
            f"{format_option('source')} and {format_option('target')} choose columns, and this input has none"
        )


def convert_attributed_edges(
    format: str,
    edges: list[tuple[Any, Any, dict[str, Any]]],
    options: ColumnOptions,
    default_weight_names: tuple[str, ...],
) -> Edges:
    """Convert (source, target, attributes) triples. The column selectors of `options` name attributes.

    By default, the weight is the first of `default_weight_names` that any edge has. A missing weight is 1.
    """
    check_no_column_options(options)
    attribute_keys = {str(name): name for *_, attributes in edges for name in attributes}
    for requested in options.get_selected_columns().values():
        if requested != "weight" and str(requested) not in attribute_keys:
            available = ", ".join(map(repr, sorted(attribute_keys)[:20])) or "none"
            raise InputError(f"no edge has the attribute {requested!r}: they have {available}")
    result = Edges(format, [edge[0] for edge in edges], [edge[1] for edge in edges])
    if options.weight is None or options.weight is True:
        weight = next((attribute_keys[name] for name in default_weight_names if name in attribute_keys), None)
    else:
        weight = attribute_keys.get(str(options.weight))
    if weight is not None:
        result.weights = [attributes.get(weight, 1) for *_, attributes in edges]
        result.columns["weight"] = str(weight)
    if not isinstance(options.time, bool | None):
        result.times = [attributes.get(attribute_keys[str(options.time)]) for *_, attributes in edges]
        result.columns["time"] = str(options.time)
        if options.time_format is not None:
            result.times = parse_time_column(Table(None, [result.times]), 0, options.time_format)

    def extract_attribute(role: str, default_names: Sequence[str]) -> Table | None:
        """Return the attribute that has `role` as a table of one column, if there is one."""
        selector, names = getattr(options, role), sorted(attribute_keys.keys() - result.columns.values())
        if selector is False:
            return None
        is_default = selector is None or selector is True
        for name in [names[i] for i in find_names(names, default_names)] if is_default else [str(selector)]:
            table = Table([name], [[attributes.get(attribute_keys[name]) for *_, attributes in edges]])
            if not is_default or may_hold_relations(table, 0):
                result.columns[role] = name
                return table
        return None

    if table := extract_attribute("relation", RELATION_NAMES):
        result.relations = parse_category_column(table, 0, "relation")
    if table := extract_attribute("rating", RATING_NAMES):
        result.ratings, _ = parse_rating_column(table, 0, None)
    for name in attribute_keys.keys() - result.columns.values():
        cells = [attributes.get(attribute_keys[name]) for *_, attributes in edges[:SAMPLED_CELLS]]
        sample = Table(None, [cells]).sample_column(0)
        result.unused_values += [name] if _may_hold_values(sample, options.time_format) else []
    return result
