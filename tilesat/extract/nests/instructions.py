"""What the ops of a body cost, on a scalar or on one vector."""

from dataclasses import dataclass

from tilesat.egraph.nests.body import FMA, LOAD, OUTER
from tilesat.ir.dots import DOTS


@dataclass(frozen=True)
class Instruction:
    multiplier: float = 0.0  # slots on the FMA ports
    simple: float = 0.0  # slots on any vector port
    latency: float = 1.0  # in units of the FMA latency
    registers: int = 0  # for its constants and temporaries
    lane_by_lane: bool = False  # there is no vector form


_SIMPLE = Instruction(simple=1, latency=0.25)
_MULTIPLY = Instruction(multiplier=1)
_DIVIDE = Instruction(multiplier=9, latency=3)
_POLYNOMIAL = Instruction(multiplier=12, simple=8, latency=12, registers=4)
_INTEGER_DIVIDE = Instruction(multiplier=14, latency=4, lane_by_lane=True)

_KNOWN = {
    OUTER: Instruction(latency=0),
    FMA: _MULTIPLY,
    "arith.mulf": _MULTIPLY,
    **dict.fromkeys(DOTS, Instruction(multiplier=1, latency=1.25)),
    LOAD: Instruction(latency=2),
    "arith.muli": Instruction(multiplier=1.5, latency=1.5),
    "arith.negf": Instruction(latency=0),  # folds into its user
    **dict.fromkeys(("arith.addf", "arith.subf"), Instruction(simple=1.5)),
    **dict.fromkeys(("arith.divf", "math.sqrt", "math.rsqrt"), _DIVIDE),
    **dict.fromkeys(
        ("arith.maximumf", "arith.minimumf", "arith.maxnumf", "arith.minnumf"),
        Instruction(simple=5, latency=1.5, registers=2),  # NaNs and signed zeros need blends
    ),
    **dict.fromkeys(
        (f"arith.{name}{sign}i" for name in ("div", "rem", "ceildiv", "floordiv") for sign in "su"),
        _INTEGER_DIVIDE,
    ),
    "arith.remf": Instruction(multiplier=40, latency=10, lane_by_lane=True),
    **dict.fromkeys(
        (
            f"math.{name}"
            for name in (
                "absf", "absi", "ceil", "floor", "trunc", "round", "roundeven", "copysign",
                "ctlz", "cttz", "ctpop",
            )
        ),
        _SIMPLE,
    ),
}  # fmt: skip


def instruction(name: str) -> Instruction:
    return _KNOWN.get(name, _POLYNOMIAL if name.startswith("math.") else _SIMPLE)
