import bz2
import gzip
import io
import json
import lzma
import pickle
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reference import get_edge_set

import arcvec
from arcvec.io.detection.file_format import open_file
from arcvec.io.formats.table_files import parse_table
from arcvec.io.input_schema import InputSchema
from arcvec.io.nodes.references import read_id_list, read_id_pairs, read_labels
from arcvec.io.options import ReadOptions
from arcvec.io.reader import read_input, read_new_edges

CSV, EDGES = b"from,to\n1,2\n2,30\n", {(1, 2), (2, 30)}
DAY = 86_400


def create_zip(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def write_to_bytes(write, *arguments, **options):
    write(buffer := io.BytesIO(), *arguments, **options)
    return buffer.getvalue()


def create_tar():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("edges.csv"))
    return buffer.getvalue()


def create_workbook(**sheets):
    with pd.ExcelWriter(buffer := io.BytesIO(), engine="openpyxl") as writer:
        for name, rows in sheets.items():
            pd.DataFrame(rows).to_excel(writer, sheet_name=name, header=False, index=False)
    return buffer.getvalue()


def create_graphml(body, direction="directed", keys=""):
    return f'<graphml xmlns="urn:any">{keys}<graph edgedefault="{direction}">{body}</graph></graphml>'


def create_gexf(edges, attributes=""):
    return f'<gexf version="1.3"><graph defaultedgetype="directed">{attributes}<edges>{edges}</edges></graph></gexf>'


def format_test_id(value):
    return repr(value)[:40]


@pytest.mark.parametrize(
    "content",
    [
        bz2.compress(CSV),
        lzma.compress(CSV),
        create_zip(**{"data/edges.csv": CSV, "__MACOSX/data/._edges.csv": "x"}),
        create_zip(edges=gzip.compress(CSV)),
        '{"to": 2, "from": 1}\n\n{"from": "2", "to": 30, "note": [1]}\n',
        "[1, 2]\n[2, 30]\n",
        "[[1, 2],\n [2, 30]]",
        json.dumps([{"from": 1, "to": 2}, {"from": 2, "to": 30}], indent=1),
        create_workbook(
            edges=[["My graph"], [], ["to", "from"], [2, 1], [30.0, "2"]], empty=[], notes=[["made in May"]]
        ),
        write_to_bytes(pd.DataFrame(EDGES, columns=["from", "to"]).to_feather),
        write_to_bytes(pd.DataFrame({"from": [1, 2], "to": [2, 30], "type": [["a"], []]}).to_parquet),
        'from,to,note\n1,2,"one\n# two, ""three""\n\nfour"\n# a "comment\n2,30,\n',
        'note;from;to\r\n"a\r\nb;c" ; 1;2\r\n"d\r\ne";2;30\r\n',
        "1 2 {}\n2 30 {'colour': 'red', 'size': 2}\n",
    ],
    ids=format_test_id,
)
def test_every_format_gives_same_graph(read_content, content):
    graph = read_content(content)
    assert (get_edge_set(graph), graph.weighted) == (EDGES, False)


def test_skip_and_delimiter_options_parse_unusual_files(read_content):
    assert get_edge_set(read_content("3\n\n2\n1 2\n2 30\n", skip=3)) == EDGES
    assert get_edge_set(read_content("1::2\n2::30\n", delimiter="::")) == EDGES
    assert get_edge_set(read_content("1→2\n2→30\n", delimiter="→")) == EDGES
    assert get_edge_set(read_content("x^2,x\ufeffy\n")) == {("x^2", "x\ufeffy")}


def test_networkx_attributes_give_weights_and_times(read_content):
    text = "a b {'at': 5, 'weight': np.float64(2.5)}\nb c {'at': 7}\n"
    assert read_content(text).outgoing.values.tolist() == [2.5, 1]
    assert read_content(text, weight="at").outgoing.values.tolist() == [5, 7]
    assert (read_content(text, time="at").times.tolist(), read_content(text, weight=False).weighted) == ([5, 7], False)


@pytest.mark.parametrize(
    ("cell", "time_format", "seconds"),
    [
        ("1970-01-02 00:00:01 UTC", None, DAY + 1),
        ("1970-01-02 01:00:00.5+01:00", None, DAY + 0.5),
        ("1970-02", None, 31 * DAY),
        ("Fri Jan 02 01:00:00 +0100 1970", "%a %b %d %H:%M:%S %z %Y", DAY),
        ("02/01/70 00:00:00.25", "%d/%m/%y %H:%M:%S.%f", DAY + 0.25),
        ("19700102", "%Y%m%d", DAY),
    ],
)
def test_date_formats_parse_to_seconds(read_content, cell, time_format, seconds):
    assert read_content(f"from,to,time\n1,2,{cell}\n", time_format=time_format).times.tolist() == [seconds]
    if time_format:
        assert arcvec.read_graph([(1, 2, cell)], time=3, time_format=time_format).times.tolist() == [seconds]


