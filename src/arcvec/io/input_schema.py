"""The record of how an input was read, which is applied to later files and updates to read them the same way."""

from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from arcvec.errors import InputError, format_option
from arcvec.io.detection.column_checks import format_options
from arcvec.io.detection.column_names import find_named_pairs
from arcvec.io.detection.columns import find_known_relation_columns, resolve_column_index
from arcvec.io.options import ReadOptions, ReadResult
from arcvec.io.table import OPTIONAL_ROLES, Table


@dataclass
class InputSchema:
    """The detected columns and dialect of an input, and the options that it was read with.

    Saved models store these fields, so their names and meanings must not change.
    """

    is_file: bool = False
    names: list[str] | None = None  # the header, if there was one
    n_columns: int = 0
    columns: dict[str, int] = field(default_factory=dict)  # 0-based column index, by role
    styles: dict[str, str | None] = field(default_factory=dict)  # by role; `io.cells` defines styles
    attributes: dict[str, str | bool] = field(default_factory=dict)  # by role, for an input without columns
    delimiter: str | None = None
    encoding: str | None = None
    skipped_widths: list[int] = field(default_factory=list)  # the cell count of each line skipped by `skip`
    time_format: str | None = None
    prefixed: bool = False  # source and target ids were prefixed with L and R, as for bipartite KONECT files
    undirected: bool = False
    bipartite: bool | None = None
    skip_missing_ids: bool = False
    ignored_roles: list[str] = field(default_factory=list)  # those of `RELATIONAL_ROLES` whose option was False

    @classmethod
    def from_dict(cls, values: dict[str, Any] | None) -> "InputSchema":
        try:
            return msgspec.convert(values or {}, cls)
        except msgspec.ValidationError as error:
            raise InputError(f"the model's input schema is invalid ({error})") from error

    @classmethod
    def from_attribute_options(cls, options: ReadOptions) -> "InputSchema":
        """Return the schema of an input whose edges have attributes instead of columns."""
        selected = {role: getattr(options, role) for role in OPTIONAL_ROLES}
        attributes = {role: name for role, name in selected.items() if isinstance(name, str | bool)}
        return cls(attributes=attributes, encoding=options.encoding, time_format=options.time_format)

    def apply_attributes(self, options: ReadOptions) -> ReadOptions:
        """Return `options` with each unset attribute name and `time_format` filled in from this schema."""
        overrides: dict[str, Any] = {
            role: name for role, name in self.attributes.items() if getattr(options, role) is None
        }
        return replace(options, **overrides, time_format=options.time_format or self.time_format)

    def resolve_options(self, table: Table, is_file: bool, options: ReadOptions) -> ReadOptions | None:
        """Return the options that read `table` like the first input, or None if its columns do not match this schema.

        Values that are set in `options` take precedence. Raise `InputError` if the edge direction is ambiguous.
        """
        columns = self._match_columns(table, is_file)
        if options.source is None and options.target is None and self._may_reverse(table, is_file, columns):
            raise InputError(
                "no header names its source column, and the first input had its targets before its sources: "
                f"pass {format_options(source=2, target=1)} or {format_options(source=1, target=2)}"
            )
        if columns is None:
            return None
        relation_columns = [] if table.names else find_known_relation_columns(table, options)
        if relation_columns and columns.get("relation") not in relation_columns:
            return None  # the same number of columns, in another order
        overrides: dict[str, Any] = {"time_format": options.time_format or self.time_format}
        if options.source is None and options.target is None:
            overrides |= {role: columns[role] + 1 for role in ("source", "target")}
        has_new_columns = not set(map(casefold_name, table.names or ())) <= set(map(casefold_name, self.names or ()))
        selected_indices = {resolve_column_index(item, table) for item in options.get_selected_columns().values()}
        for role in OPTIONAL_ROLES:
            if getattr(options, role) is None and role in columns and columns[role] not in selected_indices:
                overrides[role] = columns[role] + 1
            elif getattr(options, role) is None and not has_new_columns:
                overrides[role] = False
        return replace(options, **overrides)

    def check_roles(self, result: ReadResult, roles: list[str]) -> None:
        """Reject an input that lacks one of `roles` and has a new column that could be it under another name."""
        known_names = {
            casefold_name(name) for index, name in enumerate(self.names or ()) if index not in self.columns.values()
        }
        new_names = [name for name in result.unused_values if casefold_name(name) not in known_names]
        for role in roles:
            if new_names and role not in result.columns:
                raise InputError(
                    f"the model has {role}s, but the new edges have no {role} column, and {new_names[0]!r} is unused: "
                    f"read them with {format_option(role, new_names[0])} or {format_option(role, False)}"
                )

    def _may_reverse(self, table: Table, is_file: bool, columns: dict[str, int] | None) -> bool:
        """Return whether the first input had its targets first, and nothing shows the order of the table's columns."""
        if self.columns.get("source", 0) <= self.columns.get("target", 0) or table.n_columns < 2:
            return False
        if table.names:
            return columns is None and not find_named_pairs(table.names)
        if columns is None:
            return is_file  # in-memory pairs are always (source, target)
        return bool(self.names) and table.n_columns == 2

    def _match_columns(self, table: Table, is_file: bool) -> dict[str, int] | None:
        """Return the column index of each role in `table`, matched by name or by position, or None if they differ."""
        if table.names and self.names and table.names != self.names:
            names = list(map(casefold_name, table.names))
            expected_names = {role: casefold_name(self.names[index]) for role, index in self.columns.items()}
            matches = {role: names.index(name) for role, name in expected_names.items() if name in names}
            return matches if {"source", "target"} <= matches.keys() else None
        if table.names:
            return self.columns if self.names else None
        return self.columns if table.n_columns == self.n_columns and is_file == self.is_file and self.columns else None


def casefold_name(name: str) -> str:
    return name.strip().casefold()
