"""The ops that are values in the graph only because of a user's dialects or rules."""

from collections import defaultdict
from collections.abc import Sequence
from typing import cast

from xdsl.dialects.builtin import SymbolRefAttr
from xdsl.ir import Dialect, Operation

from tilesat.analysis.effects import Effect
from tilesat.rules.patterns import Apply, Form, Rule
from tilesat.rules.purity import Purity


class UsersOps:
    def __init__(self, dialects: Sequence[Dialect] = (), rules: Sequence[Rule] = ()) -> None:
        self._purity, self._is_extended = Purity(dialects), bool(dialects or rules)
        self._callees = {name for rule in rules for name in rule.callees}
        self._forms: dict[str, dict[Form, None]] = defaultdict(dict)
        for term in (term for rule in rules for term in rule.terms()):
            if isinstance(term, Apply) and not term.form.name.startswith(("arith.", "math.")):
                self._forms[term.form.name][term.form] = None

    def declared(self, op: Operation) -> Effect | None:
        """What `op` may do, if it is a pure op of a user's dialect."""
        return self._purity.declared(op) if self._is_extended else None

    def is_value(self, op: Operation) -> bool:
        """Whether `op` must be one `Op` node, with its regions sealed, so that rules can match it.

        A rule vouches that the functions which it calls are pure.
        """
        if self._callees and op.name == "func.call":
            return cast(SymbolRefAttr, op.properties["callee"]).string_value() in self._callees
        if self.declared(op):
            return True
        if not self._forms or not op.results:
            return False
        forms = (*self._forms.get(op.name, ()), *self._forms.get("", ()))
        return any(form.orders(op) for form in forms) and self._purity.computes(op)
