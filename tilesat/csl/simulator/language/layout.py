"""What a `layout` block declares: the rectangle, each PE's program and routes, exported names."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilesat.csl.simulator.datatypes import Type
from tilesat.csl.simulator.hardware.routers import ColorConfig
from tilesat.csl.simulator.language.lanes import Lanes
from tilesat.csl.simulator.language.values import Known
from tilesat.csl.simulator.problems import Problem, Where
from tilesat.errors import InputError

STREAMS = [f"MEMCPY{way}_{number}" for way in ("H2D", "D2H") for number in range(1, 5)]


class TileCode(NamedTuple):
    """A file and its parameters. All PEs that have the same share one compiled program."""

    file: str
    params: tuple[tuple[str, Known], ...]


class Route(NamedTuple):
    color: int
    config: ColorConfig


class Placement(NamedTuple):
    xs: NDArray[Any]
    ys: NDArray[Any]
    what: TileCode | Route
    where: Where


class ExportedName(NamedTuple):
    type: Type
    mutable: bool
    where: Where


@dataclass(frozen=True)
class Memcpy:
    """The parameters of memcpy for a PE. PEs that differ only in their column share a program."""

    width: int
    height: int
    streams: tuple[tuple[str, int], ...]
    """The colors of streaming copies, by names such as MEMCPYH2D_1."""
    column: Any = field(default=None, compare=False)


@dataclass(eq=False)
class Layout:
    file: str
    params: tuple[tuple[str, Known], ...] = ()
    width: int = 0
    height: int = 0
    memcpy: Memcpy | None = None
    names: dict[str, ExportedName] = field(default_factory=dict)
    lanes: Lanes = field(default_factory=Lanes)
    codes: dict[TileCode, Where] = field(default_factory=dict)
    tiles: NDArray[np.int32] = field(default_factory=lambda: np.zeros((0, 0), np.int32))
    """At [y, x], the position of the PE's program among `codes`."""
    configs: dict[ColorConfig, int] = field(default_factory=dict)
    routes: dict[int, NDArray[np.int32]] = field(default_factory=dict)
    """For each color, at [y, x], the position of its configuration among `configs`, or -1."""

    def place(self, x: Known, y: Known, what: TileCode | Route, where: Where) -> None:
        if not self.width:
            raise Problem("call @set_rectangle first")
        for name, value, extent in (("x", x.lanes, self.width), ("y", y.lanes, self.height)):
            for bound in (np.min(value), np.max(value)):
                if not 0 <= bound < extent:
                    rectangle = f"{self.width} by {self.height} rectangle"
                    raise Problem(f"{name} = {bound} is outside the {rectangle}")
        spread = self.lanes.spread
        self.lanes.effects.append(Placement(spread(x.lanes), spread(y.lanes), what, where))

    def finish(self, where: Where) -> None:
        """Fill the grids, once no placement can be taken back."""
        if not self.width:
            raise InputError(f"{where}: the layout never calls @set_rectangle")
        self.tiles = np.full((self.height, self.width), -1, np.int32)
        numbers: dict[TileCode, int] = {}
        for xs, ys, what, at in self.lanes.effects:
            if isinstance(what, Route):
                self.set_route(xs, ys, what, at)
            else:
                self.codes.setdefault(what, at)
                _fill(self.tiles, xs, ys, numbers.setdefault(what, len(numbers)), f"{at}: the code")
        if (missing := np.argwhere(self.tiles < 0)).size:
            y, x = missing[0]
            raise InputError(f"{where}: PE ({x}, {y}) has no code; call @set_tile_code for it")

    def set_route(self, xs: NDArray[Any], ys: NDArray[Any], route: Route, where: Where) -> None:
        if route.color not in self.routes:
            self.routes[route.color] = np.full((self.height, self.width), -1, np.int32)
        number = self.configs.setdefault(route.config, len(self.configs))
        _fill(self.routes[route.color], xs, ys, number, f"{where}: color {route.color}")


def _fill(grid: NDArray[Any], xs: NDArray[Any], ys: NDArray[Any], value: int, what: str) -> None:
    cells = np.sort((ys * grid.shape[1] + xs).ravel(), kind="stable")
    flat = grid.reshape(-1)
    repeated = np.concatenate([cells[flat[cells] >= 0], cells[1:][cells[1:] == cells[:-1]]])
    if repeated.size:
        y, x = divmod(repeated[0], grid.shape[1])
        raise InputError(f"{what} of PE ({x}, {y}) is set twice")
    flat[cells] = value
