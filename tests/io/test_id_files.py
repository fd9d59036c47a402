"""Files that refer to a model's nodes, including arcvec's output tables."""

import csv
import io

import numpy as np
import pytest
from hypothesis import example, given, strategies as st

import arcvec
from arcvec.cli.files import emit_table
from arcvec.graph.nodes import Nodes
from arcvec.io.nodes.references import read_id_list, read_pairs
from arcvec.io.options import ReadOptions

SPECIAL_CHARACTER_IDS = [
    "=A1",
    "'=A1",
    '"x',
    'y"',
    "a\tb",
    "c\nd",
    "e\r\nf",
    "g,h",
    " pad ",
    "# note",
    "#tag",
    "\x1b[0m",
    "C:\\n\t",
]
CHARACTERS = st.sampled_from("ab1 \t\n,;|\"'=+-@#%(){}[]\x1f\xa0")


def write_results(ids, output):
    sources, targets = np.array(ids, object), np.array(ids[::-1], object)
    ranks, scores = np.ones(len(ids), int), np.full(len(ids), -0.5)
    emit_table([{"source": sources, "target": targets, "rank": ranks, "score": scores}], output)


@example([*SPECIAL_CHARACTER_IDS, "\ufeffz"])
@given(st.lists(st.text(CHARACTERS, min_size=1, max_size=4), min_size=1, max_size=5, unique=True))
def test_result_tables_read_back_as_same_ids(tmp_path, capsysbinary, ids):
    nodes = Nodes(np.array(sorted(ids), object))
    for name in "out.csv", "out.tsv":
        write_results(ids, tmp_path / name)
    write_results(ids, None)
    (tmp_path / "piped").write_bytes(capsysbinary.readouterr().out)
    for name in "out.csv", "out.tsv", "piped":
        sources, targets = read_pairs(tmp_path / name, nodes, ReadOptions())
        assert (nodes.ids[sources].tolist(), nodes.ids[targets].tolist()) == (ids, ids[::-1])
        assert nodes.ids[nodes.get_rows(read_id_list(tmp_path / name))].tolist() == ids[::-1]


def test_piped_table_is_quoted_tsv_with_one_line_per_row(capsys):
    write_results(SPECIAL_CHARACTER_IDS, None)
    text = capsys.readouterr().out
    rows = list(csv.reader(io.StringIO(text), delimiter="\t"))
    assert [len(row) for row in rows] == [4] * (len(SPECIAL_CHARACTER_IDS) + 1) == [4] * len(text.splitlines())
    assert [row[0] for row in rows[1:6]] == ["'=A1", "''=A1", '"x', 'y"', "a\\tb"]
    assert rows[1][3] == "-0.5"


def test_extracted_column_reads_back_as_same_ids(write_file, capsys):
    ids = [node for node in SPECIAL_CHARACTER_IDS if node != "'=A1"]
    nodes = Nodes(np.array(sorted(ids), object))
    write_results(ids, None)
    column = [line.split("\t")[0] for line in capsys.readouterr().out.splitlines()[1:]]
    assert nodes.ids[nodes.get_rows(read_id_list(write_file("\n".join(column))))].tolist() == ids
    assert nodes.ids[nodes.get_rows(read_id_list(write_file('target\n"c\nd"\n"g,h"\n'))[1:])].tolist() == [
        "c\nd",
        "g,h",
    ]


def test_whole_decimals_refer_to_integer_ids(write_file):
    sources, targets = read_pairs(
        write_file("source,target\n5.0,7.0\n7.0,6.0\n"), Nodes(np.arange(5, 8)), ReadOptions()
    )
    assert (sources.tolist(), targets.tolist()) == ([0, 2], [2, 1])


def test_recommendations_exclude_earlier_output(tmp_path):
    edges = [
        (source, SPECIAL_CHARACTER_IDS[index - step])
        for index, source in enumerate(SPECIAL_CHARACTER_IDS)
        for step in (1, 3)
    ]
    model = arcvec.HOPE(4).fit(edges).embedding_
    first = model.recommend(k=2).columns()
    emit_table([first], tmp_path / "seen.csv")
    second = model.recommend(k=2, exclude=tmp_path / "seen.csv").columns()
    pairs = [set(zip(table["source"], table["target"], strict=True)) for table in (first, second)]
    assert pairs[0] and pairs[0].isdisjoint(pairs[1])


@pytest.mark.parametrize(
    "text",
    [
        'id,reason\nann,"asked, twice"\nbob,\n',
        "# erasures\nDate\tUser ID\n2024-01-01\tann\n2024-01-02\tbob\n",
        "request_id;customerId;user_name\n1;ann;Ann\n2;bob;Bob\n",
        "sku|note\nann|x\nbob|y\n",
        ",id\n0,ann\n1,bob\n",
        "source,target,rank,score\nann,cy,1,0.5\nbob,cy,2,0.4\n",
    ],
)
def test_read_id_list_selects_id_column_of_table(write_file, text):
    assert read_id_list(write_file(text)).tolist() == ["ann", "bob"]


@pytest.mark.parametrize(
    "ids",
    [["Doe, Jane", "Roe, Jim"], ['"open', "a;b", 'shut"'], ["user|ann", "user|bob"], ["id,7"], ["id", "node"], ["'=x"]],
)
def test_read_id_list_returns_whole_lines_of_plain_list(write_file, ids):
    assert read_id_list(write_file("\n".join(ids))).tolist() == ids


@pytest.mark.parametrize(
    ("text", "message"), [("id,user_id\n1,ann\n", "'id' and 'user_id'"), ("source,target\na,b\n", "holds pairs")]
)
def test_table_with_several_id_columns_is_rejected(write_file, text, message):
    with pytest.raises(arcvec.InputError, match=message):
        read_id_list(write_file(text))
