"""Reproduce the ELTRA paper's Tables 4 to 8 and Figure 4, and the HOPE slides' error curves, by their protocols."""

import runpy
import sys
from pathlib import Path

import numpy as np
from common import parse_arguments, print_header, print_row, time_call
from public_graphs import load_split

import arcvec
from arcvec import evaluation
from arcvec.io.nodes.references import read_labels
from arcvec.proximity.katz import estimate_spectral_radius

GRAPHS = ["cit-hepph", "cocit", "cora", "dblp", "facebook"]
args = parse_arguments(
    __doc__,
    parts=["4", "5", "6", "7", "8", "sweep", "hope", "peers"],
    seeds=5,
    methods=["HPE", "ELT-C", "ELT-K", "ELT-R", "ELT", "arcvec"],
    shares=["0.01", "0.03", "0.05", "0.07", "0.09"],
)
graphs = {name: arcvec.read_graph(args.data / name / "edges.txt.gz") for name in GRAPHS}
labels = {name: read_labels(args.data / name / "labels.tsv") for name in ("cocit", "cora", "dblp")}


def compute_authors_beta(graph):
    """Return the Katz beta 0.5/ρ, or None if the spectral radius ρ is 0, as in an acyclic graph."""
    radius = estimate_spectral_radius(graph.adjacency())
    return 0.5 / radius if radius else None


METHODS = {
    "HPE": lambda graph: arcvec.HOPE(proximity=arcvec.Katz(compute_authors_beta(graph))),
    "ELT-C": lambda graph: arcvec.ELTRA(proximity="crw"),
    "ELT-K": lambda graph: arcvec.ELTRA(proximity="katz"),
    "ELT-R": lambda graph: arcvec.ELTRA(proximity="rwr"),
    "ELT": lambda graph: arcvec.ELTRA(proximity="ap"),
    "arcvec": lambda graph: arcvec.ArcVec(),
}


METHODS = {name: METHODS[name] for name in args.methods}


def fit_embedding(create_estimator, graph, seed):
    """Fit with `features="raw"`, because the papers classify the embeddings without post-processing."""
    return create_estimator(graph).set_params(random_state=seed, features="raw").fit(graph).embedding_


def load_paper_split(name, seed):
    """Return the authors' split for DBLP, and a random split with `seed` for any other graph."""
    if name != "dblp":
        return evaluation.split(graphs[name], seed=seed)
    return load_split(args, name)


def compute_reconstruction(create_estimator, name, seed):
    embedding = fit_embedding(create_estimator, graphs[name], seed)
    return evaluation.reconstruction(embedding, seed=seed)["reconstruction"].value


def compute_auc(create_estimator, name, seed):
    split = load_paper_split(name, seed)
    return evaluation.link_prediction(fit_embedding(create_estimator, split.train, seed), split, sample=1)["auc"].value


def compute_micro_f1(create_estimator, name, seed, fractions=("0.05",)):
    """Return one micro-F1 for each of `fractions`, the fraction of labeled nodes that the classifier trains on."""
    embedding = fit_embedding(create_estimator, graphs[name], seed)
    results = (
        evaluation.classification(embedding, labels[name], share=float(fraction), repeats=1, seed=seed)
        for fraction in fractions
    )
    return [metrics["micro_f1"].value for metrics in results]


def average_over_seeds(compute_metric, *arguments, **options):
    return np.mean([compute_metric(*arguments, seed, **options) for seed in range(args.seeds)], axis=0)


def print_table_4():
    print_header("Table 4: CRW, five iterations, top 30 for all nodes", *GRAPHS)
    arcvec.CRW(iterations=5).top_k([(0, 1)])
    print_row(
        "seconds",
        *(f"{time_call(lambda: arcvec.CRW(iterations=5).top_k(graph, 30))[0]:.1f}" for graph in graphs.values()),
    )


def print_table_5():
    print_header("Table 5: MAP / F-score", *labels)
    iterations = {"cocit": 6, "cora": 5, "dblp": 6}
    for title, create_proximity in {
        "Katz": lambda name: arcvec.Katz(min(0.1, compute_authors_beta(graphs[name]) or 0.1)),
        "RWR": lambda name: arcvec.RWR(0.85, iterations=10),
        "CRW": lambda name: arcvec.CRW(iterations=iterations[name]),
    }.items():
        scorers = {name: evaluation.ProximityScorer(create_proximity(name), graphs[name]) for name in labels}
        results = (evaluation.similarity_search(scorers[name], labels[name], positive_only=True) for name in labels)
        print_row(title, *("{search_map.value:.5f} / {search_f.value:.5f}".format(**metrics) for metrics in results))


def print_method_table(title, compute_metric):
    print_header(title, *GRAPHS)
    for method, create_estimator in METHODS.items():
        print_row(method, *(average_over_seeds(compute_metric, create_estimator, name) for name in GRAPHS))


def print_table_8():
    print_header(
        "Table 8: micro-F1",
        *(f"{name} {float(fraction):.0%}" for name in ("cocit", "cora") for fraction in args.shares),
    )
    for method, create_estimator in METHODS.items():
        print_row(
            method,
            *(
                f1
                for name in ("cocit", "cora")
                for f1 in average_over_seeds(compute_micro_f1, create_estimator, name, fractions=args.shares)
            ),
        )


def print_figure_4():
    factors = range(10, 50, 5)
    for name, label, compute_metric in (
        ("facebook", "rebuilt", compute_reconstruction),
        ("dblp", "auc", compute_auc),
        ("cora", "micro_f1", compute_micro_f1),
    ):
        print_header(f"Figure 4: {label} on {name}, by t′", *factors)
        for k in 2, 3, 4, 5:
            estimators = (arcvec.ELTRA(proximity=arcvec.AP(iterations=k), list_factor=factor) for factor in factors)
            print_row(
                f"k = {k}", *(np.mean(compute_metric(lambda graph: estimator, name, 0)) for estimator in estimators)
            )


def print_hope_errors():
    dims = 16, 32, 64, 128, 256
    print_header("HOPE: NRMSE (RMSE) by dimension", *dims)
    for name, graph in ("cora", graphs["cora"]), ("forest fire", evaluation.forest_fire()):
        for proximity in "katz", "rwr", "cn", "aa":
            estimators = (arcvec.HOPE(dim, proximity=proximity).fit(graph) for dim in dims)
            errors = (
                evaluation.approximation_error(estimator.embedding_, estimator.proximity_) for estimator in estimators
            )
            print_row(
                f"{name}, {proximity}", *("{nrmse.value:.3f} ({rmse.value:.1e})".format(**error) for error in errors)
            )


def run_peer_benchmark():
    sys.argv[1:] = [str(args.data), "--work", str(args.work)]
    runpy.run_path(str(Path(__file__).with_name("peers.py")))


PARTS = {
    "4": print_table_4,
    "5": print_table_5,
    "6": lambda: print_method_table("Table 6: reconstruction", compute_reconstruction),
    "7": lambda: print_method_table("Table 7: link AUC", compute_auc),
    "8": print_table_8,
    "sweep": print_figure_4,
    "hope": print_hope_errors,
    "peers": run_peer_benchmark,
}
for part in args.parts:
    PARTS[part]()
