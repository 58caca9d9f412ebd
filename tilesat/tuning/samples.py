"""Random values for arguments, and which arguments can take any value without harm."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import networkx as nx
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from xdsl.ir import Operation, SSAValue

from tilesat.analysis.effects import is_memref
from tilesat.ir.shapes import element_type
from tilesat.native.entries import module_of
from tilesat.native.parameters import is_float
from tilesat.native.translation import symbols
from tilesat.native.types import attribute
from tilesat.tuning.comparing import limits_of

_MOST_EDGE_VALUES = 24  # in one array: a NaN spreads through a product, and would hide the rest
_HARM = "harm"
_ARITHMETIC = ("arith", "math", "index")
_SHAPE_QUERIES = ("memref.dim", "tensor.dim", "memref.rank", "tensor.rank")
# Ops that are undefined, or may not end, for some values of these operands.
_NEEDS_CARE = {
    **dict.fromkeys(("arith.fptosi", "arith.fptoui", "scf.condition", "cf.cond_br"), slice(0, 1)),
    **dict.fromkeys(("scf.for", "cf.switch"), slice(0, 3)),
    **dict.fromkeys(("math.ipowi", "math.fpowi"), slice(1, 2)),
    **dict.fromkeys(("vector.gather", "vector.scatter"), slice(None)),
}
_SECOND_OPERAND = ("shl", "shr", "div", "rem", "ceildiv", "floordiv")


def usual(random: Generator, shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    if dtype.kind in "iu":  # small and never zero, since they may be divisors, shifts or indices
        return np.asarray(random.integers(1, 8, shape), dtype)
    return np.asarray(random.standard_normal(shape), dtype)


def tame(random: Generator, first: NDArray[Any]) -> NDArray[Any]:
    """Other values in the range of `first`, which are known to be harmless."""
    if first.dtype.kind in "iu" and not first.ndim:
        return np.asarray(random.integers(0, int(first) + 1), first.dtype)
    return usual(random, first.shape, first.dtype)


def wild(
    random: Generator, shape: Sequence[int], dtype: np.dtype[Any], is_exact: bool, has_edges: bool
) -> NDArray[Any]:
    """Values of every size and sign, and with `has_edges` some at the ends of the type's range."""
    edges: list[Any]
    if dtype.kind in "iu":
        limits, width = np.iinfo(dtype), 8 * dtype.itemsize
        whole = random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        array = np.array(whole >> random.integers(0, width, shape, dtype))
        edges = [0, 1, 2, limits.max, limits.min, limits.min + 1, -1 if limits.min else 3]
    elif is_float(dtype) and is_exact:
        floats = limits_of(dtype)
        scale = np.exp2(random.integers(-floats.maxexp // 8, floats.maxexp // 8, shape))
        array = np.array(random.standard_normal(shape) * scale, dtype)
        edges = [0.0, 1.0, np.inf, floats.max, floats.tiny, floats.smallest_subnormal]
        edges += [np.nan, *(-edge for edge in edges)]
    else:
        array, edges = usual(random, shape, dtype), [0, 1, -1]
    if has_edges and array.size and dtype.kind != "b":
        count = min(_MOST_EDGE_VALUES, -(-array.size // 2))
        array.flat[random.integers(0, array.size, count)] = random.choice(
            np.array(edges, dtype), count
        )
    return array


def delicate_arguments(function: Operation) -> set[int]:
    """The arguments that may reach an address, a bound, a divisor or a promise such as `nsw`.

    The flow is followed coarsely, so it may name too many, but never too few.
    """
    module = module_of(function)
    functions = symbols(module, "func.func")
    flow: nx.DiGraph[Any] = nx.DiGraph()
    flow.add_node(_HARM)
    for op in module.walk():
        flow.add_edges_from((operand, _HARM) for operand in _delicate_operands(op))
        flow.add_edges_from(_flows(op, functions))
    harmful = nx.ancestors(flow, _HARM)
    return {
        argument.index for argument in function.regions[0].blocks[0].args if argument in harmful
    }


def _delicate_operands(op: Operation) -> Sequence[SSAValue]:
    dialect, _, name = op.name.partition(".")
    flags = (attribute(op, key) for key in ("overflowFlags", "fastmath"))
    promises = {flag.value for found in flags if found for flag in found.data}
    if promises & {"nsw", "nuw", "nnan", "ninf", "nsz"}:
        return op.operands
    if dialect in _ARITHMETIC:
        is_partial = name.startswith(_SECOND_OPERAND) and not name.endswith("f")
        return op.operands[slice(1, 2) if is_partial else _NEEDS_CARE.get(op.name, slice(0))]
    passes_on = name.endswith(("return", "yield", "call"))
    indices = [v for v in op.operands if element_type(v.type).name == "index" and not passes_on]
    return [*op.operands[_NEEDS_CARE.get(op.name, slice(0))], *indices]


def _flows(op: Operation, functions: dict[str, Operation]) -> Iterator[tuple[Any, Any]]:
    """Each op is a junction: all that goes into it may come out of it, or of its regions."""
    if op.name in _SHAPE_QUERIES:
        return
    parent = op.parent_op()
    if op.name == "func.call" and (callee := functions.get(attribute(op, "callee").string_value())):
        for block in list(callee.regions[0].blocks)[:1]:
            for given, taken in zip(op.operands, block.args, strict=True):
                yield from [(given, taken), (taken, given)][: 1 + is_memref(given.type)]
        yield from product([callee], op.results)
        return
    if op.name in ("memref.get_global",):
        name = attribute(op, "name").string_value()
        yield from ((name, op.results[0]), (op.results[0], name))
    junction = parent if op.next_op is None and parent is not None else op  # a terminator's
    yield from product(op.operands, [junction])
    blocks = [*op.successors, *(b for region in op.regions for b in region.blocks)]
    arguments = [] if op.name == "func.func" else [a for block in blocks for a in block.args]
    written = [value for value in op.operands if is_memref(value.type)]
    yield from product([junction if op.successors else op], [*op.results, *arguments, *written])
    yield from product([r for r in op.results if is_memref(r.type)], [op])  # it may be a view
