"""The selection of a source's candidates among the nodes that its walks reach, which both walk kernels share.

A walk assigns each node that it reaches a slot, from `SOURCE_SLOT` on, and accumulates its weights by slot.
"""

from typing import NamedTuple, Protocol

import numpy as np

from arcvec.backends.cpu.kernels import simd
from arcvec.backends.cpu.kernels.jit import as_index, jit_helper
from arcvec.backends.cpu.kernels.top_k import decode_column, encode_key, partition_top_k
from arcvec.graph.csr import Csr

SINGLE_VECTOR_WIDTH = (0,)
SOURCE_SLOT = 1
PREFETCH_DISTANCE = 16  # In nodes.
CANDIDATES_PER_RESULT = 3  # The key buffer is reduced to the top k when it has this many keys per result.
Channels = tuple[int, ...]  # The length is the channel count, which is therefore a compile-time constant.


class RetrievalConfig(NamedTuple):
    """Specifies the candidates to retrieve for each source.

    They are `shared_candidates`, the source's row of `source_candidates`, and the `k` other nodes with the highest
    mixture · `popularity`. The mixture is the sum of a node's walk weights, weighted by `metapath_weights`.
    """

    k: int
    metapath_weights: np.ndarray  # Shape (n_channels, LANES).
    importance: np.ndarray  # By direction, channel and lane: the importance of all extensions of the metapath.
    popularity: np.ndarray
    shared_candidates: np.ndarray
    source_candidates: Csr


class CandidateFilter(NamedTuple):
    """Specifies the nodes to exclude from each source's candidates. An empty field excludes nothing."""

    excluded: Csr  # By source. If this has any rows, the source itself is also excluded.
    allowed: np.ndarray  # Boolean mask by node.
    dates: np.ndarray  # By node.
    max_dates: np.ndarray  # By source: the latest date that a candidate may have.


class SlotWorkspace(Protocol):
    """The per-thread buffers that the selection uses. `MetapathWorkspace` describes them."""

    @property
    def slots(self) -> np.ndarray: ...

    @property
    def nodes(self) -> np.ndarray: ...

    @property
    def walk_weights(self) -> np.ndarray: ...

    @property
    def is_processed(self) -> np.ndarray: ...

    @property
    def keys(self) -> np.ndarray: ...


@jit_helper
def assign_slot(node: int, free_slot: int, workspace: SlotWorkspace) -> tuple[int, int]:
    """Return the slot of `node`, assigning `free_slot` if it has none, and the next free slot."""
    existing_slot = workspace.slots[np.uint32(node)]
    # Branchless, because whether a node already has a slot is unpredictable.
    slot = existing_slot + free_slot * (existing_slot == 0)
    workspace.nodes[as_index(free_slot)], workspace.slots[np.uint32(node)] = node, slot
    return slot, free_slot + (existing_slot == 0)


@jit_helper
def sum_weighted_channels(
    walk_weights: np.ndarray, slot: int, weights: np.ndarray, channels: Channels
) -> simd.SimdVector:
    """Return the lane-wise sum over channels of the slot's walk weights times `weights[channel]`."""
    total = simd.load_row(walk_weights, slot * len(channels), SINGLE_VECTOR_WIDTH) * simd.load_row(
        weights, 0, SINGLE_VECTOR_WIDTH
    )
    for channel in range(1, len(channels)):
        slot_weights = simd.load_row(walk_weights, slot * len(channels) + channel, SINGLE_VECTOR_WIDTH)
        total = total + slot_weights * simd.load_row(weights, channel, SINGLE_VECTOR_WIDTH)
    return total


@jit_helper
def _is_allowed_candidate(node: int, row: int, candidate_filter: CandidateFilter) -> bool:
    if len(candidate_filter.allowed) and not candidate_filter.allowed[np.uint32(node)]:
        return False
    return (
        len(candidate_filter.dates) == 0 or candidate_filter.dates[np.uint32(node)] <= candidate_filter.max_dates[row]
    )


@jit_helper
def select_candidates(
    row: int,
    end_slot: int,
    config: RetrievalConfig,
    candidate_filter: CandidateFilter,
    channels: Channels,
    workspace: SlotWorkspace,
    selected: np.ndarray,
) -> tuple[int, int]:
    """Write the candidates of source `row` to `selected`, and return their count and the first free slot."""
    source_candidates = config.source_candidates.columns[
        config.source_candidates.offsets[row] : config.source_candidates.offsets[row + 1]
    ]
    reached_end, n_selected = end_slot, 0
    for specified in source_candidates, config.shared_candidates:
        for node in specified:
            _, end_slot = assign_slot(node, end_slot, workspace)
    if len(candidate_filter.excluded.offsets) > 1:
        workspace.is_processed[SOURCE_SLOT] = True
        for entry in range(candidate_filter.excluded.offsets[row], candidate_filter.excluded.offsets[row + 1]):
            workspace.is_processed[workspace.slots[candidate_filter.excluded.columns[entry]]] = True
    for specified in source_candidates, config.shared_candidates:
        for node in specified:
            if not workspace.is_processed[workspace.slots[node]] and _is_allowed_candidate(node, row, candidate_filter):
                workspace.is_processed[workspace.slots[node]], selected[n_selected] = True, node
                n_selected += 1
    if config.k == 0:
        return n_selected, end_slot

    k, n_kept, threshold = config.k, 0, encode_key(np.float32(0), np.int32(0))
    for slot in range(SOURCE_SLOT + 1, reached_end):
        simd.prefetch(config.popularity, workspace.nodes[as_index(slot + PREFETCH_DISTANCE)])
        node = workspace.nodes[as_index(slot)]
        mixture = simd.reduce_sum(
            sum_weighted_channels(workspace.walk_weights, slot, config.metapath_weights, channels)
        )
        key = encode_key(mixture * config.popularity[np.uint32(node)], node)
        workspace.keys[as_index(n_kept)] = key
        n_kept += (
            (key > threshold)
            & (not workspace.is_processed[as_index(slot)])
            & _is_allowed_candidate(node, row, candidate_filter)
        )
        if n_kept == CANDIDATES_PER_RESULT * k:
            threshold, n_kept = partition_top_k(workspace.keys, n_kept, k), k
    if n_kept > k:
        partition_top_k(workspace.keys, n_kept, k)
    for i in range(min(n_kept, k)):
        selected[n_selected + i] = decode_column(workspace.keys[i])
    return n_selected + min(n_kept, k), end_slot
