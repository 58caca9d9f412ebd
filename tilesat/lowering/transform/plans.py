"""The steps of a plan in the transform dialect, and a comment for each that it has no op for."""

from collections.abc import Sequence
from itertools import groupby
from math import prod
from typing import cast

from xdsl.ir import Operation

from tilesat.analysis.effects import Effect, info
from tilesat.analysis.structured import Structured, structured
from tilesat.egraph.nests.kernel import Kernel
from tilesat.egraph.tensors.sizes import Sizes
from tilesat.egraph.tensors.slicing import why_not_sliceable
from tilesat.egraph.tensors.stages import Stage, stage_of
from tilesat.extract.nests.nest import Loop, LoopNest, Pack
from tilesat.extract.search import Plan
from tilesat.extract.tensors.names import owner_of, place_of
from tilesat.lowering.nests.overlap import may_overlap
from tilesat.lowering.tensors.forced_search import ForcedTiling
from tilesat.lowering.transform.payload import Payload
from tilesat.lowering.transform.script import Script
from tilesat.records.kernels import Planned, kernels_of

Box = list[int | None]
"""The most iterations that each loop of an op has left; None if that is not known."""


def script_for(plan: Plan, payload: Payload, noalias: bool) -> Script:
    kernels = [kernel for kernel in kernels_of(plan) if not kernel.is_last_tile]
    writer = _Writer(payload, kernels, noalias)
    for _, step in groupby(kernels, lambda kernel: id(kernel.step or kernel)):
        writer.step(list(step))
    writer.finish()
    return writer.script


def script_for_forced(tiling: ForcedTiling, payload: Payload) -> Script:
    script = Script()
    for request, loops in zip(tiling.requests, tiling.loops, strict=True):
        op = payload.original(request.op)
        if op is None or not all(isinstance(size, int) for size in request.sizes):
            script.comment(f"Not expressed: the tiles of {place_of(request.op)}.")
            continue
        handle = script.find(payload.mark(op, op.name.removeprefix("linalg.")))
        for dim in (*loops.parallel, *loops.serial):
            if not request.covers(dim):
                size = cast(int, request.sizes[dim])
                handle, _ = script.tile(handle, dim, size, dim in loops.parallel)
    return script


class _Writer:
    def __init__(self, payload: Payload, kernels: Sequence[Planned], noalias: bool) -> None:
        self._payload, self._kernels, self.script = payload, kernels, Script()
        self._noalias = noalias
        self._handles: dict[Operation, str] = {}
        self._mains: dict[str, Operation] = {}  # the op of the input that has a kernel's loops
        for kernel in kernels:
            op = payload.original(kernel.ops[0])
            if op and op not in self._mains.values() and _has_loops_of(op, kernel):
                self._mains[kernel.name] = op

    def finish(self) -> None:
        fused = (self._payload.original(op) for kernel in self._kernels for op in kernel.ops[1:])
        for op in dict.fromkeys(filter(None, fused)):
            if op not in self._handles and op not in self._mains.values():
                self.script.comment(f"Not expressed: fusing {place_of(op)}.")
        if self._handles:
            self.script.clean_up()

    def step(self, kernels: Sequence[Planned]) -> None:
        """One kernel, or several that take turns in a loop over tiles."""
        mains = [self._mains.get(kernel.name) for kernel in kernels]
        boxes = [_box(op) if op else [] for op in mains]
        step, last = kernels[-1].step, mains[-1]
        if step and (loop := step.loop):
            dim, names = loop.dims[-1], ", ".join(kernel.name for kernel in kernels)
            if last and last.results and _can_tile(last, dim):
                self.script.comment(f"{names} take turns on tiles of {loop.size}.")
                whole = self._handle(last, kernels[-1].name)
                self._handles[last], around = self.script.tile(
                    whole, dim, loop.size, step.threads > 1
                )
                inside = self._fuse(last, mains, around, step.threads > 1)
                if apart := [
                    k.name for k in kernels if self._mains.get(k.name, last) not in inside
                ]:
                    self.script.comment(f"Not expressed: {', '.join(apart)} in that loop.")
                for op, box, own in zip(mains, boxes, loop.dims, strict=True):
                    if op in inside and own < len(box):
                        box[own] = min(box[own] or loop.size, loop.size)
            else:
                self.script.comment(f"Not expressed: {names} take turns on tiles of {loop.size}.")
        for kernel, op, box in zip(kernels, mains, boxes, strict=True):
            self._kernel(kernel, op, box)

    def _handle(self, op: Operation, name: str = "") -> str:
        if op not in self._handles:
            mark = self._payload.mark(op, name or op.name.removeprefix("linalg."))
            self._handles[op] = self.script.find(mark)
        return self._handles[op]

    def _fuse(
        self, root: Operation, mains: Sequence[object], loop: str, is_forall: bool
    ) -> list[Operation]:
        """Move into the loop around `root` the producers that only it needs, last first.

        Those are `mains`, and the elementwise ops that the plan gives no kernel of their own. MLIR
        can move what starts `root` off only into an `scf.forall`.
        """
        starts = () if is_forall else cast(Structured, structured(root)).outputs
        inside, op = [root], root.prev_op
        while op is not None:
            users = [use.operation for result in op.results for use in result.uses]
            if users and all(user in inside for user in users) and (view := structured(op)):
                is_absorbed = op not in self._mains.values() and not any(view.is_reduction)
                if (
                    (op in mains or is_absorbed)
                    and _can_be_fused(view)
                    and op.results[0] not in starts
                ):
                    self._handles[op], loop = self.script.fuse(self._handle(op), loop)
                    inside.append(op)
            op = op.prev_op
        return inside

    def _kernel(self, kernel: Planned, op: Operation | None, box: Box) -> None:
        script, nest, loops = self.script, kernel.schedule.nest, kernel.schedule.kernel
        about = f"{kernel.name}, at {place_of(kernel.ops[0])}"
        if nest is None or kernel.name.endswith("_init"):  # a fill goes with the op that it starts
            return
        if op is None or (groups := _merged_loops(loops, box)) is None:
            script.comment(f"Not expressed: {about}. No linalg op of the input has its loops.")
            return
        script.comment(f"{about}: {kernel.schedule.summary}")
        handle, loop, extents = self._handle(op, kernel.name), "", list(box)
        fused = list[Operation]()
        missing = dict.fromkeys(_beyond_the_dialect(kernel, nest))
        view = cast(Structured, structured(op))
        has_window = not all(each.is_projected_permutation() for each in view.maps)

        def tile(dim: int, size: int, is_parallel: bool = False, fuses: bool = True) -> None:
            nonlocal handle, loop, fused
            for own, part in _shares(size, groups[dim], extents):
                if (
                    has_window
                    and op.results
                    and (whole := box[own])
                    and whole % part
                    and part < whole
                ):
                    part = _nearest_divisor(whole, part)
                    missing[f"partial tiles of a window along d{own}"] = None
                if part < (box[own] or part + 1) and _can_tile(op, own):
                    (handle, loop), box[own] = script.tile(handle, own, part, is_parallel), part
                    fused = self._fuse(op, [], loop, is_parallel)[1:] if fuses else fused

        for step in nest.steps:
            if isinstance(step, Loop):
                tile(step.dim, step.size, step.is_parallel)
        for dim in loops.free:
            tile(dim, nest.tile.sizes[dim])
        for dim in loops.held:
            tile(dim, nest.tile.sizes[dim] if dim == nest.tile.vector else 1, fuses=False)
        if has_window and not op.results:
            missing["vectors, since MLIR vectorizes a window only on tensors"] = None
        if may_overlap(view, self._noalias):
            missing["checking that its operands do not overlap"] = None
        if missing:
            script.comment(f"Not expressed: {', '.join(missing)}.")
        may_trap = any(info(step.name).effect is Effect.TRAP for step in loops.body.steps)
        largest = prod(nest.tile.sizes) * (4 if has_window else 1)
        is_register_tile = None not in box and prod(cast(list[int], box)) <= largest
        if nest.tile.vector is None or may_trap or not is_register_tile:
            return
        for producer in fused:
            if not _reads_a_reduced_loop(op, producer):
                script.vectorize(self._handles[producer])
        if not has_window:
            script.vectorize(handle, cast(list[int], box))
        elif loop and op.results:
            script.vectorize_window(handle, loop)


