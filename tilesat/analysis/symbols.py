"""What the rest of a module says about a function or a global."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, Operation

from tilesat.analysis import effects
from tilesat.analysis.effects import Effect


class Symbols:
    """The symbols of the module around `op`, looked at only when asked."""

    def __init__(self, op: Operation) -> None:
        self._root = op.get_toplevel_object()
        self._is_pure: dict[Operation, bool] = {}

    def users(self, function: Operation) -> list[Operation]:
        """The ops that name a function."""
        return self._users.get(_name(function), [])

    def is_constant(self, get_global: Operation) -> bool:
        definition = self._definition(get_global.properties["name"])
        return definition is not None and "constant" in definition.properties

    def calls_pure(self, op: Operation) -> bool:
        """Whether `op` calls a function of the module that only computes, and is not recursive."""
        callee = self._definition(op.properties["callee"]) if op.name == "func.call" else None
        if callee is None or len(callee.regions[0].blocks) != 1:
            return False
        if callee not in self._is_pure:
            self._is_pure[callee] = False
            self._is_pure[callee] = all(
                effects.effect(inner) in (Effect.NONE, Effect.TRAP, Effect.REGIONS)
                or inner.name == "func.return"
                or self.calls_pure(inner)
                for inner in callee.regions[0].walk()
            )
        return self._is_pure[callee]

    def _definition(self, reference: Attribute) -> Operation | None:
        if not isinstance(reference, SymbolRefAttr) or reference.nested_references:
            return None
        found = self._definitions.get(reference.root_reference.data, [])
        return found[0] if len(found) == 1 else None  # nested modules may reuse a name

    @cached_property
    def _definitions(self) -> dict[str, list[Operation]]:
        found, pending = defaultdict(list), [self._root]
        while pending:
            module = pending.pop()
            blocks = module.regions[0].blocks if isinstance(module, Operation) else ()
            for op in (op for block in blocks for op in block.ops):
                found[_name(op)].append(op)
                pending += [op] * (op.name == "builtin.module")
        return found

    @cached_property
    def _users(self) -> dict[str, list[Operation]]:
        found = defaultdict(list)
        for op in self._root.walk():
            for attribute in (*op.properties.values(), *op.attributes.values()):
                for name in _names_in(attribute):
                    found[name].append(op)
        return found


def _name(op: Operation) -> str:
    name = op.properties.get("sym_name", op.attributes.get("sym_name"))
    return name.data if isinstance(name, StringAttr) else ""


def _names_in(attribute: Attribute) -> Iterator[str]:
    if isinstance(attribute, SymbolRefAttr):
        yield (attribute.root_reference, *attribute.nested_references)[-1].data
    elif isinstance(attribute, ArrayAttr | DictionaryAttr):
        items = attribute.data.values() if isinstance(attribute, DictionaryAttr) else attribute.data
        for item in items:
            yield from _names_in(item)
