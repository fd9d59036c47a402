"""The PathMix training pipeline: hold out edges, fit the metapath mix to predict them, and then fit the MLP."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from arcvec.backends.interface import Backend
from arcvec.graph.graph import Graph
from arcvec.graph.trends import compute_trend
from arcvec.ranking import examples, folds
from arcvec.ranking.attributes.homophily import has_attribute_homophily
from arcvec.ranking.attributes.index import get_attribute_index
from arcvec.ranking.attributes.terms import has_attributes
from arcvec.ranking.cold_start import PRIOR_LINKED_MLP, fit_cold_mlp
from arcvec.ranking.evaluator import PathMixEvaluator
from arcvec.ranking.examples import LabeledBatch, count_sources
from arcvec.ranking.features.base import get_feature_names
from arcvec.ranking.features.low_rank import LowRankExtractor, compute_low_rank_basis
from arcvec.ranking.features.nodes import DEGREE_FEATURE_NAMES, compute_mutual_degrees
from arcvec.ranking.features.walks import FLOORED_LOG_MIX
from arcvec.ranking.folds import Fold
from arcvec.ranking.low_degree import count_missing_examples, create_low_degree_folds
from arcvec.ranking.metapaths import METAPATHS, compute_prior_weights
from arcvec.ranking.mix import MetapathMix
from arcvec.ranking.mix_fitting import compute_metapath_fractions, fit_mix
from arcvec.ranking.mlp import MlpTrainingConfig, fit_mlp, sum_mlps
from arcvec.ranking.parameters import Mlp, PathMixFit
from arcvec.ranking.walker import MetapathWalker
from arcvec.utils.random import create_keyed_rng
from arcvec.utils.threads import limit_blas_threads

# For fitting the mix: sources over all folds, and candidates per source.
MIX_SOURCES, MIX_CANDIDATES = 1000, 256
# For fitting the MLP: candidates per source in random folds, and in temporal folds.
MLP_CANDIDATES, TEMPORAL_CANDIDATES = 100, 150
# Sources with a held-out edge among their candidates that are required to fit the mix, and to fit the MLP.
MIN_MIX_SOURCES, MIN_MLP_SOURCES = 50, 300
# The mix's inverse softmax temperature before fitting.
PRIOR_TAU = 1.3
TRAINING_CONFIG = MlpTrainingConfig(ensemble_size=2, step_count=500, weight_decay=2)
# Fewer steps and more weight decay: a few cutoffs contain few trends, which the MLP overfits quickly.
TEMPORAL_TRAINING_CONFIG = MlpTrainingConfig(ensemble_size=2, step_count=300, weight_decay=4)


def fit_pathmix(graph: Graph, backend: Backend, seed: int, budget: int, rerank: bool) -> PathMixFit:
    """Fit the mix and, if `rerank` is set, the MLP. `budget` is the maximum number of edges per walk step.

    If `rerank` is set and the nodes have attributes, the MLP can also use those, and a cold-start MLP is fitted too.
    """
    if not rerank or not has_attributes(graph.nodes):
        return _fit_linked_sources(graph, backend, seed, budget, rerank)
    get_attribute_index(graph.nodes, backend)  # builds the index in parallel, and caches it
    fit = _fit_linked_sources(graph, backend, seed, budget, rerank)
    mlp = fit.mlp or sum_mlps(convert_mix_to_mlp(fit), PRIOR_LINKED_MLP)
    with limit_blas_threads():
        return replace(fit, mlp=mlp, cold_mlp=fit_cold_mlp(graph, fit, backend, seed, budget), uses_attributes=True)


def _fit_linked_sources(graph: Graph, backend: Backend, seed: int, budget: int, rerank: bool) -> PathMixFit:
    """Fit the parameters for sources that have edges.

    Use temporal folds if the timestamps show a significant trend and provide enough examples. Otherwise fall back to
    random folds, and then to the prior weights.
    """
    rng = create_keyed_rng(seed, "pathmix")
    has_trend = graph.history is not None and graph.n_edges and compute_trend(graph).is_significant
    with limit_blas_threads():
        for is_temporal in (True, False) if has_trend else (False,):
            training_folds = [
                fold
                for fold in (folds.iter_temporal_folds if is_temporal else folds.iter_random_folds)(graph, rng)
                if len(fold.sources)
            ]
            if training_folds and (
                fit := _PathMixFitter(graph, training_folds, is_temporal, backend, seed, budget, rerank).run()
            ):
                return fit
    return build_prior_fit(graph)


def build_prior_fit(
    graph: Graph, n_channels: int = 1, node_feature_names: Sequence[str] = DEGREE_FEATURE_NAMES
) -> PathMixFit:
    """Return a fit with the prior metapath weights, divided equally among the channels, zero exponents and no MLP."""
    theta = compute_prior_weights(compute_mutual_degrees(graph).sum() / max(1, graph.n_edges)).astype(np.float32)
    mix = MetapathMix(
        np.tile(theta / n_channels, (n_channels, 1)), np.zeros(len(node_feature_names), np.float32), PRIOR_TAU
    )
    return replace(mix.to_fit(node_feature_names), metapath_fractions=dict(zip(METAPATHS, theta.tolist(), strict=True)))


def convert_mix_to_mlp(fit: PathMixFit) -> Mlp:
    """Return a linear `Mlp` that computes the logit of a single-channel mix, with a floor on the log mix score."""
    weights = {FLOORED_LOG_MIX: 1.0} | {f"target {name}": exponent for name, exponent in fit.exponents.items()}
    return Mlp(list(weights), [fit.tau * weight for weight in weights.values()])


class _PathMixFitter:
    """One attempt to fit the mix and the MLP on `training_folds`. `run` consumes the folds, so call it only once."""

    def __init__(
        self,
        graph: Graph,
        training_folds: list[Fold],
        is_temporal: bool,
        backend: Backend,
        seed: int,
        budget: int,
        rerank: bool,
    ) -> None:
        self._graph, self._folds, self._is_temporal = graph, training_folds, is_temporal
        self._backend, self._seed, self._rerank = backend, seed, rerank
        self._budget = budget
        self._use_attributes = rerank and has_attributes(graph.nodes) and has_attribute_homophily(graph)
        self._walkers = list(backend.map_local(self._create_walker, training_folds, examples.PROGRESS_LABEL))

    def _create_walker(self, fold: Fold) -> MetapathWalker:
        basis = compute_low_rank_basis(fold.graph) if self._rerank else None
        return MetapathWalker(
            fold.graph, self._budget, self._is_temporal, basis, self._graph.domain.target_filter, self._use_attributes
        )

    def run(self) -> PathMixFit | None:
        """Return the fit, or None if fewer than `MIN_MIX_SOURCES` sources provide examples."""
        node_feature_names = self._walkers[0].node_extractor.node_feature_names
        prior_fit = build_prior_fit(self._graph, self._walkers[0].n_channels, node_feature_names)
        batches = self._build_batches(prior_fit, MIX_SOURCES, MIX_CANDIDATES)
        if count_sources(batches) < MIN_MIX_SOURCES:
            return None
        mix = fit_mix(batches, MetapathMix.from_fit(prior_fit, node_feature_names), create_keyed_rng(self._seed, "mix"))
        fit = mix.to_fit(node_feature_names)
        if self._rerank:
            batches = (
                self._build_batches(fit, None, TEMPORAL_CANDIDATES if self._is_temporal else MLP_CANDIDATES) or batches
            )
        missing_count = count_missing_examples(self._folds) if self._use_attributes else 0
        self._folds.clear()  # each holds a copy of the graph, and the examples need the memory
        self._walkers.clear()
        held_out_count = sum(int(np.count_nonzero(batch.labels)) for batch in batches)
        fit = replace(
            fit,
            metapath_fractions=compute_metapath_fractions(batches, mix),
            held_out_edges=held_out_count,
            is_temporal_holdout=self._is_temporal,
        )
        if self._rerank and count_sources(batches) >= MIN_MLP_SOURCES:
            if missing_count:
                batches += self._create_low_degree_batches(fit, missing_count)
            uses_low_rank = any(isinstance(extractor, LowRankExtractor) for extractor in batches[0].extractors)
            return replace(fit, mlp=self._fit_mlp(fit, batches), uses_low_rank=uses_low_rank)
        return fit

    def _build_batches(self, fit: PathMixFit, n_sources: int | None, candidate_count: int) -> list[LabeledBatch]:
        """Label the candidates of about `n_sources` sources (None for all), taken proportionally from each fold."""
        batches, total_sources = [], sum(len(fold.sources) for fold in self._folds)
        for fold, walker in zip(self._folds, self._walkers, strict=True):
            fold_source_count = -(-(n_sources or total_sources) * len(fold.sources) // total_sources)
            batches += examples.build_labeled_batches(
                fold, PathMixEvaluator(walker, fit), fold_source_count, candidate_count, self._backend
            )
        return batches

    def _create_low_degree_batches(self, fit: PathMixFit, source_count: int) -> list[LabeledBatch]:
        batches = []
        for fold in create_low_degree_folds(self._graph, source_count, create_keyed_rng(self._seed, "low degree")):
            evaluator = PathMixEvaluator(self._create_walker(fold), fit)
            batches += examples.build_labeled_batches(fold, evaluator, len(fold.sources), 0, self._backend)
        return batches

    def _fit_mlp(self, fit: PathMixFit, batches: list[LabeledBatch]) -> Mlp:
        """Fit the MLP as a residual on the mix or, for temporal folds, from scratch. This empties `batches`."""
        base, config = (
            (Mlp([], []), TEMPORAL_TRAINING_CONFIG) if self._is_temporal else (convert_mix_to_mlp(fit), TRAINING_CONFIG)
        )
        names, backend = get_feature_names(batches[0].extractors), self._backend
        training_examples = examples.build_examples(batches, backend)
        return sum_mlps(base, fit_mlp(training_examples, names, base, config, self._seed, backend))
