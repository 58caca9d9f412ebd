"""What a kernel takes and returns, and checking a caller's arguments against it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tilesat.errors import InputError
from tilesat.native.dlpack import is_bfloat

Static = tuple[int | None, ...]
RUN = "tilesat.run"
"""The function that Python calls, with the words of the arguments; see `translation`."""


@dataclass(frozen=True)
class Parameter:
    """One argument or result of a kernel."""

    kind: Literal["scalar", "memref", "tensor"]
    shape: Static  # None for a dynamic size
    dtype: np.dtype[Any]
    strides: Static | None = None  # in elements, if the array need not be C-contiguous
    written: bool = False  # whether the kernel may store to it


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or is_bfloat(dtype)


def word_positions(parameters: Sequence[Parameter]) -> list[int]:
    """Where each argument starts among the words of a call, and then where they end."""
    return list(accumulate((1 + 2 * len(parameter.shape) for parameter in parameters), initial=0))


def encode(parameter: Parameter, argument: Any) -> list[int]:
    """The words for one argument, or an InputError that says what is wrong with it."""
    if parameter.kind == "scalar":
        return [_scalar_bits(parameter, argument)]
    array = _check_array(parameter, argument)
    return [array.ctypes.data, *array.shape, *_strides_of(parameter, array)]


def _scalar_bits(parameter: Parameter, value: Any) -> int:
    """The bits of a scalar argument. An integer may be given as signed or as unsigned."""
    dtype = parameter.dtype
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if is_float(dtype):
        if isinstance(value, np.generic) and is_bfloat(value.dtype):
            value = float(value)
        if not isinstance(value, Real):
            raise InputError(f"expected a {dtype} number, got {_kind_of(value)}")
        try:
            with np.errstate(over="ignore"):
                number = dtype.type(value)
                if np.isinf(number) and not math.isinf(value):
                    raise OverflowError
        except OverflowError:
            raise InputError(f"{value} does not fit {dtype}") from None
        return int.from_bytes(number.tobytes(), "little")
    if not isinstance(value, Integral | np.bool_):
        raise InputError(f"expected an integer, got {_kind_of(value)}")
    width = 1 if dtype.kind == "b" else 8 * dtype.itemsize
    if not -(1 << width - 1) <= int(value) < 1 << width:
        raise InputError(f"{value} does not fit {dtype}")
    return int(value) % (1 << width)


def _check_array(parameter: Parameter, array: Any) -> NDArray[Any]:
    if not isinstance(array, np.ndarray):
        raise InputError(
            f"expected a NumPy or DLPack array of {parameter.dtype}, got {_kind_of(array)}"
        )
    if array.dtype != parameter.dtype:
        raise InputError(f"expected {parameter.dtype}, got {array.dtype}; convert it with astype")
    if array.shape != parameter.shape and not _agree(parameter.shape, array.shape):
        raise InputError(f"expected shape {_spell(parameter.shape)}, got {_spell(array.shape)}")
    flags = array.flags
    if parameter.written and not flags.writeable:
        raise InputError("the array is read-only, but the kernel writes to it; pass a copy")
    if not flags.aligned:
        raise InputError("the array's elements are not aligned; pass a copy")
    if parameter.strides is None and not flags.c_contiguous:
        raise InputError("the array is not C-contiguous; pass np.ascontiguousarray of it")
    return array


def _strides_of(parameter: Parameter, array: NDArray[Any]) -> list[int]:
    """The strides in elements. NumPy's are arbitrary where a dimension has just one element."""
    strides, row_major = [0] * array.ndim, 1
    for dim in reversed(range(array.ndim)):
        if array.shape[dim] > 1 and array.size:
            strides[dim] = array.strides[dim] // array.itemsize
        else:
            wanted = parameter.strides[dim] if parameter.strides else None
            strides[dim] = row_major if wanted is None else wanted
        row_major *= array.shape[dim]
    if parameter.strides and not _agree(parameter.strides, tuple(strides)):
        raise InputError(
            f"expected element strides {_spell(parameter.strides)}, got {_spell(tuple(strides))}"
        )
    return strides


def _agree(wanted: Static, given: Static) -> bool:
    pairs = zip(wanted, given, strict=False)
    return len(wanted) == len(given) and all(want in (None, has) for want, has in pairs)


def _spell(numbers: Static) -> str:
    return f"({', '.join('?' if number is None else str(number) for number in numbers)})"


def _kind_of(value: Any) -> str:
    return "an array" if isinstance(value, np.ndarray) else f"a {type(value).__name__}"
