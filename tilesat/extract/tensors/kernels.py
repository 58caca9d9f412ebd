"""From a selection to jobs, in an order that follows the data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest

from xdsl.ir import SSAValue

from tilesat.egraph.tensors import scalars
from tilesat.egraph.tensors.access import ZERO, Access, Indices, axes, offsets_of, substituted
from tilesat.egraph.tensors.einsum import parse
from tilesat.egraph.tensors.regions import FEWEST_POINTS
from tilesat.egraph.tensors.sizes import Shape, Size, volume
from tilesat.egraph.tensors.stages import is_shaped
from tilesat.egraph.tensors.terms import Step, Table
from tilesat.extract.tensors.classes import Classes, Node
from tilesat.extract.tensors.jobs import Buffer, Check, Job, Use, replay
from tilesat.extract.tensors.roofline import PRODUCTS, loops_of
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

    def _start(self, number: int, init: int, use: Use, part: Shape | None = None) -> None:
        """Write all of the class `init` to `use`; or if it is uniform, a `part` of any shape."""
        if init in self._stored or self._selection.nodes[init].kind != "Empty":
            shape = self._classes[init].shape
            body = self._body(part or shape)
            value = body.value(init, (ZERO,) * len(shape) if part else axes(shape))
            self.jobs.append(body.job(number, [use], [value], None))

    def _body(self, extents: Shape) -> "_Body":
        return _Body(self, self._classes, self._selection, self._stored, extents)

    def _is_uniform(self, number: int) -> bool:
        node = self._selection.nodes[number]
        is_view = node.kind == "View" and number not in self._selection.stored
        return is_view and not self._terms.accesses[node.data[0]].source

    def _words(self, number: int, node: Node, buffer: Buffer) -> None:
        """One job for the words that are full, and one for the last if it is not."""
        (count, along, _), (source,), shape = node.data, node.children, buffer.shape
        full, rest = divmod(self._classes[source].shape[along].constant, count)
        bits, is_float = 32 // count, scalars.is_float(self._classes[source].element)
        for first, length, parts in ((0, full, count), (full, 1, rest))[: 1 + bool(rest)]:
            body = self._body((*shape[:along], Size(length), *shape[along + 1 :]))
            at, word = list(axes(body.extents)), None
            at[along] += first

            def apply(op: str, value: int, by: int, body: _Body = body) -> int:
                constant = body.steps.number(Step("number", (), "i32", str(by)))
                return body.steps.number(Step(f"arith.{op}", (value, constant), "i32"))

            for n in range(parts):
                part = body.value(source, (*at[:along], at[along] * count + n, *at[along + 1 :]))
                if is_float:  # a widened bf16 has it in the upper half
                    part = apply(
                        "shrui", body.steps.number(Step("arith.bitcast i32", (part,), "i32")), bits
                    )
                part = apply("shli", apply("andi", part, 2**bits - 1), n * bits)
                word = (
                    part
                    if word is None
                    else body.steps.number(Step("arith.ori", (word, part), "i32"))
                )
            self.jobs.append(body.job(number, [Use(buffer, tuple(at))], [word or 0], node))

    def _compute(self, number: int, node: Node) -> Buffer:
        if node.kind == "Generic":
            return self._generic(number, node)[node.data[1]]
        whole = self._new(number, number)
        if node.kind == "Words":
            self._words(number, node, whole.buffer)
        elif node.kind == "Insert":
            self._insert(number, node, whole)
        elif node.kind in ("Reduce", *PRODUCTS):
            self._start(number, node.children[0], whole)
            self._reduction(number, node, whole.buffer)
        else:
            body = self._body(whole.buffer.shape)
            self.jobs.append(body.job(number, [whole], [body.value(number, whole.indices)], node))
        return whole.buffer

    def _insert(self, number: int, node: Node, whole: Use) -> None:
        """A pad's margins come last, so that they do not part the jobs that fill its middle."""
        window, (around, part) = self._terms.accesses[node.data[0]], node.children
        margins = _margins(window) if self._is_uniform(around) else []
        if not margins:
            self._start(number, around, whole)
        count = len(self.jobs)
        self._start(number, part, Use(whole.buffer, window.indices))
        self.jobs[count:] = [replace(job, node=node) for job in self.jobs[count:]]
        for margin in margins:
            self._start(number, around, Use(whole.buffer, margin.indices), margin.shape)

    def _frame(self, number: int, node: Node) -> tuple["_Body", dict[int, Size]]:
        """An empty body in the loops of a reduction, and the position of each loop."""
        extents = dict(sorted(loops_of(self._classes, number, node).items()))
        body = self._body(tuple(extents.values()))
        return body, dict(zip(extents, axes(body.extents), strict=True))

    def _reduction(self, number: int, node: Node, buffer: Buffer) -> None:
        (body, at), spec, element = self._frame(number, node), parse(node.data[-1]), buffer.element
        pairs = zip(node.children[1:], spec.operands, strict=True)
        term, *other = (body.value(child, tuple(at[n] for n in loops)) for child, loops in pairs)
        add, multiply = scalars.ring(element)
        if node.kind == "Contract":
            term = body.steps.number(Step(multiply, (term, *other), element))
        old = body.steps.number(Step("old", (), element, 0))
        arguments = (term, *other, old) if node.kind == "Dot" else (old, term)
        total = body.steps.number(
            Step(add if node.kind == "Contract" else node.data[0], arguments, element)
        )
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
            gate = body.value(node.children[count - 1], ()) if given.has_gate else None
            job = body.job(number, writes, [numbers[n] for n in given.yields], node)
            self.jobs.append(
                replace(job, gate=gate if gate is None or job.steps[gate].op == "read" else None)
            )
            self._generics[key] = [whole.buffer for whole in wholes]
        return self._generics[key]


def _margins(window: Access) -> list[Access]:
    """Views that cover what lies around a box, if that is little. Two equal sides are one view."""
    offsets, whole = offsets_of(window), window.source
    if offsets is None or any(size.terms for size in (*offsets, *whole, *window.shape)):
        return []
    if volume(window.shape, 1) < max(volume(whole, 1) / 2, FEWEST_POINTS * len(whole)):
        return []
    margins = []
    for number, (low, inner, size) in enumerate(zip(offsets, window.shape, whole, strict=True)):
        sides = [(ZERO, low), (low + inner, size - low - inner)]
        are_equal = sides[0][1] == sides[1][1]
        for start, width in (side for side in sides[: 2 - are_equal] if side[1] != ZERO):
            shape = (*window.shape[:number], width, *whole[number + 1 :], Size(1 + are_equal))
            *at, side = axes(shape)
            starts = [*offsets[:number], start + side * (low + inner).constant]
            indices = (a + b for a, b in zip_longest(at, starts, fillvalue=ZERO))
            margins.append(Access(whole, shape, tuple(indices)))
    return margins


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
        elif node.kind == "Stored":
            return self.value(node.children[0], indices)
        elif node.kind == "Gather":
            table, *places = node.children
            buffer = self._stored.get(table) or self._writer.array(table)
            arguments = tuple(self.value(place, indices) for place in places)
            step = Step("gather", arguments, element, Use(buffer, (ZERO,) * len(places)))
        elif node.kind == "Map2" and node.data[0].startswith("cf.assert"):
            check = terms.asserts[int(node.data[0].split()[1])]
            arguments = tuple(self.value(child, indices) for child in node.children)
            step = Step("cf.assert", arguments, element, Check(check.properties["msg"], check))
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
