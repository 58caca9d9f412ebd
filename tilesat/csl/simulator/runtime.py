"""The host's view of a simulated wafer: the methods of the SDK's `SdkRuntime`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilesat.csl.simulator.compiling import Compiled
from tilesat.csl.simulator.datatypes import Float, FunctionType, PointerType, Type
from tilesat.csl.simulator.hardware.dsd import MemoryDsd, select
from tilesat.csl.simulator.hardware.events import Events
from tilesat.csl.simulator.hardware.fabric import Fabric, Inbox
from tilesat.csl.simulator.hardware.memory import Pointer, Variable, displaced
from tilesat.csl.simulator.hardware.operations import Footprint
from tilesat.csl.simulator.hardware.pe import Pe
from tilesat.csl.simulator.hardware.program import Entry, Thread
from tilesat.csl.simulator.hardware.routers import Words
from tilesat.csl.simulator.hardware.transfers import from_wavelet
from tilesat.csl.simulator.problems import Problem, SimulationError
from tilesat.errors import InputError, unknown

MAX_PES = 1 << 16
_REPORTED = 12


class MemcpyOrder(Enum):
    ROW_MAJOR = 0
    """The host's array is [y][x][element]."""
    COL_MAJOR = 1
    """The same array in Fortran order: [element][x][y]."""


class MemcpyDataType(Enum):
    MEMCPY_32BIT = 4
    MEMCPY_16BIT = 2
    """Each element is the lower half of a 32-bit word on the host."""


@dataclass(frozen=True)
class Statistics:
    """Modelled figures. The arrays have one entry for each PE, at [y, x]."""

    cycles: NDArray[np.int64]
    """When each PE's last task ended. Copies to and from the host take no time."""
    compute_cycles: NDArray[np.int64]
    """Spent in DSD operations whose operands are all in memory."""
    data_bytes: NDArray[np.int64]
    bytes: NDArray[np.int64]
    """Variables, estimated code and runtime."""
    wavelets: int
    """Sent by PEs."""
    unread_wavelets: int
    """Still in queues or routers."""


@dataclass(eq=False)
class Request:
    """A command of the host, and the PEs that have yet to complete it."""

    name: str
    pending: set[Pe]


