"""The server reloads the model when its file changes."""

import gc
import signal
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import httpx2
import pytest

import arcvec
from arcvec.serve.live_model import ModelReloader
from arcvec.serve.queries import QueryService

TIMEOUT_SECONDS = 60


@pytest.fixture(scope="module")
def models():
    return [arcvec.ArcVec(16).fit([("a", "b"), ("b", target)]).embedding_ for target in ("old", "new")]


def get_top_result(reloader):
    return reloader.current.embedding.recommend("a", 1)[0].id


@pytest.mark.parametrize(
    "corrupt_file",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-20]),
        lambda path: path.write_bytes(path.read_bytes()[:-20] + bytes(20)),
        lambda path: path.write_text("a,b\n"),
        lambda path: path.unlink(),
    ],
    ids=["truncated", "overwritten", "not a model", "deleted"],
)
def test_refresh_keeps_the_old_model_if_the_new_file_is_invalid(models, save_model, corrupt_file, caplog):
    reloader = ModelReloader(path := save_model(models[0]))
    corrupt_file(path)
    reloader.refresh()
    reloader.refresh()
    assert (get_top_result(reloader), reloader.current.version) == ("old", 1)
    assert str(path) in reloader.replacement_error
    assert caplog.text.count("still serving version 1") == 1
    models[1].save(path)
    reloader.refresh()
    assert (get_top_result(reloader), reloader.current.version, reloader.replacement_error) == ("new", 2, None)


def test_refresh_warms_up_a_model_before_serving_it(models, save_model, monkeypatch):
    reloader, results_during_warm_up = ModelReloader(path := save_model(models[0])), []
    monkeypatch.setattr(QueryService, "warm_up", lambda _: results_during_warm_up.append(get_top_result(reloader)))
    models[1].save(path)
    reloader.refresh()
    assert (results_during_warm_up, get_top_result(reloader)) == (["old"], "new")


def test_refresh_frees_the_old_model_without_garbage_collection(fitted, save_model):
    reloader = ModelReloader(path := save_model(fitted))
    matrix_ref = weakref.ref(reloader.current.embedding.model.source)
    gc.collect()
    gc.disable()
    try:
        fitted.save(path)
        reloader.refresh()
        assert matrix_ref() is None
    finally:
        gc.enable()


def test_no_request_fails_during_reloads(models, save_model, run_server):
    path, stop_event = save_model(models[0]), Event()

    def query_until_stopped(url):
        with httpx2.Client(base_url=url, trust_env=False, timeout=TIMEOUT_SECONDS) as client:
            results = set()
            while not stop_event.is_set():
                results.add(client.get("/recommend?node=a&k=1").raise_for_status().json()["results"][0]["id"])
            return results

    def wait_for_health(url, **expected_fields):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not expected_fields.items() <= httpx2.get(f"{url}/health", trust_env=False).json().items():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    with run_server(path) as server, ThreadPoolExecutor() as pool:
        futures = [pool.submit(query_until_stopped, server.url) for _ in range(2)]
        try:
            for version in range(2, 6):
                models[1 - version % 2].save(path)
                wait_for_health(server.url, version=version)
            path.unlink()
            wait_for_health(server.url, version=5, replacement_error=f"cannot read {path}: No such file or directory")
        finally:
            stop_event.set()
        assert [future.result() for future in futures] == [{"old", "new"}] * 2
        server.send_signal(signal.SIGINT)
        assert server.wait(TIMEOUT_SECONDS) == 130


def test_serve_benchmark_reports_no_failed_requests(models, save_model, request):
    script = request.config.rootpath / "benchmarks" / "serve.py"
    command = [sys.executable, script, save_model(models[0]), "--seconds", "0.2", "--replacements", "2"]
    table = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    rows = [line.split(" | ") for line in table[-2:]]
    assert [(load, failed) for load, _, failed, *_ in rows] == [("| steady", "0"), ("| 2 replacements", "0")]
