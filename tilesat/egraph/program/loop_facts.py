"""What the rules of the families `induction` and `restructure` need to know of a unit's loops.

A loop that touches memory or tensors may be part of an affine nest, which later stages can tile
only as it stands. So it gets no new carried value, and is copied only if it is outermost.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import TypeVar, cast

from xdsl.ir import Block, Operation, OpResult, SSAValue

from tilesat.analysis import effects
from tilesat.analysis.indices import width_of
from tilesat.analysis.symbols import Symbols
from tilesat.egraph.program.equal_loops import equal_results
from tilesat.egraph.program.nodes import Nodes
from tilesat.egraph.program.outline import Outline, Scope, Statement, Step
from tilesat.egraph.program.recurrences import Counted, Recurrences
from tilesat.egraph.program.scalars import Scalars, is_integer
from tilesat.rules.forms import flag_names

T = TypeVar("T")
_LARGEST = 200  # ops of a loop that may be copied
_LARGEST_CALLEE = 100
_MAKE_POISON = ("arith.sh", "arith.fpto", "index.sh", "ub.", "func.call", "vector.extract")
_POISON_FLAGS = {"nsw", "nuw", "isExact", "nnan", "ninf"}
_SUMS = ("arith.addi", "arith.subi")


class LoopFacts:
    def __init__(
        self, outline: Outline, nodes: Nodes, scalars: Scalars, ids: Mapping[SSAValue, int]
    ) -> None:
        self._outline, self._nodes, self._scalars, self._ids = outline, nodes, scalars, ids

    def add(self, counted: Mapping[int, Counted], symbols: Callable[[Operation], Symbols]) -> None:
        for later, earlier in equal_results(self._outline, self._nodes):
            self._nodes.fact("in-Repeats", later, earlier)
        for loop in self._outline.statements.values():
            if loop.form not in ("for", "while"):
                continue
            self._calls(loop, symbols(loop.op))
            steps = _at_most(_LARGEST, (step for arm in loop.arms for step in _steps(arm)))
            is_scalar = steps is not None and not any(map(_is_on_arrays, (loop, *steps)))
            if loop.id in counted:
                self._recurrences(loop, counted[loop.id], is_scalar)
            if steps is not None and not loop.op.attributes:
                self._copying(loop, steps, is_scalar)

    def _recurrences(self, loop: Statement, counted: Counted, is_scalar: bool) -> None:
        nodes, number = self._nodes, self._nodes.tables.types.number
        arguments = cast(Block, loop.arms[0].block).args
        types = {self._ids[a]: number(a.type) for a in arguments if is_integer(a.type)}
        recurrences = Recurrences(nodes, self._scalars, counted, types)
        for argument, result in zip(arguments[1:], loop.members, strict=True):
            theta = self._ids[argument]
            chain = recurrences.chain(theta, types[theta]) if theta in types else None
            if chain and any(increment.terms for increment in chain[1:]):
                init = nodes.defined[theta][1][1]
                nodes.fact("in-Closed", result, recurrences.after_loop(chain, types[theta], init))
                if (computed := recurrences.from_counter(chain, types[theta])) is not None:
                    nodes.fact("in-Follows", theta, computed)
            elif not chain and theta in types:  # it may only keep the last of some polynomial
                _, init, next = nodes.defined[theta][1]
                if len(last := recurrences.delayed(next, types[theta]) or []) > 1:
                    nodes.fact(
                        "in-Closed", result, recurrences.after_loop(last, types[theta], init)
                    )
        products: set[SSAValue] = set()  # and sums of those
        for step in loop.arms[0].steps if is_scalar else ():
            op = step.op
            if op.name == "arith.muli" or (op.name in _SUMS and products & set(op.operands)):
                id, type = self._ids[op.results[0]], op.results[0].type
                chain = recurrences.chain(id, number(type)) if is_integer(type) else None
                if chain and len(chain) == 2:
                    products.add(op.results[0])
                    nodes.fact("in-Grows", id, recurrences.carried(chain, number(type)))

    def _copying(self, loop: Statement, steps: list[Step], is_scalar: bool) -> None:
        values = (v for step in (loop, *steps) for v in (*step.op.operands, *step.op.results))
        if any(effects.is_tensor(value.type) for value in values):
            return
        if not is_scalar and _enclosing_loop(loop.scope) is not None:
            return
        if is_scalar or all(step.op.name == "scf.if" for step in steps if step.op.regions):
            self._nodes.fact("MayPeel", loop.id)
            if is_scalar or not any(access.is_write for step in steps for access in step.accesses):
                self._nodes.fact("Size", loop.id, len(steps))
        if is_scalar:
            operands = (v for step in (loop, *steps) for v in step.op.operands)
            outer = (v for v in operands if not loop.op.is_ancestor(v.owner))
            if all(self._ids[value] in self._scalars.known for value in outer):
                self._nodes.fact("OnConstants", loop.id)
        for step in steps:
            is_select = step.op.name == "arith.select" and step.op.operands[0].type.name != "vector"
            if step.op.name == "scf.if" or (is_select and is_scalar):
                condition = step.op.operands[0]
                self._nodes.fact("in-Branch", loop.id, step.id, self._ids[condition])
                if not _may_be_poison(condition):
                    self._nodes.fact("Defined", step.id)

    def _calls(self, loop: Statement, symbols: Symbols) -> None:
        """The calls whose innermost loop this is."""
        pending = list(loop.arms)
        while pending:
            for step in pending.pop().steps:
                if isinstance(step, Statement) and step.form == "if":
                    pending += step.arms
                elif step.op.name == "func.call" and _can_inline(step.op, symbols):
                    if self._nodes.tables.users_ops.is_value(step.op):
                        continue  # a rule asked for this call
                    for operand in step.op.operands:
                        self._nodes.fact("in-Passes", loop.id, step.id, self._ids[operand])


def callee_of(call: Operation, symbols: Symbols) -> Operation | None:
    return symbols._definition(call.properties["callee"])


def _can_inline(call: Operation, symbols: Symbols) -> bool:
    """An affine op needs its function's scope, and a stack allocation its frame."""
    callee = callee_of(call, symbols)
    if callee is None or len(callee.regions[0].blocks) != 1 or callee.is_ancestor(call):
        return False
    if any("no_inline" in (*op.properties, *op.attributes) for op in (call, callee)):
        return False
    ops = _at_most(_LARGEST_CALLEE, callee.regions[0].walk())
    return ops is not None and all(
        not op.name.startswith(("affine.", "memref.alloca", "bufferization.", "linalg."))
        and not any(effects.is_tensor(type) for type in op.result_types)
        and (
            effects.effect(op) is not effects.Effect.UNKNOWN
            or op.name == "func.return"
            or symbols.calls_pure(op)
        )
        for op in ops
    )


