"""The `scf.forall` of a plan: a PE's memory, and the input's control flow with steps in it."""

from collections.abc import Sequence
from functools import partial
from itertools import count
from typing import cast

from xdsl.dialects import arith, func, memref
from xdsl.dialects.builtin import i32
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tilesat.analysis.effects import is_memref
from tilesat.analysis.linear import Linear
from tilesat.csl.declarations import Declarations, argument_symbol
from tilesat.csl.ops import arithmetic, dsd_operation
from tilesat.csl.wafer.computing import Computer
from tilesat.csl.wafer.pe import Pe, Place
from tilesat.csl.wafer.transfers import Transfers
from tilesat.egraph.stencils import timers
from tilesat.egraph.stencils.ops import COPY, builtin_for
from tilesat.extract.wafer.memory import bank_key, odd_starts
from tilesat.extract.wafer.plan import WaferPlan, given_roots
from tilesat.extract.wafer.steps import (
    Broadcast,
    Buffer,
    Compute,
    Feed,
    Fill,
    Load,
    Move,
    Reduce,
    Relay,
    Shift,
    Step,
    Stream,
    all_of,
    flattened,
)
from tilesat.ir.build import make
from tilesat.ir.forall import ForallOp

_ALIGNMENT = 16


class Forall:
    """`op` has the program of the PE at x and y as its body."""

    def __init__(self, plan: WaferPlan) -> None:
        self._plan, self._program = plan, plan.program
        self.op = ForallOp([0, 0], list(plan.grid), [1, 1])
        for variable, name in zip(self.op.induction_variables, "xy", strict=True):
            variable.name_hint = name
        body, function = self.op.body.block, self._program.function
        end = body.detach_op(cast(Operation, body.last_op))
        self._top = top = Declarations(body, function)
        self._pe = Pe(top, self.op.induction_variables, plan.grid)
        self._code, self._transfers, self._maps = top.code, Transfers(self._pe), count()
        self._parts = {
            k.op: part for k, part in zip(self._program.kernels, plan.parts, strict=True)
        }
        self.symbols: dict[SSAValue, tuple[str, int]] = {}
        """For each buffer that the host copies, its name and at which element it begins."""

        self._allocate()
        for argument in (a for a in function.args if a.first_use and not is_memref(a.type)):
            if timers.is_timer_pointer(argument):
                top.receive_timer(argument)
            else:
                self._pe.values[argument] = top.receive_scalar(argument)
        for part in plan.spreading:
            self._steps(part.steps)
        self._copy_ops(function.body.block)
        top.finish()
        body.add_op(end)

    def _allocate(self) -> None:
        plan, top, program = self._plan, self._top, self._program
        runs = zip(plan.model.frequencies, plan.parts, strict=True)
        hottest = sorted(runs, key=lambda pair: -pair[0] * pair[1].cycles.get("compute", 0))
        steps = [step for _, part in hottest for step in flattened(part.steps)]
        odd = odd_starts([step for step in steps if isinstance(step, Compute)])

        def skew(buffer: Buffer) -> int:
            return 4 // buffer.array.element_bytes * (bank_key(buffer) in odd)

        returned = cast(Operation, program.function.body.block.last_op).operands
        for buffer in plan.residents:
            root, array = cast(SSAValue, buffer.key), buffer.array
            size = buffer.bytes // array.element_bytes
            variable = top.array(root.name_hint or array.name, size, array.element, _ALIGNMENT)
            self._pe.places[root] = Place(variable, skew(buffer), variable)
            self._pe.values[root] = variable
            if root in returned or root in given_roots(program, array):
                arguments = [a for a in program.function.args if a is root]
                symbol = argument_symbol(arguments[0]) if arguments else f"array{len(self.symbols)}"
                self.symbols[root] = symbol, skew(buffer)
                top.export(symbol, variable)
        arenas = {
            element: top.array("shared", size * 8 // element.bitwidth, element, _ALIGNMENT)
            for element, size in plan.arenas.sizes.items()
        }
        scratch = [buffer for part in plan.parts for buffer in part.scratch]
        for buffer in (*map(plan.home, plan.model.lifetimes), *scratch):
            arena, cell = arenas[buffer.array.element], plan.arenas.cells[buffer.key]
            offset = cell.address // buffer.array.element_bytes + skew(buffer)
            self._pe.places[buffer.key] = Place(arena, offset, arena)

    def _copy_ops(self, block: Block) -> None:
        for op in block.ops:
            if op in self._parts:
                self._steps(self._parts[op].steps)
            elif timers.is_timing(op):
                self._top.time(op)
            elif isinstance(op, func.ReturnOp):
                for number, value in enumerate(op.operands):
                    if not is_memref(value.type):
                        self._top.send_scalar(result_symbol(number), self._pe.values[value])
            elif isinstance(op, arith.ConstantOp):
                self._pe.values[op.result] = self._code.constant(op.value, op.result.type)
            elif not isinstance(op, memref.AllocOp):
                self._copy(op)

    def _copy(self, op: Operation) -> None:
        copy = type(op).create(
            operands=[self._pe.values[operand] for operand in op.operands],
            result_types=list(map(self._type, op.results)),
            properties=op.properties,
            regions=[Region(list(map(self._copy_block, region.blocks))) for region in op.regions],
        )
        self._bind(op.results, self._code.add(copy).results)

    def _copy_block(self, block: Block) -> Block:
        copy = Block(arg_types=list(map(self._type, block.args)))
        self._bind(block.args, copy.args)
        with self._code.inside(copy):
            self._copy_ops(block)
        return copy

    def _type(self, value: SSAValue) -> Attribute:
        return self._like(value).array.type if is_memref(value.type) else value.type

    def _like(self, buffer: SSAValue) -> Place:
        return self._pe.places[self._program.arrays[buffer].roots[0]]

    def _bind(self, olds: Sequence[SSAValue], news: Sequence[SSAValue]) -> None:
        for old, new in zip(olds, news, strict=True):
            self._pe.values[old], new.name_hint = new, old.name_hint
            if is_memref(old.type):
                self._pe.places[old] = self._like(old)._replace(array=new)

    def _steps(self, steps: Sequence[Step], block: SSAValue | None = None) -> None:
        """`block` is the number of a feed's block, for its steps."""
        for step in steps:
            match step:
                case Compute():
                    Computer(self._pe, step, self._maps).write()
                case Fill():
                    self._fill(step)
                case Move():
                    self._transfers.move(step.source, step.target)
                case Shift():
                    self._transfers.shift(step)
                case Broadcast():
                    self._transfers.broadcast(step)
                case Reduce():
                    self._transfers.reduce(step)
                case Relay():
                    self._transfers.relay(step, cast(SSAValue, block))
                case Stream():
                    self._stream(step)
                case Load():
                    self._load(step)

    def _fill(self, step: Fill) -> None:
        pe, element = self._pe, step.buffer.array.element

        def fill(value: SSAValue | float | None) -> None:
            if value is not None:
                scalar = (
                    pe.values[value]
                    if isinstance(value, SSAValue)
                    else self._code.scalar_constant(element, value)
                )
                dsd_operation(
                    self._code, builtin_for(COPY, element), pe.span(all_of(step.buffer)), scalar
                )

        is_later = partial(pe.is_first, step.sides, "ne")
        later = [(is_later, partial(fill, step.rest))] if step.sides else []
        pe.cases(*later, (None, partial(fill, step.first)))

    def _load(self, step: Load) -> None:
        pe, op, offset = self._pe, step.kernel.op, Linear[SSAValue]()
        for index, stride in zip(op.operands[1:], step.buffer.storage.strides, strict=True):
            number = arithmetic(self._code, "arith.index_cast", i32, pe.values[index])
            offset += Linear(0, {number: stride})
        array, index = pe.index(step.buffer, offset)
        self._bind(op.results, self._code.add(memref.LoadOp.get(array, [index])).results)

    def _stream(self, stream: Stream) -> None:
        """If blocks differ in size, a round starts where the block of some feed ended."""
        pe, code = self._pe, self._code
        cuts = list(dict.fromkeys(feed.cut for feed in stream.feeds))
        bounds = [pe.integer(n, i32) for n in (0, stream.rounds, 1)]
        carried = bounds[:1] * (len(cuts) > 1)
        body = Block(arg_types=[i32] * (1 + len(carried)))
        for value, name in zip(body.args, ("round", "reached"), strict=False):
            value.name_hint = name
        with code.inside(body):
            reached, ends = body.args[-1], []
            for cut in cuts:
                size, is_new = pe.integer(cut.block, i32), []
                pe.blocks[cut] = (
                    arithmetic(code, "arith.divsi", i32, reached, size) if carried else reached
                )
                if carried:
                    is_new = [pe.compare("eq", pe.integer(pe.block_start(cut), i32), reached)]
                with code.when(is_new):
                    for feed in (feed for feed in stream.feeds if feed.cut == cut):
                        self._feed(feed)
                ends.append(pe.block_start(cut) + cut.block)
            self._steps([stream.compute])
            code.effect(
                "scf.yield", [pe.integer(pe.extreme("arith.minsi", ends), i32) for _ in carried]
            )
        code.add(make("scf.for", [*bounds, carried], [i32] * len(carried), {}, [Region(body)]))

    def _feed(self, feed: Feed) -> None:
        block = self._pe.blocks[feed.cut]
        if feed.advance:
            with self._code.when([self._pe.compare("ne", block, 0)]):
                self._steps(feed.advance)
        self._steps(feed.steps, block)


def result_symbol(number: int) -> str:
    """The name under which the host finds a result that is a scalar."""
    return f"result{number}"
