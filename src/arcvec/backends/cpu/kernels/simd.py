"""A float32 SIMD vector type and its intrinsics, which the Numba kernels use for their inner loops.

Numba vectorizes neither `exp` nor an accumulator that outlives its loop. This type passes both to LLVM, which
splits a vector of any width across the processor's registers. Vectors support `+ - * /` with vectors and scalars.

The body of an `@intrinsic` runs at compile time: it receives the Numba types of the arguments, and returns the
signature and a function that emits the LLVM IR. Kernels call it without `typing_context`. No access is bounds-checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from arcvec.backends.constants import EXP_FLOOR, INT16_MAX, LANES, QUANTIZATION_STEP
from arcvec.utils.memory import CACHE_LINE_BYTES

FLOAT32, INT32, INT16 = ir.FloatType(), ir.IntType(32), ir.IntType(16)
FASTMATH_FLAGS = ("contract", "nsz")
FLOAT_BYTES = 4
MANTISSA_BITS, EXPONENT_BIAS = 23, 127
SQRT_HALF_BITS = 0x3F3504F3  # The bits of √½ as a float32.
EXP_TERMS = 7  # Terms of the Taylor series in `exp`.
PREFETCH_READ, PREFETCH_L2, PREFETCH_DATA = INT32(0), INT32(2), INT32(1)  # Arguments of llvm.prefetch.

RowWidth = tuple[int, ...]  # See `encode_width`.
SimdVector = Any


def encode_width(n_columns: int) -> RowWidth:
    """Encode a row width, a multiple of LANES, as a tuple of length `n_columns // LANES`.

    A tuple's length is part of its Numba type, so a kernel that receives it has the width as a compile-time constant.
    """
    return (0,) * (n_columns // LANES)


class SimdVectorType(types.Type):
    """The Numba type of a vector of `lanes` float32 values."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"Vector{lanes}")


@register_model(SimdVectorType)
class _VectorModel(models.PrimitiveModel):
    """Represents `SimdVectorType` as an LLVM vector."""

    def __init__(self, manager: Any, vector_type: SimdVectorType) -> None:
        super().__init__(manager, vector_type, ir.VectorType(FLOAT32, vector_type.lanes))


def _splat_constant(value: float, lanes: int, element_type: Any = FLOAT32) -> Any:
    """Return an LLVM constant vector with `value` in every lane."""
    return ir.Constant(ir.VectorType(element_type, lanes), [value] * lanes)


def _broadcast_operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """Return `values` with each scalar broadcast to a vector of the return type."""
    lanes = signature.return_type.lanes
    operands = []
    for argument_type, value in zip(signature.args, values, strict=True):
        if isinstance(argument_type, types.Number):
            scalar = context.cast(builder, value, argument_type, types.float32)
            value = builder.insert_element(_splat_constant(0, lanes), scalar, INT32(0))
            value = builder.shuffle_vector(value, value, _splat_constant(0, lanes, INT32))
        operands.append(value)
    return operands


def _define_operator(function: Callable[[Any, Any], Any], instruction: str) -> None:
    """Implement the binary operator `function` for vectors with the LLVM `instruction`."""

    @type_callable(function)
    def create_typer(context: Any) -> Any:
        return lambda left, right: next(
            (operand for operand in (left, right) if isinstance(operand, SimdVectorType)), None
        )

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(
            *_broadcast_operands(context, builder, signature, values), flags=FASTMATH_FLAGS
        )

    for operand_types in (
        (SimdVectorType, SimdVectorType),
        (SimdVectorType, types.Number),
        (types.Number, SimdVectorType),
    ):
        lower_builtin(function, *operand_types)(emit_ir)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _emit_address(context: Any, builder: Any, signature: Any, values: Any, lanes: int, stride: int = 1) -> Any:
    """Emit a pointer to `lanes` elements at `index * stride`, for a call whose arguments start with (array, index)."""
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    index = context.cast(builder, values[1], signature.args[1], types.int64)
    element = builder.gep(data, [builder.mul(index, index.type(stride))])
    element_type = INT16 if _is_quantized(signature.args[0]) else FLOAT32
    return builder.bitcast(element, ir.VectorType(element_type, lanes).as_pointer())


