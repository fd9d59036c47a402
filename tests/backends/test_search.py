import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, strategies as st

from arcvec.backends import open_backend
from arcvec.backends.search_index import SearchIndex, remap_columns_to_indices
from arcvec.graph.csr import Csr


def check_search(device, queries, embeddings, is_excluded, k, is_filtered):
    """Compare `search_top_k` with brute force. `is_filtered` adds a row subset and a maximum date per query."""
    rng, rows = np.random.default_rng(1), np.arange(len(queries), dtype=np.int32)[::-1].copy()
    dates, max_dates = (
        rng.integers(50 if is_filtered else 1, size=len(array), dtype=np.int32) for array in (embeddings, rows)
    )
    is_candidate = (
        (rng.random(len(embeddings)) < 0.9) | (np.arange(len(embeddings)) == len(embeddings) // 2) | (not is_filtered)
    )
    search_index = (
        SearchIndex(embeddings, np.flatnonzero(is_candidate).astype(np.int32), dates)
        if is_filtered
        else SearchIndex(embeddings)
    )
    excluded = Csr.from_scipy(sp.csr_array(is_excluded))
    with open_backend(2, device) as backend:
        top_k = Csr.stack(
            backend.search_top_k(queries, rows, search_index, excluded, min(k, len(search_index)), max_dates)
        )
    is_excluded = is_excluded | ~is_candidate | (dates > max_dates[:, None])
    scores = np.where(is_excluded, -np.inf, queries[rows] @ embeddings.T)
    for i, row in enumerate(scores):
        expected = np.argsort(-row, kind="stable")[: min(k, np.count_nonzero(~is_excluded[i]))]
        assert top_k.get_row(i).tolist() == expected.tolist()
    np.testing.assert_array_equal(top_k.values, scores[top_k.get_entry_rows(), top_k.columns])


def generate_case(seed, n_queries, n_nodes, dim, excluded_fraction):
    """Return queries, embeddings and an exclusion mask. Small integers make the scores exact and ties common."""
    rng = np.random.default_rng(seed)
    queries, embeddings = (
        rng.integers(-3, 4, (count, dim)) * rng.choice([1, 1, 1, 9], (count, 1)) for count in (n_queries, n_nodes)
    )
    queries[:, 0] += ~queries.any(axis=1)
    return (
        queries.astype(np.float32),
        embeddings.astype(np.float32),
        rng.random((n_queries, n_nodes)) < excluded_fraction,
    )


@given(
    st.integers(0, 99),
    st.integers(1, 30),
    st.sampled_from([1, 7, 256, 900, 2500]),
    st.integers(1, 9),
    st.sampled_from([0, 0.1, 0.99]),
    st.integers(1, 40),
    st.booleans(),
)
def test_search_top_k_is_exact_and_breaks_ties_by_lower_row(
    seed, n_queries, n_nodes, dim, excluded_fraction, k, is_filtered
):
    check_search("cpu", *generate_case(seed, n_queries, n_nodes, dim, excluded_fraction), k, is_filtered)


@pytest.mark.parametrize(("n_nodes", "excluded_fraction", "k"), [(900, 0.02, 2), (130, 0.97, 10), (5, 0, 5)])
@pytest.mark.parametrize("is_filtered", [False, True])
def test_search_top_k_is_exact_on_every_device(device, n_nodes, excluded_fraction, k, is_filtered):
    rng = np.random.default_rng(0)
    queries, embeddings = (rng.integers(-99, 99, (count, 40)).astype(np.float32) for count in (12, n_nodes))
    check_search(device, queries, embeddings, rng.random((12, n_nodes)) < excluded_fraction, k, is_filtered)


@pytest.mark.parametrize("rows", [range(9), range(3, 7), [4], [0, 2, 3, 8]], ids=str)
def test_remap_columns_to_indices_returns_indices_into_rows(rows):
    is_set = np.random.default_rng(0).random((6, 9)) < 0.5
    remapped = remap_columns_to_indices(Csr.from_scipy(sp.csr_array(is_set)), np.array(rows, np.int32))
    assert [remapped.get_row(i).tolist() for i in range(6)] == [np.flatnonzero(row[rows]).tolist() for row in is_set]
