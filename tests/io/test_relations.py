"""Reading and writing relations, ratings and signs."""

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest

import arcvec
from arcvec import Graph, InputError, SettingError, read_graph
from arcvec.io.writers.graph import write_edges

TRIPLES = {("ann", "knows", "bob"), ("ann", "likes", "bob"), ("bob", "knows", "cy"), ("cy", "knows", "ann")}


def get_triples(graph):
    events = graph.to_events()
    relations = np.zeros(len(events.sources), int) if events.relations is None else events.relations
    names = np.array(graph.relations, object)[relations]
    return set(zip(graph.ids[events.sources].tolist(), names, graph.ids[events.targets].tolist(), strict=True))


def get_roles(graph):
    return {relation.name: relation.role for relation in graph.schema.relations}


def format_triples(template):
    return "".join(template.format(u=u, r=r, v=v) + "\n" for u, r, v in sorted(TRIPLES))


def read_ratings(ratings, **options):
    return read_graph({"user": range(len(ratings)), "item": [0] * len(ratings), "rating": ratings}, **options)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        *((f"source,target,{name}\n" + format_triples("{u},{v},{r}"), {}) for name in ("type", "eventType", "action")),
        ("head,relation,tail\n" + format_triples("{u},{r},{v}"), {}),
        ("subject\tpredicate\tobject\n" + format_triples("{u}\t{r}\t{v}"), {}),
        (":START_ID,:END_ID,:TYPE\n" + format_triples("{u},{v},{r}"), {}),
        ("Source,Target,Type,relation\n" + format_triples("{u},{v},Directed,{r}"), {}),
        ("source,target,type,relation\n" + format_triples("{u},{v},x,{r}"), {}),
        ("source,target,verb\n" + format_triples("{u},{v},{r}"), {"relation": "verb"}),
        (format_triples("{u} {r} {v}"), {}),
        (format_triples("{u} {r} {v}"), {"source": 1, "target": 3}),
        (format_triples("{u} {r} {v} 2020"), {"time": 4}),
        (format_triples("{u} {v} {r}"), {"relation": 3}),
        (format_triples("{u} {v} {{'weight': 1, 'relation': '{r}'}}"), {}),
    ],
)
def test_relation_column_is_read(read_content, content, options):
    graph = read_content(content, **options)
    assert (get_triples(graph), graph.relations, graph.n_edges) == (TRIPLES, ("knows", "likes"), 3)
    assert graph.dropped_counts.duplicates == 0


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("source,target,relation\n" + format_triples("{u},{v},{r}"), {"relation": False}),
        (format_triples("{u} {r} {v}"), {"relation": False}),
        ("Source,Target,Type\n" + format_triples("{u},{v},Directed"), {}),
        ("source,target,event_id\n" + format_triples("{u},{v},{r}"), {}),
        ("source,target,relation\n" + format_triples("{u},{v},"), {}),
    ],
)
def test_graph_without_relations_equals_plain_edge_list(read_content, content, options):
    graph, expected = read_content(content, **options), read_graph([(u, v) for u, _, v in TRIPLES])
    assert (graph.schema, graph.digest, graph.occurrences) == (expected.schema, expected.digest, None)


@pytest.mark.parametrize("content", ["1 a 5\n2 b 5\n3 c 4\n1 c 4\n", "u1 i1 view\nu2 i2 view\nu1 i3 buy\n"])
def test_user_item_value_rows_are_not_triples(read_content, content):
    with pytest.raises(InputError, match="no header"):
        read_content(content)


def test_column_named_event_can_hold_nodes(read_content):
    assert read_content("user,event,time\nann,gig,1\nbob,gig,2\n").ids.tolist() == ["ann", "bob", "gig"]


