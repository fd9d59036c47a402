"""The default method, "arcvec": listwise training on PathMix's lists, plus an offset column and a ranker.

The offset column is the last one, and is not trained. It holds 1 for a target and a bias for a source, so that dot
products are comparable across sources. The ranker scores the candidates in `arcvec.inference.two_stage_search`.
"""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import structs

from arcvec.backends.interface import Backend
from arcvec.errors import SettingError
from arcvec.graph.graph import Graph
from arcvec.methods.listwise_method import ListwiseMethod
from arcvec.methods.permutation import NodePermutation
from arcvec.model.model import Model
from arcvec.model.proximities import SavedProximity
from arcvec.model.settings import ArcVecSettings
from arcvec.proximity.base import ProximityContext, ProximityEvaluator, compute_training_budget
from arcvec.ranking.offset import compute_effective_degrees, compute_source_offsets
from arcvec.ranking.parameters import PathMixFit, Ranker
from arcvec.ranking.pathmix import PathMix
from arcvec.training.checkpoints import Checkpointer
from arcvec.training.listwise import TrainingResult
from arcvec.training.ranked_lists import BaseListBuilder, TiedListBuilder
from arcvec.utils.random import create_keyed_rng

if TYPE_CHECKING:
    from arcvec.ranking.folds import Fold

# Longer lists improve accuracy slightly, and are cheap enough below SMALL_NODE_COUNT nodes. There the length is
# DEFAULT_LIST_LENGTH · (SMALL_NODE_COUNT / n_nodes) ** LIST_LENGTH_EXPONENT, up to MAX_LIST_LENGTH entries.
DEFAULT_LIST_LENGTH, MAX_LIST_LENGTH, SMALL_NODE_COUNT, LIST_LENGTH_EXPONENT = 100, 200, 25_000, 0.35
# Above LARGE_NODE_COUNT nodes, lists shrink to at most LENGTH_PER_DEGREE times the mean degree, but not below
# MIN_LIST_LENGTH entries. Shorter lists cost no accuracy on a large, sparse graph.
MIN_LIST_LENGTH, LARGE_NODE_COUNT, LENGTH_PER_DEGREE = 50, 100_000, 5
# The default epoch count is clipped to at least MIN_EPOCHS. If the mean degree is below FULL_EPOCHS_DEGREE, it is then
# multiplied by a fraction of at least MIN_EPOCH_FRACTION.
MIN_EPOCHS, FULL_EPOCHS_DEGREE, MIN_EPOCH_FRACTION = 10, 12, 0.85
FULL_EPOCHS_NODE_COUNT = 10_000  # Up to this many nodes, epochs are too cheap for that reduction to matter.
EXTRA_CANDIDATES = 16  # Candidates retrieved per source beyond the list length, up to DEFAULT_CANDIDATES in total.
# Walk budgets for the lists, in edges per step: the minimum per source, and the total over all nodes. The embeddings
# cannot represent everything that larger walks find, so the lists get a smaller budget than the ranker.
MIN_LIST_BUDGET, TOTAL_LIST_BUDGET = 1200, 6 * 10**8
BYTES_PER_EVENT = 200  # For the graph's snapshot at each time cutoff, and the weights of its walks.
# For training on the held-out edges after the ranker is fitted: the maximum number of epochs, and the multiplier of
# the learning rate.
HOLDOUT_EPOCHS, HOLDOUT_RATE_FACTOR = 6, 1.5


