"""The learned parameters of PathMix and the ranker, as plain data. The field names are keys in the model file."""

import math
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from arcvec.ranking.metapaths import CHANNEL_PREFIXES, METAPATHS, add_channel_prefixes


class Mlp(Struct, frozen=True, forbid_unknown_fields=True):
    """An MLP with one hidden layer and a linear term: logit = linear · x + output · ReLU(hidden · (x, 1))."""

    features: list[str]  # the feature name of each element of x
    linear: list[float]  # one weight per input
    hidden: list[list[float]] = []  # per hidden unit: one weight per input, then the bias
    output: list[float] = []  # one weight per hidden unit

    def __post_init__(self) -> None:
        widths = {len(self.features), len(self.linear), *(len(unit) - 1 for unit in self.hidden)}
        if len(widths) > 1 or len(self.hidden) != len(self.output):
            raise ValueError(
                f"the MLP has {len(self.features)} inputs, {len(self.hidden)} hidden units, {len(self.output)} output "
                f"weights and layer widths {sorted(widths)}; expected one output weight per unit, and every width "
                "to equal the input count"
            )
        if not math.isfinite(sum(self.linear) + sum(self.output) + sum(map(sum, self.hidden))):
            raise ValueError("the MLP's weights contain NaN or infinity; expected finite values")


class PathMixFit(Struct, frozen=True, forbid_unknown_fields=True):
    """The result of fitting PathMix: the mix's parameters (see `MetapathMix`), the MLPs, and summary statistics."""

    theta: dict[str, float]  # weight by metapath name, with its channel prefix
    exponents: dict[str, float]  # exponent by name of the target's node feature
    tau: float  # inverse softmax temperature
    mlp: Mlp | None = None  # None if the mix alone ranks the candidates
    metapath_fractions: dict[str, float] = {}  # by metapath: its mean fraction of the mix score over the held-out edges
    held_out_edges: int = 0  # number of held-out edges among the training candidates
    is_temporal_holdout: bool = False  # whether the held-out edges were the newest ones, rather than random
    cold_mlp: Mlp | None = None  # the MLP for sources that have attributes but no edges
    uses_time: bool = False  # whether the walks have recency channels, and the nodes recency features
    uses_attributes: bool = False  # whether attribute walks retrieve candidates and give features
    uses_low_rank: bool = False  # whether `mlp` has the features of a `LowRankBasis`

    def __post_init__(self) -> None:
        theta_keys = set(add_channel_prefixes(METAPATHS, self.n_channels))
        if self.theta.keys() != theta_keys or not self.metapath_fractions.keys() <= set(METAPATHS):
            raise ValueError(
                f"theta has the keys {list(self.theta)} and metapath_fractions has {list(self.metapath_fractions)}; "
                f"expected the metapaths {METAPATHS}, in theta once per channel"
            )

    @property
    def n_channels(self) -> int:
        return len(CHANNEL_PREFIXES) if self.uses_time else 1


class Ranker(Struct, frozen=True, forbid_unknown_fields=True):
    """A correction that also uses the embeddings. `recommend` scores by PathMix's logit plus the correction's."""

    correction: Mlp | None = None


class LowRankBasis(NamedTuple):
    """Approximate leading right singular vectors of the scaled adjacency matrix, for the low-rank features."""

    targets: np.ndarray  # int32 rows of the nodes that the basis covers
    vectors: np.ndarray  # shape (len(targets), rank), with columns in order of descending singular value
