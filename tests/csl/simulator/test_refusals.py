"""What the SDK would refuse is refused before anything runs, with its line."""

import pytest

from tests.support.csl_programs import main, row
from tilesat.csl.simulator import check
from tilesat.errors import Infeasible, InputError

TASK = "task t() void {} task d(x: f32) void {}"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("finish();", "a task cannot be called"),
        ("var x: i16 = 1 var y: i16 = 2;", "syntax error at 'var'; is a ';' missing"),
        ("if (true && true) {}", "write `and`"),
        ("var layout: i16 = 0;", "syntax error at 'layout'"),
        ("var color: i16 = 0;", "reserved name"),
        ("dta[0] = 1.0;", "did you mean 'data'"),
        ("@fadd(all, all, all);", "did you mean '@fadd[sh]'"),
        ("var i: i32 = 0; var j: i16 = i;", "expected type i16, found i32"),
        ("var i: i16 = 0; data[0] = i;", "expected type f32, found i16; convert it with @as"),
        ("var i: i16 = 0; var j: u16 = 0; if (i < j) {}", "i16 and u16 do not go together"),
        ("var i: i16 = 40000;", "40000 does not fit in i16"),
        ("var i = 0;", "comptime_int, which exists only at compile time"),
        ("const i: i16 = 0; i = 1;", "constant"),
        ("var i: i16 = 0; var i: i16 = 1;", "declared twice"),
        ("if (column) {}", "expected type bool"),
        ("data[0] = data[1] % 2.0;", "% is not defined for type f32"),
        ("data[0] = 1.0e40;", "does not fit in f32"),
        ("const n: i32 = 2147483647; data[n + 1] = 0.0;", "does not fit in i32"),
        ("data[0] = 0.0 / 0.0;", "cannot be NaN"),
        ('data[0] = @import_module("<math>").abs(-1.5);', "needs a fixed-width type"),
        ("data[8] = 0.0;", "index 8 is out of range"),
        ("const p = &data; p[0] = 0.0;", r"write p\.\*\[i\]"),
        ("const p: [*]i32 = &data;", r"expected type \[\*\]i32"),
        ("var n: i16 = 2; var a: [n]f32;", "needed at compile time"),
        ("part(1);", "takes 2 arguments, not 1"),
        ("break;", "no loop"),
        ("switch (column) { 0 => {} }", "needs an `else`"),
        ("@fmacs(all, all, all, all);", r"takes \(DSD, DSD, DSD, scalar\)"),
        ("@fmovs(all, all, .{ .async = true });", "only an operation with a fabric operand"),
        ("@fmovs(receiver(4, 8), all);", "can only be a source"),
        ("@fadds(all, receiver(4, 8), receiver(5, 8));", "only one operand may be a fabin_dsd"),
        ("@fmovs(all, receiver(4, 8), .{ .activate = done });", "needs .async"),
        ("@fmovs(all, receiver(4, 8), .{ .async = true, .activate = done, .unblock = done });",
         "not both"),
        ("var n: i16 = 1; const d = @set_dsd_length(all, n);", "expected type u16, found i16"),
        ("const d = @set_dsd_stride(all, 200);", "does not fit in i8"),
        ("const d = @get_dsd(mem1d_dsd, .{ .tensor_access = |i|{3} -> data[i * i] });", "affine"),
        ("const d = @get_dsd(fabin_dsd, .{ .extent = 1, .input_queue = @get_input_queue(1) });",
         "reserved"),
        ("@bind_local_task(finish, done);", "only from a PE program's top-level comptime block"),
        ("const s = @concat_structs(.{}, .{});", "SDK 2.10 removed"),
        ("const s: comptime_struct = .{};", "SDK 2.10 removed"),
    ],
)  # fmt: skip
def test_statements(body, cause):
    with pytest.raises(InputError, match=f"^pe.csl:2: .*{cause}"):
        check(row(main(f"\n{body}\n")), "wse3")


