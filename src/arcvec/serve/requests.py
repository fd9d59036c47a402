"""The Pydantic models that validate HTTP requests, and their size limits.

Every list parameter is a list of ids, so a request cannot name a file. Field descriptions appear in the OpenAPI schema.
"""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictInt, model_validator

from arcvec.graph.nodes import Side
from arcvec.graph.rankings import Direction
from arcvec.inference.options import QueryOptions, ScoringMode, UnknownPolicy

MAX_K = 1000  # results per query
MAX_PATHS = 100  # paths per explanation
MAX_LISTED_IDS = 10_000  # ids in `candidates` or `exclude`
MAX_LINKS = 1000  # ids in an unseen node's `links`
MAX_PAIRS = 1000  # pairs per request to `/score` or `/classify`
MAX_PROBABILITIES = 100_000  # pairs × relations per request to `/classify`
MAX_PROJECTED_NODES = 100  # ids per request for map coordinates
MAX_ID_LENGTH = 2000  # characters
MAX_SEARCH_LENGTH = 200  # characters
MAX_TEXT_LENGTH = 20_000  # characters
MAX_QUERY_BYTES = 4096  # of a URL's query string
MAX_BODY_BYTES = 1 << 20

BoundedString = Annotated[str, Field(max_length=MAX_ID_LENGTH)]
# Ids are encoded because the library treats a `str` that is not an id as a name, but `bytes` only as an id.
# A name lookup would return results for the wrong node instead of a 404, and would cost a search per id.
Id = Annotated[BoundedString, AfterValidator(lambda text: text.encode())] | StrictInt
IdList = Annotated[list[Id], Field(fail_fast=True)]  # only the first error is reported
Ids = Annotated[IdList, Field(max_length=MAX_LISTED_IDS)]
ResultCount = Annotated[int, Field(ge=1, le=MAX_K, description="The number of results.")]
OptionalSide = Annotated[Side | None, Field(description="In a two-sided model, the side that the ids refer to.")]
OptionalNodeType = Annotated[BoundedString | None, Field(description="The node type, where an id is in several.")]
OptionalRelation = Annotated[
    BoundedString | StrictInt | None, Field(description="The relation of the link. Default: any predicted relation.")
]
PairIds = Annotated[IdList, Field(min_length=1, max_length=MAX_PAIRS)]


class Request(BaseModel):
    """The base of all requests, which rejects unknown parameters."""

    model_config = ConfigDict(extra="forbid")  # a misspelled filter must not be silently ignored

    @model_validator(mode="before")
    @classmethod
    def _limit_key_count(cls, data: Any) -> Any:
        """Keep only the first unknown key, since Pydantic would build an error for each."""
        if isinstance(data, dict) and len(data) > len(cls.model_fields):
            unknown_key = next(key for key in data if key not in cls.model_fields)
            return {key: data[key] for key in (*cls.model_fields, unknown_key) if key in data}
        return data


class FilteredRequest(Request):
    """The result count and the candidate filters that `/recommend` and `/similar` share.

    Here and in the subclasses, a field that has the name of a `QueryOptions` field sets that option.
    """

    k: ResultCount = QueryOptions.k
    candidates: Ids | None = Field(default=None, description="Restrict the results to these ids.")
    exclude: Ids | None = Field(default=None, description="Exclude these ids from the results.")
    new_only: bool = Field(
        default=QueryOptions.new_only, description="Exclude nodes that are already linked in either direction."
    )
    before: BoundedString | float | None = Field(
        default=None, description="Restrict the results to nodes dated before this number or date."
    )
    unknown: UnknownPolicy = Field(
        default=QueryOptions.unknown, description="How to handle a node that is unknown or has no links."
    )
    node_type: OptionalNodeType = None


class Recommend(FilteredRequest):
    node: Id | None = Field(default=None, description="The id of the query node.")
    links: IdList | None = Field(
        default=None, max_length=MAX_LINKS, description="Instead of `node`: the links of an unseen node."
    )
    text: str | None = Field(
        default=None, max_length=MAX_TEXT_LENGTH, description="The text of an unseen node, with or without `links`."
    )
    by: ScoringMode | None = Field(
        default=QueryOptions.by, description="How to score. Default: the ranker, if the model has one."
    )
    direction: Direction = Field(
        default=QueryOptions.direction, description="`out` ranks targets for the node; `in` ranks sources."
    )
    keep_known: bool = Field(default=QueryOptions.keep_known, description="Include existing links in the results.")
    relation: OptionalRelation = None


class Similar(FilteredRequest):
    node: Id
    side: OptionalSide = QueryOptions.side


class Explain(Request):
    source: Id
    target: Id
    k: int = Field(default=10, ge=1, le=MAX_PATHS, description="The number of paths.")
    relation: OptionalRelation = None
    source_type: OptionalNodeType = None
    target_type: OptionalNodeType = None


class Pairs(Request):
    """The pairs (`sources[i]`, `targets[i]`). The two lists must have the same length."""

    sources: PairIds
    targets: PairIds
    source_type: OptionalNodeType = None
    target_type: OptionalNodeType = None


class Score(Pairs):
    by: ScoringMode = Field(default="vectors", description="The dot product, or the ranker's score.")
    relation: OptionalRelation = None


class Search(Request):
    q: str = Field(max_length=MAX_SEARCH_LENGTH, description="Part of a name or an id.")
    k: ResultCount = 10


class Describe(Request):
    node: Id
    side: OptionalSide = None
    node_type: OptionalNodeType = None
    k: ResultCount = 10


class Place(Request):
    """The nodes whose map coordinates are requested."""

    nodes: IdList = Field(max_length=MAX_PROJECTED_NODES)
    side: OptionalSide = None
    node_type: OptionalNodeType = None
