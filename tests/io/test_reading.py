import gzip

import networkx as nx
import polars as pl
import pytest
from reference import get_edge_set

import arcvec
from arcvec.io.nodes.references import read_labels
from arcvec.io.options import ReadOptions
from arcvec.io.reader import read_input

INTEGER_EDGES, TEXT_EDGES = {(1, 2), (2, 30)}, {("ann", "New York"), ("Zoë", "ann")}


@pytest.mark.parametrize(
    "content",
    [
        *(
            f"1{delimiter}2\n2{delimiter}30"
            for delimiter in ("\t", ",", ";", "|", " ", "   ", " \t", "\t\t", ", ", " ; ")
        ),
        *(
            f"1,2{line_ending}2,30{line_ending}"
            for line_ending in ("\r\n", "\r", "\n\n", ",\n", ",,\n,,\n", " \n", "\r\r\n")
        ),
        *(
            f"{header}\n1,2\n2,30\n"
            for header in ("Source,Target", "follower,followee", "user,follows", '":START_ID",":END_ID"', "x,y")
        ),
        "target;note;SOURCE\n2;a,b;1\n30;;2\n",
        ",from,to\n0,1,2\n1,2,30\n",
        "cited_paper_id,citingPaperId\n2,1\n30,2\n",
        "start,end,source,target\n7,8,1,2\n7,8,2,30\n",
        "head,relation,tail\n1,r,2\n2,r,30\n",
        "node1,node2\n1,2\n\ufeffnode1,node2\n2,30\n",
        "  1  2 # a note\n2\t30\n",
        "\ufeff1,2\n2,30\n",
        '"1","2"\n"2", "30"\n',
        "# it's \"odd\n%more\n1 2\n  # x\n#3 4\n#later on\n2 30\n",
        "My graph\n\nsource,target\n1,2\n2,30\n",
        "Follows, exported 2024,\nwho,whom\n1,2\n2,30\n",
        "Edges of 2024\n1\t2\n2\t30\n",
        "#target\tsource\n2\t1\n30\t2\n",
        "sep=;\nfrom;to\n1;2\nfrom;to\n2;30\n",
        gzip.compress(b"1 2\n") + gzip.compress(b"2 30\n"),
    ],
)
def test_integer_edge_lists_are_read_in_common_dialects(read_content, content):
    assert get_edge_set(read_content(content)) == INTEGER_EDGES


@pytest.mark.parametrize(
    "content",
    [
        "ann,New York\nZoë,ann\n",
        "ann\tNew York\nZoë\tann\n",
        "to_address,from_address\nNew York,ann\nann,Zoë\n",
        "Follows, by name\nsource,target\nann,New York\nZoë,ann\n",
        'ann "New York"\nZoë   ann\n',
        "ann , New York\n Zoë,ann \n",
        "Who follows whom\nfrom;to\nann;New York\nZoë;ann\n",
        "#made today\nperson,knows,weight\nann,New York,1\nZoë,ann,1\n",
    ],
)
def test_text_edge_lists_are_read_in_common_dialects(read_content, content):
    assert get_edge_set(read_content(content)) == TEXT_EDGES


@pytest.mark.parametrize(
    "rows",
    [
        [("007", "7"), ("7", "8")],
        [("1", "2"), ("+3", "4")],
        [("NA", "null"), ("C#", "1" * 22), ("nan", '5" disk')],
        [("#python", "#rust"), ("#go", "ann"), ("bob", "#go")],
        [("#python", "#rust")],
        [("1", "2"), ("#python", "#rust"), ("3", "4")],
        [("#python", "#rust"), ("1", "2"), ("3", "4")],
        [("a", "b"), ("parent", "child"), ("%20", "c")],
        [("ann", "1"), ("2", "3"), ("4", "5")],
        [("user2", "user1"), ("user3", "user4")],
        [("a", "b"), ("b", "c"), ("to", "from"), ("c", "d")],
        [("a", "b"), ("source", "target"), ("b", "c")],
        [("a", "b"), ("#1 Crush", "b"), ("#MeToo movement", "a")],
        [("1", "2"), ("2", "3"), ("#rust", "go"), ("3", "1")],
        [("New York", "1"), ("2", "3"), ("4", "5")],
        [("#rust", "1"), ("2", "3"), ("4", "5")],
    ],
)
def test_unusual_ids_are_kept_verbatim(read_content, rows):
    assert get_edge_set(read_content("".join(f"{u},{v}\n" for u, v in rows))) == set(rows)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("Weight;Source;Target\n1,5;a;b\n1;a;b\n", {}),
        ('source,target,weight\na,b,"2,5"\n', {}),
        ("a b 2,5\nb b 1,0\n", {"weight": 3}),
        ("a\tb\t25e-1\t9\n", {"weight": "3"}),
        ("u,v,strength\na,b,2.5\n", {"weight": "Strength"}),
        ("% asym posweighted\n1 2 2.5 1000\n", {}),
        ("%%MatrixMarket matrix coordinate real general\n2 2 1\n1 2 2.5\n", {}),
        ('*Vertices 2\n2 "b"\n*Edges\n*Arcs\n1 2 2.5\n', {}),
        (
            "graph [ directed 1 node [ id 1 ] node [ id 2 ] "
            "edge [ source 1 target 2 value 2 ] edge [ source 1 target 2 value 0.5 ] ]",
            {},
        ),
    ],
)
def test_weights_are_parsed(read_content, content, options):
    assert read_content(content, **options).adjacency().toarray().tolist() == [[0, 2.5], [0, 0]]


