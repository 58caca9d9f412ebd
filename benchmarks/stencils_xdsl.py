"""What xDSL's own stencil-to-CSL pipeline makes of a program, priced by tilesat's machine model.

Its exchange library multiplies by coefficients as words arrive. That is not counted, like any
other work on the fabric, which favours xDSL.
"""

import math
import sys

from xdsl.context import Context
from xdsl.dialects import arith, csl, csl_wrapper, get_all_dialects
from xdsl.ir import BlockArgument
from xdsl.parser import Parser
from xdsl.passes import PassPipeline
from xdsl.transforms import get_all_passes

from tests.support.llvm import LLVM
from tilesat.targets.wse import machine_named


def _mlir_opt(*passes):
    flags = ("allow-unregistered-dialect", "mlir-print-op-generic", *passes)
    arguments = ",".join(f'"--{flag}"' for flag in flags)
    return f'mlir-opt{{executable="{LLVM}/bin/mlir-opt" arguments={arguments}}}'


def _passes(width, height, target):
    """The passes that the wse-stencil artifact runs, as far as DSD operations, with one chunk."""
    bufferize = "one-shot-bufferize=allow-unknown-ops analysis-heuristic=top-down"
    return [
        "canonicalize", "stencil-inlining", "function-persist-arg-names", "cse",
        "convert-arith-to-varith", "varith-fuse-repeated-operands", "convert-varith-to-arith",
        "arith-add-fastmath", _mlir_opt("test-math-algebraic-simplification", "cse"),
        "canonicalize",
        f"distribute-stencil{{strategy=2d-grid slices={width},{height} restrict_domain=true}}",
        "shape-inference", "stencil-shape-minimize", "canonicalize-dmp", "canonicalize",
        "stencil-tensorize-z-dimension", "cse", "stencil-bufferize",
        "convert-stencil-to-csl-stencil{num_chunks=1}", "lift-arith-to-linalg",
        "linalg-fuse-multiply-add{require_scalar_factor=true}", "csl-stencil-bufferize",
        f"csl-stencil-to-csl-wrapper{{target={target}}}", "cse",
        _mlir_opt(bufferize, "cse", "canonicalize"), "csl-stencil-materialize-stores",
        "linalg-to-csl", "csl-stencil-set-global-coeffs",
        "csl-stencil-handle-async-flow{task_ids=8}", "lower-csl-stencil",
        "csl-wrapper-hoist-buffers", "canonicalize", "memref-to-dsd", "cse",
    ]  # fmt: skip


def xdsl_figures(text, grid, target):
    """The compute cycles of one step and the bytes of buffers, or None if the pipeline fails."""
    if not LLVM:
        sys.exit("xDSL's pipeline needs LLVM 22: apt-get install mlir-22-tools")
    context = Context()
    for name, load in get_all_dialects().items():
        context.register_dialect(name, load)
    module = Parser(context, text).parse_module()
    pipeline = PassPipeline.parse_spec(get_all_passes(), ",".join(_passes(*grid, target)))
    try:
        pipeline.apply(context, module)
        module.verify()
    except Exception as error:
        print(f"xDSL fails: {type(error).__name__}: {str(error).strip()[:80]}", file=sys.stderr)
        return None
    wrapper = next(op for op in module.walk() if isinstance(op, csl_wrapper.ModuleOp))
    params = {param.key.data: param.value.value.data for param in wrapper.params}
    machine = machine_named(target)
    cycles = sum(
        machine.dsd_cycles(op.name.removeprefix("csl."), _number(op.ops[0], wrapper))
        for op in wrapper.walk()
        if isinstance(op, csl.BuiltinDsdOp)
    )
    arrays = [op.result.type for op in wrapper.walk() if isinstance(op, csl.ZerosOp)]
    words = sum(array.element_count() for array in arrays if str(array.element_type) == "f32")
    received = 4 * (params["pattern"] - 1) * params["chunk_size"]  # the library's own buffer
    return cycles, 4 * (words + received)


def _number(value, wrapper):
    """The value of an integer, or the length of a DSD."""
    if isinstance(value, BlockArgument):
        return wrapper.params.data[value.index - 2].value.value.data
    match op := value.owner:
        case arith.ConstantOp():
            return op.value.value.data
        case arith.SubiOp():
            return _number(op.lhs, wrapper) - _number(op.rhs, wrapper)
        case csl.GetMemDsdOp():
            return math.prod(_number(size, wrapper) for size in op.sizes)
        case csl.SetDsdLengthOp():
            return _number(op.length, wrapper)
        case csl.MemberCallOp():  # one neighbour's part of the library's buffer
            return next(p.value.value.data for p in wrapper.params if p.key.data == "chunk_size")
    return _number(op.operands[0], wrapper)
