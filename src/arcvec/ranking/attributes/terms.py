"""Conversion of every attribute type to hashed terms, so that one inverted index can find similar nodes.

Text gives a term per token, a category per value, a number or date per quantile bin, and a vector per bucket of
locality-sensitive hashing (LSH). The model file stores these hashes, so a change to how text becomes terms needs a new
`Tokenizer` or a new format version.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from arcvec.backends.constants import pad_to_lanes
from arcvec.graph.attributes import CATEGORY_SEPARATOR, has_value, select_attributes
from arcvec.graph.csr import Csr, convert_lengths_to_offsets
from arcvec.graph.nodes import Nodes
from arcvec.ranking.attributes.tokenizers import DEFAULT_TOKENIZER, Tokenizer
from arcvec.utils.memory import allocate_aligned
from arcvec.utils.random import create_keyed_rng

# Size of the hash space of each id space.
N_HASHES = 1 << 30
# The text of one cell is truncated to this length.
MAX_CHARACTERS = 10_000
# A number or date gets one term at each of these resolutions, in quantile bins.
NUMERIC_BIN_COUNTS = 4, 16, 64
# For vector attributes, which random hyperplanes partition: the number of hash tables, and the intended bucket size.
LSH_TABLE_COUNT, NODES_PER_BUCKET = 32, 40


def has_attributes(nodes: Nodes) -> bool:
    """Return whether any node has a name or an attribute value."""
    columns = [nodes.names, *nodes.attributes.values()]
    return any(column is not None and has_value(column).any() for column in columns)


def get_text_columns(nodes: Nodes) -> list[np.ndarray]:
    """Return the name, text and category columns.

    Categories are also tokenized as text, which relates "History.Rome" to "History.Greece".
    """
    names = [] if nodes.names is None else [nodes.names]
    return [
        *names,
        *select_attributes(nodes.attributes, "text").values(),
        *select_attributes(nodes.attributes, "category").values(),
    ]


def count_words(texts: Iterable[str], tokenizer: Tokenizer = DEFAULT_TOKENIZER) -> Csr:
    """Return the token counts, with one row per text and the tokens' hashes as columns."""
    truncated = (text[:MAX_CHARACTERS] for text in texts)
    return _hash_terms(truncated, tokenizer.split_text)


def count_terms(nodes: Nodes, vectors: np.ndarray | None) -> Csr:
    """Return the term counts, with one row per node and the terms' hashes as columns.

    Each id space has its own hashes, so that different node types have no term in common.
    """
    total = Csr.create_empty(len(nodes)).to_scipy(N_HASHES)
    for counts in _iter_column_counts(nodes, vectors):
        total = total + counts.to_scipy(N_HASHES)
    counts = Csr.from_scipy(total)
    return counts._replace(columns=move_to_id_space(counts.columns, nodes.id_spaces[counts.get_entry_rows()]))


def move_to_id_space(hashes: np.ndarray, id_spaces: np.ndarray | int) -> np.ndarray:
    """Return int32 `hashes` for `id_spaces`. Two disjoint ranges fit in int32, and further id spaces permute them."""
    permutations, ranges = np.divmod(np.asarray(id_spaces, np.int32), np.int32(2))
    return hashes ^ permutations * np.int32(N_HASHES // 128 - 1) | ranges * np.int32(N_HASHES)


def build_attribute_vectors(nodes: Nodes) -> np.ndarray | None:
    """Concatenate all vector attributes into one matrix with unit-norm rows, or return None if there are none.

    Each attribute is centered and normalized first, and is zero where it is missing. The width is padded to `LANES`.
    """
    if not (columns := list(select_attributes(nodes.attributes, "vector").values())):
        return None
    matrix, first_column = allocate_aligned(len(nodes), pad_to_lanes(sum(column.shape[1] for column in columns))), 0
    for column in columns:
        block, is_present = matrix[:, first_column : first_column + column.shape[1]], has_value(column)[:, None]
        np.copyto(block, column, where=is_present)
        _normalize_in_place(block)
        np.subtract(block, block.sum(axis=0, dtype=np.float64) / max(1, is_present.sum()), out=block, where=is_present)
        _normalize_in_place(block)
        first_column += column.shape[1]
    _normalize_in_place(matrix)
    return matrix


def _normalize_in_place(matrix: np.ndarray) -> None:
    norms = np.sqrt(np.einsum("ij,ij->i", matrix, matrix, dtype=np.float64))[:, None]
    np.divide(matrix, norms, out=matrix, where=norms > 0)


def _iter_column_counts(nodes: Nodes, vectors: np.ndarray | None) -> Iterator[Csr]:
    """Yield matrices of term counts with one row per node, for each attribute column and for `vectors`."""
    yield from map(count_words, get_text_columns(nodes))
    for name, cells in select_attributes(nodes.attributes, "category").items():
        yield _hash_terms(cells, partial(_tokenize_categories, name))
    numeric_columns = select_attributes(nodes.attributes, "number") | select_attributes(nodes.attributes, "date")
    for name, values in numeric_columns.items():
        is_present = has_value(values)
        quantiles = np.searchsorted(np.sort(values[is_present]), values[is_present]) / max(1, is_present.sum())
        yield _hash_codes(name, is_present, np.outer(quantiles, NUMERIC_BIN_COUNTS).astype(np.int64))
    if vectors is not None:
        is_present = np.asarray(vectors.any(axis=1))
        n_planes = max(2, round(np.log2(max(1, is_present.sum()) / NODES_PER_BUCKET)))
        rng = create_keyed_rng(0, "planes")
        planes = rng.standard_normal((LSH_TABLE_COUNT, vectors.shape[1], n_planes), np.float32)
        buckets = np.column_stack([(vectors @ normals > 0) @ (1 << np.arange(n_planes)) for normals in planes])
        yield _hash_codes("vectors", is_present, buckets[is_present])


def _tokenize_categories(column: str, cell: str) -> list[str]:
    return [f"{column}={value.strip()}" for value in cell.split(CATEGORY_SEPARATOR) if value.strip()]


def _hash_terms(cells: Iterable[str], analyzer: Callable[[str], list[str]]) -> Csr:
    from sklearn.feature_extraction.text import HashingVectorizer  # scikit-learn is slow to import

    vectorizer = HashingVectorizer(
        analyzer=analyzer, n_features=N_HASHES, norm=None, alternate_sign=False, dtype=np.float32
    )
    return Csr.from_scipy(vectorizer.transform(cells))


def _hash_codes(column: str, is_present: np.ndarray, codes: np.ndarray) -> Csr:
    """Return one term per integer in `codes`, which has a row for each node in the mask `is_present`."""
    width = codes.shape[1]
    hashes = zlib.crc32(column.encode()) % (N_HASHES // 2) + codes * width + np.arange(width)
    return Csr(convert_lengths_to_offsets(is_present * width), np.sort(hashes).ravel().astype(np.int32))
