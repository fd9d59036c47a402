"""The node and relation embeddings of a relational model, in the form that queries use."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


def multiply_complex(left: np.ndarray, right: np.ndarray, conjugate_right: bool = False) -> np.ndarray:
    """Return the elementwise product of float32 vectors, in which each two adjacent columns are a complex number."""
    factor = right.view(np.complex64)
    return (left.view(np.complex64) * (factor.conj() if conjugate_right else factor)).view(np.float32)


@dataclass(frozen=True, eq=False)
class RelationalVectors:
    """Padded embeddings. A pair scores `multiply_complex(source[u], relations[directed_relation]) @ target[v]`."""

    source: np.ndarray
    target: np.ndarray
    relations: np.ndarray  # See `RelationalArrays.relation_vectors`.

    @classmethod
    def from_trained(
        cls, vectors: np.ndarray, n_nodes: int, default_relation: int, shared: bool
    ) -> "RelationalVectors":
        """Fold the rotation of `default_relation` into the source vectors. `vectors` are a `RelationalState`'s."""
        target, relations = vectors[:n_nodes], vectors[n_nodes:]
        rotation = relations[2 * default_relation]
        relations = np.vstack([multiply_complex(relations, rotation, conjugate_right=True), rotation])
        return cls(target if shared else multiply_complex(target, rotation), target, relations)

    @cached_property
    def norms(self) -> np.ndarray:
        """Each node's norm, which is the same for both of its vectors, and is at least 1e-12."""
        return np.maximum(np.sqrt(np.einsum("ij,ij->i", self.target, self.target)), np.float32(1e-12))

    def get_matrices(self, directed_relation: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the matrices of the query nodes and of the results."""
        return (self.target, self.source) if directed_relation % 2 else (self.source, self.target)

    def apply_relation(self, node_vectors: np.ndarray, directed_relation: int) -> np.ndarray:
        """Return the vectors whose dot products with the results' vectors are the scores of `node_vectors`."""
        return multiply_complex(node_vectors, self.relations[directed_relation], bool(directed_relation % 2))
