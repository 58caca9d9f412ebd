"""program.json: what a host needs to know to call a program and to check it.

It is data that run.py reads, so nothing from the user's program ever becomes Python. Of each thing
that is copied, `pes` has the x, y, width and height of the PEs, and the elements for each.
"""

from collections.abc import Mapping
from operator import sub
from typing import Any, cast

from xdsl.dialects import func
from xdsl.dialects.builtin import DYNAMIC_INDEX, AnyFloat, MemRefType
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue

from tilesat.analysis.aliases import is_buffer
from tilesat.analysis.effects import is_tensor
from tilesat.csl.declarations import TIMER_WORDS, argument_symbol, is_long
from tilesat.csl.wafer.forall import result_symbol
from tilesat.csl.writing.files.run import FORMAT
from tilesat.csl.writing.source import Source, corners
from tilesat.egraph.stencils.ops import dtype_of
from tilesat.egraph.stencils.program import Program
from tilesat.egraph.stencils.timers import is_timer_pointer
from tilesat.extract.wafer.layouts import FIRST
from tilesat.extract.wafer.plan import WaferPlan
from tilesat.targets.wse import Machine

Entry = dict[str, Any]


def columns_manifest(program: Program, machine: Machine) -> Entry:
    grid = program.grid.shape[:2]
    parameters = [
        _field(program, argument) if is_buffer(argument) else _small(argument, grid)
        for argument in program.function.args
    ]
    return _manifest(program.function, machine, parameters, Source(program.needed, {}))


def blocks_manifest(plan: WaferPlan, symbols: Mapping[SSAValue, tuple[str, int]]) -> Entry:
    """`symbols` has the name of each buffer that is copied, and at which element it begins."""
    program = plan.program
    source = Source({}, {kernel.op: kernel for kernel in program.kernels if kernel.output})

    def array(buffer: SSAValue, kind: str) -> Entry:
        return {"kind": kind, **_array(plan, buffer, symbols.get(buffer))}

    parameters = [
        array(argument, "tensor" if is_tensor(type_) else "field")
        if is_buffer(argument)
        else _small(argument, plan.grid)
        for argument, type_ in zip(program.function.args, program.signature, strict=True)
    ]
    returned = cast(Operation, program.function.body.block.last_op).operands
    results = [
        array(value, "tensor" if is_tensor(type_) else "field")
        if is_buffer(value)
        else {"symbol": result_symbol(number), **_scalar(value.type, (1, 1))}
        for number, (value, type_) in enumerate(zip(returned, program.result_types, strict=True))
    ]
    constants = [
        {**array(buffer, "tensor"), "value": source.number(buffer), "bytes": value.tobytes().hex()}
        for buffer, value in program.constants.items()
    ]
    whole = _manifest(program.function, plan.machine, parameters, source)
    return whole | {"results": results, "constants": constants}


def _manifest(
    function: func.FuncOp, machine: Machine, parameters: list[Entry], source: Source
) -> Entry:
    return {
        "format": FORMAT,
        "name": function.sym_name.data,
        "target": machine.name,
        "clock_hz": machine.clock_hz,
        "parameters": parameters,
        "source": source.block(function.body.block),
    }


def _small(argument: BlockArgument, grid: tuple[int, ...]) -> Entry:
    """A scalar or a timer, which every PE has."""
    found = {"symbol": argument_symbol(argument) if argument.first_use else None, "written": False}
    if not is_timer_pointer(argument):
        return found | _scalar(argument.type, grid)
    timer = {"kind": "timer", "shape": [1], "dtype": "float64", "written": True}
    return found | timer | {"word": "int32", "pes": [0, 0, *grid, TIMER_WORDS]}


def _scalar(type_: Attribute, grid: tuple[int, ...]) -> Entry:
    dtype, pes = str(dtype_of(type_)), [0, 0, *grid, 1 + is_long(type_)]
    word = dtype if isinstance(type_, AnyFloat) else "int32"
    return {"kind": "scalar", "shape": [], "dtype": dtype, "pes": pes, "word": word}


def _field(program: Program, argument: BlockArgument) -> Entry:
    """`part` is what the PEs have of it."""
    type_, bounds = cast(MemRefType, argument.type), program.bounds.get(argument)
    shape = (
        bounds.shape if bounds else [None if n == DYNAMIC_INDEX else n for n in type_.get_shape()]
    )
    found = {"symbol": None, "written": False, "kind": "field", "shape": shape}
    found["dtype"] = str(dtype_of(type_.element_type))
    touched = program.touched.get(bounds) if bounds and argument in program.used else None
    if bounds is None or touched is None or 0 in touched.shape:
        return found
    return found | {
        "symbol": argument_symbol(argument),
        "written": argument in program.written,
        "pes": [*map(sub, touched.low[:2], program.grid.low), *touched.shape],
        "part": [list(map(sub, corner, bounds.low)) for corner in corners(touched)],
        "word": "float32",
    }


def _array(plan: WaferPlan, buffer: SSAValue, symbol: tuple[str, int] | None) -> Entry:
    """Element `n` of an axis on the PE at x and y has the index `x * per_x + y * per_y - low + n`.

    `axes` has the axis, `per_x`, `per_y`, `low`, the size of a block and the elements that a PE
    stores, for each axis from the outermost in memory. `offset` elements come before them all.
    """
    array = plan.program.arrays[buffer]
    dtype = str(dtype_of(array.element))
    found: Entry = {"symbol": None, "written": False, "shape": array.shape, "dtype": dtype}
    if symbol is None:
        return found
    storage, home, axes = plan.home(buffer).storage, plan.host_shares(array), []
    for axis in sorted(range(len(array.shape)), key=lambda axis: axis == home.minor):
        cut, per = storage.cuts[axis], [0, 0]
        block = cut.block if cut else array.shape[axis]
        for side, weight in zip(cut.sides if cut else (), (1, plan.grid[0]), strict=False):
            per[side] = weight * block
        axes.append([axis, *per, storage.lows[axis], block, storage.extents[axis]])
    pes = [
        1 if share == FIRST else count for share, count in zip(home.shares, plan.grid, strict=True)
    ]
    return found | {
        "symbol": symbol[0],
        "written": array.is_written,
        "pes": [0, 0, *pes, symbol[1] + storage.size],
        "offset": symbol[1],
        "axes": axes,
        "word": dtype,
    }
