"""Numba kernels for proximities, ranking features, training and search. Each call runs on one thread."""
