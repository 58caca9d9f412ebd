"""How the trials of one task stand: which is best, and which must be timed again first."""

from tilesat.records.log import Log
from tilesat.tuning.racing import CHALLENGERS
from tilesat.tuning.tasks import Task


class Standings:
    """Trials are named by their positions in the log."""

    def __init__(self, record: Log, task: Task) -> None:
        self._trials, self._task = record.trials, task
        self.good = sorted(  # fastest first
            (n for n, t in enumerate(record.trials) if t.status == "ok" and task.candidate(t)),
            key=lambda n: record.trials[n].measured or 0.0,
        )
        race = record.races.get(task.name)
        self._race = race if race and race.winner in self.good else None

    def start(self) -> int | None:
        """The trial of the untuned program."""
        for position in sorted(self.good):
            found = self._task.candidate(self._trials[position])
            if found and found.config == self._task.start.config:
                return position
        return None

    def winner(self) -> int | None:
        return self._race.winner if self._race else next(iter(self.good), None)

    def time(self, position: int) -> float:
        raced = dict(self._race.times) if self._race else {}
        return raced.get(position, self._trials[position].measured or 0.0)

    def outdated(self) -> int | None:
        """A trial that could win, though its time is of a program that its config no longer gives.

        That happens when a later release lowers a schedule in another way.
        """
        contenders = (self.winner(), *self.good[:CHALLENGERS], self.start())
        stale = (n for n in contenders if n is not None)
        return next((n for n in stale if not self._task.is_current(self._trials[n])), None)
