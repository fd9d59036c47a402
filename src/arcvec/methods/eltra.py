"""The ELTRA method (Hamedani, Ryu and Kim, CIKM 2023): listwise training on each node's top nodes by a proximity."""

import numpy as np

from arcvec.graph.graph import Graph
from arcvec.methods.listwise_method import ListwiseMethod
from arcvec.model.settings import EltraSettings
from arcvec.proximity.base import Proximity, ProximityEvaluator
from arcvec.proximity.rwr import RWR
from arcvec.training.ranked_lists import BaseListBuilder, PositionListBuilder

MAX_LIST_ENTRIES = 400_000_000  # Total entries above which the lists are truncated. They take 3.2 GB.
MIN_TRUNCATED_LENGTH = 100  # Truncation leaves at least this many entries per list.


class EltraMethod(ListwiseMethod[EltraSettings]):
    """A listwise method whose list entries are weighted by their position."""

    settings_type = EltraSettings
    default_proximity = "ap-mutual"

    @classmethod
    def create_proximity(cls, name: str) -> Proximity:
        return RWR(alpha=0.85, iterations=10) if name == "rwr" else super().create_proximity(name)  # The paper's ELT-R.

    def compute_list_length(self, graph: Graph) -> int:
        """Return `list_length` if set, or else the paper's t = t′ · round(m/n), at least t′, truncated for memory.

        t′ is `list_factor`, m is the number of edges, and n is the number of nodes that have lists.
        """
        if self.settings.list_length is not None:
            return self.settings.list_length
        n_sources = graph.domain.n_sources
        length = self.settings.list_factor * max(1, round(graph.n_edges / n_sources))
        return min(length, max(MIN_TRUNCATED_LENGTH, MAX_LIST_ENTRIES // n_sources))

    def create_lists(self, graph: Graph, evaluator: ProximityEvaluator, sources: np.ndarray) -> BaseListBuilder:
        length, decay = self.compute_list_length(graph), self.settings.position_decay
        return PositionListBuilder(evaluator.get_top_k, graph.outgoing, sources, length, decay, domain=graph.domain)
