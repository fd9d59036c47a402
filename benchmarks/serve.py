"""Load-test `arcvec serve` over the loopback: at steady state, and then while the model is replaced ten times."""

import argparse
import asyncio
import json
import os
import random
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import psutil
from common import ARCVEC_COMMAND, print_header, print_row

import arcvec

HOST = "127.0.0.1"
QUERY_COUNT = 50_000
RELOAD_TIMEOUT_SECONDS = 60
POLL_SECONDS = 0.1


class Connection:
    """A minimal keep-alive HTTP client. A full client would use more CPU time than the server."""

    def __init__(self, port):
        self._port, self._streams = port, None

    async def get(self, path):
        """Return the response body, or None after a connection error or a status other than 200."""
        try:
            reader, writer = self._streams = self._streams or await asyncio.open_connection(HOST, self._port)
            writer.write(f"GET {path} HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode())
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        except (OSError, EOFError):
            self._streams = None
            return None
        return body if head.startswith(b"HTTP/1.1 200") else None


async def run_load_test(name, server, port, paths, n_connections, background_job):
    """Send requests back to back on `n_connections` until `background_job` completes, and print the statistics."""
    latencies, failures = [], []
    background_task = asyncio.ensure_future(background_job)

    async def send_requests():
        connection = Connection(port)
        while not background_task.done():
            start_time = time.perf_counter()
            body = await connection.get(random.choice(paths))
            latencies.append(1000 * (time.perf_counter() - start_time))
            failures.append(body is None)

    start_time, start_cpu_time = time.perf_counter(), sum(server.cpu_times()[:2])
    await asyncio.gather(background_task, *(send_requests() for _ in range(n_connections)))
    rate = len(latencies) / (time.perf_counter() - start_time)
    cpu_ms = 1000 * (sum(server.cpu_times()[:2]) - start_cpu_time) / len(latencies)
    percentiles = (f"{value:.1f}" for value in np.percentile(latencies, [50, 99, 100]))
    megabytes = server.memory_info().rss / 1e6
    print_row(
        name, f"{len(latencies):,}", sum(failures), f"{rate:,.0f}", *percentiles, f"{cpu_ms:.2f}", f"{megabytes:,.0f}"
    )


async def replace_model(served_path, spare_path, port, n_replacements):
    """Swap the two model files `n_replacements` times, each time waiting until the server reports the new version."""
    connection = Connection(port)
    for version in range(2, n_replacements + 2):
        os.link(served_path, spare_path.with_suffix(".next"))
        spare_path.replace(served_path)
        spare_path.with_suffix(".next").replace(spare_path)
        async with asyncio.timeout(RELOAD_TIMEOUT_SECONDS):
            while json.loads(await connection.get("/health"))["version"] < version:
                await asyncio.sleep(POLL_SECONDS)


def sample_request_paths(model_path):
    """Return QUERY_COUNT `/recommend` paths for random nodes that have out-edges."""
    graph = arcvec.load(model_path, mmap=True).graph
    sources = graph.ids[graph.outgoing.get_row_lengths() > 0].tolist()
    return ["/recommend?" + urlencode({"node": node, "k": 10}) for node in random.choices(sources, k=QUERY_COUNT)]


async def benchmark_server(args, server, served_path, spare_path):
    """Read the port from the server's standard error, and run both load tests."""
    for line in server.stderr:
        if address := re.search(r"http://.*:(\d+)/", line):
            break
        print(line, end="")
    else:
        raise SystemExit("the server did not start")
    port = int(address[1])
    load_arguments = server, port, sample_request_paths(args.model), args.connections
    print_header("load", "requests", "failed", "a second", "median ms", "99% ms", "longest ms", "CPU ms each", "MB")
    await run_load_test("steady", *load_arguments, asyncio.sleep(args.seconds))
    await run_load_test(
        f"{args.replacements} replacements",
        *load_arguments,
        replace_model(served_path, spare_path, port, args.replacements),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model, which is copied and not changed")
    parser.add_argument("--seconds", type=float, default=20, help="the duration of the steady load")
    parser.add_argument("--connections", type=int, default=16)
    parser.add_argument("--replacements", type=int, default=10)
    args = parser.parse_args()
    random.seed(0)
    with tempfile.TemporaryDirectory() as directory:
        served_path, spare_path = (
            Path(shutil.copy(args.model, Path(directory) / name)) for name in ("served", "spare")
        )
        command = [*ARCVEC_COMMAND, "serve", served_path, "--host", HOST, "--port", "0"]
        environment = os.environ | {"ARCVEC_TOKEN": ""}
        with psutil.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
            try:
                asyncio.run(benchmark_server(args, server, served_path, spare_path))
            finally:
                server.terminate()
                server.wait()


if __name__ == "__main__":
    main()
