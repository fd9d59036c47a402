"""The private Ray cluster that `--cluster local` starts, and the cleanup of its processes and files."""

import ntpath
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import arcvec
from arcvec.backends import open_backend
from arcvec.backends.ray.session import create_private_environment, open_ray_session
from arcvec.backends.ray.worker import RayWorker

pytestmark = pytest.mark.ray

WORKER_TITLE = f"ray::{RayWorker.__name__}"  # Ray derives an actor's process title from its class name.
START_TIMEOUT_SECONDS, EXIT_TIMEOUT_SECONDS = 120, 300


def wait_for_descendant(command_process, title):
    """Return all descendants of `command_process` as soon as the process title of one of them contains `title`."""
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while command_process.poll() is None:
        if time.monotonic() > deadline:
            command_process.terminate()  # Unlike SIGKILL, SIGTERM lets the command shut down its cluster.
            command_process.communicate(timeout=EXIT_TIMEOUT_SECONDS)
            pytest.fail(f"no process title contained {title!r} within {START_TIMEOUT_SECONDS} s")
        with suppress(psutil.Error):
            processes = psutil.Process(command_process.pid).children(recursive=True)
            if any(title in process.cmdline()[0] for process in processes if process.cmdline()):
                return processes
        time.sleep(0.02)
    pytest.fail(f"the command exited before a process title contained {title!r}:\n{command_process.stderr.read()}")


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def run_embed_command(directory, *options, process_title=WORKER_TITLE, long_tmpdir=False):
    """Yield an `arcvec embed` process once a descendant has `process_title`.

    On exit, assert that no process or file of its cluster remains.
    """
    (directory / "edges").write_text("a b\nb c\nc a\nc d\n")
    command = [sys.executable, "-m", "arcvec", "embed", "edges", "-o", "m", "--cluster", "local", *map(str, options)]
    with tempfile.TemporaryDirectory(prefix="long" * 20 * long_tmpdir, dir="/tmp") as tmpdir:
        environment = os.environ | {"TMPDIR": tmpdir}
        with subprocess.Popen(
            command, cwd=directory, env=environment, stderr=subprocess.PIPE, text=True
        ) as command_process:
            try:
                processes = wait_for_descendant(command_process, process_title)
                server = next(process for process in processes if process.name() == "gcs_server")
                log_option = next(argument for argument in server.cmdline() if argument.startswith("--log_dir="))
                log_directory = Path(log_option.partition("=")[2])
                assert log_directory.is_dir()
                yield command_process
                stderr = command_process.communicate(timeout=EXIT_TIMEOUT_SECONDS)[1]
            finally:
                command_process.kill()
        assert "Traceback" not in stderr
        assert not list(filter(is_running, processes))
        assert not log_directory.parents[1].exists()
        assert not list(Path(tmpdir).iterdir())


@pytest.mark.parametrize(("n_workers", "long_tmpdir"), [(1, True), (3, False)])
def test_local_cluster_matches_single_machine_and_shuts_down(tmp_path, n_workers, long_tmpdir):
    with run_embed_command(
        tmp_path, "--threads", n_workers, "--dim", 32, "--epochs", 3, long_tmpdir=long_tmpdir
    ) as command_process:
        pass
    assert command_process.returncode == 0
    expected = arcvec.ArcVec(32, epochs=3).fit(tmp_path / "edges").embedding_
    np.testing.assert_allclose(arcvec.load(tmp_path / "m").target, expected.target, atol=1e-2)


@pytest.mark.parametrize("process_title", ["raylet", WORKER_TITLE], ids=["starting", "working"])
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM], ids=lambda signal_number: signal_number.name)
def test_local_cluster_shuts_down_on_signal(tmp_path, signal_number, process_title):
    with run_embed_command(
        tmp_path, "--threads", 1, "--dim", 32, "--epochs", 100_000, process_title=process_title
    ) as command_process:
        command_process.send_signal(signal_number)
    assert command_process.returncode != 0


def test_interrupted_start_leaves_no_process_if_caller_continues(monkeypatch):
    from ray._private.node import Node

    existing_children, started_processes = psutil.Process().children(), []

    def raise_interrupt(node):
        started_processes.extend(child for child in psutil.Process().children() if child not in existing_children)
        raise KeyboardInterrupt

    monkeypatch.setattr(Node, "start_ray_processes", raise_interrupt)
    with pytest.raises(KeyboardInterrupt), open_backend(1, cluster="local"):
        pass
    assert started_processes
    assert not list(filter(is_running, started_processes))


def test_open_backend_preserves_sigterm_handler():
    def handle_sigterm(signal_number, frame):
        raise SystemExit

    previous_handler = signal.signal(signal.SIGTERM, handle_sigterm)
    try:
        with open_backend(1, cluster="local"):
            assert signal.getsignal(signal.SIGTERM) is handle_sigterm
        assert signal.getsignal(signal.SIGTERM) is handle_sigterm
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


@pytest.mark.parametrize("path_module", [os.path, ntpath], ids=["native", "windows"])
def test_create_private_environment_provides_config_that_disables_cloud_probes(path_module, tmp_path, monkeypatch):
    for name, value in create_private_environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    assert Path(path_module.expanduser("~/ray_bootstrap_config.yaml")).read_text() == "{}"


@pytest.mark.parametrize("address", ["local", "auto"])
@pytest.mark.parametrize("is_requested", [False, True])
def test_uv_run_uploads_the_working_directory_only_on_request(address, is_requested, monkeypatch):
    import ray
    from ray._private import ray_constants, worker
    from ray._private.runtime_env import uv_runtime_env_hook

    runtime_environments = []

    def record_runtime_environment(*_, **__):
        runtime_environments.append(worker._maybe_modify_runtime_env({}, False))

    monkeypatch.setattr(ray, "init", record_runtime_environment)
    monkeypatch.setattr(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", True)
    monkeypatch.setattr(uv_runtime_env_hook, "_get_uv_run_cmdline", lambda: ["uv", "run", "arcvec"])
    monkeypatch.delenv("RAY_ENABLE_UV_RUN_RUNTIME_ENV", raising=False)
    if is_requested:
        monkeypatch.setenv("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "1")
    with open_ray_session(address, 1):
        assert ("working_dir" in runtime_environments[0]) == is_requested
    assert ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV
