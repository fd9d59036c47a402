import numpy as np
import pytest
from hypothesis import given, strategies as st

from arcvec.backends.ray import disk


@given(st.integers(0, 99), st.integers(1, 60), st.integers(1, 400))
def test_permute_rows_on_disk_is_correct_at_any_chunk_size(seed, n_rows, bytes_per_chunk):
    rng = np.random.default_rng(seed)
    order, rows = rng.permutation(n_rows).astype(np.int32), rng.random((n_rows, 4), np.float32)
    matrix = disk.allocate_on_disk(rows.shape)
    matrix[:] = rows
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(disk, "BYTES_PER_CHUNK", bytes_per_chunk)
        disk.permute_rows_on_disk(matrix[:, :3], order)
    np.testing.assert_array_equal(matrix[order, :3], rows[:, :3])
    np.testing.assert_array_equal(matrix[:, 3], rows[:, 3])
