"""The Ray connection that `open_backend` opens before it creates a `RayBackend`.

It either starts a private cluster on this machine or joins the user's cluster.
"""

import logging
import os
import secrets
import signal
import site
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil

from arcvec.errors import ArcvecError, SettingError, format_option, import_extra
from arcvec.utils.progress import log
from arcvec.utils.scratch import check_directory_writable, remove_on_exit
from arcvec.utils.threads import get_available_cores

CONNECT_TIMEOUT_SECONDS = 5  # For the TCP connection that checks the head node's address.
KILL_TIMEOUT_SECONDS = 5  # For killed Ray processes to exit.
MAX_PARENT_PATH_BYTES = (
    23  # A socket path is limited to 103 bytes. The private directory's name uses 16 and Ray uses 64.
)
NO_LOCAL_NODE_MESSAGE = "No node info found"  # Part of Ray's error message if this machine runs no Ray node.
# Ray's default timeouts add up to many minutes for a port that is open but does not respond.
CONNECT_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_NUM_REDIS_GET_RETRIES": "1",
    "RAY_py_gcs_connect_timeout_s": "3",
    "RAY_gcs_rpc_server_connect_timeout_s": "3",
}
# Ray reads this at import as the timeout for finding a node on this machine. It is unset after the import,
# because it would also shorten the timeout of all later requests.
IMPORT_ENVIRONMENT = {"RAY_gcs_server_request_timeout_seconds": "5"}
UV_HOOK_SETTING = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"
_AUTH_TOKEN = secrets.token_hex(32)  # One token per process, because Ray reads it only once.


@contextmanager
def _override_environment(values: Mapping[str, str]) -> Iterator[None]:
    previous = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in previous.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _select_unset_variables(defaults: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in defaults.items() if name not in os.environ}


def create_private_environment(home: Path) -> dict[str, str]:
    """Return the environment variables for a cluster that binds to loopback, requires a token and contacts no host.

    Even with usage statistics disabled, Ray queries the cloud providers' metadata addresses unless it finds a cluster
    configuration in its home directory. This function therefore writes an empty configuration to `home`.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "USERPROFILE": str(home),  # The home directory on Windows.
        "PYTHONUSERBASE": site.getuserbase(),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, this selects loopback on every platform.
        "RAY_worker_niceness": "0",  # At Ray's default of 15, any other busy process starves the workers.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _AUTH_TOKEN,
    }


@contextmanager
def open_ray_session(address: str, cores: int | None) -> Iterator[None]:
    """Connect to `address` ("local", "auto" or HOST:PORT) for the duration of the context.

    "local" starts a private cluster with `cores` CPUs. An existing Ray connection is reused and left open.
    """
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        if address == "local":
            raise SettingError(
                f"this program is connected to Ray already: use it with {format_option('cluster', 'auto')}"
            )
        yield
        return
    with _start_private_cluster(cores) if address == "local" else _join_cluster(address):
        yield


@contextmanager
def _start_private_cluster(cores: int | None) -> Iterator[None]:
    with _create_private_directory() as directory, _override_environment(create_private_environment(directory)):
        ray = import_extra("ray", "ray", "a cluster")
        ray._private.ray_constants.ENABLE_RAY_CLUSTER = False  # in case Ray was imported before its environment was set
        resources = {"num_cpus": cores or get_available_cores(), "num_gpus": 0}
        with _open_connection(ray, "local", **resources, include_dashboard=False, _temp_dir=str(directory)):
            yield


@contextmanager
def _create_private_directory() -> Iterator[Path]:
    """Yield a temporary directory for a private cluster's home, logs and sockets."""
    parent = Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()).absolute()
    if os.name == "posix" and len(bytes(parent)) > MAX_PARENT_PATH_BYTES:
        parent = Path("/tmp")
    check_directory_writable(parent)
    with remove_on_exit(Path(tempfile.mkdtemp(prefix="arcvec-", dir=parent))) as directory:
        try:
            yield directory
        finally:
            _kill_cluster_processes(directory)


