"""Comparison of the embedding methods with the heuristic baselines on one split. `arcvec.report` renders the result."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict, Unpack

import numpy as np

from arcvec.backends import ComputeConfig, Device
from arcvec.embedding import Embedding
from arcvec.errors import InputError, check_integer
from arcvec.evaluation.baselines import build_baselines, build_relation_baselines
from arcvec.evaluation.labels import Labels, resolve_labels
from arcvec.evaluation.leaks import drop_leaking_columns
from arcvec.evaluation.links import MAX_K, compute_pair_metrics, evaluate_rankings
from arcvec.evaluation.metrics import DEFAULT_SAMPLE_SIZE, Figure, Metrics, estimate_mean, group_by_relation
from arcvec.evaluation.predicted import get_predicted_graph
from arcvec.evaluation.recommendation import ITEM_DEPTH, RankedHits, strip_ranker
from arcvec.evaluation.relation_metrics import FilteredRanks
from arcvec.evaluation.relation_scorers import adapt_scorer
from arcvec.evaluation.scorers import Scorer
from arcvec.evaluation.splits import Split, split as make_split
from arcvec.graph.nodes import Side
from arcvec.io.nodes.reader import ColumnSelection, NodeTables
from arcvec.io.options import ReadOptions
from arcvec.io.reader import read_input
from arcvec.methods.fitting import embed_graph
from arcvec.methods.registry import METHOD_CLASSES, MethodName, create_method
from arcvec.model.proximities import ProximityName
from arcvec.model.settings import FeatureMode
from arcvec.proximity.base import Proximity

VECTORS_SUFFIX = ", vectors"  # Appended to a method's name for its result without the ranker.
SIGNIFICANCE_MARGIN = 2  # A difference of at most this many standard errors counts as a tie.


class MethodSettings(TypedDict, total=False):
    """The estimator parameters that `compare` passes on to every method."""

    proximity: Proximity | ProximityName
    list_length: int | None
    epochs: int | None
    samples: int | None
    learning_rate: float
    l2: float
    list_factor: int
    position_decay: float
    tolerance: float
    features: FeatureMode


@dataclass(frozen=True)
class MethodResult:
    """The metrics and rankings of one method or heuristic."""

    scorer: Scorer
    figures: Metrics
    ranked_hits: RankedHits
    seconds: float | None  # Time to fit. None identifies a heuristic, which is not fitted.
    filtered_ranks: FilteredRanks | None = None  # Only in a graph with relations.


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`: a `MethodResult` for each method and heuristic name, all on the same split."""

    split: Split
    k: int
    results: dict[str, MethodResult]

    @property
    def embeddings(self) -> dict[str, Embedding]:
        """The fitted embedding of each method, without the heuristics and the variants that lack the ranker."""
        scorers = {name: result.scorer for name, result in self.results.items() if name in METHOD_CLASSES}
        return {name: scorer for name, scorer in scorers.items() if isinstance(scorer, Embedding)}

    @property
    def primary_metric(self) -> str:
        return "filtered_mrr" if len(self.split.train.schema.find_relations("predicted")) > 1 else self._top_k_metric

    @property
    def _top_k_metric(self) -> str:
        return f"recall@{ITEM_DEPTH}" if get_predicted_graph(self.split.train).is_two_sided else f"map@{self.k}"

    def find_best_method(self, names: Iterable[str]) -> str:
        """Return the one of `names` that has the highest primary metric."""
        return max(names, key=lambda name: self._compute_source_metrics(name).mean())

    def find_best_results(self) -> tuple[str, str]:
        """Return the names of the best method and of the best heuristic."""
        heuristics = (name for name, result in self.results.items() if result.seconds is None)
        return self.find_best_method(self.embeddings), self.find_best_method(heuristics)

    def verdict(self) -> str:
        """Return one sentence that compares the best method with the best heuristic on the primary metric."""
        method, heuristic = self.find_best_results()
        method_values, heuristic_values = self._compute_source_metrics(method), self._compute_source_metrics(heuristic)
        difference = estimate_mean(method_values - heuristic_values)  # Paired: both ranked the same sources.
        if abs(difference.value) <= SIGNIFICANCE_MARGIN * (difference.error or 0):
            outcome = "is level, within the noise, with"
        else:
            outcome = "beats" if difference.value > 0 else "loses to"
        summary = f"{self.primary_metric} is {method_values.mean():.3f} against {heuristic_values.mean():.3f}"
        return f"The best method, {method}, {outcome} the best heuristic, “{heuristic}”: {summary}."

    def _compute_source_metrics(self, name: str) -> np.ndarray:
        """Return the primary metric of the result `name` for each sampled source, or for each sampled triple."""
        ranked, filtered_ranks = self.results[name].ranked_hits, self.results[name].filtered_ranks
        if filtered_ranks is not None and self.primary_metric == "filtered_mrr":
            return filtered_ranks.compute_reciprocal_ranks()
        if self.primary_metric.startswith("map"):
            return ranked.compute_average_precision(self.k)
        return ranked.compute_recall_at(ITEM_DEPTH)

    def table(self, brief: bool = False) -> list[list[str]]:
        """Return the main metrics as rows of text, after a header row. With `brief`, the table fits in 80 columns."""
        headings, results = self._select_headings(brief), self.results.values()
        names = [name for name in headings if any(name in result.figures for result in results)]
        rows = [["method", *(headings[name] for name in names), "seconds"]]
        for method, result in self.results.items():
            cells = [_format_metric(result.figures.get(name), name == names[0] or not brief) for name in names]
            rows.append([method, *cells, "-" if result.seconds is None else f"{result.seconds:.1f}"])
        return rows

    def _select_headings(self, brief: bool) -> dict[str, str]:
        """Return the heading of each metric that `table` shows if a result has it. The primary metric is first."""
        k, schema = self.k, self.split.train.schema
        names = [self.primary_metric]
        if schema.is_heterogeneous and brief:
            names += "filtered_mrr", self._top_k_metric
            last = {"sign_auc": "sign_auc"} if schema.find_relations("negative") else {f"coverage@{k}": "coverage"}
            return {name: name for name in names} | last
        if schema.is_heterogeneous:
            names += "filtered_mrr", "filtered_hits@1", "filtered_hits@10", "relation_accuracy", "sign_auc"
            names += f"negative_recall@{k}", self._top_k_metric
        names.append(f"ndcg@{ITEM_DEPTH}")
        if brief:
            names.append("auc")
        else:
            names += f"map@{k}", f"recall@{k}", f"new_map@{k}", "mrr", "auc", "hits@100", "direction"
        return {name: name for name in names} | {f"coverage@{k}": "coverage", f"hub_share@{k}": "top 1%"}

    def tabulate_relations(self, names: Sequence[str] | None = None) -> list[list[str]]:
        """Return a header, and each tested relation's filtered MRR for the results `names`, or for all."""
        by_method = {name: group_by_relation(self.results[name].figures)[1] for name in names or self.results}
        rows = [["relation", "test edges", *by_method]]
        for relation, metrics in next(iter(by_method.values())).items():
            cells = [_format_metric(own[relation]["filtered_mrr"], False) for own in by_method.values()]
            rows.append([relation, f"{metrics['test_edges'].value:,}", *cells])
        return rows


