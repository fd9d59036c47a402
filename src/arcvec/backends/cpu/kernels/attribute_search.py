"""Cosine similarity of TF-IDF term vectors: the neighbor search of `AttributeIndex`, and the ranker's term features.

`terms` has one unit-norm row per node. `postings` is the inverted index, with one row of nodes per term.
"""

from typing import NamedTuple

import numpy as np

from arcvec.backends.cpu.kernels import simd
from arcvec.backends.cpu.kernels.jit import as_index, jit_helper, jit_kernel
from arcvec.backends.cpu.kernels.top_k import NO_KEY, decode_column, encode_key, partition_top_k
from arcvec.graph.csr import Csr

RESCORED_PER_RESULT = 2  # Candidates per result whose exact cosine is computed.
# A probe is a dense term vector that targets are compared with. These are the columns of `probes`.
SOURCE_PROBE, OUT_NEIGHBOR_PROBE, IN_NEIGHBOR_PROBE, N_PROBES = 0, 1, 2, 3
MAX_POOLED_NEIGHBORS = 32  # Bounds the evenly spaced sample of neighbors whose terms are summed into a probe.
MIN_POSITIVE = np.float32(1e-30)
PREFETCH_DISTANCE = 4  # In pairs.


class TermSearchWorkspace(NamedTuple):
    """Per-thread buffers. `sums` and `term_weights` are all zero between searches."""

    sums: np.ndarray  # By node: the partial dot product with the query.
    reached: np.ndarray
    keys: np.ndarray
    term_weights: np.ndarray  # By term: the query as a dense vector.

    @classmethod
    def allocate(cls, n_nodes: int, n_terms: int) -> "TermSearchWorkspace":
        capacity = n_nodes + 1
        sums, term_weights = np.zeros(capacity, np.float32), np.zeros(n_terms, np.float32)
        return cls(sums, np.empty(capacity, np.int32), np.empty(capacity, np.int64), term_weights)


@jit_helper
def _read_postings(queries: Csr, row: int, postings: Csr, budget: int, workspace: TermSearchWorkspace) -> int:
    """Accumulate the dot products with query `row` in `workspace.sums`, and return the number of nodes reached.

    At most `budget` postings are read, starting with the rarest term.
    """
    n_reached = 0
    for entry in range(queries.offsets[row], queries.offsets[row + 1]):
        term, weight = queries.columns[entry], queries.values[entry]
        start = postings.offsets[term]
        end = min(postings.offsets[term + 1], start + budget)
        budget -= end - start
        for posting in range(start, end):
            node = np.uint32(postings.columns[as_index(posting)])
            previous = workspace.sums[node]
            workspace.reached[as_index(n_reached)] = node
            n_reached += previous == 0
            workspace.sums[node] = max(previous + weight * postings.values[as_index(posting)], MIN_POSITIVE)
    return n_reached


@jit_kernel
def find_top_k_by_cosine(
    queries: Csr,
    rows: np.ndarray,
    terms: Csr,
    postings: Csr,
    budget: int,
    workspace: TermSearchWorkspace,
    top_keys: np.ndarray,
) -> None:
    """Fill row i of `top_keys` with the keys of the nodes, except `rows[i]`, with the highest cosine to query i.

    Candidates are selected from at most `budget` postings and then rescored exactly. The keys are unsorted and padded
    with NO_KEY.
    """
    k, keys = top_keys.shape[1], workspace.keys
    for row in range(len(rows)):
        n_candidates = 0
        for i in range(_read_postings(queries, row, postings, budget, workspace)):
            node = workspace.reached[i]
            keys[as_index(n_candidates)] = encode_key(workspace.sums[np.uint32(node)], node)
            workspace.sums[np.uint32(node)] = 0
            n_candidates += node != rows[row]
        if n_candidates > RESCORED_PER_RESULT * k:
            partition_top_k(keys, n_candidates, RESCORED_PER_RESULT * k)
            n_candidates = RESCORED_PER_RESULT * k

        for entry in range(queries.offsets[row], queries.offsets[row + 1]):
            workspace.term_weights[queries.columns[entry]] = queries.values[entry]
        for i in range(n_candidates):
            node, cosine = decode_column(keys[i]), np.float32(0)
            for entry in range(terms.offsets[node], terms.offsets[node + 1]):
                cosine += (
                    workspace.term_weights[np.uint32(terms.columns[as_index(entry)])] * terms.values[as_index(entry)]
                )
            keys[i] = encode_key(cosine, node)  # type: ignore[arg-type]
        for entry in range(queries.offsets[row], queries.offsets[row + 1]):
            workspace.term_weights[queries.columns[entry]] = 0

        if n_candidates > k:
            partition_top_k(keys, n_candidates, k)
        for i in range(k):
            top_keys[row, i] = keys[i] if i < n_candidates else NO_KEY


