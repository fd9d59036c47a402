import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import given, strategies as st
from reference import get_edge_set

import arcvec
from arcvec import Graph, read_graph

EDGES = [(0, 1), (1, 2), (3, 1)]
SOURCES, TARGETS = map(list, zip(*EDGES, strict=True))


@pytest.mark.parametrize(
    "data",
    [
        EDGES,
        iter(EDGES),
        [{"to": v, "from": u} for u, v in EDGES],
        *(np.array(EDGES, dtype) for dtype in (np.uint8, np.uint64, float, str, object)),
        sp.coo_array((np.ones(3), (SOURCES, TARGETS)), shape=(4, 4)),
        sp.csc_matrix((np.ones(3, bool), (SOURCES, TARGETS)), shape=(4, 4)),
        nx.DiGraph(EDGES),
        nx.MultiDiGraph(EDGES * 2),
        pd.DataFrame(EDGES),
        pd.DataFrame({"Target": TARGETS, "note": "x", "Source": SOURCES}).astype("category"),
        pd.DataFrame({"a": SOURCES, "b": TARGETS}, dtype="Int64", index=[7, 8, 9]).astype("string"),
        pl.DataFrame({"from": SOURCES, "to": list(map(str, TARGETS))}).lazy(),
        pl.DataFrame({"to": TARGETS, "from": SOURCES}).cast(pl.String).cast(pl.Categorical),
    ],
    ids=lambda data: type(data).__name__,
)
def test_read_graph_gives_same_graph_for_every_input_type(data):
    graph = read_graph(data)
    assert (graph.ids.dtype, get_edge_set(graph), graph.weighted) == (np.int64, set(EDGES), False)


@pytest.mark.parametrize(
    "noncanonical_id", ["007", "+7", "-0", "7.0", " 7", "9223372036854775808", "1" * 22, "٧", 2**64]
)
def test_one_noncanonical_integer_id_makes_all_ids_text(noncanonical_id):
    graph = read_graph([(noncanonical_id, 7), (10, 7)])
    assert graph.ids.tolist() == sorted([str(noncanonical_id), "7", "10"])
    assert graph.ids[graph.nodes.get_rows(7)].tolist() == ["7"]


@given(st.lists(st.tuples(*[st.integers(-(2**63), 2**63 - 1) | st.integers(0, 5)] * 2, st.integers(0, 4)), min_size=1))
def test_from_edges_sums_duplicates_and_keeps_only_nodes_of_self_loops_and_zero_weights(rows):
    graph, expected = Graph.from_edges(*map(np.array, zip(*rows, strict=True))), {}
    for u, v, weight in rows:
        if u != v and weight:
            expected[u, v] = expected.get((u, v), 0) + weight
    assert graph.ids.tolist() == sorted({node for row in rows for node in row[:2]})
    assert dict(zip(map(tuple, graph.edges().tolist()), graph.outgoing.get_weights().tolist(), strict=True)) == expected
    assert len(expected) + sum(vars(graph.dropped_counts).values()) == len(rows)


def test_weight_true_is_not_a_column_index_and_text_times_are_parsed():
    graph = read_graph(pl.DataFrame({"a": [1], "b": [2], "weight": [5], "time": ["1600000000"]}), weight=True)
    assert (get_edge_set(graph), graph.outgoing.values.tolist(), graph.times.tolist()) == ({(1, 2)}, [5], [1.6e9])


def test_networkx_input_keeps_isolated_nodes_weights_and_undirected_edges():
    original = nx.Graph([("a", "b", {"weight": 2})])
    original.add_node("c")
    assert read_graph(original).adjacency().toarray().tolist() == [[0, 2, 0], [2, 0, 0], [0, 0, 0]]
    assert not read_graph(original, weight=False).weighted


@pytest.mark.parametrize("library", [pd, pl])
def test_frame_dates_convert_to_seconds_and_earliest_is_edge_time(library):
    dates = np.array(["1970-01-03", "1970-01-02"], "datetime64[ms]")
    assert read_graph(library.DataFrame({"source": [1, 1], "target": [2, 2], "date": dates})).times.tolist() == [86_400]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "found none"),
        (["ab", "cd"], "pairs of ids"),
        ([(1, 2), (3,)], "pairs of ids"),
        (7, "pairs of ids"),
        ([(1, 2, 3)], "weight=3"),
        ([("a", None)], "missing id"),
        ([(pd.NA, 2)], "missing id"),
        ([("a", "")], "empty"),
        (np.array([[1.5, 2]]), "float"),
        (np.eye(9), "SciPy sparse"),
        (sp.csr_array([[0, -1], [0, 0]]), "weight -1"),
        (pd.DataFrame({"a": [1, None], "b": [2, 3]}), "missing id"),
        (pl.DataFrame({"a": [1], "b": [2], "c": [3]}), "source='a', target='b'"),
        (nx.DiGraph([(7, "7")]), "same string form"),
        (nx.DiGraph(), "no nodes"),
    ],
)
def test_read_graph_rejects_invalid_objects(data, message):
    with pytest.raises(arcvec.InputError, match=message):
        read_graph(data)
