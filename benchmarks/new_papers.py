"""Compare the methods on a temporal split of Cit-HepPh, and compare `update` with a full retraining."""

import numpy as np
import polars as pl
from common import parse_arguments, print_header, print_row, time_call

import arcvec
from arcvec import evaluation

args = parse_arguments(__doc__, seed=0)
directory = args.data / "cit-hepph"
edges = pl.DataFrame(arcvec.read_graph(directory / "edges.txt.gz").edges(), ["source", "target"])
dates = pl.read_csv(
    directory / "dates.txt.gz",
    separator="\t",
    has_header=False,
    comment_prefix="#",
    new_columns=["id", "time"],
    infer_schema=False,
)
# Cross-listed papers appear as 11<id>.
dates = (
    dates.select(pl.col("id").str.replace(r"^11(\d{7})$", "$1").cast(int), pl.col("time").str.to_date())
    .group_by("id")
    .min()
)
dated_edges = edges.join(dates, left_on="source", right_on="id").filter(pl.col("target").is_in(dates["id"].implode()))
graph = arcvec.read_graph(dated_edges)
print(graph)

table = evaluation.compare(graph, seed=args.seed).table()
print_header(*table[0])
for cells in table[1:]:
    print_row(*cells)

papers = dates.filter(pl.col("id").is_in(graph.ids)).sort("time", "id")["id"].to_numpy()
pairs = graph.edges()
is_new = np.isin(pairs, papers[-len(papers) // 20 :])
is_held_out = is_new[:, 0] & (np.random.default_rng(args.seed).random(len(pairs)) < 0.2)
old_pairs, new_pairs = pairs[~is_new.any(axis=1)], pairs[is_new.any(axis=1) & ~is_held_out]
print_header("newest 5% added", "update: map@10", "retraining: map@10", "share", "update", "retraining", "share")
for estimator in arcvec.ArcVec(), arcvec.ELTRA(), arcvec.HOPE():
    old_embedding = estimator.fit(old_pairs).embedding_
    update_seconds, updated = time_call(lambda: arcvec.update(old_embedding, new_pairs), 3)
    retrain_seconds, retrained = time_call(lambda: estimator.fit(updated.graph).embedding_, 2)
    test_pairs = updated.graph.nodes.find_rows(pairs[is_held_out].ravel()).reshape(-1, 2)
    split = evaluation.Split.of(updated.graph, test_pairs[(test_pairs >= 0).all(axis=1)])
    updated_map, retrained_map = (
        evaluation.link_prediction(embedding, split)["map@10"].value for embedding in (updated, retrained)
    )
    print_row(
        estimator.method,
        updated_map,
        retrained_map,
        f"{updated_map / retrained_map:.0%}",
        f"{update_seconds:.2f} s",
        f"{retrain_seconds:.2f} s",
        f"{update_seconds / retrain_seconds:.0%}",
    )
