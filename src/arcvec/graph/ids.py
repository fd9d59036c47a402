"""The map from the user's ids to rows, through which queries and updates look up nodes.

Ids are int64 if every one round-trips through int64 unchanged, and otherwise all are strings. Rows are assigned in
sorted id order, so the order of the input edges has no effect.
"""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np

from arcvec.errors import InputError, UnknownNodeError

MAX_NODES = 2**31 - 2  # rows are int32
INTEGER_PATTERN = re.compile(r"0|-?[1-9][0-9]{0,18}")
# Building a dictionary of all ids costs as much as binary searches for one in this many of them.
MAX_IDS_PER_BINARY_SEARCH = 20
SUGGESTION_WINDOW = 100  # ids on each side of an unknown id, in sorted order, that are candidate suggestions
MAX_SUGGESTION_LENGTH = 200  # characters of an id that fuzzy matching compares
MAX_DECIMAL_DIGITS = 76  # the precision of Arrow's decimal256

Id = int | str | np.integer


def is_scalar_id(nodes: Any) -> bool:
    return isinstance(nodes, str | bytes) or not isinstance(nodes, Iterable)


def as_ids(nodes: Any) -> Sequence[Any] | np.ndarray:
    """Return one id or an iterable of ids as a sequence that supports positional indexing."""
    if is_scalar_id(nodes):
        return [nodes]
    if hasattr(nodes, "to_numpy"):
        return nodes.to_numpy()
    return nodes if isinstance(nodes, np.ndarray | list) else list(nodes)


def as_integer(text: str) -> int | None:
    """Return the int64 value whose canonical decimal form is `text`, or None. So "007" gives None."""
    return int(text) if INTEGER_PATTERN.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None


def as_text(node: Any) -> str:
    """Return an id's string form. An integral float or Decimal gives its integer, since data frames store ids so."""
    if isinstance(node, float | np.floating) and abs(float(node)) <= 2**53 and node == int(node):
        return str(int(node))
    if isinstance(node, Decimal) and node.is_finite() and node.adjusted() < MAX_DECIMAL_DIGITS and node == int(node):
        return str(int(node))
    return node.decode() if isinstance(node, bytes) else str(node)


def as_read_only(array: np.ndarray) -> np.ndarray:
    """Return a read-only view, for exposing an internal `array` to users."""
    view = array.view()
    view.flags.writeable = False
    return view


class IdMap:
    """A lookup from ids to rows.

    `values` holds sorted, distinct ids, as an int64 array or an object array of `str`. The row of `values[i]` is
    `rows[i]`, or i if `rows` is None. Error messages call an id a `node_kind`.
    """

    def __init__(self, values: np.ndarray, rows: np.ndarray | None = None, node_kind: str = "node") -> None:
        if len(values) > MAX_NODES:
            raise InputError(f"the graph has {len(values):,} nodes; the limit is {MAX_NODES:,}")
        self.values, self._rows, self._node_kind = values, rows, node_kind

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_text(self) -> bool:
        return self.values.dtype == object

    def find_rows(self, nodes: Any) -> np.ndarray:
        """Return the int32 row of each id, or -1. Ids are compared by their string form, so 7 and "7" are equal."""
        if not len(self):
            return np.full(len(as_ids(nodes)), -1, np.int32)
        indices = self._find_indices(as_ids(nodes))
        return indices if self._rows is None else np.where(indices >= 0, self._rows[indices], -1).astype(np.int32)

    def get_rows(self, nodes: Any) -> np.ndarray:
        """Return the row of each id. An unknown id raises `UnknownNodeError`, which suggests similar ids."""
        nodes = as_ids(nodes)
        rows = self.find_rows(nodes)
        if (rows < 0).any():
            unknown_id = as_text(nodes[int(rows.argmin())])
            matches = ", ".join(map(repr, self._suggest_ids(unknown_id)))
            raise UnknownNodeError(
                f"no {self._node_kind} {unknown_id!r}" + (f"; did you mean {matches}?" if matches else "")
            )
        return rows

    def _find_indices(self, nodes: Sequence[Any] | np.ndarray) -> np.ndarray:
        """Return the index of each id in `values`, or -1."""
        is_valid = np.ones(len(nodes), bool)
        if self.is_text:
            texts = [as_text(node) for node in nodes]
            if MAX_IDS_PER_BINARY_SEARCH * len(texts) > len(self):
                return np.array([self._index_by_text.get(text, -1) for text in texts], np.int32)
            requested = np.array(texts, object)
        elif isinstance(nodes, np.ndarray) and nodes.ndim == 1 and np.can_cast(nodes.dtype, np.int64):
            requested = nodes
        else:
            numbers = [as_integer(as_text(node)) for node in nodes]
            requested = np.array([number or 0 for number in numbers], np.int64)
            is_valid = np.array([number is not None for number in numbers], bool)
        indices = np.minimum(np.searchsorted(self.values, requested), len(self) - 1)
        return np.where(is_valid & (self.values[indices] == requested), indices, -1).astype(np.int32)

    @cached_property
    def _index_by_text(self) -> dict[str, int]:
        return {text: index for index, text in enumerate(self.values)}

    def _suggest_ids(self, text: str) -> list[str]:
        """Return known ids that resemble `text`. An integer gets none, since similar numbers are unrelated ids."""
        import difflib

        if not self.is_text or as_integer(text.strip()) is not None:
            return []
        spellings = np.array([text, text.strip(), text.lower(), text.upper(), text.title()], object)
        windows = (
            self.values[max(0, index - SUGGESTION_WINDOW) : index + SUGGESTION_WINDOW]
            for index in set(np.searchsorted(self.values, spellings).tolist())
        )
        candidates = {
            known_id.casefold(): known_id
            for window in windows
            for known_id in window
            if len(known_id) < MAX_SUGGESTION_LENGTH
        }
        return [
            candidates[match]
            for match in difflib.get_close_matches(text[:MAX_SUGGESTION_LENGTH].casefold(), candidates)
        ]
