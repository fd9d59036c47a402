"""The Katz proximity, which sums all directed walks with exponential damping by length. It is HOPE's default."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from arcvec.backends.interface import Backend
from arcvec.backends.series import Series
from arcvec.errors import SettingError, check_in_range
from arcvec.graph.graph import Graph
from arcvec.proximity.base import Proximity
from arcvec.proximity.truncation import find_truncation_power


@dataclass
class Katz(Proximity):
    """The Katz index: S = (I − βA)⁻¹ · βA = Σ_{l ≥ 1} (βA)^l, which requires β < 1/ρ(A) for the spectral radius ρ.

    Parameters
    ----------
    beta : float, optional
        β, the damping per step. The default is 0.5/σ₁(A), where σ₁ is the largest singular value. Unlike 0.5/ρ(A),
        that is safe on acyclic and nearly acyclic graphs.

    Examples
    --------
    >>> round(Katz(beta=0.1).score([("a", "b"), ("b", "c")], "a", "c"), 6)
    0.01
    """

    name = "katz"
    beta: float | None = None

    def fit(self, graph: Graph, backend: Backend | None = None, seed: int = 0) -> Self:
        if self.beta is not None:
            return self
        return replace(self, beta=0.5 / (estimate_spectral_norm(graph.outgoing.to_scipy()) or 1))

    def series(self, graph: Graph) -> Series:
        beta, adjacency = self.fit(graph).beta, graph.outgoing.to_scipy()
        check_in_range("beta", beta, 0, np.inf)
        assert beta is not None
        if (
            self.beta is not None
            and beta * (radius := estimate_spectral_radius(adjacency, threshold=0.9 / beta)) >= 1 - 1e-6
        ):
            raise SettingError(
                f"Katz diverges for beta = {beta:g}: on this graph it must be below 1/ρ(A) = {1 / radius:.6g}"
            )
        step = adjacency * np.float32(beta)
        with np.errstate(over="ignore", invalid="ignore"):
            return Series.of(step, [0] + [1] * find_truncation_power(step, "beta"))


def estimate_spectral_norm(matrix: Any) -> float:
    """Return the largest singular value of `matrix`, by power iteration.

    It is accurate to about three digits, which is sufficient given the factor 0.5 in the default `beta`.
    """
    if not matrix.nnz:
        return 0.0
    scale = matrix.data.max()
    matrix, vector, estimate = matrix / scale, np.ones(matrix.shape[0], np.float32), 0.0
    for _ in range(200):
        product = matrix @ vector
        previous = estimate
        estimate = float(np.sqrt(np.square(product, dtype=float).sum() / np.square(vector, dtype=float).sum()))
        if estimate - previous < 1e-4 * estimate:
            break
        vector = matrix.T @ product
        vector /= vector.max()
    return estimate * float(scale)


def estimate_spectral_radius(matrix: Any, threshold: float = 0) -> float:
    """Return an upper bound on ρ of the non-negative `matrix`, refined until it converges or is at most `threshold`.

    Only edges within strongly connected components affect ρ. On those, max(A·x / x) bounds ρ for any positive x
    (Collatz and Wielandt), and shifted power iteration makes the bound converge even on cycles.
    """
    from scipy.sparse.csgraph import connected_components

    component_count, labels = connected_components(matrix, connection="strong")
    cyclic = matrix.astype(np.float64).tocoo()
    cyclic.data[labels[cyclic.row] != labels[cyclic.col]] = 0
    cyclic, vector, bound = cyclic.tocsr(), np.ones(len(labels)), 0.0
    for _ in range(1000):
        product = cyclic @ vector
        ratios = product / vector
        bound = float(ratios.max())
        if bound <= threshold or bound - ratios[labels == labels[ratios.argmax()]].min() < 1e-7 * bound:
            break
        vector = product + 0.25 * bound * vector
        vector = np.maximum(vector / np.bincount(labels, vector, component_count)[labels], 1e-300)
    return bound
