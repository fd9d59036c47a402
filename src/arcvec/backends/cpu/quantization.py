"""In-place quantization of float32 embeddings to int16, which halves their memory during training.

The int16 values occupy the first half of the float32 array's buffer, in units of QUANTIZATION_STEP.
"""

import numpy as np

from arcvec.backends.cpu.kernels import simd
from arcvec.backends.cpu.kernels.jit import jit_kernel
from arcvec.backends.cpu.kernels.simd import RowWidth
from arcvec.utils.memory import release_pages


@jit_kernel
def _copy_rows(source: np.ndarray, destination: np.ndarray, is_backwards: bool, width: RowWidth) -> None:
    for i in range(len(source)):
        row = len(source) - 1 - i if is_backwards else i
        simd.store_row(destination, row, simd.load_row(source, row, width))


def copy_rows(source: np.ndarray, destination: np.ndarray, is_backwards: bool = False) -> None:
    """Copy `source` to `destination`, converting between float32 and int16 if their dtypes differ."""
    _copy_rows(source, destination, is_backwards, simd.encode_width(destination.shape[1]))


def get_quantized_view(embeddings: np.ndarray) -> np.ndarray:
    """Return the first half of the buffer of `embeddings` as an int16 array of the same shape."""
    return _split_int16_halves(embeddings)[0]


def quantize_in_place(embeddings: np.ndarray) -> None:
    """Convert `embeddings` to int16 in the first half of its buffer, and release the pages of the second half."""
    quantized, unused_half = _split_int16_halves(embeddings)
    copy_rows(embeddings, quantized)
    release_pages(unused_half)


def dequantize_in_place(embeddings: np.ndarray) -> None:
    """Convert the int16 values in the buffer of `embeddings` back to float32.

    Rows are copied in reverse order, so that no row is overwritten before it is read.
    """
    copy_rows(get_quantized_view(embeddings), embeddings, is_backwards=True)


def _split_int16_halves(embeddings: np.ndarray) -> np.ndarray:
    return embeddings.view(np.int16).reshape(2, *embeddings.shape)
