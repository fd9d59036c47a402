"""Write npz files that `np.load` reads without pickle, including arrays of strings of very different lengths.

Without pickle, NumPy pads every string to the longest. `np.savez` would hold all that padding in memory and store it,
and `np.savez_compressed` would also compress the vectors, which is slow and saves nothing.
"""

import zipfile
from collections.abc import Mapping
from typing import IO

import numpy as np

from arcvec.errors import InputError, format_option
from arcvec.utils.chunking import split_range
from arcvec.utils.files import PathLike, open_atomic

BYTES_PER_CHARACTER = 4
BYTES_PER_CHUNK = 1 << 22
MAX_PADDING_BYTES = 10**9  # loading the file allocates memory for the padding
MAX_PADDING_RATIO = 4  # a large file may exceed `MAX_PADDING_BYTES`, up to this multiple of its content size


def write_npz(path: PathLike, arrays: Mapping[str, np.ndarray]) -> None:
    """Write `arrays` atomically. Object arrays must hold string ids, and are compressed if padding exceeds content."""
    lengths = {name: _compute_string_lengths(array) for name, array in arrays.items() if array.dtype == object}
    widths = {name: int(lengths[name].max(initial=1)) for name in lengths}
    padding_bytes = BYTES_PER_CHARACTER * sum(int((widths[name] - lengths[name]).sum()) for name in lengths)
    content_bytes = BYTES_PER_CHARACTER * sum(int(array_lengths.sum()) for array_lengths in lengths.values())
    content_bytes += sum(array.nbytes for name, array in arrays.items() if name not in lengths)
    if padding_bytes > max(MAX_PADDING_BYTES, MAX_PADDING_RATIO * content_bytes):
        raise InputError(
            f"npz pads every id to the longest, of {max(widths.values()):,} characters, which would waste "
            f"{padding_bytes / 1e9:,.1f} GB: use {format_option('format', 'parquet')}"
        )
    text_compression = zipfile.ZIP_DEFLATED if padding_bytes > content_bytes else zipfile.ZIP_STORED
    with open_atomic(path) as file, zipfile.ZipFile(file, "w", compresslevel=1) as archive:
        for name, array in arrays.items():
            archive.compression = text_compression if name in widths else zipfile.ZIP_STORED
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                if name in widths:
                    _write_string_array(member, array, widths[name])
                else:
                    np.lib.format.write_array(member, array, allow_pickle=False)


def _compute_string_lengths(strings: np.ndarray) -> np.ndarray:
    return np.fromiter(map(len, strings), np.int64, len(strings))


def _write_string_array(member: IO[bytes], strings: np.ndarray, width: int) -> None:
    """Write `strings` in npy format, padded to `width` characters one chunk at a time."""
    dtype = np.dtype(f"<U{width}")
    np.lib.format.write_array_header_1_0(member, {"descr": dtype.str, "fortran_order": False, "shape": strings.shape})
    for chunk in split_range(len(strings), max(1, BYTES_PER_CHUNK // dtype.itemsize)):
        member.write(strings[chunk].astype(dtype).tobytes())
