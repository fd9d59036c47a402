import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import arcvec
from arcvec.evaluation import communities
from arcvec.ranking import folds, ranker


@pytest.fixture(scope="module")
def embedding():
    """A model whose graph is large enough for a holdout, and has 20 components of two nodes each."""
    graph = communities(6000, 60_000, seed=3)
    pairs = 6000 + np.arange(40).reshape(-1, 2)
    return arcvec.ArcVec(32, epochs=6).fit(np.vstack([graph.edges(), pairs])).embedding_


def test_ranker_learns_weights_for_embedding_and_low_rank_features(embedding):
    correction, mlp = embedding.metadata.ranker.correction, embedding.proximity.learned.mlp
    for weights, name in (correction, "cosine with its in-neighbors"), (mlp, "low rank, fine"):
        index, prior_weight = weights.features.index(name), ranker.PRIOR_WEIGHTS.get(name, 0)
        assert weights.linear[index] != pytest.approx(prior_weight, abs=1e-5)
        assert any(unit[index] for unit in weights.hidden)


@pytest.mark.parametrize(
    "options",
    [
        {"k": 3},
        {"k": 700},
        {"keep_known": True},
        {"new_only": True},
        {"candidates": range(0, 6000, 40)},
        {"candidates": range(0, 6000, 3)},
        {"exclude": {7: range(5500)}},
    ],
    ids=lambda options: next(iter(options)),
)
def test_ranker_returns_k_results_with_scores_independent_of_filters(embedding, options):
    nodes, options = [7, 6000, *range(100, 130)], {"k": 20} | options
    results = embedding.recommend(nodes, **options)
    table = results.columns()
    assert [len(matches) for matches in results] == [options["k"]] * len(nodes)
    np.testing.assert_array_equal(table["score"], embedding.score(table["source"], table["target"], by="ranker"))
    assert results[:2][0] == embedding.recommend(7, **options)
    assert results[1] == embedding.recommend(6000, **options)


def test_fallback_retrieval_uses_the_vectors_for_unreachable_nodes(embedding):
    vector_results = {match.id for match in embedding.recommend(6000, 30, by="vectors")}
    assert len({match.id for match in embedding.recommend(6000, 10)} & vector_results) >= 3


def test_fallback_retrieval_searches_beyond_its_first_candidate_pool(embedding):
    least_linked = np.argsort(embedding.graph.incoming.get_row_lengths(), kind="stable")[:5]
    blocked = np.setdiff1d(embedding.ids, least_linked)
    assert {match.id for match in embedding.recommend(6001, exclude={6001: blocked})} == set(least_linked) - {6001}


def test_recommend_is_identical_across_thread_counts_orders_and_copies(embedding, tmp_path, monkeypatch):
    expected = embedding.recommend(n_jobs=1).to_frame()
    embedding.save(tmp_path / "model")
    loaded = arcvec.load(tmp_path / "model")
    with ThreadPoolExecutor(3) as pool:
        batches = list(pool.map(lambda ids: loaded.recommend(ids, n_jobs=3), np.array_split(embedding.ids, 3)))
    assert arcvec.Rankings.concatenate(batches).to_frame().equals(expected)
    monkeypatch.setattr("arcvec.inference.two_stage_search.REORDER_NODE_THRESHOLD", 1000)
    monkeypatch.setattr("arcvec.inference.two_stage_search.RESULTS_PER_CHUNK", 25_000)
    assert pickle.loads(pickle.dumps(embedding)).recommend().to_frame().equals(expected)


def test_fit_retrains_on_the_held_out_edges(monkeypatch):
    graph, holdouts = communities(6000, 60_000, seed=3), []
    sample_holdout = folds.sample_holdout
    monkeypatch.setattr(
        folds, "sample_holdout", lambda *arguments: holdouts.append(sample_holdout(*arguments)) or holdouts[0]
    )
    embedding = arcvec.ArcVec(64).fit(graph).embedding_
    assert embedding.graph.n_edges == graph.n_edges
    sources, targets = holdouts[0].held_out.get_entry_rows(), holdouts[0].held_out.columns
    tenth_best = embedding.recommend(sources, by="vectors").columns()["score"][9::10]
    assert (embedding.score(sources, targets) > tenth_best).mean() > 0.55  # about 0.25 without `_train_on_holdout`


def test_recommend_uses_the_vectors_where_the_ranker_is_unavailable(embedding):
    assert embedding.recommend(7, direction="in") == embedding.recommend(7, direction="in", by="vectors")
    assert embedding.recommend(7) == embedding.recommend(7, by="ranker") != embedding.recommend(7, by="vectors")
    with pytest.raises(arcvec.SettingError, match="direction='in' needs by='vectors'"):
        embedding.recommend(7, by="ranker", direction="in")
    for name in "arcvec", "hope":
        format_1_embedding = arcvec.load(Path(__file__).parents[1] / "fixtures" / f"format-1-{name}.arcvec")
        assert format_1_embedding.recommend(format_1_embedding.ids[0]) == format_1_embedding.recommend(
            format_1_embedding.ids[0], by="vectors"
        )
        with pytest.raises(arcvec.SettingError, match="no ranker"):
            format_1_embedding.score(*format_1_embedding.ids[:2], by="ranker")


def test_sample_holdout_never_makes_a_graph_two_sided():
    """One item links to another. A fold that holds out that edge must not be trained with one shared matrix."""
    users, items = np.random.default_rng(0).integers(40, size=(2, 900))
    graph = arcvec.Graph.from_edges([*users, 40], [*(items + 40), 41])
    holdouts = [folds.sample_holdout(graph, False, np.random.default_rng(seed)) for seed in range(200)]
    assert not any(fold.graph.is_two_sided for fold in holdouts)
    assert 0 < sum(41 in fold.held_out.get_row(40) for fold in holdouts) < 20
