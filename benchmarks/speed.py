"""Time each command as a subprocess and its equivalent Python call in process, on one tiny and two larger graphs."""

import os
import tempfile
from pathlib import Path

from commands import build_command_calls, format_command_label
from common import (
    ARCVEC_COMMAND,
    measure_reference_time,
    parse_arguments,
    print_header,
    print_row,
    run_command,
    run_median,
    time_call,
)

MAX_REPEATED_SECONDS = 5  # a slower command is timed only once

args = parse_arguments(__doc__, graphs=["example", "dblp", "cnr-2000"])
model_path = args.work / "speed.arcvec"
print(f"F = {measure_reference_time():.1f} s")
print("--help:", run_median(*ARCVEC_COMMAND, "--help"))

example_path = Path(__file__).parents[1] / "examples" / "stdlib-imports.csv"
with tempfile.TemporaryDirectory() as cache_directory:
    command = (*ARCVEC_COMMAND, "embed", example_path, "-o", model_path)
    environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
    first, second = (run_command(*command, env=environment).seconds for _ in range(2))
    print(f"compiling in the first run: {first - second:.1f} s")

for name in args.graphs:
    edges_path = example_path if name == "example" else args.data / name / "edges.txt.gz"
    print_header(name, "command", "Python")
    for command_line, call in build_command_calls(args.work, edges_path).items():
        first = run_command(*ARCVEC_COMMAND, *command_line.split())
        is_slow = first.seconds > MAX_REPEATED_SECONDS
        command = first if is_slow else run_median(*ARCVEC_COMMAND, *command_line.split())
        print_row(format_command_label(command_line), command, f"{time_call(call, 1 if is_slow else 2)[0]:.3f} s")
