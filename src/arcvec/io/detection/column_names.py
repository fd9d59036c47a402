"""Conventional column names, and the matching rules that infer a column's role from its name alone."""

import re
from collections.abc import Sequence
from itertools import product

USER_NAMES = "user uid customer client visitor buyer reviewer"
ITEM_NAMES = "item iid movie film product book isbn asin sku"
OTHER_ENTITY_NAMES = "song track artist album playlist tag game video business author paper drug disease"
# (source names, target names), each space-separated, in order of decreasing confidence.
# Both columns of a pair must match, because a name such as "user" could be either endpoint.
ENDPOINT_NAMES = [
    ("source src", "target tgt dst dest destination"),
    ("from", "to"),
    ("sender", "receiver recipient"),
    ("follower", "followee followed following leader"),
    ("user", "follows followee followed following friend"),
    ("follower", "user"),
    (USER_NAMES, ITEM_NAMES),
    ("citing", "cited"),
    ("paper", "cites references reference"),
    ("caller", "callee"),
    ("importer module", "imported imports"),
    ("package dependent", "dependency dependson"),
    ("parent", "child"),
    ("subject", "object"),
    ("rater truster trustor", "ratee trustee"),
    ("node1 id1 user1 vertex1 v1", "node2 id2 user2 vertex2 v2"),
    ("nodea usera", "nodeb userb"),
    ("origin start", "destination dest end"),
    ("head tail", "head tail"),  # conventions differ on which is the source, so the column order decides
]
SOURCE_ONLY_NAMES = "source", "src", "from", "sender", "follower", "followers", "citing", "caller", "dependents"
TARGET_ONLY_NAMES = "target", "dst", "to", "receiver", "recipient", "followee", "cited", "callee"
WEIGHT_NAMES = "weight", "weights", "edgeweight"
TIME_NAMES = "time", "timestamp", "date", "datetime"
LABEL_NAMES = "label", "class", "category", "group", "topic", "community"
ID_NAMES = "id", "node"
NAME_NAMES = "name", "title", "label"
EDGE_TYPE_NAMES = ("type",)  # Gephi's column with the values of DIRECTION_VALUES
DIRECTION_VALUES = {"directed", "undirected", "mutual"}
RELATION_NAMES = (
    *("relation", "relations", "relationid", "relationname", "relationtype", "relationship", "relationshiptype"),
    *("rel", "reltype", "predicate", "edgetype", "linktype", "eventtype", "actiontype", "interactiontype"),
    *("behavior", "behaviour", "behaviortype", "behaviourtype", "type"),
)
# These could be nodes too, as in `user,event`, so they count only beside a pair of ENDPOINT_NAMES.
AMBIGUOUS_RELATION_NAMES = "event", "action", "interaction"
SOURCE_TYPE_NAMES = "sourcetype", "sourcenodetype", "srctype", "fromtype", "headtype", "subjecttype"
TARGET_TYPE_NAMES = "targettype", "targetnodetype", "dsttype", "tgttype", "totype", "tailtype", "objecttype"
NODE_TYPE_NAMES = "nodetype", "type"  # in a node table
RATING_NAMES = "rating", "ratings", "sign"
ATTRIBUTE_WORDS = {*TIME_NAMES, "year", "type", "label", "port", "lat", "lon", "lng"}  # `from_date` is not an id
TYPE_ANNOTATION = re.compile(r"\(.*\)|(?<=.):(int|long|float|double|token)$")  # as in Neo4j and RecBole headers


