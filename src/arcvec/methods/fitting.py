"""Running a method on a graph, for the estimators and the command line: validation, checkpoints, fitting and saving."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import msgspec

from arcvec.backends import ComputeConfig
from arcvec.embedding import Embedding
from arcvec.errors import InputError, SettingError, format_option
from arcvec.graph.graph import Graph
from arcvec.graph.relations import project_predicted
from arcvec.graph.timeline import declare_time_order
from arcvec.methods.base import EmbeddingMethod
from arcvec.methods.registry import adapt_to_graph
from arcvec.model.model import Model
from arcvec.model.proximities import SavedProximity
from arcvec.model.update_log import UpdateLog
from arcvec.training.checkpoints import DEFAULT_INTERVAL_SECONDS, Checkpointer
from arcvec.utils.files import PathLike, check_writable
from arcvec.utils.scratch import create_temporary_directory


def embed_graph(
    method: EmbeddingMethod[Any],
    graph: Graph,
    compute_config: ComputeConfig,
    *,
    output_path: PathLike | None = None,
    checkpoint: PathLike | None = None,
    resume: bool = False,
    checkpoint_every: float = DEFAULT_INTERVAL_SECONDS,
) -> Embedding:
    """Fit `method` to `graph`, save the model if `output_path` is specified, and return the embedding.

    The checkpoint is deleted only after the fit and the save have succeeded.
    """
    if not graph.n_edges:
        raise InputError("the graph has no edges; fitting needs at least one")
    if resume and checkpoint is None:
        raise SettingError(f"{format_option('resume')} needs a checkpoint file")
    method = adapt_to_graph(method, graph)
    # Only the default method models relations. The others fit the predicted ones, merged.
    training_graph = graph if method.settings.method == "arcvec" else project_predicted(graph)
    if not training_graph.n_edges:
        raise InputError("the predicted relations have no edges; fitting needs at least one")
    with ExitStack() as stack:
        backend = stack.enter_context(compute_config.open_backend())
        method.check_memory(training_graph, backend)
        if checkpoint is not None:
            check_writable(checkpoint)
        elif compute_config.cluster is not None:  # Checkpoint anyway, so that a lost worker does not restart the run.
            checkpoint = stack.enter_context(create_temporary_directory()) / "checkpoint"
        saved_proximity = msgspec.to_builtins(SavedProximity.from_proximity(method.proximity))
        run_settings = {"method": method.settings.method, "proximity": saved_proximity, **method.settings.as_dict()}
        checkpoints = Checkpointer(checkpoint, graph, run_settings, resume, checkpoint_every)
        embedding = Embedding(_add_update_metadata(method.fit(training_graph, backend, checkpoints), method, graph))
        if output_path is not None:
            embedding.save(output_path)
        checkpoints.discard()
    return embedding


def _add_update_metadata(model: Model, method: EmbeddingMethod[Any], graph: Graph) -> Model:
    """Return `model` with what updates need: the input schema, whether the proximity was fitted, and the digest."""
    is_fitted = model.metadata.proximity != SavedProximity.from_proximity(method.proximity)
    is_fitted |= model.relational is not None
    metadata = msgspec.structs.replace(model.metadata, input_schema=graph.input_schema, proximity_is_fitted=is_fitted)
    return replace(
        model, graph=declare_time_order(graph), metadata=metadata, update_log=UpdateLog().add_digest(graph.digest)
    )
