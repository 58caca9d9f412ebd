"""The values of a region's constants: views of arrays by NumPy, and all else by native code."""

from collections.abc import Callable, Iterable
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from tilesat.egraph.tensors.access import Access, Axis, Quotient, atoms, flattened
from tilesat.egraph.tensors.sizes import Size
from tilesat.extract.tensors.classes import Classes, Node
from tilesat.extract.tensors.windows import Window


class Constants:
    def __init__(
        self, classes: Classes, compute: Callable[[list[int]], list[NDArray[Any]]]
    ) -> None:
        """`compute` runs native code for some classes."""
        self._classes, self._compute = classes, compute
        self._computed: dict[int, NDArray[Any]] = {}

    def prepare(self, numbers: Iterable[int]) -> None:
        """Compute all that these classes need at once, which takes one compile."""
        needed = {self._base(number) for number in numbers} - self._computed.keys()
        if wanted := sorted(n for n in needed if self._literal(n) is None):
            self._computed.update(zip(wanted, self._compute(wanted), strict=True))

    def __getitem__(self, number: int) -> NDArray[Any]:
        if (literal := self._literal(number)) is not None:
            return literal
        if (view := self._view(number)) is None:
            return self._computed[number]
        return _viewed(self[view.children[0]], self._classes.terms.accesses[view.data[0]])

    def _literal(self, number: int) -> NDArray[Any] | None:
        leaves = (node for node in self._classes[number].nodes if node.kind == "Constant")
        return next((self._classes.terms.arrays[leaf.data[0]] for leaf in leaves), None)

    def _view(self, number: int) -> Node | None:
        for node in self._classes[number].nodes:
            if node.kind == "View" and "Folded" in self._classes[node.children[0]].marks:
                access = self._classes.terms.accesses[node.data[0]]
                if all(isinstance(atom, Axis | Quotient) for atom in atoms(access.indices)):
                    return node
        return None

    def _base(self, number: int) -> int:
        view = None if self._literal(number) is not None else self._view(number)
        return number if view is None else self._base(view.children[0])


def _viewed(array: NDArray[Any], access: Access) -> NDArray[Any]:
    """No copy is made, unless the view divides an index."""
    shape, indices = [size.constant for size in access.shape], access.indices
    if any(isinstance(atom, Quotient) for atom in atoms(indices)):
        array, indices = array.reshape(-1), (cast(Size, flattened(indices, access.source)),)
    if any(isinstance(atom, Quotient) for atom in atoms(indices)):
        grid = np.indices(shape, sparse=True)
        return np.asarray(array[np.broadcast_to(_numbers(indices[0], grid), shape)])
    strides = [
        sum(
            index.terms.get(Axis(n), 0) * stride
            for index, stride in zip(indices, array.strides, strict=True)
        )
        for n in range(len(shape))
    ]
    rest: Any = (*(slice(index.constant, None) for index in indices), ...)
    return as_strided(array[rest], shape, strides, writeable=False)


def _numbers(index: Size, grid: Any) -> Any:
    parts = (
        factor
        * (
            grid[atom.number]
            if isinstance(atom, Axis)
            else _numbers(atom.dividend, grid) // atom.divisor
        )
        for atom, factor in index.terms.items()
    )
    return sum(parts, index.constant)


def cut_out(array: NDArray[Any], window: Window) -> NDArray[Any]:
    """The part of a constant that a kernel has as its operand."""
    sizes = tuple(Size(size or 0) for size in window.shape)
    if window.kind == "whole":
        return array
    if window.kind == "reinterpret_cast":
        index = Size(
            window.offsets[0].constant, {Axis(n): step for n, step in enumerate(window.steps)}
        )
        return _viewed(array.reshape(-1), Access((Size(array.size),), sizes, (index,)))
    pairs = enumerate(zip(window.offsets, window.steps, strict=True))
    indices = tuple(
        offset + Size(0, {Axis(n): step * (n < len(sizes))}) for n, (offset, step) in pairs
    )
    return _viewed(array, Access(window.buffer.shape, sizes, indices))
