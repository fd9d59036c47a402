"""Ids that are missing, or whose type or spelling differs between the tools that wrote them."""

import json
import logging
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reference import get_edge_set

import arcvec
from arcvec import InputError, read_graph
from arcvec.io.options import ReadOptions
from arcvec.io.reader import read_input

SKIP_MISSING_OPTIONS = ReadOptions(skip_missing_ids=True)
SKIP_REASON = "rows with a missing id"


def fit_model(graph):
    return arcvec.ArcVec(8).fit(graph).embedding_


@pytest.mark.parametrize("marker", ["", "\\N", "NULL", "NaN"])
def test_missing_id_in_text_file_is_rejected_or_skipped(write_file, marker):
    path = write_file(f"from,to,weight\n4,5,2\n{marker},9,bad\n5,6,3\n6,{marker},1\n")
    with pytest.raises(InputError, match=r"line 3: the source id is empty or missing.*skip_missing_ids=True.*2 of 4"):
        read_graph(path)
    read_result = read_input(path, SKIP_MISSING_OPTIONS)
    assert (read_result.graph.ids.tolist(), read_result.graph.outgoing.values.tolist()) == ([4, 5, 6], [2, 3])
    assert read_result.count_skipped_rows()[SKIP_REASON] == 2


@pytest.mark.parametrize(
    "create_input",
    [
        lambda: [(4, 5), (None, 9), (5, 6)],
        lambda: [("4", "5"), ("\\N", "9"), ("5", "6")],
        lambda: [("4", "5"), ("NULL", "9"), ("5", "6")],
        lambda: np.array([[4, 5], [np.nan, 9], [5, 6]]),
        lambda: pd.DataFrame({"from": pd.array([4, None, 5], "Int64"), "to": [5, 9, 6]}),
        lambda: pl.DataFrame({"from": [4, np.nan, 5.0], "to": [5, 9, 6]}, strict=False),
        lambda: pl.DataFrame({"from": pl.Series(["4", None, "5"], dtype=pl.Categorical), "to": [5, 9, 6]}),
        lambda: {"from": [Decimal(4), Decimal("NaN"), Decimal(5)], "to": [5, 9, 6]},
    ],
)
def test_missing_id_in_object_is_rejected_or_skipped(create_input):
    with pytest.raises(InputError, match=r"row 2: the source id .*skip_missing_ids"):
        read_graph(create_input())
    assert read_graph(create_input(), skip_missing_ids=True).edges().tolist() == [[4, 5], [5, 6]]


def test_null_words_among_text_ids_are_ids(read_content):
    pairs = [("null", "void"), ("true", "nan")]
    assert get_edge_set(read_content("from,to\nnull,void\ntrue,nan\n")) == get_edge_set(read_graph(pairs)) == set(pairs)


def test_line_numbers_include_skipped_rows(read_content):
    with pytest.raises(InputError, match="line 6: the weight is 'x'"):
        read_content('from,to,weight,note\n,2,1,"two\nlines"\n\n1,2,1,\n2,3,x,\n', skip_missing_ids=True)


def test_update_inherits_skip_missing_ids(read_content, write_file, caplog):
    model = fit_model(read_content("buyer,sku\n1,a\n2,a\n2,b\n", skip_missing_ids=True))
    with caplog.at_level(logging.INFO, "arcvec"):
        updated = arcvec.update(model, write_file("buyer,sku\n,c\n3.0,b\n", "day.csv"))
    assert get_edge_set(updated.graph) == {(1, "a"), (2, "a"), (2, "b"), (3, "b")}
    assert f"{SKIP_REASON}: 1" in caplog.text
    assert arcvec.update(model, write_file("buyer,sku\n,c\n", "guests.csv")).graph.n_edges == 3


def test_cli_suggests_skip_missing_ids_and_counts_skipped_rows(write_file, cli):
    path = write_file("from,to\n1,2\n,2\n")
    assert "--skip-missing-ids" in cli("info", path, status=1).stderr
    assert json.loads(cli("info", path, "--skip-missing-ids", "--json").stdout)["skipped"][SKIP_REASON] == 1


def test_null_id_partition_counts_as_skipped_rows(write_file, tmp_path):
    write_file("item,weight\n7,1\n8,1\n", "log/user=__HIVE_DEFAULT_PARTITION__/0.csv")
    write_file("item,weight\n7,2\n", "log/user=ann/0.csv")
    read_result = read_input(tmp_path / "log", SKIP_MISSING_OPTIONS)
    assert (get_edge_set(read_result.graph), read_result.skipped[SKIP_REASON]) == ({("ann", 7)}, 2)


def test_whole_decimals_are_integers():
    frame = pl.DataFrame({"from": [10, 20], "to": pl.Series([20, 30]).cast(pl.Decimal(12, 3))})
    for data in frame, frame.to_pandas(), [(Decimal("1E+1"), Decimal("20.0")), (20, Decimal(30))]:
        assert read_graph(data).edges().tolist() == [[10, 20], [20, 30]]
    assert read_graph(frame).nodes.find_rows([Decimal("30.00")]).tolist() == [2]


def test_uuids_are_text(tmp_path):
    ids = [UUID(bytes=b"printable bytes!"), UUID(int=1), UUID(int=2**127)]
    column = pa.array([node.bytes for node in ids], pa.binary(16))
    pq.write_table(pa.table({"from": column[:2], "to": column[1:]}), path := tmp_path / "edges.parquet")
    for data in path, pd.read_parquet(path):
        assert read_graph(data).ids.tolist() == sorted(map(str, ids))
    assert read_graph([(b"sixteen bytes: a", b"sixteen bytes: b")]).ids[0] == "sixteen bytes: a"


def test_float_ids_on_one_side_are_integers(read_content):
    graph = read_content("client,isbn\n17.0,x1\n18,x1\n18.0,x2\n")
    assert get_edge_set(graph) == {(17, "x1"), (18, "x1"), (18, "x2")}
    assert get_edge_set(read_content("from,to\n1.0,1.1\n2.0,1.0\n")) == {("1.0", "1.1"), ("2.0", "1.0")}


def test_update_keeps_float_spellings_on_side_with_text_ids(read_content, write_file):
    model = fit_model(read_content("user,product\n1,2.0\n1,2.1\n2,2.1\n"))
    assert arcvec.update(model, write_file("user,product\n2,2.0\n", "day.csv")).graph.n_nodes == 4


@pytest.mark.parametrize(
    "content", ["(4, 5)\n(5, 6)\n", "('a', 'b'),\n('b', 'c'),\n", "from,to\n(4,5)\n", "(4 5)\n", "{4, 5}\n{5, 6}\n"]
)
def test_rows_in_brackets_are_rejected(read_content, content):
    with pytest.raises(InputError, match="rows are in brackets"):
        read_content(content)


def test_ids_in_brackets_are_kept_verbatim(read_content):
    assert get_edge_set(read_content("(0, 1)\t(1, 1)\n")) == {("(0, 1)", "(1, 1)")}
