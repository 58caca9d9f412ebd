"""A table for each form of op that a pattern has, and the rules that fill it.

A row `(x via guard name number operands...)` says that class `x` is that op on those operands,
whichever kind of node holds it. A scalar node has its `name`, and its flags as `number`. An `Op`
has no name, and the number of its operation.
"""

from collections import defaultdict
from collections.abc import Iterator

from xdsl.dialects.builtin import TensorType

from tilesat.egraph.engine.graph import Row
from tilesat.egraph.engine.queries import Added
from tilesat.egraph.program.nodes import Tables
from tilesat.egraph.program.values import is_division
from tilesat.ir.ops.catalog import DEFINITIONS
from tilesat.rules.equations import PREDICATES
from tilesat.rules.forms import COMMUTATIVE, Filling, Named, captured, flags_of
from tilesat.rules.patterns import Form


class FormTables:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._names: dict[Form, str] = {}
        self._by_op: dict[str, list[Form]] = defaultdict(list)
        self._fillers: dict[tuple[Form, int, tuple[int, ...]], str] = {}
        self._ops_seen = self._types_seen = 0
        self.commands: list[Added] = []  # not yet given to egglog

    def name(self, form: Form, arity: int) -> str:
        if form not in self._names:
            table = self._names[form] = f"form-{len(self._names)}"
            self._by_op[form.name].append(form)
            operands = " ".join(f"a{i}" for i in range(arity))
            self.commands.append(
                Added(f"(relation {table} (Value i64 i64 String i64{' Value' * arity}))")
            )
            rest = f"guard name number {operands}"
            self._add(f"(= x (Becomes z y)) ({table} y via {rest})", f"({table} x 1 {rest})")
            for query, row in _scalar_nodes(form):
                self._add(query, f"({table} x 0 {row})")
        return self._names[form]

    def facts(self) -> dict[str, list[Row]]:
        """About the types and the operations that are new since the last call."""
        facts: dict[str, list[Row]] = defaultdict(list)
        types, ops = self._tables.types, self._tables.ops.items
        if not self._types_seen:
            facts["Stem"] = [(f"{op} {p}", op) for op, all in PREDICATES.items() for p in all]
            facts["Swapped"] = [(name, _swapped(name)) for name, _ in facts["Stem"]]
        for number, type in enumerate(types.items[self._types_seen :], self._types_seen):
            if isinstance(type, TensorType):
                facts["Element"].append((number, types.number(type.element_type)))
        for number, op in enumerate(ops[self._ops_seen :], self._ops_seen):
            for form in (*self._by_op[op.name], *self._by_op[""]):
                for order in form.orders(op):
                    filler = self._filler(form, len(op.operands) + len(captured(op)), order)
                    # Flags in a body may make poison, so such an op only `Becomes` the right side.
                    facts[filler].append((number, int(bool(op.regions and flags_of(op)))))
        self._ops_seen, self._types_seen = len(ops), len(types.items)
        return facts

    def _filler(self, form: Form, count: int, order: tuple[int, ...]) -> str:
        """The relation of the operations with `count` operands that fit `form` in this order."""
        if (form, count, order) not in self._fillers:
            fits = self._fillers[form, count, order] = f"fits-{len(self._fillers)}"
            self.commands.append(Added(f"(relation {fits} (i64 i64))"))
            listed = "".join(f"(Cons a{i} " for i in range(count)) + "(Nil)" + ")" * count
            operands = " ".join(f"a{i}" for i in order)
            self._add(
                f"({fits} number via) (= x (Op number guard {listed}))",
                f'({self._names[form]} x via guard "" number {operands})',
            )
        return self._fillers[form, count, order]

    def _add(self, query: str, action: str) -> None:
        self.commands.append(Added(f"(rule ({query}) ({action}) :ruleset analysis)"))


def _swapped(comparison: str) -> str:
    """The one that gives the same with its operands the other way round."""
    end = comparison[-2:]
    return comparison[:-2] + {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}.get(end, end)


def _scalar_nodes(form: Form) -> Iterator[tuple[str, str]]:
    """Queries for the nodes other than `Op` that fit, each with the end of its row."""
    if isinstance(form, Filling):
        yield "(= x (Const ty bits)) (Element ty element)", '0 "constant" 0 (Const element bits)'
    is_ours = form.name in DEFINITIONS and form.name.startswith(("arith.", "math."))
    if not isinstance(form, Named) or not is_ours:
        return
    name, stem = f'"{form.name}"', ""
    if form.name in PREDICATES:
        name, stem = "name", f" (Stem name {name})"
    if form.name == "arith.select":
        yield "(= x (Select a b c))", f"0 {name} 0 a b c"
    elif form.arity == 1:
        yield f"(= x (Un {name} ty flags a))", f"0 {name} flags a"
    elif form.arity == 2 and is_division(form.name):
        yield f"(= x (Div {name} ty flags guard a b))", f"guard {name} flags a b"
    elif form.arity == 2:
        query = f"(= x (Bin {name} ty flags a b)){stem}"
        yield query, f"0 {name} flags a b"
        if form.name in COMMUTATIVE:
            yield query, f"0 {name} flags b a"
        elif stem:
            yield f"{query} (Swapped name other)", "0 other flags b a"
