"""The `Backend` that `open_backend` returns for device="cuda"."""

from collections.abc import Iterator

import numpy as np

from arcvec.backends.cpu.backend import CpuBackend
from arcvec.backends.cuda.device import check_compiler, check_gpu, check_gpu_memory
from arcvec.backends.cuda.operator import CudaOperator
from arcvec.backends.cuda.search import FLOATS_PER_CHUNK, CudaSearcher
from arcvec.backends.cuda.trainer import CudaTrainerState
from arcvec.backends.interface import ListBuilder, SeriesOperator, TrainerState
from arcvec.backends.search_index import SearchIndex, remap_columns_to_indices
from arcvec.backends.series import Series
from arcvec.graph.csr import Csr
from arcvec.utils.chunking import split_range
from arcvec.utils.progress import report_progress

MEMORY_OVERHEAD = 1.2  # The factor on memory estimates that allows for PyTorch's sort buffers and cached blocks.
BYTES_PER_SCORE = 8  # The estimated GPU memory per score in a search chunk.


class CudaBackend(CpuBackend):
    """Runs training, series products and search on one GPU. The ranked lists are still built on the CPU."""

    supports_quantization = False

    def __init__(self, thread_count: int) -> None:
        check_gpu()
        check_compiler()
        super().__init__(thread_count)

    def check_memory(
        self, host_bytes: float, trainer_bytes: float, operation: str, advice: str, bytes_per_thread: float = 0
    ) -> None:
        super().check_memory(host_bytes, trainer_bytes, operation, advice, bytes_per_thread)
        check_gpu_memory(MEMORY_OVERHEAD * (host_bytes + trainer_bytes), operation)

    def create_trainer(
        self, list_builder: ListBuilder, width: int, shared: bool = False, quantized: bool = False
    ) -> TrainerState:
        return CudaTrainerState(self.build_lists(list_builder), width, shared)

    def create_warm_start_trainer(
        self, list_builder: ListBuilder, source: np.ndarray, target: np.ndarray, quantized: bool
    ) -> TrainerState:
        trainer = self.create_trainer(list_builder, source.shape[1], source is target)
        trainer.write("source", 0, source)
        trainer.write("target", 0, target)
        return trainer

    def create_operator(self, series: Series) -> SeriesOperator:
        self.limit_blas_threads()
        return CudaOperator(series)

    def search_top_k(
        self,
        queries: np.ndarray,
        rows: np.ndarray,
        search_index: SearchIndex,
        excluded: Csr,
        k: int,
        max_dates: np.ndarray,
    ) -> Iterator[Csr]:
        vectors = (
            search_index.vectors
            if len(search_index) == len(search_index.vectors)
            else search_index.vectors[search_index.rows]
        )
        check_gpu_memory(
            vectors.nbytes + BYTES_PER_SCORE * min(FLOATS_PER_CHUNK, len(rows) * len(search_index)), "the search"
        )
        searcher = CudaSearcher(vectors, search_index.get_row_dates(), k)
        for chunk in split_range(len(rows), searcher.queries_per_chunk):
            excluded_indices = remap_columns_to_indices(
                excluded.take(np.arange(chunk.start, chunk.stop)), search_index.rows
            )
            top_k = searcher.search_top_k(queries[rows[chunk]], max_dates[chunk], excluded_indices)
            yield top_k._replace(columns=search_index.rows[top_k.columns])
            report_progress("Searching", chunk.stop, len(rows))
