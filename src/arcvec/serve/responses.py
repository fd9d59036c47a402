"""The Pydantic models of the HTTP responses, which `queries.py` builds. Fields that are None are omitted."""

from pydantic import BaseModel, Field

from arcvec.graph.nodes import Side
from arcvec.graph.rankings import Direction
from arcvec.graph.schema import RelationRole


class Problem(BaseModel):
    """The body of an error response."""

    detail: str


class Node(BaseModel):
    id: int | str = Field(description="A string, unless all ids are integers that JavaScript represents exactly.")
    name: str | None = None
    side: Side | None = Field(default=None, description="Only in a two-sided model.")
    node_type: str | None = Field(default=None, description="Only in a model with named node types.")


class Match(Node):
    score: float


class Matches(BaseModel):
    results: list[Match]
    remarks: list[str] | None = Field(default=None, description="Warnings about skipped input or an empty result.")


class Scores(BaseModel):
    scores: list[float] = Field(description="One for each pair.")


class Classification(BaseModel):
    relations: list[str]
    probabilities: list[list[float]] = Field(description="For each pair, given that it is linked: one per relation.")


class Found(BaseModel):
    """The nodes that match a search."""

    results: list[Node]


class Neighbor(Node):
    relations: list[str] | None = Field(default=None, description="Those of the link, if the model has several.")


class Links(BaseModel):
    """A node's neighbors in one direction."""

    count: int
    first: list[Neighbor] = Field(description="The `k` neighbors with the highest degree.")


class Description(Node):
    """A node with its attributes and neighbors."""

    attributes: dict[str, str | float]
    outgoing: Links
    incoming: Links
    direction: Direction | None = Field(
        default=None, description="With named node types: `in` if the node can only be the target of a recommendation."
    )


class Path(BaseModel):
    nodes: list[Node]
    word: str = Field(
        description="The metapath, one letter per step: O along a link, I against one, M for both, S by attributes."
    )
    share: float
    relations: list[str | None] | None = Field(
        default=None, description="Each step's relation, or null for S. Only in a default model with relations."
    )


class Explanation(BaseModel):
    summary: str
    rank: int | None = Field(default=None, description="The target's rank among the source's top recommendations.")
    is_likely: bool
    paths: list[Path]


class Point(Node):
    x: float
    y: float


class Points(BaseModel):
    version: int = Field(description="The model version. Coordinates are valid only within one version.")
    points: list[Point]


class Map(Points):
    colourings: dict[str, list[str | float | None]] = Field(description="A value for each point, by column.")
    communities: list[int] = Field(description="For each point, the index of its community's highest-degree point.")


class Relation(BaseModel):
    name: str
    role: RelationRole


class Health(BaseModel):
    version: int = Field(description="Starts at 1, and increases with each replacement of the model.")
    method: str
    nodes: int
    edges: int
    two_sided: bool
    relations: list[Relation] | None = Field(default=None, description="Only if the edges have relations or ratings.")
    node_types: list[str] | None = Field(default=None, description="Only if the node types are named.")
    replacement_error: str | None = Field(default=None, description="Why the current model file failed to load.")
