"""The `arith` and `index` dialects."""

from collections.abc import Sequence
from functools import partial

from xdsl.ir import Operation

from tilesat.ir.ops.properties import word_of
from tilesat.native import buffers
from tilesat.native.buffers import Lowered
from tilesat.native.code import FALSE, Code, Value, index, lane_type, shaped_like, splat
from tilesat.native.emitter import Emitter, lowers
from tilesat.native.ops.elementwise import (
    elementwise,
    fast_math_flags,
    flags,
    lower_elementwise,
    result_type,
)
from tilesat.native.types import Unsupported, attribute, bits, integer, is_buffer, is_float

INSTRUCTIONS = {
    "add": ("arith.addi", "index.add"),
    "sub": ("arith.subi", "index.sub"),
    "mul": ("arith.muli", "index.mul"),
    "and": ("arith.andi", "index.and"),
    "or": ("arith.ori", "index.or"),
    "xor": ("arith.xori", "index.xor"),
    "shl": ("arith.shli", "index.shl"),
    "ashr": ("arith.shrsi", "index.shrs"),
    "lshr": ("arith.shrui", "index.shru"),
    "fadd": ("arith.addf",),
    "fsub": ("arith.subf",),
    "fmul": ("arith.mulf",),
    "fdiv": ("arith.divf",),
    "frem": ("arith.remf",),
}

INTRINSICS = {
    "smin": ("arith.minsi", "index.mins"),
    "smax": ("arith.maxsi", "index.maxs"),
    "umin": ("arith.minui", "index.minu"),
    "umax": ("arith.maxui", "index.maxu"),
    "minimum": ("arith.minimumf",),
    "maximum": ("arith.maximumf",),
    "minnum": ("arith.minnumf",),
    "maxnum": ("arith.maxnumf",),
    "fabs": ("math.absf",),
    "copysign": ("math.copysign",),
    "sqrt": ("math.sqrt",),
    "floor": ("math.floor",),
    "ceil": ("math.ceil",),
    "trunc": ("math.trunc",),
    "round": ("math.round",),
    "roundeven": ("math.roundeven",),
    "ctpop": ("math.ctpop",),
}

CASTS = {
    "sext": ("arith.extsi", "arith.index_cast", "index.casts"),
    "zext": ("arith.extui", "arith.index_castui", "index.castu"),
    "trunc": ("arith.trunci",),
    "fpext": ("arith.extf",),
    "fptrunc": ("arith.truncf",),
    "sitofp": ("arith.sitofp",),
    "uitofp": ("arith.uitofp",),
    "fptosi": ("arith.fptosi",),
    "fptoui": ("arith.fptoui",),
    "bitcast": ("arith.bitcast", "tensor.bitcast", "vector.bitcast"),
}

# Each division as an instruction, and the way to round a quotient that is not exact.
DIVISIONS = {
    ("sdiv", 0): ("arith.divsi", "index.divs"),
    ("udiv", 0): ("arith.divui", "index.divu"),
    ("srem", 0): ("arith.remsi", "index.rems"),
    ("urem", 0): ("arith.remui", "index.remu"),
    ("sdiv", -1): ("arith.floordivsi", "index.floordivs"),
    ("sdiv", +1): ("arith.ceildivsi", "index.ceildivs"),
    ("udiv", +1): ("arith.ceildivui", "index.ceildivu"),
}

INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
FLOAT_PREDICATES = (
    "false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord",
    "ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true",
)  # fmt: skip


def _instruction(opcode: str, e: Emitter, left: Value, right: Value) -> Value:
    allowed = fast_math_flags(e) if is_float(left.type) else " ".join(flags(e.op, "overflowFlags"))
    result = e.code.binary(f"{opcode} {allowed}", _single(e.code, left), _single(e.code, right))
    return _to_bfloat(e.code, result) if result.type != left.type else result


def _is_bfloat_vector(type: str) -> bool:
    return type.endswith("bfloat>")


def _single(code: Code, value: Value) -> Value:
    """A vector of bf16 as f32, and any other value as it is. LLVM would go lane by lane."""
    if not _is_bfloat_vector(value.type):
        return value
    halves = code.cast("bitcast", value, shaped_like(value.type, "i16"))
    words = code.binary("shl", code.cast("zext", halves, shaped_like(value.type, "i32")), 16)
    return code.cast("bitcast", words, shaped_like(value.type, "float"))


