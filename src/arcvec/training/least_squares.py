"""Alternating least squares (ALS), which refits HOPE's factors after an update changes the proximity matrix S.

A half sweep never increases ‖S − source·targetᵀ‖, so the factors cannot diverge after any number of updates.
"""

import numpy as np

from arcvec.backends.interface import SeriesOperator
from arcvec.training.svd import N_ERROR_PROBES
from arcvec.utils.chunking import split_range
from arcvec.utils.random import create_keyed_rng

N_SWEEPS = 2  # Each sweep solves for the sources, then for the targets.
# An untouched row is updated only if its distance from the solution exceeds this fraction of the solution's norm.
STALE_THRESHOLD = 0.1
NOISE_FRACTION = 1e-3  # Norms below this fraction of the largest row norm are treated as solver noise.
RANK_TOLERANCE = 1e-6  # The pseudo-inverse drops eigenvalues below this fraction of the largest.


def refit_rows(
    operator: SeriesOperator,
    source: np.ndarray,
    target: np.ndarray,
    touched_sources: np.ndarray,
    touched_targets: np.ndarray,
) -> None:
    """Refit in place the rows in the masks `touched_sources` and `touched_targets`, and any stale rows."""
    _run_als_sweeps(operator, source, target, touched_sources, touched_targets)
    # Zero rows that are linked only to each other stay zero under ALS, so initialize the targets randomly.
    is_zero_target = touched_targets & ~target.any(axis=1)
    if is_zero_target.any() and not source[touched_sources].any(axis=1).all():
        rng = create_keyed_rng(0, "stranded")
        random_rows = rng.standard_normal((int(is_zero_target.sum()), target.shape[1]), np.float32)
        target[is_zero_target] = random_rows * np.sqrt(np.einsum("ij,ij->j", target, target) / len(target))
        _run_als_sweeps(operator, source, target, touched_sources, touched_targets)


def estimate_spectrum(operator: SeriesOperator, source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the singular values of source·targetᵀ, and ‖S − source·targetᵀ‖² / ‖S‖² estimated with ±1 probes."""
    left, right = operator.upload(source), operator.upload(target)
    gram_product = operator.compute_inner_products(left, left) @ operator.compute_inner_products(right, right)
    squared_values = np.linalg.eigvals(gram_product).real.clip(0)
    squared_residual, rng = 0.0, create_keyed_rng(0, "probes")
    for chunk in split_range(N_ERROR_PROBES, operator.block_width):
        signs = rng.integers(2, size=(len(target), chunk.stop - chunk.start), dtype=np.int8)
        probes = operator.upload((2 * signs - 1).astype(np.float32))
        residuals = operator.multiply(probes)
        operator.combine_columns(left, -operator.compute_inner_products(right, probes), residuals, add=True)
        squared_residual += np.trace(operator.compute_inner_products(residuals, residuals)) / N_ERROR_PROBES
    singular_values = np.sqrt(np.sort(squared_values)[::-1])
    relative_error = float(squared_residual / (squared_residual + squared_values.sum())) if squared_residual else 0.0
    return singular_values, relative_error


def _run_als_sweeps(
    operator: SeriesOperator,
    source: np.ndarray,
    target: np.ndarray,
    touched_sources: np.ndarray,
    touched_targets: np.ndarray,
) -> None:
    half_sweeps = (source, target, touched_sources.copy(), False), (target, source, touched_targets.copy(), True)
    for _ in range(N_SWEEPS):
        for factor, fixed_factor, update_mask, transposed in half_sweeps:
            solution = _solve_least_squares(operator, fixed_factor, len(factor), transposed)
            norms = _compute_row_norms(solution)
            max_changes = STALE_THRESHOLD * np.maximum(norms, NOISE_FRACTION * norms.max())
            update_mask |= _compute_row_norms(solution - factor) > max_changes
            np.copyto(factor, solution, where=update_mask[:, None])


def _compute_row_norms(matrix: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", matrix, matrix))


def invert_gram_matrix(gram: np.ndarray) -> np.ndarray:
    """Return the pseudo-inverse of `gram`, computed after scaling to a unit diagonal since column norms vary widely."""
    norms = np.sqrt(np.diag(gram))
    scales = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
    return scales[:, None] * np.linalg.pinv(scales[:, None] * gram * scales, RANK_TOLERANCE, hermitian=True) * scales


def _solve_least_squares(
    operator: SeriesOperator, fixed_factor: np.ndarray, n_rows: int, transposed: bool
) -> np.ndarray:
    """Return S · F · (Fᵀ · F)⁺ for F = `fixed_factor`, with Sᵀ in place of S if `transposed`."""
    device_factor = operator.upload(fixed_factor)
    inverse = invert_gram_matrix(operator.compute_inner_products(device_factor, device_factor))
    scaled_factor = operator.allocate(*fixed_factor.shape)
    operator.combine_columns(device_factor, inverse, scaled_factor)
    solution = scaled_factor if n_rows == len(fixed_factor) else operator.allocate(n_rows, fixed_factor.shape[1])
    for chunk in split_range(fixed_factor.shape[1], operator.block_width):
        solution[:, chunk] = operator.multiply(scaled_factor[:, chunk], transposed)
    return operator.download(solution)
