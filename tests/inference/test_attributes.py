from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from sklearn.feature_extraction.text import CountVectorizer

import arcvec
from arcvec.graph.nodes import Nodes
from arcvec.ranking.attributes import index

# A node's topic is its id modulo TOPIC_COUNT. The nodes from FIRST_COLD_NODE on have no edges.
NODE_COUNT, FIRST_COLD_NODE, TOPIC_COUNT = 660, 600, 20


def generate_text(topic, rng):
    return " ".join([*(f"t{topic}w{word}" for word in rng.integers(12, size=6)), f"any{rng.integers(9)}"])


def create_node_table(kind="text"):
    rng, topics = np.random.default_rng(0), np.arange(NODE_COUNT) % TOPIC_COUNT
    columns = {
        "text": [generate_text(topic, rng) for topic in topics],
        "category": [f"kind{topic}" for topic in topics],
        "vector": rng.normal(size=(TOPIC_COUNT, 24))[topics] + 0.2 * rng.normal(size=(NODE_COUNT, 24)),
        "number": topics + 0.01 * rng.random(NODE_COUNT),
    }
    return pl.DataFrame({"id": np.arange(NODE_COUNT), kind: columns[kind]})


def create_edges():
    rng, sources = np.random.default_rng(1), np.repeat(np.arange(FIRST_COLD_NODE), 3)
    return np.column_stack([sources, (sources + TOPIC_COUNT * rng.integers(1, 30, len(sources))) % FIRST_COLD_NODE])


def fit_embedding(nodes, **options):
    return arcvec.ArcVec(32, **options).fit(arcvec.read_graph(create_edges(), nodes=nodes)).embedding_


def compute_topic_precision(matches, topic):
    assert len(matches) == 10
    return np.mean([match.id % TOPIC_COUNT == topic % TOPIC_COUNT for match in matches])


@pytest.fixture(scope="module")
def embedding():
    return fit_embedding(create_node_table())


def test_attribute_neighbors_have_the_highest_cosines():
    texts = create_node_table()["text"].to_numpy()
    neighbors = index.get_attribute_index(Nodes(np.arange(NODE_COUNT), attributes={"text:text": texts})).neighbors
    counts = CountVectorizer().fit_transform(texts).toarray()
    weights = np.where(counts, 1 + np.log(np.maximum(counts, 1)), 0) * np.log(
        (NODE_COUNT + 1) / (counts > 0).sum(axis=0)
    )
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    cosines = weights @ weights.T - np.eye(NODE_COUNT)
    np.testing.assert_allclose(neighbors.values, cosines[neighbors.get_entry_rows(), neighbors.columns], atol=1e-5)
    np.testing.assert_allclose(neighbors.values[neighbors.offsets[:-1]], cosines.max(axis=1), atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"by": "vectors"}, {"direction": "in"}])
def test_cold_node_and_text_query_get_results_of_their_topic(embedding, options):
    assert (
        np.mean(
            [
                compute_topic_precision(embedding.recommend(node, **options), node)
                for node in range(FIRST_COLD_NODE, NODE_COUNT)
            ]
        )
        > 0.8
    )
    assert compute_topic_precision(arcvec.recommend_for_links(embedding, text="T7w1, t7w2 unheard", **options), 7) > 0.8


@pytest.mark.parametrize("kind", ["category", "vector", "number"])
def test_cold_nodes_use_category_vector_and_number_attributes(kind):
    results = fit_embedding(create_node_table(kind)).recommend(range(FIRST_COLD_NODE, NODE_COUNT))
    assert (
        np.mean([compute_topic_precision(matches, node) for node, matches in enumerate(results, FIRST_COLD_NODE)]) > 0.6
    )


def test_cold_node_can_be_recommended(embedding):
    results = embedding.recommend(range(TOPIC_COUNT), 3, candidates=range(FIRST_COLD_NODE, NODE_COUNT))
    assert np.mean([match.id % TOPIC_COUNT == node for node, matches in enumerate(results) for match in matches]) > 0.9
    assert any(match.id >= FIRST_COLD_NODE for match in embedding.recommend(0, 30))


def test_score_by_ranker_equals_the_score_from_recommend(embedding):
    for node in 3, FIRST_COLD_NODE:
        ids, scores = zip(*embedding.recommend(node), strict=True)
        assert embedding.score(node, ids, by="ranker").tolist() == list(scores)


def test_model_file_stores_the_attribute_index(embedding, tmp_path, monkeypatch, cli):
    embedding.save(tmp_path / "model")
    monkeypatch.delattr(index, "_build_attribute_index")
    assert arcvec.load(tmp_path / "model").recommend(FIRST_COLD_NODE) == embedding.recommend(FIRST_COLD_NODE)
    lines = cli("recommend", "model", "--text", "t7w1", "--links", "3").stdout.splitlines()[1:]
    expected = arcvec.recommend_for_links(embedding, [3], text="t7w1")
    assert [int(line.split()[1]) for line in lines] == [match.id for match in expected]
    assert expected != arcvec.recommend_for_links(embedding, [3])


