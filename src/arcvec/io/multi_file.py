"""Support for reading several files, or a directory, as the shards of one edge table.

`reader` uses these functions to list the files, add Hive partition columns, and check and concatenate the edges.
"""

import re
from collections import Counter
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from arcvec.errors import InputError
from arcvec.graph.categories import Categories
from arcvec.graph.id_indexing import is_polars_series, validate_compact_ids
from arcvec.graph.time_units import align_times, describe_times, parse_times
from arcvec.io.content import is_hidden_path
from arcvec.io.detection.column_names import find_named_pairs, is_edge_column_name
from arcvec.io.edge_columns import Edges
from arcvec.io.options import ReadOptions
from arcvec.io.table import NoRowsError, Table
from arcvec.utils.files import PathLike

COMPRESSION_SUFFIX = re.compile(r"\.(gz|bz2|xz|zip)$")
PARTITION_DIRECTORY = re.compile(r"[^=]+=[^=]*")
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def list_input_files(path: PathLike) -> list[PathLike]:
    """Return the non-hidden files under a directory in sorted order, or `[path]` for anything else.

    Raise `InputError` if their suffixes or names show that they are not shards of one edge table.
    """
    directory = Path(path)
    if str(path) == "-" or not directory.is_dir():
        return [path]
    files = [
        file
        for file in sorted(directory.rglob("*"))
        if file.is_file() and not is_hidden_path(str(file.relative_to(directory)))
    ]
    if not files:
        raise NoRowsError(f"{path}: the directory contains no files")
    suffixes = {Path(COMPRESSION_SUFFIX.sub("", file.name.lower())).suffix.rstrip("0123456789") for file in files}
    has_non_edge_file = any(re.match(r"(nodes|labels|negatives)\b", file.name.lower()) for file in files)
    if len(suffixes) > 1 or has_non_edge_file:
        names = ", ".join(file.name for file in files[:5]) + ", ..." * (len(files) > 5)
        raise InputError(f"{path}: the directory contains different kinds of file ({names}): pass the edge files")
    return list(files)


def parse_partition(path: PathLike) -> dict[str, str | None]:
    """Return the Hive partition values in the names of the `key=value` directories directly above the file."""
    directories = list(takewhile(PARTITION_DIRECTORY.fullmatch, reversed(Path(path).parent.parts)))
    items = (directory.split("=") for directory in reversed(directories))
    return {unquote(key): None if value == HIVE_NULL else unquote(value) for key, value in items}


def append_partition_columns(table: Table, partition: dict[str, str | None]) -> None:
    """Append a constant text column for each key of `partition` that is not already a column of `table`.

    Without a header, an extra column needs an option, so only keys with a default column name are appended.
    """
    import polars as pl

    values = {key: value for key, value in partition.items() if key not in (table.names or ())}
    if not table.names:
        values = {key: value for key, value in values.items() if is_edge_column_name(key)}
    table.key_columns = range(table.n_columns, table.n_columns + len(values))
    table.columns += [pl.repeat(value, table.n_rows, dtype=pl.String, eager=True) for value in values.values()]
    table.names = table.names and [*table.names, *values]


def check_same_schema(first: Edges, other: Edges, options: ReadOptions) -> None:
    """Raise `InputError` if `other` differs from `first` in its optional columns, or has incompatible id columns."""
    if (first.weights is None, first.times is None) != (other.weights is None, other.times is None):
        raise InputError("it differs from the first file in having weights or times")
    if (first.relations is None, first.ratings is None) != (other.relations is None, other.ratings is None):
        raise InputError("it differs from the first file in having relations or ratings")
    if (first.source_types is None) != (other.source_types is None):
        raise InputError("it differs from the first file in having node types")
    if first.endpoint_names and other.endpoint_names:
        names = [[name.casefold() for name in edges.endpoint_names or ()] for edges in (first, other)]
        is_compatible = find_named_pairs(names[1]) and first.is_bipartite(options) == other.is_bipartite(options)
        if names[0] != names[1] and not is_compatible:
            raise InputError("its columns {!r} and {!r} are not those of the first file".format(*other.endpoint_names))


def concatenate_edges(shards: list[Edges]) -> Edges:
    """Concatenate the edges of `shards`. Column metadata comes from the first, and skipped row counts are summed."""
    if len(shards) == 1:
        return shards[0]
    merged = replace(shards[0], format=f"{len(shards):,} files: {shards[0].format}")

    def get_columns(name: str) -> list[Any]:
        return [getattr(shard, name) for shard in shards if getattr(shard, name) is not None]

    for name in "sources", "targets", "nodes", "target_nodes":
        columns = get_columns(name)
        setattr(merged, name, _concatenate_ids(columns) if columns else None)
    if merged.weights is not None:
        merged.weights = np.concatenate([np.asarray(shard.weights) for shard in shards])
    if merged.times is not None:
        merged.times = _concatenate_times([np.asarray(shard.times) for shard in shards])
    for name, kind in ("relations", "relation"), ("source_types", "node type"), ("target_types", "node type"):
        if columns := get_columns(name):
            setattr(merged, name, Categories.concatenate(columns, kind))
    if merged.ratings is not None:
        merged.ratings = np.concatenate(get_columns("ratings"))
    merged.undirected = np.concatenate([np.broadcast_to(shard.undirected, len(shard.sources)) for shard in shards])
    merged.names = {node: name for shard in shards for node, name in shard.names.items()}
    merged.skipped = dict(sum((Counter(shard.skipped) for shard in shards), Counter()))
    return merged


def _concatenate_times(columns: list[np.ndarray]) -> np.ndarray:
    """Return all times in the unit of the first file that has one."""
    if all(column.dtype.kind == "M" for column in columns):
        return np.concatenate(columns)
    parsed = list(map(parse_times, columns))
    reference, converted = next((times for times in parsed if times.unit), parsed[0]), []
    for times in parsed:
        if (values := align_times(times, reference)) is None:
            raise InputError(
                f"one file's times are {describe_times(reference)}, but another's are {describe_times(times)}"
            )
        converted.append(values)
    return np.concatenate(converted)


def _concatenate_ids(columns: list[Any]) -> Any:
    """Return one array if every column holds integers, and otherwise strings, as a Polars series if a column is one."""
    columns = list(map(validate_compact_ids, columns))
    if all(isinstance(column, np.ndarray) for column in columns):
        return np.concatenate(columns)
    if not any(map(is_polars_series, columns)):
        return [str(node) for column in columns for node in column]
    import polars as pl

    return pl.concat([pl.Series("id", column).cast(pl.String) for column in columns])
