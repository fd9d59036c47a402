"""The entry points for reading a graph: dispatch on the input's type and format, build the graph, and attach node data.

`read_graph` reads a first input. `read_new_edges` reads an update with the schema that was recorded for that input.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from arcvec.errors import SettingError
from arcvec.graph.declaration import declare_node_types
from arcvec.graph.graph import Graph
from arcvec.graph.id_indexing import is_polars_series, validate_compact_ids
from arcvec.graph.node_dates import impute_placeholder_times
from arcvec.graph.nodes import WHOLE_DECIMAL
from arcvec.graph.ratings import drop_superseded_ratings
from arcvec.graph.roles import RelationNames, check_predicted_relation
from arcvec.io.content import prefix_errors
from arcvec.io.detection.file_format import open_file
from arcvec.io.edge_columns import Edges
from arcvec.io.formats.edge_list import NETWORKX_START, extract_edges, read_matrix_market, read_networkx_list
from arcvec.io.formats.large_table import read_large_table
from arcvec.io.input_schema import InputSchema
from arcvec.io.missing_ids import INTEGER_TEXT, SKIP_CAUSE, AllIdsMissingError
from arcvec.io.multi_file import (
    append_partition_columns,
    check_same_schema,
    concatenate_edges,
    list_input_files,
    parse_partition,
)
from arcvec.io.nodes.reader import ColumnSelection, NodeTables, attach_nodes, read_nodes
from arcvec.io.objects import open_edge_object
from arcvec.io.options import ReadOptions, ReadResult
from arcvec.io.table import RELATIONAL_ROLES, NoRowsError, Table
from arcvec.utils.files import PathLike
from arcvec.utils.forks import make_fork_safe
from arcvec.utils.progress import log

# Whether a model's ids are integers: for both endpoints, or for the sources and for the targets. None without a model.
IntegerIds = bool | tuple[bool, bool] | None


def read_graph(
    data: Any,
    *,
    source: str | int | None = None,
    target: str | int | None = None,
    weight: str | int | bool | None = None,
    time: str | int | bool | None = None,
    relation: str | int | bool | None = None,
    predict: RelationNames = None,
    negative: RelationNames = None,
    rating: str | int | bool | None = None,
    rating_threshold: float | None = None,
    source_type: str | int | bool | None = None,
    target_type: str | int | bool | None = None,
    undirected: bool = False,
    bipartite: bool | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    skip: int | None = None,
    time_format: str | None = None,
    skip_missing_ids: bool = False,
    nodes: Any = None,
    target_nodes: Any = None,
    node_columns: ColumnSelection = None,
    target_node_columns: ColumnSelection = None,
) -> Graph:
    """Read a graph from files, or convert another library's object. docs/input.md has the formats and the rules.

    Parameters
    ----------
    data
        A path, a directory or a list of paths; pairs of ids, or a pair of arrays; a data frame or an Arrow stream;
        a SciPy sparse matrix; an `edge_index` tensor; a NetworkX, igraph or PyTorch Geometric graph; or a mapping from
        (source type, relation, target type) to in-memory edges.
    source, target
        Columns, by name or by number from 1. By default those with recognized names, or else the first two.
    weight, time, relation, rating
        A column, or an edge attribute. By default the one with a recognized name. False ignores it.
        Ratings become the relations "positive" and "negative".
    predict
        The relation or relations to recommend. By default all that are not negative.
    negative
        The relation or relations that count against a pair, besides the one named "negative".
    rating_threshold
        The lowest positive rating. By default 0 if a rating is below zero, or else the midpoint of a recognized scale.
    source_type, target_type
        The columns with the endpoints' node types, each of which has its own ids. By default those with these names.
        False ignores both.
    undirected
        Add the reverse of each edge.
    bipartite
        Sources and targets have separate id spaces, so that user 7 and item 7 differ. By default true
        for column names such as `user_id,item_id`, and for a matrix that is not square.
    header
        Whether a text file's first row names the columns. Detected by default.
    delimiter
        The column separator of a text file. Detected by default.
    encoding
        The character encoding of a text file. UTF-8 by default.
    skip
        The number of lines to skip at the top of a text file or a sheet.
    time_format
        The format of the times, in `strptime`'s notation.
    skip_missing_ids
        Skip the rows without a source id or a target id, here and in updates. By default such a row is an error.
    nodes, target_nodes
        A table of ids with names, text, categories, numbers, a date or vectors: see docs/nodes.md. A path, a data
        frame, a mapping of columns, a mapping from ids, or (ids, vectors). With two id spaces, one for each side.
        With node types, `nodes` has a `node_type` column, or is a mapping from each type to a table.
    node_columns, target_node_columns
        The node table columns to read, such as `["abstract", "year=date"]` or `{"title": "name"}`. By default all.

    Raises
    ------
    InputError
        If the input is invalid or ambiguous. The message names the options that resolve it.

    Examples
    --------
    >>> read_graph([("ann", "bob", 2.5), ("bob", "cy", 1)], weight=3)
    Graph(3 nodes, 2 weighted edges)
    >>> read_graph({"user": [1, 1, 2], "item": [1, 2, 2]}).n_nodes
    4
    """
    options = ReadOptions(
        source, target, weight, time, undirected, bipartite, time_format, header, delimiter, encoding, skip
    )
    options = replace(options, relation=relation, predict=predict, negative=negative, skip_missing_ids=skip_missing_ids)
    options = replace(options, rating=rating, rating_threshold=rating_threshold)
    options = replace(options, source_type=source_type, target_type=target_type)
    return read_input(data, options, NodeTables(nodes, target_nodes, node_columns, target_node_columns)).graph


def read_input(data: Any, options: ReadOptions, node_tables: NodeTables | None = None) -> ReadResult:
    """Implement `read_graph`, and return the graph with metadata about how the input was read."""
    result = _dispatch_input(data, options, InputSchema(), integer_ids=None)
    if not result.graph.is_two_sided:  # a `Graph` may be a subgraph, which inherited one node type
        result.graph = declare_node_types(result.graph)
    result.graph = drop_superseded_ratings(impute_placeholder_times(result.graph))
    check_predicted_relation(result.graph.schema)
    if node_tables:
        input_schema = InputSchema.from_dict(result.graph.input_schema)
        nodes, node_schema, result.node_column_roles = read_nodes(node_tables, result.graph, options, input_schema)
        result.graph = attach_nodes(result.graph, nodes, node_schema, infer_times=options.time is not False)
    return result


def read_new_edges(
    data: Any,
    options: ReadOptions,
    input_schema: dict[str, Any] | None,
    integer_ids: IntegerIds,
    roles: Sequence[str] = (),
) -> Graph | None:
    """Read the edges of an update using `input_schema`, a `ReadResult.input_schema`. Return None if there are no rows.

    `options` takes precedence over the schema. Where `integer_ids` is true, an id such as 1.0 is read as an integer.
    `roles` lists those of "weight" and "time" that the model has.
    """
    previous_schema = InputSchema.from_dict(input_schema)
    if not isinstance(data, Graph):
        bipartite = previous_schema.bipartite if options.bipartite is None else options.bipartite
        undirected = options.undirected or (previous_schema.undirected and not bipartite)
        ignored: dict[str, Any] = {
            role: False for role in previous_schema.ignored_roles if getattr(options, role) is None
        }
        options = replace(options, bipartite=bipartite, undirected=undirected, **ignored)
    try:
        result = _dispatch_input(data, options, previous_schema, integer_ids)
    except NoRowsError:
        return None
    previous_schema.check_roles(result, [role for role in roles if getattr(options, role) is None])
    return result.graph


def _dispatch_input(
    data: Any, options: ReadOptions, previous_schema: InputSchema, integer_ids: IntegerIds
) -> ReadResult:
    """Read a `Graph`, one or more paths, or an in-memory object. `previous_schema` is empty for a first input."""
    if isinstance(data, Graph):
        if options != ReadOptions():
            raise SettingError("a Graph is already built, so it takes no reading options")
        return ReadResult(data, "Graph")
    options = replace(options, skip_missing_ids=options.skip_missing_ids or previous_schema.skip_missing_ids)
    if isinstance(data, str | os.PathLike):
        return _read_and_merge_files([data], options, previous_schema, integer_ids)
    if isinstance(data, list | tuple) and data and all(map(_is_path, data)):
        return _read_and_merge_files(list(data), options, previous_schema, integer_ids)
    opened = open_edge_object(data, previous_schema.apply_attributes(options))
    if isinstance(opened, Table):
        opened.is_positional &= integer_ids is None  # an update must not restore the nodes that a model removed
        return _build_read_result(*extract_edges(opened, options, previous_schema, is_file=False), options, integer_ids)
    return _build_read_result(opened, InputSchema.from_attribute_options(options), options, integer_ids)


def _is_path(item: Any) -> bool:
    """Return whether `item` looks like a path, so that a list of ids is not reported as a list of missing files."""
    return isinstance(item, os.PathLike) or (
        isinstance(item, str) and bool(re.search(r"[./\\]", item) or Path(item).exists())
    )


@make_fork_safe
def _read_and_merge_files(
    paths: list[PathLike], options: ReadOptions, previous_schema: InputSchema, integer_ids: IntegerIds
) -> ReadResult:
    """Read all files under `paths` into one graph, using the first file's schema for the rest. Skip empty files."""
    files = [file for path in paths for file in list_input_files(path)]
    is_single_file = len(paths) == 1 and files == paths
    shards: list[Edges] = []
    skipped_row_count = 0
    for file in files:
        try:
            with prefix_errors(file):
                edges, input_schema = _read_edge_file(
                    file, options, previous_schema, {} if is_single_file else parse_partition(file)
                )
                if shards:
                    check_same_schema(shards[0], edges, options)
        except NoRowsError as error:
            if isinstance(error.__cause__, AllIdsMissingError):
                skipped_row_count += error.__cause__.row_count
            if shards or file is not files[-1]:
                continue
            raise
        if not shards:
            previous_schema = input_schema
        shards.append(edges)
    with prefix_errors(paths[0] if len(paths) == 1 else f"{paths[0]} and the other files"):
        edges = concatenate_edges(shards)
        if skipped_row_count:
            edges.skipped[SKIP_CAUSE] = edges.skipped.get(SKIP_CAUSE, 0) + skipped_row_count
        return _build_read_result(edges, previous_schema, options, integer_ids)


