"""The container format of models and checkpoints: named arrays and JSON metadata, followed by a checksum.

The layout is that of safetensors. That library's NumPy functions copy whole arrays, so it only validates the header.
"""

import json
import mmap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import xxhash
from safetensors import SafetensorError, safe_open

from arcvec.errors import InputError
from arcvec.utils.chunking import split_range
from arcvec.utils.files import PathLike, open_atomic

# The NumPy dtype of each safetensors dtype code.
DTYPES = {
    "F64": "<f8",
    "I64": "<i8",
    "F32": "<f4",
    "I32": "<i4",
    "F16": "<f2",
    "I16": "<i2",
    "U8": "|u1",
    "BOOL": "|b1",
}
ALIGNMENT = 64  # In bytes: one cache line.
HEADER_LENGTH_BYTES = 8  # The size of the integer that stores the header's length.
WRITE_CHUNK_BYTES = 1 << 20  # Small enough that a chunk stays in the CPU cache between hashing and writing.
CHECKSUM_KEY, CHECKSUM_BYTES = "checksum", 8
HEADER_PREFIX = b'{"__metadata__"'


class ArrayFile(NamedTuple):
    """A parsed file. `content` holds all of its bytes as uint8, and `arrays` are views of `content`."""

    metadata: dict[str, Any]
    arrays: dict[str, np.ndarray]
    content: np.ndarray

    def has_valid_checksum(self) -> bool:
        """Return whether the last `CHECKSUM_BYTES` bytes are the checksum of all preceding bytes."""
        return xxhash.xxh3_64_digest(self.content[:-CHECKSUM_BYTES].data) == self.content[-CHECKSUM_BYTES:].tobytes()


def write_arrays(path: PathLike, kind: str, metadata: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Write `arrays` and `metadata` to `path` atomically. `kind` names the file type, such as "arcvec checkpoint"."""
    # The layout allows no gaps. This order aligns embedding matrices to a cache line, and every array to its item size.
    ordered = dict(sorted(arrays.items(), key=lambda item: (item[1].nbytes % ALIGNMENT > 0, -item[1].itemsize)))
    header = _encode_header(kind, metadata, ordered | {CHECKSUM_KEY: np.empty(CHECKSUM_BYTES, np.uint8)})
    checksum = xxhash.xxh3_64(header)
    with open_atomic(path) as file:
        file.write(header)
        for chunk in _iter_array_chunks(ordered):
            checksum.update(chunk)
            file.write(chunk)
        file.write(checksum.digest())


def _encode_header(kind: str, metadata: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> bytes:
    codes = {dtype: code for code, dtype in DTYPES.items()}
    header: dict[str, Any] = {"__metadata__": {kind: json.dumps(metadata, sort_keys=True, allow_nan=False)}}
    start = 0
    for name, array in arrays.items():
        end = start + array.nbytes
        header[name] = {"dtype": codes[array.dtype.str], "shape": array.shape, "data_offsets": [start, end]}
        start = end
    text = json.dumps(header).encode()
    text += b" " * (-(len(text) + HEADER_LENGTH_BYTES) % ALIGNMENT)
    return len(text).to_bytes(HEADER_LENGTH_BYTES, "little") + text


def _iter_array_chunks(arrays: Mapping[str, np.ndarray]) -> Iterator[memoryview]:
    for array in arrays.values():
        for rows in split_range(len(array), max(1, WRITE_CHUNK_BYTES // max(1, array[:1].nbytes))):
            yield np.ascontiguousarray(array[rows]).data


def is_array_file(path: PathLike) -> bool:
    """Return whether `path` is a regular file that starts like the output of `write_arrays`."""
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return file.read(HEADER_LENGTH_BYTES + len(HEADER_PREFIX))[HEADER_LENGTH_BYTES:] == HEADER_PREFIX


def read_arrays(path: PathLike, kind: str, *, use_mmap: bool = False) -> ArrayFile:
    """Read a file of type `kind` into memory, or map it if `use_mmap`. The checksum is not verified."""
    try:
        with Path(path).open("rb") as file:
            safe_open(str(path), "numpy")
            content = _map_file(file) if use_mmap else _read_aligned(file, path)
        start = HEADER_LENGTH_BYTES + int.from_bytes(content[:HEADER_LENGTH_BYTES], "little")
        header = json.loads(content[HEADER_LENGTH_BYTES:start].tobytes())
        metadata = dict(json.loads(header.pop("__metadata__")[kind]))
        arrays = {
            name: np.ndarray(entry["shape"], DTYPES[entry["dtype"]], content, start + entry["data_offsets"][0])
            for name, entry in header.items()
        }
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except SafetensorError as error:
        cause = "is truncated or damaged" if is_array_file(path) else f"is not an {kind}"
        raise InputError(f"{path} {cause}") from error
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not an {kind}, or is damaged") from error
    return ArrayFile(metadata, arrays, content)


def _map_file(file: BinaryIO) -> np.ndarray:
    # Copy-on-write, because Numba would compile every kernel again for read-only arrays.
    return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), np.uint8)


def _read_aligned(file: Any, path: PathLike) -> np.ndarray:
    """Read all of `file` into a uint8 array whose address is a multiple of `ALIGNMENT`."""
    from arcvec.utils.memory import check_memory

    size = file.seek(0, 2)
    check_memory(size, f"reading {path}", "use a machine with more memory")
    buffer = np.empty(size + ALIGNMENT, np.uint8)
    content = buffer[-buffer.ctypes.data % ALIGNMENT :][:size]
    file.seek(0)
    return content[: file.readinto(content)]
