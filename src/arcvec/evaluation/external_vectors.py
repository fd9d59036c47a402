"""Loading of another tool's vectors as an `Embedding`, so that they can be evaluated like an arcvec model."""

import numpy as np

from arcvec.embedding import Embedding
from arcvec.errors import InputError
from arcvec.evaluation.negatives import find_valid_endpoints, sample_non_edges
from arcvec.graph.graph import Graph
from arcvec.graph.id_indexing import index_ids
from arcvec.graph.nodes import SIDES, Side
from arcvec.io.vectors import KeyedVectors, read_vectors
from arcvec.model.model import Model
from arcvec.utils.files import PathLike
from arcvec.utils.progress import log
from arcvec.utils.random import create_keyed_rng

CLASSIFIER_ITERATIONS = 300  # Maximum number of solver iterations for logistic regression.


class SingleVectorEmbedding(Embedding):
    """An embedding with one vector per node, used as both source and target. Rankings use the dot product."""

    def get_row_features(self, rows: np.ndarray | slice) -> np.ndarray:
        return self.model.source[rows].copy()

    def score_with_classifier(self, pairs: np.ndarray, count: int, seed: int) -> np.ndarray:
        """Score `pairs` by the ELTRA paper's protocol: logistic regression on the concatenated vectors of a pair.

        The classifier is trained on up to `count` training edges and equally many non-edges.
        """
        from sklearn.linear_model import LogisticRegression

        rng, edges = create_keyed_rng(seed, "classifier"), self.graph.outgoing
        count = min(count, len(edges.columns))
        edge_indices = rng.choice(len(edges.columns), count, replace=False)
        positives = np.column_stack([edges.get_entry_rows()[edge_indices], edges.columns[edge_indices]])
        negatives = sample_non_edges([edges], find_valid_endpoints(self.graph), count, rng)
        classifier = LogisticRegression(max_iter=CLASSIFIER_ITERATIONS)
        classifier.fit(self._build_pair_features(np.vstack([positives, negatives])), np.repeat([1, 0], count))
        return classifier.decision_function(self._build_pair_features(pairs))

    def _build_pair_features(self, pairs: np.ndarray) -> np.ndarray:
        return self.model.source[pairs].reshape(len(pairs), -1)


def load_vectors(path: PathLike, train: Graph, target_path: PathLike | None = None) -> Embedding:
    """Load another tool's vectors from npz or word2vec text, and align them with the rows of their training graph.

    Parameters
    ----------
    path : str or path
        One matrix, or an npz file with `source` and `target`, and with `ids` or with `source_ids` and `target_ids`.
    train : Graph
        Nodes without a vector get zeros. At least half of the nodes with edges must have a vector.
    target_path : str or path, optional
        The target embeddings, if they are in a separate file.

    Examples
    --------
    >>> from arcvec import read_graph
    >>> embedding = load_vectors("node2vec.txt", read_graph("parts/train.tsv"))  # doctest: +SKIP
    """
    if train.nodes.has_named_types:
        raise InputError("another tool's vectors have no node types, so they cannot be matched with this graph's ids")
    inputs = [(file, vectors) for file in (path, target_path) if file is not None for vectors in read_vectors(file)]
    if len(inputs) > 2 or len({vectors.matrix.shape[1] for _, vectors in inputs}) > 1:
        raise InputError(
            "expected one embedding matrix, or a source and a target matrix of the same dimension; "
            f"got dimensions {[vectors.matrix.shape[1] for _, vectors in inputs]}"
        )
    if not train.bipartite:
        matrices = [_align_vectors(*entry, train, side) for entry, side in zip(inputs, SIDES, strict=False)]
        return (SingleVectorEmbedding if len(matrices) == 1 else Embedding)(
            Model.from_vectors(train, matrices[0], matrices[-1])
        )
    sources, targets = (train.nodes.get_side_rows(side) for side in SIDES)
    if len(inputs) == 1 and (train.nodes.find_rows(train.ids[targets], "source") >= 0).any():
        raise InputError("some ids are both sources and targets, so each side needs a table of its own")
    shared_matrix = np.empty((train.n_nodes, inputs[0][1].matrix.shape[1]), np.float32)
    shared_matrix[sources] = _align_vectors(*inputs[0], train, "source")
    shared_matrix[targets] = _align_vectors(*inputs[-1], train, "target")
    return (SingleVectorEmbedding if len(inputs) == 1 else Embedding)(
        Model.from_vectors(train, shared_matrix, shared_matrix)
    )


def _align_vectors(path: PathLike, vectors: KeyedVectors, graph: Graph, side: Side) -> np.ndarray:
    """Return the vector of each node in the id space of `side`, in row order, with zeros for missing nodes."""
    id_map, (rows,) = index_ids([vectors.ids])
    if len(id_map) < len(vectors.ids):
        raise InputError(f"{path}: an id has more than one vector")
    side_rows = graph.nodes.get_side_rows(side)
    indices = id_map.find_rows(graph.nodes.get_ids(side_rows, side))
    is_missing = indices < 0
    # Count only nodes with edges: most tools write no vector for an isolated node, and a split by time leaves many.
    is_linked = ~graph.is_isolated(side_rows)
    if not graph.bipartite:
        is_linked &= graph.domain.get_mask(side)[side_rows]
    missing_count, linked_count = np.count_nonzero(is_missing & is_linked), np.count_nonzero(is_linked)
    if missing_count > linked_count / 2:
        raise InputError(f"{path} has no vectors for {missing_count:,} of the graph's {linked_count:,} linked nodes")
    if missing_count:
        log.warning("%s has no vectors for %d nodes; they get zeros", path, missing_count)
    return vectors.matrix[np.argsort(rows)[indices]] * ~is_missing[:, None]
