"""The commands on models with relations, ratings and node types."""

import json
import sys

import polars as pl
import pytest
from typer.testing import CliRunner

import arcvec
from arcvec.cli import query, relation_summary
from arcvec.cli.app import app
from arcvec.errors import ArcvecError, use_cli_option_names
from arcvec.proximity.paths import format_path


@pytest.fixture(autouse=True)
def save_models(tmp_path, monkeypatch, typed_shop_embedding, rating_embedding):
    monkeypatch.chdir(tmp_path)
    typed_shop_embedding.save("shop")
    rating_embedding.save("ratings")


@pytest.fixture
def run_command(tmp_path):
    """Return a function that runs a command in this process, with `content` as input.csv, and returns its stdout."""

    def run(command, content=""):
        (tmp_path / "input.csv").write_text(content)
        with use_cli_option_names():
            result = CliRunner().invoke(app, command, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


@pytest.fixture
def read_output(run_command):
    def read(command, content=""):
        run_command(f"{command} -o output.parquet", content)
        return pl.read_parquet("output.parquet")

    return read


def test_query_options_match_python_api(read_output, typed_shop_embedding):
    embedding = typed_shop_embedding
    for command, rankings in {
        "recommend shop 1 --relation buy": embedding.recommend([1], relation="buy"),
        "recommend shop 1 --node-type item": embedding.recommend([1], node_type="item"),
        "recommend shop --all --relation made_by": embedding.recommend(relation="made_by"),
        "similar shop 1 --node-type brand": embedding.most_similar([1], node_type="brand"),
    }.items():
        assert read_output(command).equals(rankings.to_frame()), command
    matches = arcvec.recommend_for_links(embedding, [1, 4], relation="follow")
    assert read_output("recommend shop --links 1,4 --relation follow")["target"].to_list() == [m.id for m in matches]


@pytest.mark.parametrize(
    ("arguments", "content", "options"),
    [
        ("", "relation,source\nfollow,2\nbuy,1\n", {"relation": ["follow", "buy"]}),
        ("--direction in", "target,relation\n2,made_by\n1,buy\n", {"relation": ["made_by", "buy"], "direction": "in"}),
        ("", "source,node_type\n2,item\n1,user\n", {"node_type": ["item", "user"]}),
        ("--relation view", "source,relation\n2,other\n1,buy\n", {"relation": "view"}),
    ],
)
def test_query_file_matches_python_api(read_output, typed_shop_embedding, arguments, content, options):
    results = read_output(f"recommend shop --queries input.csv {arguments}", content)
    assert results.equals(typed_shop_embedding.recommend([2, 1], **options).to_frame())


def test_query_file_without_rows_gives_no_results(read_output):
    assert read_output("recommend shop --queries input.csv", "source,relation\n").is_empty()


def test_integer_relations_are_names_and_not_indices(read_output):
    graph = arcvec.Graph.from_edges([1, 1, 2, 3], [2, 3, 3, 4], relations=[10, 1, 0, 1])
    arcvec.HOPE(2).fit(graph).embedding_.save("model")
    results = read_output("recommend model --queries input.csv", "source\trelation\n1\t10\n1\t1\n")
    assert set(results.select("relation", "target").rows()) == {("10", 3), ("10", 4), ("1", 2), ("1", 4)}


@pytest.mark.parametrize("by", ["vectors", "ranker"])
def test_score_reads_relations_and_types_from_results(read_output, run_command, by):
    queries = "source,relation\n1,follow\n1,buy\n1,made_by\n"
    run_command(f"recommend shop --queries input.csv --by {by} -k 2 -o results.csv", queries)
    expected, actual = pl.read_csv("results.csv"), read_output(f"score shop results.csv --by {by}")
    assert actual.drop("score").equals(expected.drop("rank", "score", "links_back"))
    assert actual["score"].to_list() == pytest.approx(expected["score"].to_list(), abs=1e-4)


def test_score_relation_option_overrides_column(read_output, typed_shop_embedding):
    results = read_output("score shop input.csv --relation follow", "source,target,relation\n1,4,buy\n")
    assert results["score"].to_list() == pytest.approx([typed_shop_embedding.score(1, 4, relation="follow")])


def test_score_ignores_relation_and_type_columns_for_plain_model(read_output):
    embedding = arcvec.HOPE(2).fit([(1, 2), (2, 3)]).embedding_
    embedding.save("model")
    results = read_output("score model input.csv", "source,target,type,source_type\n1,3,buy,user\n")
    assert results.rows() == [(1, 3, pytest.approx(embedding.score(1, 3)))]


def test_classify_writes_each_pair_and_relation_in_chunks(read_output, rating_embedding, monkeypatch):
    monkeypatch.setattr(query, "PAIRS_PER_CHUNK", 4)
    results = read_output("classify ratings input.csv", "user,item,relation,rating\n1,2,x,a\n3,3,,b\n0,9,y,\n")
    assert results.columns == ["source", "target", "relation", "probability"]
    pairs = [(1, 2), (3, 3), (0, 9)]
    assert results.drop("probability").rows() == [(*pair, name) for pair in pairs for name in ("negative", "positive")]
    expected = rating_embedding.classify([1, 3, 0], [2, 3, 9]).ravel()
    assert results["probability"].to_list() == pytest.approx(expected, abs=1e-5)


def test_classify_takes_types_from_columns_and_options(read_output, typed_shop_embedding):
    results = read_output("classify shop input.csv --source-type user", "source,target,target_type\n1,4,user\n")
    expected = typed_shop_embedding.classify(1, 4, source_type="user", target_type="user")
    assert results["probability"].to_list() == pytest.approx(expected)
    assert results.columns[4:] == ["source_type", "target_type"]


@pytest.mark.parametrize(
    ("command", "content", "message"),
    [
        ("recommend shop --queries input.csv", "source,relation\n1,buy\n1,bye\n", "line 3: .* no relation 'bye'"),
        ("recommend shop --queries input.csv", "source,relation\n1,buy\n1,\n", "line 3: the relation is empty"),
        ("recommend shop --queries input.csv", "target,relation\n1,buy\n", "--direction in queries the column"),
        ("recommend shop 1 --queries input.csv", "source\n1\n", "exactly one of"),
        ("recommend shop --links 1", "", "pass a --relation"),
        ("score shop input.csv", "source,target,relation\n1,4,buy\n1,29,follow\n", "line 3: no user '29'"),
        ("score shop input.csv", "source,target\n1,29\n", "--source-type user, or add the column source_type"),
        ("classify ratings input.csv", "1,2\n1,99\n", "line 2: no target '99'"),
        ("explain shop 1 4 --source-type user", "", "pass --target-type item"),
    ],
)
def test_invalid_query_names_its_cause(run_command, command, content, message):
    with pytest.raises(ArcvecError, match=message):
        run_command(command, content)


def test_shared_id_error_names_command_line_option(cli):
    assert "--node-type user" in cli("recommend", "shop", 1, status=1).stderr


def test_explain_prints_paths_and_score_of_the_relation(run_command, typed_shop_embedding):
    path = arcvec.explain(typed_shop_embedding, 0, 9, relation="buy")[0]
    assert str(path) in run_command("explain shop 0 9 --relation buy")
    summary = json.loads(run_command("explain shop 0 9 --relation buy --json"))
    assert summary["score"] == typed_shop_embedding.score(0, 9, relation="buy")
    assert summary["paths"][0]["relations"] == list(path.relations)
    assert summary["paths"][0]["node_types"] == list(path.node_types)


def test_info_counts_edges_by_relation(run_command):
    content = "source,target,relation\na,b,view\na,b,buy\na,c,view\nc,c,same\n"
    summary = json.loads(run_command("info input.csv --json --predict buy", content))
    assert (summary["edges"], summary["relations"]) == (2, {"buy": 1, "same": 0, "view": 2})
    assert summary["relation_roles"] == {"buy": "predicted", "same": "context", "view": "context"}
    assert "relations" not in json.loads(run_command("info input.csv --json --no-relation", content))


def test_info_describes_types_threshold_and_metapaths(run_command, typed_shop_embedding):
    summary = json.loads(run_command("info shop --json"))
    assert summary["node_types"] == {"user": 24, "item": 30, "brand": 3}
    names = typed_shop_embedding.graph.relations
    expected = typed_shop_embedding.metadata.relational.metapaths[names.index("buy")][0]
    word, relations = "".join("OI"[step % 2] for step in expected.steps), [names[step // 2] for step in expected.steps]
    assert summary["metapaths"]["buy"][0] == {"word": word, "relations": relations, "share": expected.fraction}
    labels = ["u", *["·"] * (len(word) - 1), "v"]
    assert f"{expected.fraction:.0%} {format_path(labels, word, relations)}" in run_command("info shop")
    assert json.loads(run_command("info ratings --json"))["rating_threshold"] == 3
    assert "3; lower ratings are negative" in run_command("info ratings")


@pytest.mark.parametrize(("is_terminal", "expected_count"), [(True, 12), (False, 300)])
def test_relation_table_is_truncated_only_on_terminal(capsys, monkeypatch, is_terminal, expected_count):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    edge_counts = {f"r{index}\x1b": index for index in range(300)}
    relation_summary.print_relation_table(edge_counts, dict.fromkeys(edge_counts, "predicted"), {})
    output = capsys.readouterr().out
    assert output.count("predicted") == expected_count
    assert "r299" in output
    assert "\x1b" not in output
    assert ("288 more" in output) == is_terminal
