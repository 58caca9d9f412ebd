"""What the code of every step needs: the PE's position, its memory, and integers for addresses."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import NamedTuple, cast

from xdsl.dialects import csl
from xdsl.dialects.builtin import AffineMapAttr, IntegerType, i16, i32
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.ir.affine import AffineConstantExpr, AffineDimExpr, AffineExpr, AffineMap

from tilesat.analysis.linear import Linear
from tilesat.csl.declarations import Declarations
from tilesat.csl.ops import MEM1D, MEM4D, arithmetic, moved
from tilesat.extract.wafer.layouts import Cut, Grid
from tilesat.extract.wafer.steps import LONGEST_STRIDE, Buffer, Span
from tilesat.ir.build import make

Number = Linear[SSAValue]
"""An integer. Its atoms are `i32` where they count across the grid, and `i16` within a PE."""
Case = tuple[Callable[[], SSAValue] | None, Callable[[], object]]
"""What writes a condition, and what writes the code for when it holds."""


class Place(NamedTuple):
    """Where a buffer is."""

    array: SSAValue
    offset: int
    variable: SSAValue
    """`array`, or if that is a pointer, one of the variables that it may point to."""


class Pe:
    def __init__(self, top: Declarations, position: Sequence[SSAValue], grid: Grid) -> None:
        self.top, self.code, self.grid = top, top.code, grid
        self._position = position
        self.places: dict[object, Place] = {}
        """By the buffer's key."""
        self.values: dict[SSAValue, SSAValue] = {}
        """For the scalars of the program."""
        self.blocks: dict[Cut, SSAValue] = {}
        """Inside a stream, the number of each feed's present block."""

    def coordinate(self, side: int, type_: IntegerType = i16) -> SSAValue:
        return arithmetic(self.code, "arith.index_cast", type_, self._position[side])

    def block_start(self, cut: Cut) -> Number:
        """The first index of the block that this PE has."""
        if not cut.sides:
            return Linear(0, {self.blocks[cut]: cut.block})
        weights = zip(cut.sides, (1, self.grid[0]), strict=False)
        return Linear(0, {self._position[side]: weight * cut.block for side, weight in weights})

    def integer(self, number: Number | int, type_: IntegerType = i16) -> SSAValue:
        """The sum wraps, so it is right if its value fits."""
        code, number = self.code, Linear(number) if isinstance(number, int) else number
        wide = {atom: c for atom, c in number.terms.items() if atom.type != i16}
        terms = []
        if wide and type_ == i16:
            whole = self.integer(Linear(number.constant, wide), i32)
            terms.append(arithmetic(code, "arith.trunci", i16, whole))
            number -= Linear(number.constant, wide)
        for atom, coefficient in number.terms.items():
            if atom in self._position:
                atom = self.coordinate(self._position.index(atom), type_)
            elif atom.type != type_:
                atom = arithmetic(code, "arith.extsi", type_, atom)
            if coefficient != 1:
                atom = arithmetic(code, "arith.muli", type_, atom, self.integer(coefficient, type_))
            terms.append(atom)
        if number.constant or not terms:
            half = 1 << type_.bitwidth - 1
            terms.append(code.scalar_constant(type_, (number.constant + half) % (2 * half) - half))
        return reduce(lambda a, b: arithmetic(code, "arith.addi", type_, a, b), terms)

    def extreme(self, op: str, numbers: Sequence[Number], type_: IntegerType = i32) -> Number:
        """The least of them for `arith.minsi`, and the greatest for `arith.maxsi`."""
        first, *others = dict.fromkeys(numbers)
        if not others:
            return first
        values = [self.integer(number, type_) for number in (first, *others)]
        return Linear.atom(reduce(lambda a, b: arithmetic(self.code, op, type_, a, b), values))

    def compare(self, predicate: str, left: SSAValue, right: SSAValue | int) -> SSAValue:
        right = (
            self.integer(right, cast(IntegerType, left.type)) if isinstance(right, int) else right
        )
        return self.code.compare(predicate, left, right)

    def is_first(self, sides: Sequence[int], predicate: str = "eq") -> SSAValue:
        """Whether the PE is the first along all these sides, or with "ne" whether it is not."""
        coordinates = [self.coordinate(side) for side in sides]
        total = reduce(lambda a, b: arithmetic(self.code, "arith.addi", i16, a, b), coordinates)
        return self.compare(predicate, total, 0)

    def cases(self, *cases: Case) -> None:
        """Write an `if`, `else if` and so on. The last condition is None, which always holds."""
        (condition, write), *rest = cases
        if condition is None:
            write()
            return
        holds, blocks = condition(), (Block(), Block())
        bodies: list[Callable[[], object]] = [write, partial(self.cases, *rest)]
        for block, body in zip(blocks, bodies, strict=True):
            with self.code.inside(block):
                body()
                self.code.effect("scf.yield", [])
        self.code.add(make("scf.if", [holds], [], {}, list(map(Region, blocks))))

    @contextmanager
    def counting(self, name: str, low: Number, high: Number, step: int = 1) -> Iterator[Number]:
        bounds, block = [self.integer(n) for n in (low, high, step)], Block(arg_types=[i16])
        block.args[0].name_hint = name
        with self.code.inside(block):
            yield Linear.atom(block.args[0])
            self.code.effect("scf.yield", [])
        self.code.add(make("scf.for", [*bounds, []], [], {}, [Region(block)]))

    def index(self, buffer: Buffer, offset: Number) -> tuple[SSAValue, SSAValue]:
        """The array and the index for a load or a store."""
        array, first, _ = self.places[buffer.key]
        if (known := (offset + first).static) is not None:
            return array, self.code.number(known)
        number = self.integer(offset + first)
        return array, arithmetic(self.code, "arith.index_cast", self.code.number(0).type, number)

    def descriptor(
        self,
        buffer: Buffer,
        loops: Sequence[tuple[Number, int]],
        lengths: Mapping[Number, Sequence[int]],
        made: dict[object, SSAValue],
    ) -> SSAValue:
        """A DSD with the length and the step of each loop, at the start of the buffer's array.

        `lengths` has the values that each length which is not known may take, and `made` the DSDs
        that can be used again.
        """
        place, loops = self.places[buffer.key], _merged(loops)

        def build() -> SSAValue:
            if len(loops) == 1 and loops[0][1] <= LONGEST_STRIDE:
                return self._memory_dsd(place.array, loops, MEM1D)
            dsd = self._picked(place.variable, loops, lengths)
            if place.array is place.variable:
                return dsd
            based = csl.SetDsdBaseAddrOp.build(operands=[dsd, place.array], result_types=[MEM4D])
            return self.code.add(based).results[0]

        key = (place.array, *loops)
        if key not in made:
            made[key] = build()
        return made[key]

    def _picked(
        self,
        variable: SSAValue,
        loops: Sequence[tuple[Number, int]],
        lengths: Mapping[Number, Sequence[int]],
    ) -> SSAValue:
        """A `mem4d_dsd`, from among those for each length."""
        unknown = next((length for length, _ in loops if length.terms), None)
        if unknown is None:
            return self._memory_dsd(variable, loops, MEM4D)
        picked = None
        for value in lengths[unknown]:
            known = [(Linear[SSAValue](value) if n == unknown else n, step) for n, step in loops]
            dsd = self._picked(variable, known, lengths)
            if picked is not None:
                is_it = self.compare("eq", self.integer(unknown), value)
                dsd = arithmetic(self.code, "arith.select", MEM4D, is_it, dsd, picked)
            picked = dsd
        return cast(SSAValue, picked)

    def _memory_dsd(
        self, array: SSAValue, loops: Sequence[tuple[Number, int]], type_: Attribute
    ) -> SSAValue:
        index: AffineExpr = AffineConstantExpr(0)
        for number, (_, step) in enumerate(loops):
            index += AffineDimExpr(number) * step
        op = csl.GetMemDsdOp.build(
            operands=[array, [self.integer(length) for length, _ in loops]],
            result_types=[type_],
            properties={"tensor_access": AffineMapAttr(AffineMap(len(loops), 0, (index,)))},
        )
        return self.code.add(op).results[0]

    def at(self, dsd: SSAValue, buffer: Buffer, offset: Number) -> SSAValue:
        """A `descriptor` of the buffer, moved to that element of it."""
        offset += self.places[buffer.key].offset
        if offset.static == 0:
            return dsd
        return moved(self.code, dsd, self.integer(offset), buffer.array.element)

    def span(self, span: Span) -> SSAValue:
        loops = [(Linear[SSAValue](span.runs), span.step), (Linear[SSAValue](span.length), 1)]
        return self.at(
            self.descriptor(span.buffer, loops, {}, {}), span.buffer, Linear(span.offset)
        )


def _merged(loops: Sequence[tuple[Number, int]]) -> list[tuple[Number, int]]:
    """As few loops as visit the same elements in the same order."""
    merged: list[tuple[Number, int]] = []
    for length, step in (loop for loop in loops if loop[0].static != 1):
        if (
            merged
            and not (length.terms or merged[-1][0].terms)
            and merged[-1][1] == length.constant * step
        ):
            length *= merged.pop()[0].constant
        merged.append((length, step))
    return merged or [(Linear(1), 1)]
