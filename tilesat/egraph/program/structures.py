"""Loops, branches and other ops whose regions we understand, as nodes."""

from typing import cast

from xdsl.dialects.builtin import DYNAMIC_INDEX, ShapedType
from xdsl.ir import Block, Operation, OpResult, SSAValue

from tilesat.analysis import effects, loops
from tilesat.analysis.effects import Effect
from tilesat.analysis.loops import Applied, Bound
from tilesat.egraph.program.flags import name_and_flags
from tilesat.egraph.program.memory import Carried
from tilesat.egraph.program.nodes import BOOL, INDEX
from tilesat.egraph.program.outline import Scope, Statement, last_position
from tilesat.egraph.program.places import Part, part_of
from tilesat.egraph.program.recurrences import Counted
from tilesat.egraph.program.scalars import is_scalar
from tilesat.egraph.program.totality import erases
from tilesat.egraph.program.translation import Translation
from tilesat.ir.forall import ForallOp
from tilesat.ir.mixed import slice_of

_MAX_DEPTH = 12  # of the expressions that are copied or compared


class Structures(Translation):
    def structure(self, statement: Statement) -> None:
        forms = {"for": self._for, "while": self._while, "if": self._if, "forall": self._forall}
        if statement.form in ("for", "while", "if"):
            first, last = statement.arms[0], statement.arms[-1]
            self.nodes.fact("Ends", statement.id, last_position(first), last_position(last))
        forms.get(statement.form, self._regions)(statement)

    def _for(self, statement: Statement) -> None:
        op, nodes, s, (body,) = statement.op, self.nodes, statement.id, statement.arms
        split = len(op.operands) - len(op.results)
        statement.operands, inits = (
            self.uses(op.operands[:split]),
            self.hand_on(op.operands[split:]),
        )
        self._count(statement, is_droppable=True)
        thetas = [nodes.reserve(body.id) for _ in inits]
        self.bind(_block(body).args, [nodes.add("Iv", s, 0, home=body.id), *thetas], body)
        carried = self.memory.enter(statement)
        cells = [nodes.reserve(0) for _ in carried]
        ends = self.arm(body, carried, cells)
        nexts = self.hand_on(body.terminator.operands)
        home = nodes.home[self.header(statement)]
        for theta, init, next in zip(thetas, inits, nexts, strict=True):
            nodes.define(theta, "Theta", s, init, next)
            statement.members.append(nodes.add("Eta", s, init, next, home=home))
        self.bind(op.results, statement.members, statement.scope)
        self._close_cells(statement, carried, cells, ends)
        self._leave(statement, "CellEta", carried, [c.before.state for c in carried], ends)

    def _while(self, statement: Statement) -> None:
        op, nodes, s, (before, after) = statement.op, self.nodes, statement.id, statement.arms
        inits = self.hand_on(op.operands)
        thetas = [nodes.reserve(before.id) for _ in inits]
        self.bind(_block(before).args, thetas, before)
        nodes.fact("While", s)
        carried = self.memory.enter(statement)
        cells = [nodes.reserve(0) for _ in carried]
        mark = self.memory.begin(carried, cells)
        self.steps(before)
        exits = self.memory.states(carried)
        # What the first region opened must be in memory if the loop ends here.
        self.memory.settle(mark, carried, last_position(before), before)
        condition, *passed = before.terminator.operands
        statement.tests, forwarded = self.uses([condition]), self.hand_on(passed)
        first: dict[SSAValue, int] = dict(zip(_block(before).args, inits, strict=True))
        enters = self._on_entry(condition, _block(before), first, _MAX_DEPTH)
        if enters is not None:
            nodes.fact("in-Enters", s, enters)
        self.foresee(self.outline.where[last_position(before)][1])
        self.foresee(after.entry, enters)
        self.bind(_block(after).args, forwarded, before)
        self.steps(after)
        ends = self.memory.states(carried)
        self.memory.end(mark, carried, last_position(after), after)
        nexts = self.hand_on(after.terminator.operands)
        home = nodes.home[self.header(statement)]
        for theta, init, next in zip(thetas, inits, nexts, strict=True):
            nodes.define(theta, "Theta", s, init, next)
        results = [nodes.add("Last", s, value, home=home) for value in forwarded]
        statement.members = [*thetas, *results]
        self.bind(op.results, results, statement.scope)
        self._close_cells(statement, carried, cells, ends)
        self._leave(statement, "CellLast", carried, [c.before.state for c in carried], exits)

    def _if(self, statement: Statement) -> None:
        op, nodes, s = statement.op, self.nodes, statement.id
        statement.operands = self.uses(op.operands)
        condition = statement.operands[0] if op.name == "scf.if" else None
        if condition is not None:
            nodes.fact("in-Test", s, condition)
        carried = self.memory.enter(statement)
        states, yields = [], []
        for arm, bits in zip(statement.arms, (-1, 0), strict=True):
            taken = condition
            if condition is not None and not bits:
                true = self.scalars.constant(BOOL, -1)
                taken = self.scalars.compute("arith.xori", BOOL, 0, condition, true)
            self.foresee(arm.entry, taken)
            with self.assuming(condition, bits):
                states.append(self.arm(arm, carried))
                yields.append(self.hand_on(arm.terminator.operands) if arm.block else [])
        home = nodes.home[self.header(statement)]
        statement.members = [
            nodes.add("Gamma", s, *pair, home=home) for pair in zip(*yields, strict=True)
        ]
        self.bind(op.results, statement.members, statement.scope)
        self._leave(statement, "CellGamma", carried, *states)

    def _forall(self, statement: Statement) -> None:
        op, nodes, s, (body,) = (
            cast(ForallOp, statement.op),
            self.nodes,
            statement.id,
            statement.arms,
        )
        for bound in (*op.lower_bounds, *op.upper_bounds, *op.steps):
            if isinstance(bound, int):
                statement.operands.append(nodes.add("Static", bound))
            else:
                value = self.use(bound)
                statement.operands.append(nodes.add("Dynamic", value, home=nodes.home[value]))
        inits = self.uses(op.outputs)
        self._count(statement, is_droppable="mapping" not in op.properties)
        variables = [nodes.add("Iv", s, i, home=body.id) for i in range(op.rank)]
        shared = [nodes.add("Shared", s, i, init, home=body.id) for i, init in enumerate(inits)]
        self.bind(_block(body).args, [*variables, *shared], body)
        self.arm(body, self.memory.enter(statement))
        inserts = [[i for i in op.inserts if i.operands[1] is out] for out in op.shared_outs]
        writes = [self._writes(s, i, own) for i, own in enumerate(inserts)]
        home = nodes.home[self.header(statement)]
        for i, init in enumerate(inits):
            statement.members.append(nodes.add("Gather", s, i, init, writes[i], home=home))
            if _can_narrow(op.outputs[i], inserts[i]):
                nodes.fact("in-Narrows", s, i, init)
            for j in range(i):
                same: set[SSAValue] = {op.shared_outs[i], op.shared_outs[j]}
                if _are_alike(inserts[i], inserts[j], same, _MAX_DEPTH):
                    nodes.fact("Twins", s, j, i)
        self.bind(op.results, statement.members, statement.scope)

    def _writes(self, s: int, index: int, inserts: list[Operation]) -> int:
        writes = self.nodes.add("Unwritten", s, index)
        for insert in inserts:
            part = cast(Part, part_of(insert))
            address = self.values.address(part, self.uses(part.indices))
            writes = self.nodes.add("Write", writes, address, self.use(insert.operands[0]))
            self.nodes.origin[writes] = insert
        return writes

    def _regions(self, statement: Statement) -> None:
        """Any other op that only runs its regions, which hold their own terminators."""
        statement.operands = self.uses(statement.op.operands)
        self._count(statement, is_droppable=False)
        self.memory.enter(statement)
        for arm in statement.arms:
            self.foresee(arm.entry)
            values = arm.block.args if arm.block else ()
            statement.arguments.append([self.argument(arm.id) for _ in values])
            self.bind(values, statement.arguments[-1], arm)
            self.arm(arm, [])
            statement.tests += [cast(int, step.node) for step in arm.steps[-1:]]
        self.results(statement, self.header(statement))

    def _count(self, statement: Statement, is_droppable: bool) -> None:
        """Tell the rules about the ranges of a loop, and foresee whether its body runs."""
        nodes, s, conditions = self.nodes, statement.id, []
        ranges = loops.ranges(statement.op)
        for dimension, loop in enumerate(ranges):
            lower = self._extreme("arith.maxsi", loop.lower)
            upper = self._extreme("arith.minsi", loop.upper)
            if lower is None or upper is None:
                ranges = []
                break
            conditions.append(self.scalars.compute("arith.cmpi slt", BOOL, 0, lower, upper))
            if is_droppable:
                bounds = lower, upper, cast(int, self._bound(loop.step))
                nodes.fact("in-Range", s, dimension, *bounds)
        if loops.is_unsigned(statement.op):
            conditions = [self.scalars.compute("arith.cmpi ult", BOOL, 0, *statement.operands[:2])]
        elif not ranges:
            self.foresee(statement.arms[0].entry)
            return
        body = statement.arms[0].entry
        runs = self.scalars.all_of([] if body is statement.point else conditions)
        self.foresee(body, runs)
        if statement.form != "regions":
            nodes.fact("in-Runs", s, runs)
        if is_droppable and ranges:
            nodes.fact("Rank", s, len(ranges))
            type = _block(statement.arms[0]).args[0].type
            if statement.form == "for" and is_scalar(type):
                self.counted[s] = Counted(s, nodes.tables.types.number(type), *bounds, runs)

    def _extreme(self, name: str, bounds: tuple[Bound, ...]) -> int | None:
        first, *rest = map(self._bound, bounds)
        for other in rest:
            if first is None or other is None:
                return None
            first = self.scalars.compute(name, INDEX, 0, first, other)
        return first

    def _bound(self, bound: Bound) -> int | None:
        if isinstance(bound, Applied):
            return self.values.affine(bound, self.uses(bound.operands))
        return self.index(bound)

    def _on_entry(
        self, value: SSAValue, block: Block, first: dict[SSAValue, int], depth: int
    ) -> int | None:
        """What a value in a while's test is the first time round, if that is plain to see."""
        if value in first:
            return first[value]
        if not isinstance(value, OpResult) or value.op.parent is not block:
            return self.use(value)
        op = value.op
        if (literal := self.scalars.literal(op)) is not None:
            return literal
        is_scalar_op = all(is_scalar(v.type) for v in (*op.operands, *op.results))
        if not depth or not op.name.startswith("arith.") or effects.effect(op) is not Effect.NONE:
            return None
        described = name_and_flags(op)
        if (
            not is_scalar_op
            or described is None
            or len(op.results) > 1
            or len(op.operands) not in (1, 2)
        ):
            return None
        operands = [self._on_entry(operand, block, first, depth - 1) for operand in op.operands]
        if None in operands:
            return None
        (name, flags), type = described, self.nodes.tables.types.number(value.type)
        first[value] = self.scalars.compute(name, type, flags, *cast(list[int], operands))
        return first[value]

    def _close_cells(
        self, statement: Statement, carried: list[Carried], cells: list[int], ends: list[int]
    ) -> None:
        for cell, id, end in zip(carried, cells, ends, strict=True):
            self.nodes.define(id, "CellTheta", statement.id, cell.number, cell.before.state, end)

    def _leave(
        self, statement: Statement, kind: str, carried: list[Carried], *states: list[int]
    ) -> None:
        rows = zip(carried, *states, strict=True)
        after = [self.nodes.add(kind, statement.id, cell.number, a, b) for cell, a, b in rows]
        self.memory.leave(statement, carried, after)


