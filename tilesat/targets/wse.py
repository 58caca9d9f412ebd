"""What is known about the WSE-2 and WSE-3, as data that the cost model and the simulator share.

Sizes and IDs are from Cerebras's SDK documentation and examples. The rates and the fields under
"Fitted" follow published timings from the SDK's simulator, which docs/simulator.md lists. Those
under "Assumed" are our estimates. We measured nothing on hardware.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tilesat.errors import unknown

_ROUTINES = dict.fromkeys(("div", "inv", "sqrt", "invsqrt"), 30)
_ROUTINES |= dict.fromkeys(("exp", "log", "sin", "cos", "tanh"), 60) | {"pow": 120}


@dataclass(frozen=True, eq=False)
class Machine:
    """One generation of the wafer-scale engine."""

    name: str
    fabric: tuple[int, int]
    """Columns and rows of PEs."""
    local_task_ids: range
    input_queue_words: tuple[int, ...]
    """How many wavelets each input queue holds, by ID."""
    output_queue_words: tuple[int, ...]
    queues_own_colors: bool
    """Whether output queues are bound to a color, and data tasks to a queue instead of a color."""
    microthread_ids: range
    """The microthreads that an operation may ask for. Otherwise its queue's ID names one."""
    fabric_sources: int
    """How many operands of one operation may come from the fabric."""
    memcpy_input_queues: frozenset[int]
    memcpy_output_queues: frozenset[int]
    """A WSE-2 has none to itself: colors can share an output queue there."""
    memcpy_microthreads: frozenset[int]
    switched_colors: frozenset[int]
    registers: int
    """The DSRs in each of the three register files."""
    simd: Mapping[str, int]
    """Elements a cycle, by builtin. One that is not listed handles one."""

    memory_bytes: int = 48 * 1024
    """Per PE, for code and data together."""
    colors: range = range(24)
    memcpy_margin: tuple[int, int] = (7, 2)
    """The columns and rows that memcpy needs around a program."""
    memcpy_offsets: tuple[int, int] = (4, 1)
    """Those of them that lie west and north of it."""
    system_task_ids: frozenset[int] = frozenset({29, 30})
    memcpy_task_ids: frozenset[int] = frozenset({21, 22, 23, 27, 28, 30})
    memcpy_colors: frozenset[int] = frozenset({21, 22, 23})
    memcpy_channels: int = 16
    """The most that a program may use. Each serves some rows of PEs."""
    hop_cycles: int = 1
    """A link carries one 32-bit wavelet a cycle, and a wavelet crosses one link a cycle."""
    clock_hz: float = 850e6

    bank_period: int = 4
    """A multiply-add stalls a cycle if its two sources are a multiple of this many words apart."""

    # Fitted.
    dsd_setup_cycles: int = 15
    """Of a DSD operation, with its statement and the loads of its descriptors."""
    register_op_cycles: int = 1
    """The same for an operation whose operands are in DSRs already."""
    half_mac_cycles: int = 2
    """What an `@fmach` takes beyond its elements and its set-up."""
    map_setup_cycles: int = 26
    descriptor_cycles: int = 3
    """Changing a DSD at run time, or loading one to a DSR."""
    access_cycles: int = 5
    """Reading or writing an element whose address is computed at run time."""
    float_cycles: int = 4
    """A scalar float operation."""

    # Assumed.
    routine_cycles: Mapping[str, int] = field(default_factory=lambda: dict(_ROUTINES))
    """The float operations that a PE does in software."""
    accumulate_cycles: int = 2
    """For each element of a DSD operation that needs the result for the element before."""
    task_switch_cycles: int = 8
    statement_cycles: int = 2
    """The price of one scalar statement, such as an assignment, a test or a call."""
    ramp_cycles: int = 2
    """From a PE to its router, or back."""
    router_words: int = 2
    """The wavelets of one color that a router buffers."""
    runtime_bytes: int = 4096
    """The code and data of memcpy, the task table and the stack."""
    statement_bytes: int = 8
    dsd_op_bytes: int = 24
    """The code of one DSD operation, with the loads of its descriptors."""

    @property
    def largest_program(self) -> tuple[int, int]:
        """The most columns and rows that a program which uses memcpy can have."""
        return self.fabric[0] - self.memcpy_margin[0], self.fabric[1] - self.memcpy_margin[1]

    def dsd_cycles(self, builtin: str, length: int) -> int:
        """The cycles of a DSD operation such as "fadds" on `length` elements in memory."""
        return self.dsd_setup_cycles + self.stream_cycles(builtin, length)

    def stream_cycles(self, builtin: str, length: int) -> int:
        """The same without the set-up."""
        extra = self.half_mac_cycles * (builtin == "fmach")
        return -(-length // self.simd.get(builtin, 1)) + extra


def _simd(words: int) -> dict[str, int]:
    """`words` is what a move handles in a cycle. An op that reads two operands handles half."""
    rates = {
        words: ("fmovs", "fnegs", "fabss", "mov32", "faddh", "fsubh", "fmulh", "fmach", "fmaxh"),
        words // 2: ("fadds", "fsubs", "fmaxs"),
        words * 2: ("fmovh", "fnegh", "fabsh", "mov16", "add16", "sub16"),
    }
    return {builtin: rate for rate, builtins in rates.items() for builtin in builtins}


WSE2 = Machine(
    name="wse2",
    fabric=(757, 996),
    local_task_ids=range(31),
    input_queue_words=(6, 6, 4, 4, 2, 2, 2, 2),
    output_queue_words=(2, 2, 6, 6, 2, 2),
    queues_own_colors=False,
    microthread_ids=range(0),
    fabric_sources=2,
    memcpy_input_queues=frozenset({0}),
    memcpy_output_queues=frozenset(),
    memcpy_microthreads=frozenset(),
    switched_colors=frozenset(range(24)),
    registers=32,
    simd=_simd(2),
)
WSE3 = Machine(
    name="wse3",
    fabric=(762, 1172),
    local_task_ids=range(8, 31),
    input_queue_words=(8, 8, 4, 4, 4, 4, 4, 4),
    output_queue_words=(8,) * 8,
    queues_own_colors=True,
    microthread_ids=range(8),
    fabric_sources=1,
    memcpy_input_queues=frozenset({0, 1}),
    memcpy_output_queues=frozenset({0, 1}),
    memcpy_microthreads=frozenset({0}),
    switched_colors=frozenset({*range(10), 12, 13, 16, 17, 20, 21}),
    registers=48,
    simd=_simd(4),
)
MACHINES = {machine.name: machine for machine in (WSE2, WSE3)}


def machine_named(name: str) -> Machine:
    key = name.strip().lower().replace("-", "")
    if key not in MACHINES:
        raise unknown("architecture", name, MACHINES)
    return MACHINES[key]
