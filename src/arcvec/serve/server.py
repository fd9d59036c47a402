"""Run the application of `app.py` under Uvicorn: validate the settings, bind the socket and handle signals."""

import os
import re
import signal
import socket
import threading
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager

import uvicorn

from arcvec.errors import ArcvecError, SettingError, check_integer, format_option, use_cli_option_names
from arcvec.serve.app import create_app
from arcvec.serve.auth import is_loopback
from arcvec.serve.timeouts import TimeoutHttpProtocol
from arcvec.utils.files import PathLike
from arcvec.utils.progress import log

TOKEN_VARIABLE = "ARCVEC_TOKEN"
MIN_TOKEN_LENGTH = 16  # characters
TOKEN_PATTERN = re.compile(f"[!-~]{{{MIN_TOKEN_LENGTH},}}")
MAX_PORT = 65535
SHUTDOWN_TIMEOUT_SECONDS = 5  # how long a shutdown waits for running requests


def serve(model: PathLike, *, host: str = "127.0.0.1", port: int = 8000, token: str | None = None) -> None:
    """Serve a model's queries over HTTP until interrupted, and reload the model whenever its file changes.

    Parameters
    ----------
    model : str or path
    host : str
        The address to listen on. An address other than loopback requires a token.
    port : int
        The TCP port. 0 selects a free port, which is logged.
    token : str, optional
        The secret that clients must send as `Authorization: Bearer TOKEN`. Defaults to the environment variable
        `ARCVEC_TOKEN`.

    Examples
    --------
    >>> serve("imports.arcvec", port=8080)  # doctest: +SKIP
    """
    check_integer("port", port, 0, MAX_PORT)
    token = token or os.environ.get(TOKEN_VARIABLE)
    if token and not TOKEN_PATTERN.fullmatch(token):
        raise SettingError(f"a token needs at least {MIN_TOKEN_LENGTH} ASCII characters, and no spaces")
    if not token and not is_loopback(host):
        raise SettingError(
            f"{format_option('host', host)} accepts remote connections, so set {TOKEN_VARIABLE} to a secret"
        )
    with _bind_socket(host, port) as listener:  # a port in use is reported before the model is loaded
        app = create_app(model, token=token)
        config = uvicorn.Config(
            app,
            http=TimeoutHttpProtocol,
            ws="none",
            log_level="warning",
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        )
        with _translate_socket_errors(host, port):
            listener.listen(config.backlog)
        address = f"[{host}]" if listener.family == socket.AF_INET6 else host
        log.info("serving %s at http://%s:%d/", model, address, listener.getsockname()[1])
        with use_cli_option_names(False):  # errors name HTTP parameters, which are spelled as in Python
            _Server(config).run([listener])


class _Server(uvicorn.Server):
    """A Uvicorn server that also shuts down gracefully on SIGHUP."""

    @contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """Treat SIGHUP as Uvicorn treats SIGTERM: shut down, then call the previous handler. `nohup` is respected."""
        with super().capture_signals(), ExitStack() as stack:
            can_handle = hasattr(signal, "SIGHUP") and threading.current_thread() is threading.main_thread()
            if can_handle and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
                stack.callback(signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, self.handle_exit))
            yield


@contextmanager
def _bind_socket(host: str, port: int) -> Iterator[socket.socket]:
    """Yield a bound socket. Unlike with `socket.create_server`, it refuses connections until `listen` is called."""
    with ExitStack() as stack:
        with _translate_socket_errors(host, port):
            listener = stack.enter_context(socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET))
            if os.name == "posix":  # on Windows, this option would allow binding a port that is in use
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            if listener.family == socket.AF_INET6:
                listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
            # Without TCP_NODELAY, a response body waits for the ACK of its headers.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            listener.bind((host, port))
        yield listener


@contextmanager
def _translate_socket_errors(host: str, port: int) -> Iterator[None]:
    """Convert an `OSError` to an `ArcvecError` that names `host` and `port`."""
    try:
        yield
    except OSError as error:
        raise ArcvecError(
            f"cannot listen on {format_option('host', host)} {format_option('port', port)}: {error}"
        ) from error
