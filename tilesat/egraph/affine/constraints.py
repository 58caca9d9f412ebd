"""Systems of linear inequalities, each `form >= 0`.

An atom is a number for one of a statement's loops, counted from the outside, or a string for a
value that is the same throughout: "n0" for a value of the program, or the variable of a new loop.
"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tilesat.egraph.tensors.sizes import Size

Atom = int | str
Form = Size
System = tuple[Form, ...]

_MOST_CONSTRAINTS = 120


class NotAffine(Exception):
    """Says why a nest is left as it is written."""


class Bounds(NamedTuple):
    """The constraints on one atom: those in which its coefficient is positive, and negative."""

    lower: System
    upper: System


def tidy(forms: Iterable[Form]) -> System:
    """In lowest terms and a fixed order, with only the tightest of those that are parallel."""
    tightest: dict[tuple[tuple[str, int, Atom], ...], int] = {}
    for form in forms:
        if form.terms or form.constant < 0:
            divisor = math.gcd(*form.terms.values()) or -form.constant
            key = tuple(sorted((str(a), c // divisor, a) for a, c in form.terms.items()))
            constant = form.constant // divisor
            tightest[key] = min(constant, tightest.get(key, constant))
    if len(tightest) > _MOST_CONSTRAINTS:
        raise NotAffine("its bounds are too intricate")
    return tuple(Form(tightest[key], {a: c for _, c, a in key}) for key in sorted(tightest))


def negated(form: Form) -> Form:
    return -form - 1


def dims_of(form: Form) -> list[int]:
    return [atom for atom in form.terms if isinstance(atom, int)]


def replaced(form: Form, values: Mapping[int, Form]) -> Form:
    if values.keys().isdisjoint(form.terms):
        return form
    return form.substitute(lambda atom: values.get(atom) or Form.atom(atom))


def bounds(system: System, atom: Atom) -> Bounds:
    return Bounds(
        tuple(form for form in system if form.terms.get(atom, 0) > 0),
        tuple(form for form in system if form.terms.get(atom, 0) < 0),
    )


def eliminated(system: System, atoms: Iterable[Atom]) -> System:
    """What follows for the other atoms, by Fourier and Motzkin's method. It may allow too much."""
    for atom in atoms:
        lower, upper = bounds(system, atom)
        pairs = ((a * -b.terms[atom]).plus(b, a.terms[atom]) for a in lower for b in upper)
        system = tidy([*(form for form in system if atom not in form.terms), *pairs])
    return system


def interval(limits: Bounds, atom: Atom, point: Mapping[Atom, float]) -> tuple[float, float]:
    """The first and the last value of `atom`, where the other atoms are at `point`."""

    def limit(form: Form) -> float:
        rest = sum(c * point[a] for a, c in form.terms.items() if a != atom)
        return -(form.constant + rest) / form.terms[atom]

    return max(map(limit, limits.lower)), min(map(limit, limits.upper))
