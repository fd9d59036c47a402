"""The fitting of a relational model's two MLPs, on folds whose embeddings were trained without the held-out edges."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from arcvec.backends.cpu.kernels.mlp import TrainingExamples
from arcvec.backends.interface import Backend
from arcvec.graph.csr import convert_lengths_to_offsets
from arcvec.graph.relations import find_result_types
from arcvec.ranking.mlp import MlpTrainingConfig, fit_conditional_mlp, fit_mlp, sum_mlps
from arcvec.ranking.parameters import Mlp
from arcvec.ranking.relational import classifier
from arcvec.ranking.relational.folds import RelationalFold
from arcvec.ranking.relational.parameters import LaneWeights, Metapath
from arcvec.ranking.relational.paths import summarize_metapaths
from arcvec.ranking.relational.scorer import LOG_MIX, LOG_PROBABILITY, RelationScorer
from arcvec.ranking.relational.vectors import RelationalVectors
from arcvec.ranking.walker import NO_FILTER
from arcvec.utils.chunking import group_indices, split_rows
from arcvec.utils.random import create_keyed_rng

PROGRESS_LABEL = "Fitting"
QUERIES_PER_TASK, QUERIES_PER_BATCH = 1024, 128
MIN_QUERIES = 200  # With fewer examples, an MLP keeps its prior weights.
# The ranker's queries: at most, and for a single directed relation. The number grows with the root of their count.
MAX_QUERIES, RELATION_QUERIES = 24_000, 10_000
WALK_CANDIDATES, VECTOR_CANDIDATES = 56, 32  # Per query.
# Each `step_count` is a maximum. An MLP takes enough steps for its epochs, but at least MIN_STEPS.
RANKER_CONFIG = MlpTrainingConfig(2, step_count=2000, weight_decay=2, learning_rate=0.01, condition_decay=40)
CLASSIFIER_CONFIG = MlpTrainingConfig(2, step_count=1500, weight_decay=5, learning_rate=0.01)
CORRECTION_CONFIG = replace(CLASSIFIER_CONFIG, weight_decay=20)
RANKER_EPOCHS, CLASSIFIER_EPOCHS, MIN_STEPS = 4, 6, 300
CLASSIFIER_BATCH_CANDIDATES = 512  # A batch has at least this many candidates.
PRIOR_MLP = Mlp([LOG_MIX, LOG_PROBABILITY], [1.0, 0.3])
CLASSIFIER_PAIRS, CLASSIFIER_CANDIDATES = 100_000, 200_000  # The maximum numbers of pairs, and of their relations.
MAX_PAIR_RELATIONS = 16  # A pair's candidates are its relation, and a uniform sample of the others.
METAPATH_SAMPLES, MIN_METAPATH_SAMPLES, MAX_METAPATH_SAMPLES = 600, 6, 50  # In total, and for one relation.
MAX_SUMMARIZED_RELATIONS = 1000


class EmbeddedFold(NamedTuple):
    fold: RelationalFold
    vectors: RelationalVectors  # trained on the fold's graph


class RankerFit(NamedTuple):
    mlp: Mlp
    offsets: np.ndarray  # See `RelationalArrays.mlp_offsets`.
    held_out_count: int


def fit_relational_ranker(folds: list[EmbeddedFold], lanes: LaneWeights, seed: int, backend: Backend) -> RankerFit:
    """Fit the MLP that scores candidates, with linear weights and biases for each directed query relation."""
    n_directed, tasks = lanes.changed_rows.n_rows, []
    total_weight = sum(embedded.fold.queries.weights.sum() for embedded in folds)
    max_queries = min(MAX_QUERIES, RELATION_QUERIES * len(np.unique(folds[0].fold.queries.relations)) ** 0.5)
    for fold_index, embedded in enumerate(folds):
        queries, rng = embedded.fold.queries, create_keyed_rng(seed, "ranker queries", fold_index)
        rates = queries.weights * min(max_queries / max(total_weight, 1), 1 / max(queries.weights.max(initial=0), 1e-9))
        sampled = np.flatnonzero(rng.random(len(rates)) < rates)
        for indices in group_indices(queries.relations[sampled]):
            tasks += [(embedded, chunk) for chunk in split_rows(sampled[indices], QUERIES_PER_TASK)]
    chunks = list(backend.map_local(partial(_build_ranker_examples, lanes), tasks, PROGRESS_LABEL))
    if sum(len(chunk.conditions) for chunk in chunks) < MIN_QUERIES:
        return create_prior_ranker(n_directed)
    names = RelationScorer(folds[0].fold.training, lanes, folds[0].vectors, 0).feature_names
    examples = _concatenate_examples(chunks)
    config = _scale_steps(RANKER_CONFIG, RANKER_EPOCHS * len(examples.conditions))
    mlp, offsets = fit_conditional_mlp(examples, names, PRIOR_MLP, config, seed, backend)
    offsets = np.pad(offsets, [(0, n_directed - len(offsets)), (0, 0)])
    # The fitted MLP comes first, so that the features keep the order of the offsets.
    return RankerFit(sum_mlps(mlp, PRIOR_MLP), offsets, int(np.count_nonzero(examples.labels)))


def _scale_steps(config: MlpTrainingConfig, visit_count: int) -> MlpTrainingConfig:
    """Return `config` with the steps that it takes to visit `visit_count` examples, within their bounds."""
    return replace(config, step_count=int(np.clip(visit_count // config.batch_size, MIN_STEPS, config.step_count)))


def create_prior_ranker(directed_relation_count: int) -> RankerFit:
    return RankerFit(PRIOR_MLP, np.zeros((directed_relation_count, 0), np.float32), 0)


def _build_ranker_examples(lanes: LaneWeights, task: tuple[EmbeddedFold, np.ndarray]) -> TrainingExamples:
    """Return the candidates of the queries at the task's indices that have a held-out result among them."""
    (fold, vectors), indices = task
    relation, graph = int(fold.queries.relations[indices[0]]), fold.training.graph
    scorer = RelationScorer(fold.training, lanes, vectors, relation)
    allowed = NO_FILTER.allowed
    if len(graph.schema.node_types) > 1:
        allowed = np.isin(graph.nodes.types, find_result_types(graph.schema, relation // 2, bool(relation % 2)))
    chunks = []
    for chunk in split_rows(indices, QUERIES_PER_BATCH):
        batch, held_out = scorer.create_batch(fold.queries.rows[chunk]), fold.queries.held_out.take(chunk)
        candidate_filter = NO_FILTER._replace(excluded=batch.sources.known, allowed=allowed)
        pairs = scorer.walk(
            batch, WALK_CANDIDATES, candidate_filter, scorer.propose_candidates(batch, VECTOR_CANDIDATES, allowed)
        )
        sources = pairs.targets.get_entry_rows()
        labels = held_out.contains(sources, pairs.targets.columns).astype(np.float32)
        counts = np.bincount(sources, labels, len(chunk))
        is_kept = counts[sources] > 0
        pairs = pairs._replace(targets=pairs.targets.filter_entries(is_kept), walk_scores=pairs.walk_scores[is_kept])
        # A query with n results has the total weight √n, as for the walks.
        labels = (labels[is_kept] / counts[sources[is_kept]] ** 0.5).astype(np.float32)
        offsets = convert_lengths_to_offsets(pairs.targets.get_row_lengths()[counts > 0])
        conditions = np.full(len(offsets) - 1, relation, np.int32)
        chunks.append(TrainingExamples(offsets, scorer.extract_features(batch, pairs), labels, labels, conditions))
    return _concatenate_examples(chunks)


def _concatenate_examples(chunks: list[TrainingExamples]) -> TrainingExamples:
    """Return the examples of all `chunks`. This empties the list as it copies, to halve the peak memory."""
    offsets = convert_lengths_to_offsets(np.concatenate([np.diff(chunk.offsets) for chunk in chunks]))
    labels, conditions = (
        np.concatenate([getattr(chunk, name) for chunk in chunks]) for name in ("labels", "conditions")
    )
    features, end = np.empty((len(labels), chunks[0].features.shape[1]), np.float32), len(labels)
    while chunks:
        chunk_features = chunks.pop().features
        features[end - len(chunk_features) : end] = chunk_features
        end -= len(chunk_features)
    return TrainingExamples(offsets, features, labels, np.zeros_like(labels), conditions)


def fit_classifier(folds: list[RelationalFold], embedded: list[EmbeddedFold], seed: int, backend: Backend) -> Mlp:
    """Fit the MLP that scores the relations of a pair: on all `folds`, and then a correction with the vectors."""
    base = _fit_classifier_stage(
        [(fold, None) for fold in folds], classifier.PRIOR_MLP, CLASSIFIER_CONFIG, seed, backend
    )
    return _fit_classifier_stage(embedded, base, CORRECTION_CONFIG, seed + 1, backend)


def _fit_classifier_stage(
    folds: Sequence[tuple[RelationalFold, RelationalVectors | None]],
    base: Mlp,
    config: MlpTrainingConfig,
    seed: int,
    backend: Backend,
) -> Mlp:
    """Return `base` plus a correction that is fitted on a uniform sample of the held-out triples."""
    relation_count = folds[0][0].training.relation_count
    width = min(relation_count, MAX_PAIR_RELATIONS)
    total_count = sum(len(fold.held_out.sources) for fold, _ in folds)
    if relation_count == 1 or total_count < MIN_QUERIES:
        return base
    rate, rng = (
        min(CLASSIFIER_PAIRS, CLASSIFIER_CANDIDATES // width) / total_count,
        create_keyed_rng(seed, "classifier"),
    )
    tasks = []
    for fold, vectors in folds:
        extractor = classifier.PairClassifier(fold.training, vectors)
        triples = fold.held_out.take(rng.random(len(fold.held_out.sources)) < rate)
        assert triples.relations is not None
        # One shift from each of `width - 1` strata of the other relations. The true relation is first.
        bounds = 1 + np.arange(width) * (relation_count - 1) // (width - 1)
        shifts = np.pad(rng.integers(bounds[:-1], bounds[1:], (len(triples.sources), width - 1)), [(0, 0), (1, 0)])
        candidates = ((triples.relations[:, None] + shifts) % relation_count).astype(np.int32)
        for chunk in extractor.split_pairs(len(candidates)):
            tasks.append((extractor, triples.sources[chunk], triples.targets[chunk], candidates[chunk]))
    chunks = backend.map_local(lambda task: task[0].extract_features(*task[1:]), tasks, PROGRESS_LABEL)
    features = np.concatenate(list(chunks))
    labels = (np.arange(len(features)) % width == 0).astype(np.float32)
    examples = TrainingExamples(np.arange(0, len(features) + 1, width), features, labels, np.zeros_like(labels))
    config = replace(config, batch_size=max(config.batch_size, CLASSIFIER_BATCH_CANDIDATES // width))
    config = _scale_steps(config, CLASSIFIER_EPOCHS * len(features) // width)
    mlp = fit_mlp(examples, extractor.feature_names, base, config, seed, backend)
    return sum_mlps(mlp, base)


def summarize_relations(embedded: EmbeddedFold, lanes: LaneWeights) -> tuple[tuple[Metapath, ...], ...]:
    """Return each relation's strongest metapaths to its held-out targets. Those with the fewest queries have none."""
    (fold, vectors), relation_count = embedded, embedded.fold.training.relation_count
    counts = np.bincount(fold.queries.relations, minlength=2 * relation_count)[: 2 * relation_count : 2]
    relations = np.argsort(-counts, kind="stable")[: min(MAX_SUMMARIZED_RELATIONS, np.count_nonzero(counts))]
    sample_count = int(np.clip(METAPATH_SAMPLES // relation_count, MIN_METAPATH_SAMPLES, MAX_METAPATH_SAMPLES))
    summaries = {
        relation: summarize_metapaths(RelationScorer(fold.training, lanes, vectors, 2 * relation), fold, sample_count)
        for relation in relations.tolist()
    }
    return tuple(summaries.get(relation, ()) for relation in range(relation_count))
