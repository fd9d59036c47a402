import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import arcvec

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

collect_ignore = ["fixtures"]  # These scripts run under the released versions.

HAS_TRITON = bool(find_spec("torch") and find_spec("triton"))
if HAS_TRITON:
    import torch

    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"


def pytest_collection_modifyitems(items):
    for item in items:
        for mark, is_installed in ("cuda", HAS_TRITON), ("ray", find_spec("ray")):
            if item.get_closest_marker(mark) and not is_installed:
                item.add_marker(pytest.mark.skip(reason=f"the [{mark}] extra is not installed"))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def data():
    directory = Path(os.environ.get("ARCVEC_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("the public graphs are absent: set ARCVEC_DATA to their directory")
    return directory


@pytest.fixture(scope="session")
def community_graph():
    from arcvec.evaluation import communities

    return communities(1500, 15_000, seed=1)


@pytest.fixture(scope="session")
def fitted(community_graph):
    return arcvec.ArcVec(32).fit(community_graph).embedding_


@pytest.fixture(scope="session")
def typed_shop_graph():
    """Users 0 to 23, items 0 to 29 and brands 0 to 2, in three communities by id. "return" is a negative relation."""
    pairs = [(user, item) for user in range(24) for item in range(30)]
    views = [(user, item) for user, item in pairs if user % 3 == item % 3 and (user // 3 + item // 3) % 3]
    edges = {
        ("user", "view", "item"): views,
        ("user", "buy", "item"): views[::2],
        ("user", "return", "item"): [(user, user + 1) for user in range(24)],
        ("user", "follow", "user"): [(user, (user + 3) % 24) for user in range(24)],
        ("item", "made_by", "brand"): [(item, item % 3) for item in range(30)],
    }
    return arcvec.read_graph(edges, negative="return")


@pytest.fixture(scope="session")
def typed_shop_embedding(typed_shop_graph):
    return arcvec.ArcVec(16, epochs=2).fit(typed_shop_graph).embedding_


@pytest.fixture(scope="session")
def rating_embedding():
    """Users 0 to 19 rate 12 of the items 0 to 19: with 5 if the ids have the same parity, and with 1 otherwise."""
    rows = [(user, item, 1 if (user + item) % 2 else 5) for user in range(20) for item in range(20)]
    rows = [row for row in rows if (row[0] // 2 + row[1] // 2) % 5 < 3]
    columns = dict(zip(("user", "item", "rating"), map(list, zip(*rows, strict=True)), strict=True))
    return arcvec.ArcVec(16, epochs=2).fit(columns).embedding_


@pytest.fixture
def cli(tmp_path):
    """Return a function that runs the CLI in a subprocess in `tmp_path`, and asserts its exit `status`."""

    def run(*arguments, status=0, **options):
        command = [sys.executable, "-m", "arcvec", *map(str, arguments)]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", **options)
        assert process.returncode == status, process.stderr
        assert "Traceback" not in process.stderr
        return process

    return run
