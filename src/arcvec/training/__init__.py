"""The solvers that fit embeddings to a proximity: listwise training, truncated SVD and alternating least squares."""
