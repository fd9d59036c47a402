"""Access control for the server, applied before routing: a bearer token, or else a loopback `Host` header."""

import ipaddress
import re
import secrets
from http import HTTPStatus

from starlette._utils import get_route_path
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from arcvec.serve.requests import MAX_QUERY_BYTES

HOST_HEADER = re.compile(r"(?:\[(?P<ipv6>[^]]+)]|(?P<name>[^:]+))(?::\d+)?")


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address or "localhost".

    Names are not resolved, because an external name may also resolve to this machine.
    """
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class AuthMiddleware:
    """ASGI middleware that rejects unauthorized requests and query strings longer than `MAX_QUERY_BYTES`.

    With a `token`, every path except `public_paths` requires it. Without one, the `Host` header must be a loopback
    address, which blocks DNS rebinding: a web page whose domain was made to resolve to this machine.
    """

    def __init__(self, app: ASGIApp, token: str | None, public_paths: set[str]) -> None:
        self._app, self._token, self._public_paths = app, token, public_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        error_response = self._validate_request(scope) if scope["type"] == "http" else None
        await (error_response or self._app)(scope, receive, send)

    def _validate_request(self, scope: Scope) -> JSONResponse | None:
        """Return the error response for a rejected request, or None to accept it."""
        headers = Headers(scope=scope)
        if not self._token:
            host = HOST_HEADER.fullmatch(headers.get("host", ""))
            if not host or not is_loopback(host["ipv6"] or host["name"]):
                return create_error_response(
                    HTTPStatus.FORBIDDEN, "without a token, this server answers only as localhost"
                )
        elif (get_route_path(scope) or "/") not in self._public_paths:  # the router's path, without `root_path`
            scheme, _, client_token = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(client_token.encode(), self._token.encode()):
                error_response = create_error_response(
                    HTTPStatus.UNAUTHORIZED, "send the header Authorization: Bearer TOKEN"
                )
                error_response.headers["WWW-Authenticate"] = "Bearer"
                return error_response
        if len(scope["query_string"]) > MAX_QUERY_BYTES:
            return create_error_response(
                HTTPStatus.REQUEST_URI_TOO_LONG, f"the query string exceeds {MAX_QUERY_BYTES:,} bytes: use POST"
            )
        return None


def create_error_response(status: HTTPStatus, detail: str) -> JSONResponse:
    escaped_detail = detail.encode(errors="backslashreplace").decode()  # JSON input may contain a lone surrogate
    return JSONResponse({"detail": escaped_detail}, status)
