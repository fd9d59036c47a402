"""A proximity matrix represented as a power series of a sparse matrix, so that it is never materialized.

Proximities create a `Series`, and each backend's `SeriesOperator` multiplies by it through `multiply_series`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from arcvec.errors import SettingError
from arcvec.graph.csr import NO_VALUES, Csr

NO_SCALES = np.empty((0, 0), np.float32)
EMPTY_MASK = Csr.create_empty(0)


class Series(NamedTuple):
    """S = diag(row_scale) · Σ_l coefficients[l] · step^l · diag(column_scales[l]), all non-negative.

    Omitted scales are 1. With `unit_diagonal`, S[u, u] is 1 regardless of the sum. The entries
    of `masked` are 0. Create an instance with `Series.of`.

    Parameters
    ----------
    step : a square sparse matrix, whose rows are in the order of `graph.ids`
    coefficients : one number for each power of `step`, starting at power 0

    Examples
    --------
    >>> from scipy.sparse import csr_array
    >>> Series.of(csr_array([[0, 1], [0, 0]]), [0, 1, 0.5]).coefficients.tolist()
    [0.0, 1.0, 0.5]
    """

    step: Csr
    coefficients: np.ndarray
    row_scale: np.ndarray = NO_VALUES
    column_scales: np.ndarray = NO_SCALES
    unit_diagonal: bool = False
    masked: Csr = EMPTY_MASK

    @classmethod
    def of(cls, step: Any, coefficients: Any) -> "Series":
        """Return the series Σ_l coefficients[l] · step^l, for a SciPy sparse matrix `step`."""
        series = cls(Csr.from_scipy(step), np.asarray(coefficients, np.float32))
        if step.shape[0] != step.shape[1] or series.coefficients.ndim != 1 or not len(series.coefficients):
            raise SettingError(
                "a series needs a square step and a non-empty 1-D array of coefficients, "
                f"but step has shape {step.shape} and coefficients has shape {series.coefficients.shape}"
            )
        if not all((np.isfinite(values) & (values >= 0)).all() for values in (series.step.values, series.coefficients)):
            raise SettingError("a series' step and coefficients must be finite and non-negative")
        return series

    def is_zero(self) -> bool:
        """Return whether `step` has no path of length l, the lowest power l ≥ 1 with a nonzero coefficient."""
        powers = np.flatnonzero(self.coefficients[1:]) + 1
        if not len(powers) or not len(self.step.columns):
            return True
        starts_path = np.ones(self.step.n_rows, bool)
        for _ in range(powers[0] - 1):
            starts_path = self.step.filter_entries(starts_path[self.step.columns]).get_row_lengths() > 0
        return not starts_path[self.step.columns].any()


def multiply_series(
    series: Series,
    block: Any,
    transposed: bool,
    apply_step: Callable[[Any, Any, Any], Any],
    upload: Callable[[np.ndarray], Any],
) -> Any:
    """Return S · block, or Sᵀ · block if `transposed`, on any device. `masked` and `unit_diagonal` are not applied.

    `apply_step(current, scales, added)` must return step · current + diag(scales) · added, with the step transposed
    if S is. `upload` copies a host array to the device.
    """
    scales = [upload(series.coefficients[power : power + 1]) for power in range(len(series.coefficients))]
    for power, column_scale in enumerate(series.column_scales):
        scales[power] = upload(series.coefficients[power] * column_scale)
    row_scale = upload(series.row_scale)[:, None] if len(series.row_scale) else None
    if transposed and row_scale is not None:
        block = block * row_scale
    if transposed and len(series.column_scales):
        # In Sᵀ the column scales are left of the powers, so Horner's method does not apply.
        result, zero_scale = block * scales[0][:, None], upload(np.zeros(1, np.float32))
        for scale in scales[1:]:
            block = apply_step(block, zero_scale, block)
            result += block * scale[:, None]
        return result
    is_last_unscaled = series.coefficients[-1] == 1 and len(series.column_scales) < len(scales)
    result = block if is_last_unscaled else block * scales[-1][:, None]
    for scale in reversed(scales[:-1]):
        result = apply_step(result, scale, block)
    return result if transposed or row_scale is None else result * row_scale
