"""Memory for large constants, which is shared from reading to running and never copied."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

ALIGNMENT = 64
"""Of constants and of every allocation in native code: a cache line, and the widest vector."""

Bytes = bytes | memoryview
"""The elements of a constant. A memoryview is read-only, and like `bytes` it hashes only once."""


class _Hashable(np.ndarray[Any, Any]):
    """A memoryview can be hashed only if the object behind it can."""

    __hash__ = object.__hash__  # type: ignore[assignment]


def aligned_empty(shape: Sequence[int], dtype: DTypeLike, header: int = 0) -> NDArray[Any]:
    """Like `np.empty`, with the byte at offset `header` on a multiple of `ALIGNMENT`."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -(raw.ctypes.data + header) % ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def aligned_copy(array: NDArray[Any], alignment: int = ALIGNMENT) -> NDArray[Any]:
    """The bytes of `array` in row-major order, in new memory."""
    raw = np.empty(array.nbytes + alignment, np.uint8)
    copy = raw[-raw.ctypes.data % alignment :][: array.nbytes]
    copy.view(array.dtype).reshape(array.shape)[...] = array
    return copy


def bytes_of(array: NDArray[Any]) -> memoryview:
    """The memory of a contiguous array, which must not change from now on."""
    return array.reshape(-1).view(np.uint8).view(_Hashable).data.toreadonly()
