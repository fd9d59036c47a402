import numpy as np
import pytest
from reference import get_edge_set
from scipy.sparse.csgraph import connected_components

import arcvec
from arcvec.evaluation import Split, communities, forest_fire, split


@pytest.fixture(params=[False, True], ids=["directed", "symmetric"])
def graph(request, community_graph):
    times = np.random.default_rng(0).integers(1000, size=community_graph.n_edges)
    return arcvec.Graph.from_edges(*community_graph.edges().T, times=times, undirected=request.param)


def get_id_pairs(edge_split, rows):
    return set(map(tuple, edge_split.train.ids[rows].tolist()))


@pytest.mark.parametrize("by", ["random", "time", "node"])
def test_split_keeps_test_edges_out_of_training_graph(graph, by):
    edge_split = split(graph, by)
    train, test = get_edge_set(edge_split.train), get_id_pairs(edge_split, edge_split.test)
    assert not train & test
    assert train | test <= get_edge_set(graph)
    assert len(train) + len(test) + edge_split.unpredictable == graph.n_edges
    assert len(edge_split.negatives) == len(test)
    assert not get_id_pairs(edge_split, edge_split.negatives) & get_edge_set(graph)
    assert edge_split.train.symmetric == graph.symmetric
    assert get_id_pairs(edge_split, split(graph, by).test) == test


def test_random_split_holds_out_a_tenth_and_preserves_components(graph):
    edge_split = split(graph, "random")
    assert abs(len(edge_split.test) - graph.n_edges / 10) < 2
    assert connected_components(edge_split.train.adjacency())[0] == connected_components(graph.adjacency())[0]


def test_time_split_holds_out_only_later_edges(graph):
    edge_split, times = split(graph, "time"), graph.outgoing._replace(values=graph.times + 1).to_scipy()
    assert times[*edge_split.test.T].min() - 1 > edge_split.train.times.max()


@pytest.mark.parametrize("reveal", [None, 0.5])
def test_time_split_excludes_repeated_events_after_cutoff(community_graph, reveal):
    rng = np.random.default_rng(0)
    edges = np.repeat(community_graph.edges(), 3, axis=0)
    times = rng.random(len(edges)) + (edges[:, 0] < 20) * 0.6  # sources 0 to 19 first appear at later times
    graph = arcvec.Graph.from_edges(*edges.T, np.full(len(edges), 2), times)
    edge_split = split(graph, reveal=reveal)
    cutoff = np.quantile(graph.times, 0.9, method="higher")
    events, earlier_events = edge_split.train.to_events(), graph.before(cutoff).to_events()
    is_late = events.times >= cutoff
    assert edge_split.by == "time"
    assert all(map(np.array_equal, events.take(~is_late), earlier_events))
    assert is_late.any() == bool(reveal)
    assert np.count_nonzero(is_late) == np.count_nonzero(edge_split.train.times >= cutoff)  # first events only
    assert edge_split.train.adjacency().sum() == 2 * len(events.times)


@pytest.fixture(scope="module")
def citation_graph():
    edges = forest_fire(1000).edges()
    return arcvec.Graph.from_edges(*edges.T, times=edges[:, 0])


def test_time_split_reveals_most_edges_of_new_sources_by_default(citation_graph):
    edge_split = split(citation_graph)
    assert edge_split.test[:, 0].min() > 800
    assert len(edge_split.test) == pytest.approx(0.02 * citation_graph.n_edges, rel=0.25)


def test_time_split_without_test_edges_raises_only_if_explicitly_requested(citation_graph, caplog):
    with pytest.raises(arcvec.InputError, match=r"reveal=0\.8"):
        split(citation_graph, "time", reveal=0)
    assert np.array_equal(split(citation_graph, reveal=0).test, split(citation_graph, "random").test)
    assert "the split is random" in caplog.text


@pytest.mark.parametrize("by", [None, "time"])
def test_split_falls_back_to_random_if_all_times_are_equal(community_graph, by, caplog):
    edge_split = split(
        arcvec.Graph.from_edges(*community_graph.edges().T, times=np.full(community_graph.n_edges, 2020)), by
    )
    assert (edge_split.by, len(edge_split.test)) == ("random", community_graph.n_edges // 10)
    assert "same time" in caplog.text


def test_node_split_holds_out_a_fifth_of_each_sampled_source(community_graph):
    sources, counts = np.unique(split(community_graph, "node", nodes=100).test[:, 0], return_counts=True)
    assert len(sources) == 100
    assert (counts == community_graph.outgoing.get_row_lengths()[sources] // 5).mean() > 0.9


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([(1, 2), (2, 3)], "too small"),
        ([(i, i + 1) for i in range(500)], "too sparse"),
        (np.argwhere(np.ones((30, 30))), "too dense"),
    ],
)
def test_split_reports_why_graph_cannot_be_split(edges, message):
    with pytest.raises(arcvec.InputError, match=message):
        split(edges)


def test_split_of_rejects_test_edges_in_training_graph(community_graph):
    with pytest.raises(arcvec.InputError, match="in the training graph"):
        Split.of(community_graph, community_graph.edges()[:9])


@pytest.mark.parametrize("generate", [forest_fire, communities])
def test_generators_are_deterministic_heavy_tailed_and_of_requested_size(generate):
    graph = generate(10_000, 145_000)
    assert (graph.n_nodes, graph.n_edges) == (10_000, pytest.approx(145_000, rel=0.03))
    assert graph.incoming.get_row_lengths().max() > 30 * np.median(graph.incoming.get_row_lengths())
    assert (
        get_edge_set(generate(300, seed=1))
        == get_edge_set(generate(300, seed=1))
        != get_edge_set(generate(300, seed=2))
    )
    assert generate(2, 1).n_nodes == 2
