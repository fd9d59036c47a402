"""The `ListBuilder` implementations, which convert a proximity's top-k rows to weighted lists for listwise training."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from arcvec.graph.csr import Csr, RankedLists, convert_lengths_to_offsets
from arcvec.graph.domain import Domain

TopKFunction = Callable[[np.ndarray, int], Csr]

SEGMENT_WEIGHT = 50  # The total weight of the tied entries, and also of the ranked ones, for a source of mean degree.
DEGREE_EXPONENT = 0.7  # A list's weight is proportional to its number of tied entries raised to this power.
SELF_WEIGHT = 0.5  # The weight of a source in its own list, where a known target has a mean weight of 1.
MAX_GAIN = 10  # The largest gain in ELTRA's discounted cumulative gain (DCG), which the source itself has.


@dataclass
class BaseListBuilder:
    """Builds a list for each row in `sources`, and an empty list for every other row.

    `get_top_k(sources, k)` returns each source's k highest-scoring nodes. If `domain` is two-sided, lists contain
    only targets, and therefore not the source itself.
    """

    get_top_k: TopKFunction
    outgoing: Csr
    sources: np.ndarray
    list_length: int
    domain: Domain = field(kw_only=True)
    _source_mask: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self._source_mask = np.zeros(self.n_nodes, bool)
        self._source_mask[self.sources] = True
        self.list_length = min(self.list_length, self.domain.n_targets)

    @property
    def n_nodes(self) -> int:
        return self.outgoing.n_rows

    @property
    def max_entries(self) -> int:
        return len(self.sources) * (self.list_length + 1) + len(self.outgoing.columns)

    def __call__(self, rows: np.ndarray) -> RankedLists:
        has_list = self._source_mask[rows]
        lengths, n_tied = np.zeros(len(rows), np.int64), np.zeros(len(rows), np.int32)
        lists, n_tied[has_list] = self.build_weighted_lists(rows[has_list])
        lengths[has_list] = lists.get_row_lengths()
        return RankedLists(convert_lengths_to_offsets(lengths), lists.columns, lists.values, n_tied)

    def build_weighted_lists(self, sources: np.ndarray) -> tuple[Csr, np.ndarray | int]:
        """Return the lists of `sources`, with weights as values, and the number of tied entries in each list."""
        raise NotImplementedError


def _build_self_lists(sources: np.ndarray, weight: float) -> Csr:
    return Csr(np.arange(len(sources) + 1), sources, np.full(len(sources), weight, np.float32))


def _scale_lists(lists: Csr, factors: np.ndarray) -> Csr:
    return lists._replace(values=lists.get_weights() * np.repeat(factors.astype(np.float32), lists.get_row_lengths()))


@dataclass
class PositionListBuilder(BaseListBuilder):
    """Builds ELTRA's lists: the source, followed by its nodes of highest proximity.

    In source u's list, position i has a weight proportional to w_u · i^−p, where w_u is the list's DCG and p is
    `position_decay`.
    """

    position_decay: float

    def build_weighted_lists(self, sources: np.ndarray) -> tuple[Csr, int]:
        top_k = self.get_top_k(sources, max(1, self.list_length - (not self.domain.is_two_sided)))
        lists = _build_self_lists(sources, 1).concatenate_per_row(top_k)
        ranks = np.arange(1, self.list_length + 2)
        gains = np.floor(MAX_GAIN * np.minimum(lists.values, 1) + 1e-5) / np.log2(ranks + 1)[lists.get_indices_in_row()]
        dcg = lists._replace(values=gains).sum_rows()
        if self.domain.is_two_sided:
            lists = top_k  # The source still counts in w_u, which would otherwise be 0 for most sources.
        position_weights = ranks ** -float(self.position_decay)
        # w_u is slightly above 10, so the weights of a list sum to about 100.
        position_weights *= 10 / position_weights[: self.list_length].sum()
        lists = lists._replace(values=position_weights.astype(np.float32)[lists.get_indices_in_row()])
        return _scale_lists(lists, dcg), 0


@dataclass
class TiedListBuilder(BaseListBuilder):
    """Builds the default method's lists: the source and its known targets, tied, then the most likely new targets."""

    def build_weighted_lists(self, sources: np.ndarray) -> tuple[Csr, np.ndarray]:
        known, ranked = self.outgoing.take(sources), self.get_top_k(sources, self.list_length)
        # The square root prevents one high-weight edge from dominating the others.
        known = _normalize_lists(known._replace(values=np.sqrt(known.get_weights())), known.get_row_lengths())
        includes_self = not self.domain.is_two_sided
        tied = _build_self_lists(sources, SELF_WEIGHT).concatenate_per_row(known) if includes_self else known
        mean_tied = includes_self + len(self.outgoing.columns) / self.domain.n_sources
        return combine_tied_and_ranked(tied, ranked, mean_tied), tied.get_row_lengths()


def combine_tied_and_ranked(tied: Csr, ranked: Csr, mean_tied: float) -> Csr:
    """Weight the entries of `tied` and `ranked`, and concatenate them per row.

    The values of `ranked` are odds in descending order. `mean_tied` is the mean number of tied entries per source.
    """
    # Relative to the first entry of each list, so at most 1.
    relative_odds = ranked.values / ranked.values[np.repeat(ranked.offsets[:-1], ranked.get_row_lengths())]
    # The first term decays quickly, and orders the top entries. The second keeps the rest above unlisted nodes.
    ranked = ranked._replace(values=relative_odds**1.1 + 0.08 * relative_odds**0.35)
    degree_factor = (np.maximum(tied.get_row_lengths(), 1) / mean_tied) ** DEGREE_EXPONENT
    segment_weights = SEGMENT_WEIGHT * degree_factor
    return _normalize_lists(tied, segment_weights).concatenate_per_row(_normalize_lists(ranked, segment_weights))


def _normalize_lists(lists: Csr, totals: np.ndarray) -> Csr:
    """Scale each list so that its values sum to its element of `totals`."""
    return _scale_lists(lists, totals / np.maximum(lists.sum_rows(), 1e-30))
