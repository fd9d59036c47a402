import pytest

import arcvec


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes `content`, text or bytes, to the file `name` and returns its path."""

    def write(content, name="edges[1].txt"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read_content(write_file):
    """Return a function that writes `content` to a file and reads it with `read_graph`."""
    return lambda content, **options: arcvec.read_graph(write_file(content), **options)
