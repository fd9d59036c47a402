"""Middleware that queues large request bodies before parsing and validation, so they cannot starve other requests."""

import asyncio

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from arcvec.serve.executors import QueueFullError

MAX_UNQUEUED_BYTES = 16 << 10  # a body up to this size bypasses the queue
MAX_QUEUED_BODIES = 64  # further large bodies get status 429
PAUSE_SECONDS = 0.002  # the time that the event loop gets for other requests before each large body


class BodyQueueMiddleware:
    """ASGI middleware that forwards large bodies one at a time, and lets other requests run in between.

    Parsing and validation hold the GIL, so moving them to a thread would not free the event loop.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._lock = asyncio.Lock()
        self._queued_count = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        byte_count = 0

        async def receive_through_queue() -> Message:
            nonlocal byte_count
            message = await receive()
            if message["type"] == "http.request":
                byte_count += len(message.get("body", b""))
                if byte_count > MAX_UNQUEUED_BYTES and not message.get("more_body"):
                    await self._wait_in_queue()
            return message

        await self._app(scope, receive_through_queue, send)

    async def _wait_in_queue(self) -> None:
        if self._queued_count >= MAX_QUEUED_BODIES:
            raise QueueFullError
        self._queued_count += 1
        try:
            async with self._lock:
                await asyncio.sleep(PAUSE_SECONDS)
        finally:
            self._queued_count -= 1
