"""The commands `split`, `compare` and `generate`, which wrap the functions of `arcvec.evaluation`.

The commands' docstrings are their help text. `flatten_option_groups` expands each dataclass parameter into options.
"""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from arcvec.cli.console import print_aligned, print_json, print_message
from arcvec.cli.evaluate import LabelSideOption, print_relation_table
from arcvec.cli.files import check_output, read_edges
from arcvec.cli.options import (
    DeviceOption,
    DimOption,
    EdgeFilesArgument,
    EdgeOptions,
    JsonFlag,
    NodeOptions,
    ResultCountOption,
    SampleOption,
    SeedOption,
    ThreadsOption,
)
from arcvec.errors import SettingError, check_integer

if TYPE_CHECKING:
    from arcvec.evaluation import Split
    from arcvec.graph.graph import Graph

NODE_FILES = {"source": "nodes.parquet", "target": "target-nodes.parquet"}


@dataclass
class SplitOptions:
    """The options of `split` and `compare` that select the held-out edges."""

    by: Annotated[
        Literal["random", "time", "node"] | None,
        Option(help="How to select held-out edges. Default: by time if edges have times, otherwise at random."),
    ] = None
    share: Annotated[float | None, Option(help="The fraction to hold out. Default: 0.1, and 0.2 by node.")] = None
    reveal: Annotated[
        float | None,
        Option(
            help="With --by time: the fraction of a new source's edges that is revealed. "
            "Default: 0.8 if each source creates all its edges at one time."
        ),
    ] = None
    sources: Annotated[int, Option(help="With --by node: the number of sources to sample.")] = 1000

    def split_graph(self, graph: "Graph", seed: int) -> "Split":
        """Split `graph`, and report an implicit split by time and any held-out edges that cannot be tested."""
        from arcvec import evaluation

        check_integer("sources", self.sources)
        edge_split = evaluation.split(graph, self.by, self.share, seed=seed, reveal=self.reveal, nodes=self.sources)
        if self.by is None and edge_split.by == "time":
            print_message("the edges have times, so the newest are held out; --by random ignores the times")
        if edge_split.unpredictable:
            print_message(
                f"{edge_split.unpredictable:,} held-out edges are not tested, since an endpoint has no training edge"
            )
        return edge_split


def split(
    edges: EdgeFilesArgument,
    *,
    output: Annotated[Path, Option("--output", "-o", help="The directory for train.tsv, test.tsv and negatives.tsv.")],
    seed: SeedOption = 0,
    as_json: JsonFlag = False,
    split_options: SplitOptions,
    edge_options: EdgeOptions,
    node_options: NodeOptions,
) -> None:
    """Split a graph into training edges and held-out test edges."""
    from arcvec.io.writers.graph import find_sides_with_data, write_edges, write_nodes

    paths = {name: output / f"{name}.tsv" for name in ("train", "test", "negatives")}
    output.mkdir(parents=True, exist_ok=True)
    for path in paths.values():
        check_output(path, *edges, *node_options.paths)
    edge_split = split_options.split_graph(read_edges(edges, edge_options, node_options), seed)
    node_paths = {side: output / NODE_FILES[side] for side in find_sides_with_data(edge_split.train.nodes)}
    for path in node_paths.values():
        check_output(path, *edges, *node_options.paths)
    for side, path in node_paths.items():
        write_nodes(edge_split.train.nodes, side, path)
        print_message(f"the names and attributes are in {path}: give it to embed as --{path.stem}")
    write_edges(edge_split.train, paths["train"])
    _write_test_files(edge_split, paths["test"], paths["negatives"])
    if role_options := _format_role_options(edge_split.train):
        print_message(f"the files do not hold the relations' roles: give embed {role_options}")
    counts = {"train": edge_split.train.n_edges, "test": len(edge_split.test), "negatives": len(edge_split.negatives)}
    if as_json:
        print_json(counts)
    else:
        nouns = {"test": "triples"} if len(edge_split.train.relations) > 1 else {}
        print_aligned((paths[name], f"{count:,} {nouns.get(name, 'pairs')}") for name, count in counts.items())


def _write_test_files(edge_split: "Split", test_path: Path, negatives_path: Path) -> None:
    """Write the test edges with their relations, if the graph has any, and both files with any named node types."""
    from arcvec.graph.events import EdgeEvents
    from arcvec.io.writers.graph import write_events, write_pairs

    graph, negatives = edge_split.train, edge_split.negatives
    if graph.schema.has_named_relations:
        write_events(graph, edge_split.get_triples(), test_path)
        write_events(graph, EdgeEvents(negatives[:, 0], negatives[:, 1]), negatives_path, with_relations=False)
    else:
        write_pairs(graph.ids, edge_split.test[:, 0], edge_split.test[:, 1], test_path)
        write_pairs(graph.ids, negatives[:, 0], negatives[:, 1], negatives_path)