@jit_helper
def _pool_terms(terms: Csr, nodes: np.ndarray, probes: np.ndarray, probe: int, multiplier: np.float32) -> np.float32:
    """Add the term vectors of a sample of `nodes` to `probes[:, probe]`, and return the squared norm of the sum.

    `multiplier` is 1 to accumulate, or 0 to reset the same entries to zero.
    """
    squared_norm = np.float32(0)
    for i in range(0, len(nodes), 1 + len(nodes) // (MAX_POOLED_NEIGHBORS + 1)):
        for entry in range(terms.offsets[nodes[i]], terms.offsets[nodes[i] + 1]):
            term, value = np.uint32(terms.columns[as_index(entry)]), terms.values[as_index(entry)]
            squared_norm += value * (probes[term, probe] + probes[term, probe] + value)
            probes[term, probe] = (probes[term, probe] + value) * multiplier
    return squared_norm


@jit_kernel
def compute_term_cosines(
    pairs: Csr,
    source_terms: Csr,
    outgoing: Csr,
    incoming: Csr,
    terms: Csr,
    probes: np.ndarray,
    out: np.ndarray,
    first_column: int,
) -> None:
    """Write the square roots of three cosines for each pair to `out`, starting at `first_column`.

    For the pairs in row i, the target's terms are compared with row i of `source_terms`, with the pooled terms of the
    nodes in row i of `outgoing`, and with those of the nodes in row i of `incoming`. `probes` has shape
    (n_terms, N_PROBES), and is all zero on entry and on return.
    """
    last_pair = len(pairs.columns) - 1
    for row in range(len(pairs.offsets) - 1):
        out_neighbors = outgoing.columns[outgoing.offsets[row] : outgoing.offsets[row + 1]]
        in_neighbors = incoming.columns[incoming.offsets[row] : incoming.offsets[row + 1]]
        for entry in range(source_terms.offsets[row], source_terms.offsets[row + 1]):
            probes[source_terms.columns[entry], SOURCE_PROBE] = source_terms.values[entry]
        out_norm = np.sqrt(_pool_terms(terms, out_neighbors, probes, OUT_NEIGHBOR_PROBE, np.float32(1)) + MIN_POSITIVE)
        in_norm = np.sqrt(_pool_terms(terms, in_neighbors, probes, IN_NEIGHBOR_PROBE, np.float32(1)) + MIN_POSITIVE)
        for pair in range(pairs.offsets[row], pairs.offsets[row + 1]):
            simd.prefetch(terms.offsets, pairs.columns[as_index(min(pair + 2 * PREFETCH_DISTANCE, last_pair))])
            prefetch_start = terms.offsets[np.uint32(pairs.columns[as_index(min(pair + PREFETCH_DISTANCE, last_pair))])]
            simd.prefetch(terms.columns, prefetch_start)
            simd.prefetch(terms.values, prefetch_start)
            node = pairs.columns[as_index(pair)]
            source_product = out_product = in_product = np.float32(0)
            for entry in range(terms.offsets[node], terms.offsets[node + 1]):
                term, value = np.uint32(terms.columns[as_index(entry)]), terms.values[as_index(entry)]
                source_product += value * probes[term, SOURCE_PROBE]
                out_product += value * probes[term, OUT_NEIGHBOR_PROBE]
                in_product += value * probes[term, IN_NEIGHBOR_PROBE]
            out[pair, first_column + SOURCE_PROBE] = np.sqrt(source_product)
            out[pair, first_column + OUT_NEIGHBOR_PROBE] = np.sqrt(out_product / out_norm)
            out[pair, first_column + IN_NEIGHBOR_PROBE] = np.sqrt(in_product / in_norm)
        for entry in range(source_terms.offsets[row], source_terms.offsets[row + 1]):
            probes[source_terms.columns[entry], SOURCE_PROBE] = 0
        _pool_terms(terms, out_neighbors, probes, OUT_NEIGHBOR_PROBE, np.float32(0))
        _pool_terms(terms, in_neighbors, probes, IN_NEIGHBOR_PROBE, np.float32(0))
