"""The package's logger and progress reporting. Both are silent unless a caller, such as the CLI, subscribes."""

import logging
from collections.abc import Callable
from contextvars import ContextVar

log = logging.getLogger("arcvec")
log.addHandler(logging.NullHandler())

progress_listener: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("listener", default=None)


def report_progress(stage: str, done: int, total: int) -> None:
    """Notify the current `progress_listener`, if any, that `done` of the `total` units of `stage` are complete."""
    if (listener := progress_listener.get()) is not None:
        listener(stage, done, total)
