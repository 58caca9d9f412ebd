"""A pair of functions, `@name.before` and `@name.after`, as a rule."""

from collections.abc import Hashable, Iterator, Mapping
from typing import cast

from xdsl.dialects.builtin import (
    AnyFloat,
    DenseIntOrFPElementsAttr,
    SymbolRefAttr,
    TensorType,
)
from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue
from xdsl.ir.affine import AffineDimExpr

from tilesat.analysis import effects
from tilesat.analysis.effects import Effect
from tilesat.analysis.structured import structured
from tilesat.ir.location import name_of, where
from tilesat.ir.ops.catalog import DEFINITIONS
from tilesat.ir.shapes import element_type, shape
from tilesat.rules import forms
from tilesat.rules.equations import argument_name, formula
from tilesat.rules.forms import FLAGS, Filling, Loops, Named, captured
from tilesat.rules.literals import literal_bits
from tilesat.rules.patterns import (
    Apply,
    Constant,
    Matched,
    Replacement,
    Result,
    Rule,
    Splat,
    Term,
    Variable,
    rule_error,
)
from tilesat.rules.purity import Purity
from tilesat.rules.sizes import Mismatch, fits, specialize

_GRANTED_BY_FAST_MATH = {"reassoc", "contract"}
_MAY_BE_POISON = ("arith.sh", "arith.fpto", "arith.select", "ub.", "index.sh", "scf.", "vector.")
Axis = tuple[SSAValue, int]


def check_signatures(name: str, before: Operation, after: Operation) -> None:
    """What `prove` needs of a pair as well."""
    for function in before, after:
        if len(function.regions[0].blocks) != 1:
            raise rule_error(name, where(function), "each side needs a body of one block")
    wanted, found = (function.properties["function_type"] for function in (before, after))
    if wanted != found:
        cause = f"both sides need one signature, but `before` is {wanted} and `after` is {found}"
        raise rule_error(name, where(after), cause)
    for op in after.walk():
        if op.name == "cf.assert":
            raise rule_error(name, where(op), "a side condition belongs in `before`")


