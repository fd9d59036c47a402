"""Reload the served model whenever its file changes, without interrupting requests."""

import weakref
from pathlib import Path
from threading import Event, Thread

from arcvec.embedding import load
from arcvec.serve.queries import QueryService
from arcvec.utils.progress import log

POLL_INTERVAL_SECONDS = 0.25  # between checks of the file's signature


class ModelReloader:
    """Holds the `QueryService` of the latest valid model at `path`.

    `current` is replaced only after the new model is fully loaded and warmed up. `replacement_error` holds the message
    of the latest reload if that failed.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file_signature = self._read_file_signature()
        self.current = self._load_version(version=1)
        self.replacement_error: str | None = None
        self._should_retry = False
        self._watcher: Thread | None = None
        self._stop_event = Event()

    def refresh(self) -> None:
        """Reload the model if the file's signature has changed. On failure, keep the current model.

        Each signature is loaded once: a partially written file fails its checksum, and gets a new signature later.
        An `OSError`, such as a lack of file descriptors, says nothing about the content, so that load is retried.
        """
        signature = self._read_file_signature()
        has_changed = signature != self._file_signature
        if not has_changed and not self._should_retry:
            return
        self._file_signature, self._should_retry = signature, False
        try:
            self.current = self._load_version(self.current.version + 1)
        except Exception as error:  # the current model remains usable after any failure of the new one
            self._should_retry = isinstance(error.__cause__ or error, OSError)
            message = str(error) or type(error).__name__
            if has_changed or message != self.replacement_error:
                log.warning("still serving version %d: %s", self.current.version, message)
            self.replacement_error = message
        else:
            self.replacement_error = None
            log.info("serving version %d of %s", self.current.version, self._path)

    def start_watcher(self) -> None:
        """Poll the file until `stop_watcher` or garbage collection. Does nothing if this process polls already."""
        if self._watcher is None or not self._watcher.is_alive():
            arguments = weakref.WeakMethod(self.refresh), self._stop_event
            self._watcher = Thread(target=_poll_file, args=arguments, name="arcvec-watcher", daemon=True)
            self._watcher.start()

    def stop_watcher(self) -> None:
        self._stop_event.set()

    def _load_version(self, version: int) -> QueryService:
        service = QueryService(load(self._path), version)
        service.warm_up()
        return service

    def _read_file_signature(self) -> tuple[int, ...] | None:
        """Return (inode, size, mtime, ctime), or None if the file is inaccessible."""
        try:
            status = self._path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _poll_file(get_refresh: weakref.WeakMethod, stop_event: Event) -> None:
    """Call `refresh` periodically until `stop_event` is set or the reloader is garbage collected."""
    while not stop_event.wait(POLL_INTERVAL_SECONDS) and (refresh := get_refresh()):
        refresh()
        del refresh  # a strong reference would keep the model alive
