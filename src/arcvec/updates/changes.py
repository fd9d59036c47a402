"""The first step of an update: parsing its additions and removals like the model's own input, into a `GraphDelta`."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from msgspec import structs

from arcvec.errors import InputError, SettingError, format_option
from arcvec.graph.csr import Csr
from arcvec.graph.delta import NO_PAIRS, GraphDelta, apply_additions, find_latest_time
from arcvec.graph.events import EdgeEvents
from arcvec.graph.graph import Graph
from arcvec.graph.ids import as_text
from arcvec.graph.nodes import SIDES, WHOLE_DECIMAL, Nodes, Side, TypeSelector
from arcvec.graph.relations import get_event_relations
from arcvec.graph.removal import apply_removals
from arcvec.graph.roles import assign_roles
from arcvec.graph.schema import NEGATIVE_RELATION, POSITIVE_RELATION, Schema
from arcvec.graph.schema_union import check_id_spaces, unify_schemas
from arcvec.inference.options import check_choice
from arcvec.inference.query import find_known_rows, format_count
from arcvec.io.input_schema import InputSchema
from arcvec.io.nodes.reader import NodeTables, attach_nodes, clear_empty_cells, read_nodes
from arcvec.io.nodes.references import read_id_list
from arcvec.io.options import ReadOptions
from arcvec.io.reader import read_new_edges
from arcvec.model.model import Model
from arcvec.model.update_log import UpdateLog
from arcvec.updates.admission import drop_existing_edges, drop_stale_input, is_retry
from arcvec.utils.progress import log


@dataclass(frozen=True)
class UpdateRequest:
    """The arguments of `update`, which documents them."""

    new_edges: Any = None
    remove_edges: Any = None
    remove_nodes: Any = None
    side: Side | None = None
    options: ReadOptions = field(default_factory=ReadOptions)
    tables: NodeTables = field(default_factory=NodeTables)
    repeat: bool = False
    restore_removed: bool = False
    clear_empty: bool = False
    node_type: str | None = None


def read_changes(model: Model, request: UpdateRequest) -> tuple[Model, GraphDelta]:
    """Return `model` with its update log advanced, and the change of its graph.

    Removals are applied last, so that they also remove matching new edges.
    """
    if request.side is not None:
        check_choice("side", request.side, Side)
    if request.clear_empty and not request.tables:
        raise SettingError(
            f"{format_option('clear_empty')} applies to a node table: pass one as {format_option('nodes')}"
        )
    delta, update_log = _read_additions(model, request)
    graph, options = delta.graph, request.options
    if graph.history is not None:
        update_log = replace(update_log, latest_time=max(find_latest_time(graph), update_log.latest_time))

    if not isinstance(request.remove_edges, Graph):
        options = replace(options, weight=False, time=False, rating=False, rating_threshold=None)
    pairs = _find_known_pairs(graph, _read_edges(model, request.remove_edges, options))
    side = request.side if request.node_type is None else graph.nodes.find_type(request.node_type)
    erased_rows = _find_erased_rows(graph, update_log, request.remove_nodes, side)
    if len(erased_rows):
        update_log = update_log.add_tombstones(graph.nodes, erased_rows, salt=graph.digest)
    version = model.file_version and model.file_version.create_child()
    return replace(model, update_log=update_log, file_version=version), apply_removals(delta, pairs, erased_rows)


def _read_additions(model: Model, request: UpdateRequest) -> tuple[GraphDelta, UpdateLog]:
    """Return the delta of the new edges and node tables, without retries and stale events, and the new update log."""
    original = old = model.graph
    update_log = model.update_log
    new = _read_edges(model, request.new_edges, request.options)
    if new is not None:
        is_file = isinstance(request.new_edges, str | os.PathLike) or bool((new.input_schema or {}).get("is_file"))
        digest = new.digest
        update_log = update_log.add_digest(digest)
        old, new = _apply_role_options(model.graph.schema, *unify_schemas(old, new), request.options)
        model = replace(model, graph=old)
        if new.n_edges and not request.repeat and is_retry(model, new, digest, is_file):
            log.warning("skipped the edges that were already added; %s adds them again", format_option("repeat", True))
            new = drop_existing_edges(model, new) if request.restore_removed else None
    table_nodes = None
    if request.tables:
        input_schema = InputSchema.from_dict(model.metadata.input_schema)
        table_nodes, schema, column_roles = read_nodes(
            request.tables, old, request.options, input_schema, is_update=True
        )
        new = _attach_node_tables(new, table_nodes, schema)
    if new is not None and not request.restore_removed:
        new = drop_stale_input(model, new)
    delta = apply_additions(original if new is None else old, new)
    if request.clear_empty and new is not None and table_nodes is not None:
        clear_empty_cells(delta.graph.nodes, table_nodes, column_roles)
    is_added = np.ones(delta.graph.n_nodes, bool)
    is_added[delta.old_to_new_rows] = False
    return delta, update_log.remove_tombstones(delta.graph.nodes, np.flatnonzero(is_added))


def _apply_role_options(schema: Schema, old: Graph, new: Graph, options: ReadOptions) -> tuple[Graph, Graph]:
    """Apply `options.predict` and `options.negative` to the relations that the model's `schema` lacks."""
    if options.predict is None and options.negative is None:
        return old, new
    assigned = assign_roles(old.schema, options.predict, options.negative)
    for relation, requested in zip(schema.relations, assigned.relations, strict=False):
        if relation.role != requested.role:
            raise SettingError(
                f"an update cannot change the role of the relation {relation.name!r} from {relation.role} to "
                f"{requested.role}: fit a new model"
            )
    return old.with_schema(assigned), new


