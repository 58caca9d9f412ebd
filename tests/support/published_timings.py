"""Cycles that others measured in the SDK's simulator, and programs that do the same in ours."""

import numpy as np

from tests.support.csl_programs import launch, main, row, started

SINGLE_OPS = {
    **{
        ("wse2", op): n
        for op, n in zip(("fmovs", "fadds", "fmuls", "fmacs"), (526, 1039, 1038, 1039), strict=True)
    },
    **{
        ("wse3", op): n
        for op, n in zip(("fmovs", "fadds", "fmuls", "fmacs"), (271, 528, 1040, 1041), strict=True)
    },
}
"""On 1,024 elements."""
MATRIX_VECTOR = {
    (form, size): cycles
    for form, figures in {
        "a loop of @fmacs": (252, 2160, 6352),
        "@map with DSRs": (126, 1110, 4214),
        "@map with DSRs in f16": (94, 406, 1335),
    }.items()
    for size, cycles in zip((8, 32, 64), figures, strict=True)
}
"""On one PE of a WSE-3."""


def timed(arch, body, declarations):
    clock = 'const time = @import_module("<time>"); var before: [3]u16; var after: [3]u16;'
    source = main(
        f"""time.enable_tsc(); time.get_timestamp(&before); {body} time.get_timestamp(&after);
        data[0] = @as(u32, after[0] - before[0]);""",
        clock + declarations,
    )
    return int(launch(started(row(source, size=1, type="u32"), arch), np.zeros(1, np.uint32))[0, 0])


def single_op(arch, op):
    declarations = "const N = 1024; var m = @zeros([3080]f32);" + "".join(
        f"const {name} = @get_dsd(mem1d_dsd, .{{ .base_address = &m[{1025 * n}], .extent = N }});"
        for n, name in enumerate("abc")
    )
    operands = {"fmovs": "a, b", "fmacs": "a, b, c, 2.0"}.get(op, "a, b, c")
    return timed(arch, f"@{op}({operands});", declarations)


def matrix_vector(form, size):
    """As Cerebras's tutorials and its single-tile benchmark go about it, free of bank conflicts."""
    type_, mac = ("f16", "fmach") if "f16" in form else ("f32", "fmacs")
    skew = 1 + (type_ == "f16")
    declarations = f"""
        var A: [{size * size + skew}]{type_} align(16);
        var x: [{size}]{type_} align(16);
        var y: [{size}]{type_} align(16);
        var A_dsd = @get_dsd(mem1d_dsd, .{{ .tensor_access = |i|{{{size}}} -> A[i + {skew}] }});
        const x_dsd = @get_dsd(mem1d_dsd, .{{ .base_address = &x, .extent = {size} }});
        const y_dsd = @get_dsd(mem1d_dsd, .{{ .base_address = &y, .extent = {size} }});
        const to = @get_dsr(dsr_dest, 1);
        const sum = @get_dsr(dsr_src0, 1);
        const rows = @get_dsr(dsr_src1, 1);
        fn add(scalar: {type_}) void {{ @{mac}(to, sum, rows, scalar); }}
    """
    body = """@load_to_dsr(to, y_dsd); @load_to_dsr(sum, y_dsd);
        @load_to_dsr(rows, A_dsd, .{ .save_address = true }); @map(add, x_dsd);"""
    if "loop" in form:
        body = f"""for (@range(i16, {size})) |k| {{
            @fmacs(y_dsd, y_dsd, A_dsd, x[k]);
            A_dsd = @increment_dsd_offset(A_dsd, {size}, f32);
        }}"""
    return timed("wse3", body, declarations)
