"""Concurrent updates, retries and late inputs neither lose nor undo a change."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import arcvec
from arcvec import update

START_TIMESTAMP = 1_700_000_000
PAIRS = [(f"n{index}", f"n{(index + step) % 12}") for index in range(12) for step in (1, 3)]


def fit_hope(edges, **options):
    return arcvec.HOPE(4).fit(arcvec.read_graph(edges, **options)).embedding_


def make_events(pairs, times):
    sources, targets = zip(*pairs, strict=True)
    return {"source": sources, "target": targets, "time": np.broadcast_to(times, len(pairs))}


def get_edges(embedding):
    return set(map(tuple, embedding.graph.edges().tolist()))


def save_and_load(embedding, tmp_path):
    embedding.save(tmp_path / "copy")
    return arcvec.load(tmp_path / "copy")


@pytest.fixture
def timed_embedding():
    return fit_hope(make_events(PAIRS, START_TIMESTAMP + np.arange(len(PAIRS))))


def test_concurrent_update_commands_are_all_applied(tmp_path):
    fit_hope(PAIRS).save(tmp_path / "model")
    for name, text in {"a.csv": "x,n1\n", "b.csv": "y,n2\n", "erase.txt": "n5\n"}.items():
        (tmp_path / name).write_text(text)
    command = [sys.executable, "-m", "arcvec", "update", "model", "-o", "model"]
    changes = ["a.csv"], ["b.csv"], ["--remove-nodes", "erase.txt"]
    processes = [subprocess.Popen(command + change, cwd=tmp_path) for change in changes]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert {"x", "y", "n5"} & set(arcvec.load(tmp_path / "model").ids) == {"x", "y"}


def test_save_rejects_a_stale_update(tmp_path):
    path = tmp_path / "model"
    fit_hope(PAIRS).save(path)
    first, second = arcvec.load(path), arcvec.load(path)
    for node in "n5", "n6":
        first = update(first, remove_nodes=[node])
        first.save(path)
    update(first, remove_nodes=["n7"]).save(path)
    for base in first, second:
        stale = update(base, [("x", "n1")])
        with pytest.raises(arcvec.ArcvecError, match="replaced since it was loaded"):
            stale.save(path)
    assert {"n5", "n6", "n7", "x"}.isdisjoint(arcvec.load(path).ids)
    stale.save(tmp_path / "other")
    second.save(path)  # saving a loaded model without an update is an intentional rollback
    assert "n5" in arcvec.load(path).ids


def test_same_file_is_applied_once_unless_repeat_is_set(tmp_path, caplog):
    files = {"first": "a,b,1\nb,c,2\n", "day": "a,b,5\nc,d,3\n", "shuffled": "c,d,3\na,b,5\n", "next": "a,b,5\n"}
    for name, rows in files.items():
        (tmp_path / name).write_text("source,target,weight\n" + rows)
    embedding = fit_hope(tmp_path / "first")
    for name in "first", "day", "next", "day", "shuffled":
        embedding = save_and_load(update(embedding, tmp_path / name), tmp_path)
    assert embedding.graph.adjacency()[0, 1] == 11
    assert caplog.text.count("already added") == 3
    assert update(embedding, tmp_path / "day", repeat=True).graph.adjacency()[0, 1] == 16


def test_in_memory_edges_are_deduplicated_only_with_timestamps(timed_embedding):
    events = make_events([("n0", "n1")], START_TIMESTAMP + 99)
    assert len(update(update(timed_embedding, events), events).graph.history.times) == len(PAIRS) + 1
    weighted = {"source": ["a"], "target": ["b"], "weight": [2]}
    assert update(fit_hope(weighted), weighted).graph.adjacency().sum() == 4


def test_same_file_adds_its_edges_again_after_their_removal(tmp_path):
    (path := tmp_path / "day.csv").write_text("n0,n7\n")
    removed = update(update(fit_hope(PAIRS), path), remove_edges=path)
    assert ("n0", "n7") in get_edges(update(removed, path))


def test_erased_node_is_restored_only_by_a_new_edge_or_restore_removed(tmp_path):
    names = {f"n{index}": f"name {index}" for index in range(12)} | {"secret-id": "secret name"}
    erased = save_and_load(
        update(fit_hope([*PAIRS, ("secret-id", "n1")], nodes=names), remove_nodes="secret-id"), tmp_path
    )
    assert b"secret" not in (tmp_path / "copy").read_bytes()
    assert "secret-id" not in update(erased, [("secret-id", "secret-id")], nodes=names).ids
    for restored in (
        update(erased, nodes=names, restore_removed=True),
        update(erased, [("n2", "secret-id")], nodes=names),
    ):
        assert restored.search("secret name")[0].id == "secret-id"
        assert not len(restored.model.update_log.tombstones)


def test_tombstone_matches_every_id_format_that_a_node_table_join_matches():
    names = {"id": [1, 2, 3], "name": ["Ann", "Bo", "Cy"]}
    erased = update(fit_hope([("001", "002"), ("002", "003"), ("003", "001")], nodes=names), remove_nodes=["003"])
    assert update(erased, nodes=names).graph.nodes.names.tolist() == ["Ann", "Bo"]


def test_tombstone_applies_to_one_side():
    erased = update(fit_hope({"user": [1, 2, 2], "item": [5, 5, 6]}), remove_nodes=[1], side="source")
    updated = update(erased, nodes={1: "Ann", 2: "Bo"}, target_nodes={1: "Tea", 5: "Jam"})
    assert (updated.source_ids.tolist(), updated.target_ids.tolist()) == ([2], [1, 5, 6])


def test_only_events_after_an_erasure_restore_the_node(timed_embedding, tmp_path):
    erased = save_and_load(update(timed_embedding, remove_nodes=["n5"]), tmp_path)
    for late_time in START_TIMESTAMP + 3, START_TIMESTAMP + len(PAIRS) - 1, 0, "9999-12-31":
        assert "n5" not in update(erased, make_events([("n5", "n0")], late_time)).ids
    returned = update(erased, make_events([("n5", "n0"), ("n5", "n1")], [START_TIMESTAMP, START_TIMESTAMP + 999]))
    assert {edge for edge in get_edges(returned) if "n5" in edge} == {("n5", "n1")}


def test_only_events_after_a_removal_restore_the_edge(timed_embedding, tmp_path):
    pair, other = ("n0", "n1"), ("n0", "n6")
    removed = update(timed_embedding, remove_edges=[pair])
    removed = save_and_load(update(removed, make_events([("a", "n2")], START_TIMESTAMP + 500)), tmp_path)
    late = make_events([pair, other], START_TIMESTAMP + 5)
    assert get_edges(update(removed, late)) - get_edges(removed) == {other}
    assert "n1" not in [match.id for match in update(removed, late).recommend("n0", 20)]
    assert pair in get_edges(update(removed, make_events([pair], START_TIMESTAMP + 100)))
    assert pair in get_edges(update(removed, late, restore_removed=True))
    assert pair in get_edges(update(removed, [pair]))
    restored = update(update(removed, late), late, restore_removed=True)
    assert (pair in get_edges(restored), len(restored.graph.history.times)) == (True, len(PAIRS) + 2)
    assert pair not in get_edges(update(removed, make_events([pair, other], [0, START_TIMESTAMP + 999])))


def test_remove_nodes_raises_if_no_id_was_ever_in_the_model():
    embedding = fit_hope(PAIRS)
    with pytest.raises(arcvec.InputError, match=r"never held.*'N5'"):
        update(embedding, [("x", "n1")], remove_nodes=["N5", "N6"])
    erased = update(embedding, remove_nodes=["n5", "other"])
    assert update(erased, remove_nodes=["n5", "other"]).ids.tolist() == erased.ids.tolist()
    assert update(embedding, remove_nodes=[]).graph.n_nodes == 12


def test_empty_cells_clear_values_only_with_clear_empty():
    views = {"user": [1, 1, 2], "item": [5, 6, 6]}
    items = {"item_id": [5, 6], "title": ["Tea", "Jam"], "genre": ["drink", "food"], "price": [2.0, 3.0]}
    embedding = fit_hope(views, nodes={1: "Ann", 2: "Bo"}, target_nodes=items)
    tables = {"nodes": {"user_id": [1]}, "target_nodes": {"item_id": [5], "title": [None], "genre": [""]}}
    kept, cleared = (update(embedding, **tables, clear_empty=flag).graph.nodes for flag in (False, True))
    assert (kept.names.tolist(), cleared.names.tolist()) == (["Ann", "Bo", "Tea", "Jam"], ["Ann", "Bo", "", "Jam"])
    assert cleared.attributes["category:target.genre"].tolist() == ["", "", "", "food"]
    assert cleared.attributes["number:target.price"][2:].tolist() == [2, 3]
    assert embedding.graph.nodes.names[2] == "Tea"


def test_clearing_the_only_attribute_of_an_unlinked_node_removes_its_recommendations():
    texts = {
        "id": [f"n{index}" for index in range(12)] + ["x"],
        "abstract": [f"word{i % 4} other{i}" for i in range(13)],
    }
    embedding = arcvec.ArcVec(8).fit(PAIRS, nodes=texts).embedding_
    assert embedding.recommend("x")
    cleared = update(embedding, nodes={"id": ["x"], "abstract": [""]}, clear_empty=True)
    assert not cleared.recommend("x")
    assert not cleared.source[-1, :-1].any()


def test_movielens_applies_two_concurrent_updates_and_filters_by_year(data, cli, tmp_path):
    directory = data / "ratings" / "ml-100k"
    movies = pl.read_csv(directory / "movies.csv.gz")
    cli(
        "embed", directory / "ratings.csv.gz", "--target-nodes", directory / "movies.csv.gz", "--dim", 32, "-o", "model"
    )
    (tmp_path / "day.csv").write_text(
        "user,item,timestamp\n" + "".join(f"5000,{movie},1998-05-01\n" for movie in (50, 132))
    )
    (tmp_path / "erase.txt").write_text("7\n")
    command = [sys.executable, "-m", "arcvec", "update", "model", "-o", "model"]
    changes = ["day.csv"], ["--remove-nodes", "erase.txt", "--side", "source"]
    processes = [subprocess.Popen(command + change, cwd=tmp_path) for change in changes]
    assert [process.wait() for process in processes] == [0, 0]

    assert {7, 5000} & set(arcvec.load(tmp_path / "model").source_ids) == {5000}
    cli("recommend", "model", 5000, "--before", 1940, "-k", 500, "-o", "old.csv")
    expected = set(movies.filter(pl.col("year") < 1940)[:, 0]) - {132}
    assert set(pl.read_csv(tmp_path / "old.csv")["target"]) == expected
