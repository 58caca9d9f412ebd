"""The right side of a pair, with each `?` replaced by the size that it has in one match."""

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import product
from typing import cast

from xdsl.dialects.builtin import DYNAMIC_INDEX, IndexType, IntegerAttr, TensorType
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.traits import SameOperandsAndResultType
from xdsl.utils.exceptions import VerifyException

from tilesat.analysis.effects import integer_constant
from tilesat.analysis.structured import structured
from tilesat.ir.build import make
from tilesat.ir.ops.catalog import DEFINITIONS
from tilesat.ir.shapes import element_type
from tilesat.rules.forms import captured

_MOST_GUESSES = 1000
_SIZE_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
}


class Mismatch(Exception):
    """An op of the rule is not valid with these sizes."""

    def __init__(self, op: Operation, cause: str) -> None:
        super().__init__(cause)
        self.op = op


def fits(declared: Attribute, actual: Attribute | None) -> bool:
    """Whether a value of type `actual` matches a pattern's type, in which `?` is any size."""
    if not isinstance(declared, TensorType) or not isinstance(actual, TensorType):
        return declared == actual
    wanted, found = declared.get_shape(), actual.get_shape()
    return (
        (declared.element_type, declared.encoding) == (actual.element_type, actual.encoding)
        and len(wanted) == len(found)
        and all(size in (DYNAMIC_INDEX, other) for size, other in zip(wanted, found, strict=True))
    )


def specialize(
    body: Block, types: Sequence[Attribute], result_type: Attribute
) -> tuple[Block, SSAValue]:
    """A copy of a function's body on arguments of `types`, and its result as a `result_type`.

    An op whose sizes do not follow from its operands keeps its `?`s, between `tensor.cast`s.
    """
    end = cast(Operation, body.last_op)
    copy = _Copy(body, types)
    for op in body.ops:
        if op is not end:
            copy.add(op, result_type if tuple(op.results) == tuple(end.operands) else None)
    result = copy.values[end.operands[0]]
    try:
        return copy.block, copy.cast(result, result_type)
    except VerifyException:
        raise Mismatch(end, f"it gives a {result.type} in place of a {result_type}") from None


def check(op: Operation) -> None:
    """Raise a `VerifyException` unless `op` is valid."""
    try:
        if op.name in DEFINITIONS:
            DEFINITIONS[op.name].verify(op)
        else:
            op.verify_()
            for trait in op.get_traits_of_type(SameOperandsAndResultType):
                trait.verify(op)
    except VerifyException:
        raise
    except Exception as error:  # xDSL's dialects reject an op with any exception, even `assert`
        raise VerifyException(str(error) or "it is not valid") from error


