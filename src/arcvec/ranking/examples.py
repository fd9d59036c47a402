"""Conversion of folds to training examples: retrieve each source's candidates, and label the held-out edges."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arcvec.backends.cpu.kernels.mlp import TrainingExamples
from arcvec.backends.interface import Backend
from arcvec.graph.csr import Csr, convert_lengths_to_offsets
from arcvec.ranking.evaluator import PathMixEvaluator
from arcvec.ranking.features.base import CandidatePairs, FeatureExtractor, count_feature_columns, extract_features
from arcvec.ranking.folds import Fold
from arcvec.utils.chunking import split_rows
from arcvec.utils.memory import release_freed_memory

PROGRESS_LABEL = "Fitting PathMix"
# Sources per retrieval task. `fit_mix` also takes one optimizer step per batch.
SOURCES_PER_BATCH = 48
# Each of a source's n positive labels is n^−exponent: 0 would weight all edges equally, and 1 all sources equally.
LABEL_WEIGHT_EXPONENT = 0.5


class LabeledBatch(NamedTuple):
    """The candidates of sources that have a held-out edge among them. It has no reference to the walker."""

    extractors: list[FeatureExtractor]
    node_features: np.ndarray  # shape (n_nodes, n_node_features)
    pairs: CandidatePairs
    labels: np.ndarray  # float32 per pair: positive for a held-out edge, otherwise 0


def build_labeled_batches(
    fold: Fold, evaluator: PathMixEvaluator, n_sources: int, candidate_count: int, backend: Backend
) -> list[LabeledBatch]:
    """Retrieve and label `candidate_count` candidates for each of the first `n_sources` sources of `fold`.

    If `fold.candidates` is set, it replaces retrieval by the mix. Batches without a positive label are dropped.
    """

    def build_batch(sources: np.ndarray) -> LabeledBatch:
        retrieved_count = candidate_count if fold.candidates is None else 0
        pairs = evaluator.retrieve_candidates(
            evaluator.walker.create_source_batch(sources), retrieved_count, shared_candidates=fold.candidates
        )
        return _label_pairs(evaluator, pairs, fold.held_out)

    batches = backend.map_local(build_batch, split_rows(fold.sources[:n_sources], SOURCES_PER_BATCH), PROGRESS_LABEL)
    return [batch for batch in batches if len(batch.labels)]


def count_sources(batches: Sequence[LabeledBatch]) -> int:
    return sum(batch.pairs.targets.n_rows for batch in batches)


def build_examples(batches: list[LabeledBatch], backend: Backend) -> TrainingExamples:
    """Extract the features of all `batches` into one matrix.

    This empties `batches` and frees each one after use, so that the walk scores and the features are never both fully
    in memory.
    """
    release_freed_memory()
    labels = np.concatenate([batch.labels for batch in batches])
    lengths = np.concatenate([batch.pairs.targets.get_row_lengths() for batch in batches])
    features = np.empty((len(labels), count_feature_columns(batches[0].extractors)), np.float32)
    pending, row_count = dict(enumerate(batches)), 0
    batches.clear()

    def extract_batch_features(index: int) -> np.ndarray:
        batch = pending.pop(index)
        return extract_features(batch.extractors, batch.pairs)

    for chunk in backend.map_local(extract_batch_features, list(pending), PROGRESS_LABEL):
        features[row_count : row_count + len(chunk)] = chunk
        row_count += len(chunk)
    return TrainingExamples(convert_lengths_to_offsets(lengths), features, labels, np.zeros_like(labels))


def _label_pairs(evaluator: PathMixEvaluator, pairs: CandidatePairs, held_out: Csr) -> LabeledBatch:
    """Label the `pairs` that are in `held_out` as positive, and drop the sources that have no positive pair."""
    source_batch, source_indices = pairs.sources, pairs.targets.get_entry_rows()
    keys, held_out_keys = pairs.targets.to_pair_keys(), held_out.take(source_batch.rows).to_pair_keys()
    is_positive = held_out_keys.take(np.searchsorted(held_out_keys, keys), mode="clip") == keys
    positive_counts = np.bincount(source_indices[is_positive], minlength=len(source_batch.rows))
    kept_sources, is_kept = np.flatnonzero(positive_counts), positive_counts[source_indices] > 0
    source_batch = source_batch._replace(
        rows=source_batch.rows[kept_sources], links=source_batch.links.take(kept_sources)
    )
    labels = is_positive[is_kept] / positive_counts[source_indices[is_kept]] ** LABEL_WEIGHT_EXPONENT
    pairs = CandidatePairs(source_batch, pairs.targets.take(kept_sources), pairs.walk_scores.compress(is_kept, axis=0))
    return LabeledBatch(evaluator.extractors, evaluator.walker.node_extractor.values, pairs, labels.astype(np.float32))