def _read_edge_file(
    path: PathLike, options: ReadOptions, previous_schema: InputSchema, partition: dict[str, str | None]
) -> tuple[Edges, InputSchema]:
    """Detect the format of one file, and return its edges and schema. `partition` holds its Hive partition values."""
    from arcvec.io.formats import gml, pajek, xml_graphs

    if large_table := read_large_table(path, options, previous_schema):
        append_partition_columns(large_table, partition)
        return extract_edges(large_table, options, previous_schema, is_file=True)
    format, content, encoding = open_file(path, options, previous_schema.encoding)
    options = replace(options, encoding=encoding)
    readers = {
        "XML": xml_graphs.read_xml,
        "GML": gml.read_gml,
        "Pajek": pajek.read_pajek,
        "Matrix Market": read_matrix_market,
    }
    if format == "text" and NETWORKX_START.match(content):
        readers["text"] = read_networkx_list
    if format in readers:
        return readers[format](content, previous_schema.apply_attributes(options)), InputSchema.from_attribute_options(
            options
        )
    from arcvec.io.formats.table_files import parse_table  # importing Polars is slow

    table = parse_table(format, content, options, previous_schema)
    del content  # free the largest allocation
    append_partition_columns(table, partition)
    return extract_edges(table, options, previous_schema, is_file=True)


