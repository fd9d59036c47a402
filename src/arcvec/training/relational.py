"""The training of node and relation embeddings for a graph with several relations.

A vector is read as complex numbers, each a pair of adjacent columns. With one vector e per node and w per relation, a
triple scores Re Σ e[source] · w[relation] · conj(e[target]), as in ComplEx (Trouillon et al., ICML 2016). The loss is a
sampled softmax for each of the three positions (Chen et al., AKBC 2021), plus the cubed moduli. The softmax over
sources has a vector of its own for each relation (both from Lacroix et al., ICML 2018).
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from arcvec.backends.constants import MASKED_LOG_WEIGHT, pad_to_lanes
from arcvec.backends.cpu.kernels import relation_embeddings as kernels
from arcvec.backends.interface import Backend
from arcvec.errors import ArcvecError, format_option
from arcvec.graph.csr import convert_lengths_to_offsets, encode_pair_keys
from arcvec.graph.events import EdgeEvents
from arcvec.graph.graph import Graph
from arcvec.graph.relations import find_default_relation
from arcvec.training.checkpoints import Checkpointer, CheckpointState
from arcvec.utils.memory import allocate_aligned
from arcvec.utils.progress import progress_listener, report_progress
from arcvec.utils.random import create_keyed_rng
from arcvec.utils.threads import ThreadLocalFactory, limit_blas_threads

BLOCK_SIZE = 256  # Triples that share their negative samples, and form one task.
MAX_BLOCKS_PER_STEP, MIN_STEPS_PER_EPOCH = 16, 16
INITIAL_STD = 0.05
DEGREE_EXPONENT = 0.3  # A node is sampled in proportion to (its degree + 1) to this power.
MAX_RELATION_SAMPLES = 64
ANY_FRACTION = 0.1  # Of the predicted relations' triples: those that train "any predicted relation" instead.


@dataclass(frozen=True)
class RelationalTrainingConfig:
    """The hyperparameters of one run."""

    epochs: float
    n_samples: int | None  # Negative samples per block and direction, half of which are answers. None uses every node.
    learning_rate: float
    regularization: float  # The weight of the cubed moduli, per triple.
    seed: int


class RelationalState(NamedTuple):
    """The embeddings, zero-padded to a multiple of the SIMD width, and Adagrad's sum of squares for each row."""

    vectors: np.ndarray  # One row per node, and then one per directed relation, as `graph/relations.py` numbers them.
    square_sums: np.ndarray  # Infinite for a row that is frozen.

    @classmethod
    def initialize(cls, graph: Graph, dim: int, seed: int) -> "RelationalState":
        """Return random vectors. An odd `dim` leaves the last column zero."""
        n_rows = graph.n_nodes + 2 * (len(graph.schema.relations) + 1)
        vectors = allocate_aligned(n_rows, pad_to_lanes(dim))
        create_keyed_rng(seed, "relational").standard_normal(dtype=np.float32, out=vectors)
        vectors *= INITIAL_STD
        vectors[:, dim - dim % 2 :] = 0
        vectors[graph.n_nodes :, : dim - dim % 2 : 2] += 1  # Each relation starts near the identity.
        _constrain_default_row(vectors, graph)
        return cls(vectors, np.zeros(n_rows, np.float32))


def _constrain_default_row(vectors: np.ndarray, graph: Graph) -> None:
    """Make the default relation a rotation, so that it can be folded into the source vectors and recovered from them.

    In a two-sided graph it is the identity, so that both sides share one matrix.
    """
    row = vectors[graph.n_nodes + 2 * find_default_relation(graph.schema)].view(np.complex64)
    moduli = np.abs(row)
    row[:] = moduli > 0 if graph.is_two_sided else row / np.maximum(moduli, 1e-30)


