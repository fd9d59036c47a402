import json
from dataclasses import replace

import numpy as np
import pytest
import reference

import arcvec
from arcvec import Graph
from arcvec.evaluation import communities

METHODS = {"arcvec": arcvec.ArcVec, "eltra": arcvec.ELTRA, "hope": arcvec.HOPE}
GRAPH_OPTIONS = {
    "plain": {},
    "weighted and timed": {"weights": 1 + np.arange(2400) % 3, "times": np.arange(2400) % 50},
    "two-sided": {"bipartite": True},
}


@pytest.fixture(
    scope="module", params=[(method, graph_type) for method in METHODS for graph_type in GRAPH_OPTIONS], ids="-".join
)
def embedding(request):
    method, graph_type = request.param
    edges = communities(300, 3000, seed=2).edges()[:2400]
    return METHODS[method](16).fit(Graph.from_edges(*edges.T, **GRAPH_OPTIONS[graph_type])).embedding_


def get_recommended_ids(embedding, node, **options):
    return {match.id for match in embedding.recommend(node, 999, **options)}


def save_and_load(embedding, tmp_path):
    embedding.save(tmp_path / "model")
    return arcvec.load(tmp_path / "model")


def test_removed_edge_is_not_recommended_until_it_is_added_again(embedding, tmp_path):
    source, target = embedding.graph.edges()[1000].tolist()
    removed = arcvec.update(embedding, remove_edges=[(source, target)])
    assert reference.get_edge_set(removed.graph) == reference.get_edge_set(embedding.graph) - {(source, target)}
    # Adding and removing nodes shifts the row indices of the removed edge.
    later = save_and_load(arcvec.update(removed, [(-1, target)], remove_nodes=[0, 1], side="source"), tmp_path)
    for by in None, "vectors":
        assert target not in get_recommended_ids(later, source, by=by, keep_known=True)
    assert source not in get_recommended_ids(later, target, direction="in", keep_known=True)
    restored = arcvec.update(later, [(source, target)])
    assert restored.model.blocked is None
    assert target in get_recommended_ids(restored, source, keep_known=True)


def test_remove_nodes_preserves_most_other_embeddings(embedding):
    before = embedding.features()
    removed_id = int(embedding.target_ids[5])
    new = arcvec.update(embedding, remove_nodes=removed_id, side="target")
    np.testing.assert_array_equal(embedding.features(), before)
    assert new.target_ids.tolist() == [node for node in embedding.target_ids.tolist() if node != removed_id]
    is_unchanged = (new.target == embedding.target[embedding.target_ids != removed_id]).all(axis=1)
    assert is_unchanged.mean() > 0.6


def test_source_without_remaining_edges_has_a_zero_embedding_and_no_results(embedding):
    edges = embedding.graph.edges()
    is_incident = (edges[:, 0] == 7) | (edges[:, 1] == 7)
    new = arcvec.update(embedding, remove_edges=edges[is_incident])
    assert new.recommend(7) == []
    assert not new.source[new.source_ids == 7][:, new.model.trained_columns].any()


def test_remove_nodes_erases_all_node_data_from_the_model_file(fitted, tmp_path):
    model, hub = fitted.model, fitted.model.basis.targets[0]
    ids = np.array([f"node{node:04}" for node in fitted.ids], object)
    ages = np.random.default_rng(0).random(len(ids))
    nodes = replace(model.graph.nodes, ids=ids, names=ids + " by name", attributes={"age": ages})
    old = arcvec.Embedding(replace(model, graph=Graph(nodes, model.graph.outgoing)))
    old = arcvec.update(old, remove_edges=[(ids[model.graph.incoming.get_row(hub)[0]], ids[hub])])
    byte_patterns = [
        ids[hub].encode(),
        *map(bytes, (ages[[hub]], old.source[hub], old.target[hub], model.basis.vectors[0])),
    ]
    old.save(tmp_path / "model")
    assert all(pattern in (tmp_path / "model").read_bytes() for pattern in byte_patterns)
    new = save_and_load(arcvec.update(old, [(ids[hub], "new-node")], remove_nodes=ids[hub]), tmp_path)
    assert not any(pattern in (tmp_path / "model").read_bytes() for pattern in byte_patterns)
    assert new.model.blocked is None
    assert new.graph.nodes.names[1:].tolist() == np.delete(nodes.names, hub).tolist()
    assert new.ids[new.model.basis.targets].tolist() == ids[model.basis.targets[1:]].tolist()


def test_remove_edges_removes_both_directions_of_an_undirected_edge():
    old = arcvec.HOPE(4).fit(arcvec.read_graph([(1, 2), (2, 3), (3, 4), (4, 1)], undirected=True)).embedding_
    new = arcvec.update(old, remove_edges=Graph.from_edges([1], [2]))
    assert new.graph.symmetric
    assert (get_recommended_ids(new, 1), get_recommended_ids(new, 2)) == ({3}, {4})


def test_removal_skips_unknown_ids_and_rejects_an_empty_graph(caplog):
    old = arcvec.HOPE(4).fit([(1, 2), (2, 3)]).embedding_
    assert arcvec.update(old, remove_edges=[(1, 9)]).graph is old.graph
    assert "remove_edges: skipped 1 pair" in caplog.text
    assert arcvec.update(old, remove_nodes=[1, "ann"]).graph.n_nodes == old.graph.n_nodes - 1
    assert "remove_nodes: skipped 1 unknown id, such as 'ann'" in caplog.text
    with pytest.raises(arcvec.InputError, match="leave no edge"):
        arcvec.update(old, remove_nodes=[2])


def test_cli_remove_nodes_requires_side_for_an_ambiguous_id(cli, tmp_path):
    arcvec.HOPE(2).fit({"user": [1, 1, 2, 2, 3], "item": [1, 2, 2, 3, 3]}).embedding_.save(tmp_path / "model")
    (tmp_path / "nodes.txt").write_text("2.0\n")
    (tmp_path / "edges.csv").write_text("item,user,reason\n2,1,spam\n")
    assert "nothing to do" in cli("update", "model", "-o", "new", status=2).stderr
    arguments = "update", "model", "--remove-nodes", "nodes.txt", "--remove-edges", "edges.csv", "-o", "new"
    assert "--side source or --side target" in cli(*arguments, status=1).stderr
    assert "5 nodes (-1) and 2 edges (-3)" in cli(*arguments, "--side", "source").stderr
    assert arcvec.load(tmp_path / "new").graph.edges().tolist() == [[1, 1], [3, 3]]
    assert json.loads(cli("info", "new", "--json").stdout)["removed_edges"] == 1
