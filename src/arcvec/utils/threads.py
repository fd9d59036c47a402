"""The thread pool on which backends run kernels that release the GIL, and the limit on BLAS threads.

Short tasks from a shared queue balance the load of high-degree nodes, keep Ctrl-C responsive and work after `fork`.
Numba's `prange` does none of these.
"""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from threadpoolctl import ThreadpoolController

from arcvec.utils.cgroups import read_cpu_quota
from arcvec.utils.chunking import split_range

Item = TypeVar("Item")
Result = TypeVar("Result")

TASKS_PER_THREAD = 6  # Enough to balance tasks of unequal cost.
MAX_PENDING_PER_THREAD = 3  # The number of tasks per thread that `map_ordered` submits ahead of its consumer.


def get_available_cores() -> int:
    """Return the number of cores in this process's CPU affinity, capped by its cgroup CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cores, read_cpu_quota()))


class SerialBlasExecutor(ThreadPoolExecutor):
    """An executor whose threads are covered by `limit_blas_threads`, whichever thread entered it."""

    def submit(self, task: Callable[..., Result], /, *arguments: Any, **keywords: Any) -> Future[Result]:
        def run_task() -> Result:
            limit_blas_threads.limit_worker_thread()
            return task(*arguments, **keywords)

        return super().submit(run_task)


class ThreadPool:
    """Runs tasks on up to `thread_count` threads."""

    def __init__(self, thread_count: int) -> None:
        self.thread_count = thread_count
        self._executor = SerialBlasExecutor(thread_count, thread_name_prefix="arcvec")

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)

    def split_tasks(self, count: int, max_size: int) -> list[slice]:
        """Split `range(count)` into about `TASKS_PER_THREAD` slices per thread, each of at most `max_size` items."""
        even_size = math.ceil(count / (TASKS_PER_THREAD * self.thread_count))
        return split_range(count, max(1, min(max_size, even_size)))

    def run(self, task: Callable[[Item], object], items: Iterable[Item]) -> None:
        """Call `task` on every item, and wait for all calls. The calling thread runs tasks too."""
        queue = deque(items)

        def drain_queue() -> None:
            while True:
                try:
                    item = queue.popleft()
                except IndexError:
                    return
                task(item)

        futures = [self._executor.submit(drain_queue) for _ in range(min(self.thread_count, len(queue)) - 1)]
        try:
            drain_queue()
        except BaseException:
            queue.clear()
            wait(futures)
            raise
        for future in futures:
            future.result()

    def map_ordered(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield `task(item)` for each item in order, with a bounded number of tasks pending."""
        if self.thread_count == 1:
            yield from map(task, items)
            return
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(self._executor.submit(task, item))
            if len(pending) > MAX_PENDING_PER_THREAD * self.thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class ThreadLocalFactory(Generic[Result]):
    """A callable that returns the current thread's own `factory(*arguments)`, created on first use."""

    def __init__(self, factory: Callable[..., Result], *arguments: Any) -> None:
        self._factory, self._arguments = factory, arguments
        self._local = threading.local()

    def __call__(self) -> Result:
        if not hasattr(self._local, "value"):
            self._local.value = self._factory(*self._arguments)
        return self._local.value

    def __reduce__(self) -> tuple[Any, ...]:
        return ThreadLocalFactory, (self._factory, *self._arguments)


def _limit_blas(libraries: ThreadpoolController, limits: ExitStack) -> None:
    """Set to 1 each thread count that is not 1 as seen from the current thread. Closing `limits` restores them."""
    for library in libraries.lib_controllers:
        if library.num_threads != 1:
            limits.enter_context(libraries.select(filepath=library.filepath).limit(limits=1))


@dataclass
class _ThreadBlasState:
    """One thread's nesting depth in `limit_blas_threads`, and the per-thread limits that it has set."""

    user_count: int = 0
    limits: ExitStack = field(default_factory=ExitStack)
    limited_paths: frozenset[str] = frozenset()  # The libraries that `limit_worker_thread` has handled.


class _BlasThreadLimiter:
    """A context manager factory that limits BLAS to one thread while any pool runs, which fixes its summation order.

    OpenBLAS with pthreads has one limit per process, so the users are reference-counted. Only the thread that set that
    limit may restore it, so a dedicated thread does both. MKL and OpenBLAS with OpenMP have one limit per thread, so
    the calling thread and the threads of each `SerialBlasExecutor` then set any limit that is still not 1.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock, self._reference_count, self._limits = threading.Lock(), 0, ExitStack()
        self._library_paths: frozenset[str] = frozenset()
        self._get_thread_state = ThreadLocalFactory(_ThreadBlasState)

    @contextmanager
    def __call__(self) -> Iterator[None]:
        state = self._get_thread_state()
        with self._lock:
            if not self._reference_count:
                self._executor = ThreadPoolExecutor(1)
            self._reference_count += 1
            state.user_count += 1
            self._libraries = ThreadpoolController().select(user_api="blas")  # More may have been loaded since.
            self._library_paths = frozenset(library.filepath for library in self._libraries.lib_controllers)
            self._executor.submit(_limit_blas, self._libraries, self._limits).result()
            _limit_blas(self._libraries, state.limits)
        try:
            yield
        finally:
            with self._lock:
                self._reference_count -= 1
                state.user_count -= 1
                # A generator that holds this context may be finalized in another thread.
                if not state.user_count and state is self._get_thread_state():
                    state.limits.close()
                if not self._reference_count and threading.main_thread().is_alive():  # Executors reject tasks at exit.
                    self._executor.submit(self._limits.close)
                    self._executor.shutdown()

    def limit_worker_thread(self) -> None:
        """If any thread is inside the context, set the current thread's own limits for the rest of its lifetime."""
        state = self._get_thread_state()
        if self._reference_count and state.limited_paths != self._library_paths:
            with self._lock:
                # Without a user, this would set the process-wide limit, and nothing would restore it.
                if self._reference_count:
                    _limit_blas(self._libraries, ExitStack())
                    state.limited_paths = self._library_paths


limit_blas_threads = _BlasThreadLimiter()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=limit_blas_threads.reset)
