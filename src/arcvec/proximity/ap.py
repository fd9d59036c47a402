"""The AP-score proximity, which ELTRA trains on: CRW with separate weights for forward and backward steps."""

from dataclasses import dataclass

from arcvec.backends.series import Series
from arcvec.errors import check_in_range
from arcvec.graph.graph import Graph
from arcvec.proximity.base import ProximityContext
from arcvec.proximity.crw import CRW


@dataclass
class AP(CRW):
    """Equation 5 of the ELTRA paper: CRW with M = C/2 · (ω·Q + (1 − ω)·Wᵀ), and 0 for (u, v) where v → u.

    That rule also sets the scores of mutual edges to 0, which gives poor results on social graphs.

    Parameters
    ----------
    decay, iterations
        As for `CRW`.
    omega : float
        ω, the weight of a forward step, between 0 and 1.
    keep_mutual : bool
        Whether mutual edges keep their score.

    Examples
    --------
    >>> [node for node, _ in AP().top_k([("a", "b"), ("b", "c")], nodes="b")]
    ['c']
    """

    name = "ap"
    omega: float = 0.6
    keep_mutual: bool = False

    def get_direction_weights(self) -> tuple[float, float]:
        check_in_range("omega", self.omega, 0, 1)
        return self.omega, 1 - self.omega

    def build_series(self, graph: Graph, context: ProximityContext) -> Series:
        masked = graph.incoming
        if self.keep_mutual:
            masked = masked.filter_entries(~graph.reversed().mutual)
        return super().build_series(graph, context)._replace(masked=masked)