class Runtime:
    """Each PE works through the host's commands in order, and at its own pace."""

    def __init__(
        self, compiled: Compiled, seed: int | None = None, max_cycles: int | None = None
    ) -> None:
        self.compiled = compiled
        self._max_cycles = max_cycles
        self._events = Events(seed)
        layout = compiled.layout
        self._fabric = Fabric(compiled.machine, layout.routes, list(layout.configs))
        self._symbols = list(layout.names)
        self._streams = dict(layout.memcpy.streams if layout.memcpy else ())
        self._from_streams: dict[tuple[Pe, int], Inbox] = {}
        self._pes: list[Pe] = []
        self._requests: list[Request] = []
        self._state = "new"
        self._failure: SimulationError | None = None

    def get_id(self, name: str) -> int:
        if name not in self._symbols:
            raise unknown("exported symbol", name, self._symbols)
        return self._symbols.index(name)

    def load(self) -> None:
        self._require("new", "load() may be called only once")
        compiled = self.compiled
        if compiled.width * compiled.height > MAX_PES:
            raise InputError(
                f"{compiled.width} by {compiled.height} PEs are more than the {MAX_PES:,} that "
                "the simulator runs; simulate a smaller grid"
            )
        for (y, x), number in np.ndenumerate(compiled.layout.tiles):
            pe = Pe(x, y, compiled.programs[number], self._events, self._fabric)
            self._pes.append(pe)
            for color in self._colors("D2H"):
                self._from_streams[pe, color] = self._fabric.to_host(x, y, color)
        self._state = "loaded"

    def run(self) -> None:
        self._require("loaded", "call run() once, after load()")
        self._state = "running"
        for pe in self._pes:
            pe.wake()

    def stop(self) -> None:
        """Wait for every command, and for whatever the PEs still have to do."""
        self._require("running", "call stop() once, after run()")
        self._wait(None)
        self._state = "stopped"

    def launch(self, name: str, *arguments: Any, nonblock: bool = False) -> Request:
        """Call an exported function on every PE.

        With a seed, this returns at once as if `nonblock` were set, so that a fast PE may start
        the next command while a slow one is still in this one.
        """
        type = self.compiled.layout.names[self._symbols[self.get_id(name)]].type
        if not isinstance(type, FunctionType):
            raise InputError(f"{name!r} is not a function")
        if len(arguments) != len(type.parameters):
            raise InputError(
                f"{name!r} takes {len(type.parameters)} arguments, not {len(arguments)}"
            )
        values = [_argument(name, *pair) for pair in zip(arguments, type.parameters, strict=True)]

        def start(request: Request, pe: Pe) -> Thread | None:
            entry = pe.program.exports.get(name)
            if not isinstance(entry, Entry):
                raise Problem(f"the host launches {name!r}, which this PE does not export")
            pe.launch = entry, partial(request.pending.discard, pe)
            pe.clock = max(pe.clock, self._events.now) + pe.machine.task_switch_cycles
            return pe.program.code(entry)(pe, *values)

        shuffled = self._events.random is not None
        return self._submit(f"launch of {name!r}", self._pes, start, nonblock or shuffled)

    def call(self, name: str, arguments: Sequence[Any], nonblock: bool = False) -> Request:
        """`launch`, with the arguments as the 32-bit words that carry them."""
        return self.launch(
            name, *(_Word(word) for word in _words(np.asarray(arguments))), nonblock=nonblock
        )

    def memcpy_h2d(
        self, to: int, data: NDArray[Any], px: int, py: int, w: int, h: int, count: int, *,
        streaming: bool = False, order: MemcpyOrder = MemcpyOrder.ROW_MAJOR,
        data_type: MemcpyDataType = MemcpyDataType.MEMCPY_32BIT, nonblock: bool = False,
    ) -> Request:  # fmt: skip
        """Copy `count` elements to each PE of a rectangle: to a symbol or a stream's color."""
        columns = self._columns(np.array(data), px, py, w, h, count, order)
        name = self._target(to, "H2D", streaming)

        def copy(request: Request, pe: Pe) -> None:
            if not streaming:
                self._access(pe, name, columns[pe], data_type, write=True)
            elif inbox := self._fabric.inboxes.get((pe.x, pe.y, to)):
                inbox.put(columns[pe], self._events.now + count)
            else:
                raise Problem(f"the host streams on color {to}, which has no input queue here")
            request.pending.discard(pe)

        return self._submit(f"memcpy_h2d to {name}", list(columns), copy, nonblock)

    def memcpy_h2d_rowbcast(
        self, to: int, data: NDArray[Any], px: int, py: int, w: int, h: int, count: int, **how: Any
    ) -> Request:
        """Copy the same `count` elements to each PE of a row. `data` has them for each row."""
        copies = _repeated(data, (h, 1, count), (h, w, count), how.get("order"))
        return self.memcpy_h2d(to, copies, px, py, w, h, count, **how)

    def memcpy_h2d_colbcast(
        self, to: int, data: NDArray[Any], px: int, py: int, w: int, h: int, count: int, **how: Any
    ) -> Request:
        copies = _repeated(data, (1, w, count), (h, w, count), how.get("order"))
        return self.memcpy_h2d(to, copies, px, py, w, h, count, **how)

    def read_trace(self, x: int, y: int, key: str) -> list[Any]:
        """What a PE has recorded with `<debug>`."""
        if not (0 <= x < self.compiled.width and 0 <= y < self.compiled.height and self._pes):
            raise InputError(f"no program has run on PE ({x}, {y})")
        return self._pes[y * self.compiled.width + x].traces.get(key, [])

    def memcpy_d2h(
        self, data: NDArray[Any], source: int, px: int, py: int, w: int, h: int, count: int, *,
        streaming: bool = False, order: MemcpyOrder = MemcpyOrder.ROW_MAJOR,
        data_type: MemcpyDataType = MemcpyDataType.MEMCPY_32BIT, nonblock: bool = False,
    ) -> Request:  # fmt: skip
        """Fill `data` with `count` elements from each PE of a rectangle."""
        if not (isinstance(data, np.ndarray) and data.flags.c_contiguous and data.flags.writeable):
            raise InputError("memcpy_d2h needs a contiguous, writable NumPy array")
        columns = self._columns(data, px, py, w, h, count, order)
        name = self._target(source, "D2H", streaming)

        def copy(request: Request, pe: Pe) -> None:
            if streaming:
                inbox = self._from_streams[pe, source]
                inbox.listener = partial(copy, request, pe) if inbox.count < count else None
                if inbox.listener:
                    return
                columns[pe][:] = inbox.take(count)[0]
            else:
                self._access(pe, name, columns[pe], data_type, write=False)
            request.pending.discard(pe)

        return self._submit(f"memcpy_d2h from {name}", list(columns), copy, nonblock)

    def task_wait(self, request: Request) -> None:
        self._wait(request)

    def is_task_done(self, request: Request) -> bool:
        self._wait(request)  # simulated time passes only while the host waits
        return True

    def statistics(self) -> Statistics:
        """The figures so far, once all that the host has asked for is done."""
        if self._state == "new":
            raise InputError("call load() before statistics()")
        self._wait(None)

        def grid(figure: Callable[[Pe], int]) -> NDArray[np.int64]:
            figures = np.array([figure(pe) for pe in self._pes], np.int64)
            return figures.reshape(self.compiled.layout.tiles.shape)

        inboxes = [*self._fabric.inboxes.values(), *self._fabric.ports.values()]
        return Statistics(
            cycles=grid(lambda pe: pe.clock),
            compute_cycles=grid(lambda pe: pe.compute_cycles),
            data_bytes=grid(lambda pe: pe.program.data_bytes),
            bytes=grid(lambda pe: pe.program.bytes),
            wavelets=sum(pe.datapath.wavelets_sent for pe in self._pes),
            unread_wavelets=sum(inbox.count for inbox in inboxes),
        )

    def _require(self, state: str, otherwise: str) -> None:
        if self._state != state:
            raise InputError(otherwise)

    def _colors(self, way: str) -> list[int]:
        return [color for name, color in self._streams.items() if way in name]

    def _target(self, number: int, way: str, streaming: bool) -> str:
        if streaming:
            if number not in self._colors(way):
                raise InputError(f"color {number} is not a MEMCPY{way} stream of the layout")
            return f"stream {number}"
        if number not in range(len(self._symbols)):
            raise InputError(f"{number!r} is not a symbol's ID; get one with get_id()")
        return self._symbols[number]

    def _columns(
        self, data: NDArray[Any], px: int, py: int, w: int, h: int, count: int, order: MemcpyOrder
    ) -> dict[Pe, Words]:
        """Each PE's part of the host's array, as a view."""
        self._require("running", "copies need a running program: call load() and run() first")
        px, py, w, h, count = map(int, (px, py, w, h, count))
        width, height = self.compiled.width, self.compiled.height
        if min(px, py) < 0 or min(w, h, count) < 1 or px + w > width or py + h > height:
            raise InputError(
                f"cannot copy {count} elements for each of {w} by {h} PEs from ({px}, {py}): "
                f"the program's rectangle is {width} by {height}"
            )
        words = _words(data)
        if words.size != w * h * count:
            raise InputError(f"the host's array has {words.size} elements, not {w}*{h}*{count}")
        cube = words.reshape((h, w, count), order="C" if order == MemcpyOrder.ROW_MAJOR else "F")
        return {self._pes[(py + y) * width + px + x]: cube[y, x] for y, x in np.ndindex(h, w)}

    def _access(
        self, pe: Pe, name: str, column: Words, data_type: MemcpyDataType, write: bool
    ) -> None:
        symbol = pe.program.exports.get(name)
        if not isinstance(symbol, Variable):
            raise Problem(f"the host copies {name!r}, which this PE does not export as a variable")
        base = Pointer(symbol, symbol.start)
        if isinstance(symbol.type, PointerType):
            base = displaced(pe.memory.load(symbol.type, base), 0)
        size = data_type.value
        try:
            selection = select(MemoryDsd(base, (len(column),), (1,)), size)
            pe.datapath.check(Footprint(selection if write else None, (selection,)))
        except Problem as problem:
            cause = str(problem).replace("this DSD", "it")
            raise Problem(f"the host's copy of {name!r}: {cause}") from None
        view = pe.memory.views[f"uint{8 * size}"]
        if write:
            view[selection.elements] = column
        else:
            column[:] = view[selection.elements]

    def _submit(
        self,
        name: str,
        pes: list[Pe],
        command: Callable[[Request, Pe], Thread | None],
        nonblock: bool,
    ) -> Request:
        self._require("running", "commands need a running program: call load() and run() first")
        request = Request(name, set(pes))
        self._requests = [*(earlier for earlier in self._requests if earlier.pending), request]
        for pe in pes:
            pe.commands.append(partial(command, request))
            pe.wake()
        if not nonblock:
            self._wait(request)
        return request

    def _wait(self, request: Request | None) -> None:
        """Simulate until a request is complete or, given none, until nothing more happens."""
        if self._failure:
            raise self._failure
        events, limit = self._events, self._max_cycles
        try:
            with np.errstate(all="ignore"):
                while (request is None or request.pending) and events.step():
                    if limit is not None and events.now > limit:
                        raise SimulationError(
                            f"the program is still running after {limit:,} cycles"
                        )
            if request is None or request.pending:
                self._check_for_deadlock()
        except SimulationError as error:
            self._failure = error
            raise

    def _check_for_deadlock(self) -> None:
        oldest = next((request for request in self._requests if request.pending), None)
        if oldest is None:
            return
        waits = [f"{pe}: {wait}" for pe in self._pes for wait in pe.waits()]
        waits = waits or [f"{pe}: has sent too little" for pe in self._pes if pe in oldest.pending]
        if len(waits) > _REPORTED:
            waits[_REPORTED:] = [f"and {len(waits) - _REPORTED} more"]
        headline = f"deadlock: the host's {oldest.name} waits on {len(oldest.pending)} PEs"
        raise SimulationError("\n  ".join([headline, *waits]))


