"""Typer arguments and option groups that several commands share, and their conversion to the library's options."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from arcvec.errors import SettingError, format_option

if TYPE_CHECKING:
    from arcvec.io.nodes.reader import NodeTables
    from arcvec.io.options import ReadOptions

COLUMN_KINDS = "id, name, text, category, number, date, vector and skip"

EdgesArgument = Annotated[Path, Argument(metavar="EDGES", help="A file of edges, or - for standard input.")]
EdgeFilesArgument = Annotated[
    list[Path], Argument(metavar="EDGES...", help="Files of edges, a directory of them, or - for standard input.")
]
ModelArgument = Annotated[Path, Argument(metavar="MODEL", help="A file that `arcvec embed` wrote.")]
NodesArgument = Annotated[
    list[str] | None, Argument(metavar="[NODE]...", help="Ids, or names. Put -- before one that starts with a dash.")
]
AllNodesFlag = Annotated[bool, Option("--all", help="Query every node.")]
ResultCountOption = Annotated[int, Option("-k", min=1, help="The number of results per node.")]
TableOutputOption = Annotated[Path | None, Option("--output", "-o", help="Write a .csv, .tsv or .parquet file.")]
SeedOption = Annotated[int, Option(min=0, help="The same seed gives the same result.")]
DimOption = Annotated[int, Option(help="The dimension of the source and of the target embeddings.")]
ThreadsOption = Annotated[int | None, Option(min=1, help="The number of threads. Default: all cores.")]
DeviceOption = Annotated[Literal["cpu", "cuda"], Option(help="The device to compute on.")]
ClusterOption = Annotated[
    str | None, Option(metavar="ADDRESS", help="A Ray cluster's address, or `local` to start one on this machine.")
]
SampleOption = Annotated[int, Option(min=0, help="The number of sources to sample, or 0 for all.")]
JsonFlag = Annotated[bool, Option("--json", help="Print JSON.")]


def _create_column_option(role: str) -> Any:
    return Option(metavar="COLUMN", help=f"The {role} column, by name or by number from 1.")


@dataclass
class TableOptions:
    """The options for parsing a table of source and target ids."""

    source: Annotated[str | None, _create_column_option("source")] = None
    target: Annotated[str | None, _create_column_option("target")] = None
    header: Annotated[bool | None, Option(help="Whether the first row names the columns. Default: detected.")] = None
    delimiter: Annotated[str | None, Option(metavar="TEXT", help="The column separator. Default: detected.")] = None
    encoding: Annotated[str | None, Option(metavar="NAME", help="The text encoding. Default: UTF-8.")] = None
    skip: Annotated[int | None, Option(metavar="N", min=0, help="The number of leading lines to skip.")] = None

    def to_read_options(self) -> "ReadOptions":
        """Convert to `ReadOptions`, mapping each flag of `EdgeOptions` such as --no-weight to False."""
        from arcvec.io.options import ReadOptions

        values = dataclasses.asdict(self)
        if self.delimiter in ("\\t", "tab"):
            values["delimiter"] = "\t"
        for name in "weight", "time", "relation", "rating", "source_type":
            if values.pop(f"no_{name}", False):
                if values[name]:
                    raise SettingError(f"{format_option(name)} and {format_option(name, False)} contradict each other")
                values[name] = False
        return ReadOptions(**values)


@dataclass
class EdgeOptions(TableOptions):
    """The options for reading a graph from edge files."""

    weight: Annotated[str | None, _create_column_option("weight")] = None
    no_weight: Annotated[bool, Option("--no-weight", help="Ignore any weights.")] = False
    time: Annotated[str | None, _create_column_option("time")] = None
    no_time: Annotated[bool, Option("--no-time", help="Ignore any times.")] = False
    time_format: Annotated[str | None, Option(metavar="FORMAT", help="The time format, such as %d/%m/%Y.")] = None
    relation: Annotated[str | None, _create_column_option("relation")] = None
    no_relation: Annotated[bool, Option("--no-relation", help="Ignore any relations.")] = False
    predict: Annotated[
        str | None, Option(metavar="RELATION,...", help="The relations to recommend. Default: all but negative ones.")
    ] = None
    negative: Annotated[
        str | None, Option(metavar="RELATION,...", help="Relations that count against a pair, such as dislikes.")
    ] = None
    rating: Annotated[str | None, _create_column_option("rating")] = None
    no_rating: Annotated[bool, Option("--no-rating", help="Ignore any ratings.")] = False
    rating_threshold: Annotated[
        float | None, Option(metavar="X", help="Ratings below X are negative. Default: 0, or the scale's midpoint.")
    ] = None
    source_type: Annotated[str | None, _create_column_option("source node type")] = None
    target_type: Annotated[str | None, _create_column_option("target node type")] = None
    no_source_type: Annotated[bool, Option("--no-source-type", help="Ignore both node type columns.")] = False
    undirected: Annotated[bool, Option("--undirected", help="Add each edge in both directions.")] = False
    bipartite: Annotated[
        bool | None,
        Option(help="Sources and targets have separate ids, as users and items do. Default: from the header."),
    ] = None
    skip_missing_ids: Annotated[
        bool, Option("--skip-missing-ids", help="Skip and count the rows without a source id or a target id.")
    ] = False


@dataclass
class NodeOptions:
    """The options for reading node tables, which hold the nodes' names and attributes."""

    nodes: Annotated[
        Path | None, Option(metavar="TABLE", help="Ids with names, text, categories, numbers, a date or vectors.")
    ] = None
    target_nodes: Annotated[
        Path | None, Option(metavar="TABLE", help="As --nodes, for a two-sided graph's targets.")
    ] = None
    node_columns: Annotated[
        str | None, Option(metavar="A,B=KIND", help=f"The columns to use. Default: all. The kinds: {COLUMN_KINDS}.")
    ] = None
    target_node_columns: Annotated[
        str | None, Option(metavar="A,B=KIND", help="As --node-columns, for --target-nodes.")
    ] = None

    @property
    def paths(self) -> list[Path | None]:
        return [self.nodes, self.target_nodes]

    def to_node_tables(self) -> "NodeTables":
        from arcvec.io.nodes.reader import NodeTables

        return NodeTables(self.nodes, self.target_nodes, self.node_columns, self.target_node_columns)


