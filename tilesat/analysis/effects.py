"""What is known about each op: what it may do, and roughly what it costs. The rest are barriers."""

from dataclasses import dataclass
from enum import Enum, auto

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    IntegerAttr,
    MemRefType,
    TensorType,
    UnrankedMemRefType,
    UnrankedTensorType,
)
from xdsl.ir import Attribute, Operation, OpResult, SSAValue

from tilesat.analysis.structured import structured


class Effect(Enum):
    NONE = auto()  # safe to run anywhere; xDSL's `Pure` trait promises less
    TRAP = auto()  # no effect, but undefined for some operands
    ALLOCATE = auto()
    ACCESS = auto()  # reads or writes its memref operands; as TRAP if it has none
    REGIONS = auto()  # only runs its regions
    UNKNOWN = auto()  # may touch any buffer that has escaped, and may not return


@dataclass(frozen=True)
class Info:
    effect: Effect
    cycles: float = 1.0  # for one element, or one vector
    written: int | None = None  # the memref operand that an ACCESS writes; it reads the others
    is_view: bool = False  # the result is a window on the first operand


_GROUPS: tuple[tuple[Info, str, str], ...] = (
    (Info(Effect.NONE, 0.0625), "", "arith.constant index.constant index.bool.constant"),
    (
        Info(Effect.NONE),
        "arith.",
        """addi subi andi ori xori shli shrsi shrui minsi maxsi minui maxui cmpi select negf
        extsi extui trunci index_cast index_castui bitcast addui_extended""",
    ),
    (
        Info(Effect.NONE, 2),
        "arith.",
        """muli mulsi_extended mului_extended addf subf mulf cmpf minimumf maximumf minnumf maxnumf
        extf truncf sitofp uitofp fptosi fptoui""",
    ),
    (Info(Effect.NONE, 6), "arith.", "divf"),
    (Info(Effect.NONE, 30), "arith.", "remf"),
    (Info(Effect.TRAP, 12), "arith.", "divsi divui remsi remui floordivsi ceildivsi ceildivui"),
    (
        Info(Effect.NONE, 2),
        "math.",
        """absf absi ceil floor round roundeven trunc copysign fma ctlz cttz ctpop isfinite isinf
        isnan isnormal clampf""",
    ),
    (Info(Effect.NONE, 8), "math.", "sqrt rsqrt"),
    (
        Info(Effect.NONE, 30),
        "math.",
        """acos acosh asin asinh atan atan2 atanh cbrt cos cosh erf erfc exp exp2 expm1 fpowi log
        log10 log1p log2 powf sin sincos sinh tan tanh""",
    ),
    (Info(Effect.TRAP, 30), "math.", "ipowi"),
    (
        Info(Effect.NONE),
        "index.",
        "add sub mul and or xor shl shrs shru mins minu maxs maxu cmp casts castu sizeof",
    ),
    (Info(Effect.TRAP, 12), "index.", "divs divu rems remu ceildivs ceildivu floordivs"),
    (Info(Effect.TRAP, 2), "affine.", "apply min max delinearize_index linearize_index"),
    (Info(Effect.ACCESS, 3), "", "memref.load affine.load affine.vector_load"),
    (Info(Effect.ACCESS, 3), "vector.", "load maskedload gather expandload transfer_read"),
    (
        Info(Effect.ACCESS, 3, written=1),
        "",
        """memref.store memref.copy affine.store affine.vector_store vector.store
        vector.transfer_write""",
    ),
    (Info(Effect.ACCESS, 3, written=0), "vector.", "maskedstore scatter compressstore"),
    (Info(Effect.ACCESS, 30, written=0), "memref.", "dealloc"),
    (Info(Effect.ALLOCATE, 30), "memref.", "alloc"),
    (Info(Effect.ALLOCATE, 1), "memref.", "alloca"),
    (Info(Effect.NONE), "", "memref.get_global memref.rank tensor.rank"),
    (
        Info(Effect.TRAP, is_view=True),
        "memref.",
        "cast subview reinterpret_cast collapse_shape expand_shape transpose view",
    ),
    (Info(Effect.TRAP), "", "memref.dim tensor.dim"),
    (Info(Effect.TRAP), "tensor.", "empty collapse_shape expand_shape reshape"),
    (Info(Effect.TRAP, 0), "tensor.", "cast"),
    (Info(Effect.TRAP, 3), "tensor.", "extract insert extract_slice insert_slice concat splat"),
    (Info(Effect.NONE, 3), "tensor.", "from_elements"),
    (
        Info(Effect.NONE),
        "vector.",
        """bitcast broadcast constant_mask create_mask extract extract_strided_slice fma
        from_elements insert insert_strided_slice interleave shape_cast shuffle step transpose""",
    ),
    (Info(Effect.NONE, 8), "vector.", "reduction multi_reduction outerproduct contract"),
    (
        Info(Effect.REGIONS),
        "",
        """scf.for scf.while scf.if scf.forall scf.parallel scf.index_switch scf.execute_region
        affine.for affine.if affine.parallel tensor.generate tensor.pad""",
    ),
)
_TABLE = {prefix + name: info for info, prefix, names in _GROUPS for name in names.split()}
_OPENED_LINALG = ("linalg.generic", "linalg.map", "linalg.reduce")
_LINALG = Info(Effect.ACCESS, 3)
_BARRIER = Info(Effect.UNKNOWN, 10)
# These tell where they stand, so they can neither move nor merge, but they do nothing.
_IN_PLACE = Info(Effect.REGIONS, 0)
_TABLE.update(
    dict.fromkeys(
        (
            *("linalg.index", "linalg.yield", "tensor.yield", "affine.yield"),
            *("scf.yield", "scf.condition", "scf.forall.in_parallel"),
            *("scf.reduce", "scf.reduce.return"),
        ),
        _IN_PLACE,
    )
)
_TABLE["tensor.parallel_insert_slice"] = Info(Effect.REGIONS, 3)


