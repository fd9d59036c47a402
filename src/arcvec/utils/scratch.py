"""Temporary files and directories that are removed when a command succeeds, fails or is interrupted."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_owner_pids: dict[Path, int] = {}  # The PID that created each path, because a forked child inherits this dictionary.


@contextmanager
def create_temporary_directory(prefix: str = "arcvec-") -> Iterator[Path]:
    """Yield a new private directory in the system's temporary directory, and remove it on exit."""
    with remove_on_exit(Path(tempfile.mkdtemp(prefix=prefix))) as directory:
        yield directory


@contextmanager
def remove_on_exit(path: Path) -> Iterator[Path]:
    """Remove the file or directory at `path` when the block exits, or when `remove_temporary_paths` is called."""
    _owner_pids[path] = os.getpid()
    try:
        yield path
    finally:
        _remove_owned_path(path)


def check_directory_writable(directory: Path) -> None:
    """Raise `OSError` unless a file can be created in `directory`.

    `tempfile` is unsuitable: on Windows, Python 3.11 and 3.12 treat `PermissionError` as a name collision, and retry
    up to 2**31 times.
    """
    with remove_on_exit(directory / f".arcvec-{os.urandom(8).hex()}.probe") as probe:
        probe.touch(exist_ok=False)


def remove_temporary_paths() -> None:
    """Remove all of this process's temporary paths. Call it before exiting without unwinding the stack."""
    for path in list(_owner_pids):
        _remove_owned_path(path)


def _remove_owned_path(path: Path) -> None:
    if _owner_pids.get(path) != os.getpid():
        return
    with suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()
    _owner_pids.pop(path, None)
