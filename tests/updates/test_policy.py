"""Sequences of updates, and the `UpdateScope` that the policy selects for each one."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from msgspec import structs

import arcvec
from arcvec import Graph
from arcvec.evaluation import communities, link_prediction, split
from arcvec.model.model import Drift

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"


def compute_mean_cosine(old, new):
    """Return the mean cosine similarity between each node's old and new vectors."""
    before, after = old.features(), new.features(old.ids)
    return np.mean((before * after).sum(axis=1) / (np.linalg.norm(before, axis=1) * np.linalg.norm(after, axis=1)))


def generate_trending_graph(node_count=600, event_count=9000):
    """Return a graph whose sources link within their community, to targets whose popularity rises and then decays."""
    rng, times = np.random.default_rng(0), np.arange(event_count)
    sources = rng.integers(node_count, size=event_count)
    target_indices = (times / event_count * 110 + rng.exponential(8, event_count)).astype(int)
    return Graph.from_edges(sources, (4 * target_indices + sources % 4) % node_count, times=times)


def test_sequential_updates_match_the_quality_of_a_refit(caplog):
    caplog.set_level(logging.INFO, "arcvec")
    data_split, model = split(generate_trending_graph()), arcvec.ArcVec(16)
    events = data_split.train.to_events()
    order = np.argsort(events.times)
    first, rest = np.split(order, [int(0.7 * len(order))])
    days = [
        Graph.from_events(data_split.train.nodes, events.take(day))
        for day in [first, *np.array_split(rest[:-45], 4), rest[-45:]]
    ]
    initial = latest = model.fit(days[0]).embedding_
    for day in days[1:]:
        latest = arcvec.update(latest, day)
    updated_metrics, refit_metrics = (
        link_prediction(embedding, data_split) for embedding in (latest, model.fit(data_split.train).embedding_)
    )
    assert updated_metrics["map@10"].value > 0.95 * refit_metrics["map@10"].value
    assert updated_metrics["vectors_map@10"].value > 0.9 * refit_metrics["vectors_map@10"].value
    assert latest.metadata.proximity != initial.metadata.proximity
    assert latest.metadata.drift == Drift()  # with so few edges, even the small last batch triggers a refit
    assert "fitting the proximity and the ranker again" in caplog.text


@pytest.mark.parametrize("model", [arcvec.ArcVec(32), arcvec.ELTRA(32), arcvec.HOPE(32)], ids=str)
def test_accumulated_drift_triggers_retraining_in_the_same_vector_space(model, community_graph, tmp_path):
    edges = np.random.default_rng(0).permutation(community_graph.edges())
    first, second, rest = np.split(edges, [int(0.06 * len(edges)), int(0.12 * len(edges))])
    old = model.fit(rest).embedding_
    arcvec.update(old, first).save(tmp_path / "model")
    intermediate = arcvec.load(tmp_path / "model")
    assert intermediate.metadata.drift.since_training == pytest.approx(0.06 / 0.94, abs=0.003)
    new = arcvec.update(intermediate, second)
    assert new.metadata.drift.since_training == 0
    assert new.metadata.drift.since_fit == pytest.approx(0.06 / 0.94 + 0.06, abs=0.005)
    assert (new.features(intermediate.ids) != intermediate.features()).any(axis=1).mean() > 0.95
    assert compute_mean_cosine(old, new) > 0.8


def test_embedding_norms_are_stable_across_retrainings(caplog):
    caplog.set_level(logging.INFO, "arcvec")
    initial = latest = arcvec.ArcVec(16, samples=8, list_length=10).fit(communities(3000, 5000)).embedding_
    for day in range(10):
        stale_model = replace(latest.model, metadata=structs.replace(latest.metadata, drift=Drift(since_training=0.1)))
        latest = arcvec.update(arcvec.Embedding(stale_model), [(9000 + day, 0)])
    assert caplog.text.count("training them further") == 10
    before, after = (np.linalg.norm(embedding.target[:, :-1], axis=1).mean() for embedding in (initial, latest))
    assert after == pytest.approx(before, rel=0.15)


def test_small_change_to_most_sources_of_a_large_graph_triggers_retraining(fitted, monkeypatch):
    monkeypatch.setattr("arcvec.updates.policy.LARGE_EDGE_COUNT", 10_000)
    new = arcvec.update(fitted, [(node, (node + 750) % 1500) for node in range(900)])
    assert new.metadata.drift.since_fit < 0.07
    assert new.metadata.drift.since_training == 0


