"""The default method on graphs with relations: what it learns, what its queries return, and its file."""

import pickle
from contextlib import suppress

import numpy as np
import polars as pl
import pytest
from fixtures import synthetic

import arcvec
from arcvec.graph.relations import extract_triples
from arcvec.ranking.relational import lanes
from arcvec.ranking.relational.folds import create_fold
from arcvec.ranking.relational.parameters import WalkConfig
from arcvec.training.checkpoints import Checkpointer

FAMILY, RATINGS = synthetic.generate_family_triples(400), synthetic.generate_ratings(200, 60, 12)
SHOP = synthetic.generate_shop_events(160, 400)
IS_HELD_OUT = (pl.col("relation") == "aunt") & (pl.col("source") < 40)


def fit(edges, n_components=16, n_jobs=None, epochs=4, **options):
    return arcvec.ArcVec(n_components, epochs=epochs, n_jobs=n_jobs).fit(arcvec.read_graph(edges, **options)).embedding_


def get_pairs(table, *columns):
    frame = table if isinstance(table, pl.DataFrame) else table.to_frame()
    return set(frame.select(columns or ("source", "target")).iter_rows())


@pytest.fixture(scope="module")
def family():
    return fit(FAMILY.filter(~IS_HELD_OUT))


@pytest.fixture(scope="module")
def ratings():
    return fit(RATINGS, epochs=20)


@pytest.fixture(scope="module")
def shop():
    return fit(SHOP, predict="buy")


@pytest.mark.parametrize(("direction", "column"), [("out", "source"), ("in", "target")])
def test_ranker_learns_a_composition_of_relations(family, direction, column):
    held_out = FAMILY.filter(IS_HELD_OUT)
    results = family.recommend(held_out[column], 1, relation="aunt", direction=direction)
    assert len(get_pairs(results) & get_pairs(held_out)) >= 0.95 * len(held_out)


def test_strongest_metapath_is_the_composition(family):
    aunt, mother, sister = (family.graph.relations.index(name) for name in ("aunt", "mother", "sister"))
    strongest = family.metadata.relational.metapaths[aunt][0]
    assert strongest.steps == (2 * mother, 2 * sister)
    assert strongest.fraction > 0.5


def test_one_relation_per_node_equals_separate_queries(family):
    nodes, relations = [5, 7, 5, 999, 9], ["aunt", "friend", "mother", "aunt", "aunt"]
    results = family.recommend(nodes, 3, relation=relations, unknown="skip", candidates=iter(range(350)))
    for node, relation, matches in zip(nodes, relations, results, strict=True):
        expected = family.recommend(node, 3, relation=relation, unknown="skip", candidates=range(350))
        assert [match.id for match in matches] == [match.id for match in expected]
    assert results.columns()["relation"][::3].tolist() == ["aunt", "friend", "mother", "aunt"]


@pytest.mark.parametrize("by", ["ranker", "vectors"])
def test_score_equals_the_recommended_score_whatever_the_filters(family, by):
    matches = family.recommend(3, 20, relation="sister", by=by)
    ids, scores = zip(*matches, strict=True)
    np.testing.assert_allclose(family.score(3, ids, by=by, relation="sister"), scores, atol=1e-4)
    filtered = family.recommend(3, 20, relation="sister", by=by, candidates=ids[5:])
    np.testing.assert_allclose([match.score for match in filtered], scores[5:], atol=1e-4)


@pytest.mark.parametrize("by", ["ranker", "vectors"])
def test_queries_return_k_results_wherever_k_exist(family, by):
    assert len(family.recommend(50, 398, relation="aunt", by=by)) == 398
    assert len(family.recommend(50, 320, relation="aunt", by=by, candidates=range(60, 390))) == 320


