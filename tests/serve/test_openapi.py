"""Schemathesis generates valid and invalid requests from the server's OpenAPI schema."""

import os
import subprocess
import sys

import arcvec

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_responses_conform_to_the_openapi_schema_without_server_errors(save_model, run_server, tmp_path):
    ids = ["0", "1", "a", "00", "A", "null"]  # ids that Schemathesis often generates, so that some queries succeed
    sources, targets = [*ids, *ids], [*ids[1:], ids[0], *ids[2:], *ids[:2]]
    graph = arcvec.Graph.from_edges(sources, targets, times=range(len(sources)))
    embedding = arcvec.ArcVec(16).fit(graph, nodes={node: f"node {node}" for node in ids}).embedding_
    with run_server(save_model(embedding)) as server:
        options = ["--checks", CHECKS, "--max-examples", "30", "--seed", "0", "--request-timeout", "120"]
        options += ["--phases", "coverage,fuzzing", "--suppress-health-check", "all"]
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", *options]
        environment = os.environ | {"NO_PROXY": "127.0.0.1"}
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=environment, timeout=600)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "Tested: 14" in process.stdout
