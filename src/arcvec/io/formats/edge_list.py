"""Convert a parsed `Table` to `Edges`, the last step of reading an edge list before the graph is built.

Also reads the variants that declare their own structure: SNAP, KONECT, Matrix Market and NetworkX edge lists.
"""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from arcvec.errors import InputError, format_option
from arcvec.io.content import LineError
from arcvec.io.detection.column_checks import infer_endpoint_pairs
from arcvec.io.detection.column_names import DIRECTION_VALUES, RATING_NAMES, RELATION_NAMES, find_names
from arcvec.io.detection.columns import EdgeColumns, select_edge_columns
from arcvec.io.detection.header import check_first_row
from arcvec.io.edge_columns import MEMORY_PER_NODE, Edges, convert_table_to_edges
from arcvec.io.input_schema import InputSchema
from arcvec.io.missing_ids import drop_missing_ids
from arcvec.io.options import ReadOptions
from arcvec.io.table import LocationError, NoRowsError, Table
from arcvec.utils.memory import check_memory

KONECT_BANNER = re.compile(r"%\s*(sym|asym|bip)\s+(\w+)", re.IGNORECASE)
UNDIRECTED_COMMENT = re.compile(r"[#%\s]*(kind:\s*)?undirected\b", re.IGNORECASE)
MATRIX_SIZE_LINE = re.compile(rb"^[ \t]*[^%\s].*", re.MULTILINE)
NETWORKX_START = re.compile(rb"(?:#[^\n]*+\n)*+[^\n{]+[ \t,;|]\{(?:'[^\n]*)?\}(?:\n|$)")
NETWORKX_ATTRIBUTES = re.compile(rb"(?<=[ \t,;|])\{(?:'.*)?\}$", re.MULTILINE)
NETWORKX_KEY = re.compile(rb"[{ ]'(\w+)': '?(\w*)")  # with the first word of its value


@dataclass(frozen=True)
class Banner:
    """The metadata that a file declares in its leading comments or format header."""

    format: str | None = None
    n_declared_columns: int = 0  # how many of (source, target, weight, time) the format defines, in that order
    undirected: bool = False
    needs_side_prefix: bool = False  # both sides are numbered from 1, so their ids get the prefixes L and R
    weight_type: str = ""  # KONECT's term for the content of the third column, such as "unweighted"


def extract_edges(
    table: Table, options: ReadOptions, previous_schema: InputSchema, is_file: bool, banner: Banner | None = None
) -> tuple[Edges, InputSchema]:
    """Return the edges of `table`, and the `InputSchema` that records how they were read.

    Columns keep their roles from `previous_schema` if `table` has the same layout, and are otherwise selected by
    `select_edge_columns`. `banner` defaults to what the table's leading comments declare.
    """
    dialect = getattr(table, "dialect", None)
    banner = banner or _parse_banner(dialect.banner if dialect else [])
    if banner.weight_type == "unweighted" and options.weight is None:
        options = replace(options, weight=False)
    is_signed = banner.weight_type.endswith("signed") and table.n_columns > 2
    if is_signed and options.rating is None and "3" not in map(str, options.get_selected_columns().values()):
        options = replace(options, rating=3)
    if inherited_options := previous_schema.resolve_options(table, is_file, options):
        options = inherited_options
        banner = replace(
            banner,
            needs_side_prefix=banner.needs_side_prefix
            or (previous_schema.prefixed and table.sample_column(0).is_numeric),
        )
    is_headerless = (
        options.header is False or banner.n_declared_columns or (inherited_options and previous_schema.names is None)
    )
    may_have_header = dialect and not table.names and not is_headerless
    # Check for an undetected header first, because its names would determine the column selection.
    if may_have_header and table.n_columns > 2 and options.source is None:
        check_first_row(table, infer_endpoint_pairs(table, range(table.n_columns))[0])
    edge_columns = select_edge_columns(table, options, banner.n_declared_columns)
    if may_have_header:
        check_first_row(table, (edge_columns.source, edge_columns.target))
    table = drop_missing_ids(table, edge_columns, options)
    _check_konect_signs(table, edge_columns, banner)

    edges = convert_table_to_edges(
        table, edge_columns, options.time_format, previous_schema.styles if inherited_options else None
    )
    edges.format = banner.format or edges.format
    edges.undirected = banner.undirected or edges.undirected
    edges.rating_threshold = 0.0 if is_signed else None
    if edges.weights is not None and (banner.format == "KONECT" or banner.needs_side_prefix):
        edges.weights = _replace_zero_ratings(np.asarray(edges.weights))
    if banner.needs_side_prefix:
        edges.sources, edges.targets = "L" + edges.sources.cast(str), "R" + edges.targets.cast(str)
    input_schema = InputSchema(
        is_file=is_file,
        names=table.names,
        n_columns=table.n_columns,
        columns={role: index for role, index in edge_columns._asdict().items() if index is not None},
        styles=edges.styles,
        delimiter=table.separator,
        encoding=options.encoding,
        skipped_widths=dialect.skipped_widths if dialect else [],
        time_format=options.time_format,
        prefixed=banner.needs_side_prefix,
    )
    return edges, input_schema


