"""The query commands: `proximity` on an edge file, and `recommend`, `similar`, `score`, `classify` and `explain`."""

import csv
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from arcvec.cli.console import format_printable, print_aligned, print_json, print_message, print_output
from arcvec.cli.files import check_output, emit_table, load_model, read_edges
from arcvec.cli.options import (
    AllNodesFlag,
    ClusterOption,
    DeviceOption,
    EdgeOptions,
    EdgesArgument,
    JsonFlag,
    ModelArgument,
    NodesArgument,
    ProximityOptions,
    ResultCountOption,
    SeedOption,
    TableOptions,
    TableOutputOption,
    ThreadsOption,
    get_specified_options,
)
from arcvec.errors import SettingError
from arcvec.inference.options import QueryOptions, ScoringMode, UnknownPolicy

if TYPE_CHECKING:
    import numpy as np

    from arcvec.embedding import Embedding
    from arcvec.graph.graph import Graph

PAIRS_PER_CHUNK = 1 << 16  # Number of scored pairs to format and write at a time.
MAX_MMAP_QUERIES = 100  # With more query nodes than this, the model file is read instead of memory-mapped.

PairsArgument = Annotated[Path, Argument(metavar="PAIRS", help="A file of pairs, or - for standard input.")]
RelationOption = Annotated[
    str | None, Option(metavar="NAME", help="The relation of the links. Default: any predicted relation.")
]
NodeTypeOption = Annotated[
    str | None, Option(metavar="TYPE", help="The node type of the query nodes, where an id is in several.")
]


@dataclass
class PairTypeOptions:
    """The options of `score`, `classify` and `explain` for ids that are in several node types."""

    source_type: Annotated[str | None, Option(metavar="TYPE", help="The node type of every source.")] = None
    target_type: Annotated[str | None, Option(metavar="TYPE", help="The node type of every target.")] = None


@dataclass
class FilterOptions:
    """The options of `recommend` and `similar` that restrict the results or handle unknown query nodes."""

    candidates: Annotated[Path | None, Option(metavar="FILE", help="Return only these ids, one on each line.")] = None
    exclude: Annotated[Path | None, Option(metavar="PAIRS", help="A file of pairs to exclude from results.")] = None
    before: Annotated[
        str | None, Option(metavar="TIME", help="Return only nodes that date from before this number or date.")
    ] = None
    unknown: Annotated[UnknownPolicy, Option(help="How to handle a node that is unknown or has no edges.")] = (
        QueryOptions.unknown
    )


def recommend(
    model: ModelArgument,
    nodes: NodesArgument = None,
    *,
    all_nodes: AllNodesFlag = False,
    queries: Annotated[
        Path | None,
        Option(metavar="FILE", help="A table with the columns source (target with --direction in) and relation."),
    ] = None,
    links: Annotated[
        str | None, Option(metavar="A,B,C", help="Recommend for an unseen node that links to these ids.")
    ] = None,
    links_file: Annotated[Path | None, Option(metavar="FILE", help="As --links, with one id on each line.")] = None,
    text: Annotated[
        str | None,
        Option(metavar="WORDS", help="Recommend for an unseen node with this text, with or without --links."),
    ] = None,
    k: ResultCountOption = QueryOptions.k,
    relation: RelationOption = None,
    node_type: NodeTypeOption = None,
    by: Annotated[
        ScoringMode | None, Option(help="How to score. Default: the ranker, if the model has one.")
    ] = QueryOptions.by,
    direction: Annotated[
        str, Option(metavar="out|in", help="Recommend targets for a node (out), or sources (in).")
    ] = QueryOptions.direction,
    new_only: Annotated[
        bool, Option("--new-only", help="Exclude nodes linked in the reverse direction.")
    ] = QueryOptions.new_only,
    keep_known: Annotated[
        bool, Option("--keep-known", help="Include existing edges in the results.")
    ] = QueryOptions.keep_known,
    filters: FilterOptions,
    output: TableOutputOption = None,
    threads: ThreadsOption = QueryOptions.n_jobs,
    device: DeviceOption = QueryOptions.device,
    cluster: ClusterOption = QueryOptions.cluster,
) -> None:
    """Recommend new links."""
    from arcvec.inference.results import report_result

    n_link_lists = (links is not None) + (links_file is not None)
    if bool(nodes) + all_nodes + (queries is not None) + max(n_link_lists, text is not None) != 1:
        raise SettingError(
            "expected exactly one of: NODE arguments, --all, --queries, "
            "or an unseen node's --text, --links or --links-file"
        )
    check_output(output, model, filters.candidates, filters.exclude, links_file, queries, is_table=True)
    embedding = load_model(model, use_mmap=0 < len(nodes or ()) <= MAX_MMAP_QUERIES)
    values: dict[str, Any] = {"by": by, "direction": direction, "new_only": new_only, "keep_known": keep_known}
    values |= {"relation": relation, "node_type": node_type}
    options = QueryOptions(
        k, n_jobs=threads, device=device, cluster=cluster, **values, **get_specified_options(filters)
    )
    if nodes or all_nodes or queries is not None:
        query_ids: Any = nodes or None
        if queries is not None:
            from arcvec.cli.query_files import load_queries

            query_ids, options = load_queries(queries, embedding.graph, options)
        batches = report_result(embedding.pipeline.recommend(query_ids, options))
        emit_table((batch.columns() for batch in batches), output)
        return
    from arcvec.inference.unseen_nodes import rank_for_links

    ids = links_file or _parse_links_option(links or "", embedding.graph)
    if isinstance(ids, Path):
        check_output(output, ids)
    emit_table([rank_for_links(embedding, ids, text, options).columns()], output)


