"""Data structure descriptors, and the elements of memory that they select."""

from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilesat.csl.simulator.hardware.memory import Pointer, Variable, displaced
from tilesat.csl.simulator.problems import Problem

remembered = lru_cache(maxsize=1 << 14)
"""All PEs make the same few DSDs in every step, and looking one up beats making it."""


class MemoryDsd(NamedTuple):
    base: Pointer
    extents: tuple[int, ...]
    """Outermost first."""
    strides: tuple[int, ...]
    """As CSL gives them: innermost first, each counted from the last element visited."""
    indexed: bool = False
    """Whether an operation's `.index` moves the base."""

    @property
    def length(self) -> int:
        return prod(self.extents)


class FabricDsd(NamedTuple):
    length: int
    queue: int
    color: int | None
    indexed: bool = False
    """Whether an operation's `.index` fills the upper half of each wavelet."""
    control: bool = False


class Fifo(NamedTuple):
    buffer: Variable


Dsd = MemoryDsd | FabricDsd


class Register(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file} {self.number}"


class Loaded(NamedTuple):
    """What a DSR holds."""

    dsd: Dsd
    save_address: bool
    """Whether each operation leaves the DSR at the element after its last."""
    asynchronous: bool
    microthread: int | None
    activate: int | None
    unblock: int | None


@remembered
def memory_dsd(
    base: Pointer, offset: int, size: int, extents: Any, strides: Any, indexed: bool
) -> MemoryDsd:
    return MemoryDsd(displaced(base, offset * size), extents, strides, indexed)


def defined(dsd: Any) -> Any:
    if dsd is None:
        raise Problem("this DSD was never set")
    return dsd


@remembered
def with_base(dsd: MemoryDsd, base: Pointer) -> MemoryDsd:
    _, extents, strides, indexed = defined(dsd)
    return MemoryDsd(displaced(base, 0), extents, strides, indexed)


@remembered
def with_offset(dsd: MemoryDsd, offset: int, size: int) -> MemoryDsd:
    base, extents, strides, indexed = defined(dsd)
    return MemoryDsd(displaced(base, offset * size), extents, strides, indexed)


@remembered
def with_stride(dsd: MemoryDsd, stride: int) -> MemoryDsd:
    base, extents, _, indexed = defined(dsd)
    return MemoryDsd(base, extents, (stride,), indexed)


@remembered
def with_length(dsd: Dsd, length: int) -> Dsd:
    defined(dsd)
    if isinstance(dsd, MemoryDsd):
        return MemoryDsd(dsd.base, (length,), dsd.strides, dsd.indexed)
    return dsd._replace(length=length)


@dataclass(frozen=True, eq=False)
class Selection:
    """The elements that a DSD visits, as an index into a typed view of memory."""

    variable: Variable
    start: int
    end: int
    """With `start`, the bytes that hold them."""
    elements: slice | NDArray[np.intp]
    """A slice if they are adjacent and ascending."""
    size: int
    repeats: bool = False

    def part(self, first: int, count: int) -> slice | NDArray[np.intp]:
        if isinstance(self.elements, slice):
            return slice(self.elements.start + first, self.elements.start + first + count)
        return self.elements[first : first + count]

    def overlaps(self, other: "Selection") -> bool:
        if self.start >= other.end or other.start >= self.end:
            return False
        if isinstance(self.elements, slice) and isinstance(other.elements, slice):
            return True
        return bool(np.isin(self.addresses(), other.addresses()).any())

    def addresses(self) -> NDArray[np.intp]:
        if isinstance(self.elements, slice):
            return np.arange(self.start, self.end, self.size)
        return self.elements * self.size


@remembered
def select(dsd: MemoryDsd, size: int) -> Selection:
    """What `dsd` selects for an operation on elements of `size` bytes, checked to be in range."""
    variable, address = dsd.base
    if address % size:
        raise Problem(f"this DSD into {variable.name!r} is not aligned to {size} bytes")
    if dsd.length > 1 << 22:
        raise Problem(f"this DSD has {dsd.length} elements, more than the simulator takes")
    index = address // size + _offsets(dsd)
    if not index.size:
        return Selection(variable, address, address, slice(0, 0), size)
    low, high = int(index.min()), int(index.max()) + 1
    variable.check(low * size, high * size, size, "this DSD")
    if (np.diff(index) == 1).all():
        return Selection(variable, low * size, high * size, slice(low, high), size)
    repeats = len(np.unique(index)) < len(index)
    return Selection(variable, low * size, high * size, index, size, repeats)


def _offsets(dsd: MemoryDsd) -> NDArray[np.intp]:
    offsets = np.zeros(1, np.intp)
    for extent, stride in zip(reversed(dsd.extents), dsd.strides, strict=True):
        step = stride + (offsets[-1] if offsets.size else 0)
        offsets = (np.arange(extent)[:, None] * step + offsets).ravel()
    return offsets
