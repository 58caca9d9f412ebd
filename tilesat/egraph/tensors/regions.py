"""Finding regions: the ops of one block whose work may be done together, where the last one stands.

Tensor ops have no order but that of their values. Ops on memrefs join a region while each of them
reads either what an earlier one wrote whole, or what none of them has touched.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, cast

from numpy.typing import NDArray
from xdsl.dialects.builtin import MemRefType, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.ir.affine import AffineDimExpr

from tilesat.analysis.aliases import Aliases
from tilesat.analysis.effects import Effect, effect, only_computes
from tilesat.analysis.loops import ranges, trip_count
from tilesat.analysis.structured import structured
from tilesat.egraph.tensors.access import ONE, ZERO, Access, are_disjoint, axes, evaluated, within
from tilesat.egraph.tensors.bodies import is_arithmetic
from tilesat.egraph.tensors.einsum import MOST_LOOPS
from tilesat.egraph.tensors.layouts import Layout, is_plain, layout_of
from tilesat.egraph.tensors.loops import LoopOp, NotRaisable, has_distinct_elements
from tilesat.egraph.tensors.raising import raised
from tilesat.egraph.tensors.sizes import Size, SizeOf, Sizes, write_size
from tilesat.egraph.tensors.softmax import softmax_stages
from tilesat.egraph.tensors.stages import (
    Array,
    Operand,
    Stage,
    array_shape,
    is_shaped,
    is_tensor,
    overlap,
    stage_of,
    strides_of,
)
from tilesat.ir.builder import Builder
from tilesat.ir.constants import to_array

FEWEST_POINTS = 128
"""A smaller kernel is over before tiles or vectors could pay, so it is never searched."""

LONG_LOOP = 16_384  # LLVM vectorizes a lone loop by itself, so only fusing a long one can pay
_FEWEST_POINTS_TO_RAISE = 1024
_SMALL_NEST, _MOST_SMALL_NESTS = 65_536, 64  # each takes far longer to schedule than it saves
_HOSTS = frozenset({"builtin", "func", "scf", "affine"})  # others may limit what their regions hold
_PARALLEL = frozenset({"scf.forall", "scf.parallel", "affine.parallel"})


@dataclass(frozen=True)
class Region:
    ops: tuple[Operation, ...]
    is_opaque: bool = False  # one op on memrefs that the graph cannot hold; `nests` still may


def window_of(operand: Operand, sizes: Sizes) -> Access:
    """The part of its array that an operand is."""
    shape = tuple(along.size for along in operand.window.ranges)
    indices = list(operand.window.offsets)
    for along, position in zip(operand.window.ranges, axes(shape), strict=True):
        indices[along.axis] += position * along.stride
    return Access(array_shape(operand.array, sizes), shape, tuple(indices))


def function_of(op: Operation) -> FuncOp:
    parent = cast(Operation, op.parent_op())
    return parent if isinstance(parent, FuncOp) else function_of(parent)


def is_in_parallel_loop(op: Operation) -> bool:
    parent = op.parent_op()
    return parent is not None and (parent.name in _PARALLEL or is_in_parallel_loop(parent))


class Survey:
    """What each op of a module is to the graph, and the regions in program order."""

    def __init__(
        self,
        module: ModuleOp,
        noalias: bool,
        unknown_extent: int,
        expect: Sequence[Sequence[int]] = (),
    ) -> None:
        self.sizes, self.aliases, self._unknown = Sizes(expect), Aliases(noalias), unknown_extent
        self.stages: dict[Operation, tuple[Stage, ...]] = {}
        self.layouts: dict[Operation, Layout] = {}
        self.unraised: list[tuple[Operation, str]] = []
        self.regions: list[Region] = []
        self.members: set[Operation] = set()  # of any region
        self._opaque: set[Operation] = set()
        self._constant: set[Operation] = set()  # their results depend on constants alone
        self._small_nests = 0
        for function in _functions(module):
            for block in function.body.blocks:
                self._read_block(block)

    def array_of(self, value: SSAValue) -> NDArray[Any] | None:
        """The elements of a constant tensor, or of a constant global."""
        op = value.owner
        if isinstance(op, Operation) and op.name == "memref.get_global":
            name = cast(Any, op.properties["name"]).string_value()
            home = cast(ModuleOp, function_of(op).parent_op())
            found = (g for g in home.ops if g.name == "memref.global")
            held = next((g for g in found if cast(Any, g.properties["sym_name"]).data == name), op)
            is_fixed = {"constant", "initial_value"} <= held.properties.keys()
            return to_array(held.properties["initial_value"]) if is_fixed else None
        is_literal = isinstance(op, Operation) and op.name == "arith.constant" and is_plain(value)
        return to_array(cast(Operation, op).properties["value"]) if is_literal else None

    def floats(self, op: Operation) -> bool:
        """Whether each region that needs the op's result may make it again, at no cost."""
        return op in self._constant or (op.name == "tensor.empty" and is_plain(op.results[0]))

    def is_view(self, op: Operation) -> bool:
        layout = self.layouts.get(op)
        return layout is not None and not layout.parts and is_tensor(op.results[0])

    def is_large(self, op: Operation) -> bool:
        return any(
            stage.points(self._unknown) >= FEWEST_POINTS for stage in self.stages.get(op, ())
        )

    def split(self, ops: Iterable[Operation], kept: Container[Operation] = ()) -> Iterator[Region]:
        """The regions among consecutive ops. Those in `kept` stay as they are written."""
        run = _Run(self)
        for op in ops:
            is_node = (op in self.stages or op in self.layouts) and op not in kept
            if op.name == "tensor.dim" and self._measured_early(op, run.values):
                continue
            if is_node and op in self._opaque:
                yield from run.close()
                if self.is_large(op):
                    yield Region((op,), is_opaque=True)
            elif is_node and run.wants(op):
                if not run.admits(op):
                    yield from run.close()
                run.add(op)
            elif run.ops and run.ends_at(op):
                yield from run.close()
        yield from run.close()

    def must_run(self, ops: Iterable[Operation]) -> list[Size]:
        """The dynamic extents of some loops, which equal their stages only if none is empty."""
        stages = (stage for op in ops if isinstance(op, LoopOp) for stage in self.stages[op])
        return list(dict.fromkeys(n for stage in stages for n in stage.extents if n.terms))

    def must_be_apart(self, ops: Iterable[Operation]) -> list[tuple[SSAValue, SSAValue]]:
        """The memrefs of some loops that may overlap, where one of the two is written."""
        stages = [stage for op in ops if isinstance(op, LoopOp) for stage in self.stages[op]]
        written = {operand.array for stage in stages for operand in stage.outputs}
        arrays = dict.fromkeys(o.array for stage in stages for o in stage.operands)
        return [
            (cast(SSAValue, one), cast(SSAValue, other))
            for one, other in combinations(arrays, 2)
            if written & {one, other} and overlap(one, other, self.aliases.may_alias)
        ]

    def is_guarded(self, ops: Sequence[Operation]) -> bool:
        """Whether a region needs tests at run time, and its own loops for when they fail."""
        return bool(self.must_run(ops) or self.must_be_apart(ops))

    def _measured_early(self, dim: Operation, pending: Container[SSAValue]) -> bool:
        """Replace the size of a region's result by a formula of its inputs, if there is one.

        The users of the size then need not wait for the region.
        """
        size, (result,) = self.sizes.of(dim.results[0]), dim.results
        needs = (atom.value if isinstance(atom, SizeOf) else atom for atom in size.terms)
        if dim.operands[0] not in pending or any(v is result or v in pending for v in needs):
            return False
        code = Builder(dim.location)
        result.replace_all_uses_with(write_size(code, size, {}))
        code.replace(dim)
        return True

    def _read_block(self, block: Block) -> None:
        for op in block.ops:
            self._classify(op)
            if op.regions and op not in self.stages and op.dialect_name() in _HOSTS:
                for inner in (inner for region in op.regions for inner in region.blocks):
                    self._read_block(inner)
        if any(op in self.stages or op in self.layouts for op in block.ops):
            self.regions += self.split(list(block.ops))

    def _classify(self, op: Operation) -> None:
        if op.name == "arith.constant":
            if not is_shaped(op.results[0]) or self.array_of(op.results[0]) is not None:
                self._constant.add(op)
            return
        if layout := layout_of(op, self.sizes):
            self.layouts[op] = layout
        elif stages := self._stages(op):
            if isinstance(op, LoopOp) or self._enters(stages):
                self.stages[op] = stages
            elif structured(op) and not op.results and len(stages) == 1:
                self.stages[op] = stages
                self._opaque.add(op)
        if op.results and (op in self.layouts or op in self.stages) and not isinstance(op, LoopOp):
            makers = {value.owner for inner in op.walk() for value in inner.operands}
            outside = [m for m in makers if not op.is_ancestor(m)]
            if op.name == "linalg.fill":
                outside = [op.operands[1].owner]
            if all(isinstance(maker, Operation) and self.floats(maker) for maker in outside):
                self._constant.add(op)

    def _stages(self, op: Operation) -> tuple[Stage, ...]:
        if isinstance(op, LoopOp):
            return self._raised(op)
        if op.name == "linalg.softmax":
            return softmax_stages(op, self.sizes)
        view = structured(op)
        stage = None if view is None else stage_of(view, self.sizes)
        return () if stage is None else (stage,)

    def _enters(self, stages: Sequence[Stage]) -> bool:
        """Whether the graph has nodes for all that these stages do."""
        for stage in stages:
            arrays = [o.array for o in stage.operands if is_shaped(o.array)]
            given = [array for array in arrays if isinstance(array, SSAValue)]
            if not stage.outputs or ZERO in stage.extents or len(stage.extents) > MOST_LOOPS // 2:
                return False
            if not all(map(is_plain, given)) and any(strides_of(array) is None for array in given):
                return False
            if not is_arithmetic(stage) or not all(map(_is_projection, stage.outputs)):
                return False
            for operand in stage.operands:
                exprs = operand.map.results
                if operand.map.num_symbols or not all(evaluated(e, stage.extents) for e in exprs):
                    return False
        inputs = [operand for stage in stages for operand in stage.inputs]
        outputs = [operand for operand in stages[-1].outputs if not is_tensor(operand.array)]
        for output in outputs:
            if not has_distinct_elements(cast(SSAValue, output.array)):
                return False
            for other in (*inputs, *(other for other in outputs if other is not output)):
                in_step = (
                    other in inputs and other.map == output.map and not stages[-1].ordered_dims
                )
                if other.array is output.array and not (in_step and len(stages) == 1):
                    return False
                if overlap(output.array, other.array, self.aliases.may_alias):
                    return False
        return True

    def _raised(self, loop: LoopOp) -> tuple[Stage, ...]:
        is_nested = any(isinstance(op, LoopOp) for op in loop.regions[0].block.ops)
        if not is_nested and max((trip_count(r) or 0 for r in ranges(loop)), default=0) < LONG_LOOP:
            return ()
        try:
            stages = raised(loop)
            points = max(stage.points(self._unknown) for stage in stages)
            self._small_nests += _FEWEST_POINTS_TO_RAISE <= points < _SMALL_NEST
            if points < _SMALL_NEST and self._small_nests > _MOST_SMALL_NESTS:
                raise NotRaisable(
                    f"it is small, and {_MOST_SMALL_NESTS} small nests came before it"
                )
            if not all(map(is_arithmetic, stages)):
                raise NotRaisable("it holds an op that is not plain scalar arithmetic")
            if not _Run(self).fits(stages, are_apart=True):
                raise NotRaisable("its statements touch different parts of what one of them writes")
        except NotRaisable as reason:
            self.unraised.append((loop, str(reason)))
            return ()
        return stages if points >= _FEWEST_POINTS_TO_RAISE else ()