def get_model_options(graph: Graph, options: ReadOptions) -> ReadOptions:
    """Return `options` with the defaults of the model's `graph`: no relations, ratings or types unless it has them."""
    is_rated = graph.schema.rating_threshold is not None or {POSITIVE_RELATION, NEGATIVE_RELATION} & {*graph.relations}
    defaults: dict[str, Any] = {
        "bipartite": graph.nodes.has_separate_ids,
        "relation": None if graph.schema.has_named_relations else False,
        "rating": None if is_rated else False,
        "source_type": None if graph.nodes.has_named_types else False,
    }
    unset = {name: value for name, value in defaults.items() if getattr(options, name) is None}
    return replace(options, **unset, predict=None, negative=None, model_schema=graph.schema)


def _read_edges(model: Model, edges: Any, options: ReadOptions) -> Graph | None:
    """Read `edges`, if any, with the model's input schema, id spaces and id types."""
    if edges is None:
        return None
    graph = model.graph
    if not isinstance(edges, Graph):
        options = get_model_options(graph, options)
    are_integers = [not graph.nodes.get_id_map(side).is_text for side in SIDES]
    roles = {"weight": graph.weighted, "time": graph.history is not None}
    required_roles = [role for role, is_present in roles.items() if is_present]
    return read_new_edges(
        edges, options, model.metadata.input_schema, (are_integers[0], are_integers[1]), required_roles
    )


def _attach_node_tables(new: Graph | None, table_nodes: Nodes, schema: Schema) -> Graph | None:
    """Return the new edges with the tables' nodes, whose dates are in `schema.date_unit`. Empty tables add nothing."""
    if not len(table_nodes):
        return new
    if new is None:
        return Graph(table_nodes, Csr.create_empty(len(table_nodes)), schema=schema)
    return attach_nodes(new, table_nodes, structs.replace(new.schema, date_unit=schema.date_unit), infer_times=False)


