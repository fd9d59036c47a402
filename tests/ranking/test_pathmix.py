import numpy as np
import pytest
import reference
from hypothesis import given, strategies as st

import arcvec
from arcvec.backends import open_backend
from arcvec.evaluation import ProximityScorer, link_prediction, split
from arcvec.proximity.base import ProximityContext
from arcvec.ranking.metapaths import METAPATHS
from arcvec.ranking.parameters import PathMixFit


def fit_pathmix(graph, **options):
    with open_backend() as backend:
        return arcvec.PathMix(**options).fit(arcvec.read_graph(graph), backend)


@given(st.integers(2, 25), st.integers(0, 999), st.booleans())
def test_pathmix_scores_match_the_formula(n, seed, weighted):
    adjacency = reference.generate_matrix(n, 0.15, seed, weighted)
    theta = np.random.default_rng(seed).dirichlet(np.ones(13))
    learned = PathMixFit(dict(zip(METAPATHS, theta, strict=True)), {"in-degree": 0.3, "out-degree": -0.2}, 1.5)
    proximity, graph = arcvec.PathMix(learned=learned), reference.graph_from_matrix(adjacency)
    walks = reference.compute_walks(adjacency)
    mixed = sum(weight * walks[metapath] for metapath, weight in learned.theta.items())
    odds = (mixed * (1 + (adjacency > 0).sum(axis=0)) ** 0.3 * (1 + (adjacency > 0).sum(axis=1)) ** -0.2) ** 1.5
    expected = np.where(adjacency > 0, 1 + reference.normalize_rows(adjacency), odds / (1 + odds))
    np.testing.assert_allclose(reference.score_all_pairs(proximity, graph), expected, rtol=1e-4)
    for row, matches in zip(expected, proximity.top_k(graph, 6), strict=True):
        np.testing.assert_allclose([row[node] for node, _ in matches], np.sort(row[row > 0])[::-1][:6], rtol=1e-4)


def test_retrieve_candidates_returns_the_top_k_of_the_mix():
    adjacency = reference.generate_matrix(300, 0.03)
    graph = reference.graph_from_matrix(adjacency)
    proximity = fit_pathmix(graph, rerank=False)
    scores = np.where(adjacency > 0, 0, reference.score_all_pairs(proximity, graph))
    evaluator = proximity.create_evaluator(graph, ProximityContext(None))
    candidates = evaluator.retrieve_candidates(
        evaluator.walker.create_source_batch(np.arange(300, dtype=np.int32)), 7
    ).targets
    retrieved_scores = np.sort(scores[candidates.get_entry_rows(), candidates.columns].reshape(300, 7))
    np.testing.assert_allclose(retrieved_scores, np.sort(scores)[:, -7:], rtol=1e-4)


def test_fit_learns_reciprocity():
    pairs = np.random.default_rng(0).integers(800, size=(3000, 2))
    description, fraction = fit_pathmix(np.vstack([pairs, pairs[:2500, ::-1]])).findings()[0]
    assert description == "v links to u"
    assert fraction > 0.8


def create_bipartite_edges():
    rng = np.random.default_rng(0)
    users = rng.integers(600, size=6000)
    return np.column_stack([users, 1000 + users % 20 * 30 + rng.integers(30, size=6000)])


def test_fit_uses_only_oio_on_a_bipartite_graph():
    assert fit_pathmix(create_bipartite_edges()).learned.metapath_fractions["OIO"] > 0.99


def test_reverse_edges_do_not_leak_held_out_edges_of_a_symmetric_graph():
    assert (
        fit_pathmix(arcvec.read_graph(create_bipartite_edges(), undirected=True)).learned.metapath_fractions["I"] == 0
    )


def test_fit_holds_out_the_newest_edges_of_a_timed_graph():
    old_edges = np.unique(create_bipartite_edges(), axis=0)
    edges, times = np.vstack([old_edges, old_edges[-700:, ::-1]]), np.arange(len(old_edges) + 700)
    learned = fit_pathmix(arcvec.Graph.from_edges(*edges.T, times=times)).learned
    assert learned.is_temporal_holdout
    assert max(learned.metapath_fractions, key=learned.metapath_fractions.get) == "I"


def test_fit_keeps_the_prior_weights_on_a_tiny_graph():
    learned = fit_pathmix([(1, 2), (2, 3)]).learned
    assert learned.held_out_edges == 0
    assert sum(learned.theta.values()) == pytest.approx(1)


def test_rerank_improves_map_over_the_mix(data):
    edge_split = split(data / "facebook" / "edges.txt.gz")
    plain, reranked = (
        link_prediction(ProximityScorer(arcvec.PathMix(rerank), edge_split.train), edge_split, sample=400)
        for rerank in (False, True)
    )
    assert reranked["map@10"].value > 1.1 * plain["map@10"].value


def test_explain_lists_existing_paths_with_their_score_fractions():
    adjacency = reference.generate_matrix(14, 0.4, weighted=True)
    embedding = arcvec.ArcVec(16).fit(reference.graph_from_matrix(adjacency)).embedding_
    paths = arcvec.explain(embedding, 3, 9, k=10_000)
    assert sum(path.share for path in paths) == pytest.approx(1)
    assert [path.share for path in paths] == sorted((path.share for path in paths), reverse=True)
    for nodes, metapath, _ in paths:
        assert (nodes[0], nodes[-1], len(set(nodes))) == (3, 9, len(metapath) + 1)
        assert all(
            adjacency[u, v] if step_type == "O" else adjacency[v, u]
            for step_type, u, v in zip(metapath, nodes, nodes[1:], strict=False)
        )
    theta, walks = embedding.proximity.learned.theta, reference.compute_walks(adjacency)
    fractions = {
        metapath: sum(path.share for path in paths if path.word == metapath)
        for metapath in METAPATHS
        if len(metapath) == 2
    }
    ratios = [
        fractions[metapath] / (theta[metapath] * walks[metapath][3, 9]) for metapath in fractions if fractions[metapath]
    ]
    assert len(ratios) > 1
    assert ratios == pytest.approx([ratios[0]] * len(ratios), rel=1e-4)


@pytest.mark.parametrize(("estimator_class", "path"), [(arcvec.ELTRA, "a → b ← c"), (arcvec.HOPE, "a → d → c")])
def test_explain_supports_the_eltra_and_hope_proximities(estimator_class, path):
    edges = [("a", "b"), ("c", "b"), *[("a", "d"), ("d", "c")] * (estimator_class is arcvec.HOPE)]
    assert list(map(str, arcvec.explain(estimator_class(16).fit(edges).embedding_, "a", "c"))) == [path]


def test_budget_is_saved_and_limits_the_ranker_candidates(community_graph, tmp_path):
    estimator = arcvec.ArcVec(16, epochs=1, proximity=arcvec.PathMix(budget=50))
    estimator.fit(community_graph).embedding_.save(tmp_path / "model")
    evaluator = arcvec.load(tmp_path / "model").pipeline.get_ranker_search().evaluator
    sources = evaluator.walker.create_source_batch(np.arange(300, dtype=np.int32))
    candidate_counts = evaluator.retrieve_candidates(sources, 1000).targets.get_row_lengths()
    assert (candidate_counts <= 75 + community_graph.incoming.get_row_lengths()[:300]).all()
