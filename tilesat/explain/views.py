"""Candidates and spaces as Python and notebooks show them."""

import json
from dataclasses import asdict, replace
from functools import cached_property
from os import PathLike
from pathlib import Path

from tilesat.api.space import Candidate, Space
from tilesat.api.values import seconds
from tilesat.explain import page, prose
from tilesat.explain.facts import Explanation, gather, with_pictures
from tilesat.explain.markup import details, fragment, listing, paragraph, table
from tilesat.explain.tables import knob_rows, ranking
from tilesat.ir.limits import deep_stack
from tilesat.ir.printing import to_text
from tilesat.records.log import Log
from tilesat.text import write_text

_RANKED = 5
_OPEN_ROWS = 20  # the rest is folded away


class Explained:
    """What changed and why. It prints as text, and shows as a page in a notebook."""

    def __init__(self, traced: Candidate, log: Log | None, measured: float | None) -> None:
        self._candidate, self._words = traced, gather(traced, log, measured)

    @cached_property
    def _whole(self) -> Explanation:
        return with_pictures(self._words, self._candidate)

    def html(self) -> str:
        """One page that needs no other file."""
        return page.render(self._whole)

    def json(self) -> str:
        """All that the page shows, as data."""
        return json.dumps(asdict(self._whole), indent=2) + "\n"

    def save(self, path: str | PathLike[str]) -> None:
        """Write the page if the name ends in .html, the data if in .json, and else the text."""
        write_text(Path(path), self.as_suits(Path(path)))

    def as_suits(self, path: Path) -> str:
        """What `save` would write there."""
        forms = {".html": self.html, ".htm": self.html, ".json": self.json}
        return forms.get(path.suffix.lower(), self.__repr__)()

    def __repr__(self) -> str:
        return prose.render(self._words)

    def _repr_html_(self) -> str:
        return page.body(self._whole, has_links=False)


def explain(candidate: Candidate, measured: float | None) -> Explained:
    """Saturates again, to record which rule made each node. That would slow every other run."""
    space, time = candidate._space, None if measured is None else seconds("measured", measured)
    if not space._options.trace:
        traced = Space(space._source, replace(space._options, trace=True), space._pins)
        candidate = traced.best(candidate.config)
    return Explained(candidate, None, time)


@deep_stack()
def candidate_html(candidate: Candidate) -> str:
    report = candidate.report
    changes = [decision for decision in report["decisions"] if not decision.get("blocked")]
    config = [{"knob": knob, "value": str(value)} for knob, value in candidate.config.items()]
    return fragment(
        [
            paragraph(f"{report['source']['name']}. {prose.summary(report)}"),
            page.decisions(changes[:_OPEN_ROWS]) or paragraph(prose.NO_CHANGE),
            details("more changes", page.decisions(changes[_OPEN_ROWS:])),
            details("config", table(config)),
            details("mlir", listing(to_text(candidate._output.module, elide=True))),
            *(details(name, listing(text)) for name, text in candidate.csl.items()),
        ]
    )


def space_html(space: Space) -> str:
    top = space.top(_RANKED)
    best = top[0] if top else space.best()
    knobs = knob_rows(space, best)
    count = f"{len(knobs)} knob{'s' * (len(knobs) != 1)}"
    return fragment(
        [
            paragraph(f"{space._source.name}: {count}. {prose.summary(best.report)}"),
            table(knobs[:_OPEN_ROWS]),
            details("more knobs", table(knobs[_OPEN_ROWS:])),
            table(ranking(top, best)) if len(top) > 1 else "",
        ]
    )
