"""One Ray worker's shard of the listwise training state.

Worker i stores the rows from `bounds[i]` to `bounds[i + 1]`. It is the *owner* of those source rows and the *holder*
of those target rows.

An operation that communicates with other workers is a generator, which `RayWorker` drives. In each round it yields one
message per worker and receives one from each.
"""

from collections.abc import Generator
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from arcvec.backends.constants import LANES, MASKED_LOG_WEIGHT, SampledBatch, pad_to_lanes
from arcvec.backends.cpu.backend import CpuBackend
from arcvec.backends.cpu.kernels.listwise_loss import LOSS_BUFFER_ROWS
from arcvec.backends.cpu.trainer import CpuTrainerState
from arcvec.backends.interface import ListBuilder, TrainingBatch
from arcvec.backends.ray import sharded_kernels
from arcvec.graph.csr import Csr, RankedLists, convert_lengths_to_offsets
from arcvec.utils.memory import allocate_aligned
from arcvec.utils.threads import ThreadLocalFactory, ThreadPool

MessageExchange = Generator[list[Any], list[Any], Any]
SOURCES_PER_TASK = 1 << 14  # The maximum number of sources in one thread pool task.


def build_shard(
    list_builder: ListBuilder, bounds: np.ndarray, index: int, width: int, shared: bool, cpu_backend: CpuBackend
) -> MessageExchange:
    """Build the lists of worker `index`, send each entry to its target's holder, and return the `TrainerShard`."""
    owned = cpu_backend.build_lists(list_builder, slice(bounds[index], bounds[index + 1]))
    del list_builder  # It references the whole graph.
    n_workers = len(bounds) - 1
    holders = np.repeat(np.arange(n_workers, dtype=np.uint16), np.diff(bounds))[owned.targets]
    entries = Csr(owned.offsets, owned.targets, owned.weights)
    held_entries = Csr.stack((yield [entries.filter_entries(holders == holder) for holder in range(n_workers)]))
    lists = RankedLists(
        held_entries.offsets, held_entries.columns - np.int32(bounds[index]), held_entries.values, owned.n_tied
    )
    return TrainerShard(lists, owned._replace(targets=holders), bounds, index, width, shared, cpu_backend.pool)


