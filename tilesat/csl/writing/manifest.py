"""program.json: what a host needs to know to call a program and to check it.

It is data that run.py reads, so nothing from the user's program ever becomes Python.
"""

import re
from operator import sub
from typing import Any, cast

from xdsl.dialects import arith, stencil
from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from tilesat.analysis.aliases import is_buffer
from tilesat.csl.writing.files.run import FORMAT
from tilesat.egraph.stencils.boxes import Box, bounds_of
from tilesat.egraph.stencils.ops import ARITHMETIC, constant_of, dtype_of, key_of
from tilesat.egraph.stencils.program import Program
from tilesat.egraph.stencils.timers import is_timer_pointer
from tilesat.targets.wse import Machine

TIMER_WORDS = 6
"""See timer.csl."""


def identifier(hint: str | None) -> str:
    """What is safe to use of a name that the user chose."""
    return "_".join(re.findall("[A-Za-z0-9]+", hint or ""))[:24].strip("_")


def symbol_of(program: Program, argument: BlockArgument) -> str | None:
    """The name under which the host finds an argument, if the PEs use it."""
    if not (argument in program.used if is_buffer(argument) else argument.first_use):
        return None
    return "_".join(filter(None, (f"arg{argument.index}", identifier(argument.name_hint))))


def manifest(program: Program, machine: Machine) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "name": program.function.sym_name.data,
        "target": machine.name,
        "clock_hz": machine.clock_hz,
        "parameters": [_parameter(program, argument) for argument in program.function.args],
        "source": _Source(program).block(program.function.body.block),
    }


def _parameter(program: Program, argument: BlockArgument) -> dict[str, Any]:
    """`pes` is the x, y, width, height and words of a copy, and `part` what it takes of a field."""
    grid = program.grid
    found: dict[str, Any] = {"symbol": symbol_of(program, argument), "written": False}
    if is_timer_pointer(argument):
        found |= {"kind": "timer", "shape": [1], "dtype": "float64", "written": True}
        return found | {"word": "int32", "pes": [0, 0, *grid.shape[:2], TIMER_WORDS]}
    if not is_buffer(argument):
        dtype = str(dtype_of(argument.type))
        pes = [0, 0, *grid.shape[:2], 2 if dtype == "int64" else 1]
        found |= {"kind": "scalar", "shape": [], "dtype": dtype, "pes": pes}
        return found | {"word": "float32" if dtype == "float32" else "int32"}
    type_ = cast(MemRefType, argument.type)
    bounds = program.bounds.get(argument)
    shape = (
        bounds.shape if bounds else [None if n == DYNAMIC_INDEX else n for n in type_.get_shape()]
    )
    found |= {"kind": "field", "shape": shape, "dtype": str(dtype_of(type_.element_type))}
    touched = program.touched.get(bounds) if bounds and found["symbol"] else None
    if bounds is None or touched is None or 0 in touched.shape:
        found["symbol"] = None
    else:
        found["pes"] = [*map(sub, touched.low[:2], grid.low), *touched.shape]
        found["part"] = [list(map(sub, corner, bounds.low)) for corner in _corners(touched)]
        found |= {"word": "float32", "written": argument in program.written}
    return found


def _corners(box: Box) -> list[tuple[int, ...]]:
    return [box.low, box.high]


class _Source:
    """The function as nested lists, with a number for each value."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._numbers: dict[SSAValue, int] = {}

    def block(self, block: Block) -> dict[str, Any]:
        ops = [op for op in block.ops if op.name not in ("func.call", "llvm.store")]
        return {"arguments": list(map(self._number, block.args)), "ops": list(map(self._op, ops))}

    def _number(self, value: SSAValue) -> int:
        return self._numbers.setdefault(value, len(self._numbers))

    def _op(self, op: Operation) -> dict[str, Any]:
        return {
            "op": op.name,
            "in": list(map(self._number, op.operands)),
            "out": list(map(self._number, op.results)),
            "blocks": [self.block(block) for region in op.regions for block in region.blocks],
            **self._details(op),
        }

    def _details(self, op: Operation) -> dict[str, Any]:
        match op:
            case arith.ConstantOp():
                value = constant_of(op)
                return {"bytes": value.tobytes().hex(), "dtype": str(value.dtype)}
            case arith.SelectOp() if is_buffer(op.result):
                return {"op": "select"}
            case stencil.AllocOp():
                return {"shape": op.field.type.get_shape()}
            case stencil.LoadOp():
                return {"low": cast(Box, bounds_of(op.field.type)).low}
            case stencil.AccessOp():
                return {"offset": list(op.offset)}
            case stencil.ApplyOp():
                return {"box": _corners(self._program.needed[op.res[0]])}
            case stencil.StoreOp():
                low = cast(Box, bounds_of(op.field.type)).low
                return {"box": _corners(Box.of(op.bounds)), "low": low}
        if known := ARITHMETIC.get(key_of(op)):
            return {"numpy": known.numpy, "dtype": str(dtype_of(op.results[0].type))}
        return {}
