"""A `pdl.pattern` as a rule."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, cast

from xdsl.dialects import pdl
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr
from xdsl.ir import Attribute, Block, Dialect, Operation, OpResult, SSAValue
from xdsl.traits import NoMemoryEffect
from xdsl.utils.exceptions import VerifyException

from tilesat.analysis import effects
from tilesat.analysis.effects import Effect
from tilesat.errors import InputError, unknown
from tilesat.ir.constants import type_of
from tilesat.ir.location import where
from tilesat.ir.mixed import integers
from tilesat.ir.ops.catalog import DEFINITIONS
from tilesat.rules import equations, sizes
from tilesat.rules.forms import Named
from tilesat.rules.patterns import (
    Apply,
    Constant,
    Matched,
    Replacement,
    Result,
    Rule,
    Term,
    Variable,
)
from tilesat.rules.purity import is_pure_upstream

_SUPPORTED = tuple(
    f"pdl.{name}"
    for name in (
        "type",
        "attribute",
        "operand",
        "operation",
        "result",
        "rewrite",
        "replace",
        "erase",
    )
)
Bindings = dict[SSAValue, Any]  # for each handle, a type, an attribute, a value or a new op


class Pattern(Rule):
    def __init__(self, name: str, pattern: pdl.PatternOp, dialects: Iterable[Dialect]) -> None:
        super().__init__(name, where(pattern))
        self._classes = {op.name: op for dialect in dialects for op in dialect.operations}
        for op in pattern.body.walk():
            self._check(op)
        *matching, rewrite = pattern.body.block.ops
        if not isinstance(rewrite, pdl.RewriteOp) or rewrite.root is None or not rewrite.body:
            raise self.error("`pdl.rewrite` needs a root and a body", where(rewrite))
        self._rewrite, self._root = rewrite.body.block, rewrite.root
        replaces = [op for op in self._rewrite.ops if isinstance(op, pdl.ReplaceOp)]
        if len(replaces) != 1 or replaces[0].op_value is not self._root:
            raise self.error("the rewrite must replace its root, and nothing else", where(rewrite))
        new = [*filter(None, [replaces[0].repl_operation]), *replaces[0].repl_values]
        if len(new) != 1 or len(cast(pdl.OperationOp, self._root.owner).type_values) != 1:
            raise self.error("the root must have one result, and one replacement", where(rewrite))
        self._new = new[0]
        self._terms: dict[SSAValue, Term] = {}
        self.root = self._term(self._root)
        for op in matching:
            if isinstance(op, pdl.ResultOp) and op.parent_ in self._terms:
                self._term(op.val)
            elif isinstance(op, pdl.OperationOp) and op.op not in self._terms:
                raise self.error("this op does not lead to the root", where(op))
        self._values = [v for v in self._terms if isinstance(v.type, pdl.ValueType)]
        self.is_on_tensors = any(
            not _name(op).startswith(("arith.", "math."))
            for op in pattern.walk()
            if isinstance(op, pdl.OperationOp)
        )
        self.variables = [self._terms[value] for value in self._values]

    def equation(self) -> str:
        return f"{_formula(self._root)} -> {_formula(self._new)}"

    def instantiate(self, match: Mapping[Term, Matched], fast_math: bool) -> Replacement | None:
        bound: Bindings = {}
        for handle, term in self._terms.items():
            if not all(_bind(bound, *pair) for pair in self._constraints(handle, term, match)):
                return None
        block = Block(arg_types=[cast(Attribute, match[term].type) for term in self.variables])
        bound.update(zip(self._values, block.args, strict=True))
        wanted = cast(Attribute, match[self.root].type)
        result = _value(self._build(self._new, bound, block, wanted))
        if result.type != wanted:
            raise self.error(f"it replaces a value of type {wanted} by one of type {result.type}")
        return Replacement(block, result)

    def sides(self, free_type: Attribute) -> tuple[Block, Block]:
        """The pattern as the bodies of a pair, with `free_type` for each type that is open."""
        operands = [value for value in self._values if isinstance(value.owner, pdl.OperandOp)]
        open_types = {
            op.results[0]: free_type
            for op in cast(Block, self._root.owner.parent).ops
            if op.name == "pdl.type" and not op.properties
        }
        # A constant whose value is left open is one more argument.
        constants = {
            op.attribute_values[0]: op.type_values
            for op in cast(Block, self._root.owner.parent).ops
            if isinstance(op, pdl.OperationOp) and _is_any_constant(op)
        }
        blocks = []
        for root in self._root, self._new:
            bound: Bindings = dict(open_types)
            handles = [cast(pdl.OperandOp, value.owner).value_type for value in operands]
            types = [self._build(h, bound, Block()) if h else free_type for h in handles]
            types += [
                self._build(h[0], bound, Block()) if h else free_type for h in constants.values()
            ]
            block = Block(arg_types=types)
            for value, argument in zip((*operands, *constants), block.args, strict=True):
                bound[value], argument.name_hint = argument, value.name_hint
            old = _value(self._build(self._root, bound, block))
            result = self._build(root, bound, block, old.type)
            result = _value(result)
            if result.type != old.type:
                raise self.error(
                    f"it replaces a value of type {old.type} by one of type {result.type}"
                )
            if root is self._new:  # what only the left side computes must not trap on the right
                for op in reversed(list(block.ops)):
                    if not any(value.first_use or value is result for value in op.results):
                        block.erase_op(op)
            block.add_op(DEFINITIONS["func.return"].create([[result]]))
            blocks.append(block)
        return blocks[0], blocks[1]

    @property
    def has_open_types(self) -> bool:
        ops = cast(Block, self._root.owner.parent).ops
        return any(
            (op.name == "pdl.type" and not op.properties)
            or (op.name == "pdl.operand" and not op.operands)
            for op in ops
        )

    def _check(self, op: Operation) -> None:
        if op.name not in _SUPPORTED:
            raise self.error(f"{op.name} is not supported; a pair may say the same", where(op))
        if not isinstance(op, pdl.OperationOp):
            return
        if op.opName is None:
            raise self.error("each `pdl.operation` needs the name of its op", where(op))
        name = op.opName.data
        if name not in DEFINITIONS and name not in self._classes:
            raise self.error(str(unknown("op", name, [*DEFINITIONS, *self._classes])), where(op))
        if name in DEFINITIONS:
            effect = effects.info(name).effect
            is_pure = effect in (Effect.NONE, Effect.TRAP) or name.startswith("linalg.")
            is_pure |= is_pure_upstream(name)
        else:
            is_pure = self._classes[name].has_trait(NoMemoryEffect)
        if not is_pure:
            raise self.error(f"{name} may have effects, and a rule holds only pure ops", where(op))

    def _term(self, handle: SSAValue) -> Term:
        if handle not in self._terms:
            op = handle.owner
            term: Term = Variable()
            if isinstance(op, pdl.ResultOp):
                term, count = self._term(op.parent_), len(op.parent_.owner.type_values)  # type: ignore[union-attr]
                if op.index.value.data >= max(count, 1):
                    raise self.error(f"the op has no result {op.index.value.data}", where(op))
                term = Result(cast(Apply, term), op.index.value.data) if count > 1 else term
            elif isinstance(op, pdl.OperationOp) and _name(op) == "arith.constant":
                term = Constant()
            elif isinstance(op, pdl.OperationOp):
                operands = tuple(map(self._term, op.operand_values))
                term = Apply(Named(_name(op), len(operands)), operands)
            self._terms[handle] = term
        return self._terms[handle]

    def _constraints(
        self, handle: SSAValue, term: Term, match: Mapping[Term, Matched]
    ) -> list[tuple[SSAValue, Attribute | None]]:
        """Handles of types and attributes, each with what it is in this match."""
        op, matched = handle.owner, match.get(term, Matched())
        if isinstance(op, pdl.OperandOp):
            return [(op.value_type, matched.type)] if op.value_type else []
        if isinstance(op, pdl.ResultOp):
            types = cast(pdl.OperationOp, op.parent_.owner).type_values
            return [(types[op.index.value.data], matched.type)] if types else []
        op = cast(pdl.OperationOp, op)
        named = zip(op.attributeValueNames.data, op.attribute_values, strict=True)
        found = [(value, matched.properties.get(name.data)) for name, value in named]
        return [*found, (op.type_values[0], matched.type)] if len(op.type_values) == 1 else found

    def _build(
        self, handle: SSAValue, bound: Bindings, block: Block, root_type: Attribute | None = None
    ) -> Any:
        if handle not in bound:
            op = cast(OpResult, handle).op
            if isinstance(op, pdl.ResultOp):
                whole = self._build(op.parent_, bound, block, root_type)
                bound[handle] = _value(whole, op.index.value.data)
            elif isinstance(op, pdl.OperationOp):
                bound[handle] = self._new_op(op, bound, block, root_type)
            elif op.properties:
                (bound[handle],) = op.properties.values()
            elif root_type is not None and op.name == "pdl.type":
                return root_type
            else:
                raise self.error("nothing gives this a value", where(op))
        return bound[handle]

    def _new_op(
        self, op: pdl.OperationOp, bound: Bindings, block: Block, root_type: Attribute | None
    ) -> Operation | SSAValue:
        if _is_any_constant(op) and isinstance(bound.get(op.attribute_values[0]), SSAValue):
            return cast(SSAValue, bound[op.attribute_values[0]])
        operands = [self._build(value, bound, block) for value in op.operand_values]
        types = [self._build(value, bound, block, root_type) for value in op.type_values]
        named = zip(op.attributeValueNames.data, op.attribute_values, strict=True)
        properties = {name.data: self._build(value, bound, block) for name, value in named}
        own = type_of(properties["value"]) if "value" in properties else None
        if not types and (known := own or root_type):
            types = [known]
        try:
            new = self._create(_name(op), operands, types, properties)
            sizes.check(new)
        except (VerifyException, InputError, ValueError, KeyError) as error:
            on = ", ".join(str(value.type) for value in operands)
            raise self.error(f"{_name(op)} on ({on}) is not valid: {error}", where(op)) from None
        new.location = op.location
        block.add_op(new)
        return new

    def _create(
        self, name: str, operands: list[SSAValue], types: list[Attribute], named: dict[str, Any]
    ) -> Operation:
        if name not in DEFINITIONS:
            op = self._classes[name].create(operands=operands, result_types=types)
            declared = getattr(op, "get_irdl_definition", None)
            for key, value in named.items():
                is_property = declared is not None and key in declared().properties
                (op.properties if is_property else op.attributes)[key] = value
            return op
        groups: Sequence[int] = [1] * len(operands)
        if "operandSegmentSizes" in named:
            groups = integers(named.pop("operandSegmentSizes"))
        elif name.startswith("linalg."):
            groups = len(operands) - len(types), len(types)
        elif len(operands) > (count := len(DEFINITIONS[name].operands)):
            groups = [*[1] * (count - 1), len(operands) - count + 1]
        split = [operands[start:end] for start, end in pairwise(accumulate(groups, initial=0))]
        return DEFINITIONS[name].create(split, types or None, named)


def _bind(bound: Bindings, handle: SSAValue, found: Attribute | None) -> bool:
    """Give the handle of a type or an attribute a value, unless it has another."""
    op = cast(Operation, handle.owner)
    if found is None:
        return False
    wanted = bound.setdefault(handle, next(iter(op.properties.values()), found))
    is_large = isinstance(found, DenseIntOrFPElementsAttr)
    if wanted != found or (not is_large and str(wanted) != str(found)):  # 0.0 is not -0.0
        return False
    return all(_bind(bound, type, type_of(found)) for type in op.operands)


def _value(built: Operation | SSAValue, index: int = 0) -> SSAValue:
    return built.results[index] if isinstance(built, Operation) else built


def _is_any_constant(op: pdl.OperationOp) -> bool:
    values = [cast(Operation, handle.owner).properties for handle in op.attribute_values]
    return _name(op) == "arith.constant" and values == [{}]


def _name(op: pdl.OperationOp) -> str:
    return op.opName.data if op.opName else ""


def _formula(handle: SSAValue) -> str:
    op = handle.owner
    if isinstance(op, pdl.ResultOp):
        return _formula(op.parent_)
    if isinstance(op, pdl.AttributeOp) and op.value is not None:
        return str(op.value).partition(" : ")[0]
    if not isinstance(op, pdl.OperationOp):
        return handle.name_hint or "_"
    if _name(op) == "arith.constant" and op.attribute_values:
        return _formula(op.attribute_values[0])
    return equations.call(_name(op), map(_formula, (*op.attribute_values, *op.operand_values)))
