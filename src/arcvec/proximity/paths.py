"""Enumeration of the paths of up to three steps between two nodes, which `explain` reports."""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from arcvec.graph.graph import Graph
from arcvec.graph.nodes import Nodes

ATTRIBUTE_STEP_TYPE = "S"
ARROWS = {"O": "→", "I": "←", "M": "↔", ATTRIBUTE_STEP_TYPE: "≈"}
NAMED_ARROWS = {"O": "-{}→", "I": "←{}-", "M": "←{}→"}


def format_path(labels: Sequence[str], word: str, relations: Sequence[str | None] = ()) -> str:
    """Join the node `labels` with an arrow for each step of `word`, which shows the step's relation if it has one."""
    steps = zip(word, relations or [None] * len(word), labels[1:], strict=True)
    return labels[0] + "".join(
        f" {ARROWS[step_type] if name is None else NAMED_ARROWS[step_type].format(name)} {label}"
        for step_type, name, label in steps
    )


def format_typed_label(nodes: Nodes, row: int) -> str:
    """Return `nodes.format_label(row)`, after its named node type if the id is an integer or is in several types."""
    label, node = nodes.format_label(row), nodes.ids.item(row)
    if not nodes.has_named_types or nodes.get_name(row):
        return label
    is_unique_text = (
        isinstance(node, str) and sum(nodes.find_rows([node], (index,))[0] >= 0 for index in nodes.get_id_spaces()) == 1
    )
    return label if is_unique_text else f"{nodes.layout.names[nodes.types[row]]} {label}"


class _PathFields(NamedTuple):
    """The tuple fields of `Path`, which subclasses this to add `names` as an attribute outside the tuple."""

    nodes: tuple[Any, ...]  # node ids, from the source to the target
    word: str
    share: float  # fraction of the total strength of all paths of up to three steps


class Path(_PathFields):
    """A path between two nodes.

    `word` is its metapath, with one letter per step: O follows an edge, I traverses one in reverse, and M crosses a
    mutual edge whose two directions both contribute. In a model with relations, S leads to an attribute neighbor.
    """

    rows: tuple[int, ...] = ()  # the rows of `nodes`
    labels: tuple[str, ...] = ()  # the printed form of `nodes`
    names: tuple[str, ...] = ()  # the names of `nodes`, if the graph has names
    node_types: tuple[str, ...] = ()  # the types of `nodes`, if the graph has named node types
    relations: tuple[str | None, ...] = ()  # in a relational model: each step's relation, or None for the step type S

    @classmethod
    def from_rows(
        cls, graph: Graph, rows: np.ndarray, word: str, share: float, relations: tuple[str | None, ...] = ()
    ) -> "Path":
        path, nodes = cls(tuple(graph.ids[rows].tolist()), word, share), graph.nodes
        path.rows, path.relations = tuple(rows.tolist()), relations
        path.labels = tuple(format_typed_label(nodes, row) for row in path.rows)
        if nodes.names is not None:
            path.names = tuple(nodes.names[rows])
        if nodes.has_named_types:
            path.node_types = tuple(nodes.get_type_names(rows))
        return path

    def as_dict(self) -> dict[str, Any]:
        optional_fields = {"names": self.names, "node_types": self.node_types, "relations": self.relations}
        return self._asdict() | {name: value for name, value in optional_fields.items() if value}

    def __str__(self) -> str:
        return format_path(self.labels or list(map(str, self.nodes)), self.word, self.relations)


class PathGroup(NamedTuple):
    """A summary of all paths with the same metapath. `share` is their fraction of the total strength."""

    strongest: Path
    n_paths: int
    share: float


class Paths(list[Path]):
    """A list of the strongest paths. `groups` summarizes all paths by metapath, in order of descending strength."""

    def __init__(self, paths: Iterable[Path] = (), groups: Iterable[PathGroup] = ()) -> None:
        super().__init__(paths)
        self.groups = list(groups)


