"""Request validation, size limits, token authentication, Host header checks and queue limits."""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi import HTTPException

from arcvec import SettingError
from arcvec.inference.exact_search import VectorSearch
from arcvec.serve import requests, routes, serve
from arcvec.serve.executors import BoundedExecutor

TOKEN = "a-token-of-some-length"
TIMEOUT_SECONDS = 20


@pytest.fixture
def client(create_client, shop_embedding):
    return create_client(shop_embedding)


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("/recommend?node=99", 404, "no source '99'"),
        ("/similar?node=99", 404, "no node '99'"),
        ("/explain?source=1&target=25", 404, "no target '25'"),
        ("/node?node=99", 404, "no node '99'"),
        ("/recommend", 400, "give either"),
        ("/recommend?node=1&links=2", 400, "give either"),
        ("/recommend?node=1&by=ranker&direction=in", 400, "needs by='vectors'"),
        ("/recommend?node=1&before=3", 400, "needs times"),
        ("/recommend?text=tea", 400, "names or text"),
        ("/recommend?node=1&k=0", 422, "k: "),
        (f"/recommend?node=1&k={requests.MAX_K + 1}", 422, "k: "),
        (f"/explain?source=1&target=2&k={requests.MAX_PATHS + 1}", 422, "k: "),
        ("/recommend?node=1&new_onyl=true", 422, "new_onyl: "),
        ("/recommend?node=1" + "&exclude=1" * 500, 414, "use POST"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_invalid_query_returns_an_error_status_and_detail(client, path, status, message):
    response = client.get(path)
    assert response.status_code == status
    assert message in response.json()["detail"]


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"links": [1] * (requests.MAX_LINKS + 1)}, 422),
        ({"node": 1, "candidates": [1] * (requests.MAX_LISTED_IDS + 1)}, 422),
        ({"node": 1, "exclude": [1] * (requests.MAX_LISTED_IDS + 1)}, 422),
        ({"node": "x" * (requests.MAX_ID_LENGTH + 1)}, 422),
        ({"text": "x" * (requests.MAX_TEXT_LENGTH + 1)}, 422),
        ({"node": 2.0**53}, 422),
        ({"node": True}, 422),
        ({"node": "x" * requests.MAX_BODY_BYTES}, 413),
    ],
)
def test_body_that_exceeds_a_limit_is_rejected(client, body, status):
    assert client.post("/recommend", json=body).status_code == status


@pytest.mark.parametrize("body", [b"{", b"\xff", rb'{"node": "\ud800"}', rb'{"\ud800": 1}', b'{"node": 1, "k": NaN}'])
def test_malformed_json_is_rejected(client, body):
    response = client.post("/recommend", content=body, headers={"Content-Type": "application/json"})
    assert response.status_code in (400, 422)


def test_file_path_in_a_request_is_treated_as_an_id(client, tmp_path):
    (ids_path := tmp_path / "ids.txt").write_text("5\n7\n")
    (pairs_path := tmp_path / "pairs.csv").write_text("source,target\n1,5\n")
    default_results = client.get("/recommend?node=1").json()["results"]
    assert 5 in [match["id"] for match in default_results]
    assert client.get("/recommend", params={"node": 1, "exclude": pairs_path}).json()["results"] == default_results
    assert client.get("/recommend", params={"node": 1, "candidates": ids_path}).json()["results"] == []
    assert client.get("/recommend", params={"links": ids_path}).status_code == 400
    assert client.post("/recommend", json={"node": 1, "exclude": str(pairs_path)}).status_code == 422


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:8000", "127.0.0.1:8000", "[::1]:8000"])
def test_loopback_host_header_is_accepted(client, host):
    assert client.get("/health", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize("host", ["other.example", "localhost.example:80", "127.0.0.1.example", "localhost:x", ""])
@pytest.mark.parametrize("path", ["/", "/health"])
def test_non_loopback_host_header_is_rejected(client, host, path):
    assert client.get(path, headers={"Host": host}).status_code == 403


def test_token_is_required_for_all_api_routes_but_not_the_page(create_client, shop_embedding):
    client = create_client(shop_embedding, token=TOKEN)
    valid_headers = {"Authorization": f"Bearer {TOKEN}", "Host": "behind-a-proxy.example"}
    paths = client.get("/openapi.json", headers=valid_headers).json()["paths"]
    assert {client.get(path).status_code for path in paths} == {401}
    for invalid_authorization in f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer ", "Bearer é".encode():
        assert client.get("/health", headers={"Authorization": invalid_authorization}).status_code == 401
    assert client.get("/").status_code == 200


@pytest.mark.parametrize(
    ("options", "message"),
    [({"host": "0.0.0.0"}, "ARCVEC_TOKEN"), ({"host": ""}, "ARCVEC_TOKEN"), ({"token": "short"}, "at least 16")],
)
def test_serve_rejects_a_missing_or_short_token_before_binding(monkeypatch, options, message):
    monkeypatch.delenv("ARCVEC_TOKEN", raising=False)
    monkeypatch.setattr(
        socket.socket, "bind", lambda *_, **__: pytest.fail("serve called bind before it validated host and token")
    )
    with pytest.raises(SettingError, match=message):
        serve("model.arcvec", **options)


def test_serve_reports_a_port_in_use_and_a_missing_model(cli):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "cannot listen" in cli("serve", "absent", "--port", listener.getsockname()[1], status=1).stderr
    assert cli("serve", "absent", "--port", 0, status=1).stderr.count("\n") == 1


def test_slow_vector_queries_do_not_block_ranker_queries(create_client, shop_embedding, monkeypatch):
    monkeypatch.setattr(routes, "get_available_cores", lambda: 1)
    client = create_client(shop_embedding)
    started, release = threading.Semaphore(0), threading.Event()

    def block_search(*_, **__):
        started.release()
        raise SettingError("released" if release.wait(TIMEOUT_SECONDS) else "timed out")

    monkeypatch.setattr(VectorSearch, "search", block_search)
    with ThreadPoolExecutor(1) as pool:
        slow_response = pool.submit(client.get, "/recommend?node=1&by=vectors")
        assert started.acquire(timeout=TIMEOUT_SECONDS)
        assert client.get("/recommend?node=1").status_code == 200
        release.set()
        assert slow_response.result().json() == {"detail": "released"}


def test_bounded_executor_rejects_queries_while_full_and_recovers():
    async def fill_queue():
        executor, release = BoundedExecutor(n_threads=1, max_queued=1), threading.Event()
        admitted = [asyncio.ensure_future(executor.run(release.wait)) for _ in range(2)]
        await asyncio.sleep(0)
        try:
            with pytest.raises(HTTPException, match="429"):
                await asyncio.wait_for(executor.run(int), timeout=TIMEOUT_SECONDS)
        finally:
            release.set()
        await asyncio.gather(*admitted)
        return await executor.run(int, "7")

    assert asyncio.run(fill_queue()) == 7
