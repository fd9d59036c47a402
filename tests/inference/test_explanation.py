import json

import numpy as np
import pytest

import arcvec


def test_explain_summary_counts_and_names_each_kind_of_neighbor():
    friends = [f"f{i:02}" for i in range(12)]
    edges = [("me", friend) for friend in friends] + [(friend, "it") for friend in friends[:7]]
    edges += [("it", "me"), ("it", "f05"), ("fan", "me"), ("fan", "it"), ("twin", "f11"), ("twin", "it")]
    assert arcvec.explain(arcvec.ArcVec(16).fit(edges).embedding_, "me", "it").summary.splitlines() == [
        "it links to you",
        "7 of the 12 that you link to link to it: f05, f00 and 5 more",
        "you and it both link to 1 of the same: f05",
        "1 links to both you and it: fan",
        "1 that shares targets with you links to it: twin",
    ]


def test_explain_summary_names_users_with_shared_items():
    ratings = {"user": [1, 1, 2, 2, 3, 3, 3, 4], "item": [1, 2, 1, 3, 1, 2, 3, 3]}
    embedding = arcvec.ArcVec(16).fit(ratings).embedding_
    assert arcvec.explain(embedding, 1, 3).summary == "2 users who share items with you have it: 3 and 2"
    assert arcvec.explain(embedding, 1, 1).summary.startswith("you have it already")


@pytest.mark.parametrize("estimator", [arcvec.ArcVec(16, epochs=2), arcvec.ELTRA(16, epochs=2)], ids=str)
def test_explain_groups_contain_every_path_once(estimator):
    embedding = estimator.fit(np.random.default_rng(0).integers(25, size=(200, 2))).embedding_
    complete, truncated = (arcvec.explain(embedding, 3, 9, k) for k in (10_000, 2))
    assert truncated.groups == complete.groups
    assert sum(group.n_paths for group in truncated.groups) == len(complete) > len(truncated.groups)
    for strongest, n_paths, fraction in truncated.groups:
        members = [path for path in complete if path.word == strongest.word]
        assert (members[0], len(members)) == (strongest, n_paths)
        assert fraction == pytest.approx(sum(path.share for path in members))


def test_explain_command_prints_rank_and_percentages_only_for_a_likely_link(cli, tmp_path, fitted):
    fitted.save(tmp_path / "model")
    ranking = [match.id for match in fitted.recommend(7, 1500)]
    likely_output = cli("explain", "model", 7, ranking[2]).stdout
    assert likely_output.startswith(arcvec.explain(fitted, 7, ranking[2]).summary)
    assert "number 3 among" in likely_output
    assert "%" in likely_output
    unlikely_node = next(node for node in reversed(ranking) if arcvec.explain(fitted, 7, node))
    unlikely_output = cli("explain", "model", 7, unlikely_node).stdout
    assert unlikely_output.startswith("this is not a likely link")
    assert "not in the first 100" in unlikely_output
    assert "%" not in unlikely_output
    summary = json.loads(cli("explain", "model", 7, unlikely_node, "--json").stdout)
    assert (summary["rank"], summary["is_likely"], set(summary["paths"][0])) == (
        None,
        False,
        {"nodes", "word", "share"},
    )
