from unittest.mock import patch

import numpy as np
import reference
import scipy.sparse as sp
from hypothesis import given, strategies as st

from arcvec.backends import open_backend
from arcvec.evaluation import communities
from arcvec.graph import csr
from arcvec.graph.csr import Csr


@given(st.integers(2, 30), st.integers(0, 99))
def test_csr_operations_match_dense_reference(node_count, seed):
    dense, rng = reference.generate_matrix(node_count, 0.2, seed, weighted=True), np.random.default_rng(seed)
    matrix, rows = Csr.from_scipy(sp.csr_array(dense)), rng.integers(node_count, size=7)
    assert (matrix.transpose().to_scipy().toarray() == dense.T).all()
    assert (matrix.take(rows).to_scipy(node_count).toarray() == dense[rows]).all()
    assert (matrix.filter_entries(matrix.values > 2).to_scipy().toarray() == dense * (dense > 2)).all()
    assert (matrix.concatenate_per_row(matrix.transpose()).to_scipy().toarray() == dense + dense.T).all()
    assert (matrix.sum_rows() == dense.sum(axis=1)).all()
    assert (matrix.contains(*np.indices((node_count, node_count)).reshape(2, -1)) == (dense > 0).ravel()).all()


@given(st.integers(2, 30), st.integers(0, 99), st.booleans(), st.sampled_from([0, 10**6]))
def test_transpose_and_permute_match_dense_reference(node_count, seed, weighted, max_sorted_entries):
    dense, order = (
        reference.generate_matrix(node_count, 0.2, seed, weighted=weighted),
        np.random.default_rng(seed).permutation(node_count),
    )
    matrix = Csr.from_scipy(sp.csr_array(dense))
    matrix = matrix if weighted else Csr(*matrix[:2])
    with patch.multiple(csr, MAX_SORTED_ENTRIES=max_sorted_entries, ENTRIES_PER_CHUNK=7):
        pairs = (matrix.transpose(), dense.T), (matrix.permute_and_transpose(order), dense[order][:, order].T)
    for actual, expected in pairs:
        assert (actual.to_scipy().toarray() == expected).all()
        assert (np.diff(actual.to_pair_keys()) > 0).all()
        assert len(actual.values) == len(matrix.values)


@given(st.lists(st.booleans()))
def test_count_true_before_and_filter_in_place_match_numpy(mask):
    mask, indices = np.array(mask, bool), np.arange(len(mask) + 1)
    assert csr.count_true_before(indices, mask).tolist() == [mask[:index].sum() for index in indices]
    with patch.object(csr, "ENTRIES_PER_CHUNK", 3):
        assert csr.filter_in_place(indices[:-1], mask).tolist() == np.flatnonzero(mask).tolist()


def test_community_order_improves_locality_and_is_independent_of_thread_count():
    graph, orders = communities(20_000, 200_000), []
    for threads in 1, 3:
        with open_backend(threads) as backend:
            orders.append(backend.compute_community_order(graph.outgoing, graph.incoming))
    assert orders[0].tolist() == orders[1].tolist()
    permuted = graph.permute_nodes(orders[0])
    assert reference.get_edge_set(permuted) == reference.get_edge_set(graph)
    before, after = (np.mean(abs(g.outgoing.get_entry_rows() - g.outgoing.columns) < 200) for g in (graph, permuted))
    assert after > 5 * before
