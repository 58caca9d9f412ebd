"""One affine nest, saturated: its statements, their sizes, and the nodes of each part."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, product

from xdsl.ir import Operation, SSAValue

from tilesat.analysis.aliases import Aliases
from tilesat.egraph.affine import boxes
from tilesat.egraph.affine.coalescing import coalesced
from tilesat.egraph.affine.constraints import Atom, Form, NotAffine
from tilesat.egraph.affine.dependences import conflicts
from tilesat.egraph.affine.pieces import Piece
from tilesat.egraph.affine.reading import named, read
from tilesat.egraph.affine.rows import Row, RowFinder
from tilesat.egraph.affine.saturation import Answers
from tilesat.egraph.affine.solver import Solver
from tilesat.egraph.affine.statements import statements
from tilesat.egraph.affine.steps import Pieces, Step
from tilesat.egraph.tensors.regions import LONG_LOOP
from tilesat.extract.affine.estimates import Estimate, volume
from tilesat.extract.affine.trees import Extractor, Node
from tilesat.ir import shapes
from tilesat.options import Options
from tilesat.targets import cpu_target

_HEAVY = 0.02  # of the iterations of a nest's busiest statement


class TooSmall(Exception):
    pass


class AffineNest:
    """Raises `NotAffine` with the reason, or `TooSmall`, if the nest has to stay as it is."""

    def __init__(self, root: Operation, options: Options) -> None:
        self.root, self.reader, self.solver = root, read(root), Solver()
        self._noalias = options.noalias
        results = [self.reader.loads[result][0] for result in root.results]
        with self.solver.budget():
            given = statements(self.reader, options.fast_math)
            self.statements = coalesced(given, results, self.solver)
        cells = [cell for statement in self.statements for cell in statement.cells]
        self.arrays = list(dict.fromkeys(c.array for c in cells if isinstance(c.array, SSAValue)))
        self.rank = max((len(shapes.shape(array.type)) for array in self.arrays), default=1)
        usual = (cpu_target(options).costs.unknown_extent ** 2) ** (1 / max(2, self.rank))
        self.point = self._guesses(max(map(max, options.expect), default=usual))
        with self.solver.budget():
            whole = list(self._estimates())
            if sum(each.iterations for each in whole) < LONG_LOOP:
                raise TooSmall
            most = max(each.iterations for each in whole)
            heavy = {each.piece.statement for each in whole if each.iterations >= _HEAVY * most}
            self._pieces = tuple(each.piece for each in whole)
            self._answers = Answers(self._pieces, heavy.__contains__, self.solver, options)
            self.graph = self._answers.grow()
            self.extractor = Extractor(whole, options)
            best = self.extractor.cheapest(self._nodes())
            written: dict[Pieces, list[Node]] = {}
            self._add_written(self._pieces, 0, written)
            self.written = self.extractor.cheapest(written)
        if best is None:
            raise NotAffine("no rule that is on finds another order for it")
        self.best = best

    def _guesses(self, extent: float) -> dict[Atom, float]:
        """A parameter is `extent` if it bounds a loop from above, and else 0."""
        forms = [form for s in self.statements for loop in s.place.loops for form in loop.bounds]
        names = (f"n{number}" for number in range(len(self.reader.parameters.items)))
        return {n: extent if any(f.terms.get(n, 0) > 0 for f in forms) else 0.0 for n in names}

    def _estimates(self) -> Iterator[Estimate]:
        for statement in self.statements:
            position = tuple(map(Form.atom, range(statement.depth)))
            for case in statement.place.cases:
                piece = Piece(statement, position, self.solver.needed(case))
                yield Estimate(piece, self.point, volume(piece, self.point))

    def _nodes(self) -> dict[Pieces, list[Node]]:
        graph, steps, nodes = self.graph, self._answers.steps, defaultdict(list)
        for row in graph["Sequence"]:
            nodes[row[-1]].append((row[:1], Node("Sequence", (steps[row[0]],), row=row)))
        for kind in ("Loop", "Tile", "Forall"):
            for row in graph[kind]:
                tiles = row[1] if kind == "Forall" else int(kind == "Tile")
                nodes[row[-1]].append((row[:1], Node(kind, (steps[row[0]],), tiles, row=row)))
        for row in graph["Wavefront"]:
            pair = steps[row[0]], steps[row[1]]
            nodes[row[-1]].append((row[:2], Node("Wavefront", pair, 2, row=row)))
        for kind in ("Point", "Box"):
            for row in graph[kind]:
                node = Node(kind, (), 0, bool(row[1]), kind == "Box" and bool(row[2]), row)
                nodes[row[-1]].append(((-1, *row[1:-1]), node))
        for row in graph["Scan"]:
            node = Node("Scan", reciprocals=bool(row[1]), row=row, along=row[2])
            nodes[row[-1]].append(((-1, *row[1:-1]), node))
        return {
            self._answers.parts[part]: [
                n for _, n in sorted(nodes[c], key=lambda p: (p[0], p[1].kind))
            ]
            for part, c in graph["Run"]
        }

    def _add_written(self, pieces: Pieces, depth: int, nodes: dict[Pieces, list[Node]]) -> None:
        """The input's own order, to price it.

        LLVM may vectorize an innermost loop, but not a sum in memory that its terms may overlap.
        """
        runs = [
            tuple(run)
            for _, run in groupby(pieces, lambda p: p.statement.place.loops[depth : depth + 1] or p)
        ]
        loops, dependences = pieces[0].statement.place.loops, self._answers.dependences
        if len(runs) > 1:
            nodes[pieces] = [Node("Sequence", (Step(pieces, tuple(runs)),))]
            for run in runs:
                self._add_written(run, depth, nodes)
        elif len(loops) == depth:
            nodes[pieces] = [Node("Point")]
        else:
            form = Form.atom(depth) * loops[depth].direction
            row = Row(tuple(dict.fromkeys((piece.statement, form) for piece in pieces)))
            is_parallel = RowFinder(pieces, dependences).is_parallel(row)
            step = self._answers.stepper.loop(pieces, row, is_parallel)
            nodes[pieces] = [Node("Loop", (step,))] if step else []
            is_plain = self._noalias or not any(map(boxes.summed_dims, pieces))
            if len(loops) == depth + 1 and is_plain and boxes.is_box(pieces, dependences):
                nodes[pieces].append(Node("Box"))
            for inner in step.parts if step else ():
                self._add_written(inner, depth + 1, nodes)

    def suspects(self, aliases: Aliases) -> list[tuple[SSAValue, SSAValue]]:
        """The pairs of memrefs that may overlap, where one of them is written."""
        written = {statement.write.array for statement in self.statements}
        return [
            (one, other)
            for at, one in enumerate(self.arrays)
            for other in self.arrays[:at]
            if written & {one, other} and aliases.may_alias(one, other)
        ]

    def obstacle(self) -> str | None:
        """The two accesses whose order keeps the busiest statement from being one kernel."""
        busiest = max(self.best.estimates, key=lambda each: each.iterations).piece
        dependences = self._answers.dependences
        (cycle,) = (g for g in self._answers.stepper.components(self._pieces) if busiest in g)
        others: Sequence[Piece] = sorted(cycle, key=lambda piece: piece is not busiest)
        for first, second in product(others, [busiest]):
            writer, reader = first.statement, second.statement
            for write, cell in (
                conflicts(writer, reader) if dependences.between(first, second) else ()
            ):
                is_own = writer is reader and cell == write
                is_read = write == writer.write and cell in reader.readers
                if is_read and not is_own and dependences.may_meet(first, write, second, cell):
                    return (
                        f"{named(reader.readers[cell])} needs what {named(writer.place.op)} stores"
                    )
        return None
