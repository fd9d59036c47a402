"""The `Backend` that `open_backend` returns for a Ray cluster, and its `SeriesOperator`."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from arcvec.backends.constants import LANES
from arcvec.backends.cpu.backend import CpuBackend
from arcvec.backends.cpu.operator import CpuOperator
from arcvec.backends.interface import Item, ListBuilder, Result, SeriesOperator, TrainerState
from arcvec.backends.ray.disk import permute_rows_on_disk
from arcvec.backends.ray.pool import WorkerPool, get_machine_resources
from arcvec.backends.ray.trainer import RayTrainerState
from arcvec.backends.recovery import iter_attempts
from arcvec.backends.series import Series
from arcvec.utils.memory import check_memory
from arcvec.utils.threads import ThreadPool, get_available_cores

MAX_COLUMN_CHUNKS = 4  # The maximum width of an operator's block, in chunks of `LANES` columns.


class RayBackend(CpuBackend):
    """Runs training, series products and `map_distributed` on Ray workers, and all other operations on the driver."""

    supports_quantization = False

    def __init__(self, thread_count: int | None, is_local: bool) -> None:
        super().__init__(thread_count or get_available_cores())
        self._is_local = is_local
        self.worker_pool = WorkerPool(thread_count, worker_per_core=is_local)
        self._exit_stack.callback(self.worker_pool.stop)
        self.worker_pool.start()

    def map_distributed(self, task: Callable[[Item], Result], items: list[Item], stage: str) -> Iterator[Result]:
        return self.worker_pool.map_distributed(task, items, stage)

    def check_memory(
        self, host_bytes: float, trainer_bytes: float, operation: str, advice: str, bytes_per_thread: float = 0
    ) -> None:
        super().check_memory(host_bytes, 0, operation, advice, bytes_per_thread)
        if self._is_local:
            check_memory(host_bytes + trainer_bytes, operation, advice)
            return
        # Every machine stores an equal fraction of the state, regardless of its memory.
        machine_bytes = [machine.get("memory", 0) for machine in get_machine_resources()]
        check_memory(
            trainer_bytes / len(machine_bytes),
            operation,
            advice,
            min(machine_bytes),
            "memory on the cluster's smallest machine",
        )

    def create_trainer(
        self, list_builder: ListBuilder, width: int, shared: bool = False, quantized: bool = False
    ) -> TrainerState:
        return RayTrainerState(self.worker_pool, list_builder, width, shared)

    def create_operator(self, series: Series) -> SeriesOperator:
        self.limit_blas_threads()
        return RayOperator(self.worker_pool, series, self.pool)

    def permute_rows(self, matrices: Sequence[np.ndarray], order: np.ndarray) -> None:
        for matrix in matrices:
            permute_rows_on_disk(matrix, order)


class RayOperator(CpuOperator):
    """Splits a block by column. Each worker applies the whole series to its columns, so workers exchange no data."""

    def __init__(self, worker_pool: WorkerPool, series: Series, pool: ThreadPool) -> None:
        self._worker_pool, self._series, self._pool = worker_pool, series, pool
        self._is_broadcast = False
        self.block_width = LANES * min(MAX_COLUMN_CHUNKS, worker_pool.worker_count)

    def multiply(self, block: np.ndarray, transposed: bool = False) -> np.ndarray:
        for attempt in iter_attempts():
            with attempt:
                product = self._multiply_once(block, transposed)
                break
            self._is_broadcast = False  # The replacement workers do not have the series.
        return product

    def _multiply_once(self, block: np.ndarray, transposed: bool) -> np.ndarray:
        if not self._is_broadcast:
            self._worker_pool.broadcast("set_operator", self._series)
            self._is_broadcast = True
        workers = self._worker_pool.get_workers()[: block.shape[1]]
        column_chunks = np.array_split(block, len(workers), axis=1)
        calls = [
            worker.call.remote("multiply", chunk, transposed)
            for worker, chunk in zip(workers, column_chunks, strict=True)
        ]
        return np.hstack(self._worker_pool.get_results(calls))
