"""The HTTP protocol class that `server.py` passes to Uvicorn to disconnect stalled clients.

Uvicorn itself has only a keep-alive timeout, which any received byte cancels.
"""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

CLIENT_TIMEOUT_SECONDS = 10.0


class TimeoutHttpProtocol(HttpToolsProtocol):
    """Gives a client `CLIENT_TIMEOUT_SECONDS` each to send the headers, send the body, and read the response."""

    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._restart_timer()

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._restart_timer()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._restart_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_timer()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        """Abort a request that is waiting for the client.

        Uvicorn would wait for an incomplete body, and then cancel its task with a traceback.
        """
        super().shutdown()
        if self.cycle is not None and not self.cycle.response_complete and self._is_waiting_for_client():
            self.transport.abort()

    def _is_waiting_for_client(self) -> bool:
        if self.cycle is None or self.cycle.response_complete or self.flow.write_paused:
            return True
        return self.cycle.more_body and not self.pipeline  # with a pipeline, an earlier request is being processed

    def _handle_timeout(self) -> None:
        """Abort the connection if the client is the cause of the delay, and otherwise restart the timer."""
        if self._is_waiting_for_client():
            self.transport.abort()  # `close` would keep the descriptor until the client has read all buffered data
        else:
            self._restart_timer()

    def _restart_timer(self) -> None:
        self._cancel_timer()
        if self in self.connections:
            self._timer = self.loop.call_later(CLIENT_TIMEOUT_SECONDS, self._handle_timeout)

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
