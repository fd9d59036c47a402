"""The arrangement of a graph for relational walks and features: its edges by node and step type, and its degrees.

A step type is a directed relation and, in a model that uses times, an age class. Two more lead to and from a node's
attribute neighbors.
"""

from functools import cached_property

import numpy as np

from arcvec.backends.constants import N_OCTAVES
from arcvec.backends.cpu.kernels.pair_paths import NeighborLists
from arcvec.backends.cpu.kernels.relation_walks import (
    GROUP_DTYPE,
    RelationWorkspace,
    StepGraph,
)
from arcvec.graph.csr import NO_VALUES, Csr, convert_lengths_to_offsets, encode_pair_keys
from arcvec.graph.graph import Graph
from arcvec.graph.relations import extract_triples, project_predicted
from arcvec.ranking.attributes.index import get_attribute_index
from arcvec.ranking.features.low_rank import LowRankExtractor, compute_low_rank_basis
from arcvec.ranking.features.nodes import NodeFeatureExtractor, NodeFeatures
from arcvec.ranking.features.recency import RecencyStatistics
from arcvec.ranking.metapaths import compute_step_scales
from arcvec.ranking.parameters import LowRankBasis
from arcvec.ranking.relational.parameters import (
    AGE_CLASS_BOUNDS,
    FIRST_RELATION_ROW,
    FROM_ATTRIBUTE_NEIGHBOR_ROW,
    TO_ATTRIBUTE_NEIGHBOR_ROW,
    WalkConfig,
    get_age_class_count,
)
from arcvec.utils.threads import ThreadLocalFactory

ROW_BITS = 16  # A step type's row fits in this many bits, given the limit on the relation count.


def compute_octaves(counts: np.ndarray) -> np.ndarray:
    """Return the uint8 bit length of each count, up to the last octave."""
    return np.minimum(np.frexp(counts)[1], N_OCTAVES - 1).astype(np.uint8)


def build_step_graph(
    n_nodes: int, nodes: np.ndarray, rows: np.ndarray, neighbors: np.ndarray, weights: np.ndarray | None
) -> StepGraph:
    """Group the edges from `nodes` to `neighbors` by node and by `rows`, which are their step types' table rows."""
    keys = nodes.astype(np.int64) << ROW_BITS | rows
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    counts, group_nodes = np.diff(starts, append=len(keys)), keys[starts] >> ROW_BITS
    groups = np.empty(len(starts), GROUP_DTYPE)
    groups["start"], groups["count"], groups["row"] = starts, counts, keys[starts] & (1 << ROW_BITS) - 1
    groups["scale"] = compute_step_scales(counts, np.bincount(nodes, minlength=n_nodes)[group_nodes])
    groups["octave"] = compute_octaves(counts)
    values = NO_VALUES
    if weights is not None and len(keys):
        values = weights[order].astype(np.float64)
        values = (values / np.repeat(np.add.reduceat(values, starts) / counts, counts)).astype(np.float32)
    offsets = convert_lengths_to_offsets(np.bincount(group_nodes, minlength=n_nodes))
    return StepGraph(offsets, groups, neighbors[order].astype(np.int32, copy=False), values)


