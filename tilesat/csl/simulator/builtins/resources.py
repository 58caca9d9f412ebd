"""Builtins about colors, queues and tasks."""

from collections.abc import Collection
from functools import partial

from tilesat.csl.simulator.datatypes import (
    ANYTYPE,
    COLOR,
    CONTROL_TASK_ID,
    DATA_TASK_ID,
    IDENTIFIERS,
    INPUT_QUEUE,
    LOCAL_TASK_ID,
    OUTPUT_QUEUE,
    TASK,
    U16,
    UT_ID,
    VOID,
    Enum,
    Int,
    Number,
    Type,
)
from tilesat.csl.simulator.language.coercion import (
    coerce,
    constant,
    integer,
    known,
    options,
    retyped,
    typed,
)
from tilesat.csl.simulator.language.context import Context, Table
from tilesat.csl.simulator.language.syntax import Node
from tilesat.csl.simulator.language.values import NOTHING, Known, Value
from tilesat.csl.simulator.problems import Problem

BUILTINS = Table()


def require_stage(cx: Context, stage: str) -> None:
    if cx.build.stage != stage or cx.out is not None:
        place = (
            "the layout block" if stage == "layout" else "a PE program's top-level comptime block"
        )
        raise Problem(f"this builtin may be called only from {place}")


def refuse_reserved(cx: Context, what: str, number: int, reserved: Collection[int]) -> None:
    if cx.build.layout.memcpy and number in reserved:
        listed = ", ".join(map(str, sorted(reserved)))
        raise Problem(f"{what} {number} is reserved: memcpy takes {listed}")


def _identifier(type: Type, cx: Context, node: Node) -> Value:
    machine = cx.machine
    valid = {
        COLOR: machine.colors,
        INPUT_QUEUE: range(len(machine.input_queue_words)),
        OUTPUT_QUEUE: range(len(machine.output_queue_words)),
        LOCAL_TASK_ID: machine.local_task_ids,
        CONTROL_TASK_ID: range(64),
        UT_ID: machine.microthread_ids,
    }[type]

    def check(number: int) -> int:
        if number not in valid:
            there = f"{valid[0]} to {valid[-1]}" if valid else "none"
            raise Problem(f"there is no {type} {number}: {machine.name} has {there}")
        return number

    return cx.apply(type, check, coerce(cx, integer(cx.value(node)), U16))


for _type in (COLOR, INPUT_QUEUE, OUTPUT_QUEUE, LOCAL_TASK_ID, CONTROL_TASK_ID, UT_ID):
    BUILTINS[f"get_{_type}"] = partial(_identifier, _type)


def _trigger(cx: Context) -> Type:
    """What a data task's ID is made from."""
    return INPUT_QUEUE if cx.machine.queues_own_colors else COLOR


@BUILTINS("get_data_task_id")
def _get_data_task_id(cx: Context, node: Node) -> Value:
    return retyped(typed(cx, node, _trigger(cx)), DATA_TASK_ID)


@BUILTINS("get_int")
def _get_int(cx: Context, node: Node) -> Value:
    value = cx.value(node)
    if isinstance(value.type, Int):
        return value
    if value.type not in IDENTIFIERS and not isinstance(value.type, Enum):
        raise Problem(f"a {value.type} has no integer ID")
    return retyped(value, value.type.base if isinstance(value.type, Enum) else U16)