def test_objects_and_markup_files_keep_relations(tmp_path):
    frame = pd.DataFrame(sorted(TRIPLES), columns=["source", "relation", "target"])
    multigraph = nx.MultiDiGraph([(u, v, {"type": r}) for u, r, v in TRIPLES])
    nx.write_graphml(multigraph, tmp_path / "edges.graphml")
    categorical = pl.DataFrame(frame.to_dict("list")).cast({"relation": pl.Categorical})
    for data in frame, categorical, sorted(TRIPLES), multigraph, tmp_path / "edges.graphml":
        assert get_triples(read_graph(data)) == TRIPLES


def test_files_with_different_relations_are_merged(write_file):
    paths = [write_file(f"source,target,relation\n1,2,{name}\n", f"{name}.csv") for name in ("view", "buy")]
    assert get_triples(read_graph(paths)) == {(1, "buy", 2), (1, "view", 2)}
    with pytest.raises(InputError, match="having relations"):
        read_graph([*paths, write_file("source,target\n1,3\n", "bare.csv")])


def test_digest_depends_on_relation_names_but_not_on_row_order():
    digests = [
        Graph.from_edges(sources, [3, 3], relations=relations).digest
        for sources, relations in (([1, 2], ["a", "b"]), ([2, 1], ["b", "a"]), ([1, 2], ["a", "c"]))
    ]
    assert digests[0] == digests[1] != digests[2]


def test_roles_follow_predict_and_negative():
    graph = Graph.from_edges([1] * 4, [2] * 4, relations=["view", "buy", "return", "negative"])
    assert get_roles(graph) == {"buy": "predicted", "negative": "negative", "return": "predicted", "view": "predicted"}
    expected = {"buy": "predicted", "negative": "negative", "return": "negative", "view": "context"}
    assert get_roles(graph.with_roles(predict="buy", negative=["return"])) == expected
    assert get_roles(graph.with_roles(predict="buy, view"))["return"] == "context"
    with pytest.raises(SettingError, match="no relation 'by'; expected one of 'buy'"):
        graph.with_roles(predict="by")
    with pytest.raises(SettingError, match="in both"):
        graph.with_roles(predict="buy", negative="buy")
    with pytest.raises(InputError, match="at least one relation must be predicted"):
        graph.with_roles(negative="view,buy,return")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("source,target,relation\n1,2,a\n2,3,\n", {}, "line 3: the relation is empty"),
        ("source,target,rating\n1,2,5\n2,3,good\n", {}, "line 3: the rating is 'good'"),
        ("source,target,weight\n1,2,5\n2,3,-1\n", {}, "line 3: the weight"),
        ("source,target,rating\n1,2,-1\n", {}, "every rating is below"),
        ("source,target\n1,2\n", {"rating_threshold": 3}, "needs ratings"),
        ("source,target\n1,2\n", {"predict": "buy"}, "have no relations"),
        ("% asym signed\n1 2 1\n2 3 -1\n", {"rating": False}, "line 3: this signed KONECT"),
        ("*Vertices 2\n*Arcs\n1 2\n", {"relation": "x"}, "does not apply|attribute"),
    ],
)
def test_invalid_input_names_its_cause(read_content, content, options, message):
    with pytest.raises((InputError, SettingError), match=message):
        read_content(content, **options)


def test_relations_that_differ_in_case_give_a_warning(read_content, caplog):
    assert read_content("source,target,relation\n1,2,buy\n2,3,Buy\n").relations == ("Buy", "buy")
    assert "'Buy' and 'buy' are two relations" in caplog.text


def test_relation_count_is_limited(read_content):
    def format_rows(count):
        return "source,target,relation\n" + "".join(f"1,2,r{index}\n" for index in range(count))

    assert len(read_content(format_rows(10_000)).relations) == 10_000
    with pytest.raises(InputError, match=r"10,001 distinct relations, and the limit is 10,000; relation=False"):
        read_content(format_rows(10_001))


