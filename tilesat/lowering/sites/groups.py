"""Rewriting sites as groups of structured ops on memrefs, each group alone or in one tile loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from xdsl.dialects import memref, scf
from xdsl.dialects.builtin import IndexType
from xdsl.ir import Block, Operation, SSAValue

from tilesat.analysis.effects import is_pure
from tilesat.egraph.sites.cuts import Cut
from tilesat.egraph.sites.inlining import Body
from tilesat.egraph.sites.linear import Linear
from tilesat.egraph.sites.stages import Stage, array_shape
from tilesat.egraph.sites.survey import Survey
from tilesat.ir.forall import ForallOp
from tilesat.lowering.sites.buffers import Buffers, Place, Slot
from tilesat.lowering.sites.generic import write_generic
from tilesat.lowering.sites.slices import Span, Tile
from tilesat.lowering.sites.writer import Writer

Finish = Callable[[Operation], None]
"""Replaces a structured op on memrefs by the loops of its schedule."""


@dataclass(frozen=True)
class Member:
    body: Body
    finish: Finish
    finish_leftover: Finish  # for a last, shorter tile


@dataclass(frozen=True)
class Group:
    stages: range
    members: tuple[Member, ...]
    cut: Cut | None = None
    is_parallel: bool = False


class Rewriter:
    """Writes groups, in program order, into a copy of the surveyed module."""

    def __init__(
        self, survey: Survey, ops: Mapping[Operation, Operation], copies: dict[SSAValue, SSAValue]
    ) -> None:
        self._survey, self._ops, self._copies = survey, ops, copies

    def rewrite(self, groups: Sequence[Group]) -> None:
        sites = [self._survey.site_of[stage].op for group in groups for stage in group.stages]
        buffers = Buffers(set(sites))
        pending: list[tuple[Finish, Operation]] = []
        for group in groups:
            writer = Writer(self._ops[self._survey.site_of[group.stages[-1]].op], self._copies)
            places = [buffers.assign(member.body.stage) for member in group.members]
            every = dict.fromkeys(place for each in places for place in each)
            small = self._tile_sized(group, places)
            values = buffers.values(writer, (place for place in every if place not in small))
            pending += _GroupWriter(group, places, values, small, buffers).write(writer)
            for slot in (place for place in every if isinstance(place, Slot)):
                slot.last_writer = writer
                if slot in small:
                    buffers.forget(slot)
                elif published := buffers.publish(writer, slot):
                    self._replace(*published)
        for old, new in buffers.release():
            self._replace(old, new)
        for op in reversed(dict.fromkeys(sites)):
            _erase(self._ops[op])
        for finish, op in pending:
            finish(op)

    def _replace(self, old: SSAValue, new: SSAValue) -> None:
        new.name_hint = old.name_hint
        self._copies[old].replace_all_uses_with(new)
        self._copies[old] = new

    def _tile_sized(
        self, group: Group, places: Sequence[Sequence[Place]]
    ) -> dict[Slot, list[Linear]]:
        """The shape of each buffer that needs to hold only one tile at a time."""
        if (cut := group.cut) is None:
            return {}
        axes: dict[Slot, int | None] = {}
        for member, each in zip(group.members, places, strict=True):
            dim = cut.dims[member.body.stages[-1]]
            for operand, place in zip(member.body.stage.operands, each, strict=True):
                if isinstance(place, Slot) and place.buffer is None and place.init is None:
                    axes.setdefault(place, operand.position(dim))
        shapes = {}
        for slot, axis in axes.items():
            if axis is not None and self._survey.is_private(slot.holds, group.stages):
                shapes[slot] = list(array_shape(slot.holds))
                shapes[slot][axis] = Linear(cut.size)
        return shapes


@dataclass
class _GroupWriter:
    group: Group
    places: Sequence[Sequence[Place]]
    values: dict[Place, SSAValue]
    small: Mapping[Slot, Sequence[Linear]]
    buffers: Buffers

    def write(self, writer: Writer) -> list[tuple[Finish, Operation]]:
        """Write the group, and return its structured ops with what finishes each."""
        members, cut = self.group.members, self.group.cut
        if cut is None:
            return self._members(writer, None, False)
        first = members[0].body
        extent = first.stage.extents[cut.dims[first.stages[-1]]]
        if cut.extent is not None:
            extent, over = Linear(cut.extent), Linear(cut.extent % cut.size)
        else:
            over = Linear.of(writer.emit("arith.remui", extent, cut.size))
        if self.group.is_parallel:
            written = self._in_parallel(writer, extent - over, cut.size)
        else:
            with self._temporaries(writer):
                loop, inner = writer.loop(extent - over, cut.size)
                span = Span(Linear.of(loop.body.block.args[0]), Linear(cut.size))
                written = self._members(inner, span, False)
        if over.static != 0:
            inner = writer if over.static else writer.when_below(0, over)
            with self._temporaries(inner):
                written += self._members(inner, Span(extent - over, over), True)
        return written

    def _in_parallel(
        self, writer: Writer, end: Linear, size: int
    ) -> list[tuple[Finish, Operation]]:
        loop = writer.add(ForallOp([0], [writer.mixed(end)], [size]))
        inner = writer.inside(*loop.body.block.ops)
        with self._temporaries(inner):
            span = Span(Linear.of(loop.induction_variables[0]), Linear(size))
            return self._members(inner, span, False)

    @contextmanager
    def _temporaries(self, writer: Writer) -> Iterator[None]:
        for slot, shape in self.small.items():
            self.values[slot] = self.buffers.allocate(writer, slot, shape)
        yield
        for slot in self.small:
            writer.add(memref.DeallocOp.get(self.values[slot]))

    def _members(
        self, writer: Writer, span: Span | None, is_leftover: bool
    ) -> list[tuple[Finish, Operation]]:
        cut, written = self.group.cut, []
        tile_sized = [self.values[slot] for slot in self.small]
        for member, places in zip(self.group.members, self.places, strict=True):
            tile = {cut.dims[member.body.stages[-1]]: span} if cut and span else {}
            operands = [self.values[place] for place in places]
            op = write_generic(writer, member.body.stage, operands, tile, tile_sized)
            written.append((member.finish_leftover if is_leftover else member.finish, op))
        return written


@contextmanager
def draft(stage: Stage, dim: int | None = None, size: int | None = None) -> Iterator[Operation]:
    """The op that a group would have for `stage`, to be priced. It is in no module.

    With `dim`, the op is on a tile of `size` along it, or of any size if that is None.
    """
    block = Block([anchor := scf.YieldOp()], arg_types=[IndexType(), IndexType()])
    start, any_size = map(Linear.of, block.args)
    tile: Tile = {} if dim is None else {dim: Span(start, Linear(size) if size else any_size)}
    writer, buffers = Writer(anchor, {}), Buffers(())
    places = buffers.assign(stage)
    values = buffers.values(writer, dict.fromkeys(places))
    try:
        yield write_generic(writer, stage, [values[place] for place in places], tile)
    finally:
        block.drop_all_references()


def _erase(site: Operation) -> None:
    """Erase a site, and the constants, `tensor.empty`s and the like that only it used."""
    dead = [site]
    while dead:
        op = dead.pop()
        sources = dict.fromkeys(value.owner for inner in op.walk() for value in inner.operands)
        outside = [s for s in sources if isinstance(s, Operation) and not op.is_ancestor(s)]
        op.detach()
        op.erase()
        for source in outside:
            is_unused = all(result.first_use is None for result in source.results)
            if is_unused and is_pure(source) and source.dialect_name() != "linalg":
                dead.append(source)
