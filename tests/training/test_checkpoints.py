"""Resuming from a checkpoint repeats no steps, and a failure to write one does not abort the run."""

import errno
import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

import arcvec
from arcvec.backends.cpu.trainer import CpuTrainerState
from arcvec.cli import main
from arcvec.training.checkpoints import Checkpointer
from arcvec.training.svd import _Lanczos

SAVES_BEFORE_INTERRUPT = 3
requires_proc_maps = pytest.mark.skipif(
    not Path("/proc/self/maps").exists(), reason="only Linux lists a process's mappings"
)


@pytest.fixture(params=[arcvec.ArcVec(32, epochs=6), arcvec.ELTRA(32, epochs=6), arcvec.HOPE(32)], ids=repr)
def model(request):
    return request.param


@pytest.fixture
def steps(monkeypatch):
    """A list with one entry per call of `CpuTrainerState.step` or `_Lanczos.step`."""
    recorded_steps = []
    for solver_class in CpuTrainerState, _Lanczos:

        def record_step(*arguments, step=solver_class.step):
            recorded_steps.append(step)
            return step(*arguments)

        monkeypatch.setattr(solver_class, "step", record_step)
    return recorded_steps


@pytest.fixture
def checkpoint(model, community_graph, steps, tmp_path):
    """The checkpoint path of a run that was interrupted immediately after a save."""
    path, save, saves = tmp_path / "checkpoint", Checkpointer.save_if_due, []

    def save_and_interrupt(checkpointer, state):
        save(checkpointer, state)
        saves.append(path.exists())
        if sum(saves) == SAVES_BEFORE_INTERRUPT:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpointer, "save_if_due", save_and_interrupt)
        model.fit(community_graph, checkpoint=path, checkpoint_every=0)
    return path


@contextmanager
def assert_unmapped_when_replaced(path):
    """Assert that `path` is replaced or deleted, and never while memory-mapped, which Windows does not allow."""
    was_mapped = []

    def wrap_file_operation(operation):
        def record_mapping(*paths, **options):
            if Path(paths[-1]) == path:
                was_mapped.append(str(path) in Path("/proc/self/maps").read_text())
            return operation(*paths, **options)

        return record_mapping

    with pytest.MonkeyPatch.context() as patch:
        for name in "replace", "unlink":
            patch.setattr(os, name, wrap_file_operation(getattr(os, name)))
        yield
    assert was_mapped
    assert not any(was_mapped)


def test_resume_runs_only_remaining_steps(model, community_graph, steps, checkpoint):
    steps_before_interrupt = len(steps)
    model.fit(community_graph, checkpoint=checkpoint, resume=True)
    total_steps = len(steps)
    steps.clear()
    model.fit(community_graph)
    assert 0 < steps_before_interrupt < total_steps == len(steps)


@pytest.mark.parametrize("column", ["weights", "times"])
def test_resume_rejects_changed_weights_or_times(column, community_graph, tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpointer, "discard", lambda checkpointer: None)
    first, second = (
        arcvec.Graph.from_edges(*community_graph.edges().T, **{column: values})
        for values in np.random.default_rng(0).random((2, community_graph.n_edges))
    )
    model = arcvec.HOPE(4).fit(first, checkpoint=tmp_path / "checkpoint", checkpoint_every=0)
    with pytest.raises(arcvec.InputError, match="differs in its edges"):
        model.fit(second, checkpoint=tmp_path / "checkpoint", resume=True)


def test_fit_continues_without_checkpoint_if_disk_is_full(model, community_graph, tmp_path, monkeypatch, caplog):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    expected = model.fit_transform(community_graph)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    actual = model.fit_transform(community_graph, checkpoint=tmp_path / "checkpoint", checkpoint_every=0)
    np.testing.assert_array_equal(actual, expected)
    assert caplog.text.count("No space left") == 1
    assert not list(tmp_path.iterdir())


def test_resume_rejects_corrupt_checkpoint_in_one_line_and_keeps_file(model, community_graph, checkpoint):
    original_bytes = checkpoint.read_bytes()
    flipped = [
        original_bytes[:index] + bytes([original_bytes[index] ^ 1]) + original_bytes[index + 1 :]
        for index in (3, 60, len(original_bytes) // 2)
    ]
    for corrupt_bytes in b"", original_bytes[:100], original_bytes[:-1], *flipped:
        checkpoint.write_bytes(corrupt_bytes)
        with pytest.raises(arcvec.InputError, match=r"\A.*checkpoint is .*(damaged|not an arcvec checkpoint).*\Z"):
            model.fit(community_graph, checkpoint=checkpoint, resume=True)
        assert checkpoint.read_bytes() == corrupt_bytes


@requires_proc_maps
def test_resume_unmaps_checkpoint_before_replacing_it(model, community_graph, checkpoint):
    with assert_unmapped_when_replaced(checkpoint):
        model.fit(community_graph, checkpoint=checkpoint, resume=True, checkpoint_every=0)


@requires_proc_maps
def test_update_in_place_unmaps_model_before_replacing_it(fitted, tmp_path):
    path, edges = tmp_path / "model", tmp_path / "new.tsv"
    fitted.save(path)
    edges.write_text("9000\t1\n")
    program = "import sys, training.test_checkpoints as test; test.update_in_place(*sys.argv[1:])"
    subprocess.run([sys.executable, "-c", program, path, edges], cwd=Path(__file__).parents[1], check=True)
    assert 9000 in arcvec.load(path).ids


def update_in_place(model_path, edges_path):
    """Run `arcvec update`. Call this in a subprocess, because the CLI configures signal handlers and logging."""
    sys.argv[1:] = ["update", model_path, edges_path, "-o", model_path]
    with assert_unmapped_when_replaced(Path(model_path)), suppress(SystemExit):
        main()
