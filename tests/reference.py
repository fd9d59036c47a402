"""Dense NumPy reference implementations of the formulas, and helpers that build small test graphs."""

import numpy as np
import scipy.sparse as sp

import arcvec
from arcvec.inference.classifier_features import get_raw_features
from arcvec.ranking.metapaths import METAPATHS


def generate_matrix(n, density=0.1, seed=0, weighted=False, acyclic=False):
    rng = np.random.default_rng(seed)
    matrix = (rng.random((n, n)) < density) * (rng.integers(1, 9, (n, n)) / 2 if weighted else 1.0)
    matrix[0, 1] = 1
    np.fill_diagonal(matrix, 0)
    return np.triu(matrix) if acyclic else matrix


def graph_from_matrix(matrix):
    return arcvec.read_graph(sp.csr_array(matrix))


def get_edge_set(graph):
    return set(map(tuple, graph.edges().tolist()))


def normalize_rows(matrix):
    return matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1e-300)


def compute_crw(a, iterations, decay=0.6, out_weight=1, in_weight=1):
    step, scores = decay / 2 * (out_weight * normalize_rows(a) + in_weight * normalize_rows(a.T)), np.eye(len(a))
    for _ in range(iterations):
        scores = step @ scores
        np.fill_diagonal(scores, 1)
    return scores


def compute_katz(a, beta=None):
    beta = beta or 0.5 / np.linalg.norm(a, 2)
    return np.linalg.solve(np.eye(len(a)) - beta * a, beta * a)


def compute_rwr(a, alpha=0.5):
    return (1 - alpha) * np.linalg.inv(np.eye(len(a)) - alpha * normalize_rows(a))


def compute_adamic_adar(a):
    return a / np.maximum(a.sum(axis=0) + a.sum(axis=1), 1e-300) @ a


LINEAR_PROXIMITIES = {
    "katz": compute_katz,
    "rwr": compute_rwr,
    "cn": lambda a: a @ a,
    "aa": compute_adamic_adar,
    "crw": lambda a: compute_crw(a, 3),
}


def score_all_pairs(proximity, graph):
    sources, targets = np.indices((graph.n_nodes,) * 2).reshape(2, -1)
    return proximity.score(graph, graph.ids[sources], graph.ids[targets]).reshape(graph.n_nodes, -1)


def compute_list_loss(source, target, lists, batch):
    """Return Σ_i c_i · (log Z_i − x_i), where the tail of Z_i is estimated from the samples not on the list."""
    total = 0
    for index, u in enumerate(batch.sources):
        span = slice(*lists.offsets[u : u + 2])
        listed, samples = lists.targets[span], batch.samples[index // 128]
        x = target[listed] @ source[u]
        tail = np.exp(target[samples] @ source[u] + batch.log_weights[index // 128])[~np.isin(samples, listed)].sum()
        for i, weight in enumerate(lists.weights[span]):
            total += weight * (np.log(tail + np.exp(x[0 if i < lists.n_tied[u] else i :]).sum()) - x[i])
    return total


def compute_equation_12(source, target, lists):
    """Return Eq. 12 of the ELTRA paper without its L2 term. Each list has one weight, w_u."""
    total, scores = 0, np.exp(source @ target.T)
    for u, row in enumerate(scores):
        listed = row[lists.targets[slice(*lists.offsets[u : u + 2])]]
        total += lists.weights[lists.offsets[u]] * np.log((row.sum() - listed.cumsum() + listed) / listed).sum()
    return total


def compute_walks(a):
    """Return PathMix's walk matrix for each metapath. A walk may not pass through its source again."""
    degrees = (a > 0).sum(axis=1), (a > 0).sum(axis=0)
    total_degrees = np.maximum(sum(degrees), 1)
    steps = {
        letter: normalize_rows(m) * (d**0.4 * total_degrees**-0.2)[:, None]
        for letter, m, d in zip("OI", (a, a.T), degrees, strict=True)
    }
    matrices = {"": np.eye(len(a))}
    for metapath in ["O", *METAPATHS]:
        matrices[metapath] = matrices[metapath[:-1]] @ steps[metapath[-1]] * (1 - np.eye(len(a)))
    return matrices


def get_raw_vectors(embedding, nodes=None, side=None):
    """Return each node's unsmoothed vectors, in the shape of `Embedding.features`."""
    rows = slice(None) if nodes is None else embedding.graph.nodes.get_rows(nodes, side)
    return get_raw_features(embedding.model, rows)
