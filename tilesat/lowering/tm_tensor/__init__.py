"""torch-mlir's own ops, written out as standard ones before anything is optimized."""

from xdsl.dialects.builtin import ModuleOp

from tilesat.ir.builder import Builder
from tilesat.lowering.tm_tensor import loops
from tilesat.lowering.tm_tensor.attention import attention

_WRITERS = {
    "tm_tensor.attention": attention,
    "tm_tensor.scan": loops.scan,
    "tm_tensor.scatter": loops.scatter,
    "tm_tensor.sort": loops.sort,
    "tm_tensor.topk": loops.topk,
}


def expand_tm_tensor(module: ModuleOp) -> None:
    for op in [op for op in module.walk(reverse=True, region_first=True) if op.name in _WRITERS]:
        code = Builder(op.location)
        for old, new in zip(op.results, _WRITERS[op.name](code, op), strict=True):
            new.name_hint = old.name_hint
            old.replace_all_uses_with(new)
        code.replace(op)