@pytest.mark.parametrize("dim", [16, 7])
def test_vectors_follow_the_documented_formula(dim):
    embedding = fit(FAMILY, dim, epochs=1)
    source, target, relations = (
        np.ascontiguousarray(vectors[..., : dim - dim % 2]).view(np.complex64)
        for vectors in (embedding.source, embedding.target, embedding.relation_vectors)
    )
    for index, direction in enumerate(("out", "in")):
        expected = ((source * relations[2, index]) @ target.conj().T).real
        table = embedding.recommend(range(20), by="vectors", relation="mother", direction=direction).columns()
        np.testing.assert_allclose(table["score"], expected[table["source"], table["target"]], atol=1e-5)
    assert embedding.score(1, 2) == pytest.approx(embedding.source[1] @ embedding.target[2], abs=1e-5)


@pytest.mark.cuda
def test_cuda_search_applies_the_relation(family):
    on_cpu, on_gpu = (
        family.recommend(range(9), relation="aunt", by="vectors", device=name) for name in ("cpu", "cuda")
    )
    assert get_pairs(on_gpu) == get_pairs(on_cpu)


def test_dislikes_count_against_like_items(ratings):
    table = ratings.recommend(k=5).columns()
    assert np.mean(table["source"] % 2 == table["target"] % 2) > 0.97


@pytest.mark.parametrize("method", [arcvec.ArcVec, arcvec.ELTRA, arcvec.HOPE])
@pytest.mark.parametrize("direction", ["out", "in"])
def test_negative_pairs_are_never_recommended(ratings, method, direction):
    embedding = ratings if method is arcvec.ArcVec else method(8).fit(RATINGS).embedding_
    disliked, liked = (get_pairs(RATINGS.filter(rating=stars), "user", "item") for stars in (1, 5))
    for by in "vectors", None:
        assert not get_pairs(embedding.recommend(k=200, direction=direction, by=by)) & (disliked | liked)
        kept = get_pairs(embedding.recommend(k=200, direction=direction, by=by, keep_known=True))
        assert liked <= kept
        assert not kept & disliked
    with pytest.raises(arcvec.SettingError, match="never recommended"):
        embedding.recommend(0, relation="negative")


def test_classify_predicts_signs_of_new_pairs(ratings):
    users, items = np.random.default_rng(0).integers([200, 60], size=(500, 2)).T
    probabilities = ratings.classify(users, items)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-5)
    assert (
        np.mean((probabilities[:, ratings.graph.relations.index("positive")] > 0.5) == (users % 2 == items % 2)) > 0.9
    )


def test_unseen_node_gets_items_like_its_links(ratings):
    for by in "ranker", "vectors":
        matches = arcvec.recommend_for_links(ratings, [1, 3, 5], 10, by=by)
        assert {match.id % 2 for match in matches} == {1}
        assert not {1, 3, 5} & {match.id for match in matches}


def test_viewed_items_are_recommended_for_purchase(shop):
    results = shop.recommend(k=3)
    assert set(results.columns()["target_type"]) == {"item"}
    not_bought = get_pairs(SHOP.filter(relation="view")) - get_pairs(SHOP.filter(relation="buy"))
    assert len(get_pairs(results) & not_bought) > 0.9 * len(not_bought)
    assert not get_pairs(shop.recommend(k=3, relation="view")) & get_pairs(SHOP.filter(relation="view"))


def test_relation_and_node_type_select_the_id_space(shop):
    assert get_pairs(shop.recommend([2], 9, relation="in"), "source_type", "target_type") == {("item", "genre")}
    assert get_pairs(shop.recommend([2], direction="in"), "source_type", "target_type") == {("user", "item")}
    assert shop.recommend(2, node_type="genre") == []
    similar = shop.most_similar([2, 2], node_type=["genre", "user"])
    assert get_pairs(similar, "source_type", "target_type") == {("genre", "genre"), ("user", "user")}
    assert shop.score(2, 2, relation="in") == shop.score(2, 2, relation="in", source_type="item", target_type="genre")
    with pytest.raises(arcvec.InputError, match="node_type"):
        shop.most_similar(2)


