"""The search of one affine nest: its knobs, and under any pins its tree and its kernels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType
from xdsl.ir import Block, SSAValue

from tilesat.egraph.affine.constraints import Form, interval
from tilesat.egraph.affine.reading import Array, Cell, Temporary
from tilesat.egraph.tensors.scalars import type_named
from tilesat.egraph.tensors.sizes import Size
from tilesat.extract.affine.kernels import boxes_of, jobs_of, longest
from tilesat.extract.affine.nest import AffineNest
from tilesat.extract.affine.temporaries import Axis, Storage, storages
from tilesat.extract.affine.trees import Tree, sizes_of
from tilesat.extract.estimate import terms
from tilesat.extract.tensors.forms import call_of
from tilesat.extract.tensors.jobs import Buffer, Use
from tilesat.extract.tensors.ranking import cheapest_combinations
from tilesat.extract.tensors.regions import Context, Part, Pick, Pins, prefixed
from tilesat.extract.tensors.steps import Kernel
from tilesat.ir import shapes
from tilesat.options import Choice

REORDER, TILE = "reorder", "tile"
# Of the price as written. A smaller gain is within the model's error, which is larger where all of
# the inner loops are left to LLVM.
_WORTHWHILE, _WORTHWHILE_IF_SCALAR = 0.9, 0.6
_SMALLEST_GUESS = 8


@dataclass(frozen=True)
class Program:
    """A tree, with its temporaries and the kernels of each box."""

    tree: Tree
    storages: tuple[Storage, ...]
    buffers: Mapping[Array, Buffer]
    kernels: Mapping[Tree, tuple[Kernel, ...]] = field(default_factory=dict)

    @property
    def every_kernel(self) -> list[Kernel]:
        return [kernel for each in self.kernels.values() for kernel in each]

    def use(self, cell: Cell) -> Use:
        if not isinstance(cell.array, Temporary):
            return Use(self.buffers[cell.array], cell.indices)
        (storage,) = (each for each in self.storages if each.temporary is cell.array)
        indices = (cell.indices[axis.dim] - start_of_axis(storage, axis) for axis in storage.axes)
        return Use(self.buffers[cell.array], tuple(indices))


@dataclass(frozen=True)
class AffinePick(Pick):
    program: Program | None = None  # None leaves the nest as it is written


def _static_range(axis: Axis) -> tuple[int, int] | None:
    if any(len(form.terms) > 1 for side in axis.limits for form in side):
        return None
    first, last = interval(axis.limits, axis.dim, {})
    return math.ceil(first), max(1, math.floor(last) - math.ceil(first) + 1)


def start_of_axis(storage: Storage, axis: Axis) -> Form:
    known = _static_range(axis)
    return axis.start or (Size(known[0]) if known else Size.atom(("start", storage, axis.dim)))


def size_of_axis(storage: Storage, axis: Axis) -> Size:
    known = (0, axis.size) if axis.size else _static_range(axis)
    return Size(known[1]) if known else Size.atom(("size", storage, axis.dim))


class AffineSearch(Part):
    def __init__(
        self,
        nest: AffineNest,
        name: str,
        inner: Callable[[], list[Part]],
        inner_names: Sequence[str],
        context: Context,
    ) -> None:
        """`inner` gives the searches of the regions within, which count if the nest stays."""
        super().__init__([nest.root], context)
        self.nest, self.name, self._find_inner, self.graph = nest, name, inner, nest.graph
        self._inner_names, self.names = set(inner_names), [name, *inner_names]
        self._program = lru_cache(maxsize=64)(self._with_sizes)
        best, written = nest.best, nest.written
        is_scalar = not any(each.node.is_kernel for each in best.walk()) and best.threads == 1
        share = _WORTHWHILE_IF_SCALAR if is_scalar else _WORTHWHILE
        self.is_better = self._fits(best) and (not written or best.cost < share * written.cost)
        self._tiles = {
            f"{TILE}{n + 1}": place
            for n, place in enumerate(
                (s, at) for s, own in sizes_of(best).items() for at in range(len(own))
            )
        }
        self.knobs = {f"{name}.{REORDER}": (self.is_better, not self.is_better)}
        if not self.is_better:
            self.knobs |= {k: v for part in self._inner for k, v in part.knobs.items()}
            return
        for knob, size in self._sizes(best).items():
            ladder = (size * 2**power // 4 for power in range(5))
            self.knobs[f"{name}.{knob}"] = tuple(n for n in ladder if n > 1)
        for kernel in self._program(()).every_kernel:
            self.knobs |= prefixed(kernel.job.name, kernel.search.knobs)

    @cached_property
    def _inner(self) -> list[Part]:
        return self._find_inner()

    def _fits(self, tree: Tree) -> bool:
        """Whether no temporary has more long axes than the nest's own arrays."""
        return all(sum(not a.size for a in s.axes) <= self.nest.rank for s in storages(tree))

    def _sizes(self, tree: Tree) -> dict[str, int]:
        sizes = sizes_of(tree)
        return {knob: sizes[step][at] for knob, (step, at) in self._tiles.items()}

    def _with_sizes(self, pins: tuple[tuple[str, int], ...]) -> Program:
        sizes = sizes_of(tree := self.nest.best)
        for knob, size in pins:
            step, at = self._tiles[knob]
            sizes[step] = (*sizes[step][:at], size, *sizes[step][at + 1 :])
        return self.program_of(self.nest.extractor.resized(tree, sizes) if pins else tree)

    def program_of(self, tree: Tree) -> Program:
        kept, measured = tuple(storages(tree)), self.context.survey.sizes
        buffers: dict[Array, Buffer] = {
            array: Buffer(str(shapes.element_type(array.type)), measured.shape(array), source=array)
            for array in self.nest.arrays
        }
        for storage in kept:
            element = storage.temporary.element
            shape = tuple(size_of_axis(storage, axis) for axis in storage.axes)
            buffers[storage.temporary] = Buffer(element, shape, source=_stand_in(element, shape))
        program = Program(tree, kept, buffers)
        kernels = {
            box: tuple(self._kernels(box, tiles, f"{self.name}_box{number + 1}", program))
            for number, (box, tiles) in enumerate(dict(boxes_of(tree, {})).items())
        }
        return replace(program, kernels=kernels)

    def _kernels(
        self, box: Tree, tiles: Mapping[str, int], name: str, program: Program
    ) -> Iterator[Kernel]:
        size, options = box.estimates[0], self.options
        caps = {d: cap for d, b in size.piece.hull.items() if (cap := longest(d, b, tiles))}
        caps = {dim: cap for dim, cap in caps.items() if 2 * size.extents[dim] > cap > 1}
        rounded = {dim: 2 ** round(math.log2(extent)) for dim, extent in size.extents.items()}
        for job, dims in jobs_of(box, name, program.use):
            call, threads = call_of(job), min(box.threads, options.threads)
            guesses = tuple(caps.get(dim) or max(_SMALLEST_GUESS, rounded[dim]) for dim in dims)
            capped = frozenset(loop for loop, dim in enumerate(dims) if dim in caps)
            search = self.context.searches.of_form(
                call.form, options.fast_math, threads, 0, False, guesses, capped
            )
            yield Kernel(job, call, search, size.runs)

    def top(self, count: int, pins: Pins) -> list[list[Pick]]:
        own = pins.get(self.name, {})
        is_old = not self._inner_names.isdisjoint(pins)  # they are about the nest as it is written
        if not own.get(REORDER, self.is_better and not is_old):
            return self._as_written(count, pins)
        sizes = {knob: int(size) for knob, size in own.items() if knob in self._tiles}
        programs = [self._program(tuple(sorted(sizes.items())))]
        if count > 1:
            others = sorted(self.nest.extractor.neighbours(programs[0].tree), key=lambda t: t.cost)
            allowed = (s for s in map(self._sizes, others) if sizes.items() <= s.items())
            programs += [
                self._program(tuple(sorted(s.items()))) for s in list(allowed)[: count // 2]
            ]
        found = [[pick] for program in programs for pick in self._picks(program, pins, count)]
        first, *rest = found
        return [first, *sorted(rest, key=lambda picks: picks[0].cost)][:count]

    def _picks(self, program: Program, pins: Pins, count: int) -> Iterator[Pick]:
        kernels, ranked = program.every_kernel, []
        for kernel in kernels:
            search, own = kernel.search, pins.get(kernel.job.name, {})
            found = (
                search.top(count, search.nearest(own)) if own or count > 1 else [search.cheapest]
            )
            ranked.append([(kernel.runs * (s.cost - search.cheapest.cost), s) for s in found])
        for more, schedules in cheapest_combinations(ranked, count):
            config: dict[str, Choice] = {knob: choices[0] for knob, choices in self.knobs.items()}
            config |= prefixed(self.name, {REORDER: True, **self._sizes(program.tree)})
            for kernel, schedule in zip(kernels, schedules, strict=True):
                config |= prefixed(kernel.job.name, schedule.config)
            cost = self.runs * (program.tree.cost + more)
            yield AffinePick(self, cost, config, None, schedules, program)

    def _as_written(self, count: int, pins: Pins) -> list[list[Pick]]:
        config: dict[str, Choice] = {knob: choices[0] for knob, choices in self.knobs.items()}
        config[f"{self.name}.{REORDER}"] = False
        inside = {op for part in self._inner for op in part.ops}
        rest = AffinePick(
            self, self.runs * math.fsum(terms([self.nest.root], self.options, inside)), config
        )
        ranked = [
            [(sum(p.cost for p in picks), picks) for picks in part.top(count, pins)]
            for part in self._inner
        ]
        return [
            [rest, *(pick for picks in chosen for pick in picks)]
            for _, chosen in cheapest_combinations(ranked, count)
        ]


def _stand_in(element: str, shape: Sequence[Size]) -> SSAValue:
    """A value of a temporary's type, for which the lowering puts in the real one."""
    sizes = [DYNAMIC_INDEX if size.terms else size.constant for size in shape]
    return Block(arg_types=[MemRefType(type_named(element), sizes)]).args[0]
