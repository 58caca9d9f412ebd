"""The host's side: copies, launches, and running a folder's own script."""

import sys

import numpy as np
import pytest

from tests.support.csl_programs import started
from tilesat.csl.simulator import MemcpyDataType, MemcpyOrder, SimulationError, load
from tilesat.csl.simulator.__main__ import main
from tilesat.errors import InputError

FILES = {
    "layout.csl": """
        param width: i16;
        const memcpy = @import_module("<memcpy/get_params>",
          .{ .width = width, .height = 2, .MEMCPYH2D_1 = 5, .MEMCPYD2H_1 = 6 });
        layout {
          @set_rectangle(width, 2);
          for (@range(i16, width)) |x| { for (@range(i16, 2)) |y| {
            @set_tile_code(x, y, "pe.csl", .{ .params = memcpy.get_params(x) });
          } }
          @export_name("data", [*]f32, false);
          @export_name("fill", fn(f32, i16)void);
        }""",
    "pe.csl": """
        param params;
        const sys = @import_module("<memcpy/memcpy>", params);
        const here = @import_module("<layout>");
        var data: [4]f32;
        const pointer: [*]f32 = &data;
        fn fill(scale: f32, shift: i16) void {
          const base = @as(i16, 100 * here.get_y_coord() + 10 * here.get_x_coord()) + shift;
          for (@range(i16, 4)) |i| data[i] = scale * @as(f32, base + i);
          sys.unblock_cmd_stream();
        }
        const out = sys.get_streaming_fabout_dsd(@get_color(6), 1, @get_output_queue(2));
        task negate(x: f32) void { @fnegs(out, x); }
        comptime {
          @initialize_queue(@get_input_queue(2), .{ .color = @get_color(sys.MEMCPYH2D_1) });
          @initialize_queue(@get_output_queue(2), .{ .color = @get_color(sys.MEMCPYD2H_1) });
          @bind_data_task(negate, @get_data_task_id(@get_input_queue(2)));
          @export_symbol(pointer, "data");
          @export_symbol(fill);
        }""",
}
FILLED = np.fromfunction(lambda y, x, i: 100 * y + 10 * x + i, (2, 3, 4))


@pytest.fixture
def runtime():
    return started(FILES, params={"width": 3})


@pytest.mark.parametrize(
    ("order", "letter"), [(MemcpyOrder.ROW_MAJOR, "C"), (MemcpyOrder.COL_MAJOR, "F")]
)
def test_copy_orders(runtime, order, letter):
    runtime.launch("fill", np.float32(0.5), np.int16(-3), nonblock=True)
    result = np.zeros(12, np.float32)
    runtime.memcpy_d2h(result, runtime.get_id("data"), 1, 0, 2, 2, 3, order=order)
    assert result.tolist() == (0.5 * (FILLED[:, 1:, :3] - 3)).ravel(letter).tolist()


def test_sixteen_bit_copies(runtime):
    halves, word = np.uint32([0xAAAA1234, 0x5678]), np.zeros(1, np.uint32)
    runtime.memcpy_h2d(0, halves, 0, 0, 1, 1, 2, data_type=MemcpyDataType.MEMCPY_16BIT)
    runtime.memcpy_d2h(word, 0, 0, 0, 1, 1, 1)
    assert word[0] == 0x56781234


def test_streams(runtime):
    data, result = np.arange(120, dtype=np.float32), np.zeros(120, np.float32)
    request = runtime.memcpy_d2h(result, 6, 0, 0, 3, 2, 20, streaming=True, nonblock=True)
    runtime.memcpy_h2d(5, data, 0, 0, 3, 2, 20, streaming=True)
    runtime.task_wait(request)
    assert result.tolist() == (-data).tolist()
    with pytest.raises(SimulationError, match="sent too little"):
        runtime.memcpy_d2h(result, 6, 0, 0, 3, 2, 20, streaming=True)


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda r: r.get_id("dat"), "did you mean 'data'"),
        (lambda r: r.launch("fill", 1.0), "takes 2 arguments"),
        (lambda r: r.launch("fill", np.float64(1), 1), "takes a f32"),
        (lambda r: r.launch("fill", np.int32(1), 1), "takes a f32"),
        (lambda r: r.memcpy_h2d(0, np.zeros(4), 0, 0, 1, 1, 4), "32-bit elements"),
        (lambda r: r.memcpy_h2d(0, np.zeros(3, "f4"), 0, 0, 1, 1, 4), "has 3 elements"),
        (lambda r: r.memcpy_h2d(0, np.zeros(4, "f4"), 3, 0, 1, 1, 4), "rectangle is 3 by 2"),
        (lambda r: r.memcpy_d2h(np.zeros(8, "f4")[::2], 0, 0, 0, 1, 1, 4), "contiguous"),
        (lambda r: r.run(), "once"),
        (lambda r: load(FILES, "wse3", {"width": 1}).launch("fill", 1.0, 1), "call load"),
        (lambda r: load(FILES, "wse3"), "'width' has no value"),
        (lambda r: load(FILES, "wse4"), "unknown architecture"),
    ],
)
def test_misuse(runtime, misuse, cause):
    with pytest.raises(InputError, match=cause):
        misuse(runtime)


