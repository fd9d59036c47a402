"""The ranker, which `recommend` uses: PathMix's MLP plus a correction that also uses the trained embeddings.

The correction is fitted last, on edges that were held out while the embeddings were trained.
"""

import numpy as np

from arcvec.backends.interface import Backend
from arcvec.graph.graph import Graph
from arcvec.ranking import examples
from arcvec.ranking.evaluator import PathMixEvaluator
from arcvec.ranking.features.attributes import TERMS_COSINE
from arcvec.ranking.features.base import get_feature_names
from arcvec.ranking.features.vectors import UNREACHED_PRODUCT, EmbeddingExtractor
from arcvec.ranking.fitting import convert_mix_to_mlp
from arcvec.ranking.folds import Fold
from arcvec.ranking.mlp import MlpTrainingConfig, fit_mlp, sum_mlps
from arcvec.ranking.parameters import Mlp, PathMixFit, Ranker
from arcvec.ranking.walker import MetapathWalker
from arcvec.utils.threads import limit_blas_threads

# Candidates per source that the walks retrieve for the ranker.
RANKER_CANDIDATES = 200
# Minimum sources in a holdout. A smaller one does not justify training the embeddings without its edges.
MIN_SOURCES = 400
TRAINING_CONFIG = MlpTrainingConfig(ensemble_size=1, step_count=300, weight_decay=8)
# The correction's initial linear weights by feature name, which graphs too small for a holdout keep. The embeddings
# determine the order of the pairs that no walk reaches.
PRIOR_WEIGHTS = {
    "cosine with its in-neighbors": 1.0,
    "cosine with own targets": 0.3,
    "product": 0.1,
    UNREACHED_PRODUCT: 1.0,
}
# The prior weight of `UNREACHED_PRODUCT` if attributes also order the unreached pairs. At full weight, any walk through
# one outlier edge would outrank the attributes.
UNREACHED_WEIGHT_WITH_ATTRIBUTES = 0.2


def create_ranker_evaluator(
    walker: MetapathWalker, fit: PathMixFit, ranker: Ranker, graph: Graph, source: np.ndarray, target: np.ndarray
) -> PathMixEvaluator:
    """Return an evaluator that adds `ranker.correction`, if any. `source` and `target` are the embedding matrices."""
    if ranker.correction is None:
        return PathMixEvaluator(walker, fit)
    return PathMixEvaluator(
        walker, fit, [EmbeddingExtractor(graph, source, target)], sum_mlps(_get_base_mlp(fit), ranker.correction)
    )


def create_prior_ranker(fit: PathMixFit) -> Ranker:
    """Return the ranker to use without a holdout.

    It has no correction if `fit.uses_time`, since the embeddings add nothing to the temporal features. Otherwise its
    correction has `PRIOR_WEIGHTS`.
    """
    return Ranker(None if fit.uses_time else _build_prior_mlp(fit))


def _build_prior_mlp(fit: PathMixFit) -> Mlp:
    weights = dict(PRIOR_WEIGHTS)
    if TERMS_COSINE in _get_base_mlp(fit).features:
        weights[UNREACHED_PRODUCT] = UNREACHED_WEIGHT_WITH_ATTRIBUTES
    return Mlp(list(weights), list(weights.values()))


def fit_ranker(
    holdout: Fold,
    walker: MetapathWalker,
    fit: PathMixFit,
    source: np.ndarray,
    target: np.ndarray,
    seed: int,
    backend: Backend,
) -> Ranker:
    """Fit the correction on `holdout`, or return the prior ranker if no held-out edge is among the candidates.

    Neither `walker` nor the embedding matrices `source` and `target` may depend on the held-out edges.
    """
    prior_ranker = create_prior_ranker(fit)
    prior_mlp = _build_prior_mlp(fit)
    extractor = EmbeddingExtractor(holdout.graph, source, target)
    evaluator = PathMixEvaluator(walker, fit, [extractor], sum_mlps(_get_base_mlp(fit), prior_mlp))
    with limit_blas_threads():
        batches = examples.build_labeled_batches(holdout, evaluator, len(holdout.sources), RANKER_CANDIDATES, backend)
        if not batches:
            return prior_ranker
        extractor.restrict_targets(np.concatenate([batch.pairs.targets.columns for batch in batches]))
        training_examples, names = examples.build_examples(batches, backend), get_feature_names(evaluator.extractors)
        return Ranker(
            sum_mlps(
                prior_mlp,
                fit_mlp(
                    training_examples, names, sum_mlps(_get_base_mlp(fit), prior_mlp), TRAINING_CONFIG, seed, backend
                ),
            )
        )


def _get_base_mlp(fit: PathMixFit) -> Mlp:
    """Return the MLP of `fit`, or its mix as an MLP if it has none."""
    return fit.mlp or convert_mix_to_mlp(fit)
