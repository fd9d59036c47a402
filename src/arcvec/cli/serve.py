"""The `serve` command, which starts the HTTP server of `arcvec.serve`."""

import gc
from typing import Annotated

from typer import Option

from arcvec.cli.options import ModelArgument
from arcvec.errors import import_extra

# Net object allocations between garbage collections. Lower than for other commands, because each collection delays
# the requests in progress.
ALLOCATIONS_PER_COLLECTION = 200_000


def serve(
    model: ModelArgument,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="The address to listen on. A non-loopback address needs ARCVEC_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(help="The port to listen on. 0 selects a free port.")] = 8000,
) -> None:
    """Serve queries over HTTP, with a web page to explore the model."""
    for module in "fastapi", "httptools", "uvicorn":
        import_extra(module, "serve", "serving")
    from arcvec.serve import server

    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    server.serve(model, host=host, port=port)
