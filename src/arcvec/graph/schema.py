"""What a graph declares about itself: its node types, its relations and its time units.

A plain edge list has one node type and one relation. A two-sided graph has two node types, and one relation from the
first to the second. Field names are keys in the model file.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Literal, get_args

from msgspec import Struct, structs

from arcvec.graph.time_units import TimeUnit

# A "context" relation is evidence only. A "negative" one is evidence too, and its pairs are never recommended.
RelationRole = Literal["predicted", "context", "negative"]
ONE_NODE_TYPE, TWO_NODE_TYPES = ("node",), ("source", "target")
UNNAMED_RELATION, POSITIVE_RELATION, NEGATIVE_RELATION = "link", "positive", "negative"


def format_relation_name(source_type: str, target_type: str) -> str:
    """Return the name of the relation between two node types in an input that names no relations."""
    return f"{source_type}_to_{target_type}"


class Relation(Struct, frozen=True, forbid_unknown_fields=True):
    """A kind of edge. `endpoint_types` lists each (source type, target type) that it links, as indices."""

    name: str = UNNAMED_RELATION
    endpoint_types: tuple[tuple[int, int], ...] = ((0, 0),)
    is_directed: bool = True  # False only if the input declares it; mutual edges do not imply it
    role: RelationRole = "predicted"


class Schema(Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    """`Nodes.types` holds indices into `node_types`, and `History.relations` indices into `relations`."""

    node_types: tuple[str, ...] = ONE_NODE_TYPE
    relations: tuple[Relation, ...] = (Relation(),)
    time_unit: TimeUnit | None = None  # of the event times; None for plain numbers, such as sequence positions
    date_unit: TimeUnit | None = None  # of the node dates and `before`: `time_unit`, unless that is None
    # Whether edges point backward in time, as citations do, so that no later node is recommended to a source. A fit
    # declares this, and it then holds through updates that bring late events.
    links_run_back: bool = False
    has_relation_column: bool = False  # whether the input stated each edge's relation, whatever its name
    rating_threshold: float | None = None  # ratings below it are negative; None if no ratings were read
    new_relation_role: RelationRole = "predicted"  # of a relation that an update brings: "context" after `predict`

    def __post_init__(self) -> None:
        type_indices = {index for relation in self.relations for pair in relation.endpoint_types for index in pair}
        if not self.relations or not type_indices <= set(range(len(self.node_types))):
            raise ValueError(f"expected relations between {len(self.node_types)} node types, got {self.relations}")

    @property
    def is_directed(self) -> bool:
        return any(relation.is_directed for relation in self.relations)

    @property
    def source_types(self) -> set[int]:
        return {pair[0] for relation in self.relations for pair in relation.endpoint_types}

    @property
    def target_types(self) -> set[int]:
        return {pair[1] for relation in self.relations for pair in relation.endpoint_types}

    @property
    def is_two_sided(self) -> bool:
        """Whether no node type is both the source of a relation and the target of one."""
        return self.source_types.isdisjoint(self.target_types)

    @property
    def is_heterogeneous(self) -> bool:
        """Whether there are several relations, or one relation between several pairs of node types."""
        return len(self.relations) > 1 or len(self.relations[0].endpoint_types) > 1

    @property
    def has_named_relations(self) -> bool:
        """Whether the input had relations, ratings or node types, as opposed to a plain edge list."""
        return self.is_heterogeneous or self.relations[0].name != UNNAMED_RELATION

    @property
    def has_generated_names(self) -> bool:
        """Whether no relation has a name from the input: each is unnamed, or is named after its node types."""
        if self.has_relation_column or not self.has_named_relations:
            return not self.has_relation_column
        return all(
            relation.name
            in (format_relation_name(*(self.node_types[i] for i in pair)) for pair in relation.endpoint_types)
            for relation in self.relations
        )

    def find_relations(self, *roles: RelationRole) -> list[int]:
        """Return the indices of the relations that have one of `roles`."""
        return sorted(chain.from_iterable(self._relations_by_role[role] for role in roles))

    @cached_property
    def _relations_by_role(self) -> dict[RelationRole, list[int]]:
        """Cached, because fits and queries call `find_relations` for each of up to 10,000 relations."""
        return {
            role: [index for index, relation in enumerate(self.relations) if relation.role == role]
            for role in get_args(RelationRole)
        }

    def with_node_types(self, node_types: Sequence[str]) -> "Schema":
        """Return a copy in which every relation runs from the first of `node_types` to the last."""
        last = len(node_types) - 1
        relations = tuple(structs.replace(relation, endpoint_types=((0, last),)) for relation in self.relations)
        return structs.replace(self, node_types=tuple(node_types), relations=relations)
