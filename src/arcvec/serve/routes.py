"""The JSON endpoints, which dispatch each request to the current `QueryService`, all but `/health` on an executor.

The handlers' docstrings are part of the OpenAPI description, and each route's `name` determines its operation id.
"""

from typing import Annotated, Any

from fastapi import FastAPI, Query

from arcvec.serve import requests, responses
from arcvec.serve.executors import BoundedExecutor
from arcvec.serve.live_model import ModelReloader
from arcvec.utils.threads import get_available_cores

MAX_QUEUED_FAST, MAX_QUEUED_SLOW = 1024, 64  # waiting requests per executor; further ones get status 429
ERROR_RESPONSE = {
    "model": responses.Problem,
    "description": "The request was rejected. The reason is plain text if the request is too large to be read.",
    "content": {"text/plain": {}},
}
ROUTE_OPTIONS: dict[str, Any] = {"response_model_exclude_none": True, "responses": {"4XX": ERROR_RESPONSE}}


def add_routes(app: FastAPI, reloader: ModelReloader) -> list[BoundedExecutor]:
    """Register the endpoints on `app`. Return their executors, which the caller must close."""
    # Fast queries run mostly Python code, so more threads would only contend for the GIL.
    fast_executor = BoundedExecutor(1, MAX_QUEUED_FAST)
    slow_executor = BoundedExecutor(get_available_cores(), MAX_QUEUED_SLOW)
    map_executor = BoundedExecutor(1, MAX_QUEUED_SLOW)

    @app.get("/recommend", name="recommend", **ROUTE_OPTIONS)
    async def recommend_links(request: Annotated[requests.Recommend, Query()]) -> responses.Matches:
        """Return the most likely new links of an existing or unseen node."""
        service = reloader.current
        executor = fast_executor if service.is_fast_query(request) else slow_executor
        return await executor.run(service.recommend, request)

    @app.post("/recommend", name="recommend_by_post", **ROUTE_OPTIONS)
    async def recommend_links_by_post(request: requests.Recommend) -> responses.Matches:
        """Same as GET /recommend, for lists and texts that are too long for a URL."""
        return await recommend_links(request)

    @app.get("/similar", name="similar", **ROUTE_OPTIONS)
    async def find_similar(request: Annotated[requests.Similar, Query()]) -> responses.Matches:
        """Return the nodes with the most similar embeddings."""
        return await slow_executor.run(reloader.current.find_similar, request)

    @app.post("/similar", name="similar_by_post", **ROUTE_OPTIONS)
    async def find_similar_by_post(request: requests.Similar) -> responses.Matches:
        """Same as GET /similar, for lists that are too long for a URL."""
        return await find_similar(request)

    @app.get("/score", name="score", **ROUTE_OPTIONS)
    async def score_pairs(request: Annotated[requests.Score, Query()]) -> responses.Scores:
        """Return the score of each pair."""
        return await slow_executor.run(reloader.current.score_pairs, request)

    @app.post("/score", name="score_by_post", **ROUTE_OPTIONS)
    async def score_pairs_by_post(request: requests.Score) -> responses.Scores:
        """Same as GET /score, for lists that are too long for a URL."""
        return await score_pairs(request)

    @app.get("/classify", name="classify", **ROUTE_OPTIONS)
    async def classify_pairs(request: Annotated[requests.Pairs, Query()]) -> responses.Classification:
        """Return the probability of each relation for each pair, given that it is linked."""
        return await slow_executor.run(reloader.current.classify_pairs, request)

    @app.post("/classify", name="classify_by_post", **ROUTE_OPTIONS)
    async def classify_pairs_by_post(request: requests.Pairs) -> responses.Classification:
        """Same as GET /classify, for lists that are too long for a URL."""
        return await classify_pairs(request)

    @app.get("/explain", name="explain", **ROUTE_OPTIONS)
    async def explain_link(request: Annotated[requests.Explain, Query()]) -> responses.Explanation:
        """Explain why `source` would link to `target`."""
        return await slow_executor.run(reloader.current.explain, request)

    @app.get("/search", name="search", **ROUTE_OPTIONS)
    async def search_nodes(request: Annotated[requests.Search, Query()]) -> responses.Found:
        """Find nodes by name or id."""
        return await slow_executor.run(reloader.current.search, request)

    @app.get("/node", name="node", **ROUTE_OPTIONS)
    async def describe_node(request: Annotated[requests.Describe, Query()]) -> responses.Description:
        """Return a node's attributes and links."""
        return await slow_executor.run(reloader.current.describe_node, request)

    @app.get("/map", name="node_map", **ROUTE_OPTIONS)
    async def get_map() -> responses.Map:
        """Return a sample of the nodes, projected into the unit square. The first call for a model takes seconds."""
        return await map_executor.run(reloader.current.get_map)

    @app.post("/map/places", name="places", **ROUTE_OPTIONS)
    async def project_nodes(request: requests.Place) -> responses.Points:
        """Return the map coordinates of nodes, whether sampled or not. Nodes without embeddings are omitted."""
        return await map_executor.run(reloader.current.project_nodes, request)

    @app.get("/health", name="health", **ROUTE_OPTIONS)
    async def get_health() -> responses.Health:
        """Return the version, method, size, relations and node types of the served model."""
        return reloader.current.get_health().model_copy(update={"replacement_error": reloader.replacement_error})

    return [fast_executor, slow_executor, map_executor]