def _is_quantized(array_type: Any) -> bool:
    return array_type.dtype == types.int16


def _emit_dequantize(builder: Any, quantized: Any) -> Any:
    lanes = quantized.type.count
    return builder.fmul(
        builder.sitofp(quantized, ir.VectorType(FLOAT32, lanes)),
        _splat_constant(QUANTIZATION_STEP, lanes),
        flags=FASTMATH_FLAGS,
    )


def _emit_quantize(builder: Any, vector: Any) -> Any:
    """Emit the conversion of `vector` to int16 in units of QUANTIZATION_STEP, clamped to ±INT16_MAX.

    Adding 1.5 · 2^23 · QUANTIZATION_STEP rounds to the nearest unit and leaves that integer in the low bits.
    """
    lanes, limit = vector.type.count, INT16_MAX * QUANTIZATION_STEP
    vector = _emit_max(builder, vector, _splat_constant(-limit, lanes))
    upper_bound = _splat_constant(limit, lanes)
    vector = builder.select(builder.fcmp_ordered("<", vector, upper_bound), vector, upper_bound)
    shifted = builder.fadd(vector, _splat_constant(1.5 * 2**MANTISSA_BITS * QUANTIZATION_STEP, lanes))
    return builder.trunc(builder.bitcast(shifted, ir.VectorType(INT32, lanes)), ir.VectorType(INT16, lanes))


@intrinsic
def load(typing_context: Any, array: Any, start: Any) -> Any:
    """Load LANES float32 values from the flat index `start` of a contiguous array."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, values, LANES), align=FLOAT_BYTES)

    return SimdVectorType(LANES)(array, start), emit_ir


@intrinsic
def store(typing_context: Any, array: Any, start: Any, vector: Any) -> Any:
    """Store LANES float32 values at the flat index `start` of a contiguous array."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _emit_address(context, builder, signature, values, LANES), align=FLOAT_BYTES)

    return types.void(array, start, vector), emit_ir


@intrinsic
def load_row(typing_context: Any, matrix: Any, row: Any, width: Any) -> Any:
    """Load one row of a contiguous matrix of float32, or of int16 in units of QUANTIZATION_STEP, as a vector."""
    lanes = LANES * len(width)

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = builder.load(_emit_address(context, builder, signature, values, lanes, lanes), align=FLOAT_BYTES)
        return _emit_dequantize(builder, vector) if _is_quantized(matrix) else vector

    return SimdVectorType(lanes)(matrix, row, width), emit_ir


@intrinsic
def store_row(typing_context: Any, matrix: Any, row: Any, vector: Any) -> Any:
    """Store `vector` as one row of a contiguous matrix, quantizing it if the matrix is int16."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _emit_address(context, builder, signature, values, vector.lanes, vector.lanes)
        builder.store(
            _emit_quantize(builder, values[2]) if _is_quantized(matrix) else values[2], address, align=FLOAT_BYTES
        )

    return types.void(matrix, row, vector), emit_ir


@intrinsic
def load_scalar(typing_context: Any, array: Any, index: Any) -> Any:
    """Load one float32 from a float32 array, or from a uint16 array made by `constants.to_bfloat16_bits`."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        scalar = builder.load(builder.gep(data, [context.cast(builder, values[1], index, types.int64)]))
        if array.dtype == types.float32:
            return scalar
        return builder.bitcast(builder.shl(builder.zext(scalar, INT32), INT32(INT16.width)), FLOAT32)

    return types.float32(array, index), emit_ir


