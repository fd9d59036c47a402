"""The text of `Explanation.summary`: the graph's evidence for a link, addressed to the link's source."""

import numpy as np

from arcvec.graph.graph import Graph
from arcvec.graph.relations import list_pair_relations
from arcvec.proximity.paths import PathGroup, format_path, format_typed_label

MAX_NAMED_NODES = 2  # Nodes named per sentence. One more is named if that completes the list.
MAX_DESCRIBED_GROUPS = 3


def format_direct_reasons(graph: Graph, source: int, target: int) -> list[str]:
    """Return a sentence for each direction in which the rows `source` and `target` are linked, naming the relations.

    All sentences of this module call the source "you" and the target "it".
    """
    schema = graph.schema
    forward, backward = list_pair_relations(graph, source, target), list_pair_relations(graph, target, source)
    if len(schema.relations) == 1:
        sentence = "you have it already" if graph.is_two_sided else "you link to it already"
        return [sentence] * bool(forward) + ["it links to you"] * bool(backward)
    reasons = []
    for relations, subject in (forward, "your link to it"), (backward, "its link to you"):
        if relations:
            names = _join_labels([repr(schema.relations[index].name) for index in relations])
            reasons.append(f"{subject} has the relation{'s' * (len(relations) > 1)} {names}")
    return reasons


def format_path_reasons(graph: Graph, groups: list[PathGroup]) -> list[str]:
    """Return a sentence for each of the strongest `groups` of a relational model's indirect paths.

    Paths with a negative relation may be evidence against the link, so they get one separate sentence.
    """
    negative_names = {graph.relations[index] for index in graph.schema.find_relations("negative")}
    positive_groups, negative_groups = list[PathGroup](), list[PathGroup]()
    for group in groups:
        if group.strongest.word not in ("O", "I", "M"):
            is_positive = negative_names.isdisjoint(group.strongest.relations)
            (positive_groups if is_positive else negative_groups).append(group)
    reasons = [_format_paths(graph, [group], "") for group in positive_groups[:MAX_DESCRIBED_GROUPS]]
    if negative_groups:
        reasons.append(_format_paths(graph, negative_groups, " with a negative relation, which may count against it"))
    return reasons


def _format_paths(graph: Graph, groups: list[PathGroup], description: str) -> str:
    """Return a sentence with the number of paths in `groups`, their `description`, and the first group's strongest."""
    path, count = groups[0].strongest, sum(group.n_paths for group in groups)
    labels = [_format_node(graph, row) for row in path.rows[1:-1]]
    example = format_path(["you", *labels, "it"], path.word, path.relations)
    return f"1 path{description}: {example}" if count == 1 else f"{count:,} paths{description}, such as {example}"


def format_neighbor_reasons(graph: Graph, source: int, target: int) -> list[str]:
    """Return one sentence per kind of neighbor between the rows `source` and `target`. `graph` has one relation."""
    source_out, source_in = graph.outgoing.get_row(source), graph.incoming.get_row(source)
    target_out, target_in = graph.outgoing.get_row(target), graph.incoming.get_row(target)
    is_two_sided = graph.is_two_sided
    reasons = []
    if count := len(rows := _find_common_rows(graph, source_out, target_in)):
        verb = _conjugate_verb("link", count)
        reasons.append(
            f"{count:,} of the {len(source_out):,} that you link to {verb} to it: {_format_node_list(graph, rows)}"
        )
    if count := len(rows := _find_common_rows(graph, source_out, target_out)):
        reasons.append(f"you and it both link to {count:,} of the same: {_format_node_list(graph, rows)}")
    if count := len(rows := _find_common_rows(graph, source_in, target_in)):
        reasons.append(
            f"{count:,} {_conjugate_verb('link', count)} to both you and it: {_format_node_list(graph, rows)}"
        )
    rows = _find_overlapping_sources(graph, source_out[source_out != target], target_in[target_in != source])
    if count := len(rows):
        if not is_two_sided:
            predicate = (
                f"that {_conjugate_verb('share', count)} targets with you {_conjugate_verb('link', count)} to it"
            )
        else:
            predicate = (
                "user who shares items with you has it" if count == 1 else "users who share items with you have it"
            )
        reasons.append(f"{count:,} {predicate}: {_format_node_list(graph, rows)}")
    return reasons


def _find_common_rows(graph: Graph, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the rows in both `left` and `right` by descending in-degree, since popular nodes are best known."""
    rows = np.intersect1d(left, right, assume_unique=True)
    return rows[np.argsort(graph.incoming.offsets[rows] - graph.incoming.offsets[rows + 1], kind="stable")]


def _find_overlapping_sources(graph: Graph, targets: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Return the `sources` that link to any of `targets`, by descending number of such links."""
    links = graph.outgoing.take(sources)
    overlap_counts = links.filter_entries(np.isin(links.columns, targets)).get_row_lengths()
    return sources[np.argsort(-overlap_counts, kind="stable")[: np.count_nonzero(overlap_counts)]]


def _conjugate_verb(verb: str, count: int) -> str:
    return f"{verb}s" if count == 1 else verb


def _format_node_list(graph: Graph, rows: np.ndarray) -> str:
    """Return the names, or else the ids, of `rows` as a phrase such as "ann, bob and 3 more"."""
    named_rows = rows if len(rows) <= MAX_NAMED_NODES + 1 else rows[:MAX_NAMED_NODES]
    labels = [_format_node(graph, row) for row in named_rows]
    if len(named_rows) < len(rows):
        labels.append(f"{len(rows) - len(named_rows):,} more")
    return _join_labels(labels)


def _format_node(graph: Graph, row: int) -> str:
    return " ".join(graph.nodes.get_name(row).split()) or format_typed_label(graph.nodes, row)


def _join_labels(labels: list[str]) -> str:
    return labels[0] if len(labels) == 1 else f"{', '.join(labels[:-1])} and {labels[-1]}"
