"""Internal stages of the default method, for the benchmarks that measure one stage in isolation."""

import numpy as np

from arcvec.backends.interface import RmsPropParameters, TrainingBatch
from arcvec.embedding import Embedding
from arcvec.methods.registry import create_method
from arcvec.model.model import Model
from arcvec.proximity.base import ProximityContext, compute_training_budget
from arcvec.training.listwise import TrainingConfig
from arcvec.training.sampling import NegativeSampler, sample_initial_rows, select_batch_sources

DIM = SAMPLE_COUNT = 128
RMSPROP_PARAMETERS = RmsPropParameters(1e-3, 0.9, 1, 1)


def strip_ranker(embedding, offset=True):
    """Return an embedding that scores by dot product only. If `offset` is false, drop the offset column too."""
    columns = slice(None) if offset else embedding.model.trained_columns
    return Embedding(Model.from_vectors(embedding.graph, embedding.source[:, columns], embedding.target[:, columns]))


def get_all_rows(graph):
    return np.arange(graph.n_nodes, dtype=np.int32)


def create_evaluator_and_lists(graph, backend):
    """Fit PathMix on `graph`, and return its evaluator and the `ListBuilder` of the training lists."""
    method = create_method("arcvec").fit_proximity(graph, backend)
    evaluator = method.proximity.create_evaluator(
        graph, ProximityContext(backend, None, compute_training_budget(graph))
    )
    return evaluator, method.create_lists(graph, evaluator, get_all_rows(graph))


def initialize_embeddings(trainer, graph):
    """Write one random (n_nodes, DIM) matrix to the trainer's source and target embeddings, and return it."""
    initial_rows = sample_initial_rows(0, slice(0, graph.n_nodes), DIM)
    for name in "source", "target":
        trainer.write(name, 0, initial_rows)
    return initial_rows


def build_first_batch(trainer, graph, n_batches=TrainingConfig.batches_per_epoch):
    """Return the first `TrainingBatch` of an epoch that has `n_batches` batches."""
    sources = select_batch_sources(0, get_all_rows(graph), 0, 0, n_batches)
    sampled = NegativeSampler(trainer.get_target_weights(), SAMPLE_COUNT, 0).sample_batch(sources, 0, 0)
    return TrainingBatch(sampled, np.array([RMSPROP_PARAMETERS] * 2, np.float32))