def test_timestamps_with_utc_offset_time_zone_are_read(read_content):
    table = pa.table({"from": [1], "to": [2], "time": pa.array([DAY], pa.timestamp("s", "+05:30"))})
    assert read_content(write_to_bytes(lambda file: pq.write_table(table, file))).times.tolist() == [DAY]
    assert arcvec.read_graph(table).times.tolist() == arcvec.read_graph(table.to_pandas()).times.tolist() == [DAY]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "LFS"),
        ("<!DOCTYPE html>\n<html lang=en>", "HTML"),
        ('// x\nstrict digraph "my graph"\n{ a -> b }', "DOT"),
        ("nodedef> name\na\nedgedef> node1,node2\n", "GDF"),
        ("DL N=2\nformat=edgelist1\n", "UCINET"),
        ("c roads\np sp 2 1\na 1 2 5\n", "DIMACS"),
        ("1 ann\n2 bob\n#\n1 2\n", "TGF"),
        ("<urn:a> <urn:knows> <urn:b> .\n", "RDF"),
        (json.dumps({"nodes": [{"id": 1}], "links": []}, indent=1), "JSON document"),
        ('{"ann": ["bob"], "bob": []}', "JSON document"),
        ('{"from": 1, "to": 2}\n{"from": 1, "to"', "JSON file is cut short"),
        ('{"from": 1, "to": [2, 3]}\n{"from": 2, "to": []}\n', "lists of ids"),
        (create_tar(), "tar archive"),
        (write_to_bytes(np.save, np.eye(2)), "NumPy"),
        (pickle.dumps([(1, 2)]), "pickle"),
        (create_zip(a=CSV, b=CSV), "holds 2 files"),
        (create_zip(a=CSV)[:40], "zip stream is corrupt"),
        (bz2.compress(CSV)[:-5], "truncated"),
        (create_workbook(nodes=[[1, "a"]], edges=[[1, 2]]), "several sheets"),
        (create_workbook(edges=[[1, 2], [1.23456789012345e18, 2]]), "rounded"),
        (write_to_bytes(pd.DataFrame({"from": [b"\x80"], "to": [b"\x81"]}).to_parquet), "binary"),
        ('a,b\n"c "d" e",f\n', "line 2: a quote"),
        ('from,to,weight,note\n1,2,1,"a\nb"\n\n2,3,x,\n', "line 5: the weight"),
        ("1:2\n2:3\n", "only one.* delimiter"),
        ("3\n2\n1 2\n2 3\n", "line 1: .*skip=2"),
        (create_graphml('</graph><graph edgedefault="directed">'), "2 graphs"),
        (create_graphml('<hyperedge><endpoint node="a"/></hyperedge>'), "hyperedge"),
        (create_graphml('<edge source="a"/>'), "lacks the required attribute 'target'"),
        (
            create_gexf(
                '<edge source="a" target="b"><attvalues><attvalue for="weight" value="1"/>'
                '<attvalue for="weight" value="2"/></attvalues></edge>'
            ),
            "changes over time",
        ),
        ("graph [ node [ id 1 ] ] graph [ node [ id 2 ] ]", "2 graphs"),
        ("graph [ node [ id 1 ] edge [ source 1 target 2 ] ]", "does not define"),
        ("graph [\nnode [ id 1 ]\nedge [ source", "line 3: .*cut short"),
        ("*Vertices 2\n*Arcs\n1 2\n*Vertices 3\n", "line 4: .*several networks"),
    ],
    ids=format_test_id,
)
def test_unsupported_or_corrupt_content_error_names_cause(read_content, content, message):
    with pytest.raises(arcvec.InputError, match=message):
        read_content(content)


@pytest.mark.parametrize(
    ("content", "edges"),
    [
        (create_graphml('<edge source="a" target="b" directed="0"/><edge source="b" target="c"/>'), "ab ba bc"),
        (
            create_graphml('<edge source="a" target="b" directed="1"/><edge source="b" target="c"/>', "undirected"),
            "ab bc cb",
        ),
        (
            create_graphml(
                '<node id="a"><graph edgedefault="undirected"><edge source="b" target="c"/></graph></node>'
                '<edge source="a" target="b"/>'
            ),
            "ab bc cb",
        ),
        (
            create_gexf('<edge source="a" target="b" type="mutual"/><edge source="b" target="c" start="2020"/>'),
            "ab ba bc",
        ),
        ('graph [ node [ id 1 label "a" ] # ]\n node [ id 2 label "&#98;" ] edge [ source 1 target 2 ] ]', "ab ba"),
    ],
    ids=format_test_id,
)
def test_per_edge_direction_overrides_graph_default(read_content, content, edges):
    assert get_edge_set(read_content(content)) == set(map(tuple, edges.split()))


