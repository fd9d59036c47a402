"""Device selection, environment checks, tensor allocation and transfers for the CUDA backend.

Under Triton's interpreter the device is the CPU, which lets tests run without a GPU.
"""

import os
import shutil
import subprocess
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from arcvec.errors import ArcvecError, format_option
from arcvec.utils.memory import check_memory

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"


def check_gpu() -> None:
    if DEVICE == "cuda" and not torch.cuda.is_available():
        raise ArcvecError(
            f"{format_option('device', 'cuda')} needs an NVIDIA GPU and a CUDA build of PyTorch, and PyTorch finds none"
        )


def check_compiler() -> None:
    """Raise `ArcvecError` if there is no C compiler or it cannot read Python's headers.

    Triton builds a Python extension at its first kernel launch, which may come after hours of building ranked lists.
    """
    if DEVICE != "cuda":
        return
    compiler = os.environ.get("CC") or shutil.which("gcc") or "clang"  # Triton's order of preference.
    if not shutil.which(compiler):
        raise ArcvecError(
            f"{format_option('device', 'cuda')} needs a C compiler for Triton: install gcc or clang, or name one in CC"
        )
    preprocess_command = [compiler, "-E", "-I", sysconfig.get_path("include", "posix_prefix"), "-"]
    if subprocess.run(preprocess_command, input=b"#include <Python.h>\n", capture_output=True).returncode:
        raise ArcvecError(
            f"{format_option('device', 'cuda')} needs Python's C headers for Triton, and {compiler} cannot read them: "
            "install your system's python3-dev or python3-devel"
        )


def check_gpu_memory(required_bytes: float, operation: str) -> None:
    if DEVICE == "cuda":
        torch.cuda.empty_cache()
        free_bytes, _ = torch.cuda.mem_get_info()
        check_memory(required_bytes, operation, _format_memory_hint(), free_bytes, "GPU memory")


@contextmanager
def translate_oom_errors() -> Iterator[None]:
    """Convert GPU out-of-memory errors to `ArcvecError`.

    Another process can allocate GPU memory at any time, so `check_gpu_memory` cannot prevent them all.
    """
    try:
        yield
    except RuntimeError as error:
        # Outside PyTorch's allocator, CUDA's out-of-memory error is a plain RuntimeError.
        if isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error):
            raise ArcvecError(f"the GPU ran out of memory: {_format_memory_hint()}") from error
        raise


def _format_memory_hint() -> str:
    return f"lower {format_option('n_components')}, or use {format_option('device', 'cpu')}"


def to_device(array: np.ndarray) -> Any:
    return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(DEVICE, non_blocking=True)


def to_host(tensor: Any) -> np.ndarray:
    return tensor.cpu().numpy()


def allocate_empty(*shape: int, dtype: Any = torch.float32) -> Any:
    return torch.empty(shape, dtype=dtype, device=DEVICE)


def allocate_zeros(*shape: int, dtype: Any = torch.float32) -> Any:
    return torch.zeros(shape, dtype=dtype, device=DEVICE)
