"""Detection of label leakage: node attributes that reveal the labels on which a model is evaluated.

`compare` drops such columns before fitting. The label metrics reject a model that was fitted with one.
"""

from dataclasses import replace

import numpy as np

from arcvec.embedding import Embedding
from arcvec.errors import InputError, format_option
from arcvec.graph.attributes import has_value
from arcvec.graph.graph import Graph
from arcvec.io.detection.column_names import split_words
from arcvec.utils.progress import log

NAMES_KEY = "name:"  # Key that represents the node names among the attribute keys.
MAX_ERROR_FRACTION = 0.1  # A column leaks if it has at most this fraction of the majority-class predictor's errors.
MIN_AGREEMENT = 0.95  # Leak threshold for the fraction of texts with their own label, and for the Jaccard index.
MAX_OTHER_LABEL_FRACTION = 0.5  # A text column leaks only if less than this fraction contains another class's label.
MIN_SUPPORT = 10  # Minimum number of nodes with the same value and label. Fewer could agree by chance.
MAX_SEARCHED_TEXTS = 2000  # Maximum number of texts per column to search for labels.


def drop_leaking_columns(graph: Graph, rows: np.ndarray, classes: np.ndarray, labels: np.ndarray) -> Graph:
    """Return `graph` without the node columns that leak the labels. The other arguments come from `resolve_labels`."""
    if not (keys := _find_leaking_columns(graph, rows, classes, labels)):
        return graph
    log.warning("dropped %s of the node table, which would leak the labels", _format_column_keys(keys))
    attributes = {key: values for key, values in graph.nodes.attributes.items() if key not in keys}
    nodes = replace(graph.nodes, names=None if NAMES_KEY in keys else graph.nodes.names, attributes=attributes)
    return Graph(nodes, graph.outgoing, graph.occurrences, schema=graph.schema)


def check_label_leakage(embedding: Embedding, rows: np.ndarray, classes: np.ndarray, labels: np.ndarray) -> None:
    """Raise InputError if `embedding` was fitted with a column that leaks the labels.

    Only the default method is checked, because the other methods do not learn from attributes.
    """
    if embedding.model.method == "arcvec" and (keys := _find_leaking_columns(embedding.graph, rows, classes, labels)):
        raise InputError(
            f"the model was fitted with {_format_column_keys(keys)} of a node table, which leaks these labels: "
            f"embed again without it, by passing COLUMN=skip in {format_option('node_columns')}"
        )


def _format_column_keys(keys: list[str]) -> str:
    return " and ".join("the names" if key == NAMES_KEY else f"the column {key.partition(':')[2]!r}" for key in keys)


def _find_leaking_columns(graph: Graph, rows: np.ndarray, classes: np.ndarray, labels: np.ndarray) -> list[str]:
    """Return the keys of the leaking attributes, and `NAMES_KEY` if the names leak. Missing values are ignored."""
    columns = dict(graph.nodes.attributes) | ({} if graph.nodes.names is None else {NAMES_KEY: graph.nodes.names})
    leaking_keys = []
    for key, column in columns.items():
        is_present = has_value(column[rows])
        values, value_classes = column[rows[is_present]], classes[is_present]
        if len(values) and (
            _contains_label_text(values, value_classes, labels)
            or _predicts_labels(values, value_classes, rows[is_present])
        ):
            leaking_keys.append(key)
    return leaking_keys


def _contains_label_text(values: np.ndarray, classes: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether nearly every text contains its own node's label, while few contain the label of another class."""
    if values.dtype != object:
        return False
    step = 1 + len(values) // MAX_SEARCHED_TEXTS
    texts, classes = [f" {' '.join(split_words(text))} " for text in values[::step]], classes[::step]
    label_texts = np.array([f" {' '.join(split_words(label))} " for label in labels], object)
    own_fraction, other_fraction = (
        np.mean([label in text for label, text in zip(label_texts[class_indices], texts, strict=True)])
        for class_indices in (classes, (classes + 1) % len(labels))
    )
    return bool(own_fraction >= MIN_AGREEMENT and other_fraction < MAX_OTHER_LABEL_FRACTION)


def _predicts_labels(values: np.ndarray, classes: np.ndarray, rows: np.ndarray) -> bool:
    """Return whether `values` predict `classes`, by either of two tests.

    1. The majority label of each value predicts nearly all nodes. A value that only one node has counts as an error.
    2. The nodes with one value are nearly the same set as the nodes with one label, by their Jaccard index.
    """
    codes = np.unique(values, axis=0 if values.ndim > 1 else None, return_inverse=True)[1].ravel()
    (pair_codes, pair_classes), counts = np.unique([codes, classes], axis=1, return_counts=True)
    class_sizes = np.bincount(classes)
    first_indices = np.unique(rows, return_index=True)[1]  # A node may have several labels.
    value_sizes = np.bincount(codes[first_indices])

    majority_counts = np.zeros(len(value_sizes), int)
    np.maximum.at(majority_counts, pair_codes, counts)
    n_nodes, n_predicted = len(first_indices), majority_counts[value_sizes > 1].sum()
    baseline_errors = n_nodes - class_sizes.max()
    if baseline_errors and n_nodes - n_predicted <= MAX_ERROR_FRACTION * baseline_errors:
        return True
    jaccard_indices = counts / (value_sizes[pair_codes] + class_sizes[pair_classes] - counts)
    is_eligible = (counts >= MIN_SUPPORT) & (2 * counts <= n_nodes)
    return bool((jaccard_indices[is_eligible] >= MIN_AGREEMENT).any())
