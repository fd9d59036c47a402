"""The policy that chooses how much of a model an update retrains, from the fraction of the graph that has changed."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from arcvec.errors import SettingError
from arcvec.graph.delta import GraphDelta
from arcvec.graph.graph import Graph
from arcvec.graph.timeline import has_one_time_per_source
from arcvec.model.model import Drift, Metadata, Model
from arcvec.proximity.katz import Katz
from arcvec.updates.attribute_changes import has_new_attribute_columns

MAX_BETA_RATIO = 1.25  # Katz is refitted if its fitted β and the β for the new graph differ by a larger factor
# With at least LARGE_EDGE_COUNT edges, an update is incremental only if at most this fraction of the sources changed.
MAX_CHANGED_SOURCE_FRACTION, LARGE_EDGE_COUNT = 0.5, 1_000_000


class DriftThresholds(NamedTuple):
    """The changed fractions of the graph at which all embeddings are retrained, and the proximity is refitted."""

    retrain: float
    refit: float


DEFAULT_THRESHOLDS = DriftThresholds(0.1, 0.2)
RECENCY_THRESHOLDS = DriftThresholds(0.005, 0.1)  # lists that depend on recency all become stale at once
# A fit on fewer than MIN_HELD_OUT_EDGES held-out edges becomes stale quickly. It is repeated with every full training,
# which costs more than the fit.
SMALL_SAMPLE_THRESHOLDS, MIN_HELD_OUT_EDGES = DriftThresholds(0.005, 0.005), 10_000
# Recency is less informative if each source creates all its edges at one time, as a paper does.
SINGLE_TIMESTAMP_THRESHOLDS = DriftThresholds(0.03, 0.2)


class UpdateScope(IntEnum):
    """What an update trains, in ascending order of work."""

    NONE = 0
    INCREMENTAL = 1
    ALL_EMBEDDINGS = 2
    REFIT_PROXIMITY = 3
    SPLIT_SHARED_MATRIX = 4  # the graph is no longer two-sided: refit the proximity and train the missing vectors
    BECOME_RELATIONAL = 5  # a default model of one relation has gained another: fit everything again


class UpdatePlan(NamedTuple):
    """The scope that `plan_update` chose, and the drift on which it is based."""

    scope: UpdateScope
    drift: Drift  # including this update's changes, before its training resets anything

    def get_remaining_drift(self) -> Drift:
        """Return the drift to save after the update, with 0 for whatever it has retrained or refitted."""
        if self.scope >= UpdateScope.REFIT_PROXIMITY:
            return Drift()
        return Drift(0.0, self.drift.since_fit) if self.scope == UpdateScope.ALL_EMBEDDINGS else self.drift

    def format_summary(self, model: Model) -> str:
        """Return the log message that says what the update trains, and why."""
        changed = f"{self.drift.since_training:.1%} of the graph has changed since all vectors were trained"
        if self.scope == UpdateScope.INCREMENTAL:
            threshold = select_drift_thresholds(model.metadata, model.graph).retrain
            return f"{changed}: training near the changes, and all again at {threshold:.1%}"
        if self.scope == UpdateScope.ALL_EMBEDDINGS:
            return f"{changed}: training them further"
        if self.scope == UpdateScope.BECOME_RELATIONAL:
            return "the graph now has several relations: fitting the model again, in a new vector space"
        cause = (
            "is no longer two-sided"
            if self.scope == UpdateScope.SPLIT_SHARED_MATRIX
            else "has outgrown the proximity's fit"
        )
        refitted = "the proximity and the ranker" if model.method == "arcvec" else "the proximity"
        return f"the graph {cause}: fitting {refitted} again, and training the vectors further"


def plan_update(old: Model, delta: GraphDelta) -> UpdatePlan:
    """Choose the smallest scope that the changes in `delta` and the accumulated drift of `old` permit."""
    metadata, graph = old.metadata, delta.graph
    fraction = min(
        compute_changed_fraction(delta, is_time_aware(metadata)) + len(delta.attribute_changed_rows) / graph.n_nodes,
        1.0,
    )
    has_new_columns = has_new_attribute_columns(old, delta)
    if old.method == "arcvec" and old.relational is None and graph.schema.is_heterogeneous:
        return UpdatePlan(UpdateScope.BECOME_RELATIONAL, metadata.drift)
    if old.relational is not None and len(graph.schema.relations) > len(old.graph.schema.relations):
        return UpdatePlan(UpdateScope.REFIT_PROXIMITY, Drift(metadata.drift.since_training + fraction))
    if not fraction and not delta.is_new.any() and not has_new_columns:
        return UpdatePlan(UpdateScope.NONE, metadata.drift)
    if old.has_shared_matrix and not graph.is_two_sided:
        return UpdatePlan(UpdateScope.SPLIT_SHARED_MATRIX, metadata.drift)
    drift = Drift(metadata.drift.since_training + fraction, metadata.drift.since_fit + fraction)
    thresholds = select_drift_thresholds(metadata, graph)
    is_fitted = metadata.proximity_is_fitted or metadata.proximity.pathmix is not None
    if has_new_columns or (is_fitted and drift.since_fit >= thresholds.refit) or _is_beta_stale(metadata, graph):
        return UpdatePlan(UpdateScope.REFIT_PROXIMITY, drift)
    if drift.since_training >= thresholds.retrain or _is_full_training_faster(old, delta):
        return UpdatePlan(UpdateScope.ALL_EMBEDDINGS, drift)
    return UpdatePlan(UpdateScope.INCREMENTAL, drift)


def is_time_aware(metadata: Metadata) -> bool:
    return metadata.proximity.pathmix is not None and metadata.proximity.pathmix.uses_time


def select_drift_thresholds(metadata: Metadata, graph: Graph) -> DriftThresholds:
    if not is_time_aware(metadata):
        return DEFAULT_THRESHOLDS
    if has_one_time_per_source(graph):
        return SINGLE_TIMESTAMP_THRESHOLDS
    assert metadata.proximity.pathmix is not None
    return (
        SMALL_SAMPLE_THRESHOLDS
        if metadata.proximity.pathmix.held_out_edges < MIN_HELD_OUT_EDGES
        else RECENCY_THRESHOLDS
    )


def compute_changed_fraction(delta: GraphDelta, with_repeats: bool) -> float:
    """Return the fraction of the edges that changed or, with `with_repeats`, that of the events if it is larger."""
    graph, n_changed = delta.graph, len(delta.changed_edges.sources)
    fraction = n_changed / graph.n_edges
    if with_repeats and graph.history is not None:
        fraction = max(fraction, (n_changed + len(delta.repeated_edges.sources)) / len(graph.history.times))
    return min(fraction, 1.0)


def _is_full_training_faster(old: Model, delta: GraphDelta) -> bool:
    """Return whether so many sources of a large graph changed that an incremental update would be slower.

    An incremental update builds lists twice and trains on them for longer. On a small graph that cost is negligible.
    """
    if old.method == "hope" or delta.graph.n_edges < LARGE_EDGE_COUNT:
        return False
    out_changes, _ = delta.count_changes()
    return bool(
        np.count_nonzero(out_changes)
        > MAX_CHANGED_SOURCE_FRACTION * np.count_nonzero(delta.graph.outgoing.get_row_lengths())
    )


def _is_beta_stale(metadata: Metadata, graph: Graph) -> bool:
    """Return whether Katz's β must be refitted. A β that the user chose is kept as long as its series converges."""
    proximity = metadata.proximity.to_proximity()
    if not isinstance(proximity, Katz):
        return False
    if metadata.proximity_is_fitted:
        betas = [beta for beta in (proximity.beta, Katz().fit(graph).beta) if beta]
        return max(betas) > MAX_BETA_RATIO * min(betas)
    try:
        proximity.series(graph)
    except SettingError:
        return True
    return False
