"""Convert the paths of a relational model's walks, whose steps are directed relations, to the `Paths` of `explain`."""

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np

from arcvec.graph.schema import Schema
from arcvec.proximity.paths import ATTRIBUTE_STEP_TYPE, Path, PathGroup, Paths
from arcvec.ranking.relational.parameters import ATTRIBUTE_STEP

if TYPE_CHECKING:
    from arcvec.inference.pipeline import QueryPipeline

MAX_GROUPED_PATHS = 1000  # The groups summarize this many of the strongest paths, unless more are requested.

Steps = tuple[str, tuple[str | None, ...]]  # `Path.word` and `Path.relations`


def convert_steps(schema: Schema, steps: Sequence[int]) -> Steps:
    """Return the step types and the relation names of `steps`, which are directed relations or `ATTRIBUTE_STEP`."""
    word, names = "", list[str | None]()
    for step in steps:
        relation = None if step == ATTRIBUTE_STEP else schema.relations[step // 2]
        word += ATTRIBUTE_STEP_TYPE if relation is None else "OI"[step % 2] if relation.is_directed else "M"
        names.append(None if relation is None else relation.name)
    return word, tuple(names)


def find_relational_paths(pipeline: "QueryPipeline", source: int, target: int, relation: int, count: int) -> Paths:
    """Return the `count` strongest paths from the row `source` to `target`, for the query relation `relation`."""
    from arcvec.ranking.relational.paths import find_relation_paths  # Deferred because Numba is slow to import.

    graph, scorer = pipeline.model.graph, pipeline.get_relational_search().get_ranker(2 * relation).scorer
    # The walk crosses an undirected edge in both directions, which count as one path here.
    fractions: dict[Steps, dict[tuple[int, ...], float]] = defaultdict(lambda: defaultdict(float))
    for path in find_relation_paths(scorer, source, target, max(count, MAX_GROUPED_PATHS)):
        fractions[convert_steps(graph.schema, path.steps)][path.rows] += path.fraction
    paths, groups = [], []
    for (word, names), by_rows in fractions.items():
        top_rows = sorted(by_rows, key=by_rows.__getitem__, reverse=True)[:count]
        strongest = [Path.from_rows(graph, np.array(rows), word, by_rows[rows], names) for rows in top_rows]
        groups.append(PathGroup(strongest[0], len(by_rows), sum(by_rows.values())))
        paths += strongest
    get_fraction = attrgetter("share")
    return Paths(sorted(paths, key=get_fraction, reverse=True)[:count], sorted(groups, key=get_fraction, reverse=True))