@pytest.mark.parametrize(
    ("arch", "block", "cause"),
    [
        ("wse3", "@bind_local_task(t, @get_local_task_id(7));", "wse3 has 8 to 30"),
        ("wse2", "@bind_local_task(t, @get_local_task_id(29));", "reserved for the system"),
        ("wse2", "@bind_local_task(t, @get_local_task_id(27));", "memcpy takes"),
        ("wse3", "@bind_local_task(d, @get_local_task_id(9));", "takes no arguments"),
        ("wse3", "@bind_local_task(main, @get_local_task_id(9));", "expected type task"),
        ("wse2", "@bind_local_task(t, @get_local_task_id(1));"
                 "@bind_data_task(d, @get_data_task_id(west));", "already bound"),
        ("wse3", "@bind_data_task(d, @get_data_task_id(west));", "expected type input_queue"),
        ("wse3", "@bind_data_task(d, @get_data_task_id(@get_input_queue(6)));", "not initialized"),
        ("wse3", "@activate(@get_local_task_id(9));", "no task is bound"),
        ("wse2", "@initialize_queue(@get_output_queue(6));", "wse2 has 0 to 5"),
        ("wse2", "@initialize_queue(@get_output_queue(3), .{ .color = east });", "takes no fields"),
        ("wse3", "@initialize_queue(@get_output_queue(3));", "needs a .color"),
        ("wse2", "@initialize_queue(@get_input_queue(0), .{ .color = east });", "memcpy takes 0"),
        ("wse3", "@initialize_queue(@get_input_queue(5), .{ .color = @get_color(21) });",
         "reserved"),
        ("wse3", "@set_local_color_config(east, .{ .routes = .{} });", "is set twice"),
        ("wse3", "@set_local_color_config(@get_color(24), .{ .routes = .{} });", "no color 24"),
        ("wse2", "const u = @get_ut_id(2);", "wse2 has none"),
        ("wse3", '@export_symbol(data_pointer, "other");', "no @export_name"),
        ("wse3", '@export_symbol(data, "data");', r"exports a \[\*\]f32"),
        ("wse3", '@comptime_assert(column > 0, "too far west");', "too far west"),
        ("wse3", 'const m = @import_module("<malloc>");', "not modelled"),
        ("wse3", 'const m = @import_module("missing.csl");', "unknown file"),
    ],
)  # fmt: skip
def test_comptime_blocks(arch, block, cause):
    with pytest.raises(InputError, match=f"^pe.csl:2: .*{cause}"):
        check(row(main("", f"{TASK}\ncomptime {{ {block} }}")), arch)


@pytest.mark.parametrize(
    ("declarations", "cause"),
    [
        ("const a = b; const b = a;", "depends on itself"),
        ("param missing: i16; const a = missing;", "has no value"),
        ("fn f(x: bool) i16 { if (x) return 1; } const p = &f;", "may end without returning"),
        ("fn f() i16 { return f(); } const a = f();", "nest too deeply"),
        ("const a = " + "-(" * 5000 + "1" + ")" * 5000 + ";", "nest too deeply"),
    ],
    ids=lambda text: text[:20],
)
def test_declarations(declarations, cause):
    with pytest.raises(InputError, match=f"^pe.csl:1: .*{cause}"):
        check(row(main("", declarations)), "wse3")


def test_memory_is_limited_and_code_counts():
    fitting = check(row(main(""), size=11_000), "wse2")
    assert 44_000 < fitting.data_bytes < fitting.bytes <= 48 * 1024
    with pytest.raises(Infeasible, match=r"pe.csl needs .* a PE has 49,152: data 49,200"):
        check(row(main(""), size=12_300), "wse2")
    with pytest.raises(Infeasible, match="estimated code"):
        check(row(main("@fadds(all, all, all);" * 100), size=11_000), "wse2")
