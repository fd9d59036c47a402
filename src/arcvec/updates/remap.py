"""The transfer of a model's embeddings and basis to the rows of the updated graph, before any training."""

from dataclasses import replace

import numpy as np

from arcvec.graph.delta import GraphDelta
from arcvec.graph.nodes import SIDES, Side
from arcvec.model.model import Model
from arcvec.ranking.parameters import LowRankBasis
from arcvec.utils.chunking import split_range
from arcvec.utils.memory import allocate_aligned, check_memory, release_pages

ROWS_PER_CHUNK = 1 << 12  # bounds the temporary copy of the embeddings


def remap_model(old: Model, delta: GraphDelta, consume: bool) -> Model:
    """Return `old` on the rows of `delta.graph`, in newly allocated matrices with zeros for the new nodes.

    If the new graph is two-sided, the result has one shared matrix.
    The caller replaces `blocked`, which needs the delta of all relations.
    With `consume`, the memory of the old matrices is released as they are copied, and they must not be read again.
    """
    graph = delta.graph
    shape = graph.n_nodes, old.source.shape[1]
    matrix_bytes = old.source.itemsize * shape[0] * shape[1]
    check_memory(matrix_bytes * (1 if graph.is_two_sided else 2), "the update", "use a machine with more memory")
    source = allocate_aligned(*shape)
    target = source if graph.is_two_sided else allocate_aligned(*shape)
    # In separate matrices, a node whose type is on only one side keeps both of its vectors.
    source_mask, target_mask = (graph.domain.get_mask(side) | (source is not target) for side in SIDES)
    for chunk in split_range(len(delta.old_to_new_rows), ROWS_PER_CHUNK):
        _copy_side(old, "source", chunk, delta.old_to_new_rows[chunk], source, source_mask)
        _copy_side(old, "target", chunk, delta.old_to_new_rows[chunk], target, target_mask)
        for matrix in old.embedding_matrices if consume else ():
            release_pages(matrix[chunk])
    basis = _remap_basis(old.basis, delta.old_to_new_rows)
    return replace(old, graph=graph, source=source, target=target, basis=basis)


def clear_embeddings(model: Model) -> Model:
    """Return `model` with all-zero matrices, which take no physical memory until they are written."""
    source = allocate_aligned(*model.source.shape)
    return replace(
        model, source=source, target=source if model.has_shared_matrix else allocate_aligned(*model.target.shape)
    )


def _copy_side(
    old: Model, side: Side, chunk: slice, new_rows: np.ndarray, matrix: np.ndarray, is_on_side: np.ndarray
) -> None:
    """Copy the `side` vectors of the old rows `chunk` to `new_rows` of `matrix`, for kept nodes on that side."""
    is_copied = (new_rows >= 0) & is_on_side[new_rows]
    matrix[new_rows[is_copied]] = old.get_vectors(side, chunk.start + np.flatnonzero(is_copied))


def _remap_basis(basis: LowRankBasis | None, new_rows: np.ndarray) -> LowRankBasis | None:
    """Return `basis` on the new rows and without the removed targets, or None if no target remains."""
    if basis is None:
        return None
    targets = new_rows[basis.targets]
    is_kept = targets >= 0
    return LowRankBasis(targets[is_kept], basis.vectors[is_kept]) if is_kept.any() else None
