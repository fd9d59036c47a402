"""The first step in building a graph: validation of the input's id columns, and their conversion to rows."""

import re
import sys
import unicodedata
from bisect import bisect_left
from collections.abc import Sequence
from decimal import Decimal
from itertools import chain
from typing import Any
from uuid import UUID

import numpy as np

from arcvec.errors import InputError
from arcvec.graph.ids import IdMap, as_integer, as_text
from arcvec.utils.forks import is_polars_inherited
from arcvec.utils.memory import check_memory
from arcvec.utils.progress import log


def index_ids(columns: Sequence[Any]) -> tuple[IdMap, list[np.ndarray]]:
    """Return the `IdMap` of all ids in `columns`, and each column converted to int32 rows.

    A column is a NumPy array, a Polars series or a list.
    """
    columns = [validate_compact_ids(column) for column in columns]
    if not any(map(len, columns)):
        raise InputError("the graph has no nodes")
    if all(isinstance(column, np.ndarray) for column in columns):
        return _index_integers(columns)
    ids, rows = index_texts(columns)
    return IdMap(ids), rows


def _index_integers(columns: Sequence[np.ndarray]) -> tuple[IdMap, list[np.ndarray]]:
    """Index integer ids with a lookup array if their range is dense and non-negative, and otherwise by sorting."""
    nonempty = [column for column in columns if len(column)]
    low = min(int(column.min()) for column in nonempty)
    high = max(int(column.max()) for column in nonempty)
    if low < 0 or high > 4 * sum(map(len, nonempty)) + 1000:
        ids, rows = np.unique(np.concatenate(columns, dtype=np.int64), return_inverse=True)
        return IdMap(ids), np.split(rows.astype(np.int32), np.cumsum([len(column) for column in columns[:-1]]))
    is_present = np.zeros(high + 1, bool)
    for column in nonempty:
        is_present[column] = True
    if is_present.all():
        return IdMap(np.arange(high + 1)), list(map(_as_rows, columns))
    row_lookup = np.cumsum(is_present, dtype=np.int32) - 1
    return IdMap(np.flatnonzero(is_present)), [row_lookup[column] for column in columns]


def _as_rows(column: np.ndarray) -> np.ndarray:
    return column.view(np.int32) if column.dtype == np.uint32 else column.astype(np.int32)


MAX_EXACT_FLOAT = 2**53  # float64 represents every integer up to this one
UUID_BYTES = 16
CONTAINER_TYPES = list, set, dict, np.ndarray
# Both patterns search NUL-separated ids. The first matches 7.0 or 1,234. The second matches 1.2E+11, which is how
# spreadsheets round long numbers.
FORMATTED_NUMBER_PATTERN = re.compile(r"\0(\d+\.0|\d{1,3}(?:[,. \xa0]\d{3})+)(?=\0)")
ROUNDED_ID_PATTERN = re.compile(r"\0(\d(?:[.,]\d+)?[eE]\+(?:1[1-9]|[2-9]\d))\0")
CELL_SAMPLE_SIZE = 1000  # leading cells that are inspected before a whole column is processed
# A hash table with this many index bits fits in the CPU cache, and resolves most cells of most graphs.
FIRST_PASS_HASH_BITS = 21
# Measured bytes per id and per byte of id text, for Python's strings and the copies that sorting makes.
MEMORY_PER_TEXT_ID, MEMORY_PER_ID_BYTE = 130, 4


def is_polars_series(column: Any) -> bool:
    """Return whether `column` is a Polars series, without importing Polars."""
    return isinstance(column, getattr(sys.modules.get("polars"), "Series", ()))


def validate_ids(column: Any) -> Any:
    """Return `column` as an int64 array, a list of strings or a Polars string series. Raise for an invalid id."""
    column = validate_compact_ids(column)
    return column.astype(np.int64, copy=False) if isinstance(column, np.ndarray) else column


def validate_compact_ids(column: Any) -> Any:
    """Validate like `validate_ids`, but keep the dtype of 32-bit integers."""
    if is_polars_series(column):
        if column.has_nulls():
            raise _create_missing_id_error(column.to_list().index(None))
        if column.dtype.is_nested() or column.dtype.is_object():
            raise InputError(f"ids must be integers or text, not {column.dtype}")
        # Polars may deadlock in a forked child, which therefore converts the column to a list instead.
        if str(column.dtype).startswith(("String", "Categorical", "Enum")) and not is_polars_inherited():
            return _try_cast_to_integers(column.cast(str))
        is_numpy_numeric = str(column.dtype).startswith(("Int", "UInt", "Float")) and "128" not in str(column.dtype)
        column = column.to_numpy() if is_numpy_numeric else column.to_list()
    elif hasattr(column, "__array__"):  # pandas, PyTorch, PyArrow
        column = np.asarray(column)
    if isinstance(column, np.ndarray):
        if column.ndim != 1:
            raise InputError(f"a column of ids must be one-dimensional, got the shape {column.shape}")
        if column.dtype.kind == "f":
            return _convert_float_ids(column)
        if column.dtype.kind in "biu" and column.max(initial=0) < 2**63:
            return column if column.itemsize == 4 else column.astype(np.int64, copy=False)
        column = column if column.dtype.kind in "mM" else column.tolist()  # "mM": timedelta64 and datetime64
    return _validate_object_ids(list(column))