def _kill_cluster_processes(directory: Path) -> None:
    """Kill the child processes whose command line contains `directory`, and their descendants.

    `ray.shutdown` misses the processes of an interrupted start, which would keep writing to `directory`.
    """
    processes = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if str(directory) in " ".join(child.cmdline()):
                processes += [child, *child.children(recursive=True)]
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(processes, KILL_TIMEOUT_SECONDS)


@contextmanager
def _join_cluster(address: str) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(_override_environment(_select_unset_variables(CONNECT_ENVIRONMENT)))
        with _override_environment(_select_unset_variables(IMPORT_ENVIRONMENT)):
            ray = import_extra("ray", "ray", "a cluster")
        if address != "auto":
            _check_reachable(address)
        try:
            stack.enter_context(_open_connection(ray, address))
        except Exception as error:  # Ray raises many exception types.
            raise ArcvecError(
                f"cannot join the Ray cluster at {address}: {_format_connect_error(error, address)}"
            ) from error
        yield


def _check_reachable(address: str) -> None:
    """Raise an error unless `address` has the form HOST:PORT and accepts a TCP connection."""
    try:
        url = urlsplit(f"//{address}")
        if "://" in address or not url.hostname or not url.port:
            raise ValueError
        socket.create_connection((url.hostname, url.port), CONNECT_TIMEOUT_SECONDS).close()
    except ValueError as error:
        raise SettingError(
            f"{format_option('cluster')} must be local, auto, or the HOST:PORT of Ray's head node, not {address!r}"
        ) from error
    except OSError as error:
        raise ArcvecError(f"cannot reach a Ray cluster at {address}: {error.strerror or error}") from error


def _format_connect_error(error: Exception, address: str) -> str:
    if NO_LOCAL_NODE_MESSAGE in str(error.__cause__ or error):
        head = "HOST:PORT" if address == "auto" else address
        return f"this machine is not one of its nodes; run `ray start --address {head} --num-cpus 0` here first"
    return str(error).strip().partition("\n")[0]


@contextmanager
def _open_connection(ray: Any, address: str, **options: Any) -> Iterator[None]:
    """Call `ray.init` on entry and `ray.shutdown` on exit, preserving the SIGTERM handler.

    Ray replaces that handler permanently. A custom handler is restored immediately, and the default one on exit.
    """
    handler = signal.getsignal(signal.SIGTERM)

    def restore_handler() -> None:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)

    with _redirect_ray_output(ray), _disable_uv_hook(ray):
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
            if handler != signal.SIG_DFL:  # The default handler would terminate the process without cleanup.
                restore_handler()
            yield
        finally:
            ray.shutdown()
            restore_handler()


@contextmanager
def _disable_uv_hook(ray: Any) -> Iterator[None]:
    """Stop Ray from uploading the working directory under `uv run`, because the workers need none of its files.

    Ray reads the environment variable at import, so its constant is set instead. An explicit variable is respected.
    """
    constants = ray._private.ray_constants
    was_enabled = getattr(constants, UV_HOOK_SETTING)
    setattr(constants, UV_HOOK_SETTING, was_enabled and UV_HOOK_SETTING in os.environ)
    try:
        yield
    finally:
        setattr(constants, UV_HOOK_SETTING, was_enabled)


@contextmanager
def _redirect_ray_output(ray: Any) -> Iterator[None]:
    """Send Ray's notices, such as the loss of a machine, to the debug log.

    Ray would print them to stdout among a command's results, and has no setting that prevents it.
    """
    module = ray._private.worker
    original_print = module.print_to_stdstream
    module.print_to_stdstream = lambda notice, **_: log.debug("Ray: %s", " ".join(notice["lines"]))
    try:
        yield
    finally:
        module.print_to_stdstream = original_print
