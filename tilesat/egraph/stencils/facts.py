"""The facts of the `stencils` graph, and the arithmetic on coefficients that its rules ask for."""

import math
from collections import Counter, defaultdict

from xdsl.dialects.builtin import f32

from tilesat.egraph.engine.graph import Graph, Row
from tilesat.egraph.engine.run import Facts, Lookup, saturate
from tilesat.egraph.stencils.expressions import ONE, READ, Expression, Expressions, Freedom
from tilesat.egraph.stencils.program import Kernel, Program
from tilesat.options import Options

_OPS = {1: "Unary", 2: "Binary", 3: "Ternary"}
_SUMS = ("arith.addf", "arith.subf")
_KINDS = ("fixed", "remote", "own")
_TABLES: tuple[str, ...] = (
    "Node",
    "Read",
    "Uniform",
    "Op1",
    "Op2",
    "Op3",
    "OnArrival",
    "Before",
    "Exchange",
)
_TABLES += ("Hops", "Multicast")
STEPS = ("Total", "Factored")
"""Tables that are never extracted, but tell a trace which rule a sum came from."""


def stencil_graph(program: Program, options: Options) -> Graph:
    """Saturate. The coefficients that the rules make are added to the program's expressions."""
    table = program.expressions
    facts: dict[str, list[Row]] = defaultdict(list)
    for index, kernel in enumerate(program.kernels):
        _add_kernel(facts, table, kernel)
        if any(table[result].is_remote for result in kernel.results):
            facts["Exchanges"].append((index, kernel.depth))
    reads = [read for k in program.kernels for a in k.stage.assignments for read in a.reads]
    steps = [sorted(map(abs, read.access.offset[:2])) for read in reads]
    if not any(shorter for shorter, _ in steps):
        facts["Star"] = [(max((longer for _, longer in steps), default=0),)]
    facts["ChunkSize"] = [(n,) for n in range(1, max(k.depth for k in program.kernels))]
    facts["Scalar"].append((ONE, 0))
    facts["Addend"].append((ONE, len(_KINDS) * (len(table) + 1), "own"))
    facts["Two"].append((table.constant(2.0, f32),))
    keep = _TABLES + STEPS if options.trace else _TABLES
    return saturate("stencils", facts, options, _Arithmetic(table), keep)


def use_counts(table: Expressions, kernel: Kernel) -> Counter[int]:
    """How often each expression of a kernel is an operand or a result."""
    operands = [n for user in table.reachable(*kernel.results) for n in table[user].operands]
    return Counter([*operands, *kernel.results])


def _add_kernel(facts: dict[str, list[Row]], table: Expressions, kernel: Kernel) -> None:
    uses = use_counts(table, kernel)
    level = len(kernel.enclosing)
    columns = [n for n in sorted(uses) if table[n].is_column]
    inputs = {*kernel.results, *(n for column in columns for n in table[column].operands)}
    for number in sorted(inputs.difference(columns)):
        facts["Scalar"].append((number, table[number].level))
        if (inverse := _exact_inverse(table, number)) is not None:
            facts["Inverse"].append((number, inverse))
            facts["Scalar"].append((inverse, 0))
    wholes = set(kernel.results)
    for number in columns:
        entry = table[number]
        if entry.op == READ:
            facts["Reads"].append((number, entry.level, int(entry.is_remote)))
        else:
            row = (number, entry.op, int(entry.freedom), *entry.operands)
            facts[_OPS[len(entry.operands)]].append(row)
        is_shared_sum = entry.op in _SUMS and uses[number] > 1
        is_linear = _is_linear(table, entry)
        if is_linear:
            facts["Linear"].append((number,))
        else:
            wholes.update(entry.operands)
        if is_shared_sum:
            wholes.add(number)
        if is_shared_sum or not is_linear:
            kind = "fixed" if entry.level < level else "remote" if entry.is_remote else "own"
            rank = _KINDS.index(kind) * (len(table) + 1) + number
            facts["Addend"].append((number, rank, kind))
        else:
            facts["Expands"].append((number,))
    facts["Whole"] += [(number,) for number in sorted(wholes)]


def _is_linear(table: Expressions, entry: Expression) -> bool:
    """Whether the op adds or scales columns, and may be reassociated."""
    if entry.freedom != Freedom.REASSOCIATE:
        return False
    is_scalar = [not table[operand].is_column for operand in entry.operands]
    if entry.op == "arith.mulf":
        return any(is_scalar)
    return is_scalar[1] if entry.op == "arith.divf" else entry.op in (*_SUMS, "arith.negf")


def _exact_inverse(table: Expressions, number: int) -> int | None:
    """The reciprocal of a power of two, if it is a normal f32 too."""
    value = table.value(number)
    if value is None or table[number].type != f32 or not 2.0**-126 <= abs(value) <= 2.0**126:
        return None
    return table.constant(1 / value, f32) if abs(math.frexp(value)[0]) == 0.5 else None


class _Arithmetic:
    """Answers each `Ask` once."""

    fills = ("Answer", "Scalar")

    def __init__(self, table: Expressions) -> None:
        self._table = table
        self._asked: set[Row] = set()

    def __call__(self, read: Lookup) -> Facts:
        questions = sorted(set(read("Ask")) - self._asked)
        self._asked.update(questions)
        results = [(question, self._table.combine(*question)) for question in questions]
        answers = [(*question, result) for question, result in results if result is not None]
        scalars = [(abs(row[-1]), self._table[abs(row[-1])].level) for row in answers]
        return {"Answer": answers, "Scalar": scalars}
