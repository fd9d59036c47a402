"""Stalled clients, large bodies, startup and shutdown, on servers that these tests start on the loopback interface."""

import asyncio
import json
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx2
import pytest
import uvicorn
from pydantic import ValidationError

from arcvec import ArcvecError
from arcvec.serve import body_queue, create_app, requests, server, timeouts

TIMEOUT_SECONDS = 60
CLIENT_TIMEOUT_SECONDS = 0.3
GET_REQUEST = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
POST_HEADERS = b"POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100000\r\n\r\n"
# `arcvec serve` with 64 file descriptors and a short client timeout.
LIMITED_SERVER = f"""
import resource
from arcvec.cli import main
from arcvec.serve import timeouts

timeouts.CLIENT_TIMEOUT_SECONDS = {CLIENT_TIMEOUT_SECONDS}
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
main()
"""


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def connect_to(port):
    return socket.create_connection(("127.0.0.1", port), TIMEOUT_SECONDS)


def read_until_closed(connection):
    data = b""
    with suppress(ConnectionError):
        while chunk := connection.recv(1 << 16):
            data += chunk
    return data


async def run_stub_app(scope, receive, send):
    while (await receive()).get("more_body"):
        pass
    if scope["path"] == "/slow":
        await asyncio.sleep(3 * CLIENT_TIMEOUT_SECONDS)
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": bytes(1 << 24 if scope["path"] == "/large" else 0)})


@pytest.fixture
def stub_server(monkeypatch):
    monkeypatch.setattr(timeouts, "CLIENT_TIMEOUT_SECONDS", CLIENT_TIMEOUT_SECONDS)
    options = {"lifespan": "off", "log_config": None, "timeout_keep_alive": 1000, "timeout_graceful_shutdown": 1}
    stub = uvicorn.Server(uvicorn.Config(run_stub_app, http=timeouts.TimeoutHttpProtocol, ws="none", **options))
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        stub.port = listener.getsockname()[1]
        pool.submit(stub.run, [listener])
        try:
            wait_until(lambda: stub.started)
            yield stub
        finally:
            stub.should_exit = True


@pytest.mark.parametrize(
    "prefix",
    [GET_REQUEST[:-2], POST_HEADERS, GET_REQUEST + GET_REQUEST[:-2], GET_REQUEST + POST_HEADERS],
    ids=["headers", "body", "second headers", "second body"],
)
def test_sending_single_bytes_does_not_extend_the_timeout(stub_server, prefix):
    with connect_to(stub_server.port) as connection, pytest.raises(ConnectionError):
        connection.sendall(prefix)
        wait_until(lambda: connection.sendall(b"x"))


@pytest.mark.parametrize("request_count", [1, 3])
def test_client_that_does_not_read_is_disconnected(stub_server, request_count):
    with connect_to(stub_server.port) as connection:
        connection.sendall(GET_REQUEST.replace(b"/health", b"/large") * request_count)
        assert connection.recv(1)
        wait_until(lambda: not stub_server.server_state.connections)


def test_slow_query_does_not_trigger_the_client_timeout(stub_server):
    with connect_to(stub_server.port) as connection:
        connection.sendall(GET_REQUEST.replace(b"/health", b"/slow") * 2)
        assert read_until_closed(connection).count(b"200 OK") == 2


def test_serve_recovers_from_more_idle_connections_than_descriptors(save_model, shop_embedding):
    command = [sys.executable, "-c", LIMITED_SERVER, "serve", save_model(shop_embedding), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process, ExitStack() as stack:
        stack.callback(process.terminate)
        url = next(line for line in process.stderr if "http://" in line).split()[-1]
        connections = [stack.enter_context(connect_to(httpx2.URL(url).port)) for _ in range(80)]
        assert not any(map(read_until_closed, connections))
        assert httpx2.get(f"{url}health", trust_env=False, timeout=TIMEOUT_SECONDS).status_code == 200


@pytest.mark.parametrize(
    ("model", "body"),
    [
        (requests.Recommend, {"node": 1} | {f"key{index}": 0 for index in range(1000)}),
        (requests.Recommend, {"node": 1, "exclude": [None] * 1000}),
        (requests.Recommend, {"links": [None] * 1000}),
        (requests.Place, {"nodes": [None] * 100}),
    ],
    ids=["unknown keys", "exclude", "links", "nodes"],
)
def test_validation_does_not_collect_an_error_for_each_element(model, body):
    with pytest.raises(ValidationError) as error_info:
        model.model_validate(body)
    assert error_info.value.error_count() <= 2  # an id is a union of two types


def test_large_bodies_are_queued_without_blocking_small_requests(save_model, shop_embedding, monkeypatch):
    monkeypatch.setattr(body_queue, "MAX_QUEUED_BODIES", 2)
    monkeypatch.setattr(body_queue, "PAUSE_SECONDS", TIMEOUT_SECONDS)
    transport = httpx2.ASGITransport(create_app(save_model(shop_embedding)))
    large_body = {f"key{index}": 0 for index in range(5000)}
    assert len(json.dumps(large_body)) > body_queue.MAX_UNQUEUED_BYTES

    async def send_requests():
        async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as client:
            posts = [asyncio.create_task(client.post("/recommend", json=large_body)) for _ in range(3)]
            done, queued = await asyncio.wait(posts, return_when=asyncio.FIRST_COMPLETED)
            assert [post.result().status_code for post in done] == [429]
            assert (await client.get("/health")).status_code == 200
            assert (await client.post("/recommend", json={"node": 1})).status_code == 200
            for post in queued:
                assert post.cancel()
            await asyncio.wait(queued)
            monkeypatch.setattr(body_queue, "PAUSE_SECONDS", 0)
            assert (await client.post("/recommend", json=large_body)).json()["detail"].startswith("key0: ")

    asyncio.run(send_requests())


@pytest.fixture
def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def test_connections_are_refused_while_the_model_loads(free_port, monkeypatch):
    monkeypatch.setattr(server, "create_app", lambda *_, **__: connect_to(free_port).close())
    monkeypatch.setattr(uvicorn.Server, "run", lambda *_: None)
    with pytest.raises(ConnectionRefusedError):
        server.serve("model.arcvec", port=free_port)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets two sockets bind to one port before they listen")
def test_serve_reports_a_port_that_is_bound_while_the_model_loads(free_port, monkeypatch):
    with ExitStack() as stack:

        def take_port(*_, **__):
            stack.enter_context(socket.create_server(("127.0.0.1", free_port)))

        monkeypatch.setattr(server, "create_app", take_port)
        with pytest.raises(ArcvecError, match="cannot listen"):
            server.serve("model.arcvec", port=free_port)


def test_sighup_stops_the_server_without_a_traceback(save_model, shop_embedding, run_server):
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        pytest.skip("the tests were started with SIGHUP ignored")
    with run_server(save_model(shop_embedding)) as process, connect_to(httpx2.URL(process.url).port) as connection:
        connection.sendall(GET_REQUEST + POST_HEADERS)  # the second request's body never arrives
        assert connection.recv(1)
        process.send_signal(signal.SIGHUP)
        assert process.wait(TIMEOUT_SECONDS) == 128 + signal.SIGHUP
        assert process.stderr.read() == ""
