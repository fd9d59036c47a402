"""Splits, metrics and baselines of graphs with relations, each compared with a dense NumPy statement."""

import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import arcvec
from arcvec import Graph, evaluation
from arcvec.cli.console import print_aligned
from arcvec.cli.evaluate import print_relation_table
from arcvec.evaluation import relation_metrics
from arcvec.evaluation.baselines import build_relation_baselines
from arcvec.evaluation.held_out import read_test_file
from arcvec.evaluation.metrics import serialize_metrics
from arcvec.graph.relations import get_event_relations, project_predicted
from arcvec.io.options import ReadOptions
from arcvec.report.page import write_report

NAMES = np.array(["<b>buy", "cart", "negative", "view"], object)
BUY, CART, NEGATIVE, VIEW = range(4)
PREDICTED = ["<b>buy", "cart"]


def create_log(node_count=60, row_count=900):
    """Return the columns of a log in which many pairs have several relations."""
    rng = np.random.default_rng(0)
    pairs = evaluation.communities(node_count, row_count * 2 // 3).edges()
    sources, targets = pairs[rng.integers(len(pairs), size=row_count)].T
    return sources, targets, NAMES[rng.choice(4, row_count, p=[0.3, 0.25, 0.15, 0.3])], rng.permutation(row_count)


def to_dense(graph):
    """Return the boolean array of shape (relation, source, target)."""
    dense, events = np.zeros((len(graph.relations), graph.n_nodes, graph.n_nodes), bool), graph.to_events()
    dense[get_event_relations(graph), events.sources, events.targets] = True
    return dense


def get_dense_test(split):
    dense = np.zeros_like(to_dense(split.train))
    dense[split.relations, *split.test.T] = True
    return dense


@pytest.fixture(scope="module")
def graph():
    sources, targets, relations, _ = create_log()
    return Graph.from_edges(sources, targets, relations=relations).with_roles(predict=PREDICTED)


@pytest.fixture(scope="module")
def split(graph):
    return evaluation.split(graph, share=0.25)


@pytest.fixture(scope="module")
def comparison(split):
    return evaluation.compare(split, methods=["arcvec", "eltra"], n_components=16, epochs=2, sample=None)


@pytest.mark.parametrize("by", ["random", "node"])
def test_split_partitions_triples_and_keeps_context(graph, by):
    split = evaluation.split(graph, by, 0.25)
    train, test = to_dense(split.train), get_dense_test(split)
    assert split.train.schema == graph.schema
    assert np.array_equal(train | test, to_dense(graph))
    assert not (train & test).any()
    assert test[[BUY, CART, NEGATIVE]].any(axis=(1, 2)).all()
    assert not test[VIEW].any()
    assert (test[BUY] & train[VIEW]).any()
    assert not to_dense(graph).any(axis=0)[*split.negatives.T].any()


def test_random_split_keeps_sparse_graph_connected():
    sources, targets = evaluation.communities(300, 600).edges().T
    graph = Graph.from_edges(sources, targets, relations=NAMES[sources % 2])
    split = evaluation.split(graph, share=0.3)
    assert (split.unpredictable, len(split.test)) == (0, int(0.3 * graph.n_edges))


@pytest.mark.parametrize("by", ["random", "time", "node"])
def test_split_holds_out_twins_of_undirected_relations_together(by):
    sources, targets, relations, times = create_log()
    graph = Graph.from_edges(sources, targets, times=times, relations=relations, undirected=relations == "cart")
    test = get_dense_test(evaluation.split(graph, by, 0.2))
    assert test[CART].any()
    assert np.array_equal(test[CART], test[CART].T)
    assert (test[BUY] & ~test[BUY].T & to_dense(graph)[BUY].T).any()


def test_split_by_time_trains_on_no_later_event():
    sources, targets, relations, times = create_log()
    graph = Graph.from_edges(sources, targets, times=times, relations=relations).with_roles(predict=PREDICTED)
    split = evaluation.split(graph, share=0.2)
    before = to_dense(graph.before(split.train.history.times.max() + 0.5))
    assert split.by == "time"
    assert np.array_equal(to_dense(split.train), before)
    assert np.array_equal(get_dense_test(split)[:VIEW], (to_dense(graph) & ~before)[:VIEW])


def test_complete_graph_is_split_without_negatives():
    sources, targets = np.nonzero(~np.eye(20, dtype=bool))
    split = evaluation.split(Graph.from_edges(sources, targets, relations=NAMES[(sources + targets) % 2]))
    metrics = evaluation.link_prediction(arcvec.HOPE(4).fit(split.train).embedding_, split)
    assert "filtered_mrr" in metrics
    assert "auc" not in metrics


@pytest.mark.parametrize("name", ["arcvec", "arcvec, vectors", "eltra"])
def test_filtered_metrics_match_ranks_in_recommend(comparison, split, name):
    embedding, test = comparison.embeddings[name.partition(",")[0]], get_dense_test(split)
    test &= ~test[NEGATIVE]
    ranks = {BUY: [], CART: []}
    for relation, direction in [(relation, direction) for relation in ranks for direction in ("out", "in")]:
        answers = test[relation] if direction == "out" else test[relation].T
        options = {"relation": NAMES[relation], "direction": direction, "by": "vectors" if "," in name else None}
        for row, matches in enumerate(embedding.recommend(embedding.ids, 60, **options)):
            for answer in np.flatnonzero(answers[row]):
                kept = [match.id for match in matches if match.id == answer or not answers[row, match.id]]
                ranks[relation].append(kept.index(answer) + 1 if answer in kept else np.inf)
    metrics = serialize_metrics(comparison.results[name].figures)
    for actual, expected in (metrics, ranks[BUY] + ranks[CART]), (metrics["relations"]["cart"], ranks[CART]):
        assert actual["filtered_mrr"] == pytest.approx(np.mean(1 / np.array(expected)))
        assert actual["filtered_hits@1"] == pytest.approx(np.mean(np.array(expected) <= 1))
        assert actual["filtered_hits@10"] == pytest.approx(np.mean(np.array(expected) <= 10))
    assert metrics["relations"]["cart"]["test_edges"] == np.count_nonzero(split.relations == CART)


def test_query_with_many_answers_is_ranked_deeply_enough():
    items = np.arange(10, 510)
    train = Graph.from_edges([1] * 500 + [0, 2], [*items, 1, 1], relations=["a"] * 500 + ["b", "b"])
    test = np.column_stack([np.zeros(500, int), train.nodes.get_rows(items)])
    split = evaluation.Split.of(train, test, relations=np.zeros(500, int))
    scorer = build_relation_baselines(train)["popularity by relation"]
    assert (relation_metrics.rank_held_out_triples(scorer, split, None, 0).ranks[:, 0] == 1).all()


def test_small_sample_covers_every_relation(split):
    scorer = build_relation_baselines(split.train)["popularity by relation"]
    ranks = relation_metrics.rank_held_out_triples(scorer, split, 1, 0)
    assert set(ranks.relations) == {BUY, CART}
    assert len(ranks.compute_reciprocal_ranks()) == 1


def test_top_k_metrics_separate_predicted_and_negative_edges(comparison, split):
    train, test = to_dense(split.train), get_dense_test(split)
    top_k = np.zeros_like(train[0])
    columns = comparison.embeddings["arcvec"].recommend(k=10).columns()
    top_k[columns["source"], columns["target"]] = True
    hits = (test[BUY] | test[CART]) & ~(train[BUY] | train[CART] | test[NEGATIVE])
    for name, expected in ("recall@10", hits), ("negative_recall@10", test[NEGATIVE]):
        recalls = (top_k & expected).sum(axis=1)[expected.any(axis=1)] / expected.sum(axis=1)[expected.any(axis=1)]
        assert comparison.results["arcvec"].figures[name].value == pytest.approx(recalls.mean())


@pytest.mark.parametrize("name", ["arcvec", "popularity by relation"])
def test_classification_metrics_match_dense_statement(comparison, split, name):
    train, (sources, targets) = to_dense(split.train), split.test.T
    if name == "arcvec":
        probabilities = comparison.embeddings[name].classify(sources, targets).astype(float)
    else:
        prior = (train.sum(axis=(1, 2)) + 1) / (train.sum() + 4)
        probabilities = (train.sum(axis=2).T[sources] + prior) * (train.sum(axis=1).T[targets] + prior) / prior
    odds = probabilities[:, [BUY, CART]].sum(axis=1) / probabilities[:, NEGATIVE]
    is_other_answer = (train | get_dense_test(split))[:, sources, targets].T & ~np.eye(4, dtype=bool)[split.relations]
    accuracy = np.mean(np.where(is_other_answer, -1, probabilities).argmax(axis=1) == split.relations)
    metrics = comparison.results[name].figures
    assert metrics["sign_auc"].value == pytest.approx(roc_auc_score(split.relations != NEGATIVE, odds), abs=1e-3)
    assert metrics["relation_accuracy"].value == pytest.approx(accuracy)


def test_eltra_predicts_signs_by_its_one_score(comparison, split):
    scores, metrics = comparison.embeddings["eltra"].score(*split.test.T), comparison.results["eltra"].figures
    assert metrics["sign_auc"].value == pytest.approx(roc_auc_score(split.relations != NEGATIVE, scores))
    assert "relation_accuracy" not in metrics


@pytest.mark.parametrize("direction", ["out", "in"])
def test_baselines_rank_allowed_nodes_by_their_dense_scores(split, direction):
    dense = to_dense(split.train).transpose((0, 1, 2) if direction == "out" else (0, 2, 1))
    predicted, degrees = (dense[BUY] | dense[CART]).astype(int), dense[CART].sum(axis=0)
    is_allowed, rows = ~(dense[CART] | dense[NEGATIVE] | np.eye(60, dtype=bool)), np.arange(60, dtype=np.int32)
    cases = {
        "popularity by relation": (np.tile(degrees, (60, 1)), is_allowed),
        "already linked": (100 * dense.sum(axis=0) + degrees, is_allowed),
        "common neighbours, directed": (predicted @ predicted, is_allowed & ~dense[BUY]),
    }
    baselines = build_relation_baselines(split.train)
    for name, (scores, mask) in cases.items():
        results = baselines[name].rank_queries(rows, np.full(60, CART), direction, 20, 0)
        for row in np.flatnonzero(mask.sum(axis=1) > 30):
            columns = results.get_row(row)
            assert len(set(columns)) == 20
            assert is_allowed[row, columns].all()
            assert scores[row, columns[:5]].tolist() == sorted(scores[row, mask[row]], reverse=True)[:5]


def test_other_tasks_use_predicted_edges(split):
    embedding, plain = (arcvec.HOPE(8).fit(data).embedding_ for data in (split.train, project_predicted(split.train)))
    tasks = ["reconstruction", "precision", "transitivity", "approximation", "search"]
    labels = {node: node % 3 for node in range(60)}
    expected = evaluation.evaluate(plain, split.project_predicted(), labels, tasks)
    assert evaluation.evaluate(embedding, split, labels, tasks) == expected
    katz = evaluation.link_prediction(evaluation.ProximityScorer(arcvec.Katz(), split.train), split)
    assert katz == evaluation.link_prediction(
        evaluation.ProximityScorer(arcvec.Katz(), plain.graph), split.project_predicted()
    )


def test_model_that_saw_test_triples_is_refused(graph, split):
    with pytest.raises(arcvec.InputError, match="not trained on"):
        evaluation.link_prediction(arcvec.HOPE(4).fit(graph).embedding_, split)
    with pytest.raises(arcvec.InputError, match="in the training graph"):
        evaluation.Split.of(graph, split.test, relations=split.relations)


def test_tables_fit_80_columns_and_report_has_every_relation(comparison, capsysbinary, tmp_path):
    slow_results = {name: replace(result, seconds=12_345.6) for name, result in comparison.results.items()}
    print_aligned(replace(comparison, results=slow_results).table(brief=True))
    header, row, _ = comparison.tabulate_relations(["arcvec", "common neighbours, undirected"])
    print_relation_table([header, *[["x" * 99, *row[1:]]] * 30])
    lines = capsysbinary.readouterr().out.decode().splitlines()
    assert max(map(len, lines)) <= 80
    assert lines[0].split() == ["method", "filtered_mrr", "map@10", "sign_auc", "seconds"]
    assert lines[-1].startswith("and 20 more")
    assert "filtered_mrr is" in comparison.verdict()
    pytest.importorskip("matplotlib")
    write_report(comparison, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<td>&lt;b&gt;buy</td>" in page.partition("by relation</h2>")[2]
    assert "<b>buy" not in page


def test_test_file_uses_model_threshold_and_counts_every_row(tmp_path):
    path = tmp_path / "ratings.csv"
    path.write_text("user,item,stars\n1,1,5\n1,2,1\n2,2,5\n2,3,4\n3,1,5\n3,4,5\n")
    model = arcvec.HOPE(2).fit(arcvec.read_graph(path, rating="stars", rating_threshold=4.5)).embedding_.model
    path.write_text("user,item,stars\n1,3,4\n2,1,5\n2,1,5\n1,2,5\n1,1,5\n9,1,5\n")
    split, counts = read_test_file(model, path, ReadOptions())
    assert split.train.ids[split.test].tolist() == [[1, 2], [1, 3], [2, 1]]
    assert [split.train.relations[index] for index in split.relations] == ["positive", "negative", "positive"]
    assert counts == {"tested_pairs": 3, "skipped_unknown": 1, "skipped_training": 1, "skipped_duplicate": 1}


def test_test_file_without_relations_has_any_predicted_one(comparison, split, tmp_path):
    embedding, pairs = comparison.embeddings["eltra"], split.project_predicted().test
    np.savetxt(tmp_path / "test.tsv", np.vstack([pairs, project_predicted(split.train).edges()[:3]]), "%d")
    pair_split, counts = read_test_file(embedding.model, tmp_path / "test.tsv", ReadOptions())
    assert (counts["tested_pairs"], counts["skipped_training"]) == (len(pairs), 3)
    assert evaluation.link_prediction(embedding, pair_split)["map@10"] == comparison.results["eltra"].figures["map@10"]


def test_cli_round_trip_keeps_relations_and_node_types(cli, tmp_path):
    sources, targets, relations, _ = create_log()
    target_types = np.where(relations == "cart", "user", "item")
    rows = zip(sources, targets, relations, ["user"] * len(sources), target_types, strict=True)
    header = "source,target,relation,source_type,target_type\n"
    (tmp_path / "log.csv").write_text(header + "".join(",".join(map(str, row)) + "\n" for row in rows))
    assert "--predict '<b>buy'" in cli("split", "log.csv", "-o", "parts", "--predict", "<b>buy").stderr
    cli("embed", "parts/train.tsv", "-o", "m", "--predict", "<b>buy", "--method", "hope", "--dim", "8")
    split = evaluation.split(arcvec.read_graph(tmp_path / "log.csv", predict="<b>buy"))
    expected = serialize_metrics(evaluation.evaluate(arcvec.load(tmp_path / "m"), split))
    assert json.loads(cli("evaluate", "m", "parts", "--json").stdout) == expected
    assert {"recall@20", "auc", "sign_auc"} <= expected.keys()
    comparison = evaluation.compare(split, methods=["hope"], n_components=8)
    assert comparison.primary_metric == "recall@20"
    for name in "item-kNN", "already linked":
        assert set(split.train.nodes.get_type_names(comparison.results[name].ranked_hits.top_k.columns)) == {"item"}


def test_generated_relations_are_predictable_from_degrees():
    split = evaluation.split(evaluation.generate_relations(200, 2000))
    scorer = build_relation_baselines(split.train)["popularity by relation"]
    assert len(split.train.relations) == 9
    assert relation_metrics.compute_classification_metrics(scorer, split, None, 0)["relation_accuracy"].value > 0.6
