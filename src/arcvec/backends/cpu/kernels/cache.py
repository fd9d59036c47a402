"""The disk cache of `jit_kernel`: Numba's cache, modified so that no read or write failure can abort a run."""

import pickle
import zlib
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from numba.core import caching, serialize

from arcvec.utils.progress import log
from arcvec.utils.scratch import check_directory_writable


class _LocatorMixin:
    def ensure_cache_path(self: Any) -> None:
        """Create the cache directory and check that it is writable.

        Numba's implementation uses `tempfile`, which can hang on Windows if the installation is read-only.
        """
        directory = Path(self.get_cache_path())
        directory.mkdir(parents=True, exist_ok=True)
        check_directory_writable(directory)


class _CacheImpl(caching.CompileResultCacheImpl):
    """Numba's cache implementation with `_LocatorMixin` applied to every locator."""

    _locator_classes: ClassVar = [
        type(locator.__name__, (_LocatorMixin, locator), {}) for locator in caching.CacheImpl._locator_classes
    ]


class _VerifiedCacheFile(caching.IndexDataCacheFile):
    """Stores a checksum in each data file, because corrupt machine code would crash the process.

    Each file also records its Numba version, source stamp and key. Numba writes the index first and reuses the names
    of data files, so after a failed or concurrent write the index can point to the code of another signature or
    source version.
    """

    def save(self, key: Any, data: Any) -> None:
        payload = serialize.dumps(((self._version, self._source_stamp, key), data))
        super().save(key, (zlib.crc32(payload), payload))

    def load(self, key: Any) -> Any:
        """Return None for a missing or invalid entry, which Numba then compiles and overwrites."""
        try:
            checksum, payload = super().load(key)
            if zlib.crc32(payload) != checksum:
                return None
            provenance, data = pickle.loads(payload)
        except Exception:  # Unpickling corrupt data can raise any exception.
            return None
        return data if provenance == (self._version, self._source_stamp, key) else None

    def _load_index(self) -> dict[Any, str]:
        try:
            return super()._load_index()
        except Exception:
            return {}


class KernelCache(caching.FunctionCache):
    """A function cache that verifies its entries and logs write failures instead of raising them.

    The constructor raises `RuntimeError` if no cache directory is writable.
    """

    _impl_class = _CacheImpl

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _VerifiedCacheFile(self.cache_path, self._impl.filename_base, source_stamp)

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        try:
            super().save_overload(signature, compile_result)
        except (OSError, ValueError) as error:  # ValueError means that a corrupt index names an invalid path.
            _log_write_failure(self.cache_path, getattr(error, "strerror", None) or str(error))


@cache
def _log_write_failure(directory: str, reason: str) -> None:
    log.info("cannot write the kernel cache in %s: %s; the next run will compile again", directory, reason)
