"""Read node tables from files or objects, and merge them into a graph whose edges have been read.

This is the entry point for both `read_graph` and model updates. `table.py` converts each table to `Nodes`.
"""

import os
from collections.abc import Iterable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict
from zipfile import BadZipFile

import numpy as np

from arcvec.errors import InputError, SettingError, format_option
from arcvec.graph.attributes import create_missing_array, has_value
from arcvec.graph.declaration import declare_node_types
from arcvec.graph.graph import Graph
from arcvec.graph.ids import IdMap, as_text
from arcvec.graph.node_dates import align_node_dates, infer_edge_times
from arcvec.graph.node_union import merge_node_attributes, merge_nodes
from arcvec.graph.nodes import SIDES, Nodes, Side, TypeSelector
from arcvec.graph.schema import Schema
from arcvec.io.content import prefix_errors
from arcvec.io.detection.column_names import ID_NAMES, NAME_NAMES, is_id_name, normalize_column_name
from arcvec.io.detection.dialect import SEPARATOR_NAMES
from arcvec.io.detection.file_format import open_file
from arcvec.io.detection.header import MAX_TITLE_LINES
from arcvec.io.input_schema import InputSchema
from arcvec.io.nodes.keys import ARGUMENT_BY_SIDE, JoinKeys, check_side
from arcvec.io.nodes.objects import open_node_object
from arcvec.io.nodes.types import is_type_mapping, split_by_type
from arcvec.io.options import ReadOptions
from arcvec.io.table import NUMBER, TIMESTAMP, NoRowsError, Table
from arcvec.utils.files import PathLike, get_format_suffix
from arcvec.utils.forks import make_fork_safe

if TYPE_CHECKING:
    from arcvec.io.nodes.table import NodeTableSpec

ColumnSelection = str | Iterable[str | int] | Mapping[str, str] | None
ColumnRoles = dict[str, dict[str, str]]  # table label, such as "target_nodes" -> column name -> role
EMPTY_NODES = Nodes(np.empty(0, np.int64))
DELIMITER_SAMPLE_BYTES = 1 << 16  # the length of the file prefix that `_choose_delimiter` examines


class NodeArguments(TypedDict, total=False):
    """The fields of `NodeTables`, as keyword arguments."""

    nodes: Any
    target_nodes: Any
    node_columns: ColumnSelection
    target_node_columns: ColumnSelection


@dataclass(frozen=True, eq=False)
class NodeTables:
    """The node table arguments that `read_graph` documents. An instance is truthy if it has a table."""

    nodes: Any = None
    target_nodes: Any = None
    node_columns: ColumnSelection = None
    target_node_columns: ColumnSelection = None

    def __post_init__(self) -> None:
        for table_argument, columns_argument in ("nodes", "node_columns"), ("target_nodes", "target_node_columns"):
            if getattr(self, table_argument) is None and getattr(self, columns_argument) is not None:
                raise SettingError(
                    f"{format_option(columns_argument)} selects columns of {format_option(table_argument)}, "
                    "which is not given"
                )

    def __bool__(self) -> bool:
        return self.nodes is not None or self.target_nodes is not None

    def group_by_side(self) -> dict[Side, tuple[Any, ColumnSelection]]:
        """Return (table, column selection) for each side that has a table."""
        pairs = (self.nodes, self.node_columns), (self.target_nodes, self.target_node_columns)
        return {side: pair for side, pair in zip(ARGUMENT_BY_SIDE, pairs, strict=True) if pair[0] is not None}


def read_nodes(
    tables: NodeTables, graph: Graph, options: ReadOptions, input_schema: InputSchema, is_update: bool = False
) -> tuple[Nodes, Schema, ColumnRoles]:
    """Return the tables' nodes, the graph's schema with the unit of the node dates, and the role of each column.

    The nodes have as many id spaces as `graph`, and columns that `graph` already has keep their attribute kinds.
    The encoding, delimiter and time format of the edges' `options` apply where they match the table.
    If `is_update`, a table may hold only new ids, or no rows.
    """
    if tables.target_nodes is not None and not graph.bipartite:
        message = f"{format_option('target_nodes')} is for a graph with two id spaces"
        advice = (
            "put all types in"
            if graph.nodes.has_named_types
            else f"pass {format_option('bipartite', True)}, or the table as"
        )
        raise SettingError(f"{message}: {advice} {format_option('nodes')}")
    reader = _NodeTableReader(graph, options, input_schema, is_update)
    for side, (data, columns) in tables.group_by_side().items():
        selected_roles = _parse_column_roles(columns)
        if not graph.nodes.has_named_types:
            reader.read(data, side, selected_roles)
        elif is_type_mapping(data, graph.nodes):
            for name, table in data.items():
                reader.read(table, graph.nodes.find_type(name), selected_roles)
        else:
            reader.read(data, None, selected_roles)
    return reader.merge_tables(), reader.schema, reader.column_roles


