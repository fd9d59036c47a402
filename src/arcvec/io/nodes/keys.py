"""Determine which side of a graph a node table describes, from its id column's header and its ids.

`ids.py` uses the headers to select the id column, and `reader.py` rejects a table that is passed for the wrong side.
"""

from dataclasses import dataclass

import numpy as np

from arcvec.errors import InputError, format_option
from arcvec.graph.graph import Graph
from arcvec.graph.ids import IdMap
from arcvec.graph.nodes import SIDES, Side
from arcvec.io.detection.column_names import (
    ITEM_NAMES,
    OTHER_ENTITY_NAMES,
    USER_NAMES,
    is_id_name,
    normalize_column_name,
    split_words,
)

ARGUMENT_BY_SIDE: dict[Side, str] = {"source": "nodes", "target": "target_nodes"}
COLUMN_ARGUMENTS: dict[Side, str] = {"source": "node_columns", "target": "target_node_columns"}
OPPOSITE_SIDES: dict[Side, Side] = {"source": "target", "target": "source"}
DEFAULT_NOUNS: dict[Side, frozenset[str]] = {
    "source": frozenset(USER_NAMES.split()),
    "target": frozenset(ITEM_NAMES.split()),
}
ENTITY_NOUNS = frozenset(f"{USER_NAMES} {ITEM_NAMES} {OTHER_ENTITY_NAMES}".split())
# A table is rejected if both of these bounds on `_compute_fit` hold.
MIN_OTHER_SIDE_FIT = 0.8
MAX_FIT_RATIO = 0.75  # of the specified side's fit to the other side's


def get_key_noun(header: str) -> str:
    """Return "movie" for `movieId` or `movie`, and "" for `movie_name`, which is not a key."""
    return "" if split_words(header)[-1].endswith("name") else normalize_column_name(header)


@dataclass(frozen=True)
class JoinKeys:
    """The nouns that headers use for the ids of `side` and of the opposite side, such as "movie" in `movieId`."""

    side: Side
    edge_noun: str | None = None  # from the edge list's header for `side`
    nouns: frozenset[str] = frozenset()  # the `DEFAULT_NOUNS` that apply to `side`
    other_edge_noun: str | None = None
    other_nouns: frozenset[str] = frozenset()

    @classmethod
    def from_edge_headers(cls, headers: dict[Side, str], side: Side, is_bipartite: bool) -> "JoinKeys":
        """Derive the nouns from the edge list's `headers`. The defaults are swapped if items link to users."""
        if not is_bipartite:  # with one id space, `user_id` is a key, but `parent_id` refers to another node
            noun = normalize_column_name(headers.get("source", ""))
            return cls(side, noun if noun in ENTITY_NOUNS else None)
        edge_nouns = {
            endpoint: normalize_column_name(header)
            for endpoint, header in headers.items()
            if normalize_column_name(header) in ENTITY_NOUNS
            or (is_id_name(header) and normalize_column_name(header) not in ("id", *SIDES))
        }
        other_side = OPPOSITE_SIDES[side]
        is_swapped = any(noun in DEFAULT_NOUNS[OPPOSITE_SIDES[endpoint]] for endpoint, noun in edge_nouns.items())
        nouns, other_nouns = (
            DEFAULT_NOUNS[endpoint] for endpoint in ((other_side, side) if is_swapped else (side, other_side))
        )
        return cls(side, edge_nouns.get(side), nouns, edge_nouns.get(other_side), other_nouns)

    @property
    def columns_option(self) -> str:
        """The name of the option that selects this table's columns, for error messages."""
        return format_option(COLUMN_ARGUMENTS[self.side])

    def is_edge_column(self, header: str) -> bool:
        """Return whether `header` has the same noun as the edge list's column for `side`."""
        return get_key_noun(header) == self.edge_noun

    def is_same_side(self, header: str) -> bool:
        return self.is_edge_column(header) or get_key_noun(header) in self.nouns

    def is_other_side(self, header: str) -> bool:
        return not self.is_same_side(header) and get_key_noun(header) in {self.other_edge_noun, *self.other_nouns}

    def is_either_side(self, header: str) -> bool:
        return self.is_same_side(header) or self.is_other_side(header)


def check_side(
    header: str, ids: np.ndarray, graph: Graph, keys: JoinKeys, *, is_update: bool, is_id_specified: bool
) -> None:
    """Raise if the `ids` under `header` describe the side opposite to `keys.side`.

    Users and items are often both numbered from 1, so a table for the wrong side still matches many ids.
    `is_id_specified` means that the user selected the id column, which overrides the evidence of the id ranges.
    """
    other_side = OPPOSITE_SIDES[keys.side]
    own_ids, other_ids = graph.nodes.get_id_map(keys.side), graph.nodes.get_id_map(other_side)
    own_count, other_count = (int((id_map.find_rows(ids) >= 0).sum()) for id_map in (own_ids, other_ids))
    advice = f"pass it as {format_option(ARGUMENT_BY_SIDE[other_side])}"
    matches_only_other = other_count > 0 and not own_count and not is_update
    has_other_header = keys.is_other_side(header) and (
        other_count > own_count or (keys.other_edge_noun is not None and not is_id_specified)
    )
    if matches_only_other or has_other_header:
        raise InputError(f"the ids under {header!r} are the graph's {other_side}s, so {advice}")
    if is_id_specified or keys.is_same_side(header):
        return
    own_fit, other_fit = _compute_fit(ids, own_ids, own_count), _compute_fit(ids, other_ids, other_count)
    if other_fit >= MIN_OTHER_SIDE_FIT and own_fit <= MAX_FIT_RATIO * other_fit:
        raise InputError(
            f"its {len(ids):,} ids fit the graph's {len(other_ids):,} {other_side}s better than its {len(own_ids):,} "
            f"{keys.side}s, so {advice}; if it does describe the {keys.side}s, put {header}=id in "
            f"{keys.columns_option}"
        )


def _compute_fit(ids: np.ndarray, side_ids: IdMap, match_count: int) -> float:
    """Return the fraction of `side_ids` that `ids` covers, times the fraction of `ids` within their integer range.

    The second factor tests the range, not membership, since a table may list many nodes that have no edges.
    """
    coverage = match_count / len(side_ids)
    if side_ids.is_text or ids.dtype == object:
        return coverage
    return coverage * float(np.mean((ids >= side_ids.values[0]) & (ids <= side_ids.values[-1])))