class _Word(int):
    """An argument that is already 32 raw bits."""


def _words(data: NDArray[Any]) -> Words:
    if data.size and data.dtype.itemsize != 4:
        raise InputError(f"the host's array has to have 32-bit elements, not {data.dtype}")
    return data.ravel().view(np.uint32)


def _repeated(
    data: NDArray[Any], shape: tuple[int, ...], whole: tuple[int, ...], order: MemcpyOrder | None
) -> NDArray[Any]:
    if data.size != np.prod(shape):
        raise InputError(f"the host's array has {data.size} elements, not {np.prod(shape)}")
    letter: Any = "F" if order == MemcpyOrder.COL_MAJOR else "C"
    return np.broadcast_to(data.ravel().reshape(shape, order=letter), whole).ravel(letter)


def _argument(function: str, value: Any, type: Type) -> Any:
    """The SDK sends an argument's bits, so a NumPy scalar has to be of the right kind and width."""
    if isinstance(value, _Word):
        return from_wavelet(value, type)
    array = np.asarray(value)
    floating = isinstance(type, Float)
    if array.ndim == 0 and array.dtype.kind in ("f" if floating else "iub"):
        if isinstance(type, Float):
            if not isinstance(value, np.generic) or array.itemsize == type.size:
                return type.round(value)
        elif -(1 << 8 * (type.size or 0) - 1) <= int(value) < 1 << 8 * (type.size or 0):
            return from_wavelet(int(value) & 0xFFFFFFFF, type)
    raise InputError(f"{function!r} takes a {type}, which {value!r} is not")