def find_strongest_paths(
    graph: Graph, steps: Mapping[str, Any], weights: Mapping[str, float], source: int, target: int, count: int
) -> Paths:
    """Return the `count` strongest paths from the row `source` to the row `target`.

    `steps` maps each step type to a SciPy sparse matrix, and `weights` maps each metapath to its weight. A path's
    strength is its metapath's weight times the product of its entries in those matrices. The step type "?" mixes both
    directions. Paths that visit a node twice are omitted.
    """
    by_metapath: list[tuple[str, np.ndarray, np.ndarray]] = []
    for metapath, inner_nodes, strengths in _iter_paths(steps, weights, source, target):
        rows = np.column_stack([np.full(len(inner_nodes), source), inner_nodes, np.full(len(inner_nodes), target)])
        by_metapath += _group_by_metapath(graph, metapath, rows[strengths > 0], strengths[strengths > 0])
    total = sum(strengths.sum() for *_, strengths in by_metapath)
    paths, groups = [], []
    for metapath, rows, strengths in by_metapath:
        top_indices = np.argsort(-strengths, kind="stable")[:count]
        strongest = [Path.from_rows(graph, rows[i], metapath, float(strengths[i] / total)) for i in top_indices]
        groups.append(PathGroup(strongest[0], len(rows), float(strengths.sum() / total)))
        paths += strongest
    get_fraction = attrgetter("share")
    return Paths(heapq.nlargest(count, paths, key=get_fraction), sorted(groups, key=get_fraction, reverse=True))


def _group_by_metapath(
    graph: Graph, metapath: str, rows: np.ndarray, strengths: np.ndarray
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield (metapath, rows, strengths) per non-empty group, resolving "?" steps by the directions of their edges.

    `rows` has shape (n_paths, len(metapath) + 1), and lists the nodes of each path.
    """
    if "?" not in metapath:
        if len(rows):
            yield metapath, rows, strengths
        return
    step_sources, step_targets = rows[:, :-1].ravel(), rows[:, 1:].ravel()
    is_forward, is_backward = (
        adjacency.contains(step_sources, step_targets) for adjacency in (graph.outgoing, graph.incoming)
    )
    step_types = np.where(is_forward & is_backward, "M", np.where(is_forward, "O", "I"))
    metapaths = step_types.view(f"U{len(metapath)}")
    for resolved in np.unique(metapaths).tolist():
        yield resolved, rows[metapaths == resolved], strengths[metapaths == resolved]


def _iter_paths(
    steps: Mapping[str, Any], weights: Mapping[str, float], source: int, target: int
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield, for each metapath: itself, its paths' inner nodes of shape (n_paths, length − 1), and their strengths."""
    source_rows = {step_type: step[[source]].toarray()[0].astype(float) for step_type, step in steps.items()}
    target_columns = {step_type: step[:, [target]].toarray()[:, 0].astype(float) for step_type, step in steps.items()}
    for metapath, weight in weights.items():
        first_step, last_step = source_rows[metapath[0]].copy(), target_columns[metapath[-1]].copy()
        if len(metapath) == 1:
            yield metapath, np.empty((1, 0), int), weight * first_step[[target]]
            continue
        first_step[target] = last_step[source] = 0
        if len(metapath) == 2:
            middle_nodes = np.flatnonzero(first_step * last_step)
            yield metapath, middle_nodes[:, None], weight * first_step[middle_nodes] * last_step[middle_nodes]
        else:
            second_nodes = np.flatnonzero(first_step)
            middle_step = steps[metapath[1]][second_nodes].tocoo()
            inner_nodes = np.column_stack([second_nodes[middle_step.row], middle_step.col])
            yield (
                metapath,
                inner_nodes,
                weight * first_step[inner_nodes[:, 0]] * middle_step.data * last_step[inner_nodes[:, 1]],
            )
