"""From a region's terms to its saturated graph."""

from collections import defaultdict

from tilesat.egraph.engine.graph import Graph, Row
from tilesat.egraph.engine.run import Budget, Facts, saturate
from tilesat.egraph.tensors import scalars
from tilesat.egraph.tensors.answers import Answers
from tilesat.egraph.tensors.terms import Terms
from tilesat.options import Options
from tilesat.targets import CpuTarget

_MOST_FACTORS = 6  # of a chain of contractions that is put in every order
_NODES_FOR_EACH_TERM, _FEWEST_NODES = 16, 4000  # the budget of a region
_ONLY_MARK = ("raising", "constants", "fusion")  # these families make no new values
_USUAL_TYPES = ("f32", "f64", "f16", "bf16", "i1", "i8", "i16", "i32", "i64", "index")


def grow(terms: Terms, options: Options, target: CpuTarget) -> Graph:
    answers = Answers(terms, target.costs.unknown_extent)
    facts = {**_facts(terms, options, target), **answers.descriptions()}
    budget = Budget(max(_FEWEST_NODES, _NODES_FOR_EACH_TERM * len(terms.types)), _ONLY_MARK)
    return saturate("tensors", facts, options, answers, also=("shape", "element"), budget=budget)


def _facts(terms: Terms, options: Options, target: CpuTarget) -> Facts:
    facts = defaultdict(list, {name: list(rows) for name, rows in terms.facts.items()})
    for term, (kind, arguments) in enumerate(terms.nodes.items):
        facts[f"Is{kind}"].append((term,) if kind == "AsWritten" else (term, *arguments))
    for term, (shape, element) in terms.types.items():
        facts["Typed"].append((term, terms.shapes.number(shape), element))
    ops = {name: scalars.converts_to(name) for name in scalars.PLAIN} | dict(terms.ops())
    for op, converted in ops.items():
        if converted or scalars.op_name(op) != "math.fpowi":  # whose last operand is an integer
            facts["Converts" if converted else "Keeps"].append(
                (op, converted) if converted else (op,)
            )
        if not scalars.can_trap(op):
            facts["Harmless"].append((op,))
    for element in sorted({*_USUAL_TYPES, *(element for _, element in terms.types.values())}):
        add, multiply = scalars.ring(element)
        facts["Bytes"].append((element, scalars.bytes_of(element)))
        facts["Ring"].append((element, add, add.replace("add", "sub"), multiply))
        if options.fast_math or not scalars.is_float(element):
            facts["Reorderable"].append((element, terms.zero(element)))
    facts["NearCache"].append((target.near_cache.size,))
    _add_chains(terms, facts)
    return facts


def _add_chains(terms: Terms, facts: defaultdict[str, list[Row]]) -> None:
    """Which contractions end a short chain, and which follow one another in reading one operand."""
    factors: dict[int, int] = {}
    last: dict[tuple[str, int], int] = {}
    for term, (kind, arguments) in enumerate(terms.nodes.items):
        counts = [factors[child] for child in terms.children(term)]
        if kind == "Contract":
            factors[term] = min(sum(counts[1:]), _MOST_FACTORS + 1)
            reader = arguments[0], arguments[2]
            if reader in last:
                facts["NextSibling"].append((last[reader], term))
            else:
                facts["FirstSibling"].append((term,))
            last[reader] = term
        else:  # a chain goes on through views, sums and scalings
            is_linear = kind in ("View", "AsWritten") or arguments[0] in (
                "arith.addf",
                "arith.addi",
                "arith.mulf",
                "arith.muli",
            )
            factors[term] = max(counts, default=1) if is_linear else 1
        if 1 < factors[term] <= _MOST_FACTORS:
            facts["ShortChain"].append((term,))