def _format_table_label(nodes: Nodes, id_space: int) -> str:
    """Return the key of an id space's table in `ColumnRoles`: its argument, and its node type if that is named."""
    return f"nodes ({nodes.layout.names[id_space]})" if nodes.has_named_types else ARGUMENT_BY_SIDE[SIDES[id_space]]


class _NodeTableReader:
    """Collects the nodes and the column roles of each id space of `graph`. `read_nodes` documents the arguments."""

    def __init__(self, graph: Graph, options: ReadOptions, input_schema: InputSchema, is_update: bool) -> None:
        self.schema = graph.schema
        self.column_roles: ColumnRoles = {}
        self._graph, self._is_update, self._time_format = graph, is_update, options.time_format
        self._nodes = [EMPTY_NODES for _ in graph.nodes.get_id_spaces()]
        self._text_options = ReadOptions(
            encoding=options.encoding, delimiter=options.delimiter or input_schema.delimiter
        )
        self._headers = {
            endpoint: input_schema.names[input_schema.columns[endpoint]]
            for endpoint in SIDES
            if input_schema.names and endpoint in input_schema.columns
        }

    def read(self, data: Any, selector: TypeSelector | None, selected_roles: dict[str, str | None]) -> None:
        """Read the table of the id space `selector`, or one with a node type column if `selector` is None."""
        is_file = isinstance(data, str | os.PathLike)
        argument = ARGUMENT_BY_SIDE["target" if selector == "target" else "source"]
        id_spaces = self._graph.nodes.get_id_spaces(selector)
        graph_ids = IdMap(self._graph.nodes.get_id_map(selector).values)
        with suppress(NoRowsError) if self._is_update else nullcontext(), prefix_errors(data if is_file else argument):
            specs = {id_space: self._create_spec(id_space, selected_roles) for id_space in id_spaces}
            results = _read_node_table(
                data if is_file else open_node_object(data, graph_ids),
                specs,
                graph_ids,
                self._text_options,
                None if selector else self._graph.nodes.layout.names,
            )
            for id_space, (nodes, column_roles) in results.items():
                self._add_table(id_space, specs[id_space], nodes, column_roles)

    def merge_tables(self) -> Nodes:
        if not self._graph.nodes.has_separate_ids:
            return self._nodes[0]
        merged = Nodes.from_id_spaces([nodes.ids for nodes in self._nodes], self._graph.nodes.layout)
        return merge_node_attributes(
            merged, *((nodes, merged.get_side_rows((i,))) for i, nodes in enumerate(self._nodes))
        )

    def _create_spec(self, id_space: int, selected_roles: dict[str, str | None]) -> "NodeTableSpec":
        from arcvec.io.nodes.table import NodeTableSpec  # Polars loads slowly

        nodes = self._graph.nodes
        kinds = _get_attribute_kinds(nodes, _get_attribute_prefix(nodes, id_space))
        has_columns = bool(kinds) or any(nodes.get_names(nodes.get_side_rows((id_space,))))
        if nodes.has_named_types:
            keys = JoinKeys("source", normalize_column_name(nodes.layout.names[id_space]))
        else:
            keys = JoinKeys.from_edge_headers(self._headers, SIDES[id_space], self._graph.bipartite)
        graph_ids, is_update = IdMap(nodes.get_id_map((id_space,)).values), self._is_update
        return NodeTableSpec(
            graph_ids, selected_roles, kinds, self._time_format, is_update and has_columns, keys, is_update
        )

    def _add_table(self, id_space: int, spec: "NodeTableSpec", nodes: Nodes, column_roles: dict[str, str]) -> None:
        graph = self._graph
        if graph.bipartite:
            header = next(name for name, role in column_roles.items() if role == "id")
            is_id_specified = "id" in spec.selected_roles.values()
            check_side(header, nodes.ids, graph, spec.keys, is_update=self._is_update, is_id_specified=is_id_specified)
        if not self._is_update:
            _check_id_overlap(nodes, spec.graph_ids)
        prefix = _get_attribute_prefix(graph.nodes, id_space)
        attributes = {key.replace(":", f":{prefix}", 1): values for key, values in nodes.attributes.items()}
        self._nodes[id_space], self.schema = align_node_dates(replace(nodes, attributes=attributes), graph, self.schema)
        self.column_roles[_format_table_label(graph.nodes, id_space)] = column_roles


