"""Console output for all commands: results go to stdout, and messages and progress to stderr.

User-supplied text is never interpreted as markup.
"""

import json
import logging
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from arcvec.utils.escaping import escape_control_characters, format_piped_cell
from arcvec.utils.progress import log, progress_listener


def format_printable(value: Any) -> str:
    """Format `value` as text with control characters escaped, so that it cannot inject terminal escape sequences."""
    if isinstance(value, float):
        return f"{value:.6g}"
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return escape_control_characters(text)


def print_output(text: str) -> None:
    """Write a line to stdout, escaping characters that its encoding lacks. Exit with status 0 on a broken pipe."""
    try:
        sys.stdout.buffer.write(f"{text}\n".encode(sys.stdout.encoding, "backslashreplace"))
        sys.stdout.buffer.flush()
    except BrokenPipeError:  # The reader, such as `head`, needs no more output.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(0)


def print_message(text: str) -> None:
    """Write a line to stderr, with control characters escaped."""
    print(format_printable(text), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print_output(json.dumps(value, indent=2))


def print_aligned(rows: Iterable[Sequence[Any]], wrap_index: int | None = None) -> None:
    """Print `rows` in aligned columns. On a terminal, wrap the column at `wrap_index` if the table is too wide."""
    from arcvec.cli import table_layout  # Imported here because Rich is slow to import.

    cells = [list(map(format_printable, row)) for row in rows]
    if wrap_index is not None and sys.stdout.isatty():
        cells = table_layout.wrap_column(cells, wrap_index, shutil.get_terminal_size().columns)
    print_output(table_layout.format_aligned(cells))


def print_table(batches: Iterable[Mapping[str, Any]]) -> None:
    """Print `batches`, each a mapping from column name to array, under one header row.

    On a terminal, columns are aligned and names are truncated to fit. Otherwise the output is untruncated TSV.
    """
    formatters: dict[str, Callable[[Any], str]] = {"i": str} | ({} if sys.stdout.isatty() else {"O": format_piped_cell})
    for index, columns in enumerate(batches):
        cells = [
            list(map(formatters.get(column.dtype.kind, format_printable), column.tolist()))
            for column in columns.values()
        ]
        rows = list(zip(*cells, strict=True))
        if index == 0:
            rows.insert(0, tuple(columns))
        if rows and sys.stdout.isatty():
            from arcvec.cli.table_layout import truncate_columns

            name_indices = [column_index for column_index, name in enumerate(columns) if name.endswith("_name")]
            print_aligned(truncate_columns(rows, name_indices, shutil.get_terminal_size().columns))
        elif rows:
            print_output("\n".join(map("\t".join, rows)))


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(record.getMessage())


class _ProgressBar:
    """A progress listener that shows the current stage on one line of stderr, and clears it when the stage ends."""

    def __init__(self) -> None:
        self._progress: Any = None

    def __call__(self, stage: str, done: int, total: int) -> None:
        if done >= total:
            self.close()
            return
        if self._progress is None:
            from rich.console import Console
            from rich.progress import Progress

            self._progress = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._task = self._progress.add_task(stage)
            self._progress.start()
        self._progress.update(self._task, description=stage, completed=done, total=total)

    def close(self) -> None:
        if self._progress is not None:
            self._progress.stop()
            self._progress = None


@contextmanager
def display_progress() -> Iterator[None]:
    """Send log messages to stderr while the context is active, and show a progress bar if stderr is a terminal."""
    progress_bar, handler = _ProgressBar(), _StderrHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    progress_listener.set(progress_bar if sys.stderr.isatty() else None)
    try:
        yield
    finally:
        progress_bar.close()
        log.removeHandler(handler)
