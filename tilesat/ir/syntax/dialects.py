"""The dialects that mlir-opt knows, and so checks, as against xDSL's own and users' own."""

from xdsl.dialects import get_all_dialects

UPSTREAM = frozenset({
    "acc", "affine", "amdgpu", "amx", "arith", "arm_neon", "arm_sme", "arm_sve", "async",
    "bufferization", "builtin", "cf", "complex", "dlti", "emitc", "func", "gpu", "index", "irdl",
    "linalg", "llvm", "math", "memref", "ml_program", "mpi", "nvgpu", "nvvm", "omp", "pdl",
    "pdl_interp", "ptr", "quant", "rocdl", "scf", "shape", "shard", "smt", "sparse_tensor",
    "spirv", "tensor", "tosa", "transform", "ub", "vector", "wasmssa", "x86vector", "xegpu", "xevm",
})  # fmt: skip
# Our ops read the attributes of these dialects, so those must be parsed.
INTERPRETED = frozenset({"arith", "linalg", "vector"})
XDSL_ONLY = frozenset(get_all_dialects()) - UPSTREAM

ALLOW = "pass --allow-unregistered (allow_unregistered=True)"  # the way out for any other
USE_GENERIC = f"print the input with `mlir-opt -mlir-print-op-generic` and {ALLOW}"
