"""Components of the methods whose effect on the metrics is too small for `test_metric_floors.py` to detect."""

from dataclasses import replace

import msgspec
import numpy as np
import reference

import arcvec


def test_update_initializes_new_node_at_mean_of_neighbors(community_graph):
    model = arcvec.ELTRA(32).fit(community_graph).embedding_.model
    settings = msgspec.structs.replace(model.metadata.settings, learning_rate=1e-9)
    original = arcvec.Embedding(replace(model, metadata=msgspec.structs.replace(model.metadata, settings=settings)))
    initial_vector = reference.get_raw_vectors(arcvec.update(original, [(9000, 1), (2, 9000)]), [9000])[0]
    assert np.corrcoef(initial_vector, reference.get_raw_vectors(original, [1, 2]).mean(axis=0))[0, 1] > 0.9


def test_known_edge_with_higher_weight_scores_higher(community_graph):
    weights = np.random.default_rng(0).choice([1, 25], community_graph.n_edges)
    edges = community_graph.edges()
    scores = arcvec.ArcVec(32).fit(arcvec.Graph.from_edges(*edges.T, weights)).embedding_.score(*edges.T)
    scores -= (np.bincount(edges[:, 0], scores) / np.maximum(1, np.bincount(edges[:, 0])))[edges[:, 0]]
    assert scores[weights > 1].mean() - scores[weights == 1].mean() > 1.5  # log(sqrt(25)) = 1.6


def test_eltra_uses_paper_rwr_parameters_and_hope_uses_defaults():
    edges = [(1, 2), (2, 3)]
    assert arcvec.ELTRA(4, proximity="rwr").fit(edges).proximity_ == arcvec.RWR(alpha=0.85, iterations=10)
    assert arcvec.HOPE(4, proximity="rwr").fit(edges).proximity_ == arcvec.RWR()
