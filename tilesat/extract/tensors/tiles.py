"""Tile loops: consecutive jobs that take turns, each on one tile along an axis that they share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tilesat.egraph.tensors.access import ONE, ZERO, Axis, axes, axes_in
from tilesat.egraph.tensors.sizes import Size, estimated, volume
from tilesat.extract.tensors.jobs import Buffer, Job, Use
from tilesat.targets import CpuTarget

START, REST = "the start of the tile", "the size of the last tile"
"""Atoms for what only the running loop knows. `(START, n)` is the index of its nth outer loop."""

_LONGEST = 16  # jobs
_SHORTEST_ROW = 256  # bytes; the prefetchers get no grip on shorter pieces of a row
_REUSE_OF_A_CONTRACTION = 8  # points for each element of its largest operand
_CONTRACTION_ROWS = 32  # a contraction needs to use each weight about so often
_REGISTER_ROWS = 4  # enough for a register tile to share loads between rows

Cut = tuple[int, Size]
"""An axis of a buffer that follows the tiled loop, and its offset from that loop."""


@dataclass(frozen=True)
class TileLoop:
    jobs: tuple[Job, ...]
    dims: tuple[int, ...]  # the tiled loop of each job
    private: frozenset[Buffer]  # nothing else uses these, so they shrink to one tile
    size: int = 0
    outer: tuple[tuple[int, ...], ...] = ()  # as `dims`, for loops around it that go one by one

    @property
    def label(self) -> str:
        levels = [*(f"d{dims[-1]}:1" for dims in self.outer), f"d{self.dims[-1]}:{self.size}"]
        return f"{self.jobs[-1].name}@{','.join(levels)}"

    @property
    def extent(self) -> Size:
        return self.jobs[-1].extents[self.dims[-1]]

    @property
    def outer_extents(self) -> list[Size]:
        return [self.jobs[-1].extents[dims[-1]] for dims in self.outer]

    @property
    def is_parallel(self) -> bool:
        return all(
            _cuts(write, dim)
            for dims in (*self.outer, self.dims)
            for job, dim in zip(self.jobs, dims, strict=True)
            for write in job.writes
        )

    def _axes_along(self, dims: Sequence[int]) -> dict[Buffer, int | None]:
        found: dict[Buffer, set[Cut]] = {}
        for job, dim in zip(self.jobs, dims, strict=True):
            for use in job.uses:
                found[use.buffer] = found.get(use.buffer, _cuts(use, dim)) & _cuts(use, dim)
        return {buffer: min((at for at, _ in cuts), default=None) for buffer, cuts in found.items()}

    @cached_property
    def cut(self) -> dict[Buffer, int | None]:
        """For each buffer, the axis along which every job takes only its tile."""
        return self._axes_along(self.dims)

    @cached_property
    def _parts(self) -> dict[Buffer, dict[int, int]]:
        """For each buffer, the size of a tile along each axis that some loop cuts."""
        levels = [*((self._axes_along(dims), 1) for dims in self.outer), (self.cut, self.size)]
        return {b: {at: n for cut, n in levels if (at := cut[b]) is not None} for b in self.cut}

    def _tile_of(self, buffer: Buffer) -> Buffer:
        parts = self._parts[buffer]
        shape = (Size(parts[n]) if n in parts else size for n, size in enumerate(buffer.shape))
        return replace(buffer, shape=tuple(shape))

    @cached_property
    def tile_buffers(self) -> dict[Buffer, Buffer]:
        return {b: self._tile_of(b) for b in self.cut if b in self.private}

    @cached_property
    def whole_tiles(self) -> tuple[Job, ...]:
        return self._on_tile(Size(self.size))

    @cached_property
    def last_tile(self) -> tuple[Job, ...]:
        """The jobs for what is left over, if anything may be."""
        if self.extent.terms:
            return self._on_tile(Size.atom(REST)) if self.size > 1 else ()
        return self._on_tile(Size(rest)) if (rest := self.extent.constant % self.size) else ()

    def _on_tile(self, size: Size) -> tuple[Job, ...]:
        tiled = []
        for number, job in enumerate(self.jobs):
            levels: dict[int, tuple[Size, object]] = {self.dims[number]: (size, START)}
            levels |= {dims[number]: (ONE, (START, n)) for n, dims in enumerate(self.outer)}
            extents = tuple(levels.get(n, (extent,))[0] for n, extent in enumerate(job.extents))
            positions = list(axes(extents))
            for dim, (_, start) in levels.items():
                positions[dim] += Size.atom(start)
            tiled.append(job.over(extents, positions).with_uses(self._shrunk))
        return tuple(tiled)

    def _shrunk(self, use: Use) -> Use:
        if use.buffer not in self.tile_buffers:
            return use
        indices = list(use.indices)
        for at in self._parts[use.buffer]:
            indices[at] = Size(
                0, {a: c for a, c in indices[at].terms.items() if isinstance(a, Axis)}
            )
        return Use(self.tile_buffers[use.buffer], tuple(indices))

    def trips(self, target: CpuTarget) -> float:
        """Of the innermost loop, each time that it runs."""
        return estimated(self.extent, target.costs.unknown_extent) / self.size

    def rounds(self, target: CpuTarget) -> int:
        """How often the innermost loop runs."""
        return volume(self.outer_extents, target.costs.unknown_extent)

    def _rates(self, target: CpuTarget) -> tuple[dict[Buffer, int], float, float]:
        """Each buffer's bytes, and the bandwidth for what is not private, and for one tile.

        Private buffers that are not live at once share their memory, so only two of them count.
        """
        unknown = target.costs.unknown_extent
        sizes = {buffer: buffer.bytes(unknown) for buffer in self.cut}
        tile = sum(
            self._tile_of(b).bytes(unknown) * (1 if self._parts[b] else target.costs.shared_weights)
            for b in sizes
            if b not in self.private
        )
        tile += sum(sorted(b.bytes(unknown) for b in self.tile_buffers.values())[-2:])
        whole = sum(size for buffer, size in sizes.items() if buffer not in self.private)
        return sizes, target.bandwidth(whole), target.bandwidth(tile)

    def _starts(self, target: CpuTarget) -> float:
        return self.rounds(target) * self.trips(target) * len(self.jobs) * target.costs.kernel_start

    def overhead(self, target: CpuTarget) -> float:
        """Cycles beyond the jobs' schedules, which are priced with their tiles in a near cache."""
        sizes, far, near = self._rates(target)
        streamed = sum(n for b, n in sizes.items() if self._parts[b] and b not in self.private)
        return streamed * max(0.0, 1 / far - 1 / near) + self._starts(target)

    def spared(self, target: CpuTarget) -> float:
        """The cycles that the system would take to clear fresh pages for the whole buffers."""
        sizes = (buffer.bytes(target.costs.unknown_extent) for buffer in self.private)
        return sum(size / target.bandwidth(size) for size in sizes if size > target.caches[-1].size)

    def promise(self, target: CpuTarget) -> float:
        """About the cycles that the loop saves, to tell which loops are worth a search."""
        (sizes, _, near), costs = self._rates(target), target.costs
        visits = Counter(buffer for job in self.jobs for buffer in {use.buffer for use in job.uses})
        apart = target.bandwidth(2 * max(n for b, n in sizes.items() if self._parts[b]))
        gain = -self._starts(target)
        for buffer, size in sizes.items():
            tile = self._tile_of(buffer).bytes(costs.unknown_extent)
            if self._parts[buffer]:
                gain += (
                    size * (visits[buffer] - (buffer not in self.private)) * (1 / apart - 1 / near)
                )
            if (
                self.cut[buffer] is None and tile > target.caches[0].size
            ):  # each tile reads it again
                gain -= size * (self.trips(target) - 1) / target.bandwidth(tile) * costs.exposed_far
        return gain

    def sized(self, target: CpuTarget) -> TileLoop | None:
        """With tiles of the largest buffer that fit a near cache, and leave room to spare."""
        unknown, near = target.costs.unknown_extent, target.near_cache.size
        extent, slices = estimated(self.extent, unknown), replace(self, size=1)
        cut = {buffer: at for buffer, at in self.cut.items() if at is not None}
        if not cut:
            return None
        step = max(slices._tile_of(buffer).bytes(unknown) for buffer in cut)
        pairs = zip(self.jobs, self.dims, strict=True)
        if products := [(job, dim) for job, dim in pairs if _is_contraction(job, unknown)]:
            fewest = max(_CONTRACTION_ROWS / _rows_in_a_step(*pair, unknown) for pair in products)
            wanted = max(near / 4 / step, min(fewest, extent // 4))
        else:
            wanted = max(target.caches[0].size / 4 / step, min(_REGISTER_ROWS, near / 4 / step))
        rows = [
            b.bytes(unknown) / volume(b.shape[: at + 1], unknown)
            for b, at in cut.items()
            if volume(b.shape[:at], unknown) > 1
        ]
        size = _rounded(
            max(wanted, _SHORTEST_ROW / min(rows, default=_SHORTEST_ROW), 1), self.extent.static
        )
        return replace(self, size=size) if 2 * size <= extent else None

    def taller(self) -> list[TileLoop]:
        """If rows are so long that few fit, a register tile's worth may still be better."""
        is_worth = self.size < _REGISTER_ROWS < (self.extent.static or 0) // 2
        return [replace(self, size=_REGISTER_ROWS)] if is_worth else []

    def overflows(self, target: CpuTarget) -> bool:
        """Whether even tiles of one step are too large, so that a loop inside this one may pay."""
        _, _, near = replace(self, size=1)._rates(target)
        return near < target.near_cache.bandwidth

    def around(self, inner: TileLoop) -> TileLoop | None:
        """Another loop of the same jobs, inside this one."""
        pairs = [
            pair
            for dims in (*self.outer, self.dims)
            for pair in zip(dims, inner.dims, strict=False)
        ]
        if len(inner.jobs) != len(self.jobs) or any(mine == theirs for mine, theirs in pairs):
            return None
        nested = replace(
            inner, private=self.private & inner.private, outer=(*self.outer, self.dims)
        )
        return nested if nested.is_parallel else None


def loops_ending(
    jobs: Sequence[Job], end: int, dim: int, users: Mapping[Buffer, Sequence[int]]
) -> Iterator[TileLoop]:
    """Ever longer loops whose last job is `jobs[end]`, tiled along its loop `dim`.

    `users` has the positions of the jobs that use each buffer.
    """
    extent, dims = jobs[end].extents[dim], list[int]()
    cuts: dict[Buffer, set[Cut]] = {}
    written: set[Buffer] = set()
    for start in range(end, max(-1, end - _LONGEST), -1):
        job = jobs[start]
        own = [n for n, size in enumerate(job.extents) if size == extent] if dims else [dim]
        found = next((n for n in own if _fits(job, n, cuts, written)), None)
        if found is None:
            return
        dims.insert(0, found)
        written.update(write.buffer for write in job.writes)
        for use in job.uses:
            cuts[use.buffer] = cuts.get(use.buffer, _cuts(use, found)) & _cuts(use, found)
        private = (
            b
            for b in written
            if b.is_temporary and cuts[b] and start <= users[b][0] and users[b][-1] <= end
        )
        yield TileLoop(tuple(jobs[start : end + 1]), tuple(dims), frozenset(private))


def _cuts(use: Use, dim: int) -> set[Cut]:
    return use.offsets_from.get(dim, set())


def _fits(job: Job, dim: int, cuts: Mapping[Buffer, set[Cut]], written: set[Buffer]) -> bool:
    """Whether each tile of `job` meets only the same tile of later jobs, where either writes."""
    if axes(job.extents)[dim] == ZERO or any(dim in job.reduced(w)[1:] for w in job.writes):
        return False  # a later reduction loop, taken outside, would change the order of a sum
    if job.gate is not None or (job.ends and dim in job.reduced(job.writes[0])):
        return False
    is_linked = not cuts
    for use in job.uses:
        moving = axes_in(use.indices) if use.buffer.is_constant and not job.is_parallel else []
        if dim in moving and {*moving} & {*job.reduced(job.writes[0])}:
            return False  # it could no longer be packed as a whole
        if use.buffer in cuts:
            agrees = bool(cuts[use.buffer] & _cuts(use, dim))
            if not agrees and (use in job.writes or use.buffer in written):
                return False
            is_linked |= agrees
    return is_linked


def _rows_in_a_step(job: Job, dim: int, unknown: int) -> int:
    """How many times a contraction uses each weight within one step of its loop `dim`."""
    whole = [use for use in job.reads if dim not in axes_in(use.indices)]
    if not whole:  # a batch: each step has operands of its own
        return _CONTRACTION_ROWS
    weights = max(whole, key=lambda use: use.buffer.bytes(unknown))
    others = (n for n in job.loops if n != dim and n not in axes_in(weights.indices))
    return volume((job.extents[n] for n in others), unknown)


def _is_contraction(job: Job, unknown: int) -> bool:
    largest = max(
        volume((job.extents[n] for n in axes_in(use.indices)), unknown) for use in job.uses
    )
    return volume(job.extents, unknown) >= _REUSE_OF_A_CONTRACTION * largest or (
        job.node is not None
        and job.node.kind == "Contract"
        and len(job.reduced(job.writes[-1])) > 1
    )


def _rounded(size: float, extent: int | None) -> int:
    """A power of two not above `size`, or a divisor of `extent` near it if there is one."""
    power = 1 << (int(size).bit_length() - 1)
    if extent is None or extent % power == 0:
        return power
    return next((n for n in range(int(size), power // 2, -1) if extent % n == 0), power)
