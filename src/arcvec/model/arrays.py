"""Conversion of a graph and its attribute index to and from the named arrays of the model file.

The kernels do no bounds checks, so every shape and index is validated on loading.
"""

from collections.abc import Mapping

import numpy as np

from arcvec.graph.csr import Csr
from arcvec.graph.events import History
from arcvec.graph.graph import Graph
from arcvec.graph.nodes import Nodes
from arcvec.graph.schema import Schema
from arcvec.ranking.attributes.index import AttributeIndex
from arcvec.ranking.attributes.tokenizers import Tokenizer

Arrays = Mapping[str, np.ndarray]
ATTRIBUTE_PREFIX = "attribute."
ATTRIBUTE_INDEX_PREFIX = "attribute_index."


def check_consistency(condition: object, problem: str) -> None:
    """Raise `ValueError` with the message `problem` unless `condition` holds. `read_model` reports a damaged file."""
    if not condition:
        raise ValueError(problem)


def get_array(arrays: Arrays, name: str, dtype: type, shape: tuple[int | None, ...] = (None,)) -> np.ndarray:
    """Return `arrays[name]`, after checking its dtype and shape. A None in `shape` admits any length."""
    array = arrays[name]
    check_consistency(array.dtype == dtype, f"array {name!r} has dtype {array.dtype}, expected {np.dtype(dtype)}")
    is_valid = array.ndim == len(shape) and all(
        size in (None, actual) for size, actual in zip(shape, array.shape, strict=True)
    )
    check_consistency(is_valid, f"array {name!r} has shape {array.shape}, expected {shape}")
    return array


def check_indices(name: str, indices: np.ndarray, count: int) -> None:
    # The unsigned view makes a negative index fail the upper bound too.
    is_valid = not len(indices) or indices.view(f"u{indices.itemsize}").max() < count
    check_consistency(is_valid, f"array {name!r} has an index outside 0 to {count - 1}")


def serialize_graph(graph: Graph) -> dict[str, np.ndarray]:
    nodes = graph.nodes
    if nodes.has_separate_ids:
        columns = {f"ids.{index}": nodes.get_id_map((index,)).values for index in nodes.get_id_spaces()}
    else:
        columns = {"ids": nodes.ids}
    if nodes.names is not None:
        columns["names"] = nodes.names
    columns |= {ATTRIBUTE_PREFIX + name: column for name, column in nodes.attributes.items()}
    arrays = {name: _encode_column(column) for name, column in columns.items()} | {"node_types": nodes.types}
    for prefix, component in ("outgoing", graph.outgoing), ("incoming", graph.incoming), ("history", graph.occurrences):
        if component is not None:
            arrays |= {f"{prefix}.{name}": array for name, array in component._asdict().items()}
    return arrays


def deserialize_graph(arrays: Arrays, schema: Schema) -> Graph:
    nodes = _deserialize_nodes(arrays, schema)
    outgoing, incoming = (read_csr(arrays, prefix, len(nodes)) for prefix in ("outgoing", "incoming"))
    get_array(arrays, "incoming.columns", np.int32, outgoing.columns.shape)
    get_array(arrays, "incoming.values", np.float32, outgoing.values.shape)
    needs_history = "history.times" in arrays or schema.links_run_back or len(schema.relations) > 1
    return Graph(
        nodes, outgoing, _deserialize_history(arrays, outgoing, schema) if needs_history else None, incoming, schema
    )


def read_csr(arrays: Arrays, prefix: str, n_rows: int, n_columns: int | None = None) -> Csr:
    """Return the validated matrix that is stored under `prefix`. It is square unless `n_columns` is specified."""
    columns = get_array(arrays, f"{prefix}.columns", np.int32)
    check_indices(f"{prefix}.columns", columns, n_rows if n_columns is None else n_columns)
    value_count = len(columns) if arrays[f"{prefix}.values"].size else 0
    values = get_array(arrays, f"{prefix}.values", np.float32, (value_count,))
    return Csr(_get_offsets(arrays, f"{prefix}.offsets", n_rows, len(columns), min_length=0), columns, values)


def _deserialize_history(arrays: Arrays, outgoing: Csr, schema: Schema) -> History:
    times = get_array(arrays, "history.times", np.float64)
    relations = get_array(arrays, "history.relations", np.int16, (None if len(schema.relations) > 1 else 0,))
    event_count = len(relations) if len(schema.relations) > 1 else len(times)
    get_array(arrays, "history.times", np.float64, (event_count if len(times) or schema.links_run_back else 0,))
    offsets = _get_offsets(arrays, "history.offsets", len(outgoing.columns), event_count, min_length=1)
    weights = get_array(arrays, "history.weights", np.float32, (event_count if len(outgoing.values) else 0,))
    check_indices("history.relations", relations, len(schema.relations))
    return History(offsets, times, weights, relations)


