import csv

import numpy as np
import polars as pl
import pytest
import reference
from gensim.models import KeyedVectors
from hypothesis import given, strategies as st
from reference import get_edge_set

import arcvec
from arcvec.io.vectors import read_vectors
from arcvec.io.writers.graph import write_edges
from arcvec.io.writers.tables import write_table

CHARACTERS = st.characters(codec="utf-8", exclude_characters="\0\r\n") | st.sampled_from(' \t,;|"#%07-')
IDS = st.text(CHARACTERS, min_size=1, max_size=6) | st.integers(-(2**64), 2**64).map(str)


@given(st.lists(st.tuples(IDS, IDS).filter(lambda pair: pair[0] != pair[1]), min_size=1, max_size=6))
def test_arbitrary_ids_round_trip_through_file_model_and_export(tmp_path, edges):
    with (tmp_path / "edges.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([("source", "target"), *edges])
    arcvec.HOPE(2).fit(tmp_path / "edges.csv").embedding_.save(tmp_path / "model")
    embedding = arcvec.load(tmp_path / "model")
    assert {(str(u), str(v)) for u, v in get_edge_set(embedding.graph)} == set(edges)
    for name in "v.npz", "v.parquet":
        arcvec.export(embedding, tmp_path / name)
    assert (
        np.load(tmp_path / "v.npz")["ids"].tolist()
        == pl.read_parquet(tmp_path / "v.parquet")["id"].to_list()
        == embedding.ids.tolist()
    )
    write_edges(embedding.graph, tmp_path / "again.tsv")
    assert get_edge_set(arcvec.read_graph(tmp_path / "again.tsv")) == get_edge_set(embedding.graph)


@pytest.mark.parametrize("name", ["e.csv", "e.tsv.gz", "e.parquet"])
@pytest.mark.parametrize(
    ("time", "expected_time"), [(1.4e9, 1.4e9), (3, 1.5e9 + 0.25)], ids=["regular time", "imputed placeholder"]
)
def test_write_edges_keeps_weights_times_and_isolated_nodes(tmp_path, name, time, expected_time):
    graph = arcvec.Graph.from_edges([1, 2], [2, 3], [0.1, 7], [1.5e9 + 0.25, time], nodes=[9])
    write_edges(graph, tmp_path / name)
    restored = arcvec.read_graph(tmp_path / name)
    assert (restored.ids.tolist(), restored.times.tolist()) == ([1, 2, 3, 9], [1.5e9 + 0.25, expected_time])
    assert (restored.adjacency() != graph.adjacency()).nnz == 0


def test_gensim_loads_word2vec_export(fitted, tmp_path):
    for side, expected in ("both", reference.get_raw_vectors(fitted)), ("target", fitted.target):
        arcvec.export(fitted, tmp_path / "v", "word2vec", side)
        vectors = KeyedVectors.load_word2vec_format(tmp_path / "v")
        assert vectors.index_to_key == list(map(str, fitted.ids))
        np.testing.assert_array_equal(vectors.vectors, expected)
        np.testing.assert_array_equal(read_vectors(tmp_path / "v")[0].matrix, expected)


def test_word2vec_export_rejects_spaces_and_suggests_parquet(tmp_path):
    with pytest.raises(arcvec.InputError, match=r"New York.*parquet"):
        arcvec.export(arcvec.HOPE(2).fit([("New York", "b")]).embedding_, tmp_path / "v.txt")
    assert not list(tmp_path.iterdir())


def test_write_table_escapes_formulas_in_csv_but_not_in_parquet(tmp_path):
    formulas, harmless = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "\t=x", " =x"], ["@ann", "-5", "a=b", "+4915"]
    frames = [pl.DataFrame({"id": cells}) for cells in (formulas, harmless)]
    for name in "t.csv", "t.parquet":
        write_table(frames, tmp_path / name)
    assert pl.read_csv(tmp_path / "t.csv")["id"].to_list() == ["'" + text for text in formulas] + harmless
    assert pl.read_parquet(tmp_path / "t.parquet")["id"].to_list() == formulas + harmless
