"""The endpoints on models with relations and node types."""

import numpy as np
import pytest

import arcvec
from arcvec.serve import requests
from arcvec.serve.live_model import ModelReloader


@pytest.fixture
def client(create_client, typed_shop_embedding):
    return create_client(typed_shop_embedding)


def get_json(client, path, **parameters):
    response = client.get(path, params=parameters)
    assert response.status_code == 200, response.text
    return response.json()


def list_nodes(records):
    return [(record["node_type"], record["id"]) for record in records]


def test_rankings_match_python_api(client, typed_shop_embedding):
    embedding = typed_shop_embedding
    for path, method, options in [
        ("/recommend", embedding.recommend, {"relation": "buy"}),
        ("/recommend", embedding.recommend, {"node_type": "user", "unknown": "popular"}),
        ("/similar", embedding.most_similar, {"node_type": "item"}),
    ]:
        expected = method([1], **options).to_frame().select("target_type", "target").rows()
        assert list_nodes(get_json(client, path, node=1, **options)["results"]) == expected
    matches = arcvec.recommend_for_links(embedding, [1, 4], relation="follow")
    results = get_json(client, "/recommend", links=[1, 4], relation="follow")["results"]
    assert list_nodes(results) == [("user", match.id) for match in matches]


def test_score_and_classify_match_python_api(client, typed_shop_embedding):
    pairs, types = {"sources": [1, 2], "targets": [4, 2]}, {"source_type": "user", "target_type": "item"}
    for by in "vectors", "ranker":
        expected = typed_shop_embedding.score(**pairs, relation="buy", by=by)
        assert get_json(client, "/score", **pairs, relation="buy", by=by)["scores"] == pytest.approx(expected)
    result = client.post("/classify", json=pairs | types).json()
    assert result["relations"] == list(typed_shop_embedding.graph.relations)
    assert np.allclose(result["probabilities"], typed_shop_embedding.classify(**pairs, **types))


def test_explanation_has_relations_and_node_types(client, typed_shop_embedding):
    expected = arcvec.explain(typed_shop_embedding, 0, 9, relation="buy")
    result = get_json(client, "/explain", source=0, target=9, relation="buy")
    assert result["summary"] == expected.summary
    assert [(list_nodes(path["nodes"]), path["relations"]) for path in result["paths"]] == [
        (list(zip(path.node_types, path.nodes, strict=True)), list(path.relations)) for path in expected
    ]


def test_model_and_nodes_are_described_with_relations_and_types(client):
    health = get_json(client, "/health")
    assert {"name": "return", "role": "negative"} in health["relations"]
    assert sorted(health["node_types"]) == ["brand", "item", "user"]
    assert sorted(list_nodes(get_json(client, "/search", q="1", k=3)["results"])) == [
        ("brand", 1),
        ("item", 1),
        ("user", 1),
    ]
    node = get_json(client, "/node", node=0, node_type="user", k=100)
    assert {"id": 1, "node_type": "item", "relations": ["return"]} in node["outgoing"]["first"]
    assert node["incoming"]["first"] == [{"id": 21, "node_type": "user", "relations": ["follow"]}]
    assert "direction" not in node
    assert get_json(client, "/node", node=0, node_type="brand")["direction"] == "in"


def test_invalid_requests_are_rejected(client, monkeypatch):
    monkeypatch.setattr(requests, "MAX_PROBABILITIES", 10)
    types = {"source_type": "user", "target_type": "item"}
    for path, body, status, message in [
        ("/recommend", {"node": 1}, 400, "node_type='user'"),
        ("/recommend", {"node": 1, "relation": "return"}, 400, "is negative"),
        ("/score", {"sources": [1], "targets": [1], "relation": "other"}, 400, "no relation 'other'"),
        ("/classify", {"sources": [1], "targets": [1, 2], **types}, 400, "1 sources but 2 targets"),
        ("/classify", {"sources": [1], "targets": [99], **types}, 404, "no item '99'"),
        ("/classify", {"sources": [1] * 3, "targets": [1] * 3, **types}, 400, "at most 2 pairs"),
        ("/score", {"sources": [1] * 1001, "targets": [1] * 1001}, 422, "sources"),
    ]:
        response = client.post(path, json=body)
        assert (response.status_code, message in response.json()["detail"]) == (status, True), response.text


def test_model_is_replaced_by_one_with_other_relations(save_model, rating_embedding, typed_shop_embedding):
    reloader = ModelReloader(path := save_model(rating_embedding))
    for embedding in typed_shop_embedding, arcvec.HOPE(4).fit(typed_shop_embedding.graph).embedding_:
        embedding.save(path)
        reloader.refresh()
        health = reloader.current.get_health()
        assert (reloader.replacement_error, health.method, len(health.relations)) == (None, embedding.model.method, 5)