def _emit_prefetch(builder: Any, start_address: Any, line_count: int) -> None:
    function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    for line in range(line_count):
        address = builder.gep(builder.bitcast(start_address, cgutils.voidptr_t), [INT32(CACHE_LINE_BYTES * line)])
        builder.call(function, [address, PREFETCH_READ, PREFETCH_L2, PREFETCH_DATA])


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Prefetch the cache line at the flat `index` of `array`. An out-of-bounds index is harmless."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _emit_prefetch(builder, _emit_address(context, builder, signature, values, LANES), 1)

    return types.void(array, index), emit_ir


@intrinsic
def prefetch_row(typing_context: Any, matrix: Any, row: Any, width: Any) -> Any:
    """Prefetch the cache lines of one row of `matrix`."""
    lanes = LANES * len(width)
    line_count = math.ceil(lanes * matrix.dtype.bitwidth / 8 / CACHE_LINE_BYTES)

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _emit_prefetch(builder, _emit_address(context, builder, signature, values, LANES, lanes), line_count)

    return types.void(matrix, row, width), emit_ir


@intrinsic
def zeros(typing_context: Any, width: Any) -> Any:
    return SimdVectorType(LANES * len(width))(width), lambda *_: _splat_constant(0, LANES * len(width))


def _emit_add(builder: Any, left: Any, right: Any) -> Any:
    return builder.fadd(left, right, flags=FASTMATH_FLAGS)


