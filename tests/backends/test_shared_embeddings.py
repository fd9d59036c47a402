"""Training with one embedding matrix for both the users and the items of a two-sided graph."""

import numpy as np
import pytest

from arcvec.backends import open_backend
from arcvec.backends.constants import BLOCK_SIZE, MASKED_LOG_WEIGHT, SampledBatch
from arcvec.backends.interface import RmsPropParameters, TrainingBatch
from arcvec.graph.csr import Csr, RankedLists, convert_lengths_to_offsets

N_NODES, WIDTH, LIST_LENGTH, N_SAMPLES = 200, 16, 6, 21
ROWS = np.arange(N_NODES, dtype=np.int32)
# The samples are padded with the last row or, on Ray, with the last row of each shard. These rows are users.
ITEM_MASKS = {"mixed": ROWS % 4 == 0, "items first": ROWS < N_NODES // 4}
BACKEND_OPTIONS = [
    pytest.param({}, id="cpu"),
    pytest.param({"device": "cuda"}, id="cuda", marks=pytest.mark.cuda),
    pytest.param({"cluster": "local"}, id="ray", marks=pytest.mark.ray),
]


@pytest.fixture(scope="module", params=BACKEND_OPTIONS)
def backend(request):
    with open_backend(2, **request.param) as opened_backend:
        yield opened_backend


def create_user_list_builder(is_item, rng):
    lengths = np.where(is_item, 0, LIST_LENGTH)
    items = np.concatenate([rng.choice(ROWS[is_item], length, replace=False) for length in lengths])
    lists = Csr(convert_lengths_to_offsets(lengths), items, rng.random(len(items), np.float32))

    class UserListBuilder:  # A local class is pickled by value, so Ray's workers need not import it.
        n_nodes, max_entries, sources = N_NODES, len(items), ROWS[~is_item]

        def __call__(self, rows):
            return RankedLists(*lists.take(rows), np.zeros(len(rows), np.int32))

    return UserListBuilder()


def sample_items(users, is_item, rng):
    samples = np.full((-(-len(users) // BLOCK_SIZE), 32), N_NODES - 1, np.int32)
    samples[:, :N_SAMPLES] = np.sort(rng.choice(ROWS[is_item], (len(samples), N_SAMPLES)))
    return SampledBatch(users, samples, np.where(is_item[samples], np.float32(1), MASKED_LOG_WEIGHT))


@pytest.mark.parametrize("layout", ITEM_MASKS)
def test_step_with_shared_matrix_equals_step_with_separate_matrices(backend, layout):
    is_item, rng = ITEM_MASKS[layout], np.random.default_rng(0)
    list_builder = create_user_list_builder(is_item, rng)
    initial_vectors = rng.normal(0, 0.4, (N_NODES, WIDTH)).astype(np.float32)
    rmsprop_parameters = np.float32([RmsPropParameters(0.1, 0.3, 2, 1), RmsPropParameters(0.04, 0.9, 2, 0.5)])
    batch = TrainingBatch(sample_items(list_builder.sources, is_item, rng), rmsprop_parameters)

    def run_step(shared):
        trainer = backend.create_trainer(list_builder, WIDTH, shared)
        for name in ["source"] if shared else ["source", "target"]:
            trainer.write(name, 0, initial_vectors)
        trainer.step(batch)
        names = "source", "target", "source_moments", "target_moments", "log_partitions"
        return trainer.pop_loss(), {name: trainer.read(name).copy() for name in names}

    (loss, separate), (shared_loss, shared) = run_step(False), run_step(True)
    assert shared_loss == loss
    assert (shared["source"] != initial_vectors).any(axis=1).all()
    np.testing.assert_array_equal(shared["log_partitions"], separate["log_partitions"])
    for source, target in ("source", "target"), ("source_moments", "target_moments"):
        np.testing.assert_array_equal(shared[source], np.where(is_item[:, None], separate[target], separate[source]))
        np.testing.assert_array_equal(shared[target], shared[source])
    np.testing.assert_array_equal(separate["target"][~is_item], initial_vectors[~is_item])
