"""Every algorithm and layout of a convolutional network gives NumPy's result."""

import random
from unittest.mock import patch

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tilesat
from tests.support.programs import Program
from tests.support.random_graphs import random_member
from tests.support.tensors import generic, rules_behind, traced
from tilesat.egraph.tensors import convolutions


class Network(Program):
    """NCHW layers. `array` is what NumPy makes of the value `last`."""

    def __init__(self, *shape):
        super().__init__()
        self.rng = np.random.default_rng(0)
        self.argument = self.rng.standard_normal(shape).astype(np.float32)
        self.last, self.array = self.input(*shape), self.argument.astype(float)

    def weights(self, array):
        digits = array.astype(np.float32).tobytes().hex()
        return self.op(f'arith.constant dense<"0x{digits}"> : {{}}', *array.shape)

    def pad(self, width, value="0.0"):
        margins, self.array = (
            [0, 0, width, width],
            np.pad(
                self.array,
                [(0, 0)] * 2 + [(width, width)] * 2,
                constant_values=0 if value == "0.0" else -np.inf,
            ),
        )
        body = "^bb0(%n: index, %c: index, %y: index, %x: index):\n"
        body += f"%fill = arith.constant {value} : f32\ntensor.yield %fill : f32"
        text = f"tensor.pad {self.last[0]} low{margins} high{margins} {{\n{body}\n}}"
        self.last = self.op(f"{text} : {self.type(self.last[1])} to {{}}", *self.array.shape)

    def windows(self, size, stride):
        return sliding_window_view(self.array, (size, size), (2, 3))[:, :, ::stride, ::stride]

    def slide(self, name, other, stride, start="0.0"):
        init = self.op(f"arith.constant dense<{start}> : {{}}", *self.array.shape)
        steps = f"strides = dense<{stride}> : vector<2xi64>, dilations = dense<1> : vector<2xi64>"
        text = f"linalg.{name} {{{steps}}} ins({self.typed(self.last, other)})"
        self.last = self.op(f"{text} outs({init[0]} : {{}}) -> {{}}", *self.array.shape)
        return self

    def conv(self, filters, size=3, stride=1):
        """With no number of filters, it is depthwise."""
        self.pad(size // 2)
        shape = [filters] * bool(filters) + [self.array.shape[1], size, size]
        w = self.rng.integers(-8, 9, shape) / 32
        spec = "ncyxij,fcij->nfyx" if filters else "ncyxij,cij->ncyx"
        self.array = np.einsum(spec, self.windows(size, stride), w, optimize=True)
        name = "conv_2d_nchw_fchw" if filters else "depthwise_conv_2d_nchw_chw"
        return self.slide(name, self.weights(w), stride)

    def pool(self):
        self.pad(1, "0xFF800000")
        self.array, window = self.windows(3, 2).max((4, 5)), self.op("tensor.empty() : {}", 3, 3)
        return self.slide("pooling_nchw_max", window, 2, "0xFF800000")

    def norm(self):
        """A batch norm, and then an absolute value."""
        mean, scale = self.rng.integers(1, 9, (2, self.array.shape[1])) / 4
        self.array = np.abs((self.array - mean[:, None, None]) * scale[:, None, None])
        whole = self.last[0], self.type(self.last[1]), "i, j, k, l"
        own = [(name, self.type(shape), "j") for name, shape in map(self.weights, (mean, scale))]
        body = "%d = arith.subf %x0, %x1 : f32\n%p = arith.mulf %d, %x2 : f32\n"
        body += "%y = math.absf %p : f32\nlinalg.yield %y : f32"
        text = generic("%r", [whole, *own], [whole], body, "pppp").removeprefix("%r = ")
        self.last = self.op(text, *self.array.shape)
        return self

    @property
    def source(self):
        return self.text(self.last)

    def check(self, kernel):
        assert np.abs(kernel(self.argument) - self.array).max() < 2e-5 * np.abs(self.array).max()


def random_network(rng):
    network = Network(rng.choice([1, 1, 2]), rng.choice([3, 8]), *rng.choices(range(5, 14), k=2))
    for _ in range(2):
        filters, size = rng.choice([0, 5, 8, 16]), rng.choice([1, 3, 3, 3, 5])
        network.conv(filters, size, rng.choice([1, 1, 1, 2]))
        rng.choice([network.norm, network.norm, network.pool, str])()
    return network


def check(seed):
    rng = random.Random(seed)
    network = random_network(rng)
    with patch.object(convolutions, "_FEWEST_CHANNELS", 2):
        candidate, kernel = random_member(network.source, rng, target="avx2", threads=1 + seed % 2)
    network.check(kernel)
    return rules_behind(candidate)


def test_random_algorithms_on_random_networks():
    assert {"winograd", "im2col"} <= set().union(*map(check, range(4)))


def test_winograd_is_chosen_only_under_fast_math_and_a_batch_norm_folds():
    network = Network(1, 64, 28, 28).conv(64).norm()
    on, off = (
        traced(network.source, target="avx2", fast_math=True, rules=rules)
        for rules in ([], ["-convolutions"])
    )
    assert "winograd" in rules_behind(on) - rules_behind(off)
    assert on.cost < 0.8 * off.cost
    assert "arith.mulf" not in off.mlir
    assert "winograd" not in rules_behind(traced(network.source, target="avx2"))
    network.check(on.compile())


def test_channels_go_last_between_layers_whose_rows_are_short():
    network = Network(1, 32, 7, 7).conv(64).norm().conv(0).norm().conv(32, 1)
    on, off = (traced(network.source, target="avx2", rules=rules) for rules in ([], ["-layouts"]))
    assert "channels-last" in rules_behind(on) - rules_behind(off)
    assert on.cost < 0.95 * off.cost
    assert np.array_equal(on.compile()(network.argument), off.compile()(network.argument))


@pytest.mark.parametrize("layout", ["plain", "d1", "d1:8", "d3"])
def test_any_layout_can_be_pinned(layout):
    network = Network(2, 16, 9, 6).conv(16).norm().pool().conv(24, 1)
    space = tilesat.explore(network.source, target="avx2")
    pins = {knob: layout for knob in space.knobs if knob.endswith(".layout")}
    best = space.best(pins)
    assert pins and pins.items() <= best.config.items()
    network.check(best.compile())
