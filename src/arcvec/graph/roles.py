"""Assignment of each relation's role from the options `predict` and `negative`."""

from collections.abc import Iterable
from typing import Any

from msgspec import structs

from arcvec.errors import InputError, SettingError, format_option
from arcvec.graph.ids import as_ids, as_text
from arcvec.graph.schema import RelationRole, Schema

RelationNames = str | int | Iterable[str | int] | None


def format_names(names: Iterable[str], limit: int = 12) -> str:
    """Return the first `limit` of `names`, quoted, for a message."""
    names = list(names)
    return ", ".join(map(repr, names[:limit])) + ", ..." * (len(names) > limit)


def parse_relation_names(schema: Schema, selection: Any, option_name: str) -> set[str]:
    """Return the relations in `selection`: a name, a list of names, or a comma-separated string that is no name."""
    known_names = [relation.name for relation in schema.relations]
    if isinstance(selection, str) and selection not in known_names:
        selection = [name.strip() for name in selection.split(",") if name.strip()]
    names = set() if selection is None else set(map(as_text, as_ids(selection)))
    if unknown_names := sorted(names.difference(known_names)):
        advice = (
            f"expected one of {format_names(known_names)}"
            if schema.has_named_relations
            else f"the edges have no relations, so select their column with {format_option('relation')}"
        )
        raise SettingError(f"{format_option(option_name)}: no relation {unknown_names[0]!r}; {advice}")
    return names


def assign_roles(schema: Schema, predict: RelationNames, negative: RelationNames) -> Schema:
    """Return `schema` with the listed roles. Unlisted relations keep theirs, except that `predict` is exhaustive."""
    predicted_names = parse_relation_names(schema, predict, "predict")
    negative_names = parse_relation_names(schema, negative, "negative")
    if conflicts := predicted_names & negative_names:
        raise SettingError(
            f"the relation {min(conflicts)!r} is in both {format_option('predict')} and {format_option('negative')}"
        )

    def select_role(name: str, role: RelationRole) -> RelationRole:
        if name in predicted_names | negative_names:
            return "predicted" if name in predicted_names else "negative"
        return "context" if role == "predicted" and predict is not None else role

    relations = (structs.replace(item, role=select_role(item.name, item.role)) for item in schema.relations)
    new_relation_role = schema.new_relation_role if predict is None else "context"
    return structs.replace(schema, relations=tuple(relations), new_relation_role=new_relation_role)


def check_predicted_relation(schema: Schema) -> None:
    """Raise `InputError` unless `schema` has a relation to predict."""
    if schema.find_relations("predicted"):
        return
    if schema.rating_threshold is not None and len(schema.relations) == 1:
        raise InputError(
            f"every rating is below the threshold {schema.rating_threshold:g}, so there is nothing to predict: "
            f"pass a lower {format_option('rating_threshold')}, or {format_option('rating', False)}"
        )
    raise InputError(
        f"at least one relation must be predicted: list one of "
        f"{format_names(relation.name for relation in schema.relations)} in {format_option('predict')}"
    )
