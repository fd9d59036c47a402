import json

import numpy as np
import pytest
import reference

import arcvec
from arcvec import Graph, evaluation
from arcvec.graph.csr import Csr
from arcvec.graph.trends import compute_trend
from arcvec.model.model import Model
from arcvec.ranking.evaluator import PathMixEvaluator
from arcvec.ranking.features.recency import FEATURE_NAMES, RecencyStatistics
from arcvec.ranking.fitting import build_prior_fit
from arcvec.ranking.folds import iter_temporal_folds
from arcvec.ranking.metapaths import LANE_METAPATHS
from arcvec.ranking.walker import MetapathWalker


def generate_trending_events(n=800, event_count=16_000, seed=0):
    """Return sources, targets and times. Each target peaks at one time, edges stay within 4 groups, and some repeat."""
    rng, times = np.random.default_rng(seed), np.arange(event_count)
    sources = rng.integers(n, size=event_count)
    positions = (times / event_count * n + rng.normal(0, n / 8, event_count)).astype(int) % n
    return sources, positions // 4 * 4 + sources % 4, times


def create_timed_graph(sources, targets, times):
    return Graph.from_edges(sources, targets, times=times)


def compute_map_at_10(temporal_split, by=None, train=None):
    embedding = arcvec.ArcVec(32).fit(train or temporal_split.train).embedding_
    scorer = (
        embedding
        if by is None
        else arcvec.Embedding(Model.from_vectors(embedding.graph, embedding.source, embedding.target))
    )
    return evaluation.link_prediction(scorer, temporal_split)["map@10"].value


@pytest.fixture(scope="module")
def temporal_split():
    return evaluation.split(create_timed_graph(*generate_trending_events()), "time")


@pytest.mark.parametrize("is_permuted", [False, True])
def test_times_improve_map_of_the_ranker_and_the_vectors(temporal_split, is_permuted, monkeypatch):
    if is_permuted:
        monkeypatch.setattr("arcvec.methods.permutation.REORDER_NODE_THRESHOLD", 10)
    untimed_map = compute_map_at_10(
        temporal_split, train=Graph(temporal_split.train.nodes, temporal_split.train.outgoing)
    )
    assert min(compute_map_at_10(temporal_split), compute_map_at_10(temporal_split, "vectors")) > 1.5 * untimed_map


def test_recommendations_are_invariant_to_the_time_unit():
    sources, targets, times = generate_trending_events(200, 4000)
    first, *others = (
        arcvec.ArcVec(16, epochs=2).fit(create_timed_graph(sources, targets, scaled_times)).embedding_
        for scaled_times in (times, 1.6e9 + 86_400 * times, 1990 + times / 365)
    )
    assert first.proximity.learned.uses_time
    assert all(other.recommend().to_frame().equals(first.recommend().to_frame()) for other in others)


@pytest.mark.parametrize("distinct_count", [1, 2, 7, 10**6])
def test_random_times_do_not_change_recommendations(community_graph, distinct_count):
    times = np.random.default_rng(0).integers(distinct_count, size=community_graph.n_edges)
    timed, untimed = (
        arcvec.ArcVec(16, epochs=2).fit(Graph.from_edges(*community_graph.edges().T, times=edge_times)).embedding_
        for edge_times in (times, None)
    )
    assert timed.recommend().to_frame().equals(untimed.recommend().to_frame())


def test_temporal_folds_exclude_events_after_the_cutoff():
    graph = create_timed_graph(*generate_trending_events())
    first_times = graph.outgoing._replace(values=graph.times + 1).to_scipy()
    folds = list(iter_temporal_folds(graph, np.random.default_rng(0)))
    assert len(folds) >= 3
    for fold in folds:
        training_graph, held_out = fold.graph, fold.held_out
        cutoff = first_times[held_out.get_entry_rows(), held_out.columns].min() - 1
        assert training_graph.history.times.max() < cutoff
        assert len(training_graph.history.times) > training_graph.n_edges
        assert not training_graph.outgoing.contains(held_out.get_entry_rows(), held_out.columns).any()


