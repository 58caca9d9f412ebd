"""The program of a PE that holds one column: the input's control flow, with sweeps in it."""

from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from xdsl.dialects import arith, stencil
from xdsl.dialects.builtin import MemRefType, f32
from xdsl.ir import Attribute, Block, BlockArgument, Operation, Region, SSAValue

from tilesat.analysis.aliases import is_buffer
from tilesat.csl.declarations import Declarations, argument_symbol
from tilesat.csl.ops import arithmetic
from tilesat.csl.writing.sweeps import Address, SweepWriter
from tilesat.egraph.stencils import timers
from tilesat.egraph.stencils.boxes import Box, bounds_of
from tilesat.egraph.stencils.expressions import GIVEN
from tilesat.egraph.stencils.fields import VIEWS
from tilesat.egraph.stencils.program import CONTROL
from tilesat.extract.stencils.liveness import Cell
from tilesat.extract.stencils.plan import PePlan
from tilesat.extract.stencils.sweep import View

EXCHANGE = "exchange.csl"


def write_program(plan: PePlan, block: Block) -> None:
    _Writer(plan, Declarations(block, plan.program.function)).write()


class _Writer:
    def __init__(self, plan: PePlan, top: Declarations) -> None:
        self._plan, self._program, self._top, self._code = plan, plan.program, top, top.code
        self._values: dict[SSAValue, SSAValue] = {}
        """For the input's fields, and the scalars that no expression computes."""
        self._scalars: ChainMap[int, SSAValue] = ChainMap()
        self._exchange = top.imported(EXCHANGE)
        self._scratch = top.array("scratch", max(plan.scratch_words, 1), f32)
        if plan.columns:
            self._columns = top.array("columns", plan.column_words, f32)

    def write(self) -> None:
        for argument in self._program.function.args:
            self._receive(argument)
        self._copy_ops(self._program.function.body.block)
        self._top.finish()

    def _type(self, type_: Attribute) -> Attribute:
        bounds = bounds_of(type_)
        if bounds is None:
            return type_
        return MemRefType(f32, [self._depth(bounds)])

    def _field(self, root: SSAValue) -> SSAValue:
        return self._top.array(root.name_hint, self._depth(self._program.bounds[root]), f32)

    def _depth(self, bounds: Box) -> int:
        return max(self._program.touched[bounds].shape[2], 1)

    def _receive(self, argument: BlockArgument) -> None:
        if argument in self._program.used:
            self._values[argument] = self._field(argument)
            self._top.export(argument_symbol(argument), self._values[argument])
        elif is_buffer(argument) or argument.first_use is None:
            return
        elif timers.is_timer_pointer(argument):
            self._top.receive_timer(argument)
        else:
            self._values[argument] = self._top.receive_scalar(argument)

    def _copy_ops(self, block: Block) -> None:
        for op in block.ops:
            for number in self._plan.scalars.get(op, ()):
                self._scalar(number)
            for sweep in self._plan.sweeps.get(op, ()):
                writer = SweepWriter(sweep, self._program, self._exchange, self._scratch)
                addresses = {view: self._address(view) for view in sweep.views()}
                scalars = {term: self._scalar(term.number) for term in sweep.scalars()}
                writer.write(self._code, addresses, scalars)
            self._copy(op)

    def _copy(self, op: Operation) -> None:
        if op.name in CONTROL or (isinstance(op, arith.SelectOp) and is_buffer(op.result)):
            self._copy_control(op)
        elif isinstance(op, VIEWS) and op.operands[0] in self._values:
            self._values[op.results[0]] = self._values[op.operands[0]]
        elif isinstance(op, stencil.AllocOp) and op.field in self._program.used:
            self._values[op.field] = self._field(op.field)
        elif timers.is_timing(op):
            self._top.time(op)

    def _copy_control(self, op: Operation) -> None:
        copy = type(op).create(
            operands=[self._operand(operand) for operand in op.operands],
            result_types=[self._type(type_) for type_ in op.result_types],
            properties=op.properties,
            regions=[Region([self._copy_block(b) for b in region.blocks]) for region in op.regions],
        )
        self._code.add(copy)
        self._values.update(zip(op.results, copy.results, strict=True))

    def _copy_block(self, block: Block) -> Block:
        copy = Block(arg_types=[self._type(type_) for type_ in block.arg_types])
        for old, new in zip(block.args, copy.args, strict=True):
            self._values[old], new.name_hint = new, old.name_hint
        with self._inside(copy):
            self._copy_ops(block)
        return copy

    @contextmanager
    def _inside(self, block: Block) -> Iterator[None]:
        self._scalars = self._scalars.new_child()
        with self._code.inside(block):
            yield
        self._scalars = self._scalars.parents

    def _operand(self, value: SSAValue) -> SSAValue:
        if value in self._program.scalars:
            return self._scalar(self._program.scalars[value])
        return self._values[value]

    def _scalar(self, number: int) -> SSAValue:
        """The value of a scalar expression or coefficient, computed here unless it already is."""
        table, code = self._program.expressions, self._code
        entry = table[abs(number)]
        if (value := table.value(number)) is not None:
            return code.scalar_constant(entry.type, value.item())
        if number not in self._scalars:
            if number < 0:
                result = arithmetic(code, "arith.negf", entry.type, self._scalar(-number))
            elif entry.op == GIVEN:
                result = self._values[entry.leaf]
            else:
                result = arithmetic(code, entry.op, entry.type, *map(self._scalar, entry.operands))
            self._scalars[number] = result
        return self._scalars[number]

    def _address(self, view: View) -> Address:
        buffer = view.buffer
        if isinstance(buffer, Cell):
            return Address(self._scratch, buffer.address + view.start, view.is_whole)
        if buffer in self._plan.columns:
            cell, first = self._plan.columns[buffer]
            return Address(self._columns, cell.address + view.start - first, True)
        field = cast(SSAValue, buffer)
        bounds = bounds_of(field.type) or self._program.bounds[field]
        return Address(self._values[field], view.start - self._program.touched[bounds].low[2], True)
