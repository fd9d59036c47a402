"""The kernels are correct when compiled for x86 processors with fewer SIMD instructions than the host has."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from llvmlite import binding

pytestmark = pytest.mark.skipif(
    platform.machine() not in ("x86_64", "AMD64"), reason="the Numba targets are x86 processors"
)

FIT_PROGRAM = """
import sys
import numpy as np
import arcvec
from arcvec.evaluation import communities
from arcvec.training import listwise

listwise.MIN_QUANTIZED_NODES = 0
graph, results = communities(1500, 15_000, seed=1), {}
for n_jobs in 1, 3:
    model = arcvec.ArcVec(32, epochs=4, n_jobs=n_jobs).fit(graph)
    results[f"target {n_jobs}"] = model.embedding_.target
    results[f"recommendations {n_jobs}"] = model.embedding_.recommend(k=1, n_jobs=n_jobs).best.columns
np.savez(sys.argv[1], losses=model.loss_curve_, **results)
"""


def fit_in_subprocess(path, **variables):
    subprocess.run([sys.executable, "-c", FIT_PROGRAM, path], env=os.environ | variables, check=True)
    return np.load(path)


@pytest.fixture(scope="module")
def native_results(tmp_path_factory):
    return fit_in_subprocess(tmp_path_factory.mktemp("native") / "results.npz")


@pytest.mark.parametrize("processor", ["haswell", "generic"])
def test_fit_matches_native_processor_and_is_independent_of_thread_count(processor, native_results, tmp_path):
    if processor == "haswell" and not binding.get_host_cpu_features().get("avx2"):
        pytest.skip("this processor has no AVX2")
    variables = {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    results = fit_in_subprocess(tmp_path / "results.npz", **variables)
    for name in "target", "recommendations":
        np.testing.assert_array_equal(results[f"{name} 1"], results[f"{name} 3"])
    np.testing.assert_allclose(results["losses"], native_results["losses"], rtol=5e-3)
    assert (results["recommendations 1"] == native_results["recommendations 1"]).mean() > 0.8
