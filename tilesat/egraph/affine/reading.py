"""A loop nest as places, loads and stores, whose bounds, conditions and subscripts are affine.

What a loop carries, or an `if` yields, lives in a temporary array. It has a cell for each
iteration of the loops around that op, so that only the program's own dependences remain.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

from xdsl.dialects import affine, arith, memref, scf
from xdsl.dialects.builtin import IndexType, MemRefType
from xdsl.ir import Block, Operation, SSAValue
from xdsl.ir.affine import AffineConstraintKind, AffineMap

from tilesat.analysis import loops
from tilesat.analysis.effects import integer_constant
from tilesat.egraph.affine.constraints import Form, NotAffine, System, dims_of, negated, tidy
from tilesat.egraph.tensors import scalars
from tilesat.egraph.tensors.loops import LoopOp, has_distinct_elements, ops_of, yielded_by
from tilesat.egraph.tensors.stages import strides_of
from tilesat.egraph.tensors.subscripts import Subscripts
from tilesat.egraph.tensors.terms import Table
from tilesat.ir.location import where
from tilesat.ir.shapes import element_type

LARGEST_PARAMETER = 2**36
"""With values up to this, no subscript or bound wraps around. The generated code tests them."""

_LARGEST_FORM, _LARGEST_FACTOR = 2**52, 2**20
_MOST_OPS, _DEEPEST_NEST, _MOST_CASES = 1000, 8, 8
_ACCESSES = (memref.LoadOp, memref.StoreOp, affine.LoadOp, affine.StoreOp)
_LOWER_BOUNDS, _UPPER_BOUNDS = ("arith.maxsi", "affine.max"), ("arith.minsi", "affine.min")

Cases = tuple[System, ...]
"""Any one of these holds, and never two."""


@dataclass(frozen=True, eq=False)
class Loop:
    op: Operation
    direction: int  # 1 if its dim counts up as the loop runs, and -1 if down
    bounds: System
    reach: int  # its dim is never further than this from zero


@dataclass(frozen=True, eq=False)
class Temporary:
    element: str
    loops: tuple[Loop, ...]  # it has an axis for each


Array = SSAValue | Temporary


class Cell(NamedTuple):
    array: Array
    indices: tuple[Form, ...]


@dataclass(frozen=True)
class Place:
    """A point in the nest's text, and the iterations that reach it."""

    op: Operation
    block: Block
    time: int
    loops: tuple[Loop, ...]
    cases: Cases


class Store(NamedTuple):
    place: Place
    cell: Cell
    value: SSAValue


def named(op: Operation) -> str:
    line = where(op).rpartition(":")[2]
    return f"the {op.name} of line {line}" if line else f"a {op.name}"


def temporary_at(place: Place, value: SSAValue) -> Cell:
    if not scalars.is_element(value.type):
        raise NotAffine(f"{named(place.op)} gives a {value.type}, which is no number")
    indices = tuple(map(Form.atom, range(len(place.loops))))
    return Cell(Temporary(str(value.type), place.loops), indices)


def read(root: Operation) -> Reader:
    """A loop that walks its arrays backward gets a dim that counts down, so that they do not."""
    reader = Reader(root, {}, Table())
    mirrors = reader.mirrors()
    return Reader(root, mirrors, reader.parameters) if mirrors else reader


