"""The default method for a graph with several relations: learned walks, node and relation vectors, and two MLPs.

`registry.adapt_to_graph` selects it. Its model has no offset column: the source vectors include the default relation.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from msgspec import structs

from arcvec.backends.constants import pad_to_lanes
from arcvec.backends.interface import Backend
from arcvec.backends.padding import pad_columns
from arcvec.errors import format_option
from arcvec.graph.delta import GraphDelta
from arcvec.graph.events import EdgeEvents
from arcvec.graph.graph import Graph
from arcvec.graph.relations import count_edges_by_relation, extract_triples, find_default_relation, project_predicted
from arcvec.graph.timeline import has_one_time_per_source
from arcvec.graph.trends import compute_trend
from arcvec.methods.base import EmbeddingMethod
from arcvec.model.model import Metadata, Model
from arcvec.model.proximities import SavedProximity
from arcvec.model.settings import ArcVecSettings
from arcvec.proximity.base import compute_training_budget
from arcvec.ranking.attributes.index import get_attribute_index
from arcvec.ranking.attributes.terms import has_attributes
from arcvec.ranking.features.low_rank import compute_low_rank_basis
from arcvec.ranking.pathmix import PathMix
from arcvec.ranking.relational import fitting
from arcvec.ranking.relational.classifier import PRIOR_MLP
from arcvec.ranking.relational.folds import MAX_FOLD_COUNT, RelationalFold, create_fold
from arcvec.ranking.relational.lanes import fit_lanes
from arcvec.ranking.relational.parameters import LaneWeights, RelationalArrays, RelationalFit, WalkConfig
from arcvec.ranking.relational.vectors import RelationalVectors, multiply_complex
from arcvec.training.checkpoints import Checkpointer
from arcvec.training.relational import RelationalState, RelationalTrainer, RelationalTrainingConfig
from arcvec.utils.random import create_keyed_rng
from arcvec.utils.threads import limit_blas_threads

MIN_BUDGET, TOTAL_BUDGET = 1000, 12_000  # Edges per walk step: at least, and over all relations.
SPARSE_MEAN_DEGREE = (
    10  # Below this number of triples per node, counted at both endpoints, walks take five steps, not three.
)
FREQUENT_RELATION_COUNT = 4  # A graph with no more relations than this also gets the low-rank features.
# Folds: the held-out edges of predicted relations that suffice, and the most triples that all folds may hold together.
ENOUGH_HELD_OUT_EDGES, MAX_FOLD_TRIPLES = 160_000, 2_500_000
MAX_EMBEDDED_FOLDS = 3
MIN_TEMPORAL_QUERIES = 600  # If the temporal folds have fewer, the folds are random and the times are not used.
# Embeddings: the triples that one run visits, within bounds on its epochs, and those for the runs of all folds.
RUN_TRIPLES, MIN_EPOCHS, MAX_EPOCHS, TOTAL_TRIPLES = 2_500_000, 2, 20, 2_000_000
CONTEXT_TRIPLE_WEIGHT = 0.25  # How often a triple of a context relation is visited, relative to the others.
# The listwise defaults of `learning_rate` and `l2` are multiplied by these factors.
RATE_FACTOR, REGULARIZATION_FACTOR = 2.5, 0.008
# Over the relation count, this is a minimum for the second factor. Graphs with few relations hold noisy preferences
# rather than facts, and their vectors overfit sooner.
FEW_RELATIONS_FACTOR = 0.14
# For training on the full graph after the last fold: the fraction of the epochs, the multiplier of the learning rate,
# and the weight of the triples that the fold lacked.
FINAL_EPOCH_FRACTION, FINAL_RATE_FACTOR, HELD_OUT_WEIGHT = 0.25, 0.7, 2.0
# An update starts each trained row's Adagrad accumulator at this value per triple, about where a fit leaves it.
SQUARE_SUM_PER_TRIPLE = 0.2
RETRAIN_EPOCH_FRACTION, MAX_CONTEXT_TRIPLES = 0.4, 50  # The latter is per changed node, in an incremental update.
BYTES_PER_TRIPLE, THREAD_BYTES_PER_NODE, EXAMPLE_BYTES = 260, 700, 6e8  # For the memory estimate.


class RelationalMethod(EmbeddingMethod[ArcVecSettings]):
    """Fits a relational model. `proximity` is an unfitted `PathMix`, whose `budget` and `rerank` apply."""

    settings_type = ArcVecSettings
    default_proximity = "pathmix"
    keeps_vector_space = True

    def check_memory(self, graph: Graph, backend: Backend) -> None:
        assert graph.occurrences is not None or len(graph.schema.relations) == 1
        n_events = graph.n_edges if graph.occurrences is None else int(graph.occurrences.offsets[-1])
        embedding_bytes = 3 * 4 * pad_to_lanes(self.settings.n_components) * graph.n_nodes
        backend.check_memory(
            BYTES_PER_TRIPLE * n_events + embedding_bytes + min(EXAMPLE_BYTES, 2e4 * n_events),
            0,
            "training",
            f"lower {format_option('n_components')}, or merge the relations with {format_option('relation', False)}",
            THREAD_BYTES_PER_NODE * min(graph.n_nodes, 10**5),
        )

    def fit(self, graph: Graph, backend: Backend, checkpoints: Checkpointer) -> Model:
        """Fit the walks and the MLPs on folds, and then train the last fold's embeddings on the full graph."""
        with limit_blas_threads():
            fit, lanes, offsets, state, held_out, losses = self._fit_ranking(graph, backend, checkpoints)
            triples = extract_triples(graph)
            weights = np.append(
                self._weigh_triples(graph, triples), np.full(len(held_out.sources), HELD_OUT_WEIGHT - 1)
            )
            triples = EdgeEvents.concatenate([triples._replace(weights=None, times=None), held_out])
            config = self._build_config(graph, FINAL_EPOCH_FRACTION, FINAL_RATE_FACTOR)
            losses += RelationalTrainer(graph, triples, weights, config).train(state, backend, Checkpointer())
        proximity = SavedProximity.from_proximity(self.proximity)
        metadata = Metadata(self.settings, proximity, tuple(losses), relational=fit)
        source, target, relation_vectors = self._extract_vectors(graph, state, fit.walks)
        arrays = RelationalArrays(relation_vectors, lanes, offsets)
        return self.with_basis(Model(graph, source, target, metadata, relational=arrays))

    def with_basis(self, model: Model) -> Model:
        assert model.metadata.relational is not None
        if model.basis is not None or not model.metadata.relational.walks.uses_low_rank:
            return model
        with limit_blas_threads():
            return replace(model, basis=compute_low_rank_basis(project_predicted(model.graph)))

    def _fit_ranking(
        self, graph: Graph, backend: Backend, checkpoints: Checkpointer
    ) -> tuple[RelationalFit, LaneWeights, np.ndarray, RelationalState, EdgeEvents, list[float]]:
        """Return the fitted parameters, and the embeddings, held-out triples and losses of the last embedded fold."""
        assert isinstance(self.proximity, PathMix)
        seed, folds = self.settings.random_state, self._create_folds(graph, backend)
        run_triples = self._build_config(graph).epochs * len(folds[0].training.triples.sources)
        embedded_count = max(1, int(TOTAL_TRIPLES // max(run_triples, 1))) if self.proximity.rerank else 1
        embedded_count = min(embedded_count, MAX_EMBEDDED_FOLDS)
        # The walks are fitted on other folds than the MLP, which would otherwise trust their scores too much.
        lanes = fit_lanes(folds[embedded_count:] or folds, seed, backend)
        embedded = []
        for fold in reversed(
            folds[:embedded_count]
        ):  # The first fold is last, since it has the newest edges if the folds are temporal.
            training_graph = fold.training.graph if fold.training.graph.n_edges else graph
            state = RelationalState.initialize(graph, self.settings.n_components, seed)
            triples = extract_triples(training_graph)
            weights = self._weigh_triples(training_graph, triples)
            trainer = RelationalTrainer(training_graph, triples, weights, self._build_config(graph))
            losses = trainer.train(state, backend, checkpoints if fold is folds[0] else Checkpointer())
            vectors = self._convert_state(
                training_graph, state._replace(vectors=state.vectors.copy()), fold.training.config
            )
            embedded.append(fitting.EmbeddedFold(fold, vectors))
        ranker, classifier = fitting.create_prior_ranker(lanes.changed_rows.n_rows), PRIOR_MLP
        if self.proximity.rerank:
            classifier = fitting.fit_classifier(folds, embedded, seed, backend)
            del folds[embedded_count:]  # The ranker's examples need the memory.
            ranker = fitting.fit_relational_ranker(embedded, lanes, seed, backend)
        metapaths = fitting.summarize_relations(embedded[-1], lanes)
        fit = RelationalFit(folds[0].training.config, ranker.mlp, classifier, metapaths, ranker.held_out_count)
        return fit, lanes, ranker.offsets, state, folds[0].held_out, losses

    def _create_folds(self, graph: Graph, backend: Backend) -> list[RelationalFold]:
        """Return temporal folds if the times show a trend and give enough queries, and random folds otherwise."""
        assert isinstance(self.proximity, PathMix)
        counts = count_edges_by_relation(graph)
        if uses_attributes := self.proximity.rerank and has_attributes(graph.nodes):
            get_attribute_index(graph.nodes, backend)  # builds the index in parallel, and caches it
        budget = max(MIN_BUDGET, min(compute_training_budget(graph), TOTAL_BUDGET // len(counts)))
        config = WalkConfig(
            step_count=5 if 2 * counts.sum() < SPARSE_MEAN_DEGREE * graph.n_nodes else 3,
            budget=min(budget, self.proximity.budget or budget),
            frequent_relations=tuple(sorted(np.argsort(-counts, kind="stable")[:FREQUENT_RELATION_COUNT].tolist())),
            uses_attributes=uses_attributes,
            uses_low_rank=self.proximity.rerank and len(counts) <= FREQUENT_RELATION_COUNT,
        )
        predicted_count = max(1, counts[graph.schema.find_relations("predicted")].sum())
        part_count = max(MAX_FOLD_COUNT, int(predicted_count // ENOUGH_HELD_OUT_EDGES))
        fold_count = min(math.ceil(ENOUGH_HELD_OUT_EDGES * part_count / predicted_count), MAX_FOLD_COUNT)
        indices = list(range(max(1, min(fold_count, MAX_FOLD_TRIPLES // counts.sum()))))

        def create_all(config: WalkConfig) -> list[RelationalFold]:
            task = partial(create_fold, graph, config, part_count, self.settings.random_state)
            return list(backend.map_local(task, indices, fitting.PROGRESS_LABEL))

        if graph.history is not None and not has_one_time_per_source(graph) and compute_trend(graph).is_significant:
            folds = create_all(structs.replace(config, uses_time=True))
            if sum(fold.queries.weights.sum() for fold in folds) >= MIN_TEMPORAL_QUERIES:
                return folds
        return create_all(config)

    def _build_config(
        self, graph: Graph, epoch_fraction: float = 1, rate_factor: float = 1
    ) -> RelationalTrainingConfig:
        settings = self.settings
        epochs = settings.epochs or float(np.clip(RUN_TRIPLES / graph.n_edges, MIN_EPOCHS, MAX_EPOCHS))
        learning_rate = settings.learning_rate * RATE_FACTOR * rate_factor
        regularization = settings.l2 * max(REGULARIZATION_FACTOR, FEW_RELATIONS_FACTOR / max(2, len(graph.relations)))
        return RelationalTrainingConfig(
            epochs * epoch_fraction, settings.samples, learning_rate, regularization, settings.random_state
        )

    @staticmethod
    def _weigh_triples(graph: Graph, triples: EdgeEvents) -> np.ndarray:
        """Return how often to visit each of all `triples` of `graph`, from its role and the root of its weight."""
        assert triples.relations is not None
        is_context = np.array([relation.role == "context" for relation in graph.schema.relations])
        weights = np.where(is_context, CONTEXT_TRIPLE_WEIGHT, 1.0)[triples.relations]
        if triples.weights is None:
            return weights
        roots = np.sqrt(triples.weights, dtype=np.float64)
        means = np.bincount(triples.relations, roots) / np.maximum(np.bincount(triples.relations), 1)
        return weights * roots / means[triples.relations]

    @staticmethod
    def _convert_state(graph: Graph, state: RelationalState, config: WalkConfig) -> RelationalVectors:
        """Return the vectors of `state`, in which each node without edges gets its attribute neighbors' mean, or 0."""
        isolated = np.flatnonzero(graph.is_isolated(np.arange(graph.n_nodes)))
        state.vectors[isolated] = 0
        if config.uses_attributes and len(isolated):
            neighbors = get_attribute_index(graph.nodes).neighbors.take(isolated)
            neighbors = neighbors.filter_entries(~graph.is_isolated(neighbors.columns))
            neighbors = neighbors._replace(values=neighbors.values**2)
            sums = neighbors.to_scipy(graph.n_nodes) @ state.vectors[: graph.n_nodes]
            state.vectors[isolated] = sums / np.maximum(neighbors.sum_rows(), 1e-30)[:, None]
        default_relation = find_default_relation(graph.schema)
        return RelationalVectors.from_trained(state.vectors, graph.n_nodes, default_relation, graph.is_two_sided)

    def _extract_vectors(
        self, graph: Graph, state: RelationalState, config: WalkConfig
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the model's source and target matrices, without padding, and its relation vectors."""
        vectors, dim = self._convert_state(graph, state, config), self.settings.n_components
        target = np.ascontiguousarray(vectors.target[:, :dim])
        return (
            target if graph.is_two_sided else np.ascontiguousarray(vectors.source[:, :dim]),
            target,
            vectors.relations,
        )

    def refit_proximity(self, model: Model, backend: Backend) -> Model:
        """Return `model` with the walks and the MLPs fitted to its current graph, on temporary embeddings.

        The MLPs transfer to the model's embeddings, because they use only scores, cosines and norms.
        """
        assert model.relational is not None
        with limit_blas_threads():
            fit, lanes, offsets, *_ = self._fit_ranking(model.graph, backend, Checkpointer())
        arrays = model.relational._replace(lanes=lanes, mlp_offsets=offsets)
        return replace(model, metadata=structs.replace(model.metadata, relational=fit), relational=arrays)

    def train_incremental(self, model: Model, delta: GraphDelta, backend: Backend) -> Model:
        """Train the endpoints of the changed edges, on those edges and on a sample of their others."""
        graph, triples = model.graph, extract_triples(model.graph)
        is_changed = delta.is_new | (np.add(*delta.count_changes()) > 0)
        degrees = np.bincount(np.concatenate(triples[:2]), minlength=graph.n_nodes)
        rates = is_changed * MAX_CONTEXT_TRIPLES / np.maximum(degrees, 1)
        rng = create_keyed_rng(self.settings.random_state, "context triples", graph.n_edges)
        is_selected = rng.random(len(triples.sources)) < np.maximum(rates[triples.sources], rates[triples.targets])
        state = self._restore_state(model, delta)
        state.square_sums[: graph.n_nodes][~is_changed] = state.square_sums[graph.n_nodes :] = np.inf
        if is_selected.any():
            config = self._build_config(graph, 1, FINAL_RATE_FACTOR)
            trainer = RelationalTrainer(
                graph, triples.take(is_selected), self._weigh_triples(graph, triples)[is_selected], config
            )
            trainer.train(state, backend, Checkpointer())
        return self._store_state(model, state)

    def train_all(self, model: Model, delta: GraphDelta, changed_fraction: float, backend: Backend) -> Model:
        graph, state = model.graph, self._restore_state(model, delta)
        config = self._build_config(graph, min(1, RETRAIN_EPOCH_FRACTION + changed_fraction))
        triples = extract_triples(graph)
        trainer = RelationalTrainer(graph, triples, self._weigh_triples(graph, triples), config)
        trainer.train(state, backend, Checkpointer())
        return self._store_state(model, state)

    def _restore_state(self, model: Model, delta: GraphDelta) -> RelationalState:
        """Return the state to continue from. New nodes and relations start as in a fit."""
        assert model.relational is not None
        graph, saved = model.graph, model.relational.relation_vectors
        state = RelationalState.initialize(graph, self.settings.n_components, self.settings.random_state)
        # A node that was only a source of a two-sided graph has no target vector.
        from_source = multiply_complex(pad_columns(model.source), saved[-1], conjugate_right=True)
        node_vectors = np.where(model.target.any(axis=1, keepdims=True), pad_columns(model.target), from_source)
        is_trained = node_vectors.any(axis=1) & ~delta.is_new
        state.vectors[: graph.n_nodes][is_trained] = node_vectors[is_trained]
        relation_vectors, trained = state.vectors[graph.n_nodes :], multiply_complex(saved[:-1], saved[-1])
        relation_vectors[: len(trained) - 2] = trained[:-2]
        # "Any predicted relation" starts as the old default relation, whose vector is the rotation.
        had_any = len(trained) == len(relation_vectors)
        relation_vectors[-2:] = trained[-2:] if had_any else saved[-1]

        degrees = graph.outgoing.get_row_lengths() + graph.incoming.get_row_lengths()
        state.square_sums[: graph.n_nodes] = SQUARE_SUM_PER_TRIPLE * degrees * is_trained
        counts = np.append(count_edges_by_relation(graph), graph.n_edges)
        state.square_sums[graph.n_nodes :] = SQUARE_SUM_PER_TRIPLE * np.repeat(counts, 2)
        state.square_sums[graph.n_nodes + len(trained) - 2 : -2] = 0
        return state

    def _store_state(self, model: Model, state: RelationalState) -> Model:
        assert model.relational is not None
        assert model.metadata.relational is not None
        source, target, relation_vectors = self._extract_vectors(model.graph, state, model.metadata.relational.walks)
        arrays = model.relational._replace(relation_vectors=relation_vectors)
        return replace(model, source=source, target=target, relational=arrays)