class TrainerShard(CpuTrainerState):
    """The training state of one worker's rows.

    `held` has a list for every source in the graph, restricted to this worker's targets, as local row indices.
    `owned` has the full lists of this worker's sources, with each target replaced by the index of its holder.
    """

    def __init__(
        self,
        held: RankedLists,
        owned: RankedLists,
        bounds: np.ndarray,
        index: int,
        width: int,
        shared: bool,
        pool: ThreadPool,
    ) -> None:
        super().__init__(held, int(bounds[index + 1] - bounds[index]), width, pool, shared)
        self._owned_lists, self._bounds, self._index = owned, bounds, index
        max_list_length = int(np.diff(owned.offsets).max())
        self._loss_buffer = ThreadLocalFactory(allocate_aligned, LOSS_BUFFER_ROWS + 1, max_list_length + LANES)
        self._weight_totals = super().get_target_weights()
        self._lists = held._replace(weights=held.weights[:0].copy())  # Only owners need weights from now on.
        self._n_samples = LANES

    def get_target_weights(self) -> np.ndarray:
        return self._weight_totals

    def read_rows(self, name: str, start: int, count: int) -> np.ndarray:
        return self.read(name)[start : start + count]

    def get_state_bytes(self) -> int:
        arrays = (*self._state, *self._lists, *self._owned_lists, self._list_lengths)
        return sum({id(array): array.nbytes for array in arrays}.values())  # Shared arrays count once.

    def exchange_step(self, batch: TrainingBatch) -> MessageExchange:
        """Run one training step together with the other workers, in four rounds of messages."""
        sampled = self._select_local_samples(batch.sampled)
        target, simd_width = self._state.target, self._simd_width
        owner_slices = [
            slice(*owner_bounds) for owner_bounds in pairwise(np.searchsorted(sampled.sources, self._bounds))
        ]
        owned_sources = sampled.sources[owner_slices[self._index]] - np.int32(self._bounds[self._index])
        shard_batch = self._allocate_shard_batch(sampled.sources)
        terms = self._prepare_terms(sampled)

        # Owners send the sources' vectors, and holders score them.
        vectors = yield [self._state.source[owned_sources]] * len(owner_slices)
        np.concatenate(vectors, out=shard_batch.vectors)
        self._run_per_block(
            lambda blocks, workspace: sharded_kernels.score_shard_targets(
                blocks, sampled, self._lists, target, shard_batch, workspace, simd_width
            )
        )
        score_messages = yield [_build_score_message(owner_slice, shard_batch) for owner_slice in owner_slices]

        # Owners convert the scores to derivatives, and holders update their targets.
        derivatives = yield self._compute_score_gradients(owned_sources, score_messages)
        scores, tails = zip(*derivatives, strict=True)
        np.concatenate(scores, out=shard_batch.scores)
        np.concatenate(tails, out=shard_batch.log_tails)
        self._run_per_block(
            lambda blocks, workspace: sharded_kernels.gather_gradients(
                blocks, sampled, self._lists, target, shard_batch, terms, workspace, simd_width
            )
        )
        self._update_targets(terms, batch.rmsprop_parameters[1])

        # Owners sum the holders' gradients and update their sources.
        gradients = yield [shard_batch.vectors[owner_slice] for owner_slice in owner_slices]
        sharded_kernels.update_shard_sources(
            owned_sources, reduce(np.add, gradients), self._state, batch.rmsprop_parameters[0], simd_width
        )

    def _allocate_shard_batch(self, sources: np.ndarray) -> sharded_kernels.ShardBatch:
        starts = convert_lengths_to_offsets(self._list_lengths[sources])
        return sharded_kernels.ShardBatch(
            vectors=allocate_aligned(len(sources), self._width),
            starts=starts,
            scores=allocate_aligned(starts[-1]),
            log_tails=allocate_aligned(len(sources)),
            sample_fractions=allocate_aligned(len(sources), self._n_samples),
        )

    def _select_local_samples(self, sampled: SampledBatch) -> SampledBatch:
        """Keep the samples that this worker holds, as local row indices. Pad each block with the last row, masked."""
        low, high = self._bounds[self._index : self._index + 2]
        starts = (sampled.samples < low).sum(axis=1, keepdims=True)
        ends = (sampled.samples < high).sum(axis=1, keepdims=True)
        self._n_samples = max(self._n_samples, pad_to_lanes(int((ends - starts).max())))
        indices = starts + np.arange(self._n_samples)
        is_held = indices < ends
        indices = np.minimum(indices, sampled.samples.shape[1] - 1)
        samples = np.where(is_held, np.take_along_axis(sampled.samples, indices, axis=1), high - 1)
        log_weights = np.where(is_held, np.take_along_axis(sampled.log_weights, indices, axis=1), MASKED_LOG_WEIGHT)
        return SampledBatch(sampled.sources, (samples - low).astype(np.int32), log_weights)

    def _compute_score_gradients(
        self, sources: np.ndarray, score_messages: list[Any]
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return, for each holder, the loss's derivatives with respect to the scores and log tails that it sent."""
        by_holder, lengths, tails = zip(*score_messages, strict=True)
        scores = np.concatenate(by_holder)
        all_tails = np.stack(tails)
        losses = np.empty(len(sources))
        starts = convert_lengths_to_offsets(np.concatenate(lengths))[:-1].reshape(all_tails.shape)

        def process_chunk(chunk: slice) -> None:
            sharded_kernels.compute_score_gradients(
                (chunk.start, chunk.stop),
                sources,
                self._owned_lists,
                starts,
                scores,
                all_tails,
                self._state.log_partitions,
                losses,
                self._loss_buffer(),
            )

        self._pool.run(process_chunk, self._pool.split_tasks(len(sources), SOURCES_PER_TASK))
        self._loss += losses.sum()
        split_points = np.cumsum([len(sent) for sent in by_holder[:-1]])
        return list(zip(np.split(scores, split_points), all_tails, strict=True))


def _build_score_message(
    owner_slice: slice, shard_batch: sharded_kernels.ShardBatch
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the message for one owner: its sources' scores, the number of scores per source, and the log tails."""
    starts = shard_batch.starts[owner_slice.start : owner_slice.stop + 1]
    return shard_batch.scores[starts[0] : starts[-1]], np.diff(starts), shard_batch.log_tails[owner_slice]