class _Sampler:
    """Samples `n_samples` of `rows` in proportion to `weights`, or takes all of them if that is None or not fewer.

    A sample is complemented by up to `n_answers` of the block's own answers, each of which represents only itself. They
    have the block's relations, so they are the likeliest wrong answers, which a sample of all nodes would rarely find.
    """

    def __init__(self, rows: np.ndarray, weights: np.ndarray, n_samples: int | None, n_answers: int = 0) -> None:
        self._rows, self._n_samples = rows, min(n_samples or len(rows), len(rows))
        expected_counts = weights * (self._n_samples / weights.sum())
        self._bounds, self._log_weights = np.cumsum(expected_counts), -np.log(expected_counts)
        self._n_answers = 0 if self._n_samples == len(rows) else n_answers
        self.padded_count = pad_to_lanes(self._n_samples + self._n_answers)

    def write_samples(
        self, rng: np.random.Generator, answers: np.ndarray, rows: np.ndarray, log_weights: np.ndarray
    ) -> None:
        """Fill `rows`, and `log_weights` with the log of the number of rows that each sample represents."""
        count = self._n_samples
        rows[count:], log_weights[count:] = self._rows[0], MASKED_LOG_WEIGHT
        if count == len(self._rows):
            rows[:count], log_weights[:count] = self._rows, 0
        else:
            indices = np.searchsorted(self._bounds[:-1], np.arange(count) + rng.random(count))
            rows[:count], log_weights[:count] = self._rows[indices], self._log_weights[indices]
            answers = np.unique(rng.permutation(answers)[: self._n_answers])
            if len(answers):
                is_answer = answers.take(np.searchsorted(answers, rows[:count]), mode="clip") == rows[:count]
                log_weights[:count][is_answer] = MASKED_LOG_WEIGHT
                rows[count : count + len(answers)], log_weights[count : count + len(answers)] = answers, 0


