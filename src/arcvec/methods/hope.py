"""The HOPE method (Ou, Cui, Pei, Zhang and Zhu, KDD 2016): embeddings from the truncated SVD of a proximity matrix."""

from dataclasses import replace

from msgspec import structs

from arcvec.backends.constants import LANES
from arcvec.backends.interface import Backend, SeriesOperator
from arcvec.errors import SettingError, format_option
from arcvec.graph.delta import GraphDelta
from arcvec.graph.graph import Graph
from arcvec.methods.base import EmbeddingMethod
from arcvec.methods.permutation import NodePermutation
from arcvec.model.model import Model, Spectrum
from arcvec.model.settings import HopeSettings
from arcvec.proximity.ap import AP
from arcvec.proximity.base import ProximityContext
from arcvec.ranking.pathmix import PathMix
from arcvec.training.checkpoints import Checkpointer
from arcvec.training.least_squares import estimate_spectrum, refit_rows
from arcvec.training.submatrix import SubmatrixOperator
from arcvec.training.svd import compute_basis_capacity, compute_truncated_svd

BYTES_PER_EDGE = 24  # Peak memory while the step matrix and its transpose are built.
WORKSPACE_BLOCKS = 8  # Temporary (n_nodes, LANES) float32 blocks in the memory estimate.


class HopeMethod(EmbeddingMethod[HopeSettings]):
    """Factorizes a linear proximity. For a two-sided graph, only the sources × targets submatrix is factorized."""

    settings_type = HopeSettings
    default_proximity = "katz"
    retrains_from_scratch = True

    def check_proximity(self) -> None:
        if isinstance(self.proximity, AP | PathMix):
            name = self.proximity.name
            raise SettingError(f"HOPE needs a linear proximity, which {name} is not: use katz, rwr, cn, aa or crw")

    def check_memory(self, graph: Graph, backend: Backend) -> None:
        n_nodes, dim = graph.n_nodes, self.settings.n_components
        min_side_size = min(graph.domain.n_sources, graph.domain.n_targets)
        matrix_copies = 2 if graph.is_two_sided else 3
        basis_floats = min_side_size * compute_basis_capacity(min_side_size, dim, LANES)
        n_floats = basis_floats + n_nodes * (matrix_copies * dim + WORKSPACE_BLOCKS * LANES)
        backend.check_memory(
            4 * n_floats, BYTES_PER_EDGE * graph.n_edges, "the SVD", f"lower {format_option('n_components')}"
        )

    def fit(self, graph: Graph, backend: Backend, checkpoints: Checkpointer) -> Model:
        permutation, settings = NodePermutation(graph, self.proximity, backend), self.settings
        permuted = permutation.permute_graph()
        method = self.fit_proximity(permuted, backend)
        operator = method._create_operator(permuted, backend)
        submatrix = SubmatrixOperator(operator, permuted.domain) if permuted.is_two_sided else None
        del permuted  # Frees memory, since the operator has its own copy.
        shape = (graph.n_nodes, graph.n_nodes) if submatrix is None else submatrix.shape
        factors = compute_truncated_svd(
            submatrix or operator, shape, settings.n_components, settings.tolerance, settings.random_state, checkpoints
        )
        source, target = factors.source, factors.target
        if submatrix is not None:
            source = target = submatrix.merge_factors(source, target)
        spectrum = Spectrum(tuple(factors.singular_values.tolist()), factors.relative_error, factors.error_is_estimated)
        return permutation.unpermute_model(
            Model(graph, source, target, method.build_metadata(graph, spectrum=spectrum))
        )

    def train_incremental(self, model: Model, delta: GraphDelta, backend: Backend) -> Model:
        """Refit the rows that `delta` touches by least squares, and estimate the new spectrum."""
        operator, source, target = self._create_operator(model.graph, backend), model.source, model.target
        touched_sources, touched_targets = (counts > 0 for counts in delta.count_changes())
        if not model.graph.is_two_sided:
            refit_rows(operator, source, target, touched_sources, touched_targets)
            singular_values, relative_error = estimate_spectrum(operator, source, target)
        else:
            submatrix, is_touched = SubmatrixOperator(operator, model.graph.domain), touched_sources | touched_targets
            left, right = source[submatrix.rows], source[submatrix.columns]
            refit_rows(submatrix, left, right, is_touched[submatrix.rows], is_touched[submatrix.columns])
            singular_values, relative_error = estimate_spectrum(submatrix, left, right)
            source[submatrix.rows], source[submatrix.columns] = left, right
        return _with_spectrum(model, Spectrum(tuple(singular_values.tolist()), relative_error, error_is_estimated=True))

    def train_all(self, model: Model, delta: GraphDelta, changed_fraction: float, backend: Backend) -> Model:
        """Compute a new SVD, because least squares converges slowly to a direction that has newly become dominant."""
        refitted = self.fit(model.graph, backend, Checkpointer())
        return _with_spectrum(
            replace(model, source=refitted.source, target=refitted.target), refitted.metadata.spectrum
        )

    def _create_operator(self, graph: Graph, backend: Backend) -> SeriesOperator:
        return backend.create_operator(self.proximity.build_training_series(graph, ProximityContext(backend)))


def _with_spectrum(model: Model, spectrum: Spectrum | None) -> Model:
    return replace(model, metadata=structs.replace(model.metadata, spectrum=spectrum))
