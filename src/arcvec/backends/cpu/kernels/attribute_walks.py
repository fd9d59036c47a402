"""The walk kernels of `AttributeExtractor`, which retrieve candidates and compute features from node attributes.

There are three step types: O follows an outgoing edge, I follows an incoming edge backward, and A moves to an
attribute neighbor, which is a node with similar attributes. Each reached node has a SIMD vector with one lane per
metapath. The walk is a beam search: a metapath is extended only from the nodes where its weight is highest.

`steps` has one row per node of the graph. `first_steps` has one row per source, so a source can be an unseen node.
"""

from typing import NamedTuple

import numpy as np

from arcvec.backends.constants import LANES
from arcvec.backends.cpu.kernels import simd
from arcvec.backends.cpu.kernels.jit import as_index, jit_helper, jit_kernel
from arcvec.backends.cpu.kernels.top_k import decode_column, encode_key, partition_top_k
from arcvec.graph.csr import Csr
from arcvec.utils.memory import allocate_aligned

# The metapaths in lane order, with their weights in the mixture that ranks candidates. O and I are only prefixes.
METAPATH_WEIGHTS = {
    "A": 1,
    "AO": 2,
    "AI": 0.3,
    "AA": 0.3,
    "OA": 0.7,
    "IA": 0.3,
    "AOO": 0.7,
    "AOI": 0.3,
    "AOIO": 1,
    "O": 0,
    "I": 0,
}
METAPATHS = list(METAPATH_WEIGHTS)
STEP_TYPES = "AOI"
N_FEATURES = len(METAPATHS) - 1  # One per metapath that contains A, and one for the mixture.
FIRST_STEP_LANES = np.array([METAPATHS.index(step_type) for step_type in STEP_TYPES])
# One row per metapath of two or more steps: (lane of its prefix, index of its last step type, its lane).
LANE_TRANSITIONS = np.array(
    [
        (METAPATHS.index(path[:-1]), STEP_TYPES.index(path[-1]), lane)
        for lane, path in enumerate(METAPATHS)
        if len(path) > 1
    ]
)
IS_PREFIX_LANE = np.isin(np.arange(LANES), LANE_TRANSITIONS[:, 0])
LANE_WEIGHTS = np.array([*METAPATH_WEIGHTS.values(), *[0] * (LANES - len(METAPATH_WEIGHTS))], np.float32)
# Bounds on the nodes that a metapath is extended from,
# and on the evenly spaced edges that are followed from each of them.
BEAM_WIDTH, MAX_EDGES_PER_NODE = 20, 128
# A feature is log(1 + value / floor). MIN_REACHED_WEIGHT keeps a reached node distinct from 0, which means unreached.
WEIGHT_FLOOR, MIXTURE_FLOOR, MIN_REACHED_WEIGHT = np.float32(1e-4), np.float32(0.01), np.float32(1e-30)
SINGLE_VECTOR_WIDTH = (0,)
SOURCE_SLOT = 1

StepMatrices = tuple[Csr, Csr, Csr]  # In the order of STEP_TYPES. The values of A are cosines; O and I have none.


class AttributeWalkWorkspace(NamedTuple):
    """Per-thread buffers. Nodes are assigned slots from 1 on, in the order in which they are reached."""

    slots: np.ndarray  # By node; 0 for an unreached node, and between sources.
    nodes: np.ndarray  # By slot.
    walk_weights: np.ndarray  # By slot and lane; 0 between sources.
    touched_slots: np.ndarray  # The slots with a nonzero weight in the current lane.
    keys: np.ndarray
    beams: np.ndarray  # By lane: the slots that the metapath is extended from.
    beam_sizes: np.ndarray
    lane_weights: np.ndarray  # By lane: the mixture weight divided by the lane's maximum walk weight.

    @classmethod
    def allocate(cls, n_nodes: int) -> "AttributeWalkWorkspace":
        capacity = 3 + (len(LANE_TRANSITIONS) * BEAM_WIDTH + len(STEP_TYPES)) * MAX_EDGES_PER_NODE
        nodes = np.zeros(capacity, np.int32)
        touched_slots = np.zeros(capacity, np.int32)
        keys = np.zeros(capacity, np.int64)
        beams, beam_sizes = np.zeros((LANES, BEAM_WIDTH), np.int32), np.zeros(LANES, np.int32)
        slots = np.zeros(n_nodes + 1, np.int32)
        return cls(
            slots,
            nodes,
            allocate_aligned(capacity, LANES),
            touched_slots,
            keys,
            beams,
            beam_sizes,
            allocate_aligned(1, LANES),
        )


