"""Results of loops that are computed alike from the same values: of two loops, or two of one."""

from collections import Counter
from collections.abc import Hashable, Iterator

from xdsl.ir import Operation

from tilesat.analysis import effects
from tilesat.analysis.effects import Effect
from tilesat.egraph.program.nodes import Nodes
from tilesat.egraph.program.outline import Outline, Statement
from tilesat.rules.forms import COMMUTATIVE

_LARGEST = 300  # nodes behind one result
_DEEPEST = 3  # of the search for a guard under an invariant node
# For each kind of node, the column at which its children begin. A guard is just before that.
_COMPUTED = {"Un": 3, "Bin": 3, "Div": 4, "Select": 0, "Op": 2, "Cons": 0, "Get": 1, "Put": 1}
_COMPUTED |= {"Address": 1}
_MOST_RESULTS = 16  # of a loop whose results are compared with each other
_GUARDED = ("Div", "Op", "Get", "Put")
_OF_STATEMENTS = ("Theta", "Eta", "Gamma", "Last")


def equal_results(outline: Outline, nodes: Nodes) -> Iterator[tuple[int, int]]:
    """The node of a loop's result, and that of an earlier loop's which has the same value."""
    loops = [s for s in outline.statements.values() if s.form in ("for", "while") and s.op.results]
    counts = Counter(map(_header, loops))
    seen: dict[Hashable, tuple[Statement, int]] = {}
    for loop in loops:
        if counts[_header(loop)] == 1 and not 1 < len(loop.op.results) <= _MOST_RESULTS:
            continue
        for result in loop.members[-len(loop.op.results) :]:
            description = _Description(outline, nodes, loop)
            if (key := description.of_result(result)) is None:
                continue
            earlier, twin = seen.get(key, (loop, result))
            is_in_reach = earlier is loop or earlier.arms[-1].end <= loop.id < earlier.scope.end
            is_twin = twin != result and is_in_reach
            if is_twin and (not description.loads or _writes_nothing(outline, earlier, loop)):
                yield result, twin
            else:
                seen[key] = loop, result


def _writes_nothing(outline: Outline, first: Statement, last: Statement) -> bool:
    """From the start of one loop to the end of another."""
    steps = (step for step in outline.steps.values() if first.id <= step.id <= last.id)
    return all(_only_reads(op) for step in steps for op in step.op.walk())


def _only_reads(op: Operation) -> bool:
    if effects.effect(op) is Effect.ACCESS:
        return not any(is_written for _, is_written in effects.touched(op))
    return effects.effect(op) is not Effect.UNKNOWN


def _header(statement: Statement) -> tuple[Hashable, ...]:
    properties = statement.op.properties.items()
    kept = tuple(item for item in properties if item[0] != "operandSegmentSizes")
    return statement.op.name, kept, tuple(statement.operands)


class _Opaque(Exception):
    """The result depends on an op with effects, or on too much."""


class _Description:
    """A result as a list of steps, in which the loop's own nodes are numbered by first use."""

    def __init__(self, outline: Outline, nodes: Nodes, loop: Statement) -> None:
        self._outline, self._nodes, self._loop = outline, nodes, loop
        self._names: dict[Hashable, Hashable] = {}
        self._steps: list[Hashable] = []
        self.loads = False  # if so, it tells the result only while memory stays the same

    def of_result(self, id: int) -> Hashable | None:
        try:
            self._node(id)
        except _Opaque:
            return None
        return tuple(self._steps)

    def _node(self, id: int) -> Hashable:
        """An outer node is known by its id, and an inner one by its number in a tuple."""
        if id in self._names:
            return self._names[id]
        kind, row = self._nodes.defined[id]
        is_own = kind in (*_OF_STATEMENTS, "Iv") and row[0] >= self._loop.id
        if not is_own and self._is_outer(id):
            return id
        if len(self._names) > _LARGEST:
            raise _Opaque
        name = self._names[id] = (len(self._names),)
        data: Hashable
        if is_own:
            data, children = (
                (self._statement(row[0]), row[1] if kind == "Iv" else 0),
                () if kind == "Iv" else row[1:],
            )
        elif kind in _COMPUTED:
            data, children = row[: _COMPUTED[kind] - (kind in _GUARDED)], row[_COMPUTED[kind] :]
            if kind == "Bin" and row[0] in COMMUTATIVE:  # the loop's own operands first
                children = tuple(sorted(children, key=lambda x: x if self._is_outer(x) else -1))
        elif kind == "Load":
            data, children, self.loads = None, row[3:], True
        elif kind in ("Result", "Given"):
            data, children = row[1], row[:1]
        else:
            raise _Opaque
        self._steps.append((name, kind, data, tuple(map(self._node, children))))
        return name

    def _is_outer(self, id: int, depth: int = _DEEPEST) -> bool:
        """Whether another loop would have this very node. One under a guard of this loop is not."""
        kind, row = self._nodes.defined[id]
        if self._nodes.home[id] >= self._loop.id:
            return False
        if kind in _GUARDED and row[_COMPUTED[kind] - 1] > self._loop.id:
            return False
        children = row[_COMPUTED[kind] :] if kind in _COMPUTED and depth else ()
        return all(self._is_outer(child, depth - 1) for child in children)

    def _statement(self, number: int) -> Hashable:
        if ("statement", number) not in self._names:
            name = self._names["statement", number] = (len(self._names),)
            statement = self._outline.statements[number]
            inputs = tuple(map(self._node, (*statement.operands, *statement.tests)))
            self._steps.append((name, *_header(statement)[:2], inputs))
        return self._names["statement", number]
