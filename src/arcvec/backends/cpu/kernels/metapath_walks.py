"""The walk kernel of `MetapathWalker`, which retrieves each source's candidates and scores them by metapath.

A metapath is a sequence of one to three steps: O follows an outgoing edge, and I follows an incoming edge backward.
All metapaths are walked at once. Each reached node has a SIMD vector with one lane per metapath, so a push along an
edge costs one vector addition. Lane 1 is the empty metapath. The metapath in lane w, extended by O, is in lane 2w;
extended by I, it is in lane 2w + 1.

Several channels can be walked together. Each channel has its own edge weights and its own vector per node.
"""

from typing import NamedTuple

import numpy as np

from arcvec.backends.constants import LANES
from arcvec.backends.cpu.kernels import simd
from arcvec.backends.cpu.kernels.candidate_selection import (
    PREFETCH_DISTANCE,
    SINGLE_VECTOR_WIDTH,
    SOURCE_SLOT,
    CandidateFilter,
    Channels,
    RetrievalConfig,
    assign_slot,
    select_candidates,
    sum_weighted_channels,
)
from arcvec.backends.cpu.kernels.frontier import N_BUCKETS, UNLIMITED_BUDGET, find_cutoff_bucket, get_weight_bucket
from arcvec.backends.cpu.kernels.jit import as_index, jit_helper, jit_kernel
from arcvec.graph.csr import Csr
from arcvec.utils.memory import allocate_aligned

MAX_METAPATH_LENGTH = 3
EMPTY_METAPATH_LANE, OUT_STEP_LANE = 1, 2
# Row n is 1 in the lanes of the metapaths of length n, and 0 in the others.
LANE_MASKS_BY_LENGTH = np.array(
    [[lane.bit_length() == length + 1 for lane in range(LANES)] for length in range(MAX_METAPATH_LENGTH)], np.float32
)
SLOT_PREFETCH_DISTANCE, MAX_PREFETCHED_EDGES = 3, 64  # The distance is in nodes.
MAX_CACHED_NODES = 200_000  # Up to this node count, `slots` fits in the processor's cache and needs no prefetch.
# The edge offset, degree and scale of a node in one direction. One record costs only one cache miss.
ADJACENCY_DTYPE = np.dtype([("start", np.int64), ("count", np.int32), ("scale", np.float32)])


class TransitionMatrices(NamedTuple):
    """The graph in the layout that the walks read. Direction 0 is outgoing, and direction 1 is incoming.

    A step from u multiplies the walk's weight by `adjacency_records[u, direction].scale` and by the edge's value for
    the channel. The matrices have one value per edge and channel, or no values. `adjacency_records` has an extra,
    empty last row for an unseen node.
    """

    outgoing: Csr
    incoming: Csr
    adjacency_records: np.ndarray
    channels: Channels

    @classmethod
    def from_adjacency(cls, outgoing: Csr, incoming: Csr, scales: np.ndarray, n_channels: int) -> "TransitionMatrices":
        records = allocate_aligned(outgoing.n_rows + 1, 2, dtype=ADJACENCY_DTYPE)
        records["scale"][:-1] = scales
        for direction, adjacency in enumerate((outgoing, incoming)):
            records["start"][:-1, direction] = adjacency.offsets[:-1]
            records["count"][:-1, direction] = adjacency.get_row_lengths()
        return cls(outgoing, incoming, records, (0,) * n_channels)


class SourceBatch(NamedTuple):
    """The source nodes of a batch of walks. Row i of `links` lists the out-neighbors of `rows[i]`.

    A value in `rows` beyond the graph's last row denotes an unseen node. Its first step follows row i of `links`
    with weight `scales[i]`.
    """

    rows: np.ndarray
    links: Csr
    scales: np.ndarray


