import numpy as np
import pytest

import arcvec
from arcvec.evaluation import communities
from arcvec.inference.options import QueryOptions
from arcvec.inference.unseen_nodes import rank_for_links

METHODS = {
    "default": arcvec.ArcVec(24),
    "eltra": arcvec.ELTRA(24),
    "hope": arcvec.HOPE(24),
    "hope by aa": arcvec.HOPE(24, proximity="aa"),
}


@pytest.fixture(scope="module", params=METHODS)
def embedding(request):
    return METHODS[request.param].fit(communities(600, 6000, seed=1)).embedding_


def select_reference_nodes(embedding, direction):
    """Return up to 25 rows of degree 8 or more, each with its neighbors, to use as the links of an unseen node."""
    edges = embedding.graph.outgoing if direction == "out" else embedding.graph.incoming
    return [(row, edges.get_row(row)) for row in np.flatnonzero(edges.get_row_lengths() >= 8)[:25]]


@pytest.mark.parametrize("direction", ["out", "in"])
def test_fold_in_scores_match_a_trained_node_with_the_same_links(embedding, direction):
    query_vectors, result_vectors = (embedding.source, embedding.target)[:: 1 if direction == "out" else -1]
    correlations, ratios = [], []
    for row, links in select_reference_nodes(embedding, direction):
        actual = result_vectors @ embedding.pipeline.get_fold_in(direction).compute_vector(links)
        expected = result_vectors @ query_vectors[row]
        correlations.append(np.corrcoef(actual, expected)[0, 1])
        ratios.append(actual.std() / expected.std())
    assert np.median(correlations) > 0.7
    assert 0.6 < np.median(ratios) < 1.6


def test_fold_in_offset_matches_a_trained_node_with_the_same_links(fitted):
    differences = [
        fitted.pipeline.get_fold_in("out").compute_vector(links)[-1] - fitted.source[row, -1]
        for row, links in select_reference_nodes(fitted, "out")
    ]
    assert abs(np.median(differences)) < 0.5


@pytest.mark.parametrize("options", [{}, {"by": "vectors"}, {"direction": "in"}])
def test_recommend_for_links_applies_the_filters(fitted, options):
    def recommend_ids(k=10, **filters):
        return [match.id for match in arcvec.recommend_for_links(fitted, [1, 2, 3], k, **options, **filters)]

    unfiltered = recommend_ids()
    assert set(recommend_ids(k=1500)) == set(range(1500)) - {1, 2, 3}
    assert {1, 2, 3} <= set(recommend_ids(k=1500, keep_known=True))
    assert recommend_ids(candidates=[1, unfiltered[5], unfiltered[2]]) == [unfiltered[2], unfiltered[5]]
    pair = ("(new)", unfiltered[0])[:: -1 if "direction" in options else 1]
    assert recommend_ids(k=9, exclude=[pair]) == unfiltered[1:]
    assert recommend_ids(candidates=[]) == []


def test_recommend_for_links_applies_unknown_if_no_link_is_known(fitted):
    with pytest.raises(arcvec.InputError, match="at least one link"):
        arcvec.recommend_for_links(fitted, ["nobody"])
    assert arcvec.recommend_for_links(fitted, ["nobody"], unknown="skip") == []
    popular = fitted.recommend("nobody", unknown="popular")
    assert arcvec.recommend_for_links(fitted, ["nobody"], unknown="popular") == popular


def test_rank_for_links_labels_the_query_node_as_new(fitted):
    assert set(rank_for_links(fitted, [1], None, QueryOptions(direction="in")).columns()["target"]) == {"(new)"}


@pytest.mark.parametrize("estimator", [arcvec.ArcVec(8), arcvec.ELTRA(8), arcvec.HOPE(2)])
def test_unseen_item_is_recommended_to_users_of_its_group(estimator):
    pairs = [(user, item) for user in range(40) for item in range(user % 2, 20, 2) if (user + item) % 7]
    embedding = estimator.fit(arcvec.Graph.from_edges(*zip(*pairs, strict=True), bipartite=True)).embedding_
    matches = arcvec.recommend_for_links(embedding, [1, 3, 5], direction="in")
    assert [match.id % 2 for match in matches] == [1] * 10
