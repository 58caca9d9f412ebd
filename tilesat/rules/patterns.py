"""A rule as the e-graph needs it, whether it was written as a pair or in PDL."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from xdsl.ir import Attribute, Block, Operation, SSAValue

from tilesat.errors import InputError

FAMILY = "pairs"  # of every rule that a user writes in MLIR


class Form(Hashable, Protocol):
    """What one op of a pattern matches, whatever its sizes. Equal forms share their tables."""

    @property
    def name(self) -> str:
        """The op's name, or "" if it has several spellings."""

    def orders(self, op: Operation) -> list[tuple[int, ...]]:
        """Each way that `op` fits: where it has the pattern's operands, captured values last."""


@dataclass(frozen=True, eq=False)
class Variable:
    """Matches any value."""


@dataclass(frozen=True, eq=False)
class Constant:
    """Matches a scalar constant or a splat, with these bits if they are given."""

    bits: int | None = None


@dataclass(frozen=True, eq=False)
class Splat:
    """Matches a tensor whose elements are all `element`, as a fill, a splat or a constant."""

    element: "Term"


@dataclass(frozen=True, eq=False)
class Apply:
    """Matches an op on these operands."""

    form: Form
    operands: tuple["Term", ...]


@dataclass(frozen=True, eq=False)
class Result:
    """Matches one result of an op that has several."""

    op: Apply
    index: int


Term = Variable | Constant | Splat | Apply | Result


class Matched(NamedTuple):
    """What a term matched."""

    type: Attribute | None = None  # None for an op with several results
    name: str = ""
    properties: Mapping[str, Attribute] = {}  # and attributes; a constant has its "value"


class Replacement(NamedTuple):
    """`block` has an argument for each of the rule's `variables`."""

    block: Block
    result: SSAValue
    # Whether the matched code may also stand for the replacement: neither has poison or traps.
    is_reversible: bool = False


@dataclass(eq=False)
class Rule(ABC):
    name: str
    where: str  # file and line
    root: Term = field(init=False)
    variables: list[Term] = field(default_factory=list)  # what the replacement may use
    # The functions that the rule calls, directly or not, by name.
    callees: dict[str, Operation] = field(default_factory=dict)
    # The side conditions are these values. `arguments` stand for `variables` in them.
    conditions: list[SSAValue] = field(default_factory=list)
    arguments: Sequence[SSAValue] = ()
    is_on_tensors: bool = False

    @abstractmethod
    def instantiate(self, match: Mapping[Term, Matched], fast_math: bool) -> Replacement | None:
        """The right side for the types of one match, or None if the rule is not for those."""

    @abstractmethod
    def equation(self) -> str:
        """Both sides on one line."""

    def terms(self) -> list[Term]:
        """Every term of the left side once, each after its operands."""
        found: dict[Term, None] = {}

        def visit(term: Term) -> None:
            if term not in found:
                for operand in operands_of(term):
                    visit(operand)
                found[term] = None

        visit(self.root)
        return list(found)

    def error(self, cause: str, where: str = "") -> InputError:
        return rule_error(self.name, where or self.where, cause)


def rule_error(name: str, where: str, cause: str) -> InputError:
    return InputError(f"{where}: rule {name!r}: {cause}")


def operands_of(term: Term) -> tuple[Term, ...]:
    match term:
        case Apply(operands=operands):
            return operands
        case Splat(element=only) | Result(op=only):
            return (only,)
    return ()
