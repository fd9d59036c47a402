"""The protocols that every backend implements, and through which training and inference use a device.

A backend does only arithmetic. Schedules, stopping criteria and files are the caller's responsibility.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from arcvec.backends.constants import N_MOMENTS, SampledBatch
from arcvec.backends.search_index import SearchIndex
from arcvec.backends.series import Series
from arcvec.graph.csr import Csr, RankedLists

Item = TypeVar("Item")
Result = TypeVar("Result")


class RmsPropParameters(NamedTuple):
    """The RMSprop parameters for one embedding matrix at one step."""

    learning_rate: float
    decay: float
    l2: float  # The L2 regularization strength, per row and epoch.
    elapsed_epochs: float  # Measured at the end of this step.


class TrainingBatch(NamedTuple):
    """The input of one listwise training step."""

    sampled: SampledBatch
    rmsprop_parameters: np.ndarray  # float32, shape (2, 4): the `RmsPropParameters` of sources, then of targets.


class ListBuilder(Protocol):
    """A callable that builds the ranked lists of the specified rows, on any thread or machine."""

    sources: np.ndarray  # The rows that have lists.

    @property
    def n_nodes(self) -> int: ...

    @property
    def max_entries(self) -> int:
        """An upper bound on the total number of entries in all lists."""

    def __call__(self, rows: np.ndarray) -> RankedLists: ...


class TrainerState(Protocol):
    """The ranked lists, embeddings and optimizer state of a training run, stored on the backend's device.

    The state consists of these named arrays, each with one row per node:
    `source`, `target`: the embeddings, padded with zero columns;
    `source_moments`, `target_moments`: the RMSprop state (see `listwise_loss.apply_rmsprop`);
    `log_partitions`: each source's log partition at its last step, that is, log Z over its untied entries and the tail.

    With a shared matrix, `target` is `source` and `target_moments` is `source_moments`.
    """

    def get_target_weights(self) -> np.ndarray:
        """Return each node's total weight over all list entries, with shape (n_nodes,)."""

    def write(self, name: str, start: int, rows: np.ndarray) -> None:
        """Copy `rows` into the state array `name`, beginning at row `start`."""

    def read(self, name: str) -> np.ndarray:
        """Return the state array `name` in its stored dtype. It may be a view that the next step modifies."""

    def finish(self, names: Sequence[str]) -> list[np.ndarray]:
        """Return the state arrays `names` as float32. No other method may be called afterwards."""

    def step(self, batch: TrainingBatch) -> None: ...

    def pop_loss(self) -> float:
        """Return the loss summed over the steps since the previous call, and reset it."""


def get_state_shapes(n_nodes: int, width: int) -> Mapping[str, tuple[int, int]]:
    """Return the shape of each `TrainerState` array by name."""
    column_counts = {
        "source": width,
        "target": width,
        "source_moments": N_MOMENTS,
        "target_moments": N_MOMENTS,
        "log_partitions": 1,
    }
    return {name: (n_nodes, n_columns) for name, n_columns in column_counts.items()}


def allocate_state(allocate_zeros: Callable[[int, int], Any], n_nodes: int, width: int, shared: bool) -> dict[str, Any]:
    """Return the `TrainerState` arrays by name, each created by `allocate_zeros(rows, columns)`."""
    aliases = {"target": "source", "target_moments": "source_moments"} if shared else {}
    state = {
        name: allocate_zeros(*shape) for name, shape in get_state_shapes(n_nodes, width).items() if name not in aliases
    }
    return state | {alias: state[name] for alias, name in aliases.items()}


class SeriesOperator(Protocol):
    """Multiplies the matrix S of a `Series` by tall dense blocks, which have the device's own array type."""

    block_width: int  # The number of columns that callers pass to `multiply` at a time.

    def upload(self, array: np.ndarray) -> Any: ...

    def download(self, array: Any) -> np.ndarray: ...

    def allocate(self, rows: int, columns: int) -> Any: ...

    def multiply(self, block: Any, transposed: bool = False) -> Any:
        """Return S · block, or Sᵀ · block if `transposed`."""

    def compute_inner_products(self, left: Any, right: Any) -> np.ndarray:
        """Return leftᵀ · right as a float64 array on the host."""

    def combine_columns(self, basis: Any, factors: np.ndarray, out: Any, add: bool = False) -> None:
        """Set out = basis · factors, or out += basis · factors if `add`. `out` may be a view of `basis`."""


class Backend(Protocol):
    """The operations that training and inference need from a device or cluster."""

    thread_count: int
    supports_quantization: bool  # Whether `create_trainer` honors `quantized`.

    def map_local(self, task: Callable[[Item], Result], items: list[Item], stage: str) -> Iterator[Result]:
        """Yield `task(item)` for each item in order, using this machine's cores. Report progress as `stage`."""

    def map_distributed(self, task: Callable[[Item], Result], items: list[Item], stage: str) -> Iterator[Result]:
        """Like `map_local`, but use the cluster's workers if there are any. `task` must be picklable."""

    def check_memory(
        self, host_bytes: float, trainer_bytes: float, operation: str, advice: str, bytes_per_thread: float = 0
    ) -> None:
        """Raise `ArcvecError`, naming `operation` and `advice`, if the required memory is not available.

        `host_bytes` are needed in this process, and `trainer_bytes` wherever the backend stores the `TrainerState`.
        """

    def create_trainer(
        self, list_builder: ListBuilder, width: int, shared: bool = False, quantized: bool = False
    ) -> TrainerState:
        """Build the ranked lists, and return a zero-initialized state whose embeddings have `width` columns.

        With `shared`, sources and targets are rows of one matrix, which halves the memory. A row that has a list
        must then be neither a list entry nor a sample, unless the sample has `MASKED_LOG_WEIGHT`.
        With `quantized`, a backend that supports it stores embeddings as int16 and list weights as bfloat16.
        """

    def create_in_place_trainer(
        self, list_builder: ListBuilder, source: np.ndarray, target: np.ndarray
    ) -> TrainerState:
        """Return a CPU trainer, whatever the device, for a few steps in place on the padded `source` and `target`."""

    def create_warm_start_trainer(
        self, list_builder: ListBuilder, source: np.ndarray, target: np.ndarray, quantized: bool
    ) -> TrainerState:
        """Return a trainer for a long run on the device, initialized from the padded `source` and `target`.

        It may modify them in place.
        """

    def create_operator(self, series: Series) -> SeriesOperator: ...

    def search_top_k(
        self,
        queries: np.ndarray,
        rows: np.ndarray,
        search_index: SearchIndex,
        excluded: Csr,
        k: int,
        max_dates: np.ndarray,
    ) -> Iterator[Csr]:
        """Find, for each of `queries[rows]`, the `k` rows of `search_index` with the highest dot product, best first.

        Row i of `excluded` holds the sorted rows that must not be returned for `rows[i]`, and the int32
        `max_dates[i]` is the latest date that its results may have. In an index without dates, every date is 0.
        The results are yielded in chunks of consecutive queries.
        """

    def compute_community_order(self, outgoing: Csr, incoming: Csr) -> np.ndarray:
        """Return the rows ordered so that nodes of the same community are adjacent."""

    def permute_rows(self, matrices: Sequence[np.ndarray], order: np.ndarray) -> None:
        """Move row i of each matrix to row `order[i]`, in place."""

    def close(self) -> None: ...
