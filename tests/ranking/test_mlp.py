"""The ranker's kernels, compared with dense implementations of their formulas."""

import numpy as np
import pytest
import reference
from hypothesis import given, strategies as st

from arcvec.backends.constants import pad_to_lanes
from arcvec.backends.cpu.kernels.mlp import UNITS_PER_GROUP, MlpParameters, TrainingExamples, accumulate_gradient
from arcvec.graph.csr import Csr, convert_lengths_to_offsets
from arcvec.ranking.evaluator import PathMixEvaluator
from arcvec.ranking.features.base import extract_features, get_feature_names
from arcvec.ranking.features.low_rank import compute_low_rank_basis
from arcvec.ranking.features.trophic_level import compute_trophic_levels
from arcvec.ranking.features.vectors import EmbeddingExtractor
from arcvec.ranking.fitting import build_prior_fit
from arcvec.ranking.metapaths import METAPATHS
from arcvec.ranking.mlp import MlpScorer, sum_mlps
from arcvec.ranking.offset import compute_source_offsets
from arcvec.ranking.parameters import Mlp
from arcvec.ranking.walker import MetapathWalker
from arcvec.utils.memory import allocate_aligned


def create_random_mlp(names, unit_count, rng):
    weights = (rng.normal(size=shape).tolist() for shape in (len(names), (unit_count, len(names) + 1), unit_count))
    return Mlp(names, *weights)


@given(st.integers(1, 40), st.integers(0, 70), st.integers(0, 600), st.integers(0, 99))
def test_mlp_scorer_selects_features_by_name_and_sum_mlps_adds_outputs(width, unit_count, row_count, seed):
    rng, names = np.random.default_rng(seed), [f"x{i}" for i in range(width)]
    features = rng.normal(size=(row_count, pad_to_lanes(width + 1))).astype(np.float32)
    mlps, expected = [], 0
    for columns in rng.permutation(width), rng.permutation(width)[: width // 2]:
        mlps.append(mlp := create_random_mlp([names[i] for i in columns], unit_count, rng))
        hidden, x = np.reshape(mlp.hidden, (unit_count, len(columns) + 1)), features[:, columns]
        expected += x @ mlp.linear + np.maximum(x @ hidden[:, :-1].T + hidden[:, -1], 0) @ mlp.output
    np.testing.assert_allclose(MlpScorer(sum_mlps(*mlps), names)(features), expected, atol=2e-3)


@pytest.mark.parametrize("conditions", [[], [1, 0, 0, 1]])
def test_accumulate_gradient_matches_the_per_source_softmax_loss(conditions):
    rng, width, stride = np.random.default_rng(0), 20, 32
    offsets = convert_lengths_to_offsets(np.array([1, 37, 16, 5]))
    features = rng.normal(size=(offsets[-1], stride)).astype(np.float32)
    features[:, width], features[:, width + 1 :] = 1, 0
    labels, base_logits = (rng.random((2, len(features))) * [[1], [3]] * (rng.random(len(features)) < 0.4)).astype(
        np.float32
    )
    shapes = stride, (stride, UNITS_PER_GROUP), UNITS_PER_GROUP, (2, stride), (2, UNITS_PER_GROUP)
    parameters = MlpParameters(*(rng.normal(0, 0.3, shape).astype(np.float32) for shape in shapes))
    is_in_condition = np.repeat(np.eye(2)[conditions] if conditions else np.zeros((4, 2)), np.diff(offsets), axis=0)

    def compute_loss(linear, hidden, output, condition_linear, condition_biases):
        logits = base_logits + (features * (linear + is_in_condition @ condition_linear)).sum(axis=1)
        logits = logits + np.maximum(features @ hidden + is_in_condition @ condition_biases, 0) @ output
        segments = (slice(*offsets[source : source + 2]) for source in (3, 1, 0))
        return sum(labels[rows] @ (np.log(np.exp(logits[rows]).sum()) - logits[rows]) for rows in segments)

    gradient = MlpParameters(*map(np.zeros_like, parameters))
    examples = TrainingExamples(offsets, features, labels, base_logits, np.array(conditions, np.int32))
    accumulate_gradient(
        examples,
        np.array([3, 1, 0]),
        width,
        parameters,
        gradient,
        allocate_aligned(48, UNITS_PER_GROUP),
        allocate_aligned(80),
    )
    for _ in range(4):
        steps = [rng.normal(0, 1e-6, array.shape) for array in parameters]
        difference = (
            compute_loss(*map(np.add, parameters, steps)) - compute_loss(*map(np.subtract, parameters, steps))
        ) / 2
        assert sum(map(np.vdot, gradient, steps)) == pytest.approx(difference, rel=1e-3)


def normalize_l2(rows):
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)


