"""The decorators that compile every CPU kernel with Numba and cache it on disk."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from arcvec.backends.cpu.kernels.cache import KernelCache
from arcvec.utils.progress import log

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels do not allocate, so reference counting (`_nrt`) is disabled. Full fastmath would assume finite
# values and could hide a NaN loss.
JIT_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "nsz"},
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
# Numba invalidates a cached kernel only when the kernel's own file changes. Each kernel's name therefore includes
# a checksum of these files, which define the helpers and constants that kernels in other files use.
SHARED_FILES = (
    "jit.py",
    "../../constants.py",
    "simd.py",
    "blas.py",
    "top_k.py",
    "frontier.py",
    "candidate_selection.py",
    "listwise_loss.py",
    "listwise_step.py",
)
SOURCE_CHECKSUM = zlib.crc32(b"".join((Path(__file__).parent / name).read_bytes() for name in SHARED_FILES))

as_index = numba.uint64  # An unsigned index skips Numba's check for negative indices.


def jit_kernel(function: Function) -> Function:
    """Compile `function` as a single-threaded kernel that is callable from Python and releases the GIL."""
    function.__qualname__ += f"_{SOURCE_CHECKSUM:08x}"
    compiled = numba.njit(**JIT_OPTIONS)(function)
    with suppress(RuntimeError):  # If no cache directory is writable, every process compiles the kernel.
        compiled._cache = KernelCache(function)  # Numba's `enable_caching` sets the same attribute.
    return cast(Function, compiled)


def jit_helper(function: Function) -> Function:
    """Compile `function` as an inlined helper that is callable only from other compiled functions."""
    return cast(Function, numba.njit(**JIT_OPTIONS, no_cpython_wrapper=True, forceinline=True)(function))


@cache
def _log_compilation() -> None:
    log.info("compiling kernels for this machine; later runs reuse them")


class _CompileListener(event.Listener):
    """Logs one message per process when Numba starts to compile an arcvec function."""

    def on_start(self, compile_event: Any) -> None:
        if compile_event.data["dispatcher"].py_func.__module__.startswith("arcvec"):
            _log_compilation()

    def on_end(self, compile_event: Any) -> None:
        pass


event.register("numba:compile", _CompileListener())
