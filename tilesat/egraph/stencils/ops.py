"""What is known about each arithmetic op that a PE has."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import Float16Type, FloatAttr, IndexType, IntegerAttr, IntegerType, i1
from xdsl.ir import Attribute, Operation


@dataclass(frozen=True)
class Arithmetic:
    numpy: str
    """The function, of NumPy or else of run.py, that gives the result before it gets its type."""
    csl: str | None = None
    """The CSL for scalars. Without it, the operands must be constants."""
    builtin: str | None = None
    """The DSD operation on f32. Without it, an array takes a loop or a @map over its points."""
    folds: bool = True
    """Whether NumPy's result is the op's own for all operands."""
    traps: bool = False
    masks: tuple[int, ...] = ()
    """The operands that are truth values. In a column these are 1.0 or 0.0."""
    routine: str | None = None
    """Its name among `Machine.routine_cycles`, if a PE does it in software."""


COPY, MULTIPLY_ADD = "copy", "multiply-add"
"""Ops that the input has no name for. The second is `first + second * scalar`."""

_CAST = Arithmetic("asarray", "@as({type}, {0})")
_ZERO_IS = "({0} == {1} and @bitcast({bits}, {%d}) == 0)"
_COMPARISONS = {
    "==": ("equal", "eq", "oeq"),
    "!=": ("not_equal", "ne", "une"),
    "<": ("less", "slt", "olt"),
    "<=": ("less_equal", "sle", "ole"),
    ">": ("greater", "sgt", "ogt"),
    ">=": ("greater_equal", "sge", "oge"),
}


_UNORDERED = {"ult": ">=", "ule": ">", "ugt": "<=", "uge": "<"}
"""Each is true unless this comparison is."""


def _pick(numpy: str, first_if: str, builtin: str | None = None) -> Arithmetic:
    return Arithmetic(numpy, f"if ({first_if}) {{0}} else {{1}}", builtin, folds=False)


def _routine(name: str, numpy: str | None = None, operands: str = "{0}") -> Arithmetic:
    return Arithmetic(numpy or name, f"math.{name}_{{type}}({operands})", routine=name)


ARITHMETIC = {
    COPY: Arithmetic("asarray", "{0}", "fmovs"),
    MULTIPLY_ADD: Arithmetic("", None, "fmacs"),
    "arith.addf": Arithmetic("add", "{0} + {1}", "fadds"),
    "arith.subf": Arithmetic("subtract", "{0} - {1}", "fsubs"),
    "arith.mulf": Arithmetic("multiply", "{0} * {1}", "fmuls"),
    "arith.negf": Arithmetic("negative", "-{0}", "fnegs"),
    "math.absf": Arithmetic("absolute", "math.abs_{type}({0})", "fabss"),
    "arith.divf": Arithmetic("divide", "{0} / {1}", routine="div"),
    **{f"math.{name}": _routine(name) for name in ("sqrt", "exp", "log", "sin", "cos", "tanh")},
    **{f"math.{n}": Arithmetic(n, f"math.{n}_{{type}}({{0}})") for n in ("floor", "ceil")},
    "math.rsqrt": Arithmetic("rsqrt", "1.0 / math.sqrt_{type}({0})", folds=False, routine="pow"),
    "math.powf": _routine("pow", "power", "{0}, {1}"),
    "math.fpowi": Arithmetic("power"),
    "math.fma": Arithmetic("fma", "fused.multiply_add_{type}({0}, {1}, {2})", folds=False),
    "arith.maximumf": _pick("maximum", "{0} != {0} or {0} > {1} or " + _ZERO_IS % 0, "fmaxs"),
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
    "arith.extf": replace(_CAST, builtin="fh2s"),
    "arith.truncf": replace(_CAST, builtin="fs2h"),
    **{f"arith.{name} i1": replace(_CAST, masks=(0,)) for name in ("uitofp", "extui")},
    **{
        f"arith.cmpf {name}": Arithmetic(name, f"!({{0}} {sign} {{1}})", folds=False)
        for name, sign in _UNORDERED.items()
    },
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

CSL_TYPES = {"f32": "f32", "f16": "f16", "i1": "bool", "i16": "i16", "i32": "i32"}
CSL_TYPES |= {"index": "i32", "i64": "wide.Integer"}  # once csl/writing/widths.py has chosen


def key_of(op: Operation) -> str:
    """The op's key in `ARITHMETIC`: its name, and after a space what else decides its meaning."""
    if isinstance(predicate := op.properties.get("predicate"), IntegerAttr):
        return f"{op.name} {PREDICATES[op.name][predicate.value.data]}"
    if op.operands and op.operands[0].type == i1 and op.name != "arith.select":
        return f"{op.name} i1"
    return op.name


def builtin_for(key: str, type_: Attribute) -> str:
    """The DSD operation of an op that has one, for a result of that type."""
    builtin = cast(str, ARITHMETIC[key].builtin)
    return f"{builtin[:-1]}h" if isinstance(type_, Float16Type) else builtin


def gives_mask(key: str) -> bool:
    return key.startswith("arith.cmp") or key in ("arith.andi i1", "arith.ori i1", "arith.xori i1")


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
