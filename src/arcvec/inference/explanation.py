"""`arcvec.explain`: the paths, rank and text summary that explain a link in a fitted model."""

import numpy as np

from arcvec.backends import open_backend
from arcvec.embedding import Embedding
from arcvec.errors import InputError, check_integer
from arcvec.graph.block_list import BlockedPairs
from arcvec.graph.ids import Id
from arcvec.graph.rankings import Rankings
from arcvec.graph.relations import list_pair_relations, list_queried_relations, project_predicted
from arcvec.inference.explanation_paths import find_relational_paths
from arcvec.inference.explanation_summary import format_direct_reasons, format_neighbor_reasons, format_path_reasons
from arcvec.inference.options import QueryOptions
from arcvec.inference.relation_queries import resolve_pairs
from arcvec.inference.results import log_warnings
from arcvec.proximity.paths import Paths

RANK_DEPTH = 100  # The number of recommendations in which the target's rank is looked up.
# A link is likely if its rank is at most MAX_LIKELY_RANK, or within the top LIKELY_FRACTION of all targets.
MAX_LIKELY_RANK, LIKELY_FRACTION = 10, 0.1


class Explanation(Paths):
    """A list of the strongest paths, each with its `nodes`, `word` (metapath) and `share` (fraction of the weight).

    In a default model with relations, a path's `relations` names the relation of each step.

    Attributes
    ----------
    summary : str
        One line per reason, phrased so that it can be shown to the user whom the source represents.
    rank : int or None
        The target's rank among the source's recommendations, from 1. None if it exceeds `rank_depth`.
        An existing link is ranked as with `keep_known`. A pair with a negative relation has no rank.
    is_likely : bool
        Whether the link exists or ranks near the top. If False, the `share` values are fractions of a small total.
    groups : list
        One entry per metapath, with its `strongest` path, `n_paths` and their total `share`.
    """

    rank_depth = RANK_DEPTH
    summary: str
    rank: int | None
    is_likely: bool


def explain(
    embedding: Embedding,
    source: Id,
    target: Id,
    k: int = 10,
    *,
    relation: str | None = None,
    source_type: str | None = None,
    target_type: str | None = None,
) -> Explanation:
    """Return the strongest short paths between two ids, with a text `summary` and the pair's `rank`.

    Parameters
    ----------
    embedding : Embedding
    source, target : ids
    k : int
        The maximum number of paths. They are weighted by the model's proximity.
    relation : str, optional
        The relation of the link. By default, any predicted relation.
    source_type, target_type : str, optional
        The node types of the ids, where an id is in several.

    Examples
    --------
    >>> import arcvec
    >>> embedding = arcvec.ArcVec(16).fit([("ann", "bob"), ("bob", "cy")]).embedding_
    >>> why = explain(embedding, "ann", "cy")
    >>> why.summary, why.rank, str(why[0])
    ('1 of the 1 that you link to links to it: bob', 1, 'ann → bob → cy')
    """
    explanation, warnings = build_explanation(embedding, source, target, k, relation, source_type, target_type)
    log_warnings(warnings)
    return explanation


def build_explanation(
    embedding: Embedding,
    source: Id,
    target: Id,
    k: int,
    relation: str | None = None,
    source_type: str | None = None,
    target_type: str | None = None,
) -> tuple[Explanation, list[str]]:
    """Return the result of `explain`, and the warnings of the query that ranks the target."""
    check_integer("k", k)
    graph, nodes = embedding.graph, embedding.graph.nodes
    pair = resolve_pairs(graph, [source], [target], relation, source_type, target_type)
    source_row, target_row, query_relation = (int(column[0]) for column in pair)
    if source_row == target_row:
        raise InputError(f"source and target must be two different nodes, but both are {str(graph.ids[source_row])!r}")
    paths, reasons = _find_paths_and_reasons(embedding, source_row, target_row, query_relation, k)
    pair_relations = set(list_pair_relations(graph, source_row, target_row))
    is_negative = not pair_relations.isdisjoint(graph.schema.find_relations("negative"))
    is_known = not is_negative and not pair_relations.isdisjoint(list_queried_relations(graph.schema, query_relation))

    node_type, target_count = None, graph.domain.n_targets
    if nodes.has_named_types:
        node_type = graph.node_types[nodes.types[source_row]]
        target_count = len(graph.domain.get_type_rows((int(nodes.types[target_row]),)))
    options = QueryOptions(RANK_DEPTH, keep_known=is_known, relation=relation, node_type=node_type)
    result = embedding.pipeline.recommend([source], options)
    ranked_rows = Rankings.concatenate(result.batches).best.columns.tolist()
    max_likely_rank = max(MAX_LIKELY_RANK, LIKELY_FRACTION * target_count)

    explanation = Explanation(paths, paths.groups)
    explanation.rank = ranked_rows.index(target_row) + 1 if target_row in ranked_rows else None
    explanation.is_likely = is_known or (explanation.rank is not None and explanation.rank <= max_likely_rank)
    lines = format_direct_reasons(graph, source_row, target_row)
    if is_negative:
        lines.insert(0, "this pair has a negative relation, so it is never recommended")
    elif graph.schema.has_named_relations and _is_blocked(embedding, source_row, target_row, query_relation):
        lines.insert(0, "this link was removed, so it is not recommended until it is added again")
    else:
        lines = ["this is not a likely link"] * (not explanation.is_likely) + lines + reasons
    explanation.summary = "\n".join(lines or ["no shared neighbour speaks for it, only its wider place in the graph"])
    return explanation, result.warnings


def _is_blocked(embedding: Embedding, source: int, target: int, relation: int) -> bool:
    """Return whether the block list excludes the row `target` from a query of the row `source` for `relation`."""
    if (block_list := embedding.model.blocked) is None:
        return False
    pairs = BlockedPairs(block_list, embedding.graph, list_queried_relations(embedding.graph.schema, relation))
    return target in pairs.take(np.array([source])).columns


def _find_paths_and_reasons(
    embedding: Embedding, source: int, target: int, relation: int, count: int
) -> tuple[Paths, list[str]]:
    """Return the `count` strongest paths between two rows, and the summary's sentences about indirect evidence."""
    if embedding.model.relational is not None:
        paths = find_relational_paths(embedding.pipeline, source, target, relation, count)
        return paths, format_path_reasons(embedding.graph, paths.groups)
    graph = project_predicted(embedding.graph)
    with open_backend() as backend:
        paths = embedding.proximity.find_paths(graph, source, target, count, backend)
    return paths, format_neighbor_reasons(graph, source, target)
