"""Time recommendations for all nodes, for one node and for an unseen node's links, from the CLI and from Python.

The two generated graphs differ in size by a factor of 10, so the last column shows how each time scales.
"""

from statistics import median

import numpy as np
from common import (
    ARCVEC_COMMAND,
    generate_graph_file,
    measure_reference_time,
    parse_arguments,
    print_header,
    print_row,
    run_command,
    run_median,
    time_call,
)

import arcvec

SIZE_RATIO, EDGES_PER_NODE = 10, 25
QUERY_COUNT, LINKS_PER_QUERY = 200, 5

args = parse_arguments(__doc__, nodes=200_000, graphs=["cnr-2000"])
model_path, results_path = args.work / "queries.arcvec", args.work / "results.parquet"
reference_seconds = measure_reference_time()


def time_median_call(function, arguments):
    """Return the median seconds of `function` over `arguments`, after an untimed call that prepares the model."""
    function(arguments[0])
    return median(time_call(lambda: function(argument))[0] for argument in arguments)


def measure_queries(edges_path):
    """Embed `edges_path`, and return (seconds, formatted cell) for each kind of query."""
    run_command(*ARCVEC_COMMAND, "embed", edges_path, "-o", model_path)
    embedding = arcvec.load(model_path)
    graph = embedding.graph
    sources = np.random.default_rng(0).choice(np.flatnonzero(graph.outgoing.get_row_lengths()), QUERY_COUNT)
    nodes = graph.ids[sources].tolist()
    links = [graph.ids[graph.outgoing.get_row(source)[:LINKS_PER_QUERY]].tolist() for source in sources]
    embedding.recommend(nodes)  # loads the kernels for batch queries
    call_seconds = {
        "one node, Python": time_median_call(embedding.recommend, nodes),
        "`--links`, Python": time_median_call(lambda ids: arcvec.recommend_for_links(embedding, ids), links),
        "`--all`, Python": time_call(embedding.recommend)[0],
    }
    recommend_command = *ARCVEC_COMMAND, "recommend", model_path
    command_runs = {
        "one node, command": run_median(*recommend_command, nodes[0]),
        "`--links`, command": run_median(*recommend_command, "--links", ",".join(map(str, links[0]))),
        "`--all`, command": run_command(*recommend_command, "--all", "-o", results_path),
    }
    timings = {query: (seconds, f"{seconds * 1e3:,.2f} ms") for query, seconds in call_seconds.items()}
    return timings | {
        query: (result.seconds, f"{result}, {result.seconds / reference_seconds:.3f} F")
        for query, result in command_runs.items()
    }


print(f"F = {reference_seconds:.1f} s")
public_timings = {name: measure_queries(args.data / name / "edges.txt.gz") for name in filter(None, args.graphs)}
sizes = args.nodes // SIZE_RATIO, args.nodes
small_timings, large_timings = (
    measure_queries(generate_graph_file(args, nodes, EDGES_PER_NODE * nodes)) for nodes in sizes
)
print_header("job", *public_timings, *(f"{nodes:,} nodes" for nodes in sizes), "growth")
for query in small_timings:
    cells = (timings[query][1] for timings in (*public_timings.values(), small_timings, large_timings))
    print_row(query, *cells, f"{large_timings[query][0] / small_timings[query][0]:.1f}×")