def _deserialize_nodes(arrays: Arrays, schema: Schema) -> Nodes:
    types = get_array(arrays, "node_types", np.uint8)
    check_indices("node_types", types, len(schema.node_types))
    check_consistency(len(types), "array 'node_types' is empty")
    has_separate_ids = "ids" not in arrays
    if has_separate_ids:
        check_consistency("ids.0" in arrays, "the array 'ids' is missing")
        counts = np.bincount(types, minlength=len(schema.node_types)).tolist()
        ids_by_type = np.concatenate([_decode_ids(arrays, f"ids.{index}", count) for index, count in enumerate(counts)])
        ids = np.empty_like(ids_by_type)
        ids[np.argsort(types, kind="stable")] = ids_by_type
    else:
        ids = _decode_ids(arrays, "ids", len(types))
    columns = {
        name: _decode_column(array)
        for name, array in arrays.items()
        if name == "names" or name.startswith(ATTRIBUTE_PREFIX)
    }
    for name, column in columns.items():
        check_consistency(len(column) == len(ids), f"array {name!r} has {len(column)} rows, expected {len(ids)}")
    names = columns.pop("names", None)
    attributes = {name.removeprefix(ATTRIBUTE_PREFIX): column for name, column in columns.items()}
    return Nodes(ids, types, names, attributes, has_separate_ids)


def _encode_column(column: np.ndarray) -> np.ndarray:
    """Return a string column as NUL-separated UTF-8 in a uint8 array, and any other column unchanged."""
    return np.frombuffer("\0".join(column).encode(), np.uint8) if column.dtype == object else column


def _decode_column(array: np.ndarray) -> np.ndarray:
    return np.array(array.tobytes().decode().split("\0"), object) if array.dtype == np.uint8 else array


def _decode_ids(arrays: Arrays, name: str, count: int) -> np.ndarray:
    ids = _decode_column(arrays[name])
    is_valid = ids.shape == (count,) and ids.dtype in (object, np.int64) and (ids[1:] > ids[:-1]).all()
    check_consistency(is_valid, f"array {name!r} does not hold {count} ascending integer or text ids")
    return ids


def _get_offsets(arrays: Arrays, name: str, n_rows: int, n_entries: int, min_length: int) -> np.ndarray:
    """Return offsets that divide `n_entries` entries into `n_rows` rows of at least `min_length` entries each."""
    offsets = get_array(arrays, name, np.int64, (n_rows + 1,))
    is_valid = (offsets[0], offsets[-1]) == (0, n_entries) and offsets.min() >= 0
    is_valid = is_valid and np.diff(offsets).min(initial=min_length) >= min_length
    check_consistency(is_valid, f"array {name!r} does not ascend from 0 to {n_entries}")
    return offsets


def serialize_attribute_index(attribute_index: AttributeIndex) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for name, component in attribute_index._asdict().items():
        if isinstance(component, Csr):
            arrays |= {f"{ATTRIBUTE_INDEX_PREFIX}{name}.{field}": array for field, array in component._asdict().items()}
        else:
            arrays[ATTRIBUTE_INDEX_PREFIX + name] = np.atleast_1d(component)
    return arrays


def deserialize_attribute_index(arrays: Arrays, n_nodes: int) -> AttributeIndex:
    prefix = ATTRIBUTE_INDEX_PREFIX
    idf = get_array(arrays, prefix + "idf", np.float32)
    hashes, term_ids = (get_array(arrays, prefix + name, np.int32, idf.shape) for name in ("hashes", "term_ids"))
    check_indices(prefix + "term_ids", term_ids, len(idf))
    shapes = {"terms": (n_nodes, len(idf)), "postings": (len(idf), n_nodes), "neighbors": (n_nodes, n_nodes)}
    terms, postings, neighbors = matrices = [read_csr(arrays, prefix + name, *shape) for name, shape in shapes.items()]
    for name, matrix in zip(shapes, matrices, strict=True):
        get_array(arrays, f"{prefix}{name}.values", np.float32, matrix.columns.shape)
    tokenizer = Tokenizer(get_array(arrays, prefix + "tokenizer", np.int64, (1,)).item())
    return AttributeIndex(hashes, term_ids, idf, terms, postings, neighbors, tokenizer)
