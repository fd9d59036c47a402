"""Compute backends: graph walks, the listwise training step, sparse products and top-k search on each device.

Training and inference call `open_backend`, which selects the CPU, CUDA or Ray implementation of `interface.Backend`.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from numbers import Integral
from typing import Literal

from arcvec.backends.cpu.backend import CpuBackend
from arcvec.backends.interface import Backend
from arcvec.errors import SettingError, format_option, import_extra
from arcvec.utils.threads import get_available_cores

MAX_THREADS = 1024  # The largest valid `n_jobs`.


@contextmanager
def open_backend(threads: int | None = None, device: str = "cpu", cluster: str | None = None) -> Iterator[Backend]:
    """Yield the backend for `device` or for the Ray `cluster`, and close it on exit.

    `threads` follows scikit-learn's `n_jobs`: None and -1 use all cores, -2 all but one, and so on.
    """
    threads = _resolve_thread_count(threads, cluster)
    if device not in ("cpu", "cuda"):
        raise SettingError(f"{format_option('device')} must be cpu or cuda, not {device!r}")
    if device == "cuda" and cluster is not None:
        raise SettingError(
            f"a cluster uses only CPUs: choose either {format_option('device', 'cuda')} or {format_option('cluster')}"
        )
    backend: Backend
    if cluster is not None:
        from arcvec.backends.ray.session import open_ray_session

        with open_ray_session(cluster, threads):
            from arcvec.backends.ray.backend import RayBackend

            with closing(RayBackend(threads, is_local=cluster == "local")) as backend:
                yield backend
        return
    if device == "cuda":
        for module in "torch", "triton":
            import_extra(module, "cuda", format_option("device", "cuda"))
        from arcvec.backends.cuda.backend import CudaBackend
        from arcvec.backends.cuda.device import translate_oom_errors

        with translate_oom_errors(), closing(CudaBackend(threads or get_available_cores())) as backend:
            yield backend
        return
    with closing(CpuBackend(threads or get_available_cores())) as backend:
        yield backend


def _resolve_thread_count(n_jobs: int | None, cluster: str | None) -> int | None:
    """Convert `n_jobs` to a positive thread count, or to None for all cores, which on a cluster are the workers'."""
    if n_jobs is None or n_jobs == -1:
        return None
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0 or n_jobs > MAX_THREADS:
        raise SettingError(
            f"{format_option('n_jobs')} must be a nonzero integer of at most {MAX_THREADS}, not {n_jobs!r}"
        )
    if n_jobs > 0:
        return int(n_jobs)
    if cluster not in (None, "local"):
        raise SettingError(
            f"on a cluster, {format_option('n_jobs')} must be positive, or -1 for all cores, not {n_jobs}"
        )
    return max(1, get_available_cores() + 1 + int(n_jobs))


Device = Literal["cpu", "cuda"]


@dataclass(frozen=True)
class ComputeConfig:
    """The arguments of `open_backend`, stored so that a backend can be opened later."""

    n_jobs: int | None = None
    device: Device = "cpu"
    cluster: str | None = None

    def open_backend(self) -> AbstractContextManager[Backend]:
        return open_backend(self.n_jobs, self.device, self.cluster)

    @contextmanager
    def share_backend(self) -> Iterator["ComputeConfig"]:
        """Yield a configuration whose `open_backend` returns one backend, open from its first use until exit."""
        with ExitStack() as stack:
            yield _SharedComputeConfig(
                self.n_jobs, self.device, self.cluster, cache(lambda: stack.enter_context(self.open_backend()))
            )


@dataclass(frozen=True)
class _SharedComputeConfig(ComputeConfig):
    get_backend: Callable[[], Backend] | None = None

    def open_backend(self) -> AbstractContextManager[Backend]:
        assert self.get_backend is not None
        return nullcontext(self.get_backend())
