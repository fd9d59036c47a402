"""Memory checks that reject an operation before it starts, and helpers that allocate and release memory."""

import ctypes
import math
import mmap
import os
import sys
from typing import Any

import numpy as np
import psutil
from threadpoolctl import threadpool_info

from arcvec.errors import ArcvecError
from arcvec.utils import cgroups

MB = 1 << 20
THREAD_BYTES = 2 * MB  # The resident memory of a thread's stack and buffers, independent of the graph.

# `ulimit -v` counts every mapping and `ulimit -d` every writable mapping, whether or not it is resident.
UNLIMITED_STACK_BYTES = 8 * MB  # The maximum stack size if `ulimit -s` is unlimited. Otherwise that limit applies.
BLAS_BUFFER_BYTES = 32 * MB  # OpenBLAS maps this much per thread.
ARENA_BYTES = 64 * MB  # glibc's malloc reserves this much per thread.
MAX_ARENAS_PER_CORE = 8  # glibc's limit on the number of malloc arenas.
COMPILER_WRITABLE_BYTES, COMPILER_RESERVED_BYTES = 150 * MB, 200 * MB  # For importing Numba and its dependencies.


def get_available_memory() -> int:
    """Return the bytes that this process can still allocate, given the free RAM, its cgroups and its ulimits."""
    limits = psutil.virtual_memory().available, cgroups.read_free_memory(), *_get_ulimit_headroom()
    return int(max(0, min(limits)))


def release_freed_memory() -> None:
    """Return freed heap pages to the OS. glibc keeps them for small allocations, so a large array cannot use them."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def release_pages(array: np.ndarray) -> None:
    """Release the physical pages of a contiguous `array`, discarding its content. The array stays writable."""
    page_offset = -array.ctypes.data % mmap.PAGESIZE
    size = (array.nbytes - page_offset) // mmap.PAGESIZE * mmap.PAGESIZE
    if sys.platform == "linux" and size > 0:
        start = ctypes.c_void_p(array.ctypes.data + page_offset)
        ctypes.CDLL(None).madvise(start, ctypes.c_size_t(size), mmap.MADV_DONTNEED)


def check_memory(
    required_bytes: float,
    operation: str,
    advice: str,
    available_bytes: float | None = None,
    resource_name: str = "memory",
) -> None:
    """Raise `ArcvecError` if `required_bytes` exceeds `available_bytes`, by default `get_available_memory()`.

    The message names `operation` and `resource_name`, and ends with `advice`.
    """
    available_bytes = get_available_memory() if available_bytes is None else available_bytes
    if required_bytes > available_bytes:
        raise ArcvecError(
            f"{operation} needs about {_format_byte_count(required_bytes)} of {resource_name}, "
            f"and {_format_byte_count(available_bytes)} is free: {advice}"
        )


def check_memory_for_threads(required_bytes: float, thread_count: int, operation: str, advice: str) -> None:
    """Like `check_memory`, but add the overhead of starting `thread_count` threads and running kernels on them."""
    check_memory(required_bytes + thread_count * THREAD_BYTES, operation, advice)
    address_space, data = _get_ulimit_headroom()
    if address_space == data == math.inf:
        return
    stack = _get_soft_limit(psutil.RLIMIT_STACK)
    thread_mappings = BLAS_BUFFER_BYTES + (UNLIMITED_STACK_BYTES if stack == math.inf else stack)
    writable = required_bytes + thread_count * thread_mappings
    reserved = ARENA_BYTES * min(thread_count, MAX_ARENAS_PER_CORE * (os.cpu_count() or 1))
    if "numba" not in sys.modules:
        writable += COMPILER_WRITABLE_BYTES
        reserved += COMPILER_RESERVED_BYTES
    if "scipy.linalg" not in sys.modules:  # SciPy's BLAS will start as many threads as NumPy's has.
        writable += thread_mappings * max((pool["num_threads"] for pool in threadpool_info()), default=0)
    check_memory(writable + reserved, operation, advice, address_space, "address space (ulimit -v)")
    check_memory(writable, operation, advice, data, "data space (ulimit -d)")


def _get_ulimit_headroom() -> tuple[float, float]:
    """Return the bytes that remain under `ulimit -v` and under `ulimit -d`. Only Linux enforces these limits."""
    if sys.platform != "linux":
        return math.inf, math.inf
    used = psutil.Process().memory_info()
    return _get_soft_limit(psutil.RLIMIT_AS) - used.vms, _get_soft_limit(psutil.RLIMIT_DATA) - used.data


def _get_soft_limit(resource: int) -> float:
    limit, _ = psutil.Process().rlimit(resource)
    return math.inf if limit == psutil.RLIM_INFINITY else limit


def _format_byte_count(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


CACHE_LINE_BYTES = 64


def allocate_aligned(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    """Return a zero-filled array aligned to a cache line. Pages that are never written use no physical memory."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE_BYTES, np.uint8)
    start = -raw.__array_interface__["data"][0] % CACHE_LINE_BYTES
    return raw[start : start + size].view(dtype).reshape(shape)
