# The public API. `lazy_loader` reads these imports at run time, and accepts only relative ones.
from .backends.series import Series as Series
from .embedding import Embedding as Embedding, load as load
from .errors import (
    ArcvecError as ArcvecError,
    InputError as InputError,
    SettingError as SettingError,
    UnknownNodeError as UnknownNodeError,
)
from .estimators import ELTRA as ELTRA, HOPE as HOPE, ArcVec as ArcVec
from .graph.graph import Graph as Graph
from .graph.rankings import Match as Match, Rankings as Rankings
from .inference.explanation import explain as explain
from .inference.unseen_nodes import recommend_for_links as recommend_for_links
from .io.reader import read_graph as read_graph
from .io.vectors import export as export
from .proximity.ap import AP as AP
from .proximity.base import Proximity as Proximity
from .proximity.crw import CRW as CRW
from .proximity.katz import Katz as Katz
from .proximity.rwr import RWR as RWR
from .proximity.two_step import AdamicAdar as AdamicAdar, CommonNeighbours as CommonNeighbours
from .ranking.pathmix import PathMix as PathMix
from .updates.updater import update as update

__version__: str
