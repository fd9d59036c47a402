"""Detect a text table's separator, comments, titles and header from its first lines, before the full parse."""

import csv
import re
from collections import Counter
from dataclasses import dataclass, field
from io import BytesIO, StringIO
from itertools import islice, takewhile
from typing import NamedTuple, TypeVar

from arcvec.io.content import LineError
from arcvec.io.detection.column_names import find_named_pairs
from arcvec.io.detection.header import MAX_TITLE_LINES, are_all_numbers, find_header
from arcvec.io.input_schema import InputSchema
from arcvec.io.options import ReadOptions
from arcvec.io.table import NoRowsError

MAX_LINE_BYTES = 1 << 17
LINE_TOO_LONG_MESSAGE = f"it is longer than the limit of {MAX_LINE_BYTES:,} bytes"
SAMPLED_ROWS = 300  # the number of rows that detection reads
WHITESPACE = " "  # stands for any run of spaces and tabs
SEPARATOR_NAMES = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", WHITESPACE: "spaces"}
COMMENT_PREFIXES = "#", "%"
WHITESPACE_CELL = r'"(?:[^"\n]|"")*"|[^ \t\n]+'
UNCLOSED_QUOTED_CELL = re.compile(rb'(?:^|[,;|\t\x1f]) *"(?:[^"]|"")*+\Z')

Row = TypeVar("Row")


class Line(NamedTuple):
    """A line of the file, with its 1-based line number."""

    number: int
    byte_offset: int  # of the start of the line
    text: str


@dataclass
class Dialect:
    """The detected structure of a delimited text file."""

    separator: str
    n_columns: int
    has_numeric_ids: bool  # the first two columns hold numbers
    names: list[str] | None = None
    banner: list[str] = field(default_factory=list)  # the comments above the data
    n_title_rows: int = 0
    skipped_widths: list[int] = field(default_factory=list)  # the cell count of each line skipped by `skip`
    padded_width: int = 0  # the cell count of a row, including trailing cells that are empty in all sampled rows
    first_data_line: Line = field(init=False)

    def split_cells(self, line: str) -> list[str]:
        return split_line(line, self.separator)

    def is_comment(self, line: str, at_top: bool = False) -> bool:
        """Return whether `line` is a comment. One that starts with # or % may also be an edge, such as `#python,#rust`.

        `at_top` means that the line precedes the data, where it may be a commented header.
        """
        line = line.strip()
        if not line.startswith(COMMENT_PREFIXES):
            return False
        cells = self.split_cells(line)
        has_row_shape = sum(map(bool, cells)) > 1 and len(cells) >= self.n_columns and not any(cells[self.n_columns :])
        if line[1:2] in (" ", "\t", *COMMENT_PREFIXES) or not has_row_shape:
            return True
        if cells[1].startswith(COMMENT_PREFIXES):
            return False
        if self.has_numeric_ids and (self.separator == WHITESPACE or are_all_numbers([cells[0][1:]])):
            return True  # `#3,4` is a commented-out row
        if at_top:
            return (
                " " in cells[0]
                or bool(find_named_pairs(cells))
                or (self.has_numeric_ids and not are_all_numbers(cells[1:2]))
            )
        return " " in cells[0] and (self.has_numeric_ids or f"{self.separator} " in line)


