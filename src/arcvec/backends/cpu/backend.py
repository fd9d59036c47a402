"""The CPU implementation of `Backend`, which training and search call and which the CUDA and Ray backends extend.

Kernels are imported on first use because Numba is slow to import.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

import numpy as np

from arcvec.backends.interface import Item, ListBuilder, Result, SeriesOperator, TrainerState
from arcvec.backends.search_index import SearchIndex
from arcvec.backends.series import Series
from arcvec.errors import format_option
from arcvec.graph.csr import Csr, RankedLists
from arcvec.utils.chunking import ROWS_PER_TASK
from arcvec.utils.memory import check_memory_for_threads, release_freed_memory
from arcvec.utils.progress import report_progress
from arcvec.utils.threads import ThreadPool, limit_blas_threads

if TYPE_CHECKING:
    from arcvec.backends.cpu.trainer import CpuTrainerState


class CpuBackend:
    """Runs kernels on a local thread pool. `Backend` documents the methods that all backends have."""

    supports_quantization = True

    def __init__(self, thread_count: int) -> None:
        self.thread_count = thread_count
        self.pool = ThreadPool(thread_count)
        self._exit_stack = ExitStack()
        self._exit_stack.callback(self.pool.close)

    def limit_blas_threads(self) -> None:
        """Limit BLAS to one thread until `close`.

        Call this after importing kernels, because the limit applies only to BLAS libraries that are already loaded.
        """
        self._exit_stack.enter_context(limit_blas_threads())

    def map_local(self, task: Callable[[Item], Result], items: list[Item], stage: str) -> Iterator[Result]:
        report_progress(stage, 0, len(items))
        for completed_count, result in enumerate(self.pool.map_ordered(task, items), 1):
            report_progress(stage, completed_count, len(items))
            yield result

    def map_distributed(self, task: Callable[[Item], Result], items: list[Item], stage: str) -> Iterator[Result]:
        self.limit_blas_threads()
        return self.map_local(task, items, stage)

    def check_memory(
        self, host_bytes: float, trainer_bytes: float, operation: str, advice: str, bytes_per_thread: float = 0
    ) -> None:
        required_bytes = host_bytes + trainer_bytes + self.thread_count * bytes_per_thread
        if self.thread_count > 1:
            advice += f"; each of the {self.thread_count} threads takes memory, so lower {format_option('n_jobs')}"
        check_memory_for_threads(required_bytes, self.thread_count, operation, advice)

    def build_lists(self, list_builder: ListBuilder, rows: slice | None = None, quantized: bool = False) -> RankedLists:
        """Build the ranked lists of `rows` (default: all nodes) in parallel, with bfloat16 weights if `quantized`."""
        from arcvec.backends.cpu.trainer import concatenate_lists

        requested_rows = np.arange(list_builder.n_nodes, dtype=np.int32)[rows or slice(None)]
        source_indices = np.flatnonzero(np.isin(requested_rows, list_builder.sources, kind="table"))
        # Only rows that have a list count toward ROWS_PER_TASK, because the other rows have negligible cost.
        chunks = np.split(requested_rows, source_indices[ROWS_PER_TASK::ROWS_PER_TASK])
        return concatenate_lists(
            self.map_distributed(list_builder, chunks, "Ranking neighbours"), list_builder.max_entries, quantized
        )

    def create_trainer(
        self, list_builder: ListBuilder, width: int, shared: bool = False, quantized: bool = False
    ) -> TrainerState:
        trainer = self._create_cpu_trainer(list_builder, width, shared, quantized)
        if quantized:
            trainer.use_quantized_views()
        return trainer

    def create_in_place_trainer(
        self, list_builder: ListBuilder, source: np.ndarray, target: np.ndarray
    ) -> TrainerState:
        trainer = self._create_cpu_trainer(list_builder, source.shape[1], source is target, quantized=False)
        trainer.set_embeddings(source, target)
        return trainer

    def create_warm_start_trainer(
        self, list_builder: ListBuilder, source: np.ndarray, target: np.ndarray, quantized: bool
    ) -> TrainerState:
        from arcvec.backends.cpu.quantization import quantize_in_place

        if not (quantized and self.supports_quantization):
            return self.create_in_place_trainer(list_builder, source, target)
        # Quantize first, to free memory for the lists.
        self.pool.run(quantize_in_place, [source] if source is target else [source, target])
        trainer = self._create_cpu_trainer(list_builder, source.shape[1], source is target, quantized)
        trainer.set_embeddings(source, target)
        trainer.use_quantized_views()
        return trainer

    def _create_cpu_trainer(
        self, list_builder: ListBuilder, width: int, shared: bool, quantized: bool
    ) -> "CpuTrainerState":
        from arcvec.backends.cpu.trainer import CpuTrainerState

        lists = self.build_lists(list_builder, quantized=quantized)
        release_freed_memory()
        return CpuTrainerState(lists, list_builder.n_nodes, width, self.pool, shared)

    def create_operator(self, series: Series) -> SeriesOperator:
        from arcvec.backends.cpu.operator import CpuOperator

        self.limit_blas_threads()
        return CpuOperator(series, self.pool)

    def search_top_k(
        self,
        queries: np.ndarray,
        rows: np.ndarray,
        search_index: SearchIndex,
        excluded: Csr,
        k: int,
        max_dates: np.ndarray,
    ) -> Iterator[Csr]:
        from arcvec.backends.cpu.kernels.exact_search import create_search_tasks

        return self.map_distributed(
            *create_search_tasks(queries, rows, search_index, excluded, k, max_dates), "Searching"
        )

    def compute_community_order(self, outgoing: Csr, incoming: Csr) -> np.ndarray:
        from arcvec.backends.cpu.kernels.locality import compute_community_order

        return compute_community_order(outgoing, incoming, self.pool)

    def permute_rows(self, matrices: Sequence[np.ndarray], order: np.ndarray) -> None:
        from arcvec.backends.cpu.kernels.locality import permute_rows_in_place

        self.pool.run(lambda matrix: permute_rows_in_place(matrix, order), matrices)

    def close(self) -> None:
        self._exit_stack.close()
