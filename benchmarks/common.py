"""Utilities shared by the benchmarks: argument parsing, timing, the reference time F, and Markdown tables.

F is the time of the matrix products in the ELTRA paper's training on DBLP. Times are also reported relative to F, so
that machines can be compared. Running this file prints F in seconds.
"""

import argparse
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

ARCVEC_COMMAND = sys.executable, "-m", "arcvec"
# The size of the ELTRA paper's training on DBLP, which defines F.
REFERENCE_NODES, REFERENCE_DIM, REFERENCE_BATCH_SIZE, REFERENCE_EPOCHS = 21_177, 128, 1024, 150
REFERENCE_REPEATS = 9  # timings of one batch, of which the fastest is used
IN_PROCESS_FLAG = "--here"
# A child process inherits its parent's peak memory, so commands are launched from this small intermediate process.
MEASUREMENT_SCRIPT = """
import resource, subprocess, sys, time
started = time.perf_counter()
status = subprocess.call(sys.argv[1:])
print("", time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
sys.exit(status)
"""


class RunResult(NamedTuple):
    """The wall-clock time, peak resident memory and standard output of a command."""

    seconds: float
    megabytes: float
    output: str

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def parse_arguments(description, **defaults):
    """Parse `data`, `--work` and one option per keyword in `defaults`, whose value gives the default and the type.

    The `--work` directory caches generated graphs and peer environments between runs.
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the directory of public graphs, laid out as in README.md")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir()) / "arcvec-benchmarks")
    for name, default in defaults.items():
        argument_options = {"nargs": "+"} if isinstance(default, list) else {"type": type(default)}
        parser.add_argument(
            f"--{name}", default=default, **({"action": "store_true"} if default is False else argument_options)
        )
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    return args


def run_command(*command, env=None):
    """Run `command` in a subprocess and return its `RunResult`. Exit with its standard error if it fails."""
    process = subprocess.run(
        [sys.executable, "-c", MEASUREMENT_SCRIPT, *map(str, command)], capture_output=True, text=True, env=env
    )
    if process.returncode:
        sys.exit(f"{command} failed:\n{process.stderr}")
    seconds, kibibytes = process.stderr.split()[-2:]
    return RunResult(float(seconds), int(kibibytes) * 1024 / 1e6, process.stdout)


def run_median(*command, repeats=3):
    """Run `command` `repeats` times and return the `RunResult` with the median time."""
    return sorted(run_command(*command) for _ in range(repeats))[repeats // 2]


def time_call(function, repeats=1):
    """Call `function` `repeats` times, and return the minimum time in seconds and the last result."""
    durations = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start_time)
    return min(durations), result


def measure_reference_time():
    """Return F in seconds, from a new process without `OPENBLAS_*` variables, which may restrict kernels or threads."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    return float(run_command(sys.executable, __file__, IN_PROCESS_FLAG, env=env).output)


def time_dense_training():
    """Estimate F in this process from one batch's products: the scores, and the gradients of sources and targets."""
    sources, targets = (
        np.ones((n_rows, REFERENCE_DIM), np.float32) for n_rows in (REFERENCE_BATCH_SIZE, REFERENCE_NODES)
    )
    scores = np.empty((REFERENCE_BATCH_SIZE, REFERENCE_NODES), np.float32)

    def multiply_batch():
        np.matmul(sources, targets.T, out=scores)
        np.matmul(scores, targets)
        np.matmul(scores.T, sources)

    n_batches = REFERENCE_EPOCHS * REFERENCE_NODES / REFERENCE_BATCH_SIZE
    return n_batches * time_call(multiply_batch, REFERENCE_REPEATS)[0]


def prepare_peer_python(args, peer, requirements, share_packages=False):
    """Return the interpreter of the virtual environment for `peer`, creating it with `requirements` on first use.

    With `share_packages`, it falls back on this interpreter's packages, so that PyTorch is not downloaded again.
    """
    directory = args.work / f"{peer}-environment"
    if not (directory / "ready").exists():
        run_command(sys.executable, "-m", "venv", directory)
        if share_packages:
            packages = Path(sysconfig.get_path("purelib", "venv", {"base": directory}))
            (packages / "shared.pth").write_text(sysconfig.get_path("purelib"))
        run_command(directory / "bin" / "pip", "install", *requirements)
        (directory / "ready").touch()
    return directory / "bin" / "python"


def generate_graph_file(args, n_nodes, n_edges):
    """Return the path of a synthetic community graph in `args.work`, generating it on first use."""
    path = args.work / f"communities-{n_nodes}-{n_edges}.tsv"
    if not path.exists():
        run_command(*ARCVEC_COMMAND, "generate", "communities", "--nodes", n_nodes, "--edges", n_edges, "-o", path)
    return path


def print_row(*cells):
    """Print one row of a Markdown table, with floats to four decimals."""
    print("|", " | ".join(f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def print_header(*cells):
    """Start a Markdown table whose columns after the first are right-aligned."""
    print()
    print_row(*cells)
    print_row("---", *["--:"] * (len(cells) - 1))


if __name__ == "__main__":
    print(time_dense_training() if IN_PROCESS_FLAG in sys.argv else measure_reference_time())
