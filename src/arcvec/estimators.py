"""The scikit-learn estimators, which are the Python entry point for fitting a model.

They hold the parameters and read the input. `arcvec.methods` does the training, and the result is an `Embedding`.
"""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self, Unpack

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from arcvec.backends import ComputeConfig, Device
from arcvec.embedding import Embedding
from arcvec.errors import InputError
from arcvec.graph.graph import Graph
from arcvec.graph.nodes import SIDES, Side
from arcvec.io.nodes.reader import ColumnSelection, NodeArguments, NodeTables
from arcvec.io.options import ReadOptions
from arcvec.io.reader import read_graph, read_input
from arcvec.methods.fitting import embed_graph
from arcvec.methods.registry import MethodName, create_method, resolve_proximity
from arcvec.model.model import Spectrum
from arcvec.model.proximities import ProximityName
from arcvec.model.settings import FeatureMode
from arcvec.proximity.base import Proximity
from arcvec.training.checkpoints import DEFAULT_INTERVAL_SECONDS
from arcvec.utils.files import PathLike

# scikit-learn has no type annotations, and a subclass of Any would accept every misspelled attribute. Type checkers
# therefore get this stub.
if TYPE_CHECKING:

    class Transformer:
        def get_params(self, deep: bool = True) -> dict[str, Any]: ...

        def set_params(self, **parameters: Any) -> Self: ...

else:

    class Transformer(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):
        pass


