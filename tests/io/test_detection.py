"""An ambiguous table is rejected, and the options that the error suggests give the intended graph."""

import re

import pandas as pd
import pytest
from reference import get_edge_set

import arcvec

TEXT_EDGES = [("ida", "jo"), ("jo", "kim"), ("kim", "lou"), ("lou", "ida"), ("ida", "kim")]
INTEGER_EDGES = [(3, 1), (1, 2), (2, 0), (0, 3), (3, 2), (1, 0)]
TWO_SIDED_EDGES = [("ida", "tea"), ("jo", "tea"), ("jo", "milk"), ("kim", "rum"), ("ida", "gin")]


def format_rows(template, edges=TEXT_EDGES):
    return "".join(template.format(u=u, v=v, i=i, j=7 * i % 5 + 10) + "\n" for i, (u, v) in enumerate(edges))


def parse_first_suggestion(error):
    options = re.search(r"The first edge is .*? with (.*?)(?:;| or |$)", str(error.value))[1]
    return eval(f"dict({options})")


@pytest.mark.parametrize(
    ("content", "edges"),
    [
        ("phone,dialled,start,end\n" + format_rows("{u},{v},{j},{j}5"), TEXT_EDGES),
        ("phone,dialled,start,end\n" + format_rows("{u},{v},1{j},2{j}", INTEGER_EDGES), INTEGER_EDGES),
        ("start,end,phone,dialled\n" + format_rows("{j},{j},{u},{v}"), TEXT_EDGES),
        ("guest,drink,from,to\n" + format_rows("{u},{v},2020-01-{j},2020-02-{j}", TWO_SIDED_EDGES), TWO_SIDED_EDGES),
        ("guest,drink,start,end\n" + format_rows("{u},{v},20{j},20{j}", TWO_SIDED_EDGES), TWO_SIDED_EDGES),
        ("regulator,target,source\n" + format_rows("{u},{v},survey"), TEXT_EDGES),
        ("guest,target,source\n" + format_rows("{u},{v},survey", TWO_SIDED_EDGES), TWO_SIDED_EDGES),
        ("source,guest,target\n" + format_rows("survey,{u},{v}", TWO_SIDED_EDGES), TWO_SIDED_EDGES),
        ("who,whom,origin,destination\n" + format_rows("{u},{v},web,app"), TEXT_EDGES),
        ("from_bank,from_account,to_bank,to_account\n" + format_rows("{u},x,{v},y"), TEXT_EDGES),
        ("module,required_by\n" + format_rows("{v},{u}"), TEXT_EDGES),
        ("account,follower\n" + format_rows("{v},{u}"), TEXT_EDGES),
        ("note,who,whom,stars\n" + format_rows("n{j},{u},{v},5"), TEXT_EDGES),
        ("boss,underling\n" + format_rows("{u},{v}"), TEXT_EDGES),
        ("gene1 gene2\n" + format_rows("{u} {v}"), TEXT_EDGES),
        ("#boss\tunderling\n" + format_rows("{u}\t{v}"), TEXT_EDGES),
        ("work,other\n10.1/a,10.1/b\n", [("10.1/a", "10.1/b")]),
        ("0,1\n" + format_rows("{u},{v}"), TEXT_EDGES),
        ("mailer,mailee\n" + format_rows("a{i}@x,b{i}@x"), [(f"a{i}@x", f"b{i}@x") for i in range(5)]),
        ("4 6\n" + format_rows("{u} {v}", INTEGER_EDGES), INTEGER_EDGES),
        ("start,end,phone,dialled\n" + format_rows("1{i},2{i},{u},{v}", INTEGER_EDGES[:4]), INTEGER_EDGES[:4]),
        (format_rows("{i},{u},{v}"), TEXT_EDGES),
        (format_rows("{u},{v},note {j}"), TEXT_EDGES),
    ],
)
def test_first_suggested_options_give_expected_graph(read_content, content, edges):
    with pytest.raises(arcvec.InputError, match="The first edge is {} -> {} with".format(*edges[0])) as error:
        read_content(content)
    assert get_edge_set(read_content(content, **parse_first_suggestion(error))) == set(edges)


