import numpy as np
import pytest

import arcvec
from arcvec import evaluation
from arcvec.evaluation.labels import resolve_labels
from arcvec.evaluation.leaks import drop_leaking_columns

IDS = np.arange(200)
CLASSES = IDS % 4
LABELS = {node: ["red", "green", "blue", "dark grey"][node % 4] for node in IDS.tolist()}
GRAPH = evaluation.communities(200, 2000)
NON_LEAKING_COLUMNS = {
    "size": IDS * 1.5,
    "zone": [f"z{node % 7}" for node in IDS],
    "note": [f"red green {node}" for node in IDS],
}


@pytest.mark.parametrize(
    "column",
    [
        list(LABELS.values()),
        CLASSES * 10,
        [f"finer {node % 20}" for node in IDS],
        [f"item {node} is {label.upper()}" for node, label in LABELS.items()],
        [label if node < 50 else None for node, label in LABELS.items()],
        np.eye(4)[CLASSES],
        CLASSES == 2,
    ],
)
def test_drop_leaking_columns_drops_only_column_that_leaks_labels(column):
    graph = arcvec.read_graph(GRAPH, nodes={"id": IDS, "extra": column, **NON_LEAKING_COLUMNS})
    filtered_graph = drop_leaking_columns(graph, *resolve_labels(graph, LABELS))
    assert len(graph.nodes.attributes) == 4
    assert [key.partition(":")[2] for key in filtered_graph.nodes.attributes] == list(NON_LEAKING_COLUMNS)


def test_compare_drops_leaking_column_and_evaluate_rejects_it():
    table = {"id": [-1, *IDS], "topic": ["red", *LABELS.values()]}
    split = evaluation.split(GRAPH)
    compared_split = evaluation.compare(split, nodes=table, labels=LABELS, methods=["hope"], n_components=4).split
    assert not compared_split.train.nodes.attributes
    assert compared_split.train.n_nodes == 201
    assert compared_split.train.ids[compared_split.test].tolist() == GRAPH.ids[split.test].tolist()
    embedding = arcvec.ArcVec(8, epochs=1).fit(GRAPH, nodes=table).embedding_
    for task in "classification", "search":
        with pytest.raises(arcvec.InputError, match="the column 'topic'"):
            evaluation.evaluate(embedding, labels=LABELS, tasks=task)
