"""`torch.compile(model, backend="tilesat")`, for inference. It needs the `torch` extra.

PyTorch hands over a graph whose inputs include the model's weights. Each set of shapes that the
graph is called with goes through torch-mlir to linalg, and gets a kernel of its own.
"""

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.export.graph_signature import OutputKind
from torch_mlir import fx
from torch_mlir.extras.fx_decomp_util import get_decomposition_table

from tilesat.api import optimize
from tilesat.errors import InputError

_MOST_KERNELS = 32  # for one graph


def backend(
    graph: Callable[..., Any], examples: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """`options` has those of `optimize`, and `freeze`, which makes the weights constants."""
    given = {"fast_math": True, "threads": torch.get_num_threads(), **(options or {})}
    freeze = given.pop("freeze", False)
    frozen = {n for n, example in enumerate(examples) if freeze and _is_weight(example)}
    known = OrderedDict[tuple[Any, ...], _Specialized]()

    def run(*arguments: Any) -> list[Any]:
        key = tuple(_key(each, n in frozen) for n, each in enumerate(arguments))
        if torch.is_grad_enabled() and any(getattr(a, "requires_grad", False) for a in arguments):
            raise InputError("tilesat computes no gradients; call the model under torch.no_grad()")
        compiled = known.pop(key, None) or _Specialized(graph, arguments, frozen, given)
        known[key] = compiled
        if len(known) > _MOST_KERNELS:
            known.popitem(last=False)
        return compiled(arguments)

    return run


def _is_weight(example: Any) -> bool:
    is_buffer = getattr(example, "_dynamo_static_input_type", None) is not None
    return is_buffer or isinstance(example, torch.nn.Parameter)


def _key(argument: Any, is_frozen: bool) -> Any:
    """What a kernel takes for granted. PyTorch counts the changes that it makes to a tensor."""
    if not isinstance(argument, torch.Tensor):
        return argument
    if is_frozen:
        return id(argument), argument.data_ptr(), argument.is_inference() or argument._version
    return argument.shape, argument.dtype


class _Closed(torch.nn.Module):  # type: ignore[misc]
    """The graph as a function from the tensors that may change to the tensors that it returns."""

    def __init__(self, graph: Any, arguments: Sequence[Any], inputs: Sequence[int]) -> None:
        super().__init__()
        self.traced, self.inputs = graph, inputs
        self.numbers = [None if isinstance(each, torch.Tensor) else each for each in arguments]
        for n, each in enumerate(arguments):
            if isinstance(each, torch.Tensor) and n not in inputs:
                self.register_buffer(f"weight{n}", each.detach())

    def results(self, *tensors: Any) -> Any:
        given = dict(zip(self.inputs, tensors, strict=True))
        numbered = enumerate(self.numbers)
        return self.traced(*(given.get(n, getattr(self, f"weight{n}", x)) for n, x in numbered))

    def forward(self, *tensors: Any) -> Any:
        return [each for each in self.results(*tensors) if isinstance(each, torch.Tensor)]


class _Specialized:
    def __init__(
        self, graph: Any, arguments: Sequence[Any], frozen: set[int], options: Mapping[str, Any]
    ) -> None:
        tensors = {n: each for n, each in enumerate(arguments) if isinstance(each, torch.Tensor)}
        if foreign := next((each.device for each in tensors.values() if not each.is_cpu), None):
            raise InputError(f"tilesat runs on the cpu, and a tensor is on {foreign}")
        self._inputs = [n for n in tensors if n not in frozen]
        self._weights = [tensors[n] for n in frozen]  # so that no other tensor gets their ids
        closed = _Closed(graph, arguments, self._inputs)
        examples = tuple(tensors[n].detach().clone().contiguous() for n in self._inputs)
        program = torch.export.export(closed, examples).run_decompositions(
            get_decomposition_table()
        )
        signature = program.graph_signature
        if signature.buffers_to_mutate:
            raise InputError("the model changes its own buffers, so it cannot be frozen")
        self._changed = [
            self._inputs[signature.user_inputs.index(output.target)]
            for output in signature.output_specs
            if output.kind == OutputKind.USER_INPUT_MUTATION
        ]
        # Sizes and other numbers are among the results only where PyTorch has cut a graph in two.
        self._results = [
            torch.Tensor if isinstance(each, torch.Tensor) else each
            for each in closed.results(*examples)
        ]
        module = fx.export_and_import(program, output_type="linalg-on-tensors")
        self._kernel = optimize(str(module), **options).compile("main")

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        if any(_shares_memory(arguments, n) for n in self._changed):
            raise InputError("the model changes an input that shares its memory with another")
        arrays = self._kernel(*(arguments[n].detach().contiguous() for n in self._inputs))
        arrays = () if arrays is None else arrays if isinstance(arrays, tuple) else (arrays,)
        tensors = [torch.from_dlpack(array) for array in arrays]
        for n, value in zip(self._changed, tensors, strict=False):
            arguments[n].copy_(value)
        rest = iter(tensors[len(self._changed) :])
        return [next(rest) if each is torch.Tensor else each for each in self._results]


def _shares_memory(arguments: Sequence[Any], number: int) -> bool:
    starts = [a.untyped_storage().data_ptr() for a in arguments if isinstance(a, torch.Tensor)]
    return starts.count(arguments[number].untyped_storage().data_ptr()) > 1