def test_node_table_gives_recommendations_to_nodes_without_edges():
    edges = synthetic.generate_topic_edges(300, 300, 3000, 6)
    edges = edges.filter((pl.nth(0) >= 10) & (pl.nth(1) >= 10)).with_columns(relation=pl.int_range(pl.len()) % 2)
    embedding = fit(edges, nodes=synthetic.generate_node_table(300, 6), relation="relation", bipartite=False)
    table = embedding.recommend(range(10), 5).columns()
    assert len(table["source"]) == 50
    assert np.mean(table["source"] % 6 == table["target"] % 6) > 0.8
    assert np.mean([match.id % 6 == 1 for match in arcvec.recommend_for_links(embedding, text="t1w2 t1w5")]) > 0.7


def test_times_favor_recent_targets():
    edges = synthetic.generate_trending_edges(300, 6000, 4).with_columns(relation=pl.int_range(pl.len()) % 2)
    past, future = edges.sort("time")[:5700], edges.sort("time")[5700:]
    timed, untimed = (fit(past, relation="relation", time=time) for time in ("time", False))
    assert timed.metadata.relational.walks.uses_time
    hits = [len(get_pairs(model.recommend(k=5)) & get_pairs(future, *future.columns[:2])) for model in (timed, untimed)]
    assert hits[0] > 1.5 * hits[1]


@pytest.mark.parametrize("undirected", [False, True])
def test_random_folds_partition_the_triples_without_leaks(undirected):
    graph = arcvec.read_graph(FAMILY, undirected=undirected)

    def get_triples(events):
        return set(zip(events.sources.tolist(), events.targets.tolist(), events.relations.tolist(), strict=True))

    folds = [create_fold(graph, WalkConfig(3, 10, ()), 10, 0, index) for index in range(10)]
    triples = get_triples(extract_triples(graph))
    assert sorted(triple for fold in folds for triple in get_triples(fold.held_out)) == sorted(triples)
    for fold in folds:
        held_out = get_triples(fold.held_out)
        assert get_triples(fold.training.triples) == triples - held_out
        assert not undirected or held_out == {(target, source, index) for source, target, index in held_out}


def test_results_survive_saving_pickling_and_any_thread_count(shop, tmp_path):
    shop.save(tmp_path / "model")
    expected = shop.recommend().to_frame()
    for other in arcvec.load(tmp_path / "model"), pickle.loads(pickle.dumps(shop)), fit(SHOP, n_jobs=1, predict="buy"):
        assert other.recommend().to_frame().equals(expected)
        np.testing.assert_array_equal(other.model.source, shop.model.source)


def test_resumed_fit_gives_the_same_vectors(family, tmp_path, monkeypatch):
    save_if_due, graph = Checkpointer.save_if_due, family.graph

    def save_and_interrupt(checkpointer, get_state):
        save_if_due(checkpointer, get_state)
        if (tmp_path / "checkpoint").exists():
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(Checkpointer, "save_if_due", save_and_interrupt)
        arcvec.ArcVec(16, epochs=4).fit(graph, checkpoint=tmp_path / "checkpoint", checkpoint_every=0)
    assert (tmp_path / "checkpoint").exists()
    resumed = arcvec.ArcVec(16, epochs=4).fit(graph, checkpoint=tmp_path / "checkpoint", resume=True).embedding_
    np.testing.assert_array_equal(resumed.source, family.source)


def test_stored_walk_weights_are_bounded_per_relation(monkeypatch):
    monkeypatch.setattr(lanes, "MAX_STORED_ROWS", 20)
    rng = np.random.default_rng(0)
    graph = arcvec.Graph.from_edges(*rng.integers(40, size=(2, 600)), relations=rng.integers(30, size=600))
    weights = arcvec.ArcVec(8, epochs=1).fit(graph).embedding_.model.relational.lanes
    assert weights.changed_rows.get_row_lengths().max() == 20


def test_plain_model_rejects_relation_options(fitted):
    with pytest.raises(arcvec.SettingError, match="no relations"):
        fitted.recommend(0, relation="buy")
    with pytest.raises(arcvec.SettingError, match="relations or ratings"):
        fitted.classify(0, 1)