def _steps(scope: Scope) -> Iterator[Step]:
    for step in scope.steps:
        yield step
        for arm in step.arms if isinstance(step, Statement) else ():
            yield from _steps(arm)


def _at_most(count: int, items: Iterator[T]) -> list[T] | None:
    found = list(islice(items, count + 1))
    return found if len(found) <= count else None


def _is_on_arrays(step: Step) -> bool:
    """Or on regions that are not seen here, which may be."""
    types = (*step.op.operand_types, *step.op.result_types)
    if step.op.regions and not getattr(step, "arms", None):
        return True
    return any(effects.is_memref(type) or effects.is_tensor(type) for type in types)


def _enclosing_loop(scope: Scope) -> Statement | None:
    while scope.statement is not None and scope.statement.form == "if":
        scope = scope.statement.scope
    return scope.statement


def _may_be_poison(condition: SSAValue) -> bool:
    """A branch on poison is undefined, where a select on it, or a loop that never runs, is not."""
    seen: set[Operation] = set()
    pending = [condition]
    while pending:
        value = pending.pop()
        op = value.op if isinstance(value, OpResult) else cast(Block, value.owner).parent_op()
        if op is None or op.name == "func.func" or op in seen:
            continue
        is_counter = op.name in ("scf.for", "affine.for") and value is op.regions[0].block.args[0]
        for inner in () if is_counter else op.walk():
            seen.add(inner)
            pending += inner.operands
            if len(seen) > _LARGEST or _makes_poison(inner):
                return True
    return False


def _makes_poison(op: Operation) -> bool:
    if op.name.startswith("arith.sh") and not flag_names(op.properties):
        count = effects.integer_constant(op.operands[1])
        return count is None or not 0 <= count < width_of(op.results[0].type)
    return op.name.startswith(_MAKE_POISON) or bool(flag_names(op.properties) & _POISON_FLAGS)
