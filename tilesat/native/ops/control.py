"""Sequential control flow: `scf` and `cf`."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise

from xdsl.dialects.builtin import VectorType
from xdsl.ir import Block, Operation, Region, SSAValue

from tilesat.errors import Error
from tilesat.ir.location import error_at
from tilesat.ir.marks import BAD_SIZES
from tilesat.ir.mixed import segments
from tilesat.native.buffers import Lowered, Variables
from tilesat.native.code import TRUE, Value
from tilesat.native.emitter import UNKNOWN_OP, Emitter, lowers, terminator, unsupported
from tilesat.native.types import Unsupported, attribute, from_bits, integers


def run_loop(
    e: Emitter, op: Operation, bounds: Sequence[Value], initial: Sequence[SSAValue]
) -> list[Lowered]:
    """A counted loop whose body takes the counter and the carried values."""
    code, body = e.code, op.regions[0].block
    carried = Variables(code, op.result_types)
    carried.set(e.take_all(initial))
    unsigned = attribute(op, "unsignedCmp") is not None
    check_step(e, *bounds, unsigned=unsigned)
    has_vectors = any(isinstance(v.type, VectorType) for inner in body.ops for v in inner.results)
    with code.loop(*bounds, unsigned=unsigned, is_scheduled=has_vectors) as counter:
        carried.set(e.run(body, [counter, *carried.get()]))
    return carried.get()


def check_step(
    e: Emitter, lower: Value, upper: Value, step: Value, *, unsigned: bool = False
) -> None:
    """A tile size of zero, given as an argument, must not hang the process."""
    if (step.known or 0) <= 0:
        stalls = e.code.compare("eq" if unsigned else "sle", step, 0)
        runs = e.code.compare("ult" if unsigned else "slt", lower, upper)
        e.reject_if(e.code.binary("and", stalls, runs), "the step is not positive")


@lowers("scf.for")
def _for(e: Emitter, op: Operation) -> list[Lowered]:
    return run_loop(e, op, e.scalars(op.operands[:3]), op.operands[3:])


@lowers("scf.while")
def _while(e: Emitter, op: Operation) -> list[Lowered]:
    code, (before, after) = e.code, (region.block for region in op.regions)
    carried = Variables(code, op.operand_types)
    carried.set(e.take_all(op.operands))
    test, body, done = code.label(), code.label(), code.label()
    code.jump(test)
    code.start(test)
    _, *forwarded = e.run(before, carried.get())
    code.branch(e.scalar(terminator(before).operands[0]), body, done)
    code.start(body)
    carried.set(e.run(after, forwarded))
    code.jump(test)
    code.start(done)
    return forwarded


def run_one_of(
    e: Emitter, regions: Sequence[Region], dispatch: Callable[..., None]
) -> list[Lowered]:
    """`dispatch(*labels)` picks the region, which may update in place what dies in this op."""
    code, inherited = e.code, e.inherit()
    results = Variables(code, e.op.result_types)
    labels, done = [code.label() for _ in regions], code.label()
    dispatch(*labels)
    unshared = set(code.unshared)
    for label, region in zip(labels, regions, strict=True):
        code.start(label)
        if region.blocks:
            results.set(run_region(e, region, (), inherited))
        else:
            e.release(inherited)
        code.jump(done)
        code.unshared &= unshared
    code.start(done)
    return results.get()


@lowers("scf.if")
def _if(e: Emitter, op: Operation) -> list[Lowered]:
    return run_one_of(e, op.regions, partial(e.code.branch, e.scalar(op.operands[0])))


@lowers("scf.index_switch")
def _index_switch(e: Emitter, op: Operation) -> list[Lowered]:
    return run_one_of(e, op.regions, partial(_switch, e, op, integers(op, "cases")))


@lowers("scf.execute_region", "memref.alloca_scope")
def _execute_region(e: Emitter, op: Operation) -> list[Lowered]:
    return run_one_of(e, op.regions, e.code.jump)


def _switch(e: Emitter, op: Operation, cases: Sequence[int], default: str, *labels: str) -> None:
    flag = e.scalar(op.operands[0])
    for case, label in zip(cases, labels, strict=True):
        other = e.code.label()
        e.code.branch(e.code.compare("eq", flag, from_bits(flag.type, [case])), label, other)
        e.code.start(other)
    e.code.jump(default)


@lowers("cf.assert")
def _assert(e: Emitter, op: Operation) -> None:
    fails = e.code.binary("xor", e.scalar(op.operands[0]), TRUE)
    report = e.reject_if if BAD_SIZES in op.attributes else e.fail_if
    report(fails, attribute(op, "msg").data)


def run_region(
    e: Emitter, region: Region, arguments: Sequence[Lowered], inherited: Sequence[SSAValue] = ()
) -> list[Lowered]:
    """Emits a region, which may be a control-flow graph, and returns what it yields."""
    entry = region.blocks[0]
    if len(region.blocks) == 1 and terminator(entry).name != "ub.unreachable":
        return e.run(entry, arguments, inherited)
    return _Graph(e, region, inherited).run(arguments)


class _Graph:
    """Each block holds the references that are live into it, and each edge drops the others."""

    def __init__(self, e: Emitter, region: Region, inherited: Sequence[SSAValue]) -> None:
        self._e, self._inherited = e, inherited
        self._blocks = _dominators_first(region.blocks[0])
        self._live = e.program.lifetimes.live_in(region)
        self._labels = {block: e.code.label() for block in self._blocks}
        self._arguments = {block: Variables(e.code, block.arg_types) for block in self._blocks}
        self._held: dict[Block, list[SSAValue]] = {}
        self._exit = e.code.label()
        is_function = e.op.name == "func.func"
        types = attribute(e.op, "function_type").outputs if is_function else e.op.result_types
        self._results = Variables(e.code, types)

    def run(self, arguments: Sequence[Lowered]) -> list[Lowered]:
        code, entry = self._e.code, self._blocks[0]
        self._held[entry] = list(self._inherited)
        self._emit(entry, arguments)
        for block in self._blocks[1:]:
            code.start(self._labels[block])
            code.unshared.clear()  # a block that is yet to be emitted may run before this one
            self._emit(block, self._arguments[block].get())
        code.start(self._exit)
        return self._results.get()

    def _emit(self, block: Block, arguments: Sequence[Lowered]) -> None:
        e, code, last = self._e, self._e.code, terminator(block)
        keep = set[SSAValue]().union(*(self._live[successor] for successor in last.successors))
        held = e.run_body(block, arguments, self._held[block], keep)
        if not last.successors:
            if last.name == "ub.unreachable":
                code.fail_if(TRUE, Error(str(error_at(last, "it was reached"))))
            else:
                self._results.set(e.hand_over(last.operands, held))
            code.jump(self._exit)
            return
        edges = [code.label() for _ in last.successors]
        passed = self._branch(last, edges)
        for edge, successor, values in zip(edges, last.successors, passed, strict=True):
            code.start(edge)
            self._arguments[successor].set(e.hand_over(values, held, self._live[successor]))
            self._held[successor] = [root for root in held if root in self._live[successor]]
            code.jump(self._labels[successor])

    def _branch(self, op: Operation, edges: Sequence[str]) -> Sequence[Sequence[SSAValue]]:
        """Emits the choice among the edges, and returns what each one passes."""
        e = self._e
        if op.name == "cf.br":
            e.code.jump(*edges)
            return [op.operands]
        if op.name == "cf.cond_br":
            e.code.branch(e.scalar(op.operands[0]), *edges)
            return segments(op)[1:]
        if op.name != "cf.switch":
            raise unsupported(op, Unsupported(UNKNOWN_OP))
        _switch(e, op, integers(op, "case_values"), *edges)
        _, default, rest = segments(op)
        ends = list(accumulate(integers(op, "case_operand_segments"), initial=0))
        return [default, *(rest[start:end] for start, end in pairwise(ends))]


def _dominators_first(entry: Block) -> list[Block]:
    """The reachable blocks, breadth first: every path to a block passes those that dominate it."""
    order, seen = [entry], {entry}
    for block in order:
        for successor in terminator(block).successors:
            if successor not in seen:
                seen.add(successor)
                order.append(successor)
    return order
