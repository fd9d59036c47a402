"""The Ray backend on a real two-node cluster on the loopback interface."""

import os
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

import arcvec
from arcvec.backends import open_backend
from arcvec.backends.ray.session import create_private_environment
from arcvec.backends.ray.worker import RayWorker
from arcvec.proximity.base import ProximityContext
from arcvec.training.ranked_lists import PositionListBuilder
from arcvec.utils.progress import progress_listener

pytestmark = pytest.mark.ray

WORKER_TITLE = f"ray::{RayWorker.__name__}"  # Ray derives an actor's process title from its class name.
CLUSTER_PROGRAM = """
import sys
import psutil
from ray.cluster_utils import Cluster
cluster = Cluster()
nodes = [
    cluster.add_node(num_cpus=1, num_gpus=0, include_dashboard=False, object_store_memory=10**8, memory=memory)
    for memory in (9 * 10**9, 10**9)
]
print("reply", cluster.address, flush=True)
for index in sys.stdin:
    raylet = psutil.Process(nodes[int(index)].all_processes["raylet"][0].process.pid)
    raylet.suspend()  # Otherwise it would report that its workers were killed.
    for process in *raylet.children(recursive=True), raylet:
        process.kill()
    print("reply", index, flush=True)
cluster.shutdown()
"""


@contextmanager
def start_cluster(home):
    """Yield the cluster's address, and a function that kills a node by index without notifying Ray. 0 is the head."""
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(dir="/tmp") as socket_directory:
        for name, value in create_private_environment(home).items():
            patch.setenv(name, value)
        command, environment = [sys.executable, "-c", CLUSTER_PROGRAM], os.environ | {"RAY_TMPDIR": socket_directory}
        with subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as host:
            replies = (line.split()[1] for line in host.stdout if line.startswith("reply"))

            def kill_node(index):
                print(index, file=host.stdin, flush=True)
                next(replies)

            try:
                yield next(replies), kill_node
            finally:
                host.communicate()


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with start_cluster(tmp_path_factory.mktemp("home")) as (address, _):
        yield address


@contextmanager
def call_at_midpoint(stage, action):
    """Call `action` once, when the progress of `stage` exceeds 50%."""
    pending = [action]

    def on_progress(current_stage, completed, total):
        if current_stage == stage and completed > total / 2 and pending:
            pending.pop()()

    token = progress_listener.set(on_progress)
    try:
        yield
    finally:
        progress_listener.reset(token)
    assert not pending


def kill_worker():
    alive = [process for process in psutil.Process().children(recursive=True) if process.status() != "zombie"]
    workers = [process for process in alive if "".join(process.cmdline()).startswith(WORKER_TITLE)]
    assert workers, f"no process title starts with {WORKER_TITLE!r}"
    workers[0].kill()


def test_sharded_training_matches_single_machine(address, community_graph, tmp_path, monkeypatch):
    monkeypatch.setattr("arcvec.backends.ray.pool.MAX_INLINE_BYTES", 20_000)  # The graph is then sent in chunks.
    monkeypatch.setattr("arcvec.backends.ray.pool.CHUNK_BYTES", 25_001)
    monkeypatch.setattr("arcvec.methods.permutation.REORDER_NODE_THRESHOLD", 10)
    local, sharded = (arcvec.ArcVec(32, epochs=3, cluster=cluster).fit(community_graph) for cluster in (None, address))
    np.testing.assert_allclose(sharded.loss_curve_, local.loss_curve_, rtol=1e-4)
    sharded.embedding_.save(tmp_path / "model")
    for name in "source", "target":
        assert abs(getattr(arcvec.load(tmp_path / "model"), name) - getattr(local.embedding_, name)).mean() < 1e-3


def test_sharded_hope_matches_single_machine(address, community_graph):
    local, sharded = (arcvec.HOPE(16, cluster=cluster).fit(community_graph) for cluster in (None, address))
    np.testing.assert_allclose(sharded.singular_values_, local.singular_values_, rtol=1e-3)


def test_distributed_top_k_and_recommend_equal_single_machine(address, fitted):
    for query in fitted.recommend, lambda **options: arcvec.CRW().top_k(fitted.graph, **options):
        assert query(cluster=address).to_frame().equals(query().to_frame())


def test_training_is_bit_identical_after_worker_is_killed(address, community_graph, caplog):
    model = arcvec.ELTRA(32, epochs=3, cluster=address)
    expected = model.fit(community_graph).embedding_
    with call_at_midpoint("Training", kill_worker), caplog.at_level("INFO", "arcvec"):
        recovered = model.fit(community_graph, checkpoint_every=0).embedding_
    assert "resuming after epoch 1" in caplog.text
    np.testing.assert_array_equal(recovered.target, expected.target)


def test_operator_multiply_recovers_after_worker_is_killed(address, community_graph, caplog):
    block = np.random.default_rng(0).random((community_graph.n_nodes, 8), np.float32)
    with open_backend(cluster=address) as backend:
        operator = backend.create_operator(arcvec.Katz().build_series(community_graph, ProximityContext(backend)))
        expected = operator.multiply(block)
        kill_worker()
        np.testing.assert_array_equal(operator.multiply(block), expected)
    assert "a worker was lost" in caplog.text


