"""Random graphs that other libraries or `write_edges` write are read back unchanged."""

import csv

import igraph
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, strategies as st

import arcvec
from arcvec.io.writers.graph import write_edges

COLUMN_NAMES = ["source", "target", "weight"]
SPECIAL_CHARACTER_IDS = [
    "007",
    "7",
    "NA",
    "a,b",
    "a;b",
    'say "hi"',
    "two\nlines",
    "#tag",
    "Zoë",
    "New York",
    "a\tb",
    "x^2",
    "<&>",
]
AMBIGUOUS_IDS = [
    *SPECIAL_CHARACTER_IDS,
    "source",
    "target",
    "user",
    "item",
    " padded ",
    "# no",
    "a\r\nb",
    "\ufeffa",
    "\n# x",
    '"',
    "=1",
]
WEIGHTS = st.sampled_from([5e-05, 0.25, 2.0, 1234.5, 3e20])
INTEGER_IDS, TEXT_IDS = st.integers(0, 30), st.sampled_from(["ann", "bob", "cy", "Zoë", "u7", "007", "12"])


def generate_graphs(*id_strategies):
    def generate_edges(ids):
        pairs = st.tuples(ids, ids).filter(lambda pair: pair[0] != pair[1])
        return st.dictionaries(pairs, WEIGHTS, min_size=1, max_size=25)

    return st.one_of(*map(generate_edges, id_strategies))


def to_triples(edges):
    return [(u, v, weight) for (u, v), weight in edges.items()]


def assert_edges_equal(graph, edges):
    actual = {
        (str(u), str(v)): weight for (u, v), weight in zip(graph.edges(), graph.outgoing.get_weights(), strict=True)
    }
    assert actual == {(str(u), str(v)): np.float32(weight) for (u, v), weight in edges.items()}


@pytest.mark.parametrize(
    "write",
    [
        pd.DataFrame.to_csv,
        lambda frame, path: frame.to_csv(path, sep="\t", index=False, compression="xz"),
        lambda frame, path: frame.to_csv(path, sep=";", decimal=",", quoting=csv.QUOTE_ALL, encoding="utf-8-sig"),
        lambda frame, path: frame.to_csv(path, index=False, lineterminator="\r\n", compression="zip"),
        lambda frame, path: frame.to_json(path, orient="records", lines=True),
        pd.DataFrame.to_parquet,
        lambda frame, path: frame.to_excel(path, engine="openpyxl"),
        lambda frame, path: pl.from_pandas(frame).write_csv(path),
        lambda frame, path: pl.from_pandas(frame).write_csv(path, separator="|", quote_style="non_numeric"),
        lambda frame, path: pl.from_pandas(frame).write_json(path),
        lambda frame, path: pl.from_pandas(frame).write_ipc(path),
    ],
)
@given(generate_graphs(INTEGER_IDS, st.sampled_from(SPECIAL_CHARACTER_IDS)))
def test_frame_files_round_trip(tmp_path, write, edges):
    write(pd.DataFrame(to_triples(edges), columns=COLUMN_NAMES), tmp_path / "g.xlsx")
    assert_edges_equal(arcvec.read_graph(tmp_path / "g.xlsx"), edges)


@pytest.mark.parametrize(
    ("write", "ids"),
    [
        *((write, st.sampled_from(SPECIAL_CHARACTER_IDS)) for write in (nx.write_graphml, nx.write_gexf, nx.write_gml)),
        *((write, TEXT_IDS) for write in (nx.write_pajek, nx.write_edgelist)),
    ],
)
@given(data=st.data(), is_directed=st.booleans())
def test_networkx_files_round_trip(tmp_path, write, ids, data, is_directed):
    graph = nx.DiGraph() if is_directed or write is nx.write_edgelist else nx.Graph()
    graph.add_weighted_edges_from(to_triples(data.draw(generate_graphs(INTEGER_IDS, ids))))
    write(graph, tmp_path / "g")
    assert_edges_equal(arcvec.read_graph(tmp_path / "g"), nx.get_edge_attributes(graph.to_directed(), "weight"))


@pytest.mark.parametrize("format", ["graphml", "graphmlz", "gml", "pajek", "ncol"])
@given(generate_graphs(INTEGER_IDS))
def test_igraph_files_round_trip(tmp_path, format, edges):
    graph = igraph.Graph(list(edges), directed=True, edge_attrs={"weight": list(edges.values())})
    graph.vs["name"] = [str(vertex.index) for vertex in graph.vs]
    graph.write(str(tmp_path / "g"), format)
    prefix = "n" if "graphml" in format else ""
    expected = {(f"{prefix}{u}", f"{prefix}{v}"): weight for (u, v), weight in edges.items()}
    assert_edges_equal(arcvec.read_graph(tmp_path / "g", weight=3 if format == "ncol" else None), expected)


@pytest.mark.parametrize("name", ["g.tsv", "g.csv.gz", "g.parquet"])
@pytest.mark.parametrize("bipartite", [False, True])
@given(data=st.data(), weighted=st.booleans(), timed=st.booleans())
def test_write_edges_round_trips(tmp_path, name, bipartite, data, weighted, timed):
    id_strategies = st.sampled_from([st.integers(-1, 3), st.sampled_from(AMBIGUOUS_IDS)])
    sources, targets = data.draw(id_strategies), data.draw(id_strategies)
    rows = data.draw(st.lists(st.tuples(sources, targets, WEIGHTS, st.integers(0, 9)), min_size=1, max_size=12))
    columns = list(map(list, zip(*rows, *rows[:2], strict=True)))
    graph = arcvec.Graph.from_edges(
        *columns[:2],
        columns[2] if weighted else None,
        columns[3] if timed else None,
        nodes=data.draw(st.lists(sources, max_size=2)),
        target_nodes=data.draw(st.lists(targets, max_size=2)),
        bipartite=bipartite,
    )
    write_edges(graph, tmp_path / name)
    restored = arcvec.read_graph(tmp_path / name)
    assert (restored.ids.tolist(), restored.bipartite) == (graph.ids.tolist(), bipartite)
    for actual, expected in zip(restored.to_events(), graph.to_events(), strict=True):
        assert np.array_equal(actual, expected) or not graph.n_edges


def test_edge_equal_to_header_round_trips(tmp_path):
    write_edges(arcvec.read_graph([("source", "target")]), tmp_path / "g.tsv")
    assert arcvec.read_graph(tmp_path / "g.tsv").edges().tolist() == [["source", "target"]]