class MetapathWorkspace(NamedTuple):
    """Per-thread buffers. Nodes are assigned slots from 1 on, in the order in which they are reached."""

    slots: np.ndarray  # By node; 0 for an unreached node, and between sources.
    nodes: np.ndarray  # By slot.
    walk_weights: np.ndarray  # By slot and channel; 0 between sources.
    buckets: np.ndarray  # By slot and direction: the weight bucket; see `frontier.py`.
    is_processed: np.ndarray  # By slot: whether the node is selected or excluded; false between sources.
    frontier_slots: np.ndarray  # The slots to expand in the current step and direction.
    pushed_weights: np.ndarray  # By channel: the vector that the current node pushes to its neighbors.
    edges_by_bucket: np.ndarray
    keys: np.ndarray

    @classmethod
    def allocate(cls, n_nodes: int, n_channels: int) -> "MetapathWorkspace":
        capacity = n_nodes + 3 + PREFETCH_DISTANCE
        return cls(
            slots=np.zeros(capacity, np.int32),
            nodes=np.zeros(capacity, np.int32),
            walk_weights=allocate_aligned(capacity * n_channels, LANES),
            buckets=np.zeros((capacity, 2), np.int16),
            is_processed=np.zeros(capacity, np.bool_),
            frontier_slots=np.zeros(capacity, np.int32),
            pushed_weights=allocate_aligned(n_channels, LANES),
            edges_by_bucket=np.zeros(N_BUCKETS, np.int64),
            keys=np.empty(capacity, np.int64),
        )


@jit_helper
def _extend_metapaths(
    transitions: TransitionMatrices,
    length: int,
    end_slot: int,
    importance: np.ndarray,
    budget: int,
    workspace: MetapathWorkspace,
) -> int:
    """Extend the metapaths of `length` steps by one step in each direction, traversing at most `budget` edges.

    `end_slot` is the first free slot. Returns the first free slot after the step.
    """
    records = transitions.adjacency_records
    slots = workspace.slots
    nodes = workspace.nodes
    walk_weights = workspace.walk_weights
    frontier = workspace.frontier_slots
    lane_mask, n_channels = simd.load_row(LANE_MASKS_BY_LENGTH, length, SINGLE_VECTOR_WIDTH), len(transitions.channels)
    for slot in range(1, end_slot):
        simd.prefetch(records, 2 * nodes[as_index(slot + PREFETCH_DISTANCE)])
        for direction in range(2):
            record = records[np.uint32(nodes[as_index(slot)]), direction]
            priority = simd.dot(
                sum_weighted_channels(walk_weights, slot, importance[direction], transitions.channels), lane_mask
            )
            bucket = get_weight_bucket(priority * record.scale) * (record.count > 0)
            workspace.buckets[as_index(slot), direction] = bucket
            workspace.edges_by_bucket[as_index(bucket)] += record.count
    cutoff, cutoff_budget = find_cutoff_bucket(workspace.edges_by_bucket, budget)

    free_slot = end_slot
    for direction in range(2):
        _, columns, values = transitions.incoming if direction else transitions.outgoing
        frontier_size = 0
        for slot in range(1, end_slot):
            frontier[as_index(frontier_size)] = slot
            frontier_size += workspace.buckets[as_index(slot), direction] >= max(cutoff, 1)
        for i in range(frontier_size):
            far_record = records[nodes[frontier[min(i + PREFETCH_DISTANCE, frontier_size - 1)]], direction]
            simd.prefetch(columns, far_record.start)
            simd.prefetch(columns, far_record.start + far_record.count - 1)
            if len(slots) > MAX_CACHED_NODES:
                near_record = records[nodes[frontier[min(i + SLOT_PREFETCH_DISTANCE, frontier_size - 1)]], direction]
                for edge in range(near_record.start, near_record.start + min(near_record.count, MAX_PREFETCHED_EDGES)):
                    simd.prefetch(slots, columns[as_index(edge)])
            slot = np.int64(frontier[i])
            record = records[np.uint32(nodes[as_index(slot)]), direction]
            if workspace.buckets[as_index(slot), direction] == cutoff:
                if record.count > cutoff_budget:
                    continue
                cutoff_budget -= record.count
            for channel in range(n_channels):
                slot_weights = simd.load_row(walk_weights, slot * n_channels + channel, SINGLE_VECTOR_WIDTH)
                simd.store_row(
                    workspace.pushed_weights,
                    channel,
                    simd.interleave(slot_weights * lane_mask * record.scale, direction),
                )
            for edge in range(record.start, record.start + record.count):
                target_slot, free_slot = assign_slot(columns[as_index(edge)], free_slot, workspace)
                for channel in range(n_channels):
                    value = values[as_index(edge * n_channels + channel)] if len(values) else np.float32(1)
                    pushed = simd.load_row(workspace.pushed_weights, channel, SINGLE_VECTOR_WIDTH)
                    row = target_slot * n_channels + channel
                    simd.store_row(
                        walk_weights, row, simd.load_row(walk_weights, row, SINGLE_VECTOR_WIDTH) + pushed * value
                    )
    return free_slot


