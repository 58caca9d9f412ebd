"""A processing element: it picks tasks, runs their code, and starts microthreads."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np

from tilesat.csl.simulator.datatypes import U16, array_of
from tilesat.csl.simulator.hardware.dsd import (
    FabricDsd,
    Fifo,
    Loaded,
    MemoryDsd,
    Register,
    Selection,
    defined,
    select,
    with_offset,
)
from tilesat.csl.simulator.hardware.events import Events
from tilesat.csl.simulator.hardware.fabric import Action, Fabric, Inbox, Link
from tilesat.csl.simulator.hardware.memory import Pointer
from tilesat.csl.simulator.hardware.operations import Footprint, Operation, plan
from tilesat.csl.simulator.hardware.program import Entry, Program, Thread
from tilesat.csl.simulator.hardware.routers import Control
from tilesat.csl.simulator.hardware.transfers import Datapath, Outlet, Transfer, from_wavelet
from tilesat.csl.simulator.problems import Problem, SimulationError

TIMESTAMP = array_of((3,), U16)
_COMMAND, _SIGNAL = 64, 65
"""Where the host's next command, and the next signal, stand among the task IDs."""
_TIME_SLICE = 256


class _Signal(NamedTuple):
    """A control task or a teardown handler that is to run."""

    entry: Entry
    arguments: tuple[Any, ...]
    arrival: int
    inbox: Inbox | None = None
    after: int = 0
    """How many wavelets must have been taken from `inbox` before."""