class _Copy:
    def __init__(self, body: Block, types: Sequence[Attribute]) -> None:
        self.block = Block(arg_types=types)
        self.values: dict[SSAValue, SSAValue] = dict(zip(body.args, self.block.args, strict=True))

    def add(self, op: Operation, wanted: Attribute | None) -> None:
        """`wanted` is the type of the rule's result, if that is the result of `op`."""
        try:
            results = self._results(op, [self.values[value] for value in op.operands], wanted)
        except VerifyException as error:
            raise Mismatch(op, f"{op.name}: {error}") from None
        self.values.update(zip(op.results, results, strict=True))

    def cast(self, value: SSAValue, type: Attribute) -> SSAValue:
        if value.type == type:
            return value
        return self._append(make("tensor.cast", [value], [type]))[0]

    def _results(
        self, op: Operation, operands: list[SSAValue], wanted: Attribute | None
    ) -> Sequence[SSAValue]:
        numbers = [integer_constant(operand) for operand in operands]
        if op.name == "tensor.dim" and numbers[1] is not None:
            shape = _shape(operands[0].type)
            if 0 <= numbers[1] < len(shape) and shape[numbers[1]] != DYNAMIC_INDEX:
                return self._index(shape[numbers[1]])
        if op.name in _SIZE_ARITHMETIC and op.result_types == (IndexType(),):
            a, b = numbers
            if a is not None and b is not None and max(abs(a), abs(b)) < 2**31:
                return self._index(_SIZE_ARITHMETIC[op.name](a, b))
        if op.name == "tensor.empty":
            given = (DYNAMIC_INDEX if n is None or n < 0 else n for n in numbers)
            sizes = [next(given) if n == DYNAMIC_INDEX else n for n in _shape(op.result_types[0])]
            open = [v for v, n in zip(operands, numbers, strict=True) if n is None or n < 0]
            return self._like(op, open, [_with_shape(op.result_types[0], sizes)])
        if op.name == "tensor.cast" and fits(op.result_types[0], operands[0].type):
            return operands
        if view := structured(op):
            return self._like(op, operands, [v.type for v in operands[len(view.inputs) :]])
        shapes = [_shape(v.type) for v in operands if isinstance(v.type, TensorType)]
        if shapes and op.name.startswith(("arith.", "math.")):
            common = [max(sizes) for sizes in zip(*shapes, strict=True)]  # `?` is negative
            operands = [self.cast(v, _with_shape(v.type, common)) for v in operands]
            return self._like(op, operands, [_with_shape(t, common) for t in op.result_types])
        if shapes and op.name not in DEFINITIONS:  # a user's op, which may accept any sizes
            known = [wanted] if wanted else _only_valid_types(op, operands)
            for types in (known, op.result_types) if known else (op.result_types,):
                try:
                    return self._like(op, operands, types)
                except VerifyException:
                    continue
        declared = [self.cast(v, type) for v, type in zip(operands, op.operand_types, strict=True)]
        return self._like(op, declared, op.result_types)

    def _like(
        self, op: Operation, operands: list[SSAValue], types: Sequence[Attribute]
    ) -> Sequence[SSAValue]:
        outer = {value: self.cast(self.values[value], value.type) for value in captured(op)}
        new = op.create(
            operands=operands,
            result_types=types,
            properties=op.properties,
            attributes=op.attributes,
            location=op.location,
        )
        for region in op.regions:
            new.add_region(type(region)())
            region.clone_into(new.regions[-1], value_mapper=dict(outer))
        return self._append(new)

    def _append(self, op: Operation) -> Sequence[SSAValue]:
        check(op)
        self.block.add_op(op)
        return op.results

    def _index(self, number: int) -> Sequence[SSAValue]:
        value = IntegerAttr(number, IndexType())
        return self._append(make("arith.constant", [], [IndexType()], {"value": value}))


def _only_valid_types(op: Operation, operands: Sequence[SSAValue]) -> list[Attribute] | None:
    """The result types of a user's op, if its verifier leaves no choice of their sizes.

    Each `?` is tried with each size of the operands, and with one that they do not have.
    """
    if len(op.results) != 1 or op.regions or DYNAMIC_INDEX not in _shape(op.result_types[0]):
        return None
    sizes = {size for value in operands for size in _shape(value.type)}
    decoy = max(0, *sizes) + 1
    choices = [[*sizes, decoy] if n == DYNAMIC_INDEX else [n] for n in _shape(op.result_types[0])]
    if math.prod(map(len, choices)) > _MOST_GUESSES:
        return None
    valid = []
    for shape in product(*choices):
        types = [_with_shape(op.result_types[0], shape)]
        trial = op.create(
            operands=operands,
            result_types=types,
            properties=op.properties,
            attributes=op.attributes,
        )
        with suppress(VerifyException):
            check(trial)
            valid.append(types)
        trial.drop_all_references()
    return valid[0] if len(valid) == 1 else None


def _shape(type: Attribute) -> tuple[int, ...]:
    return type.get_shape() if isinstance(type, TensorType) else ()


def _with_shape(type: Attribute, sizes: Sequence[int]) -> Attribute:
    if not isinstance(type, TensorType):
        return type
    return TensorType(element_type(type), sizes, type.encoding)
