"""Read a large text file of plain integers into a `Table` block by block, so that its text is never all in memory.

This is the fast path for edge lists. Any other file is read as a whole by `text_table.py`.
"""

from contextlib import closing, suppress
from pathlib import Path

from arcvec.errors import InputError
from arcvec.io.content import MEMORY_HINT, iter_line_blocks, to_utf8
from arcvec.io.detection.file_format import detect_and_decode
from arcvec.io.input_schema import InputSchema
from arcvec.io.options import ReadOptions
from arcvec.io.table import Table
from arcvec.utils.files import PathLike
from arcvec.utils.memory import check_memory, get_available_memory

BLOCK_BYTES = 1 << 24  # the size of one block; a file no larger than this is read as a whole
BYTES_PER_CELL, BYTES_PER_ROW = 12, 8  # measured peak memory between parsing and the finished graph


def read_large_table(path: PathLike, options: ReadOptions, input_schema: InputSchema) -> Table | None:
    """Return the table, or None if the file does not qualify or is invalid.

    The caller then reads the file as a whole, which reports the line number of an error.
    """
    if options.encoding or input_schema.encoding or str(path) == "-":
        return None
    with suppress(InputError, OSError):
        if Path(path).is_file() and Path(path).stat().st_size > BLOCK_BYTES:
            return _read_blocks(path, options, input_schema)
    return None


def _read_blocks(path: PathLike, options: ReadOptions, input_schema: InputSchema) -> Table | None:
    """Detect the dialect from the first block and parse the rest with it. Return None unless all cells are integers."""
    import polars as pl

    from arcvec.io.formats.text_table import parse_integer_columns, read_text_table

    with closing(iter_line_blocks(path, BLOCK_BYTES)) as blocks:
        format, first_block, _ = detect_and_decode(next(blocks, b""), path, options, None)
        if format != "text" or not first_block.endswith(b"\n"):
            return None
        table = read_text_table(first_block, options, input_schema)
        if any(column.dtype != pl.UInt32 for column in table.columns):
            return None
        estimated_row_count = table.n_rows * Path(path).stat().st_size // len(first_block)
        for block in blocks:
            _check_table_memory(table, max(estimated_row_count, table.n_rows))
            text = to_utf8(block, None)
            row_bytes = text.rstrip(b"\n")
            columns = parse_integer_columns(row_bytes, table.dialect) if row_bytes else []
            if columns is None or table.skipped["blank rows"]:  # blank rows are allowed only at the end
                return None
            table.skipped["blank rows"] = max(0, len(text) - len(row_bytes) - bool(row_bytes))
            for column, block_column in zip(table.columns, columns, strict=False):
                column.append(block_column)
    for column in table.columns:
        column.rechunk(in_place=True)
    return table


def _check_table_memory(table: Table, n_rows: int) -> None:
    """Check the memory for `n_rows` rows in total, counting what `table` has already allocated as available."""
    allocated_bytes = sum(column.estimated_size() for column in table.columns)
    required_bytes = (BYTES_PER_CELL * table.n_columns + BYTES_PER_ROW) * n_rows
    check_memory(
        required_bytes, f"reading about {n_rows:,} rows", MEMORY_HINT, get_available_memory() + allocated_bytes
    )
