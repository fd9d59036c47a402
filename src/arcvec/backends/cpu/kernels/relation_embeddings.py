"""The gradient and the Adagrad step of the node and relation embeddings, which `training/relational.py` describes."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from arcvec.backends.constants import LANES, MASKED_LOG_WEIGHT
from arcvec.backends.cpu.kernels import simd
from arcvec.backends.cpu.kernels.blas import NO_TRANSPOSE, TRANSPOSE, multiply_matrices
from arcvec.backends.cpu.kernels.jit import jit_helper, jit_kernel
from arcvec.utils.memory import allocate_aligned

SINGLE_VECTOR_WIDTH = (0,)
SOURCE, RELATION, TARGET, INVERSE = range(4)  # The four embedding rows of a triple.
# For each softmax: the row that it predicts, the two factors of its query, and -1 if the second is conjugated.
SOFTMAX_ROLES = np.array([[SOURCE, TARGET, INVERSE, -1], [RELATION, TARGET, SOURCE, -1], [TARGET, SOURCE, RELATION, 1]])
REAL_LANES = np.tile(np.array([1, 0], np.float32), LANES // 2)  # 1 in the lanes that hold real parts.
MIN_LOG_ODDS, EPSILON = -30, np.float32(1e-12)  # The bound on the odds avoids subnormal numbers.


class TripleBlock(NamedTuple):
    """The triples that share one set of negative samples for each of the three softmaxes."""

    # int32: the SOURCE row of each of the n triples, then the RELATION, TARGET and INVERSE rows, then the samples.
    rows: np.ndarray
    sample_offsets: np.ndarray  # The samples of softmax i, a multiple of LANES, are `rows[offsets[i]:offsets[i + 1]]`.
    log_weights: np.ndarray  # For each of `rows` that is a sample: the log of the number of rows that it represents.
    loss_weights: np.ndarray  # Shape (3, n): the weight of each triple in each softmax.


class BlockWorkspace(NamedTuple):
    """Per-thread buffers for one block."""

    vectors: np.ndarray  # A copy of the embedding of each of the block's rows.
    queries: np.ndarray
    query_gradients: np.ndarray
    odds: tuple[np.ndarray, np.ndarray, np.ndarray]  # For each softmax, by triple and sample.

    @classmethod
    def allocate(cls, n_triples: int, sample_counts: list[int], width: int) -> "BlockWorkspace":
        first, second, third = (allocate_aligned(n_triples, count) for count in sample_counts)
        vectors = allocate_aligned(4 * n_triples + sum(sample_counts), width)
        return cls(
            vectors, allocate_aligned(n_triples, width), allocate_aligned(n_triples, width), (first, second, third)
        )


@intrinsic
def _swap_parts(typing_context: Any, vector: Any) -> Any:
    """Exchange the real and the imaginary part of each complex number."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        mask = ir.Constant(ir.VectorType(simd.INT32, LANES), [lane ^ 1 for lane in range(LANES)])
        return builder.shuffle_vector(values[0], values[0], mask)

    return vector(vector), emit_ir


@jit_helper
def _multiply(left: simd.SimdVector, right: simd.SimdVector, sign: float) -> simd.SimdVector:
    """Return the complex products left · right if `sign` is 1, and left · conj(right) if it is -1."""
    is_real = simd.load(REAL_LANES, 0)
    real, imaginary = right * is_real, right * (1 - is_real)
    return left * (real + _swap_parts(real)) + _swap_parts(left) * (imaginary - _swap_parts(imaginary)) * sign


@jit_helper
def _conjugate_if(vector: simd.SimdVector, sign: float) -> simd.SimdVector:
    """Return the complex conjugates if `sign` is -1, and `vector` if it is 1."""
    is_real = simd.load(REAL_LANES, 0)
    return vector * (is_real + (1 - is_real) * sign)


@jit_helper
def _add(matrix: np.ndarray, index: int, vector: simd.SimdVector) -> None:
    simd.store(matrix, index, simd.load(matrix, index) + vector)


