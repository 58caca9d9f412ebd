"""Every op that we define, by name. Any other is left to xDSL, or is unregistered."""

from tilesat.ir.ops import (
    affine,
    arith,
    func,
    linalg,
    memref,
    scf,
    tensor,
    tm_tensor,
    transfers,
    vector,
    vector_memory,
)
from tilesat.ir.ops.definition import Definition

_TABLES = (
    affine, arith, func, linalg, memref, scf, tensor, tm_tensor, transfers, vector, vector_memory,
)  # fmt: skip
DEFINITIONS: dict[str, Definition] = {op.name: op for table in _TABLES for op in table.OPS}
