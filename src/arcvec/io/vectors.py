"""Export embeddings as npz, Parquet or word2vec text, and read other tools' vectors for evaluation."""

import re
import zipfile
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from arcvec.errors import InputError, SettingError, format_option
from arcvec.graph.nodes import SIDES
from arcvec.graph.rankings import to_frame
from arcvec.io.content import LineError, prefix_errors, read_bytes, to_utf8
from arcvec.io.writers.npz import write_npz
from arcvec.utils.chunking import split_range
from arcvec.utils.files import PathLike, check_not_gzip, get_format_suffix, open_text_output
from arcvec.utils.forks import make_fork_safe
from arcvec.utils.progress import log

if TYPE_CHECKING:
    from arcvec.embedding import Embedding

FORMAT_BY_SUFFIX = {".npz": "npz", ".parquet": "parquet", ".txt": "word2vec", ".vec": "word2vec", ".w2v": "word2vec"}
EXPORT_SIDES = "both", "source", "target", "features", "relations"
ROWS_PER_CHUNK = 1 << 14


@make_fork_safe
def export(embedding: "Embedding", path: PathLike, format: str | None = None, side: str = "both") -> None:
    """Write the vectors in another tool's format.

    Parameters
    ----------
    embedding : Embedding
    path : str or path
    format : "npz", "parquet" or "word2vec", optional
        By default, inferred from the suffix of `path`.
    side : "both", "source", "target", "features" or "relations"
        A word2vec file holds one matrix: the source and target vectors concatenated, or one of them.
        "features" writes `Embedding.features` in place of the vectors, in any format.
        "relations" writes only `Embedding.relation_vectors`, which npz also includes with "both".

    Examples
    --------
    >>> export(embedding, "items.txt", side="target")  # doctest: +SKIP
    """
    format = resolve_export_format(path, format)
    if side not in EXPORT_SIDES or (side in ("source", "target") and format != "word2vec"):
        raise SettingError(
            f"{format_option('side')} must be both, features, relations or, for word2vec, source or target; "
            f"got {side!r}"
        )
    if side == "relations" and embedding.relation_vectors is None:
        raise SettingError(f"{format_option('side', side)} needs a model of the default method with several relations")
    if format == "word2vec":
        _write_word2vec(path, *_select_word2vec_matrices(embedding, side))
    elif format == "npz":
        check_not_gzip(path, format)
        write_npz(path, _build_npz_arrays(embedding, side))
    else:
        from arcvec.io.writers.tables import open_parquet_output  # importing Polars is slow

        check_not_gzip(path, format)
        frame = _build_frame(embedding, side)
        with open_parquet_output(path) as file:
            frame.write_parquet(file, compression="lz4")
    if embedding.relation_vectors is not None and format != "npz" and side not in ("features", "relations"):
        log.warning("the relation vectors need a file of their own: export with %s", format_option("side", "relations"))


def _build_npz_arrays(embedding: "Embedding", side: str) -> dict[str, np.ndarray]:
    if side == "features":
        return _build_feature_columns(embedding, "ids", "node_types")
    nodes, arrays = embedding.graph.nodes, {}
    if (relation_vectors := embedding.relation_vectors) is not None:
        arrays = {"relations": np.array(embedding.graph.relations, object), "relation_vectors": relation_vectors}
    if side == "relations":
        return arrays
    if nodes.has_named_types:
        columns = {"ids": nodes.get_ids(slice(None), None), "node_types": nodes.get_type_names(slice(None))}
        return columns | {name: embedding.model.get_vectors(name, slice(None)) for name in SIDES} | arrays
    id_names = ["source_ids", "target_ids"] if embedding.graph.bipartite else ["ids"]
    return {name: getattr(embedding, name) for name in (*id_names, "source", "target")} | arrays


def _build_frame(embedding: "Embedding", side: str) -> Any:
    if side == "relations":
        names, (out_vectors, in_vectors) = _split_relation_vectors(embedding)
        return to_frame({"relation": names, "out": out_vectors, "in": in_vectors})
    return (
        to_frame(_build_feature_columns(embedding, "id", "node_type")) if side == "features" else embedding.to_frame()
    )


def _split_relation_vectors(embedding: "Embedding") -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the relations' names, and their matrices for the directions "out" and "in"."""
    vectors = embedding.relation_vectors
    assert vectors is not None
    return np.array(embedding.graph.relations, object), [np.ascontiguousarray(vectors[:, index]) for index in (0, 1)]


def _build_feature_columns(embedding: "Embedding", id_name: str, type_name: str) -> dict[str, np.ndarray]:
    """Return the id and feature columns, with each row's named node type or, in a bipartite graph, `is_target`."""
    nodes = embedding.graph.nodes
    columns = {id_name: nodes.get_ids(np.arange(len(nodes)), None), "features": embedding.features()}
    if nodes.has_named_types:
        return columns | {type_name: nodes.get_type_names(slice(None))}
    return columns | {"is_target": embedding.graph.domain.target_mask} if nodes.has_separate_ids else columns


def resolve_export_format(path: PathLike, format: str | None) -> str:
    """Validate and return `format`, which defaults to the one for the suffix of `path`."""
    format = format or FORMAT_BY_SUFFIX.get(get_format_suffix(path), "")
    if format not in FORMAT_BY_SUFFIX.values():
        raise SettingError(f"the format must be npz, parquet or word2vec: pass one as {format_option('format')}")
    return format


