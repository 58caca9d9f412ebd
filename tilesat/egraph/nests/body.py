"""Reading the body of a structured op into steps that can run on scalars or on vectors."""

from dataclasses import dataclass, replace
from typing import cast

from xdsl.dialects.builtin import (
    FixedBitwidthType,
    IndexType,
    IntegerAttr,
    IntegerType,
    MemRefType,
    VectorType,
    bf16,
    f16,
    f32,
    f64,
)
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tilesat.analysis.structured import Structured
from tilesat.egraph.nests.kernel import Body, Kernel, Step
from tilesat.ir.dots import read_scalar_dot
from tilesat.ir.marks import FINISH, START
from tilesat.ir.shapes import strides_and_offset

OUTER = "outer"
"""The step for a constant, or for a value defined outside the body."""

FMA, LOAD, ASSERT = "math.fma", "memref.load", "cf.assert"


@dataclass(frozen=True)
class Combiner:
    """An op through which a reduction may be split into partial results."""

    kind: str  # of vector.reduction
    is_exact: bool  # the order changes no bit
    identity: float | None = None  # None if combining a value twice does no harm


COMBINERS = {
    "arith.addf": Combiner("add", False, -0.0),
    "arith.mulf": Combiner("mul", False, 1.0),
    "arith.maximumf": Combiner("maximumf", True),
    "arith.minimumf": Combiner("minimumf", True),
    "arith.maxnumf": Combiner("maxnumf", False),  # of 0.0 and -0.0 it may give either
    "arith.minnumf": Combiner("minnumf", False),
    "arith.addi": Combiner("add", True, 0),
    "arith.muli": Combiner("mul", True, 1),
    "arith.xori": Combiner("xor", True, 0),
    "arith.andi": Combiner("and", True),
    "arith.ori": Combiner("or", True),
    "arith.maxsi": Combiner("maxsi", True),
    "arith.minsi": Combiner("minsi", True),
    "arith.maxui": Combiner("maxui", True),
    "arith.minui": Combiner("minui", True),
}
_SCALAR = ("math.fpowi", "math.ipowi")  # LLVM has no lowering for a vector of exponents
_SUBTRACTIONS = {"arith.subf": "arith.addf", "arith.subi": "arith.addi"}


def identity(kernel: Kernel, output: int) -> float | None:
    return COMBINERS[kernel.combiner(output)].identity if kernel.combiner(output) else None


def adds_last(kernel: Kernel, output: int) -> bool:
    """Whether an output's stored value joins a long reduction last, so that none waits for it."""
    return kernel.is_deep and output in kernel.accumulated and identity(kernel, output) is not None


def element_bytes(element: Attribute) -> int:
    return element.size if isinstance(element, FixedBitwidthType) else 8


def is_number(element: Attribute) -> bool:
    return isinstance(element, IntegerType | IndexType) or element in (f16, bf16, f32, f64)


def foreign_op(block: Block, is_generated: bool) -> Operation | None:
    """The first op of a body that is not arithmetic from scalars to one scalar, lane by lane.

    A body that `is_generated` may also have checks, dot products, and loads of other buffers.
    """
    for op in list(block.ops)[:-1]:
        is_part_of_dot = any(isinstance(v.type, VectorType) for v in (*op.operands, *op.results))
        if is_generated and (is_part_of_dot or op.name in (LOAD, ASSERT)):
            continue
        known = op.name.startswith(("arith.", "math.", "linalg.index")) and op.name not in _SCALAR
        values = (*op.operands, *op.results)
        if not known or len(op.results) != 1 or not all(is_number(v.type) for v in values):
            return op
    return None


