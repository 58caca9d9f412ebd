"""Finding the sites of a module, and the runs of sites that nothing stands between."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp, NoneAttr, TensorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from tilesat.analysis.aliases import Aliases
from tilesat.analysis.effects import Effect, effect, is_pure
from tilesat.analysis.loops import ranges, trip_count
from tilesat.analysis.structured import structured
from tilesat.egraph.sites.loops import LoopOp, NotRaisable
from tilesat.egraph.sites.raising import raised
from tilesat.egraph.sites.softmax import softmax_stages
from tilesat.egraph.sites.stages import (
    Array,
    MayAlias,
    Operand,
    Scratch,
    Stage,
    is_shaped,
    is_tensor,
    stage_of,
)

FEWEST_POINTS = 128
"""A smaller stage is over before tiles or vectors could pay, so it is never searched."""

_FEWEST_POINTS_TO_RAISE = 1024
_LONG_LOOP = 16_384  # LLVM vectorizes a lone loop by itself, so only fusing a long one can pay
_SMALL_NEST, _MOST_SMALL_NESTS = 65_536, 64  # each takes far longer to schedule than it saves
_OUTWEIGHED = 512  # times the points of a short stage, for a neighbour to make it negligible
_HOSTS = frozenset({"builtin", "func", "scf", "affine"})  # others may limit what their regions hold
_PARALLEL = frozenset({"scf.forall", "scf.parallel", "affine.parallel"})


@dataclass(frozen=True, eq=False)
class Site:
    """A structured op, or a loop nest or a softmax that could be one or several."""

    op: Operation
    stages: range
    function: str
    is_in_parallel_loop: bool

    @property
    def is_nest(self) -> bool:
        return isinstance(self.op, LoopOp)

    @property
    def is_structured(self) -> bool:
        return not self.is_nest and self.op.name != "linalg.softmax"


@dataclass(frozen=True)
class Run:
    """Stages that follow each other, with no effect and no use of their results in between."""

    stages: range
    may_alias: MayAlias


class Survey:
    """The sites of a module in program order, with their stages numbered from 0."""

    def __init__(self, module: ModuleOp, noalias: bool) -> None:
        self.sites: list[Site] = []
        self.stages: list[Stage] = []
        self.site_of: list[Site] = []
        self.runs: list[Run] = []
        self.unraised: list[tuple[Operation, str]] = []
        self._small_nests = 0
        self._negligible: set[int] = set()
        self._storage: dict[Array, Array] = {}
        self._users: dict[Array, list[int]] = {}  # of arrays that only their own run uses
        for function in _functions(module):
            scope = _Scope(function.sym_name.data, _alias_test(noalias), False)
            for block in function.body.blocks:
                self._read_block(block, scope)

    def storage(self, operand: Operand) -> Array:
        """An operand's memory. A tensor result takes over that of an init with no other use."""
        array = operand.result or operand.array
        return self._storage.get(array, array)

    def is_private(self, array: Array, stages: range) -> bool:
        """Whether `array` is a tensor result or a scratch buffer that only `stages` use."""
        users = self._users.get(array)
        return users is not None and all(stage in stages for stage in users)

    def is_negligible(self, stages: range) -> bool:
        """Whether a stage nearby so outweighs these that no schedule of theirs could matter."""
        return all(stage in self._negligible for stage in stages)

    def _read_block(self, block: Block, scope: _Scope) -> None:
        run: list[tuple[Operation, tuple[Stage, ...]]] = []
        results: set[SSAValue] = set()

        def close() -> None:
            self._add_run(run, scope)
            run.clear()
            results.clear()

        for op in block.ops:
            stages = self._stages(op, scope)
            if not stages:
                if run and (op.regions or not _is_movable(op) or results & set(op.operands)):
                    close()
                self._read_regions(op, scope)
                continue
            alone = not all(map(_is_plain, stages))
            if alone or not results.isdisjoint(_side_uses(op, stages)):
                close()
            run.append((op, stages))
            results.update(op.results)
            if alone:
                close()
        close()

    def _read_regions(self, op: Operation, scope: _Scope) -> None:
        if op.regions and op.dialect_name() in _HOSTS:
            inner = _Scope(scope.function, scope.may_alias, scope.parallel or op.name in _PARALLEL)
            for region in op.regions:
                for block in region.blocks:
                    self._read_block(block, inner)

    def _stages(self, op: Operation, scope: _Scope) -> tuple[Stage, ...]:
        if isinstance(op, LoopOp):
            return self._raised(op, scope)
        if op.dialect_name() != "linalg" or any(map(_is_encoded, op.operands)):
            return ()
        if op.name == "linalg.softmax":
            return softmax_stages(op)
        view = structured(op)
        stage = None if view is None else stage_of(view)
        return () if stage is None else (stage,)

    def _raised(self, loop: LoopOp, scope: _Scope) -> tuple[Stage, ...]:
        is_nested = any(isinstance(op, LoopOp) for op in loop.regions[0].block.ops)
        if (
            not is_nested
            and max((trip_count(r) or 0 for r in ranges(loop)), default=0) < _LONG_LOOP
        ):
            return ()
        try:
            stages = raised(loop, scope.may_alias)
            points = max(stage.points for stage in stages)
            self._small_nests += _FEWEST_POINTS_TO_RAISE <= points < _SMALL_NEST
            if points < _SMALL_NEST and self._small_nests > _MOST_SMALL_NESTS:
                raise NotRaisable(
                    f"it is small, and {_MOST_SMALL_NESTS} small nests came before it"
                )
        except NotRaisable as reason:
            self.unraised.append((loop, str(reason)))
            return ()
        return stages if points >= _FEWEST_POINTS_TO_RAISE else ()

    def _add_run(self, run: list[tuple[Operation, tuple[Stage, ...]]], scope: _Scope) -> None:
        if all(stage.points < FEWEST_POINTS for _, stages in run for stage in stages):
            return
        start = len(self.stages)
        for op, stages in run:
            numbers = range(len(self.stages), len(self.stages) + len(stages))
            site = Site(op, numbers, scope.function, scope.parallel)
            self.sites.append(site)
            self.site_of += [site] * len(stages)
            self.stages += stages
        self.runs.append(Run(range(start, len(self.stages)), scope.may_alias))
        self._trace_arrays(self.runs[-1].stages)
        points = [stage.points for stage in self.stages[start:]]
        for place, own in enumerate(points):
            nearby = points[max(0, place - 2) : place + 3]
            if own < _LONG_LOOP and own * _OUTWEIGHED <= max(nearby):
                self._negligible.add(start + place)

    def _trace_arrays(self, run: range) -> None:
        """Find the users of each array that the run makes, and the inits that are taken over."""
        stages_of = {self.site_of[stage].op: self.site_of[stage].stages for stage in run}
        for number in run:
            for operand in self.stages[number].operands:
                array, result = operand.array, operand.result
                if isinstance(array, Scratch):
                    if array.result is None:
                        self._users.setdefault(array, []).append(number)
                elif result is not None:
                    users = [use.operation for use in result.uses]
                    if all(user in stages_of for user in users):
                        self._users[result] = [s for user in users for s in stages_of[user]]
                    if array.owner in stages_of and array.has_one_use():
                        self._storage[result] = self._storage.get(array, array)


