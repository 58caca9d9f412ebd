"""Spelling out a kernel as steps: fetch its operands, compute, and bring the result home."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from math import prod
from typing import cast

from xdsl.dialects.builtin import AnyFloat
from xdsl.ir import Attribute

from tilesat.egraph.stencils.ops import ARITHMETIC, key_of
from tilesat.egraph.wafer.bodies import body_of
from tilesat.egraph.wafer.facts import block_loops
from tilesat.egraph.wafer.kernels import NEUTRAL, Access, Array, Kernel, Program, identity
from tilesat.egraph.wafer.vectors import Vectorized, vectorize
from tilesat.extract.wafer.conversions import Conversions, broadcast_link
from tilesat.extract.wafer.graph import (
    BLOCK,
    BROADCAST,
    COPY,
    REDUCE,
    REGISTERS,
    Change,
    Collective,
    Nest,
    Tile,
)
from tilesat.extract.wafer.layouts import (
    EVERY,
    FIRST,
    PARTIAL,
    Cut,
    Grid,
    Layout,
    Share,
    cut_of,
    flat,
    storage_of,
)
from tilesat.extract.wafer.needs import Need, minor_for, need_of, reads_output
from tilesat.extract.wafer.steps import (
    BACKWARD,
    FORWARD,
    Broadcast,
    Buffer,
    Compute,
    Feed,
    Fill,
    Link,
    Load,
    Loop,
    Move,
    Operand,
    Reduce,
    Relay,
    Shift,
    Span,
    Step,
    Stream,
    all_of,
    reductions,
)

_SUM = "arith.addf"


class Bodies:
    """What does not depend on any choice, worked out once."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.vectorized = cache(self._vectorized)
        self.copier = cache(self._copier)
        self.like = cache(self._like)
        self.may_pad = cache(_may_pad)

    def _vectorized(self, kernel: Kernel, loops: tuple[int, ...]) -> Vectorized | None:
        return vectorize(self._program, kernel, loops) if loops else None

    def _copier(self, array: Array) -> Kernel:
        """A kernel that copies the array."""
        whole = Access(array, array.roots[0], identity(len(array.shape)))
        body = body_of([array.element] * 2, lambda block, value, old: value)
        function, loops = self._program.function, tuple(map(range, array.shape))
        return Kernel("copy", function, function, loops, (whole,), whole, body)

    def _like(self, element: Attribute) -> Array:
        return Array("temporary", (), cast(AnyFloat, element))


def _may_pad(kernel: Kernel, loop: int) -> bool:
    """Whether the loop is over a whole axis of the output, and may run on into the padding."""
    axis = kernel.aligned[-1].get(loop)
    is_whole = axis is not None and kernel.loops[loop] == range(
        kernel.accesses[-1].array.shape[axis]
    )
    stays_in_block = all(
        aligned.get(loop) == axis
        for access, aligned in zip(kernel.accesses, kernel.aligned, strict=True)
        for axis, form in enumerate(access.position)
        if loop in form.terms
    )
    traps = any((known := ARITHMETIC.get(key_of(op))) and known.traps for op in kernel.body.ops)
    return is_whole and stays_in_block and not traps


