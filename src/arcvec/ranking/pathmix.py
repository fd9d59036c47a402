"""The public `PathMix` proximity, which connects this package's training and evaluation to the `Proximity` API."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from arcvec.backends.interface import Backend
from arcvec.errors import InputError, check_integer
from arcvec.graph.graph import Graph
from arcvec.proximity.base import Proximity, ProximityContext, compute_reciprocal, compute_training_budget, scale_rows
from arcvec.proximity.paths import Paths, find_strongest_paths
from arcvec.ranking.metapaths import METAPATH_DESCRIPTIONS, METAPATHS, add_channel_prefixes, compute_step_scales
from arcvec.ranking.parameters import LowRankBasis, PathMixFit
from arcvec.utils.threads import limit_blas_threads

if TYPE_CHECKING:
    from arcvec.ranking.evaluator import PathMixEvaluator
    from arcvec.ranking.walker import MetapathWalker


@dataclass
class PathMix(Proximity):
    """A weighted sum of walks along 13 metapaths, with weights that are fitted to the graph.

    A metapath is a sequence of one to three edge directions. Existing out-neighbors score above 1, and all other
    nodes below.

    Parameters
    ----------
    rerank : bool
        Whether a small neural network corrects the sum, from the features of both nodes and each metapath's score.
    learned : optional
        The fitted parameters. `fit` returns a copy in which they are set.
    budget : int, optional
        The maximum number of edges that one step of a walk follows, if below the default. Lower values are faster.

    Examples
    --------
    >>> [node for node, _ in PathMix().top_k([("a", "x"), ("b", "x"), ("b", "y")], nodes="a")]
    ['x', 'y', 'b']
    """

    name = "pathmix"
    rerank: bool = True
    learned: PathMixFit | None = field(default=None, repr=False)
    budget: int | None = None

    def fit(self, graph: Graph, backend: Backend, seed: int = 0) -> Self:
        if self.budget is not None:
            check_integer("budget", self.budget)
        if self.learned is not None:
            return self
        from arcvec.ranking.fitting import fit_pathmix

        budget = min(compute_training_budget(graph), self.budget or compute_training_budget(graph))
        return replace(self, learned=fit_pathmix(graph, backend, seed, budget, self.rerank))

    def create_evaluator(self, graph: Graph, context: ProximityContext) -> "PathMixEvaluator":
        from arcvec.ranking.evaluator import PathMixEvaluator

        assert self.learned is not None
        walker = self.create_walker(graph, self.compute_basis(graph), context.budget, context.target_filter)
        return PathMixEvaluator(walker, self.learned)

    def compute_basis(self, graph: Graph) -> LowRankBasis | None:
        """Return the low-rank basis of `graph`, or None if the MLP uses no low-rank feature."""
        from arcvec.ranking.features.low_rank import compute_low_rank_basis

        assert self.learned is not None
        with limit_blas_threads():
            return compute_low_rank_basis(graph) if self.learned.uses_low_rank else None

    def create_walker(
        self, graph: Graph, basis: LowRankBasis | None, budget: int | None, target_filter: np.ndarray | None
    ) -> "MetapathWalker":
        """Return a walker on `graph` with the smaller of `budget` and `self.budget`. See `ProximityContext`."""
        from arcvec.ranking.walker import MetapathWalker

        assert self.learned is not None
        if self.learned.uses_time and graph.history is None:
            raise InputError("this PathMix was fitted to a graph with times, and this graph has none")
        budget = min((limit for limit in (budget, self.budget) if limit is not None), default=None)
        return MetapathWalker(graph, budget, self.learned.uses_time, basis, target_filter, self.learned.uses_attributes)

    def find_paths(self, graph: Graph, source: int, target: int, count: int, backend: Backend) -> Paths:
        """Return the `count` strongest paths by the mix, without the MLP, with each metapath's channels summed."""
        assert self.learned is not None
        total_degrees, steps = graph.outgoing.get_row_lengths() + graph.incoming.get_row_lengths(), {}
        for step_type, adjacency in ("O", graph.outgoing), ("I", graph.incoming):
            row_scales = (
                compute_step_scales(adjacency.get_row_lengths(), total_degrees)
                * adjacency.get_row_lengths()
                * compute_reciprocal(adjacency.sum_rows())
            )
            steps[step_type] = scale_rows(adjacency, row_scales)
        theta = self.learned.theta
        weights = {
            metapath: sum(theta[name] for name in add_channel_prefixes([metapath], self.learned.n_channels))
            for metapath in METAPATHS
        }
        return find_strongest_paths(graph, steps, {"O": 1} | weights, source, target, count)

    def findings(self) -> list[tuple[str, float]]:
        """Return each metapath's description and its fraction of the held-out edges' scores, largest first."""
        assert self.learned is not None
        return sorted(
            (
                (METAPATH_DESCRIPTIONS[metapath], fraction)
                for metapath, fraction in self.learned.metapath_fractions.items()
            ),
            key=lambda item: -item[1],
        )
