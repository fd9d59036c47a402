import datetime as dt
import json
import multiprocessing

import numpy as np
import pandas as pd
import polars as pl
import pytest

import arcvec
from arcvec import InputError, SettingError, read_graph
from arcvec.graph.timeline import has_backward_time_edges
from arcvec.io.writers.graph import write_edges

EDGES = [(1, 2), (2, 3), (3, 1), (4, 1)]
PAPERS = (
    "id,title,abstract,venue,pages,published\n"
    '2,Stand by Me,"Two lines,\nand a ""quote""",KDD,12,2020-01-02\n'
    "1,Graphs,On graphs,KDD,NA,2020-01-01\n"
    ",,,,,\n"
    "9,Alone,Has no link,KDD,7.5,2020-01-03\n"
    "3,,,,,\n"
)
DAY = 86_400
NEW_YEAR = dt.datetime(2020, 1, 1, tzinfo=dt.UTC).timestamp()


@pytest.fixture
def write_node_file(tmp_path):
    def write(text, name="nodes.csv"):
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return write


def summarize_nodes(graph):
    names = None if graph.nodes.names is None else graph.nodes.names.tolist()
    return graph.ids.tolist(), names, {key: values.tolist() for key, values in graph.nodes.attributes.items()}


def test_column_kinds_are_inferred(write_node_file):
    graph = read_graph(EDGES, nodes=write_node_file(PAPERS))
    np.testing.assert_equal(
        summarize_nodes(graph),
        (
            [1, 2, 3, 4, 9],
            ["Graphs", "Stand by Me", "", "", "Alone"],
            {
                "text:abstract": ["On graphs", 'Two lines,\nand a "quote"', "", "", "Has no link"],
                "category:venue": ["KDD", "KDD", "", "", "KDD"],
                "number:pages": [np.nan, 12, np.nan, np.nan, 7.5],
                "date:published": [NEW_YEAR, NEW_YEAR + DAY, np.nan, np.nan, NEW_YEAR + 2 * DAY],
            },
        ),
    )
    assert graph.edges().tolist() == sorted(map(list, EDGES))


def test_node_files_and_frames_give_same_nodes(write_node_file, tmp_path):
    path = write_node_file(PAPERS)
    frame = pl.read_csv(path, null_values="NA", try_parse_dates=True)
    frame.write_parquet(tmp_path / "n.parquet")
    frame.write_ndjson(tmp_path / "n.jsonl")
    pandas = pd.read_csv(path, parse_dates=["published"])
    pandas.to_csv(tmp_path / "pandas.csv")
    inputs = [tmp_path / name for name in ("n.parquet", "n.jsonl", "pandas.csv")]
    inputs += [frame, frame.lazy(), frame.to_arrow(), frame.to_dict(as_series=False), frame.to_dicts()]
    inputs += [pandas, pandas.dropna(subset="id").set_index("id")]
    for node_table in inputs:
        np.testing.assert_equal(
            summarize_nodes(read_graph(EDGES, nodes=node_table)), summarize_nodes(read_graph(EDGES, nodes=path))
        )


@pytest.mark.parametrize(
    "text",
    [
        "1\tann\n2\tStand by Me\n",
        "# id\tname\n1\tann\n2\tStand by Me\n",
        "People of 2020\n\nId;Label\n1;ann\n2;Stand by Me\n",
        "name,paper\nann,1\nStand by Me,2\n",
        "id,name\n1.0,ann\n2.0,Stand by Me\n",
    ],
)
def test_header_and_id_column_are_detected(write_node_file, text):
    assert summarize_nodes(read_graph(EDGES, nodes=write_node_file(text))) == (
        [1, 2, 3, 4],
        ["ann", "Stand by Me", "", ""],
        {},
    )


def test_localized_and_spreadsheet_cells_are_parsed(write_node_file):
    text = "id;size;published\n1;−2,5;1 Jan 2020\n2;１２;2 Jan 2020\n3;#DIV/0!;\n4;7;\nTotal;16,5;\n"
    np.testing.assert_equal(
        summarize_nodes(read_graph(EDGES, nodes=write_node_file(text))),
        (
            [1, 2, 3, 4],
            None,
            {"number:size": [-2.5, 12, np.nan, 7], "date:published": [NEW_YEAR, NEW_YEAR + DAY, np.nan, np.nan]},
        ),
    )


def read_node_summary(node_table):
    return summarize_nodes(read_graph(EDGES, nodes=node_table))


def test_node_tables_are_read_in_forked_child(write_node_file):
    inputs = [write_node_file(PAPERS), pl.DataFrame({"id": [1, 2], "v": [[1.0, 2.0], [3.0, 4.0]]})]
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(list(map(read_node_summary, inputs))), daemon=True)
    child.start()
    np.testing.assert_equal(results.get(timeout=120), list(map(read_node_summary, inputs)))


def test_mappings_from_ids_give_node_names():
    for node_table in {1: "ann", 2: "bob"}, pd.Series({1: "ann", 2: "bob"}), {1: {"name": "ann"}, 2: {"name": "bob"}}:
        assert read_graph(EDGES, nodes=node_table).nodes.names.tolist() == ["ann", "bob", "", ""]