def _format_role_options(graph: "Graph") -> str:
    """Return the options that give the relations of `graph` their roles, or "" if the defaults do."""
    from arcvec.graph.schema import NEGATIVE_RELATION

    predicted, context, negative = (
        [relation.name for relation in graph.schema.relations if relation.role == role]
        for role in ("predicted", "context", "negative")
    )
    options = ["--predict", ",".join(predicted)] if context or NEGATIVE_RELATION in predicted else []
    return shlex.join(options + (["--negative", ",".join(negative)] if set(negative) - {NEGATIVE_RELATION} else []))


def compare(
    edges: EdgeFilesArgument,
    *,
    report: Annotated[Path | None, Option(metavar="FILE", help="Also write an HTML report.")] = None,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="Two columns, id and label, to color the report's map.")
    ] = None,
    side: LabelSideOption = None,
    k: ResultCountOption = 10,
    dim: DimOption = 128,
    sample: SampleOption = 3000,
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    device: DeviceOption = "cpu",
    as_json: JsonFlag = False,
    split_options: SplitOptions,
    edge_options: EdgeOptions,
    node_options: NodeOptions,
) -> None:
    """Evaluate the three methods and heuristic baselines on one split."""
    from arcvec import evaluation
    from arcvec.evaluation.labels import resolve_labels
    from arcvec.evaluation.metrics import serialize_metrics
    from arcvec.io.nodes.references import read_labels
    from arcvec.report.page import check_plotting_installed, write_report

    check_output(report, *edges, labels, *node_options.paths)
    if report is not None:
        check_plotting_installed()
    graph = read_edges(edges, edge_options, node_options)
    node_labels = read_labels(labels, edge_options.encoding) if labels else None
    if node_labels is not None:  # validate the labels before training, and log any warning about them only once
        rows, classes, names = resolve_labels(graph, node_labels, side)
        node_labels = graph.ids[rows], names[classes]
    edge_split = split_options.split_graph(graph, seed)
    comparison = evaluation.compare(
        edge_split,
        k,
        labels=node_labels,
        side=side,
        sample=sample or None,
        seed=seed,
        n_components=dim,
        n_jobs=threads,
        device=device,
    )
    if as_json:
        results = comparison.results.items()
        print_json({name: serialize_metrics(result.figures) | {"seconds": result.seconds} for name, result in results})
    else:
        print_aligned(comparison.table(brief=True))
        print_relation_table(comparison.tabulate_relations(comparison.find_best_results()))
    if report is not None:
        title = ", ".join(path.name for path in edges)
        write_report(comparison, report, title=title, labels=node_labels, side=side, seed=seed)
        print_message(f"wrote {report}")


def generate(
    model: Annotated[
        str, Argument(metavar="[forest-fire|communities|relations]", help="The kind of graph.")
    ] = "forest-fire",
    *,
    output: Annotated[Path, Option("--output", "-o", help="A .tsv, .csv or .parquet file.")],
    nodes: Annotated[int, Option(help="The number of nodes.")] = 10_000,
    edges: Annotated[int | None, Option(help="The approximate number of edges. Default: 15 per node.")] = None,
    forward: Annotated[float | None, Option(help="forest-fire: the forward burning probability (out-links).")] = None,
    backward: Annotated[float | None, Option(help="forest-fire: the backward burning probability (in-links).")] = None,
    seed: SeedOption = 0,
    as_json: JsonFlag = False,
) -> None:
    """Generate a synthetic graph."""
    from arcvec import evaluation
    from arcvec.io.writers.graph import write_edges

    check_output(output, is_table=True)
    if model == "forest-fire":
        graph = evaluation.forest_fire(nodes, edges, forward=forward, backward=backward, seed=seed)
    elif model == "communities" and forward is None and backward is None:
        graph = evaluation.communities(nodes, edges, seed=seed)
    elif model == "relations" and forward is None and backward is None:
        graph = evaluation.generate_relations(nodes, edges, seed=seed)
    else:
        raise SettingError(
            f"cannot generate {model!r}: "
            "expected forest-fire, or communities or relations without --forward and --backward"
        )
    write_edges(graph, output)
    if as_json:
        print_json({"nodes": graph.n_nodes, "edges": graph.n_edges})
    else:
        print_message(f"wrote {output}, with {graph.n_nodes:,} nodes and {graph.n_edges:,} edges")
