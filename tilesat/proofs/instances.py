"""A scalar egglog rule, for one choice of its names, types and flags, as claims about MLIR."""

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

from xdsl.dialects.builtin import AnyFloat, IntegerType, StringAttr, i1
from xdsl.ir import Attribute, Block, SSAValue

from tilesat.analysis.indices import signed, width_of
from tilesat.egraph.program import flags
from tilesat.egraph.program.folding import bits_of
from tilesat.egraph.program.values import is_division
from tilesat.ir.build import make
from tilesat.ir.constants import FRACTION_BITS
from tilesat.ir.ops.catalog import DEFINITIONS
from tilesat.proofs.claims import Claim
from tilesat.proofs.egglog import EggRule, Expression, written
from tilesat.rules import sizes
from tilesat.rules.equations import formula
from tilesat.rules.literals import literal_attribute

LEAF = "the-leaf-type"  # of the operands whose type no node gives, such as those of a comparison
_NODES = ("Const", "Un", "Bin", "Div")
# These only say where a rule is worth firing, so a proof that ignores them proves more.
_HEURISTICS = ("Regroups", "<", ">", "<=", ">=")
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "&": operator.and_,
    "+": operator.add,
    "-": operator.sub,
}
_ALLOWS = frozenset(flags.permissions(fast_math=False))
_CHANGE_TYPE = ("cmp", "ext", "trunc", "cast", "tofp", "fpto", "math.is")


class NotScalar(Exception):
    """The rule has a part whose meaning is not in its text."""


class NoInstance(Exception):
    """With these names and types, the rule matches no valid code."""


def nodes_in(expressions: list[Expression]) -> Iterator[Expression]:
    """Every `Const`, `Un`, `Bin` and `Div`, with those that `Commuted` and `Product` stand for."""
    for expression in expressions:
        if isinstance(expression, list):
            if node := _as_node(expression):
                yield node
            yield from nodes_in(expression[1:])


def _as_node(fact: Expression) -> Expression | None:
    if fact[0] == "Commuted":
        return ["Bin", *fact[2:]]
    if fact[0] == "Product":
        return ["Bin", "the-product", LEAF, *fact[2:5]]
    return fact if fact[0] in _NODES else None


