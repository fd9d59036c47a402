"""Relational models on degenerate graphs, and on node types whose ids overlap."""

import numpy as np
import polars as pl
import pytest

import arcvec

# Users 0 to 5 buy the items 0 to 5. "in" is the more frequent relation, and genres have the highest degrees.
PURCHASES = [("user", user, "buy", "item", (user + shift) % 6) for user in range(6) for shift in (0, 2)]
GENRES = [("item", item, "in", "genre", item % 2) for item in range(20)]
COLUMNS = ["source_type", "source", "relation", "target_type", "target"]
EVENTS = pl.DataFrame(PURCHASES + GENRES, COLUMNS, orient="row").with_columns(time=pl.int_range(pl.len()) + 1)


def fit_model(graph):
    return arcvec.ArcVec(8, epochs=1).fit(graph).embedding_


def get_result_types(rankings):
    return set(rankings.columns()["target_type"])


def get_ids(matches):
    return {match.id for match in matches}


@pytest.fixture(scope="module")
def shop():
    return fit_model(EVENTS)


def test_one_untimed_relation_may_link_several_type_pairs():
    embedding = fit_model(EVENTS.drop("time").with_columns(relation=pl.lit("related")))
    assert get_ids(embedding.recommend(0, 30, node_type="user")) == set(range(20)) - {0, 2}


def test_update_without_training_keeps_both_vectors_of_every_node_type(shop):
    updated = arcvec.update(shop, EVENTS[:1].with_columns(time=100))
    assert updated.graph.history.offsets[-1] == len(EVENTS) + 1
    np.testing.assert_array_equal(updated.model.source, shop.model.source)
    np.testing.assert_array_equal(updated.model.target, shop.model.target)


def test_projected_model_rejects_the_removal_of_all_predicted_edges():
    embedding = arcvec.HOPE(8).fit(arcvec.read_graph(EVENTS, predict="buy")).embedding_
    with pytest.raises(arcvec.InputError, match="no edge of a predicted relation"):
        arcvec.update(embedding, remove_edges=EVENTS.filter(relation="buy"))


def test_relation_whose_target_type_has_no_nodes_can_be_scored(shop):
    updated = arcvec.update(shop, remove_nodes=[0, 1], node_type="genre")
    assert np.isfinite(updated.score(0, 1, by="ranker", relation="in", source_type="item", target_type="item"))


def test_unknown_id_gets_popular_nodes_for_its_node_type(shop):
    assert get_result_types(shop.recommend([99], node_type="user", unknown="popular")) == {"item"}
    assert get_result_types(shop.most_similar([99], node_type="genre", unknown="popular")) == {"genre"}


@pytest.mark.parametrize("node_type", [None, "item"])
def test_unknown_id_does_not_make_the_filters_ambiguous(shop, node_type, caplog):
    options = {"node_type": node_type, "unknown": "skip", "keep_known": True}
    results = shop.recommend([10, 99], candidates=[0, 1], exclude=[(10, 0), (0, 1)], **options)
    assert [get_ids(matches) for matches in results] == [{1}, set()]
    assert "exclude" not in caplog.text


def test_exclude_counts_only_ids_that_no_node_type_has(shop, caplog):
    shop.recommend(0, node_type="user", exclude=[(10, 0), (0, 1), (99, 1), (0, 99)])
    assert "skipped 2 pairs" in caplog.text


@pytest.mark.parametrize("options", [{"candidates": [1]}, {"exclude": [(99, 1)]}])
def test_ambiguous_result_id_is_resolved_by_the_advised_option(shop, options):
    with pytest.raises(arcvec.InputError, match=f"{next(iter(options))}: '1' is an id .* pass a relation"):
        shop.recommend([99], unknown="popular", **options)
    assert get_result_types(shop.recommend([99], unknown="popular", relation="in", **options)) == {"genre"}


@pytest.mark.parametrize("by", ["ranker", "vectors"])
def test_unseen_node_takes_the_type_and_the_relation_of_its_links(shop, by):
    options = {"k": 30, "by": by, "exclude": [("(new)", 5), (0, 1)]}
    matches = arcvec.recommend_for_links(shop, [2, 4], **options)
    assert sorted(match.id for match in matches) == sorted(set(range(20)) - {2, 4, 5})
    assert len(arcvec.recommend_for_links(shop, [0], node_type="user", **options)) == 18
