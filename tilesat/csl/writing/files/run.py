#!/usr/bin/env cs_python
"""Runs the compiled stencil program, and checks its fields against NumPy. Written by tilesat.

    cs_python run.py --name out [--cmaddr IP:PORT] [--arg VALUE ...] [--save result.npz]

program.json, beside this file, describes the program's parameters and holds its source for the
check. This file needs only NumPy and the Cerebras SDK.
"""

from __future__ import annotations

import argparse
import importlib
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

FORMAT = 1
TOLERANCE = 1e-4
"""Of a value's own size, plus that of a typical one. It allows for fast_math and the hardware."""


def launch(runner: Any, sdk: Any, program: Any, arguments: list[Any]) -> None:
    """Copy the arguments in, run the program, and update in place the arrays that it writes."""
    how = {
        "streaming": False,
        "order": sdk.MemcpyOrder.ROW_MAJOR,
        "data_type": sdk.MemcpyDataType.MEMCPY_32BIT,
        "nonblock": False,
    }
    used = [(p, arguments[i]) for i, p in enumerate(program["parameters"]) if p["symbol"]]
    symbols = {parameter["symbol"]: runner.get_id(parameter["symbol"]) for parameter, _ in used}
    runner.load()
    runner.run()
    try:
        for parameter, value in used:
            data = _to_device(parameter, value)
            runner.memcpy_h2d(symbols[parameter["symbol"]], data, *parameter["pes"], **how)
        runner.launch("compute", nonblock=False)
        results = []
        for parameter, value in used:
            if parameter["written"]:
                _, _, width, height, words = parameter["pes"]
                data = np.zeros(height * width * words, parameter["word"])
                runner.memcpy_d2h(data, symbols[parameter["symbol"]], *parameter["pes"], **how)
                results.append((parameter, value, data.reshape(height, width, words)))
    finally:
        runner.stop()
    for parameter, value, data in results:
        if parameter["kind"] == "field":
            value[_slices(*parameter["part"])] = data.transpose(1, 0, 2)
        elif data.any():
            value[0] = _cycles(data) / program["clock_hz"]


def _to_device(parameter: Any, value: Any) -> Any:
    """The words of each PE, row by row. A field's x is the PE's column, and its y the row."""
    _, _, width, height, words = parameter["pes"]
    if parameter["kind"] == "field":
        return value[_slices(*parameter["part"])].transpose(1, 0, 2).flatten()
    if parameter["kind"] == "scalar" and words == 2:  # the low word of an int64 comes first
        return np.tile(np.array([value], "<i8").view("<i4"), height * width)
    word = value if parameter["kind"] == "scalar" else 0
    return np.full(height * width * words, word, parameter["word"])


def _cycles(words: Any) -> int:
    """The longest time that any PE measured."""
    weights = 1 << np.array([0, 16, 32], np.int64)
    return int(((words[..., 3:] @ weights - words[..., :3] @ weights) % 2**48).max())


def _slices(low: Any, high: Any) -> tuple[slice, ...]:
    return tuple(map(slice, low, high))


def evaluate(block: Any, arguments: list[Any], values: dict[int, Any], box: Any = None) -> Any:
    """Run a block of the source in NumPy. A temp is an array and the index of its first point."""
    values.update({number: arguments[i] for i, number in enumerate(block["arguments"])})
    *ops, end = block["ops"]
    for op in ops:
        results = _evaluate_op(op, [values[number] for number in op["in"]], values, box)
        values.update({number: results[i] for i, number in enumerate(op["out"])})
    return [values[number] for number in end["in"]]


