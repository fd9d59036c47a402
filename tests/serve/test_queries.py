"""The server's responses match the results of the Python API."""

import numpy as np
import pytest

import arcvec
from arcvec.serve import node_map


def parse_matches(response):
    assert response.status_code == 200, response.text
    return [(match["id"], match["score"]) for match in response.json()["results"]]


@pytest.fixture
def client(create_client, fitted):
    return create_client(fitted)


def test_recommend_returns_only_ids_and_scores_by_default(client, fitted):
    expected = [{"id": node, "score": score} for node, score in fitted.recommend(7, 10)]
    assert client.get("/recommend?node=7&k=10").json() == {"results": expected}


@pytest.mark.parametrize(
    "options",
    [
        {"k": 3},
        {"by": "vectors"},
        {"direction": "in"},
        {"new_only": True},
        {"keep_known": True},
        {"candidates": [1, 2]},
    ],
    ids=str,
)
def test_recommend_applies_each_option(client, fitted, options):
    expected = fitted.recommend(7, **options)
    assert expected != fitted.recommend(7)
    assert parse_matches(client.get("/recommend", params={"node": 7, **options})) == expected
    assert parse_matches(client.post("/recommend", json={"node": 7, **options})) == expected


@pytest.mark.parametrize("query", [{"node": 7}, {"node": 7, "direction": "in"}, {"links": [1, 2]}], ids=str)
def test_exclude_replaces_ids_with_the_next_ranked_results(client, query):
    first, *rest = (node for node, _ in parse_matches(client.post("/recommend", json=query | {"k": 4})))
    filtered = parse_matches(client.post("/recommend", json=query | {"k": 3, "exclude": [first]}))
    assert [node for node, _ in filtered] == rest


def test_recommend_applies_before(create_client):
    graph = arcvec.Graph.from_edges(["a", "b", "c", "b", "a"], ["b", "c", "a", "d", "e"], times=[1, 2, 3, 4, 5])
    client = create_client(arcvec.ArcVec(16).fit(graph).embedding_)
    assert {node for node, _ in parse_matches(client.get("/recommend?node=a"))} == {"c", "d"}
    assert {node for node, _ in parse_matches(client.get("/recommend?node=a&before=3.5"))} == {"c"}


def test_recommend_with_links_matches_recommend_for_links(client, fitted):
    assert parse_matches(client.get("/recommend?links=1&links=2&k=5")) == arcvec.recommend_for_links(fitted, [1, 2], 5)


@pytest.mark.parametrize("links", [[], ["p200"]], ids=str)
def test_recommend_with_text_matches_recommend_for_links(create_client, paper_embedding, links):
    expected = arcvec.recommend_for_links(paper_embedding, links, text="optical flow")
    assert (
        parse_matches(create_client(paper_embedding).get("/recommend", params={"text": "optical flow", "links": links}))
        == expected
    )


@pytest.mark.parametrize("options", [{}, {"new_only": True}, {"candidates": [1, 2]}], ids=str)
def test_similar_matches_most_similar(client, fitted, options):
    expected = fitted.most_similar(7, **options)
    assert parse_matches(client.get("/similar", params={"node": 7, **options})) == expected
    assert parse_matches(client.post("/similar", json={"node": 7, **options})) == expected


def test_explain_matches_the_library(client, fitted):
    target = fitted.recommend(7)[1].id
    expected = arcvec.explain(fitted, 7, target, 3)
    body = client.get("/explain", params={"source": 7, "target": target, "k": 3}).json()
    assert (body["summary"], body["rank"]) == (expected.summary, 2)
    paths = [(tuple(node["id"] for node in path["nodes"]), path["word"], path["share"]) for path in body["paths"]]
    assert paths == list(expected)


def test_node_returns_outgoing_and_incoming_edges(client, fitted):
    body = client.get("/node?node=7&k=1000").json()
    edges = fitted.graph.edges()
    assert sorted(node["id"] for node in body["outgoing"]["first"]) == edges[edges[:, 0] == 7, 1].tolist()
    assert body["incoming"]["count"] == (edges[:, 1] == 7).sum()


def test_warnings_are_returned_in_remarks_and_not_logged(client, caplog):
    body = client.get("/recommend?node=nobody&unknown=skip").json()
    assert body == {"results": [], "remarks": ["no results for 'nobody': no such node"]}
    assert caplog.records == []


