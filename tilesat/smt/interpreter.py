"""Running a function on formulas. A tensor or a vector is an array of them, with known sizes.

On known values this is an ordinary interpreter, which is how a counterexample is confirmed.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import AffineMapAttr, IndexType, ShapedType, SymbolRefAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.ir.affine import AffineDimExpr

from tilesat.analysis import loops
from tilesat.analysis.effects import integer_constant
from tilesat.analysis.structured import Structured, structured
from tilesat.ir import mixed
from tilesat.ir.constants import to_array
from tilesat.ir.location import name_of
from tilesat.ir.shapes import agree, element_type, shape
from tilesat.rules.equations import PREDICATES
from tilesat.rules.forms import flag_names
from tilesat.rules.literals import literal_bits
from tilesat.smt import integers
from tilesat.smt.arithmetic import Arithmetic
from tilesat.smt.values import (
    Formula,
    OutOfReach,
    Scalar,
    all_of,
    any_of,
    choice,
    from_bits,
    negation,
    settled,
)

Array = NDArray[np.object_]
Value = Any  # a Scalar, or an Array of them
_INDEX = IndexType()


class Undefined(Exception):
    """The code is undefined for these sizes, whatever the values."""


class TooLarge(OutOfReach):
    def __init__(self) -> None:
        super().__init__("it does too much for z3")


class Interpreter(Arithmetic):
    def __init__(self, functions: Mapping[str, Operation], reals: bool, steps: int) -> None:
        """It gives up after so many `steps`."""
        super().__init__(reals)
        self.conditions: list[Formula] = []  # what the `cf.assert`s demand
        self.steps, self._functions = steps, functions
        self._values: dict[SSAValue, Value] = {}
        self._point: tuple[int, ...] = ()  # of the linalg op that is running

    def run(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        """The operands of the block's terminator."""
        self._values.update(zip(block.args, arguments, strict=False))
        *ops, end = block.ops
        for op in ops:
            self.step(op)
        return [self._values[value] for value in end.operands]

    def value(self, value: SSAValue, given: Mapping[SSAValue, Value]) -> Value:
        """Compute just what `value` needs, from the `given` values."""
        self._values.update(given)
        if value not in self._values:
            op = value.owner
            if not isinstance(op, Operation):
                raise OutOfReach("a value is not known")
            for operand in (v for inner in op.walk() for v in inner.operands):
                if not op.is_ancestor(operand.owner):
                    self.value(operand, {})
            self.step(op)
        return self._values[value]

    def step(self, op: Operation) -> None:
        self._spend(1)
        results = self._results(op, [self._values[value] for value in op.operands])
        for value, result in zip(op.results, results, strict=True):
            if isinstance(result, np.ndarray) and not agree(shape(value.type), result.shape):
                raise Undefined(f"{op.name} gives a {'x'.join(map(str, result.shape))} tensor")
            self._values[value] = result

    def _spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise TooLarge

    def _results(self, op: Operation, xs: list[Value]) -> Sequence[Value]:
        if op.name in ("arith.constant", "index.constant"):
            return [self._constant(op)]
        if op.name.startswith(("arith.", "math.", "index.")) or op.name == "vector.fma":
            return self._elementwise(op, xs)
        if view := structured(op):
            return self._structured(view, xs)
        if method := getattr(self, "_on_" + op.name.replace(".", "_"), None):
            results = method(op, *xs)
            return results if isinstance(results, list) else [results]
        return self._unknown(op, xs)

    def _unknown(self, op: Operation, xs: list[Value]) -> list[Value]:
        name = str(op.properties["callee"]) if op.name == "func.call" else name_of(op)
        if op.regions or any(isinstance(v.type, ShapedType) for v in (*op.operands, *op.results)):
            raise OutOfReach(f"z3 is not told what {name} does")
        data = " ".join(f"{key}={value}" for key, value in (op.properties | op.attributes).items())
        return [self.uninterpreted(f"{name} {data} {r.index}", xs, r.type) for r in op.results]

    def _filled(self, sizes: Sequence[int], element: Callable[[tuple[int, ...]], Scalar]) -> Array:
        if min(sizes, default=0) < 0:
            raise Undefined("a size is negative")
        self._spend(math.prod(sizes) // 8)
        array = np.empty(sizes, object)
        for index in np.ndindex(*sizes):
            array[index] = element(index)
        return array

    def _poison(self, type: Attribute) -> Scalar:
        return Scalar(from_bits(0, element_type(type), self.reals).term, True)

    def _constant(self, op: Operation) -> Value:
        type = op.results[0].type
        bits = literal_bits(op) if op.name == "arith.constant" else None
        bits = integer_constant(op.results[0]) if bits is None else bits
        if not isinstance(type, ShapedType):
            if bits is None:
                raise OutOfReach(f"z3 is not told what a constant of type {type} is")
            return from_bits(bits, type, self.reals)
        array = to_array(op.properties["value"])
        if array is None:
            raise OutOfReach("the elements of a constant are not at hand")
        words, element = array.view(f"i{array.itemsize}"), element_type(type)
        return self._filled(array.shape, lambda i: from_bits(int(words[i]), element, self.reals))

    def _elementwise(self, op: Operation, xs: list[Value]) -> list[Value]:
        name, flags = op.name, flag_names(op.properties)
        if "roundingmode" in op.properties or not xs:
            raise OutOfReach(f"z3 is not told what this {name} does")
        if name in PREDICATES:
            name += " " + PREDICATES[name][op.properties["predicate"].value.data]  # type: ignore[attr-defined]
        elif name == "index.cmp":
            name = "arith.cmpi " + str(op.properties["pred"]).split()[-1].rstrip(">")
        elif name.startswith("index."):
            stem = name.removeprefix("index.")  # `index.divs` is `arith.divsi`, and so on
            name = "arith." + {"casts": "index_cast", "castu": "index_castui"}.get(stem, f"{stem}i")

        def scalar(operands: list[Scalar], which: int) -> Scalar:
            if name.endswith("_extended"):
                term = integers.extended(name[6:], *(x.term for x in operands))[which]
                return Scalar(term, any_of(*(x.poison for x in operands))).simplified()
            own = ("math.sin", "math.cos")[which] if name == "math.sincos" else name
            return self.apply(own, flags, operands, element_type(op.results[which].type))

        shapes = {x.shape for x in xs if isinstance(x, np.ndarray)}
        if not shapes:
            return [scalar(xs, result.index) for result in op.results]
        if len(shapes) > 1:
            raise Undefined(f"the operands of {name} differ in size")
        (sizes,) = shapes
        self._spend(math.prod(sizes))
        return [
            self._filled(sizes, lambda i, n=result.index: scalar([_at(x, i) for x in xs], n))  # type: ignore[misc]
            for result in op.results
        ]

    def _structured(self, view: Structured, xs: list[Value]) -> list[Value]:
        extents: dict[int, int] = {}
        for x, map in zip(xs, view.maps, strict=True):
            for size, index in zip(getattr(x, "shape", ()), map.results, strict=True):
                if (
                    isinstance(index, AffineDimExpr)
                    and extents.setdefault(index.position, size) != size
                ):
                    raise Undefined(f"the sizes of the operands of {view.op.name} do not agree")
        sizes = [extents[loop] for loop in range(len(view.is_reduction))]
        if math.prod(sizes) > self.steps:
            raise TooLarge
        first, outer = len(view.inputs), self._point
        arrays = [*xs[:first], *(x.copy() for x in xs[first:])]
        for self._point in product(*(range(size) for size in sizes)):
            places = [tuple(map.eval(self._point, [])) for map in view.maps]
            for x, place in zip(arrays, places, strict=True):
                _check_inside(getattr(x, "shape", ()), place, view.op)
            results = self.run(view.body, [_at(*pair) for pair in zip(arrays, places, strict=True)])
            for array, place, result in zip(arrays[first:], places[first:], results, strict=True):
                array[place] = result
        self._point = outer
        return arrays[first:]

    def _numbers(self, items: Sequence[mixed.Mixed]) -> list[int]:
        return [i if isinstance(i, int) else self._values[i].integer("a size") for i in items]

    def _sizes(self, op: Operation, dynamic: Sequence[Scalar]) -> list[int]:
        given = (x.integer("a size") for x in dynamic)
        return [next(given) if size is None else size for size in shape(op.results[0].type)]

    def _window(self, op: Operation, whole: Array) -> tuple[Any, ...]:
        offsets, sizes, strides = map(self._numbers, mixed.slice_of(op))
        self._spend(sum(map(abs, sizes)) // 8)
        axes = [o + s * np.arange(n) for o, n, s in zip(offsets, sizes, strides, strict=True)]
        for end in (0, -1) if all(map(len, axes)) else ():
            _check_inside(whole.shape, [axis[end] for axis in axes], op)
        return np.ix_(*axes)

    def _points_at(self, array: Array, indices: Sequence[Scalar]) -> list[tuple[Any, Formula]]:
        """Each place that `indices` may name, and when they do. Naming none is a trap."""
        self._spend(array.size // 4)
        tests = [
            [settled(x.term == n) for n in range(size)]
            for x, size in zip(indices, array.shape, strict=True)
        ]
        places = [
            (i, all_of(*(t[n] for t, n in zip(tests, i, strict=True))))
            for i in np.ndindex(array.shape)
        ]
        self.trap(
            any_of(*(x.poison for x in indices), negation(any_of(*(when for _, when in places))))
        )
        return places

    # One method for each op, under the op's name.

    def _on_cf_assert(self, op: Operation, holds: Scalar) -> list[Value]:
        is_true = all_of(settled(holds.term == 1), negation(holds.poison))
        self.conditions.append(any_of(negation(self.reached), is_true))
        return []

    def _on_ub_poison(self, op: Operation) -> Value:
        poison, is_shaped = (
            self._poison(op.results[0].type),
            isinstance(op.results[0].type, ShapedType),
        )
        return self._filled(self._sizes(op, ()), lambda _: poison) if is_shaped else poison

    def _on_func_call(self, op: Operation, *xs: Value) -> list[Value]:
        callee = self._functions[cast(SymbolRefAttr, op.properties["callee"]).string_value()]
        if len(callee.regions[0].blocks) != 1:
            return self._unknown(op, list(xs))
        outer, self._values = self._values, {}
        self._spend(8)
        results = self.run(callee.regions[0].block, xs)
        self._values = outer
        return results

    def _on_scf_if(self, op: Operation, test: Scalar) -> list[Value]:
        self.trap(test.poison)
        taken, outer, sides = settled(test.term == 1), self.reached, []
        for region, condition in zip(op.regions, (taken, negation(taken)), strict=True):
            if condition is not False and region.blocks:
                self.reached = all_of(outer, condition)
                sides.append(self.run(region.block, []))
        self.reached = outer
        if len(sides) < 2:
            return sides[0] if sides else []
        if any(np.shape(a) != np.shape(b) for a, b in zip(*sides, strict=True)):
            raise OutOfReach("a size depends on the arguments")
        pick = np.frompyfunc(lambda a, b: choice(taken, a, b), 2, 1)
        return [pick(a, b) for a, b in zip(*sides, strict=True)]

    def _on_scf_for(self, op: Operation, *xs: Value) -> list[Value]:
        lower, upper, step = (x.integer("the trip count of a loop") for x in xs[:3])
        if loops.is_unsigned(op):
            lower, upper, step = (x.term.as_long() for x in xs[:3])
        self.trap(any_of(step <= 0, *(x.poison for x in xs[:3])))
        carried = list(xs[3:])
        for number in range(lower, upper, step) if step > 0 else ():
            self._spend(1)
            carried = self.run(
                op.regions[0].block, [from_bits(number, op.operands[0].type), *carried]
            )
        return carried

    def _on_scf_while(self, op: Operation, *xs: Value) -> list[Value]:
        carried = list(xs)
        while True:
            self._spend(1)
            test, *passed = self.run(op.regions[0].block, carried)
            self.trap(test.poison)
            if not test.integer("the trip count of a loop"):
                return passed
            carried = self.run(op.regions[1].block, passed)

    def _on_affine_apply(self, op: Operation, *xs: Scalar) -> Scalar:
        map, numbers = cast(AffineMapAttr, op.properties["map"]).data, self._numbers(op.operands)
        if min(numbers[map.num_dims :], default=1) <= 0:
            raise OutOfReach("an affine map may divide by a symbol that is not positive")
        return from_bits(map.eval(numbers[: map.num_dims], numbers[map.num_dims :])[0], _INDEX)

    def _on_linalg_index(self, op: Operation) -> Scalar:
        return from_bits(self._point[op.properties["dim"].value.data], _INDEX)  # type: ignore[attr-defined]

    def _on_tensor_empty(self, op: Operation, *sizes: Scalar) -> Array:
        poison = self._poison(op.results[0].type)
        return self._filled(self._sizes(op, sizes), lambda _: poison)

    def _on_tensor_splat(self, op: Operation, x: Scalar, *sizes: Scalar) -> Array:
        return self._filled(self._sizes(op, sizes), lambda _: x)

    def _on_tensor_generate(self, op: Operation, *sizes: Scalar) -> Array:
        return self._filled(self._sizes(op, sizes), lambda index: self._element(op, index))

    def _element(self, op: Operation, index: Sequence[int]) -> Scalar:
        return cast(Scalar, self.run(op.regions[0].block, [from_bits(i, _INDEX) for i in index])[0])

    def _on_tensor_from_elements(self, op: Operation, *xs: Scalar) -> Array:
        return np.array(xs, object).reshape(self._sizes(op, ()))

    def _on_tensor_dim(self, op: Operation, x: Array, axis: Scalar) -> Scalar:
        _check_inside([x.ndim], [axis.integer("an axis")], op)
        return from_bits(x.shape[axis.integer("an axis")], _INDEX)

    def _on_tensor_cast(self, op: Operation, x: Array) -> Array:
        return x

    def _on_tensor_extract(self, op: Operation, x: Array, *indices: Scalar) -> Scalar:
        result = self._poison(op.results[0].type)
        for place, when in self._points_at(x, indices):
            result = choice(when, x[place], result)
        return result

    def _on_tensor_insert(self, op: Operation, new: Scalar, x: Array, *indices: Scalar) -> Array:
        x = x.copy()
        for place, when in self._points_at(x, indices):
            x[place] = choice(when, new, x[place])
        return x

    def _on_tensor_extract_slice(self, op: Operation, x: Array, *_: Scalar) -> Array:
        part, kept = x[self._window(op, x)], list(shape(op.results[0].type))
        sizes = []
        for written, size in zip(mixed.slice_of(op)[1], part.shape, strict=True):
            if kept and kept[0] == (written if isinstance(written, int) else None):
                sizes.append(size)
                del kept[0]
        return cast(Array, part.reshape(sizes))

    def _on_tensor_insert_slice(self, op: Operation, part: Array, x: Array, *_: Scalar) -> Array:
        x, window = x.copy(), self._window(op, x)
        if np.squeeze(x[window]).shape != np.squeeze(part).shape:
            raise Undefined("the slice of tensor.insert_slice has another size")
        x[window] = part.reshape(x[window].shape)
        return x

    def _on_tensor_collapse_shape(self, op: Operation, x: Array) -> Array:
        groups = cast(Any, op.properties["reassociation"]).data
        return x.reshape([math.prod(x.shape[a.value.data] for a in group.data) for group in groups])

    def _on_tensor_expand_shape(self, op: Operation, x: Array, *_: Scalar) -> Array:
        sizes = self._numbers(mixed.join(op.properties["static_output_shape"], op.operands[1:]))
        if math.prod(sizes) != x.size or min(sizes, default=0) < 0:
            raise Undefined("the sizes of tensor.expand_shape do not agree")
        return x.reshape(sizes)

    def _on_tensor_concat(self, op: Operation, *xs: Array) -> Array:
        try:
            return np.concatenate(xs, op.properties["dim"].value.data)  # type: ignore[attr-defined]
        except ValueError:
            raise Undefined("the sizes of the operands of tensor.concat do not agree") from None

    def _on_tensor_pad(self, op: Operation, x: Array, *_: Scalar) -> Array:
        pairs = zip(("static_low", "static_high"), mixed.segments(op)[1:], strict=True)
        low, high = (np.array(self._numbers(mixed.join(op.properties[n], v))) for n, v in pairs)

        def element(index: tuple[int, ...]) -> Scalar:
            inner = index - low
            is_inside = np.all((inner >= 0) & (inner < x.shape))
            return cast(Scalar, x[tuple(inner)]) if is_inside else self._element(op, index)

        return self._filled((low + x.shape + high).tolist(), element)

    def _on_vector_broadcast(self, op: Operation, x: Value) -> Array:
        return np.broadcast_to(np.asarray(x, object), self._sizes(op, ())).copy()


def _at(x: Value, index: tuple[int, ...]) -> Scalar:
    return cast(Scalar, x[index] if isinstance(x, np.ndarray) else x)


def _check_inside(sizes: Sequence[int], place: Sequence[int], op: Operation) -> None:
    if not all(0 <= index < size for index, size in zip(place, sizes, strict=True)):
        raise Undefined(f"{op.name} goes out of bounds")
