"""Each method's immutable hyperparameters, which are validated on construction and saved in the model file.

The estimators' docstrings describe the fields.
"""

import math
from typing import Any, Literal, get_args

from msgspec import Struct

from arcvec.errors import SettingError, check_in_range, check_integer, format_option

FeatureMode = Literal["smoothed", "raw"]
MAX_COMPONENTS = 2048
FLOAT_SETTINGS = "learning_rate", "l2", "position_decay", "tolerance"
# Maps each field to its key in the model file. The keys must not change if a field is renamed.
SERIALIZED_NAMES = {
    "n_components": "dim",
    "random_state": "seed",
    "features": "features",
    "list_length": "list_length",
    "epochs": "epochs",
    "samples": "samples",
    "learning_rate": "learning_rate",
    "l2": "l2",
    "list_factor": "list_factor",
    "position_decay": "position_decay",
    "tolerance": "tolerance",
}


class Settings(
    Struct, frozen=True, tag_field="method", rename=SERIALIZED_NAMES.__getitem__, forbid_unknown_fields=True
):
    """The settings that all methods share. Each concrete subclass's tag is the name of its method."""

    n_components: int = 128
    random_state: int = 0
    features: FeatureMode = "smoothed"

    def __post_init__(self) -> None:
        check_integer("n_components", self.n_components, maximum=MAX_COMPONENTS)
        check_integer("random_state", self.random_state, minimum=0)
        for name, value in self.as_dict().items():
            # Python accepts a bool as a number, but loading the model file would not.
            if isinstance(value, bool) and name in FLOAT_SETTINGS:
                raise SettingError(f"{format_option(name)} must be a number, not {value}")
        if self.features not in get_args(FeatureMode):
            raise SettingError(f"{format_option('features')} must be smoothed or raw, not {self.features!r}")

    @property
    def method(self) -> str:
        return str(self.__struct_config__.tag)

    def as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__struct_fields__}


class ListwiseSettings(Settings, frozen=True):
    """The settings of the methods that train on ranked lists: the default method and ELTRA."""

    list_length: int | None = None
    epochs: int | None = None
    samples: int | None = 128
    learning_rate: float = 0.1
    l2: float = 3.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in "list_length", "epochs", "samples":
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name))
        check_in_range("learning_rate", self.learning_rate, 0, math.inf)
        check_in_range("l2", self.l2, 0, math.inf, closed=True)


class ArcVecSettings(ListwiseSettings, frozen=True, tag="arcvec"):
    learning_rate: float = 0.11

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("n_components", self.n_components, minimum=2)  # one column is the offset


class EltraSettings(ListwiseSettings, frozen=True, tag="eltra"):
    list_factor: int = 20
    position_decay: float = 0.6

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("list_factor", self.list_factor)
        check_in_range("position_decay", self.position_decay, 0, 10, closed=True)


class HopeSettings(Settings, frozen=True, tag="hope"):
    tolerance: float = 5e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        check_in_range("tolerance", self.tolerance, 1e-6, 0.1, closed=True)


class ExternalSettings(Settings, frozen=True, tag="other"):
    """The settings of embeddings that were imported from another tool, which may have any width."""

    def __post_init__(self) -> None:
        check_integer("n_components", self.n_components)