def test_unknown_popular_returns_popular_nodes(client, fitted):
    assert parse_matches(client.get("/recommend?node=nobody&unknown=popular")) == fitted.recommend(
        "x", unknown="popular"
    )


def test_search_matches_names_and_returns_them(create_client, paper_embedding):
    client = create_client(paper_embedding)
    expected = [{"id": match.id, "name": match.name} for match in paper_embedding.search("optical FLOW", 3)]
    assert len(expected) == 3
    assert client.get("/search?q=optical FLOW&k=3").json() == {"results": expected}
    assert client.get("/search?q=zzz").json() == {"results": []}
    assert client.get("/node", params={"node": expected[0]["id"]}).json()["attributes"]["category:field"] == "vision"


def test_name_is_not_accepted_as_an_id(create_client, paper_embedding):
    client, name = create_client(paper_embedding), paper_embedding.search("p200")[0].name
    for path in "/recommend", "/similar", "/node":
        assert client.get(path, params={"node": name}).status_code == 404
    assert parse_matches(client.get("/recommend", params={"node": name, "unknown": "skip"})) == []
    assert parse_matches(client.get("/recommend", params={"node": "p400", "candidates": name})) == []
    assert client.get("/recommend", params={"links": name}).status_code == 400


def test_responses_distinguish_source_and_target_sides(create_client, shop_embedding):
    client = create_client(shop_embedding)

    def get_sides(path):
        return {match["side"] for match in client.get(path).json()["results"]}

    assert get_sides("/recommend?node=1") == get_sides("/similar?node=1&side=target") == {"target"}
    assert get_sides("/recommend?node=1&direction=in") == get_sides("/similar?node=25") == {"source"}
    assert get_sides("/search?q=19") == {"source", "target"}
    assert "both a source and a target" in client.get("/similar?node=1").json()["detail"]
    assert {node["side"] for node in client.get("/node?node=1&side=target").json()["incoming"]["first"]} == {"source"}
    path = client.get("/explain?source=1&target=5").json()["paths"][0]
    assert [node["side"] for node in path["nodes"]] == ["source", "target", "source", "target"]


@pytest.mark.parametrize(("extreme_id", "id_type"), [(2**53 - 1, int), (2**53 + 1, str), (-(2**53) - 1, str)])
def test_ids_outside_the_javascript_safe_integer_range_are_strings(create_client, extreme_id, id_type):
    client = create_client(arcvec.ArcVec(16).fit([(1, 2), (2, extreme_id), (2, 3)]).embedding_)
    assert {node for node, _ in parse_matches(client.get("/recommend?node=1"))} == {id_type(extreme_id), id_type(3)}
    assert client.post("/similar", json={"node": extreme_id}).status_code == 200


@pytest.mark.parametrize("method", [arcvec.ArcVec, arcvec.ELTRA, arcvec.HOPE])
def test_map_supports_a_minimal_model(create_client, method):
    client = create_client(method(2).fit([("a", "b"), ("alone", "alone")]).embedding_)
    assert [point["id"] for point in client.get("/map").json()["points"]] == ["a", "b"]
    assert client.post("/map/places", json={"nodes": ["alone"]}).json()["points"] == []


def test_unsampled_node_gets_the_coordinates_of_the_most_similar_sampled_node(client, fitted, monkeypatch):
    monkeypatch.setattr(node_map, "MAX_POINTS", 60)
    coordinates = {point["id"]: (point["x"], point["y"]) for point in client.get("/map").json()["points"]}
    assert len(set(coordinates.values())) == 60
    sampled_node, unsampled_node = min(coordinates), int(np.setdiff1d(fitted.ids, list(coordinates))[0])
    nearest = fitted.most_similar(unsampled_node, 1, candidates=list(coordinates))[0].id
    points = client.post("/map/places", json={"nodes": [sampled_node, unsampled_node]}).json()["points"]
    assert [(point["x"], point["y"]) for point in points] == [coordinates[sampled_node], coordinates[nearest]]


def test_map_communities_match_the_graph_communities(create_client):
    rings = [(20 * ring + a, 20 * ring + (a + b) % 20) for ring in range(2) for a in range(20) for b in range(1, 9)]
    body = create_client(arcvec.ArcVec(16).fit([*rings, (0, 20), (20, 0)]).embedding_).get("/map").json()
    assert [community // 20 for community in body["communities"]] == [point["id"] // 20 for point in body["points"]]
