"""From a plan to a `csl_wrapper.module`, and from that to all the files that the SDK needs."""

import json
from importlib import resources
from string import Template
from typing import Any

from xdsl.dialects import csl, csl_wrapper
from xdsl.dialects.builtin import ModuleOp

from tilesat.csl.async_split import split_async
from tilesat.csl.wafer.forall import Forall
from tilesat.csl.writing.columns import write_program
from tilesat.csl.writing.links import layout_parts, program_parts
from tilesat.csl.writing.manifest import blocks_manifest, columns_manifest
from tilesat.csl.writing.outlining import new_wrapper, outline
from tilesat.csl.writing.printer import Printer
from tilesat.csl.writing.widths import choose_widths
from tilesat.extract.stencils.plan import PePlan
from tilesat.extract.wafer.plan import WaferPlan
from tilesat.ir.printing import to_text
from tilesat.targets.wse import Machine

LOOP_TASK = 8
"""The local task of the async split. Exchanges and other transfers have those after it."""
_PES_PER_CHANNEL = 64
"""On fewer, a copy from the host is too short for one more channel to help."""


def write_columns(plan: PePlan) -> tuple[ModuleOp, dict[str, str]]:
    """For a stencil program with one column on each PE."""
    width, height, _ = plan.program.grid.shape
    wrapper = new_wrapper(plan.program.function.sym_name, width, height, plan.machine.name)
    write_program(plan, wrapper.program_module.block)
    module, printer = _printed(wrapper)
    way, radius = "multicast" if plan.radius else "neighbours", plan.radius
    sizes = {"width": width, "height": height, "radius": radius}
    return module, {
        "layout.csl": _fill(f"{way}_layout.csl", exports=printer.exports, **sizes),
        "pe.csl": _fill("columns_pe.csl", body=printer.text, **sizes),
        "exchange.csl": _fill("exchange.csl", way=f"{way}.csl"),
        f"{way}.csl": _fill(f"{way}.csl", radius=radius, turns=radius + 1),
        **{name: _packaged(name) for name in ("link.csl", *sorted(printer.imports))},
        **_host_files(columns_manifest(plan.program, plan.machine), plan.machine, width, height),
    }


def write_blocks(plan: WaferPlan) -> tuple[ModuleOp, dict[str, str]]:
    """For a program whose arrays are cut into blocks."""
    (width, height), forall = plan.grid, Forall(plan)
    as_forall = to_text(ModuleOp([forall.op]))
    wrapper = new_wrapper(plan.program.function.sym_name, width, height, plan.machine.name)
    outline(forall.op, wrapper.program_module.block)
    module, printer = _printed(wrapper)
    routes, links = layout_parts(plan.links), program_parts(plan.links, plan.machine)
    return module, {
        "layout.csl": _fill(
            "blocks_layout.csl", width=width, height=height, exports=printer.exports, **routes
        ),
        "pe.csl": _fill("blocks_pe.csl", body=printer.text, **links),
        **{name: _packaged(name) for name in sorted(printer.imports)},
        **_host_files(blocks_manifest(plan, forall.symbols), plan.machine, width, height),
        "forall.mlir": as_forall,
    }


def _printed(wrapper: csl_wrapper.ModuleOp) -> tuple[ModuleOp, Printer]:
    block = wrapper.program_module.block
    block.add_op(csl_wrapper.YieldOp([], []))
    for function in (op for op in block.ops if isinstance(op, csl.FuncOp)):
        choose_widths(function)
    module = ModuleOp([wrapper])
    split_async(module, (LOOP_TASK,))
    return module, Printer(wrapper)


def _host_files(manifest: Any, machine: Machine, width: int, height: int) -> dict[str, str]:
    """Each channel of memcpy serves some rows of PEs."""
    commands = _fill(
        "commands.sh",
        arch=machine.name,
        dims=f"{width + machine.memcpy_margin[0]},{height + machine.memcpy_margin[1]}",
        fabric=",".join(map(str, machine.fabric)),
        channels=min(machine.memcpy_channels, height, -(-width * height // _PES_PER_CHANNEL)),
    )
    program = json.dumps(manifest) + "\n"
    return {"run.py": _packaged("run.py"), "program.json": program, "commands.sh": commands}


def _packaged(name: str) -> str:
    return resources.files("tilesat.csl.writing.files").joinpath(name).read_text("utf-8")


def _fill(name: str, **values: object) -> str:
    return Template(_packaged(name)).substitute(values)
