"""The claim that one function may replace another, and what it takes to compare them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from random import Random
from typing import cast

from xdsl.dialects.builtin import AnyFloat, ShapedType, SymbolRefAttr
from xdsl.ir import Block, Operation, OpResult

from tilesat.ir.shapes import element_type, shape
from tilesat.rules.equations import argument_name
from tilesat.rules.forms import flag_names
from tilesat.rules.pairs import equal_axes, needed

Shapes = Sequence[tuple[int, ...] | None]  # of each argument; None for a scalar
_ROUNDING_FLAGS = {"reassoc", "contract", "arcp", "afn"}
_ROUND = ("arith.addf", "arith.subf", "arith.mulf", "arith.divf", "math.")


@dataclass(frozen=True)
class Claim:
    """Wherever `before` is defined, `after` is too, and gives the same."""

    before: Block
    after: Block
    functions: Mapping[str, Operation]  # that they may call
    fast_math: bool

    @cached_property
    def names(self) -> list[str]:
        return [f"%{argument_name(argument)}" for argument in self.before.args]

    @cached_property
    def callees(self) -> dict[str, Operation]:
        found, pending = {}, [*self.before.walk(), *self.after.walk()]
        while pending:
            op = pending.pop()
            if op.name == "func.call":
                name = cast(SymbolRefAttr, op.properties["callee"]).string_value()
                if name not in found:
                    found[name] = self.functions[name]
                    pending += found[name].walk()
        return found

    @cached_property
    def ops(self) -> list[Operation]:
        called = (op for callee in self.callees.values() for op in callee.walk())
        return [*self.before.walk(), *self.after.walk(), *called]

    @cached_property
    def is_approximate(self) -> bool:
        """Whether floats need only agree up to rounding."""
        if self.fast_math:
            return any(map(_gives_floats, self.ops))
        results = needed(list(cast(Operation, self.before.last_op).operands))
        ops = (op for value in results if isinstance(value, OpResult) for op in value.op.walk())
        rounding = [op for op in ops if op.name.startswith(_ROUND) and _gives_floats(op)]
        return bool(rounding) and all(
            flag_names(op.properties) & _ROUNDING_FLAGS for op in rounding
        )

    @cached_property
    def ignores_signs_of_zeros(self) -> bool:
        roots = [value.owner for value in cast(Operation, self.before.last_op).operands]
        return all(isinstance(op, Operation) and "nsz" in flag_names(op.properties) for op in roots)

    @cached_property
    def has_open_sizes(self) -> bool:
        return any(isinstance(t, ShapedType) and None in shape(t) for t in self.before.arg_types)

    def shapes(self, sizes: Iterator[int]) -> Shapes:
        """Each `?` takes the next of `sizes`, unless `before` needs it to equal another axis."""
        groups, chosen = equal_axes(self.before), {}
        found: list[tuple[int, ...] | None] = []
        for argument in self.before.args:
            if not isinstance(argument.type, ShapedType):
                found.append(None)
                continue
            for axis, size in enumerate(shape(argument.type)):
                if (argument, axis) not in chosen:
                    group = groups.get((argument, axis), {(argument, axis)})
                    static = [n for v, a in group if (n := shape(v.type)[a]) is not None]
                    chosen.update(dict.fromkeys(group, static[0] if static else next(sizes)))
                if size is not None:
                    chosen[argument, axis] = size
            found.append(tuple(chosen[argument, axis] for axis in range(len(shape(argument.type)))))
        return found

    def trial_shapes(self, largest: int, random: Random) -> list[Shapes]:
        """Equal sizes first, then different ones, then random ones up to `largest`."""
        orders = [count(2, 0), count(2), count(1, 0), count(3, 0)]
        draws = [iter(lambda: random.randint(1, largest), None) for _ in range(12)]
        return list(dict.fromkeys(tuple(self.shapes(sizes)) for sizes in (*orders, *draws)))


def _gives_floats(op: Operation) -> bool:
    return any(isinstance(element_type(type), AnyFloat) for type in op.result_types)