class Instance:
    def __init__(self, rule: EggRule, environment: dict[str, Any], laws: Mapping[str, Any]) -> None:
        self.rule, self.environment = rule, environment
        self.definitions: dict[str, Expression] = {}
        self.types: dict[str, Attribute] = {}  # of the variables that stand for any value
        self.conditions: list[Expression] = []
        is_float = isinstance(environment[LEAF], AnyFloat)
        environment["the-product"] = f'"arith.mul{"f" if is_float else "i"}"'
        for fact in rule.query:
            self._assume(fact, laws)
        for action in rule.actions:
            if action[0] == "let":
                self.definitions[action[1]] = action[2]

    def claims(self, fast_math: bool) -> list[tuple[str, Claim]]:
        """Each with its equation. A class may compute either side of a plain `union`."""
        found = []
        for kind, *sides in self.rule.actions:
            if kind not in ("union", "let", "Product"):
                raise NotScalar(written([kind, *sides]))
            if kind == "union":
                old, new = sides
                is_one_way = isinstance(new, list) and new[0] == "Becomes"
                new = new[2] if is_one_way else new
                found.append(self._claim(old, new, fast_math))
                if not is_one_way and not self.rule.subsumes:
                    found.append(self._claim(new, old, fast_math, is_reverse=True))
                for node in nodes_in([new]):
                    if node[0] == "Div" and node[4] == 0:  # with no guard it may run anywhere
                        zero = ["Const", node[2], 0]
                        found.append(self._claim(zero, ["Unused", node, zero], fast_math))
        return found

    def _assume(self, fact: Expression, laws: Mapping[str, Any]) -> None:
        head, environment = fact[0], self.environment
        if head in ("Commuted", "Product") or (head == "=" and isinstance(fact[2], list)):
            value: Expression = fact[2] if head == "=" else _as_node(fact)
            if value[0] in _ARITHMETIC:
                environment[fact[1]] = self.datum(value)
            elif (
                not isinstance(fact[1], str) or self.definitions.setdefault(fact[1], value) != value
            ):
                raise NotScalar(written(fact))
        elif head == "Typed":
            self.types[fact[1]] = environment[fact[2]]
        elif head == "!=" and fact[1] in environment:
            if self.datum(fact[1]) == self.datum(fact[2]):
                raise NoInstance
        elif head == "!=" or (head == "Answer" and str(fact[1]).endswith('reciprocal"')):
            self.conditions.append(fact)
        elif head == "Allows":
            if (flags.number(self.datum(fact[1])), fact[2].strip('"')) not in _ALLOWS:
                raise NoInstance
        elif head not in (*laws, *_HEURISTICS, "Bool", "Index", "Float"):
            raise NotScalar(written(fact))

    def datum(self, expression: Expression) -> Any:
        """A name, a type, a set of flags or a number; None for the bits of any constant."""
        if isinstance(expression, list):
            operands = list(map(self.datum, expression[1:]))
            if expression[0] not in _ARITHMETIC or None in operands:
                raise NotScalar(written(expression))
            return _ARITHMETIC[expression[0]](*operands)
        is_literal = isinstance(expression, int) or expression.startswith('"')
        return expression if is_literal else self.environment.get(expression)

    def _claim(
        self, old: Expression, new: Expression, fast_math: bool, is_reverse: bool = False
    ) -> tuple[str, Claim]:
        before, after = _Side(self), _Side(self)
        # The matched side comes first, since it gives the variables their types.
        matched, made = (after, before) if is_reverse else (before, after)
        type = matched.end(new if is_reverse else old, None).type
        if made.end(old if is_reverse else new, type).type != type:
            raise NoInstance
        for side in before, after:
            side.take_arguments()
        results = [cast(Any, side.block.last_op).operands[0] for side in (before, after)]
        before.assume(self.conditions)
        types = ", ".join(f"{name}: {type}" for name, type in self.types.items())
        through = {str(op.results[0].type) for op in before.block.ops if op.results} - {str(type)}
        text = f"{formula(results[0])} -> {formula(results[1])} on ({types}) -> {type}"
        text += f" through {', '.join(sorted(through))}" if through else ""
        return text, Claim(before.block, after.block, {}, fast_math)


