"""The values of one region as terms, before any rule has run, and the tables behind their ids."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeVar

from numpy.typing import NDArray
from xdsl.ir import Operation, SSAValue

from tilesat.egraph.engine.graph import Row
from tilesat.egraph.tensors.access import Access
from tilesat.egraph.tensors.einsum import Einsum
from tilesat.egraph.tensors.scalars import converts_to, is_float
from tilesat.egraph.tensors.sizes import Shape

T = TypeVar("T", bound=Hashable)

FIELDS = {
    "Input": "d", "Constant": "d", "Number": "dd", "Empty": "dd", "Iota": "d", "View": "td",
    "Map1": "dt", "Map2": "dtt", "Map3": "dttt", "Reduce": "ddtt", "Contract": "dttt",
    "Insert": "ttd", "Generic": "ddt", "Gather": "t", "Stored": "t", "Words": "dddt",
    "Dot": "ddttt", "Cons": "tt", "AsWritten": "",
}  # fmt: skip
"""For each kind of node, which of its arguments are tensors, and which other data."""

LISTED = ("Generic", "Gather")
"""The one tensor argument of these is a list."""


class Table(Generic[T]):
    """Numbers things in the order that they first come."""

    def __init__(self) -> None:
        self.items: list[T] = []
        self._numbers: dict[T, int] = {}

    def number(self, item: T) -> int:
        if item not in self._numbers:
            self._numbers[item] = len(self.items)
            self.items.append(item)
        return self._numbers[item]

    def __getitem__(self, number: int) -> T:
        return self.items[number]


class Step(NamedTuple):
    """One scalar op of a body. Its arguments are earlier steps."""

    op: str  # as in scalars.py, or a word for a leaf: "read", "old", "number", "index"
    arguments: tuple[int, ...]
    element: str
    data: Any = None  # of a leaf: which operand, the number's text, or the index


@dataclass(frozen=True)
class Body:
    """What a `Generic` does. Its operands are the inputs and then the inits."""

    loops: tuple[tuple[int, ...], ...]  # for each operand, the loop along each of its axes
    steps: tuple[Step, ...]
    yields: tuple[int, ...]
    has_gate: bool = False  # the last input is an i1; unless it is true, the results are the inits

    def gated(self) -> "Body":
        first = len(self.loops) - len(self.yields)
        return replace(self, loops=(*self.loops[:first], (), *self.loops[first:]), has_gate=True)


@dataclass
class Terms:
    nodes: Table[tuple[str, Row]] = field(default_factory=Table)
    types: dict[int, tuple[Shape, str]] = field(default_factory=dict)  # of each term
    shapes: Table[Shape] = field(default_factory=Table)
    accesses: Table[Access] = field(default_factory=Table)
    sources: Table[SSAValue] = field(default_factory=Table)
    arrays: dict[int, NDArray[Any]] = field(default_factory=dict)  # of each constant source
    bodies: Table[Body] = field(default_factory=Table)
    asserts: Table[Operation] = field(default_factory=Table)
    facts: defaultdict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))

    def __post_init__(self) -> None:
        self.shapes.number(())  # rules know a scalar's shape as 0

    def add(self, kind: str, arguments: Row, shape: Shape, element: str) -> int:
        term = self.nodes.number((kind, arguments))
        self.types[term] = shape, element
        return term

    @property
    def weights(self) -> int:
        """The bytes of all constants."""
        return sum(array.nbytes for array in self.arrays.values())

    def shape(self, term: int) -> Shape:
        return self.types[term][0]

    def element(self, term: int) -> str:
        return self.types[term][1]

    def leaf(self, value: SSAValue, shape: Shape, element: str, array: NDArray[Any] | None) -> int:
        source = self.sources.number(value)
        if array is not None:
            self.arrays[source] = array
        return self.add("Input" if array is None else "Constant", (source,), shape, element)

    def number(self, text: str, element: str) -> int:
        return self.add("Number", (text, element), (), element)

    def empty(self, shape: Shape, element: str) -> int:
        return self.add("Empty", (self.shapes.number(shape), element), shape, element)

    def iota(self, shape: Shape) -> int:
        return self.add("Iota", (self.shapes.number(shape),), shape, "index")

    def view(self, x: int, access: Access) -> int:
        if access.is_identity:
            return x
        return self.add("View", (x, self.accesses.number(access)), access.shape, self.element(x))

    def splat(self, scalar: int, shape: Shape) -> int:
        return self.view(scalar, Access((), shape, ()))

    def map(self, op: str, operands: list[int], element: str) -> int:
        return self.add(f"Map{len(operands)}", (op, *operands), self.shape(operands[0]), element)

    def reduce(self, op: str, spec: Einsum, init: int, x: int) -> int:
        return self.add("Reduce", (op, str(spec), init, x), *self.types[init])

    def contract(self, spec: Einsum, init: int, x: int, y: int) -> int:
        return self.add("Contract", (str(spec), init, x, y), *self.types[init])

    def insert(self, whole: int, x: int, window: Access) -> int:
        if window.is_identity:
            return x
        return self.add("Insert", (whole, x, self.accesses.number(window)), *self.types[whole])

    def generic(self, body: Body, result: int, operands: list[int]) -> int:
        init = operands[len(operands) - len(body.yields) + result]
        arguments = self.bodies.number(body), result, self._list(operands)
        return self.add("Generic", arguments, *self.types[init])

    def gather(self, table: int, indices: list[int]) -> int:
        arguments = (self._list([table, *indices]),)
        return self.add("Gather", arguments, self.shape(indices[0]), self.element(table))

    def _list(self, items: list[int]) -> int:
        rest = -1
        for item in reversed(items):
            rest = self.nodes.number(("Cons", (item, rest)))
        return rest

    def check(self, assert_op: Operation, holds: int, value: int) -> int:
        name = f"cf.assert {self.asserts.number(assert_op)}"
        return self.map(name, [holds, value], self.element(value))

    def as_written(self, equal: int, relation: str) -> int:
        """A value that only a rule of the `raising` family makes equal to the term `equal`."""
        term = self.nodes.number(("AsWritten", (equal,)))
        self.types[term] = self.types[equal]
        self.facts[relation].append((term, equal))
        return term

    def children(self, term: int) -> list[int]:
        kind, arguments = self.nodes[term]
        if kind == "AsWritten":
            return [arguments[0]]
        if kind in LISTED:
            items, rest = [], arguments[-1]
            while rest >= 0:
                item, rest = self.nodes[rest][1]
                items.append(item)
            return items
        return [
            a for a, field in zip(arguments, FIELDS[kind], strict=True) if field == "t" and a >= 0
        ]

    def ops(self) -> Iterator[tuple[str, str | None]]:
        """The scalar ops, each with the type that it converts to."""
        for kind, arguments in self.nodes.items:
            if kind.startswith(("Map", "Reduce")):
                yield arguments[0], converts_to(arguments[0])

    def zero(self, element: str) -> str:
        return "0.0" if is_float(element) else "0"
