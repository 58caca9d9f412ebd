"""A stage's body as terms: a `Map` for each scalar op, and at the end the reduction."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

from xdsl.ir import Operation, SSAValue

from tilesat.egraph.tensors import scalars
from tilesat.egraph.tensors.access import ONE, Access, axes
from tilesat.egraph.tensors.einsum import Einsum, Loops
from tilesat.egraph.tensors.layouts import is_plain
from tilesat.egraph.tensors.searches import in_two_passes, search_of
from tilesat.egraph.tensors.sizes import Shape, integer_property
from tilesat.egraph.tensors.stages import Stage
from tilesat.egraph.tensors.terms import Body, Step, Terms

_GATHER, _ASSERT = "tensor.extract", "cf.assert"


class Spread(NamedTuple):
    """A value of the body at all points. It has an axis only for the loops that it varies along."""

    term: int
    loops: Loops


def is_arithmetic(stage: Stage) -> bool:
    """Whether each op of the body has a node."""
    *ops, _ = stage.body.ops
    others = {"arith.constant", "linalg.index", _GATHER, *[_ASSERT] * (not any(stage.is_reduction))}
    tables = {op.operands[0] for op in ops if op.name == _GATHER and is_plain(op.operands[0])}
    values = {*stage.body.args, *stage.captures(), *(r for op in ops for r in op.results)} - tables
    if any(op.name == _GATHER for op in ops) and _gathers_by_an_output(stage):
        return False
    is_known = all(op.name in others or scalars.op_string(op, False) for op in ops)
    return is_known and all(scalars.is_element(value.type) for value in values)


def _reading_outputs(stage: Stage) -> set[SSAValue]:
    """The values of a body that depend on what an output held."""
    found = set[SSAValue](stage.body.args[len(stage.inputs) :])
    for op in stage.body.ops:
        if not found.isdisjoint(op.operands):
            found.update(op.results)
    return found


def _gathers_by_an_output(stage: Stage) -> bool:
    return any(getattr(value.owner, "name", "") == _GATHER for value in _reading_outputs(stage))


class BodyTranslator:
    def __init__(
        self,
        terms: Terms,
        stage: Stage,
        extents: Shape,
        operand: Callable[[int], Spread],
        scalar: Callable[[SSAValue], int],
        fast_math: bool,
    ) -> None:
        """`operand` gives the value of the stage's nth operand, and `scalar` one from outside."""
        self._terms, self._stage, self._extents = terms, stage, extents
        self._operand, self._scalar, self._fast_math = operand, scalar, fast_math
        self._old = stage.body.args[len(stage.inputs) :]
        self._yields = cast(Operation, stage.body.last_op).operands
        self._values: dict[SSAValue, Spread] = {}
        self._order: list[int] = []
        self._reads_old = _reading_outputs(stage)
        self._asserts = [op for op in stage.body.ops if op.name == _ASSERT]

    def results(self, outputs: Sequence[Loops]) -> list[int]:
        """The term of each output, which has an axis for each of these loops."""
        every = range(len(self._extents))
        self._order = [*outputs[0], *(loop for loop in every if loop not in outputs[0])]
        reduced = [
            [n for n in every if n not in loops and self._extents[n] != ONE] for loops in outputs
        ]
        if not any(reduced):
            pairs = zip(self._yields, outputs, strict=True)
            return [
                self._checked(self._value(value), loops, self._asserts) for value, loops in pairs
            ]
        return [
            self._reduction(n, loops) or self._generic(n, outputs)
            for n, loops in enumerate(outputs)
        ]

    def _aligned(self, value: Spread, loops: Sequence[int]) -> int:
        shape = tuple(self._extents[loop] for loop in loops)
        own = dict(zip(loops, axes(shape), strict=True))
        indices = tuple(own.get(loop, ONE * 0) for loop in value.loops)
        return self._terms.view(value.term, Access(self._terms.shape(value.term), shape, indices))

    def _checked(self, value: Spread, loops: Loops, asserts: Sequence[Operation]) -> int:
        """The value at all points of `loops`, each of which first passes some asserts."""
        term = self._aligned(value, loops)
        for op in asserts:
            term = self._terms.check(op, self._aligned(self._value(op.operands[0]), loops), term)
        return term

    def _value(self, value: SSAValue) -> Spread:
        if value not in self._values:
            self._values[value] = self._computed(value)
        return self._values[value]

    def _computed(self, value: SSAValue) -> Spread:
        op, body = value.owner, self._stage.body
        if op is body:
            return self._operand(body.args.index(value))
        if not isinstance(op, Operation) or op.parent is not body or op.name == "arith.constant":
            return Spread(self._scalar(value), ())
        if op.name == "linalg.index":
            loop = integer_property(op, "dim")
            return Spread(self._terms.iota((self._extents[loop],)), (loop,))
        if op.name == _GATHER and len(op.operands) == 1:
            return Spread(self._scalar(op.operands[0]), ())
        name = scalars.op_string(op, self._fast_math) or op.name
        operands = list(map(self._value, op.operands[op.name == _GATHER :]))
        used = {loop for operand in operands for loop in operand.loops}
        # With fewer loops, an op that may trap could run where the stage's loops are empty.
        loops = tuple(loop for loop in self._order if loop in used or scalars.can_trap(name))
        if len({operand.loops for operand in operands} - {()}) == 1 and len(used) == len(loops):
            loops = max(operand.loops for operand in operands)
        aligned = [self._aligned(operand, loops) for operand in operands]
        if scalars.can_trap(name):  # an assert before it may be there to keep it from that
            earlier = [each for each in self._asserts if each.is_before_in_block(op)]
            aligned[0] = self._checked(operands[0], loops, earlier)
        if op.name == _GATHER:
            return Spread(self._terms.gather(self._scalar(op.operands[0]), aligned), loops)
        return Spread(self._terms.map(name, aligned, str(value.type)), loops)

    def _init(self, number: int, loops: Loops) -> int:
        return self._aligned(self._operand(len(self._stage.inputs) + number), loops)

    def _reduction(self, number: int, loops: Loops) -> int | None:
        """For an output that is `op(itself, x)`, where `x` does not depend on any output."""
        op, old = self._yields[number].owner, self._old[number]
        if not isinstance(op, Operation) or len(op.operands) != 2 or old not in op.operands:
            return None
        name, other = scalars.op_string(op, self._fast_math), op.operands[op.operands[0] is old]
        if op.operands[0] is not old and op.name not in scalars.COMMUTATIVE:
            return None
        if name is None or other in self._reads_old:
            return None
        init, every = self._init(number, loops), tuple(range(len(self._extents)))
        add, multiply = scalars.ring(str(old.type))
        product = other.owner
        if (
            name == add
            and isinstance(product, Operation)
            and product.parent is op.parent
            and scalars.op_string(product, self._fast_math) == multiply
        ):
            factors = list(product.operands)
            if all(factor in self._stage.body.args for factor in factors):  # as the op has them
                factors.sort(key=list[SSAValue](self._stage.body.args).index)
            x, y = map(self._value, factors)
            if {*x.loops, *y.loops, *loops} == {*every}:
                return self._terms.contract(Einsum((x.loops, y.loops), loops), init, x.term, y.term)
        x = self._value(other)
        if {*x.loops, *loops} != {*every}:
            x = Spread(self._aligned(x, every), every)
        return self._terms.reduce(name, Einsum((x.loops,), loops), init, x.term)

    def _generic(self, number: int, outputs: Sequence[Loops]) -> int:
        """The steps that depend on an output stay a body, and all that they read is an operand."""
        inputs: list[Spread] = []
        steps: list[Step] = []
        numbers: dict[SSAValue, int] = {}

        def step(value: SSAValue) -> int:
            if value not in numbers:
                if value in self._old:
                    new = Step("old", (), str(value.type), self._old.index(value))
                elif value in self._reads_old:
                    op = cast(Operation, value.owner)
                    name = cast(str, scalars.op_string(op, self._fast_math))
                    new = Step(name, tuple(map(step, op.operands)), str(value.type))
                else:
                    inputs.append(self._value(value))
                    new = Step("read", (), str(value.type), len(inputs) - 1)
                numbers[value] = len(steps)
                steps.append(new)
            return numbers[value]

        yields, every = tuple(map(step, self._yields)), tuple(range(len(self._extents)))
        if {loop for loops in (*(x.loops for x in inputs), *outputs) for loop in loops} != {*every}:
            inputs.append(Spread(self._terms.empty(self._extents, "i1"), every))  # for its shape
        body = Body((*(x.loops for x in inputs), *outputs), tuple(steps), yields)
        inits = [self._init(n, loops) for n, loops in enumerate(outputs)]
        operands = [*(x.term for x in inputs), *inits]
        term, result = (
            self._terms.generic(body, number, operands),
            self._stage.outputs[number].result,
        )
        search = search_of(body) if result is None or result.first_use else None
        for passes in in_two_passes(self._terms, body, search, operands) if search else ():
            self._terms.facts["Searchable"].append((term, passes[number]))
        return term
