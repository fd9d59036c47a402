"""Run PyKEEN for relations.py, in its own environment. Arguments: INPUT.npz OUT.npz SECONDS.

Trains ComplEx on `triples` (source, relation, target) for SECONDS, and prints the time and the completed epochs.
OUT.npz gets the best `depths[i]` results of each of `queries` (node, relation, whether sources are ranked).
"""

import itertools
import sys
import time
from contextlib import suppress

import numpy as np
import torch
from pykeen.losses import CrossEntropyLoss
from pykeen.models import ComplEx
from pykeen.training import LCWATrainingLoop, TrainingCallback
from pykeen.triples import CoreTriplesFactory

# 128 complex numbers per node are as many floats as arcvec's source and target vectors have together.
DIMENSION, BATCH_SIZE, LEARNING_RATE, LABEL_SMOOTHING = 128, 256, 0.1, 0.1
MAX_EPOCHS = 500


class TrainingTimeoutError(Exception):
    """The time limit has passed."""


class TimeLimit(TrainingCallback):
    """Ends the training at `deadline`, also within an epoch."""

    def __init__(self, deadline):
        super().__init__()
        self.deadline, self.epoch_count = deadline, 0

    def pre_batch(self, **_):
        if time.perf_counter() > self.deadline:
            raise TrainingTimeoutError

    def post_epoch(self, epoch, epoch_loss, **_):
        self.epoch_count = epoch


def rank_queries(model, queries, depths):
    """Yield the top results of each query. Queries of one direction must be adjacent."""
    for is_in, group in itertools.groupby(range(len(queries)), lambda index: queries[index, 2]):
        for indices in torch.tensor(list(group)).split(BATCH_SIZE):
            batch = torch.as_tensor(queries)[indices, :2]
            scores = model.predict_h(batch.flip(1)) if is_in else model.predict_t(batch)
            for index, row in zip(indices.tolist(), scores, strict=True):
                yield row.topk(int(depths[index])).indices.int().numpy()


input_path, output_path, seconds = sys.argv[1:]
arrays, start_time = np.load(input_path), time.perf_counter()
factory = CoreTriplesFactory(torch.as_tensor(arrays["triples"]), *arrays["shape"].tolist(), create_inverse_triples=True)
model = ComplEx(
    triples_factory=factory,
    embedding_dim=DIMENSION,
    entity_initializer="xavier_uniform",
    relation_initializer="xavier_uniform",
    loss=CrossEntropyLoss(),
    random_seed=0,
)
loop = LCWATrainingLoop(
    model=model,
    triples_factory=factory,
    optimizer=torch.optim.Adagrad(model.get_grad_params(), LEARNING_RATE),
    automatic_memory_optimization=False,
)
time_limit = TimeLimit(start_time + float(seconds))
with suppress(TrainingTimeoutError):
    loop.train(factory, MAX_EPOCHS, BATCH_SIZE, label_smoothing=LABEL_SMOOTHING, use_tqdm=False, callbacks=time_limit)
print(time.perf_counter() - start_time, time_limit.epoch_count)
with torch.inference_mode():
    np.savez(output_path, results=np.concatenate(list(rank_queries(model, arrays["queries"], arrays["depths"]))))