class Reader:
    """Raises `NotAffine` unless it can read all of the nest."""

    def __init__(
        self, root: Operation, mirrors: Mapping[Operation, Form], parameters: Table[Any]
    ) -> None:
        """For a loop in `mirrors`, the dim is that form less the loop's count."""
        self.root, self._mirrors, self._forms = root, mirrors, Subscripts(root)
        self.parameters = parameters  # the nth is the atom f"n{n}"
        self.places: dict[Operation, Place] = {}
        self.loads: dict[SSAValue, tuple[Cell, Place]] = {}
        self.stores: list[Store] = []
        self.ends: dict[Loop, int] = {}
        self._counts: dict[int, Form] = {}  # of the loops being read, as a first reading has them
        self._clock = 0
        self._op(Place(root, cast(Block, root.parent), 0, (), ((),)), root)

    def form(self, value: SSAValue, place: Place) -> Form | None:
        found = self._forms.of(value) if value.type == IndexType() else None
        return found and self._closed(found, place)

    def mirrors(self) -> dict[Operation, Form]:
        """The loops that walk all their stores backward, or without stores, all their loads."""
        found: dict[Operation, list[Form | None]] = {}
        for accesses in ([(s.cell, s.place) for s in self.stores], [*self.loads.values()]):
            decided = set(found)
            for cell, place in accesses:
                for index in cell.indices if isinstance(cell.array, SSAValue) else ():
                    dim = max(dims_of(index), default=None)
                    if dim is not None and (op := place.loops[dim].op) not in decided:
                        offset = index + Form.atom(dim) if index.terms[dim] == -1 else None
                        found.setdefault(op, []).append(offset)
        return {op: first for op, (first, *rest) in found.items() if first and all(rest)}

    def _closed(self, form: Form, place: Place) -> Form:
        """With a name for each value from outside. No value of it may be near 64 bits."""
        closed = form.substitute(
            lambda a: Form.atom(a if isinstance(a, int | str) else f"n{self.parameters.number(a)}")
        )
        factors = map(abs, closed.terms.values())
        if _reach(closed, place.loops) > _LARGEST_FORM or max(factors, default=0) > _LARGEST_FACTOR:
            raise NotAffine(f"an index of {named(place.op)} may wrap around")
        return closed

    def _required(self, form: Form | None, place: Place, what: str) -> Form:
        if form is None:
            raise NotAffine(f"{what} of {named(place.op)} is not affine")
        return self._closed(form, place)

    def _next(self, place: Place, op: Operation) -> Place:
        self._clock += 1
        if self._clock > _MOST_OPS or len(place.loops) > _DEEPEST_NEST:
            raise NotAffine(f"it has over {_MOST_OPS} ops or {_DEEPEST_NEST} levels")
        return replace(place, op=op, time=self._clock)

    def _op(self, around: Place, op: Operation) -> None:
        place = self.places[op] = self._next(around, op)
        if isinstance(op, LoopOp):
            self._loop(place)
        elif isinstance(op, scf.IfOp | affine.IfOp):
            self._branch(place)
        elif isinstance(op, _ACCESSES) and op.results:
            self.loads[op.results[0]] = self._cell(op, place), place
        elif isinstance(op, _ACCESSES):
            self.stores.append(Store(place, self._cell(op, place), op.operands[0]))
        elif op.name == "arith.constant" and scalars.is_element(op.results[0].type):
            return
        elif op.name in ("affine.min", "affine.max"):
            return  # fine as a bound
        elif not scalars.op_string(op, False) and not (
            op.results and self.form(op.results[0], place)
        ):
            raise NotAffine(f"it holds {named(op)}")

    def _cell(self, op: Any, place: Place) -> Cell:
        kind = op.memref.type
        if not isinstance(kind, MemRefType) or strides_of(op.memref) is None:
            raise NotAffine(f"the memref of {named(op)} has a layout without strides")
        if not scalars.is_element(element_type(kind)):
            raise NotAffine(f"the memref of {named(op)} does not hold numbers")
        if not op.results and not has_distinct_elements(op.memref):
            raise NotAffine(f"the elements that {named(op)} writes may overlap each other")
        if isinstance(op, affine.LoadOp | affine.StoreOp):
            indices = self._forms.applied(op.map.data, op.indices)
        else:
            indices = [self._forms.of(value) for value in op.indices]
        return Cell(op.memref, tuple(self._required(i, place, "an index") for i in indices))

    def _limits(self, bound: loops.Bound, extremes: Sequence[str]) -> list[Form | None]:
        """A bound may be the greatest, or the least, of several."""
        if isinstance(bound, int):
            return [Form(bound)]
        if isinstance(bound, loops.Applied):
            symbols = len(bound.operands) - bound.dimensions
            indexing = AffineMap(bound.dimensions, symbols, (bound.expression,))
            return self._forms.applied(indexing, bound.operands)
        op = bound.owner
        if not isinstance(op, Operation) or op.name not in extremes or op not in self.places:
            return [self._forms.of(bound)]
        if op.dialect_name() == "affine":
            return self._forms.applied(loops.affine_map(op), op.operands)
        return [form for value in op.operands for form in self._limits(value, extremes)]

    def _loop(self, place: Place) -> None:
        op, dim = place.op, len(place.loops)
        body = op.regions[0].block
        if loops.is_unsigned(op) or body.args[0].type != IndexType():
            raise NotAffine(f"{named(op)} does not count in signed index values")
        (given,) = loops.ranges(op)
        lower, upper = (
            [self._required(f, place, "a bound") for b in side for f in self._limits(b, extremes)]
            for side, extremes in ((given.lower, _LOWER_BOUNDS), (given.upper, _UPPER_BOUNDS))
        )
        step = loops.constant(given.step)
        if step is None or not 0 < step <= _LARGEST_FACTOR or (step > 1 and len(lower) > 1):
            raise NotAffine(f"the step of {named(op)} is not a small constant")
        count, mirror = Form.atom(dim), self._mirrors.get(op)
        if mirror is not None:
            mirror = mirror.substitute(lambda a: self._counts.get(a) or Form.atom(a))
            count = mirror - count
        variable = count if step == 1 else lower[0] + count * step
        limits = tidy([*(variable - low for low in lower), *(u - variable - 1 for u in upper)])
        reach = 2 * max(_reach(form, place.loops) for form in (*lower, *upper))
        loop = Loop(op, -1 if mirror else 1, limits, reach + _reach(mirror or Form(), place.loops))
        self._forms.known[body.args[0]], self._counts[dim] = variable, count

        cells = [temporary_at(place, result) for result in op.results]
        for cell, init in zip(cells, op.operands[len(op.operands) - len(cells) :], strict=True):
            self.stores.append(Store(self._next(place, op), cell, init))
        cases = tuple(tidy([*case, *limits]) for case in place.cases)
        inside = self._next(Place(op, body, 0, (*place.loops, loop), cases), op)
        self.loads |= {arg: (cell, inside) for arg, cell in zip(body.args[1:], cells, strict=True)}
        self._block(inside, cells, _in_order_of_use(body))
        self.ends[loop] = self._results(place, cells).time

    def _block(self, inside: Place, cells: Sequence[Cell], order: Iterable[int]) -> None:
        for op in ops_of(inside.block):
            self._op(inside, op)
        for number in order:
            place = self._next(inside, cast(Operation, inside.block.last_op))
            self.stores.append(Store(place, cells[number], yielded_by(inside.block)[number]))

    def _results(self, place: Place, cells: Sequence[Cell]) -> Place:
        after = self._next(place, place.op)
        self.loads |= {r: (cell, after) for r, cell in zip(place.op.results, cells, strict=True)}
        return after

    def _branch(self, place: Place) -> None:
        op = place.op
        holds = (
            self._set(op, place)
            if isinstance(op, affine.IfOp)
            else self._test(op.operands[0], place)
        )
        cells = [temporary_at(place, result) for result in op.results]
        for region, own in zip(op.regions, (holds, _otherwise(holds)), strict=True):
            if (block := region.blocks.first) is not None and (cells or any(ops_of(block))):
                inside = replace(place, block=block, cases=_both(place.cases, own))
                self._block(inside, cells, range(len(cells)))
        self._results(place, cells)

    def _set(self, op: affine.IfOp, place: Place) -> Cases:
        given, forms = op.condition.data, []
        for constraint in given.constraints:
            difference = AffineMap(
                given.num_dims, given.num_symbols, (constraint.lhs - constraint.rhs,)
            )
            form = self._required(
                self._forms.single(difference, op.operands), place, "the condition"
            )
            signs = {AffineConstraintKind.ge: [1], AffineConstraintKind.le: [-1]}
            forms += [form * sign for sign in signs.get(constraint.kind, [1, -1])]
        return (tidy(forms),)

    def _test(self, value: SSAValue, place: Place) -> Cases:
        op = value.owner
        if (number := integer_constant(value)) is not None:
            return ((),) if number else ()
        if isinstance(op, arith.CmpiOp) and (left := self.form(op.lhs, place)):
            gap = self._required(self.form(op.rhs, place), place, "the condition") - left
            tests: list[Cases] = [  # eq, ne, slt, sle, sgt, sge
                ((gap, -gap),), ((gap - 1,), (-gap - 1,)), ((gap - 1,),), ((gap,),),
                ((-gap - 1,),), ((-gap,),),
            ]  # fmt: skip
            if op.predicate.value.data < len(tests):
                return tests[op.predicate.value.data]
        if isinstance(op, arith.AndIOp | arith.OrIOp | arith.XOrIOp | arith.SelectOp):
            first, second, *third = (self._test(each, place) for each in op.operands)
            if isinstance(op, arith.AndIOp):
                return _both(first, second)
            if not third:  # as a select
                second, third = (
                    (((),) if isinstance(op, arith.OrIOp) else _otherwise(second)),
                    [second],
                )
            return _both(first, second) + _both(_otherwise(first), third[0])
        raise NotAffine(f"the condition of {named(place.op)} is not affine")


