"""Growing the `program` e-graph of some blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.ir import Block

from tilesat.analysis.aliases import Aliases
from tilesat.analysis.indices import Indices
from tilesat.egraph.engine.graph import Graph, Row
from tilesat.egraph.engine.run import Budget, Facts, Lookup, saturate
from tilesat.egraph.program import flags
from tilesat.egraph.program.cells import Cells
from tilesat.egraph.program.folding import FLOAT_NAMES, bits_of, fold
from tilesat.egraph.program.nodes import ANYWHERE, BOOL, INDEX, Tables
from tilesat.egraph.program.pairs.answers import Pairs
from tilesat.egraph.program.structures import Structures
from tilesat.egraph.program.translation import Unit, UseBeforeDefinition
from tilesat.egraph.program.users_ops import UsersOps
from tilesat.ir.shapes import element_type
from tilesat.options import Limits, Options
from tilesat.rules import entries
from tilesat.rules.patterns import Rule

_FOLDING_ROUNDS = 8  # a longer chain of new constants is left to the next pass, which seeds it
_SEALED = ("linalg.", "vector.mask")  # their regions say what the op means, and must not change
_READ = ("home", "Floor", "Single", "Unswitch", "PeelFirst", "PeelLast", "Unroll", "Inline")
# Our rules come to an end by themselves. A user's may not, and so they get a budget of nodes.
_OUR_FAMILIES = (
    *("arithmetic", "branches", "forall", "forward", "hoist"),
    *("induction", "loops", "promote", "restructure"),
)
_FEWEST_NODES, _NODES_FOR_EACH_INPUT = 20_000, 12
# A rule may also walk along a chain, one node in each iteration. In a large graph those are slow.
_FEWEST_ROUNDS, _ROUNDS_TIMES_INPUTS = 16, 200_000


@dataclass(frozen=True)
class Program:
    graph: Graph
    tables: Tables
    units: list[Unit]  # each after those inside it


def grow(blocks: Sequence[Block], options: Options, rules: Sequence[Rule]) -> Program:
    """One e-graph for these blocks, and for those of the opaque ops in them.

    `rules` are those that the user wrote in MLIR.
    """
    tables, indices = Tables(UsersOps(options.dialects, rules)), Indices()
    cells = Cells(indices, Aliases(options.noalias))

    def units(block: Block) -> Iterator[Unit]:
        try:
            unit = Structures(block, tables, indices, cells).run()
        except UseBeforeDefinition:
            return
        for statement in unit.outline.statements.values():
            if statement.form == "opaque" and not statement.op.name.startswith(_SEALED):
                for region in statement.op.regions:
                    for inner in region.blocks:
                        yield from units(inner)
        yield unit

    translated = [unit for block in blocks for unit in units(block)]
    pairs = Pairs(rules, tables, translated, options.fast_math) if rules else None
    facts = {**tables.facts, **(pairs.facts() if pairs else {}), **_general_facts(tables, options)}
    facts["Reach"] = [*facts.get("Reach", ()), (ANYWHERE, next(tables.positions), 0)]
    budget = _budget(next(tables.ids), options.limits) if entries.sources(options.rules) else None
    answers = _Answers(tables, options, pairs)
    extend = pairs.new_commands if pairs else None
    graph = saturate("program", facts, options, answers, also=_READ, budget=budget, extend=extend)
    return Program(graph, tables, translated)


def _budget(inputs: int, limits: Limits) -> Budget:
    """A limit that the user gave takes the place of its part."""
    nodes = _FEWEST_NODES + _NODES_FOR_EACH_INPUT * inputs
    rounds = max(_FEWEST_ROUNDS, _ROUNDS_TIMES_INPUTS // max(1, inputs))
    return Budget(
        nodes if limits.nodes == Limits().nodes else limits.nodes,
        _OUR_FAMILIES,
        rounds if limits.iterations == Limits().iterations else None,
    )


def _general_facts(tables: Tables, options: Options) -> dict[str, list[Row]]:
    return {
        "Bool": [(BOOL,)],
        "Index": [(INDEX,)],
        "Power": [(1 << k, k) for k in range(1, 63)],
        "Allows": list(flags.permissions(options.fast_math)),
        "Float": [
            (number, name, bits)
            for number, type in enumerate(tables.types.items)
            for name, value in FLOAT_NAMES.items()
            if (bits := bits_of(value, element_type(type))) is not None
        ],
    }


class _Answers:
    """Answers the rules' questions: about constants, and about what a user's rules matched."""

    fills = ("Answer",)

    def __init__(self, tables: Tables, options: Options, pairs: Pairs | None) -> None:
        self._tables, self._options, self._pairs = tables, options, pairs
        self._types = tables.types
        self._asked: set[Row] = set()
        self._rounds = 0

    def __call__(self, read: Lookup) -> Facts:
        facts = {"Answer": self._folded(read)}
        if self._pairs and any((found := self._pairs.answers(read)).values()):
            general = _general_facts(self._tables, self._options)  # the rules may bring new types
            facts |= found | {"Float": general["Float"], "Casts": self._tables.facts["Casts"]}
        return facts

    def _folded(self, read: Lookup) -> list[Row]:
        if self._rounds >= _FOLDING_ROUNDS:
            return []
        answers: list[Row] = []
        for question in sorted(set(read("Question")) - self._asked):
            self._asked.add(question)
            name, result, operand, a, b = question
            bits = fold(name, self._types[result], self._types[operand], a, b)
            if bits is not None:
                answers.append((*question, bits))
        self._rounds += bool(answers)
        return answers
