import numpy as np
import pytest
import reference
from hypothesis import given, strategies as st
from sklearn.metrics import roc_auc_score

import arcvec
from arcvec import evaluation
from arcvec.evaluation.metrics import compute_auc_and_hits
from arcvec.evaluation.scorers import select_top_columns
from arcvec.io.writers.graph import write_edges, write_pairs
from arcvec.model.model import Model


@pytest.fixture(scope="module")
def split(community_graph):
    return evaluation.split(community_graph)


@pytest.fixture(scope="module")
def embedding(split):
    return arcvec.ArcVec(32).fit(split.train).embedding_


def get_values(metrics):
    return {name: metric.value for name, metric in metrics.items()}


def build_embedding(graph, source, target):
    return arcvec.Embedding(Model.from_vectors(graph, np.float32(source), np.float32(target)))


def test_metrics_match_reference_scorer(reference_scorer, split, embedding, tmp_path):
    embedding = build_embedding(split.train, embedding.source, embedding.target)
    arcvec.export(embedding, npz := tmp_path / "v.npz")
    write_edges(split.train, tmp_path / "train.tsv")
    labels = (embedding.ids, embedding.source[:, :3].argmax(axis=1))
    np.savetxt(tmp_path / "labels.tsv", np.column_stack(labels), "%d")
    for name in "test", "negatives":
        write_pairs(embedding.ids, *getattr(split, name).T, tmp_path / f"{name}.tsv")
    expected = (
        reference_scorer.links(npz, tmp_path)
        | reference_scorer.reconstruction(npz, tmp_path / "train.tsv")
        | reference_scorer.classify(npz, tmp_path / "labels.tsv")
    )
    actual = get_values(
        evaluation.link_prediction(embedding, split)
        | evaluation.reconstruction(embedding)
        | evaluation.classification(embedding, labels)
    )
    assert {name: actual[name] for name in expected} == pytest.approx(expected, abs=1e-6)


@given(*[st.lists(st.integers(0, 9), min_size=1)] * 2)
def test_auc_matches_scikit_learn(positive, negative):
    expected = roc_auc_score([1] * len(positive) + [0] * len(negative), positive + negative)
    assert compute_auc_and_hits(np.array(positive), np.array(negative))["auc"].value == pytest.approx(expected)


@given(st.integers(0, 99), st.integers(1, 400), st.integers(1, 30), st.integers(1, 500))
def test_select_top_columns_matches_full_sort(seed, n, k, distinct_count):
    rng = np.random.default_rng(seed)
    row, tie_order = np.where(rng.random(n) < 0.3, -np.inf, rng.integers(distinct_count, size=n)), rng.permutation(n)
    expected = [i for i in np.lexsort((tie_order, -row))[:k] if row[i] > -np.inf]
    assert select_top_columns(row[None], k, tie_order).columns.tolist() == expected


@pytest.mark.parametrize("standard_deviation", [0, 1], ids=["all tied", "random"])
def test_uninformative_vectors_score_at_chance_level(split, standard_deviation):
    matrices = 1 - standard_deviation + np.random.default_rng(0).normal(0, standard_deviation, (2, 1500, 8))
    metrics = get_values(evaluation.link_prediction(build_embedding(split.train, *matrices), split))
    assert [metrics[name] for name in ("auc", "source_auc", "direction")] == pytest.approx([0.5] * 3, abs=0.04)
    assert metrics["hits@100"] == pytest.approx(100 / len(split.negatives), abs=0.025)
    assert max(metrics["recall@10"], metrics["mrr"], metrics["map@10"]) < 0.025


def test_oracle_vectors_score_1(split, community_graph):
    oracle = build_embedding(split.train, community_graph.adjacency().toarray(), np.eye(1500))
    metrics = get_values(
        evaluation.link_prediction(oracle, split, k=100) | evaluation.pair_precision(oracle, split, [100])
    )
    del metrics["coverage@100"], metrics["hub_share@100"]
    assert metrics == pytest.approx(dict.fromkeys(metrics, 1))
    degrees = evaluation.degree_distributions(build_embedding(community_graph, oracle.source, oracle.target))
    assert all(degrees[side].tolist() == degrees[f"rebuilt_{side}"].tolist() for side in ("in", "out"))


def test_ranking_metrics_match_manual_calculation():
    graph = arcvec.Graph.from_edges([0, 198], [1, 0], nodes=np.arange(200))
    ranked_by_id = build_embedding(graph, np.ones((200, 1)), -np.arange(200)[:, None])
    metrics = get_values(
        evaluation.link_prediction(
            ranked_by_id, evaluation.Split.of(graph, np.array([[0, 3], [0, 5], [0, 150], [1, 181]]))
        )
    )
    assert metrics["map@10"] == pytest.approx((1 / 2 + 2 / 4) / 3 / 2)
    assert metrics["hope_map@10"] == pytest.approx((1 / 2 + 2 / 4) / 2 / 2)
    assert metrics["mrr"] == pytest.approx((1 / 2 + 0) / 2)
    assert (metrics["recall@10"], metrics["hit_rate@10"]) == pytest.approx((1 / 3, 1 / 2))


