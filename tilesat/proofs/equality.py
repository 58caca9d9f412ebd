"""Whether the rules make two functions equal, and which rules it takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

from networkx.utils import UnionFind
from xdsl.dialects.builtin import FunctionType, ModuleOp, StringAttr
from xdsl.ir import Operation, SSAValue

from tilesat.analysis.symbols import Symbols
from tilesat.egraph.engine.graph import Graph
from tilesat.egraph.listing import all_rules, check_rules
from tilesat.egraph.program.saturation import Program
from tilesat.egraph.tensors.regions import Survey
from tilesat.egraph.tensors.saturation import grow
from tilesat.egraph.tensors.translation import translate
from tilesat.errors import InputError, unknown
from tilesat.ir.build import make
from tilesat.ir.limits import deep_stack
from tilesat.lowering.program.passes import simplify
from tilesat.options import Options
from tilesat.proofs.checking import check
from tilesat.proofs.claims import Claim
from tilesat.rules.fewest import fewest
from tilesat.rules.purity import Purity
from tilesat.rules.reading import functions_of
from tilesat.targets import cpu_target


@dataclass(frozen=True)
class Equality:
    """True if a chain of rules makes the functions equal, wherever both are defined."""

    is_shown: bool
    reason: str
    rules: tuple[str, ...] = ()  # none can be left out; in the order in which they first applied
    equations: tuple[str, ...] = ()  # of those rules

    def __bool__(self) -> bool:
        return self.is_shown

    def __str__(self) -> str:
        steps = enumerate(zip(self.rules, self.equations, strict=True), 1)
        return "\n".join([self.reason, *(f"  {n}. {rule}: {text}" for n, (rule, text) in steps)])


@deep_stack()
def compare(module: ModuleOp, first: str, second: str, options: Options) -> Equality:
    check_rules(options)
    functions, names = functions_of(module), [name.removeprefix("@") for name in (first, second)]
    for name in names:
        if name not in functions:
            raise unknown("function", name, functions)
        if len(functions[name].regions[0].blocks) != 1:
            raise InputError(f"@{name} needs a body of one block")
    a, b = (functions[name] for name in names)
    both = f"@{names[0]} and @{names[1]}"
    if a.properties["function_type"] != b.properties["function_type"]:
        return Equality(False, f"{both} have different signatures")
    claim = Claim(a.regions[0].block, b.regions[0].block, functions, options.fast_math)

    def attempt(on: Sequence[str] | None = None) -> list[str] | None:
        rules = options.rules if on is None else (*options.rules, "-all", *on)
        return _Attempt(names, claim, replace(options, rules=rules)).matched()

    matched = attempt()
    if matched is None:
        verdict = check(claim)
        reason = verdict.reason.replace("`before`", f"@{names[0]}").replace(
            "`after`", f"@{names[1]}"
        )
        if verdict.status == "refuted":
            return Equality(False, f"{both} differ: {reason}")
        yet = f"; that the second can replace the first is {verdict.status}: {reason}"
        return Equality(False, f"no chain of rules was found that makes {both} equal{yet}")
    if attempt([]) is not None:
        return Equality(True, f"{both} are the same but for names, order and unused values")
    needed = fewest(matched, lambda on: attempt(on) is not None)
    chain = [name for name in attempt(needed) or needed if name in needed]
    equations = {rule.name: rule.equation for rule in all_rules(options)}
    return Equality(
        True, f"{both} are equal, by", tuple(chain), tuple(map(equations.__getitem__, chain))
    )


class _Attempt:
    """Both bodies in one function, on the same arguments, so that their values share an e-graph."""

    def __init__(self, names: list[str], claim: Claim, options: Options) -> None:
        self._options, self._graphs, self._is_joined = options, list[Graph](), False
        self._sides = [claim.functions[name].clone() for name in names]
        purity, symbols = Purity(options.dialects), Symbols(claim.functions[names[0]])
        ops = (op for block in (claim.before, claim.after) for op in block.ops if op.next_op)
        self._is_pure = all(purity.computes(op) or symbols.calls_pure(op) for op in ops)
        self._callees = [op.clone() for name, op in claim.callees.items()]

    def matched(self) -> list[str] | None:
        """The rules that matched, if they made the two equal."""
        is_equal = self._values_meet() if self._is_pure else self._outputs_are_alike()
        counts = (item for graph in self._graphs for item in graph.saturation.matches.items())
        return list(dict.fromkeys(name for name, n in counts if n)) if is_equal else None

    def _outputs_are_alike(self) -> bool:
        """Functions with effects are each optimized, and must then be the same op for op."""
        for side in self._sides:
            self._graphs += simplify(self._module(side), self._options).graphs
        a, b = (side.regions[0] for side in self._sides)
        return a.is_structurally_equivalent(b)

    def _module(self, function: Operation) -> ModuleOp:
        function.properties["sym_name"] = StringAttr("the two functions")
        return ModuleOp([function, *(callee.clone() for callee in self._callees)])

    def _values_meet(self) -> bool:
        function, other = self._sides
        self._block, more = function.regions[0].block, other.regions[0].block
        values: dict[SSAValue, SSAValue] = dict(zip(more.args, self._block.args, strict=True))
        end = self._block.detach_op(cast(Operation, self._block.last_op))
        *ops, other_end = (op.clone(values) for op in more.ops)
        results = [*end.operands, *other_end.operands]
        end.drop_all_references()
        other_end.drop_all_references()
        self._block.add_ops([*ops, make("func.return", [results])])
        types = [value.type for value in results]
        function.properties["function_type"] = FunctionType.from_lists(self._block.arg_types, types)
        function.properties.pop("res_attrs", None)
        module = self._module(function)
        simplify(module, self._options, self._watch)
        return self._is_joined or self._tensors_meet(module)

    def _pairs(self) -> list[tuple[SSAValue, SSAValue]]:
        results = cast(Operation, self._block.last_op).operands
        return list(zip(results[: len(results) // 2], results[len(results) // 2 :], strict=True))

    def _watch(self, program: Program) -> None:
        for unit in program.units:
            if unit.outline.root.block is self._block and not self._is_joined:
                self._graphs.append(program.graph)
                classes, of = _joined(program.graph), dict[int, int](program.graph["Input"])
                found = ([classes[of[unit.ids[v]]] for v in pair] for pair in self._pairs())
                self._is_joined = all(a == b for a, b in found)

    def _tensors_meet(self, module: ModuleOp) -> bool:
        options, target = self._options, cpu_target(self._options)
        survey = _WholeSurvey(module, options.noalias, target.costs.unknown_extent)
        classes: dict[SSAValue, object] = {}
        for number, region in enumerate(survey.regions):
            if region.ops[0].parent is self._block:
                translation = translate(region, survey, options.fast_math)
                self._graphs.append(graph := grow(translation.terms, options, target))
                of = dict[int, int](graph["Value"])
                classes.update((root.value, (number, of[root.term])) for root in translation.roots)
        return all(classes.get(a, a) == classes.get(b, b) for a, b in self._pairs())


class _WholeSurvey(Survey):
    """An op that is too small to be worth scheduling may still be equal to another."""

    def is_large(self, op: Operation) -> bool:
        return op in self.stages


def _joined(graph: Graph) -> UnionFind[int]:
    """The classes, with each merged with what it `Becomes`, and then by congruence."""
    classes: UnionFind[int] = UnionFind()
    for _, replacement, original in graph["Becomes"]:
        classes.union(replacement, original)
    tables = {name: table for name, table in graph.tables.items() if table.is_constructor}
    is_changed = True
    while is_changed:
        is_changed, seen = False, dict[tuple[object, ...], int]()
        for name, table in tables.items():
            for row in table.rows:
                *key, own = (
                    classes[x] if sort == "Value" else x
                    for x, sort in zip(row, table.sorts, strict=True)
                )
                other = classes[seen.setdefault((name, *key), own)]
                if other != own:
                    classes.union(own, other)
                    is_changed = True
    return classes