def _select_word2vec_matrices(embedding: "Embedding", side: str) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the ids, and the matrices whose rows are concatenated to form each id's vector.

    Writing all nodes of a bipartite graph requires that no id occurs on both sides.
    """
    if side == "relations":
        return _split_relation_vectors(embedding)
    if embedding.graph.nodes.has_named_types:
        return _select_typed_matrices(embedding, side)
    if side in ("source", "target"):
        return getattr(embedding, f"{side}_ids"), [getattr(embedding, side)]
    nodes = embedding.graph.nodes
    if nodes.has_separate_ids:
        nodes.find_rows(embedding.target_ids)  # raises if an id is on both sides
    ids = nodes.get_ids(np.arange(len(nodes)), None)
    if side == "features":
        return ids, [embedding.features()]
    return ids, [embedding.model.source] if nodes.has_separate_ids else [embedding.source, embedding.target]


def _select_typed_matrices(embedding: "Embedding", side: str) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the result of `_select_word2vec_matrices` for named node types. Each key is `TYPE:ID`."""
    nodes, sides = embedding.graph.nodes, [name for name in SIDES if side in (name, "both")]
    rows: Any = nodes.get_side_rows(sides[0]) if len(sides) == 1 else slice(None)
    keys = np.array(list(map("{}:{}".format, nodes.get_type_names(rows), nodes.ids[rows])), object)
    return keys, [embedding.model.get_vectors(name, rows) for name in sides] or [embedding.features()]


def _write_word2vec(path: PathLike, ids: np.ndarray, matrices: list[np.ndarray]) -> None:
    if ids.dtype == object and (invalid_id := next(filter(re.compile(r"\s").search, ids), None)):
        raise InputError(
            f"word2vec text cannot hold the space in the id {invalid_id!r}: use {format_option('format', 'parquet')}"
        )
    width = sum(matrix.shape[1] for matrix in matrices)
    with open_text_output(path) as file:
        file.write(f"{len(ids)} {width}\n".encode())
        for chunk in split_range(len(ids), ROWS_PER_CHUNK):
            columns = np.vstack([matrix[chunk].T for matrix in matrices])
            frame = to_frame({"id": ids[chunk]} | {str(i): column for i, column in enumerate(columns)})
            file.write(frame.write_csv(separator=" ", include_header=False, quote_style="never").encode())


class KeyedVectors(NamedTuple):
    """A float32 `matrix` of shape (len(ids), width), with one row per id."""

    ids: np.ndarray
    matrix: np.ndarray


def read_vectors(path: PathLike) -> list[KeyedVectors]:
    """Return one matrix from npz or word2vec text, or the source and target matrices from an npz file with both."""
    with prefix_errors(path):
        vector_sets = _read_npz(path) if zipfile.is_zipfile(path) else [_read_word2vec(to_utf8(read_bytes(path), None))]
        for ids, matrix in vector_sets:
            if ids.ndim != 1 or matrix.shape != (len(ids), *vector_sets[0].matrix.shape[-1:]) or matrix.ndim != 2:
                raise InputError(
                    "each matrix must have one row for each id, and the same width: "
                    f"got shape {matrix.shape} for ids of shape {ids.shape}"
                )
            if not np.isfinite(matrix).all():
                raise InputError("the vectors hold NaN or infinity")
    return vector_sets


def _read_npz(path: PathLike) -> list[KeyedVectors]:
    try:
        with np.load(path) as file:
            has_both = "source" in file and "target" in file
            names = ["source", "target"] if has_both else [name for name in file if name not in ("ids", "node_types")]
            id_names = [f"{name}_ids" if f"{name}_ids" in file else "ids" for name in names]
            if set(id_names) <= set(file) and (has_both or len(names) == 1):
                pairs = zip(id_names, names, strict=True)
                return [KeyedVectors(file[ids], file[name].astype(np.float32)) for ids, name in pairs]
    except (ValueError, AttributeError, zipfile.BadZipFile) as error:
        raise InputError(f"it is not an npz file of plain arrays ({error})") from error
    raise InputError(
        "an npz file must hold `source` and `target` or one other matrix, with `ids` or `source_ids` and `target_ids`"
    )


def _read_word2vec(text: bytes) -> KeyedVectors:
    """Parse lines of an id followed by numbers. The first line may be a `COUNT WIDTH` header."""
    lines = [(line_number, line) for line_number, line in enumerate(text.split(b"\n"), 1) if line.strip()]
    if lines and (header := re.fullmatch(rb"\s*(\d+)\s+\d+\s*", lines[0][1])):
        lines = lines[1:]
        if int(header[1]) != len(lines):
            raise InputError(f"the first line declares {int(header[1]):,} vectors, but there are {len(lines):,}")
    if not lines or (width := len(lines[0][1].split()) - 1) < 1:
        raise InputError("it holds no vectors")
    ids, matrix = np.empty(len(lines), object), np.empty((len(lines), width), np.float32)
    for row, (line_number, line) in enumerate(lines):
        node, *values = line.split()
        try:
            ids[row], matrix[row] = node.decode(), np.array(values, np.float32).reshape(width)
        except ValueError as error:
            raise LineError(line_number, f"expected an id and {width} numbers") from error
    return KeyedVectors(ids, matrix)