def test_coverage_and_hub_share_match_manual_calculation():
    ring = [(node, (node + 1) % 200) for node in range(200)]
    graph = arcvec.Graph.from_edges(*np.array([*ring, (50, 0), (60, 0), (50, 7)]).T)  # hubs (top 1%): 0 and 7
    ranked_by_id = build_embedding(graph, np.ones((200, 1)), -np.arange(200)[:, None])
    metrics = get_values(
        evaluation.link_prediction(ranked_by_id, evaluation.Split.of(graph, np.array([[100, 3], [60, 5]])), k=5)
    )
    assert (metrics["coverage@5"], metrics["hub_share@5"]) == pytest.approx((6 / 200, 1 / 10))


def test_link_prediction_uses_rankings_of_recommend(split, embedding):
    held_out = {}
    for source, target in embedding.ids[split.test].tolist():
        held_out.setdefault(source, set()).add(target)
    recommended = [{match.id for match in matches[:10]} for matches in embedding.recommend(list(held_out), 100)]
    recalls = [
        len(top_ids & targets) / len(targets) for top_ids, targets in zip(recommended, held_out.values(), strict=True)
    ]
    assert evaluation.link_prediction(embedding, split)["recall@10"].value == pytest.approx(np.mean(recalls))


def test_link_prediction_reports_metrics_with_and_without_ranker(split, embedding):
    metrics = get_values(evaluation.link_prediction(embedding, split))
    vector_metrics = get_values(
        evaluation.link_prediction(build_embedding(split.train, embedding.source, embedding.target), split)
    )
    assert metrics["vectors_map@10"] == vector_metrics["map@10"] != metrics["map@10"]
    assert metrics["vectors_new_map@10"] == vector_metrics["new_map@10"]
    assert metrics["auc"] == vector_metrics["auc"]
    assert not [name for name in vector_metrics if name.startswith("vectors_")]
    results = evaluation.compare(split, methods=["arcvec"], n_components=32).results
    assert results["arcvec"].figures["map@10"].value == metrics["map@10"]
    assert get_values(results["arcvec, vectors"].figures) == vector_metrics


def test_proximity_scorer_matches_embedding_with_same_scores(split):
    scorer = evaluation.ProximityScorer(arcvec.Katz(), split.train)
    equivalent_embedding = build_embedding(split.train, scorer.score_all(np.arange(1500, dtype=np.int32)), np.eye(1500))
    actual, expected = (
        get_values(evaluation.link_prediction(model, split, sample=300)) for model in (scorer, equivalent_embedding)
    )
    assert actual == pytest.approx(expected, abs=0.01)


def test_similarity_search_matches_manual_calculation():
    graph = arcvec.Graph.from_edges([0, 1], [1, 2], nodes=np.arange(50))
    ranked_by_id = build_embedding(graph, np.ones((50, 1)), -np.arange(50)[:, None])
    metrics = get_values(evaluation.similarity_search(ranked_by_id, {0: "a", 1: "a", 40: "b", 41: "b"}))
    assert metrics == pytest.approx({"search_map": 0.5, "search_f": np.mean([2 / 11, 2 / 21, 2 / 31]) / 2})


def test_approximation_error_matches_formula():
    adjacency = reference.generate_matrix(50)
    embedding = arcvec.HOPE(5, proximity="rwr").fit(reference.graph_from_matrix(adjacency)).embedding_
    error = np.linalg.norm(reference.compute_rwr(adjacency) - embedding.source @ embedding.target.T)
    expected = {"rmse": error / 50, "nrmse": error / np.linalg.norm(reference.compute_rwr(adjacency))}
    assert get_values(evaluation.approximation_error(embedding, arcvec.RWR())) == pytest.approx(expected, rel=1e-4)


def test_transitivity_matches_path_counts(community_graph):
    adjacency = community_graph.adjacency().toarray()
    paths = adjacency @ adjacency * (1 - np.eye(len(adjacency)))
    metrics = get_values(evaluation.transitivity(community_graph))
    assert metrics["transitive_forward"] == pytest.approx((paths * adjacency).sum() / paths.sum(), rel=0.03)
    assert metrics["transitive_backward"] == pytest.approx((paths * adjacency.T).sum() / paths.sum(), rel=0.05)


def test_load_vectors_aligns_rows_by_id(split, embedding, tmp_path):
    order = np.random.default_rng(0).permutation(1500)
    np.savez(
        tmp_path / "two.npz",
        ids=embedding.ids[order].astype(str),
        source=embedding.source[order],
        target=embedding.target[order],
    )
    for side in "source", "target":
        arcvec.export(embedding, tmp_path / side, "word2vec", side)
    for loaded in (
        evaluation.load_vectors(tmp_path / "two.npz", split.train),
        evaluation.load_vectors(tmp_path / "source", split.train, tmp_path / "target"),
    ):
        np.testing.assert_array_equal(reference.get_raw_vectors(loaded), reference.get_raw_vectors(embedding))
    assert (
        evaluation.link_prediction(evaluation.load_vectors(tmp_path / "source", split.train), split)[
            "classifier_auc"
        ].value
        > 0.6
    )


def test_evaluate_rejects_unknown_task_beside_all(fitted):
    with pytest.raises(arcvec.SettingError, match="unknown task 'typo'"):
        evaluation.evaluate(fitted, tasks=["all", "typo"])