class Pair(Rule):
    def __init__(
        self,
        name: str,
        before: Operation,
        after: Operation,
        functions: Mapping[str, Operation],
        purity: Purity,
    ) -> None:
        super().__init__(name, where(before))
        self._before, self._after = before.regions[0].block, after.regions[0].block
        self._purity = purity
        self._terms: dict[Hashable, Term] = {}  # by value, by op, or by what makes two ops equal
        self._types: dict[Term, Attribute] = {}
        self._ops: dict[Term, Operation] = {}
        self._same_sizes: list[tuple[Term, int, Axis]] = []  # to be checked in each match
        self._equal_axes = equal_axes(self._before)
        for function in before, after:
            self._check_ops(function.regions[0].block, functions)
        returned = cast(Operation, self._before.last_op).operands
        if len(returned) != 1:
            raise self.error(f"a rule gives one value, not {len(returned)}; write a pair for each")
        if not isinstance(returned[0], OpResult):
            raise self.error("`before` only returns an argument, which would match every value")
        self.root = self._term(returned[0])
        self.conditions = [op.operands[0] for op in self._before.ops if op.name == "cf.assert"]
        self.arguments = self._before.args
        self.is_on_tensors = any(map(effects.is_tensor, self._types.values()))
        tested = set(needed(self.conditions))
        for argument, twin in zip(self._before.args, self._after.args, strict=True):
            if argument not in self._terms and (twin.first_use or argument in tested):
                cause = f"%{argument_name(argument)} is no operand of what `before` returns"
                raise self.error(f"{cause}, so a match gives it no value")
        self.variables = [self._terms.get(a) or Variable() for a in self._before.args]
        self._is_reversible = self._has_no_loose_ends()

    def equation(self) -> str:
        left, right = (formula(_returned(block)) for block in (self._before, self._after))
        conditions = " and ".join(map(formula, self.conditions))
        return f"{left} -> {right}" + (f", if {conditions}" if conditions else "")

    def instantiate(self, match: Mapping[Term, Matched], fast_math: bool) -> Replacement | None:
        if not all(fits(type, match[term].type) for term, type in self._types.items()):
            return None
        for term, op in self._ops.items():
            if not _has_properties(match[term].properties, op, fast_math):
                return None
        for term, axis, (value, other_axis) in self._same_sizes:
            size = shape(cast(Attribute, match[term].type))[axis]
            other = match.get(self._terms.get(value) or Variable())
            if size is None or not other or size != shape(cast(Attribute, other.type))[other_axis]:
                return None
        types = [
            cast(Attribute, match[term].type) if term in match else argument.type
            for term, argument in zip(self.variables, self.arguments, strict=True)
        ]
        try:
            block, result = specialize(self._after, types, cast(Attribute, match[self.root].type))
        except Mismatch as mismatch:
            cause = f"on ({', '.join(map(str, types))}), `after` is not valid: {mismatch}"
            raise self.error(cause, where(mismatch.op)) from None
        has_flags = any(forms.flag_names(matched.properties) for matched in match.values())
        return Replacement(block, result, self._is_reversible and not has_flags)

    def _check_ops(self, block: Block, functions: Mapping[str, Operation]) -> None:
        for op in block.ops:
            if op.name == "func.call":
                self._add_callee(op, functions)
            elif op.name not in ("func.return", "cf.assert") and not self._purity.computes(op):
                way_out = "" if op.name in DEFINITIONS else "; give its class the `Pure` trait"
                cause = f"{name_of(op)} may have effects, and a rule holds only pure ops{way_out}"
                raise self.error(cause, where(op))
            if any(map(effects.is_memref, op.operand_types)) and op.name == "func.call":
                raise self.error("a call in a rule is pure, so it takes no memref", where(op))

    def _add_callee(self, call: Operation, functions: Mapping[str, Operation]) -> None:
        name = cast(SymbolRefAttr, call.properties["callee"]).string_value()
        if name not in self.callees:
            self.callees[name] = functions[name]
            for op in functions[name].walk():
                if op.name == "func.call":
                    self._add_callee(op, functions)

    def _term(self, value: SSAValue) -> Term:
        if value not in self._terms:
            term = self._terms[value] = self._new_term(value)
            self._types[term] = value.type
        return self._terms[value]

    def _new_term(self, value: SSAValue) -> Term:
        if not isinstance(value, OpResult):
            return Variable()
        op = value.op
        if (bits := literal_bits(op)) is not None:
            if not isinstance(value.type, TensorType):
                return Constant(bits)
            return Splat(Constant(bits))
        if Filling().orders(op) and (op.name == "tensor.splat" or self._is_spare(op.operands[1])):
            splat = Splat(self._term(op.operands[0]))
            if self._note_sizes(
                splat, value, op if op.name == "tensor.splat" else op.operands[1].owner
            ):
                return splat
        if op not in self._terms:
            self._terms[op] = self._apply(op)
        whole = cast(Apply, self._terms[op])
        return whole if len(op.results) == 1 else Result(whole, value.index)

    def _apply(self, op: Operation) -> Term:
        if view := structured(op):
            form, values = Loops.of(view)
            unread = {
                n for n, a in enumerate(view.body.args) if not a.first_use and n >= form.inputs
            }
            operands = [
                self._destination(v) if n in unread else self._term(v) for n, v in enumerate(values)
            ]
            return Apply(form, tuple(operands))
        with_flags = bool(op.regions and forms.flags_of(op))
        regions, free = forms.fingerprint(op, with_flags) if op.regions else (None, [])
        named = Named(op.name, len(op.operands), regions, with_flags)
        term = Apply(named, tuple(map(self._term, (*op.operands, *free))))
        self._ops[term] = op
        return term

    def _destination(self, value: SSAValue) -> Term:
        """An output that is only overwritten. A `tensor.empty` there matches any tensor."""
        if isinstance(value, OpResult) and value.op.name == "tensor.empty":
            anything = Variable()
            if self._note_sizes(anything, value, value.op):
                self._types[anything] = value.type
                return anything
        return self._term(value)

    def _is_spare(self, destination: SSAValue) -> bool:
        """Whether the rule needs nothing of the tensor that a fill overwrites."""
        if isinstance(destination, OpResult):
            return destination.op.name == "tensor.empty"
        twin = self._after.args[self._before.args.index(destination)]
        return twin.first_use is None and destination.has_one_use()

    def _note_sizes(self, term: Term, value: SSAValue, maker: Operation | Block) -> bool:
        """The op that gives `value` its sizes will not be matched, so see to them in another way.

        A size needs no check if the ops that use the tensor already demand it.
        """
        if isinstance(maker, Block):
            return True
        axes = [axis for axis, size in enumerate(shape(value.type)) if size is None]
        sizes = [_axis_of(size) for size in maker.operands[len(maker.operands) - len(axes) :]]
        if None in sizes:
            return False
        for axis, source in zip(axes, cast(list[Axis], sizes), strict=True):
            if source not in self._equal_axes.get((value, axis), ()):
                self._same_sizes.append((term, axis, source))
        return True

    def _has_no_loose_ends(self) -> bool:
        """Whether the two sides of a true rule are equal, and `after` not just more defined.

        Floats are left out, since a rule may hold only up to rounding, and two different constants
        must never meet in a class. Nothing folds a linalg op.
        """
        root = cast(OpResult, _returned(self._before))
        if self.conditions or not isinstance(_returned(self._after), OpResult):
            return False
        if isinstance(element_type(root.type), AnyFloat) and not structured(root.op):
            return False
        left, right = (list(needed([_returned(b)])) for b in (self._before, self._after))
        used = [{v.index for v in side if not isinstance(v, OpResult)} for side in (left, right)]  # type: ignore[attr-defined]
        ops = [op for v in (*left, *right) if isinstance(v, OpResult) for op in v.op.walk()]
        return used[0] == used[1] and all(map(self._is_always_defined, ops))

    def _is_always_defined(self, op: Operation) -> bool:
        if op.name.startswith("linalg.") or op.name in ("tensor.empty", "tensor.dim"):
            return True
        is_total = (self._purity.declared(op) or effects.info(op.name).effect) is Effect.NONE
        return is_total and not op.name.startswith(_MAY_BE_POISON) and not forms.flags_of(op)


