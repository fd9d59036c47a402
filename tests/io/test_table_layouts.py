"""Tables whose columns are stored or delimited in a less common way."""

from io import BytesIO

import openpyxl
import pandas as pd
import polars as pl
import pytest
from reference import get_edge_set

from arcvec import InputError, read_graph

EVENTS = pl.DataFrame({"from": ["a/b", "a/b", "c"], "to": ["c", "d", "d"], "weight": [2, 3, 4], "time": [7, 8, 8]})


@pytest.mark.parametrize("keys", [["from"], ["time"], ["to", "weight"]])
def test_hive_partitions_are_columns(tmp_path, keys):
    EVENTS.to_pandas().to_parquet(directory := tmp_path / "events", partition_cols=keys)
    for data in directory, sorted(directory.rglob("*.parquet")):
        graph = read_graph(data)
        assert graph.edges().tolist() == [["a/b", "c"], ["a/b", "d"], ["c", "d"]]
        assert (graph.outgoing.values.tolist(), graph.times.tolist()) == ([2, 3, 4], [7, 8, 8])


def test_partition_key_may_also_be_stored_in_files(tmp_path):
    EVENTS.write_parquet(tmp_path / "events", partition_by="from")
    assert get_edge_set(read_graph(tmp_path / "events")) == get_edge_set(read_graph(EVENTS))


def test_hive_partitions_of_text_files_are_columns(write_file, tmp_path):
    for day in 2, 3:
        path = write_file(f"from,to\n1,{day}\n", f"named/date=1970-01-0{day}/0.csv")
        write_file(f"1,{day}\n", f"bare/date=1970-01-0{day}/0.csv")
        write_file(f"from,to\n1,{day}\n", f"chosen/day={day}/0.csv")
    assert read_graph(tmp_path / "named").times.tolist() == [86400, 172800]
    assert read_graph(tmp_path / "bare", time=3).times.tolist() == [86400, 172800]
    assert read_graph(tmp_path / "chosen", time="day").times.tolist() == [2, 3]
    assert read_graph(path.parent).times.tolist() == [172800]
    assert read_graph(path).times is None


def test_arrow_stream_is_read(read_content):
    content = EVENTS.write_ipc_stream(None).getvalue()
    assert get_edge_set(read_content(content)) == get_edge_set(read_graph(EVENTS))
    with pytest.raises(InputError, match="cut short"):
        read_content(content[: len(content) // 2])


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_hidden_sheets_are_ignored(read_content, state):
    workbook = openpyxl.Workbook()
    workbook.active.append([8, 9])
    workbook.create_sheet("edges").append([1, 2])
    workbook.worksheets[0].sheet_state = state
    workbook.save(stream := BytesIO())
    assert get_edge_set(read_content(stream.getvalue())) == {(1, 2)}


@pytest.mark.parametrize("header", ["", "from,to,\n"])
def test_column_may_be_empty_in_all_sampled_rows(read_content, header):
    rows = "".join(f"{node},{node + 1},\n" for node in range(400))
    assert read_content(f"{header}{rows}400,0,note\n", source=1, target=2).n_edges == 401
    assert read_content(header + rows).n_edges == 400
    with pytest.raises(InputError, match="more than the 3 columns"):
        read_content(f"{header}{rows}400,0,note,more\n")


def test_multiline_row_starting_with_comment_prefix_is_an_edge(read_content):
    graph = read_content('from,to,weight\na,b,1\n#tag,"two\nlines",2\n#note,"unclosed\nb,a,3\n')
    assert get_edge_set(graph) == {("a", "b"), ("#tag", "two\nlines"), ("b", "a")}


def test_quotes_inside_tab_separated_cells_are_text(read_content):
    graph = read_content('from\tto\n"Doc" Brown\t"Biff"\nBiff\t12" single\n"open\tBiff\n')
    assert get_edge_set(graph) == {('"Doc" Brown', "Biff"), ("Biff", '12" single'), ('"open', "Biff")}
    with pytest.raises(InputError, match="line 2: a quote is not closed"):
        read_content('"a"\t"b"\n"b"\t"c')


@pytest.mark.parametrize(
    "template", ['{"from": 1, "to": %s}\n' * 2, '[{"from": 1, "to": %s}, %s]', "[[1, %s], [2, %s]]"]
)
def test_deeply_nested_json_is_rejected(read_content, template):
    nested = '{"a": [' * 20_000 + "]}" * 20_000
    with pytest.raises(InputError, match="nested deeper"):
        read_content(template % (nested, nested))


def test_brackets_in_json_strings_are_not_nesting(read_content):
    assert read_content('{"from": "a\\\\", "to": "b", "note": "\\"%s"}\n' % ("[" * 500) * 2).n_edges == 1


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"day": ["2020-05-01"] * 3, "who": list("aab"), "what": list("xyy")}, "source='who', target='what'"),
        ({"cost": [1.5, 2.5, 0.5], "who": list("aab"), "what": list("xyy")}, "source='who', target='what'"),
        ({"shop": [5, 6, 5], "cook_id": list("aab"), "dish_id": list("xyy")}, "source='cook_id', target='dish_id'"),
    ],
)
def test_suggested_columns_are_plausible_id_columns(columns, expected):
    with pytest.raises(InputError, match=f"first edge is a -> x with {expected}$"):
        read_graph(pd.DataFrame(columns))


def test_konect_rating_of_zero_is_an_edge(read_content):
    graph = read_content("% bip weighted\n1 1 0\n1 2 0.5\n2 1 4\n")
    assert (graph.n_edges, graph.outgoing.values.tolist()) == (3, [0.5, 0.5, 4])
    assert read_content("% asym multiweighted\n1 2 0 50\n").n_edges == 1


def test_weights_are_not_read_as_ids_if_a_column_is_missing(read_content):
    with pytest.raises(InputError, match="a column of ids may be missing"):
        read_content("from,weight\n1,5\n2,7\n")
    assert read_content("from,weight\n1,5\n2,7\n", source=1, target=2).n_edges == 2
