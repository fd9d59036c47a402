"""Compare the CUDA backend with the CPU backend and with plain PyTorch, in one run. Polars is not needed.

With TRITON_INTERPRET=1 and tiny sizes it runs without a GPU. That tests the script, but the times are meaningless.
"""

import time

import numpy as np
import torch
from common import parse_arguments, print_header, print_row, time_call
from internals import DIM, build_first_batch, create_evaluator_and_lists, initialize_embeddings
from public_graphs import compute_link_metrics, load_split

import arcvec
from arcvec.backends import open_backend
from arcvec.backends.constants import BLOCK_SIZE, MASKED_LOG_WEIGHT
from arcvec.backends.cuda.device import DEVICE, to_device
from arcvec.backends.cuda.trainer import CudaTrainerState
from arcvec.evaluation import communities
from arcvec.graph.csr import concatenate_ranges
from arcvec.utils.progress import progress_listener

args = parse_arguments(__doc__, graphs=["dblp", "epinions"], nodes=2_000_000, edges=50_000_000, epochs=0)
settings = {"epochs": args.epochs or None}
METRICS = "map@10", "vectors_map@10", "vectors_new_map@10", "hits@100", "auc"


def time_on_device(function, repeats):
    """Return the minimum time of `function` in seconds, including the wait for the GPU to finish."""

    def call_and_synchronize():
        function()
        if DEVICE == "cuda":
            torch.cuda.synchronize()

    return time_call(call_and_synchronize, repeats)[0]


def benchmark_quality():
    print_header("graph", "device", *METRICS)
    for name in filter(None, args.graphs):
        split = load_split(args, name)
        for device in "cpu", "cuda":
            embedding = arcvec.ArcVec(device=device, **settings).fit(split.train).embedding_
            print_row(name, device, *map(compute_link_metrics(embedding, split).get, METRICS))


def compute_training_seconds(events):
    """Return the duration of the main training run from progress `events` of (stage, done, total, timestamp).

    A second run, which trains on the held-out edges, is excluded because it uses the CPU for every device.
    """
    steps = [event[1:] for event in events if event[0] == "Training"]
    n_steps, start_time = steps[0][1:]
    last_step_time = next(timestamp for done, _, timestamp in steps if done == n_steps)
    return (last_step_time - start_time) * n_steps / (n_steps - 1)


def benchmark_fit(graph):
    print_header(graph, "training", "whole fit", "top 10 for all")
    for device in "cpu", "cuda":
        estimator, events = arcvec.ArcVec(device=device, **settings), []
        arcvec.ArcVec(device=device, epochs=1).fit(arcvec.Graph.from_edges([0, 1], [1, 2]))  # compiles the kernels
        token = progress_listener.set(
            lambda stage, done, total: events.append((stage, done, total, time.perf_counter()))
        )
        fit_seconds, embedding = time_call(lambda: estimator.fit(graph).embedding_)
        progress_listener.reset(token)
        training_seconds = compute_training_seconds(events)
        search_cell = f"{time_call(lambda: embedding.recommend(device=device))[0]:.1f} s" if device == "cuda" else ""
        print_row(device, f"{training_seconds:.1f} s", f"{fit_seconds:.1f} s", search_cell)


