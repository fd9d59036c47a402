"""`update` reads its input with the model's input schema, and rejects input that does not match it."""

import networkx as nx
import numpy as np
import pytest

import arcvec
from arcvec import update


def fit_hope(edges, **options):
    return arcvec.HOPE(4).fit(arcvec.read_graph(edges, **options)).embedding_


def get_added_edges(embedding, new_edges):
    before, after = (
        set(map(tuple, version.graph.edges().tolist())) for version in (embedding, update(embedding, new_edges))
    )
    return after - before


@pytest.fixture
def write_file(tmp_path):
    def write(text):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
        path.write_text(text)
        return path

    return write


@pytest.mark.parametrize(
    ("initial_text", "options", "update_text"),
    [
        ("1 2 7\n2 3 8\n", {"source": 2, "target": 1, "time": 3}, "4 5\n"),
        ("cited,citing,date\n1,2,2020-01-01\n", {}, "4,5\n"),
        ("cited,citing,weight,date\n1,2,3,2020-01-01\n", {}, "4,5,2020-02-02\n"),
        ("a,b\n1,2\n", {"source": "b", "target": "a"}, "c,d\n4,5\n"),
    ],
)
def test_unnamed_endpoint_columns_are_rejected_if_the_model_had_targets_first(
    write_file, initial_text, options, update_text
):
    embedding = fit_hope(write_file(initial_text), **options)
    with pytest.raises(arcvec.InputError, match="targets before its sources"):
        update(embedding, write_file(update_text))
    assert get_added_edges(embedding, [(4, 5)]) == {(4, 5)}
    assert get_added_edges(embedding, write_file("target,source\n5,4\n")) == {(4, 5)}


@pytest.mark.parametrize(
    ("header", "value", "role"), [("weight", "4", "weight"), ("time", "2021-03-04", "time"), ("time", "17", "time")]
)
def test_renamed_weight_or_time_column_is_rejected(write_file, header, value, role):
    embedding = fit_hope(write_file(f"source,target,{header},score\n1,2,{value},5\n2,3,{value},6\n"))
    for new_edges in (
        write_file(f"source,target,amount\n1,9,{value}\n"),
        {"from": [1], "to": [9], "amount": [value]},
        nx.DiGraph([(1, 9, {"amount": value})]),
    ):
        with pytest.raises(arcvec.InputError, match=f"no {role} column.*'amount'"):
            update(embedding, new_edges)
    for text in "1,9\n", "source,target,score\n1,9,3\n", "source,target,comment\n1,9,hello\n":
        assert get_added_edges(embedding, write_file(text)) == {(1, 9)}


def test_renamed_time_column_in_the_saved_time_format_is_rejected(write_file):
    embedding = fit_hope(write_file("source,target,date\n1,2,18 May 21\n"), time_format="%d %B %y")
    with pytest.raises(arcvec.InputError, match=r"no time column.*'day'"):
        update(embedding, write_file("source,target,day\n1,9,19 May 21\n"))


def test_only_a_declared_undirected_model_mirrors_changes(tmp_path):
    mutual = fit_hope([(1, 2), (2, 1), (2, 3), (3, 2)])
    assert get_added_edges(mutual, [(4, 1)]) == {(4, 1)}
    assert update(mutual, remove_edges=[(1, 2)]).graph.n_edges == 3

    fit_hope(arcvec.Graph.from_edges([1, 2], [2, 3], undirected=True)).save(tmp_path / "model")
    undirected = update(arcvec.load(tmp_path / "model"), remove_edges=[(1, 2)])
    assert undirected.graph.n_edges == 2
    assert get_added_edges(undirected, arcvec.Graph.from_edges([4], [1])) == {(4, 1), (1, 4)}


@pytest.fixture(scope="module")
def paper_embedding():
    """An embedding of a citation graph in which paper i has the year 2000 + i // 10."""
    rng = np.random.default_rng(2)
    sources = np.repeat(np.arange(10, 200), 4)
    return fit_hope({"source": sources, "target": rng.integers(sources), "time": 2000 + sources // 10})


@pytest.mark.parametrize("time", [None, 2019])
def test_late_rows_keep_later_papers_excluded(paper_embedding, time, tmp_path):
    sources = np.arange(20, 140)
    late = {"source": sources, "target": sources - 11} | ({} if time is None else {"time": [time] * len(sources)})
    update(paper_embedding, late).save(tmp_path / "model")
    updated = update(arcvec.load(tmp_path / "model"), [(150, 3)])
    assert max(match.id for match in updated.recommend(45, 200)) == 49


def test_many_edges_to_later_papers_disable_the_time_filter_with_a_warning(paper_embedding, caplog):
    updated = update(paper_embedding, [(paper, paper + 50) for paper in range(10, 150)])
    assert "no longer excluded" in caplog.text
    assert max(match.id for match in updated.recommend(45, 200)) == 199
