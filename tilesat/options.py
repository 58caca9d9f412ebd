"""The options of one search, checked, as every stage sees them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import TYPE_CHECKING, Any

from tilesat.errors import InputError

if TYPE_CHECKING:
    from xdsl.ir import Dialect

Choice = str | int | bool
Config = Mapping[str, Choice]

CostModel = Callable[[str, Mapping[str, Any], float], float]
"""`cost(name, details, cycles) -> cycles`: reprices one node, given the built-in price."""


@dataclass(frozen=True)
class Limits:
    """When the saturation of one e-graph stops early."""

    iterations: int = 1000
    nodes: int = 2_000_000
    seconds: float | None = None  # off by default: a clock would make the output vary


@dataclass(frozen=True)
class Options:
    target: str = "cpu"  # a built-in name in lower case, or the path of a target file
    fast_math: bool = False
    noalias: bool = False
    tile: tuple[int | str, ...] | None = None  # a string such as "%arg3" names an index argument
    threads: int = 1
    grid: tuple[int, int] | None = None  # the most columns and rows of PEs
    expect: tuple[tuple[int, ...], ...] = ()  # for some calls, the size of every `?`, or of each
    records: tuple[str, ...] = ()  # the paths of tuning logs
    dialects: tuple["Dialect", ...] = ()
    allow_unregistered: bool = False
    rules: tuple[str, ...] = ()  # in order: "-name" is off, "name" is on, "x.egg" adds a file
    cost: CostModel | None = None
    extractor: str | Callable[..., Any] = "greedy"
    limits: Limits = field(default_factory=Limits)
    trace: bool = False  # also record each node's rule and price, to explain or export it

    def price(self, name: str, details: Mapping[str, Any], cycles: float) -> float:
        """What a node costs: the built-in `cycles`, unless the user's model says otherwise."""
        if self.cost is None:
            return cycles
        price = self.cost(name, details, cycles)
        if not isinstance(price, Real) or not price >= 0:
            raise InputError(f"cost: the price of {name} must be 0 or more cycles, not {price!r}")
        return float(price)
