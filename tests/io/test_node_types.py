"""Reading, looking up and writing graphs with named node types."""

import numpy as np
import pytest

import arcvec
from arcvec import InputError, SettingError, read_graph
from arcvec.io.writers.graph import write_edges, write_nodes
from arcvec.ranking.attributes.terms import count_terms

GROUPS = {
    ("user", "buys", "item"): [(1, 1), (1, 10), (2, 2)],
    ("user", "follows", "user"): [(1, 2)],
    ("item", "in", "shop"): [(1, "a"), (2, "2"), (10, "a")],
}
EDGES = {(s, u, r, t, v) for (s, r, t), pairs in GROUPS.items() for u, v in pairs}
CONTENT = "source_type,source,relation,target_type,target\n" + "".join(",".join(map(str, e)) + "\n" for e in EDGES)
NODE_CONTENT = "id,type,name,color\n1,user,Ann,\n1,item,Tea,green\n7,item,Gin,clear\na,shop,Deli,\n"


def get_typed_edges(graph):
    events, types = graph.to_events(), graph.nodes.get_type_names(slice(None))
    relations = np.zeros(len(events.sources), int) if events.relations is None else events.relations
    ids = graph.ids.tolist()
    return {
        (types[u], ids[u], graph.relations[r], types[v], ids[v]) for u, v, r in zip(*events[:2], relations, strict=True)
    }


def get_names(graph):
    labels = zip(graph.nodes.get_type_names(slice(None)), graph.ids.tolist(), graph.nodes.names, strict=True)
    return {(node_type, node): name for node_type, node, name in labels if name}


def test_each_node_type_has_its_own_ids(read_content):
    renamed = CONTENT.replace("source_type", "a").replace("target_type", "b")
    for graph in read_content(CONTENT), read_graph(GROUPS), read_content(renamed, source_type="a", target_type="b"):
        assert (get_typed_edges(graph), graph.node_types) == (EDGES, ("item", "shop", "user"))
        assert (graph.ids.tolist(), graph.bipartite) == ([1, 2, 10, "2", "a", 1, 2], False)
        assert [relation.endpoint_types for relation in graph.schema.relations] == [((2, 0),), ((2, 2),), ((0, 1),)]
    assert read_content(CONTENT, source_type=False).n_nodes == 4
    with pytest.raises(InputError, match="need both"):
        read_content(renamed, source_type="a", source="source", target="target")


def test_column_of_whole_decimals_holds_integer_ids(read_content):
    graph = read_content("source,target,source_type,target_type\n1.0,1,user,item\n1.0,a,item,shop\n")
    assert graph.ids.tolist() == [1, "a", 1]


def test_relations_are_named_after_types_by_default(read_content):
    assert read_content(CONTENT, relation=False).relations == ("item_to_shop", "user_to_item", "user_to_user")


def test_mapping_fills_in_absent_weights_times_and_ratings():
    ratings = {"user": [1, 2], "item": [1, 1], "rating": [1, 5], "time": [30, 20], "weight": [2, 3]}
    graph = read_graph({("user", "rates", "item"): ratings, ("item", "in", "shop"): [(1, 1)]})
    events = graph.to_events()
    assert [graph.relations[index] for index in events.relations] == ["in", "negative", "rates"]
    assert (events.times.tolist(), events.weights.tolist()) == ([20, 30, 20], [1, 2, 3])


def test_hetero_data_keeps_isolated_nodes_and_drops_reverse_copies():
    torch = pytest.importorskip("torch")
    data = pytest.importorskip("torch_geometric.data").HeteroData()
    data["user"].num_nodes = 3
    data["user", "buys", "item"].edge_index = torch.tensor([[0, 1], [0, 3]])
    data["item", "rev_buys", "user"].edge_index = torch.tensor([[3, 0], [1, 0]])
    graph = read_graph(data)
    assert get_typed_edges(graph) == {("user", 0, "buys", "item", 0), ("user", 1, "buys", "item", 3)}
    assert graph.n_nodes == 7


