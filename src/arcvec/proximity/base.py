"""The `Proximity` base class, its evaluator protocol, and sparse matrix helpers for its subclasses.

A `Proximity` holds parameters. `fit` resolves those that depend on the graph, and `create_evaluator` binds the result
to a graph, for training or for queries.
"""

import inspect
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypedDict, Unpack, overload

import numpy as np

from arcvec.backends import open_backend
from arcvec.backends.interface import Backend
from arcvec.backends.series import Series
from arcvec.errors import InputError, SettingError, check_integer, format_option
from arcvec.graph.csr import Csr, encode_pair_keys
from arcvec.graph.graph import Graph
from arcvec.graph.ids import Id
from arcvec.graph.rankings import Match, Rankings
from arcvec.proximity.paths import Paths, find_strongest_paths
from arcvec.utils.chunking import split_rows

# The training budget, in edges followed per walk step, is TOTAL_BUDGET / n_nodes within these bounds.
MIN_BUDGET, MAX_BUDGET, TOTAL_BUDGET = 2_000, 16_000, 2 * 10**9
# Above this node count, reordering the nodes by community saves more time than it costs.
REORDER_NODE_THRESHOLD = 100_000
# Limits on one task: the estimated number of edges that it follows, and its number of sources.
EDGES_PER_TASK, MAX_TASK_ROWS = 1 << 24, 256


class ProximityContext(NamedTuple):
    """How an evaluator or a series will be used, which determines how much of it must be computed."""

    backend: Backend
    sources: np.ndarray | None = None  # the rows that will be queried; None for any row
    budget: int | None = None  # the maximum number of edges that one walk step follows; None for exact scores
    is_training: bool = False
    target_filter: np.ndarray | None = None  # a mask of the only nodes that `get_top_k` should return


class TopKOptions(TypedDict, total=False):
    """The keyword-only parameters of `Proximity.top_k`, for its overloads."""

    budget: int | None
    random_state: int
    n_jobs: int | None
    cluster: str | None