def _to_bfloat(code: Code, value: Value) -> Value:
    """A vector of f32, rounded as bfloat.ll rounds a scalar."""
    words = code.cast("bitcast", value, shaped_like(value.type, "i32"))
    odd = code.binary("and", code.binary("lshr", words, 16), 1)
    rounded = code.binary("add", words, code.binary("add", odd, 0x7FFF))
    is_nan = compare_floats(code, "uno", value, value)
    high = code.binary("lshr", code.select(is_nan, code.binary("or", words, 1 << 22), rounded), 16)
    halves = code.cast("trunc", high, shaped_like(value.type, "i16"))
    return code.cast("bitcast", halves, shaped_like(value.type, "bfloat"))


def _intrinsic(name: str, e: Emitter, *operands: Value) -> Value:
    allowed = fast_math_flags(e) if is_float(operands[0].type) else ""
    if _is_bfloat_vector(operands[0].type) and name not in ("fabs", "copysign"):
        return _to_bfloat(e.code, _intrinsic(name, e, *(_single(e.code, v) for v in operands)))
    is_computed = all(value.name.startswith("%") for value in operands)
    if name in ("maximum", "minimum") and is_computed and operands[0].type.endswith(" float>"):
        return _extreme(e.code, name == "maximum", *operands)
    return e.code.intrinsic(name, *operands, flags=allowed)


def _extreme(code: Code, is_maximum: bool, left: Value, right: Value) -> Value:
    """On x86 this takes half the instructions of LLVM's own.

    Where neither is the better, the union of their bits is the result: a NaN stays one, and equal
    numbers stay what they are. Only the sign of a maximum needs both to have it.
    """
    better = compare_floats(code, "ogt" if is_maximum else "olt", left, right)
    one, two = (code.cast("bitcast", v, shaped_like(v.type, "i32")) for v in (left, right))
    union = code.binary("or", one, two)
    if is_maximum:
        signs = code.binary("and", code.binary("xor", one, two), -(2**31))
        union = code.binary("xor", union, signs)
    is_tie = compare_floats(code, "ueq", left, right)
    tied = code.cast("bitcast", union, left.type)
    return code.select(is_tie, tied, code.select(better, left, right))


def _cast(opcode: str, e: Emitter, value: Value) -> Value:
    type = result_type(e)
    if integer(e.op, "roundingmode"):
        raise Unsupported("native code rounds only to the nearest even")
    if opcode in ("sext", "zext") and bits(type) < bits(value.type):  # to or from an index
        opcode = "trunc"
    if opcode == "fptrunc" and _is_bfloat_vector(type) and lane_type(value.type) == "float":
        return _to_bfloat(e.code, value)
    if opcode.endswith("itofp") and lane_type(type) == "bfloat":
        return e.code.cast("fptrunc", _sticky_double(e.code, opcode, value), type)
    return e.code.cast(opcode, value, type)


def _sticky_double(code: Code, opcode: str, value: Value) -> Value:
    """An integer as an f64 that rounds to bf16 as it would itself. LLVM rounds twice, via f32."""
    if (spare := bits(value.type) - 53) > 0:
        # The bits that an f64 may lack become one, which only says whether any of them was set.
        low, size = code.binary("and", value, (1 << spare) - 1), value
        if opcode == "sitofp":
            size = code.intrinsic("abs", value, FALSE)
        marked = code.binary("or", code.binary("xor", value, low), 1 << spare)
        is_long = code.compare("uge", size, 1 << max(53, spare + 10))
        value = code.select(code.binary("and", is_long, code.compare("ne", low, 0)), marked, value)
    wide = code.cast(opcode, value, shaped_like(value.type, "double"))
    return code.intrinsic("arithmetic.fence", wide)  # or LLVM would join the two casts again


def divide(opcode: str, rounding: int, e: Emitter, left: Value, right: Value) -> Value:
    """A division that reports a zero divisor, and wraps where the hardware would trap."""
    code, type = e.code, left.type
    e.fail_if(code.any([code.compare("eq", right, 0)]), "division by zero")
    if opcode[0] == "s" and right.known in (None, -1):
        is_least = code.compare("eq", left, -(1 << (bits(type) - 1)))
        overflows = code.binary("and", is_least, code.compare("eq", right, -1))
        right = code.select(overflows, splat(type, 1), right)
    quotient = code.binary(opcode, left, right)
    if not rounding:
        return quotient
    adjust = code.compare("ne", code.binary("mul", quotient, right), left)
    if opcode == "sdiv":  # it rounded toward zero, which is wrong on one side only
        side = code.compare("slt" if rounding < 0 else "sge", code.binary("xor", left, right), 0)
        adjust = code.binary("and", adjust, side)
    return code.select(adjust, code.binary("add", quotient, rounding), quotient)


for _table, _formula in (INSTRUCTIONS, _instruction), (INTRINSICS, _intrinsic), (CASTS, _cast):
    for _opcode, _names in _table.items():
        elementwise(*_names)(partial(_formula, _opcode))
