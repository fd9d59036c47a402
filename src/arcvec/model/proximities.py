"""The registry of the built-in proximities by name, and their representation in the model file."""

from typing import Any, Literal, get_args

import numpy as np
from msgspec import Struct

from arcvec.errors import SettingError
from arcvec.proximity.ap import AP
from arcvec.proximity.base import Proximity
from arcvec.proximity.crw import CRW
from arcvec.proximity.katz import Katz
from arcvec.proximity.rwr import RWR
from arcvec.proximity.two_step import AdamicAdar, CommonNeighbours
from arcvec.ranking.parameters import PathMixFit
from arcvec.ranking.pathmix import PathMix

PROXIMITY_CLASSES: dict[str, type[Proximity]] = {
    proximity.name: proximity for proximity in (CRW, AP, Katz, RWR, CommonNeighbours, AdamicAdar, PathMix)
}
ProximityName = Literal["crw", "ap", "ap-mutual", "katz", "rwr", "cn", "aa", "pathmix"]
PROXIMITY_NAMES = get_args(ProximityName)


def is_built_in(proximity: Proximity) -> bool:
    """Return whether `proximity` is an instance of a built-in class itself, rather than of a subclass."""
    return PROXIMITY_CLASSES.get(proximity.name) is type(proximity)


def create_proximity(name: str, **parameters: Any) -> Proximity:
    if name not in PROXIMITY_NAMES:
        raise SettingError(f"no proximity {name!r}: choose among {', '.join(PROXIMITY_NAMES)}, or pass a Proximity")
    proximity = AP(keep_mutual=True) if name == "ap-mutual" else PROXIMITY_CLASSES[name]()
    return proximity.set_params(**parameters)


# For each proximity, maps the name of each parameter in the file to the attribute that holds it.
SERIALIZED_NAMES = {
    "crw": {"decay": "decay", "iterations": "iterations"},
    "ap": {"decay": "decay", "iterations": "iterations", "omega": "omega", "keep_mutual": "keep_mutual"},
    "katz": {"beta": "beta"},
    "rwr": {"alpha": "alpha", "iterations": "iterations"},
    "cn": {},
    "aa": {},
    "pathmix": {"rerank": "rerank", "budget": "budget"},
}


class SavedProximity(Struct, frozen=True, forbid_unknown_fields=True):
    """A proximity as the model file stores it: its name, its parameters and, for PathMix, its fit."""

    name: str
    parameters: dict[str, bool | int | float | None] = {}
    pathmix: PathMixFit | None = None

    def __post_init__(self) -> None:
        if self.parameters.keys() != SERIALIZED_NAMES.get(self.name, {}).keys():
            raise ValueError(
                f"proximity {self.name!r} has the parameters {list(self.parameters)}, "
                f"expected {list(SERIALIZED_NAMES.get(self.name, {}))}"
            )

    @classmethod
    def from_proximity(cls, proximity: Proximity) -> "SavedProximity":
        """Serialize `proximity`. A user's subclass cannot be rebuilt, so only its qualified name is saved."""
        if not is_built_in(proximity):
            proximity_class = type(proximity)
            return cls(f"{proximity_class.__module__}.{proximity_class.__qualname__}")
        parameters = {
            saved_name: np.asarray(getattr(proximity, attribute)).item()  # parameter searches pass NumPy scalars
            for saved_name, attribute in SERIALIZED_NAMES[proximity.name].items()
        }
        return cls(proximity.name, parameters, proximity.learned if isinstance(proximity, PathMix) else None)

    def to_proximity(self) -> Proximity:
        if self.name not in PROXIMITY_CLASSES:
            raise SettingError(f"this model was fitted with {self.name}, which is not a built-in proximity")
        parameters = {
            attribute: self.parameters[saved_name] for saved_name, attribute in SERIALIZED_NAMES[self.name].items()
        }
        learned = {} if self.pathmix is None else {"learned": self.pathmix}
        return PROXIMITY_CLASSES[self.name]().set_params(**parameters, **learned)
