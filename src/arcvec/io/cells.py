"""Parse the text cells of weight and time columns. Errors give the location of the invalid cell.

A style is a decimal separator ("." or ",") or one of `DATE_FORMATS`. The parsers accept the style detected in a
previous file, which resolves ambiguous cells, and return the style that they detect, or None if it is undetermined.
"""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache

import numpy as np
import polars as pl

from arcvec.errors import SettingError, format_option
from arcvec.graph.events import WEIGHT_RANGE_MESSAGE, is_invalid_weight
from arcvec.graph.time_units import convert_to_dates
from arcvec.io.table import LocationError, Table
from arcvec.utils.forks import make_fork_safe

DATE_FORMATS = "%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y", "%d %b %Y", "%d-%b-%Y"
TIME_FORMATS = "", " %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %H:%M"
FULL_YEAR = r"^\d{4}-|^\d+[- ]\w+[- ]\d{4}\b"  # without this check, a two-digit year would parse as 1st century

ValuesAndStyle = tuple[np.ndarray, str | None]


def parse_weights(table: Table, index: int, style: str | None) -> ValuesAndStyle:
    """Return column `index` as float64 weights, and its style. Raise `LocationError` at the first invalid weight."""
    cells = table.get_required_column(index, "weight")
    weights, style = parse_numbers(table, cells, style)
    if len(invalid_rows := np.flatnonzero(is_invalid_weight(weights))):
        row = int(invalid_rows[0])
        if weights[row] < 0:
            advice = f"drop such rows, since {format_option('weight', False)} would make edges of them too"
        else:
            advice = f"{format_option('weight', False)} ignores weights"
        raise LocationError(
            table.format_location(row), f"the weight is {cells[row]!r}, but {WEIGHT_RANGE_MESSAGE}; {advice}"
        )
    return weights, style


def parse_times(table: Table, index: int, style: str | None, ignore_option: str | None = None) -> ValuesAndStyle:
    """Return column `index` as float64 numbers or datetime64 dates, and its style.

    `ignore_option` is the option that the error message suggests for ignoring the column, by default `time=False`.
    """
    cells = table.get_required_column(index, "time")
    if np.isnan(parse_numbers(table, cells.head(100), style)[0]).all():
        date_formats = [
            date_format
            for date_format in DATE_FORMATS
            if not _parse_epoch_seconds(cells.head(1), date_format).has_nulls()
        ]
        parses = {
            date_format: _parse_epoch_seconds(cells, date_format) for date_format in date_formats or DATE_FORMATS[:1]
        }
        advice = f"specify its format with {format_option('time_format')}, with %d for the day and %m for the month"
        times, style = _select_best_parse(table, cells, parses, style, advice)
        times = convert_to_dates(times)
    else:
        times, style = parse_numbers(table, cells, style)
    if len(invalid_rows := np.flatnonzero(~np.isfinite(times))):
        row = int(invalid_rows[0])
        problem = f"the time is {cells[row]!r}, but times must all be numbers, or all dates like 2024-01-31"
        ignore_option = ignore_option or format_option("time", False)
        advice = f"{format_option('time_format')} sets another format, and {ignore_option} ignores times"
        raise LocationError(table.format_location(row), f"{problem}; {advice}")
    return times, style


@make_fork_safe
def parse_date(text: str) -> np.datetime64 | None:
    """Return the date in `text`, or None if it matches none of `DATE_FORMATS` or is ambiguous."""
    timestamps = {_parse_epoch_seconds(pl.Series([text]), date_format)[0] for date_format in DATE_FORMATS} - {None}
    return convert_to_dates(np.array(list(timestamps)))[0] if len(timestamps) == 1 else None


