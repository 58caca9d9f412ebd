"""What became of an attempt to check a rule."""

from dataclasses import dataclass, field
from typing import Literal

Status = Literal["proved", "tested", "refuted", "unknown"]


@dataclass(frozen=True)
class Verdict:
    status: Status
    reason: str
    # For a refutation, as text: the value of each argument, and what each side makes of them.
    inputs: dict[str, str] = field(default_factory=dict)
    before: str = ""
    after: str = ""

    def __str__(self) -> str:
        return f"{self.status}: {self.reason}"


def refutation(inputs: dict[str, str], before: str, after: str) -> Verdict:
    given = ", ".join(f"{name} = {value}" for name, value in inputs.items())
    results = f"`before` gives {before} and `after` gives {after}"
    return Verdict(
        "refuted", f"for {given}, {results}" if given else results, inputs, before, after
    )
