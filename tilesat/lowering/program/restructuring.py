"""The copies that the `restructure` rules offer: unswitching, peeling, unrolling and inlining."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, cast

from xdsl.dialects.builtin import AffineMapAttr, IndexType, IntegerAttr, i64
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.ir.affine import AffineMap

from tilesat.analysis import loops
from tilesat.analysis.symbols import Symbols
from tilesat.egraph.engine.graph import Graph
from tilesat.egraph.program.loop_facts import callee_of
from tilesat.egraph.program.translation import Unit
from tilesat.extract.estimate import Prices
from tilesat.extract.search import Decision
from tilesat.ir.build import make
from tilesat.lowering.program import decisions, operations
from tilesat.rules.equations import PREDICATES

Values = Sequence[SSAValue]
Build = Callable[[Block], Values]  # appends the replacement of an op, and gives its results
_ORDER = ("Inline", "Unroll", "Unswitch", "PeelFirst", "PeelLast")


class Offer(NamedTuple):
    op: Operation
    rule: str
    what: str
    build: Callable[[Block], Values | None]  # None if the op is not ready, as with `hoist` off


class Offers:
    """What the rules have offered in one e-graph."""

    def __init__(self, graph: Graph) -> None:
        self._rows: dict[int, list[tuple[int, tuple[int, ...]]]] = defaultdict(list)
        for rank, relation in enumerate(_ORDER):
            for position, *rest in sorted(graph[relation]):
                self._rows[position].append((rank, tuple(rest)))

    def of(self, unit: Unit) -> list[Offer]:
        """Calls and short loops first, and otherwise outer loops before inner ones."""
        ops = {step.id: step.op for step in unit.outline.steps.values()} if self._rows else {}
        rows = sorted(
            (rank, at, rest) for at in ops if at in self._rows for rank, rest in self._rows[at]
        )
        return [_offer(_ORDER[rank], ops[at], rest, ops) for rank, at, rest in rows]


def take(offers: Iterable[Offer], prices: Prices) -> list[Decision]:
    """Make the replacements that cost less, but for those in or around one that is made."""
    taken: list[Decision] = []
    touched: set[Operation] = set()
    for op, rule, what, build in offers:
        if op in touched:
            continue
        block = Block()
        results = build(block)
        if results is None or sum(prices.terms(list(block.ops))) >= prices.op(op):
            block.drop_all_references()
            continue
        taken.append(decisions.restructured(op, what, rule))
        touched.update(op.walk())
        around = op.parent_op()
        while around is not None:
            touched.add(around)
            around = around.parent_op()
        home = cast(Block, op.parent)
        home.insert_ops_before([block.detach_op(new) for new in list(block.ops)], op)
        for old, new in zip(op.results, results, strict=True):
            new.name_hint = new.name_hint or old.name_hint
            old.replace_all_uses_with(new)
        home.erase_op(op)
    return taken


def _offer(
    relation: str, op: Operation, row: tuple[int, ...], ops: Mapping[int, Operation]
) -> Offer:
    if relation == "Inline":
        return Offer(op, "inline-call", "is replaced by its callee's body", partial(_inline, op))
    if relation == "Unroll":
        return Offer(op, "unroll", f"is unrolled {row[0]} times", partial(_unroll, op))
    branch = ops[row[0]]
    if relation == "Unswitch":
        what = "is copied for each value of a condition that it does not change"
        return Offer(op, "unswitch", what, partial(_unswitch, op, branch))
    side = "first" if relation == "PeelFirst" else "last"
    build = partial(_peel, op, branch, bool(row[1]), side == "first")
    return Offer(op, f"peel-{side}", f"has its {side} iteration peeled off", build)


def _inline(call: Operation, block: Block) -> Values:
    body = cast(Operation, callee_of(call, Symbols(call))).regions[0].block
    return _Copy({}).body(body, call.operands, block)


def _unroll(loop: Operation, block: Block) -> Values | None:
    (counted,) = loops.ranges(loop)
    if loops.trip_count(counted) is None:
        return None
    lower, upper, step = (
        cast(int, loops.constant(b)) for b in (counted.lower[0], counted.upper[0], counted.step)
    )
    body, carried = loop.regions[0].block, _inits(loop)
    for number in range(lower, upper, step):
        counter = _add(block, operations.constant(body.args[0].type, number), loop)
        carried = _Copy({}).body(body, [*counter, *carried], block)
    return carried


def _unswitch(loop: Operation, branch: Operation, block: Block) -> Values | None:
    if loop.is_ancestor(branch.operands[0].owner):
        return None

    def side(is_taken: bool, inner: Block) -> Values:
        return _Copy({branch.operands[0]: is_taken}).op(loop, inner).results

    return _if(branch.operands[0], partial(side, True), partial(side, False), loop, block)


def _peel(
    loop: Operation, branch: Operation, there: bool, is_first: bool, block: Block
) -> Values | None:
    """`there` is the branch's condition in the iteration that is peeled."""
    (counted,), condition = loops.ranges(loop), branch.operands[0]
    if len(counted.lower) != 1 or len(counted.upper) != 1:
        return None
    lower, upper = (_value(b, 0, loop, block) for b in (counted.lower[0], counted.upper[0]))

    def one(counter: SSAValue, carried: Values, inner: Block) -> Values:
        return _Copy({condition: there}).body(loop.regions[0].block, [counter, *carried], inner)

    def whole(inner: Block) -> Values:
        side, sign = (0, 1) if is_first else (1, -1)
        bound, step = (counted.lower, counted.upper)[side][0], counted.step
        carried = one(lower, _inits(loop), inner) if is_first else _inits(loop)
        if isinstance(step, SSAValue):
            name, end = ("arith.addi", lower) if is_first else ("arith.subi", upper)
            (edge,) = _add(inner, make(name, [end, step]), loop)
        else:
            edge = _value(bound, sign * step, loop, inner)
        rest = _Copy({condition: not there}).op(loop, inner)
        rest.operands = [*loop.operands[: len(loop.operands) - len(carried)], *carried]
        if isinstance(step, SSAValue):
            rest.operands[side] = edge
        else:
            name = ("lowerBoundMap", "upperBoundMap")[side]
            rest.properties[name] = _shifted(loops.affine_map(loop, name), sign * step)
        return rest.results if is_first else one(edge, rest.results, inner)

    if loops.trip_count(counted):
        return whole(block)
    less = {"predicate": IntegerAttr(PREDICATES["arith.cmpi"].index("slt"), i64)}
    (runs,) = _add(block, make("arith.cmpi", [lower, upper], None, less), loop)
    return _if(runs, whole, lambda _: _inits(loop), loop, block)


