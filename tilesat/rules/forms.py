"""Which ops of a program fit one op of a pattern. Sizes and attributes are compared later."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import cast

from xdsl.dialects.builtin import AnyFloat, TensorType
from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineMap
from xdsl.traits import Commutative

from tilesat.analysis.structured import Structured, structured
from tilesat.ir.shapes import element_type, shape

FLAGS = ("fastmath", "overflowFlags", "isExact")
_STEMS = "addi muli andi ori xori minsi maxsi minui maxui addf mulf minimumf maximumf"
COMMUTATIVE = frozenset(f"arith.{stem}" for stem in _STEMS.split())
_MOST_PERMUTED = 4  # inputs of a linalg op; more must come in the pattern's order


def captured(op: Operation) -> list[SSAValue]:
    """The values from outside `op` that its regions use."""
    if not op.regions:
        return []
    inner = [child for child in op.walk() if child is not op]
    defined: set[SSAValue] = {value for child in inner for value in child.results}
    defined.update(argument for block in op.walk_blocks() for argument in block.args)
    used = (operand for child in inner for operand in child.operands if operand not in defined)
    return list(dict.fromkeys(used))


def flags_of(op: Operation) -> set[str]:
    """The fast-math, overflow and exactness flags of `op` and of the ops in it."""
    return {flag for inner in op.walk() for flag in flag_names(inner.properties)}


def flag_names(properties: object) -> set[str]:
    found = cast(dict[str, object], properties)
    names = {flag.value for key in FLAGS[:2] for flag in getattr(found.get(key), "data", ())}
    return names | ({"isExact"} & found.keys())


@dataclass(frozen=True)
class Named:
    """An op of this name with so many operands and, if `regions` is given, with those."""

    name: str
    arity: int
    regions: Hashable = None
    with_flags: bool = False

    def orders(self, op: Operation) -> list[tuple[int, ...]]:
        if op.name != self.name or len(op.operands) != self.arity:
            return []
        own = tuple(range(self.arity))
        if self.regions is not None:
            regions, free = fingerprint(op, self.with_flags)
            return [own + _places(op, free)] if regions == self.regions else []
        commutes = op.name in COMMUTATIVE or (
            not op.name.startswith("arith.")
            and op.has_trait(Commutative, value_if_unregistered=False)
        )
        return [own, own[::-1]] if commutes and self.arity == 2 else [own]


@dataclass(frozen=True)
class Filling:
    """An op that repeats one scalar."""

    name: str = ""

    def orders(self, op: Operation) -> list[tuple[int, ...]]:
        fills = op.name in ("linalg.fill", "tensor.splat") and len(op.results) == 1
        return [(0,)] if fills and op.operands[0].type == element_type(op.results[0].type) else []


@dataclass(frozen=True)
class Loops:
    """A linalg op that does this at each point: named or generic, with its loops in any order,
    its inputs in any order, and either order of the operands of a commutative op in its body."""

    inputs: int
    computation: Hashable
    with_flags: bool
    name: str = ""

    @staticmethod
    def of(view: Structured) -> tuple["Loops", list[SSAValue]]:
        """Also the operands of the pattern, which end with the values that the body captures."""
        count, with_flags = len(view.inputs), bool(flags_of(view.op))
        computation, free = _computation(view, range(count), with_flags)
        return Loops(count, computation, with_flags), [*view.op.operands, *free]

    def orders(self, op: Operation) -> list[tuple[int, ...]]:
        view = structured(op)
        if view is None or len(view.inputs) != self.inputs or not op.results:
            return []
        own, outputs = range(self.inputs), range(self.inputs, len(op.operands))
        found = []
        for order in permutations(own) if self.inputs <= _MOST_PERMUTED else [tuple(own)]:
            computation, free = _computation(view, order, self.with_flags)
            if computation == self.computation:
                found.append((*order, *outputs, *_places(op, free)))
        return found


def structure(op: Operation) -> Hashable:
    """With its name, types and properties, what tells `op` from others on the same operands."""
    is_constant = tuple(map(_is_constant, captured(op)))
    attributes = tuple((key, str(value)) for key, value in op.attributes.items())
    return attributes, fingerprint(op)[0], is_constant, tuple(map(type_before_casts, op.operands))


def type_before_casts(value: SSAValue) -> Attribute:
    """The type of `value`, with any sizes that a `tensor.cast` has hidden."""
    op = value.owner
    if isinstance(op, Operation) and op.name == "tensor.cast":
        types = op.operands[0].type, value.type
        if all(isinstance(type, TensorType) for type in types):
            return min(types, key=lambda type: shape(type).count(None))
    return value.type


def fingerprint(op: Operation, with_flags: bool = True) -> tuple[Hashable, list[SSAValue]]:
    """The regions of `op` without the names of values, and what they capture but for constants."""
    numbers: dict[SSAValue | Block, Hashable] = {}
    free: list[SSAValue] = []

    def use(value: SSAValue) -> Hashable:
        return numbers[value] if value in numbers else _outer(value, free)

    def block_print(block: Block) -> Hashable:
        found: list[Hashable] = [block.arg_types]
        for argument in block.args:
            numbers[argument] = len(numbers)
        for inner in block.ops:
            if inner.name != "arith.constant":
                operands = tuple(map(use, inner.operands))
                found.append((_label(inner, with_flags), operands, regions_print(inner)))
                for result in inner.results:
                    numbers[result] = len(numbers)
        return tuple(found)

    def regions_print(owner: Operation) -> Hashable:
        return tuple(tuple(map(block_print, region.blocks)) for region in owner.regions)

    return regions_print(op), free


def _computation(
    view: Structured, order: Sequence[int], with_flags: bool
) -> tuple[Hashable, list[SSAValue]]:
    """What a linalg op does if its inputs are taken in `order`. Loops are numbered by first use."""
    operands = [*range(len(view.inputs), len(view.maps)), *order]
    loops: dict[int, int] = {}
    for expression in (e for operand in operands for e in view.maps[operand].results):
        if isinstance(expression, AffineDimExpr):
            loops.setdefault(expression.position, len(loops))
    for loop in range(len(view.is_reduction)):
        loops.setdefault(loop, len(loops))
    renamed = [AffineDimExpr(loops[loop]) for loop in range(len(loops))]
    maps = tuple(_renamed(view.maps[operand], renamed) for operand in operands)
    reductions = [loops[loop] for loop, reduces in enumerate(view.is_reduction) if reduces]

    arguments = view.body.args
    trees: dict[SSAValue, Hashable] = {
        arguments[operand]: ("operand", place, arguments[operand].type)
        for place, operand in enumerate(operands)
        if operand < len(arguments)
    }
    free: list[SSAValue] = []

    def tree(value: SSAValue) -> Hashable:
        if value not in trees:
            op = value.owner
            if not isinstance(op, Operation) or op.parent is not view.body or _is_constant(value):
                return _outer(value, free)
            if op.name == "linalg.index":
                return "index", loops[op.properties["dim"].value.data]  # type: ignore[attr-defined]
            children = [tree(operand) for operand in op.operands]
            label = _label(op, with_flags), cast(OpResult, value).index
            if op.regions:
                regions, inner = fingerprint(op, with_flags)
                children += [regions, *map(tree, inner)]
            # A frozenset keeps its hash, so a body whose values are shared is not walked as a tree.
            commutes = op.name in COMMUTATIVE
            trees[value] = label, frozenset(children if commutes else enumerate(children))
        return trees[value]

    yields = tuple(map(tree, cast(Operation, view.body.last_op).operands))
    is_integer_sum = all(
        not isinstance(value.type, AnyFloat) and getattr(value.owner, "name", "") in COMMUTATIVE
        for value in cast(Operation, view.body.last_op).operands
    )
    return (
        maps,
        tuple(sorted(reductions) if is_integer_sum and _only_accumulates(view) else reductions),
        yields,
    ), free


def _only_accumulates(view: Structured) -> bool:
    """Whether each output's old value is used once, by the op that gives its new value."""
    yields = cast(Operation, view.body.last_op).operands
    return all(
        [use.operation for use in old.uses] == [new.owner]
        for old, new in zip(view.body.args[len(view.inputs) :], yields, strict=False)
    )


def _renamed(map: AffineMap, loops: Sequence[AffineDimExpr]) -> Hashable:
    return tuple(result.replace_dims_and_symbols(loops, []) for result in map.results)


def _is_constant(value: SSAValue) -> bool:
    return isinstance(value, OpResult) and value.op.name == "arith.constant"


def _outer(value: SSAValue, free: list[SSAValue]) -> Hashable:
    if _is_constant(value):
        return "constant", str(cast(OpResult, value).op.properties["value"])
    if value not in free:
        free.append(value)
    return "captured", free.index(value), value.type


def _label(op: Operation, with_flags: bool) -> Hashable:
    items = {**op.properties, **op.attributes}.items()
    kept = sorted((key, str(value)) for key, value in items if key not in FLAGS)
    flags = frozenset(flag_names(op.properties) if with_flags else ())
    return op.name, op.result_types, tuple(kept), flags


def _places(op: Operation, free: Sequence[SSAValue]) -> tuple[int, ...]:
    every = captured(op)
    return tuple(len(op.operands) + every.index(value) for value in free)