def _block(scope: Scope) -> Block:
    return cast(Block, scope.block)


def _can_narrow(init: SSAValue, inserts: list[Operation]) -> bool:
    """Whether `init` is a cast that forgets sizes, which the static parts of the inserts fit."""
    if not isinstance(init, OpResult) or init.op.name != "tensor.cast":
        return False
    source = init.op.operands[0].type
    if not erases(source, init.type) or source == init.type:
        return False
    for insert in inserts:
        for extent, *numbers in zip(
            cast(ShapedType, source).get_shape(), *slice_of(insert), strict=True
        ):
            offset, size, stride = (
                n if isinstance(n, int) else d for n, d in zip(numbers, (0, 1, 0), strict=True)
            )
            if extent != DYNAMIC_INDEX and max(offset, offset + (size - 1) * stride) >= extent:
                return False
    return True


def _are_alike(a: list[Operation], b: list[Operation], same: set[SSAValue], depth: int) -> bool:
    """Whether two lists of ops compute the same, given that the values in `same` are equal."""
    if len(a) != len(b) or not depth:
        return False
    for x, y in zip(a, b, strict=True):
        if not _are_twins(x, y):
            return False
        for u, v in zip(x.operands, y.operands, strict=True):
            if u is v or {u, v} == same:
                continue
            if not isinstance(u, OpResult) or not isinstance(v, OpResult) or u.index != v.index:
                return False
            if not _are_alike([u.op], [v.op], same, depth - 1):
                return False
    return True


def _are_twins(x: Operation, y: Operation) -> bool:
    """Whether two ops without effects differ in their operands alone."""

    def shape(op: Operation) -> list[object]:
        return [
            (o.name, o.operand_types, o.result_types, o.properties, o.attributes) for o in op.walk()
        ]

    if not effects.only_computes(x) or shape(x) != shape(y):
        return False
    return all(p.is_structurally_equivalent(q) for p, q in zip(x.regions, y.regions, strict=True))
