"""A function as nested lists, which run.py evaluates in NumPy to check a result."""

from collections.abc import Mapping
from typing import Any, cast

from xdsl.dialects import arith, memref, stencil
from xdsl.ir import Block, Operation, SSAValue

from tilesat.analysis.aliases import is_buffer
from tilesat.egraph.stencils.boxes import Box, bounds_of
from tilesat.egraph.stencils.ops import ARITHMETIC, constant_of, dtype_of, key_of
from tilesat.egraph.wafer.kernels import Kernel, loop_of


def corners(box: Box) -> list[tuple[int, ...]]:
    return [box.low, box.high]


class Source:
    """Each value gets a number.

    `needed` has the points of each stencil's temp, and `kernels` what each `KernelOp` stands for.
    """

    def __init__(self, needed: Mapping[SSAValue, Box], kernels: Mapping[Operation, Kernel]) -> None:
        self._needed, self._kernels = needed, kernels
        self._numbers: dict[SSAValue, int] = {}

    def block(self, block: Block) -> dict[str, Any]:
        ops = [op for op in block.ops if op.name not in ("func.call", "llvm.store")]
        return {"arguments": list(map(self.number, block.args)), "ops": list(map(self._op, ops))}

    def number(self, value: SSAValue) -> int:
        return self._numbers.setdefault(value, len(self._numbers))

    def _op(self, op: Operation) -> dict[str, Any]:
        return {
            "op": op.name,
            "in": list(map(self.number, op.operands)),
            "out": list(map(self.number, op.results)),
            "blocks": [self.block(block) for region in op.regions for block in region.blocks],
            **(self._kernel(self._kernels[op]) if op in self._kernels else self._details(op)),
        }

    def _kernel(self, kernel: Kernel) -> dict[str, Any]:
        """A position is a constant, then a coefficient for each loop.

        The points of the `together` loops write different elements, so NumPy can do them at once.
        """
        loops = range(len(kernel.loops))
        return {
            "in": [self.number(access.buffer) for access in kernel.accesses],
            "blocks": [self.block(kernel.body)],
            "loops": [[points.start, points.stop] for points in kernel.loops],
            "together": sorted(kernel.aligned[-1]),
            "positions": [
                [[form.constant, *(form.terms.get(n, 0) for n in loops)] for form in position]
                for _, _, position in kernel.accesses
            ],
            "start": kernel.start and self.number(kernel.start),
        }

    def _details(self, op: Operation) -> dict[str, Any]:
        match op:
            case arith.ConstantOp():
                value = constant_of(op)
                return {"bytes": value.tobytes().hex(), "dtype": str(value.dtype)}
            case arith.SelectOp() if is_buffer(op.result):
                return {"op": "select"}
            case memref.AllocOp():
                type_ = op.memref.type
                return {"shape": type_.get_shape(), "dtype": str(dtype_of(type_.element_type))}
            case stencil.AllocOp():
                return {"shape": op.field.type.get_shape()}
            case stencil.LoadOp():
                return {"low": cast(Box, bounds_of(op.field.type)).low}
            case stencil.AccessOp():
                return {"offset": list(op.offset)}
            case stencil.ApplyOp():
                return {"box": corners(self._needed[op.res[0]])}
            case stencil.StoreOp():
                low = cast(Box, bounds_of(op.field.type)).low
                return {"box": corners(Box.of(op.bounds)), "low": low}
        if op.name == "linalg.index":
            return {"loop": loop_of(op)}
        if known := ARITHMETIC.get(key_of(op)):
            return {"numpy": known.numpy, "dtype": str(dtype_of(op.results[0].type))}
        return {}