class Pe:
    """The translation of a program calls the public methods of this class."""

    def __init__(self, x: int, y: int, program: Program, events: Events, fabric: Fabric) -> None:
        self.x, self.y = x, y
        self.program, self.machine = program, program.machine
        self.events, self.fabric = events, fabric
        self.memory = program.image.copy()
        self.datapath = Datapath(self.memory, events)
        self.clock = 0
        self.compute_cycles = 0
        self.slice_ends = 0
        """When a loop should next let other events catch up."""
        self.commands: deque[Callable[[Pe], Thread | None]] = deque()
        self.launch: tuple[Entry, Action] | None = None
        """The launched function that holds the command stream, and who waits for it."""
        self.frames: set[str] = set()
        self.traces: dict[str, list[Any]] = {}
        self.unprinted = ""
        fabric.receivers[x, y] = self

        self._registers = dict(program.registers)
        self._signals: list[_Signal] = []
        self._fifos: dict[Fifo, Inbox] = {}
        self._activated, self._blocked = set(program.activated), set(program.blocked)
        self._thread: Thread | None = None
        self._awake = False
        self._running = False
        self._last_task = _COMMAND
        self._counter = 0
        self._counting_since: int | None = None
        self._ended: list[Transfer] = []
        self._outlets: dict[int, Outlet] = {}
        self._inboxes: dict[int, Inbox] = {}
        for queue, color in program.input_queues.items():
            name = f"input queue {queue} (color {color}) of {self}"
            inbox = Inbox(name, self.machine.input_queue_words[queue])
            self._inboxes[queue] = fabric.inboxes[x, y, color] = inbox
        self._data_tasks: dict[int, Inbox] = {}
        for task, color in program.data_tasks.items():  # on the WSE-2, one may lack a named queue
            unnamed = Inbox(f"color {color} of {self}", min(self.machine.input_queue_words))
            self._data_tasks[task] = fabric.inboxes.setdefault((x, y, color), unnamed)
            self._data_tasks[task].listener = self.wake

    def __str__(self) -> str:
        return f"PE ({self.x}, {self.y})"

    # Tasks

    def wake(self) -> None:
        if not self._awake:
            self._awake = True
            self.events.at(self.clock + self.events.delay(), self._run)

    def activate(self, task: int) -> None:
        if task not in self.program.tasks:
            raise Problem(f"task ID {task} is activated, but no task is bound to it")
        self._activated.add(task)
        if task not in self._blocked:
            self.wake()

    def block(self, task: int) -> None:
        self._blocked.add(task)

    def unblock(self, task: int) -> None:
        self._blocked.discard(task)
        if task in self._activated or task in self._data_tasks:
            self.wake()

    def receive_control(self, color: int, control: Control, arrival: int) -> None:
        if entry := self.program.control_tasks.get(control.task):
            data = tuple(from_wavelet(control.word & 0xFFFF, type) for type in entry.parameters)
            inbox = self.fabric.inboxes.get((self.x, self.y, color))
            after = inbox.taken + inbox.count if inbox else 0
            self._signals.append(_Signal(entry, data, arrival, inbox, after))
            self.wake()

    def tear_down(self, color: int, cycle: int) -> None:
        if entry := self.program.teardown_handlers.get(color):
            self._signals.append(_Signal(entry, (), cycle))
            self.wake()

    def _run(self) -> None:
        try:
            if self._thread is None:
                self._thread = self._next_thread()
            if self._thread is None:
                self._awake = False
                return
            self.clock = max(self.clock, self.events.now)
            self.slice_ends = self.clock + _TIME_SLICE
            self._running = True
            for sleeps in self._thread:
                if sleeps:
                    break
                if self.events.due(self.clock) or self.clock > self.slice_ends:
                    self.events.at(self.clock, self._run)
                    return
            else:
                self._thread = None
                self.events.at(self.clock, self._run)
            self._running = False
            self._release()
        except (Problem, RecursionError) as problem:
            where = self.program.locate(problem.__traceback__) or self.program.file
            cause = problem if isinstance(problem, Problem) else "the stack overflows"
            raise SimulationError(f"{where}: on {self}: {cause}") from None

    def _next_thread(self) -> Thread | None:
        """Start the next ready task in rotation or, given a seed, any that is ready."""
        while True:
            ready = self._activated - self._blocked
            signals = [s for s in self._signals if not s.inbox or s.inbox.taken >= s.after]
            for task, inbox in self._data_tasks.items():
                is_behind = any(signal.inbox is inbox for signal in signals)
                if inbox.count and not (inbox.reader or is_behind or task in self._blocked):
                    ready.add(task)
            if signals:
                ready.add(_SIGNAL)
            if self.commands and not self.launch:
                ready.add(_COMMAND)
            if not ready:
                return None
            if self.events.random:
                task = self.events.random.choice(sorted(ready))
            else:
                task = min([id for id in ready if id > self._last_task] or ready)
            self._last_task = task
            if task == _SIGNAL:
                self._signals.remove(signal := signals[0])
                start = max(self.clock, self.events.now, signal.arrival)
                self.clock = start + self.machine.task_switch_cycles
                return self.program.code(signal.entry)(self, *signal.arguments)
            if task != _COMMAND:
                return self._start_task(task)
            if thread := self.commands.popleft()(self):
                return thread

    def _start_task(self, task: int) -> Thread:
        entry = self.program.tasks[task]
        self._activated.discard(task)
        start, arguments = self.events.now, []
        if task in self._data_tasks:
            words, arrival = self._data_tasks[task].take(1)
            start = max(start, arrival)
            for i, type in enumerate(entry.parameters):
                arguments.append(from_wavelet(int(words[0]) >> 16 * i, type))
        self.clock = max(self.clock, start) + self.machine.task_switch_cycles
        return self.program.code(entry)(self, *arguments)

    def enter(self, function: str) -> None:
        if function in self.frames:
            raise Problem(
                "recursion is not modelled for a function with arrays or addressed locals"
            )
        self.frames.add(function)

    # The libraries

    def unblock_cmd_stream(self) -> None:
        if self.launch:
            (_, finished), self.launch = self.launch, None
            finished()

    def enable_tsc(self) -> None:
        if self._counting_since is None:
            self._counting_since = self.clock

    def disable_tsc(self) -> None:
        self._counter, self._counting_since = self._cycles_counted(), None

    def reset_tsc_counter(self) -> None:
        self._counter -= self._cycles_counted()

    def get_timestamp(self, pointer: Pointer) -> None:
        cycles = self._cycles_counted()
        self.memory.store(TIMESTAMP, pointer, [cycles >> shift & 0xFFFF for shift in (0, 16, 32)])

    def _cycles_counted(self) -> int:
        since = self._counting_since
        return self._counter + (0 if since is None else self.clock - since)

    @cached_property
    def generator(self) -> np.random.Generator:
        return np.random.default_rng((self.x, self.y))

    def seed(self, seed: int) -> None:
        self.generator = np.random.default_rng(seed)

    # DSD operations

    def load_register(self, register: Register, loaded: Loaded) -> None:
        for transfer in self.datapath.transfers:
            if register in transfer.registers:
                raise Problem(f"{register} is still in use by {transfer.plan.operation}")
        self._registers[register] = loaded

    def with_registers(
        self,
        forms: tuple[Operation, Operation],
        operands: tuple[Any, ...],
        scalar: Any,
        index: int | None,
        *asynchrony: int | None,
    ) -> bool:
        """Run an operation that has a DSR among its operands, and say whether to sleep.

        `forms` are the operation as it is written, and as an asynchronous one.
        """
        operation, machine = forms[0], self.machine
        registers = [operand for operand in operands if isinstance(operand, Register)]
        for register in registers:
            if register not in self._registers:
                raise Problem(f"nothing was loaded to {register}")
            if (loaded := self._registers[register]).asynchronous:
                operation = forms[1]
                given = loaded.microthread, loaded.activate, loaded.unblock
                asynchrony = tuple(
                    a if b is None else b for a, b in zip(asynchrony, given, strict=True)
                )
        dsds = tuple(self._registers[o].dsd if isinstance(o, Register) else o for o in operands)
        is_loaded = not any(isinstance(operand, MemoryDsd | FabricDsd) for operand in operands)
        setup = machine.register_op_cycles if is_loaded else machine.dsd_setup_cycles
        is_transfer = any(isinstance(dsd, FabricDsd | Fifo) for dsd in dsds)
        if is_transfer:
            microthread, activate, unblock = asynchrony
            self.transfer(operation, dsds, scalar, index, microthread, activate, unblock, setup)
            self.datapath.transfers[-1].registers = registers
        elif operation.asynchronous:
            raise Problem("only an operation with a fabric operand can be asynchronous")
        else:
            self.compute(operation, dsds, scalar, index, setup)
        for register in set(registers):
            loaded = self._registers[register]
            if loaded.save_address and isinstance(dsd := loaded.dsd, MemoryDsd):
                types = operation.instruction.result, *operation.instruction.sources
                size = types[operands.index(register)].alignment
                moved = with_offset(dsd, dsd.length * dsd.strides[0], size)
                self._registers[register] = loaded._replace(dsd=moved)
        return is_transfer and not operation.asynchronous

    def compute(
        self,
        operation: Operation,
        operands: tuple[Any, ...],
        scalar: Any,
        index: int | None,
        setup: int,
    ) -> None:
        """Run an operation whose operands are all in memory."""
        planned = plan(operation, operands, index, None)
        self.datapath.check(planned.footprint)
        planned.write(
            self.memory, cast(Selection, planned.destination), [scalar], 0, planned.length
        )
        cycles = setup + planned.cycles
        self.compute_cycles += cycles
        self.clock = self.datapath.occupy(self.clock, cycles)

    def elements(
        self, dsds: Sequence[MemoryDsd], sizes: Sequence[int], writes: bool
    ) -> Iterator[Any]:
        """For each step of an `@map`, a pointer into each DSD. The last is written if `writes`."""
        selections = [select(defined(dsd), size) for dsd, size in zip(dsds, sizes, strict=True)]
        self.datapath.check(Footprint(selections[-1] if writes else None, tuple(selections)))
        start, before = self.clock, self.compute_cycles
        pointers = ([Pointer(s.variable, int(at)) for at in s.addresses()] for s in selections)
        yield from zip(*pointers, strict=False)  # the shortest ends the loop
        self.clock += self.machine.map_setup_cycles
        self.compute_cycles = before + self.clock - start

    def transfer(
        self,
        operation: Operation,
        operands: tuple[Any, ...],
        scalar: Any,
        index: int | None,
        microthread: int | None,
        activate: int | None,
        unblock: int | None,
        setup: int,
    ) -> None:
        """Start an operation with a fabric operand. Unless it is asynchronous, sleep afterwards."""
        planned = plan(operation, operands, index, microthread)
        if activate is not None and activate not in self.program.tasks:
            raise Problem(f".activate names task ID {activate}, but no task is bound to it")
        to = planned.destination
        outlet = None if isinstance(to, Selection) else self._outlet(to, operation)
        inboxes = list(map(self._inbox, planned.inputs))
        self.clock += setup
        finished = partial(self._finish, activate, unblock)
        Transfer(self.datapath, planned, inboxes, outlet, scalar, index, finished).start(self.clock)

    def _finish(self, activate: int | None, unblock: int | None, transfer: Transfer) -> None:
        self._ended.append(transfer)
        if not self._running:
            self._release()
        if activate is not None:
            self.activate(activate)
        if unblock is not None:
            self.unblock(unblock)
        if self._signals:
            self.wake()
        if not transfer.plan.operation.asynchronous:
            self._run()

    def _release(self) -> None:
        """Free the queues, microthreads and memory of the operations that have ended.

        This waits until no task is running, since a task cannot tell that one has ended: if it
        gets away with reusing them, that is luck.
        """
        while self._ended:
            self.datapath.transfers.remove(self._ended.pop())

    def _inbox(self, dsd: FabricDsd | Fifo) -> Inbox:
        if isinstance(dsd, Fifo):
            return self._fifos.setdefault(dsd, Inbox(f"the FIFO in {dsd.buffer.name!r}", 0))
        if dsd.queue not in self._inboxes:
            raise Problem(f"input queue {dsd.queue} is not initialized; use @initialize_queue")
        _check_color(dsd, self.program.input_queues[dsd.queue])
        return self._inboxes[dsd.queue]

    def _outlet(self, dsd: FabricDsd | Fifo, operation: Operation) -> Outlet:
        if isinstance(dsd, Fifo):
            words = (dsd.buffer.end - dsd.buffer.start) // operation.instruction.result.alignment
            return Outlet(self.fabric, (self.x, self.y, 0), 0, Link(self._inbox(dsd), words, 0))
        queue = dsd.queue
        color = (
            self.program.output_queues.get(queue) if self.machine.queues_own_colors else dsd.color
        )
        if color is None:
            raise Problem(f"output queue {queue} is not initialized; use @initialize_queue")
        _check_color(dsd, color)
        last = self._outlets.get(queue)
        place = self.x, self.y, color
        if last is None or last.place != place:
            if last and any(link.room(0) < 0 for link in last.links):
                raise Problem(f"output queue {queue} still holds wavelets {last}")
            self.fabric.check_sender(place)
            self._outlets[queue] = Outlet(
                self.fabric, place, self.machine.output_queue_words[queue]
            )
        return self._outlets[queue]

    # Deadlocks

    def waits(self) -> list[str]:
        """What is stuck here, when nothing can run any more."""
        stuck = [transfer.waiting_for() for transfer in self.datapath.transfers]
        for task in sorted(self._blocked & self.program.tasks.keys()):
            inbox = self._data_tasks.get(task)
            if task in self._activated or (inbox and inbox.count):
                entry = self.program.tasks[task]
                stuck.append(f"task {entry.name!r} at {entry.where} is activated but blocked")
        if self.launch and not stuck:
            entry = self.launch[0]
            stuck.append(f"{entry.name!r} at {entry.where} never led to unblock_cmd_stream()")
        return stuck


def _check_color(dsd: FabricDsd, color: int) -> None:
    if dsd.color not in (None, color):
        raise Problem(f"this DSD has color {dsd.color}, but its queue is bound to color {color}")
