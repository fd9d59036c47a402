"""`explain` on models with relations."""

import numpy as np
import pytest

import arcvec
from arcvec.graph.relations import list_pair_relations
from arcvec.graph.schema import Relation, Schema
from arcvec.inference.explanation_paths import convert_steps
from arcvec.proximity.paths import Path, format_path
from arcvec.ranking.relational.parameters import ATTRIBUTE_STEP


def list_step_relations(graph, path):
    """Return, for each step of `path`, the names of the relations that `graph` has in the step's direction."""
    pairs = [path.rows[index : index + 2][:: 1 if step == "O" else -1] for index, step in enumerate(path.word)]
    return [{graph.relations[relation] for relation in list_pair_relations(graph, *pair)} for pair in pairs]


def test_each_step_is_an_edge_of_its_relation(typed_shop_embedding):
    explanation = arcvec.explain(typed_shop_embedding, 0, 9, 1000, relation="buy")
    assert len(explanation.groups) > 3
    for path in explanation:
        assert (path.node_types[0], path.nodes[0], path.node_types[-1], path.nodes[-1]) == ("user", 0, "item", 9)
        step_relations = list_step_relations(typed_shop_embedding.graph, path)
        assert all(name in names for name, names in zip(path.relations, step_relations, strict=True))
    for strongest, count, fraction in explanation.groups:
        fractions = [
            path.share for path in explanation if (path.word, path.relations) == (strongest.word, strongest.relations)
        ]
        assert (strongest.share, count, fraction) == pytest.approx((max(fractions), len(fractions), sum(fractions)))
    assert arcvec.explain(typed_shop_embedding, 0, 9, 2, relation="buy") == explanation[:2]


def test_rank_and_paths_are_those_of_the_relation(typed_shop_embedding):
    embedding = typed_shop_embedding
    viewed_item = 6  # User 0 has viewed it, and has not bought it.
    buy, view = (arcvec.explain(embedding, 0, viewed_item, 1000, relation=name) for name in ("buy", "view"))
    assert buy.rank == 1 + [match.id for match in embedding.recommend(0, 100, relation="buy")].index(viewed_item)
    assert "your link to it has the relation 'view'" in buy.summary
    assert "user 0 -view→ item 6" in map(str, buy)
    assert [path.share for path in buy] != [path.share for path in view]


def test_steps_are_printed_with_relations():
    schema = Schema(relations=(Relation("buy"), Relation("view"), Relation("knows", is_directed=False)))
    steps = convert_steps(schema, [0, 3, 5, ATTRIBUTE_STEP])
    assert format_path(["ann", "tea", "bob", "cy", "dee"], *steps) == "ann -buy→ tea ←view- bob ←knows→ cy ≈ dee"


def test_text_id_is_printed_with_its_type_only_if_shared():
    graph = arcvec.read_graph({("user", "buy", "item"): [("ann", "tea"), ("tea", "jam")]})
    rows = np.concatenate([graph.nodes.get_rows(["ann"], "source"), graph.nodes.get_rows(["tea"], "target")])
    assert str(Path.from_rows(graph, rows, "O", 1.0, ("buy",))) == "ann -buy→ item tea"


def test_paths_with_dislikes_are_not_listed_as_support(rating_embedding):
    lines = arcvec.explain(rating_embedding, 0, 6).summary.split("\n")
    negative_lines = [line for line in lines if "negative" in line]
    assert len(negative_lines) == 1
    assert "may count against it" in negative_lines[0]
    assert any("you -positive→" in line for line in lines if line not in negative_lines)


@pytest.mark.parametrize("use_hope", [False, True])
def test_negative_pair_is_never_recommended(rating_embedding, use_hope):
    embedding = arcvec.HOPE(4).fit(rating_embedding.graph).embedding_ if use_hope else rating_embedding
    explanation = arcvec.explain(embedding, 0, 1)
    assert (explanation.rank, explanation.is_likely) == (None, False)
    assert explanation.summary.split("\n") == [
        "this pair has a negative relation, so it is never recommended",
        "your link to it has the relation 'negative'",
    ]


def test_hope_explains_by_predicted_relations_only(typed_shop_graph):
    embedding = arcvec.HOPE(4).fit(typed_shop_graph).embedding_
    viewed, returned = (arcvec.explain(embedding, 0, item, relation="buy") for item in (3, 4))  # by user 3
    assert "user 0 → user 3 → item 3" in map(str, viewed)
    assert "links to it: user 3" in viewed.summary
    assert not returned
    assert "user 3" not in returned.summary