@pytest.mark.parametrize(
    ("ratings", "threshold", "negative_count"),
    [
        ([1, 2, 3, 4, 5], 3, 2),
        ([4, 5], 3, 0),
        ([0.5, 2.5, 3, 5], 2.75, 2),
        ([1, 5, 6, 10], 5.5, 2),
        ([-10, 0, 1], 0, 1),
        ([False, True], 0.5, 1),
        ([1, 1], 0.5, 0),
        ([None, 1, 5], 3, 1),
    ],
)
def test_ratings_below_threshold_are_negative(ratings, threshold, negative_count):
    graph = read_ratings(ratings)
    assert (graph.schema.rating_threshold, graph.weighted, graph.n_edges) == (threshold, False, len(ratings))
    assert sum(relation == "negative" for _, relation, _ in get_triples(graph)) == negative_count
    assert graph.relations == (("negative", "positive") if negative_count else ("positive",))
    assert (graph.occurrences is None) == (not negative_count)


@pytest.mark.parametrize("ratings", [[1, 2, 3], [0, 7, 10], [1, 7], [20, 95]])
def test_unrecognized_scale_needs_threshold(ratings):
    with pytest.raises(InputError, match="rating_threshold"):
        read_ratings(ratings)
    assert (0, "negative", 0) in get_triples(read_ratings(ratings, rating_threshold=ratings[1]))
    assert read_ratings(ratings, rating=False).relations == ("link",)
    assert read_ratings(ratings, weight="rating").weighted


def test_signed_konect_file_has_signs_instead_of_weights(read_content):
    graph = read_content("% asym signed\n1 2 1\n2 3 -2\n3 1 4\n")
    assert (get_triples(graph), graph.weighted) == ({(1, "positive", 2), (2, "negative", 3), (3, "positive", 1)}, False)
    assert read_content("% asym signed\n1 2 1\n3 1 4\n").relations == ("positive",)


def test_latest_rating_decides_sign(read_content):
    content = "user,item,rating,time\n1,1,1,20\n1,1,5,10\n2,1,1,10\n2,1,5,20\n"
    assert get_triples(read_content(content)) == {(1, "negative", 1), (2, "positive", 1)}
    assert len(get_triples(read_content(content, time=False))) == 4


def test_negative_rating_overrides_relation(read_content):
    graph = read_content("user,item,event,rating\n1,1,view,\n1,2,review,5\n1,3,review,1\n")
    assert get_triples(graph) == {(1, "view", 1), (1, "review", 2), (1, "negative", 3)}


@pytest.mark.parametrize("table", [{"id": [1, 2], "name": ["a", "b"]}, {"id": [1, 2, 9], "year": [2001, 2002, 2003]}])
def test_node_table_keeps_relations(table):
    graph = read_graph({"source": [1, 1, 2], "target": [2, 2, 1], "relation": ["a", "b", "b"]}, nodes=table)
    assert get_triples(graph) == {(1, "a", 2), (1, "b", 2), (2, "b", 1)}


@pytest.mark.parametrize("bipartite", [False, True])
@pytest.mark.parametrize("times", [None, [1, 2, 3, 4]])
def test_written_edges_and_saved_model_keep_relations(tmp_path, bipartite, times):
    relations = ["007", "negative", "007", "unused"]
    graph = Graph.from_edges([1, 1, 2, 4], [2, 2, 3, 4], [1, 1, 1, 0], times, relations=relations, bipartite=bipartite)
    write_edges(graph, tmp_path / "edges.tsv")
    arcvec.HOPE(2).fit(graph).embedding_.save(tmp_path / "model")
    for restored in read_graph(tmp_path / "edges.tsv"), arcvec.load(tmp_path / "model").graph:
        assert (get_triples(restored), get_roles(restored)) == (get_triples(graph), get_roles(graph))
        assert (restored.n_nodes, restored.relations) == (graph.n_nodes, ("007", "negative", "unused"))


def test_cli_reports_relations_and_threshold(cli, write_file):
    path = write_file("user,item,stars\n1,1,1\n1,2,4\n2,1,3\n2,2,5\n")
    stderr = cli(
        "embed", path, "-o", "model", "--method=hope", "--dim=2", "--rating=stars", "--rating-threshold=4"
    ).stderr
    assert "2 relations: 'negative', 'positive'; ratings below the threshold 4" in stderr
