import gzip
import subprocess
import sys

import polars as pl
import pytest

import arcvec
from arcvec.io import content
from arcvec.io.nodes.references import read_id_list, read_id_pairs
from arcvec.io.options import ReadOptions
from arcvec.utils import memory

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")

FORK_SCRIPT = """
import os, signal, sys
import numpy as np, pandas as pd, polars as pl, networkx as nx, pytest
{early_import}
frame = pl.read_csv("edges.csv")
pairs = frame.rows()
if child := os.fork():
    sys.exit(os.waitpid(child, 0)[1] != 0)
signal.alarm(240)
import arcvec
for data in "edges.csv", pairs, np.array(pairs), pd.DataFrame(pairs), nx.DiGraph(pairs), frame:
    assert arcvec.read_graph(data).edges().tolist() == sorted(map(list, pairs))
with pytest.raises(arcvec.InputError, match="absent.csv: No such file"):
    arcvec.read_graph("absent.csv")
with pytest.raises(arcvec.InputError, match="after a fork"):
    arcvec.read_graph(frame.lazy())
embedding = arcvec.ELTRA(4, epochs=1).fit(pairs).embedding_
assert len(arcvec.recommend_for_links(embedding, ["n1", "n2"], k=3)) == 3
assert embedding.recommend(None, k=2).to_frame().height == 40
assert embedding.to_frame().height == 20
arcvec.export(embedding, "vectors.parquet")
arcvec.export(embedding, "vectors.txt")
"""


@linux_only
@pytest.mark.parametrize("early_import", ["import arcvec", ""])
def test_forked_child_works_after_parent_used_polars(tmp_path, early_import):
    rows = [f"n{node},n{(node + step) % 20}\n" for node in range(20) for step in (1, 3)]
    (tmp_path / "edges.csv").write_text("source,target\n" + "".join(rows))
    script = FORK_SCRIPT.format(early_import=early_import)
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert pl.read_parquet(tmp_path / "vectors.parquet").height == 20
    assert (tmp_path / "vectors.txt").read_text().startswith("20 8\n")


def test_small_gzip_file_does_not_allocate_all_available_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(content, "get_available_memory", lambda: 2**60)
    (tmp_path / "edges.gz").write_bytes(gzip.compress(b"1 2\n"))
    assert arcvec.read_graph(tmp_path / "edges.gz").n_edges == 1


def test_memory_estimate_depends_on_cell_count_as_well_as_file_size(tmp_path, monkeypatch):
    (tmp_path / "short").write_text("a,b\n" * 10_000)
    (tmp_path / "long").write_text(f"{'a' * 200},{'b' * 198}\n" * 100)
    monkeypatch.setattr(memory, "get_available_memory", lambda: 10 * 40_000)
    assert arcvec.read_graph(tmp_path / "long").n_edges == 1
    with pytest.raises(arcvec.ArcvecError, match="10,000 rows needs about"):
        arcvec.read_graph(tmp_path / "short")


@pytest.mark.parametrize(
    ("text", "pairs"), [("", []), ("source,target\n", []), ("to,from\n007,a\n007,a\n", [("a", "007")] * 2)]
)
def test_read_id_pairs_returns_ids_verbatim(tmp_path, text, pairs):
    (tmp_path / "pairs").write_text(text)
    assert list(zip(*read_id_pairs(tmp_path / "pairs", ReadOptions()), strict=True)) == pairs


@pytest.mark.parametrize(
    ("text", "ids"), [("", []), ("# note\n007\n\n#rust\nSmith, J\n", ["007", "#rust", "Smith, J"])]
)
def test_read_id_list_returns_ids_verbatim(tmp_path, text, ids):
    (tmp_path / "ids").write_text(text)
    assert read_id_list(tmp_path / "ids").tolist() == ids
