"""The Typer application: registers the commands, handles stop signals, and maps exceptions to exit statuses."""

import os
import signal
import sys
import threading
from types import FrameType
from typing import Annotated

import typer

from arcvec import __version__
from arcvec.cli import assess, describe, evaluate, query, serve, train
from arcvec.cli.console import display_progress, print_message
from arcvec.cli.options import flatten_option_groups
from arcvec.errors import ArcvecError, SettingError, use_cli_option_names
from arcvec.utils.scratch import remove_temporary_paths

EXIT_FAILURE, EXIT_USAGE = 1, 2
SIGNAL_STATUS_BASE = 128  # The exit status after a signal is this plus the signal number, as in shells.
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
# Time from a stop signal to a forced exit. A Ray cluster needs longer to shut down.
STOP_TIMEOUT_SECONDS, CLUSTER_STOP_TIMEOUT_SECONDS = 0.5, 30
COMMANDS = (
    *(train.embed, query.recommend, query.similar, query.score, query.classify, query.explain, query.proximity),
    *(train.update, describe.export, describe.info, assess.split, evaluate.evaluate, assess.compare, assess.generate),
    serve.serve,
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in COMMANDS:
    app.command()(flatten_option_groups(command))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"arcvec {__version__}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Source and target vectors for the nodes of directed graphs."""


def _handle_stop_signal(signal_number: int, frame: FrameType | None) -> None:
    """Unwind the stack with SystemExit, and force the exit after a timeout so as not to wait for a compiling thread."""
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, lambda *_: None)  # A second signal must not interrupt the cleanup.
    exit_status = SIGNAL_STATUS_BASE + signal_number
    timeout = CLUSTER_STOP_TIMEOUT_SECONDS if "ray" in sys.modules else STOP_TIMEOUT_SECONDS
    timer = threading.Timer(timeout, _force_exit, [exit_status])
    timer.daemon = True
    timer.start()
    sys.exit(exit_status)  # Not KeyboardInterrupt, for which Typer would set its own exit status.


def _force_exit(exit_status: int) -> None:
    remove_temporary_paths()
    os._exit(exit_status)


def main() -> None:
    """Run the requested command. Print an expected error as one line on stderr, and always remove temporary files."""
    for signal_number in STOP_SIGNALS:
        if (
            signal_number == signal.SIGINT or signal.getsignal(signal_number) != signal.SIG_IGN
        ):  # Except for SIGINT, an ignored signal stays ignored, such as SIGHUP under nohup.
            signal.signal(signal_number, _handle_stop_signal)
    try:
        with display_progress(), use_cli_option_names():
            app(prog_name="arcvec")
    except KeyboardInterrupt:  # Polars raises this itself on SIGINT.
        sys.exit(SIGNAL_STATUS_BASE + signal.SIGINT)
    except (ArcvecError, OSError) as error:
        print_message(f"error: {error}")
        sys.exit(EXIT_USAGE if isinstance(error, SettingError) else EXIT_FAILURE)
    except MemoryError:
        print_message("error: out of memory")
        sys.exit(EXIT_FAILURE)
    finally:
        remove_temporary_paths()