def test_fit_has_enough_held_out_edges_when_users_rate_in_bursts():
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(600), 40)
    times = users + (rng.random(len(users)) < 0.15) * rng.random(len(users)) * (600 - users)
    items = (users % 10 * 40 + times / 20 + rng.integers(30, size=len(users))).astype(int)
    graph = Graph.from_edges(users, items, times=times, bipartite=True)
    fit = arcvec.ArcVec(16, epochs=1).fit(graph).proximity_.learned
    assert (fit.uses_time, fit.mlp is not None, fit.held_out_edges > 800) == (True, True, True)


def test_recency_features_and_walks_match_the_formulas():
    n, rng = 12, np.random.default_rng(0)
    sources, targets, times = rng.integers(n, size=(3, 90))
    is_not_loop = sources != targets
    sources, targets, times = sources[is_not_loop], targets[is_not_loop], times[is_not_loop]
    graph, ages = create_timed_graph(sources, targets, times), (times[:, None] < times).mean(axis=1)

    def compute_decayed_counts(half_life):
        counts = np.zeros((n, n))
        np.add.at(counts, (sources, targets), 0.5 ** (ages / half_life))
        return counts

    node_features = dict(zip(FEATURE_NAMES, RecencyStatistics(graph).compute_node_features().values.T, strict=True))
    last_in_ages = [ages[targets == node].min(initial=1) for node in range(n)]
    first_ages = [ages[(targets == node) | (sources == node)].max() for node in range(n)]
    np.testing.assert_allclose(
        node_features["out-activity 0.05"], np.log(compute_decayed_counts(0.05).sum(axis=1) + 0.01), atol=1e-4
    )
    np.testing.assert_allclose(node_features["last in age"], np.log(np.add(last_in_ages, 2e-4)), atol=1e-3)
    np.testing.assert_allclose(node_features["first age"], np.log(np.add(first_ages, 2e-4)), atol=1e-3)

    walker, all_rows = MetapathWalker(graph, None, True, None, None), np.arange(n, dtype=np.int32)
    evaluator = PathMixEvaluator(walker, build_prior_fit(graph, 3, walker.node_extractor.node_feature_names))
    walks = evaluator.walk_to_targets(
        walker.create_source_batch(all_rows), Csr(np.arange(n + 1) * n, np.tile(all_rows, n))
    ).walk_scores
    for channel, weights in enumerate(
        [compute_decayed_counts(np.inf) > 0, compute_decayed_counts(0.2) ** 0.5, compute_decayed_counts(0.03) ** 0.5]
    ):
        for metapath, expected in reference.compute_walks(weights * 1.0).items():
            if metapath:
                actual = walks[:, 16 * channel + LANE_METAPATHS.index(metapath)].reshape(n, n)
                np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-9)


def test_retrieve_candidates_includes_unreachable_recently_active_nodes(temporal_split):
    events = temporal_split.train.to_events()
    sources, targets, times = events.sources, events.targets, events.times
    late_times = times.max() + np.arange(60)
    endpoints = np.concatenate([sources, 2000 + np.arange(60)]), np.concatenate([targets, np.full(60, 3000)])
    embedding = (
        arcvec.ArcVec(16, epochs=2).fit(create_timed_graph(*endpoints, np.concatenate([times, late_times]))).embedding_
    )
    evaluator = embedding.pipeline.get_ranker_search().evaluator
    candidates = evaluator.retrieve_candidates(evaluator.walker.create_source_batch(np.zeros(1, np.int32)), 10).targets
    assert 3000 in embedding.ids[candidates.columns]


def test_direction_in_ranks_recently_active_sources_first():
    sources, targets, times = generate_trending_events()
    embedding = arcvec.ArcVec(16).fit(create_timed_graph(targets, sources, times)).embedding_
    recommended = embedding.recommend(direction="in").columns()["source"]
    assert np.mean((recommended > 600) | (recommended < 100)) > 0.8


def test_info_reports_a_significant_recency_trend(cli, tmp_path):
    sources, targets, times = generate_trending_events(200, 4000)
    shuffled_times = np.random.default_rng(0).permutation(times)
    assert not compute_trend(create_timed_graph(sources, targets, shuffled_times)).is_significant
    arcvec.HOPE(2).fit(create_timed_graph(sources, targets, times)).embedding_.save(tmp_path / "model")
    assert json.loads(cli("info", "model", "--json").stdout)["recency"].startswith("matters: a recent link draws 1.")