def _get_attribute_prefix(nodes: Nodes, id_space: int) -> str:
    return f"{nodes.layout.names[id_space]}." if nodes.has_separate_ids else ""


def attach_nodes(graph: Graph, table_nodes: Nodes, schema: Schema, infer_times: bool = True) -> Graph:
    """Return `graph` with `table_nodes`, from `read_nodes`, merged in. New ids become nodes without edges."""
    nodes, rows, _ = merge_nodes(graph.nodes, table_nodes)
    if np.array_equal(rows, np.arange(len(nodes))):
        merged_graph = Graph(nodes, graph.outgoing, graph.occurrences, schema=schema)
    else:
        merged_graph = Graph.from_events(nodes, graph.to_events().remap_rows(rows), schema=schema)
    merged_graph = infer_edge_times(merged_graph) if infer_times else merged_graph
    return declare_node_types(merged_graph.copy_provenance(graph))


def clear_empty_cells(nodes: Nodes, table_nodes: Nodes, roles_by_argument: ColumnRoles) -> None:
    """Clear, in place, each value of `nodes` whose cell is empty in the tables that `read_nodes` read."""
    for id_space in nodes.get_id_spaces():
        if (argument := _format_table_label(nodes, id_space)) not in roles_by_argument:
            continue
        table_rows = table_nodes.get_side_rows((id_space,))
        rows = nodes.find_rows(table_nodes.get_ids(table_rows, (id_space,)), (id_space,))
        prefix = _get_attribute_prefix(nodes, id_space)
        kinds, roles = _get_attribute_kinds(nodes, prefix), roles_by_argument[argument]
        keys = {f"{kinds[name]}:{prefix}{name}" for name, role in roles.items() if name in kinds and role != "skip"}
        keys |= {key for key in table_nodes.attributes if key.partition(":")[2].startswith(prefix)}
        columns = [(nodes.attributes[key], table_nodes.attributes.get(key)) for key in keys]
        has_empty_names = any(role == "skip (empty)" and name.casefold() in NAME_NAMES for name, role in roles.items())
        if nodes.names is not None and ("name" in roles.values() or has_empty_names):
            columns.append((nodes.names, table_nodes.names))
        for values, cells in columns:
            is_empty = rows >= 0 if cells is None else (rows >= 0) & ~has_value(cells[table_rows])
            values[rows[is_empty]] = create_missing_array(values, 1)


def _parse_column_roles(columns: ColumnSelection) -> dict[str, str | None]:
    """Return the roles by column name from "title=name,abstract", a list of such items, or a mapping."""
    if isinstance(columns, Mapping):
        return {str(name): role for name, role in columns.items()}
    items = columns.split(",") if isinstance(columns, str) else map(str, columns or ())
    partitioned_items = (item.partition("=") for item in items if item.strip())
    return {name.strip(): role.strip() or None for name, _, role in partitioned_items}


def _get_attribute_kinds(nodes: Nodes, prefix: str) -> dict[str, str]:
    """Return the kinds of the attributes whose names start with `prefix`, keyed by the name without it."""
    keys = (key.partition(":") for key in nodes.attributes)
    return {name.removeprefix(prefix): kind for kind, _, name in keys if name.startswith(prefix)}


@make_fork_safe
def _read_node_table(
    data: PathLike | Table,
    specs: dict[int, "NodeTableSpec"],
    graph_ids: IdMap,
    text_options: ReadOptions,
    type_names: tuple[str, ...] | None,
) -> dict[int, tuple[Nodes, dict[str, str]]]:
    """Return the nodes and column roles by id space. With `type_names`, a type column assigns the rows to them."""
    from arcvec.io.nodes.table import convert_table_to_nodes

    id_space, spec = next(iter(specs.items()))
    table = data if isinstance(data, Table) else _open_node_file(data, replace(spec, graph_ids=graph_ids), text_options)
    tables = {id_space: table} if type_names is None else split_by_type(table, type_names)
    return {id_space: convert_table_to_nodes(rows, specs[id_space]) for id_space, rows in tables.items()}


