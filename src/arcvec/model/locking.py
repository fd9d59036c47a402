"""Concurrency control for model files: a lock between processes, and detection of lost updates."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from arcvec.errors import ArcvecError
from arcvec.utils.array_file import CHECKSUM_BYTES
from arcvec.utils.files import PathLike, is_stream
from arcvec.utils.progress import log


@dataclass
class FileVersion:
    """Identifies the file contents that a model was loaded from or saved as, and those of its ancestors by updates."""

    path: Path
    checksum: bytes | None = None  # set when this model is loaded from `path` or saved to it
    parent: "FileVersion | None" = None  # of the model before the update

    def __reduce__(self) -> tuple[type, tuple[Path, bytes | None]]:
        return FileVersion, (self.path, self.checksum)  # a long chain of parents would exceed the recursion limit

    def create_child(self) -> "FileVersion":
        return FileVersion(self.path, parent=self)

    def includes(self, checksum: bytes) -> bool:
        """Return whether the file with `checksum` holds this model or one of its ancestors."""
        version: FileVersion | None = self
        while version is not None and version.checksum != checksum:
            version = version.parent
        return version is not None


@contextmanager
def lock_model(path: PathLike) -> Iterator[None]:
    """Hold an exclusive, reentrant lock on a model's path. The system releases it if the process is killed."""
    from filelock import FileLock, Timeout  # slow to import, and only updates need it

    if is_stream(path):
        yield
        return
    target = Path(path).resolve()
    lock = FileLock(target.with_name(f".{target.name}.lock"), is_singleton=True)
    try:
        try:
            lock.acquire(timeout=0)
        except Timeout:
            log.info("waiting for another update of %s", path)
            lock.acquire()
    except OSError as error:
        raise ArcvecError(f"cannot lock {path} with {lock.lock_file}: {error.strerror or error}") from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def guard_replacement(path: PathLike, version: FileVersion | None) -> Iterator[None]:
    """Lock `path` while an updated model is saved over its own file. Raise if that would discard another change."""
    if version is None or version.parent is None or version.path != Path(path).resolve():
        yield
        return
    with lock_model(path):
        if version.path.exists() and not version.includes(_read_checksum(version.path)):
            raise ArcvecError(
                f"{path} has been replaced since it was loaded, and saving would discard that change: "
                "load it again and repeat the update, or save to another path"
            )
        yield
        version.checksum = _read_checksum(version.path)


def _read_checksum(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - CHECKSUM_BYTES))
        return file.read()
