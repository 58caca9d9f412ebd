"""The way through: text to a saturated search, and a chosen program to something callable."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import ModuleOp

from tilesat import progress
from tilesat.api.source import Source
from tilesat.egraph.engine.graph import Graph
from tilesat.egraph.listing import check_rules
from tilesat.extract.estimate import estimate
from tilesat.extract.search import Decision, NoChoice, Output, Plan, Search
from tilesat.extract.tensors.search import CpuSearch
from tilesat.ir.limits import deep_stack
from tilesat.ir.reading import parse
from tilesat.ir.symref import desymref
from tilesat.lowering.program.passes import simplify
from tilesat.lowering.tensors.forced_search import ForcedTiling
from tilesat.lowering.tensors.module import Lowering
from tilesat.lowering.tm_tensor import expand_tm_tensor
from tilesat.options import Options
from tilesat.targets import cpu_target
from tilesat.targets.wse import MACHINES

if TYPE_CHECKING:
    from tilesat.egraph.stencils.program import Program as StencilProgram

_PE_CODE = ("csl_wrapper.module", "csl.module")


@dataclass(frozen=True)
class Saturated:
    """A search, and what was settled before it began."""

    search: Search
    lower: Callable[[Plan], Output]  # builds the program of a plan, in a module of its own
    graphs: tuple[Graph, ...]
    decisions: tuple[Decision, ...]
    cost_before: float  # of the input as it is written, whichever rules are on


def is_wse(options: Options) -> bool:
    return options.target in MACHINES


def time_unit(options: Options) -> str:
    """What a run on the target is measured in. The simulator models cycles."""
    return "cycles" if is_wse(options) else "seconds"


def describe_target(options: Options) -> dict[str, Any]:
    """For a cpu, the contents of a target file."""
    return {"name": options.target} if is_wse(options) else cpu_target(options).to_json()


@deep_stack()
@progress.step("Optimizing")
def saturate(source: Source, options: Options) -> Saturated:
    describe_target(options)  # a wrong target is an error even for a program that does not ask
    check_rules(options)
    module = read(source, options)
    if any(op.name in _PE_CODE for op in module.walk()):
        return _for_pe_code(module)
    return _for_wafer(module, options) if is_wse(options) else _for_cpu(module, options)


def _for_cpu(module: ModuleOp, options: Options) -> Saturated:
    lower_stencils(module)
    as_written = estimate(module, options)
    simplified = simplify(module, options)
    search: Search
    if options.tile:
        search = forced = ForcedTiling(simplified.module, options)
        lower = forced.lower
    else:
        search = free = CpuSearch(simplified.module, options)
        lower = Lowering(free, options, _run_natively).lower
    return Saturated(
        search,
        lower,
        (*simplified.graphs, *search.graphs),
        simplified.decisions,
        as_written,
    )


def _run_natively(module: ModuleOp) -> Any:
    """What a function without arguments returns. This is how constants are folded."""
    from tilesat.native.kernel import compile_kernel

    return compile_kernel(module, None, Options())()


def _for_wafer(module: ModuleOp, options: Options) -> Saturated:
    """A stencil gets a PE for each of its columns if it can. All else is cut into blocks."""
    if _has_stencils(module):
        from tilesat.extract.stencils.search import column_program
        from tilesat.lowering.stencils import stencils_to_loops

        if program := column_program(module, options):
            return _in_columns(program, options)
        stencils_to_loops(module, defines_timers=False)
    return _in_blocks(module, options)


def _in_columns(program: "StencilProgram", options: Options) -> Saturated:
    from tilesat.csl.writing import write_columns
    from tilesat.extract.stencils.search import StencilSearch

    search = StencilSearch(program, options)

    def lower(plan: Plan) -> Output:
        return Output(*write_columns(search.pe_plan(plan)))

    return Saturated(search, lower, search.graphs, (), search.untouched_cost)


def _in_blocks(module: ModuleOp, options: Options) -> Saturated:
    from tilesat.csl.writing import write_blocks
    from tilesat.egraph.wafer.reading import entry_of, keep_only_entry
    from tilesat.extract.wafer.cost import with_prices_of_a_pe
    from tilesat.extract.wafer.search import WaferSearch

    keep_only_entry(module)
    as_called = replace(options, noalias=True)  # a call refuses arrays that overlap
    simplified = simplify(module, with_prices_of_a_pe(as_called))
    search = WaferSearch(entry_of(simplified.module), options)

    def lower(plan: Plan) -> Output:
        return Output(*write_blocks(search.wafer_plan(plan)))

    graphs = (*simplified.graphs, *search.graphs)
    return Saturated(search, lower, graphs, simplified.decisions, search.untouched_cost)


def _for_pe_code(module: ModuleOp) -> Saturated:
    """A program that is PE code already gets the async split, and has nothing to choose."""
    from tilesat.csl.async_split import split_async

    split_async(module)
    return Saturated(NoChoice(), lambda plan: Output(module.clone()), (), (), 0.0)


@progress.step("Reading")
def read(source: Source, options: Options) -> ModuleOp:
    module = source.parse(options)
    desymref(module)
    expand_tm_tensor(module)
    return module


def lower_stencils(module: ModuleOp) -> None:
    """Few programs have any, and their lowering is slow to import."""
    if _has_stencils(module):
        from tilesat.lowering.stencils import stencils_to_loops

        stencils_to_loops(module)


def _has_stencils(module: ModuleOp) -> bool:
    return any(op.name.startswith("stencil.") for op in module.walk())


def reread(mlir: str, files: Mapping[str, str], options: Options) -> Output:
    """A program that has travelled as text."""
    return Output(
        parse(mlir, "<candidate>", options.allow_unregistered, dialects=options.dialects), files
    )


@deep_stack()
@progress.step("Compiling")
def compile_output(output: Output, entry: str | None, options: Options) -> Callable[..., Any]:
    if is_wse(options):
        from tilesat.csl.kernel import compile_kernel as simulate

        return simulate(output, entry, options)

    from tilesat.native.kernel import compile_kernel

    return compile_kernel(output.module, entry, options)
