"""Measure what each component of the default method contributes, on validation splits."""

from common import parse_arguments, print_header, print_row
from internals import strip_ranker
from public_graphs import compute_link_metrics, load_split

import arcvec
from arcvec.ranking.metapaths import METAPATHS, compute_prior_weights
from arcvec.ranking.parameters import PathMixFit

args = parse_arguments(__doc__, graphs=["dblp", "cora", "wiki-vote", "email-eu", "epinions"])


def create_prior_pathmix(graph):
    """Return a PathMix with the prior metapath weights, which is not fitted to `graph`."""
    theta = dict(zip(METAPATHS, compute_prior_weights(graph.mutual.mean()).tolist(), strict=True))
    return arcvec.PathMix(learned=PathMixFit(theta, exponents={}, tau=1.3))


def fit_variants(graph):
    """Yield a label and an embedding for each step from ELTRA to the default method."""
    for name, estimator in {
        "ELTRA": arcvec.ELTRA(),
        "PathMix with fixed weights, ELTRA's lists": arcvec.ELTRA(proximity=create_prior_pathmix(graph)),
        "+ tied, score-weighted lists": arcvec.ArcVec(proximity=create_prior_pathmix(graph)),
        "+ fitted mix": arcvec.ArcVec(proximity=arcvec.PathMix(rerank=False)),
    }.items():
        yield name, strip_ranker(estimator.fit(graph).embedding_, offset=False)
    default = arcvec.ArcVec().fit(graph).embedding_
    yield "+ MLP", strip_ranker(default, offset=False)
    yield "+ offset: the default's vectors", strip_ranker(default, offset=True)
    yield "the default's `recommend`", default


cells_by_variant = {}
for name in args.graphs:
    split = load_split(args, name, validation=True)
    for variant, embedding in fit_variants(split.train):
        metrics = compute_link_metrics(embedding, split)
        cells_by_variant.setdefault(variant, []).append(f"{metrics['map@10']:.3f} / {metrics['hits@100']:.2f}")
print_header("map@10 / hits@100", *args.graphs)
for variant, cells in cells_by_variant.items():
    print_row(variant, *cells)
