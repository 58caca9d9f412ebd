"""Scalar arithmetic as nodes, with the analyses that seed the arithmetic rules."""

from typing import cast

from xdsl.dialects.builtin import NoneAttr, TensorType
from xdsl.ir import Attribute, Operation, SSAValue

from tilesat.analysis.effects import has_static_shape
from tilesat.analysis.indices import signed, width_of
from tilesat.egraph.program import polynomials
from tilesat.egraph.program.folding import bits_of, fold
from tilesat.egraph.program.horner import Horner, is_sum
from tilesat.egraph.program.nodes import BOOL, Nodes
from tilesat.egraph.program.places import is_plain
from tilesat.egraph.program.polynomials import Polynomial
from tilesat.ir.shapes import element_type
from tilesat.rules.literals import literal_bits

_STEMS = "addi subi muli andi ori xori minsi maxsi minui maxui addf subf mulf"
_REGROUPED = frozenset(f"arith.{stem}" for stem in _STEMS.split())


def is_scalar(type: Attribute) -> bool:
    return type.name != "vector" and is_plain(type) and width_of(type) <= 64


def is_elementwise(type: Attribute) -> bool:
    """Whether arithmetic on this type is that of a scalar, with splats for constants."""
    if type.name == "tensor":
        return has_static_shape(type) and is_scalar(element_type(type)) and _is_dense(type)
    return is_scalar(element_type(type) if type.name == "vector" else type)


def _is_dense(type: Attribute) -> bool:
    return isinstance(cast(TensorType, type).encoding, NoneAttr)


def is_integer(type: Attribute) -> bool:
    return type.name in ("index", "integer_type") and is_scalar(type)


class Scalars:
    def __init__(self, nodes: Nodes) -> None:
        self._nodes, self._types = nodes, nodes.tables.types
        self.known: dict[int, tuple[int, int]] = {}  # the type and bits of nodes that are constant
        self._polynomials: dict[int, Polynomial] = {}
        self._offered: set[int] = set()
        self.regrouped: set[int] = set()

    def constant(self, type: int, bits: int) -> int:
        id = self._nodes.add("Const", type, bits)
        self.known[id] = (type, bits)
        return id

    def literal(self, op: Operation) -> int | None:
        """The node of an `arith.constant` that is a scalar or a splat."""
        if op.name != "arith.constant" or not is_elementwise(op.results[0].type):
            return None
        bits = literal_bits(op)
        return None if bits is None else self.constant(self._types.number(op.results[0].type), bits)

    def compute(
        self, name: str, type: int, flags: int, *operands: int, guard: int | None = None
    ) -> int:
        """An Un, a Bin or, with a guard, a Div."""
        nodes, count = self._nodes, len(self._nodes.defined)
        home = nodes.deepest(*operands)
        if guard is None:
            kind = "Un" if len(operands) == 1 else "Bin"
            id = nodes.add(kind, name, type, flags, *operands, home=home)
        else:
            home = max(home, nodes.foreseen[guard])
            id = nodes.add("Div", name, type, flags, guard, *operands, home=home)
        if len(nodes.defined) > count and all(operand in self.known for operand in operands):
            source, values = self.known[operands[0]][0], [self.known[o][1] for o in operands]
            bits = fold(name, self._types[type], self._types[source], *values)
            if bits is not None:
                self.known[id] = (type, bits)
                nodes.fact("in-Evaluates", id, type, bits)
        return id

    def select(self, condition: int, a: int, b: int) -> int:
        return self._nodes.add("Select", condition, a, b, home=self._nodes.deepest(condition, a, b))

    def all_of(self, conditions: list[int]) -> int:
        first, *rest = conditions or [self.constant(BOOL, -1)]
        for condition in rest:
            first = self.compute("arith.andi", BOOL, 0, first, condition)
        return first

    def analyze(self, id: int, result: SSAValue, name: str, operands: list[int]) -> None:
        """Tell the rules how the input op behind node `id` might be rearranged."""
        if name not in _REGROUPED or id in self.known:
            return
        defined = self._nodes.defined
        if any(defined.get(operand, ("",))[0] == "Bin" for operand in operands):
            self._nodes.fact("in-Regroups", id)
            self.regrouped.add(id)
        type = self._types.number(result.type)
        if is_sum(name) and id in self.regrouped:
            self._offer_horner(id, result, type)
        if name not in polynomials.OPS:
            return
        a, b = map(self._polynomial, operands)
        expanded = polynomials.combine(name, a, b, width_of(result.type))
        if expanded is None:
            for operand in operands:
                self._offer(operand, type)
            return
        self._polynomials[id] = expanded
        users = [use.operation for use in result.uses]
        if len(users) != 1 or users[0].name not in polynomials.OPS:
            self._offer(id, type)

    def _offer_horner(self, id: int, result: SSAValue, type: int) -> None:
        user = result.get_user_of_unique_use()
        if user is not None and is_sum(user.name):  # only the whole sum is offered it
            return
        horner, element = Horner(self._nodes.defined, id), element_type(result.type)
        one = signed(1, width_of(element)) if is_integer(element) else bits_of(1.0, element)
        if not horner.has_powers or one is None:
            return

        def compute(name: str, flags: int, a: int, b: int) -> int:
            return self.compute(name, type, 0 if is_integer(element) else flags, a, b)

        nested = horner.build(compute, self.constant(type, one))
        if nested is None or nested == id:
            return
        if is_integer(element):
            self._nodes.fact("in-Horner", id, nested)
        else:
            self._nodes.fact("in-FloatHorner", id, horner.flags, nested)

    def _polynomial(self, id: int) -> Polynomial:
        if id in self.known:
            return Polynomial({(): self.known[id][1]})
        return self._polynomials.get(id) or Polynomial({(id,): 1})

    def _offer(self, id: int, type: int) -> None:
        """Only the root of a tree is offered its normal form, so a long sum gains just one."""
        expanded = self._polynomials.get(id)
        if expanded is None or expanded.ops_needed() >= expanded.size or id in self._offered:
            return
        self._offered.add(id)
        self._nodes.fact("in-Normal", id, self.expand(expanded, type))

    def expand(self, polynomial: Polynomial, type: int) -> int:
        """The node that computes a polynomial term by term."""
        home, total = self._nodes.home, None
        # Outer values come first, so that their part of the sum can be hoisted.
        order = sorted(polynomial.terms.items(), key=lambda t: (self._nodes.deepest(*t[0]), t[0]))
        if order and order[0][0] == () and len(order) > 1:
            order[:2] = order[1], order[0]
        leader = next((term for term in order if term[1] != -1 or not term[0]), None)
        for monomial, factor in sorted(order, key=lambda term: term is not leader):
            is_negated = factor == -1 and bool(monomial)
            factors = sorted(monomial, key=home.__getitem__)
            if not factors or abs(factor) != 1:
                factors.insert(1, self.constant(type, factor))
            term = factors[0]
            for other in factors[1:]:
                term = self.compute("arith.muli", type, 0, term, other)
            if total is None and not is_negated:
                total = term
            else:
                left = self.constant(type, 0) if total is None else total
                total = self.compute(
                    "arith.subi" if is_negated else "arith.addi", type, 0, left, term
                )
        return self.constant(type, 0) if total is None else total
