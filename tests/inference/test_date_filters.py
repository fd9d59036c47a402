"""Detection of graphs whose edges point backward in time, and the date filters of `recommend`."""

import datetime

import numpy as np
import pytest

import arcvec
from arcvec.graph.graph import Graph
from arcvec.graph.timeline import has_backward_time_edges

NODE_COUNT = 300
RANDOM_SOURCES, RANDOM_TARGETS = np.random.default_rng(0).integers(NODE_COUNT, size=(2, 6 * NODE_COUNT))
CITING, CITED = np.maximum(RANDOM_SOURCES, RANDOM_TARGETS), np.minimum(RANDOM_SOURCES, RANDOM_TARGETS)
IS_OUTLIER = np.arange(6 * NODE_COUNT) % 50 == 0


def create_citation_graph():
    return Graph.from_edges(CITING, CITED, times=CITING)


@pytest.mark.parametrize(
    ("sources", "targets", "times", "expected"),
    [
        pytest.param(CITING, CITED, CITING, True, id="citations"),
        pytest.param(CITING, CITED, 1990 + CITING // 60, True, id="by year"),
        pytest.param(CITING, np.where(IS_OUTLIER, RANDOM_TARGETS, CITED), CITING, True, id="a few forthcoming papers"),
        pytest.param(CITING, CITED, None, False, id="no times"),
        pytest.param(CITING, CITED, 0 * CITING, False, id="one time"),
        pytest.param(RANDOM_SOURCES, RANDOM_TARGETS, RANDOM_SOURCES, False, id="crawl dates"),
        pytest.param(RANDOM_SOURCES, RANDOM_TARGETS, RANDOM_SOURCES > 5, False, id="a crawl mostly of one day"),
        pytest.param(RANDOM_SOURCES, NODE_COUNT + RANDOM_TARGETS, RANDOM_SOURCES, False, id="baskets"),
        pytest.param(
            RANDOM_SOURCES, RANDOM_TARGETS % 12, RANDOM_SOURCES, False, id="baskets that share ids with items"
        ),
        pytest.param(CITING, CITED, CITING + RANDOM_TARGETS % 2 / 2, False, id="sources that link again"),
    ],
)
def test_has_backward_time_edges_detects_only_citation_graphs(sources, targets, times, expected):
    assert has_backward_time_edges(Graph.from_edges(sources, targets, times=times)) == expected


@pytest.mark.parametrize("estimator", [arcvec.ArcVec(16), arcvec.ELTRA(16), arcvec.HOPE(16)], ids=str)
def test_recommend_excludes_later_papers_unless_before_is_specified(estimator, device, tmp_path):
    estimator.fit(create_citation_graph()).embedding_.save(tmp_path / "model")
    embedding, papers = arcvec.load(tmp_path / "model"), np.unique(CITING)
    for direction in "out", "in":
        options = {"direction": direction, "device": device, "candidates": papers}
        table = embedding.recommend(papers[20::15], 3, **options).columns()
        assert len(table["source"]) > 30
        assert (table["target"] < table["source"]).all()
    matches_with_before = embedding.recommend(
        papers[20], NODE_COUNT, before=200, candidates=papers, keep_known=True, device=device
    )
    assert {match.id for match in matches_with_before} == set(papers[papers < 200]) - {papers[20]}


def test_update_keeps_or_clears_links_run_back():
    original = arcvec.HOPE(4, proximity="rwr").fit(create_citation_graph()).embedding_
    assert arcvec.update(
        original, Graph.from_edges([NODE_COUNT, NODE_COUNT], [3, 4], times=[NODE_COUNT, NODE_COUNT])
    ).graph.schema.links_run_back
    assert not arcvec.update(
        original, Graph.from_edges(CITED, CITING, times=NODE_COUNT + CITED)
    ).graph.schema.links_run_back
    assert len(arcvec.recommend_for_links(original, CITING[:3], direction="in")) == 10


def test_before_accepts_dates_and_requires_times(fitted):
    days = np.datetime64("2020-01-01") + CITING
    embedding = arcvec.ArcVec(8, epochs=1).fit(Graph.from_edges(CITING, CITED, times=days)).embedding_
    expected = arcvec.ArcVec(8, epochs=1).fit(create_citation_graph()).embedding_.recommend(9, NODE_COUNT, before=60)
    for before in "2020-03-01", datetime.date(2020, 3, 1), "2020-03-01T01:00:00+01:00", "1583020800", "1 Mar 2020":
        assert {match.id for match in embedding.recommend(9, NODE_COUNT, before=before)} == {
            match.id for match in expected
        }
    for before in "soon", "01/03/2020", np.nan:
        with pytest.raises(arcvec.SettingError, match="before takes a number or a date"):
            embedding.recommend(9, before=before)
    with pytest.raises(arcvec.InputError, match="before needs times"):
        fitted.recommend(9, before=3)


def test_info_reports_links_run_back(cli, tmp_path, fitted):
    arcvec.HOPE(4).fit(create_citation_graph()).embedding_.save(tmp_path / "papers")
    fitted.save(tmp_path / "people")
    assert "nothing later than a source" in cli("info", "papers").stdout
    assert "run back" not in cli("info", "people").stdout
