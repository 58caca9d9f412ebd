"""Who starts whom in a CSL program."""

from __future__ import annotations

from collections.abc import Iterator

import networkx as nx
from xdsl.dialects import csl
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Operation

from tilesat.csl.async_split.exchanges import enclosing_exchange, is_exchange
from tilesat.csl.ops import ACTIVATES

Function = csl.FuncOp | csl.TaskOp


def task_graph(program: Operation) -> nx.MultiDiGraph[str]:
    """The functions and tasks of one PE program, before or after the split, in their order.

    A node is a name, with `kind` ("function" or "task"), `task_id` (or None) and `exchanges` (how
    many it starts). An edge's key and `kind` are "call", "activate", or "exchange" for what runs
    once an exchange is done. A function whose address is taken counts as an exchange's callback.
    """
    functions = [op for op in program.walk() if isinstance(op, Function)]
    tasks = {
        (op.kind.data, op.id.value.data): op.sym_name.data
        for op in functions
        if isinstance(op, csl.TaskOp) and op.id is not None
    }
    task_ids = {name: task_id for (_, task_id), name in tasks.items()}
    graph: nx.MultiDiGraph[str] = nx.MultiDiGraph()
    for function in functions:
        graph.add_node(
            function.sym_name.data,
            kind="task" if isinstance(function, csl.TaskOp) else "function",
            task_id=task_ids.get(function.sym_name.data),
            exchanges=sum(map(is_exchange, function.walk())),
        )
    for function in functions:
        for target, kind in _started_by(function, tasks):
            if target in graph:
                graph.add_edge(function.sym_name.data, target, key=kind, kind=kind)
    return graph


def _is_mapped(address: csl.AddressOfFnOp) -> bool:
    user = address.res.get_user_of_unique_use()
    return isinstance(user, csl.MemberCallOp) and user.field.data == "map"


def _started_by(
    function: Function, tasks: dict[tuple[csl.TaskKind, int], str]
) -> Iterator[tuple[str, str]]:
    for op in function.walk():
        if isinstance(op, csl.CallOp):
            target, kind = op.callee.string_value(), "call"
        elif isinstance(op, csl.ActivateOp):
            target, kind = tasks.get((op.kind.data, op.id.value.data), ""), "activate"
        elif isinstance(task := op.attributes.get(ACTIVATES), IntegerAttr):
            target, kind = tasks.get((csl.TaskKind.LOCAL, task.value.data), ""), "exchange"
        elif isinstance(op, csl.AddressOfFnOp) and _is_mapped(op):
            target, kind = op.fn_name.string_value(), "call"
        elif isinstance(op, csl.AddressOfFnOp):
            target, kind = op.fn_name.string_value(), "exchange"
        else:
            continue
        yield target, "exchange" if enclosing_exchange(op) else kind