@pytest.mark.parametrize(
    ("content", "edges"),
    [
        (
            "target_name,source_id,target_id,source_name\n" + format_rows("n{v},{u},{v},n{u}", INTEGER_EDGES),
            INTEGER_EDGES,
        ),
        ("source_type,source_key,target_type,target_key\n" + format_rows("a,{u},b,{v}"), TEXT_EDGES),
        ("start_stop_name,start_stop_id,end_stop_name,end_stop_id\n" + format_rows("a,{u},b,{v}"), TEXT_EDGES),
        ("post_id,quoted_post_id\n" + format_rows("{u},{v}", TEXT_EDGES[:1]), TEXT_EDGES[:1]),
        (",boss,underling\n" + format_rows("{i},{u},{v}"), TEXT_EDGES),
        (",0,1\n" + format_rows("{i},{u},{v}", INTEGER_EDGES), INTEGER_EDGES),
        ("Unnamed: 0,boss,underling\n" + format_rows("{i},{u},{v}", INTEGER_EDGES), INTEGER_EDGES),
        ('"boss" "underling"\n' + format_rows('"{i}" {u} {v}', INTEGER_EDGES), INTEGER_EDGES),
        ("Made by,Ann\nRows,5\n\nsource,target\n" + format_rows("{u},{v}"), TEXT_EDGES),
        ("source,target,time,weight\n" + format_rows("{u},{v},,"), TEXT_EDGES),
        (format_rows("{u},{v}", TWO_SIDED_EDGES), TWO_SIDED_EDGES),
        ("guest,drink\n" + format_rows("{u},{v}", INTEGER_EDGES), INTEGER_EDGES),
        ("id,source,target,likes,replies\n" + format_rows("{i},{u},{v},{j},{j}", TWO_SIDED_EDGES), TWO_SIDED_EDGES),
        (
            "source,target,source_city,target_city\n" + format_rows("{u},{v},c{i},c{i}", TWO_SIDED_EDGES),
            TWO_SIDED_EDGES,
        ),
        ("source,verb,target\n" + format_rows("{u},likes,{v}", TWO_SIDED_EDGES), TWO_SIDED_EDGES),
        ("id,from,to,lanes,km\n" + format_rows("{i},1{j},2{j},2,5"), [(110 + k, 210 + k) for k in range(5)]),
        ("a,b\nc,d\ne,f\ng,h\nh,i\n", list(map(tuple, ["ab", "cd", "ef", "gh", "hi"]))),
        ("u8,u9\nu1,u2\nu2,u3\nu3,u1\n", [("u8", "u9"), ("u1", "u2"), ("u2", "u3"), ("u3", "u1")]),
        ("ann,New York\nbob,New Delhi\ncy,York\n", [("ann", "New York"), ("bob", "New Delhi"), ("cy", "York")]),
    ],
)
def test_unambiguous_files_need_no_options(read_content, content, edges):
    assert get_edge_set(read_content(content)) == set(edges)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0,1,0\n0,0,1\n1,1,0\n", "matrix"),
        ("0 2.5 0 1\n0 0 3 0\n1 0 0 0\n0 7 0 0\n", "matrix"),
        ("name;a;b\na;0;2\nb;3;0\n", "matrix"),
        (",x,y,z\nu,0,1,1\nv,1,0,0\nw,1,1,0\nt,0,0,1\n", "matrix"),
        ("0 1 2 3 4 5\n1 2 3 4 5 0\n", "row of sources"),
        ("a b c\nb c d\nc a d\nd a b\n", "adjacency lists"),
        ("# made by NetworkX\n0 1 2\n1 2 3\n2 0 3\n3 0\n4\n", "adjacency lists"),
        ("a pp b c\nb pp c a\na pd d\n", "several targets"),
        ("1: 2\n2: 1\n", "adjacency lists"),
        ("0 1 2\n1 2 3\n2 0 3\n3 0\n", "adjacency lists"),
        ("from,to\na,b;c\nb,c\nc,a;b\n", "lists of ids"),
        ("7\t101 102\n8\t102 103 104\n", "adjacency lists"),
        ("7,101 102\n8,102 103 104\n", "lists of ids"),
        ('from,to\n1,"[5, 6]"\n2,[6]\n', "lists of ids"),
        ("from,to\n4.5E+15,1\n1,2\n", "rounded"),
        ("% sym dynamic\n1 2 1 5\n1 2 -1 6\n", "line 3: .*removes"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"weight": False}])
