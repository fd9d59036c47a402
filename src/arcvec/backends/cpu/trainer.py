"""The CPU implementation of `TrainerState`, which holds the listwise trainer's arrays in process memory.

It allocates the buffers and schedules the two passes of `kernels/listwise_step.py` on the thread pool.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from arcvec.backends.constants import BLOCK_SIZE, SampledBatch, to_bfloat16_bits
from arcvec.backends.cpu.kernels import listwise_step
from arcvec.backends.cpu.kernels.simd import encode_width
from arcvec.backends.cpu.quantization import copy_rows, dequantize_in_place, get_quantized_view
from arcvec.backends.interface import TrainingBatch, allocate_state
from arcvec.graph.csr import NO_VALUES, RankedLists, convert_lengths_to_offsets
from arcvec.utils.chunking import split_range
from arcvec.utils.memory import allocate_aligned, release_freed_memory
from arcvec.utils.threads import ThreadLocalFactory, ThreadPool

MAX_TARGET_RANGES = 256  # Bounds the number of target ranges by which gradient terms are grouped.
MIN_RANGE_BITS = 6  # A range has at least 2**MIN_RANGE_BITS targets.
ENTRIES_PER_TASK = 1 << 20  # Approximate upper bound on the cost of a task, in list entries.
SAMPLE_SCORES_PER_ENTRY = 8  # A matrix product scores about this many samples in the time of one list entry.
ROWS_PER_COPY = 1 << 12  # Rows per task of `write`.


def concatenate_lists(chunks: Iterable[RankedLists], max_entries: int, quantized: bool) -> RankedLists:
    """Concatenate `chunks` as they arrive, so that the lists are never in memory twice.

    `max_entries` bounds the total entry count. If `quantized`, the weights are stored as bfloat16 bits in uint16.
    """
    targets = np.empty(max_entries, np.int32)
    weights = np.empty(max_entries, np.uint16 if quantized else np.float32)
    lengths, n_tied = [], []
    end = 0
    for chunk in chunks:
        entry_range = slice(end, end + len(chunk.targets))
        targets[entry_range] = chunk.targets
        weights[entry_range] = to_bfloat16_bits(chunk.weights) if quantized else chunk.weights
        lengths.append(np.diff(chunk.offsets))
        n_tied.append(chunk.n_tied)
        end = entry_range.stop
    return RankedLists(
        convert_lengths_to_offsets(np.concatenate(lengths)), targets[:end], weights[:end], np.concatenate(n_tied)
    )


class BufferCapacity(NamedTuple):
    """The size of the largest training step that fits in the allocated buffers."""

    n_blocks: int = 0
    n_samples: int = 0
    n_terms: int = 0


class CpuTrainerState:
    """The ranked lists, embeddings and optimizer state. `TrainerState` documents the common methods."""

    def __init__(self, lists: RankedLists, n_nodes: int, width: int, pool: ThreadPool, shared: bool) -> None:
        self._lists, self._pool, self._width = lists, pool, width
        self._simd_width = encode_width(width)
        self._list_lengths = np.diff(lists.offsets)
        self._state = listwise_step.TrainerArrays(**allocate_state(allocate_aligned, n_nodes, width, shared))
        # By name: the float32 arrays whose buffers hold the int16 views. Empty unless the embeddings are quantized.
        self._float_buffers: dict[str, np.ndarray] = {}
        self._range_shift = max(MIN_RANGE_BITS, (n_nodes // MAX_TARGET_RANGES).bit_length())
        self._n_ranges = (n_nodes >> self._range_shift) + 1
        self._capacity = BufferCapacity()
        self._loss = 0.0

    def set_embeddings(self, source: np.ndarray, target: np.ndarray) -> None:
        """Train `source` and `target` in place. The replaced arrays were never written, so they used no memory."""
        self._state = self._state._replace(source=source, target=target)

    def use_quantized_views(self) -> None:
        """Switch to int16 views of the embeddings' buffers, until `finish` dequantizes them."""
        self._float_buffers = {"source": self._state.source, "target": self._state.target}
        self.set_embeddings(*map(get_quantized_view, self._float_buffers.values()))

    def get_target_weights(self) -> np.ndarray:
        totals = np.zeros(len(self._state.target))
        listwise_step.accumulate_target_weights(self._lists, totals)
        return totals

    def write(self, name: str, start: int, rows: np.ndarray) -> None:
        # The copy is parallel because the first write to each page causes a slow page fault.
        destination = self.read(name)[start : start + len(rows)]

        def copy_chunk(chunk: slice) -> None:
            if name in self._float_buffers:
                copy_rows(np.ascontiguousarray(rows[chunk], np.float32), destination[chunk])
            else:
                destination[chunk] = rows[chunk]

        self._pool.run(copy_chunk, split_range(len(rows), ROWS_PER_COPY))

    def read(self, name: str) -> np.ndarray:
        return getattr(self._state, name)

    def finish(self, names: Sequence[str]) -> list[np.ndarray]:
        # Free the lists first, because dequantization doubles the memory of the embeddings.
        self._lists = self._lists._replace(targets=np.empty(0, np.int32), weights=NO_VALUES)
        release_freed_memory()
        self._pool.run(
            dequantize_in_place, [self._float_buffers[name] for name in names if name in self._float_buffers]
        )
        return [self._float_buffers.get(name, self.read(name)) for name in names]

    def pop_loss(self) -> float:
        loss, self._loss = self._loss, 0.0
        return loss

    def step(self, batch: TrainingBatch) -> None:
        terms = self._prepare_terms(batch.sampled)
        losses = np.empty(len(batch.sampled.samples))

        def update_sources(block_range: tuple[int, int], workspace: listwise_step.BlockWorkspace) -> None:
            listwise_step.run_source_pass(
                block_range,
                batch.sampled,
                self._lists,
                self._state,
                batch.rmsprop_parameters[0],
                terms,
                losses,
                workspace,
                self._simd_width,
            )

        self._run_per_block(update_sources)
        self._update_targets(terms, batch.rmsprop_parameters[1])
        self._loss += losses.sum()

    def _prepare_terms(self, sampled: SampledBatch) -> listwise_step.GradientTerms:
        """Size the buffers and tasks for `sampled`, and return the term buffer with each block's offset set."""
        n_blocks, n_samples = sampled.samples.shape
        entries_by_block = np.add.reduceat(self._list_lengths[sampled.sources], np.arange(n_blocks) * BLOCK_SIZE)
        block_offsets = convert_lengths_to_offsets(entries_by_block + n_samples)
        n_terms = int(block_offsets[-1])
        self._ensure_capacity(n_blocks, n_samples, n_terms)
        cost = n_terms + sampled.samples.size * BLOCK_SIZE // SAMPLE_SCORES_PER_ENTRY
        self._n_blocks = n_blocks
        self._min_tasks = 1 + cost // ENTRIES_PER_TASK
        terms = self._terms._replace(starts=self._terms.starts[:n_blocks])
        terms.starts[:, 0] = block_offsets[:-1]
        return terms

    def _run_per_block(self, task: Callable[[tuple[int, int], listwise_step.BlockWorkspace], None]) -> None:
        """Call `task((start, stop), workspace)` in parallel on ranges that cover the current batch's blocks."""
        block_ranges = self._pool.split_tasks(self._n_blocks, self._n_blocks // self._min_tasks)
        self._pool.run(lambda chunk: task((chunk.start, chunk.stop), self._block_workspace()), block_ranges)

    def _update_targets(self, terms: listwise_step.GradientTerms, rmsprop_parameters: np.ndarray) -> None:
        """Run the target pass in parallel over all target ranges."""

        def update_ranges(chunk: slice) -> None:
            listwise_step.run_target_pass(
                (chunk.start, chunk.stop),
                terms,
                self._state,
                rmsprop_parameters,
                *self._sort_buffers(),
                self._simd_width,
            )

        self._pool.run(update_ranges, self._pool.split_tasks(self._n_ranges, self._n_ranges // self._min_tasks))

    def _ensure_capacity(self, n_blocks: int, n_samples: int, n_terms: int) -> None:
        """Grow the buffers to the worst case for this step size. Only the pages that a step writes use memory."""
        capacity = self._capacity
        if n_blocks <= capacity.n_blocks and n_samples == capacity.n_samples and n_terms <= capacity.n_terms:
            return
        # Over-allocate, because batch sizes vary slightly.
        n_blocks += 1
        n_terms += n_terms // 2
        self._capacity = BufferCapacity(n_blocks, n_samples, n_terms)
        term_vectors = allocate_aligned(n_blocks * (BLOCK_SIZE + n_samples), self._width)
        starts = np.empty((n_blocks, self._n_ranges + 1), np.int64)
        self._terms = listwise_step.GradientTerms(
            term_vectors, np.empty((n_terms, 3), np.int32), starts, self._range_shift
        )
        max_list_length = int(self._list_lengths.max())
        max_block_terms = min(n_terms, BLOCK_SIZE * max_list_length + n_samples)
        self._block_workspace = ThreadLocalFactory(
            listwise_step.BlockWorkspace.allocate, n_samples, self._width, max_list_length, max_block_terms
        )
        self._sort_buffers = ThreadLocalFactory(_allocate_sort_buffers, 1 << self._range_shift, n_terms)


def _allocate_sort_buffers(n_targets: int, n_terms: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Allocate `term_ends`, `active_targets`, `rows` and `factors` for `listwise_step.run_target_pass`."""
    term_ends, active_targets = np.empty(n_targets, np.int64), np.empty(n_targets, np.int32)
    return term_ends, active_targets, np.empty(n_terms, np.int32), np.empty(n_terms, np.float32)
