"""The weights of relational walks: fitting them on folds, and building one query relation's table from them.

Each directed query relation is fitted on its own, so the relations run in parallel.
"""

from functools import partial

import numpy as np

from arcvec.backends import constants
from arcvec.backends.constants import LANES
from arcvec.backends.cpu.kernels import relation_walks as kernels
from arcvec.backends.cpu.kernels.relation_walks import LaneOptimizer, WalkSetup, WalkSources
from arcvec.backends.interface import Backend
from arcvec.graph.csr import Csr, convert_lengths_to_offsets
from arcvec.graph.relations import RelationPairs, list_excluded_relations
from arcvec.ranking.relational.folds import RelationalFold
from arcvec.ranking.relational.parameters import LaneWeights, list_row_relations
from arcvec.ranking.relational.steps import RelationalGraph, compute_octaves
from arcvec.utils.memory import allocate_aligned
from arcvec.utils.random import create_keyed_rng
from arcvec.utils.threads import ThreadLocalFactory

# The queries that training runs: in total, for one relation, and as a multiple of a relation's distinct queries.
TOTAL_QUERIES, MAX_RELATION_QUERIES, MAX_EPOCHS = 220_000, 20_000, 3
REFERENCE_BUDGET = 1000  # Walks with a higher budget are slower, and run fewer queries for one relation.
ALLOCATION_EXPONENT = 0.8  # A relation's part of the total is its number of queries to this power.
BATCH_SIZE, LEARNING_RATE, INITIAL_SQUARE_SUM = 4, 0.35, 0.01
RATE_DECAY = 0.7  # The learning rate falls linearly by this fraction.
MAX_STORED_ROWS = 256  # Per directed relation. Its other rows keep their initial weights.
INITIAL_STD = 0.3  # Of the log weights. It makes the lanes differ.
PRIOR_STEP_DECAY, PRIOR_POPULARITY_EXPONENT = 0.3, 0.25


def create_walk_setup(graph: RelationalGraph, directed_relation: int) -> WalkSetup:
    octaves, (rows, counts) = np.zeros(graph.graph.n_nodes, np.uint8), graph.get_degrees(directed_relation ^ 1)
    octaves[rows] = compute_octaves(counts)
    return WalkSetup(graph.steps, octaves, graph.total_octaves, graph.config.budget)


def create_walk_sources(graph: RelationalGraph, directed_relation: int, rows: np.ndarray) -> WalkSources:
    """Return the graph's nodes `rows` as sources, whose known results include the pairs with a negative relation."""
    relation, is_in = divmod(directed_relation, 2)
    known = RelationPairs(graph.graph, list_excluded_relations(graph.graph.schema, relation), bool(is_in))
    return WalkSources(rows, graph.steps, rows, known.take(rows))


def build_table(weights: LaneWeights, directed_relation: int) -> np.ndarray:
    """Return the float32 weight table of `directed_relation`."""
    table = allocate_aligned(*weights.initial.shape)
    entries = slice(*weights.changed_rows.offsets[directed_relation : directed_relation + 2])
    table[:] = weights.initial
    table[weights.changed_rows.columns[entries]] = weights.changed_weights[entries]
    np.exp(table, out=table)
    kernels.update_importance(table, weights.changed_rows.columns[entries])
    return table


def fit_lanes(folds: list[RelationalFold], seed: int, backend: Backend) -> LaneWeights:
    graph = folds[0].training
    initial = _sample_initial_weights(graph, seed)
    n_directed = 2 * (graph.relation_count + 1)
    counts = sum(np.bincount(fold.queries.relations, minlength=n_directed) for fold in folds)
    demands = sum(np.bincount(fold.queries.relations, fold.queries.weights, n_directed) for fold in folds)
    allocations = np.power(demands, ALLOCATION_EXPONENT)
    max_queries = MAX_RELATION_QUERIES * min(1, (REFERENCE_BUDGET / graph.config.budget) ** 0.5)
    allocations *= min(TOTAL_QUERIES / max(allocations.sum(), 1), max_queries / max(allocations.max(), 1e-9))
    query_counts = np.minimum(np.ceil(allocations), np.multiply(MAX_EPOCHS, counts)).astype(int)
    order = np.argsort(-query_counts, kind="stable")  # The longest tasks start first.
    task = partial(_fit_relation, folds, ThreadLocalFactory(_LaneTrainer, initial), query_counts, seed)
    results = dict(zip(order, backend.map_local(task, order.tolist(), "Fitting walks"), strict=True))
    rows, weights = zip(*(results[relation] for relation in range(n_directed)), strict=True)
    offsets = convert_lengths_to_offsets(np.array(list(map(len, rows))))
    return LaneWeights(initial, Csr(offsets, np.concatenate(rows)), np.concatenate(weights))