@jit_helper
def _walk_from_source(
    transitions: TransitionMatrices,
    sources: SourceBatch,
    row: int,
    importance: np.ndarray,
    budget: int,
    workspace: MetapathWorkspace,
) -> int:
    """Compute the walk weights of `sources.rows[row]` in `workspace`, and return the first free slot.

    The first step is unbounded. The second traverses at most `budget // 2` edges, and the third at most `budget`.
    """
    n_channels, unseen_row = len(transitions.channels), len(transitions.adjacency_records) - 1
    source = min(sources.rows[row], unseen_row)
    _, end_slot = assign_slot(source, SOURCE_SLOT, workspace)
    for channel in range(n_channels):
        workspace.walk_weights[SOURCE_SLOT * n_channels + channel, EMPTY_METAPATH_LANE] = 1
    if source == unseen_row:
        for edge in range(sources.links.offsets[row], sources.links.offsets[row + 1]):
            slot, end_slot = assign_slot(sources.links.columns[edge], end_slot, workspace)
            for channel in range(n_channels):
                workspace.walk_weights[slot * n_channels + channel, OUT_STEP_LANE] = sources.scales[row]
    for length in range(MAX_METAPATH_LENGTH):
        end_slot = _extend_metapaths(
            transitions, length, end_slot, importance, (UNLIMITED_BUDGET, budget // 2, budget)[length], workspace
        )
        for channel in range(n_channels):  # Walks must not pass through the source again.
            simd.store_row(workspace.walk_weights, SOURCE_SLOT * n_channels + channel, simd.zeros(SINGLE_VECTOR_WIDTH))
    return end_slot


@jit_kernel
def walk_metapaths(
    transitions: TransitionMatrices,
    sources: SourceBatch,
    config: RetrievalConfig,
    candidate_filter: CandidateFilter,
    budget: int,
    workspace: MetapathWorkspace,
    candidates: Csr,
    walk_scores: np.ndarray,
) -> None:
    """Fill row i of `candidates` with the nodes retrieved for source i, and `walk_scores` with their walk weights.

    `walk_scores` is float32, with one row of n_channels · LANES values per entry of `candidates`.
    """
    for row in range(len(sources.rows)):
        end_slot = _walk_from_source(transitions, sources, row, config.importance, budget, workspace)
        first_entry = candidates.offsets[row]
        n_selected, end_slot = select_candidates(
            row, end_slot, config, candidate_filter, transitions.channels, workspace, candidates.columns[first_entry:]
        )
        candidates.offsets[row + 1] = first_entry + n_selected
        for entry in range(first_entry, first_entry + n_selected):
            slot = np.int64(workspace.slots[candidates.columns[as_index(entry)]])
            simd.store_row(walk_scores, entry, simd.load_row(workspace.walk_weights, slot, transitions.channels))
        for slot in range(end_slot):
            workspace.slots[np.uint32(workspace.nodes[slot])], workspace.is_processed[slot] = 0, False
            simd.store_row(workspace.walk_weights, slot, simd.zeros(transitions.channels))
