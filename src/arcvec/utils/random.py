"""Keyed random generators, which make results reproducible regardless of execution order."""

import zlib

import numpy as np


def create_keyed_rng(seed: int, purpose: str, *keys: int) -> np.random.Generator:
    """Return a generator that depends only on `seed`, `purpose` and `keys`, not on earlier calls or on the machine.

    `purpose` is hashed into the seed, so renaming it changes the results.
    """
    return np.random.Generator(np.random.SFC64([seed, zlib.crc32(purpose.encode()), *keys]))