def _parse_banner(comments: list[str]) -> Banner:
    """Parse KONECT's first comment, such as `% bip unweighted`, or else look for an "undirected" comment."""
    if comments and (konect_match := KONECT_BANNER.match(comments[0].lower())):
        graph_type, weight_type = konect_match.groups()
        return Banner(
            "KONECT", 4, undirected=graph_type == "sym", needs_side_prefix=graph_type == "bip", weight_type=weight_type
        )
    return Banner(undirected=any(map(UNDIRECTED_COMMENT.match, comments)))


def _replace_zero_ratings(ratings: np.ndarray) -> np.ndarray:
    """Replace each 0 with the smallest positive rating, at most 1, because every KONECT row is an edge."""
    return np.where(ratings == 0, ratings.min(where=ratings > 0, initial=1), ratings)


def _check_konect_signs(table: Table, edge_columns: EdgeColumns, banner: Banner) -> None:
    """Reject a negative value that marks a removed edge in a dynamic KONECT file, or is a weight in a signed one."""
    if banner.weight_type == "dynamic":
        message = "this dynamic KONECT file removes an edge here: keep only the edges that remain"
    elif banner.weight_type.endswith("signed") and edge_columns.weight is not None:
        message = f"this signed KONECT file has a negative edge here: read its signs with {format_option('rating', 3)}"
    else:
        return
    if table.n_columns > 2 and len(negative_rows := table.columns[2].cast(str).str.starts_with("-").arg_true()):
        raise LocationError(table.format_location(negative_rows[0]), message)


def read_networkx_list(text: bytes, options: ReadOptions) -> Edges:
    """Read a NetworkX edge list, in which each line ends with an attribute dict such as {'weight': 3}.

    Each dict is replaced with a weight cell, and a cell for each of time, relation and rating that an attribute
    holds. The result is parsed as a text table.
    """
    from arcvec.io.formats.text_table import read_text_table  # Polars loads slowly

    def compile_pattern(name: str) -> re.Pattern[bytes]:
        return re.compile(rb"""[{ ]'%b': (?:np\.\w+\()?(?:'([^']*)'|"([^"]*)"|([^,)}]+))""" % re.escape(name).encode())

    names = {"weight": "weight"} | _find_default_attributes(text, options)
    for role in "weight", "time", "relation", "rating":
        if isinstance(name := getattr(options, role), str) and not name.isdecimal():
            names[role] = name
    patterns = {role: compile_pattern(name) for role, name in names.items()}
    for role, pattern in patterns.items():
        if names[role] != "weight" and not pattern.search(text):
            raise InputError(f"no edge has the attribute {names[role]!r}")

    def replace_with_cells(attributes: re.Match[bytes]) -> bytes:
        matches = {role: pattern.search(attributes[0]) for role, pattern in patterns.items()}
        cells = (b"".join(match.groups(b"")) if match else b"1" * (role == "weight") for role, match in matches.items())
        separator = text[attributes.start() - 1 : attributes.start()]
        return separator.join(b'"%b"' % cell.replace(b'"', b'""') for cell in cells)

    numbers: dict[str, Any] = {"time": False} | {role: number for number, role in enumerate(names, start=3)}
    numbers |= {"weight": False} if options.weight is False else {}
    options = replace(options, **numbers, header=False)
    table = read_text_table(NETWORKX_ATTRIBUTES.sub(replace_with_cells, text), options, InputSchema())
    banner = replace(_parse_banner(table.dialect.banner), format="NetworkX edge list", n_declared_columns=4)
    return extract_edges(table, options, InputSchema(), is_file=True, banner=banner)[0]


