"""The driver's pool of `RayWorker` actors: their lifecycle, data transfer to them and task distribution."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from pickle import PickleBuffer
from typing import Any

import numpy as np
import ray
from ray import cloudpickle

from arcvec.backends.interface import Item, Result
from arcvec.backends.ray.worker import RayWorker
from arcvec.backends.recovery import WorkerLostError, iter_attempts
from arcvec.errors import ArcvecError, format_option
from arcvec.utils.chunking import split_range
from arcvec.utils.progress import report_progress

START_TIMEOUT_SECONDS = 120  # For all workers to start.
POLL_INTERVAL_SECONDS = 1  # Between checks of the cluster's machines while the workers start.
ITEMS_PER_THREAD = 4  # The number of items per worker thread in one remote call.
MAX_PENDING_CALLS = 2  # Per worker.
# A buffer larger than `MAX_INLINE_BYTES` is sent outside the pickle, in chunks of `CHUNK_BYTES`.
MAX_INLINE_BYTES, CHUNK_BYTES = 1 << 20, 1 << 25
WORKER_LOST_ERRORS = ray.exceptions.RayActorError, ray.exceptions.ObjectLostError, ray.exceptions.OutOfMemoryError


def serialize_value(value: Any) -> bytes:
    """Pickle a small `value`, which may contain read-only arrays from Ray's object store."""
    return cloudpickle.dumps(value, protocol=4)  # With later protocols, a read-only array stays read-only.


def get_machine_resources() -> list[dict[str, float]]:
    """Return the Ray resources of each live machine that has at least one CPU."""
    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    with_cores = [resources for resources in alive if resources.get("CPU", 0) >= 1]
    if not with_cores:
        raise ArcvecError("the Ray cluster has no CPUs")
    return with_cores


class WorkerPool:
    """One long-lived worker per machine or, with `worker_per_core`, per core."""

    def __init__(self, max_threads: int | None, worker_per_core: bool) -> None:
        self._max_threads, self._worker_per_core = max_threads, worker_per_core
        self._workers: list[Any] = []
        self._thread_counts: list[int] = []  # Per worker.
        self._is_ready = False

    @property
    def worker_count(self) -> int:
        """The number of workers that the most recent `start` created."""
        return len(self._thread_counts)

    def _compute_thread_counts(self) -> list[int]:
        cores = [int(machine["CPU"]) for machine in get_machine_resources()]
        if self._worker_per_core:
            return [1] * sum(cores)
        return sorted((min(count, self._max_threads or count) for count in cores), reverse=True)

    def start(self) -> None:
        """Start workers on the live machines, without waiting until they are ready."""
        self._thread_counts = self._compute_thread_counts()
        actor = ray.remote(scheduling_strategy="SPREAD", enable_task_events=False)(RayWorker)
        self._workers = [
            actor.options(num_cpus=thread_count).remote(index, thread_count)
            for index, thread_count in enumerate(self._thread_counts)
        ]

    def stop(self) -> None:
        self._is_ready = False
        while self._workers:
            ray.kill(self._workers.pop())

    def get_workers(self) -> list[Any]:
        """Return the worker handles once all workers are ready. If a worker was lost, restart all of them."""
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not self._is_ready:
            # Ray lists a lost machine as alive for many seconds, and a worker sized for it would never start.
            if not self._workers or self._compute_thread_counts() != self._thread_counts:
                self.stop()
                self.start()
            try:
                self.get_results([worker.ping.remote() for worker in self._workers], POLL_INTERVAL_SECONDS)
                self._is_ready = True
            except ray.exceptions.GetTimeoutError:
                if time.monotonic() > deadline:
                    advice = f"free them, or ask for fewer with {format_option('n_jobs')}"
                    raise ArcvecError(f"the cluster's CPUs are busy: {advice}") from None
        return self._workers

    def get_results(self, object_refs: Any, timeout: float | None = None) -> Any:
        """Return `ray.get(object_refs)`, and re-raise a worker's exception without Ray's wrapper.

        If a worker was lost, stop all workers and raise `WorkerLostError`.
        """
        try:
            return ray.get(object_refs, timeout=timeout)
        except (ray.exceptions.RayTaskError, *WORKER_LOST_ERRORS) as error:
            cause: Any = error
            while isinstance(cause, ray.exceptions.RayTaskError):
                cause = cause.cause
            if not isinstance(cause, WORKER_LOST_ERRORS):
                raise cause from None
            self.stop()
            if getattr(cause, "actor_init_failed", False):
                raise ArcvecError(
                    "a worker cannot start: install the same arcvec on every machine of the cluster"
                ) from error
            raise WorkerLostError("a worker was lost") from error

    def broadcast(self, method: str, value: Any) -> None:
        """Call the `RayWorker` method named `method` on every worker with the serialized `value`, and wait."""
        payload_ref = self.send_value(value, self.get_workers())
        self.get_results([getattr(worker, method).remote(payload_ref) for worker in self.get_workers()])

    def send_value(self, value: Any, workers: list[Any]) -> Any:
        """Send the large arrays of `value` to `workers` in chunks, so that no machine holds two copies of an array.

        Return a reference to the remaining pickle, for `RayWorker.deserialize_value`.
        """
        large_buffers: list[np.ndarray] = []

        def collect_large_buffer(buffer: PickleBuffer) -> bool:
            """Collect `buffer` if it is large. Return True if pickle should serialize it in-band instead."""
            if buffer.raw().nbytes > MAX_INLINE_BYTES:
                large_buffers.append(np.frombuffer(buffer.raw(), np.uint8))
            return buffer.raw().nbytes <= MAX_INLINE_BYTES

        payload = cloudpickle.dumps(value, protocol=5, buffer_callback=collect_large_buffer)
        for array in large_buffers:
            for chunk in split_range(len(array), CHUNK_BYTES):
                chunk_ref = ray.put(array[chunk])
                self.get_results(
                    [worker.receive_chunk.remote(len(array), chunk.start, chunk_ref) for worker in workers]
                )
        return ray.put(payload)

    def map_distributed(self, task: Callable[[Item], Result], items: list[Item], stage: str) -> Iterator[Result]:
        """Yield `task(item)` for each item in order. After a worker is lost, resume at the first missing result.

        `stage` is the label under which progress is reported.
        """
        completed_count = 0
        for attempt in iter_attempts():
            with attempt:
                for result in self._map_once(task, items[completed_count:]):
                    completed_count += 1
                    report_progress(stage, completed_count, len(items))
                    yield result
                return

    def _map_once(self, task: Callable[[Item], Result], items: list[Item]) -> Iterator[Result]:
        self.broadcast("set_task", task)
        pending: deque[Any] = deque()
        for index, chunk in enumerate(split_range(len(items), ITEMS_PER_THREAD * max(self._thread_counts))):
            worker = self._workers[index % self.worker_count]
            pending.append(worker.run.remote(serialize_value(items[chunk])))
            if len(pending) > MAX_PENDING_CALLS * self.worker_count:
                yield from self.get_results(pending.popleft())
        while pending:
            yield from self.get_results(pending.popleft())
