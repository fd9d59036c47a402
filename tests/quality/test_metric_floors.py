"""Each method on two seeded graphs, and the default method on timed, two-sided and attribute graphs.

Each floor is below the metric's value at three seeds, and above its value without the component named in the comment.
"""

from functools import cache

import pytest
from fixtures import synthetic

import arcvec
from arcvec import evaluation

DIM = 64
GRAPHS = {
    "social": lambda: evaluation.communities(3000, 30_000, seed=1),
    "citations": lambda: evaluation.forest_fire(3000, 24_000, seed=1),
    "substitutes": lambda: arcvec.read_graph(synthetic.generate_substitute_purchases(6000, 30), bipartite=True),
    "two id spaces": lambda: arcvec.read_graph(synthetic.generate_topic_edges(1000, 600, 8000, 20), bipartite=True),
    "trends": lambda: arcvec.read_graph(synthetic.generate_trending_edges(1000, 12_000, 10)),
    "timed citations": lambda: arcvec.read_graph(synthetic.generate_citations(1500, 6, 10)),
    "attributes": lambda: arcvec.read_graph(
        synthetic.generate_topic_edges(1000, 1000, 2000, 100), nodes=synthetic.generate_node_table(1000, 100)
    ),
}
PLAIN_GRAPHS = "social", "citations"
METHODS = {
    "default": arcvec.ArcVec(DIM),
    "default, no mlp": arcvec.ArcVec(DIM, proximity=arcvec.PathMix(rerank=False)),
    "eltra": arcvec.ELTRA(DIM),
    "hope": arcvec.HOPE(DIM),
}
FLOORS = [
    ("default", "social", "vectors_map@10", 0.203),  # the weights within a list: 0.167
    ("default", "citations", "vectors_map@10", 0.360),  # the MLP: 0.307; its sign: 0.055
    ("default", "social", "auc", 0.943),  # ties among the known targets: 0.938; the offset: 0.931
    ("default", "citations", "direction", 0.925),  # the offset: 0.875; its log partition term: 0.916
    ("default", "social", "reconstruction", 0.953),  # a list's weight by its source's degree: 0.946
    ("default", "social", "map@10", 0.210),  # the MLP: 0.205
    ("default", "citations", "map@10", 0.370),  # the MLP: 0.308
    ("default", "substitutes", "map@10", 0.580),  # fit_ranker: 0.559
    ("default", "substitutes", "vectors_map@10", 0.535),  # the MLP: 0.520
    ("default", "two id spaces", "map@10", 0.262),  # separate id spaces: 0.240
    ("default", "trends", "map@10", 0.070),  # the temporal fit: 0.021
    ("default", "trends", "vectors_map@10", 0.070),  # the same: 0.023
    ("default", "timed citations", "map@10", 0.060),  # the same: 0.035
    ("default", "attributes", "map@10", 0.355),  # the attribute features: 0.336
    ("default", "attributes", "auc", 0.935),  # the same: 0.917
    ("default, no mlp", "social", "vectors_map@10", 0.191),  # the fitted mix: 0.185
    ("default, no mlp", "citations", "vectors_map@10", 0.294),  # the fitted mix: 0.279
    ("eltra", "social", "map@10", 0.135),  # the position weights: 0.131
    ("eltra", "citations", "map@10", 0.230),  # the position weights: 0.192; AP's mask: 0.137
    ("eltra", "citations", "direction", 0.590),  # AP's preference for the edge direction: 0.577
    ("eltra", "social", "reconstruction", 0.835),  # the score of mutual links: 0.753
    ("hope", "social", "map@10", 0.135),  # paths of more than one step: 0.126
    ("hope", "citations", "map@10", 0.075),  # the same: 0.061
    ("hope", "citations", "auc", 0.830),  # the same: 0.709
]
CEILINGS = {"social": 0.4, "citations": 0.7}  # MAP values that only a leak of held-out edges would reach


@cache
def split_graph(graph):
    return evaluation.split(GRAPHS[graph]())


@cache
def compute_metrics(method, graph):
    split = split_graph(graph)
    return evaluation.evaluate(METHODS[method].fit(split.train).embedding_, split)


@pytest.mark.parametrize(("method", "graph", "metric", "floor"), FLOORS)
def test_metric_exceeds_its_floor(method, graph, metric, floor):
    assert compute_metrics(method, graph)[metric].value > floor


@pytest.mark.parametrize("graph", PLAIN_GRAPHS)
def test_ranker_has_higher_map_than_the_vectors(graph):
    metrics = compute_metrics("default", graph)
    assert metrics["map@10"].value > metrics["vectors_map@10"].value


@pytest.mark.parametrize("graph", PLAIN_GRAPHS)
@pytest.mark.parametrize("method", METHODS)
def test_map_is_below_the_leak_ceiling(method, graph):
    assert compute_metrics(method, graph)["map@10"].value < CEILINGS[graph]
