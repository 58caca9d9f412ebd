"""The top of a PE program: its imports, its arrays, and all that the host sees of it."""

import re
from typing import cast

from xdsl.dialects import csl, csl_wrapper, func, memref
from xdsl.dialects.builtin import AnyFloat, IndexType, MemRefType, i1, i32, i64
from xdsl.ir import Attribute, Block, BlockArgument, Operation, SSAValue

from tilesat.csl.ops import arithmetic, member_call
from tilesat.egraph.stencils import timers
from tilesat.ir.builder import Builder

ENTRY = "compute"
MEMCPY, TIMER = "<memcpy/memcpy>", "timer.csl"
TIMER_WORDS = 6
"""See timer.csl."""


def identifier(hint: str | None) -> str:
    """What is safe to use of a name that the user chose."""
    return "_".join(re.findall("[A-Za-z0-9]+", hint or ""))[:24].strip("_")


def argument_symbol(argument: BlockArgument) -> str:
    """The name under which the host finds an argument."""
    return "_".join(filter(None, (f"arg{argument.index}", identifier(argument.name_hint))))


def is_long(type_: Attribute) -> bool:
    """Whether a scalar of this type travels as two words, the low one first."""
    return type_ in (i64, IndexType())


class Declarations:
    """Appends to `block`. `code` writes the function that the host launches."""

    def __init__(self, block: Block, source: func.FuncOp) -> None:
        self._top = Builder(block=block)
        self.function = csl.FuncOp(ENTRY, ((), None))
        self.code = Builder(block=self.function.body.block)
        self._memcpy = self.imported(MEMCPY)
        ends = [op for op in source.walk() if timers.is_timer(op, timers.END)]
        self._timers: dict[Operation, SSAValue] = {op: self._import(TIMER) for op in ends}
        self._times: dict[SSAValue, SSAValue] = {}

    def add(self, op: Operation) -> Operation:
        return self._top.add(op)

    def imported(self, module: str) -> SSAValue:
        return self._top.once(module, lambda: self._import(module))

    def _import(self, module: str) -> SSAValue:
        return self.add(csl_wrapper.ImportOp(module, {})).results[0]

    def array(
        self, name: str | None, size: int, element: Attribute, alignment: int | None = None
    ) -> SSAValue:
        (array,) = self.add(memref.AllocOp.get(element, alignment, [size])).results
        array.name_hint = name
        return array

    def export(self, symbol: str, array: SSAValue) -> None:
        element = cast(MemRefType, array.type).element_type
        pointer = csl.PtrType.get(element, is_single=False, is_const=False)
        self.add(csl.SymbolExportOp(symbol, self.add(csl.AddressOfOp(array, pointer)).results[0]))

    def _scalar_array(self, symbol: str, name: str | None, type_: Attribute) -> SSAValue:
        array = self.array(name, 1 + is_long(type_), type_ if isinstance(type_, AnyFloat) else i32)
        self.export(symbol, array)
        return array

    def receive_timer(self, argument: BlockArgument) -> None:
        self._times[argument] = self.array(argument.name_hint, TIMER_WORDS, i32)
        self.export(argument_symbol(argument), self._times[argument])

    def receive_scalar(self, argument: BlockArgument) -> SSAValue:
        """The host copies it to an array of its own."""
        code, type_ = self.code, argument.type
        array = self._scalar_array(argument_symbol(argument), argument.name_hint, type_)
        word, *upper = (
            code.add(memref.LoadOp.get(array, [code.number(n)])).results[0]
            for n in range(1 + is_long(type_))
        )
        if type_ == i1:
            return arithmetic(code, "arith.cmpi ne", i1, word, code.scalar_constant(i32, 0))
        if not upper:
            return word if type_ == word.type else arithmetic(code, "arith.trunci", type_, word)
        low, high = (arithmetic(code, "arith.extsi", i64, each) for each in (word, *upper))
        low = arithmetic(code, "arith.andi", i64, low, code.scalar_constant(i64, 2**32 - 1))
        high = arithmetic(code, "arith.muli", i64, high, code.scalar_constant(i64, 2**32))
        whole = arithmetic(code, "arith.ori", i64, low, high)
        return whole if type_ == i64 else arithmetic(code, "arith.index_cast", type_, whole)

    def send_scalar(self, symbol: str, value: SSAValue) -> None:
        code, words = self.code, [value]
        if is_long(value.type):
            whole = value if value.type == i64 else arithmetic(code, "arith.index_cast", i64, value)
            high = arithmetic(code, "arith.andi", i64, whole, code.scalar_constant(i64, -(2**32)))
            high = arithmetic(code, "arith.divsi", i64, high, code.scalar_constant(i64, 2**32))
            words = [arithmetic(code, "arith.trunci", i32, each) for each in (whole, high)]
        elif isinstance(value.type, AnyFloat) or value.type == i32:
            pass
        else:
            words = [
                arithmetic(code, "arith.extui" if value.type == i1 else "arith.extsi", i32, value)
            ]
        array = self._scalar_array(symbol, symbol, value.type)
        for number, word in enumerate(words):
            code.add(memref.StoreOp.get(word, array, [code.number(number)]))

    def time(self, op: Operation) -> None:
        """Write an op of the source for which `timers.is_timing` holds."""
        if timers.stores_a_time(op):
            timer = self._timers[cast(Operation, op.value.owner)]
            member_call(self.code, timer, "store", [self._times[op.ptr]])
        elif op in self._timers:
            member_call(self.code, self._timers[op], "stop")
        for end, timer in self._timers.items():
            if end.operands[0].owner is op:
                member_call(self.code, timer, "start")

    def finish(self) -> None:
        member_call(self.code, self._memcpy, "unblock_cmd_stream")
        self.code.add(csl.ReturnOp())
        self.add(self.function)
        self.add(csl.SymbolExportOp(ENTRY, self.function.function_type))
