"""Exception classes and parameter checks for errors that users can fix. The CLI prints each error as one line."""

import importlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from types import ModuleType

# The CLI flags that cannot be derived from the name of the Python parameter.
RENAMED_OPTIONS = {"n_components": "--dim", "n_jobs": "--threads", "random_state": "--seed", "k": "-k"}

_on_command_line = False  # Not a ContextVar, because worker threads raise errors too.


class ArcvecError(Exception):
    """Base class of every exception that arcvec raises intentionally."""


class InputError(ArcvecError, ValueError):
    """An input file or object is unreadable or invalid."""


class SettingError(ArcvecError, ValueError):
    """A parameter is out of range, or is incompatible with another parameter."""


class UnknownNodeError(ArcvecError, KeyError):
    """A node id is not in the graph."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError.__str__ would quote the whole message.


@contextmanager
def use_cli_option_names(on_command_line: bool = True) -> Iterator[None]:
    """Make `format_option` return CLI flags inside the context, or Python names if `on_command_line` is False."""
    global _on_command_line
    previous, _on_command_line = _on_command_line, on_command_line
    try:
        yield
    finally:
        _on_command_line = previous


def format_option(name: str, value: object = ...) -> str:
    """Format parameter `name`, and `value` if specified, as a Python argument or, in the CLI, as a flag.

    Call it when the error is raised, not at import time, because the result depends on `use_cli_option_names`.

    >>> format_option("weight", False), format_option("n_components"), format_option("format", "parquet")
    ('weight=False', 'n_components', "format='parquet'")
    >>> with use_cli_option_names():
    ...     format_option("weight", False), format_option("n_components"), format_option("format", "parquet")
    ('--no-weight', '--dim', '--format parquet')
    """
    if not _on_command_line:
        return name if value is ... else f"{name}={value!r}"
    flag = RENAMED_OPTIONS.get(name, "--" + name.replace("_", "-"))
    if value is ... or value is True:
        return flag
    if value is False:
        return "--no-" + flag.removeprefix("--")
    return f"{flag} {value}"


def check_integer(name: str, value: object, minimum: int = 1, maximum: float = math.inf) -> None:
    """Raise `SettingError` unless `value` is an integer (not a bool) in [`minimum`, `maximum`].

    `name` is a Python parameter name or a descriptive phrase.
    """
    if isinstance(value, Integral) and not isinstance(value, bool) and minimum <= int(value) <= maximum:
        return
    expected_range = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
    raise SettingError(f"{_format_parameter_name(name)} must be an integer {expected_range}, not {value!r}")


def check_in_range(name: str, value: object, low: float, high: float, *, closed: bool = False) -> None:
    """Raise `SettingError` unless `low` < `value` < `high`. With `closed`, finite endpoints are valid too.

    `name` is a Python parameter name or a descriptive phrase.
    """
    number = float(value) if isinstance(value, Real) else math.nan
    is_endpoint = math.isfinite(number) and number in (low, high)
    if low < number < high or (closed and is_endpoint):
        return
    opening = "[" if closed else "("
    closing = "]" if closed and high < math.inf else ")"
    raise SettingError(
        f"{_format_parameter_name(name)} must be a number in {opening}{low:g}, {high:g}{closing}, not {value!r}"
    )


def _format_parameter_name(name: str) -> str:
    return format_option(name) if name.isidentifier() else name


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import and return the optional dependency `module`, or raise an error saying that `purpose` needs `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ArcvecError(f"{purpose} needs {module}: install arcvec with its [{extra}] extra") from error
