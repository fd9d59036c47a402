"""Run pycleora or PecanPy for peers.py, in its own environment. Arguments: PEER EDGES OUT.npz.

Prints the seconds from reading the file to the finished embeddings, and saves them to OUT.npz.
"""

import sys
import time
from pathlib import Path

import numpy as np

peer, edges_path, output_path = sys.argv[1:]
if peer == "pycleora":
    from pycleora import SparseMatrix, embed

    start_time = time.perf_counter()
    graph = SparseMatrix.from_iterator(
        iter(Path(edges_path).read_text().replace("\t", " ").splitlines()), "complex::reflexive::node"
    )
    ids, vectors = graph.entity_ids, embed(graph, feature_dim=128)
else:
    from pecanpy.pecanpy import SparseOTF

    start_time = time.perf_counter()
    graph = SparseOTF(workers=2, random_state=0)
    graph.read_edg(edges_path, weighted=False, directed=False)
    ids, vectors = graph.nodes, graph.embed(dim=128)
print(time.perf_counter() - start_time)
np.savez(output_path, ids=np.array(ids), vectors=vectors)
