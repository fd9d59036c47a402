import numpy as np
import pytest
import reference

from arcvec.backends import open_backend
from arcvec.backends.interface import RmsPropParameters, TrainingBatch
from arcvec.graph.csr import Csr, RankedLists, convert_lengths_to_offsets
from arcvec.training.sampling import NegativeSampler, select_batch_sources


class RandomListBuilder:
    """Random ranked lists. With `uniform_weights`, a list has one weight and no ties, as in ELTRA's Eq. 12."""

    def __init__(self, n_nodes, max_length, seed, uniform_weights=False):
        rng, self.n_nodes, self.sources = np.random.default_rng(seed), n_nodes, np.arange(n_nodes, dtype=np.int32)
        lengths = rng.integers(1, max_length + 1, n_nodes)
        targets = np.concatenate([rng.permutation(n_nodes)[:length] for length in lengths]).astype(np.int32)
        weights = np.repeat(rng.random(n_nodes), lengths) if uniform_weights else rng.random(len(targets))
        n_tied = rng.integers(0, lengths + 1) * (not uniform_weights)
        self.lists = RankedLists(
            convert_lengths_to_offsets(lengths), targets, weights.astype(np.float32), n_tied.astype(np.int32)
        )
        self.max_entries = len(targets)

    def __call__(self, rows):
        return RankedLists(*Csr(*self.lists[:3]).take(rows), self.lists.n_tied[rows])


def run_step(device, list_builder, vectors, sampled, rmsprop_parameters, mean_square=0.0):
    with open_backend(2, device) as backend:
        trainer = backend.create_trainer(list_builder, vectors.shape[2])
        for name, matrix in zip(("source", "target"), vectors, strict=True):
            trainer.write(name, 0, matrix.astype(np.float32))
            trainer.write(f"{name}_moments", 0, np.tile(np.float32([mean_square, mean_square, 0]), (len(matrix), 1)))
        trainer.step(TrainingBatch(sampled, np.array([rmsprop_parameters, rmsprop_parameters], np.float32)))
        names = "source", "target", "source_moments", "target_moments", "log_partitions"
        return trainer.pop_loss(), {name: trainer.read(name).copy() for name in names}


def generate_case(n_nodes, max_length, n_samples, std=0.4, uniform_weights=False, width=16):
    list_builder, rng = RandomListBuilder(n_nodes, max_length, 1, uniform_weights), np.random.default_rng(2)
    sampled = NegativeSampler(rng.pareto(1, n_nodes), n_samples, 0).sample_batch(list_builder.sources, 0, 0)
    return list_builder, rng.normal(0, std, (2, n_nodes, width)), sampled


# With a mean square of 1, a step equals the negative gradient.
GRADIENT_DESCENT = RmsPropParameters(learning_rate=1, decay=1, l2=0.5, elapsed_epochs=1)


@pytest.mark.parametrize(("n_nodes", "max_length", "n_samples"), [(140, 40, 20), (40, 40, 16), (21, 10, None)])
def test_step_loss_and_gradient_match_reference(device, n_nodes, max_length, n_samples):
    list_builder, vectors, sampled = generate_case(n_nodes, max_length, n_samples)
    loss, state = run_step(device, list_builder, vectors, sampled, GRADIENT_DESCENT, 1.0)
    assert loss == pytest.approx(reference.compute_list_loss(*vectors, list_builder.lists, sampled), rel=1e-5)

    def compute_objective(point):
        return reference.compute_list_loss(*point, list_builder.lists, sampled) + 0.25 * np.square(point).sum()

    gradient = vectors - np.stack([state["source"], state["target"]])
    for direction in np.random.default_rng(3).normal(0, 1e-5, (4, *vectors.shape)):
        difference = (compute_objective(vectors + direction) - compute_objective(vectors - direction)) / 2
        assert (gradient * direction).sum() == pytest.approx(difference, rel=1e-3)


def test_step_loss_equals_equation_12_if_all_nodes_are_sampled(device):
    list_builder, vectors, sampled = generate_case(30, 12, None, uniform_weights=True)
    loss, _ = run_step(device, list_builder, vectors, sampled, GRADIENT_DESCENT, 1.0)
    assert loss == pytest.approx(reference.compute_equation_12(*vectors, list_builder.lists), rel=1e-5)


def test_first_step_rms_equals_learning_rate(device):
    list_builder, vectors, sampled = generate_case(20, 8, 16)
    _, state = run_step(device, list_builder, vectors, sampled, RmsPropParameters(0.1, 0.9, 0, 1))
    np.testing.assert_allclose(np.sqrt(np.square(state["source"] - vectors[0]).mean(axis=1)), 0.1, rtol=1e-3)


def test_step_stays_finite_with_large_scores(device):
    loss, state = run_step(device, *generate_case(20, 20, 16, std=8), RmsPropParameters(0.1, 0.9, 1, 1))
    assert np.isfinite(loss)
    assert all(np.isfinite(array).all() for array in state.values())


@pytest.mark.cuda
@pytest.mark.parametrize(("n_nodes", "max_length", "width"), [(135, 70, 48), (20, 20, 2048)])
def test_cuda_step_matches_cpu_step(monkeypatch, n_nodes, max_length, width):
    monkeypatch.setattr("arcvec.backends.cuda.launch_config.SEGMENT", 8)  # Most targets' sums then span segments.
    arguments = (
        *generate_case(n_nodes, max_length, 40, std=3 / width**0.5, width=width),
        RmsPropParameters(0.1, 0.9, 2, 1),
    )
    (cpu_loss, cpu_state), (gpu_loss, gpu_state) = run_step("cpu", *arguments), run_step("cuda", *arguments)
    assert gpu_loss == pytest.approx(cpu_loss, rel=1e-5)
    for name in cpu_state:
        np.testing.assert_allclose(gpu_state[name], cpu_state[name], rtol=1e-3, atol=1e-4, err_msg=name)


def test_negative_sampler_estimates_sum_without_bias():
    rng = np.random.default_rng(0)
    values, sampler = rng.random(500), NegativeSampler(rng.pareto(1, 500), 20, 0)
    _, samples, log_weights = sampler.sample_batch(np.arange(128 * 4000), 0, 0)
    assert (np.diff(samples) >= 0).all()
    assert (values[samples] * np.exp(log_weights)).sum(axis=1).mean() == pytest.approx(values.sum(), rel=0.02)


@pytest.mark.parametrize("n_nodes", [24, 25, 1000])
def test_select_batch_sources_returns_each_source_once_per_epoch(n_nodes):
    batches = [select_batch_sources(0, np.arange(n_nodes), 3, index, 24) for index in range(24)]
    assert all(len(batch) and (np.diff(batch) > 0).all() for batch in batches)
    assert sorted(np.concatenate(batches)) == list(range(n_nodes))
