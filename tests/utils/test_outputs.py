import gzip
import io
import os
import resource
import subprocess
import sys
import tracemalloc
import zipfile

import numpy as np
import polars as pl
import pytest

import arcvec
from arcvec.io.writers.npz import write_npz
from arcvec.io.writers.tables import write_table
from arcvec.utils.files import check_writable, open_atomic

EXISTING_CONTENT = b"an earlier line\n"


@pytest.fixture
def saved_model(tmp_path, fitted):
    fitted.save(tmp_path / "model")


def capture_appended_output(tmp_path, *arguments):
    """Return the bytes that `arcvec ARGUMENTS >> log` appends to a non-empty file."""
    log = tmp_path / "log"
    log.write_bytes(EXISTING_CONTENT)
    with os.fdopen(os.open(log, os.O_WRONLY | os.O_APPEND), "wb") as file:  # as a shell does, without seeking
        subprocess.run([sys.executable, "-m", "arcvec", *arguments], cwd=tmp_path, stdout=file, check=True)
    assert log.read_bytes().startswith(EXISTING_CONTENT)
    return log.read_bytes().removeprefix(EXISTING_CONTENT)


@pytest.mark.parametrize("pattern", ["/dev/fd/{}", "/proc/self/fd/{}", "/proc/thread-self/fd/{}"])
@pytest.mark.parametrize("via_symlink", [False, True])
def test_open_atomic_writes_a_descriptor_at_its_current_offset(tmp_path, pattern, via_symlink):
    with (tmp_path / "log").open("wb", buffering=0) as log:
        path = pattern.format(log.fileno())
        if via_symlink:
            (tmp_path / "first").symlink_to(path)
            path = tmp_path / "second"
            path.symlink_to("first")
        log.write(b"before ")
        with open_atomic(path) as file:
            file.write(b"data")
        log.write(b" after")
    assert (tmp_path / "log").read_bytes() == b"before data after"


def test_export_appends_to_stdout_in_every_format(tmp_path, saved_model, fitted):
    export = "export", "model", "-o", "/dev/stdout", "--format"
    arcvec.export(fitted, tmp_path / "v.txt")
    assert capture_appended_output(tmp_path, *export, "word2vec") == (tmp_path / "v.txt").read_bytes()
    assert pl.read_parquet(capture_appended_output(tmp_path, *export, "parquet")).equals(fitted.to_frame())
    with np.load(io.BytesIO(capture_appended_output(tmp_path, *export, "npz"))) as arrays:
        for name in "ids", "source", "target":
            np.testing.assert_array_equal(arrays[name], getattr(fitted, name))


def test_embed_to_stdout_writes_no_checkpoint(tmp_path):
    (tmp_path / "edges").write_text("1 2\n2 3\n3 1\n")
    (tmp_path / "out").symlink_to("/dev/stdout")
    (tmp_path / "out.checkpoint").mkdir()  # an attempt to write one would fail
    written = capture_appended_output(tmp_path, "embed", "edges", "--method", "hope", "--dim", "2", "-o", "out")
    (tmp_path / "model").write_bytes(written)
    assert arcvec.load(tmp_path / "model").ids.tolist() == [1, 2, 3]


def test_check_writable_rejects_a_closed_or_read_only_descriptor(tmp_path):
    (tmp_path / "input").write_bytes(EXISTING_CONTENT)
    with (tmp_path / "input").open() as file:
        path = f"/dev/fd/{file.fileno()}"
        with pytest.raises(arcvec.ArcvecError, match="reading only"):
            check_writable(path)
    with pytest.raises(arcvec.ArcvecError, match="Bad file descriptor"):
        check_writable(path)


def test_export_to_a_gz_path_writes_gzip_or_rejects_the_format(tmp_path, fitted):
    for name in "v.npz.gz", "v.parquet.GZ":
        with pytest.raises(arcvec.SettingError, match=r"remove \.gz"):
            arcvec.export(fitted, tmp_path / name)
    assert not list(tmp_path.iterdir())
    arcvec.export(fitted, tmp_path / "v.txt.gz")
    assert gzip.decompress((tmp_path / "v.txt.gz").read_bytes()).startswith(b"1500 64\n")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change the owner of a file")
def test_open_atomic_preserves_owner_group_and_mode(tmp_path):
    path = tmp_path / "output"
    path.touch(0o640)
    os.chown(path, 1234, 5678)
    with open_atomic(path) as file:
        file.write(b"new")
    status = path.stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o777, path.read_bytes()) == (1234, 5678, 0o640, b"new")


@pytest.mark.parametrize("arguments", [("export", "model"), ("recommend", "model", "--all")])
def test_parquet_output_on_a_full_disk_reports_a_one_line_error(cli, tmp_path, saved_model, arguments):
    (tmp_path / "full.parquet").symlink_to("/dev/full")
    process = cli(*arguments, "-o", "full.parquet", status=1)
    assert process.stderr.splitlines()[-1] == "error: cannot write full.parquet: No space left on device"


def test_write_table_reports_a_full_temporary_directory_and_keeps_the_old_file(tmp_path):
    path = tmp_path / "t.parquet"
    path.write_bytes(EXISTING_CONTENT)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
        with pytest.raises(arcvec.ArcvecError, match=r"t\.parquet via the temporary directory .*: File too large$"):
            write_table([pl.DataFrame({"id": range(10_000)})], path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == EXISTING_CONTENT


@pytest.mark.parametrize(
    "command",
    ["export model -o loop.npz", "export model -o loop.npz/v.npz", "export loop.npz -o v.npz", "embed loop.npz -o m"],
)
def test_symlink_loop_reports_a_one_line_error(cli, tmp_path, saved_model, command):
    (tmp_path / "loop.npz").symlink_to("loop.npz")
    (line,) = cli(*command.split(), status=1).stderr.splitlines()
    assert "loop.npz" in line
    assert "symbolic links" in line


def generate_ids(first_id_length):
    return np.array(["é" * first_id_length, *(f"n{index}" for index in range(9_999))], object)


def test_write_npz_with_one_long_id_bounds_file_size_and_memory(tmp_path):
    ids, embeddings = generate_ids(2_000), np.ones((10_000, 16), np.float32)
    tracemalloc.start()
    write_npz(tmp_path / "v.npz", {"ids": ids, "source": embeddings})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20e6  # the padded ids take 80 MB
    assert (tmp_path / "v.npz").stat().st_size < 2 * embeddings.nbytes
    with np.load(tmp_path / "v.npz") as arrays:
        assert arrays["ids"].tolist() == ids.tolist()
        assert arrays.zip.getinfo("source.npy").compress_type == zipfile.ZIP_STORED


def test_write_npz_with_short_ids_matches_numpy_savez(tmp_path):
    ids, embeddings = generate_ids(8), np.ones((10_000, 16), np.float32)
    write_npz(tmp_path / "actual.npz", {"ids": ids, "source": embeddings})
    np.savez(tmp_path / "expected.npz", ids=ids.astype(str), source=embeddings)
    assert (tmp_path / "actual.npz").read_bytes() == (tmp_path / "expected.npz").read_bytes()


def test_write_npz_rejects_gigabytes_of_id_padding(tmp_path):
    with pytest.raises(arcvec.InputError, match=r"30,000 characters.*1\.2 GB: use format='parquet'"):
        write_npz(tmp_path / "v.npz", {"ids": generate_ids(30_000)})
    assert not list(tmp_path.iterdir())
