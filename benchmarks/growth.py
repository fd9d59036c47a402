"""Measure how each command's time and memory grow with 10 times the input, on four kinds of forest-fire graph."""

import numpy as np
from commands import build_command_calls, format_command_label
from common import ARCVEC_COMMAND, parse_arguments, print_header, print_row, run_command, time_call

from arcvec import evaluation

EDGES_PER_NODE, WORDS_PER_NODE, NODES_PER_WORD = 10, 8, 4
MAX_REPEATED_SECONDS = 0.3  # a faster call is repeated, because the first call fills caches that later ones use
HEADERS = {"plain": "source,target", "times": "source,target,time", "two-sided": "user,item", "table": "source,target"}
args = parse_arguments(__doc__, kinds=list(HEADERS), nodes=12_000, only="")


def write_input_files(kind, n_nodes):
    """Write a graph of this `kind`, and return the path of its edge file and the options for `read_graph`.

    In the node table, a node's words are sampled near a topic that is derived from one of its out-neighbors.
    """
    graph, rng = evaluation.forest_fire(n_nodes, EDGES_PER_NODE * n_nodes, seed=5), np.random.default_rng(0)
    rows, edges_path, nodes_path = graph.edges(), args.work / "edges.csv", args.work / "nodes.csv"
    if kind == "times":
        rows = np.column_stack([rows, rows[:, 0] + rng.geometric(20 / n_nodes, len(rows))])
    np.savetxt(edges_path, rows, "%d", ",", header=HEADERS[kind], comments="")
    if kind != "table":
        return edges_path, {}
    topics = np.zeros(n_nodes, np.int64)
    topics[rows[:, 0]] = rows[:, 1] // NODES_PER_WORD
    words = (topics[:, None] + rng.zipf(1.5, (n_nodes, WORDS_PER_NODE))) % (n_nodes // NODES_PER_WORD)
    lines = (f"{node},{' '.join(f'w{word}' for word in text)}\n" for node, text in enumerate(words))
    nodes_path.write_text("id,abstract\n" + "".join(lines))
    return edges_path, {"nodes": nodes_path}


def measure_commands(kind, n_nodes):
    """Yield each command's label, its `RunResult`, and the seconds of the equivalent Python call."""
    edges_path, read_options = write_input_files(kind, n_nodes)
    for command_line, call in build_command_calls(args.work, edges_path, **read_options).items():
        if command_line.startswith(args.only):
            seconds = time_call(call)[0]
            yield (
                format_command_label(command_line),
                run_command(*ARCVEC_COMMAND, *command_line.split()),
                time_call(call, 2)[0] if seconds < MAX_REPEATED_SECONDS else seconds,
            )


for kind in args.kinds:
    small_results = list(measure_commands(kind, args.nodes))
    print_header(f"{kind}, {10 * args.nodes:,} nodes", "command", "time ×", "memory ×", "Python", "time ×")
    for (_, small_run, small_seconds), (label, large_run, seconds) in zip(
        small_results, measure_commands(kind, 10 * args.nodes), strict=True
    ):
        ratios = large_run.seconds / small_run.seconds, large_run.megabytes / small_run.megabytes
        print_row(
            label,
            large_run,
            *(f"{ratio:.1f}" for ratio in ratios),
            f"{seconds:.3f} s",
            f"{seconds / small_seconds:.1f}",
        )
