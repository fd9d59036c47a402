"""Creating an `EmbeddingMethod` from its name and settings for a fit, or from a model's metadata for an update."""

import copy
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from arcvec.errors import SettingError, format_option
from arcvec.graph.graph import Graph
from arcvec.methods.base import EmbeddingMethod
from arcvec.methods.default import DefaultMethod
from arcvec.methods.eltra import EltraMethod
from arcvec.methods.hope import HopeMethod
from arcvec.model.model import Metadata
from arcvec.proximity.base import Proximity
from arcvec.ranking.pathmix import PathMix

MethodName = Literal["arcvec", "eltra", "hope"]
METHOD_CLASSES: dict[str, type[EmbeddingMethod[Any]]] = {
    "arcvec": DefaultMethod,
    "eltra": EltraMethod,
    "hope": HopeMethod,
}


def resolve_proximity(name: str, proximity: Proximity | str | None = None) -> Proximity:
    """Return a new `Proximity` for the method `name`: a copy of `proximity`, the named one, or the default if None."""
    if name not in METHOD_CLASSES:
        raise SettingError(f"no method {name!r}: choose among {', '.join(METHOD_CLASSES)}")
    if isinstance(proximity, Proximity):
        return copy.copy(proximity)
    return METHOD_CLASSES[name].create_proximity(
        METHOD_CLASSES[name].default_proximity if proximity is None else proximity
    )


def create_method(name: str, proximity: Proximity | str | None = None, **settings: Any) -> EmbeddingMethod[Any]:
    """Return the method `name`. Raise `SettingError` if it does not have one of `settings`."""
    resolved_proximity, method_class = resolve_proximity(name, proximity), METHOD_CLASSES[name]
    if unsupported := sorted(settings.keys() - set(method_class.settings_type.__struct_fields__)):
        raise SettingError(f"{format_option(unsupported[0])} does not apply to the method {name}")
    # Hyperparameter searches pass NumPy scalars, which are converted to Python scalars.
    settings = {key: value.item() if isinstance(value, np.generic) else value for key, value in settings.items()}
    return method_class(method_class.settings_type(**settings), resolved_proximity)


def adapt_to_graph(method: EmbeddingMethod[Any], graph: Graph) -> EmbeddingMethod[Any]:
    """Return `method`, or its relational counterpart if it is the default method and `graph` is heterogeneous."""
    if not (isinstance(method, DefaultMethod) and graph.schema.is_heterogeneous):
        return method
    assert isinstance(method.proximity, PathMix)
    return _create_relational_method(method.settings, replace(method.proximity, learned=None))


def _create_relational_method(settings: Any, proximity: Proximity) -> EmbeddingMethod[Any]:
    from arcvec.methods.relational import RelationalMethod  # Deferred, because it imports Numba.

    return RelationalMethod(settings, proximity)


def restore_method(metadata: Metadata) -> EmbeddingMethod[Any]:
    """Return the method that produced a model with `metadata`, including its fitted proximity."""
    if metadata.relational is not None:
        return _create_relational_method(metadata.settings, metadata.proximity.to_proximity())
    return METHOD_CLASSES[metadata.settings.method](metadata.settings, metadata.proximity.to_proximity())
