"""Parse delimited text into a `Table` with Polars, keeping each row's line number for error messages.

`detection/dialect.py` detects the separator, header and comments. The edge and node readers consume the table.
"""

import re
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl

from arcvec.errors import InputError, format_option
from arcvec.io.content import MEMORY_HINT, LineError
from arcvec.io.detection.dialect import (
    LINE_TOO_LONG_MESSAGE,
    MAX_LINE_BYTES,
    SEPARATOR_NAMES,
    UNCLOSED_QUOTED_CELL,
    WHITESPACE,
    WHITESPACE_CELL,
    Dialect,
    detect_dialect,
    match_multiline_row,
)
from arcvec.io.input_schema import InputSchema
from arcvec.io.options import ReadOptions
from arcvec.io.table import SQL_NULL, LocationError, Table
from arcvec.utils.memory import check_memory

COMMENT_LINE = re.compile(rb"\n[ \t]*[#%][^\n]*")
QUOTED_CELL = r'"((?:[^"]|"")*)"'
PLACEHOLDER_DELIMITER = "\x1f"  # replaces a multibyte delimiter, since Polars accepts only a single byte
# Measured peak memory between parsing and the finished graph, in bytes per (input byte, cell, row).
INTEGER_MEMORY_COSTS, TEXT_MEMORY_COSTS = (1, 12, 30), (2, 20, 50)
REWRITE_MEMORY_PER_BYTE = 8  # bytes of memory per input byte, if whitespace must be normalized first
BYTES_PER_CHUNK = 1 << 20  # bounds the temporary array of `_count_lines`


@dataclass
class TextTable(Table):
    """A table parsed from text. Its columns are String, or UInt32 if every cell is a plain integer."""

    dialect: Dialect = field(kw_only=True)

    def format_location(self, row: int) -> str:
        """Return the line on which `row` starts, counting the line breaks inside earlier quoted cells."""
        text_columns = (column.head(row) for column in self.columns if column.dtype == pl.String)
        break_count = sum(int(column.str.count_matches("\n", literal=True).sum()) for column in text_columns)
        return f"line {self.dialect.first_data_line.number + self.get_input_row(row) + break_count}"

    def filter_rows(self, mask: np.ndarray) -> Self:
        """Return the rows where `mask` is true. Line breaks in dropped cells still count toward later line numbers."""
        filtered = super().filter_rows(mask)
        for column in self.columns:
            if column.dtype == pl.String:
                break_counts = column.str.count_matches("\n", literal=True).fill_null(0).to_numpy()
                filtered.row_indices += np.cumsum(break_counts * ~mask, dtype=np.int64)[mask]
        return filtered

    def get_required_column(self, index: int, role: str) -> pl.Series:
        """Return column `index`. Raise `LocationError` at its first cell that is empty or `SQL_NULL`."""
        column = self.columns[index]
        if column.dtype != pl.String:
            return column
        if (is_null := _is_empty_cell(column) | (column == SQL_NULL)).any():
            mask = is_null.to_numpy()
            raise LocationError(self.format_location(int(mask.argmax())), self.describe_missing_cell(index, role, mask))
        return column

    def describe_missing_cell(self, index: int, role: str, mask: np.ndarray) -> str:
        message = super().describe_missing_cell(index, role, mask)
        message += f": expected it in column {index + 1} of this {self.format}"
        if not self.names and mask[0]:
            line_count = self.dialect.first_data_line.number - 1 + max(1, int(mask.argmin()))
            message += f"; if the lines up to there are not data, pass {format_option('skip', line_count)}"
        return message


def _is_empty_cell(column: pl.Series) -> pl.Series:
    return (column == "").fill_null(True)


