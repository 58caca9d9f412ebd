"""The one way to write IR: ops, loops, index arithmetic, and no value computed twice."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple, cast

from xdsl.dialects.arith import CMPI_COMPARISON_OPERATIONS
from xdsl.dialects.builtin import (
    AffineMapAttr,
    AnyFloat,
    DenseIntOrFPElementsAttr,
    FloatAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    LocationAttr,
    VectorType,
    i1,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.ir.affine import AffineConstantExpr, AffineDimExpr, AffineExpr, AffineMap

from tilesat.ir.build import make
from tilesat.ir.forall import ForallOp, InParallelOp

INDEX = IndexType()
Group = SSAValue | Sequence[SSAValue]


class Index(NamedTuple):
    """`base + offset`. Keeping the constant apart lets unrolled accesses share their base."""

    base: SSAValue | None
    offset: int = 0

    def plus(self, offset: int) -> "Index":
        return Index(self.base, self.offset + offset)


ZERO = Index(None)


class Builder:
    """Appends ops to `block`, by default a new one that `insert_before` empties into the module.

    Constants go ahead of all else that it has written, and each is written once.
    """

    def __init__(self, location: LocationAttr | None = None, block: Block | None = None) -> None:
        self.location = location  # of the ops that follow
        self._block = self._top = Block() if block is None else block
        self._last_invariant = self._top.last_op
        self._is_invariant = False
        self._scopes: list[dict[Hashable, SSAValue]] = [{}]

    def insert_before(self, anchor: Operation) -> None:
        """Move all that was written to just before `anchor`."""
        for op in list(self._top.ops):
            op.detach()
            cast(Block, anchor.parent).insert_op_before(op, anchor)
        self._last_invariant, self._scopes = None, [{}]

    def replace(self, original: Operation) -> None:
        """Put all that was written in place of `original`, which has no results in use."""
        self.insert_before(original)
        original.detach()
        original.erase()

    def add(self, op: Operation) -> Operation:
        if self.location is not None:
            op.location = self.location
        if not self._is_invariant:
            self._block.add_op(op)
            return op
        if self._last_invariant is not None:
            self._top.insert_op_after(op, self._last_invariant)
        elif self._top.first_op is not None:
            self._top.insert_op_before(op, self._top.first_op)
        else:
            self._top.add_op(op)
        self._last_invariant = op
        return op

    def value(
        self, name: str, operands: Sequence[Group], result: Attribute, /, **properties: Attribute
    ) -> SSAValue:
        return self.add(make(name, operands, [result], properties)).results[0]

    def effect(self, name: str, *operands: Group) -> None:
        self.add(make(name, operands, []))

    def once(self, key: Hashable, build: Callable[[], SSAValue]) -> SSAValue:
        """The value that was built for `key` here or further out, or else a new one."""
        for scope in reversed(self._scopes):
            if key in scope:
                return scope[key]
        self._scopes[-1][key] = value = build()
        return value

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        """Write to `block`, which sees the values written so far and keeps its own to itself."""
        before = self._block, self._scopes
        self._block, self._scopes = block, [*self._scopes, {}]
        yield
        self._block, self._scopes = before

    def invariant(self, key: Hashable, build: Callable[[], SSAValue]) -> SSAValue:
        """Like `once`, for a value that needs only other invariant ones, and so goes first."""
        before = self._is_invariant, self._scopes
        self._is_invariant, self._scopes = True, self._scopes[:1]
        value = self.once(key, build)
        self._is_invariant, self._scopes = before
        return value

    def constant(self, attribute: Attribute, kind: Attribute) -> SSAValue:
        return self.invariant(
            ("constant", str(attribute)),  # 0.0 and -0.0 differ as text
            lambda: self.value("arith.constant", [], kind, value=attribute),
        )

    def scalar_constant(self, kind: Attribute, value: float) -> SSAValue:
        if isinstance(kind, IntegerType | IndexType):
            return self.constant(IntegerAttr(int(value), kind), kind)
        return self.constant(FloatAttr(value, cast(AnyFloat, kind)), kind)

    def vector_constant(self, element: Attribute, values: Sequence[float]) -> SSAValue:
        kind = VectorType(element, [len(values)])
        return self.constant(DenseIntOrFPElementsAttr.from_list(kind, values), kind)  # type: ignore

    def number(self, number: int) -> SSAValue:
        def build() -> SSAValue:
            value = self.value("arith.constant", [], INDEX, value=IntegerAttr(number, INDEX))
            value.name_hint = f"c{number}".replace("-", "m")
            return value

        return self.invariant(number, build)

    def index(self, index: Index) -> SSAValue:
        base, offset = index
        if base is None:
            return self.number(offset)
        if offset == 0:
            return base
        return self.once(
            index, lambda: self.value("arith.addi", [base, self.number(offset)], INDEX)
        )

    def affine(self, expr: AffineExpr, operands: Sequence[SSAValue]) -> SSAValue:
        attribute = AffineMapAttr(AffineMap(len(operands), 0, (expr,)))
        return self.once(
            (expr, *operands), lambda: self.value("affine.apply", [operands], INDEX, map=attribute)
        )

    def sum(self, terms: Iterable[tuple[Index, int]], offset: int = 0) -> Index:
        """`offset` plus each index times its coefficient."""
        bases: dict[SSAValue, int] = {}
        for index, coefficient in terms:
            offset += coefficient * index.offset
            if index.base is not None:
                bases[index.base] = bases.get(index.base, 0) + coefficient
        bases = {base: coefficient for base, coefficient in bases.items() if coefficient}
        if list(bases.values()) in ([], [1]):
            return Index(next(iter(bases), None), offset)
        expr: AffineExpr = AffineConstantExpr(0)
        for position, coefficient in enumerate(bases.values()):
            expr += AffineDimExpr(position) * coefficient
        return Index(self.affine(expr, list(bases)), offset)

    def function_of(self, index: Index, function: Callable[[AffineExpr], AffineExpr]) -> Index:
        """An affine function of one index, folded if that is a constant."""
        expr = function(AffineDimExpr(0))
        if index.base is None:
            return Index(None, expr.eval([index.offset], []))
        return Index(self.affine(expr, [self.index(index)]))

    def difference(self, left: Index, right: Index) -> Index:
        return self.sum([(left, 1), (right, -1)])

    def remainder(self, index: Index, divisor: int) -> Index:
        return self.function_of(index, lambda d: d % divisor)

    def ceil_div(self, index: Index, divisor: int) -> Index:
        return index if divisor == 1 else self.function_of(index, lambda d: d.ceil_div(divisor))

    def minimum(self, left: Index, right: Index) -> Index:
        if left.base is right.base:
            return Index(left.base, min(left.offset, right.offset))
        operands = [self.index(left), self.index(right)]
        return Index(
            self.once(("min", *operands), lambda: self.value("arith.minsi", operands, INDEX))
        )

    def maximum(self, left: Index, right: Index) -> Index:
        if left.base is right.base:
            return Index(left.base, max(left.offset, right.offset))
        operands = [self.index(left), self.index(right)]
        return Index(
            self.once(("max", *operands), lambda: self.value("arith.maxsi", operands, INDEX))
        )

    def compare(self, predicate: str, left: SSAValue, right: SSAValue) -> SSAValue:
        """`predicate` is as `arith.cmpi` spells it."""
        number = IntegerAttr(CMPI_COMPARISON_OPERATIONS.index(predicate), i64)
        return self.value("arith.cmpi", [left, right], i1, predicate=number)

    def all(self, flags: Sequence[SSAValue]) -> SSAValue:
        return reduce(lambda a, b: self.value("arith.andi", [a, b], i1), flags)

    def loop(
        self,
        name: str,
        bounds: tuple[Index, Index, int],
        carried: Mapping[Hashable, SSAValue],
        body: Callable[[Index, dict[Hashable, SSAValue]], Mapping[Hashable, SSAValue]],
    ) -> dict[Hashable, SSAValue]:
        """An `scf.for` that passes `carried` through `body`; no loop if it runs at most once."""
        low, high, step = bounds
        if low.base is high.base and high.offset - low.offset <= step:
            return dict(body(low, dict(carried)) if high.offset > low.offset else carried)
        limits = [self.index(low), self.index(high), self.number(step)]
        kinds = [value.type for value in carried.values()]
        block = Block(arg_types=[INDEX, *kinds])
        block.args[0].name_hint = name
        with self.inside(block):
            after = body(Index(block.args[0]), dict(zip(carried, block.args[1:], strict=True)))
            self.effect("scf.yield", [after[key] for key in carried])
        op = self.add(
            make("scf.for", [*limits, list(carried.values())], kinds, {}, [Region(block)])
        )
        return dict(zip(carried, op.results, strict=True))

    @contextmanager
    def when(self, conditions: Sequence[SSAValue]) -> Iterator[None]:
        """What is written inside runs only if all of `conditions` hold."""
        if not conditions:
            yield
            return
        condition, then = self.all(conditions), Block()
        with self.inside(then):
            yield
            self.effect("scf.yield", [])
        self.add(make("scf.if", [condition], [], {}, [Region(then), Region()]))

    def either(
        self,
        conditions: Sequence[SSAValue],
        then: Callable[[], Sequence[SSAValue]],
        otherwise: Callable[[], Sequence[SSAValue]],
    ) -> Sequence[SSAValue]:
        """What `then` writes and returns if all of `conditions` hold, and else `otherwise`."""
        if not conditions:
            return then()
        condition, blocks = self.all(conditions), [Block(), Block()]
        for block, write in zip(blocks, (then, otherwise), strict=True):
            with self.inside(block):
                self.effect("scf.yield", results := write())
        types, regions = [value.type for value in results], [Region(block) for block in blocks]
        return self.add(make("scf.if", [condition], types, {}, regions)).results

    def versioned(
        self,
        conditions: Sequence[SSAValue],
        write: Callable[[], Sequence[SSAValue]],
        fallback: Sequence[Operation],
        wanted: Sequence[SSAValue] = (),
    ) -> Sequence[SSAValue]:
        """What `write` writes if all of `conditions` hold, and else a copy of the ops `fallback`.

        `write` returns what stands for the results of those ops that are `wanted`.
        """

        def copy() -> list[SSAValue]:
            copies: dict[SSAValue, SSAValue] = {}
            self._block.add_ops([op.clone(copies) for op in fallback])
            return [copies[value] for value in wanted]

        return self.either(conditions, write, copy)

    def nest(
        self, counts: Sequence[Index], body: Callable[[Sequence[Index]], None], is_parallel: bool
    ) -> None:
        """Loops from 0 to each count around `body`, or one `scf.forall` over them all."""
        if not counts:
            body(())
        elif is_parallel:
            block = Block(arg_types=[INDEX] * len(counts))
            ends = [n.offset if n.base is None else self.index(n) for n in counts]
            with self.inside(block):
                body([Index(argument) for argument in block.args])
                self.add(InParallelOp([]))
            self.add(ForallOp([0] * len(ends), ends, [1] * len(ends), [], Region(block)))
        else:

            def inner(
                at: Index, carried: Mapping[Hashable, SSAValue]
            ) -> Mapping[Hashable, SSAValue]:
                self.nest(counts[1:], lambda rest: body([at, *rest]), False)
                return carried

            self.loop("tile", (ZERO, counts[0], 1), {}, inner)

    @contextmanager
    def forall(self, count: int | SSAValue) -> Iterator[Index]:
        block = Block(arg_types=[INDEX])
        block.args[0].name_hint = "thread"
        with self.inside(block):
            yield Index(block.args[0])
            self.add(InParallelOp([]))
        self.add(ForallOp([0], [count], [1], [], Region(block)))
