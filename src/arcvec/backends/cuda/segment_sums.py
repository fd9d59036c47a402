"""Weighted sums of matrix rows on the GPU, for sparse-dense products and for the gradients of targets.

Sum i is Σ factors[e] · matrix[rows[e]] for bounds[i] ≤ e < bounds[i + 1].

One program computes one sum, so a high-degree node would delay the whole launch. The terms are therefore divided into
segments of equal size, and the segments that lie within a single sum are added first, in parallel. The order of all
additions is fixed, and the host needs to know only the number of terms.
"""

from typing import Any

import torch
import triton
import triton.language as tl

from arcvec.backends.cuda import launch_config
from arcvec.backends.cuda.device import allocate_empty


@triton.jit
def load_rows(
    matrix: tl.tensor, rows: tl.tensor, mask: tl.tensor, WIDTH: tl.constexpr, SPAN: tl.constexpr
) -> tl.tensor:
    """Load `matrix[rows]` as a tile of SPAN columns, with zeros beyond WIDTH and where `mask` is false."""
    columns = tl.arange(0, SPAN)[None, :]
    return tl.load(matrix + rows.to(tl.int64)[:, None] * WIDTH + columns, mask[:, None] & (columns < WIDTH), 0.0)


@triton.jit
def _add_terms(
    total: tl.tensor,
    start: tl.tensor,
    end: tl.tensor,
    rows: tl.tensor,
    factors: tl.tensor,
    matrix: tl.tensor,
    CHUNK: tl.constexpr,
    WIDTH: tl.constexpr,
    SPAN: tl.constexpr,
) -> tl.tensor:
    """Add the terms in [`start`, `end`) to the (CHUNK, SPAN) accumulator `total`, and return it."""
    n_terms = (end - start).to(tl.int32)
    for chunk_start in range(0, n_terms, CHUNK):
        terms = chunk_start + tl.arange(0, CHUNK)
        in_bounds = terms < n_terms
        vectors = load_rows(matrix, tl.load(rows + start + terms, in_bounds, 0), in_bounds, WIDTH, SPAN)
        total += vectors * tl.load(factors + start + terms, in_bounds, 0.0)[:, None]
    return total


@triton.jit
def _sum_segments(
    is_whole: tl.tensor,
    rows: tl.tensor,
    factors: tl.tensor,
    matrix: tl.tensor,
    subtotals: tl.tensor,
    SEGMENT: tl.constexpr,
    CHUNK: tl.constexpr,
    WIDTH: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    """Write to `subtotals` the sum of each segment for which `is_whole` is true, with one program per segment."""
    segment = tl.program_id(0).to(tl.int64)
    if tl.load(is_whole + segment):
        start = segment * SEGMENT
        total = tl.zeros((CHUNK, SPAN), tl.float32)
        total = _add_terms(total, start, start + SEGMENT, rows, factors, matrix, CHUNK, WIDTH, SPAN)
        columns = tl.arange(0, SPAN)
        tl.store(subtotals + segment * WIDTH + columns, tl.sum(total, 0), columns < WIDTH)


@triton.jit
def sum_term_range(
    start: tl.tensor,
    end: tl.tensor,
    rows: tl.tensor,
    factors: tl.tensor,
    matrix: tl.tensor,
    subtotals: tl.tensor,
    SEGMENT: tl.constexpr,
    CHUNK: tl.constexpr,
    WIDTH: tl.constexpr,
    SPAN: tl.constexpr,
) -> tl.tensor:
    """Return the sum of the terms in [`start`, `end`), using `subtotals` for the whole segments in that range."""
    first_segment = (start + SEGMENT - 1) // SEGMENT
    n_whole = tl.maximum(end // SEGMENT - first_segment, 0).to(tl.int32)
    total = tl.zeros((CHUNK, SPAN), tl.float32)
    total = _add_terms(
        total, start, tl.minimum(first_segment * SEGMENT, end), rows, factors, matrix, CHUNK, WIDTH, SPAN
    )
    for chunk_start in range(0, n_whole, CHUNK):
        segments = chunk_start + tl.arange(0, CHUNK)
        total += load_rows(subtotals, first_segment + segments, segments < n_whole, WIDTH, SPAN)
    total = _add_terms(total, (first_segment + n_whole) * SEGMENT, end, rows, factors, matrix, CHUNK, WIDTH, SPAN)
    return tl.sum(total, 0)


@triton.jit
def _sum_terms(
    bounds: tl.tensor,
    rows: tl.tensor,
    factors: tl.tensor,
    matrix: tl.tensor,
    subtotals: tl.tensor,
    out: tl.tensor,
    SEGMENT: tl.constexpr,
    CHUNK: tl.constexpr,
    WIDTH: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    """Write sum i to `out[i]`, with one program per sum."""
    index = tl.program_id(0).to(tl.int64)
    start, end = tl.load(bounds + index), tl.load(bounds + index + 1)
    total = sum_term_range(start, end, rows, factors, matrix, subtotals, SEGMENT, CHUNK, WIDTH, SPAN)
    columns = tl.arange(0, SPAN)
    tl.store(out + index * WIDTH + columns, total, columns < WIDTH)


def compute_segment_sums(bounds: Any, rows: Any, factors: Any, matrix: Any) -> Any:
    """Return the `subtotals` for `sum_term_range`. The row of a segment that spans several sums is uninitialized."""
    n_segments, width = len(rows) // launch_config.SEGMENT, matrix.shape[1]
    subtotals = allocate_empty(n_segments, width)
    if n_segments:
        starts = launch_config.SEGMENT * torch.arange(n_segments, device=bounds.device)
        is_whole = torch.searchsorted(bounds, starts, right=True) == torch.searchsorted(
            bounds, starts + launch_config.SEGMENT
        )
        _sum_segments[(n_segments,)](is_whole, rows, factors, matrix, subtotals, **launch_config.get_sum_config(width))
    return subtotals


def multiply_sparse_dense(bounds: Any, rows: Any, factors: Any, matrix: Any) -> Any:
    """Return the CSR matrix (`bounds`, `rows`, `factors`) times `matrix`, as a new tensor with one row per sum."""
    out = allocate_empty(len(bounds) - 1, matrix.shape[1])
    subtotals = compute_segment_sums(bounds, rows, factors, matrix)
    _sum_terms[(len(out),)](
        bounds, rows, factors, matrix, subtotals, out, **launch_config.get_sum_config(matrix.shape[1])
    )
    return out
