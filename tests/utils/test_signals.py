import os
import signal
import subprocess
import sys

import pytest

from arcvec.utils.scratch import create_temporary_directory, remove_temporary_paths

# Commands that block during a write: in the main thread, or in a worker thread whose stack a signal does not unwind.
PROGRAM = """
import sys
from concurrent.futures import ThreadPoolExecutor
from arcvec.cli.app import app, main
from arcvec.utils.files import open_atomic
from arcvec.utils.scratch import create_temporary_directory

@app.command()
def write_output():
    with create_temporary_directory() as directory, open_atomic("output") as file:
        (directory / "chunk").touch()
        file.write(b"new")
        print("writing", flush=True)
        sys.stdin.read()

@app.command()
def write_in_thread():
    with ThreadPoolExecutor() as pool:
        pool.submit(write_output).result()

main()
"""


def start_writer(tmp_path, command, *launcher):
    (tmp_path / "output").write_text("old")
    process = subprocess.Popen(
        [*launcher, sys.executable, "-c", PROGRAM, command],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    assert process.stdout.readline() == b"writing\n"
    assert len(list(tmp_path.iterdir())) == 3
    return process


@pytest.mark.parametrize("command", ["write-output", "write-in-thread"])
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_signal_removes_temporary_files_and_keeps_the_old_output(tmp_path, command, signal_name):
    signal_number = getattr(signal, signal_name)
    if signal_name != "SIGINT" and signal.getsignal(signal_number) == signal.SIG_IGN:
        pytest.skip(f"the tests were started with {signal_name} ignored")
    with start_writer(tmp_path, command) as process:
        process.send_signal(signal_number)
        assert process.wait(60) == 128 + signal_number
        assert process.stderr.read() == b""
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"output": "old"}


def test_sighup_is_ignored_under_nohup(tmp_path):
    with start_writer(tmp_path, "write-output", "nohup") as process:
        process.send_signal(signal.SIGHUP)
        process.communicate()
    assert (process.returncode, (tmp_path / "output").read_text()) == (0, "new")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_remove_temporary_paths_in_a_forked_child_keeps_the_parent_directory():
    with create_temporary_directory() as directory:
        if (child_pid := os.fork()) == 0:
            remove_temporary_paths()
            os._exit(0)
        os.waitpid(child_pid, 0)
        assert directory.is_dir()
    assert not directory.exists()
