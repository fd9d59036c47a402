"""`apply_additions` and `apply_removals` give the same graph as a rebuild from the resulting rows."""

import numpy as np
from hypothesis import assume, given, settings, strategies as st

from arcvec import Graph
from arcvec.graph.delta import apply_additions
from arcvec.graph.events import EdgeEvents
from arcvec.graph.removal import apply_removals
from arcvec.model.arrays import serialize_graph

ROWS = st.lists(
    st.tuples(st.integers(0, 11), st.integers(0, 11), st.integers(1, 3), st.integers(0, 5)), min_size=1, max_size=30
)


def build_graph(rows, weighted, timed, bipartite):
    sources, targets, weights, times = zip(*rows, strict=True)
    weights = [2 * weight for weight in weights]
    return Graph.from_edges(
        sources, targets, weights if weighted else None, times if timed else None, bipartite=bipartite
    )


def assert_graphs_equal(graph, expected):
    actual_arrays, expected_arrays = serialize_graph(graph), serialize_graph(expected)
    assert actual_arrays.keys() == expected_arrays.keys()
    for name, array in expected_arrays.items():
        np.testing.assert_array_equal(actual_arrays[name], array, strict=True, err_msg=name)


@settings(max_examples=150)
@given(ROWS, ROWS, st.tuples(st.booleans(), st.booleans(), st.booleans()), st.booleans())
def test_apply_additions_equals_rebuild_from_all_rows(first, second, flags, has_text_id):
    second = [*second, ("ann", 3, 1, 0)] if has_text_id else second
    old, new = build_graph(first, *flags), build_graph(second, *flags)
    assume(not old.symmetric)
    delta = apply_additions(old, new)
    assert_graphs_equal(delta.graph, build_graph(first + second, *flags))
    assert list(map(str, delta.graph.ids[delta.old_to_new_rows])) == list(map(str, old.ids))
    assert len(delta.changed_edges.sources) == (new.n_edges if flags[0] else delta.graph.n_edges - old.n_edges)


def test_repeated_unweighted_edge_has_total_weight_one_after_weighted_addition():
    old = Graph.from_edges([1, 1, 2, 2], [2, 2, 3, 3], times=[1, 2, 3, 4])
    graph = apply_additions(old, Graph.from_edges([1], [2], [5], [9])).graph
    assert graph.outgoing.values.tolist() == graph.incoming.values.tolist() == [6, 1]
    assert graph.history.weights.tolist() == [0.5, 0.5, 5, 0.5, 0.5]


@given(ROWS, st.booleans(), st.booleans())
def test_apply_removals_equals_rebuild_from_remaining_rows(rows, weighted, timed):
    rows = [*rows, (0, 1, 1, 1), (2, 3, 1, 1), (20, 21, 1, 1)]
    graph = build_graph(rows, weighted, timed, False)
    pair = EdgeEvents(*graph.nodes.get_pair_rows([0], [1]))
    delta = apply_removals(apply_additions(graph, None), pair, graph.nodes.get_rows([2]))
    # A self-loop keeps a node whose edges were all removed.
    self_loops = [(node, node, 1, 0) for node in graph.ids.tolist() if node != 2]
    remaining_rows = [row for row in rows if row[:2] != (0, 1) and 2 not in row[:2]]
    assert_graphs_equal(delta.graph, build_graph(remaining_rows + self_loops, weighted, timed, False))
    assert len(delta.changed_edges.sources) == graph.n_edges - delta.graph.n_edges
