"""`Model` and its metadata: the state that fitting produces, the model file stores, and `Embedding` queries."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct

from arcvec.backends.padding import pad_columns
from arcvec.graph.block_list import BlockList
from arcvec.graph.graph import Graph
from arcvec.graph.nodes import Side
from arcvec.model.locking import FileVersion
from arcvec.model.proximities import SavedProximity
from arcvec.model.settings import ArcVecSettings, EltraSettings, ExternalSettings, HopeSettings
from arcvec.model.update_log import UpdateLog
from arcvec.ranking.attributes.index import get_attribute_index
from arcvec.ranking.parameters import LowRankBasis, Ranker
from arcvec.ranking.relational.parameters import RelationalArrays, RelationalFit
from arcvec.ranking.relational.vectors import RelationalVectors


class Spectrum(Struct, frozen=True, forbid_unknown_fields=True):
    """The singular values of HOPE's truncated SVD, and the relative error of that approximation."""

    singular_values: tuple[float, ...]
    relative_error: float
    error_is_estimated: bool


class Drift(Struct, frozen=True, forbid_unknown_fields=True):
    """The fractions of the graph that updates have changed since the last full training and the last proximity fit."""

    since_training: float = 0.0
    since_fit: float = 0.0


class Metadata(Struct, frozen=True, forbid_unknown_fields=True):
    """The settings and the fitted parameters of a model. The field names are keys in the model file."""

    settings: ArcVecSettings | EltraSettings | HopeSettings | ExternalSettings
    proximity: SavedProximity
    losses: tuple[float, ...] = ()  # of the listwise methods, by epoch
    spectrum: Spectrum | None = None
    ranker: Ranker | None = None
    input_schema: dict[str, Any] | None = None  # the serialized `InputSchema`, with which updates are parsed too
    proximity_is_fitted: bool = False  # its parameters were fitted to the graph, not set by the user
    drift: Drift = Drift()
    relational: RelationalFit | None = None  # of the default method, if the graph is heterogeneous

    def __post_init__(self) -> None:
        if isinstance(self.settings, HopeSettings) != (self.spectrum is not None):
            raise ValueError(f"spectrum must be set if and only if the method is 'hope', got {self.settings.method!r}")
        if (self.proximity.name == "pathmix") != ((self.proximity.pathmix is None) != (self.relational is None)):
            raise ValueError(
                f"pathmix or relational must be set exactly for the proximity 'pathmix', got {self.proximity.name!r}"
            )
        if self.ranker is not None and not isinstance(self.settings, ArcVecSettings):
            raise ValueError(f"a ranker requires the method 'arcvec', got {self.settings.method!r}")


@dataclass(frozen=True, eq=False)
class Model:
    """A graph and its embeddings, `source` and `target`, which are float32 arrays of shape (n_nodes, n_components).

    A two-sided model has one shared matrix, so `source is target`: each row is the vector for that node's own side.
    """

    graph: Graph
    source: np.ndarray
    target: np.ndarray
    metadata: Metadata
    basis: LowRankBasis | None = None  # for PathMix's low-rank feature
    blocked: BlockList | None = None  # removed edges, which are not recommended
    update_log: UpdateLog = field(default_factory=UpdateLog)
    file_version: FileVersion | None = None  # of the file that this model, or the one before its updates, came from
    relational: RelationalArrays | None = None  # set if and only if `metadata.relational` is

    @classmethod
    def from_vectors(cls, graph: Graph, source: np.ndarray, target: np.ndarray) -> "Model":
        """Wrap embeddings that another tool trained. The model's method is "other"."""
        metadata = Metadata(ExternalSettings(source.shape[1], features="raw"), SavedProximity("none"))
        return cls(graph, source, target, metadata)

    @property
    def method(self) -> str:
        return self.metadata.settings.method

    @property
    def has_shared_matrix(self) -> bool:
        """Whether the model is two-sided and stores both sides in one matrix."""
        return self.source is self.target and self.graph.is_two_sided

    @property
    def uses_attributes(self) -> bool:
        relational = self.metadata.relational
        fit = self.metadata.proximity.pathmix if relational is None else relational.walks
        return fit is not None and fit.uses_attributes

    def lacks_signal(self, rows: np.ndarray) -> np.ndarray:
        """Return a mask of the `rows` that have neither an edge nor an attribute neighbor."""
        is_isolated = self.graph.is_isolated(rows)
        if not self.uses_attributes:
            return is_isolated
        offsets = get_attribute_index(self.graph.nodes).neighbors.offsets
        return is_isolated & (offsets[rows] == offsets[rows + 1])

    @cached_property
    def relational_vectors(self) -> RelationalVectors:
        assert self.relational is not None
        target = pad_columns(self.target)
        source = target if self.source is self.target else pad_columns(self.source)
        return RelationalVectors(source, target, self.relational.relation_vectors)

    @property
    def embedding_matrices(self) -> list[np.ndarray]:
        """The distinct matrices: the shared one, or `source` and `target`."""
        return [self.source] if self.has_shared_matrix else [self.source, self.target]

    @property
    def trained_matrices(self) -> list[np.ndarray]:
        """Views of `embedding_matrices` without the offset column, if there is one."""
        return [matrix[:, self.trained_columns] for matrix in self.embedding_matrices]

    def get_vectors(self, side: Side, rows: np.ndarray | slice) -> np.ndarray:
        """Return the `side` vectors of `rows`. With a shared matrix, a node of the other side gets zeros."""
        vectors = (self.source if side == "source" else self.target)[rows]
        if not self.has_shared_matrix:
            return vectors
        is_usable = self.graph.domain.get_mask(side)[rows]
        return vectors if is_usable.all() else np.where(is_usable[:, None], vectors, np.float32(0))

    @property
    def trained_columns(self) -> slice:
        """All columns except the last, if that is the offset column of a default model without relations."""
        return slice(self.source.shape[1] - (self.method == "arcvec" and self.relational is None))
