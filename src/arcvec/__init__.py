"""Source and target vectors for the nodes of directed graphs. `__init__.pyi` lists the public API."""

import lazy_loader as _lazy_loader

from arcvec.utils import forks as _forks  # noqa: F401  Registers its fork hook before any later fork.

__version__ = "0.3.0"

# Each public name is imported on first use, so the CLI starts without Numba or scikit-learn.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
