"""Stencil programs, compiled to CSL and simulated, against NumPy."""

import copy
import random
from pathlib import Path

import numpy as np
import pytest

import tilesat
from tests.support.stencil_inputs import INPUTS, TIMED, arguments, function, step
from tests.support.stencil_programs import random_program, time_loop
from tests.support.stencil_reference import assert_close, assert_same_bits, evaluate, random_fields
from tilesat.ir.reading import parse

STENCILS = Path(__file__).parents[2] / "benchmarks" / "stencils"


def run(candidate, given, seed=None):
    kernel, values = candidate.compile(), copy.deepcopy(given)
    kernel(*values, seed=seed)
    assert kernel.statistics.unread_wavelets == 0
    return values


@pytest.mark.parametrize("name", INPUTS)
def test_each_kind_of_input_keeps_its_bits(name):
    text, scalars = INPUTS[name]
    given = arguments(scalars)
    assert_same_bits(run(tilesat.optimize(text, target="wse3"), given), evaluate(text, given))


@pytest.mark.parametrize("path", sorted(STENCILS.glob("*.mlir")), ids=lambda path: path.stem)
def test_the_benchmarks_agree_with_numpy(path):
    text = path.read_text().replace("[12, 12, 32]", "[2, 2, 32]")
    given = random_fields(text)
    candidate = tilesat.optimize(text, target="wse2", fast_math=True)
    assert_close(run(candidate, given), evaluate(text, given, np.float64))


@pytest.mark.parametrize("seed", (0, 1, 2, 5, 6, 9))
def test_random_programs_under_every_chunk_size_and_shuffled_events(seed):
    rng, fast_math = random.Random(seed), seed % 2 == 1
    text, given = random_program(seed, smooth=fast_math)
    wanted = evaluate(text, given, np.float64 if fast_math else np.float32)
    space = tilesat.explore(text, target=rng.choice(["wse2", "wse3"]), fast_math=fast_math)
    chunks = {name: sizes for name, sizes in space.knobs.items() if name.endswith(".chunk")}
    for size in range(1, max(map(max, chunks.values()), default=1) + 1):
        pins = {name: rng.choice(values) for name, values in space.knobs.items()}
        pins |= {name: min(size, max(sizes)) for name, sizes in chunks.items()}
        got = run(space.best(pins), given, seed=size)
        (assert_close if fast_math else assert_same_bits)(got, wanted)


@pytest.mark.parametrize("reduce", ["all", "neighbours", "nothing"])
@pytest.mark.parametrize("chunk", [1, 4, 5])
def test_far_and_diagonal_neighbours_with_a_remainder(chunk, reduce):
    text = time_loop("u[2, -1, 1] * u[2, -1, -2] + u[0, 0, 1] - u[-2, 0, 0]", (2, 1, 6), halo=2)
    given = [*random_fields(text), 1.0]
    pins = {"stage0.chunk": chunk, "stage0.reduce": reduce}
    got = run(tilesat.optimize(text, target="wse2", pins=pins), given, seed=chunk)
    assert_same_bits(got, evaluate(text, given))


@pytest.mark.parametrize(
    "formula",
    [
        "u[1, 0, 0] / k[0, 0, 0] + sqrt(abs(u[0, 0, 1])) / 3",
        "max(u[1, 0, 0], k[0, 0, 0]) - min(u[0, 0, 0], 0)",
        "u[0, 1, 0] if u[0, 0, 0] < k[0, 0, 0] else s",
        "2 * u[0, 0, 0] - 0 * k[0, 0, 0] + u[0, 0, 1] / 8 + (-0.0)",
        "u[0, 0, 0] ** 3 * 7.038531e-26 * (1e30 * 1e30)",
        "s ** -2",
        "u[0, 0, 0] / 0 + (max(0.1, 0.05) + 0.2) * abs(s)",
    ],
)
def test_special_values_come_out_as_in_numpy(formula):
    text = time_loop(formula, steps=1)
    given = [*random_fields(text), np.float32(0.3)]
    given[0][1, 1, 1:7] = [np.nan, np.inf, -np.inf, -0.0, 1e-40, 3e38]
    got = run(tilesat.optimize(text, target="wse3"), given)
    assert_same_bits(got, evaluate(text, given))


def test_a_timer_gets_the_modelled_seconds():
    kernel = tilesat.optimize(TIMED, target="wse2").compile()
    seconds = np.zeros(1)
    kernel(*arguments(), seconds)
    assert 0.5 * kernel.cycles < seconds[0] * 850e6 < kernel.cycles


def test_the_module_is_split_pe_code_that_reads_back():
    mlir = tilesat.optimize(time_loop("u[1, 0, 0]"), target="wse3").mlir
    names = {op.name for op in parse(mlir).walk()}
    assert {"csl_wrapper.module", "csl_stencil.apply", "csl.task"} <= names
    assert "scf.for" not in names


def test_names_from_the_program_cannot_break_out_or_collide():
    text = function(step("task", "exchange"), "%task: !F, %exchange: !F, %scratch.0$: f32")
    text = text.replace("@f", '@"x\\"); import os # $body\\0A"')
    candidate = tilesat.optimize(text, target="wse3")
    given = arguments([1.0])
    assert_same_bits(run(candidate, given), evaluate(text, given))
    assert [name for name, body in candidate.csl.items() if "import os" in body] == ["program.json"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a, b, n: (a, b), "takes 3 arguments, not 2"),
        (lambda a, b, n: (a[1:], b, n), r"argument 0 of @f: expected shape \(7, 6, 9\)"),
        (lambda a, b, n: (a, b.astype(float), n), "argument 1 of @f: expected float32"),
        (lambda a, b, n: (a, a, n), "arguments 0 and 1 of @f overlap"),
        (lambda a, b, n: (a, b, 2**64), "does not fit int64"),
    ],
)
def test_wrong_arguments_are_refused(change, message):
    text = function(step("a", "b"), "%a: !F, %b: !F, %n: index")
    with pytest.raises(tilesat.InputError, match=message):
        tilesat.optimize(text, target="wse3").compile()(*change(*arguments([1])))
