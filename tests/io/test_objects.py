from collections import Counter

import duckdb
import igraph
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from reference import get_edge_set

from arcvec import ArcvecError, InputError, read_graph
from arcvec.graph.id_indexing import index_ids

SOURCES, TARGETS = [0, 1, 3, 3, 2], [1, 2, 1, 0, 4]
EDGES = set(zip(SOURCES, TARGETS, strict=True))
COLUMNS = {"to": TARGETS, "from": SOURCES}


@pytest.mark.parametrize(
    "create_input",
    [
        lambda: (SOURCES, TARGETS),
        lambda: (np.array(SOURCES), np.array(TARGETS)),
        lambda: [pd.Series(SOURCES, index=range(5, 0, -1)), pl.Series(TARGETS)],
        lambda: np.array([SOURCES, TARGETS]),
        lambda: list(np.array([SOURCES, TARGETS]).T),
        lambda: pd.DataFrame(COLUMNS).to_records(index=False),
        lambda: pd.Series(list(EDGES)),
        lambda: COLUMNS,
        lambda: EDGES,
        lambda: nx.DiGraph(EDGES).edges,
        lambda: pa.table(COLUMNS),
        lambda: pa.table(COLUMNS).to_reader(),
        lambda: duckdb.from_arrow(pa.table(COLUMNS)),
        lambda: igraph.Graph(list(EDGES), directed=True),
    ],
)
def test_third_party_objects_give_same_graph(create_input):
    assert get_edge_set(read_graph(create_input())) == EDGES


def test_igraph_input_keeps_names_weights_isolated_nodes_and_undirected_edges():
    original = igraph.Graph(3, [(0, 1)], vertex_attrs={"name": ["c", "b", "a"]}, edge_attrs={"weight": [2]})
    assert read_graph(original).adjacency().toarray().tolist() == [[0, 0, 0], [0, 0, 2], [0, 2, 0]]


def test_tensor_elements_are_integer_ids():
    torch = pytest.importorskip("torch")
    edge_index = torch.tensor([SOURCES, TARGETS])
    cells = [(u, v) for u, v in edge_index.T]
    for data in edge_index, edge_index.T, tuple(edge_index), list(edge_index.T), cells:
        assert get_edge_set(read_graph(data)) == EDGES
    assert get_edge_set(read_graph(edge_index[:, :3])) == {(0, 1), (1, 2), (3, 1)}
    with pytest.raises(InputError, match="0 -> 1 if they are the sources"):
        read_graph(edge_index[:, :2])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_pyg_data_keeps_its_nodes_weights_and_times():
    pyg, torch = pytest.importorskip("torch_geometric"), pytest.importorskip("torch")
    edge_index, weights = torch.tensor([[0, 1], [2, 0]]), torch.tensor([2.0, 3.0], requires_grad=True)
    graph = read_graph(pyg.data.Data(torch.eye(4), edge_index, edge_weight=weights, at=weights + 1), time="at")
    assert (graph.n_nodes, graph.edges().tolist()) == (4, [[0, 2], [1, 0]])
    assert (graph.outgoing.values.tolist(), graph.times.tolist()) == ([2, 3], [3, 4])
    assert get_edge_set(read_graph(pyg.data.Data(edge_index=pyg.EdgeIndex(edge_index)))) == {(0, 2), (1, 0)}
    with pytest.raises(InputError, match="no edge type has an edge"):
        read_graph(pyg.data.HeteroData())


def test_non_square_sparse_matrix_is_bipartite():
    graph = read_graph(sp.csr_array([[2, 0, 0], [0, 0, 3]]))
    assert (graph.bipartite, graph.ids.tolist(), get_edge_set(graph)) == (True, [0, 1, 0, 1, 2], {(0, 0), (1, 2)})
    assert read_graph(sp.eye_array(3), bipartite=True).n_edges == 3


def test_networkx_edges_keep_their_weights():
    assert read_graph(nx.DiGraph([(1, 2, {"weight": 3})]).edges(data=True)).outgoing.values.tolist() == [3]


