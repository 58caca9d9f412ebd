"""The input that a script works on, with a mark on each op that it names."""

from collections import defaultdict

from xdsl.dialects.builtin import ModuleOp, StringAttr, UnitAttr
from xdsl.ir import Operation

from tilesat.analysis.structured import structured
from tilesat.errors import InputError
from tilesat.ir.location import where
from tilesat.ir.printing import to_text
from tilesat.lowering.transform.script import MARK, Script

_HAS_SCRIPT = "transform.with_named_sequence"


class Payload:
    def __init__(self, module: ModuleOp, searched: ModuleOp) -> None:
        """`searched` is `module` after the scalar rules, which keep each op's location."""
        if _HAS_SCRIPT in module.attributes:
            raise InputError("the input has a transform script already; remove it first")
        self._module, ours, theirs = module, _by_place(module), _by_place(searched)
        self._originals = {
            op: original
            for place, ops in theirs.items()
            if len(ops) == len(ours[place])
            for op, original in zip(ops, ours[place], strict=True)
        }
        self._marks: set[str] = set()
        for op in module.walk():
            op.attributes.pop(MARK, None)

    def original(self, op: Operation) -> Operation | None:
        """The structured op of the input that an op of the search stands for, if one does."""
        return self._originals.get(op)

    def mark(self, original: Operation, name: str) -> str:
        while name in self._marks:
            name += "_"
        self._marks.add(name)
        original.attributes[MARK] = StringAttr(name)
        return name

    def text(self, script: Script) -> str:
        self._module.attributes[_HAS_SCRIPT] = UnitAttr()
        body, end, rest = to_text(self._module).partition("\n}")  # only the module is not indented
        return f"{body}\n\n{script.text().rstrip()}{end}{rest}"


def _by_place(module: ModuleOp) -> defaultdict[tuple[str, str], list[Operation]]:
    found: defaultdict[tuple[str, str], list[Operation]] = defaultdict(list)
    for op in module.walk():
        if structured(op):
            found[where(op), op.name].append(op)
    return found
