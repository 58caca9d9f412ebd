"""DSD operations on memory."""

from fractions import Fraction

import numpy as np
import pytest

from tests.support.csl_programs import launch, main, row, run, started
from tilesat.targets.wse import MACHINES

A, B = np.float32([1.5, -0.0, 1e30, 3]), np.float32([0.1, 0.0, 1e30, -7])


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("@fadds(to, a, b)", lambda: A + B),
        ("@fsubs(to, 2.0, b)", lambda: 2 - B),
        ("@fmuls(to, a, b)", lambda: A * B),
        ("@fmuls(to, a, 0.1)", lambda: A * np.float32(0.1)),
        ("@fnegs(to, b)", lambda: -B),
        ("@fabss(to, b)", lambda: abs(B)),
        ("@fmovs(to, 2.5)", lambda: np.full(4, 2.5, np.float32)),
        ("@mov32(to, a)", lambda: A),
        ("@map(ratio, a, 3.0, to)", lambda: A / 3),
    ],
)
def test_operations_match_numpy(call, expected):
    body = f"const a = part(0, 4); const b = part(4, 4); const to = part(8, 4); {call};"
    source = main(body, "fn ratio(x: f32, y: f32) f32 { return x / y; }")
    with np.errstate(over="ignore"):
        assert run(source, np.concatenate([A, B, A]))[8:].tobytes() == expected().tobytes()


def test_multiply_add_rounds_once():
    random = np.random.default_rng(0)
    addends, factors = random.standard_normal((2, 200)).astype(np.float32)
    scale = np.float32(1 + 2**-12)
    # The exact sum lies just above a tie between two f32s, by less than an f64 can hold.
    addends[0], factors[0] = 2**-70, scale
    body = f"@fmacs(part(0, 200), part(0, 200), part(200, 200), {float(scale)!r});"
    results = run(main(body), np.concatenate([addends, factors]))[:200]
    for result, addend, factor in zip(results, addends, factors, strict=True):
        exact = Fraction(float(addend)) + Fraction(float(factor)) * Fraction(float(scale))
        near = np.nextafter(result, np.float32([-np.inf, np.inf]))
        assert all(
            abs(Fraction(float(result)) - exact) <= abs(Fraction(float(n)) - exact) for n in near
        )


@pytest.mark.parametrize(
    ("dsd", "visited"),
    [
        ("mem1d_dsd, .{ .tensor_access = |i|{4} -> data[2 * i + 1] }", [1, 3, 5, 7]),
        ("mem1d_dsd, .{ .tensor_access = |i|{4} -> data[9 - 3 * i] }", [9, 6, 3, 0]),
        ("mem1d_dsd, .{ .base_address = &data[2], .extent = 4, .stride = 0 }", [2, 2, 2, 2]),
        ("mem4d_dsd, .{ .tensor_access = |i, j|{2, 2} -> data[i + 5 * j] }", [0, 5, 1, 6]),
        (
            "mem4d_dsd, .{ .base_address = &data, .extent = .{2, 2}, .stride = .{3, -2} }",
            [0, 3, 1, 4],
        ),
    ],
)
def test_access_patterns(dsd, visited):
    result = run(main(f"@fmovs(part(12, 4), @get_dsd({dsd}));"), range(16))
    assert result[12:].tolist() == visited


def test_a_new_base_drops_the_offset():
    body = "@fmovs(part(6, 2), @set_dsd_stride(@set_dsd_base_addr(part(3, 2), data), 2));"
    assert run(main(body), range(8))[6:].tolist() == [0, 2]


def test_elements_are_computed_in_order():
    assert run(main("@fadds(part(1, 3), part(0, 3), part(1, 3));"), [1, 2, 3, 4]).tolist() == [
        1,
        3,
        6,
        10,
    ]
    assert run(main("@fmovs(part(0, 3), part(1, 3));"), [1, 2, 3, 4]).tolist() == [2, 3, 4, 4]


def test_reductions():
    body = """
        const first = @set_dsd_stride(part(0, 3), 0); @fadds(first, first, part(1, 3));
        var total: f32 = 0.5; @fadds(&total, total, part(1, 3)); data[3] = total;
    """
    assert run(main(body), [1, 2, 3, 4]).tolist() == [10, 2, 3, 9.5]


def test_sixteen_bit_elements():
    body = "const halves = @set_dsd_length(all, 4); @add16(halves, halves, -2);"
    assert run(main(body), np.uint32([0x00050001, 0x00020009])).tolist() == [0x0003FFFF, 7]


@pytest.mark.parametrize("arch", MACHINES)
def test_cycles_follow_the_machine_and_timestamps_read_them(arch):
    declarations = """
        const time = @import_module("<time>");
        var before: [time.tsc_size_words]u16; var after: [3]u16;
    """
    body = """
        time.enable_tsc(); time.get_timestamp(&before);
        for (@range(i16, 100)) |i| { @fadds(all, all, all); @fmuls(all, all, 2.0); }
        time.get_timestamp(&after);
        data[0] = @as(u32, after[1]) * 65536 + after[0] - before[0];
    """
    runtime = started(row(main(body, declarations), size=1000, type="u32"), arch)
    elapsed = launch(runtime, np.zeros(1000, np.uint32))[0, 0]
    statistics = runtime.statistics()
    per_cycle = {"wse2": 1, "wse3": 2}[arch]
    compute = 100 * (1000 // per_cycle + 1000 + 2 * MACHINES[arch].dsd_setup_cycles)
    assert statistics.compute_cycles[0, 0] == compute
    assert compute < elapsed < statistics.cycles[0, 0] < compute * 1.01
    assert 4012 <= statistics.data_bytes[0, 0] < 4030 < statistics.bytes[0, 0]
