"""Reading of a test file, and selection of the rows in it on which a model can be evaluated."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from arcvec.errors import InputError, format_option
from arcvec.evaluation.predicted import is_training_edge
from arcvec.evaluation.splits import Split
from arcvec.graph.graph import Graph
from arcvec.graph.ids import as_text
from arcvec.graph.nodes import SIDES, Side
from arcvec.graph.relations import find_default_relation, get_event_relations
from arcvec.inference.relation_queries import find_typed_rows
from arcvec.io.content import prefix_errors
from arcvec.io.nodes.references import read_id_pairs, read_pairs
from arcvec.io.options import ReadOptions
from arcvec.io.reader import read_new_edges
from arcvec.model.model import Model
from arcvec.updates.changes import get_model_options
from arcvec.utils.files import PathLike
from arcvec.utils.progress import log


class HeldOutRows(NamedTuple):
    """The rows of a test file, in terms of a model's graph."""

    pairs: np.ndarray  # Of shape (m, 2), with -1 for an unknown id.
    relations: np.ndarray | None = None  # Query relations, with -1 for an unknown one. None if the graph has none.
    first_unknown: str | None = None  # An unknown id or relation, if there is one.
    dropped_count: int = 0  # Duplicates and self-loops that the reader has already dropped.


def _read_pair_rows(graph: Graph, path: PathLike, options: ReadOptions) -> HeldOutRows:
    ids = read_id_pairs(path, options)
    with prefix_errors(path):
        pairs = np.column_stack([graph.nodes.find_by_id_or_name(*column) for column in zip(ids, SIDES, strict=True)])
    return HeldOutRows(pairs, None, _find_first_unknown(pairs, ids))


def _find_first_unknown(indices: np.ndarray, columns: tuple[np.ndarray, ...]) -> str | None:
    """Return the value in `columns` of the first -1 in `indices`, which has one column for each of them."""
    return next((as_text(columns[column][row]) for row, column in np.argwhere(indices < 0)), None)


def _read_triple_rows(model: Model, path: PathLike, options: ReadOptions, are_edges: bool = True) -> HeldOutRows:
    """Read `path` with the model's columns and rating threshold. A row without a relation has any predicted one."""
    graph, input_schema = model.graph, model.metadata.input_schema
    options = get_model_options(graph, replace(options, weight=False, time=False, undirected=False))
    has_source_text, has_target_text = (graph.nodes.get_id_map(side).is_text for side in SIDES)
    input_schema = input_schema and input_schema | {"undirected": False}
    if (test := read_new_edges(path, options, input_schema, (not has_source_text, not has_target_text))) is None:
        return HeldOutRows(np.empty((0, 2), np.int32), np.empty(0, np.int16))
    threshold = test.schema.rating_threshold
    if threshold is not None and graph.schema.rating_threshold is None and options.rating_threshold is None:
        log.warning("test ratings below %g are negative; %s changes that", threshold, format_option("rating_threshold"))
    indices = {name: index for index, name in enumerate(graph.relations)}
    is_named_by_types = are_edges and test.nodes.has_named_types and graph.schema.has_generated_names
    default = find_default_relation(graph.schema) if test.schema.has_generated_names and not is_named_by_types else -1
    events, codes = test.to_events(), get_event_relations(test)
    relations = np.array([indices.get(name, default) for name in test.relations], np.int16)[codes]
    with prefix_errors(path):
        endpoints = (
            _find_rows(graph, test, rows, side, relations) for rows, side in zip(events[:2], SIDES, strict=True)
        )
        pairs = np.column_stack(list(endpoints))
    columns = test.ids[events.sources], test.ids[events.targets], np.array(test.relations, object)[codes]
    first_unknown = _find_first_unknown(np.column_stack([pairs, relations]), columns)
    return HeldOutRows(pairs, relations, first_unknown, test.dropped_counts.self_loops + test.dropped_counts.duplicates)


