"""What the ops of a user's dialects may do, as their xDSL traits say."""

from collections.abc import Iterable

from xdsl.ir import Dialect, Operation
from xdsl.traits import IsTerminator, NoMemoryEffect, Pure

from tilesat.analysis import effects
from tilesat.analysis.effects import Effect


def is_pure_upstream(name: str) -> bool:
    """MLIR defines these ops as pure. Our own rules know nothing of them, but a user's may."""
    return name.startswith("complex.")


class Purity:
    def __init__(self, dialects: Iterable[Dialect]) -> None:
        self._classes = {op for dialect in dialects for op in dialect.operations}

    def declared(self, op: Operation) -> Effect | None:
        """NONE for a user's `Pure` op, TRAP for one that only has `NoMemoryEffect`, else None."""
        if is_pure_upstream(op.name):
            return Effect.TRAP
        if type(op) not in self._classes or not op.results or not op.has_trait(NoMemoryEffect):
            return None
        if any(effects.is_memref(type) for type in (*op.operand_types, *op.result_types)):
            return None
        inner = (child for child in op.walk() if child is not op)
        if not all(child.has_trait(IsTerminator) or self.computes(child) for child in inner):
            return None
        return Effect.NONE if op.has_trait(Pure) and not op.regions else Effect.TRAP

    def computes(self, op: Operation) -> bool:
        """Whether the results of `op` depend on nothing but its operands and what it captures."""
        harmless = (Effect.NONE, Effect.TRAP, Effect.REGIONS)
        if effects.effect(op) not in harmless:
            return self.declared(op) is not None
        blocks = (block for region in op.regions for block in region.blocks)
        return all(self.computes(inner) for block in blocks for inner in block.ops)
