"""An HTTP server for the queries of a saved model, with a web page to explore it.

A request passes through `auth`, `body_queue` and `routes`, and runs in a `queries.QueryService`.
"""

from arcvec.serve.app import create_app
from arcvec.serve.server import serve

__all__ = ["create_app", "serve"]
