"""Generators of synthetic graphs, for `arcvec generate`, examples and benchmarks."""

import math

import numpy as np

from arcvec.errors import SettingError, check_in_range, check_integer, format_option
from arcvec.graph.categories import Categories
from arcvec.graph.events import EdgeEvents
from arcvec.graph.graph import Graph
from arcvec.graph.ids import MAX_NODES
from arcvec.graph.nodes import Nodes
from arcvec.utils.memory import check_memory
from arcvec.utils.progress import report_progress
from arcvec.utils.random import create_keyed_rng

BYTES_PER_EDGE = 60  # Estimated memory per generated edge, for the memory check.
MAX_EDGES = 2**30

# Forest-fire model: default edges per node and burn probabilities, which give the density of the HOPE slides' graph.
FIRE_EDGES_PER_NODE, DEFAULT_FORWARD, DEFAULT_BACKWARD = 14.5, 0.36, 0.32
MAX_BURN_PROBABILITY = 0.99
MAX_UNCONTROLLED_DEGREE = 200  # Maximum mean out-degree if no edge count is requested.
# A feedback controller adjusts the burn probabilities after each chunk of nodes. A chunk grows the graph by
# 1 / GROWTH_DIVISOR, and by at most MAX_NODES_PER_CHUNK nodes.
MAX_NODES_PER_CHUNK, GROWTH_DIVISOR = 2000, 50
# Each adjustment adds CONTROLLER_GAIN · log(target degree / observed degree) to `control`, and a probability p is used
# as p^exp(−control). The two ranges clip the logarithm and `control`.
CONTROLLER_GAIN, LOG_ERROR_RANGE, CONTROL_RANGE = 0.03, (-2, 1), (-5, 2)

# Community model. A node's popularity is its sampling weight as a target, and its activity is its weight as a source.
COMMUNITY_EDGES_PER_NODE = 15
SIZE_SHAPE, POPULARITY_SHAPE, ACTIVITY_SHAPE = 1.5, 1.3, 2.0  # Pareto shapes. A lower value gives a heavier tail.
MIN_POPULARITY, MIN_ACTIVITY = 0.3, 0.5
# Minimum community size as a multiple of the mean out-degree, and the maximum number of nodes above that minimum.
MIN_SIZE_PER_DEGREE, MAX_EXTRA_SIZE = 4, 20_000
# Percentages of the sampled edges that stay in a community, go to any node, close a triangle, and reverse an edge.
LOCAL_PERCENT, GLOBAL_PERCENT, TRIANGLE_PERCENT, RECIPROCAL_PERCENT = 50, 15, 25, 10
MAX_ROUNDS = 12  # Maximum number of sampling rounds. Duplicate edges are dropped, so later rounds replace them.
EDGE_TOLERANCE_DIVISOR = 1000  # Sampling stops when at most 1 / this of the requested edges are missing.

RELATION_NOISE = 0.1  # Fraction of the edges of `generate_relations` whose relation is drawn uniformly.


