"""The functions that a user's rules call, and the program that is to call them."""

from collections.abc import Sequence
from typing import cast

from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Operation

from tilesat.ir.location import where
from tilesat.rules.patterns import Rule
from tilesat.rules.reading import functions_of


class Libraries:
    """Where both the program and a rule have a function of some name, the program's is used."""

    def __init__(self, module: ModuleOp, rules: Sequence[Rule]) -> None:
        self._of_rules = {name: op for rule in rules for name, op in rule.callees.items()}
        own = {name: op for inner in _modules(module) for name, op in functions_of(inner).items()}
        self.functions = self._of_rules | own
        for rule in rules:
            for name in rule.callees.keys() & own.keys():
                types = [op.properties["function_type"] for op in (rule.callees[name], own[name])]
                if types[0] != types[1]:
                    cause = f"@{name} is {types[0]} here, but {types[1]} at {where(own[name])}"
                    raise rule.error(cause, where(rule.callees[name]))
        # A rule must not make the function that it calls call itself.
        self.reached: set[Operation] = set()
        pending = list(self._of_rules)
        while pending:
            function = self.functions.get(pending.pop())
            if function is not None and function not in self.reached:
                self.reached.add(function)
                pending += _callees(function)

    def link(self, function: Operation) -> None:
        """Copy what `function` has come to call into its module, unless that has it already."""
        module = function if isinstance(function, ModuleOp) else function.parent_op()
        if not self._of_rules or module is None:
            return
        present, pending = set(functions_of(module)), _callees(function)
        while pending:
            name = pending.pop()
            if name not in present and name in self._of_rules:
                present.add(name)
                copy = self._of_rules[name].clone()
                copy.properties["sym_visibility"] = StringAttr("private")
                module.regions[0].block.add_op(copy)
                pending += _callees(copy)


def _modules(module: Operation) -> list[Operation]:
    inner = (op for op in module.regions[0].ops if isinstance(op, ModuleOp))
    return [*(nested for op in inner for nested in _modules(op)), module]


def _callees(function: Operation) -> list[str]:
    calls = (op for op in function.walk() if op.name == "func.call")
    return [cast(SymbolRefAttr, op.properties["callee"]).string_value() for op in calls]
