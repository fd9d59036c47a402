"""HOPE's solver: the truncated SVD of a `SeriesOperator` S, by block Lanczos on SᵀS with thick restarts."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from arcvec.backends.interface import SeriesOperator
from arcvec.errors import ArcvecError, InputError, format_option
from arcvec.training.checkpoints import Checkpointer, CheckpointState
from arcvec.utils.progress import report_progress
from arcvec.utils.random import create_keyed_rng

MAX_STEPS = 2000  # The maximum number of Lanczos steps.
MAX_BLOCKS_UNCHECKED = 4  # The maximum number of blocks added after a failed convergence check before the next one.
MAX_ORTHOGONALIZATIONS = 8  # The maximum number of passes to make a block orthonormal.
MAX_NODES_FOR_EXACT_ERROR = 2000  # For a matrix with more columns, the error is estimated.
NOISE_FLOOR = 1e-6  # Relative to the largest singular value. float32 cannot resolve smaller values.
MULTIPLICITY_TOLERANCE = 1e-3  # Squared singular values within this relative distance count as one repeated value.
MAX_BASIS_BYTES = 1 << 32  # Limits the basis, unless its minimum size is larger.
N_ERROR_PROBES = 64  # The number of random ±1 vectors that estimate the error.


class SvdFactors(NamedTuple):
    """The factors of S ≈ U·Σ·Vᵀ = source·targetᵀ, and the error of that approximation."""

    source: np.ndarray  # U·√Σ
    target: np.ndarray  # V·√Σ
    singular_values: np.ndarray
    relative_error: float  # ‖S − source·targetᵀ‖² / ‖S‖²
    error_is_estimated: bool


def compute_basis_capacity(n: int, k: int, block_width: int) -> int:
    """Return the number of basis columns for rank `k` in `n` dimensions: enough for rare restarts, memory allowing."""
    return min(
        n,
        max(k + 6 * block_width, min(4 * k + 4 * block_width, MAX_BASIS_BYTES // (4 * n))) // block_width * block_width,
    )


class _Lanczos:
    """The state of block Lanczos for the top `k` eigenpairs of the `n` × `n` matrix SᵀS.

    The first `basis_size` columns of `basis` are an orthonormal basis V. `projected` is H = Vᵀ·SᵀS·V for the first
    `n_projected` columns of V. The remaining columns are the next block to multiply.
    """

    def __init__(self, operator: SeriesOperator, n: int, k: int, seed: int) -> None:
        self.operator, self.n, self.k, self.seed = operator, n, k, seed
        self.block_width = min(operator.block_width, n)
        self.capacity = compute_basis_capacity(n, k, self.block_width)
        self.basis = operator.allocate(self.capacity, n).T  # Column-major, so leading columns are contiguous.
        self.projected = np.zeros((self.capacity, self.capacity))
        self.n_projected = self.basis_size = self.n_steps = 0
        self.scale = 0.0  # Products with S are divided by this, so that they neither overflow nor underflow.

    def sample_block(self, columns: int, attempt: int = 0, n_rows: int | None = None) -> Any:
        rng = create_keyed_rng(self.seed, "lanczos", self.n_steps, attempt)
        random_values = rng.random((n_rows or self.n, columns), np.float32)
        return self.operator.upload(random_values - np.float32(0.5))

    def append_block(self, block: Any) -> np.ndarray:
        """Orthonormalize `block` and append it to the basis, adding random directions if it is rank-deficient.

        Return Vᵀ·block for the extended basis V. `block` is overwritten.
        """
        operator, basis = self.operator, self.basis[:, : self.basis_size]
        width = min(self.block_width, self.capacity - self.basis_size)
        # `block` lies almost entirely in the span of the last two blocks. After those are projected out, one pass
        # over the full basis usually suffices.
        recent_start = max(0, self.basis_size - 2 * self.block_width)
        coefficients = np.zeros((self.basis_size + width, block.shape[1]))
        coefficients[recent_start : self.basis_size] = self.orthogonalize_block(basis[:, recent_start:], block)
        remainder, new_block = block, block
        for attempt in range(MAX_ORTHOGONALIZATIONS):
            removed = self.orthogonalize_block(basis, new_block)
            if attempt == 0:
                coefficients[: self.basis_size] += removed
            if width == 0:
                return coefficients
            squares, directions = np.linalg.eigh(operator.compute_inner_products(new_block, new_block))
            squares, directions = squares[: -width - 1 : -1], directions[:, : -width - 1 : -1]
            is_degenerate = squares <= max(1e-6 * squares[0], 1e-30)
            is_stable = not is_degenerate.any() and squares[-1] > max(
                np.square(removed).sum(axis=0).max(), 1e-2 * squares[0]
            )
            normalized = operator.allocate(self.n, width)
            operator.combine_columns(
                new_block, directions / np.sqrt(np.maximum(squares, max(1e-6 * squares[0], 1e-30))), normalized
            )
            if is_degenerate.any() and attempt:
                normalized[:, -int(is_degenerate.sum()) :] = self.sample_block(int(is_degenerate.sum()), attempt)
            new_block = normalized
            if is_stable:
                break
        coefficients[self.basis_size :] = operator.compute_inner_products(new_block, remainder)
        self.basis[:, self.basis_size : self.basis_size + width] = new_block
        self.basis_size += width
        return coefficients

    def orthogonalize_block(self, basis: Any, block: Any) -> np.ndarray:
        """Subtract from `block`, in place, its projection onto the orthonormal `basis`. Return basisᵀ·block."""
        coefficients = self.operator.compute_inner_products(basis, block)
        self.operator.combine_columns(basis, -coefficients, block, add=True)
        return coefficients

    def multiply_scaled(self, block: Any, transposed: bool = False) -> Any:
        """Return S·block / scale, or Sᵀ·block / scale. The first call sets `scale` to the largest absolute value."""
        product = self.operator.multiply(block, transposed)
        if not self.scale:
            self.scale = float(abs(product).max()) or 1.0
            if not 1e-30 < self.scale < 1e30:
                raise InputError(
                    f"the scores have magnitude {self.scale:.3g}, and float32 needs 1e-30 to 1e30: "
                    "scale the edge weights closer to 1"
                )
        product *= 1 / self.scale
        return product

    def step(self) -> None:
        """Multiply the next block by SᵀS, append the product to the basis, and extend H."""
        latest = slice(self.n_projected, self.basis_size)
        coefficients = self.append_block(
            self.multiply_scaled(self.multiply_scaled(self.basis[:, latest]), transposed=True)
        )
        self.projected[: len(coefficients), latest] = coefficients
        self.projected[latest, : len(coefficients)] = coefficients.T
        self.n_projected, self.n_steps = latest.stop, self.n_steps + 1

    def compute_ritz_pairs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the estimates of σ² in descending order, their vectors in basis coordinates, and residual norms."""
        values, vectors = np.linalg.eigh(self.projected[: self.n_projected, : self.n_projected])
        values, vectors = values[::-1], vectors[:, ::-1]
        return (
            values,
            vectors,
            np.linalg.norm(self.projected[self.n_projected : self.basis_size, : self.n_projected] @ vectors, axis=0),
        )

    def restart(self, values: np.ndarray, vectors: np.ndarray, n_kept: int, keep_next_block: bool = True) -> None:
        """Shrink the basis to the top `n_kept` Ritz vectors and, if `keep_next_block`, the next block."""
        self.operator.combine_columns(self.basis[:, : self.n_projected], vectors[:, :n_kept], self.basis[:, :n_kept])
        width = (self.basis_size - self.n_projected) * keep_next_block
        self.basis[:, n_kept : n_kept + width] = self.basis[:, self.n_projected : self.n_projected + width] * 1
        self.projected[:] = 0
        self.projected[range(n_kept), range(n_kept)] = values[:n_kept]
        self.n_projected, self.basis_size = n_kept, n_kept + width