def test_a_copy_past_the_end_of_an_array(runtime):
    with pytest.raises(SimulationError, match="elements 0 to 4 of 'data', which has 4"):
        runtime.memcpy_h2d(0, np.zeros(5, np.float32), 0, 0, 1, 1, 5)


COMMANDS = """set -e
cslc --arch=wse3 ./layout.csl --fabric-dims=10,4 --fabric-offsets=4,1 \\
  --params=width:3 -o build --memcpy --channels 1
cs_python run.py --name build
"""
SCRIPT = """
import json, sys
import numpy as np
from cerebras.sdk.runtime.sdkruntimepybind import MemcpyDataType, MemcpyOrder, SdkRuntime

width = int(json.load(open(f"{sys.argv[2]}/out.json"))["params"]["width"])
runner = SdkRuntime(sys.argv[2], cmaddr=None)
runner.load()
runner.run()
runner.launch("fill", np.float32(open("scale.txt").read()), np.int16(0), nonblock=False)
result = np.zeros(1, np.float32)
runner.memcpy_d2h(result, runner.get_id("data"), width - 1, 1, 1, 1, 1, streaming=False,
    order=MemcpyOrder.ROW_MAJOR, data_type=MemcpyDataType.MEMCPY_32BIT, nonblock=False)
runner.stop()
assert result[0] == 240
print("right")
"""


@pytest.fixture
def folder(tmp_path):
    for name, text in (FILES | {"go.sh": COMMANDS, "run.py": SCRIPT, "scale.txt": "2"}).items():
        (tmp_path / name).write_text(text)
    return tmp_path


def test_every_command_of_a_folder_runs(folder, capsys):
    (folder / "go.sh").write_text(COMMANDS + COMMANDS.replace("build", "again"))
    assert main([str(folder)]) == 0
    assert capsys.readouterr().out == "right\n" * 2


def test_a_folder_runs_and_is_left_alone(folder, capsys):
    before = sorted(folder.iterdir())
    assert main([str(folder), "--arch", "WSE3", "--seed", "1"]) == 0
    assert capsys.readouterr().out == "right\n"
    assert sorted(folder.iterdir()) == before
    assert "cerebras" not in sys.modules


@pytest.mark.parametrize(
    ("name", "old", "new", "status", "message"),
    [
        ("scale.txt", "2", "3", 1, "AssertionError"),
        ("pe.csl", "sys.unblock_cmd_stream();", "", 1, "deadlock"),
        ("run.py", ", nonblock=False)\nrunner.stop", ")\nrunner.stop", 2, "nonblock"),
        ("pe.csl", "var data", "data", 2, "pe.csl:5: syntax error"),
        ("go.sh", "10,4", "9,4", 2, "width in --fabric-dims has to be from 10"),
        ("go.sh", "--memcpy", "", 2, "needs --memcpy"),
        ("go.sh", "width:3", "width", 2, "--params"),
        ("go.sh", "cslc", "cc", 2, "has a cslc command"),
        ("pe.csl", "[4]f32", "[20000]f32", 3, "a PE has 49,152"),
    ],
)
def test_a_folder_that_fails(folder, capsys, name, old, new, status, message):
    (folder / name).write_text((folder / name).read_text().replace(old, new))
    assert main([str(folder)]) == status
    assert message in capsys.readouterr().err
