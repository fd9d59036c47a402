"""The retry loop with which training and distributed operations recover from the loss of a cluster worker."""

from collections.abc import Iterator
from contextlib import suppress

from arcvec.errors import ArcvecError
from arcvec.utils.progress import log

MAX_ATTEMPTS = 5  # Per operation, including the first attempt.


class WorkerLostError(ArcvecError):
    """A worker died, and the state of all workers is lost. The next call to the backend starts new workers."""


def iter_attempts() -> Iterator[suppress]:
    """Yield context managers that suppress `WorkerLostError`. Raise `ArcvecError` after `MAX_ATTEMPTS` of them.

    Use as `for attempt in iter_attempts(): with attempt: ...; break`.
    """
    for _ in range(MAX_ATTEMPTS):
        yield suppress(WorkerLostError)
        log.warning("a worker was lost; replacing it")
    raise ArcvecError(f"a worker was lost in each of {MAX_ATTEMPTS} attempts; the workers may be out of memory")
