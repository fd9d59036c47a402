"""The kernels of relational models match dense NumPy statements of their formulas."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import arcvec
from arcvec.backends import constants
from arcvec.backends.cpu.kernels import pair_paths, relation_embeddings, relation_walks
from arcvec.backends.cpu.kernels.candidate_selection import RetrievalConfig
from arcvec.graph.csr import Csr
from arcvec.ranking.relational.lanes import _LaneTrainer, create_walk_setup, create_walk_sources
from arcvec.ranking.relational.parameters import FIRST_RELATION_ROW, WalkConfig, list_row_relations
from arcvec.ranking.relational.steps import RelationalGraph, compute_octaves
from arcvec.ranking.walker import NO_FILTER, NO_ROWS

N_NODES, N_RELATIONS = 14, 3
ALL_ROWS = np.arange(N_NODES, dtype=np.int32)


def generate_graph(seed, weighted=False, step_count=3, budget=10**6):
    """Return dense matrices by directed relation, and their `RelationalGraph`."""
    rng = np.random.default_rng(seed)
    matrices = (rng.random((N_RELATIONS, N_NODES, N_NODES)) < 0.15) * (1 - np.eye(N_NODES))
    matrices[:, 0, 1] = 1
    matrices *= rng.integers(1, 5, matrices.shape) if weighted else 1
    relations, sources, targets = matrices.nonzero()
    weights = matrices[relations, sources, targets] if weighted else None
    graph = arcvec.Graph.from_edges(sources, targets, weights, relations=relations, nodes=ALL_ROWS)
    directed = np.stack([matrices, matrices.mT], axis=1).reshape(-1, N_NODES, N_NODES)
    return directed, RelationalGraph(graph, WalkConfig(step_count, budget, ()))


def sample_log_weights(graph, seed):
    shape = len(list_row_relations(graph.config, N_RELATIONS)), graph.config.step_count, constants.LANES
    return np.random.default_rng(seed).normal(0, 0.4, shape).astype(np.float32)


def compute_mixes(directed, table, relation, source):
    """Return the mix of every node by step and lane, for an unlimited budget."""
    counts = (directed > 0).sum(axis=2)
    totals = counts.sum(axis=0)
    scales = np.maximum(counts, 1) ** 0.4 * np.maximum(totals, 1) ** -0.2 / np.maximum(directed.sum(axis=2), 1e-30)
    factors = table[FIRST_RELATION_ROW:, None] * table[constants.GROUP_SIZE_ROW + compute_octaves(counts)]
    outputs = table[constants.OUTPUT_ROW] * table[constants.TOTAL_DEGREE_ROW + compute_octaves(totals)]
    outputs = outputs * table[constants.RELATION_DEGREE_ROW + compute_octaves(counts[relation ^ 1])]
    lanes, mixes = np.outer(source == ALL_ROWS, np.ones(constants.LANES)), []
    for step in range(table.shape[1]):
        lanes = np.einsum("ul,dul,du,duv->vl", lanes, factors[:, :, step], scales, directed)
        lanes[source] = 0
        mixes.append(lanes * outputs[:, step])
    return np.array(mixes)


def walk_to_all_nodes(graph, table, relation):
    candidates = Csr(np.zeros(N_NODES + 1, np.int64), np.empty(N_NODES**2, np.int32))
    scores, ones = np.zeros((N_NODES**2, relation_walks.WALK_SCORE_WIDTH), np.float32), np.ones((1, 16), np.float32)
    proposed = Csr(np.arange(N_NODES + 1) * N_NODES, np.tile(ALL_ROWS, N_NODES))
    flags = (1 << list_row_relations(graph.config, N_RELATIONS).clip(min=0)).astype(np.int32)
    relation_walks.walk_relations(
        table,
        create_walk_setup(graph, relation),
        create_walk_sources(graph, relation, ALL_ROWS),
        flags,
        RetrievalConfig(0, ones, ones, graph.ones, NO_ROWS, proposed),
        NO_FILTER,
        graph.workspace(),
        candidates,
        scores,
    )
    return scores.reshape(N_NODES, N_NODES, -1)


@settings(max_examples=12)
@given(st.integers(0, 99), st.booleans(), st.sampled_from([3, 4]), st.integers(0, 2 * N_RELATIONS - 1))
def test_walk_relations_matches_the_dense_formula(seed, weighted, step_count, relation):
    directed, graph = generate_graph(seed, weighted, step_count)
    table = np.exp(sample_log_weights(graph, seed))
    scores = walk_to_all_nodes(graph, table, relation)
    mixes = np.array([compute_mixes(directed, table, relation, source) for source in ALL_ROWS])
    np.testing.assert_allclose(scores[..., :16], mixes.sum(axis=1), rtol=1e-4)
    np.testing.assert_allclose(scores[..., 16 : 16 + step_count], mixes.sum(axis=3).mT, rtol=1e-4)
    partitions = ((mixes.sum(axis=(1, 3)) * (directed[relation] == 0)) ** 1.5).sum(axis=1) ** (2 / 3)
    np.testing.assert_allclose(scores[:, 0, relation_walks.PARTITION_COLUMN], partitions, rtol=1e-4, atol=1e-20)
    flags = np.einsum("d,duv->uv", 1 << np.arange(2 * N_RELATIONS), directed > 0)
    np.testing.assert_array_equal(scores[..., relation_walks.DIRECT_FLAGS_COLUMN], flags)


def test_budget_drops_walks_but_never_the_first_step():
    (_, exact_graph), (_, graph) = generate_graph(0), generate_graph(0, budget=12)
    table = np.exp(sample_log_weights(graph, 0))
    exact, limited = (walk_to_all_nodes(each, table, 0)[..., 16:19] for each in (exact_graph, graph))
    np.testing.assert_array_equal(limited[..., 0], exact[..., 0])
    assert (limited <= exact * 1.0001).all()
    assert 0.05 * exact[..., 2].sum() < limited[..., 2].sum() < 0.9 * exact[..., 2].sum()


@pytest.mark.parametrize("weighted", [False, True])
def test_lane_gradient_matches_finite_differences(weighted):
    (directed, graph), relation, rng = generate_graph(1, weighted), 3, np.random.default_rng(0)
    log_weights = sample_log_weights(graph, 1)
    is_held_out = (rng.random((N_NODES, N_NODES)) < 0.2) & (directed[relation] == 0) & ~np.eye(N_NODES, dtype=bool)
    held_out = Csr(np.append(0, is_held_out.sum(axis=1).cumsum()), is_held_out.nonzero()[1].astype(np.int32))

    def compute_loss(log_weights):
        total = 0
        for source in ALL_ROWS:
            mixes = compute_mixes(directed, np.exp(log_weights), relation, source).sum(axis=(0, 2))
            odds = (mixes * (directed[relation, source] == 0)) ** 1.5
            reached = odds[is_held_out[source] & (odds > 0)]
            total -= np.log(reached / odds.sum()).sum() / max(1, len(reached)) ** 0.5
        return total

    trainer = _LaneTrainer(log_weights)
    inputs = create_walk_setup(graph, relation), create_walk_sources(graph, relation, ALL_ROWS), held_out
    relation_walks.accumulate_lane_gradient(
        trainer.table, *inputs, np.arange(N_NODES), graph.workspace(), trainer.optimizer
    )
    gradient = trainer.optimizer.gradient.copy()
    for change in rng.normal(0, 1e-6, (4, *log_weights.shape)):
        difference = (compute_loss(log_weights + change) - compute_loss(log_weights - change)) / 2
        assert np.vdot(gradient, change) == pytest.approx(difference, rel=2e-3)

    relation_walks.apply_adagrad(trainer.table, trainer.optimizer, 0.3, 0.01)
    expected = np.exp(log_weights - 0.3 * gradient / np.sqrt(gradient**2 + 0.01))
    np.testing.assert_allclose(trainer.table, expected, rtol=1e-4)


@given(st.integers(0, 99))
@settings(max_examples=8)
def test_count_pair_paths_matches_matrix_products(seed):
    directed, graph = generate_graph(seed)
    sources, targets = (rows.astype(np.int32) for rows in np.nonzero(1 - np.eye(N_NODES)))
    candidates = np.tile(np.int32([2, 0]), (len(sources), 1))
    counts = np.zeros((len(sources), 2, pair_paths.PATH_COUNT_WIDTH), np.float32)
    pair_paths.count_pair_paths(graph.neighbor_lists, sources, targets, candidates, np.full(3, -1, np.int32), counts)
    for index, relation in enumerate(candidates[0]):
        steps = [(directed[is_in::2].sum(axis=0), directed[2 * relation + is_in]) for is_in in (0, 1)]
        expected = [
            first[use_first] @ second[use_second].T
            for first in steps
            for second in steps
            for use_first, use_second in ((0, 0), (1, 0), (0, 1), (1, 1))
        ]
        np.testing.assert_array_equal(counts[:, index], np.array([*expected, *steps[1]])[:, sources, targets].T)


def test_embedding_gradient_and_step_match_the_formulas():
    rng, n_triples, width = np.random.default_rng(0), 5, 32
    embeddings = rng.normal(0, 0.5, (20, width)).astype(np.float32)
    offsets = 4 * n_triples + np.array([0, 16, 32, 64])
    rows, log_weights = rng.integers(20, size=offsets[-1], dtype=np.int32), rng.random(offsets[-1], np.float32)
    block = relation_embeddings.TripleBlock(rows, offsets, log_weights, rng.random((3, n_triples), np.float32))

    def compute_losses(embeddings):
        vectors, triples = embeddings.astype(float).view(complex), rows[: offsets[0]].reshape(4, -1)
        source, relation, target, inverse = vectors[triples]
        loss = 0
        for index, query in enumerate((target * inverse.conj(), target * source.conj(), source * relation)):
            samples = slice(*offsets[index : index + 2])
            odds = np.exp((query @ vectors.conj().T).real)
            answer_odds, is_other = odds[range(n_triples), triples[index]], rows[samples] != triples[index, :, None]
            others = (odds[:, rows[samples]] * is_other) @ np.exp(log_weights[samples])
            loss += block.loss_weights[index] @ np.log1p(others / answer_odds)
        return loss, loss + 0.1 * (np.abs(vectors[triples]) ** 3).sum()

    gradients, total = np.empty((len(rows), width), np.float32), np.zeros(embeddings.shape)
    workspace = relation_embeddings.BlockWorkspace.allocate(8, np.diff(offsets).tolist(), width)
    loss = relation_embeddings.compute_block_gradient(embeddings, block, 0.1, workspace, gradients)
    assert loss == pytest.approx(compute_losses(embeddings)[0], rel=1e-5)
    np.add.at(total, rows, gradients)
    for change in rng.normal(0, 1e-6, (4, *embeddings.shape)):
        difference = (compute_losses(embeddings + change)[1] - compute_losses(embeddings - change)[1]) / 2
        assert np.vdot(total, change) == pytest.approx(difference, rel=1e-3)

    square_sums = np.where(np.arange(20) == rows[0], np.inf, 2).astype(np.float32)
    expected = embeddings - 0.3 * total / np.sqrt(square_sums + (total**2).mean(axis=1))[:, None]
    keys = np.sort(rows.astype(np.int64) << 32 | np.arange(len(rows)))
    relation_embeddings.apply_row_adagrad(embeddings, square_sums, keys, gradients, 0.3)
    np.testing.assert_allclose(embeddings, expected, atol=1e-5)
