"""From a region's terms to its saturated graph."""

from collections import defaultdict

from tilesat.egraph.engine.graph import Graph, Row
from tilesat.egraph.engine.run import Budget, Facts, saturate
from tilesat.egraph.tensors import scalars
from tilesat.egraph.tensors.answers import Answers
from tilesat.egraph.tensors.sizes import Shape
from tilesat.egraph.tensors.terms import Terms
from tilesat.errors import Error
from tilesat.options import Options
from tilesat.rules import entries
from tilesat.targets import CpuTarget

_MOST_FACTORS = 6  # of a chain of contractions that is put in every order
_NODES_FOR_EACH_TERM, _FEWEST_NODES = 16, 4000  # the budget of a region
_ONLY_MARK = ("raising", "constants", "layouts", "fusion")  # these families make no new values
_VECTORS_IN_A_BLOCK = 4  # of channels: as wide as a register tile
_RULES_OPS = ("arith.cmpi eq", "arith.cmpf oeq")  # that rules make, beside the plain ones
_WIDENINGS = (
    ("arith.extsi i32", "i8", "i8"),
    ("arith.extui i32", "i8", "u8"),
    ("arith.extsi i32", "i16", "i16"),
    ("arith.extf f32", "bf16", "bf16"),
)
_DOTS = (
    ("dot_i16", "i16", "i16", 2),
    ("dot_i8", "i8", "i8", 4),
    ("dot_u8i8", "u8", "i8", 4),
    ("dot_bf16", "bf16", "bf16", 2),
)
_USUAL_TYPES = ("f32", "f64", "f16", "bf16", "i1", "i8", "i16", "i32", "i64", "index")


def grow(terms: Terms, options: Options, target: CpuTarget) -> Graph:
    answers = Answers(terms, target.costs.unknown_extent)
    facts = {**_facts(terms, options, target), **answers.descriptions()}
    budget = Budget(_FEWEST_NODES + _NODES_FOR_EACH_TERM * len(terms.types), _ONLY_MARK)
    graph = saturate("tensors", facts, options, answers, also=("shape", "element"), budget=budget)
    if entries.sources(options.rules):
        _check_types(graph, terms)
    return graph


def _check_types(graph: Graph, terms: Terms) -> None:
    """A user's rule may have made tensors of two types equal."""
    shapes, elements = ({row[0]: row[1] for row in graph[name]} for name in ("shape", "element"))

    def spelled(shape: Shape, element: str) -> str:
        return "x".join([*("?" if size.terms else str(size.constant) for size in shape), element])

    for term, number in graph["Value"]:
        if term in terms.types and number in shapes:
            own, united = (
                spelled(*terms.types[term]),
                spelled(terms.shapes[shapes[number]], elements[number]),
            )
            if own != united:
                raise Error(f"a rule is wrong: it made tensors of {own} and of {united} equal")


def _facts(terms: Terms, options: Options, target: CpuTarget) -> Facts:
    facts = defaultdict(list, {name: list(rows) for name, rows in terms.facts.items()})
    for term, (kind, arguments) in enumerate(terms.nodes.items):
        facts[f"Is{kind}"].append((term,) if kind == "AsWritten" else (term, *arguments))
    for term, (shape, element) in terms.types.items():
        facts["Typed"].append((term, terms.shapes.number(shape), element))
    ops = {name: scalars.converts_to(name) for name in scalars.PLAIN}
    ops |= {op: scalars.converts_to(op) for op in _RULES_OPS} | dict(terms.ops())
    for op, converted in ops.items():
        if converted or scalars.op_name(op) != "math.fpowi":  # whose last operand is an integer
            facts["Converts" if converted else "Keeps"].append(
                (op, converted) if converted else (op,)
            )
        if not scalars.can_trap(op):
            facts["Harmless"].append((op,))
        elif scalars.op_name(op) == "cf.assert":
            facts["Checks"].append((op,))
    for element in sorted({*_USUAL_TYPES, *(element for _, element in terms.types.values())}):
        add, multiply = scalars.ring(element)
        facts["Bytes"].append((element, scalars.bytes_of(element)))
        facts["Ring"].append((element, add, add.replace("add", "sub"), multiply))
        if options.fast_math or not scalars.is_float(element):
            facts["Reorderable"].append((element, terms.zero(element)))
    facts["NearCache"].append((target.near_cache.size,))
    facts["BlockBytes"].append((_VECTORS_IN_A_BLOCK * target.vector_bytes,))
    facts["Widens"] += _WIDENINGS
    facts["HasDot"] += [row for row in _DOTS if getattr(target, row[0])]
    numbers = (row for kind, row in terms.nodes.items if kind == "Number" and row[1] == "i32")
    facts["SmallNumber"] += [(text,) for text, _ in numbers if abs(int(text)) < 256]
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