@pytest.mark.parametrize(
    "content", ["% sym unweighted\n1 2\n", "# Undirected graph: x\n1 2\n", "Source,Target,Type\n1,2,Undirected\n"]
)
def test_declared_undirected_graph_has_edges_in_both_directions(read_content, content):
    assert get_edge_set(read_content(content)) == {(1, 2), (2, 1)}


def test_options_override_detection(read_content):
    assert get_edge_set(read_content("from,to\n", header=False)) == {("from", "to")}
    assert get_edge_set(read_content("who,whom\na,b\n", header=True, source=2)) == {("b", "a")}
    assert get_edge_set(read_content("1 2 {'weight': 3}\n2 30 {}\n", weight=False)) == INTEGER_EDGES
    assert get_edge_set(read_content("a:b\n", delimiter=":")) == {("a", "b")}
    for encoding in "cp1252", "utf-16":
        assert get_edge_set(read_content("ann,New York\nZoë,ann".encode(encoding), encoding=encoding)) == TEXT_EDGES


def test_bipartite_konect_sides_get_distinct_ids(read_content):
    assert get_edge_set(read_content("% bip unweighted\n1 1\n")) == {("L1", "R1")}


@pytest.mark.parametrize("cell", ['"1,200.25"', "1.200,25", "1\xa0200,25", "1200,250", "1200.25"])
def test_unambiguous_weights_with_digit_grouping_are_parsed(read_content, cell):
    assert read_content(f"from;to;weight\na;b;{cell}\n").outgoing.values.tolist() == [1200.25]


@pytest.mark.parametrize("cell", ["31/01/1970", "1/31/1970", "31.01.1970", "31 Jan 1970"])
def test_unambiguous_dates_are_parsed(read_content, cell):
    assert read_content(f"from,to,date\na,b,{cell}\n").times.tolist() == [30 * 86_400]