def test_lookup_needs_type_only_for_shared_id():
    nodes = read_graph(GROUPS).nodes
    assert nodes.find_rows([10, "a", 99]).tolist() == [2, 4, -1]
    assert nodes.get_rows([1, 2], nodes.find_type("user")).tolist() == [5, 6]
    assert nodes.find_rows([1, "a"], (0, 1)).tolist() == [0, 4]
    assert nodes.find_rows("a", "source").tolist() == [-1]
    with pytest.raises(InputError, match="node_type='item' or node_type='user'"):
        nodes.find_rows(1, "source")
    with pytest.raises(arcvec.UnknownNodeError, match="no user '10'"):
        nodes.get_rows(10, (2,))
    with pytest.raises(SettingError, match="expected one of 'item'"):
        nodes.find_type("Item")
    assert nodes.get_ids(np.array([0, 5]), "source").dtype == np.int64
    assert nodes.get_ids(np.array([0, 4]), "target").tolist() == ["1", "a"]


def test_reversed_graph_reverses_endpoint_types():
    graph = read_graph(GROUPS).reversed()
    assert get_typed_edges(graph) == {(t, v, r, s, u) for s, u, r, t, v in EDGES}
    assert graph.nodes.find_rows("a", "source").tolist() == [4]


def test_node_table_is_split_by_type(write_file):
    tables = {"user": {1: "Ann"}, "item": {"id": [1, 7], "name": ["Tea", "Gin"]}, "shop": {"a": "Deli"}}
    for table in write_file(NODE_CONTENT), tables:
        graph = read_graph(GROUPS, nodes=table)
        assert get_names(graph) == {("user", 1): "Ann", ("item", 1): "Tea", ("item", 7): "Gin", ("shop", "a"): "Deli"}
        assert get_typed_edges(graph) == EDGES
    with pytest.raises(InputError, match="line 2: no edge has the node type 'User'"):
        read_graph(GROUPS, nodes=write_file(NODE_CONTENT.replace("user", "User")))
    with pytest.raises(InputError, match="column named node_type"):
        read_graph(GROUPS, nodes={1: "Ann"})


def test_node_types_share_no_attribute_term():
    graph = read_graph(
        {(f"t{i}", "to", f"t{i + 1}"): [(1, 1)] for i in range(5)}, nodes={f"t{i}": {1: "tea"} for i in range(6)}
    )
    hashes = count_terms(graph.nodes, None).columns
    assert len(set(hashes)) == len(hashes) >= 6
    assert hashes.min() >= 0


@pytest.mark.parametrize("name", ["edges.tsv", "edges.parquet"])
def test_written_files_and_saved_model_keep_types(tmp_path, write_file, name):
    graph = read_graph(GROUPS, nodes=write_file(NODE_CONTENT))
    write_edges(graph, tmp_path / name)
    write_nodes(graph.nodes, "source", tmp_path / "nodes.parquet")
    assert read_graph(tmp_path / name).ids.tolist() == graph.ids.tolist()
    arcvec.HOPE(2).fit(graph).embedding_.save(tmp_path / "model")
    for restored in (
        read_graph(tmp_path / name, nodes=tmp_path / "nodes.parquet"),
        arcvec.load(tmp_path / "model").graph,
    ):
        assert (get_typed_edges(restored), get_names(restored)) == (EDGES, get_names(graph))
        assert (restored.schema, restored.nodes.attributes.keys()) == (graph.schema, graph.nodes.attributes.keys())


def test_embedding_outputs_identify_node_types():
    estimator = arcvec.HOPE(2).fit(graph := read_graph(GROUPS))
    embedding = estimator.embedding_
    assert (embedding.source_ids.tolist(), len(embedding.source)) == ([1, 2, 10, 1, 2], 5)
    assert embedding.to_frame()["node_type"].to_list() == ["item"] * 3 + ["shop"] * 2 + ["user"] * 2
    assert np.array_equal(embedding.features([1, 2], node_type="user"), estimator.transform(graph)[5:])
    assert [result.id for result in embedding.search("2")] == [2, "2", 2]
