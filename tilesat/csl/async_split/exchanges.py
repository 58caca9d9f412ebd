"""Which ops return before their work is done."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.ir import Block, Operation, SSAValue


@dataclass(frozen=True)
class Exchange:
    """An op that returns at once, and runs one of its regions when it is done."""

    continuation: int
    """The index of that region. It has one block, which ends in a terminator."""

    arguments: Callable[[Any], Sequence[SSAValue]]
    """The op's operands that the region's arguments stand for."""


AWAIT = "tilesat.await"
EXCHANGES = {
    AWAIT: Exchange(0, lambda op: ()),
    "csl_stencil.apply": Exchange(1, lambda op: (op.field, op.accumulator, *op.args_dexchng)),
}


def is_exchange(op: Operation | None) -> bool:
    return op is not None and op.name in EXCHANGES


def continuation(exchange: Operation) -> Block:
    """The block that runs when the exchange is done."""
    return exchange.regions[EXCHANGES[exchange.name].continuation].block


def enclosing_exchange(op: Operation) -> Operation | None:
    """The nearest exchange that has `op` in one of its regions."""
    parent = op.parent_op()
    while parent is not None and not is_exchange(parent):
        parent = parent.parent_op()
    return parent
