"""The walk kernel of relational models, and the training of its weights.

Metapaths over many relations are too numerous to enumerate, so a walk carries LANES learned lanes instead. All are 1 at
the source. A step multiplies them by the weights of its step type, which is a relation and a direction. A node's mix is
a weighted sum of its lanes over all steps.

Each query relation has its own weight table, of shape (n_rows, n_steps, LANES). The first rows have the meanings of
the row constants in `backends/constants.py`, and each later row belongs to one step type.
"""

from typing import NamedTuple

import numpy as np

from arcvec.backends.constants import (
    FIRST_STEP_TYPE_ROW,
    GROUP_SIZE_ROW,
    IMPORTANCE_ROW,
    LANES,
    OUTPUT_ROW,
    RELATION_DEGREE_ROW,
    TOTAL_DEGREE_ROW,
)
from arcvec.backends.cpu.kernels import simd
from arcvec.backends.cpu.kernels.candidate_selection import (
    PREFETCH_DISTANCE,
    SINGLE_VECTOR_WIDTH,
    SOURCE_SLOT,
    CandidateFilter,
    RetrievalConfig,
    assign_slot,
    select_candidates,
)
from arcvec.backends.cpu.kernels.frontier import N_BUCKETS, UNLIMITED_BUDGET, find_cutoff_bucket, get_weight_bucket
from arcvec.backends.cpu.kernels.jit import as_index, jit_helper, jit_kernel
from arcvec.graph.csr import Csr
from arcvec.utils.memory import allocate_aligned

# A group is the edges of one node with one step type, whose table row is `row`.
GROUP_DTYPE = np.dtype(
    [("start", np.uint32), ("count", np.int32), ("scale", np.float32), ("row", np.uint16), ("octave", np.uint16)]
)
PUSH_DTYPE = np.dtype([("slot", np.int32), ("group", np.uint32), ("bucket", np.int32)])
# The columns of `walk_scores` after a pair's LANES lanes: the mix of each step, from the first, and then these two.
PARTITION_COLUMN, DIRECT_FLAGS_COLUMN, WALK_SCORE_WIDTH = 2 * LANES - 2, 2 * LANES - 1, 2 * LANES
MIN_MIX = np.float32(1e-25)  # A node with a lower mix counts as unreached.
MIN_LOG_WEIGHT, MAX_LOG_WEIGHT = -8.0, 6.0  # They keep the product of all steps' weights within float32.


class StepGraph(NamedTuple):
    """Edges grouped by node and step type. Node u has the `groups` from `offsets[u]` to `offsets[u + 1]`."""

    offsets: np.ndarray
    groups: np.ndarray  # GROUP_DTYPE. Its edges are `columns[start : start + count]`.
    columns: np.ndarray
    values: np.ndarray  # By edge: its weight relative to its group's mean. Empty if all are 1.


class WalkSetup(NamedTuple):
    """What all walks for one query relation on one graph share."""

    steps: StepGraph
    relation_octaves: np.ndarray  # uint8 by node: the octave of its number of edges as a result of the query relation.
    total_octaves: np.ndarray  # uint8 by node: the octave of its number of edges.
    budget: int  # The maximum number of edges that each step after the first follows.


class WalkSources(NamedTuple):
    """The sources of a batch of walks. A row of `n_nodes` denotes an unseen node."""

    rows: np.ndarray
    first_steps: StepGraph  # The first step of source i follows the groups of node `first_rows[i]` in this graph.
    first_rows: np.ndarray
    known: Csr  # By source: its existing results, which take no part in the softmax.


