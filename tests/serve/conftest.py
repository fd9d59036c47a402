import os
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
from starlette.testclient import TestClient

import arcvec
from arcvec.serve import create_app


@pytest.fixture(scope="session")
def save_model(tmp_path_factory):
    def save(embedding):
        path = tmp_path_factory.mktemp("served") / "model.arcvec"
        embedding.save(path)
        return path

    return save


@pytest.fixture(scope="session")
def shop_embedding():
    """An embedding of users 0 to 29 and items 0 to 19, which form two communities by the parity of their ids."""
    pairs = [(user, item) for user in range(30) for item in range(20) if user % 2 == item % 2 and (user + item) % 3]
    return arcvec.ArcVec(16).fit(arcvec.Graph.from_edges(*zip(*pairs, strict=True), bipartite=True)).embedding_


@pytest.fixture(scope="session")
def paper_embedding(request):
    directory = request.config.rootpath / "examples" / "papers"
    return arcvec.ArcVec(16).fit(directory / "citations.csv", nodes=directory / "papers.csv").embedding_


@pytest.fixture
def create_client(save_model):
    """Return a function that creates an in-process test client for an embedding or a model file."""
    with ExitStack() as stack:

        def create(model, **options):
            path = save_model(model) if isinstance(model, arcvec.Embedding) else model
            return stack.enter_context(TestClient(create_app(path, **options), base_url="http://localhost"))

        yield create


@pytest.fixture(scope="session")
def run_server():
    """Return a context manager that runs `arcvec serve` on a free loopback port, and yields the process with `url`."""

    @contextmanager
    def run(path, token=""):
        command = [sys.executable, "-m", "arcvec", "serve", str(path), "--port", "0"]
        environment = os.environ | {"ARCVEC_TOKEN": token}
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
            try:
                addresses = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in server.stderr)
                server.url = next(filter(None, addresses))[0]
                yield server
            finally:
                server.terminate()
            assert "Traceback" not in server.stderr.read()

    return run
