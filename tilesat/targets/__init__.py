"""CPU targets: built in, detected from the host, or read from a file."""

from pathlib import Path

from tilesat.errors import unknown
from tilesat.options import Options
from tilesat.targets.costs import Costs
from tilesat.targets.cpu import BUILT_IN, Cache, CpuTarget
from tilesat.targets.files import read_target
from tilesat.targets.host import host_target
from tilesat.targets.wse import MACHINES

__all__ = ["BUILT_IN", "Cache", "Costs", "CpuTarget", "costs_of", "cpu_target"]


def cpu_target(options: Options) -> CpuTarget:
    """The description that `options.target` names."""
    name = options.target
    if name == "cpu":
        return host_target()
    if name in BUILT_IN:
        return BUILT_IN[name]
    path = Path(name)
    if path.suffix or len(path.parts) > 1 or path.exists():
        return read_target(path)
    raise unknown("target", name, ["cpu", "wse2", "wse3", *BUILT_IN])


def costs_of(options: Options) -> Costs:
    """The cost model's constants. Scalar code on a wafer is priced with the built-in ones."""
    return Costs() if options.target in MACHINES else cpu_target(options).costs