def compute_truncated_svd(
    operator: SeriesOperator, shape: tuple[int, int], dim: int, tolerance: float, seed: int, checkpointer: Checkpointer
) -> SvdFactors:
    """Return the best rank-`dim` factors of `operator`. Columns beyond its rank are zero.

    `tolerance` bounds each Ritz pair's relative residual. The Lanczos basis has `shape[1]` rows.
    """
    n_rows, n = shape
    k = min(dim, n)
    lanczos = _Lanczos(operator, n, k, seed)
    _run_until_converged(lanczos, n_rows, tolerance, checkpointer)
    right, left = lanczos.basis[:, :k], operator.allocate(n_rows, k)
    # Computing the singular values from S·V instead of H recovers the precision that squaring S lost.
    for start in range(0, k, lanczos.block_width):
        left[:, start : start + lanczos.block_width] = lanczos.multiply_scaled(
            right[:, start : start + lanczos.block_width]
        )
    squares, rotation = np.linalg.eigh(operator.compute_inner_products(left, left))
    values, rotation = np.sqrt(np.maximum(squares[::-1], 0)), rotation[:, ::-1]
    values[values <= NOISE_FLOOR * values[0]] = 0
    squared_residual, is_estimated = _compute_squared_residual(lanczos, right)

    # Make the signs deterministic: each column gets a positive inner product with a fixed reference vector.
    reference = operator.upload(create_keyed_rng(0, "signs").random((n, 1), np.float32))
    rotation = rotation * np.where(operator.compute_inner_products(reference, right) @ rotation < 0, -1, 1)
    rotation = np.pad(rotation * np.sqrt(values * lanczos.scale), [(0, 0), (0, dim - k)])
    values = np.pad(values, (0, dim - k))
    source, target = left if dim == k else operator.allocate(n_rows, dim), operator.allocate(n, dim)
    operator.combine_columns(left, rotation / np.where(values > 0, values, 1), source)
    operator.combine_columns(right, rotation, target)
    error = squared_residual / (squared_residual + np.square(values).sum()) if squared_residual else 0.0
    return SvdFactors(
        operator.download(source), operator.download(target), values * lanczos.scale, float(error), is_estimated
    )