def _emit_max(builder: Any, left: Any, right: Any) -> Any:
    """Emit the lane-wise maximum. A NaN in `right` propagates to the result."""
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _emit_reduction(builder: Any, vector: Any, combine: Callable[[Any, Any, Any], Any]) -> Any:
    """Reduce the lanes of `vector` with `combine` in a fixed order, so that results are bitwise reproducible."""

    def extract_lanes(operand: Any, start: int, count: int) -> Any:
        lanes = ir.Constant(ir.VectorType(INT32, count), list(range(start, start + count)))
        return builder.shuffle_vector(operand, operand, lanes)

    reduced = extract_lanes(vector, 0, LANES)
    for start in range(LANES, vector.type.count, LANES):
        reduced = combine(builder, reduced, extract_lanes(vector, start, LANES))
    while (half := reduced.type.count // 2) > 0:
        reduced = combine(builder, extract_lanes(reduced, 0, half), extract_lanes(reduced, half, half))
    return builder.extract_element(reduced, INT32(0))


@intrinsic
def reduce_sum(typing_context: Any, vector: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_reduction(builder, values[0], _emit_add)

    return types.float32(vector), emit_ir


@intrinsic
def dot(typing_context: Any, left: Any, right: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_reduction(builder, builder.fmul(*values, flags=FASTMATH_FLAGS), _emit_add)

    return types.float32(left, right), emit_ir


@intrinsic
def reduce_max(typing_context: Any, vector: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_reduction(builder, values[0], _emit_max)

    return types.float32(vector), emit_ir


@intrinsic
def maximum(typing_context: Any, vector: Any, other: Any) -> Any:
    """Return the lane-wise maximum of `vector` and `other`, which is a vector or a scalar."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_max(builder, *_broadcast_operands(context, builder, signature, values))

    return vector(vector, other), emit_ir


@intrinsic
def get_first_lane(typing_context: Any, vector: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(values[0], INT32(0))

    return types.float32(vector), emit_ir


@intrinsic
def select_where_positive(typing_context: Any, condition: Any, vector: Any) -> Any:
    """Return the lanes of `vector` where `condition` is positive, and 0 in the other lanes."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zero = _splat_constant(0, vector.lanes)
        return builder.select(builder.fcmp_ordered(">", values[0], zero), values[1], zero)

    return vector(condition, vector), emit_ir


@intrinsic
def sqrt(typing_context: Any, vector: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        function_type = ir.FunctionType(values[0].type, [values[0].type])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, f"llvm.sqrt.v{LANES}f32"), values
        )

    return vector(vector), emit_ir


@intrinsic
def interleave(typing_context: Any, vector: Any, odd: Any) -> Any:
    """Move lane i of the lower half of `vector` to lane 2i, or to lane 2i + 1 if `odd`. The other lanes are 0."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zero = _splat_constant(0, LANES)
        shuffle_mask = ir.Constant(ir.VectorType(INT32, LANES), [i // 2 + LANES * (i % 2) for i in range(LANES)])
        is_odd = context.cast(builder, values[1], odd, types.boolean)
        in_odd_lanes = builder.shuffle_vector(zero, values[0], shuffle_mask)
        in_even_lanes = builder.shuffle_vector(values[0], zero, shuffle_mask)
        return builder.select(is_odd, in_odd_lanes, in_even_lanes)

    return vector(vector, odd), emit_ir


def _emit_polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    """Emit Σ_i coefficients[i] · x^i by Horner's rule."""
    result = _splat_constant(coefficients[-1], LANES)
    for coefficient in reversed(coefficients[:-1]):
        result = builder.fadd(
            builder.fmul(result, x, flags=FASTMATH_FLAGS), _splat_constant(coefficient, LANES), flags=FASTMATH_FLAGS
        )
    return result


@intrinsic
def exp(typing_context: Any, vector: Any) -> Any:
    """Return e^x per lane for x ≤ 88, computed as 2^k · e^r with integer k and |r| ≤ ln 2 / 2.

    Arguments below EXP_FLOOR are clamped to it.
    """

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        x = _emit_max(builder, _splat_constant(EXP_FLOOR, LANES), values[0])
        # Adding `rounding_bias` rounds to an integer k and leaves the exponent field of 2^k in the low bits.
        rounding_bias = _splat_constant(1.5 * 2**MANTISSA_BITS + EXPONENT_BIAS, LANES)
        shifted = builder.fadd(builder.fmul(x, _splat_constant(1 / math.log(2), LANES)), rounding_bias)
        k_log2 = builder.fmul(
            builder.fsub(shifted, rounding_bias), _splat_constant(math.log(2), LANES), flags=FASTMATH_FLAGS
        )
        remainder = builder.fsub(x, k_log2, flags=FASTMATH_FLAGS)
        power_bits = builder.shl(
            builder.bitcast(shifted, ir.VectorType(INT32, LANES)), _splat_constant(MANTISSA_BITS, LANES, INT32)
        )
        series = _emit_polynomial(builder, remainder, [1 / math.factorial(i) for i in range(EXP_TERMS)])
        return builder.fmul(series, builder.bitcast(power_bits, x.type))

    return vector(vector), emit_ir


@intrinsic
def log(typing_context: Any, vector: Any) -> Any:
    """Return ln x per lane for x > 0, as k · ln 2 + 2 atanh((m − 1) / (m + 1)), where x = 2^k · m and √½ ≤ m < √2."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector_type = values[0].type
        shift = _splat_constant(MANTISSA_BITS, LANES, INT32)
        one = _splat_constant(1, LANES)
        bits = builder.bitcast(values[0], ir.VectorType(INT32, LANES))
        exponent = builder.ashr(builder.sub(bits, _splat_constant(SQRT_HALF_BITS, LANES, INT32)), shift)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), vector_type)
        ratio = builder.fdiv(builder.fsub(mantissa, one), builder.fadd(mantissa, one))
        series = _emit_polynomial(builder, builder.fmul(ratio, ratio), [2, 2 / 3, 2 / 5, 2 / 7])
        k_log2 = builder.fmul(builder.sitofp(exponent, vector_type), _splat_constant(math.log(2), LANES))
        return builder.fadd(k_log2, builder.fmul(ratio, series))

    return vector(vector), emit_ir


@intrinsic
def bitcast_to_int(typing_context: Any, scalar: Any) -> Any:
    """Return the float32 bits of `scalar` as an int64. This preserves the order of non-negative values."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        as_float32 = context.cast(builder, values[0], scalar, types.float32)
        return builder.sext(builder.bitcast(as_float32, INT32), ir.IntType(64))

    return types.int64(scalar), emit_ir
