import numpy as np
import pytest
import reference

import arcvec
from arcvec.evaluation import Split, link_prediction


@pytest.mark.parametrize("model", [arcvec.ArcVec(32), arcvec.ELTRA(32), arcvec.HOPE(32)], ids=str)
def test_update_embeds_new_nodes_and_preserves_other_embeddings(model, community_graph):
    edges = community_graph.edges()
    is_new = (edges % 20 == 0).any(axis=1)
    is_held_out = (edges[:, 0] % 20 == 0) & (np.random.default_rng(0).random(len(edges)) < 0.25)
    old = model.fit(edges[~is_new]).embedding_
    before = reference.get_raw_vectors(old)
    new = arcvec.update(old, edges[is_new & ~is_held_out])
    assert reference.get_edge_set(new.graph) == set(map(tuple, edges[~is_held_out].tolist()))
    np.testing.assert_array_equal(reference.get_raw_vectors(old), before)
    untouched = np.setdiff1d(old.ids, edges[is_new])
    is_unchanged = (reference.get_raw_vectors(new, untouched) == reference.get_raw_vectors(old, untouched)).all(axis=1)
    # Longer paths change HOPE's rows too.
    assert is_unchanged.mean() > (0.5 if isinstance(model, arcvec.HOPE) else 0.999)

    test_rows = new.graph.nodes.find_rows(edges[is_held_out].ravel()).reshape(-1, 2)
    data_split = Split.of(new.graph, test_rows[(test_rows >= 0).all(axis=1)])
    updated, retrained = (
        link_prediction(embedding, data_split)["map@10"].value for embedding in (new, model.fit(new.graph).embedding_)
    )
    assert updated > 0.7 * retrained


def test_update_with_existing_edges_preserves_the_embeddings(fitted):
    np.testing.assert_array_equal(
        reference.get_raw_vectors(arcvec.update(fitted, fitted.graph.edges()[:50])), reference.get_raw_vectors(fitted)
    )


def test_update_sums_weights_and_merges_string_ids_with_integer_ids():
    old = arcvec.ArcVec(16).fit(arcvec.Graph.from_edges([2, 10, 3], [10, 3, 4], [2, 3, 1])).embedding_
    new = arcvec.update(old, [("2", "10"), ("ann", "2")])
    assert new.ids.tolist() == ["10", "2", "3", "4", "ann"]
    assert new.graph.adjacency()[1, 0] == 3


def test_update_keeps_an_undirected_model_undirected():
    old = arcvec.ELTRA(16).fit(arcvec.read_graph([(1, 2), (2, 3)], undirected=True)).embedding_
    assert reference.get_edge_set(arcvec.update(old, [(3, 4)]).graph) - reference.get_edge_set(old.graph) == {
        (3, 4),
        (4, 3),
    }


def test_recommend_for_links_resembles_recommend_for_a_node_with_the_same_links(fitted):
    node = int(np.argmax(fitted.graph.outgoing.get_row_lengths() == 12))
    links, before = fitted.graph.outgoing.get_row(node).tolist(), reference.get_raw_vectors(fitted)
    result_ids = {match.id for match in arcvec.recommend_for_links(fitted, links)}
    assert len(result_ids) == 10
    assert not result_ids & set(links)
    assert len(result_ids & {node, *(match.id for match in fitted.recommend(node, 20))}) >= 5
    np.testing.assert_array_equal(reference.get_raw_vectors(fitted), before)