def _stage(op: Operation) -> Stage | None:
    return stage_of(cast(Structured, structured(op)), Sizes())


def _has_loops_of(op: Operation, kernel: Planned) -> bool:
    is_reduction = cast(Structured, structured(op)).is_reduction
    is_alike = kernel.form is None or kernel.form.is_reduction == is_reduction
    return is_alike and owner_of(kernel.name) == kernel.name and _stage(op) is not None


def _box(op: Operation) -> Box:
    return [extent.static for extent in cast(Stage, _stage(op)).extents]


def _reads_a_reduced_loop(op: Operation, producer: Operation) -> bool:
    """Then the producer's tile spans a whole reduction, which is too long for a vector."""
    view = cast(Structured, structured(op))
    return any(view.is_reduction) and producer.results[0] not in view.outputs


def _can_tile(op: Operation, dim: int) -> bool:
    stage = _stage(op)
    return stage is not None and dim < len(stage.extents) and not why_not_sliceable(stage, dim)


def _can_be_fused(view: Structured) -> bool:
    """Whether any slice of its result can be computed from slices of its operands."""
    is_plain = len(view.op.results) == 1 and view.maps[-1].is_projected_permutation()
    return is_plain and all(_can_tile(view.op, dim) for dim in range(len(view.is_reduction)))


def _merged_loops(kernel: Kernel, box: Box) -> list[list[int]] | None:
    """For each loop of the kernel, the op's loops that it stands for. None if they do not match.

    A kernel may have merged a loop into the next one, and left it a single iteration.
    """
    if len(box) != len(kernel.extents):
        return None
    groups, outer = list[list[int]](), list[int]()
    for dim, extent in enumerate(kernel.extents):
        if extent == 1 and box[dim] is not None:
            groups.append([])
            outer.append(dim)
            continue
        groups.append(group := [*outer, dim])
        outer = []
        if dim not in kernel.dynamic and prod(box[own] or 0 for own in group) != extent:
            return None
    return groups if all(box[dim] == 1 for dim in outer) else None


def _shares(size: int, group: Sequence[int], extents: Box) -> list[tuple[int, int]]:
    """A tile of merged loops as a size for each, outermost first. Inner loops fill up first."""
    found = []
    for dim in reversed(group):
        found.append((dim, size))
        size = max(1, size // (extents[dim] or size))
    return found[::-1]


def _nearest_divisor(whole: int, size: int) -> int:
    divisors = (n for n in range(1, min(whole, size * size) + 1) if whole % n == 0)
    return min(divisors, key=lambda n: max(n / size, size / n))


def _beyond_the_dialect(kernel: Planned, nest: LoopNest) -> list[str]:
    loops = kernel.schedule.kernel
    packed = [*nest.prepacked, *(n for s in nest.steps if isinstance(s, Pack) for n in s.operands)]
    unrolled = [dim for dim in loops.held if nest.tile.sizes[dim] > 1 and dim != nest.tile.vector]
    return [
        *(f"packing {loops.operands[number].name}" for number in sorted(packed)),
        *(f"unrolling d{dim}" for dim in unrolled),
        *["prefetching"] * bool(nest.prefetched),
    ]
