"""Measure `arcvec embed` as a subprocess on large graphs and extreme shapes: a star, a chain and a dense graph."""

import numpy as np
from common import (
    ARCVEC_COMMAND,
    generate_graph_file,
    measure_reference_time,
    parse_arguments,
    print_header,
    print_row,
    run_command,
)
from public_graphs import compute_link_metrics, load_split, write_training_file

import arcvec
from arcvec import evaluation
from arcvec.evaluation.baselines import build_baselines
from arcvec.io.writers.graph import write_edges

args = parse_arguments(
    __doc__, parts=["web", "shapes", "growth", "others", "quality"], nodes=2_000_000, edges=50_000_000, leaves=1_000_000
)
model_path = args.work / "scale.arcvec"
GRAPH_SIZE = args.nodes, args.edges
reference_seconds = measure_reference_time()
print(f"F = {reference_seconds:.1f} s")


def time_embed_command(name, edges_path, *options):
    result = run_command(*ARCVEC_COMMAND, "embed", edges_path, "-o", model_path, *options)
    print_row(name, result, f"{result.seconds / reference_seconds:.3f} F")


def benchmark_web_graph():
    split = load_split(args, "cnr-2000")
    train_path = write_training_file(args, split)
    for threads in 1, 2:
        time_embed_command(f"cnr-2000, {threads} threads", train_path, "--threads", threads)
    print_quality("cnr-2000", arcvec.load(model_path), split)


def print_quality(name, scorer, split):
    metrics = compute_link_metrics(scorer, split)
    print_row(
        name, ", ".join(f"{key} {metrics[key]:.4f}" for key in ("map@10", "vectors_map@10", "new_map@10", "auc")), ""
    )


def benchmark_extreme_shapes():
    leaves, rng = np.arange(1, args.leaves + 1), np.random.default_rng(0)
    n_dense_nodes = 3 * int(args.leaves**0.5)
    for name, edges in {
        f"star of {args.leaves:,} leaves": np.column_stack([0 * leaves, leaves]),
        f"chain of {args.leaves:,} edges": np.column_stack([leaves - 1, leaves]),
        f"{n_dense_nodes:,} nodes, half of all pairs": np.argwhere(rng.random((n_dense_nodes, n_dense_nodes)) < 0.5),
    }.items():
        write_edges(arcvec.read_graph(edges), path := args.work / "shape.tsv")
        for method in "arcvec", "eltra", "hope":
            time_embed_command(f"{name}, {method}", path, "--method", method)


def benchmark_scaling():
    for divisor in 100, 10, 1:
        n_nodes, n_edges = (size // divisor for size in GRAPH_SIZE)
        time_embed_command(f"{n_edges:,} edges", generate_graph_file(args, n_nodes, n_edges))


def benchmark_largest_graph():
    n_nodes, n_edges = (4 * size for size in GRAPH_SIZE)
    time_embed_command(f"{n_edges:,} edges", generate_graph_file(args, n_nodes, n_edges))


def benchmark_other_methods():
    for method in "eltra", "hope":
        time_embed_command(
            f"{GRAPH_SIZE[1]:,} edges, {method}", generate_graph_file(args, *GRAPH_SIZE), "--method", method
        )


def benchmark_quality():
    split = evaluation.split(generate_graph_file(args, *GRAPH_SIZE), "node", nodes=2000)
    print_quality(f"{args.edges:,} edges, arcvec", arcvec.ArcVec().fit(split.train).embedding_, split)
    for name, scorer in build_baselines(split.train).items():
        if name.startswith("Adamic-Adar"):
            print_quality(f"{args.edges:,} edges, {name}", scorer, split)


print_header("job", "result", "against F")
PARTS = {
    "web": benchmark_web_graph,
    "shapes": benchmark_extreme_shapes,
    "growth": benchmark_scaling,
    "largest": benchmark_largest_graph,
    "others": benchmark_other_methods,
    "quality": benchmark_quality,
}
for part in args.parts:
    PARTS[part]()
