"""The `info` command, which summarizes an edge file or a model, and `export`, which converts a model's embeddings."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from arcvec.cli.console import format_printable, print_aligned, print_json, print_output
from arcvec.cli.files import check_output, count_nodes_by_side, load_model
from arcvec.cli.options import EdgeOptions, JsonFlag, ModelArgument, NodeOptions, get_specified_options
from arcvec.errors import SettingError

if TYPE_CHECKING:
    from arcvec.embedding import Embedding
    from arcvec.graph.graph import Graph

# Text that `info` prints for a boolean summary field that is true. If the field is false, its row is omitted.
FLAG_DESCRIPTIONS = {
    "two_sided": "yes, so only targets are recommended to sources",
    "links_run_back": "in time, so nothing later than a source is recommended to it",
}
FIXED_PATH_WEIGHTS = "fixed: too few edges to fit on"


def export(
    model: ModelArgument,
    output: Annotated[Path, Option("--output", "-o", help="The file to write.")],
    format: Annotated[str | None, Option(metavar="npz|word2vec|parquet", help="Default: from the file name.")] = None,
    side: Annotated[
        str,
        Option(
            metavar="both|source|target|features|relations",
            help="The vectors to write as word2vec, the classifier features, or the relation vectors.",
        ),
    ] = "both",
) -> None:
    """Write the vectors in another format."""
    from arcvec.io import vectors
    from arcvec.utils.files import is_stream

    check_output(output, model)
    use_mmap = vectors.resolve_export_format(output, format) == "npz" and side != "features" and not is_stream(output)
    vectors.export(load_model(model, use_mmap=use_mmap), output, format, side)


def info(
    path: Annotated[Path, Argument(metavar="EDGES|MODEL", help="A file of edges, or a model.")],
    *,
    as_json: JsonFlag = False,
    edge_options: EdgeOptions,
    node_options: NodeOptions,
) -> None:
    """Describe a file of edges, or what a model has learned."""
    from arcvec.cli.relation_summary import print_relation_table
    from arcvec.utils.array_file import is_array_file

    if is_array_file(path):
        if get_specified_options(node_options):
            raise SettingError(
                "--nodes and related options apply only to a file of edges: a model has its own node table"
            )
        summary = _summarize_model(load_model(path, use_mmap=True))
    else:
        from arcvec.io.reader import read_input

        result = read_input(path, edge_options.to_read_options(), node_options.to_node_tables())
        summary = _summarize_graph(result.graph) | {"format": result.format, "columns": result.columns}
        summary |= {"ignored_columns": result.ignored_columns, "first_edge": list(map(str, result.first_edge or ()))}
        summary |= {"skipped": result.count_skipped_rows()}
        summary |= {
            f"{argument.removesuffix('s')}_columns": roles for argument, roles in result.node_column_roles.items()
        }
    if as_json:
        print_json(summary)
        return
    findings, edge_counts = summary.pop("findings", {}), summary.get("relations", {})
    roles, metapaths = summary.pop("relation_roles", {}), summary.pop("metapaths", {})
    if edge_counts:
        summary["relations"] = len(edge_counts)
    if "rating_threshold" in summary:
        summary["rating_threshold"] = f"{summary['rating_threshold']:g}; lower ratings are negative"
    for name, description in FLAG_DESCRIPTIONS.items():
        if name in summary:
            summary[name] = description if summary[name] else []
    rows = [
        (name.replace("_", " "), _format_summary_value(value))
        for name, value in summary.items()
        if value not in ([], {})
    ]
    print_aligned(rows, wrap_index=1)
    if edge_counts:
        print_relation_table(edge_counts, roles, metapaths)
    if findings:
        print_output(
            "\n"
            + "\n".join(
                f"u → v is likely when {description}: {fraction:.0%}"
                for description, fraction in findings.items()
                if fraction >= 0.005
            )
        )


def _summarize_graph(graph: "Graph") -> dict[str, Any]:
    from arcvec.cli.relation_summary import summarize_relations

    sides = dict(zip(("sources", "targets"), count_nodes_by_side(graph), strict=True)) if graph.bipartite else {}
    return {
        "nodes": graph.n_nodes,
        **sides,
        "edges": graph.n_edges,
        **summarize_relations(graph),
        "weighted": graph.weighted,
        "timed": graph.times is not None,
        **({} if graph.schema.date_unit is None else {"time_unit": graph.schema.date_unit}),
        "symmetric": graph.symmetric,
        "directed": graph.schema.is_directed,
        "bipartite": graph.bipartite,
        "ids": "text" if graph.ids.dtype == object else "integer",
        **_summarize_nodes(graph),
    }


def _summarize_nodes(graph: "Graph") -> dict[str, Any]:
    """Return the number of nodes that have a name, and the number that have a value for each attribute."""
    from arcvec.graph.attributes import has_value

    names, attributes = graph.nodes.names, graph.nodes.attributes
    summary: dict[str, Any] = {} if names is None else {"named_nodes": int(has_value(names).sum())}
    if attributes:
        summary["attributes"] = {key: int(has_value(values).sum()) for key, values in attributes.items()}
    return summary


def _summarize_model(embedding: "Embedding") -> dict[str, Any]:
    from arcvec.cli.relation_summary import summarize_metapaths
    from arcvec.graph.trends import compute_trend
    from arcvec.ranking.pathmix import PathMix

    graph, metadata = embedding.graph, embedding.metadata
    proximity, spectrum = metadata.proximity, metadata.spectrum
    summary = _summarize_graph(embedding.graph) | {"method": metadata.settings.method, "dim": embedding.dim}
    summary |= {"two_sided": graph.is_two_sided, "links_run_back": graph.schema.links_run_back}
    if graph.is_two_sided:
        summary |= {"sources": graph.domain.n_sources, "targets": graph.domain.n_targets}
    if embedding.graph.history is not None and embedding.graph.n_edges:
        summary["recency"] = compute_trend(embedding.graph).format_summary()
    summary |= {"proximity": {"name": proximity.name, **proximity.parameters}, "settings": metadata.settings.as_dict()}
    if metadata.drift.since_fit:
        summary["changed_since"] = {"training": metadata.drift.since_training, "fit": metadata.drift.since_fit}
    if (blocked := embedding.model.blocked) is not None:
        summary["removed_edges"] = blocked.count_removed_edges(graph)
    if spectrum is None:
        summary["losses"] = list(metadata.losses)
    else:
        summary["singular_values"] = list(spectrum.singular_values)
        summary["estimated_relative_error" if spectrum.error_is_estimated else "relative_error"] = (
            spectrum.relative_error
        )
    if (fit := proximity.pathmix) is not None:
        edges = f"{fit.held_out_edges:,} {'newest' if fit.is_temporal_holdout else 'random'} edges"
        summary["path_weights"] = f"fitted to {edges}" if fit.held_out_edges else FIXED_PATH_WEIGHTS
        summary["findings"] = dict(PathMix(learned=fit).findings())
    if (relational := metadata.relational) is not None:
        summary["path_weights"] = "fitted to held-out edges" if relational.held_out_edges else FIXED_PATH_WEIGHTS
        summary["metapaths"] = summarize_metapaths(graph.schema, relational)
    return summary


def _format_summary_value(value: Any) -> str:
    """Format a summary value on one line. A list of more than 9 items shows only its first three and its last."""
    if isinstance(value, dict):
        return ", ".join(f"{name}: {format_printable(item)}" for name, item in value.items() if item is not None)
    if isinstance(value, list):
        return ", ".join(map(format_printable, [*value[:3], "...", value[-1]] if len(value) > 9 else value))
    return format_printable(value)
