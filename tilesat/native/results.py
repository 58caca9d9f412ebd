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

    __slots__ = ("__array_interface__", "argument", "owner", "release")
    __array_interface__: dict[str, Any]
    argument: NDArray[Any]  # that it is a view of
    owner: int
    release: Callable[[int], None]

    def __del__(self) -> None:
        self.release(self.owner)


class Decoder:
    """Reads one result from the words of a call. A small kernel spends most of its time here."""

    def __init__(self, result: Parameter, start: int, release: Callable[[int], None]) -> None:
        self._result, self._release = result, release
        self._words, self._is_bfloat = (
            slice(start, start + word_count(result)),
            is_bfloat(result.dtype),
        )
        self._type = "u2" if self._is_bfloat else result.dtype.str
        self._last: tuple[list[int], dict[str, Any]] = (
            [-1],
            {},
        )  # a layout, and NumPy's words for it

    def __call__(self, words: Any, arguments: Sequence[Any]) -> Any:
        own, dtype = words[self._words], self._result.dtype
        if self._result.kind == "scalar":
            return np.frombuffer(own[0].to_bytes(8, "little", signed=True), dtype, 1)[0]
        memory, layout, last = _Memory(), own[2:], self._last
        memory.owner, memory.release = own[0], self._release
        if layout != last[0]:
            last = self._last = layout, self._interface(layout)
        memory.__array_interface__ = {**last[1], "data": (own[1], False)}
        array = np.asarray(memory) if own[0] else _borrowed(memory, own[1], arguments)
        return array.view(dtype).view(BFloatArray) if self._is_bfloat else array

    def _interface(self, layout: list[int]) -> dict[str, Any]:
        rank, size = len(layout) // 2, self._result.dtype.itemsize
        strides = tuple(stride * size for stride in layout[rank:])
        return {"version": 3, "typestr": self._type, "shape": (*layout[:rank],), "strides": strides}


def _borrowed(memory: _Memory, address: int, arguments: Sequence[Any]) -> NDArray[Any]:
    for argument in arguments:
        if isinstance(argument, np.ndarray) and address in range(*byte_bounds(argument)):
            memory.argument = argument
            memory.__array_interface__["data"] = address, not argument.flags.writeable
            return np.asarray(memory)
    return np.array(memory)  # a global, which goes when the kernel does
