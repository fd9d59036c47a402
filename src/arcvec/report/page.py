"""Assembly of the report: fills the template page.html with a comparison's tables, plots and node map."""

from base64 import b64encode
from html import escape
from importlib.resources import files
from string import Template

import numpy as np

from arcvec.embedding import Embedding
from arcvec.errors import import_extra
from arcvec.evaluation.comparison import Comparison
from arcvec.evaluation.labels import Labels
from arcvec.evaluation.metrics import sample_rows
from arcvec.graph.graph import Graph
from arcvec.graph.nodes import Side
from arcvec.inference.explanation_paths import convert_steps
from arcvec.proximity.paths import format_path
from arcvec.ranking.pathmix import PathMix
from arcvec.utils.files import PathLike, open_text_output

N_EXAMPLES, RESULTS_PER_EXAMPLE = 5, 5  # Number of example sources, and of recommendations shown for each.
MIN_PATH_FRACTION = 0.005  # Metapaths that contribute a smaller fraction of the scores are not listed.
METAPATHS_PER_RELATION = 3
UNRANKED_COLUMNS = "method", "top 1%", "seconds", "negative_recall"  # Columns in which a higher value is not better.
SPLIT_DESCRIPTIONS = {
    "time": "newer ones",
    "random": "hidden at random",
    "node": "hidden from a sample of sources",
    None: "others",
}
METRIC_DESCRIPTIONS = {
    "filtered_mrr": "is one over the rank of a held-out edge's target or source, without the query's other answers",
    "filtered_hits": "is how often that rank is within the cutoff",
    "relation_accuracy": "is how often a held-out edge's relation is the most probable one for its pair",
    "sign_auc": "is how often a held-out positive edge outscores a negative one",
    "negative_recall": "is the fraction of held-out negative edges that are recommended, so lower is better",
    "map": "rewards hidden edges near the top of a source's answers",
    "recall": "is the share of a source's hidden edges among its answers",
    "ndcg": "weighs each hidden edge that is found by its rank",
    "new_map": "leaves out nodes that already link to the source",
    "mrr": "is one over the rank of the first hidden edge",
    "auc": "is how often a hidden edge outscores a random non-edge",
    "hits": "is how often it outscores all but that many of the non-edges",
    "direction": "is how often a hidden one-way link outscores its reverse",
    "coverage": "is the share of nodes that the tested sources are offered at all",
    "top 1%": "is the share of answers that go to the most linked hundredth of the nodes",
    "seconds": "is the time to fit",
}


def check_plotting_installed() -> None:
    import_extra("matplotlib", "plot", "a report")


