"""The learned parameters of a relational model, as plain data. The field names are keys in the model file."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from arcvec.backends.constants import FIRST_STEP_TYPE_ROW
from arcvec.graph.csr import Csr
from arcvec.ranking.parameters import Mlp

ATTRIBUTE_STEP = -1  # In place of a directed relation: a step to an attribute neighbor.
MAX_STEP_COUNT = 5
AGE_CLASS_BOUNDS = 0.03, 0.2  # An age is the fraction of the triples whose last event is later.
TO_ATTRIBUTE_NEIGHBOR_ROW, FROM_ATTRIBUTE_NEIGHBOR_ROW, FIRST_RELATION_ROW = (FIRST_STEP_TYPE_ROW + i for i in range(3))


class Metapath(Struct, frozen=True, forbid_unknown_fields=True):
    """A sequence of directed relations, and its mean fraction of the walk score of held-out edges."""

    steps: tuple[int, ...]
    fraction: float


class WalkConfig(Struct, frozen=True, forbid_unknown_fields=True):
    """How a graph is arranged and walked. It is fixed when a model is fitted, since the weights depend on it."""

    step_count: int
    budget: int  # the maximum number of edges that each step after the first follows
    frequent_relations: tuple[int, ...]  # those that have degree and direct-edge features of their own
    uses_time: bool = False  # whether an edge's age is part of its step type, and nodes have recency features
    uses_attributes: bool = False  # whether walks also step between attribute neighbors
    uses_low_rank: bool = False  # whether targets have the features of a `LowRankBasis` of the predicted edges

    def __post_init__(self) -> None:
        if not 1 <= self.step_count <= MAX_STEP_COUNT or self.budget < 1:
            raise ValueError(f"expected 1 to {MAX_STEP_COUNT} steps and a positive budget, got {self}")


def get_age_class_count(config: WalkConfig) -> int:
    return len(AGE_CLASS_BOUNDS) + 1 if config.uses_time else 1


def list_row_relations(config: WalkConfig, relation_count: int) -> np.ndarray:
    """Return the directed relation of each row of a weight table, or `ATTRIBUTE_STEP` for a row without one."""
    directed = np.repeat(np.arange(2 * relation_count), get_age_class_count(config))
    return np.concatenate([np.full(FIRST_RELATION_ROW, ATTRIBUTE_STEP), directed])


class RelationalFit(Struct, frozen=True, forbid_unknown_fields=True):
    """The parameters that the model file keeps in its metadata."""

    walks: WalkConfig
    mlp: Mlp  # scores a candidate
    classifier: Mlp  # scores a relation of a pair
    metapaths: tuple[tuple[Metapath, ...], ...]  # by relation: the strongest, in descending order
    held_out_edges: int  # the number on which `mlp` was fitted


class LaneWeights(NamedTuple):
    """The log weights of the walks, for each directed query relation. See `relation_walks` for a table's rows.

    A relation stores only the rows that its training changed most, so that the size is linear in the relation count.
    """

    initial: np.ndarray  # float16 of shape (n_rows, n_steps, LANES): the table that all relations start from
    changed_rows: Csr  # by directed query relation
    changed_weights: (
        np.ndarray
    )  # float16 of shape (n_entries, n_steps, LANES): one row for each entry of `changed_rows`


class RelationalArrays(NamedTuple):
    """The parameters that the model file keeps as arrays."""

    # One row per directed relation, padded to a multiple of LANES columns. A last row holds the rotation that turns a
    # node's target vector into its source vector.
    relation_vectors: np.ndarray
    lanes: LaneWeights
    mlp_offsets: np.ndarray  # by directed query relation: the argument of `MlpScorer.with_condition`
