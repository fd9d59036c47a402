"""The metapaths that PathMix walks, their prior weights, and the scale of each step.

A metapath is a sequence of step types: O follows an edge (out), and I traverses one in reverse (in).
"""

from collections.abc import Sequence

import numpy as np

# The metapath of each SIMD lane of the walk kernel. Lane w extends to lane 2w by O, and to lane 2w + 1 by I.
LANE_METAPATHS = ["", "", "O", "I", "OO", "OI", "IO", "II", "OOO", "OOI", "OIO", "OII", "IOO", "IOI", "IIO", "III"]
# The mix omits lanes 0 and 1, which have no steps, and O, which reaches only existing out-neighbors.
FITTED_LANES = slice(3, None)
METAPATHS = LANE_METAPATHS[FITTED_LANES]
# A channel is one weighting of the edges. These are the name prefixes of the plain channel and, for graphs with
# timestamps, of two channels that weight recent edges more.
CHANNEL_PREFIXES = ["", "recent ", "latest "]
# Exponents of a node's degree in the step's direction, and of its total degree, in `compute_step_scales`.
DEGREE_EXPONENT, TOTAL_DEGREE_EXPONENT = -0.6, -0.2

# User-facing text for each metapath from source u to target v.
METAPATH_DESCRIPTIONS = {
    "I": "v links to u",
    "OO": "u links to someone who links to v",
    "OI": "u and v share a target",
    "IO": "someone links to both u and v",
    "II": "v links to someone who links to u",
    "OOO": "three links lead from u to v",
    "OOI": "u links to someone who shares targets with v",
    "OIO": "u shares targets with someone who links to v",
    "OII": "u shares targets with someone whom v links to",
    "IOO": "u shares sources with someone who links to v",
    "IOI": "u shares sources with someone whom v links to",
    "IIO": "someone who links to u shares sources with v",
    "III": "three links lead from v to u",
}
# Unnormalized weights. `compute_prior_weights` supplies those of the other metapaths.
PRIOR_METAPATH_WEIGHTS = {"OIO": 0.35, "OOI": 0.1, "IO": 0.1, "OO": 0.07, "OI": 0.07, "IOO": 0.07}


def compute_prior_weights(mutual_fraction: float) -> np.ndarray:
    """Return one weight per metapath, summing to 1: the initial values of a fit, which very small graphs keep.

    The weight of I (reciprocating an edge) grows with `mutual_fraction`, the fraction of edges that are mutual.
    """
    weights = np.array([PRIOR_METAPATH_WEIGHTS.get(metapath, 0.02) for metapath in METAPATHS])
    weights[METAPATHS.index("I")] = 0.01 + 0.6 * mutual_fraction
    return weights / weights.sum()


def add_channel_prefixes(names: Sequence[str], n_channels: int) -> list[str]:
    """Return `names` with the prefix of each of the first `n_channels` channels, grouped by channel."""
    return [prefix + name for prefix in CHANNEL_PREFIXES[:n_channels] for name in names]


def compute_step_scales(degrees: np.ndarray, total_degrees: np.ndarray) -> np.ndarray:
    """Return, per node, the factor by which a step along an edge of the node's mean weight multiplies a walk score.

    A random walk would divide by `degrees`, the degree in the step's direction. This factor penalizes that degree
    less, and also depends on `total_degrees` (in-degree + out-degree).
    """
    return np.maximum(degrees, 1) ** DEGREE_EXPONENT * np.maximum(total_degrees, 1) ** TOTAL_DEGREE_EXPONENT