def parse_formatted_times(cells: Sequence[str | None], time_format: str) -> np.ndarray:
    """Parse each distinct cell with `strptime`. Return datetime64 in UTC, with NaT where a cell does not match."""
    try:
        datetime.strptime("", time_format)
    except (ValueError, re.error) as error:
        if not str(error).startswith("time data"):  # the format is invalid, and not merely unmatched
            raise SettingError(f"{format_option('time_format', time_format)} cannot be used: {error}") from error

    def parse_seconds(cell: str | None) -> float:
        try:
            parsed = datetime.strptime(cell or "", time_format)
        except ValueError:
            return np.nan
        return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()

    return convert_to_dates(np.fromiter(map(cache(parse_seconds), cells), np.float64, len(cells)))


def parse_numbers(table: Table, cells: pl.Series, style: str | None) -> ValuesAndStyle:
    """Return `cells` as float64, with NaN for non-numbers, and the decimal separator if it is determined."""
    has_commas = cells.str.contains(",", literal=True).any()
    parses = {".": _cast_numbers(cells, decimal=".", grouping=",")}
    if has_commas or table.separator == ";" or style == ",":  # ";" implies decimal commas
        parses[","] = _cast_numbers(cells, decimal=",", grouping=".")
    if has_commas and table.separator == ";":
        style = ","
    advice = "its separator may be a decimal or a thousands separator. Write it without grouping"
    numbers, style = _select_best_parse(table, cells, parses, style, advice)
    return numbers, style if len(parses) > 1 else None


def _cast_numbers(cells: pl.Series, decimal: str, grouping: str) -> pl.Series:
    """Cast `cells` to Float64 using the `decimal` and `grouping` separators, with null for non-numbers."""
    if decimal != "." or cells.str.contains(r"[, \xa0]").any():
        cell, separators = pl.first(), rf"[{grouping} \xa0]"
        is_grouped = cell.str.contains(rf"^[1-9]\d{{0,2}}({separators}\d{{3}})+([{decimal}]\d+)?$")
        ungrouped = cell.str.replace_all(separators, "").str.replace(",", ".", literal=True)
        cells = (
            cells.to_frame().select(pl.when(is_grouped | ~cell.str.contains(separators)).then(ungrouped)).to_series()
        )
    return cells.cast(pl.Float64, strict=False)


def _parse_epoch_seconds(cells: pl.Series, date_format: str) -> pl.Series:
    """Return Float64 seconds since 1970, with null where a cell does not match `date_format` plus a time format."""
    normalized = cells.str.replace(r"(\d)T", "$1 ").str.replace(r"^(\d+)[./](\d+)[./]", "$1-$2-")
    normalized = normalized.str.strip_suffix(" UTC").str.replace(r"^\d{4}-\d\d$", "$0-01")
    seconds = pl.repeat(None, len(cells), dtype=pl.Float64, eager=True)
    for time_format in TIME_FORMATS:
        if seconds.has_nulls():
            seconds = seconds.fill_null(
                normalized.str.to_datetime(date_format + time_format, strict=False).dt.epoch("us") / 1e6
            )
    return pl.select(pl.when(normalized.str.contains(FULL_YEAR)).then(seconds)).to_series()


def _select_best_parse(
    table: Table, cells: pl.Series, parses: dict[str, pl.Series], known_style: str | None, advice: str
) -> ValuesAndStyle:
    """Return the values and the style of the entry of `parses` that has the fewest nulls.

    `known_style` takes precedence if it parses every cell. Otherwise, styles that parse every cell must give the same
    values, or a `LocationError` with `advice` is raised. If several do, the returned style is None.
    """
    if known_style in parses and not parses[known_style].has_nulls():
        return parses[known_style].to_numpy(), known_style
    best_style, *other_styles = sorted(parses, key=lambda style: parses[style].null_count())
    alternatives = [parses[style] for style in other_styles if not parses[style].has_nulls()]
    for alternative in alternatives:
        if len(rows := (alternative != parses[best_style]).arg_true()):
            raise LocationError(table.format_location(rows[0]), f"{cells[rows[0]]!r} can be read in two ways: {advice}")
    return parses[best_style].to_numpy(), None if alternatives else best_style