def split_line(line: str, separator: str) -> list[str]:
    """Split `line` into unquoted cells. With `WHITESPACE` as the separator, a trailing ` # comment` is dropped."""
    if separator == WHITESPACE:
        uncommented = re.split(r"\s#\s", line)[0]
        return [cell.strip('"') for cell in re.findall(WHITESPACE_CELL, uncommented)]
    cells = next(csv.reader(StringIO(line.replace("\r", " ")), delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def detect_dialect(text: bytes, options: ReadOptions, input_schema: InputSchema) -> Dialect:
    """Return the dialect of UTF-8 `text`. `options.delimiter` must be None or a single character.

    The delimiter, skipped lines and header in `input_schema`, from a previous file, are used if they match `text`.
    """
    skip = _infer_skip_count(text, input_schema) if options.skip is None else options.skip
    lines, separator = _read_sample_lines(text, skip), options.delimiter
    if lines and (hint := re.fullmatch(r"sep=([ -~\t])", lines[0].text)):  # Excel's separator declaration
        separator, lines = separator or hint[1], lines[1:]
    dialect = _infer_base_dialect(lines, separator, input_schema)
    dialect.skipped_widths = _count_cells_per_line(text, skip, dialect.separator)

    comments = list(takewhile(lambda line: dialect.is_comment(line.text, at_top=True), lines))
    data_lines = [
        line
        for line in lines[len(comments) :]
        if not dialect.is_comment(line.text) and any(dialect.split_cells(line.text))
    ]
    rows = [dialect.split_cells(line.text) for line in data_lines]
    if _has_row_names(data_lines, rows):
        rows[0].insert(0, "")
    comment_cells = _parse_commented_header(comments[-1].text, dialect) if comments else []
    dialect.n_title_rows, dialect.names = find_header(
        rows, comment_cells, dialect.n_columns, options, input_schema.names
    )
    has_header_row = dialect.names is not None and dialect.names is not comment_cells
    if len(data_lines) <= dialect.n_title_rows + has_header_row:
        raise NoRowsError("the file holds a header and no rows" if data_lines else "the file holds only comments")
    dialect.first_data_line = data_lines[dialect.n_title_rows + has_header_row]
    dialect.n_columns = len(dialect.names) if dialect.names else dialect.n_columns
    leading_lines = (line.text.strip() for line in lines if line.number < dialect.first_data_line.number)
    dialect.banner = [line for line in leading_lines if dialect.is_comment(line, at_top=True)]
    return dialect


def _infer_skip_count(text: bytes, input_schema: InputSchema) -> int:
    """Return the previous file's `skip` if the leading lines have the same cell counts, and otherwise 0.

    The comparison prevents a file without that preamble from losing edges.
    """
    count = len(input_schema.skipped_widths)
    separator = input_schema.delimiter if input_schema.delimiter and len(input_schema.delimiter) == 1 else ","
    return count if _count_cells_per_line(text, count, separator) == input_schema.skipped_widths else 0


def _parse_commented_header(comment: str, dialect: Dialect) -> list[str]:
    """Split a comment into cells. SNAP's `# FromNodeId ToNodeId` may use spaces even if the rows use tabs."""
    text = comment.lstrip("#% \t")
    return (
        dialect.split_cells(text)
        if len(dialect.split_cells(text)) == dialect.n_columns
        else split_line(text, WHITESPACE)
    )


def _read_sample_lines(text: bytes, skip: int) -> list[Line]:
    """Return the first non-blank lines after `skip` lines. Lines that one quoted cell spans are merged into one."""
    stream, lines = BytesIO(text), list[Line]()
    line_number, n_rows = 1, 0
    while n_rows < SAMPLED_ROWS and (line := stream.readline(MAX_LINE_BYTES + 1)):
        if len(line) > MAX_LINE_BYTES:
            raise LineError(line_number, LINE_TOO_LONG_MESSAGE)
        start = stream.tell() - len(line)
        is_comment = re.match(rb"\s*[#%][\s#%]", line)
        if line_number > skip and not is_comment and UNCLOSED_QUOTED_CELL.search(line):
            line = match_multiline_row(text[start : start + MAX_LINE_BYTES]) or line
            stream.seek(start + len(line))
        if line_number > skip and line.strip():
            lines.append(Line(line_number, start, line.decode(errors="ignore").rstrip("\n")))
            n_rows += not is_comment
        line_number += line.count(b"\n")
    return lines


def match_multiline_row(text: bytes) -> bytes | None:
    """Return `text` through the first newline outside quotes, or None if a quote is not closed."""
    row = re.match(rb'(?:[^"\n]|"[^"]*+")*+(?:\n|\Z)', text)
    return row[0] if row else None


def _count_cells_per_line(text: bytes, n_lines: int, separator: str) -> list[int]:
    lines = islice(BytesIO(text), n_lines)
    return [len(split_line(line.decode(), separator)) for line in lines]


def _infer_base_dialect(lines: list[Line], separator: str | None, input_schema: InputSchema) -> Dialect:
    """Infer the separator and the column count. Prefer the delimiter of `input_schema` if it gives the same count."""
    sample = [line.text for line in lines if not line.text.lstrip().startswith(COMMENT_PREFIXES)]
    sample = sample or [line.text for line in lines if re.match(r"\s*[#%][^\s#%]+(\s*[,;|\t]|\s+[#%])", line.text)]
    if not sample:
        raise NoRowsError("the file holds only comments" if lines else "the file is empty")
    dialect = _build_dialect(sample, separator or _detect_separator(sample))
    if separator is None and input_schema.delimiter and len(input_schema.delimiter) == 1:
        previous_dialect = _build_dialect(sample, input_schema.delimiter)
        # `a, b` also has a space, so it splits on whitespace into the same number of columns.
        prefer_detected = input_schema.delimiter == WHITESPACE and dialect.n_columns == input_schema.n_columns
        if previous_dialect.n_columns == input_schema.n_columns and not prefer_detected:
            return previous_dialect
    return dialect


def _build_dialect(sample: list[str], separator: str) -> Dialect:
    rows = [cells for line in sample if any(cells := split_line(line, separator))]
    if not rows:
        raise NoRowsError("the file holds only empty cells")
    body = _skip_title_rows(rows)
    # Use the most common width. A last column that is always empty comes from a trailing separator.
    width = padded_width = Counter(map(len, rows + body)).most_common(1)[0][0]
    while width > 2 and not any(any(row[width - 1 : width]) for row in rows):
        width -= 1
    width = max(width, min(2, max(map(len, body))))
    return Dialect(separator, width, all(are_all_numbers(row[:2]) for row in body), padded_width=padded_width)


def _skip_title_rows(rows: list[Row]) -> list[Row]:
    """Drop the leading rows that could be titles, up to half of `rows`."""
    return rows[min(MAX_TITLE_LINES, len(rows) // 2) :]


def _detect_separator(lines: list[str]) -> str:
    """Return the separator that splits the most lines into the same number of cells, or else `WHITESPACE`."""
    body = _skip_title_rows(lines)
    whitespace_rows = [split_line(line, WHITESPACE) for line in body]
    # Numbers contain no spaces, so tabs and spaces may be mixed, unless every separator is a single tab.
    only_tabs = "\t" in lines[0] and all("\t" in line and "\t\t" not in line and " " not in line for line in body)
    has_comma_free_ids = not any("," in cell for row in whitespace_rows for cell in row[:2])
    if has_comma_free_ids and not only_tabs and all(len(row) > 1 and are_all_numbers(row) for row in whitespace_rows):
        return WHITESPACE
    agreement = {}
    for separator in list(SEPARATOR_NAMES)[:-1]:
        widths = [width for line in lines if (width := len(split_line(line, separator))) > 1]
        if 2 * len(widths) >= len(lines):
            agreement[separator] = Counter(widths).most_common(1)[0][1]
    best_separator = max(agreement, key=agreement.__getitem__, default=WHITESPACE)
    are_decimal_commas = has_comma_free_ids and all(
        len(row) > 2 and are_all_numbers(row[2:]) for row in whitespace_rows
    )
    return WHITESPACE if best_separator == "," and are_decimal_commas else best_separator


def _has_row_names(data_lines: list[Line], rows: list[list[str]]) -> bool:
    """Detect the output of R's `write.table`: each row starts with a quoted name, for which the header has no cell."""
    is_header_one_shorter = len(rows) > 1 and all(len(row) == len(rows[0]) + 1 for row in rows[1:])
    is_quoted = all(line.text.startswith('"') for line in data_lines)
    return (
        is_header_one_shorter and is_quoted and len({row[0] for row in rows[1:]}) == len(rows) - 1 and len(rows[0]) > 1
    )
