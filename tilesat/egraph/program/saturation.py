"""Growing the `program` e-graph of some blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.ir import Block

from tilesat.analysis.aliases import Aliases
from tilesat.analysis.indices import Indices
from tilesat.egraph.engine.graph import Graph, Row
from tilesat.egraph.engine.run import Facts, Lookup, saturate
from tilesat.egraph.program import flags
from tilesat.egraph.program.cells import Cells
from tilesat.egraph.program.folding import bits_of, fold
from tilesat.egraph.program.nodes import ANYWHERE, BOOL, INDEX, Tables
from tilesat.egraph.program.structures import Structures
from tilesat.egraph.program.translation import Unit, UseBeforeDefinition
from tilesat.ir.shapes import element_type
from tilesat.options import Options

_FOLDING_ROUNDS = 8  # a longer chain of new constants is left to the next pass, which seeds it
_FLOATS = {"0": 0.0, "-0": -0.0, "1": 1.0}
_SEALED = ("linalg.", "vector.mask")  # their regions say what the op means, and must not change
_READ = ("home", "Floor", "Single")


@dataclass(frozen=True)
class Program:
    graph: Graph
    tables: Tables
    units: list[Unit]  # each after those inside it


def grow(blocks: Sequence[Block], options: Options) -> Program:
    """One e-graph for these blocks, and for those of the opaque ops in them."""
    tables, indices = Tables(), Indices()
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
    facts = {**tables.facts, **_general_facts(tables, options)}
    facts["Reach"] = [*facts.get("Reach", ()), (ANYWHERE, next(tables.positions), 0)]
    graph = saturate("program", facts, options, _Folder(tables), also=_READ)
    return Program(graph, tables, translated)


def _general_facts(tables: Tables, options: Options) -> dict[str, list[Row]]:
    return {
        "Bool": [(BOOL,)],
        "Index": [(INDEX,)],
        "Power": [(1 << k, k) for k in range(1, 63)],
        "Allows": list(flags.permissions(options.fast_math)),
        "Float": [
            (number, name, bits)
            for number, type in enumerate(tables.types.items)
            for name, value in _FLOATS.items()
            if (bits := bits_of(value, element_type(type))) is not None
        ],
    }


class _Folder:
    """Answers the rules' questions about constants."""

    fills = ("Answer",)

    def __init__(self, tables: Tables) -> None:
        self._types = tables.types
        self._asked: set[Row] = set()
        self._rounds = 0

    def __call__(self, read: Lookup) -> Facts:
        self._rounds += 1
        if self._rounds > _FOLDING_ROUNDS:
            return {}
        answers = []
        for question in sorted(set(read("Question")) - self._asked):
            self._asked.add(question)
            name, result, operand, a, b = question
            bits = fold(name, self._types[result], self._types[operand], a, b)
            if bits is not None:
                answers.append((*question, bits))
        return {"Answer": answers}
