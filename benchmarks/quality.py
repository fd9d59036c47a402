"""Measure a method's quality at its defaults: on randomly held-out edges, temporal splits and user-item graphs."""

import numpy as np
from common import parse_arguments, print_header, print_row
from public_graphs import compute_link_metrics, find_published_splits, load_graph, load_split

import arcvec
from arcvec import evaluation
from arcvec.evaluation.baselines import build_baselines
from arcvec.io.nodes.references import read_labels

STATIC_GRAPHS = ["dblp", "cora", "cocit", "cit-hepph", "facebook", "wiki-vote", "email-eu", "epinions", "cora-ml"]
TEMPORAL_GRAPHS = ["email-eu", "bitcoin-alpha", "mathoverflow", "twitter", "askubuntu", "epinions", "cit-hepph"]
USER_ITEM_GRAPHS = ["gowalla", "amazon-cds", "ml-1m"]
LABELED_GRAPHS = "cora", "cocit"
ESTIMATORS = {"arcvec": arcvec.ArcVec, "eltra": arcvec.ELTRA, "hope": arcvec.HOPE}

graphs = [
    *STATIC_GRAPHS,
    *(f"timed/{name}" for name in TEMPORAL_GRAPHS),
    *(f"items/{name}" for name in USER_ITEM_GRAPHS),
]
args = parse_arguments(
    __doc__, method="arcvec", graphs=graphs, parts=["hidden", "timed", "items"], validation=False, seed=0
)


def fit_embedding(graph):
    return ESTIMATORS[args.method](random_state=args.seed).fit(graph).embedding_


def benchmark_held_out_edges(names):
    """Print each graph's link metrics, averaged over its published splits if it has several."""
    columns = "map@10", "new_map@10", "vectors_map@10", "vectors_new_map@10", "hits@100", "auc"
    print_header("hidden edges", *columns, *() if args.validation else ("reconstruction", "micro-F1"))
    for name in names:
        split_indices = range(max(1, len(find_published_splits(args, name))))
        splits = (load_split(args, name, index, args.validation) for index in split_indices)
        results = [compute_link_metrics(fit_embedding(split.train), split) for split in splits]
        means = [np.mean([metrics[column] for metrics in results]) for column in columns]
        print_row(name, *means, *() if args.validation else evaluate_full_graph(name))


def evaluate_full_graph(name):
    """Fit on all edges, and return the reconstruction score and the micro-F1, or "" if not in LABELED_GRAPHS."""
    embedding = fit_embedding(load_graph(args, name))
    reconstruction = evaluation.reconstruction(embedding)["reconstruction"].value
    if name not in LABELED_GRAPHS:
        return reconstruction, ""
    labels = read_labels(args.data / name / "labels.tsv")
    return reconstruction, evaluation.classification(embedding, labels)["micro_f1"].value


def compare_with_heuristics(title, names, columns, sample):
    """Print the metrics `columns` for each graph, and the heuristic that scores highest on `columns[0]`."""
    print_header(title, *columns, *(f"vectors_{column}" for column in columns), "best heuristic", f"its {columns[0]}")
    for name in names:
        split = load_split(args, name, validation=args.validation)
        metrics = compute_link_metrics(fit_embedding(split.train), split, sample)
        baselines = {
            label: compute_link_metrics(scorer, split, sample)[columns[0]]
            for label, scorer in build_baselines(split.train).items()
        }
        best = max(baselines, key=baselines.get)
        print_row(
            name,
            *(metrics[prefix + column] for prefix in ("", "vectors_") for column in columns),
            best,
            baselines[best],
        )


def get_part_name(name):
    """Return the key of PARTS that covers the graph `name`."""
    return name.partition("/")[0] if "/" in name else "hidden"


PARTS = {
    "hidden": benchmark_held_out_edges,
    "timed": lambda names: compare_with_heuristics("by time", names, ["map@10"], 3000),
    "items": lambda names: compare_with_heuristics("users and items", names, ["recall@20", "ndcg@20"], None),
}
for part in args.parts:
    if names := [name for name in args.graphs if get_part_name(name) == part]:
        PARTS[part](names)
