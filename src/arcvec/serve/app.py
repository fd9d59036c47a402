"""Assemble the FastAPI application: API routes, static page files, middleware and error handlers."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from pathlib import Path

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError

from arcvec import __version__
from arcvec.errors import ArcvecError, UnknownNodeError
from arcvec.serve.auth import AuthMiddleware, create_error_response
from arcvec.serve.body_queue import BodyQueueMiddleware
from arcvec.serve.live_model import ModelReloader
from arcvec.serve.requests import MAX_BODY_BYTES
from arcvec.serve.routes import add_routes
from arcvec.utils.files import PathLike
from arcvec.utils.threads import limit_blas_threads

PAGE_DIRECTORY = Path(__file__).parent / "page"
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}


def create_app(model: PathLike, *, token: str | None = None) -> FastAPI:
    """Create the ASGI application that `serve` runs, to use it in your own server.

    Parameters
    ----------
    model : str or path
        The path of a saved model. It is loaded immediately, and reloaded whenever the file changes.
    token : str, optional
        The secret that clients must send as `Authorization: Bearer TOKEN`. Without a token, a request's `Host` must be
        a loopback address.

    Examples
    --------
    >>> app = create_app("imports.arcvec")  # doctest: +SKIP
    """
    reloader = ModelReloader(Path(model))
    reloader.start_watcher()  # also started here because a mounted application never runs `lifespan`

    async def restart_watcher_after_fork() -> None:
        reloader.start_watcher()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        await restart_watcher_after_fork()
        with limit_blas_threads():  # the cores are used for concurrent requests instead
            yield
        reloader.stop_watcher()
        for executor in executors:
            executor.close()

    app = FastAPI(
        title="arcvec",
        version=__version__,
        lifespan=lifespan,
        dependencies=[Depends(restart_watcher_after_fork)],
        max_body_size=MAX_BODY_BYTES,
        docs_url=None,  # these two documentation pages load their scripts from external hosts
        redoc_url=None,
        exception_handlers={ArcvecError: _handle_query_error, RequestValidationError: _handle_validation_error},
    )
    executors = add_routes(app, reloader)
    page_paths = {_add_page_file(app, file) for file in PAGE_DIRECTORY.iterdir() if file.suffix in MEDIA_TYPES}
    app.add_middleware(BodyQueueMiddleware)
    app.add_middleware(AuthMiddleware, token=token, public_paths=page_paths)
    return app


def _add_page_file(app: FastAPI, file: Path) -> str:
    """Add a route for `file` and return its URL path.

    Each file has its own route, so that no part of a request is ever used as a file name.
    """
    content = file.read_bytes()

    async def get_page_file(request: Request) -> Response:
        return Response(content, headers=PAGE_HEADERS, media_type=MEDIA_TYPES[file.suffix])

    path = "/" if file.name == "index.html" else f"/{file.name}"
    app.add_route(path, get_page_file, include_in_schema=False)
    return path


async def _handle_query_error(request: Request, error: ArcvecError) -> Response:
    return create_error_response(
        HTTPStatus.NOT_FOUND if isinstance(error, UnknownNodeError) else HTTPStatus.BAD_REQUEST, str(error)
    )


async def _handle_validation_error(request: Request, error: RequestValidationError) -> Response:
    """Return a 422 response that names the first invalid parameter."""
    first_error = error.errors()[0]
    request_section, *field_path = first_error["loc"]
    name = field_path[0] if field_path and isinstance(field_path[0], str) else request_section
    return create_error_response(HTTPStatus.UNPROCESSABLE_ENTITY, f"{name}: {first_error['msg']}")