@dataclass(eq=False, repr=False)
class Estimator(Transformer):
    """The base class of the estimators.

    Input rows are edges and output rows are nodes, so scikit-learn must not copy a data frame's index to the output.
    `auto_wrap_output_keys=None` prevents that.
    """

    method: ClassVar[MethodName]
    n_components: int = 128
    _: KW_ONLY
    proximity: Proximity | ProximityName = "pathmix"
    random_state: int | np.random.RandomState | np.random.Generator | None = 0
    features: FeatureMode = "smoothed"
    graph: Any = None
    n_jobs: int | None = None
    device: Device = "cpu"
    cluster: str | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**{"auto_wrap_output_keys": None} | options)

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        checkpoint: PathLike | None = None,
        resume: bool = False,
        checkpoint_every: float = DEFAULT_INTERVAL_SECONDS,
        nodes: Any = None,
        target_nodes: Any = None,
        node_columns: ColumnSelection = None,
        target_node_columns: ColumnSelection = None,
    ) -> Self:
        """Embed a graph, store the result in `embedding_`, and return the estimator.

        Parameters
        ----------
        X : anything that `read_graph` takes
            If the estimator's `graph` is set, X holds the ids of a Pipeline's samples and is ignored.
        y : ignored
        checkpoint : path, optional
            The file to which the training state is saved every `checkpoint_every` seconds.
        resume : bool
            Continue from the checkpoint of an interrupted run.
        nodes, target_nodes, node_columns, target_node_columns
            Node tables, as for `read_graph`.
        """
        parameters: dict[str, Any] = self.get_params(deep=False) | {"random_state": self._resolve_seed()}
        compute_config = ComputeConfig(
            **{field.name: parameters.pop(field.name) for field in dataclasses.fields(ComputeConfig)}
        )
        edges = X if parameters.pop("graph") is None else self.graph
        method = create_method(self.method, **parameters)
        if self.graph is None and getattr(X, "shape", ())[1:] == (1,) and not issparse(X):
            raise InputError(
                "X has one column, but edges need two: to fit on ids, as in a Pipeline, give the estimator graph=EDGES"
            )
        read_options = ReadOptions()
        node_tables = NodeTables(nodes, target_nodes, node_columns, target_node_columns)
        graph = read_input(edges, read_options, node_tables).graph
        self.embedding_: Embedding = embed_graph(
            method, graph, compute_config, checkpoint=checkpoint, resume=resume, checkpoint_every=checkpoint_every
        )
        return self

    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        *,
        checkpoint: PathLike | None = None,
        resume: bool = False,
        checkpoint_every: float = DEFAULT_INTERVAL_SECONDS,
        **tables: Unpack[NodeArguments],
    ) -> np.ndarray:
        """Call `fit`, and return `embedding_.features()` or, if `graph` is set, the features of the ids in `X`."""
        self.fit(X, checkpoint=checkpoint, resume=resume, checkpoint_every=checkpoint_every, **tables)
        return self.embedding_.features() if self.graph is None else self.transform(X)

    def transform(self, X: Any, *, side: Side | None = None) -> np.ndarray:
        """Return `embedding_.features`, with one row for each id in `X`, or for each node if `X` is a graph."""
        check_is_fitted(self)
        embedding = self.embedding_
        if isinstance(X, Graph | str | os.PathLike) or issparse(X) or hasattr(X, "is_directed"):
            graph = X if isinstance(X, Graph) else read_graph(X, bipartite=embedding.graph.bipartite)
            if graph.nodes.has_named_types:
                id_maps = {name: graph.nodes.get_id_map((index,)) for index, name in enumerate(graph.node_types)}
                return np.vstack([embedding.features(ids.values, node_type=name) for name, ids in id_maps.items()])
            if not graph.bipartite:
                return embedding.features(graph.ids, side=side)
            sides = SIDES if side is None else (side,)
            return np.vstack(
                [embedding.features(graph.nodes.get_id_map(id_side).values, side=id_side) for id_side in sides]
            )
        if getattr(X, "shape", ())[1:] == (1,):  # ColumnTransformer passes the ids as one column.
            return embedding.features(np.asarray(X)[:, 0], side=side)
        if len(getattr(X, "shape", ())) < 2:
            ids = [row[0] if isinstance(row, Sequence) and len(row) == 1 else row for row in X]
            if all(map(embedding.graph.nodes.is_single_id, ids)):
                return embedding.features(ids, side=side)
        raise InputError("transform returns one row per id, so X must be one column of ids, not edges")

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        is_bipartite = hasattr(self, "embedding_") and self.embedding_.graph.bipartite
        prefixes = ("vector",) if is_bipartite else SIDES
        return np.array([f"{prefix}{i}" for prefix in prefixes for i in range(self.n_components)], object)

    def set_params(self, **parameters: Any) -> Self:
        nested = {name: parameters.pop(name) for name in list(parameters) if name.startswith("proximity__")}
        super().set_params(**parameters)
        if nested:
            self.proximity = resolve_proximity(self.method, self.proximity)  # A string has no parameters to set.
        return super().set_params(**nested)

    @property
    def proximity_(self) -> Proximity:
        """The fitted proximity."""
        return self.embedding_.proximity

    def _resolve_seed(self) -> int:
        """Return `random_state` if it is an integer, and otherwise a 32-bit seed drawn from it (at random if None)."""
        if self.random_state is None or isinstance(self.random_state, np.random.RandomState | np.random.Generator):
            return int.from_bytes((self.random_state or np.random.default_rng()).bytes(4))
        return self.random_state


@dataclass(eq=False, repr=False, kw_only=True)
class ListwiseEstimator(Estimator):
    """The parameters that `ArcVec` and `ELTRA` share."""

    list_length: int | None = None
    epochs: int | None = None
    samples: int | None = 128
    learning_rate: float = 0.1
    l2: float = 3.0

    @property
    def loss_curve_(self) -> list[float]:
        """The mean loss per source in each epoch, without the L2 term."""
        return list(self.embedding_.metadata.losses)