@dataclass(frozen=True)
class _Scope:
    function: str
    may_alias: MayAlias
    parallel: bool


def _functions(module: ModuleOp) -> Iterator[FuncOp]:
    for op in module.body.ops:
        if isinstance(op, FuncOp):
            yield op
        elif isinstance(op, ModuleOp):
            yield from _functions(op)


def _alias_test(noalias: bool) -> MayAlias:
    aliases = Aliases(noalias)
    return aliases.may_alias


def _is_movable(op: Operation) -> bool:
    """Whether earlier stages may be delayed past `op`."""
    return effect(op) is Effect.ALLOCATE or is_pure(op)


def _is_plain(stage: Stage) -> bool:
    """Whether the stage touches nothing but its operands."""
    *ops, _ = stage.body.ops
    arrays = [operand.array for operand in stage.operands if is_shaped(operand.array)]
    return (
        bool(stage.outputs)
        and all(not op.regions and (op.name == "linalg.index" or is_pure(op)) for op in ops)
        and not any(map(is_shaped, stage.captures()))
        and len({is_tensor(array) for array in arrays if isinstance(array, SSAValue)}) < 2
    )


def _side_uses(op: Operation, stages: tuple[Stage, ...]) -> Iterator[SSAValue]:
    """What a site uses other than as a tensor or memref operand."""
    if isinstance(op, LoopOp):
        return (value for inner in op.walk() for value in inner.operands)
    scalars = [value for value in op.operands if not is_shaped(value)]
    return iter([*scalars, *stages[0].captures()])


def _is_encoded(value: SSAValue) -> bool:
    return isinstance(value.type, TensorType) and not isinstance(value.type.encoding, NoneAttr)