@pytest.mark.parametrize("dim", [16, 21])
def test_extract_features_matches_the_formulas(dim):
    n, rng = 40, np.random.default_rng(0)
    adjacency = reference.generate_matrix(n, 0.2)
    adjacency[:, 5] = adjacency[5] = 0
    graph, (source, target) = reference.graph_from_matrix(adjacency), rng.normal(size=(2, n, dim)).astype(np.float32)
    log_partitions = rng.normal(size=n)
    source[:, -1], target[:, -1] = compute_source_offsets(log_partitions, adjacency.sum(axis=1)), 1
    basis, fit = compute_low_rank_basis(graph), build_prior_fit(graph)
    evaluator = PathMixEvaluator(
        MetapathWalker(graph, None, False, basis, None), fit, [EmbeddingExtractor(graph, source, target)]
    )
    all_rows = np.arange(n, dtype=np.int32)
    pairs = evaluator.walk_to_targets(
        evaluator.walker.create_source_batch(all_rows), Csr(np.arange(n + 1) * n, np.tile(all_rows, n))
    )
    features = extract_features(evaluator.extractors, pairs).T.reshape(-1, n, n)
    actual = dict(zip(get_feature_names(evaluator.extractors), features, strict=False))

    walks, s, t = reference.compute_walks(adjacency), source[:, :-1], target[:, :-1]
    mixed = sum(fit.theta[metapath] * walks[metapath] for metapath in METAPATHS)
    weighted = {metapath: (fit.theta[metapath] + 0.02) * walks[metapath] for metapath in METAPATHS}
    vectors = np.zeros((n, basis.vectors.shape[1]))
    vectors[basis.targets] = basis.vectors
    source_projections = adjacency * np.maximum(adjacency.sum(axis=0), 1) ** -0.25 @ vectors
    expected = {
        "floored log mix": np.log(np.maximum(mixed, np.exp(-16))),
        "reached": mixed > 0,
        "OIO": np.sqrt(weighted["OIO"] / (sum(weighted.values()) + 1e-30)),
        "target in-degree": np.log1p(adjacency.sum(axis=0))[None],
        "source mutual degree": np.log1p((adjacency * adjacency.T).sum(axis=1))[:, None],
        "low rank, coarse": normalize_l2(source_projections[:, :24]) @ vectors[:, :24].T,
        "product": s @ t.T,
        "cosine": normalize_l2(s) @ normalize_l2(t).T,
        "cosine with own targets": normalize_l2(adjacency @ t) @ normalize_l2(t).T,
        "cosine with its in-neighbors": normalize_l2(s) @ normalize_l2(adjacency.T @ s).T,
        "product less level, unreached": (s @ t.T - log_partitions[:, None]) * (mixed == 0),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], np.broadcast_to(values, (n, n)), atol=1e-4, err_msg=name)


def test_low_rank_basis_spans_the_leading_singular_vectors():
    groups = np.arange(400) % 8
    adjacency = reference.generate_matrix(400, 0.6) * (groups[:, None] == groups)
    basis = compute_low_rank_basis(reference.graph_from_matrix(adjacency))
    scaled = adjacency * adjacency.sum(axis=1, keepdims=True) ** -0.25 * adjacency.sum(axis=0) ** -0.25
    leading = np.linalg.svd(scaled)[2][:8, basis.targets]
    np.testing.assert_allclose(np.linalg.norm(leading @ basis.vectors[:, :8], axis=1), 1, atol=0.01)


def test_trophic_levels_recover_the_topological_order():
    order = np.random.default_rng(0).permutation(300)
    adjacency = reference.generate_matrix(300, 0.05, acyclic=True)[np.ix_(order, order)]
    assert np.corrcoef(compute_trophic_levels(reference.graph_from_matrix(adjacency)).values[:, 0], -order)[0, 1] > 0.95
