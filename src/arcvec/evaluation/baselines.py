"""The heuristic baselines against which `compare` evaluates the methods, selected by the kind of graph."""

import numpy as np

from arcvec.backends.series import Series
from arcvec.evaluation.heuristics import (
    Heuristic,
    PopularityHeuristic,
    ReciprocityHeuristic,
    TwoStepHeuristic,
    find_top_k_by_walks,
    replace_target_scales,
)
from arcvec.evaluation.negatives import find_valid_endpoints
from arcvec.evaluation.predicted import get_predicted_graph
from arcvec.evaluation.relation_heuristics import LinkedPairHeuristic, MergedHeuristic, RelationPopularityHeuristic
from arcvec.evaluation.relation_scorers import TripleScorer
from arcvec.graph.csr import Csr, convert_lengths_to_offsets
from arcvec.graph.events import EdgeEvents
from arcvec.graph.graph import Graph
from arcvec.proximity.base import scale_rows
from arcvec.proximity.two_step import AdamicAdar, CommonNeighbours

TWO_STEP_COEFFICIENTS = 0, 0, 1  # Coefficients of step⁰, step¹ and step²: only paths of two steps count.
HALF_LIFE = 0.02  # Half-life of an event, as a fraction of all events. It and RP3_BETA were tuned on validation splits.
N_SIMILAR_ITEMS = 200  # Number of nearest items that each item keeps.
RP3_BETA = 0.2  # The exponent β of the target's degree in RP3beta.
# Number of edges that the search for similar items may follow: the minimum per item, and the total that is divided
# among the items.
MIN_ITEM_BUDGET, TOTAL_ITEM_BUDGET = 2_000, 4 * 10**9


def build_baselines(graph: Graph) -> dict[str, Heuristic]:
    """Return the heuristics that apply to `graph`, by display name."""
    baselines: dict[str, Heuristic] = {"popularity": PopularityHeuristic(graph)}
    if not graph.is_two_sided:
        name, series = "Adamic-Adar", build_common_neighbor_series(graph, damped=True)
        baselines |= {
            "common neighbours, directed": TwoStepHeuristic(graph, CommonNeighbours().series(graph)),
            "common neighbours, undirected": TwoStepHeuristic(graph, build_common_neighbor_series(graph, damped=False)),
            "Adamic-Adar, directed": TwoStepHeuristic(graph, AdamicAdar().series(graph)),
            "Adamic-Adar, undirected": TwoStepHeuristic(graph, series),
            "link back": ReciprocityHeuristic(graph, series),
        }
    else:
        name, series = "RP3beta", build_rp3_beta_series(graph)
        baselines |= {
            "item-kNN": TwoStepHeuristic(graph, build_item_knn_series(graph)),
            name: TwoStepHeuristic(graph, series),
        }
    if graph.history is not None and np.ptp(graph.history.times):
        trending_scores = compute_trending_scores(graph)
        baselines["trending"] = PopularityHeuristic(graph, trending_scores)
        baselines[f"{name} x trending"] = TwoStepHeuristic(graph, series, trending_scores)
    return baselines


def build_relation_baselines(graph: Graph) -> dict[str, TripleScorer]:
    """Return the heuristics of a graph with relations, by display name. They include those of its predicted edges."""
    baselines: dict[str, TripleScorer] = {"popularity by relation": RelationPopularityHeuristic(graph)}
    has_shared_pairs = graph.occurrences is not None and graph.occurrences.count_triples() > graph.n_edges
    if has_shared_pairs and len(graph.schema.find_relations("predicted", "context")) > 1:
        baselines["already linked"] = LinkedPairHeuristic(graph)
    predicted = get_predicted_graph(graph)
    forward, backward = build_baselines(predicted), build_baselines(predicted.reversed())
    return baselines | {name: MergedHeuristic(graph, forward[name], backward[name]) for name in forward}


def build_common_neighbor_series(graph: Graph, *, damped: bool) -> Series:
    """Build the textbook common-neighbors score, which ignores edge directions and weights.

    With `damped`, each common neighbor counts 1 / log(degree), which gives Adamic-Adar.
    """
    undirected = Graph.from_events(
        graph.nodes,
        EdgeEvents(graph.outgoing.get_entry_rows(), graph.outgoing.columns),
        undirected=True,
        schema=graph.schema,
    ).outgoing
    log_degrees = np.log(np.maximum(undirected.get_row_lengths(), 2)) if damped else np.ones(graph.n_nodes)
    series = Series.of(scale_rows(undirected, 1 / log_degrees), TWO_STEP_COEFFICIENTS)
    # The row scale cancels the source's damping, so only the middle node is damped.
    return series._replace(row_scale=log_degrees.astype(np.float32))


def compute_trending_scores(graph: Graph) -> np.ndarray:
    """Return each node's in-degree with time decay. An event's age is the fraction of all events that came after it."""
    assert graph.history is not None
    decayed_counts = graph.history.sum_per_edge(0.5 ** (graph.history.compute_ages() / HALF_LIFE))
    return np.bincount(graph.outgoing.columns, decayed_counts, graph.n_nodes)


def build_item_knn_series(graph: Graph) -> Series:
    """Build item-kNN, whose item similarity is the cosine of two items' user sets (Deshpande and Karypis 2004)."""
    return _build_item_similarity_series(graph, item_power=0.5, user_power=0, target_power=0.5)


def build_rp3_beta_series(graph: Graph) -> Series:
    """Build RP3beta: the probability of a walk item → user → item, divided by target degree^β (Paudel et al. 2016)."""
    return _build_item_similarity_series(graph, item_power=1, user_power=1, target_power=RP3_BETA)


def _build_item_similarity_series(graph: Graph, item_power: float, user_power: float, target_power: float) -> Series:
    """Build a series that steps from a user to their items, and then to each item's most similar items.

    Similarity is the sum over all paths item → user → target item, where each path counts
    1 / (degree(item)^item_power · degree(user)^user_power · degree(target)^target_power). Edge weights are ignored.
    """
    users_items, items_users = (Csr(edges.offsets, edges.columns) for edges in (graph.outgoing, graph.incoming))
    degrees = np.maximum(users_items.get_row_lengths() + items_users.get_row_lengths(), 1.0)
    step = scale_rows(items_users, degrees**-item_power) + scale_rows(users_items, degrees**-user_power)
    similarity = replace_target_scales(Series.of(step, TWO_STEP_COEFFICIENTS), degrees**-target_power)
    items = find_valid_endpoints(graph)[1]
    budget = max(MIN_ITEM_BUDGET, TOTAL_ITEM_BUDGET // len(items))
    similar_items = find_top_k_by_walks(similarity, items, N_SIMILAR_ITEMS, budget)
    lengths = np.zeros(graph.n_nodes, np.int64)
    lengths[items] = similar_items.get_row_lengths()
    return Series.of(
        users_items.concatenate_per_row(similar_items._replace(offsets=convert_lengths_to_offsets(lengths))).to_scipy(),
        TWO_STEP_COEFFICIENTS,
    )