def test_non_edge_list_is_rejected_even_with_weight_false(read_content, content, message, options):
    with pytest.raises(arcvec.InputError, match=message) as error:
        read_content(content, **options)
    assert "weight=False" not in str(error.value)


def test_ambiguous_frame_columns_are_rejected():
    frame = pd.DataFrame(TEXT_EDGES, columns=["phone", "dialled"]).assign(start=[1, 2, 3, 4, 5], end=[2, 3, 4, 5, 6])
    with pytest.raises(arcvec.InputError, match="ida -> jo with source='phone', target='dialled'"):
        arcvec.read_graph(frame)


@pytest.mark.parametrize("options", [{"weight": "score", "source": "boss"}, {"header": True, "weight": 3}])
@pytest.mark.parametrize("comment_prefix", ["#", "# "])
def test_header_may_be_a_comment(read_content, comment_prefix, options):
    graph = read_content(comment_prefix + "boss\tunderling\tscore\n" + format_rows("{u}\t{v}\t2"), **options)
    assert (get_edge_set(graph), graph.weighted) == (set(TEXT_EDGES), True)


def test_cli_formats_suggested_options_as_flags(cli, write_file):
    assert (
        "ida -> jo with --source 1 --target 3"
        in cli("info", write_file(format_rows("{u} binds {v} 2")), status=1).stderr
    )


@pytest.mark.parametrize(
    "header", ["user_id,item_id", "userId,movieId", "Customer ID,Product", "user:token,item_id:token", "User-ID,ISBN"]
)
def test_user_and_item_headers_give_separate_id_spaces(read_content, header):
    graph = read_content(header + "\n1,1\n1,2\n2,1\n")
    assert (graph.bipartite, graph.n_nodes, get_edge_set(graph)) == (True, 4, {(1, 1), (1, 2), (2, 1)})
    assert read_content(header + "\n1,1\n1,2\n2,1\n", bipartite=False).n_nodes == 2


def test_user_column_is_source_at_any_index(read_content):
    assert get_edge_set(read_content("rating,movie,user\n5,1,2\n")) == {(2, 1)}


@pytest.mark.parametrize("header", ["userId,songId", "author,paper", "shop_id,brand_id"])
def test_overlapping_ids_of_two_entity_types_require_bipartite_option(read_content, header):
    with pytest.raises(arcvec.InputError, match=r"the id 2 is under both .* bipartite=True .* bipartite=False"):
        read_content(header + "\n1,2\n2,3\n")
    assert [read_content(header + "\n1,2\n2,3\n", bipartite=flag).n_nodes for flag in (True, False)] == [4, 3]
    assert not read_content(header + "\n1,12\n2,13\n").bipartite


@pytest.mark.parametrize("header", ["user_id,friend_id", "work_id,referenced_work_id", "id,parent_id", "u_id,v_id"])
def test_headers_of_one_entity_type_give_one_id_space(read_content, header):
    assert read_content(header + "\n1,2\n2,3\n").n_nodes == 3


def test_non_square_matrix_market_file_is_bipartite(read_content):
    graph = read_content("%%MatrixMarket matrix coordinate pattern general\n2 3 2\n1 1\n2 3\n")
    assert (graph.ids.tolist(), get_edge_set(graph)) == ([1, 2, 1, 2, 3], {(1, 1), (2, 3)})


def test_whole_float_column_shares_ids_with_integer_column(read_content):
    assert get_edge_set(read_content("from,to\n1,2.0\n2,3.0\n")) == {(1, 2), (2, 3)}
    assert get_edge_set(read_content("from,to\n1,2.0\n2,3.1\n")) == {("1", "2.0"), ("2", "3.1")}


@pytest.mark.parametrize("spellings", [("3.0", "3"), ("3,000", "3000"), ("e\u0308", "ë"), ("１", "1")])
def test_two_spellings_of_an_id_stay_distinct_and_log_warning(caplog, spellings):
    assert arcvec.read_graph([spellings, spellings[::-1]]).n_nodes == 2
    assert "{!a} and {!a} are two nodes".format(*spellings) in caplog.text
