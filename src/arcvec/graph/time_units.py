"""The unit of a graph's times, and every conversion to it: of events, updates, node dates and `before`.

Times are float64. Dates become seconds since 1970. Numbers keep their values, and their magnitude gives the unit.
"""

import re
import warnings
from contextlib import suppress
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

from arcvec.errors import InputError

TimeUnit = Literal["year", "second", "millisecond", "microsecond", "nanosecond"]

TICKS_PER_SECOND: dict[TimeUnit, float] = {"second": 1, "millisecond": 1e3, "microsecond": 1e6, "nanosecond": 1e9}
MIN_EPOCH_SECONDS = 1e8  # March 1973. Smaller numbers are usually offsets from the start of a log.
EPOCH_YEAR, FIRST_YEAR, LAST_YEAR, PLACEHOLDER_YEAR = 1970, 1000, 2999, 9999
MIN_YEAR_FRACTION = 0.9  # of the values, for a column to hold years
MAX_SAMPLED_TIMES = 100_000  # values that `infer_unit` inspects
MAX_SAME_UNIT_RATIO = 10  # bounds the ratio of two times in one unit; adjacent units differ by a factor of 1,000
SECONDS_PER_DAY = 86_400
MIN_PLACEHOLDER_GAP_SECONDS = 5 * 365 * SECONDS_PER_DAY  # between a placeholder and the range of the real times
UNBOUNDED_NUMBER = re.compile(r"10*|9+")  # a power of ten or all nines, which users pass to mean "no limit"
COMPACT_DATE = re.compile(r"(19|20)\d\d[01]\d[0-3]\d")  # YYYYMMDD


class Times(NamedTuple):
    """float64 values, with NaN where one is missing. The unit is None for plain numbers."""

    values: np.ndarray
    unit: TimeUnit | None


def parse_times(times: Any) -> Times:
    """Parse a sequence of numbers, dates or ISO 8601 strings."""
    values = np.asarray(times)
    try:
        if values.dtype.kind in "OU":
            with suppress(TypeError, ValueError):
                values = values.astype(np.float64)
        if values.dtype.kind in "MOU":
            with warnings.catch_warnings(action="ignore"):  # NumPy warns that it converts time zones to UTC
                dates = values.astype("datetime64[us]")
            return Times((dates - np.datetime64(0, "us")) / np.timedelta64(1, "s"), "second")
        values = values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"times must be numbers or dates: {error}") from error
    return _unify_units(Times(values, infer_unit(values)))


def convert_to_dates(seconds: np.ndarray) -> np.ndarray:
    """Return seconds since 1970 as datetime64, whose dtype tells `parse_times` the unit. NaN becomes NaT."""
    return np.round(seconds * 1e6).astype("datetime64[us]")


