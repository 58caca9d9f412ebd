import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import tilesat
from tilesat import Infeasible, InputError
from tilesat.api.values import check_options, check_pins
from tilesat.options import Limits
from tilesat.spelling import listed_choice

KNOBS = {"mm.l1.m": (1, 16, 32), "mm.order": ("mnk", "kmn"), "mm.pack": (False, True)}


@pytest.mark.parametrize(
    "spelling",
    [
        (4, 0, 3),
        [4.0, 0, "3"],
        np.array([4, 0, 3]),
        "4,0,3",
        "4, 0, 3",
        "4x0x3",
        "4 X 0 X 3",
        "4×0×3",
        "4 0 3",
        "4;0;3",
        " (4, 0, 3) ",
        "[4,0,3,]",
    ],
    ids=repr,
)
def test_every_spelling_of_a_tile_is_the_same(spelling):
    tile = check_options(tile=spelling).tile
    assert tile == (4, 0, 3)
    assert {type(size) for size in tile} == {int}


@pytest.mark.parametrize(
    ("option", "given", "expected"),
    [
        ("tile", 8, (8,)),
        ("tile", "4,128", (4, 128)),
        ("tile", "4x%max_x, 0", (4, "%max_x", 0)),
        ("tile", (4, "%arg3"), (4, "%arg3")),
        ("target", " WSE3 ", "wse3"),
        ("target", "WSE-2", "wse2"),
        ("target", "chips/Mine.json", str(Path("chips/Mine.json").absolute())),
        ("target", Path("Mine"), str(Path("Mine").absolute())),
        ("threads", "4", 4),
        ("fast_math", np.True_, True),
        ("noalias", "false", False),
        ("extractor", "ILP", "ilp"),
        ("limits", {"nodes": "5e4", "Iterations": 3}, Limits(iterations=3, nodes=50_000)),
        ("limits", {"nodes": "50,000", "seconds": "1.5s"}, Limits(nodes=50_000, seconds=1.5)),
        ("limits", {"seconds": None}, Limits()),
        ("rules", "-all, all", ("-all", "all")),
    ],
)
def test_a_value_is_understood(option, given, expected):
    assert getattr(check_options(**{option: given}), option) == expected


@pytest.mark.parametrize(
    ("option", "given", "message"),
    [
        ("tile", "4,-1", "0 or more, not '-1'"),
        ("tile", "4,,3", "whole number"),
        ("tile", (4, 2.5), "not 2.5"),
        ("tile", (True,), "not True"),
        ("tile", (float("nan"),), "not nan"),
        ("tile", "", "at least one size"),
        ("tile", [2**70], "64 bits"),
        ("tile", {4, 3}, "whole number"),
        ("threads", 0, "threads must be a whole number, 1 or more"),
        ("fast_math", "maybe", "True or False"),
        ("target", None, "target must be a name"),
        ("cost", 3, "cost must be a function"),
        ("extractor", "gredy", "did you mean 'greedy'"),
        ("limits", {"node": 5}, "did you mean 'nodes'"),
        ("limits", {"seconds": -1}, "seconds above 0"),
        ("limits", 5, "must be a mapping"),
        ("rules", ["-al"], "did you mean 'all'"),
        ("rules", [3], "by its name, its file or its text"),
        ("rules", Path("rules.txt"), "must end in .mlir, .pdl or .egg"),
        ("rules", ["missing.egg"], "missing.egg: cannot read it"),
    ],
)
def test_a_bad_value_is_named(option, given, message):
    with pytest.raises(InputError, match=re.escape(message)):
        tilesat.explore("", **{option: given})


def test_a_pin_becomes_the_knobs_own_choice():
    for pins in (
        {"mm.l1.m": "16", "mm.order": "KMN", "mm.pack": "true"},
        {"mm.l1.m": np.int64(16), "mm.order": np.str_("kmn"), "mm.pack": np.True_},
        {"mm.l1.m": 16.0, "mm.order": " kmn", "mm.pack": 1},
    ):
        assert (
            repr(check_pins(pins, partial(listed_choice, KNOBS)))
            == "{'mm.l1.m': 16, 'mm.order': 'kmn', 'mm.pack': True}"
        )


@pytest.mark.parametrize(
    ("pins", "error", "message"),
    [
        ({"mm.l1.n": 16}, InputError, "did you mean 'mm.l1.m'"),
        ({"mm.l1.m": 17}, Infeasible, "its choices are 1, 16, 32"),
        ({"mm.l1.m": "big"}, InputError, "its choices are 1, 16, 32"),
        ({"mm.l1.m": True}, InputError, "cannot be True"),
        ({"mm.order": "mkk"}, InputError, "mnk, kmn"),
        (["mm.pack"], InputError, "must map knob names"),
    ],
)
def test_a_bad_pin_is_named(pins, error, message):
    with pytest.raises(error, match=re.escape(message)):
        check_pins(pins, partial(listed_choice, KNOBS))
