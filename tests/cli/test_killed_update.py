"""`arcvec update` replaces its input model atomically, so that SIGKILL at any time leaves a valid model file."""

import signal
import subprocess
import sys
from itertools import groupby
from zlib import crc32

import pytest

import arcvec

# SIGKILL leaves the files as they are at that time, so this program prints the model file's checksum after each call
# that can write. It kills itself after write number `kill_at_write` to the temporary file, or never if that is 0.
PROGRAM = """
import os, signal, sys, zlib
from itertools import count
from pathlib import Path
from arcvec.cli.app import main

WRITE_FUNCTIONS = {
    "open", "write", "flush", "fsync", "close", "__exit__", "truncate", "replace", "rename", "unlink", "remove"
}
kill_at_write, write_counter = int(sys.argv.pop()), count(1)

def trace_writes(frame, event, function):
    if event == "c_return" and function.__name__ in WRITE_FUNCTIONS:
        print(zlib.crc32(Path("model").read_bytes()))
        is_temporary_file = str(getattr(function.__self__, "name", "")).endswith(".part")
        if is_temporary_file and function.__name__ == "write" and next(write_counter) == kill_at_write:
            os.kill(os.getpid(), signal.SIGKILL)

sys.setprofile(trace_writes)
main()
"""


@pytest.fixture
def model_path(tmp_path, community_graph):
    arcvec.HOPE(2).fit(community_graph.edges()[:300]).embedding_.save(tmp_path / "model")
    (tmp_path / "new-edges.tsv").write_text("9000\t1\n")
    return tmp_path / "model"


def run_update(model_path, kill_at_write=0):
    command = [sys.executable, "-c", PROGRAM, "update", "model", "new-edges.tsv", "-o", "model", str(kill_at_write)]
    return subprocess.run(command, cwd=model_path.parent, capture_output=True, text=True)


def test_killed_update_leaves_old_or_new_model(model_path):
    old_bytes = model_path.read_bytes()
    assert run_update(model_path, kill_at_write=3).returncode == -signal.SIGKILL
    assert model_path.read_bytes() == old_bytes

    process = run_update(model_path)
    assert process.returncode == 0, process.stderr
    checksums = [int(checksum) for checksum, _ in groupby(process.stdout.split())]
    assert checksums == [crc32(old_bytes), crc32(model_path.read_bytes())]
    assert 9000 in arcvec.load(model_path).ids
    # The second update removed the killed run's temporary file. Only the lock file stays, by design.
    assert {path.name for path in model_path.parent.glob(".*")} <= {".model.lock"}