def test_update_aligns_a_new_svd_with_the_old_vector_space(community_graph):
    edges = np.random.default_rng(0).permutation(community_graph.edges())
    model = arcvec.HOPE(16).fit(edges[2000:]).embedding_.model
    old = arcvec.Embedding(replace(model, source=model.source[:, ::-1].copy(), target=model.target[:, ::-1].copy()))
    assert compute_mean_cosine(old, arcvec.update(old, edges[:2000])) > 0.8


@pytest.mark.cuda
def test_update_on_cuda_matches_update_on_cpu():
    old = arcvec.ELTRA(16, epochs=2).fit([(node, (node + 1) % 5) for node in range(5)]).embedding_
    on_cpu, on_gpu = (arcvec.update(old, [(0, 2)], device=device).features() for device in ("cpu", "cuda"))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-3)
    assert abs(on_gpu - old.features()).max() > 0.01


def test_new_node_is_not_scored_like_the_hub_that_it_links_to(fitted):
    hub = int(fitted.graph.incoming.get_row_lengths().argmax())
    new = arcvec.update(fitted, [*((9000 + index, hub) for index in range(50)), (9999, 9999)])
    assert (new.recommend(fitted.ids, by="vectors").columns()["target"] >= 9000).mean() < 0.001
    assert new.score(fitted.ids, 9999).mean() < new.score(fitted.ids, hub).mean()


def count_recommendations(embedding, node):
    return (embedding.recommend(by="vectors").columns()["target"] == node).sum()


def test_target_that_gains_edges_is_recommended_more_often(fitted):
    graph = fitted.graph
    target = int(np.argmax(graph.incoming.get_row_lengths() == 3))
    sources = np.random.default_rng(0).choice(graph.ids, 400, replace=False)
    updated = arcvec.update(fitted, [(source, target) for source in sources])
    assert updated.metadata.drift.since_training > 0
    assert count_recommendations(updated, target) > 100 + count_recommendations(fitted, target)


def test_target_that_loses_its_edges_is_recommended_less_often_with_few_samples():
    graph = communities(4000, 20_000, seed=1)
    old = arcvec.ArcVec(16, samples=4, list_length=20).fit(graph).embedding_
    hub = int(graph.incoming.get_row_lengths().argmax())
    new = arcvec.update(old, remove_edges=[(source, hub) for source in graph.incoming.get_row(hub)])
    assert count_recommendations(new, hub) < 0.25 * count_recommendations(old, hub)


@pytest.mark.parametrize("by", ["ranker", "vectors"])
def test_top_results_are_stable_when_one_edge_is_removed(fitted, by):
    new = arcvec.update(fitted, remove_edges=fitted.graph.edges()[[700]])
    before, after = (embedding.recommend(k=1, by=by).columns()["target"] for embedding in (fitted, new))
    assert (before == after).mean() > 0.99


def test_update_refits_a_fitted_beta_and_keeps_an_explicit_beta_while_it_converges(community_graph):
    clique = np.argwhere(np.ones((36, 36)))
    new = arcvec.update(arcvec.HOPE(8).fit(community_graph).embedding_, clique)
    assert new.proximity.beta == arcvec.Katz().fit(new.graph).beta
    fixed_beta_embedding = arcvec.HOPE(4, proximity=arcvec.Katz(0.2)).fit([(0, 1), (1, 2)]).embedding_
    assert arcvec.update(fixed_beta_embedding, clique[clique.max(axis=1) < 4]).proximity.beta == 0.2
    assert arcvec.update(fixed_beta_embedding, clique).proximity.beta == pytest.approx(0.5 / 35, rel=0.01)


@pytest.mark.parametrize("bipartite", [False, True])
def test_hope_spectrum_describes_the_updated_embeddings(bipartite):
    edges = np.random.default_rng(0).permutation(communities(300, 3000).edges())
    old = arcvec.HOPE(8).fit(Graph.from_edges(*edges[250:].T, bipartite=bipartite)).embedding_
    new = arcvec.update(old, edges[:250])
    product, spectrum = new.source @ new.target.T, new.metadata.spectrum
    np.testing.assert_allclose(spectrum.singular_values, np.linalg.svd(product, compute_uv=False)[:8], rtol=1e-3)
    step = new.proximity.beta * new.graph.adjacency().toarray()
    katz = np.linalg.solve(np.eye(len(step)) - step, step)[: len(new.source), -len(new.target) :]
    assert spectrum.relative_error == pytest.approx(np.square(katz - product).sum() / np.square(katz).sum(), abs=0.01)
    assert spectrum.error_is_estimated


