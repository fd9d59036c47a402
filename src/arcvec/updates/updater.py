"""The entry point of updates: `update` reads the changes, and `ModelUpdater` plans and runs the training."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from tempfile import TemporaryFile, gettempdir
from typing import Any

import numpy as np
from msgspec import structs

from arcvec.backends import ComputeConfig, Device
from arcvec.backends.interface import Backend
from arcvec.embedding import Embedding
from arcvec.errors import ArcvecError, InputError
from arcvec.graph.block_list import update_block_list
from arcvec.graph.declaration import merge_node_types
from arcvec.graph.delta import GraphDelta
from arcvec.graph.ids import Id
from arcvec.graph.nodes import Side
from arcvec.graph.relations import project_predicted
from arcvec.graph.timeline import declare_time_order
from arcvec.io.nodes.reader import ColumnSelection, NodeTables
from arcvec.io.options import ReadOptions
from arcvec.methods.base import EmbeddingMethod
from arcvec.methods.registry import adapt_to_graph, restore_method
from arcvec.model.model import Model
from arcvec.ranking.attributes.index import get_attribute_index
from arcvec.ranking.pathmix import PathMix
from arcvec.training.checkpoints import Checkpointer
from arcvec.updates.alignment import ProcrustesAligner
from arcvec.updates.attribute_changes import mark_attribute_changes
from arcvec.updates.changes import UpdateRequest, read_changes
from arcvec.updates.policy import UpdateScope, plan_update
from arcvec.updates.projection import project_delta
from arcvec.updates.remap import clear_embeddings, remap_model
from arcvec.utils.progress import log
from arcvec.utils.threads import limit_blas_threads

MIN_SPILL_BYTES = 1 << 24  # the size of one embedding matrix from which a refit moves the embeddings to disk


def update(
    embedding: Embedding,
    new_edges: Any = None,
    *,
    remove_edges: Any = None,
    remove_nodes: Id | Iterable[Id] | os.PathLike[str] | None = None,
    side: Side | None = None,
    node_type: str | None = None,
    nodes: Any = None,
    target_nodes: Any = None,
    node_columns: ColumnSelection = None,
    target_node_columns: ColumnSelection = None,
    repeat: bool = False,
    restore_removed: bool = False,
    clear_empty: bool = False,
    n_jobs: int | None = None,
    device: Device = "cpu",
) -> Embedding:
    """Return a new embedding for the changed graph, in the vector space of `embedding`, which is not modified.

    The amount of training depends on the size of the changes, and is logged. docs/updates.md has the rules.

    Parameters
    ----------
    embedding : Embedding
    new_edges : anything that `read_graph` takes, optional
        It is read as the model's own edges were, and may have no rows.
    remove_edges : the same, optional
        These pairs are not recommended until they are added again. With relations, only those relations are removed.
    remove_nodes : ids, or the `Path` of a file with one on each line, optional
        They are removed with all their edges. Removals follow `new_edges`, and skip unknown ids. It is an error if the
        model has never held any of them.
    side : "source" or "target", optional
        With two id spaces, the side of `remove_nodes`. Without it, an id that is in both is an error.
    node_type : str, optional
        The same, for a model with named node types.
    nodes, target_nodes, node_columns, target_node_columns
        Node tables, as for `read_graph`. A non-empty cell replaces the model's value.
    repeat : bool
        Add `new_edges` even if the same file, or the same events with their times, have been added before.
    restore_removed : bool
        Let node tables and events from before a removal restore erased nodes and removed edges.
    clear_empty : bool
        An empty cell of a node table clears the model's value.
    n_jobs, device
        Where to compute, as for the estimators.

    Examples
    --------
    >>> import arcvec
    >>> embedding = arcvec.ArcVec(16).fit([("ann", "bob"), ("bob", "cy")]).embedding_
    >>> update(embedding, [("dee", "bob")], remove_nodes=["ann"]).ids.tolist()
    ['bob', 'cy', 'dee']
    """
    restore_method(embedding.metadata)  # raises for a model that cannot be updated, before any input is read
    tables = NodeTables(nodes, target_nodes, node_columns, target_node_columns)
    flags = repeat, restore_removed, clear_empty
    request = UpdateRequest(new_edges, remove_edges, remove_nodes, side, ReadOptions(), tables, *flags, node_type)
    return ModelUpdater(*read_changes(embedding.model, request)).run(ComputeConfig(n_jobs, device))


class ModelUpdater:
    """Plans an update on construction, and trains the updated model in `run`.

    It copies the embeddings, so the caller can release the old model before training. Only `_model` refers to the
    copy, so that its memory can be freed during a step that does not read it.
    With `consume`, the old model's embeddings are destroyed as they are copied, so both are never in memory in full.
    """

    def __init__(self, old: Model, delta: GraphDelta, consume: bool = False) -> None:
        self._is_empty, self._full_graph = delta.graph is old.graph, None
        blocked = update_block_list(old.blocked, delta, old.update_log.latest_time)  # before the relations are merged
        if old.method != "arcvec" and len(delta.graph.schema.relations) > 1:
            self._full_graph = delta.graph
            old, delta = replace(old, graph=project_predicted(old.graph)), project_delta(old.graph, delta)
            if not delta.graph.n_edges:
                raise InputError("the update would leave no edge of a predicted relation")
        delta = mark_attribute_changes(old, delta)
        self._plan = plan_update(old, delta)
        if not old.graph.is_two_sided and self._plan.scope < UpdateScope.ALL_EMBEDDINGS:
            # Merging two matrices into a shared one requires that all embeddings are retrained.
            delta = replace(delta, graph=merge_node_types(delta.graph))
        self._delta = delta
        self._old_targets = (
            delta.old_to_new_rows[old.graph.domain.target_rows]
            if self._plan.scope == UpdateScope.SPLIT_SHARED_MATRIX
            else None
        )
        self._is_empty &= delta.graph is old.graph
        self._model = old if self._is_empty else replace(remap_model(old, delta, consume), blocked=blocked)

    def run(self, compute_config: ComputeConfig) -> Embedding:
        if self._is_empty:
            return Embedding(self._model if self._full_graph is None else replace(self._model, graph=self._full_graph))
        if self._plan.scope != UpdateScope.NONE:
            with compute_config.open_backend() as backend:
                self._train(backend)
        model = self._model
        metadata = structs.replace(model.metadata, drift=self._plan.get_remaining_drift())
        graph = model.graph
        if self._full_graph is not None:  # It takes the node types for which the matrices were laid out.
            graph = self._full_graph if graph.is_two_sided else merge_node_types(self._full_graph)
        return Embedding(replace(model, graph=declare_time_order(graph), metadata=metadata))

    @property
    def _method(self) -> EmbeddingMethod[Any]:
        return restore_method(self._model.metadata)

    def _train(self, backend: Backend) -> None:
        graph, scope = self._model.graph, self._plan.scope
        adapt_to_graph(self._method, graph).check_memory(graph, backend)
        log.info("%s", self._plan.format_summary(self._model))
        if self._model.uses_attributes:
            get_attribute_index(graph.nodes, backend)
        if scope == UpdateScope.BECOME_RELATIONAL:
            self._fit_relational(backend)
            return
        if scope == UpdateScope.INCREMENTAL:
            self._model = self._method.train_incremental(self._method.with_basis(self._model), self._delta, backend)
            return
        self._model = replace(self._model, basis=None)
        if scope >= UpdateScope.REFIT_PROXIMITY:
            with self._spill_embeddings():
                self._model = self._method.refit_proximity(self._model, backend)
        self._train_all(backend)

    def _fit_relational(self, backend: Backend) -> None:
        """Replace the fit of a model of one relation, whose vectors have another form, with a relational one."""
        model = self._model = clear_embeddings(self._model)
        fitted = adapt_to_graph(self._method, model.graph).fit(model.graph, backend, Checkpointer())
        metadata = structs.replace(fitted.metadata, input_schema=model.metadata.input_schema, proximity_is_fitted=True)
        self._model = replace(
            model,
            source=fitted.source,
            target=fitted.target,
            metadata=metadata,
            basis=fitted.basis,
            relational=fitted.relational,
        )

    def _train_all(self, backend: Backend) -> None:
        """Train all embeddings, and then rotate them back into the vector space of the old model."""
        method, delta = self._method, self._delta
        self._model = method.with_basis(self._model)
        if method.keeps_vector_space:
            self._model = method.train_all(self._model, delta, self._plan.drift.since_training, backend)
            return
        aligner = ProcrustesAligner(self._model.trained_matrices, np.flatnonzero(~delta.is_new))
        if method.retrains_from_scratch:
            self._model = clear_embeddings(self._model)
        if self._old_targets is None:
            self._model = method.train_all(self._model, delta, self._plan.drift.since_training, backend)
        else:
            self._model = method.train_missing_side(self._model, delta, self._old_targets, backend)
        with limit_blas_threads():
            aligner.align(self._model.trained_matrices)

    @contextmanager
    def _spill_embeddings(self) -> Iterator[None]:
        """Keep large embeddings in an unnamed temporary file, since a PathMix fit can need all of `embed`'s memory."""
        if self._model.source.nbytes < MIN_SPILL_BYTES or not isinstance(self._method.proximity, PathMix):
            yield
            return
        with ExitStack() as stack:
            try:
                file = stack.enter_context(TemporaryFile())
                file.writelines(matrix.data for matrix in self._model.embedding_matrices)
                file.flush()
            except OSError as error:
                problem = f"cannot write the embeddings to a temporary file in {gettempdir()}: {error.strerror}"
                raise ArcvecError(f"{problem}; set TMPDIR to another directory") from error
            self._model = clear_embeddings(self._model)
            yield
            file.seek(0)
            for matrix in self._model.embedding_matrices:
                file.readinto(matrix.data)
