"""Loops, branches and foralls, with just the values that the selection has them carry."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast

from xdsl.dialects.builtin import IndexType, i32
from xdsl.ir import Block, Operation, Region, SSAValue

from tilesat.egraph.program.outline import Scope, Statement
from tilesat.ir import mixed
from tilesat.ir.forall import ForallOp, InParallelOp
from tilesat.lowering.program import operations
from tilesat.lowering.program.operations import like, name_like
from tilesat.lowering.program.placement import NO_NEEDS, Conflict, Needs, Placed
from tilesat.lowering.program.walk import Built, Results, Walk

Slot = tuple[int, int]  # the classes of a carried value's init and next


class Structures(Walk):
    def structure(self, statement: Statement, header: int) -> Built:
        forms = {"for": self._for, "while": self._while, "if": self._if, "forall": self._forall}
        return forms.get(statement.form, self._regions)(statement, header)

    def inline(self, statement: Statement, arm: Scope) -> None:
        placement = self.placement
        self.steps(arm)
        for at in self.members(statement, "Gather"):
            result = placement.require(self.selection.nodes[at].children[0])
            for op in self._inserts(at, result, "tensor.insert_slice"):
                op.operands[1] = result
                placement.removable.append(op)
                (result,) = placement.put(op, placement.depth)
            placement.bind(at, Placed((result,), placement.depth))

    @contextmanager
    def _arm(self, scope: Scope, block: Block) -> Iterator[None]:
        """Open a block, and afterwards charge the one around it with what it used and did."""
        outer, depth = self.placement.frames[-1], self.placement.depth
        with self.placement.opened(scope, block) as frame:
            yield
        outer.uses |= {used for used in frame.uses if used <= depth}
        outer.has_effect |= frame.has_effect

    def _bind(self, at: int, value: SSAValue, needs: Needs = NO_NEEDS) -> None:
        self.placement.bind(at, Placed((value,), self.placement.depth, needs))

    def _ranked(self, statement: Statement, *kinds: str) -> dict[int, int | None]:
        """The members of these kinds, each with its index in the input, in that order."""
        originals = statement.members[-len(statement.op.results) :] if statement.op.results else []
        index = {
            self.selection.of_input.get(id): i for i, id in reversed(list(enumerate(originals)))
        }
        members = self.members(statement, *kinds)
        return {
            at: index.get(at)
            for at in sorted(members, key=lambda at: index.get(at, len(index) + at))
        }

    def _slots(self, statement: Statement) -> dict[Slot, int | None]:
        """What a loop carries, each with its index in the input, in that order."""
        of_input, defined = self.selection.of_input, self.placement.unit.nodes.defined
        index: dict[tuple[int | None, ...], int] = {}
        for i, id in enumerate(statement.members):
            if defined[id][0] != "Last":
                index.setdefault(tuple(of_input.get(value) for value in defined[id][1][1:]), i)
        slots = [self._slot(at) for at in self.members(statement, "Theta", "Eta")]
        ordered = sorted(slots, key=lambda slot: (index.get(slot, len(statement.members)), slot))
        return {slot: index.get(slot) for slot in ordered}

    def _slot(self, at: int) -> Slot:
        node = self.selection.nodes[at]
        return node.children[0], (node.carried or node.children[1:])[0]

    def _start(
        self, statement: Statement, variables: int
    ) -> tuple[Block, dict[Slot, int | None], list[Placed], dict[int, Placed]]:
        """A loop's first block, its slots, their initial values, and its `Theta`s in that block."""
        slots, inits, thetas = self._slots(statement), {}, {}
        originals = cast(Block, statement.arms[0].block).args
        for at in self.members(statement, "Theta", "Eta"):
            with _on_behalf_of(at):
                inits[self._slot(at)] = self.placement.fetch(self._slot(at)[0])
        leading = [*originals[:variables], *(inits[slot].values[0] for slot in slots)]
        block = Block(arg_types=[value.type for value in leading])
        name_like(block.args[:variables], originals[:variables])
        arguments = dict(zip(slots, block.args[variables:], strict=True))
        for slot, index in slots.items():
            if index is not None:
                name_like([arguments[slot]], [originals[variables + index]])
        for at in self.members(statement, "Theta"):
            slot = self._slot(at)
            thetas[at] = Placed((arguments[slot],), self.placement.depth + 1, inits[slot].needs)
        return block, slots, [inits[slot] for slot in slots], thetas

    def _nexts(
        self, statement: Statement, slots: Sequence[Slot], inits: list[Placed]
    ) -> list[SSAValue]:
        """A carried value may be a stand-in only where its initial value may."""
        owners = {self._slot(at): at for at in self.members(statement, "Eta", "Theta")}
        values = []
        for slot, init in zip(slots, inits, strict=True):
            with _on_behalf_of(owners[slot]):
                values.append(self.placement.require(slot[1], init.needs))
        return values

    def _for(self, statement: Statement, header: int) -> Built:
        placement, op, (body,) = self.placement, statement.op, statement.arms
        bounds = self.operands(header)
        block, slots, inits, thetas = self._start(statement, 1)
        position = {slot: i for i, slot in enumerate(slots)}
        results: Results = {}
        for at in self.members(statement, "Eta"):
            results[at] = (position[self._slot(at)], inits[position[self._slot(at)]].needs)
        starts = [init.values[0] for init in inits]
        with self._arm(body, block):
            for at in self.members(statement, "Iv"):
                self._bind(at, block.args[0])
            for at, placed in thetas.items():
                placement.bind(at, placed)
            self.steps(body)
            nexts = self._nexts(statement, list(slots), inits)
            yielded = {value: i for i, value in enumerate(nexts)}
            for at in self.members(statement, "Last"):
                value, needs = self._passed(at, 0)
                if value not in yielded:
                    yielded[value] = len(nexts)
                    nexts.append(value)
                    starts.append(placement.constant(value.type))
                    block.insert_arg(value.type, len(block.args))
                results[at] = (yielded[value], needs)
            block.add_op(like(body.terminator, nexts))
        loop = like(op, [*bounds, *starts], [value.type for value in starts], [Region(block)])
        if "operandSegmentSizes" in loop.properties:
            sizes = mixed.integers(loop.properties["operandSegmentSizes"])
            loop.properties["operandSegmentSizes"] = mixed.array([*sizes[:-1], len(starts)], i32)
        _name_results(loop, op, list(slots.values()))
        return loop, results

    def _passed(self, at: int, operand: int) -> tuple[SSAValue, Needs]:
        """An operand of a node, which its region hands out, and what that still needs outside."""
        with _on_behalf_of(at):
            placed = self.placement.fetch(self.selection.nodes[at].children[operand])
        return placed.values[0], self.placement.unmet([placed], self.placement.depth)

    def _while(self, statement: Statement, header: int) -> Built:
        placement, (before, after) = self.placement, statement.arms
        (first, slots, inits, thetas), second = self._start(statement, 0), Block()
        results: Results = {}
        lasts, passed = self._ranked(statement, "Last"), list[SSAValue]()
        with self._arm(before, first):
            for at, placed in thetas.items():
                placement.bind(at, placed)
            self.steps(before)
            condition = placement.require(self.selection.nodes[header].carried[0])
            for at in lasts:
                value, needs = self._passed(at, 0)
                results[at] = (len(passed), needs)
                passed.append(value)
            with self._arm(after, second):
                self.steps(after)
                second.add_op(like(after.terminator, self._nexts(statement, list(slots), inits)))
        regions = [Region(first), Region(second)]
        _forward(first, second, passed)
        first.add_op(like(before.terminator, [condition, *passed]))
        starts = [init.values[0] for init in inits]
        loop = like(statement.op, starts, [value.type for value in passed], regions)
        _name_results(loop, statement.op, list(lasts.values()))
        return loop, results

    def _if(self, statement: Statement, header: int) -> Built:
        operands, gammas = self.operands(header), self._ranked(statement, "Gamma")
        needs: dict[int, dict[int, int]] = {at: {} for at in gammas}
        regions, values = [], list[SSAValue]()
        for side, arm in enumerate(statement.arms):
            block, values = Block(), []
            with self._arm(arm, block):
                self.steps(arm)
                for at in gammas:
                    value, unmet = self._passed(at, side)
                    values.append(value)
                    needs[at] |= unmet
            is_wanted = side == 0 or values or block.first_op is not None
            block.add_op(like((arm if arm.block else statement.arms[0]).terminator, values))
            regions.append(Region([block] if is_wanted else []))
        branch = like(statement.op, operands, [value.type for value in values], regions)
        _name_results(branch, statement.op, list(gammas.values()))
        return branch, {at: (i, needs[at]) for i, at in enumerate(gammas)}

    def _forall(self, statement: Statement, header: int) -> Built:
        placement, nodes = self.placement, self.selection.nodes
        op, (body,) = cast(ForallOp, statement.op), statement.arms
        kept = [d for d in range(op.rank) if (statement.id, d) not in placement.classes.single]
        bounds: list[list[mixed.Mixed]] = [[], [], []]
        for i, listed in enumerate(bounds):
            for at in (nodes[header].children[i * op.rank + d] for d in kept):
                listed.append(
                    nodes[at].detail.row[0] if nodes[at].op == "Static" else placement.require(at)
                )
        gathers = sorted(self.members(statement, "Gather"), key=lambda at: nodes[at].detail.row[1])
        inits = [placement.require(nodes[at].children[0]) for at in gathers]
        block = Block(arg_types=[IndexType()] * len(kept) + [init.type for init in inits])
        indices = [nodes[at].detail.row[1] for at in gathers]
        name_like(
            block.args,
            [*(op.induction_variables[d] for d in kept), *(op.shared_outs[i] for i in indices)],
        )
        outs = dict(zip(gathers, block.args[len(kept) :], strict=True))
        shared = {nodes[at].detail.row[1:3]: out for at, out in outs.items()}
        with self._arm(body, block):
            for at in self.members(statement, "Iv"):
                self._bind(at, block.args[kept.index(nodes[at].detail.row[1])])
            for at in self.members(statement, "Shared"):
                if (out := shared.get(nodes[at].detail.row[1:3])) is not None:
                    self._bind(at, out)
                elif at in self.selection.live:  # its out is gone, so it is the initial value
                    placement.bind(at, placement.fetch(nodes[at].children[0]))
            self.steps(body)
            inserts: dict[Operation, Operation] = {}
            for at in gathers:
                inserts |= self._inserts(at, outs[at], "tensor.parallel_insert_slice")
            order = {insert: i for i, insert in enumerate(op.inserts)}
            block.add_op(InParallelOp(sorted(inserts, key=lambda new: order.get(inserts[new], 0))))
        lower, upper, steps = bounds
        # A step that is not positive is undefined at run time, but invalid as an attribute.
        steps = [
            placement.constant(IndexType(), n) if isinstance(n, int) and n <= 0 else n
            for n in steps
        ]
        forall = ForallOp(lower, upper, steps, inits, Region(block), op.properties.get("mapping"))
        for new, old in (forall, op), (cast(Operation, block.last_op), body.terminator):
            new.attributes, new.location = dict(old.attributes), old.location
        _name_results(forall, op, indices)
        return forall, {at: (i, NO_NEEDS) for i, at in enumerate(gathers)}

    def _inserts(self, at: int, dest: SSAValue, name: str) -> dict[Operation, Operation]:
        """The inserts of a `Gather`, each with the one of the input that it stands for."""
        node, ops, start = self.selection.nodes[at], {}, 1
        for place, origin in node.detail.places:
            end = start + 1 + sum(place.groups)
            with _on_behalf_of(at):
                part, *indices = map(self.placement.require, node.children[start:end])
            op = operations.access(name, place, [part, dest, *indices])
            ops[op] = origin or op
            op.attributes, op.location = dict(ops[op].attributes), ops[op].location
            start = end
        return ops

    def _regions(self, statement: Statement, header: int) -> Built:
        operands, regions = self.operands(header), []
        for arm, arguments in zip(statement.arms, statement.arguments, strict=True):
            regions.append(Region())
            if arm.block is not None:
                block = Block(arg_types=arm.block.arg_types)
                name_like(block.args, arm.block.args)
                with self._arm(arm, block):
                    for id, argument in zip(arguments, block.args, strict=True):
                        if id in self.selection.of_input:
                            self._bind(self.selection.of_input[id], argument)
                    self.steps(arm)
                regions[-1].add_block(block)
        return like(statement.op, operands, None, regions), {}


@contextmanager
def _on_behalf_of(at: int) -> Iterator[None]:
    try:
        yield
    except Conflict as conflict:
        conflict.path.append(at)
        raise


def _name_results(op: Operation, origin: Operation, indices: Sequence[int | None]) -> None:
    for result, index in zip(op.results, indices, strict=False):
        if index is not None:
            name_like([result], [origin.results[index]])


def _forward(first: Block, second: Block, passed: list[SSAValue]) -> None:
    """Add to `passed` what a while's second region uses of its first, as its arguments."""
    own = {*first.args, *(result for op in first.ops for result in op.results)}
    used = [(op, i) for op in second.walk() for i, value in enumerate(op.operands) if value in own]
    position = {value: i for i, value in enumerate(passed)}
    for op, i in used:
        if op.operands[i] not in position:
            position[op.operands[i]] = len(passed)
            passed.append(op.operands[i])
    arguments = [second.insert_arg(value.type, i) for i, value in enumerate(passed)]
    name_like(arguments, passed)
    for op, i in used:
        op.operands[i] = arguments[position[op.operands[i]]]
