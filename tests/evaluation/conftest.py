import importlib.util

import pytest


@pytest.fixture(scope="session")
def reference_scorer(data):
    """The module `judge.py`, an independent implementation of the metrics, from the parent of the data directory."""
    if not (path := data.parent / "judge.py").exists():
        pytest.skip("the parent of the data directory has no judge.py")
    spec = importlib.util.spec_from_file_location("judge", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
