"""A nest as statements. Each reads some cells, computes, and writes one cell.

A statement loads its own operands, as long as the cells still hold them. Any other value gets a
temporary, and a statement that fills it. So it does not matter what the input had hoisted.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

from xdsl.ir import Operation, SSAValue

from tilesat.egraph.affine.constraints import NotAffine, dims_of
from tilesat.egraph.affine.reading import Array, Cell, Place, Reader, Store, named, temporary_at
from tilesat.egraph.tensors import scalars
from tilesat.egraph.tensors.terms import Step, Table

_MOST_STATEMENTS = 48


@dataclass(frozen=True, eq=False)
class Statement:
    number: int  # in the order of the text
    place: Place
    write: Cell
    steps: tuple[Step, ...]  # the last is written; a "read" has a `Cell`, and an "index" a form
    readers: dict[Cell, Operation]  # the op behind each read

    @property
    def depth(self) -> int:
        return len(self.place.loops)

    @cached_property
    def reads(self) -> tuple[Cell, ...]:
        return tuple(step.data for step in self.steps if step.op == "read")

    @cached_property
    def cells(self) -> tuple[Cell, ...]:
        return tuple(dict.fromkeys((self.write, *self.reads)))


def statements(nest: Reader, fast_math: bool) -> list[Statement]:
    builder, made = _Builder(nest, fast_math), list[tuple[Store, Any]]()
    while builder.pending:
        store = builder.pending.pop()
        made.append((store, builder.body(store)))
        if len(made) > _MOST_STATEMENTS:
            raise NotAffine(f"it has over {_MOST_STATEMENTS} statements")
    made.sort(key=lambda pair: pair[0].place.time)
    return [Statement(n, store.place, store.cell, *body) for n, (store, body) in enumerate(made)]


class _Builder:
    def __init__(self, nest: Reader, fast_math: bool) -> None:
        self._nest, self._fast_math, self.pending = nest, fast_math, list(nest.stores)
        self._stores: defaultdict[Array, list[Store]] = defaultdict(list)
        self._homes: defaultdict[SSAValue, list[tuple[Cell, Place]]] = defaultdict(list)
        self._from_memory = set(nest.loads)
        for value, home in nest.loads.items():
            self._homes[value].append(home)
        for store in nest.stores:
            self._stores[store.cell.array].append(store)
            self._homes[store.value].append((store.cell, store.place))
        for op in nest.places:
            if not self._from_memory.isdisjoint(op.operands):
                self._from_memory.update(op.results)

    def body(self, store: Store) -> tuple[tuple[Step, ...], dict[Cell, Operation]]:
        steps, readers = Table[Step](), dict[Cell, Operation]()
        numbers: dict[SSAValue, int] = {}

        def number(value: SSAValue) -> int:
            if value not in numbers:
                step = self._leaf(value, store.place)
                if step is None:
                    op = cast(Operation, value.owner)
                    if (name := scalars.op_string(op, self._fast_math)) is None:
                        raise NotAffine(f"it computes with {named(op)}")
                    step = Step(name, tuple(map(number, op.operands)), str(value.type))
                elif step.op == "read":
                    readers.setdefault(step.data, self._place_of(value).op)
                numbers[value] = steps.number(step)
            return numbers[value]

        number(store.value)
        return tuple(steps.items), readers

    def _place_of(self, value: SSAValue) -> Place:
        loaded = self._nest.loads.get(value)
        return loaded[1] if loaded else self._nest.places[cast(Operation, value.owner)]

    def _leaf(self, value: SSAValue, at: Place) -> Step | None:
        """How a statement at this place gets a value. None if it computes it."""
        nest, element, maker = self._nest, str(value.type), value.owner
        if isinstance(maker, Operation) and maker.name == "arith.constant":
            return Step("number", (), element, scalars.number_string(maker.properties["value"]))
        if not nest.root.is_ancestor(maker):
            return Step("scalar", (), element, value)
        if value not in self._from_memory:
            form = nest.form(value, at)
            return Step("index", (), element, form) if form else None
        for cell, since in self._homes[value]:
            if self._still_holds(cell, since, at):
                return Step("read", (), element, cell)
        place = self._place_of(value)
        if value not in nest.loads and len(place.loops) == len(at.loops):
            return None
        cell = temporary_at(place, value)
        self.pending.append(Store(place, cell, value))
        self._homes[value].append((cell, place))
        return Step("read", (), element, cell)

    def _still_holds(self, cell: Cell, since: Place, at: Place) -> bool:
        """Whether every run of `at` finds in the cell what it held at `since`."""
        is_own_load = since.time == at.time and any(
            home == (cell, since) for home in self._nest.loads.values()
        )
        if not is_own_load and (since.time >= at.time or not since.block.is_ancestor(at.block)):
            return False
        deeper = at.loops[len(since.loops) :]
        until = self._nest.ends[deeper[0]] if deeper else at.time
        return all(
            _are_apart(cell, store.cell, len(since.loops))
            for store in self._stores.get(cell.array, ())
            if since.time < store.place.time < until
        )


def _are_apart(one: Cell, other: Cell, shared: int) -> bool:
    """Within one iteration of so many outer loops."""
    pairs = zip(one.indices, other.indices, strict=True)
    return any((a - b).static and all(dim < shared for dim in dims_of(a)) for a, b in pairs)