def test_times_may_be_dates(read_content):
    graph = read_content("from,to,date\n1,2,1970-01-02\n2,3,1970-01-01T00:01:00Z\n3,4,1970/01/01 00:02\n")
    assert graph.times.tolist() == [86_400, 60, 120]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 2 3\n", "1 -> 2 with weight=3 or time=3 or rating=3 or weight=False"),
        *(
            (f"# c\nfrom,to,weight\n1,2,1\n\n2,3,{invalid_weight}\n", "line 5: the weight")
            for invalid_weight in ("-1", "NaN", "inf", "x", "", "1e39")
        ),
        ('from,to,weight\n1,2,"1,234"\n', "line 2: .* thousands"),
        ("from,to,date\n1,2,01/02/2024\n", "line 2: .* two ways"),
        ("from,to,date\n1,2,31/01/24\n", "line 2: the time"),
        ("from;to;weight\n1;2;1.234\n", "line 2: .* thousands"),
        ("1 2\n# c\n3\n4 5\n", "line 3: the target id"),
        ("7\n1 2\n4 5\n", "line 1: the target id"),
        ("a,b\n,c\n", "line 2: the source id"),
        ("a,b\nc,d\nSmith, J,e\nf,g\n", "line 3: it has more"),
        ('a,b\n"c,d\ne,f\n', "line 2: a quote"),
        ("", "empty"),
        ("# only\n%comments\n", "only comments"),
        ("source,target\n", "no rows"),
        (gzip.compress(b"1 2\n" * 999)[:-9], "truncated"),
        (b"\x7fELF\0\0\1", "binary"),
        (b"a,b\nZo\xeb,c\n", "line 2: .*pass encoding"),
        (b"PAR1\0\0", "Parquet file is cut"),
        ("1 2\n" * 400 + "x" * 200_000, "line 401: .*limit"),
        ("<graphml>" + "<a>" * 999, "nested"),
        ('<?xml version="1.0"?><!DOCTYPE a [<!ENTITY b "c">]><graphml/>', "entities"),
        ("<graphml><graph", "cannot be read as XML"),
        ("graph [" + " a [" * 999, "nested"),
        ("%%MatrixMarket matrix coordinate pattern general\n2 2 2\n1 2\n", "declares 2 entries"),
        ("%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 3\n", "line 3: an index"),
        ("*Vertices 2\n*Arcs\n1 3\n", "line 3"),
        ("*Vertices 2\n*Arcs\n1 2 nan\n", "line 3"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_invalid_file_error_names_path_and_cause(read_content, content, message):
    with pytest.raises(arcvec.InputError, match=rf"edges\[1\].txt.*{message}"):
        read_content(content)


@pytest.mark.parametrize("content", ["ann,x\nbob,y\n", "id,name,label\nann,A,x\nbob,B,y\n", "label;id\nx;ann\ny;bob\n"])
def test_read_labels_selects_label_column(tmp_path, content):
    (tmp_path / "labels").write_text(content)
    assert [column.tolist() for column in read_labels(tmp_path / "labels")] == [["ann", "bob"], ["x", "y"]]


def test_empty_directory_or_missing_file_is_rejected(tmp_path):
    for path, message in (tmp_path, "directory contains no files"), (tmp_path / "x", "No such file"):
        with pytest.raises(arcvec.InputError, match=message):
            arcvec.read_graph(path)


@pytest.mark.parametrize("write", [nx.write_graphml, nx.write_gexf, nx.write_gml, nx.write_pajek, "parquet"])
def test_graph_formats_and_parquet_give_same_graph(tmp_path, write):
    original = nx.DiGraph([(u, v, {"weight": 2.0}) for u, v in TEXT_EDGES])
    if write == "parquet":
        pl.DataFrame([(*edge, 2) for edge in TEXT_EDGES], ["source", "target", "weight"], orient="row").write_parquet(
            tmp_path / "g"
        )
    else:
        write(original, tmp_path / "g")
    graph = arcvec.read_graph(tmp_path / "g")
    assert (get_edge_set(graph), graph.outgoing.values.tolist()) == (TEXT_EDGES, [2, 2])


@pytest.mark.parametrize(
    ("name", "node_count", "row_count", "options"),
    [
        ("formats/C-elegans-frontal.txt", 131, 764, {}),
        ("formats/out.moreno_oz_oz", 217, 2672, {}),
        ("formats/soc-hamsterster.edges", 2426, 2 * 16_630, {}),
        ("formats/GD01_b.mtx", 18, 37, {}),
        ("formats/Ragusa16.mtx", 24, 81, {}),
        ("formats/Ragusa16.net", 24, 81, {}),
        ("formats/chesapeake.mtx", 39, 2 * 170, {}),
        ("formats/west0067.mtx", 67, 294, {"weight": False}),
        ("formats/web-polblogs.mtx", 643, 2 * 2280, {}),
        ("formats/asoiaf-book1-edges.csv", 187, 2 * 684, {}),
        ("formats/connectsTo.csv", 1143, 1143, {}),
        ("formats/cora.cites", 2708, 5429, {"source": 2, "target": 1}),
        ("formats/painters.graphml", 14, 50, {}),
        ("formats/celegansneural.gml", 297, 2359, {}),
        ("formats/sample.gexf", 193, 332, {}),
        ("openflights/routes.dat.gz", 3425, 67_663, {"source": 3, "target": 5}),
        ("bitcoin-alpha/bitcoin_alpha.csv.gz", 3783, 24_186, {"weight": False}),
        ("dblp/edges.txt.gz", 21_177, 124_065, {}),
        ("cora/edges.txt.gz", 23_166, 91_500, {}),
        ("cocit/edges.txt.gz", 44_034, 195_361, {}),
        ("cit-hepph/edges.txt.gz", 34_546, 421_578, {}),
        ("facebook/edges.txt.gz", 4039, 88_234, {}),
        ("wiki-vote/edges.txt.gz", 7115, 103_689, {}),
        ("email-eu/edges.txt.gz", 1005, 25_571, {}),
        ("epinions/edges.txt.gz", 75_879, 508_837, {}),
        ("cnr-2000/edges.txt.gz", 325_557, 3_216_152, {}),
    ],
)
def test_published_files_have_their_published_counts(data, name, node_count, row_count, options):
    graph = read_input(data / name, ReadOptions(**options)).graph
    assert (graph.n_nodes, graph.n_edges + sum(vars(graph.dropped_counts).values())) == (node_count, row_count)
    if options and "cites" not in name:
        with pytest.raises(arcvec.InputError, match="source=3, target=5" if "source" in options else "weight=False"):
            arcvec.read_graph(data / name)