def _parse_links_option(text: str, graph: "Graph") -> list[str] | Path:
    """Parse the value of --links as a CSV row of ids, or return it as a path.

    The forms FILE and @FILE are treated as a path only if the file exists and none of the ids is a node of `graph`.
    """
    ids = [node.strip() for node in next(csv.reader(text.splitlines(), skipinitialspace=True), []) if node.strip()]
    if any((graph.nodes.find_by_id_or_name(ids, (index,)) >= 0).any() for index in graph.nodes.get_id_spaces()):
        return ids
    # Unlike Path.is_file, os.path.isfile does not raise for a name that is too long.
    files = (name for name in (text, text.removeprefix("@")) if os.path.isfile(name))  # noqa: PTH113
    return next(map(Path, files), ids)


def similar(
    model: ModelArgument,
    nodes: Annotated[list[str], Argument(metavar="NODE...", help="Ids, or names.")],
    *,
    k: ResultCountOption = QueryOptions.k,
    side: Annotated[
        Literal["source", "target"] | None, Option(help="In a two-sided model, the side that the ids are on.")
    ] = QueryOptions.side,
    node_type: NodeTypeOption = None,
    new_only: Annotated[bool, Option("--new-only", help="Exclude direct neighbors.")] = QueryOptions.new_only,
    filters: FilterOptions,
    output: TableOutputOption = None,
    threads: ThreadsOption = QueryOptions.n_jobs,
) -> None:
    """List the nodes with the most similar vectors."""
    from arcvec.graph.rankings import Rankings
    from arcvec.inference.results import report_result

    check_output(output, model, filters.candidates, filters.exclude, is_table=True)
    embedding = load_model(model, use_mmap=len(nodes) <= MAX_MMAP_QUERIES)
    options = QueryOptions(
        k, side=side, node_type=node_type, new_only=new_only, n_jobs=threads, **get_specified_options(filters)
    )
    rankings = Rankings.concatenate(report_result(embedding.pipeline.find_similar(nodes, options)))
    emit_table([rankings.columns()], output)


def score(
    model: ModelArgument,
    pairs: PairsArgument,
    *,
    by: Annotated[Literal["vectors", "ranker"], Option(help="The dot product, or the ranker's score.")] = "vectors",
    relation: RelationOption = None,
    types: PairTypeOptions,
    output: TableOutputOption = None,
    table_options: TableOptions,
) -> None:
    """Score the pairs in a file, in input order. A relation column gives each pair's relation."""
    import numpy as np

    from arcvec.cli.query_files import load_pairs
    from arcvec.graph.rankings import build_name_columns
    from arcvec.utils.chunking import split_range

    check_output(output, model, pairs, is_table=True)
    embedding = load_model(model, use_mmap=pairs.is_file())  # A pipe may stay open for a long time.
    graph, read_options = embedding.graph, table_options.to_read_options()
    sources, targets, relations = load_pairs(pairs, graph, read_options, relation, get_specified_options(types))
    nodes, scores = graph.nodes, embedding.pipeline.score_rows(sources, targets, by, relations)
    columns = {"source": nodes.get_ids(sources, "source"), "target": nodes.get_ids(targets, "target"), "score": scores}
    columns |= build_name_columns(nodes, sources, targets)
    if relations is not None:
        columns["relation"] = np.array(graph.relations, object)[relations]
    chunks = split_range(max(1, len(scores)), PAIRS_PER_CHUNK)
    emit_table(({name: column[chunk] for name, column in columns.items()} for chunk in chunks), output)


def classify(
    model: ModelArgument,
    pairs: PairsArgument,
    *,
    types: PairTypeOptions,
    output: TableOutputOption = None,
    table_options: TableOptions,
) -> None:
    """List the probability of each relation for the pairs in a file, given that they are linked."""
    import numpy as np

    from arcvec.cli.query_files import load_pairs

    check_output(output, model, pairs, is_table=True)
    embedding = load_model(model, use_mmap=False)
    no_rows = np.empty(0, np.int32)
    embedding.pipeline.classify_rows(no_rows, no_rows)  # Rejects an unsuitable model before `pairs` is read.
    read_options = replace(table_options.to_read_options(), relation=False, rating=False)
    sources, targets, _ = load_pairs(pairs, embedding.graph, read_options, None, get_specified_options(types))
    emit_table(_iter_classified_chunks(embedding, sources, targets), output)


