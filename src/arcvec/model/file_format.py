"""The first step of loading a model: opening its file, and checking the format version and the checksum.

This module has few imports, so that the CLI can run it in a thread while the other modules are imported.
"""

from arcvec.errors import InputError
from arcvec.utils.array_file import ArrayFile, read_arrays
from arcvec.utils.files import PathLike

FILE_KIND = "arcvec model"
FORMAT_VERSION = 3
FIRST_CHECKSUM_VERSION = 2  # earlier formats have no checksum


def open_model_file(path: PathLike, use_mmap: bool) -> ArrayFile:
    file = read_arrays(path, FILE_KIND, use_mmap=use_mmap)
    version = file.metadata.get("format")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, and this arcvec reads up to {FORMAT_VERSION}: upgrade arcvec")
    if version not in range(1, FIRST_CHECKSUM_VERSION) and not file.has_valid_checksum():
        raise InputError(f"{path} is damaged: its checksum is wrong")
    return file