for _division, _names in DIVISIONS.items():
    elementwise(*_names)(partial(divide, *_division))


@elementwise("math.fma", "vector.fma")
def _multiply_add(e: Emitter, left: Value, right: Value, addend: Value) -> Value:
    """It rounds once. For 16-bit floats LLVM would round to f32 first, so we go through f64."""
    code, type = e.code, left.type
    if bits(type) >= 32:
        return _intrinsic("fma", e, left, right, addend)
    wide, pattern = shaped_like(type, "double"), shaped_like(type, "i64")
    left, right, addend = (code.cast("fpext", value, wide) for value in (left, right, addend))
    product = code.binary("fmul", left, right)  # exact
    total = code.binary("fadd", product, addend)
    # What the sum lost. If that is anything, an odd last bit keeps the total from being a tie.
    part = code.binary("fsub", total, product)
    rest = code.binary("fsub", product, code.binary("fsub", total, part))
    lost = code.binary("fadd", rest, code.binary("fsub", addend, part))
    total_bits, lost_bits = (code.cast("bitcast", value, pattern) for value in (total, lost))
    toward_zero = code.binary("ashr", code.binary("xor", total_bits, lost_bits), 63)
    odd = code.binary("or", code.binary("add", total_bits, toward_zero), 1)
    is_inexact = compare_floats(code, "one", lost, splat(wide, "0.0"))
    marked = code.cast("bitcast", code.select(is_inexact, odd, total_bits), wide)
    return code.cast("fptrunc", marked, type)


@elementwise("arith.negf")
def _negate(e: Emitter, value: Value) -> Value:
    return e.code.let(value.type, f"fneg {fast_math_flags(e)} {value}")


@elementwise("arith.cmpi")
def _compare_integers(e: Emitter, left: Value, right: Value) -> Value:
    return e.code.compare(INTEGER_PREDICATES[integer(e.op, "predicate")], left, right)


@elementwise("index.cmp")
def _compare_indices(e: Emitter, left: Value, right: Value) -> Value:
    return e.code.compare(word_of(attribute(e.op, "pred")), left, right)


@elementwise("arith.cmpf")
def _compare_floats(e: Emitter, left: Value, right: Value) -> Value:
    predicate = FLOAT_PREDICATES[integer(e.op, "predicate")]
    left, right = _single(e.code, left), _single(e.code, right)
    return compare_floats(e.code, f"{fast_math_flags(e)} {predicate}", left, right)


def compare_floats(code: Code, predicate: str, left: Value, right: Value) -> Value:
    return code.let(shaped_like(left.type, "i1"), f"fcmp {predicate} {left}, {right.name}")


@elementwise("arith.select")
def _select_elements(e: Emitter, condition: Value, chosen: Value, otherwise: Value) -> Value:
    if not _is_bfloat_vector(chosen.type):
        return e.code.select(condition, chosen, otherwise)
    halves = (e.code.cast("bitcast", v, shaped_like(v.type, "i16")) for v in (chosen, otherwise))
    return e.code.cast("bitcast", e.code.select(condition, *halves), chosen.type)


@lowers("arith.select")
def _select(e: Emitter, op: Operation) -> Lowered | Sequence[Lowered]:
    condition, chosen, otherwise = op.operands
    if is_buffer(condition.type) or not is_buffer(chosen.type):
        return lower_elementwise(e, op)
    options = e.buffer(chosen), e.buffer(otherwise)
    e.code.unshared -= {option.owner for option in options}
    pairs = zip(*map(buffers.parts, options), strict=True)
    merged = [e.code.select(e.scalar(condition), *pair) for pair in pairs]
    result = buffers.from_parts(options[0].element, merged)
    buffers.retain(e.code, result)
    return result


@elementwise("arith.addui_extended")
def _add_with_carry(e: Emitter, left: Value, right: Value) -> Sequence[Value]:
    total = e.code.binary("add", left, right)
    return total, e.code.compare("ult", total, left)


def _full_product(extend: str, e: Emitter, left: Value, right: Value) -> Sequence[Value]:
    code, type = e.code, left.type
    wide = shaped_like(type, f"i{2 * bits(type)}")
    product = code.binary("mul", code.cast(extend, left, wide), code.cast(extend, right, wide))
    high = code.binary("lshr", product, bits(type))
    return code.cast("trunc", product, type), code.cast("trunc", high, type)


elementwise("arith.mulsi_extended")(partial(_full_product, "sext"))
elementwise("arith.mului_extended")(partial(_full_product, "zext"))


@lowers("index.sizeof")
def _index_width(e: Emitter, op: Operation) -> Value:
    return index(64)
