"""`Embedding`, the public query interface of a fitted model, and `load`, which reads one from a file.

`Embedding` converts a query's arguments to `QueryOptions`, and delegates the work to `arcvec.inference`.
Its internal methods have comments instead of docstrings, because docs/api.md lists the methods that have docstrings.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Unpack, overload

import numpy as np

from arcvec.errors import InputError, check_integer
from arcvec.graph.graph import Graph
from arcvec.graph.ids import Id, as_read_only, as_text
from arcvec.graph.nodes import SIDES, Side
from arcvec.graph.rankings import Match, Rankings, to_frame
from arcvec.inference.classifier_features import compute_smoothed_features, get_raw_features
from arcvec.inference.name_search import NodeSearch, NodeSearchResult
from arcvec.inference.options import (
    QueryOptions,
    RecommendKeywords,
    ScoringMode,
    SimilarKeywords,
    check_choice,
    expand_options,
)
from arcvec.inference.pipeline import QueryPipeline
from arcvec.inference.relation_queries import resolve_pairs
from arcvec.inference.results import QueryResult, report_result
from arcvec.model.file_format import open_model_file
from arcvec.model.model import Metadata, Model
from arcvec.model.serialization import read_model, write_model
from arcvec.proximity.base import Proximity
from arcvec.utils.files import PathLike

Names = str | Iterable[str] | None  # One name for all items, or one for each.


class Embedding:
    """A fitted model, ready for queries. `source[u] · target[v]` ranks the possible links u → v.

    Get one from an estimator's `embedding_`, from `arcvec.load` or from `arcvec.update`. It is immutable and
    thread-safe. Reuse it across queries: each search structure is built on first use and then cached.

    Parameters
    ----------
    model : Model
        The graph, the source and target embeddings, and the training metadata.

    Examples
    --------
    >>> import arcvec
    >>> embedding = arcvec.ArcVec(16).fit([("ann", "bob"), ("bob", "cy")]).embedding_
    >>> embedding.ids.tolist(), embedding.source.shape
    (['ann', 'bob', 'cy'], (3, 16))
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.pipeline = QueryPipeline(model)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model,)

    def __repr__(self) -> str:
        return f"Embedding({self.model.method}, {len(self.ids):,} nodes, dim={self.dim})"

    @property
    def graph(self) -> Graph:
        """The graph that the model was fitted or last updated on."""
        return self.model.graph

    @property
    def ids(self) -> np.ndarray:
        """The ids of all nodes. With two id spaces, the sources come first."""
        return self.graph.ids

    @property
    def source_ids(self) -> np.ndarray:
        """The ids of the rows of `source`. With one id space, they are `ids`."""
        return as_read_only(self._ids_and_vectors["source"][0]) if self.graph.nodes.has_separate_ids else self.ids

    @property
    def target_ids(self) -> np.ndarray:
        """The ids of the rows of `target`. With one id space, they are `ids`."""
        return as_read_only(self._ids_and_vectors["target"][0]) if self.graph.nodes.has_separate_ids else self.ids

    @property
    def source(self) -> np.ndarray:
        """The source vectors, read-only. Row i belongs to `source_ids[i]`."""
        return as_read_only(self._ids_and_vectors["source"][1])

    @property
    def target(self) -> np.ndarray:
        """The target vectors, read-only. Row i belongs to `target_ids[i]`."""
        return as_read_only(self._ids_and_vectors["target"][1])

    @cached_property
    def _ids_and_vectors(self) -> dict[Side, tuple[np.ndarray, np.ndarray]]:
        """Each side's ids and vectors. They are views of the model's arrays if the side's rows are contiguous."""
        by_side, nodes = {}, self.graph.nodes
        for side in SIDES:
            rows: Any = nodes.get_side_rows(side)
            if len(rows) and rows[-1] - rows[0] == len(rows) - 1:
                rows = slice(rows[0], rows[-1] + 1)
            by_side[side] = nodes.get_ids(rows, side), self.model.get_vectors(side, rows)
        return by_side

    @property
    def relation_vectors(self) -> np.ndarray | None:
        """The vectors of `graph.relations`, of shape (n_relations, 2, dim), or None if the model has none.

        Read each two adjacent columns as a complex number. Then `source[u]` times `relation_vectors[r, 0]`, read as
        real numbers again, has a dot product with `target[v]` that is the vectors' score of u → v in relation r.
        `relation_vectors[r, 1]` takes its place for `direction="in"`.
        """
        if (relational := self.model.relational) is None:
            return None
        count = len(self.graph.schema.relations)
        return as_read_only(relational.relation_vectors[: 2 * count, : self.dim].reshape(count, 2, self.dim))

    @property
    def dim(self) -> int:
        return self.model.source.shape[1]

    @property
    def metadata(self) -> Metadata:
        """The method's settings and fitted parameters."""
        if self.model.method == "other":
            raise InputError("this embedding has no metadata, because its vectors were not fitted by arcvec")
        return self.model.metadata

    @property
    def has_ranker(self) -> bool:
        """Whether the model has a ranker. Only models of the default method do, from file format 2 on."""
        return self.pipeline.has_ranker

    @property
    def proximity(self) -> Proximity:
        """The fitted proximity."""
        return self.metadata.proximity.to_proximity()

    def save(self, path: PathLike) -> None:
        """Write the model to `path`. If writing fails, an existing file is left intact."""
        write_model(path, self.model)

    def features(
        self, nodes: Id | Iterable[Id] | None = None, *, side: Side | None = None, node_type: str | None = None
    ) -> np.ndarray:
        """Return one feature row per node: its concatenated vectors or, with two id spaces, its only vector.

        The features are meant for classifiers. The first call normalizes them and smooths them over the graph, for all
        nodes. A model that was fitted with `features="raw"`, or saved by 0.1.0, returns the unmodified vectors.

        Parameters
        ----------
        nodes : an id, many ids, or None for all in the order of `ids`
        side : "source" or "target", optional
            With two id spaces, the id space of `nodes`. If omitted, an id that is in both raises an error.
        node_type : str, optional
            The same, for a graph with named node types.

        Examples
        --------
        >>> import arcvec
        >>> ratings = arcvec.Graph.from_edges([1, 1, 2], [1, 2, 3], bipartite=True)
        >>> arcvec.HOPE(2).fit(ratings).embedding_.features(side="target").shape
        (3, 2)
        """
        graph_nodes = self.graph.nodes
        if side is not None:
            check_choice("side", side, Side)
        selector = side if node_type is None else graph_nodes.find_type(node_type)
        if nodes is not None:
            return self.get_row_features(graph_nodes.get_rows(nodes, selector, allow_partial=False))
        return self.get_row_features(
            graph_nodes.get_side_rows(selector) if selector and graph_nodes.has_separate_ids else slice(None)
        )

    def get_row_features(self, rows: np.ndarray | slice) -> np.ndarray:
        # Like `features`, but takes rows instead of ids.
        if self.model.metadata.settings.features == "raw":
            return get_raw_features(self.model, rows)
        features = self._smoothed_features[rows]
        return features.copy() if isinstance(rows, slice) else features

    @cached_property
    def _smoothed_features(self) -> np.ndarray:
        return compute_smoothed_features(self.model)

    def search(self, text: str, limit: int = 20) -> list[NodeSearchResult]:
        """Return (id, name, side) for the nodes whose name or id contains `text`, ignoring case and accents.

        An exact id comes first, then exact names, prefix matches, substring matches, and names that contain all words
        of `text`. Ties are ordered by descending degree. The first call builds an index.

        Parameters
        ----------
        text : str
        limit : int
            The maximum number of results.

        Examples
        --------
        >>> import arcvec
        >>> embedding = arcvec.HOPE(2).fit([(1, 2), (2, 3)], nodes={1: "Ann Lee", 2: "Léa"}).embedding_
        >>> [(result.id, result.name) for result in embedding.search("le")]
        [(2, 'Léa'), (1, 'Ann Lee')]
        """
        check_integer("limit", limit)
        return self.node_search.search(as_text(text), limit)

    @cached_property
    def node_search(self) -> NodeSearch:
        return NodeSearch(self.model)

    def to_frame(self) -> Any:
        """Return a Polars frame of `id`, `source` and `target`; with two id spaces, `id`, `side` and `vector`.

        If the nodes have names, a `name` column follows. Named node types add the column `node_type`.
        """
        nodes = self.graph.nodes
        names = {} if nodes.names is None else {"name": nodes.names}
        if nodes.has_named_types:
            vectors_by_side: dict[str, Any] = {side: self.model.get_vectors(side, slice(None)) for side in SIDES}
            types = {"node_type": nodes.get_type_names(slice(None))}
            return to_frame({"id": nodes.get_ids(slice(None), None), **vectors_by_side} | names | types)
        if not self.graph.bipartite:
            return to_frame({"id": self.ids, "source": self.source, "target": self.target} | names)
        sides = np.array(SIDES, object)[nodes.types]
        ids, vectors = nodes.get_ids(np.arange(len(nodes)), None), get_raw_features(self.model, slice(None))
        return to_frame({"id": ids, "side": sides, "vector": vectors} | names)

    @overload
    def score(  # type: ignore[overload-overlap]
        self,
        sources: Id,
        targets: Id,
        *,
        by: ScoringMode = "vectors",
        relation: Names = None,
        source_type: Names = None,
        target_type: Names = None,
    ) -> float: ...

    @overload
    def score(
        self,
        sources: Id | Iterable[Id],
        targets: Id | Iterable[Id],
        *,
        by: ScoringMode = "vectors",
        relation: Names = None,
        source_type: Names = None,
        target_type: Names = None,
    ) -> np.ndarray: ...

    def score(
        self,
        sources: Id | Iterable[Id],
        targets: Id | Iterable[Id],
        *,
        by: ScoringMode = "vectors",
        relation: Names = None,
        source_type: Names = None,
        target_type: Names = None,
    ) -> float | np.ndarray:
        """Return the score of one pair, or an array of scores for many pairs.

        Parameters
        ----------
        sources, targets : an id, or many
            Two sequences are paired elementwise. A single id is paired with every id of the other argument.
        by : "vectors" or "ranker"
            The dot product, or the ranker's score as in `recommend`, which is comparable only within one source.
        relation : a name, or one for each pair, optional
            The relation to score. By default, any predicted relation.
        source_type, target_type : a name, or one for each pair, optional
            The node types of the ids, where an id is in several.

        Examples
        --------
        >>> import arcvec
        >>> embedding = arcvec.ArcVec(16).fit([("ann", "bob"), ("bob", "cy")]).embedding_
        >>> embedding.score("ann", ["bob", "cy"]).shape
        (2,)
        """
        nodes = self.graph.nodes
        *rows, relations = resolve_pairs(self.graph, sources, targets, relation, source_type, target_type)
        scores = self.pipeline.score_rows(rows[0], rows[1], by, relations)
        return float(scores[0]) if nodes.is_single_id(sources) and nodes.is_single_id(targets) else scores

    def classify(
        self,
        sources: Id | Iterable[Id],
        targets: Id | Iterable[Id],
        *,
        source_type: Names = None,
        target_type: Names = None,
    ) -> np.ndarray:
        """Return the probability of each relation, given that a pair is linked, in the order of `graph.relations`.

        The result has one row for each pair, or is one row for two single ids. For ratings, the relations are
        "negative" and "positive".

        Parameters
        ----------
        sources, targets, source_type, target_type
            As for `score`.

        Examples
        --------
        >>> import arcvec
        >>> trust = arcvec.Graph.from_edges([1, 2, 1], [3, 3, 2], relations=["negative", "negative", "positive"])
        >>> embedding = arcvec.ArcVec(16).fit(trust).embedding_
        >>> trust.relations[embedding.classify(1, 3).argmax()]
        'negative'
        """
        nodes = self.graph.nodes
        source_rows, target_rows, _ = resolve_pairs(self.graph, sources, targets, None, source_type, target_type)
        probabilities = self.pipeline.classify_rows(source_rows, target_rows)
        return probabilities[0] if nodes.is_single_id(sources) and nodes.is_single_id(targets) else probabilities

    def score_rows(self, sources: np.ndarray, targets: np.ndarray, by: ScoringMode = "vectors") -> np.ndarray:
        # Like `score`, but takes two arrays of rows of equal length.
        return self.pipeline.score_rows(sources, targets, by)

    def score_all(self, sources: np.ndarray) -> np.ndarray:
        # Returns the dot products of the rows `sources` with all targets, of shape (len(sources), n_nodes).
        return self.pipeline.vector_search.score_all(sources)

    @overload
    def recommend(self, nodes: Id, k: int = ..., **options: Unpack[RecommendKeywords]) -> list[Match]: ...  # type: ignore[overload-overlap]

    @overload
    def recommend(
        self, nodes: Iterable[Id] | None = None, k: int = ..., **options: Unpack[RecommendKeywords]
    ) -> Rankings: ...

    @expand_options(RecommendKeywords)
    def recommend(
        self, nodes: Id | Iterable[Id] | None = None, k: int = QueryOptions.k, **options: Unpack[RecommendKeywords]
    ) -> Rankings | list[Match]:
        """Return the most likely new links: a list of (id, score) for one id, or a sequence of such lists for many.

        Parameters
        ----------
        nodes : an id, many ids, or None for all
            A node's name, or a unique substring of it, is accepted instead of its id.
            In a two-sided model they are sources, or targets if `direction` is "in".
        k : int
            The number of results per node.
        by : "ranker" or "vectors", optional
            The ranker scores candidates from walks on the graph; "vectors" is an exact search by dot product.
            By default the ranker, if the model has one, the device is the CPU, and the direction is "out" or the
            model has several relations.
        direction : "out" or "in"
            "out" recommends targets that the node would link to, and "in" sources that would link to it.
        new_only : bool
            Also exclude the nodes that are linked in the opposite direction.
        keep_known : bool
            Include existing links in the results.
        candidates : ids, or the `Path` of a file with one on each line, optional
            Restrict the results to these nodes. Unknown ids are skipped.
        exclude : (source, target) pairs, a file of them, or a mapping from sources to targets, optional
            Links to exclude. They are removed before the top k are selected.
        before : a number or a date, optional
            Restrict the results to nodes with an earlier date. If it is omitted and the graph's links point backward
            in time, no link to a later node is recommended.
        unknown : "error", "skip" or "popular"
            How to handle a node that is unknown or has no links. "error" raises an error if it is unknown, "skip"
            returns no results, and "popular" returns the nodes of highest degree.
        n_jobs, device, cluster
            The compute resources, as for the estimators.
        relation : a name, or one for each node, optional
            The relation of the links. By default any predicted relation, and pairs that have one are left out. With a
            name, only pairs that have that relation are. A pair with a negative relation is never recommended.
        node_type : a name, or one for each node, optional
            The node type of `nodes`, where an id is in several. With `nodes=None`, all nodes of this type.

        Examples
        --------
        >>> import arcvec
        >>> edges = [("ann", "bob"), ("ann", "cy"), ("dee", "bob"), ("dee", "cy"), ("dee", "eve")]
        >>> embedding = arcvec.ArcVec(16).fit(edges).embedding_
        >>> embedding.recommend("ann", k=1)[0].id
        'eve'
        >>> embedding.recommend("ann", k=1, exclude={"ann": ["eve"]})
        []
        """
        return self._collect_results(nodes, self.pipeline.recommend(nodes, QueryOptions(k, **options)))

    @expand_options(RecommendKeywords)
    def recommend_batches(
        self, nodes: Id | Iterable[Id] | None = None, k: int = QueryOptions.k, **options: Unpack[RecommendKeywords]
    ) -> Iterator[Rankings]:
        """Return an iterator over the results of `recommend`, in batches of nodes. The parameters are the same."""
        return report_result(self.pipeline.recommend(nodes, QueryOptions(k, **options)))

    @overload
    def most_similar(self, nodes: Id, k: int = ..., **options: Unpack[SimilarKeywords]) -> list[Match]: ...  # type: ignore[overload-overlap]

    @overload
    def most_similar(
        self, nodes: Iterable[Id] | None, k: int = ..., **options: Unpack[SimilarKeywords]
    ) -> Rankings: ...

    @expand_options(SimilarKeywords)
    def most_similar(
        self, nodes: Id | Iterable[Id] | None, k: int = QueryOptions.k, **options: Unpack[SimilarKeywords]
    ) -> Rankings | list[Match]:
        """Return the nodes with the highest cosine similarity of the concatenated vectors, without any offset column.

        In a two-sided model, the results are on the query node's side: users for a user, and items for an item.

        Parameters
        ----------
        nodes, k, candidates, exclude, before, unknown, n_jobs, device, node_type
            As for `recommend`.
        side : "source" or "target", optional
            In a two-sided model, the side of `nodes`. If omitted, an id that is on both sides raises an error.
        new_only : bool
            Exclude direct neighbors, in both directions.

        Examples
        --------
        >>> import arcvec
        >>> embedding = arcvec.HOPE(4).fit([("ann", "x"), ("bob", "x"), ("cy", "y"), ("x", "y")]).embedding_
        >>> embedding.most_similar("ann", k=1)[0].id
        'bob'
        """
        return self._collect_results(nodes, self.pipeline.find_similar(nodes, QueryOptions(k, **options)))

    def _collect_results(self, nodes: Any, result: QueryResult) -> Rankings | list[Match]:
        """Log the warnings of `result` and concatenate its batches. For a single id, return only its matches."""
        rankings = Rankings.concatenate(report_result(result))
        return rankings[0] if self.graph.nodes.is_single_id(nodes) else rankings


def load(path: PathLike, *, mmap: bool = False) -> Embedding:
    """Load a saved model.

    Parameters
    ----------
    path : str or path
    mmap : bool
        Memory-map the file instead of reading it. This is faster, and processes share the memory, but the file must not
        be overwritten in place while the model is in use. arcvec's own saves replace it safely, except on Windows.

    Examples
    --------
    >>> embedding = load("imports.arcvec")  # doctest: +SKIP
    """
    return Embedding(read_model(open_model_file(path, mmap), path))
