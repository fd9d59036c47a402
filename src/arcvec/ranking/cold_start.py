"""Training of the cold-start MLP, which ranks targets for sources that have attributes but no edges.

Its folds simulate such sources by holding out all edges of some nodes.
"""

from collections.abc import Iterator

import numpy as np

from arcvec.backends.interface import Backend
from arcvec.graph.graph import Graph
from arcvec.ranking import examples
from arcvec.ranking.attributes.index import get_attribute_index
from arcvec.ranking.evaluator import PathMixEvaluator
from arcvec.ranking.features.attributes import ATTRIBUTE_MIX, TERMS_COSINE
from arcvec.ranking.features.base import get_feature_names
from arcvec.ranking.folds import Fold
from arcvec.ranking.mlp import MlpTrainingConfig, fit_mlp, sum_mlps
from arcvec.ranking.parameters import Mlp, PathMixFit
from arcvec.ranking.walker import MetapathWalker
from arcvec.utils.random import create_keyed_rng

# Bounds on the number of sources over all folds. Below the minimum, the prior MLP is used.
MAX_SOURCES, MIN_SOURCES = 2000, 100
# Fraction of the sources that one fold makes cold, and the limit on the number of folds: a small graph needs several.
HELD_OUT_FRACTION, MAX_FOLDS = 0.05, 20
TRAINING_CONFIG = MlpTrainingConfig(ensemble_size=3, step_count=800, weight_decay=4)
# Priors, which graphs too small to fit on keep: the MLP for cold sources, and a term added to other sources' mix.
PRIOR_COLD_MLP = Mlp([ATTRIBUTE_MIX, TERMS_COSINE, "target in-degree"], [1.0, 3.0, 0.3])
PRIOR_LINKED_MLP = Mlp([ATTRIBUTE_MIX, TERMS_COSINE], [0.2, 1.0])


def fit_cold_mlp(graph: Graph, fit: PathMixFit, backend: Backend, seed: int, budget: int) -> Mlp:
    """Return `PRIOR_COLD_MLP` plus a fitted correction, or the prior alone if too few sources provide examples."""
    mix_only = PathMixFit(fit.theta, fit.exponents, fit.tau, uses_time=fit.uses_time)
    batches = []
    for fold in _iter_cold_folds(graph, create_keyed_rng(seed, "cold")):
        evaluator = PathMixEvaluator(
            MetapathWalker(fold.graph, budget, fit.uses_time, None, graph.domain.target_filter, True), mix_only
        )
        batches += examples.build_labeled_batches(fold, evaluator, len(fold.sources), 1, backend)
    if examples.count_sources(batches) < MIN_SOURCES:
        return PRIOR_COLD_MLP
    names = get_feature_names(batches[0].extractors)
    training_examples = examples.build_examples(batches, backend)
    return sum_mlps(PRIOR_COLD_MLP, fit_mlp(training_examples, names, PRIOR_COLD_MLP, TRAINING_CONFIG, seed, backend))


def _iter_cold_folds(graph: Graph, rng: np.random.Generator) -> Iterator[Fold]:
    """Yield folds whose sources have attribute neighbors, and are isolated in the fold's training graph."""
    edges = graph.outgoing
    is_eligible = get_attribute_index(graph.nodes).has_neighbors & (edges.get_row_lengths() > 0)
    fold_size = max(1, int(HELD_OUT_FRACTION * np.count_nonzero(edges.get_row_lengths())))
    sources = rng.permutation(np.flatnonzero(is_eligible).astype(np.int32))[: min(MAX_SOURCES, MAX_FOLDS * fold_size)]
    if len(sources) < MIN_SOURCES:
        return
    for start in range(0, len(sources), fold_size):
        is_cold = np.zeros(graph.n_nodes, bool)
        is_cold[sources[start : start + fold_size]] = True
        is_held_out = np.repeat(is_cold, edges.get_row_lengths()) | is_cold[edges.columns]
        if not is_held_out.all():
            # Edges to cold nodes are not examples: they would teach the MLP that isolated nodes attract edges.
            yield Fold(
                graph.filter_edges(~is_held_out),
                edges.filter_entries(~is_cold[edges.columns]),
                sources[start : start + fold_size],
            )