class RelationalGraph:
    """A graph as `config` arranges it. It is thread-safe, and builds each structure on first use."""

    def __init__(self, graph: Graph, config: WalkConfig, basis: LowRankBasis | None = None) -> None:
        """`basis` is that of the predicted edges, if it is already computed."""
        self._basis = basis
        self.graph, self.config, self.triples = graph, config, extract_triples(graph)
        self.relation_count = len(graph.schema.relations)
        sources, targets, _, _, relations = self.triples
        assert relations is not None
        # Each triple appears twice: from its source, and then from its target.
        self._nodes, self._neighbors = np.concatenate([sources, targets]), np.concatenate([targets, sources])
        self._directed = np.concatenate([2 * relations, 2 * relations + 1])
        self.total_degrees = np.bincount(self._nodes, minlength=graph.n_nodes)
        self.total_octaves = compute_octaves(self.total_degrees)
        self.steps = self._build_steps()
        self._largest_nodes: dict[tuple[tuple[int, ...], int], np.ndarray] = {}
        self.workspace = ThreadLocalFactory(
            RelationWorkspace.allocate, graph.n_nodes, len(self.steps.groups), config.step_count
        )
        keys, counts = np.unique(encode_pair_keys(self._directed, self._nodes), return_counts=True)
        # By directed relation: the nodes that it leaves, with their numbers of edges.
        self.relation_degrees = Csr.from_keys(keys, 2 * self.relation_count, counts.astype(np.float32))

    def _build_steps(self) -> StepGraph:
        rows = FIRST_RELATION_ROW + self._directed.astype(np.int32) * get_age_class_count(self.config)
        if self.config.uses_time and self.graph.n_edges:
            assert self.triples.times is not None
            bounds = np.quantile(self.triples.times, 1 - np.array(AGE_CLASS_BOUNDS), method="higher")
            rows += np.tile((self.triples.times[:, None] < bounds).sum(axis=1), 2).astype(np.int32)
        weights = None if self.triples.weights is None else np.tile(self.triples.weights, 2)
        if not self.config.uses_attributes:
            return build_step_graph(self.graph.n_nodes, self._nodes, rows, self._neighbors, weights)
        similar = get_attribute_index(self.graph.nodes).neighbors
        attribute_rows = np.repeat([TO_ATTRIBUTE_NEIGHBOR_ROW, FROM_ATTRIBUTE_NEIGHBOR_ROW], len(similar.columns))
        return build_step_graph(
            self.graph.n_nodes,
            np.concatenate([self._nodes, similar.get_entry_rows(), similar.columns]),
            np.concatenate([rows, attribute_rows]),
            np.concatenate([self._neighbors, similar.columns, similar.get_entry_rows()]),
            np.concatenate([np.ones(len(rows)) if weights is None else weights, np.tile(similar.values**2, 2)]),
        )

    def build_unseen_steps(self, links: np.ndarray, directed_relation: int, similar: Csr) -> StepGraph:
        """Return the first steps of one unseen node: its new `links`, and its one row of attribute neighbors."""
        link_row = FIRST_RELATION_ROW + directed_relation * get_age_class_count(self.config)
        rows = np.repeat([link_row, TO_ATTRIBUTE_NEIGHBOR_ROW], [len(links), len(similar.columns)])
        weights = np.concatenate([np.ones(len(links)), similar.get_weights() ** 2])
        return build_step_graph(1, np.zeros(len(rows), int), rows, np.concatenate([links, similar.columns]), weights)

    def get_degrees(self, directed_relation: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted rows that have edges in `directed_relation`, which may be "any", and their edge counts."""
        if directed_relation < self.relation_degrees.n_rows:
            entries = slice(*self.relation_degrees.offsets[directed_relation : directed_relation + 2])
            return self.relation_degrees.columns[entries], self.relation_degrees.values[entries]
        predicted = project_predicted(self.graph)
        degrees = (predicted.incoming if directed_relation % 2 else predicted.outgoing).get_row_lengths()
        return np.flatnonzero(degrees).astype(np.int32), degrees[degrees > 0].astype(np.float32)

    def compute_log_degrees(self, directed_relation: int) -> np.ndarray:
        """Return log(1 + edges in `directed_relation`) for every row, and 0 for one unseen node after them."""
        rows, counts = self.get_degrees(directed_relation)
        log_degrees = np.zeros(self.graph.n_nodes + 1, np.float32)
        log_degrees[rows] = np.log1p(counts)
        return log_degrees

    def get_largest_nodes(self, node_types: tuple[int, ...], count: int) -> np.ndarray:
        """Return the int32 rows of the `count` nodes of highest total degree that have one of `node_types`.

        If an update has removed all nodes of those types, any type qualifies, so that the result is never empty.
        """
        if (node_types, count) not in self._largest_nodes:
            has_type = np.isin(self.graph.nodes.types, node_types)
            rows = np.flatnonzero(has_type | ~has_type.any()).astype(np.int32)
            self._largest_nodes[node_types, count] = rows[np.argsort(-self.total_degrees[rows], kind="stable")[:count]]
        return self._largest_nodes[node_types, count]

    @cached_property
    def ones(self) -> np.ndarray:
        return np.ones(self.graph.n_nodes, np.float32)

    @cached_property
    def frequent_directed_relations(self) -> list[int]:
        return [2 * relation + is_in for relation in self.config.frequent_relations for is_in in (0, 1)]

    @cached_property
    def node_extractor(self) -> NodeFeatureExtractor:
        """The extractor of both endpoints' total degrees, degrees in the frequent relations, and recency."""
        directed = self.frequent_directed_relations
        columns = [np.log1p(self.total_degrees), *(self.compute_log_degrees(index)[:-1] for index in directed)]
        names = ["degree", *(f"degree {index}" for index in directed)]
        groups = [NodeFeatures(names, np.column_stack(columns), self._compute_unseen_degrees)]
        if self.config.uses_time:
            groups.append(RecencyStatistics(self.graph).compute_node_features())
        return NodeFeatureExtractor(groups)

    @cached_property
    def low_rank_extractor(self) -> LowRankExtractor:
        predicted = project_predicted(self.graph)
        return LowRankExtractor(predicted, self._basis or compute_low_rank_basis(predicted))

    def _compute_unseen_degrees(self, links: Csr) -> np.ndarray:
        """Return only a total degree. `RelationScorer` adds the degree in the relation of the links."""
        return np.log1p(np.outer(links.get_row_lengths(), [1] + [0] * len(self.frequent_directed_relations)))

    @cached_property
    def neighbor_lists(self) -> NeighborLists:
        order = np.argsort(encode_pair_keys(self._nodes, self._neighbors), kind="stable")
        return NeighborLists(
            convert_lengths_to_offsets(self.total_degrees), self._neighbors[order], self._directed[order]
        )
