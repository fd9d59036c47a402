"""The interface through which `fitting` and `arcvec.updates` train a model.

Methods do not depend on scikit-learn, so that the command line does not have to import it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from msgspec import structs

from arcvec.backends.interface import Backend
from arcvec.graph.delta import GraphDelta
from arcvec.graph.graph import Graph
from arcvec.model.model import Metadata, Model, Spectrum
from arcvec.model.proximities import SavedProximity, create_proximity
from arcvec.model.settings import Settings
from arcvec.proximity.base import Proximity
from arcvec.proximity.katz import Katz
from arcvec.training.checkpoints import Checkpointer
from arcvec.utils.progress import log

SettingsType = TypeVar("SettingsType", bound=Settings)


@dataclass(frozen=True)
class EmbeddingMethod(ABC, Generic[SettingsType]):
    """An immutable pair of settings and a proximity, with the operations that fit and update a model."""

    settings_type: ClassVar[type[Settings]]
    default_proximity: ClassVar[str]
    retrains_from_scratch: ClassVar[bool] = False  # True if `train_all` does not read the old embeddings.
    keeps_vector_space: ClassVar[bool] = False  # True if the result of `train_all` must not be rotated back.
    settings: SettingsType
    proximity: Proximity

    def __post_init__(self) -> None:
        self.check_proximity()

    def check_proximity(self) -> None:
        """Raise `SettingError` if the method does not support `self.proximity`."""

    @classmethod
    def create_proximity(cls, name: str) -> Proximity:
        """Return the proximity called `name`, with this method's default parameters."""
        return create_proximity(name)

    def fit_proximity(self, graph: Graph, backend: Backend) -> Self:
        """Return a copy of the method whose proximity is fitted to `graph`."""
        return replace(self, proximity=self.proximity.fit(graph, backend, self.settings.random_state))

    def build_metadata(
        self, graph: Graph, losses: tuple[float, ...] = (), spectrum: Spectrum | None = None
    ) -> Metadata:
        settings: Any = self.settings
        return Metadata(settings, SavedProximity.from_proximity(self.proximity), losses, spectrum)

    @abstractmethod
    def check_memory(self, graph: Graph, backend: Backend) -> None:
        """Raise an error if fitting `graph` is estimated to need more memory than `backend` has."""

    @abstractmethod
    def fit(self, graph: Graph, backend: Backend, checkpoints: Checkpointer) -> Model:
        """Fit the proximity and the embeddings to `graph`, and return the model."""

    @abstractmethod
    def train_incremental(self, model: Model, delta: GraphDelta, backend: Backend) -> Model:
        """Retrain the embeddings that `delta` affects, and return the updated model.

        `model` must already be remapped to the new graph. It is modified in place, so the caller must not reuse it.
        """

    @abstractmethod
    def train_all(self, model: Model, delta: GraphDelta, changed_fraction: float, backend: Backend) -> Model:
        """Retrain all embeddings, under the contract of `train_incremental`. The result may be rotated.

        `changed_fraction` is the fraction of the graph that has changed since all embeddings were last trained.
        """

    def train_missing_side(self, model: Model, delta: GraphDelta, kept_targets: np.ndarray, backend: Backend) -> Model:
        """Retrain after a two-sided graph has become one-sided, so that every node lacks one of its two vectors.

        `kept_targets` are the rows that already have a target vector.
        """
        return self.train_all(model, delta, 1.0, backend)

    def with_basis(self, model: Model) -> Model:
        """Return `model` with a low-rank basis, which is computed if the proximity needs one and the model has none."""
        return model

    def refit_proximity(self, model: Model, backend: Backend) -> Model:
        """Return `model` with its proximity refitted to its current graph, without reading its embeddings.

        Katz is the only linear proximity that has a fitted parameter.
        """
        if not isinstance(self.proximity, Katz):
            return model
        proximity = Katz().fit(model.graph)
        log.info("Katz's beta is now %.3g, refitted to the updated graph", proximity.beta)
        metadata = structs.replace(
            model.metadata, proximity=SavedProximity.from_proximity(proximity), proximity_is_fitted=True
        )
        return replace(model, metadata=metadata)
