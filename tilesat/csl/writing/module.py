"""The `csl_wrapper.module` of a plan: the input's control flow, with sweeps for its stencils."""

from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from xdsl.dialects import arith, csl, csl_wrapper, func, memref, stencil
from xdsl.dialects.builtin import IndexType, MemRefType, StringAttr, f32, i1, i32, i64
from xdsl.ir import Attribute, Block, BlockArgument, Operation, Region, SSAValue

from tilesat.analysis.aliases import is_buffer
from tilesat.csl.writing.code import Code
from tilesat.csl.writing.manifest import TIMER_WORDS, symbol_of
from tilesat.csl.writing.sweeps import Address, SweepWriter
from tilesat.csl.writing.widths import choose_widths
from tilesat.egraph.stencils import timers
from tilesat.egraph.stencils.boxes import Box, bounds_of
from tilesat.egraph.stencils.expressions import GIVEN
from tilesat.egraph.stencils.fields import VIEWS
from tilesat.egraph.stencils.program import CONTROL
from tilesat.extract.stencils.liveness import Cell
from tilesat.extract.stencils.plan import PePlan
from tilesat.extract.stencils.sweep import View

ENTRY = "compute"
MEMCPY, EXCHANGE, TIMER = "<memcpy/memcpy>", "exchange.csl", "timer.csl"


def build_module(plan: PePlan) -> csl_wrapper.ModuleOp:
    width, height, _ = plan.program.grid.shape
    wrapper = csl_wrapper.ModuleOp(width, height, StringAttr(plan.machine.name))
    wrapper.program_name = plan.program.function.sym_name
    _Builder(plan, Code(wrapper.program_module.block)).build()
    for region in wrapper.regions:
        region.block.add_op(csl_wrapper.YieldOp([], []))
    return wrapper


