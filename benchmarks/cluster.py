"""Compare a local Ray cluster with threads on the same machine: quality, time, memory and bytes exchanged."""

import time
from contextlib import suppress
from pathlib import Path

import psutil
from common import ARCVEC_COMMAND, generate_graph_file, parse_arguments, print_header, print_row, run_command
from internals import DIM, build_first_batch, create_evaluator_and_lists
from public_graphs import compute_link_metrics, load_graph, load_split, write_training_file

import arcvec
from arcvec.backends import open_backend

METRICS = "map@10", "vectors_map@10", "vectors_new_map@10", "hits@100", "auc"
BACKEND_OPTIONS = {"two threads": [], "two one-core workers": ["--cluster", "local"]}

args = parse_arguments(__doc__, graphs=["dblp", "epinions", "cnr-2000"], sharded="epinions", workers=["1", "2", "4"])
SIZES, POLL_SECONDS = [(200_000, 5_000_000), (2_000_000, 50_000_000)], 0.02
model_path = args.work / "cluster.arcvec"


def count_bytes_sent(backend):
    pool = backend.worker_pool
    return sum(pool.get_results([worker.get_bytes_sent.remote() for worker in pool.get_workers()]))


def measure_peak_memory(edges_path):
    """Run `embed` on a local cluster, and return the formatted peak memory of the driver and of the largest worker.

    Only anonymous memory (RssAnon) counts, which excludes memory-mapped files and Ray's shared object store.
    """
    driver = psutil.Popen(
        [*ARCVEC_COMMAND, "embed", edges_path, "-o", model_path, "--epochs", "1", "--cluster", "local"]
    )
    peak_kibibytes = {"driver": 0, "worker": 0}
    while driver.poll() is None:
        with suppress(psutil.Error, OSError, KeyError):
            workers = [child for child in driver.children(recursive=True) if child.name().startswith("ray::RayWorker")]
            for role, process in ("driver", driver), *(("worker", worker) for worker in workers):
                status = dict(
                    line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines()
                )
                peak_kibibytes[role] = max(peak_kibibytes[role], int(status["RssAnon"].split()[0]))
        time.sleep(POLL_SECONDS)
    return (f"{kibibytes * 1024 / 1e6:,.0f} MB" for kibibytes in peak_kibibytes.values())


print_header("peak memory", "driver", "fullest worker")
for n_nodes, n_edges in SIZES:
    print_row(f"{n_edges:,} edges", *measure_peak_memory(generate_graph_file(args, n_nodes, n_edges)))

print_header("graph", "where", "whole process", *METRICS)
for name in args.graphs:
    split = load_split(args, name)
    embed_command = *ARCVEC_COMMAND, "embed", write_training_file(args, split), "-o", model_path, "--threads", 2
    for backend_label, options in BACKEND_OPTIONS.items():
        if name == args.graphs[0]:
            run_command(*embed_command, *options)  # warm-up run that compiles the kernels
        seconds = run_command(*embed_command, *options).seconds
        print_row(
            name,
            backend_label,
            f"{seconds:.1f} s",
            *map(compute_link_metrics(arcvec.load(model_path), split).get, METRICS),
        )

print_header(f"{args.sharded}: workers", "tables and lists of the fullest worker", "exchanged per epoch", "per node")
graph = load_graph(args, args.sharded)
for n_workers in map(int, args.workers):
    with open_backend(n_workers, cluster="local") as backend:
        trainer = backend.create_trainer(create_evaluator_and_lists(graph, backend)[1], DIM)
        bytes_before = count_bytes_sent(backend)
        trainer.step(build_first_batch(trainer, graph, n_batches=1))
        state_bytes = max(trainer.call_shards("get_state_bytes"))
        exchanged_bytes = count_bytes_sent(backend) - bytes_before
        print_row(
            n_workers,
            f"{state_bytes / 1e6:.0f} MB",
            f"{exchanged_bytes / 1e6:.0f} MB",
            f"{exchanged_bytes / graph.n_nodes:,.0f} bytes",
        )