def test_hope_embeds_new_nodes_that_link_only_to_new_nodes(community_graph):
    old = arcvec.HOPE(32).fit(community_graph).embedding_
    new = arcvec.update(old, [(9001, 9003), (9002, 9003), (9004, 9005)])
    assert (new.score([9001, 9002, 9004], [9003, 9003, 9005]) > 0).all()
    assert new.most_similar(9001, 1)[0].id == 9002


@pytest.mark.parametrize("method", ["arcvec", "eltra", "hope"])
def test_format_1_model_supports_incremental_and_full_updates(method, tmp_path):
    embedding = arcvec.load(FIXTURE_DIRECTORY / f"format-1-{method}.arcvec")
    ids, rng = embedding.ids, np.random.default_rng(0)
    embedding = arcvec.update(embedding, [(ids[0], ids[-1])], remove_edges=embedding.graph.edges()[:1])
    assert embedding.metadata.drift.since_training > 0
    arcvec.update(embedding, rng.choice(ids, (embedding.graph.n_edges, 2))).save(tmp_path / "model")
    new = arcvec.load(tmp_path / "model")
    assert new.metadata.drift.since_training == 0
    assert new.has_ranker == (new.metadata.drift == Drift() and method == "arcvec")
    assert len(new.recommend(ids[0], 3)) == 3


def test_graph_made_two_sided_by_removals_gets_a_shared_matrix_when_retrained():
    pairs = communities(100, 600).edges() * 2 + [0, 1]
    old = arcvec.ArcVec(16).fit([*pairs[100:].tolist(), (1, 0)]).embedding_
    new = arcvec.update(arcvec.update(old, remove_edges=[(1, 0)]), pairs[:100])
    assert new.model.has_shared_matrix
    assert (new.recommend().columns()["target"] % 2).all()


def test_update_with_empty_input_leaves_the_model_unchanged(cli, tmp_path):
    (tmp_path / "first.csv").write_text("a;n;b\nann;5;bob\nbob;6;cy\n")
    cli("embed", "first.csv", "--source", "b", "--target", "a", "--method", "hope", "--dim", 2, "-o", "model")
    for content in "", "a;n;b\n":
        (tmp_path / "day.csv").write_text(content)
        cli("update", "model", "day.csv", "--remove-edges", "day.csv", "-o", "new")
        assert (tmp_path / "new").read_bytes() == (tmp_path / "model").read_bytes()
    (tmp_path / "day.csv").write_text("a;n;b\ndee;7;ann\n")
    old = arcvec.load(tmp_path / "model")
    assert ["ann", "dee"] in arcvec.update(old, tmp_path / "day.csv").graph.edges().tolist()
    assert arcvec.update(old, [], remove_edges=[], remove_nodes=[]).graph is old.graph


def test_update_reuses_the_edge_columns_of_a_model_with_a_node_table():
    graph = arcvec.read_graph(
        pl.DataFrame({"a": [1, 2], "b": [2, 3]}), source="b", target="a", nodes=pl.DataFrame({"id": [1, 7]})
    )
    new = arcvec.update(arcvec.HOPE(2).fit(graph).embedding_, pl.DataFrame({"a": [7], "b": [1]}))
    assert [1, 7] in new.graph.edges().tolist()


def test_update_parses_integral_decimals_as_integers_on_a_side_with_integer_ids(tmp_path):
    (tmp_path / "day.csv").write_text("1.0,2.0\n")
    new = arcvec.update(arcvec.HOPE(2).fit([(2, 3), (3, 1)]).embedding_, tmp_path / "day.csv")
    assert new.graph.edges().tolist() == [[1, 2], [2, 3], [3, 1]]
    mixed = arcvec.HOPE(2).fit(Graph.from_edges(["v", "w"], [2, 3], bipartite=True)).embedding_
    new = arcvec.update(mixed, tmp_path / "day.csv")
    assert (new.source_ids.tolist(), new.target_ids.tolist()) == (["1.0", "v", "w"], [2, 3])
