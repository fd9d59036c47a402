"""The quality benchmarks run on a directory with the layout that benchmarks/README.md specifies."""

import gzip
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import arcvec
from arcvec import evaluation

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "quality.py"


def test_quality_benchmark_prints_metrics_for_each_graph_kind(community_graph, tmp_path):
    edges, times = community_graph.edges(), np.random.default_rng(0).integers(99, size=community_graph.n_edges)
    files = {
        "plain/edges.txt.gz": edges,
        "timed/t/events.txt.gz": np.column_stack([edges, times]),
        "items/i/train.tsv.gz": edges[times > 9],
        "items/i/test.tsv.gz": edges[times <= 9],
    }
    for name, rows in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(tmp_path / name, rows, "%d")
    options = "--work", tmp_path, "--method", "hope", "--graphs", "plain", "timed/t", "items/i"
    output = subprocess.check_output([sys.executable, SCRIPT, tmp_path, *options], text=True)
    rows = {cells[0]: cells[1:] for cells in (line.strip("| ").split(" | ") for line in output.splitlines())}
    split = evaluation.split(arcvec.Graph.from_edges(*edges.T, times=times))
    expected = evaluation.link_prediction(arcvec.HOPE().fit(split.train).embedding_, split)["map@10"].value
    assert float(rows["timed/t"][0]) == pytest.approx(expected, abs=1e-4)
    assert all(0.01 < float(rows[name][0]) < 0.5 for name in ("plain", "items/i"))


def test_relations_benchmark_filters_validation_triples_and_counts_unknown_nodes_as_misses(tmp_path):
    graph = evaluation.generate_relations(60, 600, relation_count=2)
    events, parts = graph.to_events(), np.random.default_rng(0).choice(3, graph.n_edges, p=[0.7, 0.15, 0.15])
    triples = pl.DataFrame({"source": events.sources, "target": events.targets, "relation": events.relations})
    tables = {name: triples.filter(parts == index) for index, name in enumerate(["train", "valid", "test"])}
    tables["test"] = pl.concat([tables["test"], tables["test"][:20].with_columns(pl.col("source") + 1000)])
    (tmp_path / "relations" / "g").mkdir(parents=True)
    for name, table in tables.items():
        (tmp_path / "relations" / "g" / f"{name}.tsv.gz").write_bytes(
            gzip.compress(table.write_csv(separator="\t").encode())
        )
    options = "--work", tmp_path, "--parts", "arcvec", "--epochs", "2", "--graphs", "relations/g"
    output = subprocess.check_output([sys.executable, SCRIPT.with_name("relations.py"), tmp_path, *options], text=True)
    embedding, true_triples, reciprocal_ranks = arcvec.load(tmp_path / "relations.arcvec"), set(triples.rows()), []
    for source, target, relation in triples.filter(parts == 2).rows():
        targets = embedding.recommend(source, 60, relation=relation)
        sources = embedding.recommend(target, 60, relation=relation, direction="in")
        for pairs in [(source, match.id) for match in targets], [(match.id, target) for match in sources]:
            preceding = pairs[: pairs.index((source, target))]
            reciprocal_ranks.append(1 / (1 + sum((*pair, relation) not in true_triples for pair in preceding)))
    expected = sum(reciprocal_ranks) / (2 * len(tables["test"]))
    assert float(output.splitlines()[-1].split(" | ")[1]) == pytest.approx(expected, abs=1e-3)
