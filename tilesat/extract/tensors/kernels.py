"""From a selection to jobs, in an order that follows the data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from tilesat.egraph.tensors import scalars
from tilesat.egraph.tensors.access import Indices, axes, substituted
from tilesat.egraph.tensors.einsum import parse
from tilesat.egraph.tensors.sizes import Shape, Size
from tilesat.egraph.tensors.stages import is_shaped
from tilesat.egraph.tensors.terms import Step, Table
from tilesat.extract.tensors.classes import Classes, Node
from tilesat.extract.tensors.jobs import Buffer, Job, Use, replay
from tilesat.extract.tensors.roofline import loops_of
from tilesat.extract.tensors.selection import FOLDED, Selection


class JobWriter:
    """Each stored class gets a buffer of its own. `copies.py` then saves the copies that it can."""

    def __init__(self, classes: Classes, selection: Selection, sizes: Sequence[int]) -> None:
        self._classes, self._selection, self._sizes = classes, selection, sizes
        self._terms = classes.terms
        self.jobs: list[Job] = []
        self._stored: dict[int, Buffer] = {}
        self._arrays: dict[int, Buffer] = {}
        self._sources: dict[SSAValue, Buffer] = {}
        self._generics: dict[tuple[object, ...], list[Buffer]] = {}

    def store(self, root: int) -> Buffer:
        """Add the jobs that a stored class still needs. The largest of its operands comes last."""
        stack = [(root, False)]
        while stack:
            number, is_ready = stack.pop()
            if number in self._stored:
                continue
            if is_ready:
                self._stored[number] = self._compute(number, self._selection.nodes[number])
            else:
                needs = sorted(self._needs(number), key=lambda c: (-self._sizes[c], -c))
                stack += [(number, True), *((need, False) for need in needs)]
        return self._stored[root]

    def copy(self, number: int, use: Use) -> None:
        """Add a job that copies a stored class to `use`."""
        self._start(number, number, use)

    def array(self, number: int) -> Buffer:
        """The buffer of an input or a constant."""
        if number not in self._arrays:
            each, node = self._classes[number], self._selection.nodes[number]
            source = self._terms.sources[node.data[0]] if node.kind == "Input" else None
            made = Buffer(each.element, each.shape, number, source, source is None)
            self._arrays[number] = self._sources.setdefault(source, made) if source else made
        return self._arrays[number]

    def memref(self, source: SSAValue, shape: Shape, like: int) -> Buffer:
        """The buffer of a memref that the class `like` is written to."""
        return self._sources.setdefault(
            source, Buffer(self._classes[like].element, shape, like, source)
        )

    def _needs(self, number: int) -> set[int]:
        seen, pending = set[int](), list(self._selection.nodes[number].children)
        while pending:
            if (child := pending.pop()) not in seen:
                seen.add(child)
                if child not in self._selection.stored:
                    pending += self._selection.nodes[child].children
        return seen & self._selection.stored

    def _new(self, number: int, like: int) -> Use:
        each = self._classes[like]
        return Use(Buffer(each.element, each.shape, number), axes(each.shape))

    def _start(self, number: int, init: int, use: Use) -> None:
        """Write all of the class `init` to `use`."""
        if init in self._stored or self._selection.nodes[init].kind != "Empty":
            body = _Body(
                self, self._classes, self._selection, self._stored, self._classes[init].shape
            )
            self.jobs.append(body.job(number, [use], [body.value(init, axes(body.extents))], None))

    def _compute(self, number: int, node: Node) -> Buffer:
        if node.kind == "Generic":
            return self._generic(number, node)[node.data[1]]
        whole = self._new(number, number)
        if node.kind == "Insert":
            window = self._terms.accesses[node.data[0]]
            self._start(number, node.children[0], whole)
            self._start(number, node.children[1], Use(whole.buffer, window.indices))
            self.jobs[-1:] = [
                replace(job, node=node) if job.value == number else job for job in self.jobs[-1:]
            ]
        elif node.kind in ("Reduce", "Contract"):
            self._start(number, node.children[0], whole)
            self._reduction(number, node, whole.buffer)
        else:
            body = _Body(self, self._classes, self._selection, self._stored, whole.buffer.shape)
            self.jobs.append(body.job(number, [whole], [body.value(number, whole.indices)], node))
        return whole.buffer

    def _frame(self, number: int, node: Node) -> tuple["_Body", dict[int, Size]]:
        """An empty body in the loops of a reduction, and the position of each loop."""
        extents = dict(sorted(loops_of(self._classes, number, node).items()))
        body = _Body(self, self._classes, self._selection, self._stored, tuple(extents.values()))
        return body, dict(zip(extents, axes(body.extents), strict=True))

    def _reduction(self, number: int, node: Node, buffer: Buffer) -> None:
        (body, at), spec, element = self._frame(number, node), parse(node.data[-1]), buffer.element
        pairs = zip(node.children[1:], spec.operands, strict=True)
        term, *other = (body.value(child, tuple(at[n] for n in loops)) for child, loops in pairs)
        add, multiply = scalars.ring(element)
        if other:
            term = body.steps.number(Step(multiply, (term, *other), element))
        old = body.steps.number(Step("old", (), element, 0))
        total = body.steps.number(Step(add if other else node.data[0], (old, term), element))
        write = Use(buffer, tuple(at[loop] for loop in spec.output))
        self.jobs.append(body.job(number, [write], [total], node))

    def _generic(self, number: int, node: Node) -> list[Buffer]:
        """One job gives all the results, whichever is asked for first."""
        if (key := (node.data[0], *node.children)) not in self._generics:
            given = self._terms.bodies[node.data[0]]
            count = len(node.children) - len(given.yields)
            wholes = [self._new(number, init) for init in node.children[count:]]
            for init, whole in zip(node.children[count:], wholes, strict=True):
                self._start(number, init, whole)
            body, at = self._frame(number, node)
            places = [tuple(at[loop] for loop in loops) for loops in given.loops]

            def read(step: Step) -> int | None:
                return (
                    body.value(node.children[step.data], places[step.data])
                    if step.op == "read"
                    else None
                )

            numbers = replay(given.steps, body.steps, read)
            writes = [Use(w.buffer, place) for w, place in zip(wholes, places[count:], strict=True)]
            self.jobs.append(body.job(number, writes, [numbers[n] for n in given.yields], node))
            self._generics[key] = [whole.buffer for whole in wholes]
        return self._generics[key]


class _Body:
    """The steps of one job. A class that is not stored is worked out where it is read."""

    def __init__(
        self,
        writer: JobWriter,
        classes: Classes,
        selection: Selection,
        stored: Mapping[int, Buffer],
        extents: Shape,
    ) -> None:
        self._writer, self._classes, self._selection, self._stored = (
            writer,
            classes,
            selection,
            stored,
        )
        self.extents, self.steps = extents, Table[Step]()
        self._values: dict[tuple[int, Indices], int] = {}

    def job(self, number: int, writes: list[Use], yields: list[int], node: Node | None) -> Job:
        worked = (c for c, _ in self._values if c != number and c not in self._stored)
        steps = tuple(self.steps.items)
        return Job(
            number,
            self.extents,
            steps,
            tuple(writes),
            tuple(yields),
            node,
            tuple(dict.fromkeys(worked)),
        )

    def value(self, number: int, indices: Indices) -> int:
        if (number, indices) not in self._values:
            self._values[number, indices] = self._worked_out(number, indices)
        return self._values[number, indices]

    def _worked_out(self, number: int, indices: Indices) -> int:
        node, terms = self._selection.nodes[number], self._classes.terms
        element = self._classes[number].element
        if number in self._stored:
            step = Step("read", (), element, Use(self._stored[number], indices))
        elif node.kind == "View":
            access = terms.accesses[node.data[0]]
            return self.value(node.children[0], substituted(access.indices, indices, self.extents))
        elif node.kind in ("Number", "Empty"):
            step = Step(
                "number",
                (),
                element,
                node.data[0] if node.kind == "Number" else terms.zero(element),
            )
        elif node.kind == "Iota":
            step = Step("index", (), element, indices[0])
        elif node.kind == "Input" and not is_shaped(terms.sources[node.data[0]]):
            step = Step("scalar", (), element, terms.sources[node.data[0]])
        elif node.kind in ("Input", "Constant", FOLDED.kind):
            step = Step("read", (), element, Use(self._writer.array(number), indices))
        else:
            step = Step(node.data[0], tuple(self.value(c, indices) for c in node.children), element)
        return self.steps.number(step)
