"""The `evaluate` command: loads a model or another tool's vectors, and prints the metrics of `arcvec.evaluation`."""

from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from arcvec.cli.console import format_printable, print_aligned, print_json, print_output
from arcvec.cli.files import read_edges
from arcvec.cli.options import EdgeOptions, JsonFlag, ResultCountOption, SampleOption, SeedOption
from arcvec.errors import SettingError

if TYPE_CHECKING:
    from arcvec.embedding import Embedding
    from arcvec.evaluation import Split

LabelsOption = Annotated[Path | None, Option(metavar="FILE", help="Two columns: id and label.")]
LabelSideOption = Annotated[
    Literal["source", "target"] | None, Option(help="The side of the labeled ids, if there are two id spaces.")
]
TASK_NAMES = "links, reconstruction, precision, degrees, approximation, transitivity, classification, search"
RELATION_METRICS = "filtered_mrr", "filtered_hits@1", "filtered_hits@10"
MAX_RELATION_ROWS, MAX_TABLE_WIDTH = 10, 80


def evaluate(
    vectors: Annotated[Path, Argument(metavar="MODEL|VECTORS", help="A model, or any tool's npz or word2vec text.")],
    directory: Annotated[
        Path | None, Argument(metavar="[SPLIT]", help="The output directory of `arcvec split`.")
    ] = None,
    *,
    test: Annotated[Path | None, Option(metavar="FILE", help="Held-out edges, instead of those in SPLIT.")] = None,
    train: Annotated[
        Path | None, Option(metavar="FILE", help="The edges that another tool's vectors were trained on.")
    ] = None,
    target_vectors: Annotated[
        Path | None, Option(metavar="FILE", help="The target embeddings, if they are in a separate file.")
    ] = None,
    labels: LabelsOption = None,
    side: LabelSideOption = None,
    task: Annotated[list[str] | None, Option(metavar="NAME", help=f"Repeat for several: {TASK_NAMES} or all.")] = None,
    k: ResultCountOption = 10,
    sample: SampleOption = 3000,
    seed: SeedOption = 0,
    as_json: JsonFlag = False,
    edge_options: EdgeOptions,
) -> None:
    """Compute quality metrics for a model or another tool's vectors."""
    from arcvec import evaluation
    from arcvec.evaluation.held_out import read_test_file
    from arcvec.evaluation.metrics import group_by_relation, serialize_metrics
    from arcvec.io.nodes.references import read_labels

    if directory is not None and not directory.is_dir():
        raise SettingError(
            f"SPLIT must be a directory, but {directory} is not; pass a file of held-out edges with --test"
        )
    embedding = _open_vectors(vectors, target_vectors, train, directory, edge_options)
    if test is None:
        split, pair_counts = _open_split(embedding, directory, edge_options, seed), dict[str, int]()
    else:
        split, pair_counts = read_test_file(embedding.model, test, edge_options.to_read_options(), seed)
    node_labels = read_labels(labels, edge_options.encoding) if labels else None
    options: dict[str, Any] = {"sample": sample or None, "seed": seed}
    tasks: Any = task and [name for name in task if name != "degrees"]
    metrics = evaluation.evaluate(embedding, split, node_labels, tasks, k=k, side=side, **options)
    degrees = evaluation.degree_distributions(embedding, **options) if {"degrees", "all"} & set(task or ()) else {}
    if as_json:
        counts = {name: array.tolist() for name, array in degrees.items()}
        print_json(serialize_metrics(metrics) | pair_counts | ({"degrees": counts} if counts else {}))
        return
    overall, by_relation = group_by_relation(metrics)
    if overall:
        print_aligned([*overall.items(), *pair_counts.items()])
    rows = [
        [name, f"{own['test_edges'].value:,}", *(f"{own[metric].value:.4f}" for metric in RELATION_METRICS)]
        for name, own in by_relation.items()
    ]
    print_relation_table([["relation", "test edges", *RELATION_METRICS], *rows])
    if degrees:
        _print_degrees(degrees)


def print_relation_table(table: list[list[str]]) -> None:
    """Print the header and the first rows of `table`, which has a row for each relation, if there are several."""
    from arcvec.cli.table_layout import truncate_columns

    if (relation_count := len(table) - 1) < 2:
        return
    rows = [list(map(format_printable, row)) for row in table[: 1 + MAX_RELATION_ROWS]]
    print_output("")
    print_aligned(truncate_columns(rows, [0], MAX_TABLE_WIDTH))
    if relation_count > MAX_RELATION_ROWS:
        print_output(f"and {relation_count - MAX_RELATION_ROWS:,} more; --json has all relations")


def _print_degrees(degrees: dict[str, Any]) -> None:
    """Print the degree histograms, summed over bins whose bounds are powers of two."""
    max_length = max(map(len, degrees.values()))
    bounds = [0, *(2**power for power in range(max_length.bit_length() + 1))]
    rows = (
        [f"{low}-{high - 1}", *(counts[low:high].sum() for counts in degrees.values())]
        for low, high in pairwise(bounds)
    )
    print_output("")
    print_aligned([["degree", *degrees], *rows])


def _open_vectors(
    path: Path, target_path: Path | None, train: Path | None, split_directory: Path | None, edge_options: EdgeOptions
) -> "Embedding":
    """Load `path` as an arcvec model, or else as another tool's vectors, which need their training edges."""
    from arcvec.embedding import load
    from arcvec.evaluation import load_vectors
    from arcvec.utils.array_file import is_array_file

    if is_array_file(path) or not path.exists():
        if path.exists() and (train or target_path):
            raise SettingError(
                "--train and --target-vectors do not apply to a model, which contains its edges and both embeddings"
            )
        if edge_options.predict or edge_options.negative:
            raise SettingError("a model keeps the roles of its relations, so pass --predict and --negative to embed")
        return load(path)
    if train is None and split_directory is not None:
        train = split_directory / "train.tsv"
    if train is None:
        raise SettingError("another tool's vectors need their training edges: pass a SPLIT directory or --train")
    return load_vectors(path, read_edges(train, edge_options), target_path)


def _open_split(
    embedding: "Embedding", split_directory: Path | None, edge_options: EdgeOptions, seed: int
) -> "Split | None":
    """Load the test edges of `split_directory`, or return None without one. Missing negatives are sampled."""
    from arcvec.evaluation import Split
    from arcvec.evaluation.held_out import read_split_file

    if split_directory is None:
        return None
    model, options, negatives_path = embedding.model, edge_options.to_read_options(), split_directory / "negatives.tsv"
    test, relations = read_split_file(model, split_directory / "test.tsv", options)
    negatives = read_split_file(model, negatives_path, options, are_edges=False)[0] if negatives_path.exists() else None
    return Split.of(model.graph, test, negatives, seed, relations=relations)