class RelationalTrainer:
    """Trains a `RelationalState` in place on `triples` of `graph`. The result does not depend on the thread count.

    Each triple is drawn in proportion to its element of `triple_weights`.
    """

    def __init__(
        self, graph: Graph, triples: EdgeEvents, triple_weights: np.ndarray, config: RelationalTrainingConfig
    ) -> None:
        assert triples.relations is not None
        self._graph, self._config, n_nodes = graph, config, graph.n_nodes
        relation_rows = n_nodes + 2 * triples.relations.astype(np.int32)
        self._rows = np.stack([triples.sources, relation_rows, triples.targets, relation_rows + 1])
        self._bounds = np.cumsum(triple_weights * (len(triple_weights) / triple_weights.sum()), dtype=np.float64)
        self._any_row = n_nodes + 2 * len(graph.schema.relations)
        self._can_be_any = np.zeros(len(graph.schema.relations), bool)
        if n_nodes + 2 * find_default_relation(graph.schema) == self._any_row:
            self._can_be_any[graph.schema.find_relations("predicted")] = True
        source_sampler, target_sampler = (
            _Sampler(
                rows,
                (adjacency.get_row_lengths()[rows] + 1.0) ** DEGREE_EXPONENT,
                config.n_samples and math.ceil(config.n_samples / 2),
                (config.n_samples or 0) // 2,
            )
            for rows, adjacency in (
                (graph.domain.source_rows, graph.outgoing),
                (graph.domain.target_rows, graph.incoming),
            )
        )
        relation_rows = np.arange(n_nodes, self._any_row, 2, dtype=np.int32)
        relation_sampler = _Sampler(relation_rows, np.ones(len(relation_rows)), MAX_RELATION_SAMPLES)
        self._samplers = source_sampler, relation_sampler, target_sampler

    def train(self, state: RelationalState, backend: Backend, checkpointer: Checkpointer) -> list[float]:
        """Run the epochs, from the last checkpoint if there is one, and return each epoch's mean loss per triple."""
        config, n_triples, losses = self._config, self._rows.shape[1], []
        if (saved := checkpointer.load_latest(list[float])) is not None:
            losses = saved.progress
            state.vectors[:], state.square_sums[:] = (saved.arrays[name] for name in state._fields)
            del saved
        n_epochs = math.ceil(config.epochs)
        epoch_size = math.ceil(n_triples * config.epochs / n_epochs)
        n_steps = max(
            math.ceil(epoch_size / (BLOCK_SIZE * MAX_BLOCKS_PER_STEP)), min(MIN_STEPS_PER_EPOCH, epoch_size // 256), 1
        )
        width, sample_counts = state.vectors.shape[1], [sampler.padded_count for sampler in self._samplers]
        self._workspace = ThreadLocalFactory(kernels.BlockWorkspace.allocate, BLOCK_SIZE, sample_counts, width)
        self._gradients = allocate_aligned(MAX_BLOCKS_PER_STEP, 4 * BLOCK_SIZE + sum(sample_counts), width)
        with limit_blas_threads():
            for epoch in range(len(losses), n_epochs):
                report_progress("Training", epoch, n_epochs)
                loss = 0.0
                for index, batch in enumerate(np.array_split(self._sample_epoch(epoch, epoch_size), n_steps)):
                    step = epoch * n_steps + index
                    loss += self._take_step(state, batch, step, 1 - step / (n_epochs * n_steps), backend)
                if not np.isfinite(loss):
                    raise ArcvecError(
                        f"the loss became {loss} in epoch {epoch + 1}: lower {format_option('learning_rate')}"
                    )
                losses.append(loss / epoch_size)
                if epoch + 1 < n_epochs:
                    checkpointer.save_if_due(lambda: CheckpointState(losses, state._asdict()))
        report_progress("Training", n_epochs, n_epochs)
        return losses

    def _sample_epoch(self, epoch: int, size: int) -> np.ndarray:
        """Return `size` triple indices in random order. Stratified sampling covers the triples evenly."""
        rng = create_keyed_rng(self._config.seed, "triples", epoch)
        points = (np.arange(size) + rng.random()) * (len(self._bounds) / size)
        return rng.permutation(np.searchsorted(self._bounds[:-1], points))

    def _take_step(
        self, state: RelationalState, batch: np.ndarray, step: int, rate_factor: float, backend: Backend
    ) -> float:
        batch = batch[np.argsort(self._rows[kernels.RELATION, batch], kind="stable")]
        blocks = list(enumerate(np.array_split(batch, math.ceil(len(batch) / BLOCK_SIZE))))
        task = partial(self._compute_gradient, state.vectors, step)
        token = progress_listener.set(None)  # A step is too short to report its blocks.
        try:
            results = list(backend.map_local(task, blocks, "") if len(blocks) > 1 else map(task, blocks))
        finally:
            progress_listener.reset(token)
        keys, losses = zip(*results, strict=True)
        sorted_keys, gradients = np.sort(np.concatenate(keys)), self._gradients.reshape(-1, state.vectors.shape[1])
        kernels.apply_row_adagrad(*state, sorted_keys, gradients, self._config.learning_rate * rate_factor)
        _constrain_default_row(state.vectors, self._graph)
        return sum(losses)

    def _compute_gradient(
        self, vectors: np.ndarray, step: int, indexed_triples: tuple[int, np.ndarray]
    ) -> tuple[np.ndarray, float]:
        """Write one block's gradients, and return their keys for `apply_row_adagrad`, and the loss."""
        block_index, triples = indexed_triples
        rng, triple_rows = create_keyed_rng(self._config.seed, "negatives", step, block_index), self._rows[:, triples]
        is_any = self._can_be_any[(triple_rows[kernels.RELATION] - self._graph.n_nodes) // 2]
        is_any &= rng.random(len(triples)) < ANY_FRACTION
        triple_rows[kernels.RELATION, is_any], triple_rows[kernels.INVERSE, is_any] = self._any_row, self._any_row + 1
        loss_weights = np.ones((len(self._samplers), len(triples)), np.float32)
        loss_weights[kernels.RELATION] = ~is_any

        offsets = convert_lengths_to_offsets(np.array([sampler.padded_count for sampler in self._samplers]))
        offsets += triple_rows.size
        rows, log_weights = np.empty(offsets[-1], np.int32), np.empty(offsets[-1], np.float32)
        rows[: triple_rows.size] = triple_rows.ravel()
        for sampler, answers, start, end in zip(self._samplers, triple_rows, offsets[:-1], offsets[1:], strict=False):
            sampler.write_samples(rng, answers, rows[start:end], log_weights[start:end])
        block, gradients = kernels.TripleBlock(rows, offsets, log_weights, loss_weights), self._gradients[block_index]
        loss = kernels.compute_block_gradient(vectors, block, self._config.regularization, self._workspace(), gradients)
        return encode_pair_keys(rows, block_index * len(gradients) + np.arange(len(rows))), loss