def _format_metric(metric: Figure | None, with_error: bool) -> str:
    if metric is None:
        return "-"
    return f"{metric.value:.3f}" + (f" ±{metric.error:.3f}" if with_error and metric.error is not None else "")


def compare(
    data: Any,
    k: int = 10,
    *,
    nodes: Any = None,
    target_nodes: Any = None,
    node_columns: ColumnSelection = None,
    target_node_columns: ColumnSelection = None,
    labels: Labels | None = None,
    side: Side | None = None,
    methods: Sequence[MethodName] = ("arcvec", "eltra", "hope"),
    n_components: int = 128,
    sample: int | None = DEFAULT_SAMPLE_SIZE,
    seed: int = 0,
    n_jobs: int | None = None,
    device: Device = "cpu",
    cluster: str | None = None,
    **settings: Unpack[MethodSettings],
) -> Comparison:
    """Fit the methods, and evaluate them and the heuristics that apply to the graph on the same split.

    The result has `results` by name, a `table()` and a `verdict()`. A model whose `recommend` uses a ranker has a
    second row for its vectors alone.

    Parameters
    ----------
    data : a Split, or anything that `read_graph` takes
        A graph is split as `split` does by default.
    k : int
        The number of results per source.
    nodes, target_nodes, node_columns, target_node_columns
        Node tables, as for `read_graph`.
    labels, side
        As for `evaluate`. A column of the node table that would leak these labels is dropped.
    methods : sequence of "arcvec", "eltra" and "hope"
    n_components, n_jobs, device, cluster
        As for the estimators.
    sample : int or None
        The number of sources to sample, or None for all.
    seed : int
    **settings
        Further parameters of the estimators. Each must apply to all of the methods.

    Examples
    --------
    >>> from arcvec.evaluation import communities
    >>> comparison = compare(communities(200, 2000), methods=["hope"], n_components=16)
    >>> [row[0] for row in comparison.table()[:3]]
    ['method', 'hope', 'popularity']
    """
    check_integer("k", k, maximum=MAX_K)
    methods_by_name = {
        name: create_method(name, n_components=n_components, random_state=seed, **settings) for name in methods
    }
    split = _prepare_split(data, NodeTables(nodes, target_nodes, node_columns, target_node_columns), seed)
    if labels is not None:
        split = replace(split, train=drop_leaking_columns(split.train, *resolve_labels(split.train, labels, side)))
    if not len(split.project_predicted().test):
        raise InputError("no held-out edge is a new pair of a predicted relation, so there is nothing to compare on")
    compute_config = ComputeConfig(n_jobs, device, cluster)

    def evaluate_scorer(scorer: Scorer, pair_metrics: Metrics, seconds: float | None = None) -> MethodResult:
        metrics, ranked_hits, filtered_ranks = evaluate_rankings(adapt_scorer(scorer), split, k, sample, seed)
        assert ranked_hits is not None
        return MethodResult(scorer, pair_metrics | metrics, ranked_hits, seconds, filtered_ranks)

    results: dict[str, MethodResult] = {}
    for name, method in methods_by_name.items():
        start_time = time.perf_counter()
        embedding = embed_graph(method, split.train, compute_config)
        seconds = time.perf_counter() - start_time
        pair_metrics = compute_pair_metrics(adapt_scorer(embedding), split, seed)
        results[name] = evaluate_scorer(embedding, pair_metrics, seconds)
        if (vector_scorer := strip_ranker(adapt_scorer(embedding))) is not None:
            results[name + VECTORS_SUFFIX] = evaluate_scorer(vector_scorer, pair_metrics, seconds)
    build_heuristics = build_relation_baselines if split.train.schema.is_heterogeneous else build_baselines
    for label, heuristic in build_heuristics(split.train).items():
        results[label] = evaluate_scorer(heuristic, compute_pair_metrics(heuristic, split, seed))
    return Comparison(split, k, results)


def _prepare_split(data: Any, node_tables: NodeTables, seed: int) -> Split:
    """Return a split whose training graph includes `node_tables`. `data` is split first unless it is a `Split`."""
    if not isinstance(data, Split):
        return make_split(read_input(data, ReadOptions(), node_tables).graph, seed=seed)
    train = read_input(data.train, ReadOptions(), node_tables).graph
    if train is data.train:
        return data
    rows = np.empty(data.train.n_nodes, np.int32)  # Maps old rows to new rows, since a node table may add nodes.
    for id_space in data.train.nodes.get_id_spaces():
        old_rows = data.train.nodes.get_side_rows((id_space,))
        rows[old_rows] = train.nodes.get_rows(data.train.ids[old_rows], (id_space,))
    return replace(data, train=train, test=rows[data.test], negatives=rows[data.negatives])
