"""What each member of a class needs and costs, in one unit."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from xdsl.ir import Attribute, Operation

from tilesat.egraph.engine.graph import Row
from tilesat.egraph.program import flags
from tilesat.egraph.program.nodes import ANYWHERE, Tables
from tilesat.egraph.program.outline import Scope, Statement
from tilesat.egraph.program.places import Place
from tilesat.egraph.program.translation import Unit
from tilesat.extract import details, estimate
from tilesat.extract.estimate import Prices
from tilesat.extract.program.classes import Classes, Member
from tilesat.extract.program.problem import Node


class Detail(NamedTuple):
    """What lowering needs of a node. Its operands are its first `arity` children."""

    row: Row
    arity: int
    is_input: bool
    origin: Operation | None
    places: tuple[tuple[Place, Operation | None], ...]  # one for an access, many for a Gather


class _Shape(NamedTuple):
    cost: float
    operands: Sequence[int] = ()
    also: Sequence[int] = ()  # other children
    carried: Sequence[int] = ()
    places: tuple[tuple[Place, Operation | None], ...] = ()


class Candidates:
    def __init__(self, classes: Classes, unit: Unit, tables: Tables, prices: Prices) -> None:
        self._classes, self._unit, self._tables, self._prices = classes, unit, tables, prices
        self._outline, self._of = unit.outline, classes.of_input
        self._inputs = classes.inputs(unit.nodes)
        self._costs = prices.costs
        self._price, self._arithmetic = cache(self._named_price), cache(self._arithmetic_price)
        self._operation = cache(lambda number: prices.op(tables.ops[number]))
        self.fate: dict[int, Member] = {}  # of the statements that are inlined or skipped
        self.frequency = {self._outline.root.id: 1.0}  # of the scopes that can run
        for statement in self._outline.statements.values():
            self._follow(statement)
        self.usual = {  # how often the input computes a class
            self._of[step.node]: self.frequency[step.scope.id]
            for step in reversed(self._outline.steps.values())
            if step.node is not None and step.scope.id in self.frequency
        }

    def nodes(self, at: int, usual: float) -> list[Node]:
        """The ways to compute a class that is wanted `usual` times, the input's first."""
        members = self._classes.members[at]
        if len(members) > 1:
            forced = [m for m in members if m[0] in ("Const", "Inlined", "Skipped")]
            members = sorted(forced or members, key=self._order)
        found = []
        for member in members:
            shape = self._shape(at, *member, usual)
            if shape is not None:
                id = self._inputs.get(member)
                origin = None if id is None else self._unit.nodes.origin.get(id)
                detail = Detail(
                    member[1], len(shape.operands), id is not None, origin, shape.places
                )
                children = (*shape.operands, *shape.also)
                found.append(Node(member[0], shape.cost, children, tuple(shape.carried), detail))
        return found

    def _order(self, member: Member) -> tuple[object, ...]:
        id = self._inputs.get(member)
        return (1, self._classes.key(member)) if id is None else (0, id)

    def _follow(self, statement: Statement) -> None:
        outside = self.frequency.get(statement.scope.id)
        if outside is None or not statement.arms:
            return
        members = self._classes.members[self._header(statement)]
        fate = next((member for member in members if member[0] in ("Inlined", "Skipped")), None)
        if fate is None:
            inside = estimate.inside(statement.op, outside, self._costs)
            self.frequency.update((arm.id, inside) for arm in statement.arms)
            return
        self.fate[statement.id] = fate
        if fate[0] == "Inlined":
            self.frequency[statement.arms[fate[1][1]].id] = outside

    def _header(self, statement: Statement) -> int:
        assert statement.node is not None
        return self._of[statement.node]

    def _around(self, scope: Scope) -> list[int]:
        return [self._header(scope.statement)] if scope.statement else []

    def _named_price(self, name: str, type: Attribute | None = None) -> float:
        """Of an op that gives or stores a value of this type."""
        if type is None:
            return self._prices.named(name)
        count = estimate.elements(type, self._costs)
        return self._prices.named(name, count, lambda: details.describe(name, {}, (), [type]))

    def _arithmetic_price(self, name: str, type_number: int, flag_bits: int, arity: int) -> float:
        type, op = self._tables.types[type_number], name.partition(" ")[0]

        def describe() -> dict[str, Any]:
            properties = flags.every_property(name, flag_bits)[1]
            return details.describe(op, properties, [type] * arity, [type])

        return self._prices.named(op, estimate.elements(type, self._costs), describe)

    def _floating(self, at: int, usual: float, operands: Sequence[int], floor: int = 0) -> float:
        """How often a node would run, after any hoisting that the rules allow."""
        if at not in self._classes.outermost:
            return usual
        home = self._classes.home
        scope = max(floor, self._outline.root.id, *[home.get(operand, 0) for operand in operands])
        return min(usual, self.frequency.get(scope, usual))

    def _address(self, at: int) -> tuple[Place, list[int]]:
        place, operands = self._classes.only(at)[1]
        return self._tables.places[place], self._classes.items(operands)

    def _shape(self, at: int, kind: str, row: Row, usual: float) -> _Shape | None:
        """None for a member that cannot be used in this unit."""
        foreseen = self._unit.nodes.foreseen
        match kind:
            case "Const":
                return _Shape(self._price("arith.constant"))
            case "Un" | "Bin":
                price, operands, guard = self._arithmetic(*row[:3], len(row) - 3), row[3:], ANYWHERE
            case "Div":
                price, operands, guard = self._arithmetic(*row[:3], 2), row[4:], row[3]
            case "Select":
                price, operands, guard = self._price("arith.select"), row, ANYWHERE
            case "Op":
                operands = tuple(self._classes.items(row[2]))
                price, guard = self._operation(row[0]), row[1]
            case "Get" | "Put":
                place, indices = self._address(row[2])
                if row[0] not in foreseen:
                    return None
                operands = (*row[3:], row[1], *indices)
                times = self._floating(at, usual, operands, foreseen[row[0]])
                price = self._price(place.op_name(kind == "Put"), place.type)
                return _Shape(price * times, operands, places=((place, None),))
            case _:
                return self._structural(at, kind, row, usual) or self._memory(at, kind, row)
        if guard not in foreseen:
            return None
        times = self._floating(at, usual, operands, foreseen[guard])
        if times < usual and guard != ANYWHERE and self._outline.points[guard].parent is not None:
            price += self._price("scf.if")
        return _Shape(price * times, operands)

    def _structural(self, at: int, kind: str, row: Row, usual: float) -> _Shape | None:
        match kind:
            case "Becomes":
                return _Shape(0, row[1:])
            case "Given" | "Result":
                return _Shape(0, row[:1])
            case "Dynamic":
                return _Shape(self._costs.dynamic_bound * usual, row)
            case "Static":
                return _Shape(0)
            case "Arg":
                return _Shape(0) if row[0] in self._unit.nodes.defined else None
            case "Whole" | "Needed" | "Inlined" | "Skipped":
                return self._statement(kind, self._outline.statements[row[0]])
            case "Iv" | "Theta" | "Eta" | "Last" | "Gamma" | "Shared" | "Gather":
                statement = self._outline.statements.get(row[0])
                if statement is None or statement.scope.id not in self.frequency:
                    return None
                if statement.id in self.fate and kind != "Gather":
                    return None
                return self._member(kind, row, statement)
        return None

    def _statement(self, kind: str, statement: Statement) -> _Shape:
        if statement.scope.id not in self.frequency or kind == "Skipped":
            return _Shape(0)
        around = self._around(statement.scope)
        if kind == "Inlined":
            return _Shape(0, (), around)
        op, of = statement.op, self._of
        count = 1 if op.regions else estimate.elements_touched(op, self._costs)
        cost = self._prices.named(op.name, count, lambda: details.of(op))
        cost *= self.frequency[statement.scope.id]
        if statement.arms:
            cost += self._costs.iteration * self.frequency[statement.arms[0].id]
        carried = [of[id] for id in statement.tests]
        if kind == "Whole":
            carried += [of[id] for id in statement.members]
        operands = [of[id] for id in (*statement.operands, *statement.captures.values())]
        return _Shape(cost, operands, around, carried)

    def _member(self, kind: str, row: Row, statement: Statement) -> _Shape | None:
        header = [self._header(statement)]
        inside = self.frequency.get(statement.arms[0].id)
        if inside is None:
            return None
        carry = self._costs.carried_value * inside
        match kind:
            case "Iv":
                return _Shape(0, (), header)
            case "Shared":
                return _Shape(0, row[2:], header)
            case "Theta":
                return _Shape(carry, row[1:2], header, row[2:])
            case "Gather":
                operands, writes = list[int](), row[3]
                places: list[tuple[Place, Operation | None]] = []
                while (member := self._classes.only(writes))[0] == "Write":
                    writes, address, part = member[1]
                    place, indices = self._address(address)
                    origin = self._unit.nodes.origin.get(self._inputs.get(member, -1))
                    operands[:0], places[:0] = [part, *indices], [(place, origin)]
                    carry += inside * self._price("tensor.insert_slice", place.type)
                return _Shape(carry, [row[2], *operands], header, (), tuple(places))
            case "Eta" if row in self._classes.thetas:  # that pays for the two
                carry = self._costs.carried_value * self.frequency[statement.scope.id]
            case "Last":
                if statement.form == "while" or row in self._classes.nexts:
                    carry = self._costs.carried_value * self.frequency[statement.scope.id]
        if kind in ("Eta", "Last"):
            # Asking for `next` too lets the extractor see when the whole cycle dies.
            thetas = [m for k, m in self._classes.members[row[-1]] if k == "Theta"]
            if len(thetas) == 1 and thetas[0][0] == row[0]:
                header.append(thetas[0][2])
        return _Shape(carry, row[1:], header)

    def _memory(self, at: int, kind: str, row: Row) -> _Shape | None:
        match kind:
            case "Found":
                return _Shape(0)
            case "Seen" | "Keep":
                return _Shape(0, (), row[1:2])
            case "Flush":
                return _Shape(0, (), row[1:] if self._runs(row[0]) else ())
            case "CellTheta":
                return _Shape(0, (), row[2:3], () if row[0] in self.fate else row[3:])
            case "CellEta" | "CellLast" | "CellGamma":
                return _Shape(0, (), self._states_after(kind, row))
            case "Load" | "Store" if row[0] in self._outline.where:
                if not self._runs(row[0]):
                    return _Shape(0) if kind == "Store" else None
                return self._load(at, row) if kind == "Load" else self._store(row)
            case "Sunk" if row[0] not in self.fate and self._runs(row[0]):
                s, guard, condition, before, address, value = row
                scope = self._outline.where[s][0]
                place, operands = self._address(address)
                is_true = any(kind == "Const" for kind, _ in self._classes.members[condition])
                is_sure = is_true and self._is_reached(guard, s)
                price = self._price(place.pair.writer, place.type) + (
                    0 if is_sure else self._price("scf.if")
                )
                also = [*self._around(scope), *([] if is_sure else [before])]
                cost = price * self.frequency[scope.id]
                return _Shape(cost, [condition, value, *operands], also, (), ((place, None),))
        return None

    def _states_after(self, kind: str, row: Row) -> Sequence[int]:
        """The states that memory must be in for that after a statement to be real."""
        s, _, first, second = row
        fate = self.fate.get(s)
        if not self._runs(s):
            return ()
        if kind == "CellLast":
            return (second,) if fate else (second, self._classes.next_state[row[1]])
        if fate is None:
            return first, second
        takes_first = fate[1][1] == 0 if kind == "CellGamma" else fate[0] == "Skipped"
        return (first if takes_first else second,)

    def _runs(self, position: int) -> bool:
        where = self._outline.where.get(position)
        return where is not None and where[0].id in self.frequency

    def _is_reached(self, guard: int, position: int) -> bool:
        return guard == ANYWHERE or self._outline.points[guard].encloses(position)

    def _load(self, at: int, row: Row) -> _Shape | None:
        position, guard, state, address = row
        scope, foreseen = self._outline.where[position][0], self._unit.nodes.foreseen[guard]
        place, operands = self._address(address)
        price, times = self._price(place.pair.reader, place.type), self.frequency[scope.id]
        if not self._is_reached(guard, position):
            if foreseen > scope.id:
                return None
            price += self._price("scf.if")
        if position in self._classes.floor:
            times = self._floating(
                at, times, operands, max(foreseen, self._classes.floor[position])
            )
        return _Shape(price * times, operands, [state, *self._around(scope)], (), ((place, None),))

    def _store(self, row: Row) -> _Shape:
        position, before, address, value = row
        scope = self._outline.where[position][0]
        place, operands = self._address(address)
        cost = self._price(place.pair.writer, place.type) * self.frequency[scope.id]
        return _Shape(
            cost, [value, *operands], [before, *self._around(scope)], (), ((place, None),)
        )
