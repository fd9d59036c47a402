"""The tile sizes and warp counts of the Triton kernels, as a function of the embedding width.

The values are chosen so that no kernel spills registers. Each `get_*_config` returns a launch's keyword arguments.
"""

import triton

MAX_WARPS = 8  # Per program.
# For the list kernel and the sum kernels: the maximum rows per tile, and the floats that one warp holds.
LIST_CHUNK_SIZE, LIST_FLOATS_PER_WARP = 32, 2048
SUM_CHUNK_SIZE, SUM_FLOATS_PER_WARP = 8, 1024
ROW_FLOATS_PER_WARP = 128  # For kernels that hold a single row.
SEGMENT = 256  # The number of terms of a long sum that one program adds.
GROUP = 128  # The number of targets for which the search stores one maximum score.
QUERY_TILE = 128  # The number of queries that one search program scores.
SEARCH_COLUMNS = 32  # The number of columns that the search loads per iteration.


def get_row_config(width: int) -> dict[str, int]:
    """Return the configuration of a kernel that holds one row. SPAN is WIDTH rounded up to a power of two."""
    span = triton.next_power_of_2(width)
    return {"WIDTH": width, "SPAN": span, "num_warps": _get_warp_count(span, ROW_FLOATS_PER_WARP)}


def get_list_config(width: int) -> dict[str, int]:
    return _get_tile_config(width, LIST_CHUNK_SIZE, LIST_FLOATS_PER_WARP)


def get_sum_config(width: int) -> dict[str, int]:
    return _get_tile_config(width, SUM_CHUNK_SIZE, SUM_FLOATS_PER_WARP) | {"SEGMENT": SEGMENT}


def get_group_maxima_config(width: int) -> dict[str, int]:
    return get_group_scores_config(width) | {"QUERY_TILE": QUERY_TILE, "num_warps": MAX_WARPS}


def get_group_scores_config(width: int) -> dict[str, int]:
    return {"WIDTH": width, "GROUP": GROUP, "COLUMNS": SEARCH_COLUMNS, "num_warps": 4}


def _get_tile_config(width: int, max_chunk_size: int, floats_per_warp: int) -> dict[str, int]:
    """Return the configuration of a kernel that holds CHUNK rows. Wider rows get more warps, then a smaller CHUNK."""
    span = triton.next_power_of_2(width)
    warp_count = _get_warp_count(max_chunk_size * span, floats_per_warp)
    chunk_size = max(1, min(max_chunk_size, warp_count * floats_per_warp // span))
    return get_row_config(width) | {"CHUNK": chunk_size, "num_warps": warp_count}


def _get_warp_count(float_count: int, floats_per_warp: int) -> int:
    return max(1, min(MAX_WARPS, float_count // floats_per_warp))
