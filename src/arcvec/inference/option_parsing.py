"""Parsers for the query options that users can specify in several forms: `before` and `exclude`."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from arcvec.errors import InputError, SettingError, format_option
from arcvec.graph.ids import as_ids
from arcvec.graph.time_units import Times, convert_bound, describe_times
from arcvec.inference.options import QueryOptions

if TYPE_CHECKING:
    from arcvec.inference.options import Time


def parse_before(before: "Time", dates: Times) -> float:
    """Return `before` in the unit of `dates`. A string is parsed like a cell in a timestamp column."""
    bound: Time | None = before
    if isinstance(before, str):
        try:
            bound = float(before)
        except ValueError:
            from arcvec.io.cells import parse_date  # Deferred because Polars is slow to import.

            bound = parse_date(before)
    try:
        return convert_bound(bound, dates)
    except InputError as error:
        expected = "a number or a date like 2024-01-31"
        if dates.unit is None:
            expected = f"a number, since the model's times are {describe_times(dates)}"
        raise SettingError(f"{format_option('before')} takes {expected}, not {before!r}") from error


def parse_pair_columns(pairs: Any) -> tuple[Any, Any]:
    """Return the source ids and the target ids of `pairs`.

    `pairs` is a sequence, file, data frame or array of pairs, or a mapping from each source to its targets.
    """
    if isinstance(pairs, str | os.PathLike):
        from arcvec.io.nodes.references import read_id_pairs
        from arcvec.io.options import ReadOptions

        return read_id_pairs(pairs, ReadOptions())
    if isinstance(pairs, Mapping):
        pairs = [(source, target) for source, targets in pairs.items() for target in as_ids(targets)]
    if hasattr(pairs, "columns"):
        names = list(pairs.columns)
        names = ["source", "target"] if {"source", "target"} <= set(names) else names
        if len(names) == 2:
            return as_ids(pairs[names[0]]), as_ids(pairs[names[1]])
    elif isinstance(pairs, np.ndarray) and pairs.shape[1:] == (2,):
        return pairs[:, 0], pairs[:, 1]
    else:
        rows = as_ids(pairs)
        if all(isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2 for pair in rows):
            return [pair[0] for pair in rows], [pair[1] for pair in rows]
    raise InputError(
        f"{format_option('exclude')} takes (source, target) pairs, or a mapping from sources to their targets; "
        f"this {type(pairs).__name__} is neither"
    )


def load_filter_options(options: QueryOptions) -> QueryOptions:
    """Return `options` with `candidates` and `exclude` in memory, so that several queries can read them."""
    candidates, exclude = options.candidates, options.exclude
    if isinstance(candidates, os.PathLike):
        from arcvec.io.nodes.references import read_id_list

        candidates = read_id_list(candidates)
    elif isinstance(candidates, Iterator):
        candidates = list(candidates)
    pairs = None if exclude is None else list(zip(*parse_pair_columns(exclude), strict=True))
    return replace(options, candidates=candidates, exclude=pairs)