def _build_read_result(
    edges: Edges, input_schema: InputSchema, options: ReadOptions, integer_ids: IntegerIds
) -> ReadResult:
    """Build the graph from `edges`, complete `input_schema` in place, and store it on the graph."""
    input_schema.bipartite = edges.is_bipartite(options)
    if integer_ids is not None or is_polars_series(edges.sources):
        edges.sources, edges.targets = _normalize_decimal_ids(
            edges.sources, edges.targets, integer_ids, input_schema.bipartite or edges.source_types is not None
        )
    graph = edges.to_graph(options)
    if SKIP_CAUSE in edges.skipped:
        log.info("skipped %s: %s", SKIP_CAUSE, f"{edges.skipped[SKIP_CAUSE]:,}")
    has_edges = len(edges.sources) > 0
    input_schema.undirected = options.undirected or (has_edges and bool(np.all(edges.undirected)))
    input_schema.skip_missing_ids = options.skip_missing_ids
    input_schema.ignored_roles = [role for role in RELATIONAL_ROLES if getattr(options, role) is False]
    graph.input_schema = asdict(input_schema)
    first_edge = Table(None, [edges.sources, edges.targets]).get_first_edge(0, 1) if has_edges else None
    columns = edges.columns, edges.ignored_columns
    return ReadResult(
        graph, edges.format, first_edge, *columns, edges.skipped, graph.input_schema, unused_values=edges.unused_values
    )


def _normalize_decimal_ids(sources: Any, targets: Any, integer_ids: IntegerIds, bipartite: bool) -> tuple[Any, Any]:
    """Strip the ".0" from integer ids. pandas writes an integer column as 1.0, 2.0 once it has held a missing value.

    Such ids are converted if the model's ids are integers. Otherwise they must fill a column of a file, and either
    the graph has separate id spaces or the other id column holds integers.
    """
    columns = [validate_compact_ids(sources), validate_compact_ids(targets)]
    has_integers = any(isinstance(column, np.ndarray) for column in columns)
    for index, (column, are_integers) in enumerate(zip(columns, np.broadcast_to(integer_ids or False, 2), strict=True)):
        if is_polars_series(column) and bipartite and integer_ids is None:
            are_integers = column.head(1).str.contains(INTEGER_TEXT).all() and column.str.contains(INTEGER_TEXT).all()
        elif is_polars_series(column) and not bipartite and not are_integers:
            are_integers = has_integers and column.str.contains(WHOLE_DECIMAL.pattern).all()
        if isinstance(column, list) and are_integers:
            columns[index] = [WHOLE_DECIMAL.sub(r"\1", text) for text in column]
        elif is_polars_series(column) and are_integers:
            columns[index] = column.str.replace(WHOLE_DECIMAL.pattern, "$1")
    return columns[0], columns[1]
