"""Evaluation of fitted embeddings: train/test splits, metrics, baselines, method comparisons and synthetic graphs.

`split` holds out test edges, `evaluate` computes the metrics of one embedding, and `compare` fits several methods and
evaluates them against heuristic baselines. docs/evaluation.md defines each metric.
"""

from arcvec.evaluation.approximation import approximation_error
from arcvec.evaluation.comparison import compare
from arcvec.evaluation.external_vectors import load_vectors
from arcvec.evaluation.generate import communities, forest_fire, generate_relations
from arcvec.evaluation.labels import classification, similarity_search
from arcvec.evaluation.links import link_prediction
from arcvec.evaluation.pair_precision import pair_precision
from arcvec.evaluation.reconstruction import degree_distributions, reconstruction
from arcvec.evaluation.scorers import ProximityScorer
from arcvec.evaluation.splits import Split, split
from arcvec.evaluation.tasks import evaluate
from arcvec.evaluation.transitivity import transitivity

__all__ = [
    "ProximityScorer",
    "Split",
    "approximation_error",
    "classification",
    "communities",
    "compare",
    "degree_distributions",
    "evaluate",
    "forest_fire",
    "generate_relations",
    "link_prediction",
    "load_vectors",
    "pair_precision",
    "reconstruction",
    "similarity_search",
    "split",
    "transitivity",
]
