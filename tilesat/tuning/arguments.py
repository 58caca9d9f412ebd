"""Arguments for a function: those that the user gave, and seeded random data for the rest."""

import copy
from collections.abc import Iterator, Sequence
from itertools import count, cycle
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import MemRefType, ModuleOp, TensorType
from xdsl.ir import Attribute

from tilesat.errors import InputError
from tilesat.ir.location import error_at
from tilesat.native import dlpack, types
from tilesat.native.entries import entry_function
from tilesat.native.parameters import is_float
from tilesat.native.signatures import dtype_of
from tilesat.tuning.comparing import Outcome, describe, limits_of, tolerance
from tilesat.tuning.samples import delicate_arguments, tame, usual, wild

_DYNAMIC_SIZE = 24  # every unknown size is the same, so that shapes which must agree do
_ALIGNMENT = 64  # so that timings do not depend on where an array happens to start


class Guesses(NamedTuple):
    """What the types left open, and was made up, in words."""

    sizes: list[str]
    numbers: list[str]


class Arguments:
    def __init__(
        self,
        module: ModuleOp,
        entry: str | None,
        given: Sequence[Any],
        sizes: Sequence[int] | None = None,
    ) -> None:
        """`sizes` has one size for all the `?`s of the made-up arrays, or one for each."""
        self._function = function = entry_function(module, entry)
        self._types = list(function.regions[0].blocks[0].arg_types)
        if len(given) > len(self._types):
            name, count = types.attribute(function, "sym_name").data, len(self._types)
            raise InputError(f"@{name} takes {count} arguments, but {len(given)} were given")
        self.values: list[Any] = [*given, *[None] * (len(self._types) - len(given))]
        self.guesses = Guesses([], [])
        self.made_up = [i for i, value in enumerate(self.values) if value is None]
        shapes = [
            types.shape_of(self._types[i]) for i in self.made_up if _is_ranked(self._types[i])
        ]
        dynamic = sum(shape.count(None) for shape in shapes)
        if sizes is not None and len(sizes) not in (1, dynamic):
            raise InputError(f"sizes has {len(sizes)} numbers, for {dynamic} dynamic sizes")
        self._has_sizes, self._sizes = sizes is not None, cycle(sizes or [_DYNAMIC_SIZE])
        self._least = min(sizes or [_DYNAMIC_SIZE])
        for i, type in enumerate(self._types):
            try:
                if self.values[i] is None:
                    self.values[i] = self._make_up(i, type)
                elif types.is_buffer(type):
                    self.values[i] = _as_array(self.values[i])
                elif isinstance(self.values[i], np.ndarray):
                    self.values[i] = self.values[i][()]  # a number in a .npy file
            except types.Unsupported as cause:
                raise error_at(function, f"argument {i}: {cause}") from None

    def fresh(self) -> list[Any]:
        """Copies for one call, each laid out as its type asks."""
        return [
            _placed(value, type) if types.is_buffer(type) else value
            for value, type in zip(self.values, self._types, strict=True)
        ]

    def restore(self, copies: list[Any]) -> None:
        """Undo a call. Untouched arrays are only read, which leaves the caches as a call would."""
        for value, used in zip(self.values, copies, strict=True):
            if isinstance(used, np.ndarray) and not np.array_equal(used, value):
                used[...] = value

    def named(self, values: list[Any]) -> Outcome:
        return {f"arg{i}": v for i, v in enumerate(values) if isinstance(v, np.ndarray)}

    def summary(self) -> str:
        """The made-up values, for a message."""
        shown = (
            np.array2string(np.ravel(self.values[i]), threshold=4, edgeitems=2)
            for i in self.made_up
        )
        return ", ".join(
            f"arg{i} = {' '.join(text.split())}"
            for i, text in zip(self.made_up, shown, strict=True)
        )

    def nudged(self, seed: int) -> Self:
        """The same arguments, but for the last few bits of each float."""
        random, other = np.random.default_rng(seed), copy.copy(self)
        other.values = list(self.values)
        for i, value in enumerate(self.values):
            if isinstance(value, np.ndarray | np.generic) and is_float(value.dtype):
                share = max(tolerance(value.dtype) / 16, float(limits_of(value.dtype).eps))
                factor = 1 + random.uniform(-1, 1, value.shape) * share
                nudged = np.asarray(np.asarray(value, float) * factor, value.dtype)
                other.values[i] = nudged if isinstance(value, np.ndarray) else nudged[()]
        return other

    def variations(self, is_exact: bool) -> Iterator[Self]:
        """Other values for what was made up: as wide a range of them as the program allows.

        Unless `is_exact`, floats stay moderate, since another order could overflow elsewhere.
        """
        delicate = delicate_arguments(self._function) if self.made_up else set()
        for seed in count(1) if self.made_up else ():
            other = copy.copy(self)
            other.values = list(self.values)
            for i in self.made_up:
                random, value = np.random.default_rng([seed, i]), np.asarray(self.values[i])
                dtype = dtype_of(types.element_of(self._types[i]))
                if i in delicate:
                    array = tame(random, value.astype(dtype))
                else:
                    array = wild(random, value.shape, dtype, is_exact, has_edges=seed % 2 == 0)
                other.values[i] = array if types.is_buffer(self._types[i]) else array[()]
            yield other

    def _make_up(self, position: int, type: Attribute) -> Any:
        random = np.random.default_rng(position)
        dtype = dtype_of(types.element_of(type))
        if types.is_buffer(type):
            sizes = types.shape_of(type)
            array = usual(random, [next(self._sizes) if n is None else n for n in sizes], dtype)
            if None in sizes and not self._has_sizes:
                self.guesses.sizes.append(f"arg{position} is {describe(array)}")
            return array
        if is_float(dtype):
            return usual(random, [], dtype)[()]
        # An integer may be a bound or an index, so it stays within every array.
        shapes = [types.shape_of(other) for other in self._types if types.is_buffer(other)]
        shapes += [value.shape for value in self.values if isinstance(value, np.ndarray)]
        least = min([self._least, *(n for shape in shapes for n in shape if n is not None)])
        value = True if dtype.kind == "b" else max(least - 1, 0)
        self.guesses.numbers.append(f"arg{position} is {value}")
        return value


