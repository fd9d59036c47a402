"""`QueryOptions`, which declares and validates the options of a query for the Python API, the CLI and the server.

To add an option, add a field to `QueryOptions` and a key to the `TypedDict` of the queries that accept it, and read it
in its stage. A field with the same name in `serve.requests` exposes it over HTTP, and a parameter in `cli.query` as a
flag. The CLI's `--help` imports this module, so it must not import NumPy at the top level.
"""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, cast, get_args

from arcvec.errors import SettingError, check_integer, format_option

if TYPE_CHECKING:
    from datetime import date

    import numpy as np

    from arcvec.backends import ComputeConfig, Device
    from arcvec.graph.ids import Id
    from arcvec.graph.nodes import Side
    from arcvec.graph.rankings import Direction

    Time = float | str | date | np.datetime64

ScoringMode = Literal["ranker", "vectors"]
UnknownPolicy = Literal["error", "skip", "popular"]
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class QueryOptions:
    """The options of one query. `Embedding.recommend` and `Embedding.most_similar` document them.

    The class attributes, such as `QueryOptions.k`, are the defaults. Signatures list the options in this order.
    """

    k: int = 10
    side: Side | None = None
    by: ScoringMode | None = None
    direction: Direction = "out"
    new_only: bool = False
    keep_known: bool = False
    candidates: Iterable[Id] | os.PathLike[str] | None = None
    exclude: Any = None
    before: Time | None = None
    unknown: UnknownPolicy = "error"
    n_jobs: int | None = None
    device: Device = "cpu"
    cluster: str | None = None
    relation: str | Iterable[str] | None = None
    node_type: str | Iterable[str] | None = None

    def __post_init__(self) -> None:
        """Raise `SettingError` for an option that is invalid for every model."""
        check_integer("k", self.k)
        for name, choices in _load_choices().items():
            value = getattr(self, name)
            if value is not getattr(QueryOptions, name):
                check_choice(name, value, choices)

    def find_ranker_conflict(self, is_relational: bool) -> str | None:
        """Return the name of an option whose value the ranker does not support, or None.

        Only a relational model's ranker is fitted to rank sources, for `direction="in"`.
        """
        if self.direction != "out" and not is_relational:
            return "direction"
        return "device" if self.device == "cuda" else None

    def to_compute_config(self) -> ComputeConfig:
        from arcvec.backends import ComputeConfig

        return ComputeConfig(self.n_jobs, self.device, self.cluster)


class CommonKeywords(TypedDict, total=False):
    """The keyword-only options of every query. Type checkers cannot derive them from `QueryOptions`."""

    new_only: bool
    candidates: Iterable[Id] | os.PathLike[str] | None
    exclude: Any
    before: Time | None
    unknown: UnknownPolicy
    n_jobs: int | None
    device: Device
    node_type: str | Iterable[str] | None


class SimilarKeywords(CommonKeywords, total=False):
    side: Side | None


class RecommendKeywords(CommonKeywords, total=False):
    by: ScoringMode | None
    direction: Direction
    keep_known: bool
    cluster: str | None
    relation: str | Iterable[str] | None


def expand_options(keywords: Any) -> Callable[[Function], Function]:
    """Return a decorator that replaces a function's `**options` by the keys of the `TypedDict` `keywords`.

    `help` and `inspect.signature` then show each option with its default, and any other keyword raises `TypeError`.
    """
    option_parameters = [
        inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=field.type)
        for field in fields(QueryOptions)
        if field.name in keywords.__annotations__
    ]

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        *own_parameters, _ = signature.parameters.values()
        signature = signature.replace(parameters=[*own_parameters, *option_parameters])

        @functools.wraps(function)
        def call_function(*args: Any, **kwargs: Any) -> Any:
            for name in kwargs:
                if name not in signature.parameters:
                    raise TypeError(f"{function.__qualname__}() got an unexpected keyword argument {name!r}")
            return function(*args, **kwargs)

        call_function.__signature__ = signature  # type: ignore[attr-defined]
        return cast(Function, call_function)

    return decorate


def check_choice(name: str, value: object, choices: Any) -> None:
    """Raise `SettingError` unless `value` of the option `name` is in the Literal type `choices`."""
    if value not in get_args(choices):
        raise SettingError(f"{format_option(name)} must be {' or '.join(get_args(choices))}, not {value!r}")


@functools.cache
def _load_choices() -> dict[str, Any]:
    """Return the Literal type of each option that has one. The imports are deferred because they load NumPy."""
    from arcvec.backends import Device
    from arcvec.graph.nodes import Side
    from arcvec.graph.rankings import Direction

    return {"side": Side, "by": ScoringMode, "direction": Direction, "unknown": UnknownPolicy, "device": Device}
