"""Which column and which side a node table is joined on, and how its cells are parsed."""

import datetime as dt
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import arcvec
from arcvec import InputError, read_graph

PLAYS = {"user_id": [1, 1, 2, 3, 4, 4, 4, 2], "item_id": [1, 2, 3, 4, 5, 6, 7, 8]}
ITEM_IDS = list(range(1, 9))
TITLES = [f"song {item}" for item in ITEM_IDS]
CHAIN = [(1, 2), (2, 3), (3, 4)]


def get_names(graph, side="target"):
    rows = graph.nodes.get_side_rows(side)
    return dict(zip(graph.ids[rows].tolist(), graph.nodes.get_names(rows), strict=True))


def get_attribute(table):
    ((key, values),) = read_graph(CHAIN, nodes=table).nodes.attributes.items()
    return key.partition(":")[0], values


def get_timestamp(*date):
    return dt.datetime(*date, tzinfo=dt.UTC).timestamp()


@pytest.mark.parametrize("serial_numbers", [ITEM_IDS[::-1], list(range(6, 14))])
@pytest.mark.parametrize(("edge_header", "header"), [("item_id", "item_id"), ("song_id", "songId"), ("item", "sku")])
def test_key_takes_precedence_over_serial_number(serial_numbers, edge_header, header):
    edges = {"user_id": PLAYS["user_id"], edge_header: PLAYS["item_id"]}
    table = {"id": serial_numbers, header: ITEM_IDS, "title": TITLES}
    graph = read_graph(pd.DataFrame(edges), bipartite=True, target_nodes=table)
    assert get_names(graph) == dict(zip(ITEM_IDS, TITLES, strict=True))


def test_update_joins_on_same_key():
    table = {"id": ITEM_IDS[::-1], "item_id": ITEM_IDS, "title": TITLES}
    model = arcvec.HOPE(2).fit(PLAYS, target_nodes=table).embedding_
    names = get_names(arcvec.update(model, target_nodes={"id": [1], "item_id": [50], "title": ["new"]}).graph)
    assert (names[1], names[50]) == ("song 1", "new")


def test_foreign_key_is_not_joined_on():
    edges = {"parent_id": [1, 2, 3], "child_id": [2, 3, 4]}
    table = {"id": [1, 2, 3, 4], "parent_id": [None, 1, 2, 3], "name": list("abcd")}
    assert read_graph(edges, nodes=table).nodes.names.tolist() == list("abcd")
    sellers = {"user_id": [1, 2, 3, 4, 1, 2, 3, 4], "code_id": ITEM_IDS, "title": TITLES}
    assert get_names(read_graph(PLAYS, target_nodes=sellers))[8] == "song 8"


def test_ambiguous_key_is_rejected():
    table = {"id": [4, 5, 6, 7], "account_id": [1, 2, 3, 4], "name": list("abcd")}
    with pytest.raises(InputError, match=r"'id' and 'account_id'.*COLUMN=id"):
        read_graph(CHAIN, nodes=table)
    assert read_graph(CHAIN, nodes=table, node_columns="account_id=id").nodes.names.tolist() == list("abcd")


@pytest.mark.parametrize(
    ("argument", "table", "expected"),
    [
        ("nodes", {"id": ITEM_IDS, "title": TITLES}, "target_nodes"),
        ("target_nodes", {"id": [1, 2, 3, 4], "age": [20, 30, 40, 50]}, "nodes"),
        ("target_nodes", {"user_id": [1, 2], "age": [20, 30]}, "nodes"),
    ],
)
def test_table_of_other_side_is_rejected(argument, table, expected):
    with pytest.raises(InputError, match=f"pass it as {expected}"):
        read_graph(PLAYS, **{argument: table})
    assert read_graph(PLAYS, **{expected: table}).n_nodes == 12


def test_table_with_inactive_nodes_is_accepted():
    assert read_graph(PLAYS, nodes={"user_id": ITEM_IDS, "age": ITEM_IDS}).n_nodes == 16
    assert read_graph(PLAYS, nodes={"id": ITEM_IDS, "age": ITEM_IDS}, node_columns="id=id").n_nodes == 16
    scattered = PLAYS | {"user_id": [1, 1, 3, 3, 6, 6, 8, 8]}
    assert read_graph(scattered, nodes={"id": ITEM_IDS, "age": ITEM_IDS}).n_nodes == 16


def test_items_may_be_sources():
    table = {"item_id": ITEM_IDS, "title": TITLES}
    graph = read_graph(PLAYS, source="item_id", target="user_id", nodes=table)
    assert get_names(graph, "source")[8] == "song 8"


@pytest.mark.parametrize(
    ("graph_ids", "table_ids"),
    [
        (["02139", "00501", "94110"], [2139, 501, 94110]),
        (["02139", "00501", "00601"], [2139, 501, 601]),
        (["0306406152", "080442957X", "B0001"], ["306406152", "80442957X", "B0001"]),
        ([7, 12, 300], ["007", "012", "300"]),
        (["ann ", " bob", "ann"], ["ann ", " bob", "ann"]),
        (["ann", "bob", "cy"], ["ann ", " bob", "cy"]),
        (["1", "2", "x"], ["1.0", "2.0", "x"]),
    ],
)
def test_ids_are_joined_across_spellings(graph_ids, table_ids):
    graph = read_graph(list(pairwise(graph_ids)), nodes={"id": table_ids, "name": list("abc")})
    assert get_names(graph) == dict(zip(graph_ids, "abc", strict=True))


