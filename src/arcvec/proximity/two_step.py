"""The proximities that count two-step paths, as the HOPE paper defines them: common neighbors and Adamic-Adar."""

from dataclasses import dataclass

import numpy as np

from arcvec.backends.series import Series
from arcvec.graph.graph import Graph
from arcvec.proximity.base import Proximity, compute_reciprocal, scale_rows


@dataclass
class CommonNeighbours(Proximity):
    """S = A², which counts the paths u → w → v.

    It has no parameters.

    Examples
    --------
    >>> CommonNeighbours().score([("a", "b"), ("b", "d"), ("a", "c"), ("c", "d")], "a", "d")
    2.0
    """

    name = "cn"

    def series(self, graph: Graph) -> Series:
        return Series.of(graph.outgoing.to_scipy(), [0, 0, 1])


@dataclass
class AdamicAdar(Proximity):
    """S = A·D·A with D = 1/(in + out): the paths u → w → v, each divided by w's degree, with no logarithm.

    It has no parameters.

    Examples
    --------
    >>> AdamicAdar().score([("a", "b"), ("b", "c")], "a", "c")
    0.5
    """

    name = "aa"

    def series(self, graph: Graph) -> Series:
        degrees = graph.outgoing.sum_rows() + graph.incoming.sum_rows()
        series = Series.of(scale_rows(graph.outgoing, compute_reciprocal(degrees)), [0, 0, 1])
        return series._replace(row_scale=degrees.astype(np.float32))  # A·D·A = D⁻¹ · (D·A)²
