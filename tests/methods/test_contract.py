"""The contract that every embedding method satisfies on every device."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import reference
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import arcvec
from arcvec.evaluation import link_prediction, split
from arcvec.evaluation.baselines import PopularityHeuristic
from arcvec.utils.progress import progress_listener

DEGENERATE_GRAPHS = {
    "one edge": [(0, 1)],
    "star": [(0, leaf) for leaf in range(1, 300)],
    "reverse star": [(leaf, 0) for leaf in range(1, 300)],
    "chain": [(i, i + 1) for i in range(200)],
    "complete": [(u, v) for u in range(12) for v in range(12)],
    "disconnected": [(0, 1), (2, 3), (3, 2), (4, 4), (5, 6), (5, 7)],
    "extreme weights": arcvec.Graph.from_edges([0, 0, 1, 2, 3], [1, 2, 2, 3, 0], [1e-12, 1e12, 1, 3e9, 1e-9]),
}


@pytest.fixture(params=[arcvec.ArcVec, arcvec.ELTRA, arcvec.HOPE])
def model(request):
    return request.param(32)


def fit_features(model, graph):
    return clone(model).fit_transform(graph)


def test_fit_separates_two_cliques_on_each_device(model, device):
    groups = np.arange(8) // 4
    adjacency = (groups[:, None] == groups) * (1 - np.eye(8))
    model.set_params(device=device, **{} if isinstance(model, arcvec.HOPE) else {"epochs": 6})
    embedding = model.fit(reference.graph_from_matrix(adjacency)).embedding_
    scores = embedding.source @ embedding.target.T
    min_within_clique = np.where(adjacency > 0, scores, np.inf).min(axis=1)
    max_between_cliques = np.where(groups[:, None] != groups, scores, -np.inf).max(axis=1)
    assert (min_within_clique > max_between_cliques).all()
    assert embedding.recommend(device=device).to_frame()["target"].n_unique() == 8


def test_link_prediction_beats_popularity_baseline(model, community_graph):
    edge_split = split(community_graph)
    scorers = model.fit(edge_split.train).embedding_, PopularityHeuristic(edge_split.train)
    model_map, popularity_map = (link_prediction(scorer, edge_split)["map@10"].value for scorer in scorers)
    assert model_map > 1.5 * popularity_map


@pytest.mark.parametrize("name", DEGENERATE_GRAPHS)
def test_fit_returns_finite_vectors_for_degenerate_graphs(model, name):
    embedding = model.fit(DEGENERATE_GRAPHS[name]).embedding_
    for matrix in embedding.source, embedding.target:
        assert (matrix.shape, matrix.dtype) == ((len(embedding.ids), 32), np.float32)
        assert np.isfinite(matrix).all()


@pytest.mark.parametrize("dim", [2, 17])
def test_fit_transform_width_follows_n_components(model, community_graph, dim):
    assert model.set_params(n_components=dim).fit_transform(community_graph).shape == (community_graph.n_nodes, 2 * dim)


def test_fit_depends_on_random_state_but_not_n_jobs_or_edge_order(model, community_graph):
    expected = fit_features(model.set_params(n_jobs=1), community_graph)
    shuffled = np.random.default_rng(0).permutation(
        np.vstack([community_graph.edges(), np.tile(community_graph.ids, (2, 1)).T])
    )
    np.testing.assert_array_equal(fit_features(model.set_params(n_jobs=5), shuffled), expected)
    assert not np.array_equal(fit_features(model.set_params(random_state=1), community_graph), expected)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_fit_is_bit_identical_in_threads_forks_and_joblib(model, community_graph):
    expected = fit_features(model, community_graph)
    with ThreadPoolExecutor(2) as thread_pool, multiprocessing.get_context("fork").Pool(1) as process_pool:
        results = [
            *thread_pool.map(fit_features, [model] * 2, [community_graph] * 2),
            process_pool.apply_async(model.fit_transform, [community_graph]).get(120),
        ]
    results += joblib.Parallel(2, max_nbytes=100)([joblib.delayed(clone(model).fit_transform)(community_graph)])
    for result in results:
        np.testing.assert_array_equal(result, expected)


def test_resume_is_bit_identical_and_rejects_changed_inputs(model, community_graph, tmp_path):
    checkpoint, stages = tmp_path / "checkpoint", []

    def raise_interrupt(stage, completed, total):
        stages.append(stage)
        if stages.count("Training") > 50 or stages.count("Factorising") > 3:
            raise KeyboardInterrupt

    token = progress_listener.set(raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(community_graph, checkpoint=checkpoint, checkpoint_every=0)
    progress_listener.reset(token)
    with pytest.raises(arcvec.InputError, match="differs in its edges"):
        model.fit(community_graph.edges()[1:], checkpoint=checkpoint, resume=True)
    with pytest.raises(arcvec.InputError, match="differs in its random_state"):
        clone(model).set_params(random_state=1).fit(community_graph, checkpoint=checkpoint, resume=True)
    np.testing.assert_array_equal(
        model.fit_transform(community_graph, checkpoint=checkpoint, resume=True), fit_features(model, community_graph)
    )
    assert not checkpoint.exists()


def test_estimator_follows_scikit_learn_api(model):
    with pytest.raises(NotFittedError):
        model.transform([1])
    assert clone(model).get_params() == model.get_params()
    features = model.set_params(n_components=np.int64(32)).fit_transform(DEGENERATE_GRAPHS["disconnected"])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).transform([7, 0]), features[[7, 0]])
    np.testing.assert_array_equal(model.transform(model.embedding_.graph), features)
    for ids in [[3], [2], [1]], np.array([[3], [2], [1]]), (3, 2, 1):
        np.testing.assert_array_equal(model.transform(ids), features[[3, 2, 1]])
    for edges in [[3, 2], [2, 1], [1, 3]], np.array([[3, 2], [2, 1], [1, 3]]):
        with pytest.raises(arcvec.InputError, match="one column of ids"):
            model.transform(edges)


def test_recommend_rarely_returns_isolated_nodes(model, community_graph):
    graph = arcvec.Graph.from_edges(*community_graph.edges().T, nodes=np.arange(1700))
    recommended = model.fit(graph).embedding_.recommend(direction="in").to_frame()["source"]
    assert (recommended >= 1500).mean() < 0.01


def test_set_params_sets_nested_proximity_parameters():
    for model in arcvec.HOPE(), arcvec.HOPE(proximity=arcvec.Katz(0.3)):
        assert clone(model.set_params(proximity__beta=0.1)).get_params()["proximity__beta"] == 0.1


@pytest.mark.parametrize(
    "parameters",
    [
        {"n_components": 0},
        {"n_components": 2.5},
        {"n_jobs": 0},
        {"device": "tpu"},
        {"proximity": "x"},
        {"random_state": -1},
    ],
)
def test_fit_rejects_invalid_parameters(model, parameters):
    with pytest.raises(arcvec.SettingError):
        model.set_params(**parameters).fit([(1, 2)])


def test_fit_raises_if_memory_is_insufficient(model, community_graph, monkeypatch):
    monkeypatch.setattr("arcvec.utils.memory.get_available_memory", lambda: 1000)
    with pytest.raises(arcvec.ArcvecError, match=r"needs about .* lower n_components"):
        model.fit(community_graph)


def test_fit_and_recommend_print_nothing(model, capfd):
    model.fit(DEGENERATE_GRAPHS["disconnected"]).embedding_.recommend()
    assert capfd.readouterr() == ("", "")
