"""Large graphs are trained in int16, and their embeddings are dequantized and permuted in place."""

import numpy as np
import pytest
from hypothesis import given, strategies as st

import arcvec
from arcvec.backends import open_backend
from arcvec.backends.constants import INT16_MAX, QUANTIZATION_STEP
from arcvec.backends.cpu.trainer import CpuTrainerState
from arcvec.backends.interface import RmsPropParameters, TrainingBatch
from arcvec.evaluation import link_prediction, split
from arcvec.proximity.base import ProximityContext
from arcvec.training.checkpoints import Checkpointer
from arcvec.training.ranked_lists import TiedListBuilder
from arcvec.training.sampling import NegativeSampler


@pytest.fixture
def step_dtypes(monkeypatch):
    """Lower `MIN_QUANTIZED_NODES` to 0, and return a list that records the dtype of the embeddings at each step."""
    monkeypatch.setattr("arcvec.training.listwise.MIN_QUANTIZED_NODES", 0)
    dtypes, step = [], CpuTrainerState.step
    monkeypatch.setattr(
        CpuTrainerState, "step", lambda self, batch: dtypes.append(self.read("target").dtype) or step(self, batch)
    )
    return dtypes


def run_step(graph, initial_vectors, learning_rate, quantized):
    sources = np.arange(graph.n_nodes, dtype=np.int32)
    with open_backend(2) as backend:
        evaluator = arcvec.Katz().fit(graph, backend).create_evaluator(graph, ProximityContext(backend))
        list_builder = TiedListBuilder(evaluator.get_top_k, graph.outgoing, sources, 10, domain=graph.domain)
        trainer = backend.create_trainer(list_builder, 16, quantized=quantized)
        for name in "source", "target":
            trainer.write(name, 0, initial_vectors)
        sampled = NegativeSampler(np.ones(graph.n_nodes), 32, 0).sample_batch(sources, 0, 0)
        trainer.step(TrainingBatch(sampled, np.array([RmsPropParameters(learning_rate, 0.9, 1, 1)] * 2, np.float32)))
        return trainer.get_target_weights(), trainer.pop_loss(), np.stack(trainer.finish(["source", "target"]))


@pytest.mark.parametrize("learning_rate", [0.1, 30])
def test_quantized_step_equals_rounded_and_clipped_float32_step(community_graph, learning_rate):
    integers = np.random.default_rng(0).integers(-900, 900, (community_graph.n_nodes, 16))
    initial_vectors = (integers * QUANTIZATION_STEP).astype(np.float32)
    weights, loss, unquantized = run_step(community_graph, initial_vectors, learning_rate, quantized=False)
    quantized_weights, quantized_loss, quantized = run_step(
        community_graph, initial_vectors, learning_rate, quantized=True
    )
    np.testing.assert_allclose(quantized_weights, weights, rtol=2**-8)
    assert quantized_loss == pytest.approx(loss, rel=2**-9)
    error = quantized - unquantized.clip(-INT16_MAX * QUANTIZATION_STEP, INT16_MAX * QUANTIZATION_STEP)
    assert abs(error).max() < QUANTIZATION_STEP + learning_rate / 20
    assert abs(error.mean()) < QUANTIZATION_STEP / 10 + learning_rate / 1e4
    assert (quantized % QUANTIZATION_STEP == 0).all()


@pytest.mark.parametrize("bipartite", [False, True])
@pytest.mark.parametrize("method", [arcvec.ArcVec, arcvec.ELTRA])
def test_quantized_training_matches_float32_quality(community_graph, method, bipartite, request):
    edge_split = split(arcvec.Graph.from_edges(*community_graph.edges().T, bipartite=bipartite))
    unquantized = method(32).fit(edge_split.train)
    step_dtypes = request.getfixturevalue("step_dtypes")
    quantized = method(32).fit(edge_split.train)
    assert step_dtypes[0] == np.int16
    assert quantized.loss_curve_[-1] == pytest.approx(unquantized.loss_curve_[-1], rel=1e-3)
    quantized_auc, float32_auc = (
        link_prediction(model.embedding_, edge_split)["auc"].value for model in (quantized, unquantized)
    )
    assert quantized_auc == pytest.approx(float32_auc, abs=0.005)


@pytest.mark.parametrize("bipartite", [False, True])
def test_quantized_update_starts_from_existing_vectors(community_graph, bipartite, request):
    edges = np.random.default_rng(0).permutation(community_graph.edges())
    original = arcvec.ELTRA(32).fit(arcvec.Graph.from_edges(*edges[3000:].T, bipartite=bipartite)).embedding_
    unquantized = arcvec.update(original, edges[:3000])
    step_dtypes = request.getfixturevalue("step_dtypes")
    quantized = arcvec.update(original, edges[:3000])
    assert step_dtypes[0] == np.int16
    assert abs(quantized.source - unquantized.source).mean() < 0.05 * abs(unquantized.source).mean()


@pytest.mark.parametrize("setting", [{"learning_rate": 1e-3}, {"learning_rate": 2}, {"l2": 0}, {"n_components": 4}])
def test_extreme_settings_disable_quantization(community_graph, step_dtypes, setting):
    arcvec.ELTRA(16, epochs=1).set_params(**setting).fit(community_graph)
    assert set(step_dtypes) == {np.dtype(np.float32)}


def test_quantized_training_is_bit_identical_across_resume_and_thread_count(
    community_graph, step_dtypes, tmp_path, monkeypatch
):
    monkeypatch.setattr(Checkpointer, "discard", lambda self: None)
    path = tmp_path / "checkpoint"
    uninterrupted = (
        arcvec.ELTRA(16, epochs=3, n_jobs=1).fit(community_graph, checkpoint=path, checkpoint_every=0).embedding_
    )
    n_steps = len(step_dtypes)
    resumed = arcvec.ELTRA(16, epochs=3, n_jobs=3).fit(community_graph, checkpoint=path, resume=True).embedding_
    assert len(step_dtypes) - n_steps == n_steps / 3
    np.testing.assert_array_equal(resumed.source, uninterrupted.source)
    np.testing.assert_array_equal(resumed.target, uninterrupted.target)


@given(st.integers(1, 40), st.integers(1, 5), st.integers(0, 99))
def test_permute_rows_works_in_place(n_rows, width, seed):
    rng = np.random.default_rng(seed)
    matrix, order = rng.random((n_rows, 5), np.float32)[:, :width], rng.permutation(n_rows).astype(np.int32)
    original = matrix.copy()
    with open_backend(1) as backend:
        backend.permute_rows([matrix], order)
    np.testing.assert_array_equal(matrix[order], original)