def _open_node_file(path: PathLike, spec: "NodeTableSpec", text_options: ReadOptions) -> Table:
    """Parse a NumPy or tabular file, with the header detection for node tables."""
    from arcvec.io.formats.table_files import parse_table

    if get_format_suffix(path) in (".npy", ".npz"):
        return open_node_object(_load_arrays(path), spec.graph_ids)
    format, content, _ = open_file(path, ReadOptions(), text_options.encoding)
    delimiter = _choose_delimiter(content, text_options.delimiter) if format == "text" else None
    find_header = partial(_find_node_header, graph_ids=spec.graph_ids, selected_columns=spec.selected_roles)
    return parse_table(format, content, ReadOptions(delimiter=delimiter, header_finder=find_header), InputSchema())


def _choose_delimiter(content: bytes, edge_delimiter: str | None) -> str | None:
    """Return the delimiter that most of the first lines contain, of those that detection would miss.

    Those are an `edge_delimiter` such as `::`, and a tab before numbers that are separated by spaces.
    """
    lines = [line.strip() for line in content[:DELIMITER_SAMPLE_BYTES].splitlines() if line.strip()]
    for delimiter in ["\t"] if edge_delimiter in (None, *SEPARATOR_NAMES) else [str(edge_delimiter), "\t"]:
        if 2 * sum(delimiter.encode() in line and b"\t\t" not in line for line in lines) > len(lines):
            return delimiter
    return None


def _load_arrays(path: PathLike) -> np.ndarray | dict[str, np.ndarray]:
    """Load a .npy array, or the arrays of a .npz file by name, with `ids` renamed to `id`."""
    try:
        arrays = np.load(path)
        if isinstance(arrays, np.ndarray):
            return arrays
        with arrays:
            return {"id" if name == "ids" else name: arrays[name] for name in arrays}
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise InputError(getattr(error, "strerror", None) or "it is not a NumPy file of plain arrays") from error


def _find_node_header(
    rows: list[list[str]], commented: list[str], n_columns: int, *, graph_ids: IdMap, selected_columns: Iterable[str]
) -> tuple[int, list[str] | None]:
    """Return the number of title rows, and the column names or None. This is a `ReadOptions.header_finder`.

    Title rows have fewer cells than `n_columns`. The next row is the header unless it describes a node. In that case
    `commented`, the cells of the last leading comment, may be the header.
    """
    header_names = {
        *ID_NAMES,
        *NAME_NAMES,
        *(normalize_column_name(name) for name in selected_columns if not name.isdecimal()),
    } - {""}

    def has_header_names(row: list[str]) -> bool:
        return any(normalize_column_name(cell) in header_names for cell in row) or (bool(row) and is_id_name(row[0]))

    def is_data(row: list[str]) -> bool:
        if not row[0] or normalize_column_name(row[0]) in ID_NAMES:
            return False
        if has_header_names(row):
            return bool(graph_ids.find_rows(row[:1])[0] >= 0 or NUMBER.fullmatch(row[0]))
        has_known_id = bool((graph_ids.find_rows(row) >= 0).any())
        return has_known_id or any(NUMBER.fullmatch(cell) or TIMESTAMP.match(cell) for cell in row)

    def is_title(row: list[str]) -> bool:
        n_cells = sum(map(bool, row)) + (not row[0])  # pandas leaves the column of row labels unnamed
        is_header = n_cells > 1 and has_header_names(row)
        return (
            n_cells < n_columns
            and not is_header
            and graph_ids.find_rows(row[:1])[0] < 0
            and not NUMBER.fullmatch(row[0])
        )

    n_titles = next((index for index, row in enumerate(rows[:MAX_TITLE_LINES]) if not is_title(row)), 0)
    first_row = rows[n_titles]
    if is_data(first_row):
        return n_titles, commented if len(commented) == n_columns and has_header_names(commented) else None
    width = max(n_columns, *(index + 1 for index, cell in enumerate(first_row) if cell))
    return n_titles, [first_row[0].lstrip("#"), *first_row[1:], *[""] * width][:width]


def _check_id_overlap(nodes: Nodes, graph_ids: IdMap) -> None:
    """Reject a table that shares no id with the graph."""
    if (graph_ids.find_rows(nodes.ids) < 0).all():
        table_id, graph_id = as_text(nodes.ids[0]), as_text(graph_ids.values[0])
        raise InputError(
            f"none of its ids is in the graph: it has ids like {table_id!r}, and the edges like {graph_id!r}"
        )