@dataclass
class _LanczosProgress:
    """The counters that a checkpoint stores. The field names are part of the file format."""

    check_at: int  # The value of `n_projected` at which to check the residuals next.
    found: list[float] = field(default_factory=lambda: [-1.0])  # The Ritz values at the last convergence.
    converged: int = 0  # The number of converged Ritz pairs.
    done: int = 0  # `_Lanczos.n_projected`
    size: int = 0  # `_Lanczos.basis_size`
    steps: int = 0
    scale: float = 0.0


def _start_or_resume(lanczos: _Lanczos, n_rows: int, checkpointer: Checkpointer) -> _LanczosProgress:
    """Restore `lanczos` from the checkpoint if there is one. Otherwise start its basis with Sᵀ·(random block)."""
    if (saved := checkpointer.load_latest(_LanczosProgress)) is None:
        lanczos.append_block(
            lanczos.multiply_scaled(lanczos.sample_block(lanczos.block_width, n_rows=n_rows), transposed=True)
        )
        return _LanczosProgress(check_at=lanczos.k + lanczos.block_width)
    progress = saved.progress
    lanczos.n_projected, lanczos.basis_size, lanczos.n_steps = progress.done, progress.size, progress.steps
    lanczos.scale, lanczos.projected = progress.scale, saved.arrays["projected"].copy()
    lanczos.basis[:, : lanczos.basis_size] = lanczos.operator.upload(saved.arrays["basis"])
    return progress