def test_pajek_character_codes_decode_to_valid_text(read_content):
    graph = read_content('*Vertices 2\n1 "caf&#233;"\n2 "a&#55296;"\n*Arcs\n1 2\n')
    assert get_edge_set(graph) == {("café", "a\N{REPLACEMENT CHARACTER}")}


@pytest.mark.parametrize(
    "content",
    [
        "graph [ directed 1 node [ id 1 ] node [ id 2 ] edge [ source 1 target 2 weight 5e-05 ] ]",
        create_graphml(
            '<edge source="1" target="2"/>', keys='<key id="k" attr.name="Weight"><default>5e-05</default></key>'
        ),
        create_graphml('<edge source="1" target="2"><data key="weight">5e-05</data></edge>', keys='<key id="weight"/>'),
        create_gexf('<edge source="1" target="2" weight="5e-05"/>'),
        create_gexf(
            '<edge source="1" target="2"><attvalues><attvalue for="0" value="5e-05"/></attvalues></edge>',
            '<attributes class="edge"><attribute id="0" title="value"/></attributes>',
        ),
        create_workbook(edges=[["from", "to", "weight"], [1, 2, 5e-05]]),
    ],
    ids=format_test_id,
)
def test_small_weights_keep_their_value(read_content, content):
    assert read_content(content).outgoing.values.tolist() == [np.float32(5e-05)]


def test_multiple_files_or_directory_give_one_graph(write_file, tmp_path, cli):
    shards = [
        write_file("to,from,weight\n", "parts/0.csv"),
        write_file("to,from,weight\n2,1,1\n", "parts/a.csv"),
        write_file(gzip.compress(b"x,2,3\n"), "parts/day=2/b.csv.gz"),
        write_file("weight,from,to\n4,1,2\n", "parts/e.csv"),
    ]
    write_file("", "parts/_SUCCESS")
    for data in tmp_path / "parts", shards, list(map(str, shards)):
        graph = arcvec.read_graph(data)
        assert (graph.edges().tolist(), graph.outgoing.values.tolist()) == ([["1", "2"], ["2", "x"]], [5, 3])
    assert "3 nodes and 2 weighted edges" in cli("embed", *shards, "-o", "m", "--method", "hope", "--dim", 1).stderr


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("README.md", "two words\n", "different kinds of file"),
        ("negatives.csv", CSV, "different kinds of file"),
        ("people.csv", "id,age\n1,30\n", "people.csv: its columns 'id' and 'age'"),
        ("more.csv", "from,to,weight\n1,3,2\n", "more.csv: .*weights"),
    ],
)
def test_directory_with_inconsistent_files_is_rejected(write_file, tmp_path, name, content, message):
    write_file(CSV, "edges.csv")
    write_file(content, name)
    with pytest.raises(arcvec.InputError, match=message):
        arcvec.read_graph(tmp_path)


@pytest.mark.parametrize(
    "write", ["to_csv", "to_parquet", "to_excel", lambda frame, file: frame.to_json(file, orient="records", lines=True)]
)
def test_pairs_labels_and_node_tables_are_read_from_every_format(write_file, write):
    frame = pd.DataFrame({"id": ["007", "b"], "label": ["one,\n# two\nthree", "x"]})
    path = write_file(
        write_to_bytes(getattr(frame, write), index=False)
        if isinstance(write, str)
        else write_to_bytes(lambda file: write(frame, file))
    )
    expected = [frame[name].tolist() for name in frame]
    file_format, content, _ = open_file(path, ReadOptions())
    table = parse_table(file_format, content, ReadOptions(header=True), InputSchema())
    assert (table.names, [column.to_list() for column in table.columns]) == (["id", "label"], expected)
    assert [column.tolist() for column in read_labels(path)] == expected
    assert [column.tolist() for column in read_id_pairs(path, ReadOptions(header=True))] == expected
    if write != "to_csv":
        assert read_id_list(path).tolist() == ["007", "b"]


