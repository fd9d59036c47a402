"""Opens and validates output paths. A regular file is replaced atomically, so a failure leaves the old one intact."""

import gzip
import io
import os
import re
import shutil
import stat
import sys
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import psutil

from arcvec.errors import ArcvecError, SettingError
from arcvec.utils.scratch import check_directory_writable, remove_on_exit

PathLike = str | os.PathLike[str]

DESCRIPTOR_PATTERN = r"(/dev|/proc/(?P<process>\d+)(/task/\d+)?)/fd/(?P<number>\d+)"
MAX_SYMLINKS = 40  # Linux's own limit for resolving one path.
GZIP_LEVEL = 1  # The fastest compression level.


def is_stream(path: PathLike) -> bool:
    """Return whether `path` is a pipe, a device or a descriptor such as /dev/stdout, which must be written in place."""
    target = Path(path)
    is_special = target.exists() and not target.is_file() and not target.is_dir()
    return is_special or _match_descriptor_path(path) is not None


def is_gzip_name(path: PathLike) -> bool:
    return str(path).lower().endswith(".gz")


def check_not_gzip(path: PathLike, format: str) -> None:
    if is_gzip_name(path):
        raise SettingError(f"readers of {format} do not decompress gzip: remove .gz from the name {path}")


def get_format_suffix(path: PathLike) -> str:
    """Return the lowercase suffix that identifies the format, such as ".csv" for "Edges.CSV.gz"."""
    return Path(str(path).lower().removesuffix(".gz")).suffix


def check_writable(path: PathLike) -> None:
    """Raise `ArcvecError` if `path` cannot be written. Call it before a long computation to fail early."""
    with _translate_write_errors(path):
        status = _stat_if_exists(path)
        if status and stat.S_ISDIR(status.st_mode):
            raise OSError("it is a directory")
        if (descriptor := _find_own_descriptor(path)) is not None:
            _check_open_for_writing(descriptor)
        elif status and not os.access(path, os.W_OK):
            raise OSError("it is read-only")
        elif not is_stream(path):
            check_directory_writable(Path(path).resolve().parent)


@contextmanager
def open_atomic(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block succeeds. A stream is written in place."""
    with _translate_write_errors(path), _open_stream(path) if is_stream(path) else _open_replacement_file(path) as file:
        yield file


@contextmanager
def open_text_output(path: PathLike) -> Iterator[Any]:
    """Like `open_atomic`, but gzip the bytes if `path` ends in ".gz"."""
    with open_atomic(path) as file:
        if is_gzip_name(path):
            with gzip.GzipFile("", "wb", GZIP_LEVEL, file, mtime=0) as stream:
                yield stream
        else:
            yield file


@contextmanager
def _open_replacement_file(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a temporary file next to `path` with the same owner and mode, then sync it and rename it to `path`."""
    old_status = _stat_if_exists(path)
    target = Path(path).resolve()
    prefix = f".arcvec-{zlib.crc32(os.fsencode(target.name)):08x}"
    for leftover_path in target.parent.glob(f"{prefix}-*-*.part"):
        writer_pid = int(leftover_path.name.split("-")[2])
        if not psutil.pid_exists(writer_pid):  # The writer was killed before it could clean up.
            leftover_path.unlink(missing_ok=True)
    with remove_on_exit(target.with_name(f"{prefix}-{os.getpid()}-{threading.get_ident()}.part")) as temporary_path:
        with temporary_path.open("wb") as file:
            if old_status:
                _copy_owner(old_status, file.fileno())
                shutil.copymode(target, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)


def _copy_owner(old_status: os.stat_result, descriptor: int) -> None:
    """Copy the group and the owner separately, because only root may set the owner but a member may set the group."""
    if sys.platform == "win32":
        return
    with suppress(OSError):
        os.fchown(descriptor, -1, old_status.st_gid)
    with suppress(OSError):
        os.fchown(descriptor, old_status.st_uid, -1)


class _UnseekableFile(io.FileIO):
    """A file that forbids seeking. A zip writer would seek back to write sizes, which append mode puts at the end."""

    def seekable(self) -> bool:
        return False

    def tell(self) -> int:
        raise io.UnsupportedOperation("a stream has no position")


def _open_stream(path: PathLike) -> BinaryIO:
    descriptor = _find_own_descriptor(path)
    if descriptor is None:
        return io.BufferedWriter(_UnseekableFile(path, "a"))
    if descriptor == 1:
        sys.stdout.flush()  # Keep previously printed text ahead of this output.
    # Opening the path again would lose the position and the append mode that the shell set up.
    return io.BufferedWriter(_UnseekableFile(descriptor, "w", closefd=False))


def _match_descriptor_path(path: PathLike) -> re.Match[str] | None:
    """Match `path` or a symlink target against `DESCRIPTOR_PATTERN`.

    Symlinks are followed one at a time, because full resolution would skip the descriptor and return its file.
    """
    link = Path(path)
    for _ in range(MAX_SYMLINKS):
        link = Path(os.path.realpath(link.parent), link.name)
        if match := re.fullmatch(DESCRIPTOR_PATTERN, str(link)):
            return match
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    return None


def _find_own_descriptor(path: PathLike) -> int | None:
    """Return the file descriptor of this process that `path` refers to, or None."""
    match = _match_descriptor_path(path)
    if match is None or match["process"] not in (None, str(os.getpid())):
        return None
    return int(match["number"])


def _check_open_for_writing(descriptor: int) -> None:
    import fcntl  # Windows has no fcntl, but it has no descriptor paths either.

    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        raise OSError("it is open for reading only")


def _stat_if_exists(path: PathLike) -> os.stat_result | None:
    """Return the status of `path`, or None if it is missing. Unlike `Path.exists`, this raises on a symlink loop."""
    try:
        return Path(path).stat()
    except FileNotFoundError:
        return None


@contextmanager
def _translate_write_errors(path: PathLike) -> Iterator[None]:
    """Convert an `OSError` other than `BrokenPipeError` to an `ArcvecError` that names `path`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ArcvecError(f"cannot write {path}: {error.strerror or error}") from error
