"""The input's nodes and facts, as rows for egglog."""

import itertools
from collections import defaultdict
from collections.abc import Hashable
from typing import Generic, TypeVar

from xdsl.dialects.builtin import IndexType, i1
from xdsl.ir import Attribute, Operation

from tilesat.analysis.effects import Effect
from tilesat.egraph.engine.graph import Row
from tilesat.egraph.program.outline import Point
from tilesat.egraph.program.places import Place
from tilesat.egraph.program.totality import CASTS, is_total
from tilesat.egraph.program.users_ops import UsersOps
from tilesat.rules.forms import structure

T = TypeVar("T")
INDEX, BOOL = 0, 1  # in `Tables.types`
ANYWHERE = 0  # the guard of an op that cannot trap


class Numbered(Generic[T]):
    """Things that rules know only by number, so that no user's text reaches egglog."""

    def __init__(self) -> None:
        self.items: list[T] = []
        self._numbers: dict[Hashable, int] = {}

    def number(self, item: T, key: Hashable = None) -> int:
        number = self._numbers.setdefault(item if key is None else key, len(self.items))
        if number == len(self.items):
            self.items.append(item)
        return number

    def __getitem__(self, number: int) -> T:
        return self.items[number]


class Tables:
    """What all the units of one e-graph share."""

    def __init__(self, users_ops: UsersOps) -> None:
        self.users_ops = users_ops
        self.facts: dict[str, list[Row]] = defaultdict(list)
        self.types = Numbered[Attribute]()
        self.ops = Numbered[Operation]()  # an example of each
        self.places = Numbered[Place]()
        self.positions = itertools.count(1)
        self.ids = itertools.count()
        self.types.number(IndexType())
        self.types.number(i1)

    def operation(self, op: Operation, is_new: bool = False) -> int:
        """The number that `op` shares with the ops that differ only in their operands.

        A rule's op `is_new`. It becomes the example, since the input's ops may be erased.
        """
        known = len(self.ops.items)
        key: Hashable = (op.name, op.result_types, op.operand_types, *op.properties.items())
        if op.attributes or op.regions or op.name == "func.call":
            is_shared = is_new or not (op.attributes or op.regions) or self.users_ops.is_value(op)
            key = (key, structure(op)) if is_shared else op  # else each keeps what is its own
        number = self.ops.number(op, key)
        if is_new:
            self.ops.items[number] = op
        if number == known and op.name in CASTS and not op.attributes:
            source, target = map(self.types.number, (op.operands[0].type, op.results[0].type))
            self.facts["Casts"].append((number, source, target))
        return number

    def is_total(self, op: Operation) -> bool:
        """Whether a pure op is defined for all operands."""
        return is_total(op) or self.users_ops.declared(op) is Effect.NONE


class Nodes:
    """The nodes of one unit. Equal ones share an id."""

    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.defined: dict[int, tuple[str, Row]] = {}
        self.home: dict[int, int] = {}
        self.origin: dict[int, Operation] = {}  # the first op that computes a node
        self.foreseen = {ANYWHERE: 0}  # for each guard, the outermost scope that can foresee it
        self._ids: dict[tuple[str, Row], int] = {}
        self._guarded: dict[Hashable, Point] = {}

    def add(self, kind: str, *row: int | str, home: int = 0) -> int:
        id = self._ids.get((kind, row))
        if id is None:
            id = self._ids[kind, row] = self.define(self.reserve(home), kind, *row)
        return id

    def reserve(self, home: int) -> int:
        """An id for a node that others refer to before it is defined, as in a cycle."""
        id = next(self.tables.ids)
        self.home[id] = home
        return id

    def define(self, id: int, kind: str, *row: int | str) -> int:
        self.defined[id] = (kind, row)
        self.tables.facts["in-" + kind].append((id, self.home[id], *row))
        return id

    def guard(self, key: Hashable, point: Point, position: int) -> Point:
        """The weakest guard known for an op: that of an equal op that is sure to have run."""
        earlier = self._guarded.get(key)
        if earlier is not None and earlier.encloses(position):
            return earlier
        self._guarded[key] = point
        return point

    def fact(self, relation: str, *row: int | str) -> None:
        self.tables.facts[relation].append(row)

    def deepest(self, *ids: int) -> int:
        return max((self.home[id] for id in ids), default=0)

    def list_of(self, ids: list[int]) -> int:
        rest = self.add("Nil")
        for id in reversed(ids):
            rest = self.add("Cons", id, rest, home=self.deepest(id, rest))
        return rest

    def address(self, place: Place, ids: list[int]) -> int:
        operands = self.list_of(ids)
        return self.add(
            "Address", self.tables.places.number(place), operands, home=self.home[operands]
        )
