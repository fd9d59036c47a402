"""Triton's interpreter accepts code that its compiler rejects, so each kernel launch is also compiled for an H100."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

KERNEL_NAMES = {
    "compute_list_gradients",
    "update_sources",
    "update_targets",
    "_sum_segments",
    "_sum_terms",
    "_compute_group_maxima",
    "_compute_group_scores",
}
WIDTHS = 16, 112, 128, 256, 512, 1024, 2048


def launch_every_kernel(width):
    from arcvec.backends.constants import SampledBatch
    from arcvec.backends.cuda.search import CudaSearcher
    from arcvec.backends.cuda.segment_sums import multiply_sparse_dense
    from arcvec.backends.cuda.trainer import CudaTrainerState, to_device
    from arcvec.backends.interface import TrainingBatch
    from arcvec.graph.csr import Csr, RankedLists

    n_nodes = 300
    rows, embeddings = np.arange(n_nodes, dtype=np.int32), np.zeros((n_nodes, width), np.float32)
    matrix = Csr(np.arange(n_nodes + 1), rows, np.ones(n_nodes, np.float32))
    sampled = SampledBatch(rows[:128], rows[None, :128], np.zeros((1, 128), np.float32))
    CudaTrainerState(RankedLists(*matrix, rows), width).step(TrainingBatch(sampled, np.zeros((2, 4), np.float32)))
    multiply_sparse_dense(*map(to_device, (*matrix, embeddings)))
    CudaSearcher(embeddings, rows, 10).search_top_k(embeddings, rows, matrix)


def get_stack_bytes(compiled):
    """Return the stack size of the `compiled` kernel, which is nonzero only if it spills registers."""
    from triton import knobs

    with tempfile.TemporaryDirectory() as directory:
        cubin = Path(directory) / "kernel.cubin"
        cubin.write_bytes(compiled.asm["cubin"])
        usage = subprocess.check_output([knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin], text=True)
    return int(re.search(r"STACK:(\d+)", usage)[1])


def measure_spills_by_width(widths):
    """Return the stack bytes by width and kernel. The callers run on CPU tensors, and each launch only compiles."""
    import triton
    from triton.backends.compiler import GPUTarget

    from arcvec.backends.cuda import device

    device.DEVICE = "cpu"
    triton.runtime.driver.set_active(Mock(get_current_target=lambda: GPUTarget("cuda", 90, 32)))
    original_run, spills = triton.JITFunction.run, {width: {} for width in widths}

    def compile_only(kernel, *arguments, warmup, **settings):
        compiled = original_run(kernel, *arguments, warmup=True, **settings)
        spills[settings["WIDTH"]][compiled.name] = get_stack_bytes(compiled)

    triton.JITFunction.run = compile_only
    for width in widths:
        launch_every_kernel(width)
    return spills


@pytest.mark.cuda
def test_every_kernel_compiles_without_spilling_registers():
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    process = subprocess.run([sys.executable, __file__], env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout) == {str(width): dict.fromkeys(KERNEL_NAMES, 0) for width in WIDTHS}


if __name__ == "__main__":
    print(json.dumps(measure_spills_by_width(WIDTHS)))
