import numpy as np
import pytest
import reference

import arcvec
from arcvec.backends import open_backend
from arcvec.evaluation import reconstruction
from arcvec.methods.registry import create_method
from arcvec.proximity.base import ProximityContext

NON_METHOD_PARAMETERS = "graph", "n_jobs", "device", "cluster"


def build_lists(model, graph):
    sources = np.arange(graph.n_nodes, dtype=np.int32)
    with open_backend() as backend:
        settings = {name: value for name, value in model.get_params(False).items() if name not in NON_METHOD_PARAMETERS}
        method = create_method(model.method, **settings).fit_proximity(graph, backend)
        evaluator = method.proximity.create_evaluator(graph, ProximityContext(backend))
        return method.create_lists(graph, evaluator, sources)(sources)


def test_eltra_lists_match_paper():
    adjacency = reference.generate_matrix(60, 0.05, weighted=True)
    list_length, scores = (
        4 * round(np.count_nonzero(adjacency) / 60),
        reference.compute_crw(adjacency, 3, 0.6, 0.6, 0.4) * (adjacency.T == 0),
    )
    lists = build_lists(
        arcvec.ELTRA(proximity="ap", list_factor=4, position_decay=0), reference.graph_from_matrix(adjacency)
    )
    for source, row in enumerate(scores):
        span, top_scores = slice(*lists.offsets[source : source + 2]), np.sort(row[row > 0])[::-1][:list_length]
        np.testing.assert_allclose(row[lists.targets[span]], top_scores, rtol=1e-5)
        dcg = (np.floor(10 * top_scores) / np.log2(np.arange(len(top_scores)) + 2)).sum()
        np.testing.assert_allclose(lists.weights[span], dcg * 10 / list_length, rtol=1e-5)


def test_eltra_loss_equals_equation_12_with_paper_settings():
    graph = reference.graph_from_matrix(reference.generate_matrix(40, 0.05))
    model = arcvec.ELTRA(16, proximity="ap", list_factor=4, samples=None, position_decay=0, epochs=400).fit(graph)
    matrices = model.embedding_.source.astype(float), model.embedding_.target.astype(float)
    assert 40 * model.loss_curve_[-1] == pytest.approx(
        reference.compute_equation_12(*matrices, build_lists(model, graph)), rel=0.01
    )


def test_default_lists_start_with_source_and_known_targets_tied(community_graph):
    lists = build_lists(arcvec.ArcVec(), community_graph)
    for source in range(0, community_graph.n_nodes, 50):
        listed, weights = (column[slice(*lists.offsets[source : source + 2])] for column in lists[1:3])
        assert listed[: lists.n_tied[source]].tolist() == [source, *community_graph.outgoing.get_row(source)]
        assert len(set(listed)) == len(listed) <= lists.n_tied[source] + 200
        assert (np.diff(weights[lists.n_tied[source] :]) <= 0).all()


def test_fit_raises_on_non_finite_loss(community_graph):
    with pytest.raises(arcvec.ArcvecError, match="the loss became"):
        arcvec.ELTRA(32, learning_rate=1e25).fit(community_graph)


@pytest.mark.parametrize("proximity", ["ap-mutual", "ap", "crw", "katz", "rwr"])
def test_eltra_reconstructs_sparse_graph_with_each_proximity(proximity):
    graph = reference.graph_from_matrix(reference.generate_matrix(300, 0.01))
    assert reconstruction(arcvec.ELTRA(32, proximity=proximity).fit(graph).embedding_)["reconstruction"].value > 0.7


def test_community_permutation_keeps_rows_aligned_with_ids(community_graph, monkeypatch):
    monkeypatch.setattr("arcvec.methods.permutation.REORDER_NODE_THRESHOLD", 10)
    embedding = arcvec.ArcVec(32).fit(community_graph).embedding_
    assert embedding.ids.tolist() == community_graph.ids.tolist()
    assert reconstruction(embedding)["reconstruction"].value > 0.6


def test_recommend_ranks_higher_weight_paths_first():
    graph = arcvec.Graph.from_edges(list("aaxy"), list("xypq"), [9, 1, 1, 1])
    for model in arcvec.ArcVec(16), arcvec.ELTRA(16), arcvec.HOPE(16):
        assert [node for node, _ in model.fit(graph).embedding_.recommend("a")] == ["p", "q"]
