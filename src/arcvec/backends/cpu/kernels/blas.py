"""BLAS matrix multiplication for use inside kernels.

Numba's `np.dot` is unsuitable because it cannot accumulate into its output and it requires allocation.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from arcvec.backends.cpu.kernels.jit import jit_helper

binding.add_symbol("arcvec_sgemm", get_cython_function_address("scipy.linalg.cython_blas", "sgemm"))
NO_TRANSPOSE, TRANSPOSE = ord("N"), ord("T")


@intrinsic
def _sgemm(typing_context: Any, *arguments: Any) -> Any:
    """Call BLAS `sgemm`, passing every argument by address as Fortran requires."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> None:
        addresses = []
        for value_type, value in zip(arguments, cgutils.unpack_tuple(builder, values[0]), strict=True):
            if isinstance(value_type, types.Array):
                address = context.make_array(value_type)(context, builder, value).data
            else:
                scalar_type = types.float32 if isinstance(value_type, types.Float) else types.int32
                address = cgutils.alloca_once_value(builder, context.cast(builder, value, value_type, scalar_type))
            addresses.append(builder.bitcast(address, cgutils.voidptr_t))
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(addresses))
        builder.call(cgutils.get_or_insert_function(builder.module, function_type, "arcvec_sgemm"), addresses)

    return types.void(types.StarArgTuple.from_types(arguments)), emit_ir


@jit_helper
def multiply_matrices(
    left: np.ndarray, left_transpose: int, right: np.ndarray, right_transpose: int, out: np.ndarray, beta: float
) -> None:
    """Compute out = beta · out + left · right on C-contiguous float32 matrices.

    `left_transpose` and `right_transpose` are each NO_TRANSPOSE or TRANSPOSE.
    """
    inner_size = left.shape[1] if left_transpose == NO_TRANSPOSE else left.shape[0]
    # Fortran is column-major and reads each array as its transpose, so compute outᵀ = rightᵀ · leftᵀ.
    _sgemm(
        right_transpose, left_transpose, out.shape[1], out.shape[0], inner_size,
        1.0, right, right.shape[1], left, left.shape[1], beta, out, out.shape[1],
    )  # fmt: skip
