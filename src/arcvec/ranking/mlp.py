"""Inference and training of the MLP that scores a pair from its named features.

PathMix, the cold-start model and the ranker all use it.
"""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import numpy as np

from arcvec.backends.constants import LANES, pad_to_lanes
from arcvec.backends.cpu.kernels import mlp as kernels
from arcvec.backends.cpu.kernels.mlp import UNITS_PER_GROUP, UNROLLED_PAIRS, MlpParameters, TrainingExamples
from arcvec.backends.interface import Backend
from arcvec.errors import InputError
from arcvec.ranking.adam import minimize_with_adam, sample_shuffled_epochs
from arcvec.ranking.features.walks import UNBOUNDED_FEATURES
from arcvec.ranking.parameters import Mlp
from arcvec.utils.memory import allocate_aligned
from arcvec.utils.random import create_keyed_rng

# Pairs whose hidden activations the forward pass buffers at once.
PAIRS_PER_CHUNK = 64 * UNROLLED_PAIRS
# Training ignores a feature whose standard deviation is not above this.
MIN_FEATURE_STD = 1e-3
# Pairs from which the features' means and standard deviations are estimated.
MAX_SAMPLED_PAIRS = 20_000
# Standard deviations of the initial weights. That of the hidden layer is divided by √feature_count.
HIDDEN_INIT_STD, OUTPUT_INIT_STD = 1.0, 0.03


class MlpScorer:
    """An `Mlp` in the kernel's memory layout, for feature matrices whose columns have the specified `names`."""

    def __init__(self, mlp: Mlp, names: Sequence[str]) -> None:
        linear, hidden, output = _build_weight_arrays(mlp, names)
        padding_units = -len(output) % UNITS_PER_GROUP
        self._linear = np.pad(linear, (0, -len(names) % LANES))
        hidden = np.pad(hidden, [(0, padding_units), (0, 0)]).reshape(-1, UNITS_PER_GROUP, len(names) + 1)
        self._hidden, self._output = np.ascontiguousarray(hidden.mT), np.pad(output, (0, padding_units))

    def with_condition(self, offsets: np.ndarray) -> "MlpScorer":
        """Return a copy with one row of the offsets from `fit_conditional_mlp` added to its weights."""
        scorer, feature_count = copy(self), self._hidden.shape[1] - 1
        scorer._linear, scorer._hidden = self._linear.copy(), self._hidden.copy()
        scorer._linear[:feature_count] += offsets[:feature_count]
        scorer._hidden[:, feature_count] += offsets[feature_count:].reshape(-1, UNITS_PER_GROUP)
        return scorer

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return a float32 logit for each row of `features`."""
        logits, activations = np.empty(len(features), np.float32), allocate_aligned(PAIRS_PER_CHUNK, UNITS_PER_GROUP)
        kernels.run_forward_pass(features, self._linear, self._hidden, self._output, activations, logits)
        return logits


def _build_weight_arrays(mlp: Mlp, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the linear, hidden and output weights in the order of `names`, with zeros for unused features.

    Their shapes are (len(names),), (n_units, len(names) + 1) with the biases last, and (n_units,).
    """
    if unknown := set(mlp.features) - set(names):
        raise InputError(f"the model is damaged: its MLP uses the feature {min(unknown)!r}, which is not available")
    columns = [names.index(name) for name in mlp.features]
    linear, hidden = np.zeros(len(names), np.float32), np.zeros((len(mlp.output), len(names) + 1), np.float32)
    linear[columns] = mlp.linear
    hidden[:, [*columns, len(names)]] = np.reshape(mlp.hidden, (-1, len(columns) + 1))
    return linear, hidden, np.array(mlp.output, np.float32)


def sum_mlps(first: Mlp, second: Mlp) -> Mlp:
    """Return an MLP whose logit is the sum of the logits of `first` and `second`."""
    names = list(dict.fromkeys(first.features + second.features))
    linear, hidden, output = zip(_build_weight_arrays(first, names), _build_weight_arrays(second, names), strict=True)
    return Mlp(names, np.add(*linear).tolist(), np.vstack(hidden).tolist(), np.concatenate(output).tolist())


@dataclass(frozen=True)
class MlpTrainingConfig:
    """The hyperparameters of `fit_mlp`."""

    ensemble_size: int  # members are fitted independently, on any thread, and their logits are averaged
    step_count: int  # Adam steps per member
    weight_decay: float  # L2 regularization strength, relative to the loss summed over all sources
    batch_size: int = 48  # sources per step
    learning_rate: float = 0.02
    condition_decay: float = 0  # the same as `weight_decay`, for each condition's own weights


