"""`Embedding` builds each search index once, copies no embedding matrix per call, and is thread-safe."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
from typer.main import get_command

import arcvec
from arcvec.backends.search_index import SearchIndex
from arcvec.cli.app import app
from arcvec.graph.graph import Graph
from arcvec.model.model import Model

NODE_COUNT, DIM, THREAD_COUNT = 10_000, 256, 6
QUERY_NODES = range(0, 40, 2)
CALLS = [
    lambda embedding: embedding.recommend(2),
    lambda embedding: embedding.recommend(3, direction="in", n_jobs=1),
    lambda embedding: embedding.recommend(2, candidates=np.arange(NODE_COUNT)),
    lambda embedding: list(embedding.recommend(QUERY_NODES)),
    lambda embedding: list(embedding.recommend(QUERY_NODES, before=NODE_COUNT // 2, exclude=[(2, 5)])),
    lambda embedding: embedding.most_similar(2),
    lambda embedding: list(embedding.most_similar(QUERY_NODES)),
    lambda embedding: embedding.score(2, 3),
    lambda embedding: embedding.source.shape,
]


@pytest.fixture(params=[False, True], ids=["one-sided", "two-sided"])
def model(request):
    source, target = np.random.default_rng(0).standard_normal((2, NODE_COUNT, DIM), np.float32)
    sources = np.arange(0, NODE_COUNT, 1 + request.param)
    graph = Graph.from_edges(sources, (sources + 1) % NODE_COUNT, times=sources)
    return Model.from_vectors(graph, source, source if request.param else target)


def test_repeated_call_copies_no_embedding_matrix(model):
    embedding = arcvec.Embedding(model)
    for call in CALLS:
        call(embedding)
        tracemalloc.start()
        call(embedding)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < model.source.nbytes / 8


def test_concurrent_calls_return_equal_results_and_build_each_index_once(model, monkeypatch):
    expected = [call(arcvec.Embedding(model)) for call in CALLS]
    embedding, barrier = arcvec.Embedding(model), Barrier(THREAD_COUNT)
    built_indexes, build_tiles = [], SearchIndex._build_tiles
    monkeypatch.setattr(SearchIndex, "_build_tiles", lambda index: built_indexes.append(index) or build_tiles(index))

    def run_all_calls(_):
        barrier.wait()
        return [call(embedding) for call in CALLS]

    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        assert list(pool.map(run_all_calls, range(THREAD_COUNT))) == [expected] * THREAD_COUNT
    assert len(built_indexes) == 3  # for recommend, recommend with `before`, and most_similar


@pytest.mark.parametrize(
    "command_line", ["recommend model --all -o out.csv", "export model -o out.txt", "update model more.csv -o out"]
)
def test_batch_command_is_unaffected_by_overwriting_the_model_file(command_line, fitted, tmp_path, monkeypatch):
    """The file is overwritten in place, as `cp` would do it, as soon as the model is open."""
    monkeypatch.chdir(tmp_path)
    fitted.save(path := tmp_path / "model")
    (tmp_path / "more.csv").write_text("1,2\n5000,2\n")
    command, output, original_init = get_command(app), tmp_path / command_line.split()[-1], arcvec.Embedding.__init__
    command.main(command_line.split(), standalone_mode=False)
    expected = output.read_bytes()

    def overwrite_file_and_init(embedding, model):
        with path.open("r+b") as file:
            file.write(bytes(path.stat().st_size))
        original_init(embedding, model)

    monkeypatch.setattr(arcvec.Embedding, "__init__", overwrite_file_and_init)
    command.main(command_line.split(), standalone_mode=False)
    assert output.read_bytes() == expected
