from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import reference
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize

import arcvec
from arcvec.evaluation import classification
from arcvec.inference.classifier_features import SELF_WEIGHT, SMOOTHING_ITERATIONS, TARGET_STD

RNG = np.random.default_rng(0)
IDS = RNG.permutation(300)
LABELS = IDS % 3
SOURCES = np.repeat(np.arange(300), 4)
# 80% of the edges connect nodes of the same class.
EDGES = np.column_stack([SOURCES, 3 * RNG.integers(0, 100, 1200) + (SOURCES + (RNG.random(1200) < 0.2)) % 3])


def test_features_match_the_formula():
    embedding = arcvec.HOPE(40).fit(EDGES).embedding_
    adjacency = embedding.graph.adjacency().toarray()
    initial = smoothed = np.hstack([normalize(embedding.source), normalize(embedding.target)]).astype(float)
    for _ in range(SMOOTHING_ITERATIONS):
        smoothed = SELF_WEIGHT * initial + (1 - SELF_WEIGHT) * normalize(adjacency + adjacency.T, "l1") @ smoothed
    smoothed = normalize(smoothed)
    np.testing.assert_allclose(
        embedding.features(), TARGET_STD * smoothed / np.sqrt(smoothed.var(axis=0).sum()), atol=1e-4
    )


def test_no_feature_column_is_constant_or_dominant(fitted):
    features = fitted.features()
    assert features.shape == (1500, 64)
    assert features.std(axis=0).min() > 0.01
    assert np.abs(features[:, [31, 63]]).mean() < 3 * np.abs(features).mean()


def test_features_selects_rows_and_returns_a_copy(fitted):
    expected = fitted.features().copy()
    fitted.features()[:] = 0
    np.testing.assert_array_equal(fitted.features([9, 2]), expected[[9, 2]])


def test_isolated_node_has_zero_features():
    features = arcvec.HOPE(2).fit([(1, 2), (2, 3), (4, 4)]).embedding_.features()
    assert np.isfinite(features).all()
    assert not features[3].any()


def test_raw_features_setting_survives_save_and_update(tmp_path):
    arcvec.HOPE(4, features="raw").fit(EDGES).embedding_.save(tmp_path / "m")
    updated = arcvec.update(arcvec.load(tmp_path / "m"), [(900, 1)])
    np.testing.assert_array_equal(updated.features(), np.hstack([updated.source, updated.target]))
    with pytest.raises(arcvec.SettingError, match="smoothed or raw"):
        arcvec.HOPE(4, features="plain").fit(EDGES)


@pytest.mark.parametrize("method", ["arcvec", "eltra", "hope"])
def test_format_1_models_return_raw_features(method):
    embedding = arcvec.load(Path(__file__).parents[1] / "fixtures" / f"format-1-{method}.arcvec")
    np.testing.assert_array_equal(embedding.features(), np.hstack([embedding.source, embedding.target]))


def test_export_writes_features_in_each_format(cli, tmp_path, fitted):
    fitted.save(tmp_path / "m")
    cli("export", "m", "--side", "features", "-o", "f.npz")
    with np.load(tmp_path / "f.npz") as file:
        np.testing.assert_equal(dict(file), {"ids": fitted.ids, "features": fitted.features()})
    arcvec.export(fitted, tmp_path / "f.parquet", side="features")
    np.testing.assert_array_equal(pl.read_parquet(tmp_path / "f.parquet")["features"], fitted.features())
    for side, expected in ("features", fitted.features()), ("both", reference.get_raw_vectors(fitted)):
        arcvec.export(fitted, tmp_path / "f.txt", side=side)
        np.testing.assert_array_equal(np.loadtxt(tmp_path / "f.txt", np.float32, skiprows=1)[:, 1:], expected)


def test_estimators_transform_ids_in_scikit_learn_pipelines():
    graph, column = arcvec.read_graph(EDGES), IDS[:, None]
    pipeline = make_pipeline(arcvec.HOPE(graph=graph), LogisticRegression())
    assert GridSearchCV(pipeline, {"hope__n_components": [4, 8]}, cv=2).fit(column, LABELS).best_score_ > 0.9
    frozen = FrozenEstimator(arcvec.HOPE(8).fit(graph))
    assert cross_val_score(make_pipeline(frozen, LogisticRegression()), IDS, LABELS).mean() > 0.9
    transformer = make_column_transformer((arcvec.HOPE(8, graph=graph), ["id"]), remainder="passthrough")
    transformed = transformer.fit_transform(pd.DataFrame({"id": IDS, "age": 1.0}))
    np.testing.assert_array_equal(transformed[:, :-1], frozen.transform(IDS))
    with pytest.raises(arcvec.InputError, match="graph=EDGES"):
        make_pipeline(arcvec.HOPE(8), LogisticRegression()).fit(column, LABELS)


def test_smoothed_hope_features_classify_cora(data):
    embedding = arcvec.HOPE().fit(data / "cora" / "edges.txt.gz").embedding_
    labels = tuple(np.loadtxt(data / "cora" / "labels.tsv", int).T)
    assert classification(embedding, labels, share=0.2, repeats=1)["micro_f1"].value > 0.63  # raw: 0.15
