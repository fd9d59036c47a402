"""Periodic checkpoints of the listwise trainer and the SVD solver, so that an interrupted run can resume."""

import hashlib
import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from arcvec import __version__
from arcvec.errors import ArcvecError, InputError
from arcvec.graph.graph import Graph
from arcvec.utils.array_file import read_arrays, write_arrays
from arcvec.utils.files import PathLike
from arcvec.utils.progress import log

CHECKPOINT_KIND = "arcvec checkpoint"
DEFAULT_INTERVAL_SECONDS = 60.0
MAX_SAVE_TIME_FRACTION = 0.05  # The maximum fraction of run time spent saving, which limits the cost of a slow disk.

Progress = TypeVar("Progress")


@dataclass(frozen=True)
class CheckpointState(Generic[Progress]):
    """A solver's counters (`progress`, of a type that msgspec can convert) and its arrays."""

    progress: Progress
    arrays: Mapping[str, np.ndarray]


class Checkpointer:
    """Saves and loads one run's checkpoint file. If `path` is None, nothing is saved.

    `graph` and `settings` identify the run. An existing file is loaded only with `resume`.
    """

    def __init__(
        self,
        path: PathLike | None = None,
        graph: Graph | None = None,
        settings: Mapping[str, Any] | None = None,
        resume: bool = False,
        interval_seconds: float = DEFAULT_INTERVAL_SECONDS,
    ) -> None:
        self._path = None if path is None else Path(path)
        self._graph, self._settings, self._interval_seconds = graph, settings or {}, interval_seconds
        self._next_save_time = time.monotonic() + interval_seconds
        self._owns_file = resume and self._path is not None and self._path.exists()
        self._has_failed = False
        if resume and self.load_latest(object) is None:
            log.info("there is no checkpoint to resume from, so the run starts from the beginning")

    @cached_property
    def _run_fingerprint(self) -> dict[str, Any]:
        """Everything that determines the result bit for bit: a hash of the graph, the version and the settings."""
        assert self._graph is not None
        digest = hashlib.sha256(str(self._graph.ids.tolist()).encode())
        for array in (*self._graph.outgoing, *(self._graph.occurrences or ())):
            digest.update(np.ascontiguousarray(array).data)
        digest.update(msgspec.json.encode(self._graph.schema.relations))
        nodes = self._graph.nodes
        for column in (*([] if nodes.names is None else [nodes.names]), *nodes.attributes.values()):
            digest.update("\0".join(column).encode() if column.dtype == object else column.tobytes())
        return json.loads(json.dumps({"edges": digest.hexdigest(), "version": __version__, **self._settings}))

    def load_latest(self, progress_type: type[Progress]) -> CheckpointState[Progress] | None:
        """Return the state that this run saved or is resuming from, or None if there is none.

        The arrays are memory-mapped. Release them before the next save, because Windows cannot replace a mapped file.
        """
        if self._path is None or not self._owns_file:
            return None
        file = read_arrays(self._path, CHECKPOINT_KIND, use_mmap=True)
        if not file.has_valid_checksum():
            raise InputError(f"cannot resume: {self._path} is damaged, or is from another version")
        if changed := [
            name for name, value in self._run_fingerprint.items() if file.metadata["run"].get(name) != value
        ]:
            raise InputError(f"cannot resume: {self._path} is from a run that differs in its {', '.join(changed)}")
        return CheckpointState(msgspec.convert(file.metadata["progress"], progress_type), file.arrays)

    def save_if_due(self, get_state: Callable[[], CheckpointState[Any]]) -> None:
        """Save `get_state()` if the interval has elapsed. A write error is logged, and the run continues."""
        start_time = time.monotonic()
        if self._path is None or start_time < self._next_save_time:
            return
        state = get_state()
        try:
            metadata = {"run": self._run_fingerprint, "progress": msgspec.to_builtins(state.progress)}
            write_arrays(self._path, CHECKPOINT_KIND, metadata, state.arrays)
            self._owns_file = True
        except ArcvecError as error:
            if not self._has_failed:
                log.warning("continuing without a new checkpoint: %s", error)
            self._has_failed = True
        now = time.monotonic()
        delay_seconds = (
            max(self._interval_seconds, (now - start_time) / MAX_SAVE_TIME_FRACTION) if self._interval_seconds else 0
        )
        self._next_save_time = now + delay_seconds

    def discard(self) -> None:
        """Delete the checkpoint file if this run wrote it or resumed from it."""
        if self._path is not None and self._owns_file:
            self._path.unlink(missing_ok=True)
