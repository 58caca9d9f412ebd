"""One structured op on memrefs, as plain data. Equal kernels have the same schedules."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NamedTuple

from xdsl.ir.affine import AffineExpr

SPACED = (-2, -1, 2, 4)
"""The steps along a row, other than 1, at which lanes are read with whole vectors and shuffles."""

_DEEP = 32


@dataclass(frozen=True)
class Axis:
    """One result of an indexing map: `offset` plus each loop index times its coefficient."""

    terms: tuple[tuple[int, int], ...]  # (dim, coefficient), by dim
    offset: int
    formula: AffineExpr | None  # if it has a mod or a division; `terms` then only names its dims
    size: int | None  # of the memref along this axis; None if dynamic
    stride: int | None  # in elements
    spans: int = 1  # axes of the memref, if loops were merged

    @property
    def is_linear(self) -> bool:
        return self.formula is None

    @property
    def plain_dim(self) -> int | None:
        """The loop whose index this is, if it is nothing more."""
        is_plain = self.is_linear and not self.offset and [c for _, c in self.terms] == [1]
        return self.terms[0][0] if is_plain else None

    def coefficient(self, dim: int) -> int:
        return dict(self.terms).get(dim, 0)


@dataclass(frozen=True)
class Operand:
    """A memref operand, or a scalar one, which has no axes."""

    name: str  # in0, in1, …, out0, …
    axes: tuple[Axis, ...]
    bytes: int  # of one element
    is_output: bool
    is_read: bool  # the body uses its value
    loads_as_vector: bool = True  # false for i1 and the like, which vectors lay out differently
    is_echo: bool = False  # walks the same buffer as another operand, which pays for the misses
    is_constant: bool = False  # its values are known when compiling

    @cached_property
    def dims(self) -> frozenset[int]:
        return frozenset(dim for axis in self.axes for dim, _ in axis.terms)

    @cached_property
    def is_permutation(self) -> bool:
        """Whether each axis is a constant or follows one loop of its own, element by element."""
        terms = [term for axis in self.axes for term in axis.terms]
        simple = all(axis.is_linear and len(axis.terms) <= 1 for axis in self.axes)
        return simple and len(terms) == len(self.dims) and all(c == 1 for _, c in terms)

    @cached_property
    def _steps(self) -> dict[int, int]:
        if not self.axes or not self.loads_as_vector:
            return {}
        *outer, last = self.axes
        if last.stride not in (1, -1) or not last.is_linear:
            return {}
        own = ((d, c) for d, c in last.terms if not any(axis.coefficient(d) for axis in outer))
        return {dim: coefficient * last.stride for dim, coefficient in own}

    def step(self, dim: int) -> int | None:
        """How many elements apart neighbours along `dim` lie in one row; None if not in one row."""
        return self._steps.get(dim) if dim in self.dims else 0

    @cached_property
    def row_dim(self) -> int | None:
        """The first loop that walks along the rows, element by element: forward, else backward."""
        return next((d for way in (1, -1) for d, step in self._steps.items() if step == way), None)


class Step(NamedTuple):
    """One op of the body. Values are numbered: the operands first, then the steps."""

    name: str
    arguments: tuple[int, ...]
    bytes: int  # of its result
    dim: int | None = None  # of a linalg.index
    row_dim: int | None = None  # of a load: the loop that walks along the rows that it reads


@dataclass(frozen=True)
class Body:
    steps: tuple[Step, ...]
    yields: tuple[int, ...]  # the value of each output
    combiners: tuple[str, ...]  # for each output, the op that may merge partial results, or ""
    fast_math: bool = False  # this and the next two are how the body was read
    has_fma: bool = False
    is_generated: bool = False
    # For each output of a reduction, or for none: the value that it starts from, in place of what
    # is stored; and the value to store in the end, which may depend on the complete sum.
    starts: tuple[int | None, ...] = ()
    finishes: tuple[int | None, ...] = ()


@dataclass(frozen=True)
class Kernel:
    extents: tuple[int, ...]  # of each loop; a guess where it is dynamic
    dynamic: frozenset[int]
    operands: tuple[Operand, ...]  # the inputs, then the outputs
    body: Body
    threads: int = 1
    noalias: bool = False
    refusal: str = ""  # why the op can only be left alone, if so
    overflowed_caches: int = 0  # how many levels are too small for the program's constants
    capped: frozenset[int] = frozenset()  # dynamic, but never above their extent, and mostly at it
    is_awake: bool = False  # its threads have just run another kernel

    @cached_property
    def dims(self) -> tuple[int, ...]:
        """The loops that run more than once."""
        return tuple(dim for dim, extent in enumerate(self.extents) if extent > 1)

    @cached_property
    def unbounded(self) -> frozenset[int]:
        return self.dynamic - self.capped

    @cached_property
    def outputs(self) -> tuple[int, ...]:
        return tuple(number for number, operand in enumerate(self.operands) if operand.is_output)

    @cached_property
    def prepackable(self) -> frozenset[int]:
        """The constants that the compiler may store in another layout. A vector has only one."""
        return frozenset(
            number
            for number, operand in enumerate(self.operands)
            if operand.is_constant and number in self.inner and operand.is_permutation
            if operand.loads_as_vector and not operand.dims & self.dynamic
            if len(operand.dims & {*self.dims}) > 1
        )

    @cached_property
    def updated(self) -> dict[int, int]:
        """The outputs that each point writes, with their values. Any other only gets a finish."""
        pairs = zip(self.outputs, self.body.yields, strict=False)
        return {o: value for o, value in pairs if value != o or not self.body.finishes}

    @cached_property
    def inner(self) -> frozenset[int]:
        """The values that each point needs, as against those of a start or a finish alone."""
        if not self.body.finishes:
            read = (n for n, operand in enumerate(self.operands) if operand.is_read)
            return frozenset([*read, *range(len(self.operands), len(self.value_dims))])
        return frozenset(self.needed(self.updated.values()))

    @cached_property
    def at_ends(self) -> list[int]:
        """The values that are worked out once for each element of the output."""
        ends = (value for value in (*self.body.starts, *self.body.finishes) if value is not None)
        return self.needed(ends, known=self.updated.values())

    def needed(self, values: Iterable[int], known: Iterable[int] = ()) -> list[int]:
        """`values` and all that they are computed from, in order."""
        found, given, first = set(values), set(known), len(self.operands)
        for number in reversed(range(first, first + len(self.body.steps))):
            if number in found - given:
                found.update(self.body.steps[number - first].arguments)
        return sorted(found - given)

    def reduced(self, output: int) -> tuple[int, ...]:
        """The loops that come back to the same element of the operand numbered `output`."""
        return tuple(dim for dim in self.dims if dim not in self.operands[output].dims)

    def combiner(self, output: int) -> str:
        return self.body.combiners[self.outputs.index(output)]

    @cached_property
    def held(self) -> tuple[int, ...]:
        """The reduction loops that run innermost, while registers hold the partial results."""
        rows = {operand.row_dim for operand in self.operands if len(operand.dims) > 1}
        choices = [self.reduced(output) for output in self.outputs]
        return max(choices, key=lambda dims: (len(dims), bool(rows & set(dims))), default=())

    @cached_property
    def free(self) -> tuple[int, ...]:
        """The other loops, which run around the register tile."""
        return tuple(dim for dim in self.dims if dim not in self.held)

    @cached_property
    def accumulated(self) -> tuple[int, ...]:
        """The outputs that stay in registers through the held loops."""
        return tuple(o for o in self.updated if self.held and self.reduced(o) == self.held)

    @cached_property
    def streamed(self) -> frozenset[int]:
        """The operands that each point loads or stores, in a layout that is not ours to choose."""
        touched = (self.inner | self.updated.keys()) - self.prepackable - {*self.accumulated}
        return frozenset(number for number in touched if number < len(self.operands))

    @cached_property
    def is_deep(self) -> bool:
        """Whether the held loops run long enough to hide a miss."""
        return prod(self.extents[dim] for dim in self.held) >= _DEEP

    def may_reorder(self, dim: int) -> bool:
        """Whether the iterations of `dim` may be combined in another order."""
        return all(self.combiner(o) for o in self.updated if dim in self.reduced(o))

    def is_parallel(self, dim: int) -> bool:
        return all(dim in self.operands[output].dims for output in self.outputs)

    def reads_rows(self, load: Step, dim: int) -> bool:
        """Whether a step that loads finds its elements side by side along `dim`."""
        others = (self.value_dims[index] for index in load.arguments[:-1])
        return load.row_dim == dim and not any(dim in dims for dims in others)

    @cached_property
    def value_dims(self) -> tuple[frozenset[int], ...]:
        """For each value of the body, the loops along which it changes."""
        dims = [frozenset(self.dims) if o.is_output else o.dims for o in self.operands]
        for step in self.body.steps:
            own = frozenset(() if step.dim is None else (step.dim,))
            dims.append(own.union(*(dims[argument] for argument in step.arguments)))
        return tuple(dims)