def compute_training_budget(graph: Graph) -> int:
    """Return the maximum number of edges per walk step for training.

    It is high on small graphs. On large ones, it keeps computing the ranked lists about as expensive as the training.
    """
    return min(MAX_BUDGET, max(MIN_BUDGET, TOTAL_BUDGET // graph.n_nodes))


class ProximityEvaluator(Protocol):
    """A proximity that is bound to one graph. It is thread-safe, and can be pickled for another machine."""

    def get_top_k(self, sources: np.ndarray, k: int) -> Csr:
        """Return each source's `k` highest-scoring other nodes, best first. Nodes with score 0 are omitted."""

    def score_pairs(self, sources: np.ndarray, requested: Csr) -> np.ndarray:
        """Return one score per entry of `requested`, whose row i lists the targets of `sources[i]`."""


class Proximity:
    """The base class of node proximities. To add your own, subclass it and define `series`. It has no parameters.

    Examples
    --------
    >>> class TwoHops(Proximity):
    ...     def series(self, graph):
    ...         return Series.of(graph.adjacency(), [0, 1, 0.5])
    >>> TwoHops().score([("a", "b"), ("b", "c")], "a", "c")
    0.5
    """

    name: ClassVar[str] = ""

    def series(self, graph: Graph) -> Series:
        """Return the proximity matrix of `graph`, as a power series of one sparse step matrix."""
        raise SettingError(f"{type(self).__name__} is not a linear operator")

    def fit(self, graph: Graph, backend: Backend, seed: int = 0) -> Self:
        """Return the proximity with all parameters that depend on `graph` resolved. `self` is not modified."""
        return self

    def build_series(self, graph: Graph, context: ProximityContext) -> Series:
        """Return a series that needs to be accurate only for `context.sources`, and within `context.budget`."""
        return self.series(graph)

    def build_training_series(self, graph: Graph, context: ProximityContext) -> Series:
        """Return `build_series`, but reject a proximity that is 0 for all pairs: embeddings cannot learn from it."""
        series = self.build_series(graph, context)
        if series.is_zero():
            raise InputError(
                f"the proximity {self.name or type(self).__name__} is 0 for every pair, since this graph has none of "
                f"the paths that it counts: use {format_option('proximity', 'katz')}"
            )
        return series

    def create_evaluator(self, graph: Graph, context: ProximityContext) -> ProximityEvaluator:
        """Bind this fitted proximity to `graph`."""
        from arcvec.proximity.series_evaluator import SeriesEvaluator

        series = (
            self.build_training_series(graph, context) if context.is_training else self.build_series(graph, context)
        )
        return SeriesEvaluator(series, context.budget, context.target_filter)

    def find_paths(self, graph: Graph, source: int, target: int, count: int, backend: Backend) -> Paths:
        """Return the `count` strongest paths of up to three steps from the row `source` to the row `target`."""
        series = self.build_series(graph, ProximityContext(backend, np.array([source], np.int32)))
        scale = series.row_scale[source] if len(series.row_scale) else 1
        weights = {"?" * power: scale * value for power, value in enumerate(series.coefficients[:4]) if power}
        return find_strongest_paths(graph, {"?": series.step.to_scipy()}, weights, source, target, count)

    @overload
    def top_k(self, graph: Any, k: int, nodes: Id, **options: Unpack[TopKOptions]) -> list[Match]: ...

    @overload
    def top_k(self, graph: Any, k: int = 10, *, nodes: Id, **options: Unpack[TopKOptions]) -> list[Match]: ...

    @overload
    def top_k(
        self, graph: Any, k: int = 10, nodes: Iterable[Id] | None = None, **options: Unpack[TopKOptions]
    ) -> Rankings: ...

    def top_k(
        self,
        graph: Any,
        k: int = 10,
        nodes: Id | Iterable[Id] | None = None,
        *,
        budget: int | None = None,
        random_state: int = 0,
        n_jobs: int | None = None,
        cluster: str | None = None,
    ) -> Rankings | list[Match]:
        """Return the closest other nodes: a list of (id, score) for one id, or a sequence of such lists for many.

        Parameters
        ----------
        graph : a Graph, or an object that `read_graph` converts
        k : int
            The maximum number of results per node. Nodes with score 0 are omitted.
        nodes : an id, many ids, or None for all
        budget : int, optional
            The maximum number of edges that one step of a walk follows. By default, the results are exact.
        random_state, n_jobs, cluster
            As for the estimators.

        Examples
        --------
        >>> import arcvec
        >>> arcvec.CommonNeighbours().top_k([("a", "b"), ("b", "c")], nodes="a")
        [Match(id='c', score=1.0)]
        """
        graph = to_graph(graph)
        rankings = Rankings.concatenate(
            self.top_k_batches(
                graph, k, nodes, budget=budget, random_state=random_state, n_jobs=n_jobs, cluster=cluster
            )
        )
        return rankings[0] if graph.nodes.is_single_id(nodes) else rankings

    def top_k_batches(
        self,
        graph: Graph,
        k: int = 10,
        nodes: Id | Iterable[Id] | None = None,
        *,
        budget: int | None = None,
        random_state: int = 0,
        n_jobs: int | None = None,
        cluster: str | None = None,
    ) -> Iterator[Rankings]:
        """Yield `top_k` results in batches of nodes. They are exact unless `budget` limits the edges per step."""
        check_integer("k", k)
        check_integer("random_state", random_state, minimum=0)
        if budget is not None:
            check_integer("budget", budget)
        sources = None if nodes is None else graph.nodes.get_rows(nodes, "source")
        if sources is not None and not len(sources):
            yield Rankings(graph, sources, Csr.create_empty(0))
            return
        with open_backend(n_jobs, cluster=cluster) as backend:
            # One result column cannot mix two id spaces.
            target_filter = graph.domain.target_mask if graph.nodes.has_separate_ids else None
            context = ProximityContext(backend, sources, budget, target_filter=target_filter)
            evaluator = self.fit(graph, backend, random_state).create_evaluator(graph, context)
            tasks = _split_sources(graph.nodes.get_side_rows("source") if sources is None else sources, graph, budget)
            results = backend.map_distributed(
                partial(evaluator.get_top_k, k=min(k, graph.n_nodes)), tasks, "Ranking neighbours"
            )
            for task, top_targets in zip(tasks, results, strict=True):
                yield Rankings(
                    graph,
                    task,
                    top_targets
                    if target_filter is None
                    else top_targets.filter_entries(target_filter[top_targets.columns]),
                )

    @overload
    def score(self, graph: Any, sources: Id, targets: Id, *, n_jobs: int | None = None) -> float: ...

    @overload
    def score(
        self, graph: Any, sources: Id | Iterable[Id], targets: Id | Iterable[Id], *, n_jobs: int | None = None
    ) -> np.ndarray: ...

    def score(
        self, graph: Any, sources: Id | Iterable[Id], targets: Id | Iterable[Id], *, n_jobs: int | None = None
    ) -> float | np.ndarray:
        """Return the exact score of one pair, or an array of scores for many.

        Parameters
        ----------
        graph : a Graph, or an object that `read_graph` converts
        sources, targets : an id, or many
            Two sequences are paired element-wise. A single id is paired with each element of the other sequence.
        n_jobs : int, optional
            The number of threads. The default is one per core.

        Examples
        --------
        >>> import arcvec
        >>> arcvec.CommonNeighbours().score([("a", "b"), ("b", "c")], "a", ["b", "c"]).tolist()
        [0.0, 1.0]
        """
        graph = to_graph(graph)
        pairs = graph.nodes.get_pair_rows(sources, targets)
        with open_backend(n_jobs) as backend:
            evaluator = self.fit(graph, backend).create_evaluator(graph, ProximityContext(backend, np.unique(pairs[0])))
            scores = compute_pair_scores(evaluator, graph, pairs[0], pairs[1], backend)
        return float(scores[0]) if graph.nodes.is_single_id(sources) and graph.nodes.is_single_id(targets) else scores

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's parameters by name, following scikit-learn's convention."""
        # scikit-learn is too slow to import only for `BaseEstimator`.
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **parameters: Any) -> Self:
        for name, value in parameters.items():
            if name not in self.get_params():
                raise SettingError(f"{type(self).__name__} has no parameter {name!r}")
            setattr(self, name, value)
        return self


def to_graph(data: Any) -> Graph:
    """Convert `data`, a `Graph` or any object that `read_graph` converts, to a `Graph`."""
    from arcvec.io import objects  # imported lazily, since queries on a saved model need no converters

    return objects.to_graph(data)


def _split_sources(sources: np.ndarray, graph: Graph, budget: int | None) -> list[np.ndarray]:
    """Split `sources` into tasks short enough for a prompt Ctrl-C, even if each walk traverses the whole graph."""
    edges_per_row = min(graph.n_edges + 1, budget or EDGES_PER_TASK)
    return split_rows(sources, max(1, min(MAX_TASK_ROWS, EDGES_PER_TASK // edges_per_row)))


def compute_pair_scores(
    evaluator: ProximityEvaluator, graph: Graph, sources: np.ndarray, targets: np.ndarray, backend: Backend
) -> np.ndarray:
    """Return the score of each pair of rows (sources[i], targets[i]). Duplicate pairs are computed once."""
    keys, inverse_indices = np.unique(encode_pair_keys(sources, targets), return_inverse=True)
    requested = Csr.from_keys(keys, graph.n_nodes)
    tasks = [(task, requested.take(task)) for task in _split_sources(np.unique(sources), graph, None)]
    results = backend.map_local(lambda task: evaluator.score_pairs(*task), tasks, "Scoring pairs")
    return np.concatenate([np.empty(0, np.float32), *results])[inverse_indices]


def scale_rows(matrix: Csr, scales: np.ndarray, n_columns: int | None = None) -> Any:
    """Return diag(scales) · matrix as a SciPy sparse array."""
    values = np.repeat(scales.astype(np.float32), matrix.get_row_lengths())
    return matrix._replace(values=values * matrix.values if len(matrix.values) else values).to_scipy(n_columns)


def compute_reciprocal(values: np.ndarray) -> np.ndarray:
    """Return 1 / x for each positive x in `values`, and 0 for the others."""
    return np.divide(1, values, out=np.zeros(len(values)), where=values > 0)


def build_transition_matrix(matrix: Csr, factor: float, n_columns: int | None = None) -> Any:
    """Return `matrix` as a SciPy sparse array with each row scaled to sum to `factor`. Empty rows stay empty."""
    return scale_rows(matrix, factor * compute_reciprocal(matrix.sum_rows()), n_columns)