def read_text_table(text: bytes, options: ReadOptions, input_schema: InputSchema) -> TextTable:
    """Detect the dialect of the UTF-8 `text` and parse it. `input_schema` supplies defaults from a previous input."""
    delimiter = options.delimiter
    if (
        delimiter is None
        and input_schema.delimiter
        and _is_multibyte(input_schema.delimiter)
        and input_schema.delimiter.encode() in text
    ):
        delimiter = input_schema.delimiter
    if delimiter and _is_multibyte(delimiter):
        text = text.replace(delimiter.encode(), PLACEHOLDER_DELIMITER.encode())
        options = replace(options, delimiter=PLACEHOLDER_DELIMITER)
        input_schema = replace(input_schema, delimiter=PLACEHOLDER_DELIMITER)
    dialect = detect_dialect(text, options, input_schema)
    table = _parse_rows(text, dialect)
    table.separator = delimiter or dialect.separator
    table.format = f"text with {SEPARATOR_NAMES.get(table.separator, repr(table.separator))} between columns"
    table.skipped["comments"] += len(dialect.banner)
    table.skipped = {"header": int(dialect.names is not None), "titles": dialect.n_title_rows} | table.skipped
    return table


def _is_multibyte(delimiter: str) -> bool:
    return len(delimiter.encode()) > 1


def _parse_rows(text: bytes, dialect: Dialect) -> TextTable:
    """Parse the data rows as integers if possible, and otherwise as strings. Reject a row with too many cells."""
    _check_line_lengths(text)
    body = text[dialect.first_data_line.byte_offset :]
    body, n_comments = _strip_comments(body, dialect) if b"#" in body or b"%" in body else (body, 0)
    n_lines = _count_lines(body)
    table = TextTable(dialect.names, [], skipped={"blank rows": 0, "comments": n_comments}, dialect=dialect)

    _check_parse_memory(body, n_lines, dialect, INTEGER_MEMORY_COSTS)
    if dialect.has_numeric_ids and (columns := parse_integer_columns(body, dialect)):
        table.columns = columns
        return table

    _check_parse_memory(body, n_lines, dialect, TEXT_MEMORY_COSTS)
    frame = _read_text_cells(body, dialect)
    if (is_skipped := _find_skipped_rows(frame, dialect.names)) is not None:
        table.row_indices = np.flatnonzero(~is_skipped.to_numpy())
        table.skipped["blank rows"] = frame.height - len(table.row_indices) - n_comments
        frame = frame.filter(~is_skipped)
    *table.columns, overflow_column = frame.get_columns()
    if len(overflow_rows := (~_is_empty_cell(overflow_column)).arg_true()):
        hint = "; adjacency lists must be rewritten with one edge on each row"
        if dialect.names:
            hint = (
                "; if each row starts with a label, name that column in the header too" if overflow_rows[0] == 0 else ""
            )
        raise LocationError(
            table.format_location(overflow_rows[0]),
            f"it has more than the {table.n_columns} columns of the other rows{hint}",
        )
    while table.n_columns > dialect.n_columns and _is_empty_cell(table.columns[-1]).all():
        table.columns.pop()  # the column results only from a trailing separator
    table.names = dialect.names and dialect.names + [""] * (table.n_columns - len(dialect.names))
    return table


def _check_line_lengths(text: bytes) -> None:
    """Raise `LineError` for the first line that is longer than `MAX_LINE_BYTES`."""
    start = 0
    while start + MAX_LINE_BYTES < len(text):
        end = text.rfind(b"\n", start, start + MAX_LINE_BYTES + 1)
        if end < 0:
            raise LineError(text.count(b"\n", 0, start) + 1, LINE_TOO_LONG_MESSAGE)
        start = end + 1


def _count_lines(body: bytes) -> int:
    """Count the newline bytes. NumPy is several times as fast as `bytes.count`."""
    byte_values = np.frombuffer(body, np.uint8)
    chunks = (byte_values[start : start + BYTES_PER_CHUNK] for start in range(0, len(byte_values), BYTES_PER_CHUNK))
    return sum(int(np.count_nonzero(chunk == ord("\n"))) for chunk in chunks)


def _check_parse_memory(body: bytes, n_rows: int, dialect: Dialect, costs: tuple[int, int, int]) -> None:
    per_byte, per_cell, per_row = costs
    required_bytes = per_byte * len(body) + (per_cell * dialect.n_columns + per_row) * n_rows
    check_memory(required_bytes, f"reading {n_rows:,} rows", MEMORY_HINT)