def _value(bound: loops.Bound, offset: int, loop: Operation, block: Block) -> SSAValue:
    """A bound of an `affine.for` plus `offset`, in a form that affine ops accept; or an scf one."""
    if not isinstance(bound, loops.Applied):
        return cast(SSAValue, bound)
    if (number := loops.constant(bound)) is not None:
        return _add(block, operations.constant(IndexType(), number + offset), loop)[0]
    map = AffineMap(bound.dimensions, len(bound.operands) - bound.dimensions, (bound.expression,))
    applied = make("affine.apply", [bound.operands], [IndexType()], {"map": _shifted(map, offset)})
    return _add(block, applied, loop)[0]


def _shifted(map: AffineMap, offset: int) -> AffineMapAttr:
    return AffineMapAttr(AffineMap(map.num_dims, map.num_symbols, (map.results[0] + offset,)))


def _inits(loop: Operation) -> Values:
    return loop.operands[len(loop.operands) - len(loop.results) :]


def _if(
    condition: SSAValue, then: Build, otherwise: Build, origin: Operation, block: Block
) -> Values:
    regions = [Region(Block()), Region(Block())]
    for build, region in zip((then, otherwise), regions, strict=True):
        region.block.add_op(make("scf.yield", [build(region.block)]))
    return _add(block, make("scf.if", [condition], origin.result_types, regions=regions), origin)


def _add(block: Block, op: Operation, origin: Operation) -> Values:
    op.location = origin.location
    block.add_op(op)
    return op.results


class _Copy:
    """Copies ops. A branch or a select on a condition that is `known` becomes the side it takes."""

    def __init__(self, known: Mapping[SSAValue, bool]) -> None:
        self._known = known
        self._values: dict[SSAValue, SSAValue] = {}

    def body(self, body: Block, arguments: Values, block: Block) -> Values:
        """Append the ops of `body` to `block`, and give the operands of its terminator."""
        self._values.update(zip(body.args, arguments, strict=True))
        *ops, end = body.ops
        for op in ops:
            self._step(op, block)
        return [self._values.get(value, value) for value in end.operands]

    def op(self, op: Operation, block: Block) -> Operation:
        if any(len(region.blocks) > 1 for region in op.regions):
            block.add_op(new := op.clone(self._values))
            return new
        new = op.clone_without_regions(self._values)
        for old, region in zip(op.regions, new.regions, strict=True):
            for body in old.blocks:
                region.add_block(Block(arg_types=body.arg_types))
                operations.name_like(region.block.args, body.args)
                self._values.update(zip(body.args, region.block.args, strict=True))
                for inner in body.ops:
                    self._step(inner, region.block)
        block.add_op(new)
        return new

    def _step(self, op: Operation, block: Block) -> None:
        if op.name not in ("scf.if", "arith.select") or op.operands[0] not in self._known:
            self.op(op, block)
            return
        side = 0 if self._known[op.operands[0]] else 1
        if op.name == "arith.select":
            self._values[op.results[0]] = self._values.get(
                op.operands[1 + side], op.operands[1 + side]
            )
        elif op.regions[side].blocks:
            results = self.body(op.regions[side].block, (), block)
            self._values.update(zip(op.results, results, strict=True))
