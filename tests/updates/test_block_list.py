"""The block list of a model with relations: queries, late events and the model file, by (pair, relation)."""

import pytest

import arcvec

USER, ITEM, LATE_TIME, NEW_TIME = "u0", "i0", 5, 100
EVENTS = [
    (f"u{user}", f"i{(user + offset) % 8}", relation, 10 + user)
    for user in range(12)
    for offset, relation in [(0, "buy"), (0, "view"), (1, "buy"), (2, "view"), (3, "view")]
]


def create_table(*rows):
    return dict(zip(("user", "item", "relation", "time"), map(list, zip(*rows, strict=True)), strict=False))


def fit_hope(events=EVENTS, **options):
    return arcvec.HOPE(4).fit(arcvec.read_graph(create_table(*events), **options)).embedding_


def remove_relation(embedding, relation):
    return arcvec.update(embedding, remove_edges=create_table((USER, ITEM, relation)))


def add_events(embedding, time, *relations, **options):
    return arcvec.update(embedding, create_table(*((USER, ITEM, name, time) for name in relations)), **options)


def list_relations(embedding):
    graph = embedding.graph
    events = graph.to_events()
    is_pair = (graph.ids[events.sources] == USER) & (graph.ids[events.targets] == ITEM)
    return {graph.relations[index] for index in events.relations[is_pair]}


def is_recommended(embedding, relation=None, **options):
    """Return whether the pair is a result, and assert that both directions agree."""
    items = [match.id for match in embedding.recommend(USER, 20, relation=relation, **options)]
    users = [match.id for match in embedding.recommend(ITEM, 20, relation=relation, direction="in", **options)]
    assert (ITEM in items) == (USER in users)
    return ITEM in items


@pytest.fixture(scope="module")
def embedding():
    return fit_hope(predict="buy")


@pytest.mark.parametrize("method", ["HOPE", "ELTRA", "ArcVec"])
def test_removed_relation_is_blocked_until_it_is_added_again(method, tmp_path):
    estimator = arcvec.HOPE(4) if method == "HOPE" else getattr(arcvec, method)(n_components=8, epochs=1)
    fitted = estimator.fit(arcvec.read_graph(create_table(*EVENTS), predict="buy")).embedding_
    remove_relation(fitted, "buy").save(tmp_path / "model")
    removed = arcvec.load(tmp_path / "model")
    assert not is_recommended(removed)
    assert not is_recommended(removed, "buy", by="vectors")
    assert is_recommended(removed, "view", keep_known=True)
    assert list_relations(add_events(removed, LATE_TIME, "buy")) == {"view"}
    assert is_recommended(add_events(removed, NEW_TIME, "buy"), keep_known=True)


def test_removed_context_relation_does_not_block_predicted_relation(embedding):
    removed = arcvec.update(embedding, remove_edges=create_table((USER, "i2", "view"), (USER, ITEM, "view")))
    assert "i2" in [match.id for match in removed.recommend(USER, 20)]
    assert not is_recommended(removed, "view")
    assert list_relations(add_events(removed, LATE_TIME, "view")) == {"buy"}


def test_query_without_relation_omits_any_removed_predicted_relation():
    removed = remove_relation(fit_hope(), "buy")
    assert not is_recommended(removed, keep_known=True)
    assert is_recommended(removed, "view", keep_known=True)


def test_each_relation_has_its_own_removal_time(embedding):
    advanced = arcvec.update(remove_relation(embedding, "buy"), create_table(("u1", "i7", "view", NEW_TIME)))
    removed = remove_relation(advanced, "view")
    assert list_relations(add_events(removed, NEW_TIME - 1, "buy", "view")) == {"buy"}
    assert list_relations(add_events(removed, LATE_TIME, "buy", "view", restore_removed=True)) == {"buy", "view"}


def test_bare_pair_blocks_each_relation_until_it_is_added_again(embedding):
    removed = arcvec.update(embedding, remove_edges=[(USER, ITEM)])
    assert not is_recommended(removed, "buy")
    assert not is_recommended(removed, "view")
    viewed = add_events(removed, NEW_TIME, "view")
    assert is_recommended(viewed, "view", keep_known=True)
    assert not is_recommended(viewed, "buy")
    assert list_relations(add_events(viewed, LATE_TIME, "buy", "cart")) == {"view"}
    assert [item.model.blocked.count_removed_edges(item.graph) for item in (removed, viewed)] == [1, 0]


def test_removal_of_only_relation_does_not_block_new_relation():
    removed = remove_relation(fit_hope([event for event in EVENTS if event[2] == "buy"]), "buy")
    assert not is_recommended(removed)
    extended = add_events(removed, LATE_TIME, "buy", "view")
    assert list_relations(extended) == {"view"}
    assert not is_recommended(extended, "buy")


def test_block_list_is_remapped_with_rows(embedding):
    remapped = arcvec.update(remove_relation(embedding, "buy"), create_table(("a", "b", "buy", NEW_TIME)))
    assert not is_recommended(remapped)
    assert arcvec.update(remapped, remove_nodes=[ITEM]).model.blocked is None


def test_explanation_reports_only_removed_relation(embedding):
    removed = remove_relation(embedding, "buy")
    buy, view = (arcvec.explain(removed, USER, ITEM, relation=name) for name in ("buy", "view"))
    assert (buy.rank, buy.is_likely, "was removed" in buy.summary) == (None, False, True)
    assert (view.rank is not None, "was removed" in view.summary) == (True, False)
