"""Read files that refer to a graph's nodes by id: pairs, labels and id lists.

Queries, evaluations and updates take these as input. The result files that arcvec writes are accepted too.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from arcvec.errors import InputError, UnknownNodeError
from arcvec.graph.id_indexing import validate_ids
from arcvec.graph.nodes import SIDES, Nodes, Side
from arcvec.io.content import prefix_errors
from arcvec.io.detection.column_names import (
    ID_NAMES,
    LABEL_NAMES,
    find_names,
    is_id_name,
    normalize_column_name,
    split_words,
)
from arcvec.io.detection.columns import select_edge_columns, select_label_columns
from arcvec.io.detection.dialect import split_line
from arcvec.io.detection.file_format import open_file
from arcvec.io.input_schema import InputSchema
from arcvec.io.nodes.keys import ENTITY_NOUNS, get_key_noun
from arcvec.io.options import ReadOptions
from arcvec.io.table import LocationError, NoRowsError, Table
from arcvec.utils.escaping import unescape_formula
from arcvec.utils.files import PathLike
from arcvec.utils.forks import make_fork_safe

# Matches the header that the commands `recommend`, `similar` and `score` write.
RESULT_HEADER = re.compile(rb"source([,\t])target\1(?:rank\1)?score\b")
COLUMN_NAME = re.compile(r"(?:[^\W\d][^,;|\t]*)?")
QUOTED_CELL_OR_LINE = re.compile(r'^"(?:[^"]|"")*+"$|^.+', re.MULTILINE)


@make_fork_safe
def read_id_pairs(path: PathLike, options: ReadOptions) -> tuple[np.ndarray, np.ndarray]:
    """Return the source and target ids as integer or object arrays, which are empty for a file without rows."""
    try:
        with prefix_errors(path):
            _, sources, targets, _ = read_pair_table(path, options)
    except NoRowsError:
        return np.empty(0, object), np.empty(0, object)
    return sources, targets


@make_fork_safe
def read_pairs(path: PathLike, nodes: Nodes, options: ReadOptions) -> tuple[np.ndarray, np.ndarray]:
    """Return the source and target row indices in `nodes` of each pair, in file order and with duplicates."""
    with prefix_errors(path):
        table, sources, targets, _ = read_pair_table(path, options)
        return _resolve_node_rows(sources, nodes, "source", table.format_location), _resolve_node_rows(
            targets, nodes, "target", table.format_location
        )


def read_pair_table(path: PathLike, options: ReadOptions) -> tuple[Table, np.ndarray, np.ndarray, int | None]:
    """Return the file's table, its source ids, its target ids, and the index of its relation column, if any."""
    from arcvec.io.formats.table_files import parse_table  # Polars loads slowly

    format, content, _ = open_file(path, options)
    if RESULT_HEADER.match(content) and options.source is None and options.target is None and not options.skip:
        table, sources, targets = _parse_results(content)
        return table, sources, targets, next(iter(find_names(table.names or (), ["relation"])), None)
    table = parse_table(format, content, options, InputSchema())
    edge_columns = select_edge_columns(table, replace(options, weight=False, time=False))
    return (
        table,
        to_id_array(table.get_required_column(edge_columns.source, "source id")),
        to_id_array(table.get_required_column(edge_columns.target, "target id")),
        edge_columns.relation,
    )


def _parse_results(content: bytes) -> tuple[Table, np.ndarray, np.ndarray]:
    """Parse an arcvec result file (CSV or TSV) into its table, source ids and target ids.

    Its dialect is known, so nothing is detected. The escaping of spreadsheet formulas is reversed.
    """
    table = _parse_with_header(content, chr(content[len("source")]))
    sources, targets = (to_id_array(table.get_required_column(index, f"{side} id")) for index, side in enumerate(SIDES))
    for ids in sources, targets:
        if ids.dtype == object:
            ids[:] = list(map(unescape_formula, ids))
    return table, sources, targets


def _parse_with_header(content: bytes, delimiter: str) -> Table:
    """Parse delimited text whose first row is known to be the header."""
    from arcvec.io.formats.table_files import parse_table

    return parse_table("text", content, ReadOptions(delimiter=delimiter, header_finder=_use_first_row), InputSchema())


def _use_first_row(rows: list[list[str]], commented: list[str], n_columns: int) -> tuple[int, list[str]]:
    return 0, rows[0]


def to_id_array(column: Any) -> np.ndarray:
    ids = validate_ids(column)
    return ids if isinstance(ids, np.ndarray) else np.array(list(ids), object)


def _resolve_node_rows(ids: np.ndarray, nodes: Nodes, side: Side, format_location: Callable[[int], str]) -> np.ndarray:
    """Return the row indices of `ids`. For an unknown id, raise an error with its location in the file."""
    try:
        return nodes.get_rows(ids, side, allow_partial=False)
    except UnknownNodeError as error:
        raise LocationError(format_location(int(nodes.find_by_id_or_name(ids, side).argmin())), str(error)) from error