def test_vectors_are_read_from_every_input_type(write_node_file, tmp_path):
    vectors, ids = np.arange(40, dtype=np.float32).reshape(5, 8) / 4, np.arange(5)
    np.savez(tmp_path / "v.npz", ids=ids, vector=vectors)
    np.save(tmp_path / "v.npy", vectors)
    pd.DataFrame({"id": ids, "vector": list(vectors)}).to_csv(tmp_path / "printed.csv")
    wide = pd.DataFrame(vectors).add_prefix("vector_")
    inputs = [vectors, (ids[::-1], vectors[::-1]), dict(enumerate(vectors)), {"id": ids, "vector": vectors}, wide]
    inputs += [pl.DataFrame({"id": ids, "vector": vectors.tolist()})]
    for node_table in *inputs, *(tmp_path / name for name in ("v.npz", "v.npy", "printed.csv")):
        ((key, actual),) = read_graph(EDGES, nodes=node_table).nodes.attributes.items()
        assert (key, actual.dtype, actual.tolist()) == ("vector:vector", np.float32, vectors.tolist())
    partial = read_graph(EDGES, nodes={"id": [1, 2], "v": [[1, 2], None]}).nodes.attributes["vector:v"]
    assert np.isnan(partial).tolist() == [[False] * 2] + [[True] * 2] * 3


def test_lists_of_strings_are_categories(write_node_file):
    for node_table in (
        {"id": [1, 2], "tags": [["a", "b c"], []]},
        write_node_file("id,tags\n1,\"['a', 'b c']\"\n2,[]\n"),
    ):
        assert summarize_nodes(read_graph(EDGES, nodes=node_table))[2] == {"category:tags": ["a|b c", "", "", ""]}


@pytest.mark.parametrize(
    ("columns", "keys", "has_names"),
    [
        ("abstract,pages=category", ["text:abstract", "category:pages"], False),
        ({"venue": "skip", "published": "skip"}, ["text:abstract", "number:pages"], True),
        (["title=text", "3=skip", "*"], ["text:title", "category:venue", "number:pages", "date:published"], False),
    ],
)
def test_node_columns_selects_columns_and_kinds(write_node_file, columns, keys, has_names):
    nodes = read_graph(EDGES, nodes=write_node_file(PAPERS), node_columns=columns).nodes
    assert (list(nodes.attributes), nodes.names is not None) == (keys, has_names)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,name\n1,a\n2,b\n1,c\n", "line 4, under 'id': the id '1' is also on line 2"),
        ("id,name\nx,a\n", "none of its ids is in the graph"),
        ("id,name\n", "no rows"),
        ('id,v\n1,"[1, 2]"\n2,"[1]"\n', "line 3, under 'v': the vector has 1 numbers"),
        ("id,date\n1,01/02/2020\n", "line 2, under 'date': '01/02/2020' can be read in two ways"),
        ("id,a,a\n1,x,y\n", "two columns are called 'a'"),
    ],
)
def test_invalid_node_table_is_rejected(write_node_file, text, message):
    with pytest.raises(InputError, match=message):
        read_graph(EDGES, nodes=write_node_file(text))


def test_nodes_and_target_nodes_describe_separate_sides():
    ratings = {"user": [1, 1, 2], "item": [1, 2, 3]}
    users, items = {"id": [2, 5], "age": [30, 40]}, {"item_id": [1, 3], "name": ["tea", "jam"], "age": [1, 2]}
    np.testing.assert_equal(
        summarize_nodes(read_graph(ratings, nodes=users, target_nodes=items)),
        (
            [1, 2, 5, 1, 2, 3],
            ["", "", "", "tea", "", "jam"],
            {"number:source.age": [np.nan, 30, 40, *[np.nan] * 3], "number:target.age": [*[np.nan] * 3, 1, np.nan, 2]},
        ),
    )
    with pytest.raises(InputError, match="pass it as target_nodes"):
        read_graph(ratings, nodes=items)
    with pytest.raises(SettingError, match="two id spaces"):
        read_graph(EDGES, target_nodes=items)


@pytest.mark.parametrize(
    "text",
    [
        '<graphml><key id="d" for="node" attr.name="Label"/><graph><node id="1"><data key="d">ann</data></node>'
        '<node id="2"><data><ShapeNode><NodeLabel>ann</NodeLabel></ShapeNode></data></node><node id="3"/>'
        '<edge source="1" target="3"/></graph></graphml>',
        '<gexf><graph><nodes><node id="1" label="ann"/><node id="2" label="ann"/><node id="3"/></nodes>'
        '<edges><edge source="1" target="3"/></edges></graph></gexf>',
        'graph [ node [id 1 label "ann"] node [id 2 label "ann"] node [id 3] edge [source 1 target 3] ]',
        '*Vertices 3\n1 "ann"\n2 "ann"\n*Arcs\n1 3\n',
    ],
)
def test_node_names_are_read_from_graph_files(write_node_file, text):
    assert summarize_nodes(read_graph(write_node_file(text))) == ([1, 2, 3], ["ann", "ann", ""], {})


