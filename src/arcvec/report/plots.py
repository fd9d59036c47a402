"""The report's plots, as PNG images. They contain no user-supplied text: that goes into the HTML, escaped."""

from io import BytesIO
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from arcvec.embedding import Embedding
from arcvec.evaluation.comparison import VECTORS_SUFFIX, Comparison
from arcvec.evaluation.reconstruction import degree_distributions
from arcvec.methods.registry import METHOD_CLASSES

PALETTE = [to_hex(colormaps["tab10"](i)) for i in (0, 1, 2, 3, 4, 5, 6, 8, 9)]  # All of tab10 except gray.
METHOD_COLORS = dict(zip(METHOD_CLASSES, PALETTE, strict=False))
HEURISTIC_COLORS = "#000000", "#9467bd", "#8c564b", "#e377c2", "#7f7f7f", "#9a9b00", "#17becf", "#1b2a80"
MARKERS = "osv^DPX*"
MARKERS_PER_CURVE = 7  # Number of markers along a heuristic's curve.
FIGURE_SIZE_INCHES, DOTS_PER_INCH = (10, 4), 130
THICK_LINE_WIDTH, THIN_LINE_WIDTH = 2.6, 1.0  # In points.


def plot_precision_recall(comparison: Comparison) -> bytes:
    """Return a PNG of mean precision@k and recall@k against k, with one curve per method and heuristic."""
    figure = Figure(FIGURE_SIZE_INCHES, layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), ("precision", "recall"), strict=True):
        styles = cycle(zip(HEURISTIC_COLORS, MARKERS, strict=True))
        for method, result in comparison.results.items():
            values = getattr(result.ranked_hits, f"compute_{name}")().mean(axis=0)
            depths = np.arange(1, len(values) + 1)
            if result.seconds is not None:
                color = METHOD_COLORS[method.removesuffix(VECTORS_SUFFIX)]
                line_style = "--" if method.endswith(VECTORS_SUFFIX) else "-"
                axes.plot(depths, values, line_style, color=color, linewidth=THICK_LINE_WIDTH, label=method)
                continue
            color, marker = next(styles)
            marker_indices = (np.geomspace(1, len(values), MARKERS_PER_CURVE).round().astype(int) - 1).tolist()
            marker_style: dict[str, Any] = {"marker": marker, "markevery": marker_indices, "markerfacecolor": "none"}
            axes.plot(depths, values, color=color, linewidth=THIN_LINE_WIDTH, label=method, **marker_style)
        axes.set(xscale="log", xlabel="recommendations per node", ylabel=name, ylim=(0, None))
        axes.xaxis.set_major_formatter("{x:g}")
    return _render_png(figure)


def plot_degree_distributions(embeddings: dict[str, Embedding], seed: int) -> bytes:
    """Return a PNG of the in- and out-degree distributions of the graph and of each embedding's reconstruction."""
    figure = Figure(FIGURE_SIZE_INCHES, layout="constrained")
    distributions = {name: degree_distributions(embedding, seed=seed) for name, embedding in embeddings.items()}
    for axes, side in zip(figure.subplots(1, 2), ("in", "out"), strict=True):
        original = next(iter(distributions.values()))[side]
        axes.step(*_compute_tail_counts(original), color="black", linewidth=THICK_LINE_WIDTH, label="original")
        for name, counts in distributions.items():
            axes.step(
                *_compute_tail_counts(counts[f"rebuilt_{side}"]),
                color=METHOD_COLORS[name],
                linewidth=THIN_LINE_WIDTH,
                label=name,
            )
        axes.set(xscale="log", yscale="log", xlabel=f"{side}-degree", ylabel="nodes with at least that")
    return _render_png(figure)


def _compute_tail_counts(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the degrees d from 1, and the number of nodes with degree ≥ d. `counts[d]` is the number with degree d."""
    return np.arange(1, len(counts)), counts[::-1].cumsum()[::-1][1:]


def _render_png(figure: Figure) -> bytes:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    image = BytesIO()
    figure.savefig(image, format="png", dpi=DOTS_PER_INCH, metadata={"Software": None})
    return image.getvalue()
