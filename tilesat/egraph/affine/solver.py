"""Exact questions about integer points, which isl answers within a budget."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, reduce
from typing import Any

import islpy as isl

from tilesat.egraph.affine.constraints import Form, NotAffine, System, negated

_MOST_OPERATIONS = 20_000_000  # isl counts its pivots and allocations; this is a few seconds

Relation = Any
"""An isl map from the points of one statement to those of another."""


def spelled(form: Form, letter: str = "x") -> str:
    """In isl's syntax, with x0, x1, … for the loops."""
    terms = (f"{c}*{letter if isinstance(a, int) else ''}{a}" for a, c in form.terms.items())
    return " + ".join([*terms, str(form.constant)])


def _parameters(forms: Iterable[Form]) -> str:
    names = {atom for form in forms for atom in form.terms if isinstance(atom, str)}
    return f"[{', '.join(sorted(names))}] -> "


def _tuple(letter: str, rank: int) -> str:
    return ", ".join(f"{letter}{dim}" for dim in range(rank))


class Solver:
    """One thread at a time may use it."""

    def __init__(self) -> None:
        self._context = isl.Context()
        self._half_space = cache(self._parse)  # parsing is the slow part
        self.points = cache(self._points)
        self._function = cache(lambda text: isl.Aff(text, context=self._context))

    @contextmanager
    def budget(self) -> Iterator[None]:
        self._context.reset_operations()
        self._context.set_max_operations(_MOST_OPERATIONS)
        try:
            yield
        except isl.Error:
            raise NotAffine("its dependences take too long to work out") from None
        finally:
            self._context.set_max_operations(0)

    def _points(self, system: System, rank: int) -> Any:
        sides = (self._half_space(form, rank) for form in system or [Form()])
        return reduce(isl.Set.intersect, sides)

    def _parse(self, form: Form, rank: int) -> Any:
        text = f"{_parameters([form])}{{ [{_tuple('x', rank)}] : {spelled(form)} >= 0 }}"
        return isl.Set(text, context=self._context)

    def is_empty(self, system: Sequence[Form]) -> bool:
        rank = max((a + 1 for f in system for a in f.terms if isinstance(a, int)), default=0)
        return bool(self._points(tuple(system), rank).is_empty())

    def implies(self, system: Sequence[Form], form: Form) -> bool:
        if any(form.terms == other.terms and form.constant >= other.constant for other in system):
            return True
        return self.is_empty([*system, negated(form)])

    def needed(self, system: System, given: System = ()) -> System:
        """Those constraints that do not follow from the others and from `given`."""
        kept = list(system)
        for form in system:
            others = [other for other in kept if other is not form]
            if self.implies([*others, *given], form):
                kept = others
        return tuple(kept)

    def relation(self, ranks: tuple[int, int], forms: Iterable[Form], condition: str) -> Relation:
        """The pairs (x, y) that meet a condition in isl's syntax, which is made of `forms`."""
        pair = f"[{_tuple('x', ranks[0])}] -> [{_tuple('y', ranks[1])}]"
        return isl.Map(f"{_parameters(forms)}{{ {pair} : {condition} }}", context=self._context)

    def pairs(self, relation: Relation) -> Any:
        """The pairs of a relation, for any values of the parameters, as one set."""
        points = relation.wrap().flatten()
        return points.project_out(isl.dim_type.param, 0, points.dim(isl.dim_type.param))

    def least(self, pairs: Any, ranks: tuple[int, int], first: Form, second: Form) -> int | None:
        """The least `second(y) - first(x)`, or None if it has none. The forms have only loops."""
        names = ", ".join(filter(None, map(_tuple, "xy", ranks)))
        distance = f"{spelled(second, 'y')} + {spelled(-first)}"
        value = pairs.min_val(self._function(f"{{ [{names}] -> [({distance})] }}"))
        return int(value.to_python()) if value.is_int() else None
