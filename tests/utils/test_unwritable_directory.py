"""On Windows, `tempfile` in Python 3.11 and 3.12 retries 2**31 times in a directory that denies writing."""

import errno
import os
import tempfile
from pathlib import Path

import pytest

from arcvec import ArcvecError
from arcvec.backends.ray.session import open_ray_session
from arcvec.utils.files import check_writable


@pytest.fixture
def unwritable_directory(tmp_path, monkeypatch):
    open_descriptor = os.open

    def deny_access(path, *arguments, **keywords):
        if Path(path).is_relative_to(tmp_path):
            raise PermissionError(errno.EACCES, "Permission denied")
        return open_descriptor(path, *arguments, **keywords)

    monkeypatch.setattr(os, "open", deny_access)
    for name in "TemporaryFile", "mkdtemp":
        monkeypatch.setattr(tempfile, name, lambda **_: pytest.fail("tempfile would hang on Windows"))
    return tmp_path


def test_check_writable_rejects_an_unwritable_directory(unwritable_directory):
    with pytest.raises(ArcvecError, match=r"cannot write .*model: Permission denied"):
        check_writable(unwritable_directory / "model")


def test_open_ray_session_rejects_an_unwritable_temporary_directory(unwritable_directory, monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", str(unwritable_directory))
    monkeypatch.setattr("arcvec.backends.ray.session.MAX_PARENT_PATH_BYTES", 4096)
    with pytest.raises(PermissionError), open_ray_session("local", 1):
        pass


def test_check_writable_leaves_no_file(tmp_path):
    check_writable(tmp_path / "model")
    assert not list(tmp_path.iterdir())
