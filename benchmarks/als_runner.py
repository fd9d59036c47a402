"""Run implicit's ALS for items.py, in its own environment. Arguments: EDGES OUT.npz REGULARIZATION ALPHA.

Prints the seconds from reading the file to the top 20 items of every user, and saves the factors to OUT.npz.
"""

import sys
import time

import numpy as np
import polars as pl
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

DIM, K = 128, 20

edges_path, output_path, regularization, alpha = sys.argv[1:]
start_time = time.perf_counter()
table = pl.read_csv(edges_path, separator="\t")
users, items = table["user"].to_numpy(), table["item"].to_numpy()
weights = table["weight"].to_numpy() if "weight" in table.columns else np.ones(len(users))
ratings = csr_matrix((weights.astype(np.float32), (users, items)))
ratings.eliminate_zeros()  # a row with weight 0 only declares a node
with threadpool_limits(1, "blas"):  # recommended by implicit, which runs its own threads
    model = AlternatingLeastSquares(DIM, float(regularization), float(alpha), random_state=0)
    model.fit(ratings, show_progress=False)
user_ids, item_ids = map(np.arange, ratings.shape)
model.recommend(user_ids, ratings, K)
print(time.perf_counter() - start_time)
np.savez(output_path, source_ids=user_ids, source=model.user_factors, target_ids=item_ids, target=model.item_factors)
