"""What is known about each arithmetic op that a stencil may use on a PE."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr, IndexType, IntegerAttr, IntegerType
from xdsl.ir import Attribute, Operation


@dataclass(frozen=True)
class Arithmetic:
    numpy: str
    """The NumPy function that gives the result, once converted to the result's type."""
    csl: str | None = None
    """The CSL for scalars. Without it, the operands must be constants."""
    builtin: str | None = None
    """The DSD operation for whole columns. Without it, a column takes a loop over its points."""
    folds: bool = True
    """Whether NumPy's result is the op's own for all operands."""
    traps: bool = False
    masks: tuple[int, ...] = ()
    """The operands that are truth values. In a column these are 1.0 or 0.0."""


COPY, MULTIPLY_ADD = "copy", "multiply-add"
"""Ops that the input has no name for. The second is `first + second * scalar`."""

_CAST = Arithmetic("asarray", "@as({type}, {0})")
_ZERO_IS = "({0} == {1} and @bitcast(u32, {%d}) == 0)"
_COMPARISONS = {
    "==": ("equal", "eq", "oeq"),
    "!=": ("not_equal", "ne", "une"),
    "<": ("less", "slt", "olt"),
    "<=": ("less_equal", "sle", "ole"),
    ">": ("greater", "sgt", "ogt"),
    ">=": ("greater_equal", "sge", "oge"),
}


def _pick(numpy: str, first_if: str) -> Arithmetic:
    return Arithmetic(numpy, f"if ({first_if}) {{0}} else {{1}}", folds=False)


ARITHMETIC = {
    COPY: Arithmetic("asarray", "{0}", "fmovs"),
    MULTIPLY_ADD: Arithmetic("", None, "fmacs"),
    "arith.addf": Arithmetic("add", "{0} + {1}", "fadds"),
    "arith.subf": Arithmetic("subtract", "{0} - {1}", "fsubs"),
    "arith.mulf": Arithmetic("multiply", "{0} * {1}", "fmuls"),
    "arith.negf": Arithmetic("negative", "-{0}", "fnegs"),
    "math.absf": Arithmetic("absolute", "math.abs_f32({0})", "fabss"),
    "arith.divf": Arithmetic("divide", "{0} / {1}"),
    "math.sqrt": Arithmetic("sqrt", "math.sqrt_f32({0})"),
    "arith.maximumf": _pick("maximum", "{0} != {0} or {0} > {1} or " + _ZERO_IS % 0),
    "arith.minimumf": _pick("minimum", "{0} != {0} or {0} < {1} or " + _ZERO_IS % 1),
    "arith.maxnumf": _pick("fmax", "{1} != {1} or {0} > {1}"),
    "arith.minnumf": _pick("fmin", "{1} != {1} or {0} < {1}"),
    "arith.maxsi": _pick("maximum", "{0} > {1}"),
    "arith.minsi": _pick("minimum", "{0} < {1}"),
    "arith.select": Arithmetic("where", "if ({0}) {1} else {2}", masks=(0,)),
    "arith.addi": Arithmetic("add", "{0} + {1}"),
    "arith.subi": Arithmetic("subtract", "{0} - {1}"),
    "arith.muli": Arithmetic("multiply", "{0} * {1}"),
    "arith.divsi": Arithmetic("divide", "{0} / {1}", folds=False, traps=True),
    "arith.remsi": Arithmetic("fmod", "{0} % {1}", folds=False, traps=True),
    "arith.andi i1": Arithmetic("logical_and", "{0} and {1}", masks=(0, 1)),
    "arith.ori i1": Arithmetic("logical_or", "{0} or {1}", masks=(0, 1)),
    "arith.xori i1": Arithmetic("logical_xor", "{0} != {1}", masks=(0, 1)),
    "arith.andi": Arithmetic("bitwise_and", "{0} & {1}"),
    "arith.ori": Arithmetic("bitwise_or", "{0} | {1}"),
    "arith.xori": Arithmetic("bitwise_xor", "{0} ^ {1}"),
    **{f"arith.{name}": _CAST for name in ("sitofp", "fptosi", "index_cast", "extsi", "trunci")},
    **{f"arith.{name}": Arithmetic("asarray") for name in ("extf", "truncf")},
    **{f"math.{name}": Arithmetic(name) for name in ("exp", "log", "sin", "cos", "tanh")},
    **{f"math.{name}": Arithmetic("power") for name in ("powf", "fpowi")},
    **{
        name: Arithmetic(numpy, f"{{0}} {sign} {{1}}")
        for sign, (numpy, integer, real) in _COMPARISONS.items()
        for name in (f"arith.cmpi {integer}", f"arith.cmpf {real}")
    },
}

PREDICATES = {
    "arith.cmpi": arith.CMPI_COMPARISON_OPERATIONS,
    "arith.cmpf": arith.CMPF_COMPARISON_OPERATIONS,
}

CSL_TYPES = {"f32": "f32", "i1": "bool", "i16": "i16", "i32": "i32"}
CSL_TYPES |= {"index": "i32", "i64": "wide.Integer"}  # once csl/writing/widths.py has chosen


def key_of(op: Operation) -> str:
    """The op's key in `ARITHMETIC`: its name, and after a space what else decides its meaning."""
    if isinstance(predicate := op.properties.get("predicate"), IntegerAttr):
        return f"{op.name} {PREDICATES[op.name][predicate.value.data]}"
    if op.operands and str(op.operands[0].type) == "i1" and op.name != "arith.select":
        return f"{op.name} i1"
    return op.name


def gives_mask(key: str) -> bool:
    return key.startswith("arith.cmp") or key.endswith(" i1")


def constant_of(op: arith.ConstantOp) -> Any:
    """A scalar constant as a NumPy scalar."""
    value = cast(IntegerAttr | FloatAttr, op.value).value.data
    return np.asarray(value).astype(dtype_of(op.result.type))[()]


def dtype_of(type_: Attribute) -> np.dtype[np.generic] | None:
    """The NumPy type of a scalar, where there is one."""
    if isinstance(type_, IndexType):
        return np.dtype(np.int64)
    if isinstance(type_, IntegerType) and type_.bitwidth in (1, 8, 16, 32, 64):
        return np.dtype(bool if type_.bitwidth == 1 else f"int{type_.bitwidth}")
    return np.dtype(f"float{str(type_)[1:]}") if str(type_) in ("f16", "f32", "f64") else None
