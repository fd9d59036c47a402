"""Updates of models whose graphs have relations."""

import numpy as np
import polars as pl
import pytest
from fixtures import synthetic

import arcvec

RATINGS = synthetic.generate_ratings(200, 60, 12)
METHODS = [arcvec.ArcVec, arcvec.ELTRA, arcvec.HOPE]


def rate(user, items, stars):
    return pl.DataFrame({"user": user, "item": items, "rating": stars})


def get_ids(matches):
    return [match.id for match in matches]


def compute_cosines(left, right):
    return (left * right).sum(axis=1) / np.linalg.norm(left, axis=1) / np.linalg.norm(right, axis=1)


def reload(embedding, tmp_path):
    embedding.save(tmp_path / "model")
    return arcvec.load(tmp_path / "model")


@pytest.fixture(scope="module", params=METHODS)
def embedding(request):
    return request.param(16).fit(RATINGS).embedding_


def test_new_user_gets_items_like_those_that_they_liked(embedding, tmp_path):
    updated = reload(arcvec.update(embedding, pl.concat([rate(900, [1, 3, 5, 7], 5), rate(900, [9, 2], 1)])), tmp_path)
    for by in None, "vectors":
        assert {item % 2 for item in get_ids(updated.recommend(900, 5, by=by))} == {1}
        assert 9 not in get_ids(updated.recommend(900, 60, by=by))
    if embedding.has_ranker:
        np.testing.assert_array_equal(updated.source[:200], embedding.source)
    assert compute_cosines(updated.target, embedding.target).min() > 0.9


@pytest.mark.parametrize("user_count", [25, 80], ids=["retraining", "refit"])
def test_large_update_keeps_the_vector_space(embedding, user_count, tmp_path):
    new = synthetic.generate_ratings(user_count, 60, 12, seed=1).with_columns(pl.col("user") + 200)
    updated = reload(arcvec.update(embedding, new), tmp_path)
    assert np.median(compute_cosines(updated.target, embedding.target)) > 0.75
    table = updated.recommend(range(200, 200 + user_count), 3).columns()
    assert np.mean(table["source"] % 2 == table["target"] % 2) > 0.9


def test_removals_apply_to_the_model(embedding, tmp_path):
    user, item, _ = RATINGS.filter(rating=5).row(0)
    updated = reload(arcvec.update(embedding, remove_edges=[(user, item)], remove_nodes=[199], side="source"), tmp_path)
    assert 199 not in updated.source_ids
    assert item not in get_ids(updated.recommend(user, 60, keep_known=True))
    assert updated.graph.relations == embedding.graph.relations


@pytest.mark.parametrize("method", METHODS)
def test_first_dislike_makes_a_model_relational(method, tmp_path):
    embedding = method(16).fit(RATINGS.filter(rating=5)).embedding_
    assert embedding.relation_vectors is None
    best = embedding.recommend(0, 1)[0].id
    updated = reload(arcvec.update(embedding, rate(0, [best], 1)), tmp_path)
    assert best not in get_ids(updated.recommend(0, 60, keep_known=True))
    assert (updated.relation_vectors is not None) == (method is arcvec.ArcVec)


def test_update_may_bring_a_new_relation(tmp_path):
    triples = synthetic.generate_family_triples(400)
    embedding = arcvec.ArcVec(16, epochs=4).fit(triples.filter(pl.col("relation") != "aunt")).embedding_
    aunts = triples.filter(relation="aunt")
    updated = reload(arcvec.update(embedding, aunts[40:]), tmp_path)
    assert list(updated.graph.relations) == [*embedding.graph.relations, "aunt"]
    results = updated.recommend(aunts["source"][:40], 1, relation="aunt").columns()
    assert np.mean(results["target"] == aunts["target"][:40].to_numpy()) > 0.9


@pytest.mark.parametrize("method", METHODS)
def test_update_may_bring_a_new_node_type(method, tmp_path):
    events = synthetic.generate_shop_events(40, 60)
    embedding = method(8).fit(events.filter(pl.col("relation") != "in")).embedding_
    updated = reload(arcvec.update(embedding, events.filter(relation="in")), tmp_path)
    assert set(updated.recommend([1], relation="in").columns()["target_type"]) == {"genre"}
    assert set(updated.recommend([1], relation="buy").columns()["target_type"]) == {"item"}
