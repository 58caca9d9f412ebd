"""DSRs, FIFOs, switches, control wavelets and the collectives that are built on them."""

import numpy as np
import pytest

import tilesat
from tests.support.csl_programs import launch, main, row, run, started
from tilesat.csl.simulator import SimulationError

ARCHES = ["wse2", "wse3"]


@pytest.mark.parametrize(("saves", "wanted"), [("true", [8, 10]), ("false", [6, 8])])
def test_a_dsr_moves_on_only_if_it_saves_its_address(saves, wanted):
    declarations = """const to = @get_dsr(dsr_dest, 1); const left = @get_dsr(dsr_src0, 1);
        const right = @get_dsr(dsr_src1, 1);"""
    body = f"""@load_to_dsr(to, part(0, 2)); @load_to_dsr(left, part(0, 2));
        @load_to_dsr(right, part(2, 2), .{{ .save_address = {saves} }});
        @fadds(to, left, right); @fadds(to, left, right);"""
    assert list(run(main(body, declarations), [0, 0, 3, 4, 5, 6])[:2]) == wanted


def test_a_dsr_has_to_be_loaded():
    with pytest.raises(SimulationError, match="nothing was loaded to dsr_dest 1"):
        run(main("@fmovs(@get_dsr(dsr_dest, 1), all);"), [0])


def test_a_fifo_holds_what_its_reader_is_not_ready_for():
    source = """
    var room = @zeros([32]f32);
    const fifo = @allocate_fifo(room);
    const filled = @get_local_task_id(10);
    task forward() void {
      if (column == 1) { @fmovs(sender(2, east, 32), fifo, .{ .async = true, .activate = done }); }
    }
    fn main() void {
      if (column == 0) { @fmovs(sender(2, east, 32), all, .{ .async = true, .activate = done }); }
      if (column == 1) { @fmovs(fifo, receiver(4, 32), .{ .async = true, .activate = filled }); }
      if (column == 2) { @fmovs(all, receiver(4, 32), .{ .async = true, .activate = done }); }
    }
    comptime { @bind_local_task(forward, filled); }"""
    data = np.arange(96, dtype=np.float32).reshape(3, 32)
    np.testing.assert_array_equal(run(source, data)[2], data[0])


SWITCHED = """
const control = @import_module("<control>");
const way = @get_color(5);
const turn = @get_dsd(fabout_dsd, if (@is_arch("wse3"))
  .{ .extent = 1, .control = true, .output_queue = @get_output_queue(3) } else
  .{ .extent = 1, .control = true, .output_queue = @get_output_queue(3), .fabric_color = way });
fn main() void {
  if (column == 1) {
    @fmovs(sender(3, way, 2), part(0, 2));
    @mov32(turn, control.encode_single_payload(control.opcode.SWITCH_ADV, true, {}, 0));
    @fmovs(sender(3, way, 2), part(2, 2), .{ .async = true, .activate = done });
  } else {
    @fmovs(part(0, 2), receiver(5, 2), .{ .async = true, .activate = done });
  }
}
comptime {
  @initialize_queue(@get_input_queue(5), .{ .color = way });
  @initialize_queue(@get_output_queue(3), if (@is_arch("wse3")) .{ .color = way } else .{});
  if (column == 1) {
    const routes = .{ .rx = RAMP, .tx = WEST };
    @set_local_color_config(way, .{ .routes = routes, .switches = .{ .pos1 = .{ .tx = EAST } } });
  } else {
    const from = if (column == 0) EAST else WEST;
    @set_local_color_config(way, .{ .routes = .{ .rx = from, .tx = RAMP } });
  }
}"""


@pytest.mark.parametrize("arch", ARCHES)
def test_a_control_wavelet_moves_a_switch(arch):
    result = run(SWITCHED, [[0] * 4, [1, 2, 3, 4], [0] * 4], arch, seed=1)
    assert result[::2, :2].tolist() == [[1, 2], [3, 4]]


COLLECTIVES = {
    "broadcast(1, words, 2, done)": lambda x: [[*x[1, :2], *own[2:]] for own in x],
    "reduce_fadds(2, &data, &data, 6, done)": lambda x: [x[0], x[1], x.sum(0)],
    "scatter(0, words, words, 2, done)": lambda x: [
        [*x[0, 2 * n : 2 * n + 2], *x[n, 2:]] for n in range(3)
    ],
    "gather(0, words, words, 2, done)": lambda x: [x[:, :2].ravel(), x[1], x[2]],
}


@pytest.mark.parametrize("call", COLLECTIVES)
def test_the_collectives_library(call):
    source = f"""
    const ids = .{{ .x_colors = .{{ @get_color(6), @get_color(7) }},
                   .x_entrypoints = .{{ @get_local_task_id(14), @get_local_task_id(15) }} }};
    const params = @import_module("<collectives_2d/params>").get_params(@as(u16, column), 0, ids);
    const mpi = @import_module("<collectives_2d/pe>",
                               .{{ .dim_params = params.x, .queues = [2]u16{{ 3, 5 }} }});
    fn main() void {{ const words = @ptrcast([*]u32, &data); mpi.init(); mpi.{call}; }}"""
    data = np.arange(18, dtype=np.float32).reshape(3, 6)
    np.testing.assert_array_equal(run(source, data, seed=1), COLLECTIVES[call](data))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("@fmovs(sender(1, east, 1), part(0, 1));", "output queue 1 is reserved"),
        (
            "@fmovs(sender(2, east, 1), part(0, 1), .{ .async = true, .ut_id = @get_ut_id(0) });",
            "microthread 0 is reserved",
        ),
    ],
)
def test_what_memcpy_takes_on_a_wse3_is_refused(body, message):
    with pytest.raises(tilesat.InputError, match=message):
        started(row(main(body)), "wse3")


def test_a_timer_inside_another_leaves_it_running():
    declarations = 'const time = @import_module("<time>"); var a: [3]u16; var b: [3]u16;'
    body = """time.enable_tsc(); time.get_timestamp(&a); @fmuls(all, all, 2.0);
        time.enable_tsc(); time.get_timestamp(&b); data[0] = @as(u32, b[0] - a[0]);"""
    runtime = started(row(main(body, declarations), size=500, type="u32"))
    assert 500 < launch(runtime, np.zeros(500, np.uint32))[0, 0] < 550
