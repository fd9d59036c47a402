"""The rooted PageRank proximity, also called random walk with restart (RWR)."""

from dataclasses import dataclass

import numpy as np

from arcvec.backends.series import Series
from arcvec.errors import check_in_range, check_integer
from arcvec.graph.graph import Graph
from arcvec.proximity.base import Proximity, build_transition_matrix
from arcvec.proximity.truncation import MAX_TERMS, find_truncation_power


@dataclass
class RWR(Proximity):
    """Rooted PageRank: S = (I − αQ)⁻¹ · (1 − α), where Q is the row-normalized adjacency matrix.

    Parameters
    ----------
    alpha : float
        α, the probability that the walk continues at each step, between 0 and 1.
    iterations : int, optional
        The highest power in the series. By default, terms are added until the series converges.

    Examples
    --------
    >>> RWR(alpha=0.5).score([("a", "b"), ("b", "c")], "a", "c")
    0.125
    """

    name = "rwr"
    alpha: float = 0.5
    iterations: int | None = None

    def series(self, graph: Graph) -> Series:
        check_in_range("alpha", self.alpha, 0, 1)
        step = build_transition_matrix(graph.outgoing, self.alpha)
        max_power = find_truncation_power(step, "alpha") if self.iterations is None else self.iterations
        check_integer("iterations", max_power, maximum=MAX_TERMS)
        return Series.of(step, np.full(max_power + 1, 1 - self.alpha))
