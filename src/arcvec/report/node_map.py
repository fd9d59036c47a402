"""The report's node map: a two-dimensional projection of the embeddings, as SVG with names and ids in tooltips."""

from html import escape

import numpy as np

from arcvec.embedding import Embedding
from arcvec.evaluation.labels import Labels, resolve_labels
from arcvec.evaluation.metrics import sample_rows
from arcvec.evaluation.negatives import has_links
from arcvec.evaluation.projection import concatenate_embeddings, project_to_2d
from arcvec.graph.graph import Graph
from arcvec.graph.nodes import Side
from arcvec.report.plots import PALETTE

MAX_POINTS = 1200  # Maximum number of nodes to draw.
GRAY = "#c4c4c4"
CANVAS_SIZE, MARGIN, POINT_RADIUS = np.array([960, 600]), 10, 4  # In SVG user units.


def render_node_map(embedding: Embedding, labels: Labels | None, side: Side | None, seed: int) -> str:
    """Return the HTML of a color legend and of an SVG scatter plot of a sample of the nodes that have edges."""
    graph = embedding.graph
    node_labels, legend = _assign_label_colors(graph, labels, side)
    is_linked, is_labeled = has_links(graph), node_labels != ""
    groups = [sample_rows(np.flatnonzero(is_linked & mask), MAX_POINTS, seed) for mask in (is_labeled, ~is_labeled)]
    # Labeled nodes take priority in the sample. The reversal draws them last, on top of the others.
    sampled_rows = np.concatenate(groups)[:MAX_POINTS][::-1]

    projected = project_to_2d(concatenate_embeddings(embedding.model, sampled_rows), seed)
    coordinates = MARGIN + projected * (CANVAS_SIZE - 2 * MARGIN)
    circles = []
    for (x, y), row, label in zip(coordinates, sampled_rows, node_labels[sampled_rows], strict=True):
        node = graph.nodes.format_label(row)
        color = legend.get(label, GRAY) if legend else PALETTE[0]
        title = escape(f"{node}: {label}" if label else node)
        circles.append(
            f'<circle cx="{x:.0f}" cy="{y:.0f}" r="{POINT_RADIUS}" fill="{color}"><title>{title}</title></circle>'
        )
    if legend and not set(node_labels[sampled_rows]) <= legend.keys():
        legend["other or none"] = GRAY
    legend_html = "".join(
        f'<span><i style="background:{color}"></i>{escape(name)}</span>' for name, color in legend.items()
    )
    width, height = CANVAS_SIZE
    svg = f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="Map of nodes">{"".join(circles)}</svg>'
    return f'<p class="legend">{legend_html}</p>{svg}'


def _assign_label_colors(graph: Graph, labels: Labels | None, side: Side | None) -> tuple[np.ndarray, dict[str, str]]:
    """Return each row's label ("" for none), and a color for each of the most frequent labels.

    If `labels` is None, the nodes of a two-sided graph are labeled with their side, or with their named type.
    """
    node_labels = np.full(graph.n_nodes, "", object)
    if labels is not None:
        rows, classes, names = resolve_labels(graph, labels, side)
        node_labels[rows] = names[classes]
        labels_by_frequency = names[np.argsort(-np.bincount(classes), kind="stable")].tolist()
    elif graph.nodes.has_named_types:
        node_labels[:], labels_by_frequency = graph.nodes.get_type_names(slice(None)), list(graph.node_types)
    elif graph.is_two_sided:
        node_labels[:] = np.where(graph.domain.target_mask, "target", "source")
        labels_by_frequency = ["source", "target"]
    else:
        labels_by_frequency = []
    return node_labels, dict(zip(labels_by_frequency, PALETTE, strict=False))