def _find_rows(graph: Graph, test: Graph, test_rows: np.ndarray, side: Side, relations: np.ndarray) -> np.ndarray:
    """Return the row in `graph` of each of `test_rows`, or -1. Without a node type, `relations` determine it."""
    rows, is_matchable, types = np.zeros(len(test_rows), np.int32), relations >= 0, None
    if test.nodes.has_named_types:
        is_known_type = np.isin(test.node_types, graph.node_types)[test.nodes.types[test_rows]]
        rows[~is_known_type] = -1
        is_matchable &= is_known_type
        types = test.nodes.get_type_names(test_rows[is_matchable])
    ids = test.nodes.get_ids(test_rows[is_matchable], side)
    rows[is_matchable] = find_typed_rows(
        graph, ids, side, relations[is_matchable], types, graph.nodes.find_by_id_or_name
    )
    return rows


def read_split_file(
    model: Model, path: PathLike, options: ReadOptions, are_edges: bool = True
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the (m, 2) rows in `path`, and their relations if the model has any. All must be known.

    Without `are_edges`, the rows are negative samples, which may join any two node types.
    """
    if not model.graph.schema.has_named_relations:
        return np.column_stack(read_pairs(path, model.graph.nodes, options)), None
    rows = _read_triple_rows(model, path, options, are_edges)
    if rows.first_unknown is not None:
        raise InputError(f"{path}: the model has no node or relation {rows.first_unknown!r}")
    return rows.pairs, rows.relations


def read_test_file(model: Model, path: PathLike, options: ReadOptions, seed: int = 0) -> tuple[Split, dict[str, int]]:
    """Return the split of the distinct new edges in `path` between the model's nodes, and counts of the file's rows.

    Each row is in exactly one count. A later log has new users and repeat purchases: the model cannot rank the
    former and has seen the latter, so neither counts as a hit or as a miss.
    """
    graph = model.graph
    has_relations = graph.schema.has_named_relations
    rows = _read_triple_rows(model, path, options) if has_relations else _read_pair_rows(graph, path, options)
    with prefix_errors(path):
        test, counts = _select_test_rows(graph, rows)
    return Split.of(graph, test[:, :2], seed=seed, relations=test[:, 2] if has_relations else None), counts


def _select_test_rows(graph: Graph, rows: HeldOutRows) -> tuple[np.ndarray, dict[str, int]]:
    """Return the testable pairs, with a third column if `rows` have relations, and the counts of `read_test_file`."""
    table = rows.pairs if rows.relations is None else np.column_stack([rows.pairs, rows.relations])
    known = table[(table >= 0).all(axis=1)]
    new = known[~is_training_edge(graph, known[:, :2], None if rows.relations is None else known[:, 2])]
    test_pairs = np.unique(new[new[:, 0] != new[:, 1]], axis=0)
    unknown_count, training_count = len(table) - len(known), len(known) - len(new)
    duplicate_count, row_count = len(new) - len(test_pairs) + rows.dropped_count, len(table) + rows.dropped_count

    reasons = []
    if unknown_count:
        noun = "id" if rows.relations is None else "id or relation"
        reasons.append(f"{unknown_count:,} with an unknown {noun}, such as {rows.first_unknown!r}")
    if training_count:
        reasons.append(f"{training_count:,} in the training graph")
    if duplicate_count:
        reasons.append(f"{duplicate_count:,} duplicates or self-loops")
    if not len(test_pairs):
        raise InputError(f"no row is a new edge between known nodes: {'; '.join(reasons) or 'there are no rows'}")
    if reasons:
        log.warning(
            "the metrics cover %d of the %d test rows; skipped %s", len(test_pairs), row_count, "; ".join(reasons)
        )
    return test_pairs, {
        "tested_pairs": len(test_pairs),
        "skipped_unknown": unknown_count,
        "skipped_training": training_count,
        "skipped_duplicate": duplicate_count,
    }
