"""Compare each hot kernel's time with a lower bound from one core's measured memory and arithmetic throughput.

Each function that times a kernel returns (measured seconds, lower bound in seconds).
"""

import numba
import numpy as np
from common import generate_graph_file, parse_arguments, print_header, print_row, time_call
from internals import (
    DIM,
    SAMPLE_COUNT,
    build_first_batch,
    create_evaluator_and_lists,
    get_all_rows,
    initialize_embeddings,
)

import arcvec
from arcvec.backends import open_backend
from arcvec.backends.constants import LANES
from arcvec.backends.cpu.kernels import simd
from arcvec.graph.csr import concatenate_ranges
from arcvec.utils.memory import allocate_aligned
from arcvec.utils.threads import limit_blas_threads

args = parse_arguments(__doc__, graph="dblp", nodes=200_000, edges=5_000_000)


@numba.njit
def read_rows(matrix, rows, width):
    """Sum `matrix[rows]` with prefetching, which performs only the reads that a kernel cannot avoid."""
    total = simd.zeros(width)
    for i in range(len(rows)):
        simd.prefetch_row(matrix, rows[min(i + 128 // len(width), len(rows) - 1)], width)
        total = total + simd.load_row(matrix, rows[i], width)
    return simd.reduce_sum(total)


def time_row_reads(rows, n_columns):
    """Return the seconds needed to read `rows`, in order, from a matrix with `n_columns` columns."""
    matrix = allocate_aligned(rows.max() + 1, n_columns)
    matrix += 1
    return time_call(lambda: read_rows(matrix, rows, simd.encode_width(n_columns)), 4)[0]


def print_result(name, seconds, min_seconds):
    print_row(name, f"{seconds * 1e3:.1f} ms", f"{min_seconds * 1e3:.1f} ms", f"{min_seconds / seconds:.0%}")


def measure_peak_flops():
    square = np.ones((1024, 1024), np.float32)
    return 2 * len(square) ** 3 / time_call(lambda: square @ square, 9)[0]


def time_listwise_step(graph, backend, list_builder, flops):
    lists, trainer = backend.build_lists(list_builder), backend.create_trainer(list_builder, DIM)
    initialize_embeddings(trainer, graph)
    batch = build_first_batch(trainer, graph)
    sources = batch.sampled.sources
    lengths = np.diff(lists.offsets)[sources]
    list_targets = lists.targets[concatenate_ranges(lists.offsets[sources], lengths)]
    by_target = np.repeat(np.arange(len(sources)), lengths)[np.argsort(list_targets, kind="stable")]
    read_seconds = sum(time_row_reads(order, DIM) for order in (list_targets, by_target, np.unique(list_targets)))
    product_seconds = 3 * 2 * SAMPLE_COUNT * DIM * len(sources) / flops
    return time_call(lambda: trainer.step(batch), 5)[0], read_seconds + product_seconds


def time_sparse_product(graph, backend, power=10):
    operator = backend.create_operator(arcvec.Series.of(graph.adjacency(), [0] * power + [1]))
    block = np.zeros((graph.n_nodes, LANES), np.float32)
    min_seconds = time_row_reads(graph.outgoing.columns, LANES) + 2 * time_row_reads(get_all_rows(graph), LANES)
    return time_call(lambda: operator.multiply(block), 5)[0] / power, min_seconds


def time_pathmix_walks(graph, evaluator, n_sources=500):
    source_batch = evaluator.walker.create_source_batch(
        get_all_rows(graph)[:: max(1, graph.n_nodes // n_sources)].copy()
    )
    reached = evaluator.retrieve_candidates(source_batch, graph.n_nodes // 10).targets.columns
    return time_call(lambda: evaluator.retrieve_candidates(source_batch, 100), 3)[0], 2 * time_row_reads(reached, LANES)


print_header("kernel, one core", "time", "limit", "share")
paths = {
    args.graph: args.data / args.graph / "edges.txt.gz",
    f"{args.edges:,} edges": generate_graph_file(args, args.nodes, args.edges),
}
for name, path in paths.items():
    graph = arcvec.read_graph(path)
    with open_backend(1) as backend, limit_blas_threads():
        flops = measure_peak_flops()
        evaluator, list_builder = create_evaluator_and_lists(graph, backend)
        print_result(f"{name}: listwise step", *time_listwise_step(graph, backend, list_builder, flops))
        print_result(f"{name}: sparse product", *time_sparse_product(graph, backend))
        print_result(f"{name}: PathMix walks", *time_pathmix_walks(graph, evaluator))
print(f"\nmatrix products: {flops / 1e9:.0f} GFLOP/s")
