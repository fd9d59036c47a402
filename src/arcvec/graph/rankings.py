"""The result types of top-k queries, which convert rows back to the user's ids."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, overload

import numpy as np

from arcvec.graph.csr import Csr
from arcvec.graph.graph import Graph
from arcvec.graph.ids import as_text
from arcvec.graph.nodes import Nodes, Side

Direction = Literal["out", "in"]
Sides = tuple[Side | None, Side | None]  # of the query nodes and of their matches; None means either side


class _ScoredId(NamedTuple):
    id: Any
    score: float


class Match(_ScoredId):
    """One result of a query. It unpacks as `(id, score)`, and also has the node's `name`, which may be "".

    Parameters
    ----------
    id : the node's id
    score : float

    Examples
    --------
    >>> node, score = Match("ann", 0.5)
    """

    name: str = ""

    def __repr__(self) -> str:
        pair = super().__repr__()
        return f"{pair[:-1]}, name={self.name!r})" if self.name else pair


@dataclass(frozen=True, eq=False)
class Rankings(Sequence[list[Match]]):
    """For each query node, a list of matches from best to worst.

    A query for several nodes returns this type. `nodes` has the query ids, and `to_frame()` returns all matches.

    Parameters
    ----------
    graph : Graph
    rows : array
        The row of each query node. The row `graph.n_nodes + i` refers to `outsiders[i]`.
    best : Csr
        The rows and the scores of each query node's matches.
    direction : "out" or "in", optional
        The direction of the links, if the matches are recommended links.
    sides
        The side of the query nodes, and the side of their matches.
    outsiders : array, optional
        The query ids that are not in the graph.
    relations : array, optional
        Each query node's relation, as an index into `graph.relations`, if the query named relations.

    Examples
    --------
    >>> import arcvec
    >>> rankings = arcvec.CommonNeighbours().top_k([("a", "b"), ("b", "c")])
    >>> rankings.nodes.tolist(), rankings[0]
    (['a', 'b', 'c'], [Match(id='c', score=1.0)])
    """

    graph: Graph
    rows: np.ndarray
    best: Csr
    direction: Direction | None = None
    sides: Sides = ("source", "target")
    outsiders: np.ndarray | None = None
    relations: np.ndarray | None = None

    @staticmethod
    def concatenate(batches: Iterable["Rankings"]) -> "Rankings":
        """Concatenate the `batches` of one query. There must be at least one."""
        batches = list(batches)
        if len(batches) == 1:
            return batches[0]
        rows = np.concatenate([batch.rows for batch in batches])
        relations = [batch.relations for batch in batches if batch.relations is not None]
        best = Csr.stack(batch.best for batch in batches)
        return replace(batches[0], rows=rows, best=best, relations=np.concatenate(relations) if relations else None)

    @property
    def nodes(self) -> np.ndarray:
        """The ids of the query nodes."""
        is_known = self.rows < self.graph.n_nodes
        known_ids = self.graph.nodes.get_ids(self.rows[is_known], self.sides[0])
        if self.outsiders is None:
            return known_ids
        ids = np.empty(len(self), self.outsiders.dtype)
        ids[is_known] = [as_text(node) for node in known_ids] if ids.dtype == object else known_ids
        ids[~is_known] = self.outsiders[self.rows[~is_known] - self.graph.n_nodes]
        return ids

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> list[Match]: ...

    @overload
    def __getitem__(self, index: slice) -> "Rankings": ...

    def __getitem__(self, index: int | slice) -> "list[Match] | Rankings":
        if isinstance(index, slice):
            best, relations = (
                self.best.take(np.arange(len(self))[index]),
                None if self.relations is None else self.relations[index],
            )
            return replace(self, rows=self.rows[index], best=best, relations=relations)
        query_index = range(len(self))[index]
        entries = slice(*self.best.offsets[query_index : query_index + 2])
        rows, nodes = self.best.columns[entries], self.graph.nodes
        matches = list(map(Match, nodes.ids[rows].tolist(), self.best.values[entries].tolist()))
        if nodes.names is not None:
            for match, name in zip(matches, nodes.names[rows], strict=True):
                match.name = name
        return matches

    def columns(self) -> dict[str, np.ndarray]:
        """Return the arrays `source`, `target`, `rank` and `score`, with one element for each match.

        Recommended links also have `links_back`, which is true if the reverse edge exists. If the nodes have names,
        `source_name` and `target_name` follow. So do `source_type` and `target_type` if the input named the node types,
        and `relation` if the query named relations.
        """
        query_indices = self.best.get_entry_rows()
        endpoint_ids = self.nodes[query_indices], self.graph.nodes.get_ids(self.best.columns, self.sides[1])
        sources, targets = endpoint_ids[::-1] if self.direction == "in" else endpoint_ids
        table = {"source": sources, "target": targets, "rank": self.best.get_indices_in_row() + 1}
        table["score"] = self.best.values.copy()
        if self.direction:
            reverse = self.graph.outgoing if self.direction == "out" else self.graph.incoming
            table["links_back"] = reverse.contains(self.best.columns, self.rows[query_indices])
        rows = self.rows[query_indices], self.best.columns
        table |= build_name_columns(self.graph.nodes, *(rows[::-1] if self.direction == "in" else rows))
        if self.relations is not None:
            table["relation"] = np.array(self.graph.relations, object)[self.relations[query_indices]]
        return table

    def to_frame(self) -> Any:
        """Return `columns()` as a Polars frame."""
        return to_frame(self.columns())

    def __repr__(self) -> str:
        return f"Rankings({len(self):,} nodes, {len(self.best.columns):,} matches)"


def build_name_columns(nodes: Nodes, sources: np.ndarray, targets: np.ndarray) -> dict[str, np.ndarray]:
    """Return the columns of the names and of the node types of pairs of rows, as far as `nodes` has those."""
    endpoints, columns = {"source": sources, "target": targets}, dict[str, np.ndarray]()
    if nodes.names is not None:
        columns |= {f"{side}_name": nodes.get_names(rows) for side, rows in endpoints.items()}
    if nodes.has_named_types:  # An unknown id has no type.
        for side, rows in endpoints.items():
            columns[f"{side}_type"] = np.where(rows < len(nodes), nodes.get_type_names(rows % len(nodes)), "")
    return columns


def to_frame(columns: dict[str, np.ndarray]) -> Any:
    import polars as pl

    return pl.DataFrame(
        pl.Series(name, column.tolist(), pl.String) if column.dtype == object else pl.Series(name, column)
        for name, column in columns.items()
    )
