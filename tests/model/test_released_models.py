"""Models saved by released versions load completely, and return the results that those versions returned."""

import json
from pathlib import Path

import polars as pl
import pytest
from fixtures.record import query_format_1, query_format_2

import arcvec

FIXTURES = Path(__file__).parents[1] / "fixtures"
FORMAT_1_RESULTS = json.loads((FIXTURES / "format-1.json").read_text())
FORMAT_2_RESULTS = {
    Path(file_name).stem.removeprefix("format-2-"): results
    for file_name, results in json.loads((FIXTURES / "format-2.json").read_text()).items()
}
# By model: a file with the columns of its training input, which adds two edges from a new source to known targets.
UPDATE_FILES = {
    "undirected": "source,target\nnew,n0\nnew,n4\n",
    "updated": "source,target\nnew,n0\nnew,n4\n",
    "eltra": "source,target,weight\nnew,n0,2\nnew,n4,1\n",
    "hope": "source,target,weight\nnew,n0,2\nnew,n4,1\n",
    "timed": "source,target,time\n9000,0,2024-03-25 10:00:00\n9000,4,2024-03-25 11:00:00\n",
    "citations": "source,target,time\n9000,200,2014\n9000,208,2014\n",
    "two-id-spaces": "user_id,item_id,weight,timestamp\n9000,0,5,1701800000000\n9000,8,3,1701800000000\n",
    "two-sided": "source,target\nnew,i0\nnew,i4\n",
}
DEFAULT_UPDATE_FILE = "source,target\n9000,0\n9000,8\n"


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("name", FORMAT_1_RESULTS)
def test_format_1_results_are_unchanged(name, saved_again, tmp_path):
    embedding, expected = arcvec.load(FIXTURES / name), FORMAT_1_RESULTS[name]
    if saved_again:
        embedding.save(tmp_path / name)
        embedding = arcvec.load(tmp_path / name)
    results = query_format_1(embedding, embedding.proximity if "proximity" in expected else None)
    for query, pairs in expected.items():
        assert [label for label, _ in results[query]] == [label for label, _ in pairs], query
        assert dict(results[query]) == pytest.approx(dict(pairs), rel=1e-4), query


def test_format_1_default_model_has_an_mlp():
    assert arcvec.load(FIXTURES / "format-1-arcvec.arcvec").metadata.proximity.pathmix.mlp


@pytest.mark.parametrize("method", ["arcvec", "eltra", "hope"])
def test_recommend_for_links_works_on_format_1_models(method):
    embedding = arcvec.load(FIXTURES / f"format-1-{method}.arcvec")
    links = embedding.graph.edges()[0].tolist()
    recommended = {match.id for match in arcvec.recommend_for_links(embedding, links, 3)}
    assert len(recommended - set(links)) == 3


def load_format_2(name):
    return arcvec.load(FIXTURES / f"format-2-{name}.arcvec")


def save_and_load(embedding, directory):
    embedding.save(directory / "model.arcvec")
    return arcvec.load(directory / "model.arcvec")


def test_every_model_has_recorded_results():
    recorded = {*FORMAT_1_RESULTS, *(f"format-2-{name}.arcvec" for name in FORMAT_2_RESULTS)}
    assert {path.name for path in FIXTURES.glob("*.arcvec")} == recorded


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("name", FORMAT_2_RESULTS)
def test_format_2_results_are_unchanged(name, saved_again, tmp_path):
    embedding = save_and_load(load_format_2(name), tmp_path) if saved_again else load_format_2(name)
    results = query_format_2(embedding, name)
    assert results.keys() == FORMAT_2_RESULTS[name].keys()
    for query, expected in FORMAT_2_RESULTS[name].items():
        assert [label for label, _ in results[query]] == [label for label, _ in expected], query
        assert dict(results[query]) == pytest.approx(dict(expected), rel=1e-4, abs=1e-4), query


@pytest.mark.parametrize("name", FORMAT_2_RESULTS)
def test_a_format_2_model_can_be_updated(name, tmp_path):
    original, path = load_format_2(name), tmp_path / "edges.csv"
    path.write_text(UPDATE_FILES.get(name, DEFAULT_UPDATE_FILE))
    added_edges = [row[:2] for row in pl.read_csv(path).rows()]
    new_source = added_edges[0][0]
    if name == "undirected":
        added_edges += [edge[::-1] for edge in added_edges]
    updated = save_and_load(arcvec.update(original, path), tmp_path)
    expected_edges = {*map(tuple, original.graph.edges().tolist()), *added_edges}
    assert set(map(tuple, updated.graph.edges().tolist())) == expected_edges
    assert len(updated.recommend(new_source, 3)) == 3
    assert updated.has_ranker == original.has_ranker
    assert updated.graph.schema.links_run_back == original.graph.schema.links_run_back


def test_format_2_removals_survive_an_update():
    original = load_format_2("updated")
    for embedding in original, arcvec.update(original, [("new", "n0")]):
        assert "n7" not in embedding.ids
        recommended = {match.id for match in embedding.recommend("n0", len(embedding.ids), keep_known=True)}
        assert set(embedding.ids) - recommended == {"n0", "n20", "n28", "n36"}


@pytest.mark.parametrize("text", ["தமிழ் நூல்", "ガラス", "किताब पानी"])
def test_new_text_matches_the_text_in_a_format_2_model(text):
    """The saved index holds hashed terms, so the text of an update must be split into the same terms."""
    updated = arcvec.update(load_format_2("attributes"), nodes=pl.DataFrame({"id": [9000], "name": [text]}))
    expected_ids = {match.id for match in updated.search(text, 100)} - {9000}
    assert expected_ids & {match.id for match in updated.most_similar(9000, 10)}