def _evaluate_op(op: Any, operands: list[Any], values: dict[int, Any], box: Any) -> Any:
    name, blocks = op["op"], op["blocks"]
    if name == "arith.divsi":  # NumPy's own would go through a float
        return [(operands[0] - np.fmod(*operands)) // operands[1]]
    if "numpy" in op:
        return [np.asarray(getattr(np, op["numpy"])(*operands)).astype(op["dtype"])]
    if name == "arith.constant":
        return np.frombuffer(bytes.fromhex(op["bytes"]), op["dtype"])
    if name == "stencil.alloc":
        return [np.zeros(op["shape"], np.float32)]
    if name == "stencil.load":
        return [(operands[0].copy(), op["low"])]
    if name == "stencil.access":
        array, low = operands[0]
        return [array[_slices(*(box + op["offset"] - low))]]
    if name == "stencil.apply":
        low, high = box = np.array(op["box"])
        return [(np.broadcast_to(evaluate(blocks[0], operands, values, box)[0], high - low), low)]
    if name == "stencil.store":
        (array, low), field = operands
        box = np.array(op["box"])
        field[_slices(*(box - op["low"]))] = array[_slices(*(box - low))]
    elif name == "select":
        return [operands[1] if operands[0] else operands[2]]
    elif name == "scf.if":
        chosen = blocks[:1] if operands[0] else blocks[1:]
        return evaluate(chosen[0], [], values) if chosen else []
    elif name == "scf.for":
        carried = operands[3:]
        for index in range(*map(int, operands[:3])):
            carried = evaluate(blocks[0], [np.array(index, operands[0].dtype), *carried], values)
        return carried
    elif name == "scf.while":
        while True:
            goes_on, *carried = evaluate(blocks[0], operands, values)
            if not goes_on:
                return carried
            operands = evaluate(blocks[1], carried, values)
    return operands  # a cast


def make_arguments(parameters: Any, given: list[str]) -> list[Any]:
    """The arguments in order. Past those given, fields are random and integers count up from 1."""
    if len(given) > len(parameters):
        sys.exit(f"the program takes {len(parameters)} arguments, not {len(given)}")
    random = np.random.default_rng(0)
    arguments: list[Any] = []
    integers = 0
    for index, parameter in enumerate(parameters):
        text = given[index] if index < len(given) else "-"
        dtype, shape = np.dtype(parameter["dtype"]), tuple(n or 1 for n in parameter["shape"])
        if text != "-":
            value = _read_argument(index, text, dtype, shape)
        elif parameter["kind"] == "field":
            value = random.standard_normal(shape).astype(dtype)
        elif parameter["kind"] == "timer":
            value = np.zeros(shape, dtype)
        else:
            integers += dtype.kind == "i"
            value = np.array(0.5 if dtype.kind == "f" else integers, dtype)
            print(f"argument {index} is {value}")
        arguments.append(value)
    return arguments


def _read_argument(index: int, text: str, dtype: Any, shape: tuple[int, ...]) -> Any:
    try:
        value = np.load(text) if shape else np.array(json.loads(text))
        if value.shape != shape:
            raise ValueError(f"its shape is {value.shape}, not {shape}")
        if dtype.kind == "i" and not shape and value != value.astype(dtype):
            raise ValueError("it does not fit")
        return value.astype(dtype, casting="same_kind")
    except (OSError, ValueError, TypeError, OverflowError) as error:
        sys.exit(
            f"argument {index}, {text}, is no {dtype} {'array' if shape else 'number'}: {error}"
        )


def agrees(got: Any, wanted: Any, before: Any) -> bool:
    written = np.abs(wanted[np.isfinite(wanted) & (wanted != before) & (wanted != 0)])
    typical = np.quantile(written, 0.25) if written.size else 0
    return bool(np.allclose(got, wanted, rtol=TOLERANCE, atol=TOLERANCE * typical, equal_nan=True))


def main() -> int:
    parser = argparse.ArgumentParser(description="Run the stencil program and check its result.")
    parser.add_argument("--name", default="out", help="the folder that cslc wrote")
    parser.add_argument("--cmaddr", help="IP:PORT of a CS system; without it, the SDK simulates")
    parser.add_argument(
        "--arg",
        action="append",
        default=[],
        help="the next argument: a .npy file, a number, or - to make one up",
    )
    parser.add_argument("--save", help="write all arguments, as they end up, to this .npz file")
    parser.add_argument("--no-check", action="store_true", help="for runs too long for NumPy")
    options = parser.parse_args()

    program = json.loads(Path(__file__).with_name("program.json").read_text("utf-8"))
    if program["format"] != FORMAT:
        sys.exit("program.json is from another version of tilesat; write all files again")
    arguments = make_arguments(program["parameters"], options.arg)
    wanted = None if options.no_check else [argument.copy() for argument in arguments]
    sdk = importlib.import_module("cerebras.sdk.runtime.sdkruntimepybind")
    launch(sdk.SdkRuntime(options.name, cmaddr=options.cmaddr), sdk, program, arguments)
    if options.save:
        np.savez(options.save, *arguments)

    kinds = [parameter["kind"] for parameter in program["parameters"]]
    for index in (index for index, kind in enumerate(kinds) if kind == "timer"):
        print(f"argument {index}: {arguments[index][0]:.3g} s at {program['clock_hz']:.3g} Hz")
    if wanted is None:
        return 0
    before = [argument.copy() for argument in wanted]
    with np.errstate(all="ignore"):
        evaluate(program["source"], wanted, {})
    fields = [index for index, kind in enumerate(kinds) if kind == "field"]
    wrong = [i for i in fields if not agrees(arguments[i], wanted[i], before[i])]
    print(f"FAILED: arguments {wrong} differ from NumPy's result" if wrong else "SUCCESS!")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