def test_networkx_node_objects_convert_to_strings():
    assert get_edge_set(read_graph(nx.DiGraph([((0, 0), frozenset([1]))]))) == {("(0, 0)", "frozenset({1})")}


class Unknown:
    def __iter__(self):
        raise AssertionError("iterated")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (Unknown(), "this Unknown"),
        ({"a": ["b", "c"], "b": ["c", "a"]}, "this dict"),
        (Counter([(1, 2)]), "this Counter"),
        ([{1, 2}], "pairs of ids"),
        (np.array([[5, 1, 2], [6, 2, 0]]), "5 -> 6 if they are the sources.* 5 -> 1 if each is an edge"),
        (np.array([[0, 1, 1], [0, 0, 1], [1, 0, 0]]), "adjacency matrix"),
        (([1, 2, 3], [1, 2]), "same length"),
        (pd.DataFrame({"from": ["a", "b"], "to": [["b", "c"], ["c"]]}), "lists of ids"),
        (pd.DataFrame({"from": [1, 2], "to": [np.array([2, 3]), np.array([4])]}), "row of its own"),
        (pd.DataFrame({"from": [1, 2], "to": [(2, 3), (1, 3, 4)]}), "lists of ids"),
        (igraph.Graph(2, vertex_attrs={"name": ["a", "a"]}), "share a name"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_unsupported_or_ambiguous_object_is_rejected(data, message):
    with pytest.raises(InputError, match=message) as error:
        read_graph(data)
    assert "weight=False" not in str(error.value)


def test_index_ids_keeps_colliding_text_ids_distinct():
    names = [f"n{number}" for number in np.random.default_rng(0).integers(0, 5000, 20_000)]
    id_map, columns = index_ids([pl.Series(sorted(names)), pl.Series(names)])
    assert id_map.values.tolist() == sorted(set(names))
    assert [id_map.values[rows].tolist() for rows in columns] == [sorted(names), names]


CALLS = pd.DataFrame({"to": list("yyzx"), "from": list("xxyz"), "weight": [1, 2, 4, 5], "time": [6, 7, 8, 9]})


@pytest.mark.parametrize(
    "create_input",
    [
        lambda: CALLS.groupby(["to", "from"]).agg({"weight": "sum", "time": "min"}),
        lambda: CALLS.groupby(["from", "to"])["weight"].sum(),
        lambda: CALLS.groupby(["from", "to"])["weight"].sum().rename(None).rename_axis([None, None]),
        lambda: CALLS.set_index("from"),
        lambda: CALLS.set_index("from", drop=False),
        lambda: CALLS.rename(columns={"from": "payer", "to": "payee"}).set_index("payer"),
        lambda: CALLS.set_axis(pd.MultiIndex.from_product([[0, 1], [0, 1]])),
        lambda: pd.MultiIndex.from_frame(CALLS),
    ],
)
def test_pandas_index_levels_are_columns(create_input):
    graph = read_graph(create_input())
    assert graph.edges().tolist() == [["x", "y"], ["y", "z"], ["z", "x"]]
    assert graph.outgoing.values.tolist() == [3, 4, 5]


def test_pandas_index_does_not_shift_column_indices():
    graph = read_graph(CALLS.set_index("time"), source=2, target=1)
    assert (graph.edges()[0].tolist(), graph.times.tolist()) == (["x", "y"], [6, 8, 9])


def test_edge_index_values_are_row_indices():
    torch = pytest.importorskip("torch")
    edge_index = torch.tensor([[1, 1, 3], [3, 5, 5]])
    assert read_graph(edge_index).ids.tolist() == list(range(6))
    assert read_graph(edge_index, bipartite=True).ids.tolist() == [*range(4), *range(6)]
    assert read_graph(edge_index.T).ids.tolist() == [1, 3, 5]
    with pytest.raises(ArcvecError, match="ids and not row indices"):
        read_graph(edge_index * 10**15)
