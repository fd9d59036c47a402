"""The strongest paths of a relational walk to one result, which `explain` lists and `info` summarizes."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from arcvec.backends import constants
from arcvec.graph.csr import Csr, concatenate_ranges
from arcvec.ranking.relational.folds import RelationalFold
from arcvec.ranking.relational.parameters import Metapath, list_row_relations
from arcvec.ranking.relational.scorer import RelationScorer
from arcvec.ranking.walker import NO_FILTER

METAPATH_COUNT = 5  # Per relation, in the summary.
PATHS_PER_SAMPLE = 200  # The strongest paths of each sampled edge that the summary counts.


class RelationPath(NamedTuple):
    rows: tuple[int, ...]  # from the query node to the result
    steps: tuple[int, ...]  # each one's directed relation, or `ATTRIBUTE_STEP`
    fraction: float  # of the result's mix


class _StepEdges(NamedTuple):
    """Edges that one step of a walk followed."""

    starts: np.ndarray
    ends: np.ndarray
    table_rows: np.ndarray
    factors: np.ndarray  # by edge and lane


def find_relation_paths(scorer: RelationScorer, source: int, target: int, count: int) -> list[RelationPath]:
    """Return the strongest of the paths that the walk from the row `source` follows to `target`, in descending order.

    The search keeps `count` paths of each length. Those that visit a node twice are then dropped.
    """
    scorer.walk(scorer.create_batch(np.array([source], np.int32)), 0, NO_FILTER, Csr.create_empty(1))
    edges_by_step = _collect_edges(scorer, source, target)
    # By step: the distinct ends of its edges, and the sum of the lanes that reach each.
    nodes, lanes = [np.array([source])], [np.ones((1, scorer.table.shape[2]))]
    for index, edges in enumerate(edges_by_step):
        is_reached = np.isin(edges.starts, nodes[-1])
        edges_by_step[index] = edges = _StepEdges(*(column[is_reached] for column in edges))
        ends, indices = np.unique(edges.ends, return_inverse=True)
        sums = np.zeros((len(ends), lanes[0].shape[1]))
        np.add.at(sums, indices, lanes[-1][np.searchsorted(nodes[-1], edges.starts)] * edges.factors)
        nodes.append(ends)
        lanes.append(sums)

    table, setup = scorer.table, scorer.setup
    output_weights = table[constants.OUTPUT_ROW] * table[constants.TOTAL_DEGREE_ROW + setup.total_octaves[target]]
    output_weights = output_weights * table[constants.RELATION_DEGREE_ROW + setup.relation_octaves[target]]
    row_relations = list_row_relations(scorer.graph.config, scorer.graph.relation_count)
    strengths: Counter[tuple[tuple[int, ...], tuple[int, ...]]] = Counter()
    total = 0.0
    for last_step, weights in enumerate(output_weights[:, None].astype(np.float64)):
        total += float((lanes[last_step + 1][nodes[last_step + 1] == target] * weights).sum())
        rows, steps = np.array([[target]]), np.empty((1, 0), int)
        for step in range(last_step, -1, -1):  # Extend the suffixes backward. The lanes give each one's exact total.
            edges = edges_by_step[step]
            suffixes, entries = np.nonzero(rows[:, :1] == edges.ends)
            weights = weights[suffixes] * edges.factors[entries]
            totals = np.einsum("ij,ij->i", weights, lanes[step][np.searchsorted(nodes[step], edges.starts[entries])])
            best = np.argsort(-totals, kind="stable")[:count]
            suffixes, entries, weights, totals = suffixes[best], entries[best], weights[best], totals[best]
            rows = np.column_stack([edges.starts[entries], rows[suffixes]])
            steps = np.column_stack([row_relations[edges.table_rows[entries]], steps[suffixes]])
        for path_rows, path_steps, strength in zip(rows.tolist(), steps.tolist(), totals.tolist(), strict=True):
            if len(set(path_rows)) == len(path_rows):
                strengths[tuple(path_rows), tuple(path_steps)] += strength
    return [RelationPath(*path, strength / total) for path, strength in strengths.most_common(count) if strength > 0]


def _collect_edges(scorer: RelationScorer, source: int, target: int) -> list[_StepEdges]:
    """Return, for each step of this thread's last walk, the edges from which later steps lead to `target`."""
    workspace, steps, table = scorer.graph.workspace(), scorer.setup.steps, scorer.table
    edges_by_step, relevant_nodes = [], np.array([target])
    for step in reversed(range(table.shape[1])):
        pushes = workspace.pushes[workspace.push_ends[step - 1] if step else 0 : workspace.push_ends[step]]
        groups = steps.groups[pushes["group"]]
        edges = concatenate_ranges(groups["start"].astype(np.int64), groups["count"])
        is_relevant = np.isin(steps.columns[edges], relevant_nodes)
        edges, indices = edges[is_relevant], np.repeat(np.arange(len(groups)), groups["count"])[is_relevant]
        groups, starts = groups[indices], workspace.nodes[pushes["slot"][indices]]
        scales = groups["scale"] * (steps.values[edges] if len(steps.values) else 1)
        factors = (
            table[groups["row"], step] * table[constants.GROUP_SIZE_ROW + groups["octave"], step] * scales[:, None]
        )
        edges_by_step.append(_StepEdges(starts, steps.columns[edges], groups["row"], factors))
        relevant_nodes = np.append(starts[starts != source], target)
    return edges_by_step[::-1]


def summarize_metapaths(scorer: RelationScorer, fold: RelationalFold, sample_count: int) -> tuple[Metapath, ...]:
    """Return the strongest metapaths to up to `sample_count` held-out results of the scorer's relation in `fold`."""
    queries, fractions, reached_count = fold.queries, Counter[tuple[int, ...]](), 0
    indices = queries.find_range(scorer.directed_relation)
    for index in indices[:: 1 + len(indices) // sample_count]:
        paths = find_relation_paths(scorer, queries.rows[index], queries.held_out.get_row(index)[0], PATHS_PER_SAMPLE)
        reached_count += bool(paths)
        for path in paths:
            fractions[path.steps] += path.fraction  # type: ignore[assignment]
    return tuple(Metapath(steps, total / reached_count) for steps, total in fractions.most_common(METAPATH_COUNT))