def test_text_query_requires_known_words_and_a_model_with_text(embedding):
    with pytest.raises(arcvec.InputError, match="or a word that"):
        arcvec.recommend_for_links(embedding, text="unheard of")
    with pytest.raises(arcvec.InputError, match="names or text"):
        arcvec.recommend_for_links(arcvec.ArcVec(8).fit([(0, 1)]).embedding_, text="t7w1")


def test_update_adds_changes_and_removes_nodes_with_attributes(embedding, tmp_path):
    rng = np.random.default_rng(2)
    changes = pl.DataFrame(
        {"id": [FIRST_COLD_NODE, 1000, 1001], "text": [generate_text(5, rng), generate_text(9, rng), "t1w1 secret"]}
    )
    updated = arcvec.update(embedding, nodes=changes)
    for by in "ranker", "vectors":
        assert compute_topic_precision(updated.recommend(FIRST_COLD_NODE, by=by), 5) > 0.7
        assert compute_topic_precision(updated.recommend(1000, by=by), 9) > 0.7
    assert arcvec.recommend_for_links(updated, text="secret")
    arcvec.update(updated, remove_nodes=[1001, 0]).save(tmp_path / "model")
    assert b"secret" not in (tmp_path / "model").read_bytes()
    assert arcvec.recommend_for_links(arcvec.load(tmp_path / "model"), text="secret", unknown="skip") == []


def test_updated_text_changes_the_vectors_of_a_node_with_edges(embedding):
    rng, nodes = np.random.default_rng(2), np.arange(0, 200, TOPIC_COUNT)
    updated = arcvec.update(
        embedding, nodes=pl.DataFrame({"id": nodes, "text": [generate_text(5, rng) for _ in nodes]})
    )
    before, after = (
        np.mean([compute_topic_precision(version.recommend(node, by="vectors"), 5) for node in nodes])
        for version in (embedding, updated)
    )
    assert after > before + 0.2
    others = np.setdiff1d(np.arange(NODE_COUNT), nodes)
    np.testing.assert_array_equal(updated.source[others, :-1], embedding.source[others, :-1])


def test_update_uses_the_first_node_table_of_a_model():
    assert (
        compute_topic_precision(
            arcvec.update(fit_embedding(None), nodes=create_node_table()).recommend(FIRST_COLD_NODE + 3), 3
        )
        > 0.8
    )


def test_fit_with_attributes_is_independent_of_n_jobs(embedding):
    np.testing.assert_array_equal(fit_embedding(create_node_table(), n_jobs=1).source, embedding.source)


def test_attribute_index_is_correct_after_node_permutation(monkeypatch):
    monkeypatch.setattr("arcvec.methods.permutation.REORDER_NODE_THRESHOLD", 10)
    nodes = fit_embedding(create_node_table()).graph.nodes
    permuted, rebuilt = index.get_attribute_index(nodes), index.get_attribute_index(replace(nodes))
    np.testing.assert_array_equal(permuted.terms.columns, rebuilt.terms.columns)
    nearest_neighbors = permuted.neighbors.columns[permuted.neighbors.offsets[:-1]]
    assert (nearest_neighbors % TOPIC_COUNT == np.arange(NODE_COUNT) % TOPIC_COUNT).all()


def test_cold_nodes_of_a_two_sided_graph_get_results_of_their_topic():
    graph = arcvec.read_graph(
        create_edges(), bipartite=True, nodes=create_node_table(), target_nodes=create_node_table()
    )
    two_sided = arcvec.ArcVec(32).fit(graph).embedding_
    for options in {}, {"by": "vectors"}, {"direction": "in"}:
        assert compute_topic_precision(two_sided.recommend(FIRST_COLD_NODE + 4, **options), 4) > 0.7
        assert compute_topic_precision(arcvec.recommend_for_links(two_sided, text="t7w1 t7w2", **options), 7) > 0.7


def test_tiny_graph_uses_node_names_as_attributes():
    names = pl.DataFrame({"id": [1, 2, 3, 4, 5], "name": ["red fox", "owl", "blue cod", "eel", "red hen"]})
    tiny = arcvec.ArcVec(8).fit(arcvec.read_graph([(1, 2), (2, 3), (3, 4)], nodes=names)).embedding_
    assert {match.id for match in tiny.recommend(5, 2)} == {1, 2}


def test_main_mlp_omits_the_features_of_shuffled_attributes(embedding):
    shuffled = fit_embedding(create_node_table().with_columns(pl.col("text").shuffle(0)))
    assert "terms cosine" in embedding.metadata.proximity.pathmix.mlp.features
    assert "terms cosine" not in shuffled.metadata.proximity.pathmix.mlp.features