def infer_unit(values: np.ndarray) -> TimeUnit | None:
    """Return the unit that the magnitude of most values implies. Outliers and placeholders have no effect."""
    sample = values[:: 1 + len(values) // MAX_SAMPLED_TIMES]
    sample = sample[np.isfinite(sample) & ~np.isin(sample, (-1, 0, PLACEHOLDER_YEAR))]
    if not len(sample):
        return None
    if np.mean((sample >= FIRST_YEAR) & (sample <= LAST_YEAR)) >= MIN_YEAR_FRACTION:
        return "year"
    magnitude = np.quantile(np.abs(sample), 0.5, method="higher")
    units = [unit for unit, ticks in TICKS_PER_SECOND.items() if magnitude >= MIN_EPOCH_SECONDS * ticks]
    return units[-1] if units else None


def _unify_units(times: Times) -> Times:
    """Convert the values of a log that changed its unit midway, such as from seconds to milliseconds."""
    values, unit = times
    if unit not in TICKS_PER_SECOND or np.nanmax(values) < MAX_SAME_UNIT_RATIO * np.nanmin(values):
        return times
    is_regular = np.isfinite(values) & ~find_placeholders(times)
    bounds = MIN_EPOCH_SECONDS * np.array(list(TICKS_PER_SECOND.values()))
    unit_indices = np.searchsorted(bounds, values, "right") - 1
    is_in_unit = is_regular & (unit_indices == list(TICKS_PER_SECOND).index(unit))
    for index, other_unit in enumerate(TICKS_PER_SECOND):
        mask = is_regular & (unit_indices == index)
        if mask.any() and is_in_unit.any() and not have_same_magnitude(values[mask], values[is_in_unit]):
            values[mask] = convert_times(values[mask], other_unit, unit)
    return times


def convert_times(values: np.ndarray, unit: TimeUnit, target_unit: TimeUnit) -> np.ndarray:
    """Return `values` in `target_unit`. A year converts to its first instant, and an instant to its year."""
    if unit == target_unit:
        return values
    if "year" not in (unit, target_unit):
        return values / TICKS_PER_SECOND[unit] * TICKS_PER_SECOND[target_unit]
    converted, is_finite = values.copy(), np.isfinite(values)
    if unit == "year":
        years = (values[is_finite].clip(-1e9, 1e9) - EPOCH_YEAR).astype(np.int64).astype("datetime64[Y]")
        converted[is_finite] = years.astype("datetime64[s]").astype(np.int64) * TICKS_PER_SECOND[target_unit]
    else:
        seconds = np.floor(values[is_finite] / TICKS_PER_SECOND[unit]).clip(-1e16, 1e16).astype("datetime64[s]")
        converted[is_finite] = seconds.astype("datetime64[Y]").astype(np.int64) + EPOCH_YEAR
    return converted


def align_times(times: Times, reference: Times) -> np.ndarray | None:
    """Return the values of `times` in the unit of `reference`, or None if no conversion exists."""
    values, unit = times
    has_years = "year" in (unit, reference.unit)
    if unit == reference.unit or (not has_years and have_same_magnitude(values, reference.values)):
        return values
    if unit is not None and reference.unit is not None:
        return convert_times(values, unit, reference.unit)
    if has_years and (unit == "year" or not (np.abs(values) > MAX_SAME_UNIT_RATIO * LAST_YEAR).any()):
        return values  # a counter passes through the range of years
    is_missing = np.isnan(values) | find_placeholders(Times(values, reference.unit), reference.values)
    return values if is_missing.all() else None


def have_same_magnitude(values: np.ndarray, reference: np.ndarray) -> bool:
    """Return whether the ranges of the absolute values, without 0, are less than a factor of ten apart."""
    values, reference = (array[array > 0] for array in (np.abs(values), np.abs(reference)))
    if not len(values) or not len(reference):
        return False
    (low, high), (reference_low, reference_high) = (np.quantile(array, [0.01, 0.99]) for array in (values, reference))
    return bool(low < MAX_SAME_UNIT_RATIO * reference_high and reference_low < MAX_SAME_UNIT_RATIO * high)


def find_placeholders(times: Times, reference: np.ndarray | None = None) -> np.ndarray:
    """Return a mask of the values that stand for an unknown time: the start of 1970, and the years 0, 1 and 9999.

    Such a value is a real time if it is within five years of the range of the other values, or of `reference`.
    """
    values, unit = times
    if unit is None:
        return np.zeros(len(values), bool)
    years = np.array([-1.0, 2, EPOCH_YEAR, PLACEHOLDER_YEAR, PLACEHOLDER_YEAR + 1])
    first_start, first_end, epoch, last_start, last_end = convert_times(years, "year", unit)
    tolerance = SECONDS_PER_DAY * TICKS_PER_SECOND.get(unit, 0)  # for time zones
    mask = ((values >= first_start) & (values < first_end)) | (np.abs(values - epoch) <= tolerance)
    mask |= (values >= last_start) & (values <= last_end + tolerance)
    if not mask.any():
        return mask
    others = np.concatenate([values[~mask], [] if reference is None else reference])
    others = others[np.isfinite(others)]
    if not len(others):
        return np.zeros(len(values), bool)
    low, high = convert_times(np.array([others.min(), others.max()]), unit, "second")
    seconds = convert_times(values[mask], unit, "second")
    mask[mask] = (seconds < low - MIN_PLACEHOLDER_GAP_SECONDS) | (seconds > high + MIN_PLACEHOLDER_GAP_SECONDS)
    return mask


def convert_bound(bound: Any, reference: Times) -> float:
    """Return a number or a date, such as the value of `before`, in the unit of `reference`."""
    values, unit = parse_times([bound])
    is_date = unit == "second" and not isinstance(bound, Real)
    if not np.isfinite(values[0]):
        raise InputError(f"expected a number or a date, got {bound!r}")
    if reference.unit is None:
        if is_date and not have_same_magnitude(values, reference.values):  # seconds near 1970 look like offsets
            raise InputError(f"the times are {describe_times(reference)}, so they cannot be compared with a date")
        return float(values[0])
    if not is_date and FIRST_YEAR <= values[0] <= PLACEHOLDER_YEAR:
        unit = "year"
    elif not is_date and UNBOUNDED_NUMBER.fullmatch(f"{values[0]:.0f}"):
        unit = None  # 1e18 means "no limit", not an instant of 2001 in nanoseconds
    elif unit is None and COMPACT_DATE.fullmatch(f"{values[0]:.0f}"):
        raise InputError(f"expected a year or a date like 2024-01-31, got {bound!r}")
    return float(convert_times(values, unit or reference.unit, reference.unit)[0])


def describe_times(times: Times) -> str:
    """Return the unit and an example, for a message."""
    unit = "plain numbers" if times.unit is None else "years" if times.unit == "year" else f"{times.unit}s since 1970"
    values = times.values[np.isfinite(times.values)]
    return f"{unit} (such as {values[-1]:.19g})" if len(values) else unit