@dataclass
class _Run:
    """The region that is being gathered."""

    survey: Survey
    ops: list[Operation] = field(default_factory=list)
    loops: list[Operation] = field(default_factory=list)  # those of its ops that are loops
    values: set[SSAValue] = field(default_factory=set)  # that its ops define
    read: set[Array] = field(default_factory=set)
    written: dict[Array, list[Access]] = field(default_factory=dict)

    def close(self) -> Iterator[Region]:
        if any(map(self.survey.is_large, self.ops)):
            self.survey.members.update(self.ops)
            yield Region(tuple(self.ops))
        self.ops, self.loops, self.values, self.read, self.written = [], [], set(), set(), {}

    def wants(self, op: Operation) -> bool:
        """An op that only moves elements joins if it has something to gain from its neighbours."""
        if op in self.survey.stages or (self.survey.is_view(op) and op.operands[0] in self.values):
            return True
        if op.name == "tensor.extract":
            return op.operands[0] in self.values and op.operands[0].has_one_use()
        if op.name == "tensor.insert_slice":  # into a loop's tensor, it is in place as it stands
            whole = op.operands[1]
            return whole in self.values or (
                isinstance(whole, OpResult) and self.survey.floats(whole.op)
            )
        return not self.survey.is_view(op) or op.dialect_name() == "linalg"

    def admits(self, op: Operation) -> bool:
        if op in self.survey.layouts or isinstance(op, LoopOp):  # these may index by a scalar
            used = (value for inner in op.walk() for value in inner.operands)
            if any(value in self.values and not is_shaped(value) for value in used):
                return False
        loops = [*self.loops, *[op] * isinstance(op, LoopOp)]
        are_loops = len(loops) > len(self.ops)
        if not are_loops and self.survey.is_guarded(loops):
            return False
        return self.fits(self.survey.stages.get(op, ()), are_apart=are_loops)

    def fits(self, stages: Sequence[Stage], are_apart: bool) -> bool:
        """With `are_apart`, a test at run time will tell that no two memrefs overlap."""
        trial = _Run(self.survey, read=set(self.read), written=dict(self.written))
        return all(trial._touch(stage, are_apart) for stage in stages)

    def add(self, op: Operation) -> None:
        for stage in self.survey.stages.get(op, ()):
            self._touch(stage, are_apart=True)
        self.ops.append(op)
        self.loops += [op] * isinstance(op, LoopOp)
        self.values.update(op.results)

    def _touch(self, stage: Stage, are_apart: bool) -> bool:
        """Note the memory that a stage touches, and tell whether the graph can follow it."""
        for operand in stage.operands:
            array, is_output = operand.array, any(operand is each for each in stage.outputs)
            if not isinstance(array.type, MemRefType):
                continue
            window = window_of(operand, self.survey.sizes)
            others = [] if are_apart else [*self.written, *(self.read if is_output else ())]
            if any(overlap(array, other, self.survey.aliases.may_alias) for other in others):
                return False
            earlier = [w for w in self.written.get(array, ()) if not are_disjoint(w, window)]
            if earlier and not (len(earlier) == 1 and within(window, earlier[0])):
                return False
            self.read.add(array)
            if is_output and not earlier:
                self.written[array] = [*self.written.get(array, ()), window]
        return True

    def ends_at(self, op: Operation) -> bool:
        """Whether the region's work cannot wait until after `op`."""
        if any(value in self.values for inner in op.walk() for value in inner.operands):
            return True
        return not (op.name == "cf.assert" or effect(op) is Effect.ALLOCATE or only_computes(op))


def _is_projection(output: Operand) -> bool:
    """Whether each axis follows a loop of its own, or has one element."""
    pairs = zip(output.map.results, output.window.ranges, strict=True)
    moving = [expr for expr, along in pairs if along.size != ONE or expr.used_dims()]
    return all(isinstance(expr, AffineDimExpr) for expr in moving) and len({*moving}) == len(moving)


def _functions(module: ModuleOp) -> Iterator[FuncOp]:
    for op in module.body.ops:
        if isinstance(op, FuncOp):
            yield op
        elif isinstance(op, ModuleOp):
            yield from _functions(op)
