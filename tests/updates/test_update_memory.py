"""An update does not keep the old embeddings in memory during a refit, or together with their copy."""

import errno
import sys
import weakref

import numpy as np
import pytest

import arcvec
from arcvec import Graph
from arcvec.backends import ComputeConfig
from arcvec.evaluation import communities, link_prediction, split
from arcvec.graph.delta import apply_additions
from arcvec.methods.default import DefaultMethod
from arcvec.methods.hope import HopeMethod
from arcvec.ranking import folds
from arcvec.updates import remap, updater


@pytest.mark.parametrize("bipartite", [False, True])
@pytest.mark.parametrize(
    ("model", "method", "fit_name"),
    [(arcvec.ArcVec(16), DefaultMethod, "fit_proximity"), (arcvec.HOPE(16), HopeMethod, "fit")],
)
def test_refit_frees_the_old_embeddings_and_gives_identical_results(model, method, fit_name, bipartite, monkeypatch):
    edges = np.random.default_rng(0).permutation(communities(200, 1500).edges())
    old = model.fit(Graph.from_edges(*edges[500:].T, bipartite=bipartite)).embedding_
    expected = arcvec.update(old, edges[:500])
    matrix_refs, were_freed, original_remap, original_fit = [], [], updater.remap_model, getattr(method, fit_name)

    def remap_and_track(*args, **options):
        result = original_remap(*args, **options)
        matrix_refs.extend(weakref.ref(matrix.base) for matrix in (result.source, result.target))
        return result

    def check_freed_and_fit(*args):
        were_freed.append(all(matrix_ref() is None for matrix_ref in matrix_refs))
        return original_fit(*args)

    monkeypatch.setattr(updater, "MIN_SPILL_BYTES", 0)
    monkeypatch.setattr(updater, "remap_model", remap_and_track)
    monkeypatch.setattr(method, fit_name, check_freed_and_fit)
    new = arcvec.update(old, edges[:500])
    assert were_freed == [True]
    np.testing.assert_array_equal(new.source, expected.source)
    np.testing.assert_array_equal(new.target, expected.target)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux releases the pages")
@pytest.mark.parametrize("bipartite", [False, True])
def test_consume_releases_the_old_pages_and_gives_identical_results(bipartite, monkeypatch, tmp_path):
    monkeypatch.setattr(remap, "ROWS_PER_CHUNK", 400)
    edges = communities(1000, 8000).edges()
    arcvec.ArcVec(128, epochs=2).fit(Graph.from_edges(*edges.T, bipartite=bipartite)).embedding_.save(tmp_path / "old")
    old, new = arcvec.load(tmp_path / "old"), Graph.from_edges([-1, 5], [7, -2], bipartite=bipartite)
    expected = arcvec.update(old, new)
    assert old.model.target.any(axis=1).all()
    model_updater = updater.ModelUpdater(old.model, apply_additions(old.graph, new), consume=True)
    assert all(matrix.any(axis=1).mean() < 0.1 for matrix in old.model.embedding_matrices)
    updated = model_updater.run(ComputeConfig())
    np.testing.assert_array_equal(updated.source, expected.source)
    np.testing.assert_array_equal(updated.target, expected.target)


def test_ranker_is_refitted_on_one_holdout_with_permuted_nodes(monkeypatch):
    data_split = split(communities(4000, 45_000, seed=1))
    edges = np.random.default_rng(0).permutation(data_split.train.edges())
    first = Graph.from_edges(*edges[10_000:].T, nodes=data_split.train.ids)
    old = arcvec.ArcVec(16, epochs=4, list_length=20).fit(first).embedding_
    unpermuted = arcvec.update(old, edges[:10_000])
    holdouts, original_sample_holdout = [], folds.sample_holdout
    monkeypatch.setattr(
        folds, "sample_holdout", lambda *args: holdouts.append(original_sample_holdout(*args)) or holdouts[-1]
    )
    monkeypatch.setattr("arcvec.methods.permutation.REORDER_NODE_THRESHOLD", 0)
    permuted = arcvec.update(old, edges[:10_000])
    assert len(holdouts) == 1
    assert permuted.metadata.ranker.correction.hidden
    actual, expected = (
        link_prediction(embedding, data_split, sample=1000)["map@10"].value for embedding in (permuted, unpermuted)
    )
    # The held-out edges differ, and the seed alone changes MAP by up to 8%.
    assert actual == pytest.approx(expected, rel=0.12)


def test_update_reports_a_full_temporary_directory(monkeypatch):
    def raise_disk_full():
        raise OSError(errno.ENOSPC, "No space left on device")

    edges = communities(200, 1500).edges()
    old = arcvec.ArcVec(16).fit(edges[500:]).embedding_
    monkeypatch.setattr(updater, "MIN_SPILL_BYTES", 0)
    monkeypatch.setattr(updater, "TemporaryFile", raise_disk_full)
    with pytest.raises(arcvec.ArcvecError, match="No space left on device; set TMPDIR to another directory"):
        arcvec.update(old, edges[:500])
