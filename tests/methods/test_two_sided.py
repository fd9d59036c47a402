"""Two-sided graphs of users and items, with separate id spaces and with a single one."""

import json

import numpy as np
import polars as pl
import pytest
import reference
from safetensors.numpy import load_file

import arcvec
from arcvec.backends import open_backend
from arcvec.graph.graph import Graph
from arcvec.methods.registry import create_method
from arcvec.proximity.base import ProximityContext
from arcvec.training.sampling import NegativeSampler

N_USERS, N_ITEMS, N_TOPICS = 240, 120, 6
METHODS = {"arcvec": arcvec.ArcVec, "eltra": arcvec.ELTRA, "hope": arcvec.HOPE}


def generate_ratings():
    """Return (user, item) index pairs. Each user has about 50% of the items of its topic, and 0.5% of the others."""
    is_same_topic = np.arange(N_USERS)[:, None] % N_TOPICS == np.arange(N_ITEMS) % N_TOPICS
    return np.argwhere(np.random.default_rng(0).random((N_USERS, N_ITEMS)) < np.where(is_same_topic, 0.5, 0.005))


class IdScheme:
    """Maps user and item indices to ids. In one id space, users are even and items odd, so their rows interleave."""

    def __init__(self, bipartite):
        self.bipartite = bipartite

    def get_user_ids(self, indices):
        return np.asarray(indices) if self.bipartite else 2 * np.asarray(indices)

    def get_item_ids(self, indices):
        return np.asarray(indices) if self.bipartite else 2 * np.asarray(indices) + 1

    def get_edges(self, pairs):
        return np.column_stack([self.get_user_ids(pairs[:, 0]), self.get_item_ids(pairs[:, 1])])

    def build_graph(self, pairs):
        return Graph.from_edges(*self.get_edges(pairs).T, bipartite=self.bipartite)

    def compute_topic_precision(self, rankings):
        """Return the fraction of the pairs in `rankings` whose source and target have the same topic."""
        columns, step = rankings.columns(), 1 if self.bipartite else 2
        return np.mean(columns["source"] // step % N_TOPICS == columns["target"] // step % N_TOPICS)


@pytest.fixture(scope="module", params=[True, False], ids=["two id spaces", "one id space"])
def id_scheme(request):
    return IdScheme(request.param)


@pytest.fixture(scope="module", params=METHODS)
def estimator(request):
    return METHODS[request.param](N_TOPICS if request.param == "hope" else 16)


@pytest.fixture(scope="module")
def embedding(estimator, id_scheme):
    return estimator.fit(id_scheme.build_graph(generate_ratings())).embedding_


@pytest.fixture(scope="module")
def mixed_id_model():
    """A model with string user ids and integer item ids, in which "7" and 7 are different nodes."""
    return arcvec.ArcVec(16).fit(Graph.from_edges(["ann", "ann", "7", "7", "7"], [7, 8, 7, 8, 9], bipartite=True))


def test_recommend_returns_opposite_side_nodes_of_same_topic(embedding, id_scheme):
    users, items = id_scheme.get_user_ids(range(N_USERS)), id_scheme.get_item_ids(range(N_ITEMS))
    for direction, query_nodes in ("out", users), ("in", items):
        rankings = embedding.recommend(k=999, direction=direction)
        assert rankings.nodes.tolist() == query_nodes.tolist()
        columns = rankings.columns()
        assert len(columns["score"]) == N_USERS * N_ITEMS - len(generate_ratings())
        assert np.isin(columns["source"], users).all()
        assert np.isin(columns["target"], items).all()
        assert id_scheme.compute_topic_precision(embedding.recommend(k=3, direction=direction)) > 0.9
        matches = embedding.recommend(query_nodes[7], 5, direction=direction)
        assert [match.id for match in matches] == [match.id for match in rankings[7][:5]]


def test_sides_share_one_matrix_in_memory_and_on_disk(embedding, tmp_path):
    embedding.save(tmp_path / "model")
    matrices = [array for array in load_file(tmp_path / "model").values() if array.shape[1:] == (embedding.dim,)]
    assert [columns.shape for columns in matrices] == [(N_USERS + N_ITEMS, embedding.dim)]
    loaded = arcvec.load(tmp_path / "model")
    assert loaded.model.source is loaded.model.target
    assert loaded.recommend().to_frame().equals(embedding.recommend().to_frame())


def test_dot_product_of_exported_rows_equals_score(embedding, id_scheme, tmp_path):
    arcvec.export(embedding, tmp_path / "v.npz")
    with np.load(tmp_path / "v.npz") as file:
        assert set(file) == {"source", "target", *(["source_ids", "target_ids"] if id_scheme.bipartite else ["ids"])}
        sources, targets = (file["source_ids"], file["target_ids"]) if id_scheme.bipartite else (file["ids"],) * 2
        products = file["source"] @ file["target"].T
    scores = embedding.score(np.repeat(sources, len(targets)), np.tile(targets, len(sources)))
    np.testing.assert_allclose(scores, products.ravel(), atol=1e-4)
    assert np.count_nonzero(products) == N_USERS * N_ITEMS


@pytest.mark.parametrize("side", ["source", "target"])
def test_most_similar_returns_nodes_of_same_side(embedding, id_scheme, side):
    ids = id_scheme.get_user_ids(range(N_USERS)) if side == "source" else id_scheme.get_item_ids(range(N_ITEMS))
    vectors = getattr(embedding, side)[np.isin(getattr(embedding, f"{side}_ids"), ids), embedding.model.trained_columns]
    unit_vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    expected = np.sort(unit_vectors[1:] @ unit_vectors[0])[::-1]
    for matches in embedding.most_similar(ids[0], 999, side=side), embedding.most_similar(None, 999, side=side)[0]:
        assert {match.id for match in matches} == set(ids[1:])
        np.testing.assert_allclose([match.score for match in matches], expected, atol=1e-5)


def test_update_assigns_new_nodes_to_their_topic_and_keeps_other_users(estimator, id_scheme):
    pairs = generate_ratings()
    is_new = (pairs[:, 0] < N_TOPICS) | (pairs[:, 1] < N_TOPICS)
    original = estimator.fit(id_scheme.build_graph(pairs[~is_new])).embedding_
    updated = arcvec.update(original, id_scheme.get_edges(pairs[is_new]))
    assert updated.model.source is updated.model.target
    assert updated.graph.edges().tolist() == id_scheme.get_edges(pairs).tolist()
    assert id_scheme.compute_topic_precision(updated.recommend(id_scheme.get_user_ids(range(N_TOPICS)), 3)) > 0.9
    assert (
        id_scheme.compute_topic_precision(updated.recommend(id_scheme.get_item_ids(range(N_TOPICS)), 3, direction="in"))
        > 0.9
    )
    unaffected_users = id_scheme.get_user_ids(np.setdiff1d(range(N_USERS), pairs[is_new, 0]))
    is_unchanged = (
        reference.get_raw_vectors(updated, unaffected_users, side="source")
        == reference.get_raw_vectors(original, unaffected_users, side="source")
    ).all(axis=1)
    assert is_unchanged.mean() > (0.5 if isinstance(estimator, arcvec.HOPE) else 0.999)


def test_recommend_for_links_returns_items_for_unseen_user(embedding, id_scheme):
    links = id_scheme.get_item_ids(range(0, 60, N_TOPICS))
    recommended = [match.id for match in arcvec.recommend_for_links(embedding, [*links, 10**6], 5)]
    assert set(recommended) < set(id_scheme.get_item_ids(range(60, N_ITEMS, N_TOPICS)))


def test_update_can_make_two_sided_graph_one_sided(estimator):
    id_scheme = IdScheme(bipartite=False)
    original = estimator.fit(id_scheme.build_graph(generate_ratings())).embedding_
    updated = arcvec.update(original, [(0, 2 * N_TOPICS), (1, 0)])
    assert not updated.graph.is_two_sided
    assert updated.model.source is not updated.model.target
    assert len(updated.recommend(0, 999)) == N_USERS + N_ITEMS - 1 - len(updated.graph.outgoing.get_row(0))
    rankings = updated.recommend(id_scheme.get_user_ids(range(N_USERS)), 3)
    assert (rankings.columns()["target"] % 2).mean() > 0.9
    assert id_scheme.compute_topic_precision(rankings) > 0.9


def test_update_with_only_an_isolated_node(estimator):
    original = estimator.fit(IdScheme(bipartite=False).build_graph(generate_ratings())).embedding_
    updated = arcvec.update(original, [(9999, 9999)])
    assert updated.recommend(9999) == []
    assert [match.id for match in updated.recommend(0, 3)] == [match.id for match in original.recommend(0, 3)]


@pytest.mark.parametrize("method", ["arcvec", "eltra"])
def test_lists_and_negative_samples_contain_only_targets(method, id_scheme):
    graph = id_scheme.build_graph(generate_ratings())
    users, items, target_mask = graph.domain.source_rows, graph.domain.target_rows, graph.domain.target_mask
    with open_backend() as backend:
        fitted_method = create_method(method, list_length=30).fit_proximity(graph, backend)
        evaluator = fitted_method.proximity.create_evaluator(
            graph, ProximityContext(backend, target_filter=target_mask)
        )
        lists = fitted_method.create_lists(graph, evaluator, users)(np.arange(graph.n_nodes, dtype=np.int32))
    assert target_mask[lists.targets].all()
    assert ((np.diff(lists.offsets) > 0) == ~target_mask).all()
    if method == "eltra":
        assert np.median(np.diff(lists.offsets)[users]) == 30
    for n_samples in 20, None:
        sampler = NegativeSampler(np.ones(graph.n_nodes), n_samples, 0, items)
        assert target_mask[sampler.sample_batch(users, 0, 0).samples].all()


@pytest.mark.parametrize("n_users", [40, N_USERS])
@pytest.mark.parametrize("proximity", ["katz", "crw"])
def test_hope_factorizes_source_to_target_block(id_scheme, n_users, proximity):
    graph = id_scheme.build_graph(generate_ratings()[generate_ratings()[:, 0] < n_users])
    hope = arcvec.HOPE(8, proximity=proximity, tolerance=1e-4).fit(graph)
    users, items = graph.ids[graph.domain.source_mask], graph.ids[graph.domain.target_mask]
    pairs = np.repeat(users, len(items)), np.tile(items, len(users))
    block = hope.proximity_.score(graph, *pairs).reshape(len(users), -1)
    singular_values = np.linalg.svd(block, compute_uv=False)
    np.testing.assert_allclose(hope.singular_values_, singular_values[:8], rtol=1e-3)
    squared_error = np.square(block.ravel() - hope.embedding_.score(*pairs)).sum()
    assert squared_error == pytest.approx(np.square(singular_values[8:]).sum(), rel=1e-3)
    assert hope.relative_error_ == pytest.approx(squared_error / np.square(singular_values).sum(), rel=1e-3)


@pytest.mark.parametrize(
    "backend_options",
    [
        pytest.param({"device": "cuda"}, id="cuda", marks=pytest.mark.cuda),
        pytest.param({"cluster": "local", "n_jobs": 2}, id="ray", marks=pytest.mark.ray),
    ],
)
def test_hope_and_recommend_match_cpu_on_other_backends(backend_options):
    users, items = np.random.default_rng(0).integers((14, 20), size=(70, 2)).T
    graph = Graph.from_edges(users, items, times=np.arange(70), bipartite=True)
    expected, actual = (arcvec.HOPE(3, **options).fit(graph).embedding_ for options in ({}, backend_options))
    np.testing.assert_allclose(reference.get_raw_vectors(actual), reference.get_raw_vectors(expected), atol=1e-3)
    cpu_results, backend_results = (
        expected.recommend(k=3, before=20, **options).columns() for options in ({}, backend_options)
    )
    np.testing.assert_allclose(backend_results["score"], cpu_results["score"], atol=1e-5)


def test_community_permutation_and_n_jobs_preserve_sides(id_scheme, monkeypatch):
    monkeypatch.setattr("arcvec.methods.permutation.REORDER_NODE_THRESHOLD", 10)
    single_threaded, multi_threaded = (
        arcvec.ArcVec(16, n_jobs=n_jobs).fit(id_scheme.build_graph(generate_ratings())).embedding_ for n_jobs in (1, 2)
    )
    assert single_threaded.model.source is single_threaded.model.target
    np.testing.assert_array_equal(reference.get_raw_vectors(single_threaded), reference.get_raw_vectors(multi_threaded))
    assert id_scheme.compute_topic_precision(single_threaded.recommend(k=3)) > 0.9


def test_results_preserve_id_type_of_each_side(mixed_id_model):
    embedding = mixed_id_model.embedding_
    assert (embedding.source_ids.tolist(), embedding.target_ids.tolist()) == (["7", "ann"], [7, 8, 9])
    assert embedding.recommend(["ann"]).to_frame().select("source", "target").rows() == [("ann", 9)]
    assert embedding.recommend(9, direction="in")[0].id == "ann"
    assert arcvec.explain(embedding, "ann", 9)[0].nodes in [("ann", 7, "7", 9), ("ann", 8, "7", 9)]
    assert embedding.most_similar(7, side="source")[0].id == "ann"
    similar = embedding.most_similar([8, "ann", 9], 1).to_frame().select("source", "target")
    assert similar.rows()[:2] == [("8", "7"), ("ann", "7")]
    assert embedding.to_frame().select("id", "side").rows()[1:3] == [("ann", "source"), ("7", "target")]
    assert arcvec.update(embedding, [(8, 8)]).source_ids.tolist() == ["7", "8", "ann"]
    assert arcvec.CRW().top_k(embedding.graph).to_frame()["target"].dtype == pl.Int64


def test_ambiguous_id_requires_side_argument(mixed_id_model, tmp_path):
    embedding = mixed_id_model.embedding_
    for query in embedding.most_similar, embedding.features, mixed_id_model.transform:
        with pytest.raises(arcvec.InputError, match="side='source' or side='target'"):
            query([7])
    with pytest.raises(arcvec.InputError, match="side='source'"):
        arcvec.export(embedding, tmp_path / "v.txt")
    np.testing.assert_array_equal(
        mixed_id_model.transform([7, 9], side="target"), embedding.features(side="target")[[0, 2]]
    )
    np.testing.assert_array_equal(mixed_id_model.transform(embedding.graph), embedding.features())
    np.testing.assert_array_equal(reference.get_raw_vectors(embedding), np.vstack([embedding.source, embedding.target]))
    assert len(mixed_id_model.get_feature_names_out()) == embedding.features().shape[1] == 16
    with pytest.raises(arcvec.InputError, match="bipartite=True"):
        arcvec.update(embedding, Graph.from_edges([1], [2]))


def test_recommend_warns_if_query_node_is_an_item(caplog):
    embedding = arcvec.ArcVec(16).fit([("ann", "tea"), ("bob", "tea"), ("bob", "jam")]).embedding_
    assert embedding.recommend("tea") == []
    assert "direction='in'" in caplog.text
    with pytest.raises(arcvec.InputError, match="'ann' is not a target"):
        arcvec.recommend_for_links(embedding, ["ann"])


def test_cli_commands_preserve_sides(cli, tmp_path, mixed_id_model):
    mixed_id_model.embedding_.save(tmp_path / "model")
    (tmp_path / "more.csv").write_text("8,8\n")
    cli("update", "model", "more.csv", "-o", "model")
    summary = json.loads(cli("info", "model", "--json").stdout)
    assert [summary[name] for name in ("nodes", "sources", "targets", "two_sided")] == [6, 3, 3, True]
    assert "--side source" in cli("similar", "model", 7, status=1).stderr
    assert set(cli("similar", "model", 7, "--side", "target").stdout.split()[5::4]) == {"8", "9"}
    cli("score", "model", "more.csv", "-o", "scores.parquet")
    assert pl.read_parquet(tmp_path / "scores.parquet").row(0)[:2] == ("8", 8)
    cli("export", "model", "--side", "target", "-o", "items.txt")
    assert [line.split()[0] for line in (tmp_path / "items.txt").read_text().splitlines()] == ["3", "7", "8", "9"]
