import json
import pickle

import polars as pl
import pytest

import arcvec
from arcvec import UnknownNodeError, evaluation

UNSAFE_NAME = "=cmd()\x1b[2J\t<b>\nx"
NAMES = {1: "Pink Floyd ~ The Wall", 2: "Wall", 3: "Wallflowers", 4: "Björk", 5: "2", 6: "Route 77", 7: UNSAFE_NAME}
NAMES |= {8: "Twin", 9: "Twin", 11: "Stonewall"}
EDGES = [(1, 2), (1, 3), (4, 2), (4, 3), (4, 7), (4, 10), (5, 6), (8, 9), (6, 1), (11, 1)]


@pytest.fixture(scope="module")
def embedding():
    return arcvec.ArcVec(8).fit(EDGES, nodes=NAMES).embedding_


def test_match_has_a_name_and_unpacks_as_a_pair(embedding):
    matches = pickle.loads(pickle.dumps(embedding.recommend(1, 20)))
    assert [match.name for match in matches] == [NAMES.get(node, "") for node, _ in matches]
    assert matches[0] == (matches[0].id, matches[0].score)


@pytest.mark.parametrize("direction", ["out", "in"])
def test_to_frame_appends_name_columns(embedding, direction):
    frame = embedding.recommend([1, 2, 404], direction=direction, unknown="popular").to_frame()
    assert frame.columns == ["source", "target", "rank", "score", "links_back", "source_name", "target_name"]
    for side in "source", "target":
        assert frame[f"{side}_name"].to_list() == [NAMES.get(node, "") for node in frame[side]]


@pytest.mark.parametrize(("text", "node"), [("floyd", 1), ("wall", 2), ("BJORK", 4), ("2", 2), ("route  77", 6)])
def test_queries_resolve_names_to_ids(embedding, text, node):
    assert embedding.recommend([text]).nodes.tolist() == embedding.most_similar([text]).nodes.tolist() == [node]
    assert embedding.score(text, 3) == embedding.score(node, 3)
    assert arcvec.recommend_for_links(embedding, [text]) == arcvec.recommend_for_links(embedding, [node])


def test_ambiguous_name_error_lists_the_matches(embedding):
    with pytest.raises(UnknownNodeError, match=r"several names.*Twin \(8\); Twin \(9\)"):
        embedding.recommend("twin")
    with pytest.raises(UnknownNodeError, match=r"The Wall \(1\); Wall \(2\); Wallflowers \(3\); Stonewall \(11\)"):
        embedding.recommend("wal")


def test_unknown_id_is_not_matched_as_a_name_substring(embedding):
    for unknown_id in 77, "77", "":
        with pytest.raises(UnknownNodeError, match="no node"):
            embedding.recommend(unknown_id)
    assert embedding.recommend(["floyd", "Twin", "Björk"], unknown="skip").nodes.tolist() == ["floyd", "Twin", "4"]
    with pytest.raises(UnknownNodeError):
        embedding.features(["floyd"])


def test_names_are_resolved_within_their_side():
    ratings = arcvec.read_graph({"user": [1, 1, 2], "item": [1, 2, 2]}, nodes={2: "Tea"}, target_nodes={1: "Tea"})
    embedding = arcvec.HOPE(2).fit(ratings).embedding_
    assert [embedding.recommend(["tea"], direction=direction).nodes.tolist() for direction in ("out", "in")] == [
        [2],
        [1],
    ]
    assert embedding.search("tea") == [(2, "Tea", "source"), (1, "Tea", "target")]


@pytest.mark.parametrize(
    ("text", "limit", "ids"),
    [
        ("wall", 9, [2, 3, 1, 11]),
        ("wall", 2, [2, 3]),
        ("2", 9, [2, 5, 7]),
        ("1", 9, [1, 10, 11]),
        ("wall pink", 9, [1]),
    ],
)
def test_search_orders_results_by_match_quality(embedding, text, limit, ids):
    assert embedding.search(text, limit) == [(node, NAMES.get(node, ""), None) for node in ids]
    assert embedding.search(" ") == embedding.search("zebra") == []


def test_commands_print_escaped_names(embedding, cli, tmp_path):
    embedding.save(tmp_path / "m")
    stdout = cli("recommend", "m", "floyd").stdout
    assert "Pink Floyd ~ The Wall\t'=cmd()\\x1b[2J\\t<b>\\nx" in stdout
    (tmp_path / "pairs.csv").write_text("source,target\nBjörk,7\n", "utf-8")
    cli("score", "m", "pairs.csv", "-o", "s.csv")
    assert pl.read_csv(tmp_path / "s.csv").drop("score").row(0) == (4, 7, "Björk", "'" + UNSAFE_NAME)
    assert "Pink Floyd ~ The Wall (1) → Wall (2) ← Björk (4) → 10" in map(str, arcvec.explain(embedding, "floyd", 10))
    explanation = json.loads(cli("explain", "m", "floyd", 10, "--json").stdout)
    assert (explanation["source"], explanation["paths"][0]["names"][0]) == (1, NAMES[1])


def test_report_escapes_names(tmp_path):
    from arcvec.report import write_report

    names = {node: f"<i>n{node}" for node in range(100)}
    comparison = evaluation.compare(evaluation.communities(100, 900), nodes=names, methods=["hope"], n_components=4)
    write_report(comparison, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "<title>&lt;i&gt;n7 (7)</title>" in page
    assert "<td>&lt;i&gt;n" in page
    assert "<i>n" not in page