def _as_array(given: Any) -> NDArray[Any]:
    is_foreign = hasattr(given, "__dlpack__") and not isinstance(given, np.ndarray)
    array = dlpack.as_array(given) if is_foreign else np.asarray(given)
    is_saved_bfloat = array.dtype == np.dtype("V2")  # a .npy file cannot name that type
    return array.view(dlpack.bfloat16()) if is_saved_bfloat else array


def _is_ranked(type: Attribute) -> bool:
    return isinstance(type, TensorType | MemRefType)


def _placed(value: NDArray[Any], type: Attribute) -> NDArray[Any]:
    """An aligned copy of `value`, with the strides and the offset that `type` fixes."""
    offset, fixed = types.layout_of(type) if types.has_layout(type) else (0, ())
    if len(fixed) != value.ndim:  # contiguous, or a wrong rank that the kernel will name
        fixed = (None,) * value.ndim
    span = 1 + sum(abs(s) * (n - 1) for s, n in zip(fixed, value.shape, strict=True) if s and n)
    strides = list(fixed)
    for dim in reversed(range(value.ndim)):
        if strides[dim] is None:
            strides[dim], span = span, span * max(value.shape[dim], 1)
    steps = [(stride or 0) * value.itemsize for stride in strides]
    backwards = sum(-step * (n - 1) for step, n in zip(steps, value.shape, strict=True) if step < 0)
    start = max((offset or 0) * value.itemsize, backwards)
    memory = np.zeros(start + span * value.itemsize + _ALIGNMENT, np.uint8)
    start += -memory.ctypes.data % _ALIGNMENT
    placed: NDArray[Any] = np.ndarray(value.shape, value.dtype, memory, start, steps)
    placed[...] = value
    return placed
