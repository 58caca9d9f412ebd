"""Sorts for ids: checked when rules are loaded, and plain `i64`s once egglog runs.

    (sort Type (Id))                ; an id that indexes the table of types
    (sort Position (Id))
    (sort Scope (Id Position))      ; every Scope is a Position, but not the other way round

A rule that puts a `Type` where a `Scope` or an `i64` belongs is refused. An integer literal fits
any sort. Ids can be compared and added only to ids with the same base sort, such as `Position`, and
a sum fits every sort with that base. egglog checks all the other sorts itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from egglog import bindings

from tilesat.egraph.engine import queries

_INTEGER = "i64"
_COMPARISONS = frozenset({"<", "<=", ">", ">=", "!="})
_SAME_SORT = frozenset({"min", "max", "&", "|", "^"})  # the result is of its operands' sort
_SUMS = frozenset({"+", "-"})


class SortError(Exception):
    """A rule or a declaration that confuses two kinds of id."""


@dataclass(frozen=True)
class _Sum:
    """The sort of a sum of ids, which fits every sort with this base."""

    base: str

    def __str__(self) -> str:
        return self.base


_Sort = str | _Sum | None
"""None is for literals, and for whatever is no integer."""


class IdSorts:
    """Reads the commands of one e-graph in order, and checks each against those before it."""

    def __init__(self) -> None:
        self._ancestors: dict[str, tuple[str, ...]] = {_INTEGER: (_INTEGER,)}  # itself first
        self._columns: dict[str, tuple[list[str], str]] = {}

    def erase(self, command: Any) -> Any | None:
        """The command for egglog to run, which is None for the declaration of an id sort."""
        match command:
            case bindings.Sort(name=name, presort_and_args=("Id", parents)):
                self._declare(name, [str(parent) for parent in parents])
                return None
            case bindings.Sort(presort_and_args=(container, items)):
                return bindings.Sort(command.span, command.name, (container, self._items(items)))
            case bindings.Relation(name=name, inputs=inputs):
                return bindings.Relation(command.span, name, self._table(name, inputs, "")[0])
            case bindings.Constructor(name=name, schema=schema):
                schema = bindings.Schema(*self._table(name, schema.input, schema.output))
                options = command.cost, command.unextractable
                return bindings.Constructor(command.span, name, schema, *options)
            case bindings.FunctionCommand(name=name, schema=schema):
                schema = bindings.Schema(*self._table(name, schema.input, schema.output))
                return bindings.FunctionCommand(command.span, name, schema, command.merge)
            case bindings.Datatype(name=name, variants=variants):
                return bindings.Datatype(command.span, name, self._variants(variants))
            case bindings.Datatypes(datatypes=datatypes):
                erased = [(span, name, self._body(body)) for span, name, body in datatypes]
                return bindings.Datatypes(command.span, erased)
            case bindings.RuleCommand() | bindings.RewriteCommand():
                _Rule(self._ancestors, self._columns).check(*queries.query_and_actions(command))
        return command

    def _declare(self, name: str, parents: list[str]) -> None:
        if name in self._ancestors:
            raise SortError(f"the sort {name} is already declared")
        if parents and (len(parents) > 1 or parents[0] not in self._ancestors.keys() - {_INTEGER}):
            raise SortError(f"{name} may extend one id sort, which must be declared before it")
        self._ancestors[name] = (name, *(self._ancestors[parents[0]] if parents else ()))

    def _erased(self, sort: str) -> str:
        return _INTEGER if sort in self._ancestors else sort

    def _table(self, name: str, inputs: list[str], output: str) -> tuple[list[str], str]:
        self._columns[name] = inputs, output
        return [self._erased(sort) for sort in inputs], self._erased(output)

    def _items(self, items: list[Any]) -> list[Any]:
        return [
            bindings.Var(item.span, self._erased(item.name))
            if isinstance(item, bindings.Var)
            else item
            for item in items
        ]

    def _variants(self, variants: list[bindings.Variant]) -> list[bindings.Variant]:
        return [
            bindings.Variant(
                v.span, v.name, self._table(v.name, v.types, "")[0], v.cost, v.unextractable
            )
            for v in variants
        ]

    def _body(self, body: Any) -> Any:
        if isinstance(body, bindings.SubVariants):
            return bindings.SubVariants(self._variants(body.variants))
        return bindings.NewSort(body.name, self._items(body.args))


class _Rule:
    """Infers the sort of each variable from a rule's query, and checks its actions with them."""

    def __init__(
        self, ancestors: dict[str, tuple[str, ...]], columns: dict[str, tuple[list[str], str]]
    ) -> None:
        self._ancestors, self._columns = ancestors, columns
        self._variables: dict[str, _Sort] = {}
        self._is_query = True

    def check(self, query: Sequence[Any], actions: Sequence[Any]) -> None:
        known = None
        while known != self._variables:  # a fact may use a variable that a later one binds
            known = dict(self._variables)
            for fact in query:
                if isinstance(fact, bindings.Eq):
                    left, right = fact.left, fact.right
                    self._expect(left, self._sort_of(right), fact)
                    self._expect(right, self._sort_of(left), fact)
                else:
                    self._sort_of(fact.expr)
        self._is_query = False
        for action in actions:
            match action:
                case bindings.Let(lhs=name, rhs=value):
                    self._variables[name] = self._sort_of(value)
                case bindings.Set(lhs=name, args=arguments, rhs=value):
                    self._expect(value, self._call(name, arguments), f"the value of {name}")
                case bindings.Change(sym=name, args=arguments):
                    self._call(name, arguments)
                case bindings.Union(lhs=left, rhs=right):
                    self._sort_of(left)
                    self._sort_of(right)
                case bindings.Expr_(expr=value):
                    self._sort_of(value)

    def _sort_of(self, expression: Any) -> _Sort:
        if isinstance(expression, bindings.Call):
            return self._call(expression.name, expression.args)
        if isinstance(expression, bindings.Var):
            return self._variables.get(expression.name)
        return None

    def _call(self, name: str, arguments: list[Any]) -> _Sort:
        if name in self._columns:
            inputs, output = self._columns[name]
            if len(inputs) == len(arguments):  # else egglog says so
                for number, (argument, column) in enumerate(zip(arguments, inputs, strict=True), 1):
                    wanted = column if column in self._ancestors else None
                    self._expect(argument, wanted, f"argument {number} of {name}")
            return output if output in self._ancestors else None
        sorts = [sort for argument in arguments if (sort := self._sort_of(argument))]
        if not sorts or name not in _COMPARISONS | _SAME_SORT | _SUMS:
            return None
        lines = [self._ancestors[str(sort)] for sort in sorts]
        if name in _SUMS and any(sort != _INTEGER for sort in sorts):
            lines = [line for line in lines if line != (_INTEGER,)] or lines  # an id plus an offset
        common = [sort for sort in lines[0] if all(sort in line for line in lines)]
        if not common:
            written = " ".join(map(str, (name, *arguments)))
            raise SortError(f"({written}) mixes the sorts {' and '.join(map(str, sorts))}")
        if name in _COMPARISONS:
            return None
        is_sum = name in _SUMS or any(isinstance(sort, _Sum) for sort in sorts)
        return _Sum(common[-1]) if is_sum and common[-1] != _INTEGER else common[0]

    def _expect(self, expression: Any, wanted: _Sort, where: object) -> None:
        """A query may narrow a variable's sort, as a `Position` to a `Scope`. An action may not."""
        found = self._sort_of(expression)
        if wanted is None or (isinstance(found, str) and self._fits(found, wanted)):
            return
        may_narrow = self._is_query and found is not None and self._fits(wanted, found)
        if found is not None and not may_narrow and not self._fits(found, wanted):
            raise SortError(f"{expression} has sort {found}, but {where} needs sort {wanted}")
        if self._is_query and isinstance(expression, bindings.Var):
            self._variables[expression.name] = wanted

    def _fits(self, found: str | _Sum, wanted: str | _Sum) -> bool:
        if isinstance(found, _Sum):
            return found.base in self._ancestors[str(wanted)]
        return str(wanted) in self._ancestors[found]