def _iter_classified_chunks(
    embedding: "Embedding", sources: "np.ndarray", targets: "np.ndarray"
) -> Iterator[dict[str, "np.ndarray"]]:
    """Yield the columns of `classify` for pairs of rows, in chunks of about `PAIRS_PER_CHUNK` table rows."""
    import numpy as np

    from arcvec.graph.rankings import build_name_columns
    from arcvec.utils.chunking import split_range

    nodes, names = embedding.graph.nodes, np.array(embedding.graph.relations, object)
    for chunk in split_range(max(1, len(sources)), max(1, PAIRS_PER_CHUNK // len(names))):
        probabilities = embedding.pipeline.classify_rows(sources[chunk], targets[chunk])
        source_rows, target_rows = (np.repeat(rows[chunk], len(names)) for rows in (sources, targets))
        yield {
            "source": nodes.get_ids(source_rows, "source"),
            "target": nodes.get_ids(target_rows, "target"),
            "relation": np.tile(names, len(probabilities)),
            "probability": probabilities.ravel(),
        } | build_name_columns(nodes, source_rows, target_rows)


def explain(
    model: ModelArgument,
    source: Annotated[str, Argument(metavar="U", help="The link's source.")],
    target: Annotated[str, Argument(metavar="V", help="The link's target.")],
    k: Annotated[int, Option("-k", min=1, help="The number of paths, or groups of similar paths.")] = 10,
    as_json: JsonFlag = False,
    *,
    relation: RelationOption = None,
    types: PairTypeOptions,
) -> None:
    """Explain the score of a link from U to V, and list the paths between them."""
    embedding = load_model(model, use_mmap=True)
    from arcvec.inference import explanation
    from arcvec.inference.relation_queries import resolve_pairs
    from arcvec.proximity.paths import format_typed_label

    nodes, values = embedding.graph.nodes, {"relation": relation, **get_specified_options(types)}
    result = explanation.explain(embedding, source, target, k, **values)
    pair_score = embedding.score(source, target, **values)
    source_row, target_row, _ = (int(rows[0]) for rows in resolve_pairs(embedding.graph, [source], [target], **values))
    if as_json:
        summary: dict[str, Any] = {"score": pair_score, "paths": [path.as_dict() for path in result]}
        summary |= {name: getattr(result, name) for name in ("summary", "rank", "rank_depth", "is_likely")}
        groups = [group._asdict() | {"strongest": group.strongest.as_dict()} for group in result.groups]
        if nodes.names is not None:
            summary |= {"source": nodes.ids.item(source_row), "target": nodes.ids.item(target_row)}
            summary |= {"source_name": nodes.get_name(source_row), "target_name": nodes.get_name(target_row)}
        print_json(summary | {"groups": groups})
        return
    rank_text = f"number {result.rank}" if result.rank else f"not in the first {result.rank_depth}"
    subject = nodes.format_label(target_row) if nodes.get_name(target_row) else "it"
    lines = [
        *result.summary.split("\n"),
        f"{subject} is {rank_text} among the recommendations for {format_typed_label(nodes, source_row)}",
    ]
    print_output("\n".join(map(format_printable, lines)))
    if not result:
        paths = "path of up to three steps" if embedding.model.relational is None else "path that the walks follow"
        print_message(f"the score is {pair_score:.4g}; no {paths} counts for this pair")
        return
    print_message(f"the score is {pair_score:.4g}")
    rows = [("share", "path", "like it")]
    for strongest, n_paths, fraction in result.groups[:k]:
        rows.append((f"{fraction:.1%}", str(strongest), f"{n_paths - 1:,} more" if n_paths > 1 else ""))
    print_output("")
    print_aligned(rows if result.is_likely else (row[1:] for row in rows), wrap_index=-2)


def proximity(
    edges: EdgesArgument,
    nodes: NodesArgument = None,
    *,
    all_nodes: AllNodesFlag = False,
    measure: Annotated[str, Option(metavar="NAME", help="crw, ap, ap-mutual, katz, rwr, cn, aa or pathmix.")],
    k: ResultCountOption = 10,
    output: TableOutputOption = None,
    budget: Annotated[
        int | None, Option(min=1, help="The maximum number of edges to follow per source and step. Default: exact.")
    ] = None,
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    cluster: ClusterOption = None,
    parameters: ProximityOptions,
    edge_options: EdgeOptions,
) -> None:
    """List the closest nodes under a proximity, with no training."""
    from arcvec.model.proximities import create_proximity

    if bool(nodes) == all_nodes:
        raise SettingError("expected exactly one of: NODE arguments or --all")
    proximity_measure = create_proximity(measure, **get_specified_options(parameters))
    check_output(output, edges, is_table=True)
    graph = read_edges(edges, edge_options)
    batches = proximity_measure.top_k_batches(
        graph, k, nodes or None, budget=budget, random_state=seed, n_jobs=threads, cluster=cluster
    )
    emit_table((batch.columns() for batch in batches), output)
