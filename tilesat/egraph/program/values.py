"""Ops without effects, as nodes."""

from collections.abc import Hashable, Sequence
from typing import cast

from xdsl.dialects.builtin import AffineMapAttr, ShapedType, i1
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineMap,
    AffineSymExpr,
)

from tilesat.analysis import effects, loops
from tilesat.analysis.effects import Effect
from tilesat.analysis.indices import ZERO, Form, Indices, signed, width_of
from tilesat.analysis.loops import Applied
from tilesat.egraph.program.flags import name_and_flags
from tilesat.egraph.program.nodes import ANYWHERE, BOOL, INDEX, Nodes
from tilesat.egraph.program.outline import Step
from tilesat.egraph.program.places import Part
from tilesat.egraph.program.scalars import Scalars, is_elementwise, is_integer
from tilesat.egraph.program.totality import divides_safely, is_total
from tilesat.ir.build import make

_NEIGHBOURS = 8  # how many earlier parts of a tensor a new one is compared with


class Values:
    def __init__(self, nodes: Nodes, scalars: Scalars, indices: Indices) -> None:
        self._nodes, self._scalars, self._indices = nodes, scalars, indices
        self._types = nodes.tables.types
        self._parts: dict[Attribute, dict[int, Part]] = {}

    def translate(self, step: Step, operands: list[int]) -> tuple[int, list[int]]:
        """The node of a pure op, and those of its results. `operands` ends with its captures."""
        op, nodes = step.op, self._nodes
        id = self._scalars.literal(op)
        if id is None and not op.attributes:
            id = self._part(step, operands) if step.part else self._scalar(step, operands)
        if id is None:
            id = self._any(step, operands)
        nodes.origin.setdefault(id, op)
        if len(op.results) > 1:
            home = nodes.home[id]
            return id, [nodes.add("Result", id, i, home=home) for i in range(len(op.results))]
        if id not in self._scalars.known and is_integer(op.results[0].type):
            proved = self._prove(op, operands)
            if proved is not None and proved != id:
                nodes.fact("in-Proves", id, proved)
        return id, [id]

    def _guard(self, step: Step, key: Hashable) -> int:
        return self._nodes.guard(key, step.point, step.id).id

    def _scalar(self, step: Step, operands: list[int]) -> int | None:
        op = step.op
        if is_select(op):
            self._tell_types(op.operands[1:2], operands[1:2])
            return self._scalars.select(*operands)
        if (described := scalar_name_and_flags(op)) is None:
            return None
        (result,) = op.results
        (name, flags), type = described, self._types.number(result.type)
        guard = self._guard(step, (name, *operands)) if is_division(op.name) else None
        if len(operands) == 1:
            self._tell_types(op.operands, operands)
        id = self._scalars.compute(name, type, flags, *operands, guard=guard)
        self._scalars.analyze(id, result, name, operands)
        return id

    def _tell_types(self, values: Sequence[SSAValue], ids: list[int]) -> None:
        for value, id in zip(values, ids, strict=True):
            self._nodes.fact("in-Typed", id, self._types.number(value.type))

    def _part(self, step: Step, operands: list[int]) -> int:
        part, nodes = cast(Part, step.part), self._nodes
        first = 0 if part.stored is None else 1
        tensor = operands[first]
        address = self.address(part, operands[first + 1 : first + 1 + len(part.indices)])
        is_safe = is_inside(part, self._indices)
        guard = ANYWHERE if is_safe else self._guard(step, (tensor, address))
        row = (tensor, address, *operands[:first])
        home = max(nodes.deepest(*row), nodes.foreseen[guard])
        return nodes.add("Put" if first else "Get", guard, *row, home=home)

    def address(self, part: Part, indices: list[int]) -> int:
        """The address of a part of a tensor. Tells the rules which others it cannot overlap."""
        id = self._nodes.address(part.place, indices)
        recent = self._parts.setdefault(part.container.type, {})
        if recent.pop(id, None) is None:
            box = [self._indices.form(offset) for offset in part.offsets], part.extents
            for other_id, other in recent.items():
                other_box = [self._indices.form(offset) for offset in other.offsets], other.extents
                if len(box[0]) == len(other_box[0]) and self._indices.are_disjoint(
                    *box, *other_box
                ):
                    self._nodes.fact("in-Disjoint", id, other_id)
                    self._nodes.fact("in-Disjoint", other_id, id)
        recent[id] = part
        if len(recent) > _NEIGHBOURS:
            del recent[next(iter(recent))]
        return id

    def _any(self, step: Step, operands: list[int]) -> int:
        tables = self._nodes.tables
        number = tables.operation(step.op)
        guard = ANYWHERE if tables.is_total(step.op) else self._guard(step, (number, *operands))
        return self._op(number, guard, operands)

    def _op(self, number: int, guard: int, operands: list[int]) -> int:
        nodes = self._nodes
        listed = nodes.list_of(operands)
        return nodes.add(
            "Op", number, guard, listed, home=max(nodes.home[listed], nodes.foreseen[guard])
        )

    def _prove(self, op: Operation, operands: list[int]) -> int | None:
        """A simpler node that loop bounds show the integer result of `op` to be."""
        indices, result = self._indices, op.results[0]
        if op.name in ("arith.minsi", "arith.maxsi", "arith.minui", "arith.maxui"):
            forms = [indices.exact(operand) for operand in op.operands]
            is_signed = op.name.endswith("si") or all(indices.at_most(ZERO, form) for form in forms)
            winner = self._winner(op, forms) if is_signed else None
            return None if winner is None else operands[winner]
        if op.name in ("affine.min", "affine.max") and not op.attributes:
            options = loops.applied(loops.affine_map(op), tuple(op.operands))
            winner = self._winner(op, [indices.exact(option) for option in options])
            if winner is None or not is_total(op):
                return None
            return self._apply(op, options[winner], operands)
        if op.name == "arith.cmpi":
            verdict = self._compare(op) if is_integer(op.operands[0].type) else None
            return None if verdict is None else self._scalars.constant(BOOL, -verdict)
        if op.name == "affine.apply" or effects.info(op.name).effect is Effect.TRAP:
            return self._plain(indices.form(result), result.type, op, operands)
        return None

    def _winner(self, op: Operation, options: list[Form]) -> int | None:
        sign = 1 if "min" in op.name else -1
        for i, option in enumerate(options):
            if all(self._indices.at_most(option * sign, o * sign) for o in options):
                return i
        return None

    def _plain(self, form: Form, type: Attribute, op: Operation, operands: list[int]) -> int | None:
        """The node of a form that is a constant, or one of the operands of `op`."""
        if not form.terms:
            bits = signed(form.constant, width_of(type))
            return self._scalars.constant(self._types.number(type), bits)
        pairs = zip(op.operands, operands, strict=False)
        return next(
            (id for v, id in pairs if v.type == type and self._indices.form(v) == form), None
        )

    def _apply(self, op: Operation, option: Applied, operands: list[int]) -> int:
        plain = self._plain(self._indices.form(option), op.results[0].type, op, operands)
        if plain is not None:
            return plain
        whole = loops.affine_map(op)
        map = AffineMapAttr(AffineMap(whole.num_dims, whole.num_symbols, (option.expression,)))
        example = make("affine.apply", [op.operands], None, {"map": map})
        number = self._nodes.tables.operation(example)
        example.operands = []
        return self._op(number, ANYWHERE, operands)

    def _compare(self, op: Operation) -> bool | None:
        at_most = self._indices.at_most
        a, b = map(self._indices.exact, op.operands)
        predicate = cast(tuple[str, int], name_and_flags(op))[0].split()[1]
        if predicate in ("eq", "ne"):
            return predicate == "ne" if at_most(a, b, 1) or at_most(b, a, 1) else None
        if predicate[0] == "u" and not (at_most(ZERO, a) and at_most(ZERO, b)):
            return None
        low, high = (a, b) if predicate[1] == "l" else (b, a)
        gap = int(predicate[2] == "t")
        return True if at_most(low, high, gap) else False if at_most(high, low, 1 - gap) else None

    def affine(self, applied: Applied, operands: list[int]) -> int | None:
        """An affine bound in plain arithmetic, or None if a divisor may not be positive."""
        expression, dimensions, values = applied
        if isinstance(expression, AffineConstantExpr):
            return self._scalars.constant(INDEX, expression.value)
        if isinstance(expression, AffineDimExpr | AffineSymExpr):
            return operands[
                expression.position + dimensions * isinstance(expression, AffineSymExpr)
            ]
        if not divides_safely(expression):
            return None
        expression = cast(AffineBinaryOpExpr, expression)
        sides = (Applied(side, dimensions, values) for side in (expression.lhs, expression.rhs))
        a, b = (cast(int, self.affine(side, operands)) for side in sides)
        compute, kind = self._scalars.compute, expression.kind
        if kind in (AffineBinaryOpKind.Add, AffineBinaryOpKind.Mul):
            return compute(
                "arith.addi" if kind is AffineBinaryOpKind.Add else "arith.muli", INDEX, 0, a, b
            )
        name = "arith.ceildivsi" if kind is AffineBinaryOpKind.CeilDiv else "arith.floordivsi"
        quotient = compute(name, INDEX, 0, a, b, guard=ANYWHERE)
        if kind is not AffineBinaryOpKind.Mod:
            return quotient
        return compute("arith.subi", INDEX, 0, a, compute("arith.muli", INDEX, 0, quotient, b))


def is_inside(part: Part, indices: Indices) -> bool:
    """Whether the part is at constant offsets within a static shape."""
    shape = cast(ShapedType, part.container.type).get_shape()
    if len(shape) != len(part.offsets):
        return False
    for offset, extent, size in zip(part.offsets, part.extents, shape, strict=True):
        form = indices.form(offset)
        if form.terms or extent is None or not 0 <= form.constant <= size - extent:
            return False
    return True


def is_select(op: Operation) -> bool:
    """Whether `op` is a `Select` node."""
    return op.name == "arith.select" and op.operands[0].type == i1 and not op.attributes


def scalar_name_and_flags(op: Operation) -> tuple[str, int] | None:
    """None unless `op` is an `Un`, a `Bin` or a `Div` node."""
    if not op.name.startswith(("arith.", "math.")) or op.name == "math.ipowi" or op.attributes:
        return None
    if len(op.results) != 1 or len(op.operands) not in (1, 2):
        return None
    is_plain = all(map(is_elementwise, (*op.result_types, *op.operand_types)))
    return name_and_flags(op) if is_plain else None


def is_division(name: str) -> bool:
    return effects.info(name).effect is Effect.TRAP