@pytest.fixture
def read_update(write_file):
    """Return a function that reads `second` with the input schema that reading `first` produced."""

    def read_second(first, options, second, **new_options):
        read_result = read_input(write_file(first), ReadOptions(**options))
        input_schema = json.loads(json.dumps(read_result.input_schema))
        data = write_file(second) if isinstance(second, str | bytes) else second
        return read_new_edges(data, ReadOptions(**new_options), input_schema, read_result.graph.ids.dtype != object)

    return read_second


@pytest.mark.parametrize(
    ("first", "options", "second", "edges"),
    [
        ("boss,underling\na,b\n", {"header": True}, "boss,underling\nc,d\n", "cd"),
        ("boss,underling\na,b\n", {"header": True}, "Underling,Boss,note\nd,c,x\n", "cd"),
        ("boss,underling\na,b\n", {"header": True}, "c,d\n", "cd"),
        ("boss,underling\na,b\n", {"header": True}, "target\tsource\nd\tc\n", "cd"),
        ("a b\n", {"source": 2, "target": 1}, "d c\n", "cd"),
        ("a b\n", {"source": 2, "target": 1}, [("c", "d")], "cd"),
        ("a b\n", {}, "c, d\n", "cd"),
        ("a b\n", {}, "c d\ne f\nf g\ng e\n", "cd ef fg ge"),
        ("a binds b\n", {"source": 1, "target": 3}, "c binds d\n", "cd"),
        ("a::b\n", {"delimiter": "::"}, "c::d\n", "cd"),
        ("a:b\n", {"delimiter": ":"}, "c:d\n", "cd"),
        ("a:b\n", {"delimiter": ":"}, "c,d\n", "cd"),
        ("9\na b\n", {"skip": 1}, "7\nc d\n", "cd"),
        ("9\na b\n", {"skip": 1}, "c d\ne f\n", "cd ef"),
        ("a b\n", {"undirected": True}, "c d\n", "cd dc"),
        ("from,to,weight\na,b,-1\n", {"weight": False}, "from,to,weight\nc,d,-1\n", "cd"),
        ("é,b\n".encode("cp1252"), {"encoding": "cp1252"}, "é,d\n".encode("cp1252"), "éd"),
        ("é,b\n".encode("cp1252"), {"encoding": "cp1252"}, "é,d\n", "éd"),
    ],
)
def test_read_new_edges_reuses_input_schema(read_update, first, options, second, edges):
    assert get_edge_set(read_update(first, options, second)) == set(map(tuple, edges.split()))


@pytest.mark.parametrize("second", ["", "\n", "# none\n", "boss,underling\n", "source,target", [], pd.DataFrame()])
def test_read_new_edges_returns_none_without_rows(read_update, second):
    assert read_update("boss,underling\na,b\n", {"header": True}, second) is None


def test_input_schema_resolves_ambiguity_in_new_edges(read_update):
    assert read_update("from,to,date\n1,2,31/01/1970\n", {}, "from,to,date\n1,2,02/01/1970\n").times.tolist() == [DAY]
    assert read_update("1 2 1970\\031\n", {"time": 3, "time_format": "%Y\\%j"}, "1 2 1970\\002\n").times[0] == DAY
    assert read_update("1\t2\t2,5\n", {"weight": 3}, "1\t2\t1,125\n").outgoing.values.tolist() == [1.125]
    assert get_edge_set(read_update("1,2\n", {}, "1.0,3.0\n")) == {(1, 3)}
    assert get_edge_set(read_update("a,2\n", {}, "1.0,3.0\n")) == {("1.0", "3.0")}
    assert get_edge_set(read_update("% bip unweighted\n1 2\n", {}, "1 1\n")) == {("L1", "R1")}
    assert read_update("user,item\n1,2\n", {}, [(1, 1)]).n_edges == 1
    assert get_edge_set(read_update("1 2\n", {"source": 2, "target": 1}, "3 4\n", source=1, target=2)) == {(3, 4)}
    assert read_update("1 2 {'km': 2}\n", {"weight": "km"}, "2 3 {'km': 5}\n").outgoing.values.tolist() == [5]
    with pytest.raises(arcvec.InputError, match="targets before its sources"):
        read_update("cited,citing\n1,2\n", {}, "3,4\n")


def test_input_schema_of_frame_applies_to_next_frame():
    frame = pd.DataFrame({"a": [1], "b": [2], "c": [3]})
    input_schema = read_input(frame, ReadOptions(source="c", target="a")).input_schema
    assert get_edge_set(read_new_edges(frame + 1, ReadOptions(), input_schema, True)) == {(4, 2)}
    assert get_edge_set(read_new_edges([(1, 2)], ReadOptions(), None, True)) == {(1, 2)}
