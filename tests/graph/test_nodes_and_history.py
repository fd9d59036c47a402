from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, strategies as st

import arcvec
from arcvec import Graph

ROWS = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(1, 4), st.integers(0, 6)), min_size=1)


def build_graph(rows, bipartite=False):
    graph = Graph.from_edges(*map(np.array, zip(*rows, strict=True)), bipartite=bipartite)
    ids = graph.nodes.ids
    names = np.array([f"node {node}" for node in ids], object)
    graph.nodes = replace(graph.nodes, names=names, attributes={"twice": 2.0 * ids})
    return graph


def list_events(graph):
    sources, targets, weights, times, _ = graph.to_events()
    weights = np.ones(len(times)) if weights is None else weights
    return sorted(zip(graph.ids[sources], graph.ids[targets], weights, times, strict=True))


def assert_node_data_is_aligned(graph):
    assert graph.nodes.names.tolist() == [f"node {node}" for node in graph.ids]
    assert graph.nodes.attributes["twice"].tolist() == (2 * graph.ids).tolist()
    for side, endpoints in zip(("source", "target"), graph.to_events(), strict=False):
        assert graph.nodes.get_rows(graph.ids[endpoints], side).tolist() == endpoints.tolist()


@given(ROWS, st.booleans(), st.randoms())
def test_permute_nodes_and_reversed_keep_events_and_node_data(rows, bipartite, random):
    graph, expected = build_graph(rows, bipartite), sorted(row for row in rows if bipartite or row[0] != row[1])
    permuted = graph.permute_nodes(np.array(random.sample(range(graph.n_nodes), graph.n_nodes)))
    assert list_events(graph) == list_events(permuted) == expected
    assert list_events(graph.reversed()) == sorted((v, u, weight, time) for u, v, weight, time in expected)
    for derived in permuted, graph.reversed():
        assert_node_data_is_aligned(derived)


@given(ROWS, st.integers(0, 7))
def test_before_keeps_only_earlier_events(rows, timestamp):
    graph, expected = build_graph(rows), np.zeros((6, 6))
    earlier_rows = sorted(row for row in rows if row[3] < timestamp and row[0] != row[1])
    for u, v, weight, _ in earlier_rows:
        expected[u, v] += weight
    assert list_events(graph.before(timestamp)) == earlier_rows
    assert (graph.before(timestamp).adjacency().toarray() == expected[np.ix_(graph.ids, graph.ids)]).all()
    assert_node_data_is_aligned(graph.before(timestamp))


def test_plain_edge_list_has_no_history_separate_ids_names_or_attributes():
    graph = arcvec.read_graph([(1, 2), (1, 2)])
    assert (graph.history, graph.nodes.names, graph.nodes.attributes) == (None, None, {})
    assert not graph.nodes.has_separate_ids


def test_bipartite_sides_have_separate_id_dtypes():
    nodes = Graph.from_edges(["ann", "7"], [7, 8], bipartite=True).nodes
    assert nodes.ids.tolist() == ["7", "ann", 7, 8]
    assert nodes.get_ids(nodes.get_rows([8, 7], "target"), "target").dtype == np.int64
    assert nodes.get_rows(["ann", 8]).tolist() == [1, 3]
    with pytest.raises(arcvec.InputError, match="both a source and a target: pass side='source'"):
        nodes.get_rows(7)
    with pytest.raises(arcvec.UnknownNodeError, match="no source '8'"):
        nodes.get_rows(8, "source")


def test_mutating_returned_arrays_does_not_change_graph():
    graph = Graph.from_edges([1, 1, 2], [2, 3, 3], [1, 2, 3], [7, 8, 9])
    expected, matrix = list_events(graph), graph.adjacency()
    matrix *= 10
    matrix.data[0] = 0
    matrix.eliminate_zeros()
    for array in graph.ids, graph.times, graph.edges(), graph.mutual, *graph.to_events():
        if array is not None and array.flags.writeable:
            array[:] = 0
    assert list_events(graph) == expected
    assert graph.adjacency().toarray().tolist() == [[0, 1, 2], [0, 0, 3], [0, 0, 0]]


def test_id_suggestions_compare_few_candidates_and_skip_integer_ids(monkeypatch):
    import difflib

    urls = [f"https://example.org/pages/{number:05}/index.html" for number in range(40_000)]
    nodes, compared, match = Graph.from_edges(urls[1:], urls[:-1]).nodes, [], difflib.get_close_matches
    monkeypatch.setattr(difflib, "get_close_matches", lambda text, ids: compared.extend(ids) or match(text, ids))
    with pytest.raises(arcvec.UnknownNodeError, match=f"did you mean '{urls[123]}'"):
        nodes.get_rows(urls[123][:-1])
    assert len(compared) < 1000
    with pytest.raises(arcvec.UnknownNodeError, match=r"no node '3'$"):
        Graph.from_edges([1], [2]).nodes.get_rows(3)
