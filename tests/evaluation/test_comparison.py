from dataclasses import replace

import numpy as np
import pytest

import arcvec
from arcvec import evaluation
from arcvec.cli.console import print_aligned
from arcvec.report import write_report


@pytest.fixture(scope="module", params=[False, True], ids=["one-sided", "two-sided"])
def comparison(request):
    edges = evaluation.communities(300, 3000).edges()
    times = np.random.default_rng(0).random(len(edges))
    graph = arcvec.Graph.from_edges(*edges.T, times=times, bipartite=request.param)
    return evaluation.compare(graph, n_components=16)


def test_brief_table_fits_80_columns(comparison, capsysbinary):
    slow_results = {name: replace(result, seconds=12_345.6) for name, result in comparison.results.items()}
    print_aligned(replace(comparison, results=slow_results).table(brief=True))
    lines = capsysbinary.readouterr().out.decode().splitlines()
    assert max(map(len, lines)) <= 80
    assert all(heading in lines[0] for heading in (comparison.primary_metric, "coverage", "top 1%"))


def test_popularity_has_lower_coverage_and_higher_hub_share(comparison):
    popularity_metrics, arcvec_metrics = (comparison.results[name].figures for name in ("popularity", "arcvec"))
    assert popularity_metrics["coverage@10"].value < arcvec_metrics["coverage@10"].value / 2
    assert popularity_metrics["hub_share@10"].value > arcvec_metrics["hub_share@10"].value


@pytest.mark.parametrize(
    ("missed_sources", "outcome"), [(slice(5), "beats"), (slice(21, 42), "is level"), (slice(35), "loses to")]
)
def test_verdict_depends_on_metric_difference_and_standard_error(comparison, missed_sources, outcome):
    results = dict(comparison.results)
    for name, sources in ("eltra", missed_sources), ("trending", slice(20)):
        hits = np.ones_like(results[name].ranked_hits.hits)
        hits[sources] = False
        results[name] = replace(results[name], ranked_hits=results[name].ranked_hits._replace(hits=hits))
    verdict = replace(comparison, results=results).verdict()
    assert f"eltra, {outcome}" in verdict
    assert "“trending”" in verdict


def test_link_prediction_counts_source_without_results_as_miss_without_warning(caplog):
    train = arcvec.Graph.from_edges([0, 1, 2], [1, 2, 3])
    embedding = arcvec.HOPE(4).fit(train).embedding_
    assert evaluation.link_prediction(embedding, evaluation.Split.of(train, np.array([[3, 0]])))["map@10"].value == 0
    assert not caplog.text
    assert embedding.recommend(3) == []
    assert "no results" in caplog.text


def test_report_starts_with_verdict_and_model_recommendations(comparison, tmp_path):
    pytest.importorskip("matplotlib")
    write_report(comparison, tmp_path / "report.html")
    first_section = (tmp_path / "report.html").read_text("utf-8").partition("<h2>Figures")[0]
    assert comparison.verdict() in first_section
    embedding = comparison.embeddings[comparison.find_best_method(comparison.embeddings)]
    rows = first_section.replace("<mark>", "").replace("</mark>", "").split("<tr><td>")[1:]
    assert len(rows) == 5
    for row in rows:
        source, recommended_ids, _ = row.split("</td><td>")
        assert recommended_ids == ", ".join(str(match.id) for match in embedding.recommend(int(source), 100)[:5])
