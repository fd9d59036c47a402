"""Text search over node names and ids, behind `Embedding.search`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from arcvec.graph.nodes import Side
from arcvec.graph.text_index import TextIndex
from arcvec.model.model import Model

# The kinds of match, in the order in which their results are returned.
MATCH_FUNCTIONS = (
    TextIndex.find_exact,
    TextIndex.find_prefix,
    TextIndex.find_word_prefix,
    TextIndex.find_substring,
    TextIndex.find_all_words,
)


class NodeSearchResult(NamedTuple):
    """A matching node. `name` is "" if the node has none, and `side` is None unless the model is two-sided."""

    id: Any
    name: str
    side: Side | None


class NodeSearch:
    """Text indexes of the names and ids, sorted by descending degree so that a search can stop at `limit` matches."""

    def __init__(self, model: Model) -> None:
        graph = model.graph
        self._nodes, self._domain = graph.nodes, graph.domain
        self._order = np.argsort(-(graph.outgoing.get_row_lengths() + graph.incoming.get_row_lengths()), kind="stable")
        columns = [column for column in (graph.nodes.names, graph.ids) if column is not None]
        self._indexes = [TextIndex(map(str, column[self._order].tolist())) for column in columns]

    def search(self, text: str, limit: int) -> list[NodeSearchResult]:
        return [self._create_result(row) for row in self.find_rows(text, limit)]

    def find_rows(self, text: str, limit: int) -> list[int]:
        """Return the rows of the first `limit` distinct nodes that match `text`."""
        rows: dict[int, None] = {}
        for row in self._iter_matches(text):
            rows[row] = None
            if len(rows) == limit:
                break
        return list(rows)

    def _iter_matches(self, text: str) -> Iterator[int]:
        """Yield the matching rows, possibly repeated: the exact id first, then in the order of `MATCH_FUNCTIONS`."""
        id_rows = (int(self._nodes.find_rows([text.strip()], (index,))[0]) for index in self._nodes.get_id_spaces())
        yield from (row for row in id_rows if row >= 0)
        substring_flags = [next(index.find_substring(text), None) is not None for index in self._indexes]
        for find_matches in MATCH_FUNCTIONS:
            for index, has_substring in zip(self._indexes, substring_flags, strict=True):
                if has_substring or find_matches is TextIndex.find_all_words:
                    yield from (int(self._order[position]) for position in find_matches(index, text))

    def _create_result(self, row: int) -> NodeSearchResult:
        return NodeSearchResult(self._nodes.ids.item(row), self._nodes.get_name(row), self._domain.get_side(row))
