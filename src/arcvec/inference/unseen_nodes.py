"""`arcvec.recommend_for_links`: recommendations for an unseen node, which is one that is not in the graph.

This module resolves the node's links and text. `pipeline` then computes its vector with `fold_in`, and runs the query.
"""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Unpack

import numpy as np

from arcvec.embedding import Embedding
from arcvec.errors import InputError, format_option
from arcvec.graph.ids import Id
from arcvec.graph.nodes import TypeSelector
from arcvec.graph.rankings import Match, Rankings
from arcvec.graph.relations import find_result_types
from arcvec.inference.options import QueryOptions, RecommendKeywords, expand_options
from arcvec.inference.query import LINK_SIDES, Query, UnseenNode, WarningCallback, find_known_rows, resolve_query
from arcvec.inference.relation_queries import (
    find_query_types,
    resolve_node_types,
    resolve_relations,
    reword_shared_id_errors,
)
from arcvec.inference.results import log_warnings, report_result
from arcvec.ranking.attributes.terms import get_text_columns

if TYPE_CHECKING:
    from arcvec.ranking.features.attributes import TextQuery

UNSEEN_NODE_ID = "(new)"

Ids = Id | Iterable[Id] | os.PathLike[str]


@expand_options(RecommendKeywords)
def recommend_for_links(
    embedding: Embedding,
    links: Ids = (),
    k: int = QueryOptions.k,
    *,
    text: str | None = None,
    **options: Unpack[RecommendKeywords],
) -> list[Match]:
    """Recommend links for an unseen node that is not in the graph and would link to `links`. The model is unchanged.

    Parameters
    ----------
    embedding : Embedding
    links : ids, or the `Path` of a file with one on each line
        Unknown ids are skipped. With `direction="in"`, they are the nodes that would link to the unseen node.
    text : str, optional
        The unseen node's title or abstract, for a model whose nodes have text. It makes `links` optional.
    k, by, direction, new_only, keep_known, candidates, exclude, before, unknown, n_jobs, device, cluster
        As for `Embedding.recommend`. In `exclude`, the unseen node's id is "(new)".
    relation : str, optional
        The relation of `links` and of the results. By default, `links` have the most frequent predicted relation
        to their node type.
    node_type : str, optional
        The unseen node's type. By default, it is the type that can have `links`, if only one can.

    Examples
    --------
    >>> import arcvec
    >>> embedding = arcvec.ArcVec(16).fit([("ann", "tea"), ("ann", "jam"), ("bob", "ham")]).embedding_
    >>> recommend_for_links(embedding, ["tea"], k=1)[0].id
    'jam'
    """
    return rank_for_links(embedding, links, text, QueryOptions(k, **options))[0]


def rank_for_links(embedding: Embedding, links: Ids, text: str | None, options: QueryOptions) -> Rankings:
    """Return the results of `recommend_for_links` as `Rankings` with one row, and log the warnings."""
    try:
        query = resolve_unseen_query(embedding, links, text, options)
    except InputError as error:
        log_warnings(getattr(error, "__notes__", ()))
        raise
    return Rankings.concatenate(report_result(embedding.pipeline.run(query, options)))


def resolve_unseen_query(embedding: Embedding, links: Ids, text: str | None, options: QueryOptions) -> Query:
    """Return the query for the unseen node that has `links` and `text`. Its id is `UNSEEN_NODE_ID`.

    If the node has no signal and `options.unknown` is "error", raise an `InputError` whose notes are the warnings.
    """
    model, sides = embedding.model, LINK_SIDES[options.direction]
    query = resolve_query(model, [], replace(options, relation=None, node_type=None), options.direction, sides)
    relations = resolve_relations(model.graph.schema, options.relation, 1)
    rows, ids = np.array([model.graph.n_nodes], np.int32), np.array([UNSEEN_NODE_ID], object)
    query = replace(query, rows=rows, relations=relations, has_named_relations=options.relation is not None)
    if model.graph.nodes.has_named_types and options.node_type is not None:
        query = replace(query, node_types=resolve_node_types(model.graph.nodes, options.node_type, 1))
    warnings: list[str] = []
    link_rows = _resolve_link_rows(embedding, links, query, warnings.append)
    if model.graph.nodes.has_named_types and query.node_type is None:
        query = replace(query, node_types=np.array([_infer_node_type(query, link_rows)], np.int32))
    node = UnseenNode(link_rows, None if text is None else _build_text_query(embedding, text, query))
    if not node.has_signal and options.unknown == "error":
        text_hint = (
            "" if text is None else f", or a word that a known {sides[0] if model.has_shared_matrix else 'node'} has"
        )
        error = InputError(f"a node that is not in the graph needs at least one link to a known node{text_hint}")
        for message in warnings:
            error.add_note(message)
        raise error
    return replace(query, unknown_ids=ids, unseen_node=node, warnings=tuple(warnings))


def _infer_node_type(query: Query, link_rows: np.ndarray) -> int:
    """Return the only node type that can link to all `link_rows` in the query's relation, or -1."""
    schema, (relation, is_in) = query.graph.schema, divmod(query.directed_relation, 2)
    link_types = set(query.graph.nodes.types[link_rows].tolist())
    node_types = [
        node_type
        for node_type in find_query_types(schema, relation, query.query_side or "source")
        if link_types <= set(find_result_types(schema, relation, bool(is_in), node_type))
    ]
    return node_types[0] if len(node_types) == 1 else -1


def _resolve_link_rows(embedding: Embedding, links: Ids, query: Query, warn: WarningCallback) -> np.ndarray:
    """Return the sorted rows of the known `links`. Raise `InputError` for a node that has edges on the wrong side."""
    graph, side = embedding.graph, query.result_side or "target"
    relation, is_in = divmod(query.directed_relation, 2)
    result_types = find_result_types(graph.schema, relation, bool(is_in), query.node_type)
    selector = (result_types or side) if graph.nodes.has_named_types else side
    with reword_shared_id_errors("links"):
        rows = find_known_rows(graph, links, selector, "links", name_matching="part", warn=warn).astype(np.int32)
    is_on_side = graph.domain.get_mask(side)[rows]
    if len(wrong_side_rows := rows[~is_on_side & ~graph.is_isolated(rows)]):
        raise InputError(f"the graph is two-sided, and {str(graph.ids[wrong_side_rows[0]])!r} is not a {side}")
    return rows[is_on_side]


def _build_text_query(embedding: Embedding, text: str, query: Query) -> "TextQuery":
    """Return the terms and attribute neighbors of `text`. Raise `InputError` if the model does not use text."""
    if not isinstance(text, str):
        raise InputError(f"{format_option('text')} takes a string, not {type(text).__name__}")
    if not (embedding.has_ranker and embedding.model.uses_attributes and get_text_columns(embedding.graph.nodes)):
        raise InputError(f"{format_option('text')} needs a model of the default method whose nodes have names or text")
    graph, side = embedding.graph, query.query_side or "source"
    selector: TypeSelector = side
    if query.node_type is not None:
        selector = (query.node_type,)
    elif graph.nodes.has_named_types:
        selector = find_query_types(graph.schema, query.directed_relation // 2, side)
    if embedding.model.relational is not None:
        return embedding.pipeline.get_relational_search().build_text_query(text, graph.nodes.get_id_space(selector))
    extractor = embedding.pipeline.get_ranker_search().evaluator.attribute_extractor
    assert extractor is not None
    return extractor.build_text_query(text, graph.nodes.get_id_space(selector))
