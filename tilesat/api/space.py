"""A space of equal programs, and one program of it.

Neither an e-graph nor a long module can be pickled, so both classes travel as text. A space
saturates again where it is first used; a candidate brings its program along, and so is the same
program on a machine whose own "cpu" would give another.

A candidate that `optimize` finds in the cache has a space that has not even read its source.
"""

from __future__ import annotations

import hashlib
import os
import threading
import uuid
from collections import deque
from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakValueDictionary

from tilesat import progress
from tilesat.api.advice import pins_for
from tilesat.api.blame import users_rules_blamed
from tilesat.api.source import Source, digest
from tilesat.api.values import whole_number
from tilesat.errors import Infeasible, InputError
from tilesat.ir.limits import deep_stack
from tilesat.options import Choice, Config, Options
from tilesat.text import read_bytes

if TYPE_CHECKING:
    from tilesat.api.pipeline import Saturated
    from tilesat.api.recorded import Recorded
    from tilesat.extract.search import Output, Plan

# An unpickled space shares the search of its original, if that is in this process, as after a fork.
# A pool's worker gets a new copy with each job, so the last searches made for copies are kept too.
_searches: WeakValueDictionary[str, Saturated] = WeakValueDictionary()
_kept: deque[Saturated] = deque(maxlen=2)
_PIECE = 2**20  # characters that are hashed at once, since encoding them makes a copy


class Space:
    """Every program that the rules found equal to the input. `explore` makes one.

    Several threads may use a space at once.
    """

    _result: Saturated | None
    _records: Recorded | None
    _token: str

    def __init__(
        self,
        source: Source,
        options: Options,
        pins: Config | None = None,
        saturated: Saturated | None = None,
    ) -> None:
        self._begin(source, options)
        self._result = _searches[self._token] = result = saturated or self._saturate()
        self._pins = pins_for(result.search, pins)
        self._records = self._recorded  # a log that cannot be read is an error now

    def _begin(self, source: Source | Callable[[], Source], options: Options) -> None:
        self._given, self._options, self._pins = source, options, dict[str, Choice]()
        self._token = uuid.uuid4().hex
        self._locks: dict[int, threading.Lock] = {}  # by process: a fork copies one that is held
        self._result = self._records = None

    @staticmethod
    def _unread(source: Callable[[], Source], options: Options) -> Space:
        space = Space.__new__(Space)
        space._begin(source, options)
        return space

    @property
    def _source(self) -> Source:
        given = self._given
        self._given = source = given if isinstance(given, Source) else given()
        return source

    @property
    def _recorded(self) -> Recorded | None:
        if self._records is None and self._options.records:
            from tilesat.api.recorded import Recorded

            self._records = Recorded(self._source, self._options, self._saturated.search)
        return self._records

    def _saturate(self) -> Saturated:
        from tilesat.api.pipeline import saturate

        with users_rules_blamed(self._source, self._options):
            result = _searches[self._token] = saturate(self._source, self._options)
        return result

    @property
    def _saturated(self) -> Saturated:
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            self._result = self._result or _searches.get(self._token)
            if self._result is None:
                self._result = self._saturate()
                _kept.append(self._result)
            return self._result

    @property
    def knobs(self) -> dict[str, tuple[Choice, ...]]:
        """The suggested choices of each knob. One that `explore` pinned has only that choice."""
        pinned = {name: (value,) for name, value in self._pins.items()}
        return {**self._saturated.search.knobs, **pinned}

    def best(self, pins: Config | None = None) -> Candidate:
        """The cheapest program whose knobs have the values in `pins`, or `Infeasible`.

        With `records`, a kernel that has no pins takes its best known schedule instead.
        """
        return Candidate(self, self._plan(pins))

    @deep_stack()
    def _plan(self, pins: Config | None) -> Plan:
        search = self._saturated.search
        checked = pins_for(search, pins)
        for name, value in self._pins.items():
            if checked.setdefault(name, value) != value:
                raise Infeasible(f"{name} cannot be {checked[name]!r}: it is pinned to {value!r}")
        return (self._recorded or search).best(checked)

    @deep_stack()
    def top(self, k: int) -> list[Candidate]:
        """The `k` cheapest distinct programs, cheapest first, or all if there are fewer."""
        count = whole_number("k", k, least=0)
        plans = self._saturated.search.top(count, self._pins) if count else []
        return [Candidate(self, plan) for plan in plans]

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: vars(self)[name] for name in ("_options", "_pins", "_token")}
        return kept | {"_given": self._source}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _locks={}, _result=None, _records=None)

    def __repr__(self) -> str:
        return f"<tilesat.Space of {self._source.name}>"

    def _repr_html_(self) -> str:
        return str(_views().space_html(self))


class _Summary(NamedTuple):
    """What the cache keeps of a plan."""

    config: Config
    cost: float