def _try_cast_to_integers(column: Any) -> Any:
    """Return a string series as an int64 array if every cell is an integer in canonical form, and else unchanged."""
    for cells in column.head(CELL_SAMPLE_SIZE), column:  # the sample usually suffices to detect text ids
        numbers = cells.cast(int, strict=False)
        if numbers.has_nulls() or not (numbers.cast(str) == cells).all():
            return column
    return numbers.to_numpy()


def _convert_float_ids(column: np.ndarray) -> np.ndarray:
    """Return `column` as int64. Raise for NaN, a fraction, or a value too large for its dtype to hold exactly."""
    if len(missing := np.flatnonzero(np.isnan(column))):
        raise _create_missing_id_error(missing[0])
    largest_exact = min(MAX_EXACT_FLOAT, 2 ** (np.finfo(column.dtype).nmant + 1))
    if len(inexact := column[(column != column.round()) | (np.abs(column) > largest_exact)]):
        raise InputError(f"ids must be integers or text, and {float(inexact[0])!r} is a float that may be rounded")
    return column.astype(np.int64)


def _validate_object_ids(nodes: list[Any]) -> list[str] | np.ndarray:
    """Return Python objects as an int64 array if all are integers in its range, and otherwise as strings."""
    types = set(map(type, nodes))
    if types == {str}:
        return nodes
    if types <= {int} and min(nodes, default=0) >= -(2**63) and max(nodes, default=0) < 2**63:
        return np.array(nodes, np.int64)
    if types == {bytes} and _are_uuids(distinct := set(nodes)):
        return list(map({node: str(UUID(bytes=node)) for node in distinct}.__getitem__, nodes))
    for row, node in enumerate(nodes):
        if is_missing(node):
            raise _create_missing_id_error(row)
        if isinstance(node, CONTAINER_TYPES):
            raise InputError(f"edge {row + 1:,} has a {type(node).__name__} for an id: give each edge a row of its own")
    try:
        return [as_text(_unwrap_scalar(node)) for node in nodes]
    except UnicodeError as error:
        raise InputError("ids must be integers or text, and these are binary: write them as text first") from error


def _are_uuids(values: set[bytes]) -> bool:
    """Return whether all `values` have 16 bytes and at least one is not printable text.

    Polars reads the UUID type of Parquet and Arrow as plain binary, which may also hold UTF-8 text.
    """
    if set(map(len, values)) != {UUID_BYTES}:
        return False
    return not all(value.decode(errors="surrogateescape").isprintable() for value in values)


def _unwrap_scalar(node: Any) -> Any:
    """Return the Python number in a zero-dimensional tensor, and any other `node` unchanged."""
    return node.item() if getattr(node, "ndim", None) == 0 and not isinstance(node, np.generic) else node


def is_missing(node: Any) -> bool:
    """Return whether `node` is None, NaN, NaT or pandas' NA."""
    is_nan = isinstance(node, float | np.floating | np.datetime64) and np.isnan(node)
    is_nan = is_nan or (isinstance(node, Decimal) and node.is_nan())
    return node is None or is_nan or type(node).__name__ in ("NAType", "NaTType")


def _create_missing_id_error(row: int) -> InputError:
    return InputError(f"edge {row + 1:,} has a missing id")