def _run_until_converged(lanczos: _Lanczos, n_rows: int, tolerance: float, checkpointer: Checkpointer) -> None:
    """Iterate until the first `k` columns of `lanczos.basis` are the right singular vectors."""
    k, block_width, progress = lanczos.k, lanczos.block_width, _start_or_resume(lanczos, n_rows, checkpointer)

    def get_checkpoint_state() -> CheckpointState[_LanczosProgress]:
        arrays = {
            "basis": lanczos.operator.download(lanczos.basis[:, : lanczos.basis_size]),
            "projected": lanczos.projected,
        }
        current_progress = replace(
            progress, done=lanczos.n_projected, size=lanczos.basis_size, steps=lanczos.n_steps, scale=lanczos.scale
        )
        return CheckpointState(current_progress, arrays)

    while lanczos.n_steps < MAX_STEPS:
        checkpointer.save_if_due(get_checkpoint_state)
        report_progress("Factorising", min(lanczos.n_projected, k) + progress.converged, 2 * k)
        lanczos.step()
        is_full = lanczos.capacity < lanczos.n and lanczos.basis_size + block_width > lanczos.capacity
        if lanczos.n_projected < min(progress.check_at, lanczos.n) and not is_full:
            continue
        values, vectors, residuals = lanczos.compute_ritz_pairs()
        converged = residuals[:k] <= tolerance * np.maximum(values[:k], NOISE_FLOOR * values[0])
        progress.converged = int(converged.sum())
        if converged.all():
            # Block Lanczos finds at most `block_width` copies of a repeated value. If there may be more, restart
            # with a random block orthogonal to the converged vectors, until the values stop changing.
            lanczos.restart(values, vectors, k, keep_next_block=False)
            is_unchanged = (values[:k] <= (1 + 2 * MULTIPLICITY_TOLERANCE) * np.array(progress.found)).all()
            if len(values) == lanczos.n or is_unchanged or not _has_saturated_cluster(values[:k], block_width):
                return
            lanczos.append_block(lanczos.sample_block(block_width))
            progress.found = np.maximum(values[:k], NOISE_FLOOR**2 * values[0]).tolist()
            progress.check_at = lanczos.capacity
            continue
        if is_full:
            spare_blocks = (lanczos.capacity - k) // block_width
            lanczos.restart(values, vectors, k + spare_blocks // 3 * block_width)
        remaining_blocks = 1 + (k - progress.converged) // block_width
        progress.check_at = lanczos.n_projected + block_width * min(MAX_BLOCKS_UNCHECKED, remaining_blocks)
    raise ArcvecError(f"the SVD did not converge in {MAX_STEPS} steps: raise {format_option('tolerance')}")


def _has_saturated_cluster(values: np.ndarray, block_width: int) -> bool:
    """Return whether `block_width` of `values` are nearly equal, and another copy would displace the last value."""
    first, last = values[: max(0, len(values) - block_width + 1)], values[block_width - 1 :]
    is_cluster = first - last <= MULTIPLICITY_TOLERANCE * first
    exceeds_last_value = last > max((1 + MULTIPLICITY_TOLERANCE) * values[-1], NOISE_FLOOR**2 * values[0])
    return bool((is_cluster & exceeds_last_value).any())


def _compute_squared_residual(lanczos: _Lanczos, right: Any) -> tuple[float, bool]:
    """Return ‖S·(I − VVᵀ)‖² for V = `right`, which is the sum of the discarded σ², and whether it is an estimate.

    The value is exact up to `MAX_NODES_FOR_EXACT_ERROR` columns, and estimated with random ±1 probes above that.
    """
    n, operator, total = lanczos.n, lanczos.operator, 0.0
    is_estimated = n > MAX_NODES_FOR_EXACT_ERROR
    n_probes = N_ERROR_PROBES if is_estimated else n
    for start in range(0, n_probes, lanczos.block_width):
        width = min(lanczos.block_width, n_probes - start)
        if is_estimated:
            signs = create_keyed_rng(lanczos.seed, "probes", start).integers(2, size=(n, width), dtype=np.int8)
            probes = operator.upload((2 * signs - 1).astype(np.float32))
        else:
            probes = operator.upload(np.eye(n, width, -start, np.float32))
        lanczos.orthogonalize_block(right, probes)
        product = lanczos.multiply_scaled(probes)
        total += np.trace(operator.compute_inner_products(product, product))
    return total / (n_probes if is_estimated else 1), is_estimated
