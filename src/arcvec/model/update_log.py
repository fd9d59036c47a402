"""A model's record of its updates, which keeps a repeated or late input from undoing them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from hashlib import blake2b

import numpy as np

from arcvec.graph.ids import as_text
from arcvec.graph.nodes import Nodes
from arcvec.model.arrays import get_array

HASH_BYTES = 8
# Whitespace, leading zeros and a trailing ".0", which the join of a node table ignores.
ID_PADDING = re.compile(r"^\s*(0+(?=\d))?|((?<=\d)\.0+)?\s*$")
PREFIX = "updates."  # of the array names in the model file


@dataclass(frozen=True, eq=False)
class UpdateLog:
    """The digests of the inputs that updates have added, and the tombstones of the nodes that they have erased.

    A tombstone is the salted hash of an erased node's id, so the file does not hold that id in plain text.
    """

    digests: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # `Graph.digest` of each input
    tombstones: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # sorted
    erasure_times: np.ndarray = field(default_factory=lambda: np.empty(0))  # by tombstone: `latest_time` at the erasure
    salt: int = 0
    latest_time: float = -np.inf  # of all events that the model has held, including removed ones

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {PREFIX + name: np.atleast_1d(value) for name, value in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "UpdateLog":
        digests, tombstones = (get_array(arrays, PREFIX + name, np.int64) for name in ("digests", "tombstones"))
        erasure_times = get_array(arrays, PREFIX + "erasure_times", np.float64, tombstones.shape)
        salt = get_array(arrays, PREFIX + "salt", np.int64, (1,))
        latest_time = get_array(arrays, PREFIX + "latest_time", np.float64, (1,))
        return cls(digests, tombstones, erasure_times, salt.item(), float(latest_time.item()))

    def hash_nodes(self, nodes: Nodes, rows: np.ndarray) -> np.ndarray:
        """Return the int64 tombstone that each of `rows` would have. Each id space has its own hashes."""
        salt = self.salt.to_bytes(HASH_BYTES, "little", signed=True)
        id_spaces = nodes.id_spaces[rows]
        texts = (ID_PADDING.sub("", as_text(node)) for node in nodes.ids[rows])
        keys = (f"{id_space} {text}" for id_space, text in zip(id_spaces, texts, strict=True))
        hashes = (blake2b(key.encode(errors="replace"), digest_size=HASH_BYTES, salt=salt).digest() for key in keys)
        return np.frombuffer(b"".join(hashes), "<i8")

    def get_erasure_times(self, nodes: Nodes, rows: np.ndarray) -> np.ndarray:
        """Return when each of `rows` was erased: NaN if it has no tombstone, and -inf in a model without times."""
        if not len(self.tombstones):
            return np.full(len(rows), np.nan)
        hashes = self.hash_nodes(nodes, rows)
        indices = np.searchsorted(self.tombstones, hashes).clip(max=len(self.tombstones) - 1)
        return np.where(self.tombstones[indices] == hashes, self.erasure_times[indices], np.nan)

    def add_tombstones(self, nodes: Nodes, rows: np.ndarray, salt: int) -> "UpdateLog":
        """Return a copy in which `rows` are erased at `latest_time`. `salt` is used only if there is no tombstone."""
        log = self if len(self.tombstones) else replace(self, salt=salt)
        tombstones = np.concatenate([log.hash_nodes(nodes, rows), log.tombstones])
        times = np.concatenate([np.full(len(rows), log.latest_time), log.erasure_times])
        tombstones, indices = np.unique(tombstones, return_index=True)
        return replace(log, tombstones=tombstones, erasure_times=times[indices])

    def remove_tombstones(self, nodes: Nodes, rows: np.ndarray) -> "UpdateLog":
        if not len(self.tombstones):
            return self
        is_kept = ~np.isin(self.tombstones, self.hash_nodes(nodes, rows))
        return replace(self, tombstones=self.tombstones[is_kept], erasure_times=self.erasure_times[is_kept])

    def add_digest(self, digest: int) -> "UpdateLog":
        return replace(self, digests=np.union1d(self.digests, np.array([digest], np.int64)))
