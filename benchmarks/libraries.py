"""Compare the SVD, the top-k search and the edge reader with the best library for each task, in process."""

from itertools import product

import numpy as np
import polars as pl
import scipy.sparse as sp
from common import generate_graph_file, parse_arguments, print_header, print_row, time_call
from internals import strip_ranker
from scipy.sparse.linalg import LinearOperator, svds

import arcvec

args = parse_arguments(
    __doc__,
    parts=["svd", "search", "reading"],
    graphs=["cora", "cit-hepph", "cnr-2000"],
    searched=["cocit", "epinions"],
    edges=10_000_000,
)


def create_scipy_katz(series):
    """Return the truncated Katz `series` as a float32 `LinearOperator` that uses SciPy's sparse products."""
    step = series.step.to_scipy()

    def create_matvec(matrix):
        def multiply_vector(vector):
            result = vector
            for _ in series.coefficients[2:]:
                result = matrix @ result + vector
            return matrix @ result

        return multiply_vector

    return LinearOperator(step.shape, create_matvec(step), create_matvec(step.T.tocsr()), dtype=np.float32)


def benchmark_svd():
    print_header("HOPE, Katz, 128 dimensions", "arcvec", "PROPACK", "ratio", "largest difference in σ")
    for name in args.graphs:
        graph = arcvec.read_graph(args.data / name / "edges.txt.gz")
        arcvec_seconds, estimator = time_call(lambda: arcvec.HOPE().fit(graph), 2)
        operator = create_scipy_katz(estimator.proximity_.series(graph))
        # SciPy squares `tol`, so the square root gives both solvers the same tolerance.
        propack_seconds, (_, values, _) = time_call(
            lambda: svds(operator, 128, tol=estimator.tolerance**0.5, solver="propack", rng=0)
        )
        difference = abs(np.sort(values)[::-1] / estimator.singular_values_ - 1).max()
        print_row(
            name,
            f"{arcvec_seconds:.2f} s",
            f"{propack_seconds:.2f} s",
            f"{propack_seconds / arcvec_seconds:.1f}×",
            f"{difference:.0e}",
        )


def benchmark_search():
    print_header("top 10 for every node", "arcvec", "bare product", "rate")
    for name, estimator in product(args.searched, [arcvec.ArcVec(), arcvec.HOPE()]):
        embedding = strip_ranker(estimator.fit(args.data / name / "edges.txt.gz").embedding_)
        block = embedding.source[:1024]
        out = np.empty((len(block), len(embedding.ids)), np.float32)
        matmul_seconds = (
            time_call(lambda: np.matmul(block, embedding.target.T, out=out), 9)[0] * len(embedding.ids) / len(block)
        )
        arcvec_seconds = time_call(embedding.recommend, 2)[0]
        print_row(
            f"{name}, {estimator.method}",
            f"{arcvec_seconds:.2f} s",
            f"{matmul_seconds:.2f} s",
            f"{matmul_seconds / arcvec_seconds:.0%}",
        )


def benchmark_reader():
    print_header(f"reading {args.edges:,} edges", "arcvec", "Polars and SciPy", "ratio")
    sorted_path = generate_graph_file(args, args.edges // 25, args.edges)
    pairs = pl.read_csv(sorted_path, separator="\t", has_header=False)
    pairs.select(pl.format("user{}", column).alias(column) for column in pairs.columns).write_csv(
        text_path := args.work / "texts.tsv", separator="\t", include_header=False
    )
    shuffled = pairs.sample(fraction=1, shuffle=True, seed=0)
    shuffled.write_csv(shuffled_path := args.work / "unsorted.tsv", separator="\t", include_header=False)

    def read_with_polars(path, integer_pairs):
        """Read `path` into a CSR matrix. For text ids, `integer_pairs` spares this baseline the id mapping."""
        frame = pl.read_csv(path, separator="\t", has_header=False)
        endpoints = tuple(column.to_numpy() for column in (frame if integer_pairs is None else integer_pairs))
        return sp.coo_array((np.ones(frame.height, np.float32), endpoints)).tocsr()

    for name, path, integer_pairs in (
        ("integers, sorted", sorted_path, None),
        ("integers, shuffled", shuffled_path, None),
        ("text", text_path, pairs),
    ):
        arcvec_seconds = time_call(lambda: arcvec.read_graph(path), 3)[0]
        polars_seconds = time_call(lambda: read_with_polars(path, integer_pairs), 3)[0]
        print_row(name, f"{arcvec_seconds:.2f} s", f"{polars_seconds:.2f} s", f"{arcvec_seconds / polars_seconds:.1f}×")


for part in args.parts:
    {"svd": benchmark_svd, "search": benchmark_search, "reading": benchmark_reader}[part]()
