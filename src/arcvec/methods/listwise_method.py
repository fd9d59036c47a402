"""The base class of ELTRA and the default method, which fits and updates a model with `arcvec.training.listwise`.

Each source has a list of targets ranked by the proximity. The embeddings are trained to reproduce these lists.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TypeVar

import numpy as np

from arcvec.backends.constants import BLOCK_SIZE, pad_to_lanes
from arcvec.backends.interface import Backend
from arcvec.errors import format_option
from arcvec.graph.delta import GraphDelta
from arcvec.graph.graph import Graph
from arcvec.methods.attribute_prior import apply_attribute_prior
from arcvec.methods.base import EmbeddingMethod
from arcvec.methods.permutation import NodePermutation
from arcvec.model.model import Model
from arcvec.model.settings import ListwiseSettings
from arcvec.proximity.base import ProximityContext, ProximityEvaluator, compute_training_budget
from arcvec.ranking.attributes.index import find_cold_rows
from arcvec.ranking.pathmix import PathMix
from arcvec.training.checkpoints import Checkpointer
from arcvec.training.listwise import TrainingConfig, TrainingResult, WarmStart, train_listwise
from arcvec.training.ranked_lists import BaseListBuilder
from arcvec.updates.incremental import select_incremental_rows
from arcvec.updates.initialization import initialize_new_rows
from arcvec.updates.policy import is_time_aware
from arcvec.utils.random import create_keyed_rng

# Epochs in an update, as fractions of those of an initial fit: for retraining all rows (before the changed fraction
# of the graph is added), and for retraining the changed targets.
RETRAIN_EPOCH_FRACTION, TARGET_EPOCH_FRACTION = 0.4, 0.2
# Scales all vectors before they are retrained. Components that the lists no longer support would otherwise accumulate.
RETRAIN_SHRINK_FACTOR = 0.6
# Multiplies the learning rate when the changed targets are retrained. A target may have to move far, and the frozen
# sources keep the steps stable.
TARGET_RATE_FACTOR = 2
NO_ROWS = np.empty(0, np.int32)
MIN_BATCH_SIZE = 4 * BLOCK_SIZE  # Sources per batch in an update, if there are that many.
# For the memory estimate: the proximity's bytes per edge, and the bytes per list entry without and with quantization.
BYTES_PER_EDGE, BYTES_PER_LIST_ENTRY, BYTES_PER_QUANTIZED_ENTRY = 24, 9, 7
THREAD_BYTES_PER_NODE = 88  # The size of each thread's workspace for walks.
# The default epoch count is REFERENCE_EPOCHS at REFERENCE_NODE_COUNT nodes. Smaller graphs get more epochs, because
# their epochs have few steps and are cheap.
REFERENCE_EPOCHS, REFERENCE_NODE_COUNT, MIN_EPOCHS, MAX_EPOCHS = 16, 30_000, 12, 40

ListwiseSettingsType = TypeVar("ListwiseSettingsType", bound=ListwiseSettings)


class ListwiseMethod(EmbeddingMethod[ListwiseSettingsType]):
    """A method that trains on ranked lists. Subclasses define how the lists are built.

    In a two-sided graph, both sides share one embedding matrix, only sources have lists, and lists hold only targets.
    """

    @abstractmethod
    def compute_list_length(self, graph: Graph) -> int:
        """Return the number of nodes that each list ranks."""

    @abstractmethod
    def create_lists(self, graph: Graph, evaluator: ProximityEvaluator, sources: np.ndarray) -> BaseListBuilder:
        """Return the builder of the training lists of `sources`, which `evaluator` ranks."""

    def get_trained_width(self) -> int:
        """Return the number of leading embedding columns that gradient descent trains."""
        return self.settings.n_components

    @property
    def uses_attributes(self) -> bool:
        fit = self.proximity.learned if isinstance(self.proximity, PathMix) else None
        return fit is not None and fit.uses_attributes

    def lacks_signal(self, graph: Graph) -> np.ndarray:
        """Return a mask of the rows that have neither edges nor attributes that can substitute for edges."""
        mask = graph.is_isolated(np.arange(graph.n_nodes))
        mask[find_cold_rows(graph, self.uses_attributes)] = False
        return mask

    def _find_cold_sources(self, graph: Graph) -> np.ndarray:
        """Return the sources that have no edges, but can be trained from their attribute neighbors."""
        rows = find_cold_rows(graph, self.uses_attributes)
        return rows[graph.domain.source_mask[rows]]

    def _find_training_sources(self, graph: Graph) -> np.ndarray:
        sources, cold_sources = find_list_sources(graph), self._find_cold_sources(graph)
        return np.union1d(sources, cold_sources) if len(cold_sources) else sources

    def finalize_embeddings(self, graph: Graph, trained: TrainingResult) -> tuple[np.ndarray, np.ndarray]:
        """Return the source and target matrices, each of shape (n_nodes, n_components).

        The source vector of a node that lacks signal is set to zero, so that the node is not recommended.
        """
        dim = self.settings.n_components
        source = _resize_columns(trained.source, dim)
        target = source if trained.target is trained.source else _resize_columns(trained.target, dim)
        source[graph.domain.source_mask & self.lacks_signal(graph)] = 0
        return source, target

    def check_memory(self, graph: Graph, backend: Backend) -> None:
        n_nodes, row_bytes = graph.n_nodes, 4 * pad_to_lanes(self.settings.n_components)
        n_sources, n_targets = graph.domain.n_sources, graph.domain.n_targets
        n_entries = n_sources * min(n_targets, self.compute_list_length(graph)) + graph.n_edges
        n_blocks = n_sources // (TrainingConfig.batches_per_epoch * BLOCK_SIZE) + 1
        gradient_rows = n_blocks * (BLOCK_SIZE + min(n_targets, self.settings.samples or n_nodes))
        embedding_bytes = (n_sources + n_targets) * row_bytes
        trainer_bytes = embedding_bytes + BYTES_PER_LIST_ENTRY * n_entries
        if backend.supports_quantization and self.build_training_config(graph).should_quantize(n_nodes):
            # The lists are freed before the embeddings are dequantized, so the peak is the larger of the two.
            trainer_bytes = max(embedding_bytes // 2 + BYTES_PER_QUANTIZED_ENTRY * n_entries, embedding_bytes)
        trainer_bytes += gradient_rows * row_bytes
        option_names = ", ".join(map(format_option, ("n_components", "list_length", "samples")))
        advice = f"lower {option_names}, or distribute training over more machines with {format_option('cluster')}"
        backend.check_memory(
            self.estimate_host_bytes(graph), trainer_bytes, "training", advice, THREAD_BYTES_PER_NODE * n_nodes
        )

    def estimate_host_bytes(self, graph: Graph) -> float:
        """Return the memory that the proximity needs, in addition to the embeddings and the lists."""
        return BYTES_PER_EDGE * graph.n_edges

    def compute_default_epochs(self, graph: Graph, min_epochs: int = MIN_EPOCHS) -> float:
        """Return the unrounded epoch count that applies if `settings.epochs` is None."""
        return np.clip(REFERENCE_EPOCHS * (REFERENCE_NODE_COUNT / graph.n_nodes) ** 0.25, min_epochs, MAX_EPOCHS)

    def build_training_config(self, graph: Graph) -> TrainingConfig:
        settings = self.settings
        epochs = settings.epochs or round(self.compute_default_epochs(graph))
        return TrainingConfig(
            self.get_trained_width(),
            epochs,
            settings.samples,
            settings.learning_rate,
            settings.l2,
            settings.random_state,
        )

    def compute_list_budget(self, graph: Graph) -> int:
        """Return the maximum number of edges that one step of a walk follows while the lists are built."""
        return compute_training_budget(graph)

    def fit(self, graph: Graph, backend: Backend, checkpoints: Checkpointer) -> Model:
        permutation = NodePermutation(graph, self.proximity, backend)
        graph = permutation.permute_graph()
        method = self.fit_proximity(graph, backend)
        evaluator = method.proximity.create_evaluator(
            graph, ProximityContext(backend, None, self.compute_list_budget(graph), True, graph.domain.target_filter)
        )
        return permutation.unpermute_model(method.train_model(graph, evaluator, backend, checkpoints))

    def train_model(
        self, graph: Graph, evaluator: ProximityEvaluator, backend: Backend, checkpoints: Checkpointer
    ) -> Model:
        """Train a new model on the lists that `evaluator` ranks. `self.proximity` must already be fitted."""
        list_builder = self.create_lists(graph, evaluator, self._find_training_sources(graph))
        trained = train_listwise(
            list_builder, self.build_training_config(graph), backend, checkpoints, domain=graph.domain
        )
        model = Model(
            graph, *self.finalize_embeddings(graph, trained), self.build_metadata(graph, losses=tuple(trained.losses))
        )
        apply_attribute_prior(model, None, backend)
        return model

    def create_evaluator(self, model: Model, context: ProximityContext) -> ProximityEvaluator:
        """Return an evaluator of the fitted proximity on `model.graph`."""
        return self.proximity.create_evaluator(model.graph, context)

    def train_incremental(self, model: Model, delta: GraphDelta, backend: Backend) -> Model:
        """Retrain the sources whose lists change most and the new targets, and then the existing targets that changed.

        The second phase freezes all sources. Each target moves toward its retrained vector by its interpolation weight.
        """
        config = self.build_training_config(model.graph)
        rng = create_keyed_rng(config.seed, "witnesses", model.graph.n_edges)
        selection = select_incremental_rows(model, delta, is_time_aware(model.metadata), rng)
        initialize_new_rows(model, delta, self.get_trained_width(), self.settings.random_state)
        cold_sources = self._find_cold_sources(model.graph)
        self.retrain_rows(
            model,
            np.union1d(selection.sources, cold_sources[delta.is_new[cold_sources]]),
            selection.new_targets,
            config,
            backend,
        )
        if len(selection.changed_targets) and len(selection.context_sources):
            old_vectors = model.target[selection.changed_targets]
            trainable_rows = NO_ROWS, selection.changed_targets
            target_config = replace(
                _scale_epochs(config, TARGET_EPOCH_FRACTION),
                learning_rate=TARGET_RATE_FACTOR * config.learning_rate,
            )
            self._train_in_place(model, selection.context_sources, trainable_rows, target_config, backend)
            model.target[selection.changed_targets] = old_vectors + selection.interpolation_weights[:, None] * (
                model.target[selection.changed_targets] - old_vectors
            )
            apply_attribute_prior(model, selection.changed_targets, backend)
        return model

    def train_all(self, model: Model, delta: GraphDelta, changed_fraction: float, backend: Backend) -> Model:
        initialize_new_rows(model, delta, self.get_trained_width(), self.settings.random_state)
        sources = self._find_training_sources(model.graph)
        config = _scale_epochs(self.build_training_config(model.graph), RETRAIN_EPOCH_FRACTION + changed_fraction)
        for matrix in model.trained_matrices:
            matrix *= RETRAIN_SHRINK_FACTOR
        trained = self._train_in_place(model, sources, None, config, backend)
        self._finalize_sources(model, sources, trained.log_partitions[sources])
        apply_attribute_prior(model, np.flatnonzero(delta.is_new), backend)
        apply_attribute_prior(model, None, backend)
        return model

    def train_missing_side(self, model: Model, delta: GraphDelta, kept_targets: np.ndarray, backend: Backend) -> Model:
        initialize_new_rows(model, delta, self.get_trained_width(), self.settings.random_state)
        sources = find_list_sources(model.graph)
        self.retrain_rows(
            model, sources, np.setdiff1d(sources, kept_targets), self.build_training_config(model.graph), backend
        )
        return model

    def retrain_rows(
        self, model: Model, sources: np.ndarray, trainable_targets: np.ndarray, config: TrainingConfig, backend: Backend
    ) -> None:
        """Train the rows `sources` and `trainable_targets` in place, on the lists of `sources` in `model.graph`."""
        log_partitions = np.zeros(len(sources), np.float32)
        if len(sources):
            config = replace(
                config, batches_per_epoch=max(1, min(config.batches_per_epoch, len(sources) // MIN_BATCH_SIZE))
            )
            log_partitions = self._train_in_place(
                model, sources, (sources, trainable_targets), config, backend
            ).log_partitions[sources]
        self._finalize_sources(model, sources, log_partitions)
        apply_attribute_prior(model, trainable_targets, backend)

    def _train_in_place(
        self,
        model: Model,
        sources: np.ndarray,
        trainable_rows: tuple[np.ndarray, np.ndarray] | None,
        config: TrainingConfig,
        backend: Backend,
    ) -> TrainingResult:
        """Continue training `model` on the lists of `sources`.

        `trainable_rows` holds the source rows and the target rows that may change. If it is None, all rows may.
        """
        graph, width = model.graph, self.get_trained_width()
        evaluator = self.create_evaluator(
            model,
            ProximityContext(
                backend, sources, self.compute_list_budget(graph), target_filter=graph.domain.target_filter
            ),
        )
        with ExitStack() as stack:
            source = stack.enter_context(_open_trainable_view(model.source, width))
            target = (
                source if model.has_shared_matrix else stack.enter_context(_open_trainable_view(model.target, width))
            )
            list_builder = self.create_lists(graph, evaluator, sources)
            warm_start = WarmStart(source, target, trainable_rows)
            trained = train_listwise(list_builder, config, backend, Checkpointer(), warm_start, graph.domain)
            if trained.source is not source:  # The backend has trained a copy.
                source[:], target[:] = trained.source, trained.target
        return trained

    def _finalize_sources(self, model: Model, sources: np.ndarray, log_partitions: np.ndarray) -> None:
        """Zero the vectors of the `sources` that lack signal, and set the untrained columns."""
        model.source[sources[self.lacks_signal(model.graph)[sources]]] = 0
        self.finalize_rows(model, sources, log_partitions)

    def finalize_rows(self, model: Model, sources: np.ndarray, log_partitions: np.ndarray) -> None:
        """Set the untrained columns as `finalize_embeddings` does, given one log partition for each of `sources`."""


def find_list_sources(graph: Graph) -> np.ndarray:
    """Return the int32 rows that have lists: all rows or, in a two-sided graph, those with out-edges."""
    rows = np.flatnonzero(graph.outgoing.get_row_lengths()) if graph.is_two_sided else np.arange(graph.n_nodes)
    return rows.astype(np.int32)


def _scale_epochs(config: TrainingConfig, fraction: float) -> TrainingConfig:
    """Return `config` with its epochs multiplied by min(1, `fraction`) and rounded up."""
    return replace(config, epochs=math.ceil(config.epochs * min(1, fraction)))


@contextmanager
def _open_trainable_view(matrix: np.ndarray, width: int) -> Iterator[np.ndarray]:
    """Yield the first `width` columns of `matrix`, zero-padded to a multiple of the SIMD width.

    If its shape and layout allow, `matrix` itself is yielded, and its other columns are restored on exit. Otherwise a
    copy is yielded, and written back on exit.
    """
    if matrix.shape[1] != pad_to_lanes(width) or not matrix.flags.c_contiguous:
        padded = np.pad(matrix[:, :width], [(0, 0), (0, pad_to_lanes(width) - width)])
        yield padded
        matrix[:, :width] = padded[:, :width]
        return
    untrained = matrix[:, width:].copy()
    matrix[:, width:] = 0
    yield matrix
    matrix[:, width:] = untrained


def _resize_columns(matrix: np.ndarray, dim: int) -> np.ndarray:
    """Return `matrix` truncated or zero-padded to `dim` columns."""
    return matrix[:, :dim] if matrix.shape[1] >= dim else np.pad(matrix, [(0, 0), (0, dim - matrix.shape[1])])