@dataclass(eq=False, repr=False, kw_only=True)
class ArcVec(ListwiseEstimator):
    """The default method, which learns from the graph which paths predict its links.

    Parameters
    ----------
    n_components : int
        The dimension of the source vectors and of the target vectors.
    proximity : "pathmix" or PathMix
    list_length : int, optional
        The number of new targets that each source's training list ranks. By default 100, up to 200 on small graphs and
        down to 50 on large ones.
    epochs : int, optional
        By default 8 to 40, fewer for larger graphs.
    samples : int or None
        The number of nodes sampled for each softmax denominator. None uses all nodes, at O(n²) per epoch.
    learning_rate : float
        The initial learning rate. It decays linearly to 0.
    l2 : float
        L2 regularization strength, per row and epoch, relative to a list weight of about 100. Higher values give
        shorter embeddings and less overfitting.
    random_state : int, generator or None
        The same seed gives bit-identical results at any thread count.
    features : "smoothed" or "raw"
        What `transform` returns: the vectors normalized and smoothed over the graph, or unmodified.
    graph : anything that `read_graph` takes, optional
        For use in a Pipeline: `fit` embeds this graph, and X is a column of ids.
    n_jobs : int, optional
        The number of threads. By default all cores; -2 leaves one free.
    device : "cpu" or "cuda"
    cluster : str, optional
        A Ray cluster's address, "auto", or "local" to start one.

    Examples
    --------
    >>> edges = [("ann", "bob"), ("ann", "cy"), ("dee", "bob"), ("dee", "cy"), ("dee", "eve")]
    >>> ArcVec(n_components=16).fit(edges).embedding_.recommend("ann", k=1)[0].id
    'eve'
    """

    method = "arcvec"
    learning_rate: float = 0.11


@dataclass(eq=False, repr=False, kw_only=True)
class ELTRA(ListwiseEstimator):
    """Listwise ranking of each node's closest nodes by AP-score (Hamedani, Ryu and Kim, CIKM 2023).

    `ELTRA(proximity="ap", samples=None, position_decay=0)` minimizes exactly the paper's Equation 12.

    Parameters
    ----------
    n_components : int
        The dimension of the source vectors and of the target vectors.
    proximity : a Proximity, or its name
    list_factor : int
        The paper's t′: the list length divided by the rounded mean degree.
    list_length : int, optional
        Overrides the length that `list_factor` gives.
    position_decay : float
        Position i of a list has the weight `i ** -position_decay`.
    epochs, samples, learning_rate, l2, random_state, features, graph, n_jobs, device, cluster
        As for `ArcVec`.

    Examples
    --------
    >>> ELTRA(n_components=16).fit_transform([(1, 2), (2, 3)]).shape
    (3, 32)
    """

    method = "eltra"
    proximity: Proximity | ProximityName = "ap-mutual"
    list_factor: int = 20
    position_decay: float = 0.6


@dataclass(eq=False, repr=False, kw_only=True)
class HOPE(Estimator):
    """U·√Σ and V·√Σ of a proximity matrix's truncated SVD (Ou, Cui, Pei, Zhang and Zhu, KDD 2016).

    Parameters
    ----------
    n_components : int
        The dimension of the source vectors and of the target vectors.
    proximity : a linear Proximity, or "katz", "rwr", "cn", "aa" or "crw"
    tolerance : float
        The relative residual at which the SVD stops.
    random_state, features, graph, n_jobs, device, cluster
        As for `ArcVec`.

    Examples
    --------
    >>> HOPE(n_components=2, proximity="cn").fit([(1, 2), (2, 3)]).singular_values_.round(3).tolist()
    [1.0, 0.0]
    """

    method = "hope"
    proximity: Proximity | ProximityName = "katz"
    tolerance: float = 5e-3

    @property
    def singular_values_(self) -> np.ndarray:
        return np.array(self._get_spectrum().singular_values)

    @property
    def relative_error_(self) -> float:
        """‖S − source·targetᵀ‖² / ‖S‖², as in HOPE's Theorem 2."""
        return self._get_spectrum().relative_error

    @property
    def error_is_estimated_(self) -> bool:
        return self._get_spectrum().error_is_estimated

    def _get_spectrum(self) -> Spectrum:
        spectrum = self.embedding_.metadata.spectrum
        assert spectrum is not None
        return spectrum
