"""The program of a plan: a copy of the module, with each region's ops replaced by its kernels."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from numpy.typing import NDArray
from xdsl.dialects.builtin import BFloat16Type, IntegerType, ModuleOp, TensorType, i1
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, Region, SSAValue

from tilesat.analysis.effects import only_computes
from tilesat.analysis.structured import Structured, structured
from tilesat.egraph.tensors.checks import stage_checks
from tilesat.egraph.tensors.regions import function_of
from tilesat.egraph.tensors.scalars import bytes_of, type_named
from tilesat.egraph.tensors.sizes import Size
from tilesat.errors import Error, InputError
from tilesat.extract.affine.search import AffinePick
from tilesat.extract.nests.search import Schedule
from tilesat.extract.search import Output, Plan
from tilesat.extract.tensors.forms import Form
from tilesat.extract.tensors.plans import Layout, Planner
from tilesat.extract.tensors.regions import OpaqueSearch, Pick, RegionSearch
from tilesat.extract.tensors.search import CpuPlan, CpuSearch
from tilesat.ir.builder import Builder
from tilesat.lowering.affine.nest import write_nest
from tilesat.lowering.nests.nest import lower_nest
from tilesat.lowering.nests.overlap import are_disjoint
from tilesat.lowering.tensors.constants import Constants
from tilesat.lowering.tensors.indices import Indices
from tilesat.lowering.tensors.region import Probe, RegionWriter, constants_in, no_probe
from tilesat.lowering.tensors.symbols import Symbols
from tilesat.options import Options

_MOST_KERNELS_IN_PLACE = 12  # LLVM's time grows faster than a function does


class Lowering:
    def __init__(self, search: CpuSearch, options: Options, run: Callable[[ModuleOp], Any]) -> None:
        """`run` compiles and calls a module's one function, to compute constants."""
        self._search, self._options, self._run = search, options, run
        self._constants: dict[RegionSearch, Constants] = {}
        self._lock = threading.Lock()

    def lower(self, plan: Plan, probe: Probe = no_probe) -> Output:
        picks = cast(CpuPlan, plan).picks
        values: dict[Any, SSAValue] = {}
        module = self._search.module.clone(values)
        ops = dict(zip(self._search.module.walk(), module.walk(), strict=True))
        regions = [
            p for p in picks if isinstance(p.search, RegionSearch) and not p.search.is_as_written(p)
        ]
        with self._lock:
            regions = [pick for pick in regions if self._can_fold(pick)]
        is_called = _call_policy([(cast(Layout, pick.layout), pick.schedules) for pick in regions])
        symbols: dict[Operation | None, Symbols] = {}

        def symbols_at(op: Operation) -> Symbols:
            if (home := function_of(ops[op]).parent_op()) not in symbols:
                symbols[home] = Symbols(cast(ModuleOp, home))
            return symbols[home]

        nests = [pick for pick in picks if isinstance(pick, AffinePick) and pick.program]
        with self._lock:
            for pick in regions:
                self._region(pick, ops, values, symbols_at(pick.search.ops[0]), is_called, probe)
            for pick in nests:
                self._nest(pick, ops, values, symbols_at(pick.search.ops[0]), probe)
        for pick in (pick for pick in picks if isinstance(pick.search, OpaqueSearch)):
            op, code = ops[pick.search.ops[0]], Builder()
            following = cast(Operation, op.next_op)
            with probe(code, pick.search.names[0]):
                code.insert_before(op)
                self._opaque(pick, ops, values)
            code.insert_before(following)
        _erase_unused([ops[op] for pick in (*regions, *nests) for op in pick.search.ops])
        return Output(module)

    def _can_fold(self, pick: Pick) -> bool:
        """Compute a region's constants. If a check on them fails, it has to fail in the call."""
        layout = cast(Layout, pick.layout)
        try:
            self._constants_of(cast(RegionSearch, pick.search)).prepare(
                constants_in(layout.steps, layout.results)
            )
        except InputError:
            raise
        except Error:
            return False
        return True

    def _nest(
        self,
        pick: AffinePick,
        ops: Mapping[Operation, Operation],
        values: dict[Any, SSAValue],
        symbols: Symbols,
        probe: Probe,
    ) -> None:
        (root,) = pick.search.ops
        indices = Indices(Builder(root.location), values)
        writer = RegionWriter(indices, symbols, None, lambda *_: True, probe)
        results = write_nest(pick, ops[root], indices, writer.write)
        indices.code.insert_before(ops[root])
        _replace(values, root.results, results)

    def _opaque(
        self, pick: Pick, ops: Mapping[Operation, Operation], values: dict[Any, SSAValue]
    ) -> None:
        (original,), (schedule,) = pick.search.ops, pick.schedules
        if schedule.nest is not None:
            code = Builder(original.location)
            Indices(code, values).require(
                stage_checks(original, self._search.survey.stages[original][0])
            )
            code.insert_before(ops[original])
            lower_nest(cast(Structured, structured(ops[original])), schedule.kernel, schedule.nest)

    def _region(
        self,
        pick: Pick,
        ops: Mapping[Operation, Operation],
        values: dict[Any, SSAValue],
        symbols: Symbols,
        is_called: Callable[[Form, Schedule], bool],
        probe: Probe,
    ) -> None:
        part, layout = cast(RegionSearch, pick.search), cast(Layout, pick.layout)
        last, code = ops[part.ops[-1]], Builder(part.ops[-1].location)
        indices = Indices(code, values)
        writer = RegionWriter(indices, symbols, self._constants_of(part), is_called, probe)
        roots = [
            pair
            for pair in zip(part.translation.roots, layout.results, strict=True)
            if pair[0].window is None
        ]

        def write() -> list[SSAValue]:
            indices.require(part.translation.checks)
            writer.write(layout.steps, pick.schedules, layout.results)
            return [writer.result(buffer, root.value.type) for root, buffer in roots]

        survey, originals = self._search.survey, [root.value for root, _ in roots]
        conditions = [indices.compare("sgt", n, Size()) for n in survey.must_run(part.ops)]
        pairs = [(values[one], values[other]) for one, other in survey.must_be_apart(part.ops)]
        conditions += are_disjoint(code, pairs)
        fallback, wanted = [ops[op] for op in part.ops], [values[value] for value in originals]
        results = code.versioned(conditions, write, fallback, wanted)
        code.insert_before(last)
        _replace(values, originals, results)

    def _constants_of(self, part: RegionSearch) -> Constants:
        if part not in self._constants:
            self._constants[part] = Constants(
                part.planner.classes, lambda wanted: self._fold(part, wanted)
            )
        return self._constants[part]

    def _fold(self, part: RegionSearch, wanted: list[int]) -> list[NDArray[Any]]:
        """The values of some classes, from a function that is planned and compiled for them."""
        classes, options = part.planner.classes, replace(part.options, fast_math=False, threads=1)
        layout = Planner(
            part.translation, classes, {}, part.context.searches, options, wanted
        ).cheapest
        schedules = [
            kernel.search.cheapest for step in layout.steps for kernel in step.every_kernel
        ]
        module, code = ModuleOp([]), Builder(block=(body := Block()))
        writer = RegionWriter(
            Indices(code, {}),
            Symbols(module),
            self._constants_of(part),
            _call_policy([(layout, schedules)]),
        )
        writer.write(layout.steps, schedules, layout.results)
        results = []
        for buffer in layout.results:
            element, shape = type_named(buffer.element), [size.constant for size in buffer.shape]
            results.append(writer.result(buffer, TensorType(element, shape)))
            # NumPy has no such types, so they come as the integers that a constant stores.
            if isinstance(element, BFloat16Type):
                results[-1] = code.value(
                    "arith.bitcast", results[-1:], TensorType(IntegerType(16), shape)
                )
            elif (
                isinstance(element, IntegerType)
                and element != i1
                and element.bitwidth != 8 * bytes_of(buffer.element)
            ):
                wider = TensorType(IntegerType(8 * bytes_of(buffer.element)), shape)
                results[-1] = code.value("arith.extsi", results[-1:], wider)
        code.add(ReturnOp(*results))
        module.body.block.add_op(
            FuncOp("fold", ([], [result.type for result in results]), Region(body))
        )
        arrays = self._run(module)
        return list(arrays) if isinstance(arrays, tuple) else [arrays]