def test_significant_leading_zeros_are_kept():
    graph = read_graph([("07", "7"), ("7", "08")], nodes={"id": ["7", "8"], "name": ["a", "b"]})
    assert get_names(graph) == {"07": "", "08": "", "7": "a", "8": "b"}


def test_edge_delimiter_applies_to_node_table_only_if_it_matches(write_file):
    edges = write_file("1::2\n2::3\n", "edges.dat")
    for text in "1::Up, Down::a|b\n2::Left::a\n3::std::b\n", 'id,name\n1,"Up, Down"\n2,Left\n3,std::b\n':
        graph = read_graph(edges, delimiter="::", nodes=write_file(text, "nodes.dat"))
        assert graph.nodes.names[:2].tolist() == ["Up, Down", "Left"]


@pytest.mark.parametrize("template", ["{} -1.5 2e-1", "{},-1.5,0.2", "({}, -1.5, 0.2)", "{}|-1.5|0.2", "[{} -1.5 .2]"])
def test_vector_notations_are_parsed(write_file, template):
    rows = [f"{node}\t{template.format(node + 0.25)}\n" for node in (1, 2, 3)]
    kind, values = get_attribute(write_file("".join(["id\tv\n", *rows, "4\tNA\n"]), "nodes.tsv"))
    assert kind == "vector"
    np.testing.assert_allclose(values, [*([node + 0.25, -1.5, 0.2] for node in (1, 2, 3)), [np.nan] * 3])


@pytest.mark.parametrize("cells", [["30 1234 56", "40 7654 32"], ["1,234,567.5", "2,345,678.5"], ["1.2.3", "1.2.4"]])
def test_other_digit_groups_are_not_vectors(cells):
    assert get_attribute({"id": [1, 2], "v": cells})[0] != "vector"


@pytest.mark.parametrize("component", ["nan", "-Inf", "None", "oops"])
def test_non_finite_vector_component_is_rejected(component):
    with pytest.raises(InputError, match=r"row 4.*not a finite number"):
        get_attribute({"id": [1, 2, 3, 4], "v": ["[1.5, 2]"] * 3 + [f"[1.5, {component}]"]})


@pytest.mark.parametrize(
    ("header", "cells", "kind", "expected"),
    [
        ("year", ["unknown", "1998", "2004", "2011"], "date", [np.nan, 1998, 2004, 2011]),
        ("year", ["unknown", "1998", "n.d.", "2011"], "date", [np.nan, 1998, np.nan, 2011]),
        ("released", ["3-Feb-2001"] * 3 + ["soon"], "date", [get_timestamp(2001, 2, 3)] * 3 + [np.nan]),
        ("price", ["$4.50", "$1,200.00", "-$3", "7 €"], "number", [4.5, 1200, -3, 7]),
        ("balance", ["(2.50)", "($4)", "6-", "8"], "number", [-2.5, -4, -6, 8]),
        ("discount", ["5%", "12.5 %", "0%", "40%"], "number", [5, 12.5, 0, 40]),
        ("class:token_seq", ["a b", "c", "d e", "f"], "category", ["a b", "c", "d e", "f"]),
    ],
)
def test_common_cell_notations_are_parsed(header, cells, kind, expected):
    actual_kind, values = get_attribute({"id": [1, 2, 3, 4], header: cells})
    np.testing.assert_equal((actual_kind, values.tolist()), (kind, expected))


def test_header_with_type_suffix_names_nodes():
    graph = read_graph(CHAIN, nodes={"paper_id:token": [1, 2], "paper_title:token_seq": ["On trees", "On paths"]})
    assert graph.nodes.names.tolist() == ["On trees", "On paths", "", ""]


def test_ids_are_read_from_multi_index():
    frame = pd.DataFrame({"shelf": list("aab"), "id": [1, 2, 3], "name": list("xyz")}).set_index(["shelf", "id"])
    assert read_graph(CHAIN, nodes=frame).nodes.names.tolist() == ["x", "y", "z", ""]


def test_parquet_extension_column_is_skipped(tmp_path):
    pd.DataFrame({"id": [1, 2], "span": pd.interval_range(0, 2), "size": [5, 6]}).to_parquet(tmp_path / "n.parquet")
    assert get_attribute(tmp_path / "n.parquet")[0] == "number"


def test_pandas_periods_are_dates_and_intervals_are_categories():
    ids = pd.Index([1, 2, 3, 4], name="id")
    kind, values = get_attribute(pd.DataFrame({"date": pd.period_range("2021Q1", periods=4, freq="Q")}, ids))
    assert (kind, values.tolist()) == ("date", [get_timestamp(2021, month, 1) for month in (1, 4, 7, 10)])
    kind, values = get_attribute(pd.DataFrame({"bin": pd.cut([5, 6, 15, 16], [0, 10, 20])}, ids))
    assert (kind, values.tolist()) == ("category", ["(0, 10]"] * 2 + ["(10, 20]"] * 2)
