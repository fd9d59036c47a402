"""The GPU implementation of `TrainerState`, which the listwise training loop drives.

A step has the same two passes as `backends/cpu/kernels/listwise_step.py`: it updates the sources, then the targets.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from arcvec.backends.constants import BLOCK_SIZE, MASKED_LOG_WEIGHT
from arcvec.backends.cuda import launch_config, listwise_kernels
from arcvec.backends.cuda.device import allocate_empty, allocate_zeros, to_device, to_host
from arcvec.backends.cuda.segment_sums import compute_segment_sums
from arcvec.backends.interface import TrainingBatch, allocate_state
from arcvec.graph.csr import RankedLists, convert_lengths_to_offsets
from arcvec.utils.chunking import split_range

FIXED_POINT_STEP = 2.0**-24  # The resolution at which list weights are summed as integers.
ENTRIES_PER_CHUNK = 1 << 26  # The number of list weights that are converted to fixed point at a time.


class CudaTrainerState:
    """The ranked lists, embeddings and RMSprop state as GPU tensors."""

    def __init__(self, lists: RankedLists, width: int, shared: bool = False) -> None:
        self._list_lengths, self._width = np.diff(lists.offsets), width
        self._lists = RankedLists(*map(to_device, lists))
        self._state = allocate_state(allocate_zeros, len(self._list_lengths), width, shared)
        self._row_indices = to_device(np.arange(len(self._list_lengths) + 1, dtype=np.int32))
        self._loss = allocate_zeros(1, dtype=torch.float64)

    def get_target_weights(self) -> np.ndarray:
        # Sum in fixed point, because an integer sum does not depend on the order of the atomic additions.
        totals = allocate_zeros(len(self._list_lengths), dtype=torch.int64)
        for chunk in split_range(len(self._lists.targets), ENTRIES_PER_CHUNK):
            weights: torch.Tensor = self._lists.weights[chunk] / FIXED_POINT_STEP
            totals.index_add_(0, self._lists.targets[chunk], weights.long())
        return to_host(totals) * FIXED_POINT_STEP

    def write(self, name: str, start: int, rows: np.ndarray) -> None:
        self._state[name][start : start + len(rows)] = to_device(rows)

    def read(self, name: str) -> np.ndarray:
        return to_host(self._state[name])

    def finish(self, names: Sequence[str]) -> list[np.ndarray]:
        return list(map(self.read, names))

    def pop_loss(self) -> float:
        loss = self._loss.item()
        self._loss.zero_()
        return loss

    def step(self, batch: TrainingBatch) -> None:
        state, width = self._state, self._width
        n_sources = len(batch.sampled.sources)
        n_blocks, n_samples = batch.sampled.samples.shape
        n_padded_sources = n_blocks * BLOCK_SIZE  # The sources, plus zero rows that fill the last block.
        starts = convert_lengths_to_offsets(self._list_lengths[batch.sampled.sources])
        n_entries = int(starts[-1])
        sources, samples, log_weights, term_starts, rmsprop_parameters = map(
            to_device, (*batch.sampled, starts, batch.rmsprop_parameters)
        )

        # `term_vectors` holds the source vectors from before the update, followed by the samples' gradients.
        term_vectors = allocate_empty(n_padded_sources + samples.numel(), width)
        term_vectors[:n_sources] = state["source"][sources]
        term_vectors[n_sources:n_padded_sources] = 0
        vectors = term_vectors[:n_padded_sources].view(n_blocks, BLOCK_SIZE, width)
        sample_vectors = state["target"][samples]
        sample_scores = torch.baddbmm(log_weights[:, None], vectors, sample_vectors.mT)

        # The targets' gradient has one term (target, row of `term_vectors`, factor) per list entry, then per sample.
        n_terms = n_entries + samples.numel()
        targets = allocate_empty(n_terms, dtype=torch.int32)
        rows = allocate_empty(n_terms, dtype=torch.int32)
        factors = allocate_empty(n_terms)
        gradients = allocate_empty(n_blocks, BLOCK_SIZE, width)
        losses = allocate_empty(n_sources)
        listwise_kernels.compute_list_gradients[(n_sources,)](
            sources, *self._lists, state["target"], vectors, samples, sample_scores, term_starts, targets, rows,
            factors, allocate_empty(n_entries), gradients, losses, state["log_partitions"], n_samples,
            n_samples.bit_length(), BLOCK_SIZE,
            **launch_config.get_list_config(width),
        )  # fmt: skip
        self._loss += losses.sum(dtype=torch.float64)
        sample_scores.view(n_padded_sources, n_samples)[n_sources:] = 0
        gradients.view(n_padded_sources, width)[n_sources:] = 0
        gradients.baddbmm_(sample_scores, sample_vectors)
        listwise_kernels.update_sources[(n_sources,)](
            sources,
            gradients,
            state["source"],
            state["source_moments"],
            rmsprop_parameters[0],
            **launch_config.get_row_config(width),
        )

        torch.bmm(sample_scores.mT, vectors, out=term_vectors[n_padded_sources:].view(n_blocks, n_samples, width))
        # A masked sample's term gets the target n_nodes, which no program processes.
        is_masked = log_weights == float(MASKED_LOG_WEIGHT)
        targets[n_entries:] = samples.masked_fill(is_masked, len(self._list_lengths)).view(-1)
        torch.arange(n_padded_sources, len(term_vectors), out=rows[n_entries:])
        factors[n_entries:] = 1
        self._update_targets(targets, rows, factors, term_vectors, rmsprop_parameters[1])

    def _update_targets(
        self, targets: Any, rows: Any, factors: Any, term_vectors: Any, rmsprop_parameters: Any
    ) -> None:
        """Sort the gradient terms by target, then sum and apply each target's terms."""
        targets, order = targets.sort(stable=True)
        terms = torch.searchsorted(targets, self._row_indices), rows[order], factors[order], term_vectors
        embeddings, moments = self._state["target"], self._state["target_moments"]
        listwise_kernels.update_targets[(len(embeddings),)](
            *terms,
            compute_segment_sums(*terms),
            embeddings,
            moments,
            rmsprop_parameters,
            **launch_config.get_sum_config(self._width),
        )