def test_node_dates_set_edge_times_and_support_before():
    citations = [(paper, paper - step) for paper in range(3, 60) for step in (1, 2, 3)]
    years = {"id": [paper for paper in range(61) if paper != 30], "year": [1950 + p for p in range(61) if p != 30]}
    graph = read_graph(citations, nodes=years)
    sources = graph.edges()[:, 0]
    assert graph.times.tolist() == np.where(sources == 30, 1979, 1950 + sources).tolist()
    assert has_backward_time_edges(graph)
    undated = read_graph(citations, nodes=years, time=False)
    assert undated.times is None
    for variant in graph, undated:
        matches = arcvec.HOPE(4).fit(variant).embedding_.recommend(40, 50, before=1953)
        assert {match.id for match in matches} == {0, 1, 2}


def test_node_years_convert_to_edge_time_unit():
    edges = {"source": [1], "target": [2], "time": [dt.datetime(2021, 5, 5)]}
    graph = read_graph(edges, nodes={"id": [1, 2], "year": [2020, 1970], "birthday": ["1970-01-02", None]})
    np.testing.assert_equal(summarize_nodes(graph)[2], {"date:year": [NEW_YEAR, 0], "number:birthday": [DAY, np.nan]})


def test_cli_commands_preserve_node_table(cli, tmp_path, community_graph):
    write_edges(community_graph, tmp_path / "edges.tsv")
    ids = np.arange(1502)
    columns = {"id": ids, "name": [f"n{i}" for i in ids], "zone": ids % 7, "v": np.ones((1502, 2))}
    pl.DataFrame(columns).write_parquet(tmp_path / "n.parquet")
    options = "--nodes", "n.parquet", "--node-columns", "zone=category,*"
    summary = json.loads(cli("info", "edges.tsv", *options, "--json").stdout)
    assert summary["node_columns"] == {"id": "id", "name": "name", "zone": "category", "v": "vector"}
    cli("split", "edges.tsv", *options, "-o", "s")
    cli("embed", "s/train.tsv", "--nodes", "s/nodes.parquet", "-o", "m", "--method", "hope", "--dim", 4)
    expected = read_graph(community_graph, nodes=columns, node_columns="zone=category,*")
    assert summarize_nodes(arcvec.load(tmp_path / "m").graph) == summarize_nodes(expected)
    assert "overwrite an input" in cli("embed", "edges.tsv", *options, "-o", "n.parquet", status=2).stderr


def test_sources_option_of_split_sets_source_count(cli, tmp_path, community_graph):
    write_edges(community_graph, tmp_path / "edges.tsv")
    cli("split", "edges.tsv", "--by", "node", "--sources", 40, "-o", "s")
    assert len(set(np.loadtxt(tmp_path / "s/test.tsv")[:, 0])) == 40


def test_update_adds_and_replaces_node_values(write_node_file):
    old = (
        arcvec.HOPE(2)
        .fit(EDGES, nodes=write_node_file(PAPERS), node_columns="venue=skip,pages=category,published=skip,*")
        .embedding_
    )
    changes = {"id": [1, 2, 12], "title": ["Renamed", None, "New"], "pages": [3, None, 4], "venue": list("abc")}
    ids, names, attributes = summarize_nodes(arcvec.update(old, [(12, 1), (13, 1)], nodes=changes).graph)
    assert (ids, names) == ([1, 2, 3, 4, 9, 12, 13], ["Renamed", "Stand by Me", "", "", "Alone", "New", ""])
    assert list(attributes) == ["text:abstract", "category:pages"]
    assert attributes["category:pages"] == ["3", "12", "", "", "7.5", "4", ""]
    assert summarize_nodes(arcvec.update(old, nodes=write_node_file("id,title\n")).graph) == summarize_nodes(old.graph)
    with pytest.raises(arcvec.InputError, match="never held"):
        arcvec.update(old, remove_nodes=["Graphs"])  # `remove_nodes` matches ids only, not names


def test_update_sets_new_edge_times_from_source_dates(cli, tmp_path, write_node_file):
    arcvec.HOPE(2).fit(EDGES, nodes={"id": [1, 2, 3, 4], "year": [2001] * 4}).embedding_.save(tmp_path / "m")
    cli("update", "m", "--nodes", write_node_file("id,year\n5,2005\n"), "-o", "m")
    assert arcvec.update(arcvec.load(tmp_path / "m"), [(5, 1)]).graph.times.tolist() == [2001] * 4 + [2005]


def test_update_extends_node_table_of_each_side():
    old = arcvec.HOPE(2).fit({"user": [1, 1, 2], "item": [1, 2, 3]}, target_nodes={1: "tea"}).embedding_
    new = arcvec.update(old, nodes={3: "cy"}, target_nodes={"x": "jam"})
    assert summarize_nodes(new.graph)[:2] == ([1, 2, 3, "1", "2", "3", "x"], ["", "", "cy", "tea", "", "", "jam"])
