"""Memrefs and tensors at run time: strided views of reference-counted allocations."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from xdsl.ir import Attribute

from tilesat.native.code import FALSE, NULL, TRUE, Code, Index, Value, index, lane_type
from tilesat.native.types import (
    Static,
    byte_size,
    element_of,
    has_layout,
    is_buffer,
    is_tensor,
    layout_of,
    llvm_type,
    shape_of,
    stored_type,
)


@dataclass(frozen=True)
class Buffer:
    element: str
    owner: Value  # the counted allocation; null for an argument, a global or the stack
    origin: Value
    offset: Value  # from the origin, in elements, as the strides are
    sizes: tuple[Value, ...]
    strides: tuple[Value, ...]


Lowered = Value | Buffer
"""What an MLIR value becomes."""


def parts(value: Lowered) -> list[Value]:
    if isinstance(value, Value):
        return [value]
    return [value.owner, value.origin, value.offset, *value.sizes, *value.strides]


def from_parts(element: str, values: Sequence[Value]) -> Buffer:
    owner, origin, offset, *rest = values
    rank = len(rest) // 2
    return Buffer(element, owner, origin, offset, tuple(rest[:rank]), tuple(rest[rank:]))


class Form:
    """How values of one type cross a call or a branch: as the parts that the type leaves open."""

    def __init__(self, type: Attribute, has_owner: bool = True) -> None:
        self.has_owner = has_owner and is_buffer(type)
        self._element = llvm_type(element_of(type))
        self._parts: list[Value | str] = [self._element]  # a fixed value, or an open part's type
        if is_buffer(type):
            offset, strides = layout_of(type)
            numbers = (
                "i64" if n is None else index(n) for n in (offset, *shape_of(type), *strides)
            )
            self._parts = ["ptr" if has_owner else NULL, "ptr", *numbers]
        self.types = [part for part in self._parts if isinstance(part, str)]

    def split(self, value: Lowered) -> list[Value]:
        pairs = zip(parts(value), self._parts, strict=True)
        return [part for part, fixed in pairs if isinstance(fixed, str)]

    def join(self, values: Iterable[Value]) -> Lowered:
        """The inverse of `split`. It draws no more from `values` than it needs."""
        given = iter(values)
        whole = [next(given) if isinstance(part, str) else part for part in self._parts]
        return whole[0] if len(whole) == 1 else from_parts(self._element, whole)


class Variables:
    """Values that control flow joins, such as a loop's carried values."""

    def __init__(self, code: Code, types: Iterable[Attribute]) -> None:
        self._code = code
        self._forms = [Form(type) for type in types]
        self._slots = [[code.slot(type) for type in form.types] for form in self._forms]

    def set(self, values: Sequence[Lowered]) -> None:
        for form, slots, value in zip(self._forms, self._slots, values, strict=True):
            for part, slot in zip(form.split(value), slots, strict=True):
                self._code.store(part, slot)

    def get(self) -> list[Lowered]:
        return [
            form.join(map(self._code.load, form.types, slots))
            for form, slots in zip(self._forms, self._slots, strict=True)
        ]


def row_major(code: Code, sizes: Sequence[Value]) -> tuple[Value, ...]:
    return tuple(code.product(sizes[dim + 1 :]) for dim in range(len(sizes)))


def contiguous(code: Code, element: str, origin: Value, sizes: Sequence[Index]) -> Buffer:
    """A row-major buffer that nothing owns."""
    shape = tuple(map(index, sizes))
    return Buffer(element, NULL, origin, index(0), shape, row_major(code, shape))


def has_gaps(code: Code, buffer: Buffer) -> Value:
    """Whether the strides are other than row-major."""
    return _strays(code, buffer, row_major(code, buffer.sizes))


def _advance(code: Code, element: str, pointer: Value, distance: Value) -> Value:
    if distance.known == 0:
        return pointer
    return code.pure("ptr", f"getelementptr {stored_type(element)}, {pointer}, {distance}")


def address(code: Code, buffer: Buffer, indices: Sequence[Index] | None = None) -> Value:
    """Of the element at `indices`, or of the first one.

    Each dimension takes its own step, so that LLVM hoists the outer ones out of inner loops. The
    constants come last, and in a register tile they are all that LLVM sees of the difference
    between two accesses. In a deep nest it would else give each a pointer of its own, and spill.
    """
    pointer, displacement = _advance(code, buffer.element, buffer.origin, buffer.offset), 0
    for position, stride in zip(indices or (), buffer.strides, strict=indices is not None):
        if stride.known is not None:
            position, constant = code.split(position)
            displacement += constant * stride.known
        pointer = _advance(code, buffer.element, pointer, code.multiply(position, stride))
    if code.is_scheduled:
        pointer = code.opaque(pointer)
    return _advance(code, buffer.element, pointer, index(displacement))