def test_training_continues_after_machine_is_lost(community_graph, tmp_path, caplog, capsys):
    with start_cluster(tmp_path) as (address, kill_node), call_at_midpoint("Training", lambda: kill_node(1)):
        recovered = arcvec.ELTRA(32, epochs=3, cluster=address).fit(community_graph, checkpoint_every=0)
    assert "a worker was lost" in caplog.text
    assert capsys.readouterr().out == ""  # stdout is reserved for a command's results.
    np.testing.assert_allclose(
        recovered.loss_curve_, arcvec.ELTRA(32, epochs=3).fit(community_graph).loss_curve_, rtol=1e-4
    )


def test_worker_pool_does_not_wait_for_worker_of_lost_machine(address, monkeypatch):
    """Ray fails such a worker only if it was scheduled on the lost machine. Otherwise it stays queued indefinitely."""
    import ray

    get_nodes, lost_nodes = ray.nodes, [{"Alive": True, "Resources": {"CPU": 1}}]
    monkeypatch.setattr(ray, "nodes", lambda: get_nodes() + lost_nodes)
    with open_backend(cluster=address) as backend:
        assert backend.worker_pool.worker_count == 3
        threading.Timer(2, lost_nodes.clear).start()
        assert list(backend.map_distributed(abs, [-1, -2], "Testing")) == [1, 2]
        assert backend.worker_pool.worker_count == 2


def test_join_error_suggests_ray_start_if_machine_is_not_a_node(cli, tmp_path):
    (tmp_path / "edges").write_text("1 2\n2 3\n")
    with start_cluster(tmp_path) as (address, kill_node):
        kill_node(0)  # The head's GCS server still responds, as that of a remote head would.
        kill_node(1)
        # The timeout is below Ray's default of 60 s.
        process = cli("embed", "edges", "-o", "m", "--cluster", address, status=1, timeout=50)
    assert f"this machine is not one of its nodes; run `ray start --address {address}" in process.stderr


def test_check_memory_uses_smallest_machine(address):
    with open_backend(cluster=address) as backend:
        backend.check_memory(0, 1.9e9, "training", "advice")
        with pytest.raises(arcvec.ArcvecError, match=r"1\.5 GB of memory on the cluster's smallest machine, and 1\.0"):
            backend.check_memory(0, 3e9, "training", "advice")


@pytest.mark.parametrize("shared", [False, True])
def test_each_worker_stores_an_equal_fraction_of_trainer_state(address, community_graph, shared):
    with open_backend(cluster=address) as backend:
        get_top_k = arcvec.CRW().create_evaluator(community_graph, ProximityContext(backend)).get_top_k
        sources = np.arange(community_graph.n_nodes)
        list_builder = PositionListBuilder(
            get_top_k, community_graph.outgoing, sources, 5, 0, domain=community_graph.domain
        )
        shard_bytes = backend.create_trainer(list_builder, 128, shared).call_shards("get_state_bytes")
    total_bytes = (1 if shared else 2) * community_graph.n_nodes * 128 * 4
    assert len(shard_bytes) == 2
    assert all(0.5 * total_bytes < size < 0.65 * total_bytes for size in shard_bytes)


def test_wrong_auth_token_is_rejected(address, cli, tmp_path):
    (tmp_path / "edges").write_text("1 2\n2 3\n")
    process = cli(
        "embed", "edges", "-o", "m", "--cluster", address, status=1, env=os.environ | {"RAY_AUTH_TOKEN": "wrong"}
    )
    assert "cannot join" in process.stderr


@pytest.mark.parametrize("is_listening", [False, True])
def test_connect_error_names_unresponsive_address(cli, tmp_path, is_listening):
    (tmp_path / "edges").write_text("1 2\n")
    with socket.socket() as silent_socket:
        silent_socket.bind(("127.0.0.1", 0))
        if is_listening:
            silent_socket.listen()
        address = f"127.0.0.1:{silent_socket.getsockname()[1]}"
        environment = os.environ | create_private_environment(tmp_path)
        process = cli("embed", "edges", "-o", "m", "--cluster", address, status=1, env=environment, timeout=120)
        assert address in process.stderr


def test_distributed_ranker_supports_times_two_sided_graphs_and_filters(address, community_graph):
    sources, targets = community_graph.edges().T
    times = targets + np.random.default_rng(0).integers(300, size=len(targets))
    graph = arcvec.Graph.from_edges(sources, targets, times=times, bipartite=True)
    embedding = arcvec.ArcVec(16, epochs=2, cluster=address).fit(graph).embedding_
    assert embedding.proximity.learned.uses_time
    options = {"k": 250, "exclude": {0: range(900)}, "before": 1400}
    assert embedding.recommend(cluster=address, **options).to_frame().equals(embedding.recommend(**options).to_frame())
