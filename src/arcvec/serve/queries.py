"""Run validated requests against an `Embedding`, and convert the results to response models.

`routes.py` calls the query methods on executor threads.
"""

from contextlib import suppress
from dataclasses import fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from arcvec.embedding import Embedding
from arcvec.errors import ArcvecError, SettingError
from arcvec.graph.attributes import has_value
from arcvec.graph.ids import Id
from arcvec.graph.nodes import SIDES
from arcvec.graph.rankings import Direction, Rankings
from arcvec.graph.relations import find_default_relation, list_pair_relations, project_predicted
from arcvec.inference.explanation import build_explanation
from arcvec.inference.options import QueryOptions
from arcvec.inference.relation_queries import find_query_types, resolve_pairs
from arcvec.inference.results import QueryResult
from arcvec.inference.unseen_nodes import UNSEEN_NODE_ID, Ids, resolve_unseen_query
from arcvec.serve import requests, responses
from arcvec.serve.labels import NodeSerializer

if TYPE_CHECKING:
    from arcvec.serve.node_map import NodeMap

OPTION_NAMES = frozenset(field.name for field in fields(QueryOptions))
WARM_UP_QUERIES = 8  # the number of source nodes that `warm_up` queries


class QueryService:
    """Serves the queries for one version of the model. A request uses the same version throughout, despite reloads."""

    def __init__(self, embedding: Embedding, version: int) -> None:
        self.embedding, self.version = embedding, version
        self._graph = embedding.graph
        self._serialize_nodes = NodeSerializer(embedding.model)
        self._degrees = self._graph.outgoing.get_row_lengths() + self._graph.incoming.get_row_lengths()

    def warm_up(self) -> None:
        """Run sample queries, so that no client waits for lazy initialization."""
        graph, pipeline = self._graph, self.embedding.pipeline
        outgoing = project_predicted(graph).outgoing
        sources = np.flatnonzero(outgoing.get_row_lengths())
        if not len(sources):
            return
        # Walks from the lowest-degree sources find too few candidates, which initializes the fallback retrieval too.
        query_rows = sources[np.argsort(self._degrees[sources])[:WARM_UP_QUERIES]].astype(np.int32)
        row, link_rows = query_rows[0], outgoing.get_row(query_rows[0])
        types = graph.nodes.get_type_names(query_rows) if graph.nodes.has_named_types else None
        list(pipeline.recommend(graph.ids[query_rows], QueryOptions(requests.MAX_K, node_type=types)).batches)
        similar_options = QueryOptions(side="source", node_type=None if types is None else types[0])
        list(pipeline.find_similar(graph.ids[row], similar_options).batches)
        self.embedding.search(str(graph.ids[row]))
        options = QueryOptions()
        if self.embedding.model.relational is not None:
            pipeline.classify_rows(query_rows[:1], link_rows[:1])
            # Use the relation of the first link, which determines the node type in which its id is looked up.
            relations = set(list_pair_relations(graph, row, link_rows[0])) & set(
                graph.schema.find_relations("predicted")
            )
            link_rows, options = link_rows[:1], QueryOptions(relation=graph.relations[min(relations)])
        with suppress(ArcvecError):  # a model with a custom proximity does not support unseen nodes
            list(self._run_unseen_query(graph.ids[link_rows], None, options).batches)
        with suppress(ArcvecError):  # a model without text attributes does not support text queries
            list(self._run_unseen_query((), graph.nodes.get_name(row), options).batches)

    def is_fast_query(self, request: requests.Recommend) -> bool:
        """Return whether `request` only walks the neighborhood of one node, without a scan over all nodes."""
        if request.node is None or request.candidates is not None or request.before is not None:
            return False
        if request.relation is not None:  # The first query of a relation builds arrays over all nodes.
            return False
        if request.unknown == "popular":
            if self._graph.schema.is_heterogeneous:  # The results also depend on the node's type.
                return False
            row = self._graph.nodes.find_rows([request.node], "source")[0]
            if row < 0 or not self._degrees[row]:
                return False
        return self.embedding.pipeline.should_use_ranker(QueryOptions(by=request.by, direction=request.direction))

    def recommend(self, request: requests.Recommend) -> responses.Matches:
        """Recommend links for an existing node, or for an unseen node that is described by its links or text."""
        if (request.node is None) == (request.links is None and request.text is None):
            raise SettingError("give either `node`, or an unseen node's `links` or `text`")
        if request.node is None:
            options = _build_options(request, UNSEEN_NODE_ID)
            return self._build_matches(self._run_unseen_query(request.links or [], request.text, options))
        options = _build_options(request, request.node)
        return self._build_matches(self.embedding.pipeline.recommend(request.node, options))

    def find_similar(self, request: requests.Similar) -> responses.Matches:
        options = _build_options(request, request.node)
        return self._build_matches(self.embedding.pipeline.find_similar([request.node], options))

    def score_pairs(self, request: requests.Score) -> responses.Scores:
        sources, targets, relations = self._resolve_pairs(request, request.relation)
        return responses.Scores(
            scores=self.embedding.pipeline.score_rows(sources, targets, request.by, relations).tolist()
        )

    def classify_pairs(self, request: requests.Pairs) -> responses.Classification:
        relations = list(self._graph.relations)
        if len(request.sources) > (max_pairs := requests.MAX_PROBABILITIES // len(relations)):
            raise SettingError(f"a request can classify at most {max_pairs:,} pairs of {len(relations):,} relations")
        probabilities = self.embedding.pipeline.classify_rows(*self._resolve_pairs(request, None)[:2])
        return responses.Classification(relations=relations, probabilities=probabilities.tolist())

    def explain(self, request: requests.Explain) -> responses.Explanation:
        explanation, _ = build_explanation(self.embedding, **dict(request))
        paths = [
            responses.Path(
                nodes=self._build_nodes(np.array(path.rows)),
                word=path.word,
                share=path.share,
                relations=list(path.relations) or None,
            )
            for path in explanation
        ]
        return responses.Explanation(
            summary=explanation.summary, rank=explanation.rank, is_likely=explanation.is_likely, paths=paths
        )

    def search(self, request: requests.Search) -> responses.Found:
        rows = self.embedding.node_search.find_rows(request.q, request.k)
        return responses.Found(results=self._build_nodes(np.array(rows, np.int32)))

    def describe_node(self, request: requests.Describe) -> responses.Description:
        graph = self._graph
        rows = self._get_rows([request.node], request)
        attributes = {
            key: values[rows].item()
            for key, values in graph.nodes.attributes.items()
            if values.ndim == 1 and has_value(values[rows])
        }
        return responses.Description(
            **self._serialize_nodes(rows)[0],
            attributes=attributes,
            outgoing=self._build_links(rows[0], "out", request.k),
            incoming=self._build_links(rows[0], "in", request.k),
            direction=self._find_direction(rows[0]),
        )

    def get_map(self) -> responses.Map:
        node_map = self._node_map
        points = self._build_points(node_map.rows, node_map.coordinates)
        return responses.Map(
            version=self.version,
            points=points,
            colourings=node_map.build_color_columns(),
            communities=node_map.communities,
        )

    def project_nodes(self, request: requests.Place) -> responses.Points:
        """Return the map coordinates of the requested nodes, omitting those whose embeddings have no signal."""
        rows = self._get_rows(request.nodes, request)
        rows = rows[~self.embedding.model.lacks_signal(rows)]
        return responses.Points(
            version=self.version, points=self._build_points(rows, self._node_map.project_nodes(rows))
        )

    def get_health(self) -> responses.Health:
        model = self.embedding.model
        return responses.Health(
            version=self.version,
            method=model.method,
            nodes=model.graph.n_nodes,
            edges=model.graph.n_edges,
            two_sided=model.graph.is_two_sided,
            relations=self._relations,
            node_types=list(model.graph.node_types) if model.graph.nodes.has_named_types else None,
        )

    @cached_property
    def _relations(self) -> list[responses.Relation] | None:
        schema = self._graph.schema
        relations = [responses.Relation(name=relation.name, role=relation.role) for relation in schema.relations]
        return relations if schema.has_named_relations else None

    @cached_property
    def _node_map(self) -> "NodeMap":
        from arcvec.serve.node_map import NodeMap  # scikit-learn loads slowly

        return NodeMap(self.embedding.model, self._degrees)

    def _run_unseen_query(self, links: Ids, text: str | None, options: QueryOptions) -> QueryResult:
        return self.embedding.pipeline.run(resolve_unseen_query(self.embedding, links, text, options), options)

    def _build_matches(self, result: QueryResult) -> responses.Matches:
        """Return the matches of a one-node query. Its warnings go to the client, so that they do not fill the log."""
        best = Rankings.concatenate(result.batches).best
        scored_records = zip(self._serialize_nodes(best.columns), best.values.tolist(), strict=True)
        results = [responses.Match(**record, score=score) for record, score in scored_records]
        return responses.Matches(results=results, remarks=result.warnings or None)

    def _build_nodes(self, rows: np.ndarray) -> list[responses.Node]:
        return [responses.Node(**record) for record in self._serialize_nodes(rows)]

    def _build_links(self, row: int, direction: Direction, count: int) -> responses.Links:
        """Return the neighbor count of `row` in `direction`, and its `count` highest-degree neighbors."""
        graph = self._graph
        rows = (graph.outgoing if direction == "out" else graph.incoming).get_row(row)
        first_rows = rows[np.argsort(-self._degrees[rows], kind="stable")[:count]]
        neighbors = [responses.Neighbor(**record) for record in self._serialize_nodes(first_rows)]
        if len(names := graph.relations) > 1:
            for neighbor, neighbor_row in zip(neighbors, first_rows, strict=True):
                pair = (row, neighbor_row) if direction == "out" else (neighbor_row, row)
                neighbor.relations = [names[index] for index in list_pair_relations(graph, *pair)]
        return responses.Links(count=len(rows), first=neighbors)

    def _find_direction(self, row: int) -> Direction | None:
        """Return "in" if the named type of `row` is only a target of predicted relations, and None otherwise."""
        graph = self._graph
        if not graph.nodes.has_named_types:
            return None
        relation, node_type = find_default_relation(graph.schema), graph.nodes.types[row]
        is_source, is_target = (node_type in find_query_types(graph.schema, relation, side) for side in SIDES)
        return "in" if is_target and not is_source else None

    def _get_rows(self, ids: list[Any], request: requests.Describe | requests.Place) -> np.ndarray:
        nodes = self._graph.nodes
        return nodes.get_rows(ids, request.side if request.node_type is None else nodes.find_type(request.node_type))

    def _resolve_pairs(self, request: requests.Pairs, relation: str | int | None) -> tuple[np.ndarray, ...]:
        return resolve_pairs(
            self._graph, request.sources, request.targets, relation, request.source_type, request.target_type
        )

    def _build_points(self, rows: np.ndarray, coordinates: np.ndarray) -> list[responses.Point]:
        located_records = zip(self._serialize_nodes(rows), coordinates.tolist(), strict=True)
        return [responses.Point(**record, x=x, y=y) for record, (x, y) in located_records]


def _build_options(request: requests.FilteredRequest, query_node: Id) -> QueryOptions:
    """Return the options that `request` has fields for, with its `exclude` ids converted to (source, target) pairs."""
    values = {name: value for name, value in request if name in OPTION_NAMES}
    is_incoming = values.get("direction") == "in"
    pairs = [(node, query_node) if is_incoming else (query_node, node) for node in request.exclude or ()]
    values["exclude"] = pairs or None
    return QueryOptions(**values)