class _Builder:
    def __init__(self, plan: PePlan, top: Code) -> None:
        self._plan, self._program, self._top = plan, plan.program, top
        self._function = csl.FuncOp(ENTRY, ((), None))
        self._code = Code(self._function.body.block)
        self._values: dict[SSAValue, SSAValue] = {}
        """For the input's fields and pointers, and the scalars that no expression computes."""
        self._scalars: ChainMap[int, SSAValue] = ChainMap()
        self._memcpy, self._exchange = self._import(MEMCPY), self._import(EXCHANGE)
        self._timers = {
            op: self._import(TIMER)
            for op in self._program.function.walk()
            if timers.is_timer(op, timers.END)
        }
        self._scratch = self._array("scratch", max(plan.scratch_words, 1), f32)
        if plan.columns:
            self._columns = self._array("columns", plan.column_words, f32)

    def build(self) -> None:
        for argument in self._program.function.args:
            self._receive(argument)
        self._copy_ops(self._program.function.body.block)
        choose_widths(self._function)
        self._top.block.add_op(self._function)
        self._top.block.add_op(csl.SymbolExportOp(ENTRY, self._function.function_type))

    def _import(self, module: str) -> SSAValue:
        return self._top.add(csl_wrapper.ImportOp(module, {}))

    def _array(self, name: str | None, words: int, element: Attribute) -> SSAValue:
        array = self._top.add(memref.AllocOp([], [], MemRefType(element, [words])))
        array.name_hint = name
        return array

    def _type(self, type_: Attribute) -> Attribute:
        bounds = bounds_of(type_)
        if bounds is None:
            return type_
        return MemRefType(f32, [self._depth(bounds)])

    def _field(self, root: SSAValue) -> SSAValue:
        return self._array(root.name_hint, self._depth(self._program.bounds[root]), f32)

    def _depth(self, bounds: Box) -> int:
        return max(self._program.touched[bounds].shape[2], 1)

    def _receive(self, argument: BlockArgument) -> None:
        """The host copies each argument to an array of its own, scalars too."""
        if (symbol := symbol_of(self._program, argument)) is None:
            return
        if is_buffer(argument):
            array = value = self._field(argument)
        elif timers.is_timer_pointer(argument):
            array = value = self._array(argument.name_hint, TIMER_WORDS, i32)
        else:
            words = 2 if argument.type in (i64, IndexType()) else 1
            array = self._array(argument.name_hint, words, f32 if argument.type == f32 else i32)
            value = self._scalar_in(array, argument.type)
        self._values[argument] = value
        element = cast(MemRefType, array.type).element_type
        pointer = csl.PtrType.get(element, is_single=False, is_const=False)
        address = self._top.add(csl.AddressOfOp(array, pointer))
        self._top.block.add_op(csl.SymbolExportOp(symbol, address))

    def _scalar_in(self, array: SSAValue, type_: Attribute) -> SSAValue:
        code = self._code
        word = code.add(memref.LoadOp.get(array, [code.constant(0, IndexType())]))
        if type_ == i1:
            return code.compute("arith.cmpi ne", i1, word, code.constant(0, i32))
        if type_ not in (i64, IndexType()):
            return word if type_ == word.type else code.compute("arith.trunci", type_, word)
        upper = code.add(memref.LoadOp.get(array, [code.constant(1, IndexType())]))
        low, high = (code.compute("arith.extsi", i64, each) for each in (word, upper))
        low = code.compute("arith.andi", i64, low, code.constant(2**32 - 1, i64))
        high = code.compute("arith.muli", i64, high, code.constant(2**32, i64))
        whole = code.compute("arith.ori", i64, low, high)
        return whole if type_ == i64 else code.compute("arith.index_cast", type_, whole)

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
        code = self._code
        if op.name in CONTROL or (isinstance(op, arith.SelectOp) and is_buffer(op.result)):
            self._copy_control(op)
        elif isinstance(op, VIEWS) and op.operands[0] in self._values:
            self._values[op.results[0]] = self._values[op.operands[0]]
        elif isinstance(op, stencil.AllocOp) and op.field in self._program.used:
            self._values[op.field] = self._field(op.field)
        elif timers.is_timer(op, timers.START):
            for end, timer in self._timers.items():
                if end.operands[0].owner is op:
                    code.call(timer, "start")
        elif timers.is_timer(op, timers.END):
            code.call(self._timers[op], "stop")
        elif timers.stores_a_time(op):
            timer = self._timers[cast(func.CallOp, op.value.owner)]
            code.call(timer, "store", [self._values[op.ptr]])
        elif isinstance(op, func.ReturnOp):
            code.call(self._memcpy, "unblock_cmd_stream")
            code.block.add_op(csl.ReturnOp())

    def _copy_control(self, op: Operation) -> None:
        copy = type(op).create(
            operands=[self._operand(operand) for operand in op.operands],
            result_types=[self._type(type_) for type_ in op.result_types],
            properties=op.properties,
            regions=[Region([self._copy_block(b) for b in region.blocks]) for region in op.regions],
        )
        self._code.block.add_op(copy)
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
        outer = self._code, self._scalars
        self._code, self._scalars = Code(block), self._scalars.new_child()
        yield
        self._code, self._scalars = outer

    def _operand(self, value: SSAValue) -> SSAValue:
        if value in self._program.scalars:
            return self._scalar(self._program.scalars[value])
        return self._values[value]

    def _scalar(self, number: int) -> SSAValue:
        """The value of a scalar expression or coefficient, computed here unless it already is."""
        table, code = self._program.expressions, self._code
        entry = table[abs(number)]
        if (value := table.value(number)) is not None:
            return code.constant(value, entry.type)
        if number not in self._scalars:
            if number < 0:
                result = code.compute("arith.negf", entry.type, self._scalar(-number))
            elif entry.op == GIVEN:
                result = self._values[entry.leaf]
            else:
                result = code.compute(entry.op, entry.type, *map(self._scalar, entry.operands))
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
