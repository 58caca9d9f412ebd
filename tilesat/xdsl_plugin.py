"""The passes that `xdsl-opt` gains through the `xdsl.universe` entry point.

`xdsl-opt` imports this file on every run, so a pass imports its stages only when it is applied.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.universe import Universe
from xdsl.utils.exceptions import PassFailedException

from tilesat.errors import Error, InputError


@dataclass(frozen=True)
class OptimizePass(ModulePass):
    """Optimize the module with tilesat. The options are those of `tilesat.optimize`."""

    name = "tilesat"

    target: str = "cpu"
    fast_math: bool = False
    noalias: bool = False
    tile: tuple[int | str, ...] = ()
    threads: int = 1
    rules: tuple[str, ...] = ()
    extractor: str = "greedy"
    pins: tuple[str, ...] = ()
    """Each is "KNOB=VALUE"."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        from tilesat.api import optimize

        with _as_diagnostic():
            options: dict[str, Any] = asdict(self)
            options.update(tile=self.tile or None, pins=_pins(self.pins))
            best = optimize(op, allow_unregistered=ctx.allow_unregistered, **options)
            optimized = _for_xdsl(best.mlir, ctx.allow_unregistered)
        op.detach_region(op.body)
        op.add_region(optimized.detach_region(optimized.body))
        op.attributes = optimized.attributes


@dataclass(frozen=True)
class AsyncSplitPass(ModulePass):
    """Make all that follows a `csl_stencil.apply` wait for its exchange."""

    name = "tilesat-csl-async"

    task_ids: tuple[int, ...] = ()
    """The local task IDs that the pass may bind. One is enough; the default is 8 to 15."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        from tilesat.csl.async_split import split_async

        with _as_diagnostic():
            split_async(op, self.task_ids)


def _pins(settings: tuple[str, ...]) -> dict[str, str]:
    pins = {}
    for setting in settings:
        knob, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f'write each pin as "KNOB=VALUE", not as {setting!r}')
        pins[knob.strip()] = value
    return pins


def _for_xdsl(mlir: str, allow_unregistered: bool) -> ModuleOp:
    """The module, in ops that xDSL's own printer prints as tilesat's would."""
    from tilesat.ir.constants import dense, verbatim
    from tilesat.ir.ops.catalog import DEFINITIONS
    from tilesat.ir.reading import parse

    module = parse(mlir, "<tilesat>", allow_unregistered)
    for op in module.walk():
        if op.name in DEFINITIONS and not DEFINITIONS[op.name].fits_form(op):
            op.__class__ = type(type(op).__name__, (type(op),), {"print": Operation.print})
        for name, value in op.properties.items():
            if isinstance(value, DenseIntOrFPElementsAttr) and _is_false_splat(value):
                op.properties[name] = verbatim(f'dense<"0x{value.data.data.hex()}">', value.type)
            elif isinstance(value, DenseIntOrFPElementsAttr):  # xDSL expects no memoryview
                op.properties[name] = dense(value.type, bytes(value.data.data))
    return module


def _is_false_splat(value: DenseIntOrFPElementsAttr) -> bool:
    """xDSL takes `dense<[0.0, -0.0]>` for a splat."""
    data, size = value.data.data, value.get_element_type().compile_time_size
    return data[size:] != data[:-size] and value.is_splat()


@contextmanager
def _as_diagnostic() -> Iterator[None]:
    """xDSL's tools know a failed pass by their own exception, and tilesat's callers by ours."""
    try:
        yield
    except Error as error:
        both = type(type(error).__name__, (type(error), PassFailedException), {})
        raise both(str(error)) from None


UNIVERSE = Universe(
    all_passes={
        OptimizePass.name: lambda: OptimizePass,
        AsyncSplitPass.name: lambda: AsyncSplitPass,
    }
)
