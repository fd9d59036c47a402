"""The epoch loop of listwise training, shared by all listwise methods and all backends.

It fits embeddings to the lists from `ranked_lists`, using batches from `sampling` and a backend's `TrainerState`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from arcvec.backends.constants import N_MOMENTS, dequantize_rows, pad_to_lanes
from arcvec.backends.interface import (
    Backend,
    ListBuilder,
    RmsPropParameters,
    TrainerState,
    TrainingBatch,
    get_state_shapes,
)
from arcvec.backends.recovery import iter_attempts
from arcvec.errors import ArcvecError, format_option
from arcvec.graph.domain import Domain
from arcvec.training.checkpoints import Checkpointer, CheckpointState
from arcvec.training.sampling import NegativeSampler, sample_initial_rows, select_batch_sources
from arcvec.utils.chunking import split_range
from arcvec.utils.progress import log

ROWS_PER_CHUNK = 1 << 14  # The number of rows that are initialized or written at a time.
# The conditions for training in int16. See `TrainingConfig.should_quantize`.
MIN_QUANTIZED_NODES, MIN_QUANTIZED_DIM, MIN_QUANTIZED_L2 = 100_000, 15, 1
MIN_QUANTIZED_RATE, MAX_QUANTIZED_RATE = 0.03, 0.3
SOURCE_DECAY, TARGET_DECAY = 0.3, 0.9  # The decay of RMSprop's mean square per update of a row.
# The targets' learning rate relative to the sources'. It is lower because a target is updated in most batches of an
# epoch, and a source in only one.
TARGET_RATE_FACTOR = 0.4


@dataclass(frozen=True)
class TrainingConfig:
    """The hyperparameters of one listwise training run."""

    dim: int
    epochs: int
    n_samples: int | None  # Negative samples per block of sources. None uses every node, so the loss is exact.
    learning_rate: float
    l2: float
    seed: int
    batches_per_epoch: int = 24

    def should_quantize(self, n_nodes: int) -> bool:
        """Return whether to store the embeddings as int16, which halves the memory of a large graph.

        With a low `learning_rate`, steps would round to zero. With a high one, a small `dim` or a weak `l2`, values
        would overflow.
        """
        fits_int16 = (
            self.dim >= MIN_QUANTIZED_DIM
            and self.l2 >= MIN_QUANTIZED_L2
            and MIN_QUANTIZED_RATE <= self.learning_rate <= MAX_QUANTIZED_RATE
        )
        return fits_int16 and n_nodes > MIN_QUANTIZED_NODES


class WarmStart(NamedTuple):
    """Padded embedding matrices to continue training from.

    If `trainable_rows` is specified as (source rows, target rows), all other rows are frozen.
    """

    source: np.ndarray
    target: np.ndarray
    trainable_rows: tuple[np.ndarray, np.ndarray] | None = None


class TrainingResult(NamedTuple):
    """The trained embeddings, including their padding columns. With a shared matrix, `source` is `target`."""

    source: np.ndarray
    target: np.ndarray
    log_partitions: np.ndarray  # Shape (n_nodes,). See `log_partitions` in `TrainerState`.
    losses: list[float]  # For each epoch, the mean loss per source, without the L2 term.


def train_listwise(
    list_builder: ListBuilder,
    config: TrainingConfig,
    backend: Backend,
    checkpointer: Checkpointer,
    warm_start: WarmStart | None = None,
    domain: Domain | None = None,
) -> TrainingResult:
    """Train embeddings on the lists of `list_builder`. If a cluster worker is lost, retry from the last checkpoint.

    If `domain` is two-sided, sources and targets share one matrix. Only its sources may then have lists, and only its
    targets may be on them.
    """
    for attempt in iter_attempts():
        with attempt:
            result = _train_once(list_builder, config, backend, checkpointer, warm_start, domain)
            break
    return result


def _train_once(
    list_builder: ListBuilder,
    config: TrainingConfig,
    backend: Backend,
    checkpointer: Checkpointer,
    warm_start: WarmStart | None,
    domain: Domain | None,
) -> TrainingResult:
    """Initialize the state from a checkpoint, from `warm_start` or randomly, and run the remaining epochs."""
    n_nodes, sources, losses = list_builder.n_nodes, list_builder.sources, []
    target_rows = domain.target_rows if domain is not None and domain.is_two_sided else None
    shared = target_rows is not None
    if warm_start is None:
        trainer = backend.create_trainer(
            list_builder, pad_to_lanes(config.dim), shared, config.should_quantize(n_nodes)
        )
    elif warm_start.trainable_rows is None:
        trainer = backend.create_warm_start_trainer(
            list_builder, warm_start.source, warm_start.target, config.should_quantize(n_nodes)
        )
    else:
        trainer = backend.create_in_place_trainer(list_builder, warm_start.source, warm_start.target)
    names = [name for name in get_state_shapes(n_nodes, 0) if not (shared and name.startswith("target"))]
    if (saved := checkpointer.load_latest(list[float])) is not None:
        losses = saved.progress
        log.info("resuming after epoch %d of %d", len(losses), config.epochs)
        _write_state_arrays(trainer, {name: saved.arrays[name] for name in names})
        del saved
    elif warm_start is None:
        chunks = split_range(n_nodes, ROWS_PER_CHUNK)
        initial_rows = backend.map_local(partial(sample_initial_rows, config.seed, dim=config.dim), chunks, "Starting")
        for chunk, rows in zip(chunks, initial_rows, strict=True):
            trainer.write("source", chunk.start, rows)
            if not shared:
                trainer.write("target", chunk.start, rows)
    elif warm_start.trainable_rows is not None:
        _freeze_rows(trainer, n_nodes, *warm_start.trainable_rows, shared)

    def get_checkpoint_state() -> CheckpointState[list[float]]:
        return CheckpointState(losses, {name: trainer.read(name) for name in names})

    sampler = NegativeSampler(
        _compute_sampling_weights(trainer, warm_start), config.n_samples, config.seed, target_rows
    )
    n_batches = min(config.batches_per_epoch, len(sources))
    steps = list(range(len(losses) * n_batches, config.epochs * n_batches))
    batches = backend.map_local(partial(_build_batch, config, sources, sampler, n_batches), steps, "Training")
    for epoch in range(len(losses), config.epochs):
        for batch in islice(batches, n_batches):
            trainer.step(batch)
        losses.append(float(trainer.pop_loss()) / len(sources))
        if not np.isfinite(losses[-1]):
            raise ArcvecError(
                f"the loss became {losses[-1]} in epoch {epoch + 1}: lower {format_option('learning_rate')}"
            )
        log.debug("epoch %d: loss %.4f", epoch + 1, losses[-1])
        if epoch + 1 < config.epochs:
            checkpointer.save_if_due(get_checkpoint_state)
    log_partitions, *vectors = trainer.finish(
        ["log_partitions", "source"] if shared else ["log_partitions", "source", "target"]
    )
    return TrainingResult(vectors[0], vectors[-1], log_partitions[:, 0], losses)


def _compute_sampling_weights(trainer: TrainerState, warm_start: WarmStart | None) -> np.ndarray:
    """Return each node's weight for negative sampling, which is its total weight in the lists.

    If only targets are trainable, they get extra weight. Otherwise the scores of a target that is no longer on any
    list could not decrease.
    """
    weights = trainer.get_target_weights()
    if warm_start is not None and warm_start.trainable_rows is not None:
        trainable_sources, trainable_targets = warm_start.trainable_rows
        if not len(trainable_sources):
            weights[trainable_targets] += weights.sum() / len(trainable_targets)
    return weights


def _build_batch(
    config: TrainingConfig, sources: np.ndarray, sampler: NegativeSampler, n_batches: int, step: int
) -> TrainingBatch:
    """Return the batch for `step`, counted over all epochs. The learning rate decays linearly to 0."""
    epoch, batch_index = divmod(step, n_batches)
    learning_rate = config.learning_rate * (1 - step / (config.epochs * n_batches))
    source_parameters = RmsPropParameters(learning_rate, SOURCE_DECAY, config.l2, epoch + 1)
    target_parameters = RmsPropParameters(
        TARGET_RATE_FACTOR * learning_rate, TARGET_DECAY, config.l2, (step + 1) / n_batches
    )
    batch_sources = select_batch_sources(config.seed, sources, epoch, batch_index, n_batches)
    return TrainingBatch(
        sampler.sample_batch(batch_sources, epoch, batch_index),
        np.array([source_parameters, target_parameters], np.float32),
    )


def _write_state_arrays(trainer: TrainerState, arrays: Mapping[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        for chunk in split_range(len(array), ROWS_PER_CHUNK):
            trainer.write(name, chunk.start, dequantize_rows(array[chunk]))


def _freeze_rows(
    trainer: TrainerState, n_nodes: int, trainable_sources: np.ndarray, trainable_targets: np.ndarray, shared: bool
) -> None:
    """Freeze all rows but the trainable ones by setting their mean square, which RMSprop divides by, to infinity."""
    trainable_rows = {"source_moments": trainable_sources, "target_moments": trainable_targets}
    if shared:
        trainable_rows = {"source_moments": np.concatenate([trainable_sources, trainable_targets])}
    for name, rows in trainable_rows.items():
        moments = np.zeros((n_nodes, N_MOMENTS), np.float32)
        moments[:, 0] = np.inf
        moments[rows, 0] = 0
        _write_state_arrays(trainer, {name: moments})
