"""The exact extractor: an integer program for HiGHS, with a variable for each node."""

import math
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import highspy
import numpy as np

from tilesat.errors import Error
from tilesat.extract.program.problem import Problem

_LARGEST = 1e6  # the solver's costs are scaled up to this, far above its tolerances
_TIER = 1e-5  # costs under this share of the largest get a solve of their own


def ilp(problem: Problem, start: Sequence[int], seconds: float) -> tuple[list[int], bool]:
    """A choice no worse than `start`, and whether it was proved the best in the time given."""
    # HiGHS fixes the size of its pool once for each thread. Ours must not be the user's.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_solve, problem, list(start), time.monotonic() + seconds).result()


def _solve(problem: Problem, best: list[int], deadline: float) -> tuple[list[int], bool]:
    """Beside a huge cost, the solver cannot see the others. So it goes tier by tier: it minimizes
    all the costs, then holds the largest to their total and minimizes the rest, and so on.
    """
    costs = np.array([node.cost for nodes in problem.classes for node in nodes])
    if len(costs) == len(problem.classes):
        return best, True
    model = _Model(problem)
    while costs.any():
        costs = costs * (_LARGEST / np.abs(costs).max())
        chosen, is_optimal = model.minimize(costs, deadline - time.monotonic())
        if chosen is not None:
            choice = model.choice(chosen, best)
            best = choice if _saving(problem, best, choice) > 0 else best
        if chosen is None or not is_optimal:
            return best, False
        large = np.flatnonzero(np.abs(costs) >= _TIER * _LARGEST)
        total = math.fsum(costs[large] * chosen[large])
        model.require(-math.inf, total + 1e-12 * abs(total), {c: costs[c] for c in large.tolist()})
        costs[large] = 0
    return best, True


def _saving(problem: Problem, old: Sequence[int], new: Sequence[int]) -> float:
    """Summed exactly, so that a huge cost which both have does not hide the difference."""
    return math.fsum(
        sign * problem.classes[at][choice[at]].cost
        for sign, choice in ((1, old), (-1, new))
        for at in problem.live(choice)
    )


class _Model:
    def __init__(self, problem: Problem) -> None:
        self._first = first = np.cumsum([0, *map(len, problem.classes)]).tolist()
        self._columns = np.arange(count := first[-1], dtype=np.int32)
        self._solver = solver = highspy.Highs()  # type: ignore[no-untyped-call]
        for name, value in {"output_flag": False, "threads": 1, "mip_rel_gap": 0.0}.items():
            solver.setOptionValue(name, value)
        solver.addVars(count, np.zeros(count), np.ones(count))
        solver.changeColsIntegrality(count, self._columns, np.ones(count, np.uint8))

        def nodes_of(at: int) -> dict[int, int]:
            return dict.fromkeys(range(first[at], first[at + 1]), 1)

        roots = set(problem.roots)
        for at, nodes in enumerate(problem.classes):
            self.require(at in roots, 1, nodes_of(at))
            # Children come before their class, so no choice has a cycle that would need forbidding.
            users: dict[int, dict[int, int]] = {}
            for column, node in enumerate(nodes, first[at]):
                for child in {*node.children, *node.carried} - {at}:
                    users.setdefault(child, {})[column] = -1
            for child, row in sorted(users.items()):
                self.require(0, math.inf, nodes_of(child) | row)

    def require(self, lower: float, upper: float, row: Mapping[int, float]) -> None:
        columns, factors = np.array([*row], np.int32), np.array([*row.values()], float)
        self._solver.addRow(lower, upper, len(row), columns, factors)

    def minimize(self, costs: np.ndarray, seconds: float) -> tuple[np.ndarray | None, bool]:
        """Which nodes are chosen, if any choice was found, and whether it is the optimum."""
        solver = self._solver
        solver.setOptionValue("time_limit", max(0.0, seconds))
        solver.changeColsCost(len(costs), self._columns, costs)
        if solver.run() == highspy.HighsStatus.kError:
            status = solver.modelStatusToString(solver.getModelStatus())
            raise Error(f"HiGHS failed to extract a program ({status}); use the greedy extractor")
        solution = solver.getSolution()
        chosen = np.array(solution.col_value) > 0.5 if solution.value_valid else None
        return chosen, solver.getModelStatus() == highspy.HighsModelStatus.kOptimal

    def choice(self, chosen: np.ndarray, otherwise: Sequence[int]) -> list[int]:
        classes = np.split(chosen, self._first[1:-1])
        return [
            int(own.argmax()) if own.any() else n for own, n in zip(classes, otherwise, strict=True)
        ]
