"""Selection of the power at which to truncate the infinite series of Katz and rooted PageRank."""

from typing import Any

import numpy as np

from arcvec.errors import SettingError

# Relative truncation error that is accepted in each row sum.
TOLERANCE = 1e-6
# Maximum number of terms in a series.
MAX_TERMS = 2000


def find_truncation_power(step: Any, parameter_name: str) -> int:
    """Return the power of the sparse matrix `step` after which the series adds at most about `TOLERANCE`.

    The tolerance is relative to each row's sum. If the series does not converge, the error advises lowering the
    parameter `parameter_name`.
    """
    term = step @ np.ones(step.shape[0], np.float32)
    total, max_term = term.copy(), term.max()
    for power in range(1, MAX_TERMS):
        term = step @ term
        total += term
        # Each omitted term is about `ratio` times the previous one, so the tail is about term / (1 − ratio).
        ratio, max_term = term.max() / max(max_term, 1e-30), term.max()
        if not np.isfinite(max_term):
            break
        if (term <= TOLERANCE * max(1 - ratio, 0.01) * total).all():
            return power + bool(max_term)
    raise SettingError(f"the series does not converge within {MAX_TERMS} terms: lower {parameter_name}")