def _find_known_pairs(graph: Graph, requested: Graph | None) -> EdgeEvents:
    """Return the edges of `requested` as rows of `graph`, and with their relations if both graphs name some.

    An undirected edge gets both directions. One with an unknown id or relation is skipped with a warning.
    """
    if requested is None:
        return NO_PAIRS
    if requested.nodes.has_named_types:
        check_id_spaces(graph, requested)
    events = requested.to_events()
    relations = None
    if graph.schema.has_named_relations and not requested.schema.has_generated_names:
        indices = {name: index for index, name in enumerate(graph.relations)}
        relations = np.array([indices.get(name, -1) for name in requested.relations], np.int16)
        relations = relations[get_event_relations(requested)]
    sources, targets = (
        _find_endpoint_rows(graph, requested, rows, side, relations)
        for rows, side in zip(events[:2], SIDES, strict=True)
    )
    is_known = (sources >= 0) & (targets >= 0) & (relations is None or relations >= 0)
    if not is_known.all():
        cause = "id" if relations is None else "id or relation"
        skipped = format_count((~is_known).sum(), "pair")
        log.warning("%s: skipped %s with an unknown %s", format_option("remove_edges"), skipped, cause)
    pairs = EdgeEvents(sources, targets, relations=relations).take(is_known)
    is_undirected = np.array([not relation.is_directed for relation in graph.schema.relations])
    is_mirrored = (
        np.full(is_known.sum(), is_undirected.all()) if pairs.relations is None else is_undirected[pairs.relations]
    )
    return EdgeEvents.concatenate([pairs, pairs.take(is_mirrored).reverse_edges()])


def _find_endpoint_rows(
    graph: Graph, requested: Graph, rows: np.ndarray, side: Side, relations: np.ndarray | None
) -> np.ndarray:
    """Return the row in `graph`, or -1, for `rows` of `requested`, which are the `side` of edges with `relations`."""
    selectors: list[TypeSelector | None] = [side]
    groups = np.zeros(len(rows), np.int16)
    if requested.nodes.has_named_types:
        selectors = [graph.nodes.find_type(name) if name in graph.node_types else None for name in requested.node_types]
        groups = requested.nodes.types[rows]
    elif graph.nodes.has_named_types and relations is not None:
        type_sets = ({pair[SIDES.index(side)] for pair in item.endpoint_types} for item in graph.schema.relations)
        selectors, groups = [*(tuple(sorted(types)) for types in type_sets), None], relations
    ids, graph_rows = requested.nodes.get_ids(rows, side), np.full(len(rows), -1, np.int32)
    for group in np.unique(groups):
        if (selector := selectors[group]) is None:
            continue
        try:
            graph_rows[groups == group] = graph.nodes.find_rows(ids[groups == group], selector)
        except InputError as error:
            problem = str(error).rpartition(": pass")[0]
            advice = "add the columns source_type and target_type"
            raise InputError(f"{format_option('remove_edges')}: {problem}: {advice}") from error
    return graph_rows


def _find_erased_rows(graph: Graph, update_log: UpdateLog, ids: Any, side: TypeSelector | None) -> np.ndarray:
    """Return the sorted rows of the ids to erase. A list of ids that the model has never held is an error."""
    if ids is None:
        return np.empty(0, np.int32)
    if isinstance(ids, os.PathLike):
        ids = read_id_list(ids)
        is_known = graph.nodes.find_rows(ids, side) >= 0
        # pandas may have written 7 as 7.0.
        ids = [*ids[is_known], *(WHOLE_DECIMAL.sub(r"\1", str(node)) for node in ids[~is_known])]
    ids = graph.nodes.as_id_sequence(ids)
    if len(ids) and (graph.nodes.find_rows(ids, side) < 0).all() and not _has_tombstone(graph, update_log, ids, side):
        example = as_text(graph.ids[np.append(graph.nodes.get_side_rows(side or "source"), 0)[0]])
        raise InputError(
            f"{format_option('remove_nodes')}: the model has never held any of these ids, so nothing was changed: "
            f"got {as_text(ids[0])!r}, expected ids such as {example!r}"
        )
    return find_known_rows(graph, ids, side, "remove_nodes", name_matching="never")


def _has_tombstone(graph: Graph, update_log: UpdateLog, ids: Any, side: TypeSelector | None) -> bool:
    """Return whether an earlier update erased any of `ids`."""
    texts = np.array([as_text(node) for node in ids], object)
    nodes = Nodes.from_id_spaces([texts] * len(graph.nodes.get_id_spaces()), graph.nodes.layout)
    nodes = nodes if graph.nodes.has_separate_ids else Nodes(texts)
    rows = nodes.get_side_rows(side) if side else np.arange(len(nodes))
    return not np.isnan(update_log.get_erasure_times(nodes, rows)).all()