def needed(values: list[SSAValue]) -> Iterator[SSAValue]:
    """`values`, and all that they are computed from."""
    seen, pending = set[SSAValue](), list(values)
    while pending:
        value = pending.pop()
        if value not in seen:
            seen.add(value)
            yield value
            if isinstance(value, OpResult):
                pending += [*value.op.operands, *captured(value.op)]


def _returned(block: Block) -> SSAValue:
    return cast(Operation, block.last_op).operands[0]


def _has_properties(found: Mapping[str, Attribute], pattern: Operation, fast_math: bool) -> bool:
    """An op may have more flags than the pattern, but must have just its other properties."""
    flags = forms.flag_names(found) | (_GRANTED_BY_FAST_MATH if fast_math else set())

    def rest(properties: Mapping[str, Attribute]) -> dict[str, object]:
        return {key: _comparable(value) for key, value in properties.items() if key not in FLAGS}

    wanted = {**pattern.properties, **pattern.attributes}
    return forms.flag_names(wanted) <= flags and rest(wanted) == rest(found)


def _comparable(value: Attribute) -> object:
    """As text, 0.0 and -0.0 differ."""
    return value if isinstance(value, DenseIntOrFPElementsAttr) else str(value)


def _axis_of(size: SSAValue) -> Axis | None:
    if isinstance(size, OpResult) and size.op.name == "tensor.dim":
        axis = effects.integer_constant(size.op.operands[1])
        return None if axis is None else (size.op.operands[0], axis)
    return None


def equal_axes(block: Block) -> dict[Axis, set[Axis]]:
    """For each axis of a tensor, those that must be as long for the ops to be defined."""
    sets: dict[Axis, set[Axis]] = {}
    for op in block.ops:
        groups: dict[int, list[Axis]] = {}
        if view := structured(op):
            maps = (*view.maps, *view.maps[len(view.inputs) :])
            for value, map in zip((*op.operands, *op.results), maps, strict=True):
                for axis, index in enumerate(map.results):
                    if isinstance(index, AffineDimExpr):
                        groups.setdefault(index.position, []).append((value, axis))
        elif op.name.startswith(("arith.", "math.")):
            for value in (*op.operands, *op.results):
                for axis in range(len(shape(value.type)) if effects.is_tensor(value.type) else 0):
                    groups.setdefault(axis, []).append((value, axis))
        for group in groups.values():
            joined = set(group).union(*(sets.get(axis, ()) for axis in group))
            sets.update(dict.fromkeys(joined, joined))
    return sets
