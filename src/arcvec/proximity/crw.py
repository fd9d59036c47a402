"""The CRW proximity: random walks that may follow an edge in either direction at each step. `AP` extends it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from arcvec.backends import open_backend
from arcvec.backends.series import Series
from arcvec.errors import check_in_range, check_integer
from arcvec.graph.graph import Graph
from arcvec.proximity.base import Proximity, ProximityContext, build_transition_matrix
from arcvec.utils.chunking import split_rows

# Upper bound on the parameter `iterations`.
MAX_ITERATIONS = 100


@dataclass
class CRW(Proximity):
    """Bidirectional random walks: Equations 1 to 4 of the ELTRA paper (Hamedani, Ryu and Kim, CIKM 2023).

    From X = I, repeat X ← M·X and reset the diagonal to 1, where M = C/2 · (Q + Wᵀ), Q is the
    row-normalized adjacency matrix, Wᵀ its row-normalized transpose, and C is `decay`.

    Parameters
    ----------
    decay : float
        C, between 0 and 1.
    iterations : int
        The maximum walk length, in steps.

    Examples
    --------
    >>> [(node, round(score, 3)) for node, score in CRW(iterations=2).top_k([("a", "b"), ("c", "b")], nodes="a")]
    [('b', 0.3), ('c', 0.045)]
    """

    name = "crw"
    decay: float = 0.6
    iterations: int = 3

    def get_direction_weights(self) -> tuple[float, float]:
        """Return the weights of a forward step and of a backward step."""
        return 1, 1

    def series(self, graph: Graph) -> Series:
        with open_backend() as backend:
            return self.build_series(graph, ProximityContext(backend))

    def build_series(self, graph: Graph, context: ProximityContext) -> Series:
        """Return X_k = Σ_l M^l · D_{k−l}, a form that holds because each diagonal reset adds a diagonal matrix D_j."""
        check_in_range("decay", self.decay, 0, 1)
        check_integer("iterations", self.iterations, maximum=MAX_ITERATIONS)
        forward_weight, backward_weight = (self.decay / 2 * weight for weight in self.get_direction_weights())
        step = build_transition_matrix(graph.outgoing, forward_weight)
        step = step + build_transition_matrix(graph.incoming, backward_weight)
        series = Series.of(step, np.ones(self.iterations + 1))
        return series._replace(column_scales=_compute_diagonal_resets(series, step, context), unit_diagonal=True)


def _compute_diagonal_resets(series: Series, step: Any, context: ProximityContext) -> np.ndarray:
    """Return the diagonals of D_k, ..., D_2, as float32 of shape (k − 1, n_nodes).

    D_0 = I and D_j = 1 − Σ_{l=1..j} diag(M^l) · D_{j−l}. D_1 is I, since there are no self-loops. A source needs D_j
    only at the nodes within k − j steps of it, so only those are computed for `context.sources`.
    """
    from arcvec.proximity.series_evaluator import SeriesEvaluator

    k, n_nodes = len(series.coefficients) - 1, series.step.n_rows
    evaluator, transposed = SeriesEvaluator(series, context.budget), series.step.transpose()
    is_needed = np.ones(n_nodes, bool) if context.sources is None else np.isin(np.arange(n_nodes), context.sources)
    diagonals, rows_per_task = np.zeros((k + 1, n_nodes)), 4096
    for power in range(k, 1, -1):
        tasks = split_rows(np.flatnonzero(is_needed).astype(np.int32), rows_per_task if power == 2 else 64)
        results = context.backend.map_local(
            partial(evaluator.compute_power_diagonal, transposed=transposed, power=power), tasks, "Closed walks"
        )
        diagonals[power, is_needed] = np.concatenate([[], *results])
        if not is_needed.all():
            is_needed |= step.T @ is_needed.astype(np.float32) > 0
    resets = np.ones((k + 1, n_nodes))
    for j in range(2, k + 1):
        resets[j] -= np.einsum("ln,ln->n", diagonals[1 : j + 1], resets[j - 1 :: -1])
    return np.ascontiguousarray(resets[:1:-1], np.float32)