class RelationWorkspace(NamedTuple):
    """Per-thread buffers. `MetapathWorkspace` describes the first five, but `walk_weights` sums to the mix here."""

    slots: np.ndarray
    nodes: np.ndarray
    walk_weights: np.ndarray
    is_processed: np.ndarray
    keys: np.ndarray
    lanes: np.ndarray  # By step and slot: the lanes after that step; 0 between sources.
    lane_gradients: np.ndarray  # The same shape, in training.
    mixes: np.ndarray  # By slot.
    direct_flags: np.ndarray  # By slot; 0 between sources.
    pushes: np.ndarray  # PUSH_DTYPE: the groups that were followed, by step.
    push_ends: np.ndarray  # By step: the end of its `pushes`.
    slot_ends: np.ndarray  # By step: the first free slot after it.
    edges_by_bucket: np.ndarray

    @classmethod
    def allocate(cls, n_nodes: int, n_groups: int, n_steps: int) -> "RelationWorkspace":
        """Allocate for the worst case. The pages that no walk reaches take no physical memory."""
        capacity = n_nodes + 3 + PREFETCH_DISTANCE
        return cls(
            slots=np.zeros(capacity, np.int32),
            nodes=np.zeros(capacity, np.int32),
            walk_weights=allocate_aligned(capacity, LANES),
            is_processed=np.zeros(capacity, np.bool_),
            keys=np.empty(capacity, np.int64),
            lanes=allocate_aligned(n_steps, capacity, LANES),
            lane_gradients=allocate_aligned(n_steps, capacity, LANES),
            mixes=np.zeros(capacity, np.float32),
            direct_flags=np.zeros(capacity, np.int32),
            pushes=np.empty(n_steps * (n_groups + 4), PUSH_DTYPE),
            push_ends=np.zeros(n_steps, np.int64),
            slot_ends=np.zeros(n_steps, np.int64),
            edges_by_bucket=np.zeros(N_BUCKETS, np.int64),
        )


class LaneOptimizer(NamedTuple):
    """The Adagrad state of one weight table. The first three arrays have the table's shape."""

    log_weights: np.ndarray
    gradient: np.ndarray  # With respect to `log_weights`; 0 between batches.
    square_sums: np.ndarray
    is_touched: np.ndarray  # By row: whether it is among `touched_rows`.
    touched_rows: np.ndarray  # Element 0 is their count, and the rows that have had a gradient follow.


@jit_helper
def _load(matrix: np.ndarray, row: int) -> simd.SimdVector:
    return simd.load_row(matrix, row, SINGLE_VECTOR_WIDTH)


@jit_helper
def _add(matrix: np.ndarray, row: int, vector: simd.SimdVector) -> None:
    simd.store_row(matrix, row, _load(matrix, row) + vector)


@jit_helper
def _get_step_weights(table: np.ndarray, group: np.void, step: int) -> simd.SimdVector:
    """Return the factor by which a step along an edge of mean weight in `group` multiplies the lanes."""
    n_steps = table.shape[1]
    size_factor = _load(table, (GROUP_SIZE_ROW + np.int64(group["octave"])) * n_steps + step)
    return _load(table, np.int64(group["row"]) * n_steps + step) * size_factor * group["scale"]


@jit_helper
def _get_output_weights(table: np.ndarray, setup: WalkSetup, node: int, step: int) -> simd.SimdVector:
    """Return the weights in the mix of the lanes that reach `node` with `step`."""
    n_steps = table.shape[1]
    relation_row = RELATION_DEGREE_ROW + np.int64(setup.relation_octaves[np.uint32(node)])
    total_row = TOTAL_DEGREE_ROW + np.int64(setup.total_octaves[np.uint32(node)])
    degree_factor = _load(table, relation_row * n_steps + step) * _load(table, total_row * n_steps + step)
    return _load(table, OUTPUT_ROW * n_steps + step) * degree_factor


@jit_helper
def _get_previous_lanes(workspace: RelationWorkspace, step: int, slot: int) -> simd.SimdVector:
    return _load(workspace.lanes[step - 1], slot) if step else simd.zeros(SINGLE_VECTOR_WIDTH) + 1