def index_texts(columns: Sequence[Any]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the sorted distinct ids of `columns`, and each column as indices into them.

    `columns` come from `validate_compact_ids`. The ids are int64 if every one round-trips through int64 unchanged,
    and otherwise strings.
    """
    texts, rows = _index_with_polars(columns) if any(map(is_polars_series, columns)) else _index_with_dict(columns)
    if all(as_integer(text) is not None for text in texts):
        numbers, row_lookup = np.unique(np.array(texts).astype(np.int64), return_inverse=True)
        return numbers, [row_lookup.astype(np.int32)[column] for column in rows]
    _check_texts(texts)
    return np.array(texts, object), rows


def _index_with_dict(columns: Sequence[Any]) -> tuple[list[str], list[np.ndarray]]:
    columns = [column.astype(str).tolist() if isinstance(column, np.ndarray) else column for column in columns]
    texts = sorted(set(chain(*columns)))
    row_lookup = {text: row for row, text in enumerate(texts)}
    return texts, [np.fromiter(map(row_lookup.__getitem__, column), np.int32, len(column)) for column in columns]


def _index_with_polars(columns: Sequence[Any]) -> tuple[list[str], list[np.ndarray]]:
    import polars as pl

    runs = [_run_length_encode(pl.Series("id", column).cast(pl.String)) for column in columns]
    texts, codes = _factorize_texts(pl.concat([cells for cells, _ in runs]))
    required_bytes = MEMORY_PER_TEXT_ID * len(texts) + MEMORY_PER_ID_BYTE * int(texts.str.len_bytes().cast(int).sum())
    check_memory(required_bytes, f"indexing {len(texts):,} text ids", "use a machine with more memory")
    order = texts.arg_sort().to_numpy()
    row_lookup = np.empty(len(order), np.int32)
    row_lookup[order] = np.arange(len(order))
    run_rows = np.split(row_lookup[codes], np.cumsum([len(cells) for cells, _ in runs[:-1]], dtype=int))
    rows = [
        column_rows if lengths is None else column_rows.repeat(lengths)
        for column_rows, (_, lengths) in zip(run_rows, runs, strict=True)
    ]
    return texts.gather(order).to_list(), rows


def _run_length_encode(cells: Any) -> tuple[Any, np.ndarray | None]:
    """Return the value and the length of each run of equal cells, or `(cells, None)` if the runs are short.

    Edge lists are usually grouped by source, so the source column has long runs.
    """
    head = cells.head(CELL_SAMPLE_SIZE)
    if 2 * len(head.rle()) >= len(head):
        return cells, None
    lengths, run_values = cells.rle().struct.unnest()
    return run_values.alias(cells.name), lengths.to_numpy()


def _factorize_texts(cells: Any, seed: int = 0) -> tuple[Any, np.ndarray]:
    """Return the distinct strings of the Polars series `cells`, and each cell's int32 index among them.

    Each slot of a hash table keeps one cell. The cells that differ from their slot's cell are factorized recursively,
    with another `seed`. This is five times as fast as a cast to Categorical.
    """
    n_bits = min(len(cells).bit_length() + 1, FIRST_PASS_HASH_BITS if seed == 0 else 32)
    slots = (cells.hash(seed).to_numpy() >> np.uint64(64 - n_bits)).view(np.int64)
    index_dtype: Any = np.int32 if len(cells) < 2**31 else np.int64
    slot_cells = np.full(1 << n_bits, -1, index_dtype)
    slot_cells[slots] = np.arange(len(cells), dtype=index_dtype)
    is_used = slot_cells >= 0
    texts = cells.gather(slot_cells[is_used])
    codes = (np.cumsum(is_used, dtype=np.int32) - 1)[slots]
    del slots, slot_cells
    if len(collisions := (texts.gather(codes) != cells).arg_true().to_numpy()):
        collision_texts, collision_codes = _factorize_texts(cells.gather(collisions), seed + 1)
        codes[collisions] = len(texts) + collision_codes
        texts.append(collision_texts)
    return texts, codes


def _check_texts(texts: list[str]) -> None:
    """Raise for an empty id, a NUL character or a rounded number, and warn if two ids look like forms of one.

    `texts` must be sorted, so that those that start with a digit are contiguous.
    """
    if not texts[0]:
        raise InputError("an id is empty")
    joined = "".join(texts)
    if "\0" in joined:
        raise InputError("an id holds a NUL character")
    # ":" is the character after "9", so the slice holds the ids that start with a digit.
    numbers = "\0".join(["", *texts[bisect_left(texts, "0") : bisect_left(texts, ":")], ""])
    if rounded := ROUNDED_ID_PATTERN.search(numbers):
        raise InputError(f"the id {rounded[1]} is a rounded number, so nodes may have merged: export the ids as text")

    normalized_forms = {text: re.sub(r"\.0$|\D", "", text) for text in FORMATTED_NUMBER_PATTERN.findall(numbers)}
    if not unicodedata.is_normalized("NFKC", joined):
        normalized_forms |= {text: unicodedata.normalize("NFKC", text) for text in texts if not text.isascii()}
    for text, normalized in normalized_forms.items():
        index = bisect_left(texts, normalized)
        if normalized != text and texts[index : index + 1] == [normalized]:
            log.warning("%a and %a are two nodes; if they are one, write each id in one way", text, normalized)
            break
