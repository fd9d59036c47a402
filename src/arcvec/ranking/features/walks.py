"""Pair features that are derived from the walk scores: the total mix score, and each metapath's fraction of it."""

import numpy as np

from arcvec.backends.cpu.kernels.pair_features import write_walk_features
from arcvec.ranking.features.base import CandidatePairs
from arcvec.ranking.metapaths import CHANNEL_PREFIXES, FITTED_LANES, METAPATHS, add_channel_prefixes

# Added to each metapath's weight in the fraction features, so that the MLP can use metapaths that the mix has dropped.
FRACTION_FLOOR = 0.02
LOG_MIX, FLOORED_LOG_MIX = "log mix", "floored log mix"
# Column of "reached" in the feature matrix. It is constant because `WalkExtractor` is always the first extractor.
REACHED_COLUMN = 2
# These features have no floor. Training excludes them, so only MLPs from model file format 1 use them.
UNBOUNDED_FEATURES = add_channel_prefixes([LOG_MIX], len(CHANNEL_PREFIXES))


class WalkExtractor:
    """The `FeatureExtractor` for walk scores.

    Per channel, it writes the log of the mix score, that log with a floor, whether any metapath reaches the target,
    and the square root of each metapath's fraction of the score.
    """

    def __init__(self, lane_weights: np.ndarray) -> None:
        """`lane_weights` is `MetapathMix.lane_weights`, with one row per channel."""
        self.names = add_channel_prefixes([LOG_MIX, FLOORED_LOG_MIX, "reached", *METAPATHS], len(lane_weights))
        self._mix_weights = lane_weights / lane_weights.sum(axis=1, keepdims=True)
        self._fraction_weights = self._mix_weights.copy()
        self._fraction_weights[:, FITTED_LANES] += FRACTION_FLOOR

    def write_features(self, pairs: CandidatePairs, out: np.ndarray, first_column: int) -> None:
        write_walk_features(pairs.walk_scores, self._mix_weights, self._fraction_weights, out, first_column)
