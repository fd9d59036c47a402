"""The metapath mix: the weighted sum of walk scores by which PathMix retrieves a source's candidates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from arcvec.ranking.metapaths import FITTED_LANES, LANE_METAPATHS, METAPATHS, add_channel_prefixes
from arcvec.ranking.parameters import PathMixFit

# Added to every mix score, so that its logarithm is finite for unreached pairs.
MIN_MIX = np.float32(1e-30)
# Added to each metapath's weight when the walk budget is allocated, since the MLP may use those that the mix dropped.
MIN_IMPORTANCE = 0.01


@dataclass(frozen=True, eq=False)
class MetapathMix:
    """The mix's parameters as arrays: logit = τ · (log Σ_w θ_w · walk_w + exponents · the target's node features)."""

    theta: np.ndarray  # shape (n_channels, len(METAPATHS))
    exponents: np.ndarray  # one per node feature
    tau: float  # inverse softmax temperature

    @classmethod
    def from_fit(cls, fit: PathMixFit, node_feature_names: Sequence[str]) -> "MetapathMix":
        """Convert the named weights of `fit` to arrays. A node feature that `fit.exponents` lacks gets 0."""
        theta = np.array([fit.theta[name] for name in add_channel_prefixes(METAPATHS, fit.n_channels)], np.float32)
        exponents = np.array([fit.exponents.get(name, 0) for name in node_feature_names], np.float32)
        return cls(theta.reshape(-1, len(METAPATHS)), exponents, fit.tau)

    def to_fit(self, node_feature_names: Sequence[str]) -> PathMixFit:
        """Convert the arrays to the named weights of a `PathMixFit`. This is the inverse of `from_fit`."""
        theta = dict(zip(add_channel_prefixes(METAPATHS, len(self.theta)), self.theta.ravel().tolist(), strict=True))
        exponents = dict(zip(node_feature_names, self.exponents.tolist(), strict=True))
        return PathMixFit(theta, exponents, self.tau, uses_time=len(self.theta) > 1)

    @cached_property
    def lane_weights(self) -> np.ndarray:
        """`theta` in the kernel's lane order: float32 of shape (n_channels, 16), with 0 in the lanes not fitted."""
        weights = np.zeros((len(self.theta), len(LANE_METAPATHS)), np.float32)
        weights[:, FITTED_LANES] = self.theta
        return weights

    def compute_importance(self) -> np.ndarray:
        """Return the priorities by which the walk kernel allocates its budget, of shape (2, n_channels, 16).

        Entry [direction, channel, lane] is the total weight of the metapaths that extend the metapath of `lane` with
        a step in `direction` (0 for O, 1 for I).
        """
        totals = self.lane_weights + np.float32(MIN_IMPORTANCE / len(self.theta))
        for lane in reversed(range(1, len(LANE_METAPATHS) // 2)):
            totals[:, lane] += totals[:, 2 * lane : 2 * lane + 2].sum(axis=1)
        return np.stack([np.tile(totals[:, direction::2], 2) for direction in (0, 1)])

    def compute_scores(self, walk_scores: np.ndarray) -> np.ndarray:
        """Return Σ_w θ_w · walk_w + `MIN_MIX` for each row of `walk_scores`, of shape (n_pairs, n_channels · 16)."""
        return np.einsum("ij,j->i", walk_scores, self.lane_weights.ravel()) + MIN_MIX

    def compute_logits(self, mix_scores: np.ndarray, target_features: np.ndarray) -> np.ndarray:
        """Return one logit per pair, from the result of `compute_scores` and the node features of its target."""
        return np.float32(self.tau) * (np.log(mix_scores) + np.einsum("ij,j->i", target_features, self.exponents))
