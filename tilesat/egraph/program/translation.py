"""One unit of code as nodes and facts."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import cast

from xdsl.ir import Block, OpResult, SSAValue

from tilesat.analysis.indices import Indices
from tilesat.egraph.program.cells import Access, Cells, kept_dimensions
from tilesat.egraph.program.loop_facts import LoopFacts
from tilesat.egraph.program.memory import Carried, Memory
from tilesat.egraph.program.nodes import INDEX, Nodes, Tables
from tilesat.egraph.program.outline import Outline, Point, Scope, Statement, Step, last_position
from tilesat.egraph.program.recurrences import Counted
from tilesat.egraph.program.scalars import Scalars
from tilesat.egraph.program.totality import is_total
from tilesat.egraph.program.values import Values
from tilesat.ir.mixed import Mixed, slice_of
from tilesat.rules.forms import captured


class UseBeforeDefinition(Exception):
    """The block is a graph region, whose ops have no order."""


@dataclass(frozen=True)
class Unit:
    """What extraction and lowering need to know of a translated block."""

    outline: Outline
    nodes: Nodes
    ids: dict[SSAValue, int]  # the node of each value
    roots: list[int]  # the nodes that must be computed
    outer: dict[int, SSAValue]  # the `Arg` nodes that come from outside the block, or are its own
    exported: dict[SSAValue, int]  # the values that other blocks use
    constants: frozenset[int]  # the nodes that were known to be constant
    regrouped: frozenset[int]  # the nodes that were offered in other shapes
    addressing: frozenset[int]  # the nodes on which alias analysis depended
    blocked: list[tuple[Access, Access]]


class Translation(ABC):
    """The walk over a unit, but for the statements that have regions."""

    def __init__(self, block: Block, tables: Tables, indices: Indices, cells: Cells) -> None:
        self.outline = Outline(block, tables.positions, indices, cells, tables.users_ops)
        self.nodes = Nodes(tables)
        self.scalars = Scalars(self.nodes)
        self.values = Values(self.nodes, self.scalars, indices)
        self.memory = Memory(self.nodes, self.outline, indices, cells)
        self.ids: dict[SSAValue, int] = {}
        self.roots: list[int] = []
        self.counted: dict[int, Counted] = {}  # the `for` loops on integers whose ranges have nodes
        self._cells = cells
        self._outer: dict[int, SSAValue] = {}
        self._given: dict[int, int] = {}
        self._scope_of: dict[int, int] = {}  # where a node is first computed
        self._needs: list[set[int]] = [set()]  # for each open statement, the scopes it depends on
        self._addressing: set[int] = set()

    @abstractmethod
    def structure(self, statement: Statement) -> None: ...

    def run(self) -> Unit:
        root = self.outline.root
        self.foresee(root.entry)
        self.arm(root, [])
        if self.outline.statements:
            facts = LoopFacts(self.outline, self.nodes, self.scalars, self.ids)
            facts.add(self.counted, self._cells.aliases.symbols)
        for point in self.outline.points.values():
            self.foresee(point)
        block = cast(Block, root.block)
        is_alone = block.next_block is None and block.prev_block is None
        exported = {
            result: self.ids[result]
            for op in (() if is_alone else block.ops)
            for result in op.results
            if any(block.find_ancestor_op_in_block(use.operation) is None for use in result.uses)
        }
        roots = [*self.roots, *self.memory.flushes, *exported.values()]
        return Unit(
            self.outline,
            self.nodes,
            self.ids,
            roots,
            self._outer,
            exported,
            frozenset(self.scalars.known),
            frozenset(self.scalars.regrouped),
            frozenset(self._addressing),
            self.memory.blocked,
        )

    def use(self, value: SSAValue) -> int:
        id = self.ids.get(value)
        if id is None:
            id = self.ids[value] = self._from_outside(value)
        id = self._given.get(id, id)
        self._needs[-1].add(self.nodes.home[id])
        return id

    def uses(self, values: Sequence[SSAValue]) -> list[int]:
        return [self.use(value) for value in values]

    def hand_on(self, values: Sequence[SSAValue]) -> list[int]:
        """Uses that give a value to a loop, a branch or a cell; rules ask where those come from."""
        ids = self.uses(values)
        for id in ids:
            if id in self._scope_of:
                self.nodes.fact("in-born", id, self._scope_of[id])
        return ids

    def bind(self, values: Sequence[SSAValue], ids: Sequence[int], scope: Scope) -> None:
        for value, id in zip(values, ids, strict=True):
            self.ids[value] = id
            self._scope_of.setdefault(id, scope.id)

    def argument(self, home: int) -> int:
        id = self.nodes.reserve(home)
        return self.nodes.define(id, "Arg", id)

    def foresee(self, point: Point, condition: int | None = None) -> None:
        """Record the outermost scope that can tell whether `point` will be reached."""
        if point.id in self.nodes.foreseen:
            return
        point.condition = condition
        own = point.scope.id if condition is None else self.nodes.home[condition]
        foreseen = max(own, self.nodes.foreseen[point.parent.id] if point.parent else 0)
        self.nodes.foreseen[point.id] = foreseen
        self.nodes.fact("Reach", point.id, point.scope.end, foreseen)

    @contextmanager
    def assuming(self, condition: int | None, bits: int) -> Iterator[None]:
        """Within a branch, uses of its condition go through a `Given`."""
        if condition is None or condition in self.scalars.known:
            yield
            return
        self._given[condition] = self.nodes.add(
            "Given", condition, bits, home=self.nodes.home[condition]
        )
        yield
        del self._given[condition]

    def arm(
        self, scope: Scope, carried: list[Carried], states: list[int] | None = None
    ) -> list[int]:
        """Translate a region, and give the states of the carried cells at its end."""
        mark = self.memory.begin(carried, states)
        self.steps(scope)
        states = self.memory.states(carried)
        self.memory.end(mark, carried, last_position(scope), scope)
        return states

    def steps(self, scope: Scope) -> None:
        for step in scope.steps:
            self.foresee(step.point)
            if isinstance(step, Statement):
                self._needs.append(set())
                (self.structure if step.arms else self._opaque)(step)
            elif step.accesses:
                self._access(step)
            else:
                operands = self.uses([*step.op.operands, *captured(step.op)])
                step.node, results = self.values.translate(step, operands)
                self.bind(step.op.results, results, scope)
                if step.op.results[0].type.name == "memref":
                    self._addressing.update(operands)

    def header(self, statement: Statement) -> int:
        """The node for running a statement, once all that it depends on has been seen."""
        nodes, needs = self.nodes, self._needs.pop()
        for access in statement.accesses:
            needs.add(self.memory.floor(statement, access))
        needs = {scope for scope in needs if scope < statement.id}
        self._needs[-1] |= needs
        home = max(nodes.foreseen[statement.point.id], *needs, 0)
        if statement.is_fixed:
            home = statement.scope.id
        elif home < statement.scope.id:
            nodes.fact("Movable", statement.id, home)
        statement.node = nodes.add("Whole", statement.id, home=home)
        if statement.has_effect:
            self.roots.append(statement.node)
        return statement.node

    def results(self, statement: Statement, header: int) -> None:
        home, count = self.nodes.home[header], len(statement.op.results)
        ids = [self.nodes.add("Result", header, i, home=home) for i in range(count)]
        self.bind(statement.op.results, ids, statement.scope)

    def _opaque(self, statement: Statement) -> None:
        op = statement.op
        statement.operands = self.uses(op.operands)
        statement.captures = {value: self.use(value) for value in captured(op)}
        for access in statement.accesses:
            self.memory.touch(access, statement)
        header = self.header(statement)
        self.results(statement, header)
        if op.next_op is None and statement.scope.statement is None:
            self.roots.append(header)

    def _access(self, step: Step) -> None:
        part = step.part
        assert part is not None
        place, operands = part.place, self.uses([part.container, *part.indices])
        if place.pair.reader == "memref.load":
            operands = self._past_views(part.container, operands)
            place = replace(place, groups=(len(operands) - 1,))
        self._addressing.update(operands)
        address = self.nodes.address(place, operands)
        if part.stored is not None:
            step.node = self.memory.store(step, address, self.hand_on([part.stored])[0])
        else:
            step.node, floor = self.memory.load(step, address)
            self._needs[-1].add(floor)
            self.bind(step.op.results, [step.node], step.scope)
        self.nodes.origin[step.node] = step.op

    def _past_views(self, memref: SSAValue, operands: list[int]) -> list[int]:
        """The same element in the source of a subview that might not be able to leave its loop."""
        while isinstance(memref, OpResult) and memref.op.name == "memref.subview":
            step, kept = self.outline.steps.get(memref.op), kept_dimensions(memref.op)
            if step is None or step.point is self.outline.root.entry or is_total(memref.op):
                break
            if self.nodes.home[operands[0]] >= step.scope.id:
                break
            indices, memref = iter(operands[1:]), memref.op.operands[0]
            operands, compute = [self.use(memref)], self.scalars.compute
            for is_kept, start, _, stride in zip(kept, *slice_of(step.op), strict=True):
                index = self.index(start)
                if is_kept:
                    scaled = next(indices)
                    if stride != 1:
                        scaled = compute("arith.muli", INDEX, 0, scaled, self.index(stride))
                    index = compute("arith.addi", INDEX, 0, index, scaled)
                operands.append(index)
        return operands

    def index(self, item: Mixed) -> int:
        return self.scalars.constant(INDEX, item) if isinstance(item, int) else self.use(item)

    def _from_outside(self, value: SSAValue) -> int:
        if isinstance(value, OpResult):
            if value.op in self.outline.steps:
                raise UseBeforeDefinition
            if (literal := self.scalars.literal(value.op)) is not None:
                return literal
        id = self.argument(self.outline.root.id)
        self._outer[id], self._scope_of[id] = value, self.outline.root.id
        return id