def split_words(name: str) -> list[str]:
    """Split `name` into lowercase words at punctuation and camelCase boundaries, dropping any type annotation."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", TYPE_ANNOTATION.sub("", name))
    return re.findall(r"[^\W_]+", spaced.casefold()) or [""]


def normalize_column_name(name: str) -> str:
    """Return the canonical form: `:START_ID(Person)`, `FromNodeId` and `weight:float` become start, from and weight."""
    return re.sub(r"(?<=..)(nodeid|userid|node|vertex|user|id|name)$", "", "".join(split_words(name)))


def is_id_name(name: str) -> bool:
    return split_words(name)[-1] == "id"


def is_edge_column_name(name: str) -> bool:
    """Return whether `name` is a default name for a column of an edge table."""
    endpoint_names = (endpoint for pair in ENDPOINT_NAMES for names in pair for endpoint in names.split())
    is_relational = bool(find_names([name], [*RELATION_NAMES, *RATING_NAMES, *SOURCE_TYPE_NAMES, *TARGET_TYPE_NAMES]))
    return is_relational or normalize_column_name(name) in (*endpoint_names, *WEIGHT_NAMES, *TIME_NAMES)


def find_names(names: Sequence[str], default_names: Sequence[str]) -> list[int]:
    """Return the indices of the `names` that are among `default_names`, in the order of the latter.

    Unlike in `normalize_column_name`, a suffix counts: `event_id` identifies a row, and is not `event`.
    """
    joined = ["".join(split_words(name)) for name in names]
    return [index for default_name in default_names for index, name in enumerate(joined) if name == default_name]


def find_named_pairs(names: Sequence[str]) -> list[tuple[int, int]]:
    """Return the (source, target) column indices that best match `ENDPOINT_NAMES`. Several pairs mean a tie.

    The two names may share a noun before or after the role, as in `from_url,to_url`.
    """
    split_names = list(map(split_words, names))
    role_only = [(normalize_column_name(name), list[str]()) for name in names]
    role_first = [(words[0], words[1:]) for words in split_names]
    role_last = [(words[-1], words[:-1]) for words in split_names]
    for parses, sides in product((role_only, role_first, role_last), ENDPOINT_NAMES):
        usable = [(index, role) for index, (role, noun) in enumerate(parses) if ATTRIBUTE_WORDS.isdisjoint(noun)]
        sources, targets = ([index for index, role in usable if role in side.split()] for side in sides)
        pairs = [(i, j) for i, j in product(sources, targets) if i != j and parses[i][1] == parses[j][1]]
        if pairs:
            ranks = [_rank_name_pair(split_names[i], split_names[j]) for i, j in pairs]
            best = [pair for pair, rank in zip(pairs, ranks, strict=True) if rank == min(ranks)]
            return best[:1] if sides[0] == sides[1] else best
    return []


def _rank_name_pair(*pair: list[str]) -> tuple[bool, int]:
    """Return a sort key for two split names; lower is better.

    Names of the same form rank first. Among forms, a bare role (`source`) precedes an id (`source_id`), then any other
    noun, and last a name (`source_name`), because names need not be unique.
    """
    forms = {0 if len(words) == 1 else {"id": 1, "name": 3}.get(words[-1], 2) for words in pair}
    return len(forms) > 1, max(forms)


def are_reversed_names(first: str, second: str) -> bool:
    """Return whether the names suggest edges from the second column to the first, as in `paper,cited_by`."""
    return (
        split_words(second)[1:2] == ["by"]
        or normalize_column_name(second) in SOURCE_ONLY_NAMES
        or normalize_column_name(first) in TARGET_ONLY_NAMES
    )


def are_user_and_item(*pair: str) -> bool:
    normalized = set(map(normalize_column_name, pair))
    return not normalized.isdisjoint(USER_NAMES.split()) and not normalized.isdisjoint(ITEM_NAMES.split())


def are_unambiguous_names(*names: str) -> bool:
    """Return whether `names` includes a pair that almost always denotes the endpoints of an edge."""
    normalized = set(map(normalize_column_name, names))
    return {"source", "target"} <= normalized or {"from", "to"} <= normalized or are_user_and_item(*names)


def are_distinct_entity_names(first: str, second: str) -> bool:
    """Return whether the names denote two entity types: true for `userId,songId`, not `work_id,referenced_work_id`."""
    entity_names = f"{USER_NAMES} {ITEM_NAMES} {OTHER_ENTITY_NAMES}".split()
    first_entity, second_entity = normalize_column_name(first), normalize_column_name(second)
    if (
        find_named_pairs([first, second])
        or first_entity in second_entity
        or second_entity in first_entity
        or "id" in (first_entity, second_entity)
    ):
        return False
    if {first_entity, second_entity} & {*SOURCE_ONLY_NAMES, *TARGET_ONLY_NAMES}:
        return False
    shared_words = set(split_words(first)) & set(split_words(second))
    if shared_words - {"id"}:
        return False
    return all(
        normalize_column_name(name) in entity_names or (is_id_name(name) and len(split_words(name)[0]) > 1)
        for name in (first, second)
    )