def fit_mlp(
    examples: TrainingExamples, names: Sequence[str], base: Mlp, config: MlpTrainingConfig, seed: int, backend: Backend
) -> Mlp:
    """Return an MLP that is fitted to the residual of `base`. Weight decay keeps it small if there are few examples.

    The loss is the negative log-likelihood of the held-out edges under a softmax per source. `examples.features` is
    standardized in place; the result has the standardization folded into its weights, and takes raw features.
    """
    return fit_conditional_mlp(examples, names, base, config, seed, backend)[0]


def fit_conditional_mlp(
    examples: TrainingExamples, names: Sequence[str], base: Mlp, config: MlpTrainingConfig, seed: int, backend: Backend
) -> tuple[Mlp, np.ndarray]:
    """Return the result of `fit_mlp`, and one row of offsets for each condition up to the highest in `examples`.

    A row has one offset per feature for the linear weights, and then one per hidden unit for the biases.
    """
    features, feature_count = examples.features, len(names)
    examples = examples._replace(base_logits=MlpScorer(base, names)(features))
    sample = features[:: 1 + len(features) // MAX_SAMPLED_PAIRS]
    means, stds = sample.mean(axis=0, dtype=np.float64).astype(np.float32), sample.std(axis=0, dtype=np.float64)
    is_used = stds > MIN_FEATURE_STD
    is_used[:feature_count] &= [name not in UNBOUNDED_FEATURES for name in names]
    scales = np.divide(1, stds, out=np.zeros_like(means), where=is_used, casting="unsafe")
    features -= means
    features *= scales
    features[:, feature_count] = 1  # the bias input

    fit_member = partial(_fit_ensemble_member, examples, feature_count, config, seed)
    linear, hidden, output = _build_weight_arrays(Mlp([], []), names)
    members = backend.map_local(fit_member, list(range(config.ensemble_size)), "Fitting")
    condition_linear, condition_biases = [], []
    for member_linear, member_hidden, member_output, *member_offsets in members:
        condition_linear.append((member_offsets[0] * scales)[:, :feature_count])
        condition_biases.append(member_offsets[1])
        weights = member_hidden[:feature_count].T * scales[:feature_count]
        biases = member_hidden[feature_count] - weights @ means[:feature_count]
        linear += member_linear[:feature_count] * scales[:feature_count] / config.ensemble_size
        hidden = np.vstack([hidden, np.column_stack([weights, biases])])
        output = np.concatenate([output, member_output / config.ensemble_size])
    offsets = np.hstack([np.mean(condition_linear, axis=0), *condition_biases])
    return Mlp(list(names), linear.tolist(), hidden.tolist(), output.tolist()), offsets


def _fit_ensemble_member(
    examples: TrainingExamples, feature_count: int, config: MlpTrainingConfig, seed: int, member_index: int
) -> MlpParameters:
    """Return the weights of one member with `UNITS_PER_GROUP` hidden units."""
    rng, stride = create_keyed_rng(seed, "network", member_index), examples.features.shape[1]
    n_sources, max_candidates = len(examples.offsets) - 1, int(np.diff(examples.offsets).max())
    activations = allocate_aligned(pad_to_lanes(max_candidates), UNITS_PER_GROUP)
    logit_gradients = allocate_aligned(max_candidates + 2 * LANES)

    n_conditions = int(examples.conditions.max(initial=-1)) + 1
    shapes = [(stride,), (stride, UNITS_PER_GROUP), (UNITS_PER_GROUP,)]
    shapes += [(n_conditions, stride), (n_conditions, UNITS_PER_GROUP)]
    ends = list(accumulate(map(math.prod, shapes)))

    def split_parameters(parameters: np.ndarray) -> MlpParameters:
        bounds = zip([0, *ends[:-1]], ends, shapes, strict=True)
        return MlpParameters(*(parameters[start:end].reshape(shape) for start, end, shape in bounds))

    def compute_gradient(parameters: np.ndarray, sources: np.ndarray) -> np.ndarray:
        gradient = parameters * np.float32(config.weight_decay * len(sources) / n_sources)
        gradient[ends[2] :] = parameters[ends[2] :] * np.float32(config.condition_decay * len(sources) / n_sources)
        kernels.accumulate_gradient(
            examples,
            sources,
            feature_count,
            split_parameters(parameters),
            split_parameters(gradient),
            activations,
            logit_gradients,
        )
        return gradient

    initial_parameters = np.zeros(ends[-1], np.float32)
    _, hidden, output, *_ = split_parameters(initial_parameters)
    hidden[: feature_count + 1] = rng.normal(
        0, HIDDEN_INIT_STD / feature_count**0.5, (feature_count + 1, UNITS_PER_GROUP)
    )
    output[:] = rng.normal(0, OUTPUT_INIT_STD, UNITS_PER_GROUP)
    order = sample_shuffled_epochs(n_sources, config.step_count * config.batch_size, rng)
    return split_parameters(
        minimize_with_adam(
            compute_gradient, initial_parameters, order.reshape(config.step_count, -1), config.learning_rate
        )
    )
