"""Checking a claim: tests first, which find most false rules, and then z3."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from random import Random

import numpy as np
import z3
from xdsl.dialects.builtin import AnyFloat
from xdsl.ir import Attribute

from tilesat.ir.shapes import element_type
from tilesat.proofs.claims import Claim, Shapes
from tilesat.proofs.native import test_natively
from tilesat.proofs.pointwise import on_one_element
from tilesat.proofs.samples import Sampler
from tilesat.proofs.solving import differs, solve
from tilesat.proofs.verdicts import Verdict, refutation
from tilesat.smt.interpreter import Interpreter, TooLarge, Undefined, Value
from tilesat.smt.values import (
    LOCK,
    Formula,
    OutOfReach,
    Scalar,
    all_of,
    any_of,
    from_bits,
    from_float,
    negation,
    settled,
    sort_of,
    variable,
)

_SECONDS, _SECONDS_FOR_A_SIZE = 30.0, 2.0  # for z3
_STEPS = 4000  # of one run of one side
_FIRST_TESTS, _MORE_TESTS = 200, 2000  # steps of all the tests before z3, and after it
_FEWEST_RUNS = 8  # before z3, which may take long to find what a rounding shows at once
_LARGEST_SIZE, _PROVED_SIZES = 6, 3


def check(claim: Claim, tests_first: bool = True) -> Verdict:
    """Tests find a plainer counterexample than z3 does, but take longer than an easy proof."""
    if (element := on_one_element(claim)) is not None:
        verdict = check(element, tests_first)
        return replace(verdict, reason=f"at any one element, {verdict.reason}")
    with LOCK:
        try:
            return _Check(claim, tests_first).verdict()
        except _Refuted as refuted:
            return refuted.verdict


class _Refuted(Exception):
    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


class _Check:
    def __init__(self, claim: Claim, tests_first: bool) -> None:
        self._tests_first = tests_first
        self._claim, self._random = claim, Random(0)
        self._sampler = Sampler(claim, self._random)
        self._passed = 0  # tests on which `before` was defined
        self._obstacle = ""  # why there is no proof
        self._is_vacuous = False
        self._spent = 0

    def verdict(self) -> Verdict:
        claim = self._claim
        trials = claim.trial_shapes(_LARGEST_SIZE, self._random)
        proved = [s for s in trials[:_PROVED_SIZES] if not self._obstacle and self._is_proved(s)]
        how = " on the real numbers, so up to rounding" if claim.is_approximate else ""
        if proved and claim.fast_math:
            self._test(trials[:1], _FIRST_TESTS, only_nans=True)
        if proved and not claim.has_open_sizes:
            if self._is_vacuous:
                return Verdict("proved", "but only since `before` is defined for no input at all")
            return Verdict("proved", f"z3 shows it for all inputs{how}")
        if not self._obstacle:
            sizes = "; ".join(
                ", ".join("x".join(map(str, s)) for s in each if s) for each in proved
            )
            self._obstacle = f"z3 shows it{how} for the sizes {sizes}, but a `?` may be any"
            self._obstacle = (
                self._obstacle if proved else "`before` is undefined on the sizes that were tried"
            )
        self._test(trials, _MORE_TESTS)
        if not self._passed:
            return test_natively(claim, self._obstacle)
        rounding = ", up to rounding" if claim.is_approximate else ""
        return Verdict("tested", f"it holds on {self._passed} inputs{rounding}; {self._obstacle}")

    def _is_proved(self, shapes: Shapes) -> bool:
        """Under fast-math the proof is on the real numbers, and comes before any test, which
        rounding may upset."""
        claim = self._claim
        if self._tests_first and not claim.is_approximate:
            self._test([shapes], _FIRST_TESTS, fewest_runs=_FEWEST_RUNS)
        try:
            return self._solve(shapes, reals=claim.is_approximate)
        except Undefined:
            return False
        except OutOfReach as cause:
            self._obstacle = str(cause)
            return False

    def _solve(self, shapes: Shapes, reals: bool) -> bool:
        claim = self._claim

        def unknown(name: str, type: Attribute) -> Scalar:
            value = variable(name, type, reals)
            return Scalar(value.term, z3.Bool(f"{name} is poison"), value.bits)

        arguments = self._arguments(shapes, unknown)
        left, right = (Interpreter(claim.functions, reals, _STEPS) for _ in range(2))
        before = left.run(claim.before, arguments)
        try:
            wrong = [any_of(*self._differences(before, right.run(claim.after, arguments)))]
        except Undefined:
            wrong = [True]
        is_defined = all_of(*left.conditions, negation(any_of(*left.traps)))
        seconds = _SECONDS_FOR_A_SIZE if claim.has_open_sizes else _SECONDS
        poisons = [x.poison for x in _scalars(arguments)]
        model = solve(all_of(is_defined, any_of(*wrong, *right.traps)), poisons, seconds)
        if model is None:
            if self._tests_first and left.conditions and not self._passed:
                with suppress(OutOfReach):
                    self._is_vacuous = solve(is_defined, poisons, _SECONDS_FOR_A_SIZE) is None
            return True
        if opaque := sorted(left.opaque | right.opaque):
            self._obstacle = f"z3 knows nothing of {', '.join(opaque)}"
        else:
            self._obstacle = "the two sides differ on the real numbers, but only by a rounding"
        known = np.frompyfunc(lambda x, type: _in_model(model, x, type), 2, 1)
        types = [np.array([element_type(t)], object).reshape(()) for t in claim.before.arg_types]
        try:
            self._try(list(map(known, arguments, types)))
        except OutOfReach:
            return False
        return False

    def _differences(self, before: list[Value], after: list[Value]) -> Iterator[Formula]:
        if any(np.shape(a) != np.shape(b) for a, b in zip(before, after, strict=True)):
            raise Undefined("its result has other sizes")
        for a, b in zip(_scalars(before), _scalars(after), strict=True):
            yield differs(a, b, self._claim.ignores_signs_of_zeros)

    def _arguments(self, shapes: Shapes, make: Callable[[str, Attribute], Scalar]) -> list[Value]:
        if sum(math.prod(sizes) for sizes in shapes if sizes) > _STEPS:
            raise TooLarge
        arguments: list[Value] = []
        for number, (type, sizes) in enumerate(
            zip(self._claim.before.arg_types, shapes, strict=True)
        ):
            array = np.empty(sizes or (), object)
            for index in np.ndindex(array.shape):
                array[index] = make(f"{number} {index}", element_type(type))
            arguments.append(array[()] if sizes is None else array)
        return arguments

    def _test(
        self, trials: Sequence[Shapes], steps: int, only_nans: bool = False, fewest_runs: int = 0
    ) -> None:
        """Run both sides until so many steps are spent, and on each of `trials` at least once."""
        claim, end, number = self._claim, self._spent + steps, 0
        while self._spent < end or number < max(len(trials), fewest_runs):
            shapes, is_tame = trials[number % len(trials)], number < len(trials) or number % 4 == 0
            number, self._spent = number + 1, self._spent + 2
            try:
                arguments = self._arguments(shapes, lambda _, t: self._sampler.scalar(t, is_tame))  # noqa: B023
                has_nan = (
                    claim.fast_math and (only_nans or number % 8 == 0) and self._add_nan(arguments)
                )
                if has_nan or not only_nans:
                    self._try(arguments, has_nan)
            except OutOfReach:
                self._spent += steps // 8

    def _add_nan(self, arguments: list[Value]) -> bool:
        """Fast-math may reassociate, but a NaN that goes in must still come out."""
        types = list(map(element_type, self._claim.before.arg_types))
        floats = [
            n
            for n, type in enumerate(types)
            if isinstance(type, AnyFloat) and np.size(arguments[n])
        ]
        if not floats:
            return False
        number = self._random.choice(floats)
        nan = from_float(math.nan, sort_of(types[number]))
        if isinstance(arguments[number], np.ndarray):
            arguments[number].flat[0] = nan
        else:
            arguments[number] = nan
        return True

    def _try(self, arguments: list[Value], only_nans: bool = False) -> None:
        """Raise `_Refuted` if the claim fails on these known arguments."""
        claim = self._claim
        left, right = (Interpreter(claim.functions, False, _STEPS) for _ in range(2))
        try:
            before = left.run(claim.before, arguments)
        except Undefined:
            return
        finally:
            self._spent += _STEPS - left.steps
        if settled(all_of(*left.conditions, negation(any_of(*left.traps)))) is not True:
            return
        try:
            after = right.run(claim.after, arguments)
            if left.opaque or right.opaque:
                raise OutOfReach("it cannot be run")
            if settled(any_of(*right.traps)) is not False:
                raise Undefined("it traps")
            is_wrong = settled(any_of(*self._differences(before, after))) is not False
            if is_wrong and claim.is_approximate:
                summed = [abs(x.real()) for x in (*left.summed, *right.summed)]
                pairs = zip(_scalars(before), _scalars(after), strict=True)
                is_wrong = any(_is_beyond_rounding(*pair, summed, only_nans) for pair in pairs)
            result = ", ".join(map(_shown, after))
        except Undefined as cause:
            is_wrong, result = True, f"no result, since {cause}"
        if is_wrong:
            inputs = dict(zip(claim.names, map(_shown, arguments), strict=True))
            raise _Refuted(refutation(inputs, ", ".join(map(_shown, before)), result))
        self._passed += any(x.poison is False for x in _scalars(before))


def _scalars(values: Sequence[Value]) -> list[Scalar]:
    return [x for value in values for x in np.ravel(value)]


def _shown(value: Value) -> str:
    if not isinstance(value, np.ndarray):
        return str(value.simplified())
    return f"[{', '.join(map(_shown, value))}]" if value.ndim else _shown(value[()])


def _in_model(model: z3.ModelRef, x: Scalar, type: Attribute) -> Scalar:
    value = model.eval(x.term if x.bits is None else x.bits, model_completion=True)
    if z3.is_bv_value(value):
        known = from_bits(value.as_long(), type)
    else:
        exact = value.approx() if z3.is_algebraic_value(value) else value
        known = from_float(float(exact.as_fraction()), sort_of(type))
    return Scalar(known.term, z3.is_true(model.eval(x.poison, model_completion=True)), known.bits)


def _is_beyond_rounding(a: Scalar, b: Scalar, summed: list[float], only_nans: bool) -> bool:
    """A sum that cancels may be off by a share of its terms, and an overflow may move."""
    a, b = a.simplified(), b.simplified()
    if a.poison is True or b.poison is True or not z3.is_fp(a.term):
        return settled(differs(a, b, False)) is not False
    x, y, epsilon = a.real(), b.real(), 2.0 ** (1 - a.term.sort().sbits())
    if math.inf in (abs(x), abs(y), *summed):
        return False
    if math.isnan(x) or math.isnan(y) or only_nans:
        return math.isnan(x) != math.isnan(y)
    least_normal = 2.0 ** (2 - 2 ** (a.term.sort().ebits() - 1))
    largest = max([least_normal, *(term for term in summed if not math.isnan(term))])
    return abs(x - y) > max(math.sqrt(epsilon) * max(abs(x), abs(y)), 64 * epsilon * largest)