@jit_helper
def _add_softmax_gradient(block: TripleBlock, softmax: int, workspace: BlockWorkspace, gradients: np.ndarray) -> float:
    """Add the gradient of one sampled softmax to `gradients`, and return its loss."""
    n, vectors, width = block.loss_weights.shape[1], workspace.vectors, gradients.shape[1]
    queries, query_gradients, odds = workspace.queries[:n], workspace.query_gradients[:n], workspace.odds[softmax][:n]
    answer, left, right = SOFTMAX_ROLES[softmax, 0] * n, SOFTMAX_ROLES[softmax, 1] * n, SOFTMAX_ROLES[softmax, 2] * n
    sign, start, end = SOFTMAX_ROLES[softmax, 3], block.sample_offsets[softmax], block.sample_offsets[softmax + 1]
    for index in range(0, n * width, LANES):
        product = _multiply(simd.load(vectors, left * width + index), simd.load(vectors, right * width + index), sign)
        simd.store(queries, index, product)
    multiply_matrices(queries, NO_TRANSPOSE, vectors[start:end], TRANSPOSE, odds, 0.0)

    loss, samples, n_samples = 0.0, block.rows[start:end], end - start
    for triple in range(n):
        products, row = simd.zeros(SINGLE_VECTOR_WIDTH), odds[triple]
        for index in range(triple * width, (triple + 1) * width, LANES):
            products = products + simd.load(queries, index) * simd.load(vectors, answer * width + index)
        answer_score, answer_row = simd.reduce_sum(products), block.rows[answer + triple]
        for sample in range(n_samples):
            row[sample] = MASKED_LOG_WEIGHT if samples[sample] == answer_row else row[sample]
        highest = simd.zeros(SINGLE_VECTOR_WIDTH) + answer_score
        for sample in range(0, n_samples, LANES):
            _add(row, sample, simd.load(block.log_weights, start + sample))
            highest = simd.maximum(highest, simd.load(row, sample))
        shift, sums = simd.reduce_max(highest), simd.zeros(SINGLE_VECTOR_WIDTH)
        for sample in range(0, n_samples, LANES):
            simd.store(row, sample, simd.exp(simd.maximum(simd.load(row, sample) - shift, MIN_LOG_ODDS)))
            sums = sums + simd.load(row, sample)
        sample_sum, weight = simd.reduce_sum(sums), block.loss_weights[softmax, triple]
        total = sample_sum + np.exp(answer_score - shift)
        loss += weight * (np.log(total) + shift - answer_score)
        for sample in range(0, n_samples, LANES):
            simd.store(row, sample, simd.load(row, sample) * (weight / total))
        answer_gradient = -weight * sample_sum / total
        for index in range(triple * width, (triple + 1) * width, LANES):
            _add(gradients, answer * width + index, simd.load(queries, index) * answer_gradient)
            simd.store(query_gradients, index, simd.load(vectors, answer * width + index) * answer_gradient)

    multiply_matrices(odds, NO_TRANSPOSE, vectors[start:end], NO_TRANSPOSE, query_gradients, 1.0)
    multiply_matrices(odds, TRANSPOSE, queries, NO_TRANSPOSE, gradients[start:end], 0.0)
    for index in range(0, n * width, LANES):
        gradient, left_index, right_index = (
            simd.load(query_gradients, index),
            left * width + index,
            right * width + index,
        )
        _add(gradients, left_index, _multiply(gradient, simd.load(vectors, right_index), -sign))
        _add(gradients, right_index, _conjugate_if(_multiply(gradient, simd.load(vectors, left_index), -1), sign))
    return loss


@jit_kernel
def compute_block_gradient(
    embeddings: np.ndarray, block: TripleBlock, regularization: float, workspace: BlockWorkspace, gradients: np.ndarray
) -> float:
    """Write a gradient for each of `block.rows` to `gradients`, and return the loss without its regularization.

    That term is `regularization` times the sum of the cubed moduli of each triple's four rows.
    """
    width = embeddings.shape[1]
    for index in range(len(block.rows)):
        row, next_row = np.int64(block.rows[index]), np.int64(block.rows[min(index + 4, len(block.rows) - 1)])
        for column in range(0, width, LANES):
            simd.prefetch(embeddings, next_row * width + column)
            vector = simd.load(embeddings, row * width + column)
            simd.store(workspace.vectors, index * width + column, vector)
            moduli = simd.sqrt(vector * vector + _swap_parts(vector * vector))
            simd.store(gradients, index * width + column, vector * moduli * (3 * regularization))
    loss = 0.0
    for softmax in range(len(SOFTMAX_ROLES)):
        loss += _add_softmax_gradient(block, softmax, workspace, gradients)
    return loss


@jit_kernel
def apply_row_adagrad(
    embeddings: np.ndarray, square_sums: np.ndarray, keys: np.ndarray, gradients: np.ndarray, learning_rate: float
) -> None:
    """Take one step for each distinct row, on the sum of its gradients. `square_sums` has one accumulator per row.

    `keys` are sorted, and each is an embedding row << 32 | its index in `gradients`, which is overwritten. A row whose
    accumulator is infinite does not move.
    """
    width, first = embeddings.shape[1], 0
    for position in range(len(keys)):
        row, index, total_index = keys[position] >> 32, keys[position] & 0xFFFFFFFF, keys[first] & 0xFFFFFFFF
        next_key = keys[min(position + 3, len(keys) - 1)]
        for column in range(0, width, LANES):
            simd.prefetch(gradients, (next_key & 0xFFFFFFFF) * width + column)
            simd.prefetch(embeddings, (next_key >> 32) * width + column)
            if position > first:
                _add(gradients, total_index * width + column, simd.load(gradients, index * width + column))
        if position + 1 < len(keys) and keys[position + 1] >> 32 == row:
            continue
        first, squares = position + 1, simd.zeros(SINGLE_VECTOR_WIDTH)
        for column in range(total_index * width, (total_index + 1) * width, LANES):
            squares = squares + simd.load(gradients, column) * simd.load(gradients, column)
        square_sums[row] += simd.reduce_sum(squares) / width
        step_size = -learning_rate / np.sqrt(square_sums[row] + EPSILON)
        for column in range(0, width, LANES):
            _add(embeddings, row * width + column, simd.load(gradients, total_index * width + column) * step_size)
