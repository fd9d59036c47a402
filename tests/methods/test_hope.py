import numpy as np
import pytest
import reference
from scipy.linalg import block_diag

import arcvec
from arcvec.evaluation import approximation_error, link_prediction, split
from arcvec.model.proximities import create_proximity

CYCLE, STAR = np.roll(np.eye(700), 1, axis=1), np.eye(700)[:, :1] * (np.arange(700) > 0)
GRAPHS = {
    "random": reference.generate_matrix(600, 0.01),
    "acyclic": reference.generate_matrix(600, 0.02, acyclic=True),
    "weighted": reference.generate_matrix(600, 0.01, weighted=True),
    "tiny": reference.generate_matrix(5, 0.4),
    "just over one block": reference.generate_matrix(19, 0.2),
    "cycle": CYCLE,
    "star": STAR + STAR.T,
    "equal components": block_diag(*[reference.generate_matrix(4, 0.6)] * 150),
    "copies among others": block_diag(*[np.ones((7, 7)) - np.eye(7)] * 36, reference.generate_matrix(500, 0.006)),
}


@pytest.mark.parametrize("name", ["katz", "rwr", "cn", "aa"])
@pytest.mark.parametrize("graph_name", GRAPHS)
def test_hope_error_equals_sum_of_discarded_squared_singular_values(name, graph_name):
    adjacency, k = GRAPHS[graph_name], 40
    model = arcvec.HOPE(k, proximity=name).fit(reference.graph_from_matrix(adjacency))
    matrix = reference.LINEAR_PROXIMITIES[name](adjacency, *[model.proximity_.beta] if name == "katz" else [])
    singular_values, embedding = np.pad(np.linalg.svd(matrix, compute_uv=False), (0, k)), model.embedding_
    np.testing.assert_allclose(model.singular_values_, singular_values[:k], rtol=1e-3, atol=1e-5 * singular_values[0])
    discarded_squares, squared_norm = np.square(singular_values[k:]).sum(), np.square(singular_values).sum()
    assert np.square(matrix - embedding.source @ embedding.target.T).sum() == pytest.approx(
        discarded_squares, rel=1e-4, abs=1e-8 * squared_norm
    )
    assert model.relative_error_ == pytest.approx(discarded_squares / squared_norm, abs=1e-4)
    assert not model.error_is_estimated_
    for factor in embedding.source, embedding.target:
        np.testing.assert_allclose(factor.T @ factor, np.diag(model.singular_values_), atol=1e-4 * singular_values[0])


def test_hope_signs_are_independent_of_random_state():
    first, second = (
        arcvec.HOPE(4, random_state=seed, tolerance=1e-5, features="raw").fit_transform(
            reference.graph_from_matrix(GRAPHS["weighted"])
        )
        for seed in (0, 1)
    )
    np.testing.assert_allclose(first, second, atol=1e-3)


@pytest.mark.parametrize("method", [arcvec.HOPE, arcvec.ELTRA])
@pytest.mark.parametrize("name", ["cn", "aa"])
@pytest.mark.parametrize("adjacency", [STAR, STAR.T, np.kron([[0, 1], [0, 0]], reference.generate_matrix(20, 0.3))])
def test_fit_rejects_all_zero_proximity(method, name, adjacency):
    with pytest.raises(arcvec.InputError, match=f"{name} is 0 for every pair.*proximity='katz'"):
        method(16, proximity=name).fit(reference.graph_from_matrix(adjacency))


@pytest.mark.parametrize("name", reference.LINEAR_PROXIMITIES)
def test_sixty_small_updates_match_one_large_update(name, community_graph):
    edge_split = split(community_graph)
    edges = np.random.default_rng(0).permutation(edge_split.train.edges())
    initial_graph = arcvec.Graph.from_edges(*edges[900:].T, nodes=community_graph.ids)
    incremental = original = arcvec.HOPE(32, proximity=name).fit(initial_graph).embedding_
    for batch in np.split(edges[:900], 60):
        incremental = arcvec.update(incremental, batch)
    single_batch = arcvec.update(original, edges[:900])
    for compute_metric in (
        lambda embedding: link_prediction(embedding, edge_split)["map@10"].value,
        lambda embedding: embedding.recommend(k=1).columns()["score"].max(),
        lambda embedding: approximation_error(embedding, original.proximity)["nrmse"].value,
    ):
        assert compute_metric(incremental) == pytest.approx(compute_metric(single_batch), rel=0.05)


def test_relative_error_estimate_is_accurate_on_large_graph():
    graph = reference.graph_from_matrix(reference.generate_matrix(2500, 0.002))
    model = arcvec.HOPE(32, proximity="cn").fit(graph)
    squared_norm = np.square((graph.adjacency() @ graph.adjacency()).data).sum()
    assert model.error_is_estimated_
    assert model.relative_error_ == pytest.approx(1 - np.square(model.singular_values_).sum() / squared_norm, abs=2e-3)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_default_beta_is_half_the_inverse_spectral_norm_at_any_scale(scale):
    adjacency = GRAPHS["acyclic"] * scale
    assert arcvec.HOPE(4).fit(reference.graph_from_matrix(adjacency)).proximity_.beta == pytest.approx(
        0.5 / np.linalg.norm(adjacency, 2), rel=0.01
    )


@pytest.mark.parametrize("name", ["ap", "pathmix"])
def test_hope_rejects_nonlinear_proximity(name):
    with pytest.raises(arcvec.SettingError, match="linear"):
        arcvec.HOPE(proximity=create_proximity(name)).fit([(1, 2)])


@pytest.mark.parametrize("bipartite", [False, True])
def test_community_permutation_preserves_scores(community_graph, monkeypatch, bipartite):
    graph = arcvec.Graph.from_edges(*community_graph.edges().T, bipartite=bipartite)
    unpermuted = arcvec.HOPE(8, tolerance=1e-5).fit(graph).embedding_
    monkeypatch.setattr("arcvec.methods.permutation.REORDER_NODE_THRESHOLD", 10)
    permuted = arcvec.HOPE(8, tolerance=1e-5).fit(graph).embedding_
    expected = unpermuted.score(*graph.edges().T)
    np.testing.assert_allclose(permuted.score(*graph.edges().T), expected, atol=1e-3 * expected.max())


def test_custom_proximity_receives_unpermuted_graph(community_graph, monkeypatch):
    class Precomputed(arcvec.Proximity):
        def series(self, graph):
            return arcvec.Series.of(community_graph.adjacency(), [0, 1])

    expected = arcvec.HOPE(8, proximity=Precomputed()).fit(community_graph).embedding_
    monkeypatch.setattr("arcvec.methods.permutation.REORDER_NODE_THRESHOLD", 10)
    np.testing.assert_array_equal(
        arcvec.HOPE(8, proximity=Precomputed()).fit(community_graph).embedding_.target, expected.target
    )
