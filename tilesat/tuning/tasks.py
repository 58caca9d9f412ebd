"""What is tuned: the whole program, or each distinct kernel of a network alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from xdsl.dialects.builtin import SymbolRefAttr
from xdsl.ir import Operation

from tilesat.api.space import Candidate, Space
from tilesat.egraph.tensors.regions import function_of
from tilesat.native.entries import entry_function, module_of
from tilesat.native.translation import symbols
from tilesat.options import Choice, Config
from tilesat.records.kernels import Planned, kernels_of
from tilesat.records.log import Scheduled, Trial
from tilesat.records.signatures import Signature
from tilesat.targets import cpu_target
from tilesat.tuning import alone
from tilesat.tuning.bench import Program, Workload
from tilesat.tuning.measuring import Method
from tilesat.tuning.proposing import Expectation, Proposer

_MOST_KERNELS_TOGETHER = 8  # a program with more is a network
_MOST_COPIES = 32
_MOST_HINTED = 3  # kernels of one program whose records guide its tuning


class Task:
    """The whole program. A task's own configs are those of its space."""

    name = ""  # the `alone` of its trials
    runs = 1.0

    def __init__(self, space: Space, method: Method, seed: int) -> None:
        self._program, self._method, self._seed = space, method, seed
        self._is_current: dict[str, bool] = {}  # by the digest that a trial has

    @cached_property
    def space(self) -> Space:
        return self._program

    @cached_property
    def method(self) -> Method:
        return self._method

    @cached_property
    def start(self) -> Candidate:
        """What the program has without tuning."""
        return self.space.best()

    @property
    def cycles(self) -> float:
        """Predicted for all the runs of `start`."""
        return self.start.cost

    @cached_property
    def proposer(self) -> Proposer:
        return Proposer(self.space, self.start, list(self._expectations()), self._seed)

    def own(self, trial: Trial) -> Config:
        return trial.config

    def pins(self, config: Config) -> dict[str, Choice]:
        """The pins of the program for one of the task's own configs."""
        return dict(config)

    def admits(self, pins: Config) -> bool:
        """Whether these pins of the program agree with those that hold for all of its space."""
        return all(pins.get(knob) == value for knob, value in self._program._pins.items())

    def candidate(self, trial: Trial) -> Candidate | None:
        """None if the trial is of another task, or of a space that was pinned otherwise."""
        return self.proposer.recall(self.own(trial)) if trial.alone == self.name else None

    def is_current(self, trial: Trial) -> bool:
        """Whether its config still gives the program that was timed."""
        if trial.program not in self._is_current:
            found = self.candidate(trial)
            digest = found and Program.of(self.space.best(found.config)).digest()
            self._is_current[trial.program] = digest == trial.program
        return self._is_current[trial.program]

    def blank(self, candidate: Candidate, program: Program) -> Trial:
        """The trial of a candidate, before it is measured."""
        config, digest = self.pins(candidate.config), program.digest()
        self._is_current[digest] = True
        kernels = self._scheduled(candidate)
        return Trial(config, digest, candidate.cost, None, "ok", kernels=kernels, alone=self.name)

    def _scheduled(self, candidate: Candidate) -> tuple[Scheduled, ...]:
        alike: defaultdict[Signature, list[Planned]] = defaultdict(list)
        for kernel in (k for k in kernels_of(candidate._chosen) if k.has_knobs):
            alike[kernel.signature].append(kernel)
        return tuple(
            Scheduled(
                signature,
                dict(kernels[0].schedule.config),
                kernels[0].schedule.cost,
                sum(kernel.cycles for kernel in kernels) / max(candidate.cost, 1),
            )
            for signature, kernels in alike.items()
        )

    def _expectations(self) -> Iterator[Expectation]:
        """From the records of the kernels that take the most time."""
        if not (recorded := self._program._recorded):
            return
        kernels = [kernel for kernel in kernels_of(self.start._chosen) if kernel.has_knobs]
        for kernel in sorted(kernels, key=lambda kernel: -kernel.cycles)[:_MOST_HINTED]:
            share = kernel.cycles / max(self.start.cost, 1)
            for hint in recorded.records.hints(kernel.signature, kernel.search):
                pins = kernel.pins(hint.schedule.config)
                yield Expectation(pins, share * hint.miss, hint.distance)