def write_report(
    comparison: Comparison,
    path: PathLike,
    *,
    title: str = "a graph",
    labels: Labels | None = None,
    side: Side | None = None,
    seed: int = 0,
) -> None:
    """Write `comparison` as one HTML file that loads no external resources and contains no scripts.

    Parameters
    ----------
    comparison : what `evaluation.compare` returns
    path : str or path
    title : str
        The graph's name.
    labels : a mapping from ids to labels, two columns, or a frame of them, optional
        They determine the colors of the node map.
    side : "source" or "target", optional
        The side of the labeled ids, if there are two id spaces.
    seed : int

    Examples
    --------
    >>> from arcvec import evaluation
    >>> write_report(evaluation.compare("follows.csv"), "report.html")  # doctest: +SKIP
    """
    check_plotting_installed()
    from arcvec.report import plots
    from arcvec.report.node_map import render_node_map

    split, embeddings, table = comparison.split, comparison.embeddings, comparison.table()
    best_method = comparison.find_best_method(embeddings)
    page = Template(files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
        title=escape(title),
        verdict=escape(comparison.verdict()),
        nodes=f"{split.train.n_nodes:,}",
        train=f"{split.train.n_edges:,}",
        test=f"{len(split.test):,} {SPLIT_DESCRIPTIONS[split.by]}",
        best=best_method,
        examples=_render_examples(comparison, best_method, seed),
        table=_render_metric_table(table),
        meanings=_render_metric_legend(table[0][1:]),
        relations=_render_relation_table(comparison),
        curves=b64encode(plots.plot_precision_recall(comparison)).decode(),
        degrees=b64encode(plots.plot_degree_distributions(embeddings, seed)).decode(),
        paths=_render_path_weights(comparison),
        map=render_node_map(embeddings[best_method], labels, side, seed),
    )
    with open_text_output(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def _render_examples(comparison: Comparison, method: str, seed: int) -> str:
    """Return HTML table rows of example recommendations. Sources are sampled at random, so as to favor no method."""
    graph, ranked, rows = comparison.split.train, comparison.results[method].ranked_hits, []
    for index in sample_rows(np.flatnonzero(ranked.top_k.get_row_lengths()), N_EXAMPLES, seed):
        results = zip(ranked.top_k.get_row(index)[:RESULTS_PER_EXAMPLE], ranked.hits[index], strict=False)
        names = [
            f"<mark>{_render_node_label(graph, row)}</mark>" if is_hit else _render_node_label(graph, row)
            for row, is_hit in results
        ]
        cells = _render_node_label(graph, ranked.sources[index]), ", ".join(names), f"{ranked.n_held_out[index]:,}"
        rows.append("".join(f"<td>{cell}</td>" for cell in cells))
    return "".join(f"<tr>{row}</tr>" for row in rows)


def _render_node_label(graph: Graph, row: int) -> str:
    return escape(graph.nodes.format_label(row))


def _render_metric_table(rows: list[list[str]]) -> str:
    """Return `rows`, which start with a header, as HTML table rows with the best value of each metric in bold."""
    header, *body = rows
    column_maxima = [max(cell.split()[0] for cell in column) for column in zip(*body, strict=True)]
    lines = ["".join(f"<th>{escape(name)}</th>" for name in header)]
    for row in body:
        cells = []
        for name, cell, maximum in zip(header, row, column_maxima, strict=True):
            value, sign, error = escape(cell).partition(" ±")
            if name.partition("@")[0] not in UNRANKED_COLUMNS and value == maximum:
                value = f"<b>{value}</b>"
            cells.append(f"<td>{value}<small>{sign}{error}</small></td>")
        lines.append("".join(cells))
    return "".join(f"<tr>{line}</tr>" for line in lines)


def _render_relation_table(comparison: Comparison) -> str:
    """Return the HTML section with each relation's filtered MRR, or "" unless several relations were tested."""
    header, *body = comparison.tabulate_relations()
    if len(body) < 2:
        return ""
    rows = "".join(
        "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
        for tag, row in [("th", header), *(("td", row) for row in body)]
    )
    return f'<h2>Filtered MRR by relation</h2>\n<div class="wide"><table>{rows}</table></div>\n'


def _render_metric_legend(headings: list[str]) -> str:
    names = dict.fromkeys(heading.partition("@")[0] for heading in headings)
    return " ".join(f"<b>{name}</b> {METRIC_DESCRIPTIONS[name]}." for name in names)


def _render_path_weights(comparison: Comparison) -> str:
    """Return HTML table rows with each metapath's fraction of the default method's scores for held-out edges."""
    if "arcvec" not in comparison.embeddings:
        return "<tr><td>The default method was not run.</td></tr>"
    return "".join(
        f"<tr><td>{escape(text)}</td><td>{fraction:.0%}</td>"
        f'<td class="bar"><i style="width:{fraction:.1%}"></i></td></tr>'
        for text, fraction in _list_metapaths(comparison.embeddings["arcvec"])
        if fraction >= MIN_PATH_FRACTION
    )


def _list_metapaths(embedding: Embedding) -> list[tuple[str, float]]:
    """Return each metapath's description and fraction. With relations, return the strongest of each predicted one."""
    if (fit := embedding.metadata.relational) is None:
        return embedding.proximity.findings() if isinstance(embedding.proximity, PathMix) else []
    schema, descriptions = embedding.graph.schema, []
    for index in schema.find_relations("predicted"):
        for metapath in fit.metapaths[index][:METAPATHS_PER_RELATION]:
            word, relations = convert_steps(schema, metapath.steps)
            path = format_path(["u", *["·"] * (len(word) - 1), "v"], word, relations)
            descriptions.append((f"{schema.relations[index].name}: {path}", metapath.fraction))
    return descriptions
