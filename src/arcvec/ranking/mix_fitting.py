"""The first stage of PathMix training: fitting the mix's metapath weights θ, its exponents and τ by Adam."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arcvec.ranking.adam import minimize_with_adam, sample_shuffled_epochs
from arcvec.ranking.examples import LabeledBatch
from arcvec.ranking.metapaths import FITTED_LANES, METAPATHS
from arcvec.ranking.mix import MetapathMix

# Adam steps, each on one `LabeledBatch`, and the initial learning rate.
STEP_COUNT, LEARNING_RATE = 80, 0.15
# Strength of the L2 penalty on the distance from the prior parameters, summed over all batches.
PRIOR_STRENGTH = 0.5
# A candidate with a lower score was not retrieved by the walks (an active node, say), so it cannot inform the mix.
MIN_MIX_SCORE = 1e-12
# Floor on a logit minus the source's highest logit. It avoids subnormal numbers.
MIN_LOG_ODDS = -40


class _ReachedPairs(NamedTuple):
    """The pairs of one batch that a walk reaches, grouped by source."""

    lengths: np.ndarray  # pair count per source, never 0
    walk_scores: np.ndarray
    node_features: np.ndarray  # of each pair's target
    labels: np.ndarray


def fit_mix(batches: Sequence[LabeledBatch], prior_mix: MetapathMix, rng: np.random.Generator) -> MetapathMix:
    """Return the mix that minimizes the held-out edges' negative log-likelihood, regularized toward `prior_mix`.

    The optimizer's parameter vector is the concatenation of log θ, the exponents and log τ.
    """
    reached_batches = [reached for batch in batches if len((reached := _select_reached_pairs(batch, prior_mix)).labels)]
    if not reached_batches:
        return prior_mix
    prior_parameters = np.concatenate([np.log(prior_mix.theta).ravel(), prior_mix.exponents, [np.log(prior_mix.tau)]])
    weight_count = prior_mix.theta.size

    def build_mix(parameters: np.ndarray) -> MetapathMix:
        theta = np.exp(parameters[:weight_count]).reshape(prior_mix.theta.shape)
        return MetapathMix(theta / theta.sum(), parameters[weight_count:-1], float(np.exp(parameters[-1])))

    def compute_gradient(parameters: np.ndarray, index: int) -> np.ndarray:
        mix, (lengths, walk_scores, target_features, labels) = build_mix(parameters), reached_batches[index]
        mix_scores = walk_scores @ mix.lane_weights.ravel()
        logits = np.float32(mix.tau) * (np.log(mix_scores) + target_features @ mix.exponents)
        logit_gradients = _compute_logit_gradients(logits, lengths, labels)
        lane_gradients = (logit_gradients / mix_scores @ walk_scores).reshape(mix.lane_weights.shape)
        theta_gradient = lane_gradients[:, FITTED_LANES] * mix.theta
        likelihood_gradients = [
            mix.tau * theta_gradient.ravel(),
            mix.tau * (logit_gradients @ target_features),
            [logit_gradients @ logits],
        ]
        prior_gradient = PRIOR_STRENGTH / len(reached_batches) * (parameters - prior_parameters)
        return np.concatenate(likelihood_gradients) + prior_gradient

    return build_mix(
        minimize_with_adam(
            compute_gradient,
            prior_parameters,
            sample_shuffled_epochs(len(reached_batches), STEP_COUNT, rng),
            LEARNING_RATE,
        )
    )


def compute_metapath_fractions(batches: Sequence[LabeledBatch], mix: MetapathMix) -> dict[str, float]:
    """Return each metapath's mean fraction of the mix score, over the held-out edges that any metapath reaches."""
    walk_scores = np.concatenate([batch.pairs.walk_scores[batch.labels > 0] for batch in batches])
    totals = (1 / mix.compute_scores(walk_scores) @ walk_scores).reshape(mix.lane_weights.shape) * mix.lane_weights
    metapath_totals = totals.sum(axis=0)[FITTED_LANES]
    return dict(zip(METAPATHS, (metapath_totals / max(metapath_totals.sum(), MIN_MIX_SCORE)).tolist(), strict=True))


def _select_reached_pairs(batch: LabeledBatch, mix: MetapathMix) -> _ReachedPairs:
    is_reached = mix.compute_scores(batch.pairs.walk_scores) > MIN_MIX_SCORE
    targets = batch.pairs.targets.filter_entries(is_reached)
    lengths, target_features = targets.get_row_lengths(), batch.node_features[targets.columns]
    return _ReachedPairs(
        lengths[lengths > 0], batch.pairs.walk_scores[is_reached], target_features, batch.labels[is_reached]
    )


def _compute_logit_gradients(logits: np.ndarray, lengths: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the gradient by `logits` of the held-out edges' negative log-likelihood, under a softmax per source."""
    starts = np.cumsum(lengths) - lengths
    max_logits = np.repeat(np.maximum.reduceat(logits, starts), lengths)
    odds = np.exp(np.maximum(logits - max_logits, MIN_LOG_ODDS))
    return odds * np.repeat(np.add.reduceat(labels, starts) / np.add.reduceat(odds, starts), lengths) - labels
