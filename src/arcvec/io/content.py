"""The first stage of reading a file: load and decompress its bytes, and convert text to UTF-8 with LF line endings."""

import bz2
import gzip
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from io import BytesIO
from pathlib import Path
from typing import IO, Any

from arcvec.errors import InputError, SettingError, format_option
from arcvec.io.table import LocationError, NoRowsError
from arcvec.utils.files import PathLike
from arcvec.utils.memory import check_memory, get_available_memory

MEMORY_PER_BYTE = 3  # peak bytes per input byte: the content, and two copies during decoding
DECOMPRESSED_BYTES_PER_CHUNK = 1 << 24
MEMORY_HINT = "use a machine with more memory"
ZIP_SIGNATURE = b"PK\x03\x04"
COMPRESSION_FORMATS: dict[bytes, tuple[str, Callable[..., Any]]] = {
    rb"\x1f\x8b": ("gzip", gzip.open),
    rb"BZh\d(1AY&SY|\x17rE8P)": ("bz2", bz2.open),
    rb"\xfd7zXZ\0": ("xz", lzma.open),
}
MAX_SIGNATURE_BYTES = 16  # the prefix that is needed to match `COMPRESSION_FORMATS`
BYTE_ORDER_MARK = "\ufeff"


class LineError(LocationError):
    """An input error at a 1-based line number."""

    def __init__(self, line_number: int, problem: str) -> None:
        super().__init__(f"line {line_number}", problem)


def read_bytes(path: PathLike) -> bytes:
    """Return the content of `path`, or of standard input for "-", with gzip, bz2, xz or zip compression removed."""
    try:
        if str(path) == "-":
            content = sys.stdin.buffer.read()
        elif Path(path).is_dir():
            raise InputError("expected a file, got a directory")
        else:
            check_memory(MEMORY_PER_BYTE * Path(path).stat().st_size, f"reading {path}", MEMORY_HINT)
            content = Path(path).read_bytes()
    except OSError as error:
        raise InputError(error.strerror or str(error)) from error
    if content.startswith(ZIP_SIGNATURE):
        content = _extract_zip_member(content)
    if compression := _detect_compression(content):
        name, open_stream = compression
        with _wrap_decompression_errors(name), open_stream(BytesIO(content)) as stream:
            return _read_with_memory_limit(stream)
    return content


def iter_line_blocks(path: PathLike, block_bytes: int) -> Generator[bytes, None, None]:
    """Yield the file's content in blocks of about `block_bytes` of whole lines, decompressing gzip, bz2 or xz.

    A line is split only if it extends more than another `block_bytes` past the end of a block.
    """
    with ExitStack() as stack:
        stream: Any = stack.enter_context(Path(path).open("rb"))
        if compression := _detect_compression(stream.peek(MAX_SIGNATURE_BYTES)):
            name, open_stream = compression
            stack.enter_context(_wrap_decompression_errors(name))
            stream = stack.enter_context(open_stream(stream))
        while block := stream.read(block_bytes):
            yield block + stream.readline(block_bytes)


def _detect_compression(prefix: bytes) -> tuple[str, Callable[..., Any]] | None:
    """Return the name and the `open` function of the compression format whose signature starts `prefix`, or None."""
    return next(
        (compression for signature, compression in COMPRESSION_FORMATS.items() if re.match(signature, prefix)), None
    )


def _extract_zip_member(content: bytes) -> bytes:
    """Return the only file in a zip archive. An Excel workbook is also a zip archive, and is returned unchanged."""
    with _wrap_decompression_errors("zip"), zipfile.ZipFile(BytesIO(content)) as archive:
        members = [item for item in archive.infolist() if not item.is_dir() and not is_hidden_path(item.filename)]
        names = [member.filename for member in members]
        if "xl/workbook.xml" in names:
            check_memory(MEMORY_PER_BYTE * sum(member.file_size for member in members), "the workbook", MEMORY_HINT)
            return content
        if len(members) != 1:
            raise InputError(
                f"the zip archive holds {len(names)} files ({', '.join(names[:5])}): extract the one to read"
            )
        with archive.open(members[0]) as stream:
            return _read_with_memory_limit(stream)


def is_hidden_path(name: str) -> bool:
    """Return whether a path component starts with "." or "_", as do .DS_Store, __MACOSX and Spark's _SUCCESS."""
    return any(part.startswith((".", "_")) for part in Path(name).parts)


@contextmanager
def _wrap_decompression_errors(format_name: str) -> Iterator[None]:
    """Convert the exceptions of the decompression libraries to `InputError`."""
    try:
        yield
    except EOFError as error:
        raise InputError(f"the {format_name} stream is truncated") from error
    except (OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError) as error:
        raise InputError(f"the {format_name} stream is corrupt or cannot be decompressed ({error})") from error


def _read_with_memory_limit(stream: IO[bytes]) -> bytes:
    """Read all of `stream`, and raise `InputError` if it is too large to parse in the available memory.

    It is read in chunks because `read(max_bytes)` would allocate `max_bytes` up front.
    """
    max_bytes = get_available_memory() // MEMORY_PER_BYTE
    buffer = BytesIO()
    while buffer.write(stream.read(DECOMPRESSED_BYTES_PER_CHUNK)):
        if buffer.tell() > max_bytes:
            raise InputError(f"it decompresses to over {max_bytes / 1e9:.1f} GB, more than the free memory can parse")
    return buffer.getvalue()


def to_utf8(content: bytes, encoding: str | None) -> bytes:
    """Convert `content` from `encoding` (default UTF-8) to UTF-8 with LF line endings and no byte order marks."""
    if encoding or not content.isascii():
        try:
            text = content.decode(encoding or "utf-8")
            # Concatenated files have a byte order mark at the start of each.
            content = text.lstrip(BYTE_ORDER_MARK).replace("\n" + BYTE_ORDER_MARK, "\n").encode()
        except LookupError as error:
            raise SettingError(f"unknown encoding {encoding!r}") from error
        except UnicodeError as error:
            line_number = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
            problem = f"this is not {encoding or 'UTF-8'} text. It may be a binary file; if it is text, "
            raise LineError(
                line_number, problem + f"pass {format_option('encoding')}, such as cp1252 or utf-16"
            ) from error
    if b"\0" in content:
        advice = f"if it is UTF-16 text, pass {format_option('encoding', 'utf-16-le')}"
        raise InputError(f"it holds NUL bytes, so it is a binary file, not text; {advice}")
    if b"\r" not in content or re.match(rb'"[^\r\n]*\n', content):  # a CR is then inside a quoted cell
        return content
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


@contextmanager
def prefix_errors(path: PathLike) -> Iterator[None]:
    """Prefix `path` to the message of any `InputError` raised in the context. A `NoRowsError` keeps its type."""
    try:
        yield
    except InputError as error:
        name = "standard input" if str(path) == "-" else path
        error_type = NoRowsError if isinstance(error, NoRowsError) else InputError
        raise error_type(f"{name}{', ' if isinstance(error, LocationError) else ': '}{error}") from error
