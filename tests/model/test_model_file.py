import errno
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import arcvec
from arcvec.utils.array_file import read_arrays, write_arrays

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def model_path(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    return tmp_path / "model"


def test_save_and_load_round_trip_through_plain_safetensors(fitted, model_path):
    loaded = arcvec.load(model_path)
    assert loaded.metadata == fitted.metadata
    assert loaded.recommend().to_frame().equals(fitted.recommend().to_frame())
    np.testing.assert_array_equal(load_file(model_path)["source"], fitted.source)
    loaded.save(model_path)
    np.testing.assert_array_equal(loaded.target, arcvec.load(model_path).target)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda content: content[:-1], "truncated"),
        (lambda content: content[:200], "truncated"),
        (lambda content: b"", "not an arcvec model"),
        (lambda content: b"1 2\n" * 99, "not an arcvec model"),
        (lambda content: content.replace(b'format\\": 3', b'format\\": 9'), "upgrade arcvec"),
    ],
)
def test_load_rejects_truncated_foreign_and_newer_files(model_path, corrupt, message):
    model_path.write_bytes(corrupt(model_path.read_bytes()))
    with pytest.raises(arcvec.InputError, match=message):
        arcvec.load(model_path)


@pytest.mark.parametrize("name", ["outgoing.columns", "incoming.offsets", "ids"])
@pytest.mark.parametrize("value", [-1, 10**6])
def test_load_rejects_out_of_range_indices(model_path, name, value):
    header, arrays, _ = read_arrays(model_path, "arcvec model")
    del arrays["checksum"]
    arrays[name][7] = value
    write_arrays(model_path, "arcvec model", header, arrays)
    with pytest.raises(arcvec.InputError, match="damaged"):
        arcvec.load(model_path)


def test_save_keeps_the_old_file_when_the_disk_is_full(fitted, model_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    original_content = model_path.read_bytes()
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(arcvec.ArcvecError, match="No space left"):
        fitted.save(model_path)
    assert model_path.read_bytes() == original_content
    assert list(model_path.parent.iterdir()) == [model_path]


def test_loaded_model_is_unaffected_by_overwriting_its_file(fitted, model_path, tmp_path):
    loaded = arcvec.load(model_path)
    arcvec.HOPE(2).fit([(1, 2)]).embedding_.save(tmp_path / "next")
    shutil.copyfile(tmp_path / "next", model_path)
    assert loaded.recommend(7) == fitted.recommend(7)


@pytest.mark.parametrize("mmap", [False, True])
def test_load_rejects_a_flipped_bit_in_any_byte(tmp_path, mmap):
    graph = arcvec.Graph.from_edges(["a", "b", "a"], ["b", "c", "b"], [1, 2, 3], [4, 5, 6])
    arcvec.ArcVec(2, epochs=1).fit(graph).embedding_.save(path := tmp_path / "model")
    content = path.read_bytes()
    for index, byte in enumerate(content):
        path.write_bytes(content[:index] + bytes([byte ^ 1 << index % 8]) + content[index + 1 :])
        with pytest.raises(arcvec.InputError):
            arcvec.load(path, mmap=mmap)


@pytest.mark.parametrize("method", ["arcvec", "eltra", "hope"])
def test_load_rejects_a_corrupted_header_key_without_a_checksum(method, tmp_path):
    content = (FIXTURES / f"format-1-{method}.arcvec").read_bytes()
    for key in "about", "method", "settings", "proximity", "name", "random_state", "theta", "OIO", "beta", "l2":
        if (corrupted := content.replace(f'"{key}\\"'.encode(), f'"X{key[1:]}\\"'.encode())) != content:
            (tmp_path / "model").write_bytes(corrupted)
            with pytest.raises(arcvec.InputError, match="damaged"):
                arcvec.load(tmp_path / "model")


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_save_rejects_non_finite_values(fitted, tmp_path, value):
    target = fitted.target.copy()
    target[-1, 3] = value
    with pytest.raises(arcvec.ArcvecError, match="NaN or infinity"):
        arcvec.Embedding(replace(fitted.model, target=target)).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_update_and_save_preserve_id_spaces_names_attributes_and_history(tmp_path):
    graph = arcvec.Graph.from_edges(["ann", "bob", "ann"], [7, 8, 7], [1, 2, 3], [6, 5, 4], bipartite=True)
    names, attributes = np.array(["Ann", "", "Zoë", "8"], object), {"age": np.arange(4.0), "v": np.eye(4, dtype="f")}
    graph.nodes = replace(graph.nodes, names=names, attributes=attributes)
    added_edges = arcvec.Graph.from_edges(["al", "ann"], [7, 7], [1, 1], [9, 9], bipartite=True)
    arcvec.update(arcvec.ELTRA(16).fit(graph).embedding_, added_edges).save(tmp_path / "model")
    loaded = arcvec.load(tmp_path / "model").graph
    assert loaded.ids.tolist() == ["al", "ann", "bob", 7, 8]
    assert loaded.nodes.names.tolist() == ["", *names]
    assert all((loaded.nodes.attributes[name][1:] == column).all() for name, column in attributes.items())
    assert (loaded.history.times.tolist(), loaded.history.weights.tolist()) == ([9, 4, 6, 9, 5], [1, 3, 1, 1, 2])