class KernelTask(Task):
    """Equal kernels of a network. They are timed once, and all get the same schedule."""

    def __init__(
        self, space: Space, method: Method, seed: int, kernels: Sequence[Planned], weights: int
    ) -> None:
        """`weights` is the size of all the network's constants."""
        super().__init__(space, method, seed)
        self._kernels, self._weights = kernels, weights
        self.name, self.runs = kernels[0].name, sum(kernel.runs for kernel in kernels)

    @cached_property
    def space(self) -> Space:
        first, program = self._kernels[0], self._program
        return alone.space_of(
            first, program._options, first.search.nearest(first.own(program._pins))
        )

    @cached_property
    def method(self) -> Method:
        """In the network, the other layers' weights push a kernel's out of the caches."""
        first, copies = self._kernels[0], 1
        if (own := alone.constant_bytes(first)) and not (first.step and first.step.loop):
            last_cache = cpu_target(self._program._options).caches[-1].size
            copies = max(1, min(min(self._weights, 2 * last_cache) // own, _MOST_COPIES))
        workload = replace(Workload.of(self.space, None, ()), copies=copies)
        return replace(self._method, workload=workload)

    @cached_property
    def start(self) -> Candidate:
        return self.space.best(self._kernels[0].schedule.config)

    @property
    def cycles(self) -> float:
        return sum(kernel.cycles for kernel in self._kernels)

    def own(self, trial: Trial) -> Config:
        return trial.kernels[0].schedule

    def pins(self, config: Config) -> dict[str, Choice]:
        return {k: v for kernel in self._kernels for k, v in kernel.pins(config).items()}

    def candidate(self, trial: Trial) -> Candidate | None:
        is_ours = trial.alone and trial.kernels[0].signature == self._kernels[0].signature
        return super().candidate(trial) if is_ours else None

    def _scheduled(self, candidate: Candidate) -> tuple[Scheduled, ...]:
        return (Scheduled(self._kernels[0].signature, candidate.config, candidate.cost, 1.0),)

    def _expectations(self) -> Iterator[Expectation]:
        if recorded := self._program._recorded:
            first = self._kernels[0]
            for hint in recorded.records.hints(first.signature, first.search):
                yield Expectation(hint.schedule.config, hint.miss, hint.distance)


def tasks_for(space: Space, method: Method, trials: Sequence[Trial], seed: int) -> list[Task]:
    """A log that has been started goes on as it began."""
    whole = Task(space, method, seed)
    if not method.is_noisy or (trials and not trials[0].alone):
        return [whole]
    kernels = _called(kernels_of(whole.start._chosen), method.workload.entry)
    alike: defaultdict[object, list[Planned]] = defaultdict(list)
    for kernel in filter(alone.can_run_alone, kernels):
        alike[kernel.signature, frozenset(kernel.own(space._pins).items())].append(kernel)
    weights = sum(map(alone.constant_bytes, kernels))
    tasks: list[Task] = [KernelTask(space, method, seed, each, weights) for each in alike.values()]
    is_network = sum(kernel.has_knobs for kernel in kernels) > _MOST_KERNELS_TOGETHER
    is_covered = 2 * sum(task.cycles for task in tasks) > sum(kernel.cycles for kernel in kernels)
    return tasks if tasks and (trials or (is_network and is_covered)) else [whole]


def _called(kernels: Sequence[Planned], entry: str | None) -> list[Planned]:
    """The kernels that a call of the entry may run."""
    if not kernels:
        return []
    reached: list[Operation] = [entry_function(kernels[0].ops[0].get_toplevel_object(), entry)]  # type: ignore[arg-type]
    functions = symbols(module_of(reached[0]), "func.func")
    for function in reached:
        for op in function.walk():
            callee = op.properties.get("callee")
            found = (
                functions.get(callee.string_value()) if isinstance(callee, SymbolRefAttr) else None
            )
            reached += [found] if found is not None and found not in reached else []
    return [kernel for kernel in kernels if function_of(kernel.ops[0]) in reached]
