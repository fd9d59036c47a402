"""`create_app` inside another application, or behind a proxy that sets `root_path`."""

import errno
import gc
import os
import threading
import time
from pathlib import Path

import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient

from arcvec.serve import create_app
from arcvec.serve.live_model import ModelReloader

TOKEN = "a-token-for-mounting"
TIMEOUT_SECONDS = 60


def mount_app(app):
    parent = FastAPI()
    parent.mount("/graph", app)
    return TestClient(parent, base_url="http://localhost")


def wait_for_version(client, version):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while client.get("/graph/health").json()["version"] != version:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_mounted_app_reloads_its_model(save_model, shop_embedding):
    with mount_app(create_app(path := save_model(shop_embedding))) as client:
        shop_embedding.save(path)
        wait_for_version(client, 2)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_mounted_app_reloads_in_a_forked_worker(save_model, shop_embedding):
    client = mount_app(create_app(path := save_model(shop_embedding)))
    if (child_pid := os.fork()) == 0:
        try:
            os.utime(path, (0, 0))
            wait_for_version(client, 2)
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child_pid, 0)[1] == 0


def test_watcher_stops_when_its_reloader_is_garbage_collected(save_model, shop_embedding):
    reloader, existing_threads = ModelReloader(save_model(shop_embedding)), set(threading.enumerate())
    reloader.start_watcher()
    reloader.start_watcher()
    (watcher,) = set(threading.enumerate()) - existing_threads
    del reloader
    gc.collect()
    watcher.join(TIMEOUT_SECONDS)
    assert not watcher.is_alive()


def test_refresh_retries_after_file_descriptor_exhaustion(save_model, shop_embedding, monkeypatch):
    def fail_to_open(*_, **__):
        raise OSError(errno.EMFILE, "Too many open files")

    reloader = ModelReloader(path := save_model(shop_embedding))
    shop_embedding.save(path)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", fail_to_open)
        reloader.refresh()
    assert "Too many open files" in reloader.replacement_error
    reloader.refresh()
    assert (reloader.current.version, reloader.replacement_error) == (2, None)


@pytest.mark.parametrize("is_mounted", [True, False], ids=["mounted", "root_path"])
def test_only_the_page_is_public_under_a_prefix(save_model, shop_embedding, is_mounted):
    app = create_app(save_model(shop_embedding), token=TOKEN)
    with mount_app(app) if is_mounted else TestClient(app, root_path="/graph") as client:
        for path in "", "/", "/style.css", "/explorer.js":
            assert client.get(f"/graph{path}").status_code == 200
        for path in "/health", "/openapi.json", "/recommend?node=1":
            assert client.get(f"/graph{path}").status_code == 401
            assert client.get(f"/graph{path}", headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