def create_pytorch_step(lists, source, target, batch):
    """Return a function that runs one training step with the same loss, using autograd and RMSprop.

    Lists are truncated to 160 entries to reduce padding, which favors this baseline.
    """
    lengths = np.minimum(np.diff(lists.offsets)[batch.sources], 160)
    is_entry = np.arange(lengths.max()) < lengths[:, None]
    list_targets, weights = np.zeros(is_entry.shape, np.int64), np.zeros(is_entry.shape, np.float32)
    entries = concatenate_ranges(lists.offsets[batch.sources], lengths)
    list_targets[is_entry], weights[is_entry] = lists.targets[entries], lists.weights[entries]
    is_tied = np.arange(is_entry.shape[1]) < lists.n_tied[batch.sources, None]
    list_targets, weights, is_entry, is_tied, sources, samples, log_weights = map(
        to_device, (list_targets, weights, is_entry, is_tied, *batch)
    )
    blocks = torch.arange(len(sources), device=DEVICE) // BLOCK_SIZE
    second_moments = torch.zeros(2, len(target), 1, device=DEVICE)

    def run_step():
        vectors, targets = source[sources].requires_grad_(), target.detach().requires_grad_()
        scores = torch.bmm(torch.nn.functional.embedding(list_targets, targets), vectors[..., None])[..., 0]
        scores = scores.masked_fill(~is_entry, MASKED_LOG_WEIGHT)
        vector_blocks = torch.nn.functional.pad(vectors, (0, 0, 0, -len(vectors) % BLOCK_SIZE)).view(
            len(samples), BLOCK_SIZE, -1
        )
        sample_scores = (vector_blocks @ targets[samples].mT + log_weights[:, None]).flatten(0, 1)[: len(vectors)]
        indices = torch.searchsorted(samples[blocks].long(), list_targets).clamp(max=samples.shape[1] - 1)
        is_in_list = torch.zeros_like(sample_scores).scatter_add(
            1, indices, ((samples[blocks].gather(1, indices) == list_targets) & is_entry).float()
        )
        log_tail = sample_scores.masked_fill(is_in_list > 0, MASKED_LOG_WEIGHT).logsumexp(1, keepdim=True)
        log_partitions = torch.logaddexp(scores.flip(1).logcumsumexp(1).flip(1), log_tail)
        (weights * (torch.where(is_tied, log_partitions[:, :1], log_partitions) - scores)).sum().backward()
        for matrix, moment, rows, gradient in (
            (source, second_moments[0], sources, vectors.grad),
            (target, second_moments[1], slice(None), targets.grad),
        ):
            moment[rows] = 0.9 * moment[rows] + 0.1 * gradient.square().mean(1, keepdim=True)
            matrix[rows] -= 1e-3 * gradient * (moment[rows] + 1e-16).rsqrt()

    return run_step


def benchmark_fused_step(graph):
    """Compare one step of the fused kernels with plain PyTorch and with the GPU's copy bandwidth."""
    with open_backend() as backend:
        lists = backend.build_lists(create_evaluator_and_lists(graph, backend)[1])
    trainer = CudaTrainerState(lists, DIM)
    initial_rows, batch = initialize_embeddings(trainer, graph), build_first_batch(trainer, graph)
    sampled = batch.sampled
    fused_seconds = time_on_device(lambda: trainer.step(batch), 5)
    pytorch_seconds = time_on_device(
        create_pytorch_step(lists, to_device(initial_rows.copy()), to_device(initial_rows), sampled), 5
    )

    # Minimum memory traffic, at 512 bytes per row: a target row and a source row for each list entry, and one read
    # and one write of each updated row.
    list_targets = lists.targets[
        concatenate_ranges(lists.offsets[sampled.sources], np.diff(lists.offsets)[sampled.sources])
    ]
    min_bytes = 512 * (2 * len(list_targets) + 2 * len(np.unique(list_targets)) + 2 * len(sampled.sources))
    matrix = to_device(initial_rows)
    bandwidth = 2 * initial_rows.nbytes / time_on_device(matrix.clone, 5)
    print_header("one step", "fused", "plain PyTorch", "ratio", "share of the measured copy bandwidth")
    print_row(
        "",
        f"{fused_seconds * 1e3:.1f} ms",
        f"{pytorch_seconds * 1e3:.1f} ms",
        f"{pytorch_seconds / fused_seconds:.1f}×",
        f"{min_bytes / fused_seconds / bandwidth:.0%} of {bandwidth / 1e9:,.0f} GB/s",
    )


print(torch.cuda.get_device_name() if DEVICE == "cuda" else "no GPU: these times mean nothing")
benchmark_quality()
benchmark_fit(large_graph := communities(args.nodes, args.edges))
benchmark_fused_step(large_graph)