def _strip_comments(body: bytes, dialect: Dialect) -> tuple[bytes, int]:
    """Return `body` with its comments replaced by blank lines, and the number of comments.

    The blank lines preserve the line numbers. A line inside a quoted cell is never a comment.
    """
    n_comments = n_quotes = scan_offset = 0
    has_quoted_cells = _has_quoted_cells(body, dialect.separator)

    def replace_comment(match: re.Match[bytes]) -> bytes:
        nonlocal n_comments, n_quotes, scan_offset
        if has_quoted_cells:
            n_quotes += body.count(b'"', scan_offset, match.start())
            scan_offset = match.start()
        row = match[0]
        if UNCLOSED_QUOTED_CELL.search(row):  # the first line alone may have too few cells to be recognized as a row
            row = match_multiline_row(body[match.start() + 1 : match.start() + MAX_LINE_BYTES]) or row
        if n_quotes % 2 or not dialect.is_comment(row.decode(errors="ignore")):
            return match[0]
        n_comments += 1
        scan_offset = match.end()
        return b"\n"

    return COMMENT_LINE.sub(replace_comment, body), n_comments


def _has_quoted_cells(body: bytes, separator: str) -> bool:
    """Return whether any cell starts with a quote. If none does, quotes are literal characters, as in `5" disk`."""
    separator_pattern = rb" \t" if separator == WHITESPACE else re.escape(separator).encode()
    return b'"' in body and re.search(rb'(?:^|[\n%b])[ \t]*"' % separator_pattern, body) is not None


def parse_integer_columns(body: bytes, dialect: Dialect) -> list[pl.Series] | None:
    """Return UInt32 columns if `body` has only digits and single separators, as most large files do, or else None.

    The values' decimal lengths and the separators must add up to `len(body)`, so that `007` is not read as 7.
    """
    if not re.fullmatch(r"\d+(\D\d+)*", dialect.first_data_line.text):
        return None
    separator = "\t" if dialect.separator == WHITESPACE and "\t" in dialect.first_data_line.text else dialect.separator
    schema = {str(index): pl.UInt32 for index in range(dialect.n_columns)}
    try:
        frame = pl.read_csv(body, has_header=False, separator=separator, quote_char=None, schema=schema).rechunk()
    except pl.exceptions.PolarsError:
        return None
    if any(column.has_nulls() for column in frame):
        return None
    # Each cell has a first digit and a separator or newline.
    # The loop adds the remaining digits.
    expected_bytes = 2 * frame.height * frame.width - (not body.endswith(b"\n"))
    for column in map(pl.Series.to_numpy, frame):
        expected_bytes += sum(
            int(np.count_nonzero(column >= 10**digits)) for digits in range(1, len(str(column.max())))
        )
    return frame.get_columns() if expected_bytes == len(body) else None


def _read_text_cells(body: bytes, dialect: Dialect) -> pl.DataFrame:
    """Parse all rows as strings, with one extra column that reveals rows with too many cells."""
    is_quoted = _has_quoted_cells(body, dialect.separator)
    normalized_body, separator = _normalize_whitespace(body, dialect.separator, is_quoted)
    column_count = max(dialect.n_columns, dialect.padded_width) + 1
    try:
        if is_quoted:
            _check_quotes(normalized_body, separator, dialect.first_data_line.number)
    except LineError:
        # Many TSV writers never quote, so `"Doc" Brown` is literal text, unless the table's first cell is quoted.
        if dialect.separator != "\t" or re.match(rf"{QUOTED_CELL}\t", dialect.first_data_line.text):
            raise
        return _unquote_cells(_parse_cells(body, separator, column_count, is_quoted=False))
    return _parse_cells(normalized_body, separator, column_count, is_quoted)


def _unquote_cells(frame: pl.DataFrame) -> pl.DataFrame:
    """Unquote each fully quoted cell, so that its value does not depend on the other rows."""
    return frame.select(
        column.str.extract(f"^{QUOTED_CELL}$").str.replace_all('""', '"').fill_null(column) for column in frame
    )


