import numpy as np
import pytest

import arcvec


@pytest.mark.parametrize("direction", ["out", "in"])
@pytest.mark.parametrize("new_only", [False, True])
@pytest.mark.parametrize("candidates", [None, range(0, 1500, 7)])
def test_recommend_by_vectors_returns_the_top_k_allowed(fitted, direction, new_only, candidates):
    adjacency, scores = fitted.graph.adjacency().toarray() > 0, fitted.source @ fitted.target.T
    adjacency, scores = (adjacency, scores) if direction == "out" else (adjacency.T, scores.T)
    allowed = ~(adjacency | np.eye(len(adjacency), dtype=bool) | adjacency.T & new_only)
    allowed &= np.isin(fitted.ids, candidates or fitted.ids)
    nodes = np.arange(3, 40)
    options = {"direction": direction, "new_only": new_only, "candidates": candidates, "by": "vectors"}
    rankings = fitted.recommend(nodes, 5, **options)
    for node, matches in [*zip(nodes, rankings, strict=True), (3, fitted.recommend(3, 5, **options))]:
        expected = np.argsort(-np.where(allowed[node], scores[node], -np.inf))[:5]
        assert [match.id for match in matches] == expected.tolist()
    table = rankings.to_frame()
    np.testing.assert_allclose(table["score"], fitted.score(table["source"], table["target"]), atol=1e-4)
    assert (table["links_back"].to_numpy() == (fitted.graph.adjacency()[table["target"], table["source"]] > 0)).all()


def test_most_similar_uses_the_cosine_without_the_offset(fitted):
    vectors = np.hstack([fitted.source[:, :-1], fitted.target[:, :-1]])
    cosines = vectors @ vectors[5] / np.linalg.norm(vectors, axis=1) / np.linalg.norm(vectors[5])
    ids, scores = zip(*fitted.most_similar(5), strict=True)
    assert list(ids) == np.argsort(-cosines)[1:11].tolist()
    np.testing.assert_allclose(scores, cosines[list(ids)], atol=1e-5)


def test_isolated_node_gets_no_results_and_a_warning(caplog):
    embedding = arcvec.ArcVec(16).fit([("ann", "bob"), ("bob", "cy"), ("solo", "solo")]).embedding_
    assert embedding.recommend("solo") == embedding.most_similar("solo") == []
    assert "'solo'" in caplog.text
    assert len(embedding.recommend("ann", k=99)) == 2
    assert len(embedding.recommend([])) == 0
    with pytest.raises(arcvec.UnknownNodeError, match="no node 'Anne'; did you mean 'ann'"):
        embedding.score("Anne", "bob")
