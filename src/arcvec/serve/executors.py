"""Thread pools with bounded queues. `routes.py` uses one per cost class, so slow queries never delay fast ones."""

import asyncio
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, TypeVar

from fastapi import HTTPException

from arcvec.utils.threads import SerialBlasExecutor

Result = TypeVar("Result")


class QueueFullError(HTTPException):
    """An HTTP 429 response that asks the client to retry after one second."""

    def __init__(self) -> None:
        super().__init__(HTTPStatus.TOO_MANY_REQUESTS, "too many requests are waiting", {"Retry-After": "1"})


class BoundedExecutor:
    """A thread pool that accepts at most `n_threads + max_queued` queries at a time.

    Threads are reused because each allocates an O(node_count) workspace. Only the event loop may call `run`.
    """

    def __init__(self, n_threads: int, max_queued: int) -> None:
        self._executor = SerialBlasExecutor(n_threads, thread_name_prefix="arcvec-query")
        self._free_slots = n_threads + max_queued

    async def run(self, query: Callable[..., Result], *arguments: Any) -> Result:
        """Return `query(*arguments)`, computed on a pool thread. Raise `QueueFullError` if the queue is full."""
        if not self._free_slots:
            raise QueueFullError
        self._free_slots -= 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._executor, query, *arguments)
        finally:
            self._free_slots += 1

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)
