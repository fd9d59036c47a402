import networkx as nx
import numpy as np
import pytest
import reference

import arcvec
from arcvec import evaluation
from arcvec.evaluation import baselines
from arcvec.evaluation.baselines import build_baselines
from arcvec.evaluation.heuristics import Heuristic
from arcvec.proximity.series_evaluator import SeriesEvaluator


def generate_skewed_graph(weighted=False, bipartite=False, time_unit=1):
    """Generate timestamped edges with hubs, nodes of low or zero degree, and duplicates."""
    rng = np.random.default_rng(0)
    sources, targets = (200 * rng.random((2, 1500)) ** 3).astype(int)
    times = 5 + time_unit * rng.integers(40, size=1500)
    weights = rng.uniform(0.1, 9, 1500) if weighted else None
    return arcvec.Graph.from_edges(sources, targets, weights, times, bipartite=bipartite)


def score_all_pairs(graph):
    all_rows = np.arange(graph.n_nodes, dtype=np.int32)
    return {name: scorer.score_all(all_rows) for name, scorer in build_baselines(graph).items()}


def test_common_neighbor_baselines_match_formulas():
    adjacency = reference.generate_matrix(30, 0.15)
    scores, undirected, pairs = (
        score_all_pairs(reference.graph_from_matrix(adjacency)),
        np.maximum(adjacency, adjacency.T),
        np.triu_indices(30, 1),
    )
    adamic_adar = [score for *_, score in nx.adamic_adar_index(nx.Graph(adjacency), np.column_stack(pairs).tolist())]
    np.testing.assert_allclose(scores["Adamic-Adar, undirected"][pairs], adamic_adar, rtol=1e-5)
    np.testing.assert_allclose(scores["common neighbours, directed"], adjacency @ adjacency)
    np.testing.assert_allclose(scores["common neighbours, undirected"], undirected @ undirected)
    assert scores["link back"][adjacency.T > 0].min() > scores["link back"][adjacency.T == 0].max()


def test_item_baselines_match_formulas():
    graph = generate_skewed_graph(weighted=True, bipartite=True)
    block = np.ix_(graph.domain.source_mask, graph.domain.target_mask)
    scores, interactions = score_all_pairs(graph), graph.adjacency().toarray()[block] > 0
    user_degrees, item_degrees, off_diagonal = (
        interactions.sum(axis=1)[:, None],
        interactions.sum(axis=0),
        1 - np.eye(interactions.shape[1]),
    )
    cosines = (interactions / item_degrees**0.5).T @ (interactions / item_degrees**0.5)
    walks = (interactions / item_degrees).T @ (interactions / user_degrees) / item_degrees**baselines.RP3_BETA
    np.testing.assert_allclose(scores["item-kNN"][block], interactions @ (cosines * off_diagonal), rtol=1e-4)
    np.testing.assert_allclose(scores["RP3beta"][block], interactions @ (walks * off_diagonal), rtol=1e-4)


@pytest.mark.parametrize("time_unit", [1, 86_400])
def test_trending_decays_by_fraction_of_later_events_in_any_time_unit(time_unit):
    graph = generate_skewed_graph(time_unit=time_unit)
    events, scores = graph.to_events(), score_all_pairs(graph)
    ages = (events.times[:, None] < events.times).mean(axis=1)
    trend = np.bincount(events.targets, 0.5 ** (ages / baselines.HALF_LIFE), graph.n_nodes)
    np.testing.assert_allclose(scores["trending"][0], trend, rtol=1e-5)
    np.testing.assert_allclose(scores["Adamic-Adar x trending"], scores["Adamic-Adar, undirected"] * trend, rtol=1e-5)


def test_build_baselines_omits_trending_if_all_times_are_equal():
    assert "trending" not in build_baselines(generate_skewed_graph(time_unit=0))


@pytest.mark.parametrize("new_only", [False, True])
@pytest.mark.parametrize("graph_options", [{}, {"weighted": True}, {"bipartite": True}], ids=str)
def test_get_top_k_returns_highest_scoring_candidates(graph_options, new_only):
    graph = generate_skewed_graph(**graph_options)
    excluded = graph.adjacency().toarray() + np.eye(graph.n_nodes) > 0
    excluded |= excluded.T & new_only
    if graph.bipartite:
        excluded |= ~graph.domain.target_mask
    sources = graph.nodes.get_side_rows("source")
    for name, scorer in build_baselines(graph).items():
        top_k, scores = (
            scorer.get_top_k(sources, 100, new_only, 0),
            np.where(excluded[sources], -1, scorer.score_all(sources)),
        )
        for index, row in enumerate(scores):
            expected = np.sort(row[row >= 0])[::-1][:100]
            assert len(set(top_k.get_row(index))) == len(expected), name
            np.testing.assert_allclose(row[top_k.get_row(index)], expected, rtol=2e-4, err_msg=name)


@pytest.fixture(scope="module")
def star_baselines():
    leaves = np.arange(1, 100_001, dtype=np.int32)
    return build_baselines(arcvec.Graph.from_edges(np.zeros_like(leaves), leaves, undirected=True))


def test_get_top_k_breaks_ties_independently_of_id_order(star_baselines):
    for name, scorer in star_baselines.items():
        assert 35_000 < scorer.get_top_k(np.array([1], np.int32), 100, False, 0).columns.mean() < 65_000, name


def test_score_rows_scores_hub_neighbors_without_walk_per_source(star_baselines, monkeypatch):
    leaves = np.arange(1, 100_001, dtype=np.int32)
    monkeypatch.delattr(SeriesEvaluator, "score_pairs")
    expected = {
        "common neighbours, directed": 1,
        "common neighbours, undirected": 1,
        "Adamic-Adar, directed": 1 / 200_000,
        "Adamic-Adar, undirected": 1 / np.log(100_000),
        "link back": np.log1p(1 / np.log(100_000)),
    }
    for name, score in expected.items():
        np.testing.assert_allclose(
            star_baselines[name].score_rows(leaves, np.roll(leaves, 1)), score, 1e-6, err_msg=name
        )


def test_item_knn_skips_user_whose_degree_exceeds_budget(monkeypatch):
    monkeypatch.setattr(baselines, "TOTAL_ITEM_BUDGET", 0)
    items = np.arange(2 * baselines.MIN_ITEM_BUDGET)
    graph = arcvec.Graph.from_edges([*0 * items, 1, 1, 2], [*items, 5, 6, 5], bipartite=True)
    scores = build_baselines(graph)["item-kNN"].score_all(np.array([2], np.int32))[0]
    assert graph.ids[np.flatnonzero(scores)].tolist() == [6]


@pytest.mark.parametrize("bipartite", [False, True])
def test_compare_does_not_call_score_all(bipartite, monkeypatch):
    monkeypatch.delattr(Heuristic, "score_all")
    monkeypatch.delattr(arcvec.Embedding, "score_all")
    comparison = evaluation.compare(generate_skewed_graph(bipartite=bipartite), methods=["hope"], n_components=8)
    assert {"hope", "popularity", "trending"} < comparison.results.keys()