def conform(code: Code, buffer: Buffer, type: Attribute) -> Buffer:
    """The same elements, described with the sizes, strides and offset that `type` fixes."""
    offset, strides = layout_of(type)
    if offset is not None and offset != buffer.offset.known:
        origin = _advance(code, buffer.element, buffer.origin, code.subtract(buffer.offset, offset))
        buffer = replace(buffer, origin=origin, offset=index(offset))

    def fixed(static: Static, values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(v if n is None else index(n) for n, v in zip(static, values, strict=True))

    sizes = fixed(shape_of(type), buffer.sizes)
    return replace(buffer, sizes=sizes, strides=fixed(strides, buffer.strides))


def misfits(code: Code, buffer: Buffer, type: Attribute) -> Value:
    """Whether the strides are other than `type` asks. That of a lone element does not matter."""
    is_plain = not is_tensor(type) and not has_layout(type)
    return has_gaps(code, buffer) if is_plain else _strays(code, buffer, layout_of(type)[1])


def _strays(code: Code, buffer: Buffer, strides: Sequence[Index | None]) -> Value:
    wrong = []
    for size, has, wanted in zip(buffer.sizes, buffer.strides, strides, strict=True):
        if wanted is not None and has != index(wanted) and size.known != 1:
            unequal = code.compare("ne", has, wanted)
            wrong.append(code.binary("and", unequal, code.compare("sgt", size, 1)))
    return code.any(wrong)


def load(code: Code, buffer: Buffer, indices: Sequence[Index], type: str = "") -> Value:
    """An element, or a vector of `type` that starts there."""
    type = type or buffer.element
    stored, pointer = stored_type(type), address(code, buffer, indices)
    value = code.let(stored, f"load {stored}, {pointer}, align {byte_size(lane_type(type))}")
    return code.cast("trunc", value, type)


def store(code: Code, value: Value, buffer: Buffer, indices: Sequence[Index]) -> None:
    stored = code.cast("zext", value, stored_type(value.type))
    alignment = byte_size(lane_type(value.type))
    code.do(f"store {stored}, {address(code, buffer, indices)}, align {alignment}")


def fill(code: Code, buffer: Buffer, value: Value) -> None:
    with code.nest(buffer.sizes) as indices:
        store(code, value, buffer, indices)


def copy(code: Code, source: Buffer, target: Buffer) -> None:
    """Inline loops, which are quick for a small tile and which LLVM vectorizes."""
    with code.nest(source.sizes) as indices:
        store(code, load(code, source, indices), target, indices)


def copy_rows(code: Code, source: Buffer, target: Buffer) -> None:
    """Copy between tensors in the runtime, for a path too rare to be worth compiling loops for."""
    size = byte_size(source.element)
    dimensions = [
        part
        for count, *strides in zip(source.sizes, source.strides, target.strides, strict=True)
        for part in (count, *(code.multiply(stride, size) for stride in strides))
    ]
    row = code.multiply(source.sizes[-1] if source.sizes else 1, size)
    outer = index(max(len(source.sizes) - 1, 0))
    pointers = address(code, source), address(code, target)
    code.call("void", "tilesat_copy", *pointers, row, outer, code.record(dimensions[:-3]))


def window(
    code: Code,
    buffer: Buffer,
    offsets: Sequence[Index],
    sizes: Sequence[Index],
    steps: Sequence[Index] | None = None,
) -> Buffer:
    strides = map(code.multiply, buffer.strides, steps or [1] * len(sizes))
    offset = code.add(buffer.offset, code.dot(offsets, buffer.strides))
    return replace(buffer, offset=offset, sizes=tuple(map(index, sizes)), strides=tuple(strides))


def differ(code: Code, one: Buffer, other: Buffer) -> Value:
    """Whether two buffers of one shape are not the very same elements."""
    pairs = [(address(code, one), address(code, other))]
    pairs += zip(one.strides, other.strides, strict=True)
    return code.any(code.compare("ne", *pair) for pair in pairs)


def retain(code: Code, buffer: Buffer) -> None:
    code.unshared.discard(buffer.owner)
    if buffer.owner != NULL:
        code.call("void", "tilesat_retain", buffer.owner)


def release(code: Code, buffer: Buffer) -> None:
    if buffer.owner != NULL:
        code.call("void", "tilesat_release", buffer.owner)


def is_shared(code: Code, buffer: Buffer) -> Value:
    """Whether writing to `buffer` could change another tensor, or memory that is not ours."""
    if buffer.owner == NULL:
        return TRUE
    if buffer.owner in code.unshared:
        return FALSE
    return code.call("i1", "tilesat_is_shared", buffer.owner)


def replaced_if(code: Code, condition: Value, buffer: Buffer, make: Callable[[], Buffer]) -> Buffer:
    """`buffer`, or what `make` emits where `condition` holds."""
    if condition in (TRUE, FALSE):
        return make() if condition == TRUE else buffer
    before = parts(buffer)
    slots = [code.record([part]) for part in before]
    with code.when(condition):
        after = parts(make())
        for part, slot in zip(after, slots, strict=True):
            code.store(part, slot)
    merged = [
        old if old == new else code.load(old.type, slot)
        for old, new, slot in zip(before, after, slots, strict=True)
    ]
    return from_parts(buffer.element, merged)


def byte_count(code: Code, element: str, sizes: Sequence[Value]) -> Value:
    """The size of an allocation, or -1, which none can have, if it is negative or overflows."""
    total, wrapped = index(byte_size(element)), [FALSE]
    for size in sizes:
        if total.known is not None and size.known is not None:
            product = total.known * size.known
            total = index(product if 0 <= product < 2**63 and total.known >= 0 else -1)
            continue
        pair = code.intrinsic("umul.with.overflow", total, size, result="{i64, i1}")
        total = code.let("i64", f"extractvalue {pair}, 0")
        wrapped += [code.let("i1", f"extractvalue {pair}, 1"), code.compare("slt", size, 0)]
    return code.select(code.any(wrapped), index(-1), total)
