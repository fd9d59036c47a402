"""A graph's nodes, with their ids, types, names and attributes, and the lookup of rows by id or name."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from arcvec.errors import InputError, SettingError, UnknownNodeError, format_option
from arcvec.graph.ids import IdMap, as_ids, as_text, is_scalar_id
from arcvec.graph.roles import format_names
from arcvec.graph.schema import TWO_NODE_TYPES, Schema
from arcvec.graph.text_index import TextIndex
from arcvec.utils.escaping import list_escaped_forms, may_be_escaped

if TYPE_CHECKING:
    from arcvec.ranking.attributes.index import AttributeIndex

Side = Literal["source", "target"]
TypeSelector = Side | tuple[int, ...]  # the node types on a side, or indices into `Schema.node_types`
SIDES: tuple[Side, Side] = "source", "target"
WHOLE_DECIMAL = re.compile(r"^(-?\d+)\.0+$")
MAX_LISTED_MATCHES = 10  # names that the error for an ambiguous name lists


def format_node_label(node: Any, name: str) -> str:
    """Return a one-line label: `name (id)`, or only the id if `name` is empty or equals it."""
    return f"{' '.join(name.split())} ({node})" if name and name != str(node) else str(node)


class SharedIdError(InputError):
    """The id `node` is in the node types `type_names`, and the parameter `option_name` would select one."""

    def __init__(self, node: str, type_names: Sequence[str], option_name: str = "node_type") -> None:
        super().__init__(node, type_names, option_name)
        self.problem = f"{node!r} is an id of the node types {type_names[0]!r} and {type_names[1]!r}"
        self._choices = " or ".join(format_option(option_name, name) for name in type_names)

    def __str__(self) -> str:
        return f"{self.problem}: pass {self._choices}"


class TypeLayout(NamedTuple):
    """What a lookup needs from the schema: the names of the node types, and the indices of those on each side."""

    names: tuple[str, ...] = TWO_NODE_TYPES
    source_types: tuple[int, ...] = (0,)
    target_types: tuple[int, ...] = (1,)

    @classmethod
    def from_schema(cls, schema: Schema) -> "TypeLayout":
        return cls(schema.node_types, tuple(sorted(schema.source_types)), tuple(sorted(schema.target_types)))


BIPARTITE_LAYOUT = TypeLayout()


@dataclass
class AttributeState:
    """What `ranking/attributes` derives from the attributes. A model's file stores `index`."""

    index: "AttributeIndex | None" = None
    vectors: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Nodes:
    """The per-node arrays, indexed by row.

    With `has_separate_ids`, each node type is an id space of its own, and a `side` argument, a `TypeSelector`,
    restricts a lookup to some of them. Otherwise all nodes share one id space, and `side` has no effect on a lookup.
    """

    ids: np.ndarray
    types: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint8))  # see `Schema`; by default all 0
    names: np.ndarray | None = None
    attributes: Mapping[str, np.ndarray] = field(default_factory=dict)
    has_separate_ids: bool = False
    is_sorted: bool = True  # whether `ids` ascend within each id space
    layout: TypeLayout = BIPARTITE_LAYOUT  # applies only with `has_separate_ids`; `Graph` keeps it up to date
    attribute_state: AttributeState = field(default_factory=AttributeState, init=False)  # `replace` resets it

    def __post_init__(self) -> None:
        if not len(self.types):
            object.__setattr__(self, "types", np.zeros(len(self.ids), np.uint8))

    @classmethod
    def from_id_spaces(cls, ids_by_type: Sequence[np.ndarray], layout: TypeLayout = BIPARTITE_LAYOUT) -> "Nodes":
        """Build nodes from each type's sorted ids. One type may have integer ids while another has strings."""
        types = np.repeat(np.arange(len(ids_by_type), dtype=np.uint8), list(map(len, ids_by_type)))
        return cls(np.concatenate(ids_by_type), types, has_separate_ids=True, layout=layout)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def id_spaces(self) -> np.ndarray:
        """The uint8 index of each row's id space."""
        return self.types if self.has_separate_ids else np.zeros(len(self), np.uint8)

    @property
    def has_named_types(self) -> bool:
        """Whether the input named the node types, as opposed to having one id space, or sources and targets."""
        return self.has_separate_ids and self.layout != BIPARTITE_LAYOUT

    def get_id_spaces(self, side: TypeSelector | None = None) -> tuple[int, ...]:
        """Return the indices of the id spaces that `side` selects. None selects all."""
        if not isinstance(side, tuple | None) and side not in SIDES:
            raise SettingError(f"{format_option('side')} must be source or target, not {side!r}")
        if not self.has_separate_ids:
            return (0,)
        if side is None:
            return tuple(range(len(self.layout.names)))
        if isinstance(side, tuple):
            return side
        return self.layout.source_types if side == "source" else self.layout.target_types

    def get_id_space(self, side: TypeSelector) -> int:
        """Return the first id space that `side` selects."""
        return self.get_id_spaces(side)[0]

    def find_type(self, name: object, option_name: str = "node_type") -> tuple[int]:
        """Return the `TypeSelector` of the node type `name`. Raise `SettingError` if there is none."""
        if not self.has_separate_ids:
            raise SettingError(f"{format_option(option_name)} does not apply, since all nodes share one id space")
        if str(name) not in self.layout.names:
            raise SettingError(f"no node type {str(name)!r}; expected one of {format_names(self.layout.names)}")
        return (self.layout.names.index(str(name)),)

    def get_type_names(self, rows: np.ndarray | slice) -> np.ndarray:
        """Return the name of each row's node type. The nodes must have separate ids."""
        return np.array(self.layout.names, object)[self.types[rows]]

    def take(self, rows: np.ndarray) -> "Nodes":
        return Nodes(
            self.ids[rows],
            self.types[rows],
            None if self.names is None else self.names[rows],
            {name: column[rows] for name, column in self.attributes.items()},
            self.has_separate_ids,
            self.is_sorted and bool((np.diff(rows) > 0).all()),
            self.layout,
        )

    def get_side_rows(self, side: TypeSelector) -> np.ndarray:
        """Return the int32 rows in the id spaces of `side`. With one id space, these are all rows."""
        return np.flatnonzero(np.isin(self.id_spaces, self.get_id_spaces(side))).astype(np.int32)

    def get_id_map(self, side: TypeSelector | None = "source") -> IdMap:
        """Return the ids that `side` selects. Those of several id spaces may repeat: look them up with `find_rows`."""
        id_spaces = self.get_id_spaces(side)
        if id_spaces not in self._id_maps:
            self._id_maps[id_spaces] = self._build_id_map(id_spaces)
        return self._id_maps[id_spaces]

    def get_ids(self, rows: np.ndarray | slice, side: TypeSelector | None) -> np.ndarray:
        """Return the ids of `rows`: as strings if a node type that `side` selects has text ids, and else as int64."""
        ids = self.ids[rows]
        if ids.dtype != object:
            return ids
        are_text = {self.get_id_map((id_space,)).is_text for id_space in self.get_id_spaces(side)}
        if len(are_text) > 1:
            return np.array(list(map(as_text, ids)), object)
        return ids if True in are_text else ids.astype(np.int64)

    def find_rows(self, ids: Any, side: TypeSelector | None = None) -> np.ndarray:
        """Return the row of each id, or -1. An id in several of the id spaces that `side` selects raises `InputError`.

        A string that is not an id is also tried in the form that tables contain: `'=x` for `=x`, or `7.0` for 7.
        """
        ids = self.as_id_sequence(ids)
        rows, *other_rows = (self._find_in_id_space(ids, id_space) for id_space in self.get_id_spaces(side))
        for candidates in other_rows:
            if len(ambiguous := np.flatnonzero((rows >= 0) & (candidates >= 0))):
                index = ambiguous[0]
                raise self._create_shared_id_error(ids[index], np.array([rows[index], candidates[index]]))
            rows = np.maximum(rows, candidates)
        return rows

    def _create_shared_id_error(self, node: Any, rows: np.ndarray) -> InputError:
        if not self.has_named_types:
            choices = " or ".join(format_option("side", side) for side in SIDES)
            return InputError(f"{as_text(node)!r} is both a source and a target: pass {choices}")
        return SharedIdError(as_text(node), self.get_type_names(rows).tolist())

    def _find_in_id_space(self, ids: Any, id_space: int) -> np.ndarray:
        id_map = self.get_id_map((id_space,))
        rows = id_map.find_rows(ids)
        if isinstance(ids, np.ndarray) and ids.dtype.kind not in "OU":
            return rows
        for index in np.flatnonzero(rows < 0):
            if not isinstance(text := ids[index], str):
                continue
            if id_map.is_text and may_be_escaped(text):
                rows[index] = self._rows_by_escaped_id.get((id_space, text), -1)
            elif not id_map.is_text and (match := WHOLE_DECIMAL.fullmatch(text)):
                rows[index] = id_map.find_rows([match[1]])[0]
        return rows

    @cached_property
    def _rows_by_escaped_id(self) -> dict[tuple[int, str], int]:
        return {
            (id_space, form): row
            for row, (id_space, node) in enumerate(zip(self.id_spaces.tolist(), self.ids, strict=True))
            for form in list_escaped_forms(str(node))
        }

    def find_by_id_or_name(self, ids: Any, side: TypeSelector | None = None, allow_partial: bool = False) -> np.ndarray:
        """Return rows like `find_rows`, but also match a string that is not an id against the node names.

        With `allow_partial`, a substring of a name matches too, and several matches raise an error that lists them.
        Without it, an ambiguous name gives -1.
        """
        ids = self.as_id_sequence(ids)
        rows = self.find_rows(ids, side)
        for index in np.flatnonzero(rows < 0) if self.names is not None else ():
            matches = self._find_by_name(ids[index], side, allow_partial)
            if len(matches) == 1:
                rows[index] = matches[0]
            elif matches and allow_partial:
                raise self._create_ambiguity_error(ids[index], matches)
        return rows

    def get_rows(self, ids: Any, side: TypeSelector | None = None, allow_partial: bool = True) -> np.ndarray:
        """Return rows like `find_by_id_or_name`, but raise `UnknownNodeError` instead of returning -1."""
        ids = self.as_id_sequence(ids)
        rows = self.find_by_id_or_name(ids, side, allow_partial)
        if (rows < 0).any():
            unknown_id = ids[int(rows.argmin())]
            if matches := self._find_by_name(unknown_id, side, allow_partial=False):
                raise self._create_ambiguity_error(unknown_id, matches)
            self.get_id_map(side).get_rows([unknown_id])  # fails, and raises the error that suggests similar ids
        return rows

    def get_name(self, row: int) -> str:
        return "" if self.names is None else self.names[row]

    def get_names(self, rows: np.ndarray) -> np.ndarray:
        """Return the name of each row, or "". Rows from `len(self)` on refer to unknown ids, which have no name."""
        names, is_known = np.full(len(rows), "", object), rows < len(self)
        if self.names is not None:
            names[is_known] = self.names[rows[is_known]]
        return names

    def format_label(self, row: int) -> str:
        return format_node_label(self.ids[row], self.get_name(row))

    def _find_by_name(self, text: Any, side: TypeSelector | None, allow_partial: bool) -> list[int]:
        """Return the rows whose name equals `text` or else, with `allow_partial`, the first few that contain it.

        A number is more likely an unknown id than a name, so it matches only a whole name, with `allow_partial`.
        """
        if self.names is None or not isinstance(text, str):
            return []
        is_number = text.strip().isdecimal()
        if is_number and not allow_partial:
            return []

        def filter_by_side(rows: Iterable[int]) -> Iterator[int]:
            id_spaces = self.get_id_spaces(side)
            return (row for row in rows if not self.has_separate_ids or self.types[row] in id_spaces)

        exact_matches = list(filter_by_side(self._name_index.find_exact(text)))
        if exact_matches or not allow_partial or is_number:
            return [row for row in exact_matches if self.names[row] == text] or exact_matches
        return list(islice(filter_by_side(self._name_index.find_substring(text)), MAX_LISTED_MATCHES + 1))

    def _create_ambiguity_error(self, text: str, rows: list[int]) -> UnknownNodeError:
        labels = "; ".join(map(self.format_label, rows[:MAX_LISTED_MATCHES])) + "; and more" * (
            len(rows) > MAX_LISTED_MATCHES
        )
        return UnknownNodeError(f"{str(text)!r} matches several names, so give the id: {labels}")

    @cached_property
    def _name_index(self) -> TextIndex:
        return TextIndex(() if self.names is None else self.names)

    def get_pair_rows(
        self, sources: Any, targets: Any, source_side: TypeSelector = "source", target_side: TypeSelector = "target"
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return source rows and target rows of equal length. A single id is broadcast against the other argument."""
        source_rows, target_rows = self.get_rows(sources, source_side), self.get_rows(targets, target_side)
        if len(source_rows) != len(target_rows) and not (self.is_single_id(sources) or self.is_single_id(targets)):
            raise InputError(f"there are {len(source_rows):,} sources but {len(target_rows):,} targets")
        source_rows, target_rows = np.broadcast_arrays(source_rows, target_rows)
        return source_rows.copy(), target_rows.copy()

    def is_single_id(self, ids: Any) -> bool:
        """Return whether `ids` is one id rather than many. A tuple is one if it is a node, as (0, 0) is in NetworkX."""
        if isinstance(ids, tuple):
            return any(self.get_id_map((index,)).find_rows([ids])[0] >= 0 for index in self.get_id_spaces())
        return ids is not None and is_scalar_id(ids)

    def as_id_sequence(self, ids: Any) -> Any:
        return [ids] if self.is_single_id(ids) else as_ids(ids)

    @cached_property
    def _id_maps(self) -> dict[tuple[int, ...], IdMap]:
        return {}

    def _build_id_map(self, id_spaces: tuple[int, ...]) -> IdMap:
        if self.is_sorted and not self.has_separate_ids:
            return IdMap(self.ids)
        rows = self.get_side_rows(id_spaces)
        ids = self.ids[rows] if len(id_spaces) == 1 else self.get_ids(rows, id_spaces)
        if not len(ids) or not isinstance(ids[0], str):
            ids = ids.astype(np.int64, copy=False)
        order = slice(None) if self.is_sorted and len(id_spaces) == 1 else np.argsort(ids, kind="stable")
        is_one_type = self.has_separate_ids and len(id_spaces) == 1
        return IdMap(ids[order], rows[order], self.layout.names[id_spaces[0]] if is_one_type else "node")

    def with_layout(self, layout: TypeLayout) -> "Nodes":
        """Return the same nodes, with their derived attribute state, under `layout`."""
        if not self.has_separate_ids or layout == self.layout:
            return self
        nodes = replace(self, layout=layout)
        object.__setattr__(nodes, "attribute_state", self.attribute_state)
        return nodes
