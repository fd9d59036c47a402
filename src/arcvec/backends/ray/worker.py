"""The Ray actor that `WorkerPool` starts for each worker."""

import pickle
from typing import Any

import numpy as np

from arcvec.backends.cpu.backend import CpuBackend
from arcvec.backends.ray.shard import MessageExchange, build_shard
from arcvec.utils.memory import allocate_aligned


class RayWorker:
    """Runs the driver's calls on a local `CpuBackend`, and stores one object between calls.

    Large objects arrive pickled, because arrays in Ray's object store are read-only, which is a distinct Numba type.
    """

    def __init__(self, index: int, thread_count: int) -> None:
        self._index, self._backend = index, CpuBackend(thread_count)
        self._backend.limit_blas_threads()
        self._resident_object: Any = None  # A task, an operator or a shard.
        self._local_message: Any = None
        self._received_buffers: list[np.ndarray] = []
        self._bytes_sent = 0

    def ping(self) -> None:
        """Do nothing. The call completes once the worker has started."""

    def receive_chunk(self, total_bytes: int, start: int, chunk: np.ndarray) -> None:
        """Store `chunk` at byte offset `start` of a large buffer that `WorkerPool.send_value` is sending."""
        if start == 0:
            self._resident_object = None  # Free it, because the incoming object replaces it.
            self._received_buffers.append(allocate_aligned(total_bytes, dtype=np.uint8))
        self._received_buffers[-1][start : start + len(chunk)] = chunk

    def deserialize_value(self, payload: bytes) -> Any:
        """Unpickle `payload`, using the buffers received since the previous call."""
        received, self._received_buffers = self._received_buffers, []
        return pickle.loads(payload, buffers=received)

    def set_task(self, task: bytes) -> None:
        self._resident_object = self.deserialize_value(task)

    def run(self, items: bytes) -> list[Any]:
        """Apply the task from `set_task` to each of the pickled `items`, and return the results."""
        return list(self._backend.map_local(self._resident_object, pickle.loads(items), ""))

    def set_operator(self, series: bytes) -> None:
        self._resident_object = self._backend.create_operator(self.deserialize_value(series))

    def call(self, method: str, *arguments: Any) -> Any:
        """Call `method` on the stored operator or shard."""
        return getattr(self._resident_object, method)(*arguments)

    def get_bytes_sent(self) -> int:
        return self._bytes_sent

    def begin_shard(self, list_builder: bytes, bounds: np.ndarray, width: int, shared: bool) -> Any:
        return self._begin_exchange(
            build_shard(self.deserialize_value(list_builder), bounds, self._index, width, shared, self._backend)
        )

    def begin_step(self, batch: bytes) -> Any:
        return self._begin_exchange(self._resident_object.exchange_step(pickle.loads(batch)))

    def _begin_exchange(self, exchange: MessageExchange) -> Any:
        self._exchange = exchange
        return self._route_messages(next(exchange))

    def advance_exchange(self, *messages: Any) -> Any:
        """Pass one message from each worker to the current exchange. Return its next messages, or None if it ended."""
        inbox = list(messages)
        inbox[self._index] = self._local_message
        try:
            return self._route_messages(self._exchange.send(inbox))
        except StopIteration as stop:
            if stop.value is not None:  # `build_shard` returns the new shard.
                self._resident_object = stop.value
            self._local_message = None
            return None

    def _route_messages(self, outbox: list[Any]) -> Any:
        """Keep the message addressed to this worker, and return `outbox` without it (None for a single worker)."""
        self._local_message = outbox[self._index]
        outbox[self._index] = None
        for message in outbox:
            fields = message if isinstance(message, tuple) else [message]
            self._bytes_sent += sum(field.nbytes for field in fields if isinstance(field, np.ndarray))
        return outbox if len(outbox) > 1 else None
