"""Behavior specific to the CUDA backend: segmented sums, prerequisite checks and out-of-memory errors."""

import shutil
import sysconfig

import numpy as np
import pytest
import scipy.sparse as sp

import arcvec
from arcvec.backends import open_backend
from arcvec.graph.csr import convert_lengths_to_offsets

pytestmark = pytest.mark.cuda
torch = pytest.importorskip("torch")
pytest.importorskip("triton")

from arcvec.backends.cuda import device, launch_config, segment_sums  # noqa: E402

EDGES = np.array([[0, 1], [1, 2], [2, 0]])


@pytest.mark.parametrize("width", [3, 16])
def test_multiply_sparse_dense_is_exact_at_any_segment_boundary(monkeypatch, width):
    monkeypatch.setattr(launch_config, "SEGMENT", 4)
    monkeypatch.setattr(segment_sums, "allocate_empty", lambda *shape: device.allocate_empty(*shape).fill_(np.nan))
    rng = np.random.default_rng(0)
    offsets = convert_lengths_to_offsets(np.array([0, 4, 8, 1, 2, 0, 1, 3, 5, 90, 4, 1, 0, 11, 0]))
    rows = rng.integers(9, size=offsets[-1], dtype=np.int32)
    factors, matrix = (rng.integers(1, 9, shape).astype(np.float32) for shape in (len(rows), (9, width)))
    arguments = [device.to_device(array) for array in (offsets, rows, factors, matrix)]
    product = device.to_host(segment_sums.multiply_sparse_dense(*arguments))
    np.testing.assert_array_equal(product, sp.csr_array((factors, rows, offsets), (len(product), 9)) @ matrix)
    is_precomputed = np.isfinite(device.to_host(segment_sums.compute_segment_sums(*arguments))).all(axis=1)
    assert is_precomputed[offsets[9] // 4 : offsets[10] // 4].all()  # No single Triton program adds all 90 terms.


@pytest.fixture
def mock_gpu(monkeypatch):
    """Make PyTorch report that a GPU is available."""
    monkeypatch.setattr(device, "DEVICE", "cuda")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.delenv("CC", raising=False)


@pytest.mark.parametrize("variable", ["PATH", "CC"])
def test_open_backend_rejects_missing_c_compiler(mock_gpu, monkeypatch, tmp_path, variable):
    monkeypatch.setenv(variable, str(tmp_path / "missing"))
    with pytest.raises(arcvec.ArcvecError, match="needs a C compiler"), open_backend(device="cuda"):
        pytest.fail("open_backend did not raise before entering the context")


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_open_backend_rejects_missing_python_headers(mock_gpu, monkeypatch, tmp_path):
    monkeypatch.setattr(sysconfig, "get_path", lambda *_: str(tmp_path))
    with pytest.raises(arcvec.ArcvecError, match="Python's C headers"), open_backend(device="cuda"):
        pytest.fail("open_backend did not raise before entering the context")
    (tmp_path / "Python.h").touch()
    with open_backend(1, "cuda") as backend:
        assert backend.thread_count == 1


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("Tried\nto allocate"), RuntimeError("CUDA: out of memory")])
@pytest.mark.parametrize(
    "operation",
    [
        lambda: arcvec.ELTRA(2, device="cuda").fit(EDGES),
        lambda: arcvec.HOPE(2, device="cuda").fit(EDGES),
        lambda: arcvec.HOPE(2).fit(EDGES).embedding_.recommend(device="cuda"),
    ],
    ids=["training", "svd", "search"],
)
def test_gpu_out_of_memory_raises_single_line_error(monkeypatch, operation, error):
    def raise_error(*arguments, **options):
        raise error

    monkeypatch.setattr(torch, "empty", raise_error)
    with pytest.raises(arcvec.ArcvecError) as raised:
        operation()
    assert str(raised.value) == "the GPU ran out of memory: lower n_components, or use device='cpu'"
