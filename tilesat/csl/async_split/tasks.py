"""Keeping the stack flat: some pieces are entered by activating a local task, not by a call."""

from __future__ import annotations

from collections.abc import Sequence

import networkx as nx
from xdsl.dialects import csl, csl_wrapper
from xdsl.ir import Block, Operation, Region
from xdsl.rewriter import Rewriter

from tilesat.csl.async_split.dispatch import Selector, jump
from tilesat.csl.async_split.exchanges import enclosing_exchange, is_exchange
from tilesat.csl.async_split.graph import task_graph
from tilesat.csl.async_split.program import Program
from tilesat.ir.location import error_at
from tilesat.targets.wse import MACHINES

DEFAULT_IDS = range(8, 16)

MAX_DEPTH = 12
"""How many calls deep a piece may run before it starts from a task instead."""


def free_ids(holder: Operation, task_ids: Sequence[int]) -> list[int]:
    """Those of the IDs that no task of the program has. An ID that none may have is an error."""
    target = holder.target.data if isinstance(holder, csl_wrapper.ModuleOp) else "wse3"
    if (machine := MACHINES.get(target)) is None:
        raise error_at(holder, f"unknown target {target!r}; use {' or '.join(MACHINES)}")
    local = machine.local_task_ids
    for task_id in task_ids:
        if task_id not in local:
            fault = f"is out of range: local tasks on {target} have {local[0]} to {local[-1]}"
        elif task_id in machine.system_task_ids:
            fault = "is reserved for the system"
        elif task_id in machine.memcpy_task_ids:
            fault = "is reserved for memcpy"
        else:
            continue
        raise error_at(
            holder, f"task ID {task_id!r} {fault}; {DEFAULT_IDS[0]} to {DEFAULT_IDS[-1]} are safe"
        )
    bound = {  # of any kind, since the kinds share one range of IDs
        op.id.value.data
        for op in holder.walk()
        if isinstance(op, csl.TaskOp | csl.ActivateOp) and op.id is not None
    }
    return [task_id for task_id in dict.fromkeys(task_ids or DEFAULT_IDS) if task_id not in bound]


def choose_tasks(
    holder: Operation, program: Program, heads: list[csl.FuncOp], returns: list[csl.FuncOp]
) -> list[csl.FuncOp]:
    """The pieces to start from a task, so that calls form no cycle and no long chain."""
    graph = task_graph(holder)
    calls: nx.DiGraph[str] = nx.DiGraph()
    calls.add_nodes_from(n for n in graph if n in program.pieces or program.waits(n))
    edges = graph.subgraph(calls).edges(keys=True)
    calls.add_edges_from((caller, callee) for caller, callee, kind in edges if kind == "call")
    chosen = []

    def choose(name: str) -> None:
        chosen.append(program.pieces[name])
        calls.remove_edges_from(list(calls.in_edges(name)))

    for head in heads:
        choose(head.sym_name.data)
    # A function that may end without an exchange could go on at a caller that calls it again.
    for name in (piece.sym_name.data for piece in returns):
        if any(nx.has_path(calls, callee, name) for callee in calls[name]):
            choose(name)
    depth: dict[str, int] = {}
    position = {name: index for index, name in enumerate(graph)}
    for name in list(nx.lexicographical_topological_sort(calls, position.__getitem__)):
        depth[name] = 1 + max((depth[caller] for caller in calls.predecessors(name)), default=0)
        if depth[name] > MAX_DEPTH and name in program.pieces:
            choose(name)
            depth[name] = 1
    return chosen


def bind_tasks(program: Program, pieces: list[csl.FuncOp], ids: list[int]) -> None:
    """Give each piece a task of its own while the IDs last. The rest share the last ID."""
    own = len(pieces) if len(pieces) <= len(ids) else len(ids) - 1
    calls: dict[str, list[csl.CallOp]] = {}
    for op in program.block.walk():
        if isinstance(op, csl.CallOp):
            calls.setdefault(op.callee.string_value(), []).append(op)

    for piece, task_id in zip(pieces[:own], ids, strict=False):
        for call in calls[piece.sym_name.data]:
            Rewriter.replace_op(call, csl.ActivateOp(task_id, csl.TaskKind.LOCAL))
        if any(map(is_exchange, piece.body.block.ops)):  # see Cutter._cut_exchange
            add_task(program, "resume", jump(piece), task_id, piece)
        else:
            body = piece.detach_region(piece.body)
            Rewriter.replace_op(piece, _task(piece.sym_name.data, body, task_id))

    if shared := pieces[own:]:
        selector = Selector(program, "resume_at", shared)
        for piece in shared:
            for call in calls[piece.sym_name.data]:
                if enclosing_exchange(call) is None:  # an exchange calls back on a fresh stack
                    activate = csl.ActivateOp(ids[-1], csl.TaskKind.LOCAL)
                    Rewriter.replace_op(call, [*selector.select(piece), activate])
        add_task(program, "resume", selector.dispatch(), ids[-1], shared[0])


def add_task(
    program: Program, stem: str, ops: list[Operation], task_id: int, before: Operation
) -> None:
    body = Region(Block([*ops, csl.ReturnOp()]))
    program.block.insert_op_before(_task(program.numbered(stem), body, task_id), before)


def _task(name: str, body: Region, task_id: int) -> csl.TaskOp:
    return csl.TaskOp(name, ((), None), body, task_kind=csl.TaskKind.LOCAL, id=task_id)
