"""Compare PathMix with the relational model on plain graphs, on validation splits. Times are CPU seconds."""

import time

import numpy as np
from common import parse_arguments, print_header, print_row
from public_graphs import load_split

import arcvec
from arcvec.backends import open_backend
from arcvec.evaluation import communities
from arcvec.methods.relational import RelationalMethod
from arcvec.model.settings import ArcVecSettings
from arcvec.training.checkpoints import Checkpointer

args = parse_arguments(__doc__, graphs=["dblp", "wiki-vote"])


def fit_pathmix(graph):
    return arcvec.ArcVec().fit(graph).embedding_


def fit_relational(graph):
    with open_backend() as backend:
        return arcvec.Embedding(
            RelationalMethod(ArcVecSettings(), arcvec.PathMix()).fit(graph, backend, Checkpointer())
        )


def measure_cpu_time(function, *arguments):
    start_time = time.process_time()
    result = function(*arguments)
    return f"{time.process_time() - start_time:.1f} s", result


models = {"PathMix": fit_pathmix, "relational": fit_relational}
for fit in models.values():  # Loads the kernels.
    fit(communities(300, 3000)).recommend()
print_header("graph", "model", "fit", "top 10 for all", "recall@10")
for name in args.graphs:
    split = load_split(args, name, validation=True)
    for label, fit in models.items():
        fit_time, embedding = measure_cpu_time(fit, split.train)
        query_time, rankings = measure_cpu_time(embedding.recommend)
        is_hit = rankings.best.to_scipy(split.train.n_nodes)[*split.test.T] != 0
        print_row(name, label, fit_time, query_time, float(np.mean(is_hit)))
