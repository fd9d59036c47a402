"""Quality, time and memory on knowledge graphs, behaviors, signs and ratings, beside PyKEEN on the same cores."""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from common import (
    ARCVEC_COMMAND,
    measure_reference_time,
    parse_arguments,
    prepare_peer_python,
    print_header,
    print_row,
    run_command,
)

import arcvec
from arcvec.evaluation import generate_relations, relation_metrics
from arcvec.evaluation.held_out import read_test_file
from arcvec.evaluation.relation_heuristics import RelationHeuristic
from arcvec.evaluation.relation_scorers import ModelScorer
from arcvec.graph.csr import Csr, convert_lengths_to_offsets, encode_pair_keys
from arcvec.graph.events import EdgeEvents
from arcvec.graph.relations import extract_triples
from arcvec.io.options import ReadOptions

GRAPHS = [
    *(f"relations/{name}" for name in ("umls", "codex-s", "wn18rr", "fb15k-237")),
    "behaviors/taobao",
    "signed/bitcoin-alpha",
    "signed/wiki-rfa",
    "ratings/ml-100k",
]
TEST_FRACTION, LOWEST_LIKE, K = 0.2, 3, 10
RANK_METRICS = "filtered_mrr", "filtered_hits@1", "filtered_hits@10"
RUNNER = Path(__file__).with_name("pykeen_runner.py")

args = parse_arguments(
    __doc__, graphs=GRAPHS, parts=["arcvec", "pykeen"], validation=False, epochs=0, **{"peer-seconds": 600.0}
)


def read_table(name, file_name):
    if not (path := args.data / name / file_name).exists():
        sys.exit(f"{path} does not exist: benchmarks/README.md says where to get it")
    return pl.read_csv(path, separator="," if ".csv" in file_name else "\t", infer_schema_length=None)


def load_tables(name):
    """Return the tables `train` and `test`, and for a knowledge graph's test split also `valid`."""
    kind = name.partition("/")[0]
    if kind == "relations":
        tables = {part: read_table(name, f"{part}.tsv.gz") for part in ("train", "valid", "test")}
        return {"train": tables["train"], "test": tables["valid"]} if args.validation else tables
    if kind == "behaviors":
        train = read_table(name, "train.tsv.gz")
        if not args.validation:
            return {"train": train, "test": read_table(name, "test.tsv.gz")}
        test = train.filter(relation="buy").sample(fraction=1, shuffle=True, seed=0).unique("user", keep="first")
        return {"train": train.join(test, on=train.columns, how="anti"), "test": test}
    if kind == "signed":
        train = read_table(name, "ratings.tsv.gz")
    else:
        train = read_table(name, "ratings.csv.gz").select(user=pl.nth(0), item=pl.nth(1), rating=pl.nth(2))
    for seed in range(1 + args.validation):
        is_test = np.random.default_rng(seed).random(len(train)) < TEST_FRACTION
        train, test = train.filter(~is_test), train.filter(is_test)
    return {"train": train, "test": test}


def read_split(embedding, part):
    return read_test_file(embedding.model, args.work / f"{part}.tsv", ReadOptions())[0]


def compute_rank_metrics(scorer, splits, test_count):
    """Return the filtered metrics of all `test_count` test triples. One that cannot be tested is a miss."""
    ranks = relation_metrics.rank_held_out_triples(scorer, splits["test"], None, 0, splits.get("valid"))
    metrics = ranks.compute_metrics(splits["test"])
    return [metrics[name].value * len(ranks.ranks) / test_count for name in RANK_METRICS]


def compute_recall(results, test):
    """Return the mean fraction of a user's `test` items in `results`. An unknown user or item is a miss."""
    pairs = test.select(source="user", target="item").unique().join(results, on=["source", "target"], how="left")
    return pairs.group_by("source").agg(recall=pl.col("rank").is_not_null().mean())["recall"].mean()


def compute_metrics(kind, embedding, tables):
    """Return the metrics of a graph that is not a knowledge graph, by name."""
    if kind == "signed":
        split = read_split(embedding, "test")
        metrics = relation_metrics.compute_classification_metrics(ModelScorer(embedding), split, None, 0)
        return {"sign AUC": metrics["sign_auc"].value}
    results, test = embedding.recommend(k=K).to_frame(), tables["test"]
    if kind == "behaviors":
        return {f"HR@{K}": compute_recall(results, test)}
    return {
        f"recall@{K} of likes": compute_recall(results, test.filter(pl.col("rating") >= LOWEST_LIKE)),
        f"recall@{K} of dislikes": compute_recall(results, test.filter(pl.col("rating") < LOWEST_LIKE)),
    }


