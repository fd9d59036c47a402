"""File handling that the commands share: reading edges and models, validating output paths, and writing tables."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from arcvec.cli.console import print_message, print_table
from arcvec.cli.options import EdgeOptions, NodeOptions
from arcvec.errors import SettingError, format_option

if TYPE_CHECKING:
    from arcvec.embedding import Embedding
    from arcvec.graph.graph import Graph
    from arcvec.io.options import ReadResult


def read_edges(paths: Path | list[Path], options: EdgeOptions, node_options: NodeOptions | None = None) -> "Graph":
    return read_and_report_edges(paths, options, node_options).graph


def read_and_report_edges(
    paths: Path | list[Path], options: EdgeOptions, node_options: NodeOptions | None = None
) -> "ReadResult":
    """Read a graph, and print to stderr a summary of how the input was parsed."""
    from arcvec.io.reader import read_input

    result = read_input(paths, options.to_read_options(), node_options.to_node_tables() if node_options else None)
    graph = result.graph
    clauses = [f"read {graph.n_nodes:,} nodes and {graph.n_edges:,} {'weighted ' * graph.weighted}edges"]
    if graph.bipartite:
        clauses.append("{:,} sources and {:,} targets, with ids of their own".format(*count_nodes_by_side(graph)))
    if graph.nodes.has_named_types:
        clauses.append(_describe_names(graph.node_types, "node type"))
    if graph.schema.has_named_relations:
        clauses.append(_describe_names(graph.relations, "relation"))
    if graph.schema.rating_threshold is not None:
        clauses.append(f"ratings below the threshold {graph.schema.rating_threshold:g} are negative")
    if result.first_edge:
        clauses.append("the first is {} -> {}".format(*result.first_edge))
    if skipped := result.count_skipped_rows():
        clauses.append("rows skipped: " + ", ".join(f"{cause} {count:,}" for cause, count in skipped.items()))
    if result.ignored_columns:
        clauses.append("columns ignored: " + ", ".join(result.ignored_columns))
    print_message("; ".join(clauses))
    for label, roles in result.node_column_roles.items():
        argument, separator, node_type = label.partition(" ")
        columns = ", ".join(f"{name}={role}" for name, role in roles.items())
        print_message(f"columns of {format_option(argument)}{separator}{node_type}: {columns}")
    return result


def _describe_names(names: tuple[str, ...], noun: str) -> str:
    from arcvec.graph.roles import format_names

    return f"{len(names):,} {noun}{'s' * (len(names) > 1)}: {format_names(names, limit=5)}"


def count_nodes_by_side(graph: "Graph") -> tuple[int, int]:
    """Return the sizes of the source and the target id space."""
    return len(graph.nodes.get_side_rows("source")), len(graph.nodes.get_side_rows("target"))


def load_model(path: Path, *, use_mmap: bool) -> "Embedding":
    """Load a model like `arcvec.load`, but compute its checksum in a thread while the imports run.

    Only short commands pass `use_mmap=True`. Longer ones read the file into memory, so that it can be overwritten
    while they run.
    """
    from concurrent.futures import ThreadPoolExecutor

    from arcvec.model.file_format import open_model_file

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(open_model_file, path, use_mmap)
        from arcvec.embedding import Embedding
        from arcvec.model.serialization import read_model

    return Embedding(read_model(future.result(), path))


def check_output(output: Path | None, *inputs: Path | None, is_table: bool = False) -> None:
    """Check that `output` is writable and is none of `inputs`. Commands call this before doing any work.

    With `is_table`, its name must also indicate a supported table format. None means stdout and is always valid.
    """
    if output is None:
        return
    from arcvec.utils.files import check_writable

    if output.is_file() and any(path is not None and path.exists() and output.samefile(path) for path in inputs):
        raise SettingError(f"the output {output} would overwrite an input")
    if is_table:
        from arcvec.io.writers.tables import detect_table_format

        detect_table_format(output)
    check_writable(output)


def emit_table(batches: Iterable[Mapping[str, Any]], output: Path | None) -> None:
    """Write `batches` of columns to the file `output`, or print them if it is None."""
    if output is None:
        print_table(batches)
        return
    from arcvec.graph.rankings import to_frame
    from arcvec.io.writers.tables import write_table

    write_table((to_frame(dict(columns)) for columns in batches), output)
