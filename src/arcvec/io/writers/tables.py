"""Write a stream of data frames as one CSV, TSV or Parquet file, holding one frame in memory at a time."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from arcvec.errors import ArcvecError, SettingError
from arcvec.utils.escaping import MAY_NEED_ESCAPING, format_cell
from arcvec.utils.files import PathLike, check_not_gzip, get_format_suffix, open_atomic, open_text_output
from arcvec.utils.scratch import create_temporary_directory

SEPARATOR_BY_SUFFIX = {".csv": ",", ".tsv": "\t", ".txt": "\t"}


def detect_table_format(path: PathLike) -> str:
    """Return the format suffix of `path`, such as ".csv". Raise `SettingError` if it is not supported."""
    suffix = get_format_suffix(path)
    if suffix == ".parquet":
        check_not_gzip(path, "parquet")
    elif suffix not in SEPARATOR_BY_SUFFIX:
        raise SettingError(f"cannot tell the format of {path}: end its name in .csv, .tsv or .parquet")
    return suffix


def write_table(
    frames: Iterable[pl.DataFrame], path: PathLike, *, escape_formulas: bool = True, header: bool = True
) -> None:
    """Write `frames`, of which there must be at least one, in the format given by the suffix of `path`.

    In CSV and TSV, `escape_formulas` prefixes an apostrophe to text that a spreadsheet would evaluate as a formula.
    """
    suffix = detect_table_format(path)
    if suffix == ".parquet":
        _write_parquet(frames, path)
    else:
        separator = SEPARATOR_BY_SUFFIX[suffix]
        quoting: Any = "never" if escape_formulas else "non_numeric"
        with open_text_output(path) as stream:
            for index, frame in enumerate(frames):
                if escape_formulas:
                    string_columns = frame.select(pl.col(pl.String))
                    frame = frame.with_columns(_format_column(column, separator) for column in string_columns)
                text = frame.write_csv(separator=separator, include_header=header and not index, quote_style=quoting)
                stream.write(text.encode())


def _format_column(column: pl.Series, separator: str) -> pl.Series:
    """Apply `format_cell`, calling it only for the distinct values that it may change."""
    values = column.filter(column.str.contains(MAY_NEED_ESCAPING.pattern)).unique()
    return column.replace(values, [format_cell(value, separator) for value in values]) if len(values) else column


@contextmanager
def open_parquet_output(path: PathLike) -> Iterator[Any]:
    """Open `path` for an atomic write by Polars, with write failures reported like those of any other file."""
    with open_atomic(path) as file, _open_polars_sink(file) as sink:
        yield sink


class _ErrorRecordingSink:
    """Records the `OSError` of a failed write, which Polars replaces with one such as "transport error"."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.error: OSError | None = None

    def write(self, data: bytes) -> int:
        try:
            return self._file.write(data)
        except OSError as error:
            self.error = error
            raise

    def flush(self) -> None:
        """Do nothing: the owner of the file flushes it on close."""


@contextmanager
def _open_polars_sink(file: BinaryIO) -> Iterator[Any]:
    """Wrap `file` for Polars, and re-raise the original `OSError` if a write failed."""
    sink = _ErrorRecordingSink(file)
    try:
        yield sink
    finally:
        if sink.error is not None:
            raise sink.error


def _write_parquet(frames: Iterable[pl.DataFrame], path: PathLike) -> None:
    """Write each frame to a temporary Arrow file, and stream those into `path`, as Polars cannot append to Parquet."""
    with create_temporary_directory() as directory:
        shard_paths: list[Path] = []
        for frame in frames:
            shard_paths.append(directory / f"{len(shard_paths)}.arrow")
            try:
                with shard_paths[-1].open("wb") as shard_file, _open_polars_sink(shard_file) as sink:
                    frame.write_ipc(sink)
            except OSError as error:
                location = f"the temporary directory {directory.parent}"
                raise ArcvecError(f"cannot write {path} via {location}: {error.strerror or error}") from error
        with open_parquet_output(path) as file:
            pl.scan_ipc(shard_paths, glob=False).sink_parquet(file)
