"""The part of `info` that describes a graph's relations and node types, and a model's learned metapaths."""

import sys
from typing import Any

import numpy as np

from arcvec.cli.console import print_aligned, print_output
from arcvec.graph.graph import Graph
from arcvec.graph.relations import count_edges_by_relation
from arcvec.graph.schema import Schema
from arcvec.inference.explanation_paths import convert_steps
from arcvec.proximity.paths import format_path
from arcvec.ranking.relational.parameters import Metapath, RelationalFit

MAX_TERMINAL_RELATIONS, MAX_TERMINAL_METAPATHS = 12, 3
MIN_PRINTED_FRACTION = 0.005  # A smaller one would be rounded to 0%.


def summarize_relations(graph: Graph) -> dict[str, Any]:
    """Return the summary fields for the node types, relations and ratings that the input of `graph` had."""
    schema, summary = graph.schema, dict[str, Any]()
    if graph.nodes.has_named_types:
        counts = np.bincount(graph.nodes.types, minlength=len(schema.node_types))
        summary["node_types"] = dict(zip(schema.node_types, counts.tolist(), strict=True))
    if schema.has_named_relations:
        summary["relations"] = dict(zip(graph.relations, count_edges_by_relation(graph).tolist(), strict=True))
        summary["relation_roles"] = {relation.name: relation.role for relation in schema.relations}
    if schema.rating_threshold is not None:
        summary["rating_threshold"] = schema.rating_threshold
    return summary


def summarize_metapaths(schema: Schema, fit: RelationalFit) -> dict[str, list[dict[str, Any]]]:
    """Return the strongest metapaths by relation name. A relation without held-out edges has none."""
    pairs = zip(schema.relations, fit.metapaths, strict=True)
    return {relation.name: _merge_metapaths(schema, metapaths) for relation, metapaths in pairs}


def _merge_metapaths(schema: Schema, metapaths: tuple[Metapath, ...]) -> list[dict[str, Any]]:
    """Convert `metapaths` to JSON values, summing those that differ only in the direction of undirected steps."""
    fractions: dict[tuple[str, tuple[str | None, ...]], float] = {}
    for metapath in metapaths:
        key = convert_steps(schema, metapath.steps)
        fractions[key] = fractions.get(key, 0) + metapath.fraction
    ranked = sorted(fractions.items(), key=lambda item: -item[1])
    return [{"word": word, "relations": relations, "share": share} for (word, relations), share in ranked]


def print_relation_table(
    edge_counts: dict[str, int], roles: dict[str, str], metapaths: dict[str, list[dict[str, Any]]]
) -> None:
    """Print the relations by descending edge count. A terminal gets only the first relations and metapaths."""
    is_terminal = sys.stdout.isatty()
    names = sorted(edge_counts, key=lambda name: -edge_counts[name])[: MAX_TERMINAL_RELATIONS if is_terminal else None]
    rows = [("relation", "role", "edges", "strongest metapaths from u to v" if any(metapaths.values()) else "")]
    for name in names:
        lines = [_format_metapath(item) for item in metapaths.get(name, []) if item["share"] >= MIN_PRINTED_FRACTION]
        first_line, *other_lines = lines[: MAX_TERMINAL_METAPATHS if is_terminal else None] or [""]
        rows += [(name, roles[name], f"{edge_counts[name]:,}", first_line)]
        rows += [("", "", "", line) for line in other_lines]
    print_output("")
    print_aligned(rows, wrap_index=3)
    if len(names) < len(edge_counts):
        print_output(f"and {len(edge_counts) - len(names):,} more; --json lists all relations")


def _format_metapath(metapath: dict[str, Any]) -> str:
    labels = ["u", *["·"] * (len(metapath["word"]) - 1), "v"]
    return f"{metapath['share']:4.0%} {format_path(labels, metapath['word'], metapath['relations'])}"
