"""From a plan to a `csl_wrapper.module`, and from that to all the files that the SDK needs."""

import json
from importlib import resources
from string import Template

from xdsl.dialects.builtin import ModuleOp

from tilesat.csl.async_split import split_async
from tilesat.csl.writing.manifest import manifest
from tilesat.csl.writing.module import build_module
from tilesat.csl.writing.printer import Printer
from tilesat.extract.stencils.plan import PePlan

LOOP_TASK = 8
"""The local task of the async split. exchange.csl has 9 and 10."""


def write(plan: PePlan) -> tuple[ModuleOp, dict[str, str]]:
    wrapper = build_module(plan)
    module = ModuleOp([wrapper])
    split_async(module, (LOOP_TASK,))
    printer = Printer(wrapper)
    machine = plan.machine
    width, height, _ = plan.program.grid.shape
    files = {
        "layout.csl": _fill("layout.csl", width=width, height=height, exports=printer.exports),
        "pe.csl": _fill("pe.csl", width=width, height=height, body=printer.text),
        "exchange.csl": _packaged("exchange.csl"),
        **{name: _packaged(name) for name in sorted(printer.imports)},
        "run.py": _packaged("run.py"),
        "program.json": json.dumps(manifest(plan.program, machine)) + "\n",
        "commands.sh": _fill(
            "commands.sh",
            arch=machine.name,
            dims=f"{width + machine.memcpy_margin[0]},{height + machine.memcpy_margin[1]}",
            fabric=",".join(map(str, machine.fabric)),
        ),
    }
    return module, files


def _packaged(name: str) -> str:
    return resources.files("tilesat.csl.writing.files").joinpath(name).read_text("utf-8")


def _fill(name: str, **values: object) -> str:
    return Template(_packaged(name)).substitute(values)