def _parse_cells(body: bytes, separator: str, column_count: int, is_quoted: bool) -> pl.DataFrame:
    looks_compressed = body.startswith(b"x")  # Polars would interpret `x^` as the start of a zlib stream
    try:
        frame = pl.read_csv(
            b"\n" + body if looks_compressed else body,
            skip_lines=int(looks_compressed),
            has_header=False,
            separator=separator,
            quote_char='"' if is_quoted else None,
            schema={str(index): pl.String for index in range(column_count)},
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
        )
    except pl.exceptions.PolarsError as error:
        raise InputError(str(error).partition("\n")[0]) from error
    if not is_quoted and any(character.encode() in body for character in _get_padding_characters(separator)):
        return frame.select(pl.all().str.strip_chars(_get_padding_characters(separator)))
    return frame


def _get_padding_characters(separator: str) -> str:
    return " \t".replace(separator, "")


def _normalize_whitespace(body: bytes, separator: str, is_quoted: bool) -> tuple[bytes, str]:
    """Return (body, separator) with exactly one separator between cells and no padding around quoted cells.

    Polars supports neither runs of whitespace as a separator nor padding around quotes.
    """
    if separator == WHITESPACE:
        has_irregular_spacing = any(spacing in body for spacing in (b"\t", b"  ", b"\n ", b" #"))
        if not has_irregular_spacing and not body.startswith(b" "):
            return body, separator
        cell_and_comment = rf"[ \t]*({WHITESPACE_CELL})(?:[ \t]+#[ \t][^\n]*|[ \t]*)|[ \t]+"
        return _replace_pattern(body, cell_and_comment, "$1\t"), "\t"
    padding, separator_pattern = _get_padding_characters(separator), _escape_separator(separator)
    padding_at_boundary = rf"(^|[{separator_pattern}\n])[{padding}]|[{padding}]([{separator_pattern}\n]|$)"
    if is_quoted and _to_string_series(body).str.contains(padding_at_boundary)[0]:
        padded_cell = rf'[{padding}]*("(?:[^"]|"")*"|[^{separator_pattern}\n]*?)[{padding}]*({separator_pattern}|\n|$)'
        return _replace_pattern(body, padded_cell, "$1$2"), separator
    return body, separator


def _escape_separator(separator: str) -> str:
    """Return `separator` as a hexadecimal escape for a regular expression."""
    return rf"\x{ord(separator):02x}"


def _to_string_series(body: bytes) -> pl.Series:
    """Wrap `body` in a one-element series to use Polars' regular expressions, which are much faster than Python's."""
    return pl.Series([body]).cast(pl.String)


def _replace_pattern(body: bytes, pattern: str, replacement: str) -> bytes:
    check_memory(REWRITE_MEMORY_PER_BYTE * len(body), "normalizing the whitespace between cells", MEMORY_HINT)
    return _to_string_series(body).str.replace_all(pattern, replacement).cast(pl.Binary)[0]


def _check_quotes(body: bytes, separator: str, first_line: int) -> None:
    """Raise `LineError` for the first row with an unclosed or misplaced quote.

    Polars silently drops some such quotes, and reports the others without a line number.
    """
    separator_pattern = _escape_separator(separator)
    plain_character = rf'[^"{separator_pattern}\n]'
    cell = rf'(?:"[^"]*(?:""[^"]*)*"\r?|{plain_character}+(?:"{plain_character}*"{plain_character}*)*|)'
    row = rf"{cell}(?:{separator_pattern}{cell})*"
    if not _to_string_series(body).str.contains(rf"^(?:{row}\n)*{row}$")[0]:
        valid_prefix: Any = re.match(rf"(?:{row}\n)*+".encode(), body)
        message = 'a quote is not closed or is misplaced; quote the whole cell, and double the quotes in it ("")'
        raise LineError(first_line + body.count(b"\n", 0, valid_prefix.end()), message)


def _find_skipped_rows(frame: pl.DataFrame, names: list[str] | None) -> pl.Series | None:
    """Return a mask of the blank rows and of the header rows that concatenated files repeat.

    Return None if the first column already shows that there are none.
    """
    first_column, *_ = columns = frame.get_columns()
    if not _is_empty_cell(first_column).any() and not (names and (first_column == names[0]).any()):
        return None
    is_skipped = pl.all_horizontal(pl.all().fill_null("") == "")
    if names:
        is_skipped |= pl.all_horizontal(
            column.fill_null("") == name for column, name in zip(columns, names, strict=False)
        )
    return frame.select(is_skipped).to_series()
