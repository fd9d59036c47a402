"""Exports of models with relations and node types reproduce the scores by the documented formula."""

import numpy as np
import polars as pl
import pytest

import arcvec
from arcvec.io.vectors import read_vectors


def compute_score(source, relation, target):
    source, relation, target = (
        np.array(vector, np.float32).view(np.complex64) for vector in (source, relation, target)
    )
    return (source * relation * target.conj()).sum().real


def export_and_read(embedding, directory, suffix):
    """Return the (source, target) vectors by `TYPE:ID`, and the (out, in) vectors by relation."""
    node_path, relation_path = directory / f"nodes.{suffix}", directory / f"relations.{suffix}"
    arcvec.export(embedding, node_path)
    if suffix == "npz":
        with np.load(node_path) as file:
            rows = zip(file["node_types"], file["ids"], file["source"], file["target"], strict=True)
            relations = dict(zip(file["relations"], file["relation_vectors"], strict=True))
    else:
        arcvec.export(embedding, relation_path, side="relations")
        if suffix == "txt":
            tables = (read_vectors(path)[0] for path in (node_path, relation_path))
            return [dict(zip(ids, matrix.reshape(len(ids), 2, -1), strict=True)) for ids, matrix in tables]
        rows = pl.read_parquet(node_path).select("node_type", "id", "source", "target").rows()
        relations = {row["relation"]: (row["out"], row["in"]) for row in pl.read_parquet(relation_path).to_dicts()}
    return {f"{node_type}:{node}": vectors for node_type, node, *vectors in rows}, relations


@pytest.mark.parametrize("suffix", ["npz", "parquet", "txt"])
def test_exported_vectors_reproduce_scores(typed_shop_embedding, tmp_path, caplog, suffix):
    embedding = typed_shop_embedding
    nodes, relations = export_and_read(embedding, tmp_path, suffix)
    assert len(nodes) == embedding.graph.n_nodes
    assert ("side='relations'" in caplog.text) == (suffix != "npz")
    for source_type, name, target_type in (
        ("user", "buy", "item"),
        ("user", "follow", "user"),
        ("item", "made_by", "brand"),
    ):
        source, target = nodes[f"{source_type}:4"][0], nodes[f"{target_type}:2"][1]
        expected = embedding.score(4, 2, relation=name)
        assert compute_score(source, relations[name][0], target) == pytest.approx(expected, abs=1e-5)
        incoming = dict(embedding.recommend(2, 100, relation=name, direction="in", by="vectors", keep_known=True))
        assert compute_score(source, relations[name][1], target) == pytest.approx(incoming[4], abs=1e-5)
        expected = embedding.score(4, 2, source_type=source_type, target_type=target_type)
        assert np.dot(source, target) == pytest.approx(expected, abs=1e-5)


def test_two_sided_export_reproduces_scores(rating_embedding, tmp_path):
    arcvec.export(rating_embedding, tmp_path / "vectors.npz")
    with np.load(tmp_path / "vectors.npz") as file:
        source, target = file["source"][file["source_ids"] == 3][0], file["target"][file["target_ids"] == 5][0]
        relation = file["relation_vectors"][file["relations"] == "positive"][0, 0]
    expected = rating_embedding.score(3, 5, relation="positive")
    assert [compute_score(source, relation, target), source @ target] == pytest.approx([expected] * 2, abs=1e-5)


def test_features_and_single_sides_have_node_types(typed_shop_embedding, tmp_path):
    embedding = typed_shop_embedding
    arcvec.export(embedding, tmp_path / "features.parquet", side="features")
    features = pl.read_parquet(tmp_path / "features.parquet").filter(node_type="item", id=1)["features"]
    assert np.array_equal(features.to_numpy(), embedding.features([1], node_type="item"))
    arcvec.export(embedding, tmp_path / "source.txt", side="source")
    ((keys, matrix),) = read_vectors(tmp_path / "source.txt")
    assert {key.partition(":")[0] for key in keys} == {"user", "item"}
    assert np.array_equal(matrix, embedding.source)


def test_model_without_relation_vectors_rejects_their_export(typed_shop_graph, tmp_path):
    with pytest.raises(arcvec.SettingError, match="needs a model of the default method"):
        arcvec.export(arcvec.HOPE(2).fit(typed_shop_graph).embedding_, tmp_path / "vectors.npz", side="relations")