def _sample_initial_weights(graph: RelationalGraph, seed: int) -> np.ndarray:
    """Return random log weights that favor short walks and popular results, and disfavor negative relations."""
    row_relations, n_steps = list_row_relations(graph.config, graph.relation_count), graph.config.step_count
    weights = create_keyed_rng(seed, "lanes").normal(0, INITIAL_STD, (len(row_relations), n_steps, LANES))
    weights[: constants.FIRST_STEP_TYPE_ROW] = 0
    weights[constants.OUTPUT_ROW] = np.log(PRIOR_STEP_DECAY) * np.arange(n_steps)[:, None]
    popularity = PRIOR_POPULARITY_EXPONENT * np.log(2) * np.arange(constants.N_OCTAVES)
    weights[constants.RELATION_DEGREE_ROW : constants.TOTAL_DEGREE_ROW] = popularity[:, None, None]
    weights[np.isin(row_relations // 2, graph.graph.schema.find_relations("negative"))] -= 2
    return weights.astype(np.float16)


class _LaneTrainer:
    """One thread's table and optimizer. Between relations, only the rows that training has touched are reset."""

    def __init__(self, initial: np.ndarray) -> None:
        self._initial = initial.astype(np.float32)
        self.table, log_weights, gradient, square_sums = (allocate_aligned(*initial.shape) for _ in range(4))
        self.table[:], log_weights[:] = np.exp(self._initial), initial
        self.optimizer = LaneOptimizer(
            log_weights, gradient, square_sums, np.zeros(len(initial), np.bool_), np.zeros(len(initial) + 1, np.int32)
        )

    def get_touched_rows(self) -> np.ndarray:
        return self.optimizer.touched_rows[1 : 1 + self.optimizer.touched_rows[0]]

    def pop_changes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted rows that changed most, and their log weights. Restore the initial state."""
        rows, optimizer = np.sort(self.get_touched_rows()), self.optimizer
        changes = np.abs(optimizer.log_weights[rows] - self._initial[rows]).sum(axis=(1, 2))
        stored_rows = np.sort(rows[np.argsort(-changes, kind="stable")[:MAX_STORED_ROWS]])
        stored_weights = optimizer.log_weights[stored_rows].astype(np.float16)
        optimizer.log_weights[rows], self.table[rows] = self._initial[rows], np.exp(self._initial[rows])
        optimizer.square_sums[rows], optimizer.is_touched[rows], optimizer.touched_rows[0] = 0, False, 0
        return stored_rows, stored_weights


def _fit_relation(
    folds: list[RelationalFold],
    get_trainer: ThreadLocalFactory[_LaneTrainer],
    query_counts: np.ndarray,
    seed: int,
    relation: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Train the directed `relation` on `query_counts[relation]` queries, and return `_LaneTrainer.pop_changes()`."""
    trainer, rng = get_trainer(), create_keyed_rng(seed, "lane queries", relation)
    ranges = [fold.queries.find_range(relation) for fold in folds]
    epochs, batches = query_counts[relation] / max(1, sum(map(len, ranges))), []
    for fold, indices in zip(folds, ranges, strict=True):
        if not (count := int(np.ceil(epochs * len(indices)))):
            continue
        indices = rng.permutation(indices)[:count]
        setup = create_walk_setup(fold.training, relation)
        sources = create_walk_sources(fold.training, relation, fold.queries.rows[indices])
        inputs, order = (setup, sources, fold.queries.held_out.take(indices)), np.arange(count) % len(indices)
        batches += [(inputs, order[start : start + BATCH_SIZE]) for start in range(0, count, BATCH_SIZE)]
    # The fold with the most groups has a workspace that fits all.
    workspace = max((fold.training for fold in folds), key=lambda graph: len(graph.steps.groups)).workspace()
    for step, index in enumerate(rng.permutation(len(batches))):
        (setup, sources, held_out), batch = batches[index]
        kernels.update_importance(trainer.table, trainer.get_touched_rows())
        kernels.accumulate_lane_gradient(trainer.table, setup, sources, held_out, batch, workspace, trainer.optimizer)
        learning_rate = LEARNING_RATE * (1 - RATE_DECAY * step / len(batches))
        kernels.apply_adagrad(trainer.table, trainer.optimizer, learning_rate, INITIAL_SQUARE_SUM)
    return trainer.pop_changes()