def names() -> list[str]:
    """Of the ops in the table."""
    return list(_TABLE)


def info(name: str) -> Info:
    return _TABLE.get(name) or (_LINALG if name.startswith("linalg.") else _BARRIER)


def is_memref(type: Attribute) -> bool:
    return isinstance(type, MemRefType | UnrankedMemRefType)


def is_tensor(type: Attribute) -> bool:
    return isinstance(type, TensorType | UnrankedTensorType)


def has_static_shape(type: Attribute) -> bool:
    return isinstance(type, TensorType | MemRefType) and DYNAMIC_INDEX not in type.get_shape()


def effect(op: Operation) -> Effect:
    """What `op` itself may do, its regions aside."""
    kind = info(op.name).effect
    if kind is Effect.ACCESS and not any(is_memref(operand.type) for operand in op.operands):
        return Effect.TRAP
    if kind is Effect.NONE and len(op.operands) > 1:
        type = op.operands[-1].type
        if is_tensor(type) and not has_static_shape(type):  # the shapes may turn out to differ
            return Effect.TRAP
    return kind


def is_pure(op: Operation) -> bool:
    """Whether the results of `op` depend on its operands alone."""
    return not op.regions and effect(op) in (Effect.NONE, Effect.TRAP)


def is_transparent(op: Operation) -> bool:
    """Whether we know when the regions of `op` run, so that code may move across its border."""
    return (
        (info(op.name).effect is Effect.REGIONS or op.name in _OPENED_LINALG)
        and op.name != "scf.reduce"
        and all(len(region.blocks) <= 1 for region in op.regions)
    )


def only_computes(op: Operation) -> bool:
    """Whether neither `op` nor anything in it touches memory or is unknown."""
    harmless = (Effect.NONE, Effect.TRAP, Effect.REGIONS)
    return all(effect(inner) in harmless for inner in op.walk())


def touched(op: Operation) -> list[tuple[SSAValue, bool]]:
    """The memrefs that an ACCESS touches, each with whether it is written (else it is read)."""
    memrefs = [(i, operand) for i, operand in enumerate(op.operands) if is_memref(operand.type)]
    if not op.name.startswith("linalg."):
        return [(operand, i == info(op.name).written) for i, operand in memrefs]
    view = structured(op)
    first_output = len(view.inputs) if view else 0
    written = [(operand, True) for i, operand in memrefs if i >= first_output]
    return [(operand, False) for _, operand in memrefs] + written


def integer_constant(value: SSAValue) -> int | None:
    """The value of an integer or index constant."""
    if isinstance(value, OpResult) and value.op.name in ("arith.constant", "index.constant"):
        attribute = value.op.properties.get("value", value.op.attributes.get("value"))
        if isinstance(attribute, IntegerAttr):
            return attribute.value.data
    return None
