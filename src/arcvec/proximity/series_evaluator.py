"""The evaluator for proximities that are a `Series`. It computes single rows by sparse walks, never the full matrix."""

import numpy as np

from arcvec.backends.cpu.kernels import series_walks
from arcvec.backends.cpu.kernels.frontier import UNLIMITED_BUDGET
from arcvec.backends.cpu.kernels.top_k import decode_top_k
from arcvec.backends.series import Series
from arcvec.errors import InputError
from arcvec.graph.csr import Csr
from arcvec.utils.threads import ThreadLocalFactory


class SeriesEvaluator:
    """The `ProximityEvaluator` of a `Series`. If `candidate_mask` is specified, `get_top_k` returns only its nodes."""

    def __init__(self, series: Series, budget: int | None, candidate_mask: np.ndarray | None = None) -> None:
        self._series = series
        self._candidate_mask = np.ones(series.step.n_rows, bool) if candidate_mask is None else candidate_mask.copy()
        # Beyond four terms, the budget per step shrinks, so that a row's cost does not grow with the series' length.
        self._budget = UNLIMITED_BUDGET if budget is None else int(budget) * 4 // max(4, len(series.coefficients))
        self._workspace = ThreadLocalFactory(series_walks.SeriesWorkspace.allocate, series.step.n_rows)

    def get_top_k(self, sources: np.ndarray, k: int) -> Csr:
        keys = np.empty((len(sources), k), np.int64)
        series_walks.find_series_top_k(
            self._series, sources, self._candidate_mask, self._budget, self._workspace(), keys
        )
        top_targets = decode_top_k(keys, k)
        check_finite_scores(top_targets.values)
        return top_targets

    def score_pairs(self, sources: np.ndarray, requested: Csr) -> np.ndarray:
        requested = requested._replace(values=np.empty(len(requested.columns), np.float32))
        series_walks.compute_series_entries(self._series, sources, self._budget, self._workspace(), requested)
        check_finite_scores(requested.values)
        return requested.values

    def compute_unseen_row(self, nodes: np.ndarray, weights: np.ndarray) -> Csr:
        """Return the row of scores of an unseen source, whose first step puts `weights` on the distinct `nodes`."""
        workspace = self._workspace()
        workspace.frontier[: len(nodes)], workspace.frontier_weights[: len(nodes)] = nodes, weights
        count = series_walks.sum_after_first_step(self._series, len(nodes), self._budget, workspace)
        reached = workspace.reached[:count].copy()
        row = Csr(np.array([0, count]), reached, workspace.sums[reached])
        workspace.sums[reached] = 0
        check_finite_scores(row.values)
        return row

    def compute_power_diagonal(self, nodes: np.ndarray, transposed: Csr, power: int) -> np.ndarray:
        """Return (step^power)[v, v] for each v in `nodes`. `transposed` is the transpose of the series' step matrix."""
        out = np.empty(len(nodes))
        series_walks.compute_power_diagonal(
            self._series.step, transposed, power, nodes, self._budget, self._workspace(), out
        )
        return out


def check_finite_scores(scores: np.ndarray) -> None:
    if not np.isfinite(scores).all():
        raise InputError("the scores overflow float32: scale the edge weights down")
