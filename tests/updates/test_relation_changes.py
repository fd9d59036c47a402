"""The change of a graph with relations or node types in an update, before any training."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, strategies as st

import arcvec
from arcvec import Graph, InputError, SettingError, read_graph
from arcvec.graph.block_list import update_block_list
from arcvec.graph.delta import apply_additions
from arcvec.io.nodes.reader import NodeTables
from arcvec.io.options import ReadOptions
from arcvec.updates.changes import UpdateRequest, read_changes

LOG = {"user": [1, 1, 2, 2], "item": [1, 1, 1, 2], "relation": ["view", "buy", "buy", "view"]}
LOG_TRIPLES = {(1, "view", 1), (1, "buy", 1), (2, "buy", 1), (2, "view", 2)}
GROUPS = {("user", "buys", "item"): [(1, 1), (2, 1), (2, 2)], ("item", "in", "shop"): [(1, 1), (2, 1)]}


def fit_model(data, **options):
    return arcvec.HOPE(2).fit(read_graph(data, **options)).embedding_.model


def apply_request(model, *arguments, **options):
    """Return the model with the changed graph and block list, and the delta."""
    model, delta = read_changes(model, UpdateRequest(*arguments, **options))
    blocked = update_block_list(model.blocked, delta, model.update_log.latest_time)
    return replace(model, graph=delta.graph, blocked=blocked), delta


def list_events(graph):
    events, ids = graph.to_events(), graph.ids.tolist()
    relations = np.zeros(len(events.sources), int) if events.relations is None else events.relations
    return [(ids[u], graph.relations[r], ids[v]) for u, v, r in zip(*events[:2], relations, strict=True)]


def create_log(*triples):
    return dict(zip(("user", "relation", "item"), map(list, zip(*triples, strict=True)), strict=True))


ROWS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.sampled_from("abc"), st.integers(1, 3)), min_size=1)


@given(ROWS, ROWS, st.booleans(), st.booleans())
def test_additions_equal_reading_all_rows(first, second, is_timed, is_weighted):
    def build_graph(rows):
        sources, targets, relations, values = zip(*rows, strict=True)
        weights, times = (np.add(values, 1) if flag else None for flag in (is_weighted, is_timed))
        return Graph.from_edges(sources, targets, weights, times, relations=relations, bipartite=True)

    old, expected = build_graph(first), build_graph(first + second)
    delta = apply_additions(old, build_graph(second))
    assert delta.graph.relations[: len(old.relations)] == old.relations
    assert sorted(list_events(delta.graph)) == sorted(list_events(expected))
    assert (delta.graph.adjacency() != expected.adjacency()).nnz == 0
    changed = {row[:2] for row in second if is_weighted or row[:3] not in {row[:3] for row in first}}
    assert len(delta.changed_edges.sources) == len(changed)


@pytest.mark.parametrize(("predict", "role"), [(None, "predicted"), ("buy", "context")])
def test_new_relation_is_appended(predict, role):
    model, _ = apply_request(fit_model(LOG, predict=predict), create_log((1, "add", 1), (3, "negative", 2)))
    assert model.graph.relations == ("buy", "view", "add", "negative")
    assert [relation.role for relation in model.graph.schema.relations[2:]] == [role, "negative"]
    assert set(list_events(model.graph)) == LOG_TRIPLES | {(1, "add", 1), (3, "negative", 2)}


def test_role_options_apply_only_to_new_relations():
    model, new = fit_model(LOG, predict="buy"), create_log((1, "return", 1))
    updated, _ = apply_request(model, new, options=ReadOptions(predict="buy", negative="return"))
    assert updated.graph.schema.relations[2].role == "negative"
    with pytest.raises(SettingError, match="cannot change the role"):
        apply_request(model, new, options=ReadOptions(negative="view"))


def test_bare_pairs_need_one_predicted_relation():
    model, _ = apply_request(fit_model(LOG, predict="view"), [(3, 1)])
    assert set(list_events(model.graph)) == LOG_TRIPLES | {(3, "view", 1)}
    with pytest.raises(InputError, match="predicts several relations"):
        apply_request(fit_model(LOG), [(3, 1)])


@pytest.mark.parametrize("row", [(3, 1, "buy"), (3, "buy", 1)])
def test_unnamed_relation_column_is_found_by_its_values(row):
    assert (3, "buy", 1) in list_events(apply_request(fit_model(LOG), [row])[0].graph)


def test_relation_named_link_is_not_taken_for_bare_pairs():
    model, _ = apply_request(fit_model(LOG), create_log((3, "link", 1)))
    assert (3, "link", 1) in list_events(model.graph)


def test_model_without_relations_ignores_them():
    new = create_log((3, "buy", 1)) | {"rating": [1]}
    for data in new, read_graph(LOG):
        model, _ = apply_request(fit_model({"user": [1, 2], "item": [1, 2]}), data)
        assert (model.graph.relations, model.graph.occurrences, model.graph.n_edges) == (("link",), None, 3)


def test_update_uses_threshold_of_model_and_latest_rating():
    model = fit_model({"user": [1, 2], "item": [1, 2], "rating": [9, 10], "time": [5, 5]})
    new = {"user": [1, 2], "item": [1, 2], "rating": [5, 4], "time": [6, 4]}
    updated, _ = apply_request(model, new)
    assert updated.graph.relations == ("positive", "negative")
    assert list_events(updated.graph) == [(1, "negative", 1), (2, "positive", 2)]
    with pytest.raises(InputError, match=r"rating_threshold=5\.5"):
        apply_request(model, read_graph(new))


def test_removal_with_relations_keeps_other_relations():
    model, delta = apply_request(fit_model(LOG), None, create_log((1, "buy", 1), (2, "view", 2), (2, "other", 1)))
    assert set(list_events(model.graph)) == {(1, "view", 1), (2, "buy", 1)}
    assert (len(delta.changed_edges.sources), len(model.blocked.relations)) == (2, 2)
    model, _ = apply_request(fit_model(LOG), None, [(1, 1)])
    assert set(list_events(model.graph)) == {(2, "buy", 1), (2, "view", 2)}


def test_file_is_no_retry_after_its_relation_is_removed(tmp_path):
    (path := tmp_path / "new.csv").write_text("user,item,relation\n2,2,buy\n")
    model, _ = apply_request(fit_model(LOG), path)
    model, _ = apply_request(model, None, path)
    assert set(list_events(model.graph)) == LOG_TRIPLES
    assert (2, "buy", 2) in list_events(apply_request(model, path)[0].graph)


def test_undirected_relation_is_added_and_removed_in_both_directions():
    model = fit_model([("a", "x", "b"), ("b", "y", "c")], undirected=True)
    model, _ = apply_request(model, Graph.from_edges(["a", "b"], ["c", "a"], relations=["x", "y"]), [("b", "x", "a")])
    expected = {("b", "y", "c"), ("a", "x", "c"), ("a", "y", "b")}
    assert set(list_events(model.graph)) == expected | {triple[::-1] for triple in expected}


def test_new_node_type_is_appended_with_its_node_table():
    tables = NodeTables({"brand": {"acme": "Acme"}, "user": {1: "Ann"}})
    model, delta = apply_request(fit_model(GROUPS), {("brand", "makes", "item"): [("acme", 3)]}, tables=tables)
    graph = model.graph
    assert (graph.node_types, graph.relations) == (("item", "shop", "user", "brand"), ("buys", "in", "makes"))
    assert (graph.ids.tolist(), delta.old_to_new_rows.tolist()) == ([1, 2, 3, 1, 1, 2, "acme"], [0, 1, 3, 4, 5])
    assert graph.nodes.get_rows(["Ann", "Acme"], "source").tolist() == [4, 6]
    assert graph.schema.relations[2].endpoint_types == ((3, 0),)


def test_relation_determines_node_types():
    model = fit_model(GROUPS)
    added, _ = apply_request(model, [(2, "in", 2)])
    assert added.graph.nodes.get_id_map((1,)).values.tolist() == [1, 2]
    assert set(list_events(apply_request(added, None, [(2, "in", 2)])[0].graph)) == set(list_events(model.graph))
    with pytest.raises(InputError, match="source_type and target_type"):
        apply_request(model, create_log((1, "likes", 1)))
    with pytest.raises(InputError, match="source_type and target_type"):
        apply_request(model, None, [(1, 1)])


def test_erasure_applies_to_one_node_type():
    with pytest.raises(InputError, match="node_type"):
        apply_request(fit_model(GROUPS), remove_nodes=[1])
    model, _ = apply_request(fit_model(GROUPS), remove_nodes=[1], node_type="shop")
    assert model.graph.nodes.get_type_names(slice(None)).tolist() == ["item", "item", "user", "user"]
    model, _ = apply_request(model, tables=NodeTables({"shop": {1: "Deli"}, "user": {1: "Ann"}}))
    assert (model.graph.n_nodes, model.graph.nodes.names.tolist()) == (4, ["", "", "Ann", ""])
