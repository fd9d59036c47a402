"""Compare with implicit's ALS on user-item graphs: quality, and time from the file to every user's top 20 items.

ALS is tuned by grid search on a validation split. arcvec uses the same settings for every graph.
"""

from itertools import product
from pathlib import Path

from common import (
    measure_reference_time,
    parse_arguments,
    prepare_peer_python,
    print_header,
    print_row,
    run_command,
    time_call,
)
from public_graphs import compute_link_metrics, load_split, write_training_file

import arcvec
from arcvec import evaluation

K = 20
METRICS = "recall@20", "ndcg@20"
RUNNER = Path(__file__).with_name("als_runner.py")
SETTINGS = {
    "defaults": {},
    "quick": {
        "n_components": 64,
        "epochs": 4,
        "list_length": 20,
        "proximity": arcvec.PathMix(rerank=False, budget=3000),
    },
}

args = parse_arguments(
    __doc__,
    graphs=["gowalla", "amazon-cds", "ml-1m"],
    regularizations=["3", "30", "100"],
    alphas=["2", "10", "50", "150"],
)
als_python, reference_seconds = prepare_peer_python(args, "implicit", ["implicit", "polars"]), measure_reference_time()


def run_als(train_path, split, hyperparameters):
    """Run ALS with `hyperparameters` (regularization, alpha), and return its seconds and its metrics on `split`."""
    vectors_path = args.work / "als.npz"
    seconds = float(run_command(als_python, RUNNER, train_path, vectors_path, *hyperparameters).output.split()[-1])
    return seconds, compute_link_metrics(evaluation.load_vectors(vectors_path, split.train), split, sample=None)


def tune_als(name):
    """Return the (regularization, alpha) with the highest recall@20 on the validation split of the graph `name`."""
    split = load_split(args, name, validation=True)
    train_path, grid = write_training_file(args, split), product(args.regularizations, args.alphas)
    return max(grid, key=lambda hyperparameters: run_als(train_path, split, hyperparameters)[1]["recall@20"])


def print_result(label, seconds, metrics, prefix=""):
    print_row(
        label,
        f"{seconds:.2f} s",
        f"F/{reference_seconds / seconds:.0f}",
        *(metrics[prefix + metric] for metric in METRICS),
    )


print(f"F = {reference_seconds:.1f} s")
warmup_graph = arcvec.Graph.from_edges(*evaluation.communities(2000).edges().T, bipartite=True)
# Load the kernels before timing, as ALS loads its own before its timer starts.
arcvec.ArcVec().fit(warmup_graph).embedding_.recommend()
for name in (f"items/{graph}" for graph in args.graphs):
    hyperparameters, split = tune_als(name), load_split(args, name)
    train_path = write_training_file(args, split)
    print_header(name, "time", "against F", *METRICS)
    print_result(
        "ALS, regularization {}, alpha {}".format(*hyperparameters), *run_als(train_path, split, hyperparameters)
    )
    for label, settings in SETTINGS.items():
        fit_seconds, embedding = time_call(lambda: arcvec.ArcVec(**settings).fit(train_path).embedding_)
        metrics = compute_link_metrics(embedding, split, sample=None)
        print_result(f"arcvec, {label}", fit_seconds + time_call(lambda: embedding.recommend(k=K))[0], metrics)
