"""Checking a whole module: each op, and what xDSL leaves out, such as dominance and calls."""

from collections.abc import Iterable, Iterator
from functools import cache

from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr, UnregisteredOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.traits import IsolatedFromAbove, IsTerminator, NoTerminator, OpTrait, SymbolTable
from xdsl.utils.exceptions import VerifyException

from tilesat.ir.limits import deep_stack
from tilesat.ir.location import error_at, where
from tilesat.ir.ops.catalog import DEFINITIONS
from tilesat.ir.syntax.dialects import UPSTREAM, USE_GENERIC


@deep_stack()
def verify(module: ModuleOp) -> None:
    """Raise an `InputError` that names an op which is not valid, if there is one."""
    verifier = _Verifier()
    verifier.check(module, set(), {})
    for op, symbols in verifier.symbol_users:
        _check_reference(op, symbols)


@cache
def _has(op_class: type[Operation], trait: type[OpTrait]) -> bool:
    return op_class.get_trait(trait) is not None


class _Verifier:
    def __init__(self) -> None:
        self.symbol_users: list[tuple[Operation, dict[str, Operation]]] = []

    def check(self, op: Operation, visible: set[SSAValue], symbols: dict[str, Operation]) -> None:
        for operand in op._operands:
            if operand not in visible:
                name = f"%{operand.name_hint}" if operand.name_hint else "an operand"
                raise error_at(op, f"{name} is not defined on every path to this use")
        if op.next_op is not None and (op._successors or _has(type(op), IsTerminator)):
            raise error_at(op, "must be the last op of its block")
        if op.regions:
            if _has(type(op), IsolatedFromAbove):
                visible = set()
            inner = _symbols(op) if _has(type(op), SymbolTable) else symbols
            for region in op.regions:
                self._check_region(op, region, visible, inner)
        _check_op(op)
        if (definition := DEFINITIONS.get(op.name)) and definition.reference:
            self.symbol_users.append((op, symbols))

    def _check_region(
        self, op: Operation, region: Region, visible: set[SSAValue], symbols: dict[str, Operation]
    ) -> None:
        blocks = list(region.blocks)
        is_open = len(blocks) == 1 and op.has_trait(NoTerminator)
        # MLIR allows a use before its definition in a module, and in ops that it does not know.
        is_graph = is_open and op.name != "scf.forall.in_parallel"
        if blocks and blocks[0].first_use is not None:
            raise error_at(op, "no branch may go to the first block of a region")
        for block in _in_scope(blocks, visible):
            last = block.last_op
            if not is_open and (last is None or not last.has_trait(IsTerminator)):
                raise error_at(last or op, "the block ends here without a terminator")
            visible.update(_values(block) if is_graph else block.args)
            for inner in block.ops:
                self.check(inner, visible, symbols)
                visible.update(inner.results)


def _values(block: Block) -> Iterable[SSAValue]:
    return (*block.args, *(result for op in block.ops for result in op.results))


def _in_scope(blocks: list[Block], visible: set[SSAValue]) -> Iterator[Block]:
    """Each block, at a time when `visible` holds the values of just those that dominate it."""
    children = _dominator_tree(blocks)
    stack = [(block, True) for block in blocks[:1]]
    while stack:
        block, entering = stack.pop()
        if entering:
            yield block
            stack += [(block, False), *((child, True) for child in reversed(children[block]))]
        else:
            visible.difference_update(_values(block))
    if unreachable := [block for block in blocks if block not in children]:
        values = [value for block in blocks for value in _values(block)]
        visible.update(values)
        yield from unreachable
        visible.difference_update(values)


def _dominator_tree(blocks: list[Block]) -> dict[Block, list[Block]]:
    """The blocks that each reachable block dominates immediately."""
    if len(blocks) <= 1:
        return {block: [] for block in blocks}
    import networkx as nx

    graph: nx.DiGraph[Block] = nx.DiGraph()
    graph.add_nodes_from(blocks)
    for block in blocks:
        if block.last_op is not None:
            graph.add_edges_from((block, successor) for successor in block.last_op.successors)
    dominators = nx.immediate_dominators(graph, blocks[0])
    children: dict[Block, list[Block]] = {block: [] for block in (blocks[0], *dominators)}
    for block in blocks[1:]:
        if block in dominators:
            children[dominators[block]].append(block)
    return children


def _check_op(op: Operation) -> None:
    if isinstance(op, UnregisteredOp):
        return
    try:
        if definition := DEFINITIONS.get(op.name):
            definition.verify(op)
        else:
            op.verify_()
    except VerifyException as error:
        is_foreign = op.name not in DEFINITIONS and op.dialect_name() in UPSTREAM
        way_out = f"; if mlir-opt reads this op, {USE_GENERIC}" if is_foreign else ""
        raise error_at(op, f"{error}{way_out}") from None
    except Exception as error:  # xDSL's dialects reject an op with any exception, even `assert`
        raise error_at(op, str(error) or "is not valid") from error


def _symbols(table: Operation) -> dict[str, Operation]:
    symbols: dict[str, Operation] = {}
    for op in (op for region in table.regions for block in region.blocks for op in block.ops):
        name = op.get_attr_or_prop("sym_name")
        if isinstance(name, StringAttr) and (first := symbols.setdefault(name.data, op)) is not op:
            place = f", first at {where(first)}" if where(first) else ""
            raise error_at(op, f"@{name.data} is defined twice{place}")
    return symbols


def _check_reference(op: Operation, symbols: dict[str, Operation]) -> None:
    """Check an op that names a symbol, now that the symbol itself is known to be valid."""
    reference = DEFINITIONS[op.name].reference
    assert reference is not None
    name = op.properties[reference.property]
    assert isinstance(name, SymbolRefAttr)
    target = symbols.get(name.string_value())
    ancestor = op.parent_op()
    while target is None and ancestor is not None:
        if isinstance(ancestor, UnregisteredOp):  # it may be a symbol table, for all we know
            return
        ancestor = ancestor.parent_op()
    if target is None or target.name != reference.target:
        raise error_at(op, f"there is no {reference.target} named {name}")
    declared, used = target.properties[reference.type_property], reference.used_as(op)
    if declared != used:
        raise error_at(op, f"{name} has type {declared}, but is used as {used}")
