"""The driver's implementation of `TrainerState`, which forwards each call to the workers' `TrainerShard` objects."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import ray

from arcvec.backends.interface import ListBuilder, TrainingBatch, get_state_shapes
from arcvec.backends.ray.disk import allocate_on_disk
from arcvec.backends.ray.pool import WorkerPool, serialize_value
from arcvec.utils.chunking import split_range
from arcvec.utils.progress import report_progress

ROWS_PER_CHUNK = 1 << 15  # The maximum number of rows that one remote call reads.
MAX_PENDING_STEPS = 2  # The number of steps or writes that may be queued before the driver waits.
SHARD_ROUNDS, STEP_ROUNDS = 1, 4  # Message rounds: the yields in `build_shard` and `TrainerShard.exchange_step`.


class RayTrainerState:
    """Shards the rows into equal ranges. Workers exchange messages directly, and the driver only submits the calls."""

    def __init__(self, pool: WorkerPool, list_builder: ListBuilder, width: int, shared: bool) -> None:
        n_nodes = list_builder.n_nodes
        self._pool = pool
        self._workers = pool.get_workers()[:n_nodes]
        self._shapes = get_state_shapes(n_nodes, width)
        self._bounds = np.linspace(0, n_nodes, len(self._workers) + 1).astype(np.int64)
        self._pending: deque[list[Any]] = deque()
        report_progress("Ranking neighbours", 0, 1)
        payload_ref = pool.send_value(list_builder, self._workers)
        pool.get_results(self._submit_exchange("begin_shard", SHARD_ROUNDS, payload_ref, self._bounds, width, shared))

    def _submit_exchange(self, begin_method: str, n_rounds: int, *arguments: Any) -> list[Any]:
        """Submit `begin_method` and `n_rounds` all-to-all message rounds. Return the object references to wait for."""
        n_workers = len(self._workers)
        message_refs = [
            getattr(worker, begin_method).options(num_returns=n_workers).remote(*arguments) for worker in self._workers
        ]
        for remaining_rounds in reversed(range(n_rounds)):
            inboxes = zip(*message_refs, strict=True) if n_workers > 1 else [message_refs]
            advance_methods = (
                worker.advance_exchange.options(num_returns=n_workers if remaining_rounds else 1)
                for worker in self._workers
            )
            message_refs = [advance.remote(*inbox) for advance, inbox in zip(advance_methods, inboxes, strict=True)]
        return message_refs

    def call_shards(self, method: str) -> list[Any]:
        """Wait for all pending calls, then call `method` on every shard and return the results."""
        while self._pending:
            self._pool.get_results(self._pending.popleft())
        return self._pool.get_results([worker.call.remote(method) for worker in self._workers])

    def _enqueue_results(self, object_refs: list[Any]) -> None:
        self._pending.append(object_refs)
        if len(self._pending) > MAX_PENDING_STEPS:
            self._pool.get_results(self._pending.popleft())

    def _iter_shard_ranges(self, start: int, stop: int) -> Iterator[tuple[Any, int, slice]]:
        """Split the rows [`start`, `stop`) by worker. Yield (worker, first local row, slice relative to `start`)."""
        for worker, low, high in zip(self._workers, self._bounds, self._bounds[1:], strict=False):
            first, last = max(start, low), min(stop, high)
            if first < last:
                yield worker, first - low, slice(first - start, last - start)

    def get_target_weights(self) -> np.ndarray:
        return np.concatenate(self.call_shards("get_target_weights"))

    def write(self, name: str, start: int, rows: np.ndarray) -> None:
        shard_ranges = self._iter_shard_ranges(start, start + len(rows))
        self._enqueue_results(
            [worker.call.remote("write", name, first, rows[row_slice]) for worker, first, row_slice in shard_ranges]
        )

    def read(self, name: str) -> np.ndarray:
        array = allocate_on_disk(self._shapes[name])
        for rows in split_range(len(array), ROWS_PER_CHUNK):
            for worker, first, row_slice in self._iter_shard_ranges(rows.start, rows.stop):
                array[rows][row_slice] = self._pool.get_results(
                    worker.call.remote("read_rows", name, first, row_slice.stop - row_slice.start)
                )
        return array

    def step(self, batch: TrainingBatch) -> None:
        self._enqueue_results(self._submit_exchange("begin_step", STEP_ROUNDS, ray.put(serialize_value(batch))))

    def finish(self, names: Sequence[str]) -> list[np.ndarray]:
        return list(map(self.read, names))

    def pop_loss(self) -> float:
        return sum(self.call_shards("pop_loss"))