def forest_fire(
    nodes: int = 10_000,
    edges: int | None = None,
    *,
    forward: float | None = None,
    backward: float | None = None,
    seed: int = 0,
) -> Graph:
    """Generate a graph with the forest-fire model (Leskovec, Kleinberg and Faloutsos, KDD 2005).

    Each new node links to a random existing node, and to every node that a random traversal (the fire) reaches from it.

    Parameters
    ----------
    nodes : int
    edges : int, optional
        The approximate edge count. It is very sensitive to `forward` and `backward`, so both are adjusted as the graph
        grows. If none of the three is given, there are 14.5 edges per node, as in the HOPE slides.
    forward, backward : float, optional
        The burn probabilities p for out-edges and in-edges. From each visited node, the traversal follows a
        geometrically distributed number of each, with mean p / (1 − p).
    seed : int

    Examples
    --------
    >>> forest_fire(100).n_nodes
    100
    """
    from arcvec.backends.cpu.kernels.forest_fire import ForestFireState, add_forest_fire_nodes

    check_integer("nodes", nodes, 2, MAX_NODES)
    if edges is None and forward is None and backward is None:
        edges = min(round(FIRE_EDGES_PER_NODE * nodes), _compute_max_edges(nodes))
    probabilities = {
        "forward": DEFAULT_FORWARD if forward is None else forward,
        "backward": DEFAULT_BACKWARD if backward is None else backward,
    }
    for name, probability in probabilities.items():
        check_in_range(name, probability, 0, MAX_BURN_PROBABILITY, closed=True)
    _check_graph_size(nodes, edges)
    edge_capacity = min(nodes * (nodes - 1) // 2, MAX_UNCONTROLLED_DEGREE * nodes) if edges is None else 2 * edges
    state, rng = ForestFireState.allocate(nodes, edge_capacity), create_keyed_rng(seed, "forest fire")
    control, start = 0.0, 1
    while start < nodes:
        end = min(nodes, start + min(MAX_NODES_PER_CHUNK, 1 + start // GROWTH_DIVISOR))
        adjusted_probabilities = np.array(list(probabilities.values())) ** np.exp(-control)
        if not add_forest_fire_nodes(start, end, adjusted_probabilities, int(rng.integers(2**63)), state):
            raise SettingError(
                f"the graph exceeds {edge_capacity:,} edges: "
                f"lower {format_option('forward')} or {format_option('backward')}, "
                f"or set {format_option('edges')}"
            )
        if edges is not None:
            target_degree = max(1, (edges - state.offsets[end]) / max(1, nodes - end))
            degree = (state.offsets[end] - state.offsets[start]) / (end - start)
            log_error = np.clip(np.log(target_degree / degree), *LOG_ERROR_RANGE)
            control = float(np.clip(control + CONTROLLER_GAIN * log_error, *CONTROL_RANGE))
        start = end
        report_progress("Generating", start, nodes)
    sources = np.repeat(np.arange(nodes, dtype=np.int32), np.diff(state.offsets))
    return Graph.from_events(Nodes(np.arange(nodes)), EdgeEvents(sources, state.targets[: len(sources)]))


def communities(nodes: int = 10_000, edges: int | None = None, *, seed: int = 0) -> Graph:
    """Generate a social graph with heavy-tailed degrees, heavy-tailed community sizes, and shuffled ids.

    Of the edges, 50% stay in the source's community and 15% go to any node, both in proportion to target popularity.
    Another 25% go to an out-neighbor's out-neighbor, and 10% reverse an existing edge.

    Parameters
    ----------
    nodes : int
    edges : int, optional
        The approximate edge count. By default 15 per node.
    seed : int

    Examples
    --------
    >>> communities(100).n_nodes
    100
    """
    check_integer("nodes", nodes, 2, MAX_NODES)
    edges = min(COMMUNITY_EDGES_PER_NODE * nodes, _compute_max_edges(nodes)) if edges is None else edges
    _check_graph_size(nodes, edges)
    rng, all_nodes = create_keyed_rng(seed, "communities"), Nodes(np.arange(nodes))
    min_size = MIN_SIZE_PER_DEGREE * edges / nodes
    sizes = np.minimum(min_size * (1 + rng.pareto(SIZE_SHAPE, nodes)), min_size + MAX_EXTRA_SIZE)
    bounds = np.unique(np.minimum(np.cumsum(np.r_[0, sizes + 2]), nodes).astype(np.int64))
    community = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    cumulative_popularity = np.r_[0, np.cumsum(MIN_POPULARITY + rng.pareto(POPULARITY_SHAPE, nodes))]
    activity = MIN_ACTIVITY + rng.pareto(ACTIVITY_SHAPE, nodes)

    def sample_by_popularity(count: int, local: bool) -> EdgeEvents:
        sources = np.repeat(np.arange(nodes, dtype=np.int32), rng.multinomial(count, activity / activity.sum()))
        low = cumulative_popularity[bounds[community[sources]]] if local else 0
        high = cumulative_popularity[bounds[community[sources] + 1]] if local else cumulative_popularity[-1]
        targets = np.searchsorted(cumulative_popularity, low + (high - low) * rng.random(count), "right") - 1
        return EdgeEvents(sources, np.minimum(targets, nodes - 1).astype(np.int32))

    def add_edges(graph: Graph, *new_edges: EdgeEvents) -> Graph:
        return Graph.from_events(all_nodes, EdgeEvents.concatenate([graph.to_events(), *new_edges]))

    graph = Graph.from_events(all_nodes, sample_by_popularity(0, local=False))
    for _ in range(MAX_ROUNDS):
        missing_count = edges - graph.n_edges
        if missing_count <= edges // EDGE_TOLERANCE_DIVISOR:
            break
        report_progress("Generating", graph.n_edges, edges)
        local = sample_by_popularity(missing_count * LOCAL_PERCENT // 100 + 1, local=True)
        graph = add_edges(graph, local, sample_by_popularity(missing_count * GLOBAL_PERCENT // 100, local=False))
        first_steps = _sample_graph_edges(graph, missing_count * TRIANGLE_PERCENT // 100, rng)
        reciprocal_edges = _sample_graph_edges(graph, missing_count * RECIPROCAL_PERCENT // 100, rng).reverse_edges()
        graph = add_edges(graph, _sample_two_hop_edges(graph, first_steps, rng), reciprocal_edges)
    report_progress("Generating", edges, edges)
    return Graph.from_events(all_nodes, graph.to_events().remap_rows(rng.permutation(nodes).astype(np.int32)))


def generate_relations(
    nodes: int = 10_000, edges: int | None = None, *, relation_count: int = 9, seed: int = 0
) -> Graph:
    """Generate the graph of `communities`, with one of the relations "r0", "r1", ... on each edge.

    Each node has a latent class. The classes of an edge's endpoints determine its relation, except in 10% of the edges.

    Parameters
    ----------
    nodes : int
    edges : int, optional
        The approximate edge count. By default 15 per node.
    relation_count : int
    seed : int

    Examples
    --------
    >>> generate_relations(100, relation_count=3).relations
    ('r0', 'r1', 'r2')
    """
    check_integer("relation_count", relation_count)
    sources, targets = communities(nodes, edges, seed=seed).edges().T
    rng, class_count = create_keyed_rng(seed, "relations"), math.ceil(relation_count**0.5)
    classes = rng.integers(class_count, size=nodes)
    codes = (classes[sources] * class_count + classes[targets]) % relation_count
    is_noise = rng.random(len(codes)) < RELATION_NOISE
    codes[is_noise] = rng.integers(relation_count, size=np.count_nonzero(is_noise))
    relations = Categories.from_codes([f"r{index}" for index in range(relation_count)], codes, "relation")
    return Graph.from_edges(sources, targets, relations=relations, nodes=np.arange(nodes))


def _sample_graph_edges(graph: Graph, count: int, rng: np.random.Generator) -> EdgeEvents:
    return graph.to_events().take(np.sort(rng.integers(graph.n_edges, size=count if graph.n_edges else 0)))


def _sample_two_hop_edges(graph: Graph, edges: EdgeEvents, rng: np.random.Generator) -> EdgeEvents:
    """Return an edge u → w for each u → v in `edges`, where w is a random out-neighbor of v. Skip v if it has none."""
    adjacency, degrees = graph.outgoing, graph.outgoing.get_row_lengths()
    edges = edges.take(degrees[edges.targets] > 0)
    second_steps = adjacency.offsets[edges.targets] + rng.integers(degrees[edges.targets])
    return EdgeEvents(edges.sources, adjacency.columns[second_steps])


def _compute_max_edges(nodes: int) -> int:
    """Return the edge limit: a quarter of all ordered pairs, but at least the `nodes` − 1 edges of a tree."""
    return max(nodes - 1, nodes * (nodes - 1) // 4)


def _check_graph_size(nodes: int, edges: int | None) -> None:
    if edges is not None:
        check_integer("edges", edges, nodes - 1, min(MAX_EDGES, _compute_max_edges(nodes)))
    check_memory(BYTES_PER_EDGE * (edges or nodes), "generating this graph", "ask for a smaller one")
