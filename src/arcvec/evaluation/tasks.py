"""The `evaluate` entry point, which runs the requested evaluation tasks on one embedding and merges their metrics."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from arcvec.embedding import Embedding
from arcvec.errors import SettingError
from arcvec.evaluation.approximation import approximation_error
from arcvec.evaluation.labels import Labels, classification, similarity_search
from arcvec.evaluation.links import link_prediction
from arcvec.evaluation.metrics import DEFAULT_SAMPLE_SIZE, Metrics
from arcvec.evaluation.pair_precision import pair_precision
from arcvec.evaluation.predicted import get_predicted_graph
from arcvec.evaluation.reconstruction import reconstruction
from arcvec.evaluation.splits import Split
from arcvec.evaluation.transitivity import transitivity
from arcvec.graph.nodes import Side

Task = Literal[
    "links", "reconstruction", "precision", "transitivity", "approximation", "classification", "search", "all"
]

DEFAULT_TASKS = "links", "reconstruction", "classification", "search"
TASK_REQUIREMENTS = {
    "links": "a split",
    "approximation": "a HOPE model",
    "classification": "labels",
    "search": "labels, and a graph that is not two-sided",
}


def evaluate(
    embedding: Embedding,
    split: Split | None = None,
    labels: Labels | None = None,
    tasks: Task | Sequence[Task] | None = None,
    *,
    k: int = 10,
    side: Side | None = None,
    sample: int | None = DEFAULT_SAMPLE_SIZE,
    seed: int = 0,
) -> Metrics:
    """Compute metrics by name, each with its `value` and its standard `error`. docs/evaluation.md defines them.

    Parameters
    ----------
    embedding : Embedding
    split : Split, optional
        `embedding` must have been fitted on `split.train`.
    labels : a mapping from ids to labels, two columns, or a frame of them, optional
    tasks : a name, or several
        "all" runs every task that the arguments allow. By default: links, reconstruction, classification and search.
    k : int
        The number of results per source.
    side : "source" or "target", optional
        The side of the labeled ids, if there are two id spaces.
    sample : int or None
        The number of sources to sample, or None for all.
    seed : int

    Examples
    --------
    >>> import arcvec
    >>> from arcvec.evaluation import communities, split
    >>> data_split = split(communities(200, 2000))
    >>> metrics = evaluate(arcvec.ArcVec(16).fit(data_split.train).embedding_, data_split)
    >>> metrics["map@10"].value > 0.1
    True
    """
    compute_precision = partial(pair_precision, embedding, sample=sample, seed=seed)
    task_functions: dict[str, Callable[[], Metrics]] = {}
    if split is not None:
        task_functions["links"] = partial(link_prediction, embedding, split, k, sample=sample, seed=seed)
    task_functions["reconstruction"] = partial(reconstruction, embedding, sample=sample, seed=seed)
    task_functions["precision"] = lambda: compute_precision() | (compute_precision(split=split) if split else {})
    task_functions["transitivity"] = partial(transitivity, embedding.graph, seed=seed)
    if embedding.model.method == "hope":
        task_functions["approximation"] = lambda: approximation_error(
            embedding, embedding.proximity, sample=sample, seed=seed
        )
    if labels is not None:
        task_functions["classification"] = partial(classification, embedding, labels, side=side, seed=seed)
    if labels is not None and not get_predicted_graph(embedding.graph).is_two_sided:
        task_functions["search"] = partial(similarity_search, embedding, labels, sample=sample, seed=seed)

    metrics: Metrics = {}
    for name in _select_tasks([tasks] if isinstance(tasks, str) else tasks, list(task_functions)):
        metrics |= task_functions[name]()
    return metrics


def _select_tasks(tasks: Sequence[str] | None, available_tasks: list[str]) -> Sequence[str]:
    """Return the names of the tasks to run. Raise SettingError if a requested task is unknown or unavailable."""
    if tasks is None:
        return [name for name in available_tasks if name in DEFAULT_TASKS]
    for name in tasks:
        if name in TASK_REQUIREMENTS and name not in available_tasks:
            raise SettingError(f"the task {name} needs {TASK_REQUIREMENTS[name]}")
        if name not in [*available_tasks, "all"]:
            raise SettingError(
                f"unknown task {name!r}: "
                f"expected one of {', '.join(dict.fromkeys([*available_tasks, *TASK_REQUIREMENTS]))}"
            )
    return available_tasks if "all" in tasks else tasks