class BodyReader:
    """`body` is the plain description, and `origins` has the IR value or op of each of its values.

    In a generated body, a select that is marked START gives a sum its first value, and one that is
    marked FINISH gives what is stored when the sum is complete.
    """

    def __init__(self, op: Structured, fast_math: bool, has_fma: bool, is_generated: bool) -> None:
        self._block, self._fast_math, self._has_fma = op.body, fast_math, has_fma
        self.origins: list[SSAValue | Operation] = list(op.body.args)
        self._numbers: dict[SSAValue, int] = {arg: n for n, arg in enumerate(op.body.args)}
        self._steps: list[Step] = []
        *inner, terminator = op.body.ops
        ends = [each for each in inner if is_generated and {START, FINISH} & each.attributes.keys()]
        starts = {each.operands[2]: each for each in ends if START in each.attributes}
        self._numbers |= {each.results[0]: self._numbers[old] for old, each in starts.items()}
        for each in _needed(inner, terminator, ends) if is_generated else inner:
            users = (use.operation for result in each.results for use in result.uses)
            if each not in ends and not any(self._product(user) is each for user in users):
                self._read(each)
        outputs = []
        for old, new in zip(op.body.args[len(op.inputs) :], terminator.operands, strict=True):
            start, finish = starts.get(old), new.owner if new.owner in ends else None
            final, new = finish.operands[1:] if isinstance(finish, Operation) else (None, new)
            combiner = self._combiner(start.results[0] if start else old, new, bool(ends))
            first = self._number(start.operands[1]) if start else None
            last = self._number(final) if final else None
            outputs.append((self._number(new), combiner, first, last))
        yields, combiners, firsts, lasts = zip(*outputs, strict=True) if outputs else ((),) * 4
        self.body = Body(tuple(self._steps), yields, combiners, fast_math, has_fma, is_generated)
        if ends:
            self.body = replace(self.body, starts=firsts, finishes=lasts)

    def _allows(self, op: Operation, flag: str) -> bool:
        flags = getattr(op.properties.get("fastmath"), "data", ())
        return self._fast_math or flag in flags

    def _product(self, op: Operation) -> Operation | None:
        """The multiplication that `op` absorbs to become a fused multiply-add."""
        if not self._has_fma or op.name not in ("arith.addf", "arith.subf"):
            return None
        for value in reversed(op.operands[op.name == "arith.subf" :]):
            product = value.owner
            if (
                isinstance(product, Operation)
                and product.name == "arith.mulf"
                and product.parent is self._block
                and value.has_one_use()
                and self._allows(op, "contract")
                and self._allows(product, "contract")
            ):
                return product
        return None

    def _read(self, op: Operation) -> None:
        if op.name == ASSERT:
            self._steps.append(Step(ASSERT, (self._number(op.operands[0]),), 1))
            self.origins.append(op)
            return
        (result,) = op.results
        if op.name == "arith.constant":
            number = self._add(OUTER, (), result)
        elif isinstance(dim := op.properties.get("dim"), IntegerAttr):
            number = self._add(op.name, (), result, dim.value.data)
        elif op.name == LOAD:
            number = self._add(LOAD, tuple(map(self._number, op.operands[1:])), result)
            self._steps[-1] = self._steps[-1]._replace(row_dim=self._row_dim(op))
        elif dot := read_scalar_dot(op):
            number = self._add(dot[0], tuple(map(self._number, dot[1])), result)
        elif (product := self._product(op)) is not None:
            left, right = map(self._number, product.operands)
            if op.name == "arith.subf":
                left = self._add("arith.negf", (left,), result)
            (addend,) = (value for value in op.operands if value.owner is not product)
            number = self._add(FMA, (left, right, self._number(addend)), result)
        else:
            number = self._add(op.name, tuple(map(self._number, op.operands)), result)
        self._numbers[result] = number

    def _number(self, value: SSAValue) -> int:
        if value not in self._numbers:
            self._numbers[value] = self._add(OUTER, (), value)
        return self._numbers[value]

    def _add(
        self, name: str, arguments: tuple[int, ...], origin: SSAValue, dim: int | None = None
    ) -> int:
        self._steps.append(Step(name, arguments, element_bytes(origin.type), dim))
        self.origins.append(origin)
        return len(self.origins) - 1

    def _row_dim(self, load: Operation) -> int | None:
        """The loop whose index is the load's last, if the memref's rows are dense."""
        layout = strides_and_offset(cast(MemRefType, load.operands[0].type))
        last = load.operands[-1].owner
        if not layout or layout[0][-1:] != (1,) or getattr(last, "name", "") != "linalg.index":
            return None
        return cast(IntegerAttr, cast(Operation, last).properties["dim"]).value.data

    def _combiner(self, accumulator: SSAValue, yielded: SSAValue, has_ends: bool) -> str:
        """The op's name if the body is `accumulator = op(accumulator, x)`, in any order."""
        op = yielded.owner
        if not isinstance(op, Operation):
            return ""
        if (dot := read_scalar_dot(op)) and dot[1][2] is accumulator:
            return "arith.addi" if isinstance(yielded.type, IntegerType) else "arith.addf"
        if accumulator not in op.operands:
            return ""
        if not accumulator.has_one_use() or not (has_ends or yielded.has_one_use()):
            return ""  # something else sees the partial results
        name = _SUBTRACTIONS.get(op.name, op.name) if op.operands[0] is accumulator else op.name
        if name in COMBINERS and (COMBINERS[name].is_exact or self._allows(op, "reassoc")):
            return name
        return ""


def _needed(ops: list[Operation], terminator: Operation, ends: list[Operation]) -> list[Operation]:
    """Without the ops that only tell where a sum starts or ends, or spell out a dot product."""
    wanted, kept = set(terminator.operands), []
    for op in reversed(ops):
        if not op.results or op.results[0] in wanted:
            dot = read_scalar_dot(op)
            wanted.update(dot[1] if dot else op.operands[op in ends :])
            kept.append(op)
    return kept[::-1]
