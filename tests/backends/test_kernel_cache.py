"""A kernel runs correctly whatever the state of its disk cache."""

import errno
import importlib.util
import logging
import os
import sys
import tempfile

import numba
import pytest

SOURCE = """
from arcvec.backends.cpu.kernels.jit import jit_kernel

@jit_kernel
def add_constant(value):
    return value + {constant}
"""


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def import_kernel(tmp_path, cache_directory, monkeypatch):
    """Return a function that imports the kernel. Each call creates a new dispatcher, as a new process would."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def import_source(constant=1):
        path, source = tmp_path / "cached_kernel.py", SOURCE.format(constant=constant)
        if not path.exists() or path.read_text() != source:
            path.write_text(source)
        specification = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(specification)
        monkeypatch.setitem(sys.modules, path.stem, module)
        specification.loader.exec_module(module)
        return module.add_constant

    return import_source


def fail_writes(patch, suffix):
    replace_file = os.replace

    def replace_or_fail(source, destination):
        if str(destination).endswith(suffix):
            raise OSError(errno.ENOSPC, "No space left on device")
        replace_file(source, destination)

    patch.setattr(os, "replace", replace_or_fail)


@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
@pytest.mark.parametrize(
    "corrupt",
    [lambda _: b"", lambda data: data[: len(data) // 2], lambda data: data[:300] + bytes(64) + data[364:]],
    ids=["empty", "truncated", "overwritten"],
)
def test_corrupt_cache_file_is_replaced(import_kernel, cache_directory, suffix, corrupt):
    import_kernel()(1)
    (path,) = cache_directory.rglob(f"*{suffix}")
    path.write_bytes(corrupt(path.read_bytes()))
    for expected_hit_count in 0, 1:
        kernel = import_kernel()
        assert (kernel(1), kernel.stats.cache_hits.total()) == (2, expected_hit_count)


@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
def test_failed_cache_write_is_logged_once(import_kernel, suffix, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "arcvec")
    fail_writes(monkeypatch, suffix)
    kernel = import_kernel()
    assert (kernel(1), kernel(0.5)) == (2, 1.5)
    assert caplog.text.count("No space left on device") == 1


def test_failed_cache_write_does_not_load_stale_code(import_kernel, monkeypatch):
    assert import_kernel(1)(0) == 1
    with monkeypatch.context() as patch:
        fail_writes(patch, ".nbc")
        assert import_kernel(20)(0) == 20
    assert import_kernel(20)(0) == 20


def test_cache_directory_is_not_probed_with_tempfile(import_kernel, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: pytest.fail("tempfile can hang on Windows"))
    assert import_kernel()(1) == 2
