"""Conversion between a `Model` and its file, whose format docs/model-file.md specifies."""

from pathlib import Path

import msgspec
import numpy as np

from arcvec import __version__
from arcvec.backends.constants import LANES
from arcvec.errors import ArcvecError, InputError
from arcvec.graph.block_list import ALL_RELATIONS, BlockList
from arcvec.graph.graph import Graph
from arcvec.graph.schema import Schema
from arcvec.model.arrays import (
    check_consistency,
    check_indices,
    deserialize_attribute_index,
    deserialize_graph,
    get_array,
    read_csr,
    serialize_attribute_index,
    serialize_graph,
)
from arcvec.model.file_format import FILE_KIND, FORMAT_VERSION
from arcvec.model.locking import FileVersion, guard_replacement
from arcvec.model.migrations import MIGRATIONS
from arcvec.model.model import Metadata, Model
from arcvec.model.relational_arrays import deserialize_relational, serialize_relational
from arcvec.model.settings import ExternalSettings
from arcvec.model.update_log import UpdateLog
from arcvec.ranking.attributes.index import get_attribute_index
from arcvec.ranking.parameters import LowRankBasis
from arcvec.utils.array_file import CHECKSUM_BYTES, ArrayFile, write_arrays
from arcvec.utils.files import PathLike

MAX_CAUSE_LENGTH = 300  # characters of a validation error, which may quote the file


def write_model(path: PathLike, model: Model) -> None:
    check_model_finite(model)
    header = {"format": FORMAT_VERSION, "written_by": __version__, "metadata": msgspec.to_builtins(model.metadata)}
    header["schema"] = msgspec.to_builtins(model.graph.schema)
    arrays = {"vectors": model.source} if model.has_shared_matrix else {"source": model.source, "target": model.target}
    if model.basis is not None:
        arrays |= {"basis.targets": model.basis.targets, "basis.vectors": model.basis.vectors}
    if model.blocked is not None:
        arrays |= {f"blocked.{name}": array for name, array in model.blocked.pairs._asdict().items()}
        arrays |= {"blocked.relations": model.blocked.relations, "blocked.times": model.blocked.times}
    arrays |= model.update_log.to_arrays()
    if model.relational is not None:
        arrays |= serialize_relational(model.relational)
    if model.uses_attributes:
        arrays |= serialize_attribute_index(get_attribute_index(model.graph.nodes))
    with guard_replacement(path, model.file_version):
        write_arrays(path, FILE_KIND, header, arrays | serialize_graph(model.graph))


def check_model_finite(model: Model) -> None:
    """Raise `ArcvecError` if an embedding or an edge weight is NaN or infinite."""
    arrays = [*model.embedding_matrices, model.graph.outgoing.values]
    arrays += [] if model.relational is None else [model.relational.relation_vectors, model.relational.mlp_offsets]
    # NaN and infinity propagate to the row sums, which are checked first. The elementwise check runs only if a sum is
    # not finite, in case it overflowed.
    is_finite = all(np.isfinite(np.einsum("...j->...", array)).all() or np.isfinite(array).all() for array in arrays)
    if not is_finite:
        raise ArcvecError("the model holds NaN or infinity, so it is not saved")


def read_model(file: ArrayFile, path: PathLike) -> Model:
    """Migrate and validate `file`, which `open_model_file` returned for `path`, and return its model."""
    try:
        return _deserialize_model(file, FileVersion(Path(path).resolve(), file.content[-CHECKSUM_BYTES:].tobytes()))
    except (LookupError, TypeError, ValueError, msgspec.ValidationError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:MAX_CAUSE_LENGTH]
        raise InputError(f"{path} is damaged: {cause}") from error


def _deserialize_model(file: ArrayFile, file_version: FileVersion) -> Model:
    header, arrays = file.metadata, file.arrays
    for version in range(header["format"], FORMAT_VERSION):
        header, arrays = MIGRATIONS[version](header, arrays)
    graph = deserialize_graph(arrays, msgspec.convert(header["schema"], Schema))
    if "vectors" in arrays:
        source = target = arrays["vectors"]
        check_consistency(graph.is_two_sided, "array 'vectors' requires a two-sided schema")
    else:
        source, target = arrays["source"], arrays["target"]
    metadata = msgspec.convert(header["metadata"], Metadata)
    for name in ("vectors",) if source is target else ("source", "target"):
        get_array(arrays, name, np.float32, (graph.n_nodes, metadata.settings.n_components))
    is_valid_layout = source is target or not graph.is_two_sided or isinstance(metadata.settings, ExternalSettings)
    check_consistency(is_valid_layout, "a two-sided model requires the array 'vectors'")
    blocked = _deserialize_block_list(arrays, graph)
    basis, update_log = _deserialize_basis(arrays, graph.n_nodes), UpdateLog.from_arrays(arrays)
    relational = None if metadata.relational is None else deserialize_relational(arrays, graph.schema, metadata)
    model = Model(graph, source, target, metadata, basis, blocked, update_log, file_version, relational)
    if model.uses_attributes:
        graph.nodes.attribute_state.index = deserialize_attribute_index(arrays, graph.n_nodes)
    return model


def _deserialize_block_list(arrays: dict[str, np.ndarray], graph: Graph) -> BlockList | None:
    if "blocked.columns" not in arrays:
        return None
    pairs = read_csr(arrays, "blocked", graph.n_nodes)
    relations = get_array(arrays, "blocked.relations", np.int16, pairs.columns.shape)
    check_indices("blocked.relations", relations[relations != ALL_RELATIONS], len(graph.relations))
    times = get_array(arrays, "blocked.times", np.float64, pairs.columns.shape)
    return BlockList(pairs, relations, times) if len(relations) else None


def _deserialize_basis(arrays: dict[str, np.ndarray], n_nodes: int) -> LowRankBasis | None:
    if "basis.targets" not in arrays:
        return None
    targets = get_array(arrays, "basis.targets", np.int32)
    check_indices("basis.targets", targets, n_nodes)
    vectors = get_array(arrays, "basis.vectors", np.float32, (len(targets), None))
    is_valid = vectors.size > 0 and vectors.shape[1] % LANES == 0
    check_consistency(
        is_valid, f"array 'basis.vectors' has shape {vectors.shape}, expected a multiple of {LANES} columns"
    )
    return LowRankBasis(targets, vectors)