class _Side:
    """One side of a claim, as it is built."""

    def __init__(self, instance: Instance) -> None:
        self._instance, self.block = instance, Block()
        self._values: dict[str, SSAValue] = {}
        self._arguments: dict[str, SSAValue] = {}

    def end(self, expression: Expression, type: Attribute | None) -> SSAValue:
        value = self._value(expression, type)
        self.block.add_op(make("func.return", [[value]]))
        return value

    def take_arguments(self) -> None:
        """Give the block an argument for every variable, in the order that both sides share."""
        old = list(self.block.args)
        for name, type in self._instance.types.items():
            argument = self.block.insert_arg(type, len(self.block.args))
            argument.name_hint = name.replace("-", "_")
            if name in self._arguments:
                self._arguments[name].replace_all_uses_with(argument)
            self._arguments[name] = argument
        for argument in old:
            self.block.erase_arg(argument)

    def assume(self, conditions: list[Expression]) -> None:
        end = self.block.detach_op(cast(Any, self.block.last_op))
        for head, *arguments in conditions:
            if head == "!=":
                x = self._bits(arguments[0])
                tests = [self._op("arith.cmpi ne", [x, self._constant(x.type, arguments[1])], i1)]
            else:
                tests = self._reciprocal(
                    arguments[0], *(self._arguments[arguments[n]] for n in (3, 5))
                )
            for test in tests:
                self.block.add_op(make("cf.assert", [test], [], {"msg": StringAttr("")}))
        self.block.add_op(end)

    def _reciprocal(self, question: str, c: SSAValue, r: SSAValue) -> list[SSAValue]:
        """What the folder promises: `r` is 1 / c, and if that is exact, a normal power of two."""
        if not isinstance(c.type, AnyFloat):
            raise NoInstance
        one = self._constant(c.type, cast(int, bits_of(1.0, c.type)))
        tests = [self._op("math.isnormal", [r], i1)] if "exact" in question else []
        tests.append(self._op("arith.cmpf oeq", [self._op("arith.mulf", [c, r], c.type), one], i1))
        for value in (c, r) if "exact" in question else ():
            bits = self._op("arith.bitcast", [value], IntegerType(c.type.bitwidth))
            fraction = self._constant(bits.type, (1 << FRACTION_BITS[c.type.name]) - 1)
            low = self._op("arith.andi", [bits, fraction], bits.type)
            tests.append(self._op("arith.cmpi eq", [low, self._constant(bits.type, 0)], i1))
        return tests

    def _bits(self, variable: Expression) -> SSAValue:
        if variable not in self._arguments or isinstance(self._arguments[variable].type, AnyFloat):
            raise NotScalar(f"the test of {written(variable)}")
        return self._arguments[variable]

    def _value(self, expression: Expression, type: Attribute | None) -> SSAValue:
        """`type` is what the user of the value suggests."""
        instance = self._instance
        if isinstance(expression, str) and expression in instance.definitions:
            if expression not in self._values:
                self._values[expression] = self._value(instance.definitions[expression], type)
            return self._values[expression]
        if isinstance(expression, str):
            return self._argument(expression, type or instance.environment[LEAF])
        kind, *parts = expression
        if kind == "Unused":
            return [self._value(part, type) for part in parts][-1]
        if kind == "Select":
            condition, a = self._value(parts[0], i1), self._value(parts[1], type)
            return self._op("arith.select", [condition, a, self._value(parts[2], a.type)], a.type)
        if kind not in _NODES:
            raise NotScalar(written(expression))
        if kind == "Const":
            own, bits = instance.datum(parts[0]), instance.datum(parts[1])
            return self._argument(parts[1], own) if bits is None else self._constant(own, bits)
        name, own, given = map(instance.datum, parts[:3])
        if name is None or name.strip('"').partition(" ")[0] not in DEFINITIONS:
            raise NotScalar(f"the op {name or parts[0]}")
        name = name.strip('"')
        if (kind == "Div") != is_division(name.partition(" ")[0]):
            raise NoInstance
        suggested = None if any(mark in name for mark in _CHANGE_TYPE) else own
        operands = [self._value(part, suggested) for part in parts[3 + (kind == "Div") :]]
        return self._op(name, operands, own, given)

    def _argument(self, name: str, type: Attribute) -> SSAValue:
        if name not in self._arguments:
            type = self._instance.types.setdefault(name, type)
            self._arguments[name] = self.block.insert_arg(type, len(self.block.args))
        return self._arguments[name]

    def _constant(self, type: Attribute, bits: int) -> SSAValue:
        if signed(bits, type.bitwidth if isinstance(type, AnyFloat) else width_of(type)) != bits:
            raise NoInstance
        op = make("arith.constant", [], [type], {"value": literal_attribute(type, bits)})
        self.block.add_op(op)
        return op.results[0]

    def _op(self, name: str, operands: list[SSAValue], type: Attribute, given: Any = 0) -> SSAValue:
        """Of the `given` flags, the op gets those that it can have."""
        name, properties = flags.every_property(
            name, given if isinstance(given, int) else flags.number(given)
        )
        allowed = DEFINITIONS[name].properties
        if len(operands) != len(DEFINITIONS[name].operands):
            raise NoInstance
        op = make(name, operands, [type], {k: v for k, v in properties.items() if k in allowed})
        sizes.check(op)
        self.block.add_op(op)
        return op.results[0]