class PykeenScorer(RelationHeuristic):
    """Trains PyKEEN, and keeps its results for every test query. The base class removes the training edges."""

    def __init__(self, splits):
        graph, test = splits["test"].train, splits["test"].get_triples()
        super().__init__(graph)
        train = extract_triples(graph)._replace(weights=None, times=None)
        answers = EdgeEvents.concatenate([train, *(split.get_triples() for split in splits.values())])
        self.query_keys = np.unique(self.encode_triples(test))
        keys, counts = np.unique(self.encode_triples(answers), return_counts=True)
        # No query of `rank_held_out_triples` is deeper than twice its minimum depth and its answers together.
        depths = 2 * (relation_metrics.MIN_FILTERED_DEPTH + counts[np.searchsorted(keys, self.query_keys)])
        depths = np.minimum(depths + 1, graph.n_nodes)
        is_in, relations = np.divmod(self.query_keys >> 32, len(graph.relations))
        input_path, output_path = args.work / "pykeen-input.npz", args.work / "pykeen-output.npz"
        np.savez(
            input_path,
            triples=np.column_stack([train.sources, train.relations, train.targets]).astype(np.int64),
            shape=[graph.n_nodes, len(graph.relations)],
            queries=np.column_stack([self.query_keys.astype(np.int32), relations, is_in]),
            depths=depths,
        )
        python = prepare_peer_python(args, "pykeen", ["pykeen==1.11.1"], share_packages=True)
        self.run = run_command(python, RUNNER, input_path, output_path, args.peer_seconds)
        results = Csr(convert_lengths_to_offsets(depths), np.load(output_path)["results"])
        self.results = results._replace(values=-results.get_indices_in_row().astype(np.float32))

    def encode_queries(self, rows, relations, direction):
        return encode_pair_keys(relations + (direction == "in") * len(self.relational_graph.relations), rows)

    def encode_triples(self, triples):
        """Return the keys of both queries of each triple."""
        columns = (triples.sources, "out"), (triples.targets, "in")
        return np.concatenate([self.encode_queries(rows, triples.relations, direction) for rows, direction in columns])

    def rank_candidates(self, rows, relations, direction, depth, seed):
        return self.results.take(np.searchsorted(self.query_keys, self.encode_queries(rows, relations, direction)))


def run_embed(*options):
    """Embed the training file in a new process, and return the model and the `RunResult`."""
    path = args.work / "relations.arcvec"
    run = run_command(*ARCVEC_COMMAND, "embed", args.work / "train.tsv", "-o", path, *options)
    return arcvec.load(path), run


def print_result(label, values, seconds, megabytes):
    print_row(label, *values, f"{seconds:.1f} s", f"{seconds / reference_seconds:.3f} F", f"{megabytes:,.0f} MB")


def run_knowledge_graph(name, tables, options):
    print_header(name, *RANK_METRICS, "time", "against F", "memory")
    # Without the part `arcvec`, a model is still needed to match the test files with the training graph.
    embedding, run = run_embed(*options) if "arcvec" in args.parts else run_embed("--method", "hope", "--dim", 2)
    splits, test_count = {part: read_split(embedding, part) for part in tables.keys() - {"train"}}, len(tables["test"])
    if "arcvec" in args.parts:
        print_result("arcvec", compute_rank_metrics(ModelScorer(embedding), splits, test_count), *run[:2])
    if "pykeen" in args.parts:
        peer = PykeenScorer(splits)
        seconds, epoch_count = peer.run.output.split()[-2:]
        values = compute_rank_metrics(peer, splits, test_count)
        print_result(f"PyKEEN ComplEx, {epoch_count} epochs", values, float(seconds), peer.run.megabytes)


def run_graph(name):
    kind, tables = name.partition("/")[0], load_tables(name)
    for part, table in tables.items():
        table.write_csv(args.work / f"{part}.tsv", separator="\t")
    options = ["--epochs", args.epochs] * bool(args.epochs) + ["--predict", "buy"] * (kind == "behaviors")
    if kind == "relations":
        run_knowledge_graph(name, tables, options)
    elif "arcvec" in args.parts:
        embedding, run = run_embed(*options)
        metrics = compute_metrics(kind, embedding, tables)
        print_header(name, *metrics, "time", "against F", "memory")
        print_result("arcvec", metrics.values(), *run[:2])


reference_seconds = measure_reference_time()
print(f"F = {reference_seconds:.1f} s")
if "arcvec" in args.parts:  # Fill the kernel cache, so that no time includes compilation.
    arcvec.ArcVec(epochs=1).fit(generate_relations(400, 2000, relation_count=2))
for graph_name in args.graphs:
    run_graph(graph_name)
