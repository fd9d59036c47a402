"""Measure the default method with a node table, on linked nodes and cold nodes, with shuffled rows as a control."""

from dataclasses import replace

import numpy as np
from common import parse_arguments, print_header, print_row, time_call

import arcvec

GRAPHS = "cora-ml", "cora-abstracts", "wikispeedia", "amazon-titles"
HOLDOUT_FRACTION, MAX_SOURCES, K = 0.1, 3000, 10


def compute_mean_average_precision(embedding, held_out_edges, candidates=None):
    """Return MAP@K over at most MAX_SOURCES random sources that have an entry in the Csr `held_out_edges`."""
    sources = np.random.default_rng(0).permutation(np.flatnonzero(held_out_edges.get_row_lengths()))[:MAX_SOURCES]
    top_k = embedding.recommend(embedding.ids[sources], K, candidates=candidates, unknown="popular").best
    precisions = []
    for index, source in enumerate(sources):
        hits = np.isin(top_k.get_row(index), held_out_edges.get_row(source))
        precisions.append(
            (hits * hits.cumsum() / np.arange(1, len(hits) + 1)).sum() / min(K, len(held_out_edges.get_row(source)))
        )
    return float(np.mean(precisions))


def fit_embedding(graph, nodes):
    """Fit the default method on the edges of `graph` with the node table `nodes`."""
    return arcvec.ArcVec(random_state=args.seed).fit(arcvec.Graph(nodes, graph.outgoing)).embedding_


args = parse_arguments(__doc__, seed=0)
print_header("MAP@10", "edges alone", "table", "shuffled", "cold: popular", "cold: table", "time: alone", "time: table")
for name in GRAPHS:
    rng = np.random.default_rng(args.seed)
    graph = arcvec.read_graph(args.data / name / "edges.txt.gz", nodes=args.data / name / "nodes.tsv.gz")
    nodes, edges = graph.nodes, graph.outgoing
    ids_only = replace(nodes, names=None, attributes={})
    shuffled = replace(nodes.take(rng.permutation(len(nodes))), ids=nodes.ids, is_sorted=True)

    is_held_out = rng.random(graph.n_edges) < HOLDOUT_FRACTION
    train_graph = graph.filter_edges(~is_held_out)
    held_out = edges.filter_entries(
        is_held_out & ~train_graph.is_isolated(edges.get_entry_rows()) & ~train_graph.is_isolated(edges.columns)
    )
    seconds, embeddings = zip(
        *(time_call(lambda: fit_embedding(train_graph, node_table)) for node_table in (ids_only, nodes, shuffled)),
        strict=True,
    )
    linked_map = [compute_mean_average_precision(embedding, held_out) for embedding in embeddings]

    is_cold = rng.random(graph.n_nodes) < HOLDOUT_FRACTION
    from_cold, to_cold = is_cold[edges.get_entry_rows()], is_cold[edges.columns]
    train_graph, held_out = graph.filter_edges(~from_cold & ~to_cold), edges.filter_entries(from_cold & ~to_cold)
    cold_map = [
        compute_mean_average_precision(fit_embedding(train_graph, node_table), held_out, graph.ids[~is_cold])
        for node_table in (ids_only, nodes)
    ]
    print_row(name, *linked_map, *cold_map, f"{seconds[0]:.1f} s", f"{seconds[1]:.1f} s")