@make_fork_safe
def read_labels(path: PathLike, encoding: str | None = None) -> tuple[Any, Any]:
    """Return the ids and their labels, from the columns with standard names or else from the first two.

    A node may have several rows.
    """
    with prefix_errors(path):
        format, content, _ = open_file(path, ReadOptions(encoding=encoding))
        table = _parse_table_with_header(LABEL_NAMES, format, content)
        id_index, label_index = select_label_columns(table.names, range(table.n_columns))
        return to_id_array(table.get_required_column(id_index, "id")), np.array(
            list(map(str, table.get_required_column(label_index, "label"))), object
        )


def _parse_table_with_header(names: tuple[str, ...], format: str, content: bytes) -> Table:
    """Parse a table, treating the first row as the header if it contains one of `names`."""
    from arcvec.io.formats.table_files import parse_table

    table = parse_table(format, content, ReadOptions(), InputSchema())
    if table.names is None and any(normalize_column_name(str(column[0])) in names for column in table.columns):
        return parse_table(format, content, ReadOptions(header=True), InputSchema())
    return table


def read_id_list(path: PathLike) -> np.ndarray:
    """Return the ids of a file with one id per line, or of a table's id column. An empty file gives an empty array."""
    with prefix_errors(path):
        format, content, _ = open_file(path, ReadOptions())
        if format != "text":
            return _read_id_column(format, content, None)
        text = content.decode()
        lines = _select_data_lines(text.split("\n"))
        if delimiter := _find_header_delimiter(lines):
            return _read_id_column(format, content, delimiter)
        if lines and (lines[0] in SIDES or _find_id_headers(lines[:1])):  # one CSV column, whose cells may span lines
            lines = _select_data_lines(QUOTED_CELL_OR_LINE.findall(text))
        return np.array(lines, object)


def _select_data_lines(lines: list[str]) -> list[str]:
    return [line for line in map(str.strip, lines) if line and not line.startswith("# ")]


def _find_header_delimiter(lines: list[str]) -> str | None:
    """Return the delimiter if the first line is a header that names ids. Otherwise each whole line is one id."""
    for delimiter in "\t,;|" if lines else "":
        names = split_line(lines[0], delimiter) if delimiter in lines[0] else []
        if len(names) < 2 or not all(map(COLUMN_NAME.fullmatch, names)):
            continue
        is_prefix = len(lines) > 1 and names[0] == lines[1].partition(delimiter)[0]  # as in the ids user|a and user|b
        if tuple(names[:2]) == SIDES or (_find_id_headers(names) and not is_prefix):
            return delimiter
    return None


def _find_id_headers(names: Sequence[str]) -> list[int]:
    """Return the indices of `id` and of keys such as `user_id`, or else of weaker names such as `order_id` or `sku`."""
    nouns = list(map(get_key_noun, names))
    id_like_indices = [index for index, name in enumerate(names) if nouns[index] in ENTITY_NOUNS or is_id_name(name)]
    key_indices = [
        index
        for index in id_like_indices
        if nouns[index] in ENTITY_NOUNS and split_words(names[index])[-1].endswith("id")
    ]
    return sorted([*key_indices, *(index for index, noun in enumerate(nouns) if noun in ID_NAMES)]) or id_like_indices


@make_fork_safe
def _read_id_column(format: str, content: bytes, delimiter: str | None) -> np.ndarray:
    """Return a table's id column, or the ranked nodes of a result file. Reject a table with several id columns."""
    try:
        if RESULT_HEADER.match(content):
            return _select_result_ids(*_parse_results(content))
        table = (
            _parse_with_header(content, delimiter) if delimiter else _parse_table_with_header(ID_NAMES, format, content)
        )
    except NoRowsError:
        return np.empty(0, object)
    names = table.names or []
    if tuple(names[:2]) == SIDES:
        return _select_result_ids(table, *(to_id_array(table.get_required_column(index, "id")) for index in range(2)))
    if len(id_indices := _find_id_headers(names) or [0]) > 1:
        formatted_names = " and ".join(repr(names[index]) for index in id_indices)
        raise InputError(f"the columns {formatted_names} may each hold the ids: keep only one of them")
    return to_id_array(table.get_required_column(id_indices[0], "id"))


def _select_result_ids(table: Table, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the ranked nodes: the targets, or the sources if those change from one rank to the next."""
    if not table.names or "rank" not in table.names:
        raise InputError("it holds pairs, and a list of ids is expected: keep only the column 'source' or 'target'")
    is_same_query = np.array([str(rank) != "1" for rank in table.columns[table.names.index("rank")]])[1:]
    is_reversed = (targets[1:] == targets[:-1])[is_same_query].all() and is_same_query.any()
    return sources if is_reversed else targets
