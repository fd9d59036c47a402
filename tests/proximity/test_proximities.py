import numpy as np
import pytest
import reference
from hypothesis import given, strategies as st

import arcvec
from arcvec.backends import open_backend
from arcvec.model.proximities import create_proximity

FIGURE_1_EDGES = [tuple(edge) for edge in ["ab", "ae", "bc", "fc", "db", "de", "dg", "gh", "he", "hf"]]
adjacency_matrices = st.builds(
    reference.generate_matrix,
    st.integers(2, 30),
    st.sampled_from([0.03, 0.1, 0.5]),
    st.integers(0, 999),
    st.booleans(),
    st.booleans(),
)


def test_scores_match_figure_1_of_eltra_paper():
    scores = arcvec.CRW(iterations=5).score(FIGURE_1_EDGES, ["d", "g"], ["g", "d"])
    np.testing.assert_allclose(scores, [0.1065, 0.3367], atol=1e-4)
    assert arcvec.Katz(0.1).score(FIGURE_1_EDGES, "a", ["c", "f"]) == pytest.approx([0.01, 0])
    forward, backward = arcvec.AP(iterations=5).score(FIGURE_1_EDGES, ["a", "f"], ["f", "a"])
    assert forward > backward


@pytest.mark.parametrize(
    ("iterations", "pair", "divisor"), [(1, "hf", 4), (1, "cf", 4), (2, "ef", 24), (2, "bf", 8), (3, "af", 24)]
)
def test_crw_matches_table_2_of_eltra_paper(iterations, pair, divisor):
    assert arcvec.CRW(iterations=iterations).score(FIGURE_1_EDGES, *pair) == pytest.approx(0.6**iterations / divisor)


@given(adjacency_matrices, st.integers(1, 10))
def test_crw_and_ap_match_dense_recursion(adjacency, iterations):
    graph, ap = reference.graph_from_matrix(adjacency), reference.compute_crw(adjacency, iterations, 0.8, 0.7, 0.3)
    for proximity, expected in [
        (arcvec.CRW(iterations=iterations), reference.compute_crw(adjacency, iterations)),
        (arcvec.AP(0.8, iterations, 0.7), ap * (adjacency.T == 0)),
        (arcvec.AP(0.8, iterations, 0.7, keep_mutual=True), ap * ((adjacency.T == 0) | (adjacency > 0))),
    ]:
        np.testing.assert_allclose(reference.score_all_pairs(proximity, graph), expected, rtol=2e-5)
        np.testing.assert_allclose(proximity.score(graph, 1, graph.ids), expected[1], rtol=2e-5)


@pytest.mark.parametrize("name", reference.LINEAR_PROXIMITIES)
@given(adjacency=adjacency_matrices, k=st.integers(1, 12))
def test_score_and_top_k_match_reference(name, adjacency, k):
    graph = reference.graph_from_matrix(adjacency)
    proximity = arcvec.Katz(0.4 / np.linalg.norm(adjacency, 2)) if name == "katz" else create_proximity(name)
    expected = reference.LINEAR_PROXIMITIES[name](adjacency, *[proximity.beta] if name == "katz" else [])
    np.testing.assert_allclose(reference.score_all_pairs(proximity, graph), expected, rtol=1e-5, atol=2e-6)
    np.fill_diagonal(expected, 0)
    for row, matches in zip(expected, proximity.top_k(graph, k), strict=True):
        actual = np.pad([row[node] for node, _ in matches], (0, k - len(matches)))
        np.testing.assert_allclose(actual, np.sort(np.pad(row, (0, k)))[: -k - 1 : -1], rtol=1e-4, atol=4e-6)


@pytest.mark.parametrize("name", reference.LINEAR_PROXIMITIES)
def test_operator_multiply_matches_reference(device, name):
    adjacency = reference.generate_matrix(15, 0.2, weighted=True)
    block = np.random.default_rng(0).random((15, 5), np.float32)
    proximity = arcvec.Katz(0.02) if name == "katz" else create_proximity(name)
    expected = reference.LINEAR_PROXIMITIES[name](adjacency, *[0.02] if name == "katz" else [])
    with open_backend(device=device) as backend:
        operator = backend.create_operator(proximity.series(reference.graph_from_matrix(adjacency)))
        for transposed, matrix in enumerate((expected, expected.T)):
            product = operator.download(operator.multiply(operator.upload(block), bool(transposed)))
            np.testing.assert_allclose(product, matrix @ block, rtol=1e-4, atol=1e-6)


def test_top_k_budget_only_lowers_scores_and_keeps_most_results(community_graph):
    proximity = arcvec.RWR(iterations=3)
    exact = proximity.top_k(community_graph, 10).to_frame()
    bounded = proximity.top_k(community_graph, 10, budget=300).to_frame()
    joined = exact.join(bounded, on=["source", "target"])
    assert (joined["score_right"] <= joined["score"] * 1.0001).all()
    assert (joined["score_right"] < joined["score"] * 0.999).any()
    assert joined.height > 0.9 * exact.height


@pytest.mark.parametrize("adjacency", [np.roll(np.eye(9), 1, axis=1), reference.generate_matrix(30, weighted=True)])
def test_katz_rejects_divergent_beta_and_reports_limit(adjacency):
    limit = 1 / abs(np.linalg.eigvals(adjacency)).max()
    with pytest.raises(arcvec.SettingError, match=f"{limit:.6g}"[:5]):
        arcvec.Katz(1.01 * limit).top_k(reference.graph_from_matrix(adjacency))
    scores = reference.score_all_pairs(arcvec.Katz(0.95 * limit), reference.graph_from_matrix(adjacency))
    np.testing.assert_allclose(scores, reference.compute_katz(adjacency, 0.95 * limit), rtol=1e-3, atol=1e-5)


def test_katz_accepts_any_beta_on_acyclic_graph():
    assert arcvec.Katz(3).score([(1, 2), (2, 3), (3, 4)], 1, 4) == 27


def test_custom_proximity_works_with_score_hope_and_eltra():
    class TwoHops(arcvec.Proximity):
        def series(self, graph):
            return arcvec.Series.of(graph.adjacency(), [0, 1, 0.5])

    adjacency = reference.generate_matrix(12, 0.3)
    graph, expected = reference.graph_from_matrix(adjacency), adjacency + adjacency @ adjacency / 2
    np.testing.assert_allclose(reference.score_all_pairs(TwoHops(), graph), expected)
    hope = arcvec.HOPE(12, proximity=TwoHops()).fit(graph).embedding_
    np.testing.assert_allclose(hope.source @ hope.target.T, expected, atol=1e-4)
    losses = arcvec.ELTRA(16, proximity=TwoHops()).fit(graph).loss_curve_
    assert losses[-1] < losses[0]
