"""Linear constraints as code: the range of a variable, and tests."""

from collections.abc import Sequence
from functools import reduce

from xdsl.ir import SSAValue

from tilesat.egraph.affine.constraints import Atom, Bounds, Form, System, bounds, tidy
from tilesat.egraph.affine.solver import Solver
from tilesat.ir.builder import Index
from tilesat.lowering.tensors.indices import Indices


class Ranges:
    def __init__(self, indices: Indices, solver: Solver) -> None:
        self._indices, self._code, self._solver = indices, indices.code, solver

    def index(self, form: Form) -> Index:
        moving = Index(self._indices.value(form - form.constant)) if form.terms else Index(None)
        return moving.plus(form.constant)

    def _limit(self, form: Form, atom: Atom) -> Index:
        """The first value that a lower bound allows, or one past the last of an upper bound."""
        factor = form.terms[atom]
        rest = form - Form.atom(atom) * factor
        # Both round up: f x + r >= 0 is x >= -r / f, and r - f x >= 0 is x < (r + 1) / f.
        dividend = self.index(-rest if factor > 0 else rest + 1)
        return self._code.ceil_div(dividend, abs(factor))

    def of(self, limits: Bounds, atom: Atom) -> tuple[Index, Index]:
        lower, upper = ([self._limit(form, atom) for form in side] for side in limits)
        return reduce(self._code.maximum, lower), reduce(self._code.minimum, upper)

    def covering(
        self, systems: Sequence[System], atom: Atom, known: System
    ) -> tuple[Index, Index, System]:
        """A range with every value that any of the systems allows, and what holds within it."""
        solver, ends, facts = self._solver, [], list[Form]()
        sides = (self._code.maximum, self._code.minimum), (self._code.minimum, self._code.maximum)
        for side, (tighter, looser) in enumerate(sides):
            own = [bounds(system, atom)[side] for system in systems]
            candidates = dict.fromkeys(form for forms in own for form in forms)
            common = [
                f for f in candidates if all(solver.implies([*s, *known], f) for s in systems)
            ]
            if common:
                own = [solver.needed(tidy(common), known)]
                facts += own[0]
            each = (
                reduce(tighter, (self._limit(f, atom) for f in forms))
                for forms in dict.fromkeys(own)
            )
            ends.append(reduce(looser, each))
        return ends[0], ends[1], tuple(facts)

    def tests(self, forms: Sequence[Form], known: System) -> list[SSAValue]:
        needed = self._solver.needed(tidy(forms), known)
        return [
            self._indices.compare("sge", form - form.constant, Form(-form.constant))
            for form in needed
        ]
