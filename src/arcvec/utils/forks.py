"""Detects a `fork` after Polars was imported, and runs the affected functions in a new interpreter.

Polars' threads do not survive `fork`, so a child process that uses them deadlocks.
"""

import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

FORKED_WITHOUT_EXEC = 0x40  # A bit of the flags field in Linux's /proc/PID/stat.
SUBPROCESS_SCRIPT = (
    "import sys; sys.path[:] = sys.argv[2:]; from arcvec.utils.forks import _run_pickled_call as run; run()"
)


def _was_forked() -> bool:
    """Return whether this process was forked without a later exec. The result is False without Linux's /proc."""
    try:
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return False
    return bool(int(fields[6]) & FORKED_WITHOUT_EXEC)


_inherited_polars = "polars" in sys.modules and _was_forked()  # The fork may precede this import.


def _record_fork() -> None:
    global _inherited_polars
    _inherited_polars = "polars" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_record_fork)


def is_polars_inherited() -> bool:
    """Return whether this process is a forked child that may have inherited Polars from its parent."""
    return _inherited_polars


def make_fork_safe(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Wrap `function` to run in a new interpreter if Polars may deadlock. Its arguments and result must pickle."""

    @functools.wraps(function)
    def call_safely(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        if is_polars_inherited():
            return _call_in_subprocess(functools.partial(call_safely, *arguments, **keywords))
        return function(*arguments, **keywords)

    return call_safely


def _call_in_subprocess(call: Callable[[], Any]) -> Any:
    """Return `call()`, run in a new interpreter.

    This avoids `multiprocessing`, which does not allow its pool workers to start child processes.
    """
    import pickle
    import subprocess
    import tempfile

    from arcvec.errors import ArcvecError

    with tempfile.TemporaryFile() as file:
        pickle.dump(call, file)
        file.seek(0)
        command = [sys.executable, "-c", SUBPROCESS_SCRIPT, str(file.fileno()), *map(str, sys.path)]
        status = subprocess.run(command, pass_fds=[file.fileno()]).returncode
        if status:
            raise ArcvecError(
                f"Polars cannot run after a fork, and the subprocess that runs it exited with status {status}"
            )
        with open(file.fileno(), "rb", closefd=False) as result_file:
            result_file.seek(0)
            result, error = pickle.load(result_file)
    if error is not None:
        raise error
    return result


def _run_pickled_call() -> None:
    """In the subprocess, run the call pickled in the shared file, and overwrite it with (result, exception)."""
    import pickle

    with os.fdopen(int(sys.argv[1]), "r+b") as file:
        call = pickle.load(file)
        try:
            outcome: tuple[Any, Exception | None] = call(), None
        except Exception as error:
            outcome = None, error
        file.seek(0)
        pickle.dump(outcome, file)
