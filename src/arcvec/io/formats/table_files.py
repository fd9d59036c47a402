"""Parse a tabular file (text, Parquet, Arrow, JSON or Excel) into a `Table`, for the edge and node readers."""

import csv
import re
from dataclasses import replace
from io import BytesIO, StringIO
from typing import Any

import msgspec
import numpy as np
import polars as pl

from arcvec.errors import InputError, import_extra
from arcvec.graph.ids import as_text
from arcvec.io.content import MEMORY_HINT
from arcvec.io.detection.column_names import find_named_pairs
from arcvec.io.formats.text_table import read_text_table
from arcvec.io.formats.xml_graphs import MAX_NESTING, NESTING_LIMIT_MESSAGE
from arcvec.io.input_schema import InputSchema
from arcvec.io.objects import convert_polars_frame, ignore_time_zone_errors
from arcvec.io.options import ReadOptions
from arcvec.io.table import NoRowsError, Table
from arcvec.utils.memory import check_memory

MEMORY_PER_CELL, MEMORY_PER_JSON_BYTE = 40, 12  # estimated bytes, for the memory checks
MAX_EXACT_EXCEL_NUMBER = 1e15  # Excel keeps 15 significant digits
NON_STRUCTURAL_JSON_BYTES = bytes(set(range(256)) - set(b'[]{}"\n'))


def parse_table(format: str, content: bytes, options: ReadOptions, input_schema: InputSchema) -> Table:
    """Parse `content` with the parser for `format`. Both are as `open_file` returns them.

    The columns are Polars series. Cells of text files and workbooks are strings, with null or "" where empty, unless
    all are plain integers. A file without rows raises `NoRowsError`. Call this inside `prefix_errors(path)`, from a
    function that is decorated with `make_fork_safe`.
    """
    if format == "text":
        return read_text_table(content, options, input_schema)
    if format == "Excel":
        table: Table = read_text_table(_convert_sheet_to_csv(content), replace(options, delimiter=","), input_schema)
        table.format = "Excel sheet"
        table.separator = None
        return table
    if format not in ("Parquet", "Arrow", "JSON"):
        raise InputError(f"its format is {format}, expected a table: text, Excel, Parquet, Arrow or JSON")
    try:
        table = _read_json(content) if format == "JSON" else _read_columnar(format, content)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, msgspec.DecodeError, OSError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise InputError(f"the {format} file is cut short, damaged or not a table ({reason})") from error
    if not table.n_rows:
        raise NoRowsError("the file holds no rows")
    return table


def _read_columnar(format: str, content: bytes) -> Table:
    """Read Parquet, an Arrow IPC file or an Arrow IPC stream."""
    with ignore_time_zone_errors():
        if format == "Parquet":
            query = pl.scan_parquet(BytesIO(content))
        elif content.startswith(b"ARROW1"):
            query = pl.scan_ipc(BytesIO(content))
        else:
            query = pl.read_ipc_stream(BytesIO(content)).lazy()
        n_rows = query.select(pl.len()).collect().item()
        check_memory(MEMORY_PER_CELL * n_rows * len(query.collect_schema()), f"reading {n_rows:,} rows", MEMORY_HINT)
        return convert_polars_frame(query.collect(), format)


def _read_json(content: bytes) -> Table:
    """Read JSON Lines or a JSON array. Each row is an object or a list."""
    check_memory(MEMORY_PER_JSON_BYTE * len(content), "reading the JSON file", MEMORY_HINT)
    _check_json_depth(content)
    if re.match(rb"\s*\{[^\n]*\}\s*\{", content):
        return convert_polars_frame(pl.read_ndjson(content, infer_schema_length=None), "JSON Lines")
    is_json_lines = re.match(rb"\s*\[\s*[\d\"-]", content)
    rows = msgspec.json.Decoder().decode_lines(content) if is_json_lines else msgspec.json.decode(content)
    if isinstance(rows, dict):
        if any(isinstance(value, list | dict) for value in rows.values()) and not find_named_pairs(list(rows)):
            raise InputError(
                "it is a JSON document, such as a node-link graph, and not rows: load it with NetworkX, "
                'or write each edge on a line like {"source": "ann", "target": "bob"}'
            )
        rows = [rows]
    if all(isinstance(row, dict) for row in rows):
        return convert_polars_frame(pl.read_json(msgspec.json.encode(rows), infer_schema_length=None), "JSON")
    if not all(isinstance(row, list) and len(row) == len(rows[0]) for row in rows):
        raise InputError("its JSON rows must all be objects, or all lists of one length")
    records = [dict(enumerate(row)) for row in rows]
    return Table(None, pl.read_json(msgspec.json.encode(records), infer_schema_length=None).get_columns(), "JSON")


def _check_json_depth(content: bytes) -> None:
    """Reject nesting deeper than `MAX_NESTING`.

    The JSON parsers recurse, and a stack overflow in Polars terminates the process.
    """
    structure = content.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, NON_STRUCTURAL_JSON_BYTES)
    brackets = re.sub(rb'"[^"\n]*"', b"", structure.replace(b'""', b"")).translate(None, b'"\n')
    is_opening = np.isin(np.frombuffer(brackets, np.uint8), list(b"[{"))
    if np.cumsum(2 * is_opening.view(np.int8) - 1, dtype=np.int32).max(initial=0) > MAX_NESTING:
        raise InputError(NESTING_LIMIT_MESSAGE)


def _convert_sheet_to_csv(content: bytes) -> bytes:
    """Convert the workbook's single data sheet to CSV.

    The title and header detection of text tables then applies, and line numbers equal the sheet's row numbers.
    """
    calamine = import_extra("python_calamine", "excel", "reading a workbook")
    try:
        workbook = calamine.CalamineWorkbook.from_filelike(BytesIO(content))
        visible_names = [
            sheet.name for sheet in workbook.sheets_metadata if sheet.visible == calamine.SheetVisibleEnum.Visible
        ]
        sheets = {name: workbook.get_sheet_by_name(name) for name in visible_names}
    except calamine.CalamineError as error:
        raise InputError(f"it cannot be read as a workbook ({error})") from error
    nonempty_names = [name for name, sheet in sheets.items() if sheet.height]
    # Ignore single-column sheets, which usually hold notes, unless there are no others.
    nonempty_names = [name for name in nonempty_names if sheets[name].width > 1] or nonempty_names
    if len(nonempty_names) > 1:
        raise InputError(
            f"the workbook has several sheets ({', '.join(nonempty_names)}): save the one to read on its own"
        )
    csv_buffer = StringIO()
    for sheet in map(sheets.__getitem__, nonempty_names):
        csv_buffer.write("\n" * sheet.start[0])
        csv.writer(csv_buffer, lineterminator="\n").writerows(map(_format_excel_cell, row) for row in sheet.to_python())
    return csv_buffer.getvalue().encode()


def _format_excel_cell(cell: Any) -> str:
    """Return `cell` as text, in scientific notation if it is a number that Excel may have rounded."""
    is_rounded = isinstance(cell, float) and abs(cell) >= MAX_EXACT_EXCEL_NUMBER
    return f"{cell:.14E}" if is_rounded else as_text(cell)
