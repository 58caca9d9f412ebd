"""Writing one nest: its guard, its temporaries, its loops, and the kernels and points in them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import cast

from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.ir import Operation, SSAValue

from tilesat.egraph.affine import boxes
from tilesat.egraph.affine.constraints import Bounds, Form, System, bounds, dims_of, eliminated
from tilesat.egraph.affine.pieces import end_of, start_of
from tilesat.egraph.affine.reading import LARGEST_PARAMETER, Cell
from tilesat.egraph.affine.steps import Step
from tilesat.egraph.tensors import scalars
from tilesat.egraph.tensors.sizes import Size
from tilesat.extract.affine.kernels import Extent, First
from tilesat.extract.affine.search import (
    AffinePick,
    AffineSearch,
    Program,
    size_of_axis,
    start_of_axis,
)
from tilesat.extract.affine.trees import Tree
from tilesat.extract.nests.search import Schedule
from tilesat.extract.tensors import steps
from tilesat.ir.builder import INDEX, Index
from tilesat.ir.storage import ALIGNMENT
from tilesat.lowering.affine.ranges import Ranges
from tilesat.lowering.nests.overlap import are_disjoint
from tilesat.lowering.tensors.indices import Indices

WriteKernels = Callable[[Sequence[steps.Step], Sequence[Schedule]], None]


def write_nest(
    pick: AffinePick, copy: Operation, indices: Indices, kernels: WriteKernels
) -> Sequence[SSAValue]:
    """The code for `copy`, and its results. It stays, for the calls that break our assumptions."""
    part, code, values = cast(AffineSearch, pick.search), indices.code, indices.values
    nest, conditions = part.nest, []
    for number, atom in enumerate(nest.reader.parameters.items):
        values[f"n{number}"] = value = indices.value(Size.atom(atom))
        shifted = code.index(Index(value, LARGEST_PARAMETER))
        conditions.append(code.compare("ule", shifted, code.number(2 * LARGEST_PARAMETER)))
    pairs = nest.suspects(part.context.survey.aliases)
    conditions += are_disjoint(code, [(values[one], values[other]) for one, other in pairs])
    writer = _Writer(pick, indices, kernels)
    return code.versioned(conditions, writer.whole, [copy], copy.results)


class _Writer:
    def __init__(self, pick: AffinePick, indices: Indices, kernels: WriteKernels) -> None:
        self._part, self._program = cast(AffineSearch, pick.search), cast(Program, pick.program)
        self._indices, self._code, self._values = indices, indices.code, indices.values
        self._solver, self._write_kernels = self._part.nest.solver, kernels
        self._ranges = Ranges(indices, self._solver)
        jobs = (id(kernel) for kernel in self._program.every_kernel)
        self._schedules: Mapping[int, Schedule] = dict(zip(jobs, pick.schedules, strict=True))

    def whole(self) -> list[SSAValue]:
        nest = self._part.nest
        with self._temporaries(None):
            self._tree(self._program.tree, ())
            return [self._load(nest.reader.loads[r][0], str(r.type)) for r in nest.root.results]

    @contextmanager
    def _temporaries(self, owner: Tree | None) -> Iterator[None]:
        code, made = self._code, []
        for storage in (each for each in self._program.storages if each.owner is owner):
            sizes = []
            for axis in storage.axes:
                start, size = start_of_axis(storage, axis), size_of_axis(storage, axis)
                if size.terms:
                    low, high = self._ranges.of(axis.limits, axis.dim)
                    sizes.append(
                        code.index(code.maximum(code.difference(high, low), Index(None, 1)))
                    )
                    self._values |= {
                        next(iter(start.terms)): code.index(low),
                        next(iter(size.terms)): sizes[-1],
                    }
            stand_in = cast(SSAValue, self._program.buffers[storage.temporary].source)
            aligned = IntegerAttr(ALIGNMENT, i64)
            made.append(code.value("memref.alloc", [sizes, []], stand_in.type, alignment=aligned))
            self._values[stand_in] = made[-1]
        yield
        for memref in made:
            code.effect("memref.dealloc", memref)

    def _tree(self, tree: Tree, known: System) -> None:
        """`known` is what holds here. What all the pieces need beyond that is tested first."""
        first, *others = ([f for f in p.constraints if not dims_of(f)] for p in tree.pieces)
        needs = [form for form in first if all(form in other for other in others)]
        if all(self._solver.is_empty([*piece.constraints, *known]) for piece in tree.pieces):
            return
        with self._code.when(self._ranges.tests(needs, known)):
            known = (*known, *needs)
            if tree.node.kind == "Point":
                self._point(tree)
            elif tree.node.is_kernel:
                self._box(tree, known)
            elif tree.node.kind == "Sequence":
                for child in tree.children:
                    self._tree(child, known)
            else:
                (self._wavefront if tree.node.kind == "Wavefront" else self._loop)(tree, known)

    def _range(self, step: Step, known: System) -> tuple[Index, Index, System]:
        systems = [eliminated(piece.constraints, piece.free) for piece in step.valued.values()]
        return self._ranges.covering(systems, step.name, known)

    def _enter(self, step: Step, size: int, at: Index, facts: System) -> System:
        """Give a loop's variables their values, and return what is known of them."""
        if not size:
            self._values[step.name] = self._code.index(at)
            return facts
        start, end = start_of(step.name), end_of(step.name)
        self._values |= {start: self._code.index(at), end: self._code.index(at.plus(size))}
        gap = Form.atom(end) - Form.atom(start) - size
        renamed = (f.substitute(lambda a: Form.atom(start if a == step.name else a)) for f in facts)
        return (*renamed, gap, -gap)

    def _loop(self, tree: Tree, known: System) -> None:
        code, (step,), (size,) = self._code, tree.node.steps, tree.sizes or (0,)
        low, high, facts = self._range(step, known)

        def run(first: Index, end: Index, stride: int) -> None:
            def body(at: Index, _: object) -> dict[object, SSAValue]:
                self._tree(tree.children[0], (*known, *self._enter(step, size, at, facts)))
                return {}

            code.loop("tile" if size else "row", (first, end, stride), {}, body)

        if tree.node.kind != "Forall":
            run(low, high, size or 1)
            return
        with code.forall(tree.threads) as thread, self._temporaries(tree):
            if size:  # in turns, which evens out a triangle
                run(code.sum([(low, 1), (thread, size)]), high, size * tree.threads)
                return
            length = code.maximum(code.difference(high, low), Index(None))
            share = code.ceil_div(length, tree.threads)
            skipped = code.value("arith.muli", [code.index(thread), code.index(share)], INDEX)
            first = code.sum([(low, 1), (Index(skipped), 1)])
            run(first, code.minimum(code.sum([(first, 1), (share, 1)]), high), 1)

    def _wavefront(self, tree: Tree, known: System) -> None:
        """Tile (a, b) runs on the diagonal a + b."""
        code, (outer, inner), sizes = self._code, tree.node.steps, tree.sizes
        lows, counts = [], []
        for step, size in zip((outer, cast(Step, inner.across)), sizes, strict=True):
            low, high, _ = self._range(step, known)
            lows.append(low)
            counts.append(code.ceil_div(code.difference(high, low), size))

        def diagonal(number: Index, _: object) -> dict[object, SSAValue]:
            def tile(a: Index, _: object) -> dict[object, SSAValue]:
                b = code.difference(number, a)
                facts = [
                    self._enter(step, size, code.sum([(low, 1), (at, size)]), ())
                    for step, size, low, at in zip((outer, inner), sizes, lows, (a, b), strict=True)
                ]
                self._tree(tree.children[0], (*known, *facts[0], *facts[1]))
                return {}

            first = code.maximum(code.difference(number, counts[1]).plus(1), Index(None))
            end = code.minimum(number.plus(1), counts[0])
            with code.forall(tree.threads) as thread, self._temporaries(tree):
                code.loop(
                    "tile", (code.sum([(first, 1), (thread, 1)]), end, tree.threads), {}, tile
                )
            return {}

        total = code.sum([(counts[0], 1), (counts[1], 1)], -1)
        code.loop("diagonal", (Index(None), total, 1), {}, diagonal)

    def _box(self, tree: Tree, known: System) -> None:
        code, piece, tests = self._code, tree.pieces[0], []
        for dim in piece.free:
            limits = bounds(piece.constraints, dim)
            own = [self._solver.needed(side, known) for side in limits]
            low, high = self._ranges.of(Bounds(*own), dim)
            extent = code.difference(high, low)
            self._values |= {First(dim): code.index(low), Extent(dim): code.index(extent)}
            if extent.base is not None or extent.offset <= 0:
                tests.append(code.compare("sgt", code.index(extent), code.number(0)))
        kernels = self._program.kernels[tree]
        with code.when(tests):
            schedules = [self._schedules[id(kernel)] for kernel in kernels]
            self._write_kernels([steps.Step((kernel,)) for kernel in kernels], schedules)

    def _place(self, cell: Cell) -> tuple[SSAValue, list[SSAValue]]:
        use = self._program.use(cell)
        return self._values[use.buffer.source], [self._indices.value(i) for i in use.indices]

    def _load(self, cell: Cell, element: str) -> SSAValue:
        return self._code.value("memref.load", self._place(cell), scalars.type_named(element))

    def _point(self, tree: Tree) -> None:
        code, made = self._code, list[SSAValue]()
        body, written = boxes.merged(tree.pieces, tree.node.reciprocals)
        for op, arguments, element, data in body:
            type_ = scalars.type_named(element)
            if op == "read":
                made.append(self._load(data, element))
            elif op == "number":
                made.append(code.constant(scalars.number_attribute(data, element), type_))
            elif op in ("scalar", "index"):
                made.append(self._values[data] if op == "scalar" else self._indices.value(data))
            else:
                operands = [made[number] for number in arguments]
                made.append(
                    code.value(scalars.op_name(op), operands, type_, **scalars.properties_of(op))
                )
        for cell, number in written.items():
            code.effect("memref.store", made[number], *self._place(cell))