def _reach(form: Form, around: Sequence[Loop]) -> int:
    return abs(form.constant) + sum(
        abs(factor) * (around[atom].reach if isinstance(atom, int) else LARGEST_PARAMETER)
        for atom, factor in form.terms.items()
    )


def _both(one: Cases, other: Cases) -> Cases:
    cases = (tidy([*a, *b]) for a in one for b in other)
    possible = tuple(case for case in cases if Form(-1) not in case)
    if len(possible) > _MOST_CASES:
        raise NotAffine("its conditions have too many cases")
    return possible


def _otherwise(cases: Cases) -> Cases:
    rest: Cases = ((),)
    for case in cases:
        rest = _both(rest, tuple((*case[:n], negated(form)) for n, form in enumerate(case)))
    return rest


def _in_order_of_use(body: Block) -> list[int]:
    """The carried values that change, each if possible after those that are computed from it."""
    uses: dict[SSAValue, set[int]] = {arg: {n} for n, arg in enumerate(body.args[1:])}
    for op in body.ops:
        used = set[int]().union(*(uses.get(value, ()) for value in op.operands))
        uses |= dict.fromkeys(op.results, used)
        if isinstance(op, _ACCESSES) and not op.results:
            uses.pop(op.operands[0], None) if op.operands[0].owner is not body else None
    yielded, order = yielded_by(body), list[int]()
    left = [n for n, value in enumerate(yielded) if value is not body.args[n + 1]]
    while left:
        free = (n for n in left if not any(n in uses.get(yielded[m], ()) for m in left if m != n))
        order.append(next(free, left[0]))
        left.remove(order[-1])
    return order