@dataclass
class ProximityOptions:
    """The parameters of the proximities. Each help text starts with the proximities that the parameter applies to."""

    decay: Annotated[float | None, Option(help="crw, ap: the damping factor C. Default: 0.6.")] = None
    omega: Annotated[float | None, Option(help="ap: the weight of out-links. Default: 0.6.")] = None
    iterations: Annotated[
        int | None, Option(help="crw, ap, rwr: the maximum walk length. Default for crw and ap: 3.")
    ] = None
    beta: Annotated[
        float | None, Option(help="katz: the damping factor. Default: 0.5 / the largest singular value.")
    ] = None
    alpha: Annotated[
        float | None, Option(help="rwr: the probability of continuing the walk. Default: 0.5, and 0.85 for eltra.")
    ] = None


def get_specified_options(options: Any) -> dict[str, Any]:
    """Return the fields of the dataclass `options` that are not None, by name."""
    return {name: value for name, value in dataclasses.asdict(options).items() if value is not None}


def flatten_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` so that each field of a dataclass parameter is a separate option, which Typer cannot do itself.

    The wrapper rebuilds the dataclass instances from the parsed values before it calls `command`.
    """
    parameters: list[inspect.Parameter] = []
    groups = {}
    for name, parameter in inspect.signature(command).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            fields = inspect.signature(groups[name]).parameters.values()  # type: ignore[arg-type]
            parameters += [field.replace(kind=field.KEYWORD_ONLY) for field in fields]
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def run_command(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in dataclasses.fields(group)})  # type: ignore[operator]
        command(**values)

    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
