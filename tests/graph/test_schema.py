"""Node types and relations are declared, and derived graphs and model files keep them."""

import pickle

import numpy as np
import pytest
from hypothesis import given, strategies as st

import arcvec
from arcvec import Graph
from arcvec.graph.events import EdgeEvents
from arcvec.graph.merging import merge_events
from arcvec.graph.nodes import Nodes
from arcvec.graph.schema import Relation, Schema
from arcvec.model.model import Model

NODE_COUNT = 6
SCHEMA = Schema(relations=(Relation("view"), Relation("cart"), Relation("buy")))
ROW = st.integers(0, NODE_COUNT - 1)
EVENTS = st.lists(
    st.tuples(ROW, ROW, st.integers(0, 3), st.integers(0, 2)).filter(lambda event: event[0] != event[1]), min_size=1
)


def make_events(rows):
    """`rows` holds (source, target, time, relation)."""
    sources, targets, times, relations = np.array(rows, np.int32).T
    return EdgeEvents(sources, targets, None, times.astype(float), relations.astype(np.int16))


def make_graph(rows):
    return Graph.from_events(Nodes(np.arange(NODE_COUNT)), make_events(rows), schema=SCHEMA)


def list_rows(events):
    return list(zip(events.sources, events.targets, events.times, events.relations, strict=True))


@pytest.mark.parametrize(
    ("graph", "sources", "targets"),
    [
        (Graph.from_edges([1, 2], [2, 3]), [0, 1, 2], [0, 1, 2]),
        (Graph.from_edges([1, 3], [2, 2], nodes=[4]), [0, 2, 3], [1]),
        (Graph.from_edges([1, 2], [2, 2], bipartite=True, target_nodes=[5]), [0, 1], [2, 3]),
    ],
    ids=["plain", "one id space", "two id spaces"],
)
def test_domain_gives_rows_of_each_side(graph, sources, targets):
    assert len(graph.schema.node_types) == 1 + (sources != targets)
    for derived in graph, graph.filter_edges(np.arange(graph.n_edges) == 1):
        assert (derived.domain.source_rows.tolist(), derived.domain.target_rows.tolist()) == (sources, targets)
    assert graph.reversed().domain.source_rows.tolist() == targets


def test_one_edge_between_targets_makes_graph_one_sided():
    sources = np.arange(5000)
    assert Graph.from_edges(sources, sources + 5000).is_two_sided
    assert not Graph.from_edges([*sources, 5001], [*(sources + 5000), 5002]).is_two_sided


def test_schema_rejects_relation_with_undeclared_node_type():
    with pytest.raises(ValueError, match="1 node types"):
        Schema(relations=(Relation(endpoint_types=((0, 1),)),))


@given(EVENTS, EVENTS)
def test_derived_graphs_keep_event_relations(first, second):
    graph = make_graph(first)
    assert list_rows(graph.to_events()) == sorted(first)
    assert list_rows(graph.before(2).to_events()) == sorted(row for row in first if row[2] < 2)
    assert list_rows(graph.reversed().to_events()) == sorted((v, u, *rest) for u, v, *rest in first)
    permuted = graph.permute_nodes(np.arange(NODE_COUNT, dtype=np.int32)[::-1])
    assert list_rows(permuted.to_events()) == sorted((5 - u, 5 - v, *rest) for u, v, *rest in first)
    assert list_rows(merge_events(graph, make_events(second)).to_events()) == sorted(first + second)


def test_events_without_times_keep_their_relations():
    events = make_events([(0, 1, 5, 2), (0, 1, 6, 0)])._replace(times=None)
    graph = Graph.from_events(Nodes(np.arange(2)), events, schema=SCHEMA)
    assert (graph.n_edges, graph.to_events().relations.tolist()) == (1, [0, 2])


@given(EVENTS)
def test_to_sequences_orders_events_by_source_and_time(rows):
    offsets, events = make_graph(rows).to_sequences()
    for source in range(NODE_COUNT):
        expected = sorted((row for row in rows if row[0] == source), key=lambda row: (row[2], row[1], row[3]))
        assert list_rows(events)[offsets[source] : offsets[source + 1]] == expected


def test_model_file_stores_relations(tmp_path):
    rows = [(0, 1, 1, 2), (0, 1, 2, 0), (1, 2, 3, 1)]
    vectors = np.ones((NODE_COUNT, 2), np.float32)
    arcvec.Embedding(Model.from_vectors(make_graph(rows), vectors, vectors)).save(tmp_path / "model")
    loaded = arcvec.load(tmp_path / "model").graph
    assert (loaded.schema, list_rows(loaded.to_events())) == (SCHEMA, rows)


def test_pickled_model_keeps_saved_attribute_index(request):
    embedding = arcvec.load(request.config.rootpath / "tests" / "fixtures" / "format-2-attributes.arcvec")
    indexes = [model.graph.nodes.attribute_state.index for model in (embedding, pickle.loads(pickle.dumps(embedding)))]
    assert indexes[0].tokenizer == indexes[1].tokenizer == 0
