"""Load the public graphs and their splits. Files are read with NumPy, so that gpu.py does not need Polars."""

import sys

import numpy as np

from arcvec import Graph, evaluation

VALIDATION_SEED = 1000


def read_columns(path, n_columns=2):
    """Return the first `n_columns` columns of a text file as an int64 array of shape (n_columns, n_rows)."""
    if not path.exists():
        sys.exit(f"{path} does not exist: benchmarks/README.md says where to get it")
    return np.loadtxt(path, np.int64, comments=("#", "%"), usecols=range(n_columns), ndmin=2).T


def load_graph(args, name):
    if name.startswith("timed/"):
        sources, targets, times = read_columns(args.data / name / "events.txt.gz", 3)
        return Graph.from_edges(sources, targets, times=times)
    return Graph.from_edges(*read_columns(args.data / name / "edges.txt.gz"))


def find_published_splits(args, name):
    """Return the directories of the published splits of the graph `name`, which may have none."""
    return [args.data / name] if name.startswith("items/") else sorted((args.data / name).glob("split-*"))


def load_split(args, name, split_index=0, validation=False):
    """Return the published split `split_index`, or a split with that seed if the graph has no published one.

    With `validation`, split the training graph again and return that split, so that the test edges stay unused.
    """
    if directories := find_published_splits(args, name):
        split = _read_split(directories[split_index], bipartite=name.startswith("items/"))
    else:
        split = evaluation.split(load_graph(args, name), seed=split_index)
    return evaluation.split(split.train, seed=VALIDATION_SEED + split_index) if validation else split


def _read_split(directory, bipartite):
    """Read a published split. A test pair whose node has no training edge is kept, and counts as a miss."""
    train, test = (read_columns(directory / f"{name}.tsv.gz") for name in ("train", "test"))
    graph = Graph.from_edges(*train, nodes=test[0], target_nodes=test[1], bipartite=bipartite)

    def find_pair_rows(endpoints):
        return np.column_stack(graph.nodes.get_pair_rows(*endpoints))

    negatives_path = directory / "negatives.tsv.gz"
    return evaluation.Split.of(
        graph, find_pair_rows(test), find_pair_rows(read_columns(negatives_path)) if negatives_path.exists() else None
    )


def write_training_file(args, split):
    from arcvec.io.writers.graph import write_edges

    path = args.work / "train.tsv"
    write_edges(split.train, path)
    return path


def compute_link_metrics(embedding, split, sample=3000):
    """Return the link prediction metrics as floats, by name.

    For a model without a ranker, each `vectors_*` metric equals the metric of `recommend`.
    """
    metrics = evaluation.link_prediction(embedding, split, sample=sample)
    values = {name: metric.value for name, metric in metrics.items()}
    return {f"vectors_{name}": value for name, value in values.items()} | values