class Planner:
    """Plans one kernel. `steps` and `scratch` grow with each call."""

    def __init__(
        self,
        kernel: Kernel,
        grid: Grid,
        methods: Mapping[Collective, str],
        bodies: Bodies,
        conversions: Callable[[Array], Conversions],
    ) -> None:
        self.steps: list[Step] = []
        self.scratch: list[Buffer] = []
        self._kernel, self._grid, self._methods = kernel, grid, methods
        self._bodies, self._conversions = bodies, conversions

    def plan(self, nest: Nest, tile: Tile, homes: Mapping[Array, Layout]) -> None:
        kernel = self._kernel
        fetched: dict[object, Buffer] = {}
        layouts = []
        for number, access in enumerate(kernel.inputs):
            home = homes[access.array]
            layouts.append(layout := self._layout(nest, tile, number, home))
            if (access.buffer, layout) not in fetched:
                path = self._path(access.array, home, layout)
                fetched[access.buffer, layout] = self.follow(self.home(access, home), path)
        inputs = [
            fetched[a.buffer, layout] for a, layout in zip(kernel.inputs, layouts, strict=True)
        ]
        if kernel.output is None:
            self.steps.append(Load(kernel, inputs[0]))
            return
        home = homes[kernel.output.array]
        made = self._layout(nest, tile, len(inputs), home)
        target = self.home(kernel.output, home)
        back = self._path(target.array, made, home)
        output = self._output(target, home, made, back)
        self.run(nest, tile, [*inputs, output])
        op = kernel.combiner[0].name if kernel.combiner else _SUM
        if (result := self.follow(output, back, target, op)) != target:
            self.steps.append(Move(result, target))

    def run(self, nest: Nest, tile: Tile, buffers: Sequence[Buffer]) -> None:
        """The kernel itself, on operands that are in the layouts it needs."""
        kernel = self._kernel
        self._exchange_halos(buffers)
        feeds: dict[tuple[Buffer, Need], tuple[Feed, Buffer]] = {}
        operands = []
        for number, buffer in enumerate(buffers):
            need = need_of(kernel, nest, number)
            if nest.streamed is not None and any(self._grid[side] > 1 for side in need.streamed):
                if (buffer, need) not in feeds:
                    axis = kernel.aligned[number][nest.streamed]
                    feeds[buffer, need] = self._feed(buffer, axis, kernel.loops[nest.streamed])
                buffer = feeds[buffer, need][1]
            operands.append(Operand(buffer, kernel.accesses[number].position))
        loops = [self._loop(nest, number) for number in range(len(kernel.loops))]
        if nest.streamed is not None:
            cuts = tuple(dict.fromkeys(feed.cut for feed, _ in feeds.values()))
            loops[nest.streamed] = Loop(kernel.loops[nest.streamed], cuts)
        firsts = tuple(s for s in (0, 1) if nest.shares[s] == FIRST and self._grid[s] > 1)
        compute = replace(self._compute(kernel, loops, operands, tile), firsts=firsts)
        if nest.streamed is not None and feeds:
            self.steps.append(Stream(nest.streamed, tuple(f for f, _ in feeds.values()), compute))
        else:
            self.steps.append(compute)

    def home(self, access: Access, layout: Layout) -> Buffer:
        return Buffer(access.buffer, access.array, storage_of(access.array, layout, self._grid))

    def follow(
        self, buffer: Buffer, path: Sequence[Change], home: Buffer | None = None, op: str = _SUM
    ) -> Buffer:
        """Take the changes, and give the buffer that has the result. The last copy is to `home`."""
        copies = [change for change in path if change.kind == COPY]
        for change in path:
            side, pes = change.side, self._grid[change.side]
            is_first_only = change.source.shares[1 - side] == FIRST and self._grid[1 - side] > 1
            if change.kind == COPY:
                is_last = home is not None and change is copies[-1]
                target = home if home and is_last else self._new(buffer.array, change.target)
                self._copy(buffer, target, change)
                buffer, op = target, _SUM
            elif change.kind == BROADCAST and pes > 1:
                self.steps.append(Broadcast(self._broadcast_link(side), buffer, is_first_only))
            elif change.kind == REDUCE and pes > 1:
                for link, group in reductions(side, pes, self._methods[Collective(side, "reduce")]):
                    self.steps.append(Reduce(link, buffer, op, group, is_first_only))
        return buffer

    def _path(self, array: Array, source: Layout, target: Layout) -> list[Change]:
        return [] if source == target else self._conversions(array).path(source, target)

    def _broadcast_link(self, side: int) -> Link:
        return broadcast_link(side, self._methods[Collective(side, "broadcast")])

    def _layout(self, nest: Nest, tile: Tile, operand: int, home: Layout) -> Layout:
        minor = minor_for(self._kernel, tile, operand)
        shares = need_of(self._kernel, nest, operand).shares
        return Layout(shares, home.minor if minor is None else minor)

    def _new(self, array: Array, layout: Layout) -> Buffer:
        return self._scratch(Buffer(None, array, storage_of(array, layout, self._grid)))

    def _scratch(self, like: Buffer) -> Buffer:
        self.scratch.append(like._replace(key=(self._kernel, len(self.scratch))))
        return self.scratch[-1]

    def _output(self, target: Buffer, home: Layout, made: Layout, back: Sequence[Change]) -> Buffer:
        """The buffer to compute in, with what the kernel has to find there."""
        kernel, array = self._kernel, target.array
        if reads_output(kernel):
            path = self._path(array, home, made.replaced(PARTIAL, FIRST))
            output = self.follow(target, path)
        elif any(change.kind == COPY for change in back):
            output = self._new(array, made)
        else:
            output = target
        self.start(output, made.shares)
        return output

    def start(self, output: Buffer, shares: tuple[Share, Share]) -> None:
        """Where a reduction is split, only the first PE starts from the output's value."""
        kernel = self._kernel
        sides = tuple(s for s in (0, 1) if shares[s] == PARTIAL and self._grid[s] > 1)
        if sides or kernel.start is not None:
            neutral = NEUTRAL[kernel.combiner[0].name] if sides and kernel.combiner else 0.0
            self.steps.append(Fill(output, sides, kernel.start, neutral))

    def spread(self, buffer: Buffer, home: Layout) -> None:
        """Bring what the first PEs have to all that hold it too."""
        sides = [side for side in (0, 1) if home.shares[side] == EVERY and self._grid[side] > 1]
        for side in sides:
            is_first_only = side != sides[-1] or home.shares[1 - side] == FIRST
            self.steps.append(Broadcast(self._broadcast_link(side), buffer, is_first_only))

    def _copy(self, source: Buffer, target: Buffer, change: Change) -> None:
        array = source.array
        if PARTIAL in change.target.shares:
            self.steps.append(Fill(target, (), NEUTRAL[_SUM]))
        kernel, whole = self._bodies.copier(array), identity(len(array.shape))
        loops = [
            Loop(points, tuple(dict.fromkeys(filter(None, cuts))))
            for points, *cuts in zip(
                kernel.loops, target.storage.cuts, source.storage.cuts, strict=True
            )
        ]
        operands = [Operand(source, whole), Operand(target, whole)]
        self.steps.append(
            self._compute(kernel, loops, operands, Tile(BLOCK, (change.target.minor,)))
        )

    def _loop(self, nest: Nest, number: int) -> Loop:
        kernel = self._kernel
        points, cut = (
            kernel.loops[number],
            cut_of(nest.shares, number, kernel.frames[number], self._grid),
        )
        if cut is None:
            return Loop(points)
        is_padded = self._bodies.may_pad(kernel, number)
        return Loop(range(cut.block * cut.parts) if is_padded else points, (cut,))

    def _compute(
        self, kernel: Kernel, loops: Sequence[Loop], operands: Sequence[Operand], tile: Tile
    ) -> Compute:
        covers = block_loops(kernel, tile.loops[0]) if tile.kind == BLOCK else tile.loops
        body = self._bodies.vectorized(kernel, covers if tile.kind == BLOCK else covers[-1:])
        is_product = tile.kind == REGISTERS
        covers = tuple(n for n in covers if is_product or loops[n].longest > 1)
        step = Compute(kernel, tuple(loops), tuple(operands), covers, is_product, tile.strip, body)
        if body is None or not body.temporaries:
            return step
        storage = flat(prod(map(step.length, step.inner)))
        likes = [Buffer(None, self._bodies.like(type_), storage) for type_ in body.temporaries]
        return replace(step, temporaries=tuple(map(self._scratch, likes)))

    def _exchange_halos(self, buffers: Sequence[Buffer]) -> None:
        """Along x and then along y, so that corners arrive too. The host fills those it can."""
        kernel = self._kernel
        widths: dict[tuple[int, Buffer, int], tuple[int, int]] = {}
        for number, buffer in enumerate(buffers[: len(kernel.inputs)]):
            for loop, axis in kernel.aligned[number].items():
                cut, (low, high) = buffer.storage.cuts[axis], kernel.halo(number, loop)
                if cut and (buffer.array.is_written or not buffer.is_home):
                    known = widths.get(key := (cut.sides[0], buffer, axis), (0, 0))
                    widths[key] = max(low, known[0]), max(high, known[1])
        for side, buffer, axis in sorted(widths, key=lambda key: key[0]):
            self.steps += _halo(buffer, axis, *widths[side, buffer, axis])

    def _feed(self, source: Buffer, axis: int, points: range) -> tuple[Feed, Buffer]:
        """The feed, and the buffer in which every PE gets each block."""
        storage = source.storage
        held = cast(Cut, storage.cuts[axis])
        cut = Cut(held.block, -(-points.stop // held.block), ())
        cuts = tuple(cut if n == axis else each for n, each in enumerate(storage.cuts))
        block = self._scratch(source._replace(storage=storage._replace(cuts=cuts)))
        side, *others = held.sides
        link, spread = Link(side, BACKWARD), Broadcast(self._broadcast_link(side), block)
        if not others and self._methods[Collective(side, "stream")] == "shift":
            moving = self._scratch(source)
            self.steps += [Move(source, moving), Move(source, block)]
            shift = Shift(link, all_of(moving), all_of(block)), Move(block, moving)
            return Feed(cut, (spread,), shift), block
        steps: list[Step] = [Relay(link, source, block), spread]
        for other in others:  # each row now has a block, and the row whose turn it is sends it on
            steps.append(Relay(Link(other, BACKWARD), block, block, self._grid[side]))
            steps.append(Broadcast(self._broadcast_link(other), block))
        return Feed(cut, tuple(steps)), block


def _halo(buffer: Buffer, axis: int, below: int, above: int) -> list[Shift]:
    """A halo that is wider than a block is passed on from PE to PE."""
    storage = buffer.storage
    cut, low, stride = cast(Cut, storage.cuts[axis]), storage.lows[axis], storage.strides[axis]
    step = storage.extents[axis] * stride

    def shift(kind: str, source: int, target: int, width: int) -> Shift:
        spans = (
            Span(buffer, at * stride, width * stride, storage.size // step, step)
            for at in (source, target)
        )
        return Shift(Link(cut.sides[0], kind), *spans)

    shifts = []
    for done in range(0, below, cut.block):
        width = min(cut.block, below - done)
        shifts.append(shift(FORWARD, low - done - width + cut.block, low - done - width, width))
    for done in range(0, above, cut.block):
        shifts.append(
            shift(BACKWARD, low + done, low + done + cut.block, min(cut.block, above - done))
        )
    return shifts