@jit_helper
def _propose_pushes(table: np.ndarray, setup: WalkSetup, step: int, workspace: RelationWorkspace) -> int:
    """List the groups of the nodes that the previous step reached, with their priorities. Return the list's end."""
    steps, pushes, end = setup.steps, workspace.pushes, workspace.push_ends[step - 1]
    importance, previous = _load(table, IMPORTANCE_ROW * table.shape[1] + step), workspace.lanes[step - 1]
    for slot in range(SOURCE_SLOT + 1, workspace.slot_ends[step - 1]):
        simd.prefetch(steps.offsets, workspace.nodes[as_index(slot + PREFETCH_DISTANCE)])
        simd.prefetch(steps.groups, steps.offsets[np.uint32(workspace.nodes[as_index(slot + PREFETCH_DISTANCE // 2)])])
        if previous[as_index(slot), 0] == 0:
            continue
        node, weighted_lanes = np.uint32(workspace.nodes[as_index(slot)]), _load(previous, slot) * importance
        for index in range(steps.offsets[node], steps.offsets[node + 1]):
            group = steps.groups[as_index(index)]
            bucket = get_weight_bucket(simd.dot(weighted_lanes, _get_step_weights(table, group, step)))
            bucket *= group["count"] <= setup.budget  # A larger group would block all groups of lower priority.
            workspace.edges_by_bucket[as_index(bucket)] += group["count"]
            push = pushes[as_index(end)]
            push["slot"], push["group"], push["bucket"] = slot, index, bucket
            end += 1
    return end


@jit_helper
def _walk(table: np.ndarray, setup: WalkSetup, sources: WalkSources, row: int, workspace: RelationWorkspace) -> None:
    """Compute the lanes of all steps from source `row`, and record the pushes."""
    pushes, first_row = workspace.pushes, sources.first_rows[row]
    _, free_slot = assign_slot(sources.rows[row], SOURCE_SLOT, workspace)
    for step in range(table.shape[1]):
        steps, start, end = sources.first_steps, 0, 0
        if step:
            steps, start, end = (
                setup.steps,
                workspace.push_ends[step - 1],
                _propose_pushes(table, setup, step, workspace),
            )
        else:
            for index in range(steps.offsets[first_row], steps.offsets[first_row + 1]):
                pushes[end]["slot"], pushes[end]["group"], pushes[end]["bucket"] = SOURCE_SLOT, index, 1
                end += 1
        cutoff, cutoff_budget = find_cutoff_bucket(
            workspace.edges_by_bucket, setup.budget if step else UNLIMITED_BUDGET
        )
        lanes, kept_end = workspace.lanes[step], start
        for index in range(start, end):
            push = pushes[as_index(index)]
            if push["bucket"] < max(cutoff, 1):
                continue
            group = steps.groups[push["group"]]
            if push["bucket"] == cutoff:
                if group["count"] > cutoff_budget:
                    continue
                cutoff_budget -= group["count"]
            simd.prefetch(steps.columns, group["start"])
            pushes[as_index(kept_end)] = push
            kept_end += 1
        for index in range(start, kept_end):
            push = pushes[as_index(index)]
            group = steps.groups[push["group"]]
            pushed = _get_previous_lanes(workspace, step, push["slot"]) * _get_step_weights(table, group, step)
            for edge in range(np.int64(group["start"]), np.int64(group["start"]) + group["count"]):
                slot, free_slot = assign_slot(steps.columns[as_index(edge)], free_slot, workspace)
                _add(lanes, slot, pushed * (steps.values[as_index(edge)] if len(steps.values) else np.float32(1)))
        simd.store_row(lanes, SOURCE_SLOT, simd.zeros(SINGLE_VECTOR_WIDTH))  # No walk passes through the source again.
        workspace.push_ends[step], workspace.slot_ends[step] = kept_end, free_slot


@jit_helper
def _compute_mixes(
    table: np.ndarray, setup: WalkSetup, sources: WalkSources, row: int, workspace: RelationWorkspace
) -> tuple[np.float32, np.float32]:
    """Fill `walk_weights`, and `mixes` with 0 for the known results. Return the highest mix m and Σ (mix / m)^1.5."""
    n_steps, mixes = table.shape[1], workspace.mixes
    end_slot = workspace.slot_ends[n_steps - 1]
    for slot in range(SOURCE_SLOT + 1, end_slot):
        total = simd.zeros(SINGLE_VECTOR_WIDTH)
        for step in range(n_steps):
            if slot < workspace.slot_ends[step]:
                weights = _get_output_weights(table, setup, workspace.nodes[as_index(slot)], step)
                total = total + _load(workspace.lanes[step], slot) * weights
        simd.store_row(workspace.walk_weights, slot, total)
        mixes[as_index(slot)] = simd.reduce_sum(total)
    for entry in range(sources.known.offsets[row], sources.known.offsets[row + 1]):
        mixes[workspace.slots[sources.known.columns[entry]]] = 0
    highest, power_sum = MIN_MIX, np.float32(0)
    for slot in range(SOURCE_SLOT + 1, end_slot):
        highest = max(highest, mixes[as_index(slot)])
    for slot in range(SOURCE_SLOT + 1, end_slot):
        ratio = max(mixes[as_index(slot)] / highest, np.float32(1e-20))
        power_sum += ratio * np.sqrt(ratio)
    return highest, power_sum


@jit_helper
def _clear(end_slot: int, workspace: RelationWorkspace) -> None:
    zero = simd.zeros(SINGLE_VECTOR_WIDTH)
    for step in range(len(workspace.slot_ends)):
        for slot in range(workspace.slot_ends[step]):
            simd.store_row(workspace.lanes[step], slot, zero)
    for slot in range(end_slot):
        workspace.slots[np.uint32(workspace.nodes[as_index(slot)])] = 0
        workspace.is_processed[as_index(slot)], workspace.direct_flags[as_index(slot)] = False, 0


@jit_kernel
def walk_relations(
    table: np.ndarray,
    setup: WalkSetup,
    sources: WalkSources,
    flags_by_row: np.ndarray,
    config: RetrievalConfig,
    candidate_filter: CandidateFilter,
    workspace: RelationWorkspace,
    candidates: Csr,
    walk_scores: np.ndarray,
) -> None:
    """Fill row i of `candidates` with the nodes retrieved for source i, and the zeroed `walk_scores` for each entry.

    The partition is (Σ mix^1.5)^(2/3) over the reached nodes that are not known results. The direct flags are the union
    of `flags_by_row` over the step types that lead from the source to the candidate. `workspace` keeps the last
    source's pushes and nodes.
    """
    n_steps = table.shape[1]
    for row in range(len(sources.rows)):
        _walk(table, setup, sources, row, workspace)
        highest, power_sum = _compute_mixes(table, setup, sources, row, workspace)
        partition = highest * np.maximum(power_sum, np.float32(1)) ** np.float32(2 / 3)
        for index in range(workspace.push_ends[0]):
            group = sources.first_steps.groups[workspace.pushes[index]["group"]]
            for edge in range(np.int64(group["start"]), np.int64(group["start"]) + group["count"]):
                workspace.direct_flags[workspace.slots[sources.first_steps.columns[edge]]] |= flags_by_row[group["row"]]
        first_entry, reached_end = candidates.offsets[row], workspace.slot_ends[n_steps - 1]
        n_selected, end_slot = select_candidates(
            row, reached_end, config, candidate_filter, SINGLE_VECTOR_WIDTH, workspace, candidates.columns[first_entry:]
        )
        candidates.offsets[row + 1] = first_entry + n_selected
        for entry in range(first_entry, first_entry + n_selected):
            node = candidates.columns[entry]
            slot = np.int64(workspace.slots[node])
            walk_scores[entry, PARTITION_COLUMN] = partition
            if SOURCE_SLOT < slot < reached_end:
                simd.store_row(walk_scores, 2 * entry, _load(workspace.walk_weights, slot))
                for step in range(n_steps):
                    weights = _get_output_weights(table, setup, node, step)
                    walk_scores[entry, LANES + step] = simd.dot(_load(workspace.lanes[step], slot), weights)
                walk_scores[entry, DIRECT_FLAGS_COLUMN] = workspace.direct_flags[slot]
        _clear(end_slot, workspace)


@jit_helper
def _add_gradient(optimizer: LaneOptimizer, row: int, step: int, gradient: simd.SimdVector) -> None:
    _add(optimizer.gradient, row * optimizer.gradient.shape[1] + step, gradient)
    if not optimizer.is_touched[row]:
        optimizer.is_touched[row] = True
        optimizer.touched_rows[0] += 1
        optimizer.touched_rows[optimizer.touched_rows[0]] = row


@jit_helper
def _backpropagate(table: np.ndarray, setup: WalkSetup, workspace: RelationWorkspace, optimizer: LaneOptimizer) -> None:
    """Add the gradient of the last walk to `optimizer`, given the gradient with respect to each mix in `mixes`."""
    n_steps, gradients, steps = table.shape[1], workspace.lane_gradients, setup.steps
    for step in range(n_steps):
        simd.store_row(gradients[step], SOURCE_SLOT, simd.zeros(SINGLE_VECTOR_WIDTH))
        total = simd.zeros(SINGLE_VECTOR_WIDTH)
        for slot in range(SOURCE_SLOT + 1, workspace.slot_ends[step]):
            node = np.uint32(workspace.nodes[as_index(slot)])
            lane_gradient = _get_output_weights(table, setup, node, step) * workspace.mixes[as_index(slot)]
            simd.store_row(gradients[step], slot, lane_gradient)
            gradient = lane_gradient * _load(workspace.lanes[step], slot)
            _add_gradient(optimizer, RELATION_DEGREE_ROW + np.int64(setup.relation_octaves[node]), step, gradient)
            _add_gradient(optimizer, TOTAL_DEGREE_ROW + np.int64(setup.total_octaves[node]), step, gradient)
            total = total + gradient
        _add_gradient(optimizer, OUTPUT_ROW, step, total)
    for step in range(n_steps - 1, -1, -1):
        for index in range(workspace.push_ends[step - 1] if step else 0, workspace.push_ends[step]):
            push = workspace.pushes[as_index(index)]
            group, total = steps.groups[push["group"]], simd.zeros(SINGLE_VECTOR_WIDTH)
            for edge in range(np.int64(group["start"]), np.int64(group["start"]) + group["count"]):
                value = steps.values[as_index(edge)] if len(steps.values) else np.float32(1)
                total = (
                    total + _load(gradients[step], workspace.slots[np.uint32(steps.columns[as_index(edge)])]) * value
                )
            total = total * _get_step_weights(table, group, step)
            gradient = total * _get_previous_lanes(workspace, step, push["slot"])
            _add_gradient(optimizer, np.int64(group["row"]), step, gradient)
            _add_gradient(optimizer, GROUP_SIZE_ROW + np.int64(group["octave"]), step, gradient)
            if step:
                _add(gradients[step - 1], push["slot"], total)


@jit_kernel
def accumulate_lane_gradient(
    table: np.ndarray,
    setup: WalkSetup,
    sources: WalkSources,
    held_out: Csr,
    indices: np.ndarray,
    workspace: RelationWorkspace,
    optimizer: LaneOptimizer,
) -> None:
    """Add the gradient of the loss of the sources at `indices`, which must be nodes of the graph, to `optimizer`.

    A source's loss is the negative log-likelihood of the n nodes in its row of `held_out` that the walk reaches, over
    √n. The likelihood of a node is proportional to its mix^1.5.
    """
    mixes = workspace.mixes
    for row in indices:
        _walk(table, setup, sources, row, workspace)
        highest, power_sum = _compute_mixes(table, setup, sources, row, workspace)
        end_slot, n_reached = workspace.slot_ends[table.shape[1] - 1], 0
        for entry in range(held_out.offsets[row], held_out.offsets[row + 1]):
            slot = workspace.slots[held_out.columns[entry]]
            if slot > SOURCE_SLOT and mixes[slot] > MIN_MIX:
                workspace.is_processed[slot] = True
                n_reached += 1
        if n_reached:
            scale = np.float32(1.5) / np.sqrt(np.float32(n_reached))
            softmax_scale = scale * np.float32(n_reached) / (power_sum * highest)
            for slot in range(SOURCE_SLOT + 1, end_slot):
                mix = mixes[as_index(slot)]
                label_term = scale / mix if workspace.is_processed[as_index(slot)] else np.float32(0)
                mixes[as_index(slot)] = softmax_scale * np.sqrt(mix / highest) - label_term
            _backpropagate(table, setup, workspace, optimizer)
        _clear(end_slot, workspace)


@jit_kernel
def apply_adagrad(table: np.ndarray, optimizer: LaneOptimizer, learning_rate: float, initial_square_sum: float) -> None:
    """Take one step on the touched rows of `table`, and zero the gradient."""
    n_steps, zero = table.shape[1], simd.zeros(SINGLE_VECTOR_WIDTH)
    for row in optimizer.touched_rows[1 : 1 + optimizer.touched_rows[0]]:
        for index in range(row * n_steps, (row + 1) * n_steps):
            gradient = _load(optimizer.gradient, index)
            _add(optimizer.square_sums, index, gradient * gradient)
            change = gradient * learning_rate / simd.sqrt(_load(optimizer.square_sums, index) + initial_square_sum)
            log_weights = simd.maximum(_load(optimizer.log_weights, index) - change, MIN_LOG_WEIGHT)
            log_weights = zero - simd.maximum(zero - log_weights, -MAX_LOG_WEIGHT)
            simd.store_row(optimizer.log_weights, index, log_weights)
            simd.store_row(table, index, simd.exp(log_weights))
            simd.store_row(optimizer.gradient, index, zero)


@jit_kernel
def update_importance(table: np.ndarray, rows: np.ndarray) -> None:
    """Set the importance row from the output row, and from the highest weights of the step types among `rows`."""
    n_steps = table.shape[1]
    importance = simd.zeros(SINGLE_VECTOR_WIDTH)
    for step in range(n_steps - 1, -1, -1):
        importance = importance + _load(table, OUTPUT_ROW * n_steps + step)
        simd.store_row(table, IMPORTANCE_ROW * n_steps + step, importance)
        highest = simd.zeros(SINGLE_VECTOR_WIDTH) + 1
        for row in rows:
            if row >= FIRST_STEP_TYPE_ROW:
                highest = simd.maximum(highest, _load(table, row * n_steps + step))
        importance = importance * highest
