import json

import numpy as np
import pytest

import arcvec
from arcvec import evaluation
from arcvec.io.writers.graph import write_edges, write_pairs

ONE_SIDED_METRIC_SUBSTRINGS = "direction", "new_", "search"


@pytest.fixture(scope="module", params=["overlapping ids", "text users", "one id space"])
def graph(request, community_graph):
    users, items = community_graph.edges().T
    if request.param == "one id space":
        return arcvec.Graph.from_edges(users, items + 10_000)
    users = [f"u{user}" for user in users] if request.param == "text users" else users
    return arcvec.Graph.from_edges(users, items, bipartite=True)


@pytest.fixture(scope="module")
def split(graph):
    return evaluation.split(graph)


@pytest.fixture(scope="module")
def embedding(split):
    return arcvec.ArcVec(32).fit(split.train).embedding_


def test_negatives_are_non_edges_from_users_to_items(graph, split):
    for negatives in split.negatives, evaluation.Split.of(split.train, split.test).negatives:
        assert (graph.domain.target_mask[negatives] == [False, True]).all()
        assert not graph.outgoing.contains(*negatives.T).any()


class UserBiasedOracle:
    """A scorer that gives 1 to each edge of `graph` and 2 to each user, so that ranking any user lowers the metrics."""

    def __init__(self, graph, train):
        self.graph, self._scores = train, np.float32(graph.adjacency().toarray() + 2 * ~graph.domain.target_mask)

    def score_rows(self, sources, targets):
        return self._scores[sources, targets]

    def score_all(self, sources):
        return self._scores[sources]


def test_metrics_rank_only_items(graph, split):
    metrics = evaluation.link_prediction(UserBiasedOracle(graph, split.train), split)
    metrics |= evaluation.pair_precision(UserBiasedOracle(graph, split.train), split, [100])
    metrics |= evaluation.reconstruction(UserBiasedOracle(graph, graph))
    for name in "auc", "source_auc", "map@10", "ndcg@20", "reconstruction", "link_precision@100":
        assert metrics[name].value == pytest.approx(1), name


def test_evaluate_omits_one_sided_metrics(split, embedding):
    labels = {item: int(item) % 2 for item in split.train.ids[split.train.domain.target_mask]}
    metrics = evaluation.evaluate(embedding, split, None, "all")
    assert not [name for name in metrics if any(substring in name for substring in ONE_SIDED_METRIC_SUBSTRINGS)]
    with pytest.raises(arcvec.SettingError, match="not two-sided"):
        evaluation.evaluate(embedding, labels=labels, tasks="search")


def test_recall_and_ndcg_match_reference_scorer(reference_scorer, community_graph, tmp_path):
    split = evaluation.split(arcvec.Graph.from_edges(*community_graph.edges().T, bipartite=True))
    embedding = arcvec.HOPE(16).fit(split.train).embedding_
    embedding.recommend(k=20).to_frame().write_csv(tmp_path / "recommendations.tsv", separator="\t")
    write_edges(split.train, tmp_path / "train.tsv")
    write_pairs(split.train.ids, *split.test.T, tmp_path / "test.tsv")
    expected, actual = (
        reference_scorer.ranked(tmp_path / "recommendations.tsv", tmp_path),
        evaluation.link_prediction(embedding, split),
    )
    assert {name: actual[name].value for name in expected} == pytest.approx(expected, abs=1e-6)


def test_exported_vectors_give_same_scores_as_model(split, embedding, tmp_path):
    arcvec.export(embedding, tmp_path / "both.npz")
    for side in "source", "target":
        arcvec.export(embedding, tmp_path / side, "word2vec", side)
    expected = embedding.score_rows(*split.test.T)
    for loaded in (
        evaluation.load_vectors(tmp_path / "both.npz", split.train),
        evaluation.load_vectors(tmp_path / "source", split.train, tmp_path / "target"),
    ):
        np.testing.assert_allclose(loaded.score_rows(*split.test.T), expected, atol=1e-5)
        assert split.train.domain.target_mask[loaded.recommend().best.columns].all()


def test_load_vectors_accepts_single_matrix_only_for_disjoint_ids(tmp_path):
    (tmp_path / "vectors").write_text("3 1\n1 2\n2 3\n3 5\n")
    disjoint, overlapping = (arcvec.Graph.from_edges([1, 1], items, bipartite=True) for items in ([2, 3], [1, 3]))
    assert evaluation.load_vectors(tmp_path / "vectors", disjoint).score(1, [2, 3]).tolist() == [6, 10]
    with pytest.raises(arcvec.InputError, match="a table of its own"):
        evaluation.load_vectors(tmp_path / "vectors", overlapping)


def test_side_selects_id_space_of_labels():
    pairs = np.array([(user, item) for user in range(60) for item in range(60) if user % 2 == item // 30])
    embedding = arcvec.HOPE(4).fit(arcvec.Graph.from_edges(*pairs.T, bipartite=True)).embedding_
    for side, labels in ("source", np.arange(60) % 2), ("target", np.arange(60) // 30):
        assert evaluation.evaluate(embedding, labels=(np.arange(60), labels), side=side)["micro_f1"].value == 1
    with pytest.raises(arcvec.InputError, match="side='target'"):
        evaluation.classification(embedding, (np.arange(60), labels))


def test_approximation_error_of_hope_covers_source_target_block(split):
    model = arcvec.HOPE(8).fit(split.train)
    error = evaluation.approximation_error(model.embedding_, model.proximity_)["nrmse"].value
    assert error**2 == pytest.approx(model.relative_error_, rel=0.03)


def test_compare_evaluates_two_sided_baselines(split):
    comparison = evaluation.compare(split, methods=["hope"], n_components=16)
    recalls = {name: result.figures["recall@20"].value for name, result in comparison.results.items()}
    assert list(recalls) == ["hope", "popularity", "item-kNN", "RP3beta"]
    assert recalls["RP3beta"] > recalls["popularity"] > 0.1
    assert recalls["item-kNN"] > 0.1


@pytest.mark.parametrize("has_times", [False, True])
def test_split_command_files_round_trip(cli, community_graph, tmp_path, has_times):
    users, items = community_graph.edges()[:4000].T
    times = np.random.default_rng(0).integers(999, size=len(users)) if has_times else None
    graph = arcvec.Graph.from_edges([f"u{user}" for user in users], items, times=times, bipartite=True)
    write_edges(graph, tmp_path / "all.tsv")
    cli("split", "all.tsv", "-o", "split")
    split, train = evaluation.split(graph), arcvec.read_graph(tmp_path / "split" / "train.tsv")
    assert (train.bipartite, train.ids.tolist()) == (True, split.train.ids.tolist())
    assert all(map(np.array_equal, train.to_events(), split.train.to_events()))
    embedding = arcvec.HOPE(8).fit(train).embedding_
    embedding.save(tmp_path / "model")
    actual = json.loads(cli("evaluate", "model", "split", "--json").stdout)
    expected = evaluation.evaluate(embedding, split)
    assert [actual[name] for name in expected] == pytest.approx(
        [metric.value for metric in expected.values()], abs=0.01
    )
