"""Compare daily updates with a refit: fit on the first 70% of a graph's rows, and add the rest in 30 updates."""

from time import process_time

import numpy as np
from common import ARCVEC_COMMAND, generate_graph_file, parse_arguments, print_header, print_row, run_command
from public_graphs import compute_link_metrics, load_graph, load_split, read_columns
from sklearn.linear_model import LogisticRegression

import arcvec
from arcvec.io.nodes.references import read_labels

TEMPORAL_GRAPHS = ["email-eu", "bitcoin-alpha", "mathoverflow", "twitter", "askubuntu", "epinions", "cit-hepph"]
ESTIMATORS = {"arcvec": arcvec.ArcVec, "eltra": arcvec.ELTRA, "hope": arcvec.HOPE}
INITIAL_FRACTION, LABELED_FRACTION, LARGE_UPDATE_FRACTION = 0.7, 0.2, 0.001
MEMORY_GRAPH_SIZE = 200_000, 5_000_000  # nodes, edges
MEMORY_UPDATE_FRACTION, MEMORY_UPDATE_COUNT = 0.1, 3  # the last update refits the proximity

args = parse_arguments(
    __doc__,
    parts=["replay", "classifier", "large", "memory"],
    graphs=TEMPORAL_GRAPHS,
    labelled=["cora"],
    large="cnr-2000",
    method="arcvec",
    days=30,
    validation=False,
    seed=0,
)


def fit_embedding(graph):
    return ESTIMATORS[args.method](random_state=args.seed).fit(graph).embedding_


def iter_daily_graphs(graph):
    """Yield the graph of the first INITIAL_FRACTION of the events, and then one graph for each day.

    Events are sorted by timestamp. Sources are in random order within one timestamp, or if there are no timestamps.
    """
    events = graph.to_events()
    source_ranks = np.random.default_rng(0).permutation(graph.n_nodes)[events.sources]
    order = np.argsort(source_ranks) if events.times is None else np.lexsort((source_ranks, events.times))
    initial, rest = np.split(order, [int(INITIAL_FRACTION * len(order))])
    for day in map(events.take, [initial, *np.array_split(rest, args.days)]):
        yield arcvec.Graph.from_edges(graph.ids[day.sources], graph.ids[day.targets], times=day.times)


def apply_updates(embedding, days):
    for day in days:
        embedding = arcvec.update(embedding, day)
    return embedding


def benchmark_replay():
    print_header(
        "map@10", "refit", "updated", "share", "vectors: refit", "updated", "share", "update ÷ refit, in CPU time"
    )
    for name in args.graphs:
        split = load_split(args, f"timed/{name}", validation=args.validation)
        initial, *days = iter_daily_graphs(split.train)
        initial_embedding = fit_embedding(initial)
        start_time = process_time()
        updated = apply_updates(initial_embedding, days)
        # The training graph also contains, as isolated nodes, the nodes that first appear in the test period.
        updated = arcvec.update(updated, arcvec.Graph.from_edges([], [], nodes=split.train.ids))
        end_time = process_time()
        refit = fit_embedding(split.train)
        time_ratio = (end_time - start_time) / len(days) / (process_time() - end_time)
        refit_metrics, updated_metrics = compute_link_metrics(refit, split), compute_link_metrics(updated, split)
        cells = [
            (refit_metrics[key], updated_metrics[key], f"{updated_metrics[key] / refit_metrics[key]:.0%}")
            for key in ("map@10", "vectors_map@10")
        ]
        print_row(name, *cells[0], *cells[1], f"{time_ratio:.0%}")


def benchmark_classifier():
    """Train a classifier on the initial embeddings, and print its accuracy before and after the updates."""
    print_header("accuracy of a classifier trained on the first vectors", "on those", "after the updates")
    for name in args.labelled:
        initial, *days = iter_daily_graphs(load_graph(args, name))
        initial_embedding = fit_embedding(initial)
        ids, labels = read_labels(args.data / name / "labels.tsv")
        is_known = initial_embedding.graph.nodes.find_rows(ids) >= 0
        ids, labels = ids[is_known], labels[is_known]
        is_train = np.random.default_rng(0).random(len(ids)) < LABELED_FRACTION
        classifier = LogisticRegression(max_iter=1000).fit(initial_embedding.features(ids[is_train]), labels[is_train])
        embeddings = initial_embedding, apply_updates(initial_embedding, days)
        print_row(
            name, *(classifier.score(embedding.features(ids[~is_train]), labels[~is_train]) for embedding in embeddings)
        )


def benchmark_large_update():
    edges = load_graph(args, args.large).edges()
    is_new = np.random.default_rng(0).random(len(edges)) < LARGE_UPDATE_FRACTION
    old_path, new_path, model_path = (args.work / name for name in ("old.tsv", "new.tsv", "old.arcvec"))
    np.savetxt(old_path, edges[~is_new], "%d", "\t")
    np.savetxt(new_path, edges[is_new], "%d", "\t")
    print_header("0.1% more edges", "embed", "update")
    embed_run = run_command(*ARCVEC_COMMAND, "embed", old_path, "--method", args.method, "-o", model_path)
    print_row(
        args.large,
        embed_run,
        run_command(*ARCVEC_COMMAND, "update", model_path, new_path, "-o", args.work / "new.arcvec"),
    )


def benchmark_memory():
    """Measure consecutive updates, each of which adds MEMORY_UPDATE_FRACTION of the initial graph's edge count."""
    edges = np.random.default_rng(0).permutation(read_columns(generate_graph_file(args, *MEMORY_GRAPH_SIZE)).T)
    edges_per_update = int(len(edges) * MEMORY_UPDATE_FRACTION / (1 + MEMORY_UPDATE_COUNT * MEMORY_UPDATE_FRACTION))
    initial, *days = np.split(edges, len(edges) - edges_per_update * np.arange(MEMORY_UPDATE_COUNT, 0, -1))
    path, model_path = args.work / "edges.tsv", args.work / "growing.arcvec"

    def run_on_edges(rows, *arguments):
        np.savetxt(path, rows, "%d", "\t")
        return run_command(*ARCVEC_COMMAND, *arguments, path, "-o", model_path)

    embed_arguments = "embed", "--method", args.method
    runs = [
        run_on_edges(initial, *embed_arguments),
        *(run_on_edges(day, "update", model_path) for day in days),
        run_on_edges(edges, *embed_arguments),
    ]
    print_header(
        "10% more edges", "embed", *(f"update {day + 1}" for day in range(MEMORY_UPDATE_COUNT)), "embed of the result"
    )
    print_row(args.method, *runs)


PARTS = {
    "replay": benchmark_replay,
    "classifier": benchmark_classifier,
    "large": benchmark_large_update,
    "memory": benchmark_memory,
}
for part in args.parts:
    PARTS[part]()