class Candidate:
    """One program of a space. Its MLIR is built when it is first asked for."""

    def __init__(self, space: Space, plan: Plan | _Summary) -> None:
        self._space = space
        self._config, self._cost = dict(plan.config), float(plan.cost)
        self._plan = None if isinstance(plan, _Summary) else plan
        self._pins: Config | None = self._config  # that give the plan again
        self._key: str | None = None  # in the cache
        self._built: Output | None = None
        self._mlir: str | None = None
        self._files: dict[str, str] = {}

    @property
    def _chosen(self) -> Plan:
        self._plan = self._plan or self._space._plan(self._pins)
        return self._plan

    @property
    def config(self) -> dict[str, Choice]:
        """The value of every knob. `space.best(config)` is this program again."""
        return dict(self._config)

    @property
    def cost(self) -> float:
        """The cycles that the cost model predicts."""
        return self._cost

    @property
    @deep_stack()
    def mlir(self) -> str:
        """The program, in standard MLIR."""
        from tilesat.ir.printing import to_text

        if self._mlir is None:
            self._mlir = to_text(self._output.module)
        return self._mlir

    @property
    def csl(self) -> dict[str, str]:
        """The text of each CSL file by its name. Empty unless the target is a wse."""
        return dict(self._output.files)

    @property
    def report(self) -> dict[str, Any]:
        """What was decided and why, and what it takes to repeat the run. JSON-able."""
        from tilesat.api import report

        space = self._space
        return report.build(space._source, space._options, space._saturated, self._chosen)

    def explain(self, measured: float | None = None) -> Any:
        """What changed and why. It prints as text, shows as a page in a notebook, and can `save`.

        `measured` is this program's time in seconds, to be shown beside the prediction.
        """
        return _views().explain(self, measured)

    def compile(self, entry: str | None = None) -> Callable[..., Any]:
        """The function `entry`, callable on NumPy arrays: native code, or the wse simulator.

        Memrefs and fields are updated in place. A call returns None, a value or a tuple.
        """
        from tilesat.api import cache

        key = self._key and cache.derived(self._key, entry)
        kernel: Callable[..., Any] | None = cache.load(key) if key else None
        if kernel is None:
            from tilesat.api.pipeline import compile_output

            kernel = compile_output(self._output, entry, self._space._options)
            if key and self._key:
                cache.store(key, kernel)
                cache.store(self._key, _Summary(self._config, self._cost))
        return kernel

    def object_file(self) -> tuple[bytes, str]:
        """Machine code for the target that a C program can link, and the text of its header."""
        from tilesat.api.pipeline import is_wse
        from tilesat.native.kernel import object_file

        if is_wse(self._space._options):
            raise InputError("an object file needs a cpu target; a wse's program is its CSL")
        with progress.step("Compiling"):
            return object_file(self._output.module, self._space._options)

    @property
    @deep_stack()
    def _output(self) -> Output:
        from tilesat.api.pipeline import reread
        from tilesat.lowering.program.passes import verified

        if self._built is None and self._mlir is None:
            plan, space = self._chosen, self._space
            blamed = users_rules_blamed(space._source, space._options)
            with progress.step("Writing the program"), blamed:
                built = space._saturated.lower(plan)
                verified(built.module)
            self._built = built
        elif self._built is None:  # unpickled
            self._built = reread(self.mlir, self._files, self._space._options)
        return self._built

    def __getstate__(self) -> dict[str, Any]:
        text = {"_mlir": self.mlir, "_files": self.csl}
        return (
            vars(self) | text | {"_plan": None, "_built": None, "_pins": self._config, "_key": None}
        )

    def __repr__(self) -> str:
        return f"<tilesat.Candidate of {self._space._source.name}: {self._cost:,.0f} cycles>"

    def _repr_html_(self) -> str:
        return str(_views().candidate_html(self))


def _views() -> Any:
    """`explain` is built on this module, so it is loaded by name when something is shown."""
    return import_module("tilesat.explain.views")


def best_of(source: Any, options: Options, pins: Config | None) -> Candidate:
    """What `optimize` returns. If the cache knows it, nothing is saturated until it is needed."""
    from tilesat.api import cache

    contents, name, read = _raw(source, options)
    listed = sorted(map(ascii, pins.items())) if isinstance(pins, Mapping) else pins
    key = cache.key_of(contents, options, name, listed)
    if key and (summary := cache.load(key)):
        candidate = Candidate(Space._unread(read, options), summary)
        candidate._pins = copy(pins)
    else:
        program = read()
        del read  # a model's text is twice the size of its weights
        candidate = Space(program, options).best(pins)
    candidate._key = key
    return candidate


def _raw(source: Any, options: Options) -> tuple[str, str, Callable[[], Source]]:
    """The digest and the name of a program, and how to read it, which takes far longer."""
    if isinstance(source, os.PathLike):
        data, name = read_bytes(Path(source)), str(Path(source))
        return hashlib.sha256(data).hexdigest(), name, partial(Source.from_bytes, data, name)
    if isinstance(source, str):
        pieces = (source[at : at + _PIECE] for at in range(0, len(source), _PIECE))
        return " ".join(map(digest, pieces)), "", partial(Source.of, source, options)
    program = Source.of(source, options)
    return program.sha256, program.name, lambda: program
