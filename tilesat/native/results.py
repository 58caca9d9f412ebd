"""A kernel's results as NumPy's scalars and arrays, with no copy."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from tilesat.native.dlpack import BFloatArray, is_bfloat
from tilesat.native.parameters import Parameter


def word_count(result: Parameter) -> int:
    return 1 if result.kind == "scalar" else 2 + 2 * len(result.shape)


class _Memory:
    """Lets NumPy see a result. Arrays keep it alive, and it keeps their memory alive."""

    def __init__(
        self, dtype: np.dtype[Any], words: list[int], release: Callable[[int], None]
    ) -> None:
        self._owner, address, *layout = words
        self._release = release
        self.argument: NDArray[Any] | None = None  # that it is a view of
        rank = len(layout) // 2
        self.__array_interface__: dict[str, Any] = {
            "version": 3,
            "data": (address, False),
            "typestr": "u2" if is_bfloat(dtype) else dtype.str,
            "shape": tuple(layout[:rank]),
            "strides": tuple([stride * dtype.itemsize for stride in layout[rank:]]),
        }

    def __del__(self) -> None:
        self._release(self._owner)


def decode(
    result: Parameter, words: list[int], arguments: Sequence[Any], release: Callable[[int], None]
) -> Any:
    if result.kind == "scalar":
        return np.frombuffer(words[0].to_bytes(8, "little", signed=True), result.dtype, 1)[0]
    array = _array(result, words, arguments, release)
    return array.view(result.dtype).view(BFloatArray) if is_bfloat(result.dtype) else array


def _array(
    result: Parameter, words: list[int], arguments: Sequence[Any], release: Callable[[int], None]
) -> NDArray[Any]:
    owner, address, *_ = words
    memory = _Memory(result.dtype, words, release)
    if owner:
        return np.asarray(memory)
    for argument in arguments:
        if isinstance(argument, np.ndarray) and address in range(*byte_bounds(argument)):
            memory.argument = argument
            memory.__array_interface__["data"] = address, not argument.flags.writeable
            return np.asarray(memory)
    return np.array(memory)  # a global, which goes when the kernel does