def _bind(type: Type, cx: Context, task_node: Node, id_node: Node) -> Value:
    require_stage(cx, "comptime")
    task, number = constant(cx, task_node, TASK), constant(cx, id_node, type)
    program, signature = cx.build.program, task.type()
    if number in cx.machine.system_task_ids:
        raise Problem(f"task ID {number} is reserved for the system")
    refuse_reserved(cx, "task ID", number, cx.machine.memcpy_task_ids)
    tasks = program.control_tasks if type == CONTROL_TASK_ID else program.tasks
    if other := tasks.get(number):
        raise Problem(f"task ID {number} is already bound to {other.name!r}")
    if signature.result != VOID:
        raise Problem("a task must return void")
    sizes = [t.size if isinstance(t, Number) else 0 for t in signature.parameters]
    if type == LOCAL_TASK_ID and sizes:
        raise Problem("a local task takes no arguments")
    if type == DATA_TASK_ID:
        if sizes not in ([2], [4], [2, 2]):
            raise Problem("a data task takes one 32-bit number, or one or two of 16 bits")
        cx.build.data_tasks[number] = cx.where
    if type == CONTROL_TASK_ID and sizes not in ([], [2]):
        raise Problem("a control task takes one 16-bit number, or nothing")
    tasks[number] = task.entry()
    cx.build.task_ids.setdefault(task, []).append(Known(type, number))
    return NOTHING


BUILTINS["bind_local_task"] = partial(_bind, LOCAL_TASK_ID)
BUILTINS["bind_data_task"] = partial(_bind, DATA_TASK_ID)
BUILTINS["bind_control_task"] = partial(_bind, CONTROL_TASK_ID)


def task_id(cx: Context, value: Value, action: str) -> Value:
    """The ID that an "activate", "block" or "unblock" acts on."""
    if value.type == TASK:
        task = known(value).value
        ids = cx.build.task_ids.get(task, [])
        if len(ids) != 1:
            raise Problem(f"task {task.name!r} is bound to {len(ids)} task IDs; use a task ID")
        value = ids[0]
    allowed = (
        [LOCAL_TASK_ID] if action == "activate" else [LOCAL_TASK_ID, DATA_TASK_ID, _trigger(cx)]
    )
    if value.type not in allowed:
        raise Problem(f"{action} needs a {' or '.join(map(str, allowed))}, not a {value.type}")
    return value


def _signal(action: str, cx: Context, node: Node) -> Value:
    id = task_id(cx, cx.value(node), action)
    if cx.out is not None:
        cx.emit("yield")  # a microthread may be about to do the same, or the opposite
        cx.emit(f"pe.{action}({cx.source(id)})")
        return NOTHING
    require_stage(cx, "comptime")
    number, program = known(id).value, cx.build.program
    if action == "activate":
        program.activated[number] = cx.where
    elif action == "block":
        program.blocked.add(number)
    else:
        program.blocked.discard(number)
    return NOTHING


for _action in ("activate", "block", "unblock"):
    BUILTINS[_action] = partial(_signal, _action)


@BUILTINS("initialize_queue")
def _initialize_queue(cx: Context, node: Node, config: Node | None = None) -> Value:
    require_stage(cx, "comptime")
    queue, machine, program = known(cx.value(node)), cx.machine, cx.build.program
    if queue.type not in (INPUT_QUEUE, OUTPUT_QUEUE):
        raise Problem(f"expected a queue, found {queue.type}")
    incoming = queue.type == INPUT_QUEUE
    what = "input queue" if incoming else "output queue"
    if machine.queues_own_colors:
        types = {"color": COLOR}
    else:
        types = {"color": COLOR, "priority": ANYTYPE} if incoming else {}
    fields = options(cx, cx.value(config), f"an {what} of {machine.name}", types) if config else {}
    if types and "color" not in fields:
        raise Problem(f"an {what} of {machine.name} needs a .color")

    reserved = machine.memcpy_input_queues if incoming else machine.memcpy_output_queues
    refuse_reserved(cx, what, queue.value, reserved)
    if queue.value in (program.input_queues if incoming else program.output_queues):
        raise Problem(f"{what} {queue.value} is initialized twice")
    if not types:
        return NOTHING
    color = known(fields["color"]).value
    refuse_reserved(cx, "color", color, machine.memcpy_colors)
    if incoming and color in program.input_queues.values():
        raise Problem(f"color {color} already has an input queue")
    (program.input_queues if incoming else program.output_queues)[queue.value] = color
    return NOTHING