def _call_policy(
    layouts: Sequence[tuple[Layout, Sequence[Schedule]]],
) -> Callable[[Form, Schedule], bool]:
    """A kernel gets a function if it is used again, or if the program has many."""
    uses = Counter(
        (kernel.call.form, schedule.nest)
        for layout, schedules in layouts
        for kernel, schedule in zip(
            (k for s in layout.steps for k in s.every_kernel), schedules, strict=True
        )
    )
    return lambda form, schedule: (
        uses[form, schedule.nest] > 1 or len(uses) > _MOST_KERNELS_IN_PLACE
    )


def _replace(
    values: dict[Any, SSAValue], originals: Sequence[SSAValue], results: Sequence[SSAValue]
) -> None:
    for original, result in zip(originals, results, strict=True):
        result.name_hint = original.name_hint
        values[original].replace_all_uses_with(result)
        values[original] = result


def _erase_unused(replaced: list[Operation]) -> None:
    """The ops that were replaced, unless something still reads them, and their inputs."""
    pending, written = list(replaced), set(replaced)
    while pending:
        op = pending.pop()
        is_unused = op.parent is not None and all(result.first_use is None for result in op.results)
        if is_unused and (op in written or only_computes(op) or op.name == "memref.get_global"):
            makers = {v.owner: None for inner in op.walk() for v in inner.operands}
            pending += [m for m in makers if isinstance(m, Operation) and not op.is_ancestor(m)]
            op.detach()
            op.erase(safe_erase=False)