def _find_default_attributes(text: bytes, options: ReadOptions) -> dict[str, str]:
    """Return the names of the relation and rating attributes, by role, among those of the first edges."""
    values = {key.decode(): value.decode(errors="replace") for key, value in NETWORKX_KEY.findall(text, 0, 1 << 16)}
    keys = [key for key, value in values.items() if value.lower() not in DIRECTION_VALUES]
    keys = [key for key in keys if key not in options.selected_names]
    return {
        role: keys[indices[0]]
        for role, default_names in (("relation", RELATION_NAMES), ("rating", RATING_NAMES))
        if getattr(options, role) in (None, True) and (indices := find_names(keys, default_names))
    }


def read_matrix_market(text: bytes, options: ReadOptions) -> Edges:
    """Read a Matrix Market coordinate file. Node ids are its 1-based row and column numbers.

    A matrix that is not square gives a two-sided graph.
    """
    from arcvec.io.formats.text_table import read_text_table  # Polars loads slowly

    header_tokens = text[: text.find(b"\n")].decode().lower().split()
    if "coordinate" not in header_tokens or "complex" in header_tokens or "skew-symmetric" in header_tokens:
        raise LineError(1, "only real, general or symmetric Matrix Market files in coordinate form are graphs")
    size_line = MATRIX_SIZE_LINE.search(text)
    if size_line is None or not re.fullmatch(rb"\s*\d+\s+\d+\s+\d+\s*", size_line[0]):
        raise InputError("the size line must be three integers: `ROWS COLUMNS ENTRIES`")
    *shape, n_entries = map(int, size_line[0].split())
    check_memory(MEMORY_PER_NODE * max(shape), f"a graph of {max(shape):,} nodes", "check the file's size line")
    if not n_entries:
        raise NoRowsError("the matrix has no entries")

    header_line_count = text.count(b"\n", 0, size_line.end()) + 1
    table = read_text_table(text, ReadOptions(header=False, delimiter=" ", skip=header_line_count), InputSchema())
    if table.n_rows != n_entries:
        raise InputError(f"the size line declares {n_entries:,} entries, but the file has {table.n_rows:,}")
    for index, dimension in enumerate(shape[: table.n_columns]):
        node_numbers = table.columns[index] = (
            table.get_required_column(index, "index").cast(int, strict=False).fill_null(0)
        )
        if len(invalid_rows := ((node_numbers < 1) | (node_numbers > dimension)).arg_true()):
            raise LocationError(
                table.format_location(invalid_rows[0]), f"an index must be an integer from 1 to {dimension}"
            )
    weight_type = "unweighted" if "pattern" in header_tokens else ""
    banner = Banner("Matrix Market", 3, undirected="general" not in header_tokens, weight_type=weight_type)
    edges, _ = extract_edges(table, options, InputSchema(), is_file=True, banner=banner)
    if edges.columns["source"] == "2":
        shape.reverse()
    edges.nodes = np.arange(1, shape[0] + 1)
    if shape[0] != shape[1] or options.bipartite:
        edges.target_nodes = np.arange(1, shape[1] + 1)
    return edges