class DefaultMethod(ListwiseMethod[ArcVecSettings]):
    """A listwise method whose lists hold a source's known targets, tied, followed by PathMix's best new targets."""

    settings_type = ArcVecSettings
    default_proximity = "pathmix"

    def check_proximity(self) -> None:
        if not isinstance(self.proximity, PathMix):
            raise SettingError(
                f"the default method needs the proximity pathmix, not {self.proximity.name}; try eltra or hope"
            )

    def compute_list_length(self, graph: Graph) -> int:
        if self.settings.list_length is not None:
            return self.settings.list_length
        if graph.n_nodes > LARGE_NODE_COUNT:
            scaled_length = DEFAULT_LIST_LENGTH * (LARGE_NODE_COUNT / graph.n_nodes) ** LIST_LENGTH_EXPONENT
            return int(max(MIN_LIST_LENGTH, min(scaled_length, LENGTH_PER_DEGREE * _compute_mean_degree(graph))))
        scaled_length = DEFAULT_LIST_LENGTH * (SMALL_NODE_COUNT / graph.n_nodes) ** LIST_LENGTH_EXPONENT
        return int(np.clip(scaled_length, DEFAULT_LIST_LENGTH, MAX_LIST_LENGTH))

    def compute_default_epochs(self, graph: Graph, min_epochs: int = MIN_EPOCHS) -> float:
        """Return the unrounded default epoch count, reduced for a large sparse graph, which converges sooner."""
        fraction = np.clip((_compute_mean_degree(graph) / FULL_EPOCHS_DEGREE) ** 0.25, MIN_EPOCH_FRACTION, 1)
        epochs = super().compute_default_epochs(graph, min_epochs)
        return epochs * (fraction if graph.n_nodes > FULL_EPOCHS_NODE_COUNT else 1)

    def compute_list_budget(self, graph: Graph) -> int:
        return min(compute_training_budget(graph), max(MIN_LIST_BUDGET, TOTAL_LIST_BUDGET // graph.n_nodes))

    def create_lists(self, graph: Graph, evaluator: Any, sources: np.ndarray) -> BaseListBuilder:
        from arcvec.ranking.evaluator import DEFAULT_CANDIDATES

        length = self.compute_list_length(graph)
        rank_targets = partial(
            evaluator.rank_new_targets, candidate_count=min(DEFAULT_CANDIDATES, length + EXTRA_CANDIDATES)
        )
        return TiedListBuilder(rank_targets, graph.outgoing, sources, length, domain=graph.domain)

    def estimate_host_bytes(self, graph: Graph) -> float:
        n_events = 0 if graph.history is None else len(graph.history.times)
        return super().estimate_host_bytes(graph) + BYTES_PER_EVENT * n_events

    def get_trained_width(self) -> int:
        return self.settings.n_components - 1

    def finalize_embeddings(self, graph: Graph, trained: TrainingResult) -> tuple[np.ndarray, np.ndarray]:
        """Return the source and target matrices with the offset column. Sources without signal get the minimum."""
        source, target = super().finalize_embeddings(graph, trained)
        offsets = compute_source_offsets(
            trained.log_partitions, compute_effective_degrees(graph, self._pathmix_fit.uses_time)
        )
        is_source = graph.domain.source_mask
        offsets[self.lacks_signal(graph)] = offsets[is_source].min()
        target[:, -1] = 1
        source[is_source, -1] = offsets[is_source]
        return source, target

    def finalize_rows(self, model: Model, sources: np.ndarray, log_partitions: np.ndarray) -> None:
        graph, is_source = model.graph, model.graph.domain.source_mask
        model.target[graph.domain.target_mask, -1] = 1
        model.source[sources, -1] = compute_source_offsets(
            log_partitions, compute_effective_degrees(graph, self._pathmix_fit.uses_time)[sources]
        )
        model.source[is_source & self.lacks_signal(graph), -1] = model.source[is_source, -1].min()

    def create_evaluator(self, model: Model, context: ProximityContext) -> ProximityEvaluator:
        from arcvec.ranking.evaluator import PathMixEvaluator

        walker = self._pathmix.create_walker(model.graph, model.basis, context.budget, context.target_filter)
        return PathMixEvaluator(walker, self._pathmix_fit)

    def with_basis(self, model: Model) -> Model:
        return replace(model, basis=model.basis or self._pathmix.compute_basis(model.graph))

    def refit_proximity(self, model: Model, backend: Backend) -> Model:
        """Return `model` with PathMix and the ranker refitted to its current graph.

        The model's embeddings were trained on every edge, so a ranker with embedding features is fitted on temporary
        embeddings that are trained without the holdout. It transfers to the model's embeddings because it uses only dot
        products and cosines, which do not depend on the basis of the embedding space.
        """
        from arcvec.ranking.ranker import create_prior_ranker

        unfitted = replace(self, proximity=replace(self._pathmix, learned=None))
        method, training_graph, holdout = unfitted._prepare_training(
            NodePermutation(model.graph, self.proximity, backend), backend
        )
        ranker = create_prior_ranker(method._pathmix_fit)
        if holdout is not None:
            _, ranker = method._train_with_ranker(training_graph, holdout, backend, Checkpointer())
        metadata = structs.replace(
            model.metadata, proximity=SavedProximity.from_proximity(method.proximity), ranker=ranker
        )
        return replace(model, metadata=metadata)

    def fit(self, graph: Graph, backend: Backend, checkpoints: Checkpointer) -> Model:
        """Train the embeddings without the held-out edges, fit the ranker on those edges, then train on them too."""
        permutation = NodePermutation(graph, self.proximity, backend)
        method, training_graph, holdout = self._prepare_training(permutation, backend)
        model, ranker = method._train_with_ranker(training_graph, holdout, backend, checkpoints)
        metadata = structs.replace(model.metadata, ranker=ranker)
        model = permutation.unpermute_model(replace(model, metadata=metadata))
        if holdout is not None:
            endpoints = permutation.to_original_rows(holdout.endpoints)
            del training_graph, holdout  # Frees a copy of the graph.
            method._train_on_holdout(model, endpoints, backend)
        return model

    def _prepare_training(
        self, permutation: NodePermutation, backend: Backend
    ) -> "tuple[DefaultMethod, Graph, Fold | None]":
        """Return the method with PathMix fitted, the permuted training graph, and the holdout.

        If there is no usable holdout, it is None and the training graph has all edges.
        """
        from arcvec.ranking import folds, ranker

        graph = permutation.permute_graph()
        method = self.fit_proximity(graph, backend)
        fit, rng = method._pathmix_fit, create_keyed_rng(self.settings.random_state, "holdout")
        holdout = folds.sample_holdout(graph, fit.is_temporal_holdout, rng) if fit.mlp else None
        if holdout is None or len(holdout.sources) < ranker.MIN_SOURCES:
            return method, graph, None
        return method, holdout.graph, holdout

    def _train_with_ranker(
        self, training_graph: Graph, holdout: "Fold | None", backend: Backend, checkpoints: Checkpointer
    ) -> tuple[Model, Ranker]:
        """Return a model of `training_graph` and a ranker fitted on `holdout`, or the prior ranker if that is None."""
        from arcvec.ranking import ranker
        from arcvec.ranking.evaluator import PathMixEvaluator

        fit, seed = self._pathmix_fit, self.settings.random_state
        basis = self._pathmix.compute_basis(training_graph)
        walker = self._pathmix.create_walker(
            training_graph, basis, compute_training_budget(training_graph), training_graph.domain.target_filter
        )
        evaluator = PathMixEvaluator(walker.with_budget(self.compute_list_budget(training_graph)), fit)
        model = replace(self.train_model(training_graph, evaluator, backend, checkpoints), basis=basis)
        if holdout is None:
            return model, ranker.create_prior_ranker(fit)
        return model, ranker.fit_ranker(holdout, walker, fit, model.source, model.target, seed, backend)

    def _train_on_holdout(self, model: Model, endpoints: np.ndarray, backend: Backend) -> None:
        """Retrain, in place and on the full graph, the source vectors of the held-out edges' `endpoints`."""
        sources = np.sort(endpoints[model.graph.domain.source_mask[endpoints]])
        config = self.build_training_config(model.graph)
        config = replace(
            config,
            epochs=min(config.epochs, HOLDOUT_EPOCHS),
            learning_rate=HOLDOUT_RATE_FACTOR * config.learning_rate,
        )
        self.retrain_rows(model, sources.astype(np.int32), np.empty(0, np.int32), config, backend)

    @property
    def _pathmix(self) -> PathMix:
        assert isinstance(self.proximity, PathMix)
        return self.proximity

    @property
    def _pathmix_fit(self) -> PathMixFit:
        assert self._pathmix.learned is not None
        return self._pathmix.learned


def _compute_mean_degree(graph: Graph) -> float:
    """Return the number of edges per source."""
    return graph.n_edges / graph.domain.n_sources