@jit_helper
def _push_weight(
    step: Csr, row: int, weight: float, lane: int, free_slot: int, n_touched: int, workspace: AttributeWalkWorkspace
) -> tuple[int, int]:
    """Push `weight` to the nodes in `row` of `step`, and return the updated `free_slot` and `n_touched`.

    Each node's `lane` gains weight · value², or weight / √degree if `step` has no values.
    """
    start, end = step.offsets[row], step.offsets[row + 1]
    edge_weight = np.float32(weight / np.sqrt(np.float32(max(1, end - start))))
    for edge in range(start, end, 1 + max(0, end - start - 1) // MAX_EDGES_PER_NODE):
        node = step.columns[as_index(edge)]
        existing_slot = workspace.slots[np.uint32(node)]
        slot = existing_slot + free_slot * (existing_slot == 0)
        workspace.nodes[as_index(free_slot)], workspace.slots[np.uint32(node)] = node, slot
        free_slot += existing_slot == 0
        previous = workspace.walk_weights[as_index(slot), as_index(lane)]
        workspace.touched_slots[as_index(n_touched)] = slot
        n_touched += (previous == 0) & (slot != SOURCE_SLOT)  # Walks must not pass through the source again.
        increment = weight * step.values[as_index(edge)] ** 2 if len(step.values) else edge_weight
        workspace.walk_weights[as_index(slot), as_index(lane)] = max(
            previous + np.float32(increment), MIN_REACHED_WEIGHT
        )
    return free_slot, n_touched


@jit_helper
def _finalize_lane(lane: int, n_touched: int, workspace: AttributeWalkWorkspace) -> None:
    """Set the normalized mixture weight of a completed `lane`, and select its beam if the lane is a prefix."""
    max_weight = MIN_REACHED_WEIGHT
    for i in range(n_touched):
        value = workspace.walk_weights[np.uint32(workspace.touched_slots[i]), as_index(lane)]
        max_weight, workspace.keys[i] = max(max_weight, value), encode_key(value, workspace.touched_slots[i])
    workspace.lane_weights[0, lane] = LANE_WEIGHTS[lane] / max_weight
    if IS_PREFIX_LANE[lane]:
        if n_touched > BEAM_WIDTH:
            partition_top_k(workspace.keys, n_touched, BEAM_WIDTH)
        workspace.beam_sizes[lane] = min(n_touched, BEAM_WIDTH)
        for i in range(min(n_touched, BEAM_WIDTH)):
            workspace.beams[lane, i] = decode_column(workspace.keys[i])


@jit_helper
def _walk_attribute_metapaths(
    steps: StepMatrices, first_steps: StepMatrices, row: int, source: int, workspace: AttributeWalkWorkspace
) -> int:
    """Compute the walk weights of `source`, which is `row` of `first_steps`, and return the first free slot."""
    workspace.slots[source], workspace.nodes[SOURCE_SLOT], free_slot = SOURCE_SLOT, source, SOURCE_SLOT + 1
    for step_type in range(len(first_steps)):
        free_slot, n_touched = _push_weight(
            first_steps[step_type], row, 1.0, FIRST_STEP_LANES[step_type], free_slot, 0, workspace
        )
        _finalize_lane(FIRST_STEP_LANES[step_type], n_touched, workspace)
    for transition in range(len(LANE_TRANSITIONS)):
        prefix_lane = LANE_TRANSITIONS[transition, 0]
        step = steps[LANE_TRANSITIONS[transition, 1]]
        lane = LANE_TRANSITIONS[transition, 2]
        n_touched = 0
        beam = workspace.beams[prefix_lane, : workspace.beam_sizes[prefix_lane]]
        for slot in beam:
            simd.prefetch(step.offsets, workspace.nodes[slot])
        for slot in beam:
            simd.prefetch(step.columns, step.offsets[workspace.nodes[slot]])
            simd.prefetch(step.values, step.offsets[workspace.nodes[slot]])
        for slot in beam:
            free_slot, n_touched = _push_weight(
                step,
                workspace.nodes[slot],
                workspace.walk_weights[slot, prefix_lane],
                lane,
                free_slot,
                n_touched,
                workspace,
            )
        _finalize_lane(lane, n_touched, workspace)
    simd.store_row(workspace.walk_weights, SOURCE_SLOT, simd.zeros(SINGLE_VECTOR_WIDTH))
    return free_slot


@jit_helper
def _compute_mixture_score(slot: int | np.int64, workspace: AttributeWalkWorkspace) -> float:
    return simd.dot(
        simd.load_row(workspace.walk_weights, slot, SINGLE_VECTOR_WIDTH),
        simd.load_row(workspace.lane_weights, 0, SINGLE_VECTOR_WIDTH),
    )


@jit_helper
def _clear_workspace(free_slot: int, workspace: AttributeWalkWorkspace) -> None:
    for slot in range(SOURCE_SLOT, free_slot):
        workspace.slots[np.uint32(workspace.nodes[slot])] = 0
        simd.store_row(workspace.walk_weights, slot, simd.zeros(SINGLE_VECTOR_WIDTH))


@jit_kernel
def find_attribute_candidates(
    steps: StepMatrices,
    first_steps: StepMatrices,
    sources: np.ndarray,
    counts: np.ndarray,
    allowed: np.ndarray,
    workspace: AttributeWalkWorkspace,
    candidates: Csr,
) -> None:
    """Fill row i of `candidates` with up to `counts[i]` nodes that have the highest mixture score for `sources[i]`.

    The source and its out-neighbors are excluded. `allowed` is a boolean mask by node, or empty to allow all nodes.
    """
    outgoing = first_steps[1]
    for row in range(len(sources)):
        free_slot, n_kept = _walk_attribute_metapaths(steps, first_steps, row, sources[row], workspace), 0
        for entry in range(outgoing.offsets[row], outgoing.offsets[row + 1]):
            simd.store_row(
                workspace.walk_weights, workspace.slots[outgoing.columns[entry]], simd.zeros(SINGLE_VECTOR_WIDTH)
            )
        for slot in range(SOURCE_SLOT + 1, free_slot):
            mixture, node = _compute_mixture_score(slot, workspace), workspace.nodes[slot]
            workspace.keys[as_index(n_kept)] = encode_key(mixture, node)
            n_kept += (mixture > 0) & (len(allowed) == 0 or allowed[np.uint32(node)])
        if n_kept > counts[row]:
            partition_top_k(workspace.keys, n_kept, counts[row])
        first_entry = candidates.offsets[row]
        candidates.offsets[row + 1] = first_entry + min(n_kept, counts[row])
        for i in range(min(n_kept, counts[row])):
            candidates.columns[first_entry + i] = decode_column(workspace.keys[i])
        _clear_workspace(free_slot, workspace)


@jit_kernel
def write_attribute_walk_features(
    steps: StepMatrices,
    first_steps: StepMatrices,
    sources: np.ndarray,
    pairs: Csr,
    workspace: AttributeWalkWorkspace,
    out: np.ndarray,
    first_column: int,
) -> None:
    """Write N_FEATURES columns for each pair to `out`, starting at `first_column`.

    They are the log-scaled weights of the metapaths that contain A, and the log-scaled mixture score. All are 0 for a
    target that no walk reaches.
    """
    for row in range(len(sources)):
        free_slot = _walk_attribute_metapaths(steps, first_steps, row, sources[row], workspace)
        for pair in range(pairs.offsets[row], pairs.offsets[row + 1]):
            slot = np.int64(workspace.slots[np.uint32(pairs.columns[as_index(pair)])])
            simd.store_row(
                workspace.walk_weights,
                free_slot,
                simd.load_row(workspace.walk_weights, slot, SINGLE_VECTOR_WIDTH) * (np.float32(1) / WEIGHT_FLOOR),
            )
            workspace.walk_weights[free_slot, N_FEATURES - 1] = _compute_mixture_score(slot, workspace) / MIXTURE_FLOOR
            simd.store_row(
                workspace.walk_weights,
                free_slot,
                simd.log(simd.load_row(workspace.walk_weights, free_slot, SINGLE_VECTOR_WIDTH) + np.float32(1)),
            )
            for column in range(N_FEATURES):
                out[as_index(pair), as_index(first_column + column)] = workspace.walk_weights[
                    as_index(free_slot), column
                ]
        simd.store_row(workspace.walk_weights, free_slot, simd.zeros(SINGLE_VECTOR_WIDTH))
        _clear_workspace(free_slot, workspace)
