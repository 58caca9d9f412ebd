"""Collectives and shifts, as asynchronous DSD operations on the fabric.

In each, a PE starts at most one operation and waits for it. All PEs run them in the same order, so
the words on a link arrive in the order that they are asked for.
"""

from collections.abc import Callable
from functools import partial
from itertools import cycle

from xdsl.dialects import csl
from xdsl.dialects.builtin import IntegerAttr, StringAttr, i16, i32
from xdsl.ir import SSAValue

from tilesat.csl.async_split.awaits import AwaitOp
from tilesat.csl.ops import ACTIVATES, arithmetic, dsd_operation
from tilesat.csl.wafer.pe import Case, Pe
from tilesat.egraph.stencils.ops import COPY, builtin_for
from tilesat.extract.wafer.steps import (
    FORWARD,
    MULTICAST,
    Broadcast,
    Buffer,
    Link,
    Reduce,
    Relay,
    Shift,
    Span,
    all_of,
)

TASK_IDS = range(9, 21)
"""Transfers take these in turn. The async split has 8, for loops."""
LINK = "link:"
"""Before a link's name, the module that has its `input` and `output` DSDs."""


class Transfers:
    def __init__(self, pe: Pe) -> None:
        self._pe, self._code = pe, pe.code
        self._tasks = cycle(TASK_IDS)
        self._task = 0

    def shift(self, step: Shift) -> None:
        """The receive runs on a microthread while the PE itself sends."""
        pe, link, last = self._pe, step.link, self._pe.grid[step.link.side] - 1
        start, end = (0, last) if link.kind == FORWARD else (last, 0)
        self._task = next(self._tasks)
        pe.cases(
            (self._is(link, "eq", start), self._idle), (None, self._receive(link, step.target))
        )
        with self._code.when([self._is(link, "ne", end)()]):
            builtin = builtin_for(COPY, step.source.buffer.array.element)
            dsd_operation(
                self._code, builtin, self._port(link, "output", step.source), pe.span(step.source)
            )
        self._code.add(AwaitOp(self._task))

    def broadcast(self, step: Broadcast) -> None:
        link, whole = step.link, all_of(step.buffer)
        send, receive = self._send(link, whole), self._receive(link, whole)
        if link.kind == MULTICAST:
            self._await(step, (self._is(link, "eq", 0), send), (None, receive))
            return
        last = self._pe.grid[link.side] - 1
        self._await(step, (self._is(link, "eq", 0), self._idle), (None, receive))
        self._await(step, (self._is(link, "eq", last), self._idle), (None, send))

    def reduce(self, step: Reduce) -> None:
        """Each PE combines its terms with the words that pass. min(a, b) is -max(-a, -b)."""
        pe, link, whole, pes = (
            self._pe,
            step.link,
            all_of(step.buffer),
            self._pe.grid[step.link.side],
        )
        is_minimum = step.op == "arith.minimumf"
        op = "arith.maximumf" if is_minimum else step.op

        def combine(is_last_stop: bool) -> None:
            own = pe.span(whole)
            to = own if is_last_stop else self._port(link, "output", whole)
            self._start(op, step.buffer, to, own, self._port(link, "input", whole))

        def remainder_is(divisor: int, predicate: str, number: int) -> SSAValue:
            rest = pe.coordinate(link.side)
            if divisor < pes:
                rest = arithmetic(self._code, "arith.remsi", i16, rest, pe.integer(divisor))
            return pe.compare(predicate, rest, number)

        last = (pes - 1) // link.spacing * link.spacing
        cases: list[Case] = []
        if link.spacing > 1:
            cases.append((partial(remainder_is, link.spacing, "ne", 0), self._idle))
        is_alone = last % step.group == 0
        cases.append(
            (self._is(link, "eq", last), self._idle if is_alone else self._send(link, whole))
        )
        if step.group < pes:
            ends_group = partial(remainder_is, step.group, "eq", step.group - 1)
            cases.append((ends_group, self._send(link, whole)))
        cases.append((partial(remainder_is, step.group, "eq", 0), partial(combine, True)))
        if is_minimum:
            self._negate(step.buffer)
        self._await(step, *cases, (None, partial(combine, False)))
        if is_minimum:
            self._negate(step.buffer)

    def relay(self, step: Relay, block: SSAValue) -> None:
        pe, code, link = self._pe, self._code, step.link
        source, target = all_of(step.source), all_of(step.target)
        turn = block
        if step.every > 1:
            turn = arithmetic(code, "arith.divsi", i32, turn, pe.integer(step.every, i32))
        elif any(cut and len(cut.sides) > 1 for cut in step.source.storage.cuts):
            turn = arithmetic(code, "arith.remsi", i32, turn, pe.integer(pe.grid[link.side], i32))

        def is_(predicate: str) -> SSAValue:
            return pe.compare(predicate, pe.coordinate(link.side, i32), turn)

        def keep() -> None:
            if source != target:
                self.move(step.source, step.target)
            self._idle()

        def forward() -> None:
            ports = self._port(link, "output", source), self._port(link, "input", source)
            self._start(COPY, step.source, *ports)

        self._await(
            None,
            (partial(is_, "sgt"), self._idle),
            (partial(pe.compare, "eq", turn, 0), keep),
            (partial(is_, "eq"), self._send(link, source)),
            (self._is(link, "eq", 0), self._receive(link, target)),
            (None, forward),
        )

    def move(self, source: Buffer, target: Buffer) -> None:
        dsds = (self._pe.span(all_of(buffer)) for buffer in (target, source))
        dsd_operation(self._code, builtin_for(COPY, source.array.element), *dsds)

    def _negate(self, buffer: Buffer) -> None:
        dsd = self._pe.span(all_of(buffer))
        dsd_operation(self._code, builtin_for("arith.negf", buffer.array.element), dsd, dsd)

    def _await(self, step: Broadcast | Reduce | None, *cases: Case) -> None:
        self._task = next(self._tasks)
        if step and step.is_first_only:
            across = step.link._replace(side=1 - step.link.side)
            cases = ((self._is(across, "ne", 0), self._idle), *cases)
        self._pe.cases(*cases)
        self._code.add(AwaitOp(self._task))

    def _is(self, link: Link, predicate: str, position: int) -> Callable[[], SSAValue]:
        return lambda: self._pe.compare(predicate, self._pe.coordinate(link.side), position)

    def _idle(self) -> None:
        self._code.add(csl.ActivateOp(self._task, csl.TaskKind.LOCAL))

    def _send(self, link: Link, span: Span) -> Callable[[], None]:
        return lambda: self._start(
            COPY, span.buffer, self._port(link, "output", span), self._pe.span(span)
        )

    def _receive(self, link: Link, span: Span) -> Callable[[], None]:
        return lambda: self._start(
            COPY, span.buffer, self._pe.span(span), self._port(link, "input", span)
        )

    def _start(self, op: str, buffer: Buffer, *dsds: SSAValue) -> None:
        started = dsd_operation(self._code, builtin_for(op, buffer.array.element), *dsds)
        started.attributes[ACTIVATES] = IntegerAttr(self._task, i16)

    def _port(self, link: Link, end: str, span: Span) -> SSAValue:
        kind = csl.DsdType(csl.DsdKind.fabin_dsd if end == "input" else csl.DsdKind.fabout_dsd)
        port = csl.MemberAccessOp.build(
            operands=[self._pe.top.imported(LINK + link.name)],
            result_types=[kind],
            properties={"field": StringAttr(end)},
        )
        length = self._pe.integer(span.length * span.runs)
        sized = csl.SetDsdLengthOp.build(
            operands=[self._code.add(port), length], result_types=[kind]
        )
        return self._code.add(sized).results[0]
