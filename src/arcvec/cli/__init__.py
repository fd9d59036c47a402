"""The command-line interface, which parses arguments, calls the library and prints the results.

Commands import their dependencies when they run, so that `--help` starts quickly.
"""

import gc

ALLOCATIONS_PER_COLLECTION = 1_000_000  # Net object allocations between two runs of the garbage collector.


def main() -> None:
    """Run the CLI with infrequent garbage collection.

    Imports create many objects but little garbage. At the default threshold, collection takes about 10% of a short
    command's run time.
    """
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    from arcvec.cli import app

    try:
        app.main()
    finally:
        gc.freeze()  # Otherwise the interpreter would scan all objects for cycles again at exit.
