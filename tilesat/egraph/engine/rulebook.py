"""The rules of each e-graph: the package's `.egg` files, the user's, and which are switched on.

`<graph>/schema.egg` declares a graph, and the files of `<graph>/rules` hold its rules. A rule's
ruleset is its family. Two rulesets are no family and are always on: `load` builds the input's nodes
from facts, and `analysis` derives what side conditions need.
"""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from egglog import bindings

from tilesat.egraph.engine.queries import SPAN, Command, query_and_actions
from tilesat.egraph.engine.sorts import IdSorts, SortError
from tilesat.egraph.engine.spelling import misspelling
from tilesat.errors import InputError, unknown
from tilesat.rules import entries

RULES = Path(__file__).parents[1]
FIXED = ("load", "analysis")
_GRAPH_HEADER = re.compile(r"^\s*;+\s*graph:\s*(\S+)", re.MULTILINE)
_DECLARATIONS = (
    bindings.AddRuleset,
    bindings.Constructor,
    bindings.Datatype,
    bindings.Datatypes,
    bindings.FunctionCommand,
    bindings.Relation,
    bindings.Sort,
)


@dataclass(frozen=True)
class Source:
    """One `.egg` file."""

    graph: str
    path: str
    text: str
    is_users: bool = False


class Listed(NamedTuple):
    """A rule that can be switched."""

    name: str
    family: str
    graph: str
    equation: str
    where: str  # file and line
    is_users: bool

    def is_on(self, rules: Sequence[str]) -> bool:
        return entries.is_on(rules, self.name, self.family, self.where.rpartition(":")[0])


def graph_names() -> list[str]:
    return sorted(schema.parent.name for schema in RULES.glob("*/schema.egg"))


def sources(graph: str, rules: Sequence[str] = ()) -> list[Source]:
    """The files of `graph`, in the order that they load."""
    return [*_packaged(graph), *(s for s in _users_sources(rules) if s.graph == graph)]


def commands(graph: str, rules: Sequence[str] = ()) -> list[Command]:
    """The declarations of `graph`, and those of its rules that `rules` leaves on."""
    found = []
    names: set[str] = set()
    families = set(FIXED)
    for command in _checked(tuple(sources(graph, rules))):
        if command.name in names:
            where = f"{command.path}:{command.line}"
            raise InputError(f"{where}: a rule is already named {command.name!r}")
        if command.name:
            names.add(command.name)
        # A family is declared where it is first named, so a user's file need not declare it.
        declares = isinstance(command.parsed, bindings.AddRuleset)
        family = command.parsed.name if declares else command.family
        if family and family not in families:
            families.add(family)
            found.append(Command(bindings.AddRuleset(SPAN, family), command.path))
        is_on = not _can_switch(command) or entries.is_on(rules, command.name, family, command.path)
        if is_on and not declares:
            found.append(command)
    return found


def load(program: Iterable[Command]) -> bindings.EGraph:
    """An empty e-graph with these declarations and rules."""
    egraph = bindings.EGraph()
    egraph.run_program(*(bindings.AddRuleset(SPAN, name) for name in FIXED))
    for command in program:
        try:
            egraph.run_program(command.parsed)
        except bindings.EggSmolError as error:
            raise rule_error(command.path, error, command.line, command.name) from None
    return egraph


def check(rules: Sequence[str], others: Sequence[Listed] = ()) -> None:
    """Raise unless each entry of `rules` is a sound source, or names a rule or a family."""
    switches = entries.switches(rules)
    for graph in sorted({source.graph for source in _users_sources(rules)}):
        load(commands(graph, [*rules, "all"]))  # even if the program will not need that graph
    listed = [*listing(rules), *others]
    taken = {"all"}  # a user's rule may share its name with one of ours, which it does not replace
    for rule in (rule for rule in listed if rule.is_users):
        if rule.name in taken:
            raise InputError(f"{rule.where}: a rule is already named {rule.name!r}")
        taken.add(rule.name)
    known = taken.union(*((rule.name, rule.family) for rule in listed))
    for entry in switches:
        if entry.lstrip("+-") not in known:
            raise unknown("rule or family", entry.lstrip("+-"), known)


def listing(rules: Sequence[str]) -> list[Listed]:
    """Ours first, graph by graph in the order of the pipeline, and then the user's."""
    found: list[Listed] = []
    for source in [*(s for g in graph_names() for s in _packaged(g)), *_users_sources(rules)]:
        lines = source.text.splitlines()
        found += [
            Listed(
                c.name,
                c.family,
                source.graph,
                _equation(c, lines),
                f"{c.path}:{c.line}",
                source.is_users,
            )
            for c in _parse(source)
            if _can_switch(c)
        ]
    return found


def _equation(command: Command, lines: list[str]) -> str:
    """The first line of the comment above a rule, or else its own text."""
    start = command.line - 1
    while start and lines[start - 1].startswith(";"):
        start -= 1
    if start < command.line - 1 and not _GRAPH_HEADER.match(lines[start]):
        return lines[start].lstrip("; ")
    query, actions = (" ".join(map(str, part)) for part in query_and_actions(command.parsed))
    return f"{query} => {actions}"


def _can_switch(command: Command) -> bool:
    return bool(command.name) and command.family not in FIXED


@cache
def _packaged(graph: str) -> tuple[Source, ...]:
    paths = [RULES / graph / "schema.egg", *sorted((RULES / graph / "rules").glob("*.egg"))]
    return tuple(Source(graph, f"{graph}/{p.name}", p.read_text("utf-8")) for p in paths)


def _users_sources(rules: Sequence[str]) -> Iterator[Source]:
    for path, text, is_egglog in entries.sources(rules):
        if is_egglog:
            header = _GRAPH_HEADER.search(text)
            graph = header[1] if header else "program"
            if graph not in graph_names():
                line = text.count("\n", 0, header.end()) + 1 if header else 1
                names = ", ".join(graph_names())
                raise InputError(f"{path}:{line}: unknown graph {graph!r}; there are: {names}")
            yield Source(graph, path, text, is_users=True)


@lru_cache(maxsize=32)
def _checked(files: tuple[Source, ...]) -> list[Command]:
    """The commands of `files`, with their id sorts checked and then replaced by `i64`."""
    sorts, checked = IdSorts(), []
    for command in (command for source in files for command in _parse(source)):
        try:
            erased = sorts.erase(command.parsed)
        except SortError as error:
            raise _error(command.path, command.line, command.name, str(error)) from None
        if command.is_users and (cause := misspelling(command.parsed)):
            raise _error(command.path, command.line, command.name, cause)
        if erased is not None:
            checked.append(replace(command, parsed=erased))
    return checked


@lru_cache(maxsize=128)
def _parse(source: Source) -> list[Command]:
    parser = bindings.EGraph()
    if not source.is_users:
        # egglog 13 copies the whole text for each term, so ours go in one command at a time.
        pieces = re.split(r"(?m)^(?=\()", re.sub(r"(?m)^;.*", "", source.text))
        lines = accumulate((piece.count("\n") for piece in pieces), initial=0)
        return [
            _describe(command, replace(source, text=piece), before)
            for piece, before in zip(pieces, lines, strict=False)
            for command in parser.parse_program(piece, source.path)
        ]
    try:
        parsed = parser.parse_program(source.text, source.path)
    except bindings.EggSmolError as error:
        if line := _unclosed(source.text):
            raise InputError(f"{source.path}:{line}: this '(' is never closed") from None
        raise rule_error(source.path, error) from None
    return [_describe(command, source) for command in parsed]


def _describe(command: Any, source: Source, lines_before: int = 0) -> Command:
    if isinstance(command, _DECLARATIONS):
        return Command(command, source.path, line=lines_before + _line(command.span, source))
    rule: Any
    if isinstance(command, bindings.RuleCommand):
        rule, family = command.rule, command.rule.ruleset
    elif isinstance(command, bindings.RewriteCommand):
        rule, family = command.rewrite, command.name
    else:
        first = str(command).splitlines()[0][:60]
        parts = (getattr(command, part, None) for part in ("action", "rewrite", "schedule"))
        span = getattr(next(filter(None, parts), command), "span", None)
        where = source.path + (f":{_line(span, source)}" if hasattr(span, "i") else "")
        raise InputError(f"{where}: only declarations, rule and rewrite belong here: {first}")
    line = lines_before + _line(rule.span, source)
    if not rule.name or not family:
        raise InputError(f"{source.path}:{line}: a rule needs both :ruleset and :name")
    return Command(command, source.path, rule.name, family, line, source.is_users)


def _line(span: Any, source: Source) -> int:
    return source.text.encode().count(b"\n", 0, span.i) + 1


def _unclosed(text: str) -> int | None:
    """The line of the first parenthesis that is left open. egglog names only the file's end."""
    opened = []
    for token in re.finditer(r""";.*|"(?:\\.|[^"\\])*"|[()]""", text):
        if token[0] == "(":
            opened.append(token.start())
        elif token[0] == ")" and opened:
            opened.pop()
    return text.count("\n", 0, opened[0]) + 1 if opened else None


def rule_error(
    path: str, error: bindings.EggSmolError, line: int = 0, name: str = ""
) -> InputError:
    """egglog's complaint as `file:line: cause`. `path` and `line` serve where it names no place."""
    message = error.context.strip().removeprefix("Panic: ")
    if place := re.match(r"In (\d+):\d+-\d+ of (.*?\.egg|<rules\S+>): ", message):
        # egglog gives a file's name without its folder.
        files = (each for each in path.split(", ") if Path(each).name == Path(place[2]).name)
        line, path = int(place[1]), next(files, place[2])
        quoted, _, cause = message[place.end() :].rpartition("\n")
        excerpt = textwrap.shorten(quoted, 60, placeholder=" …")
        message = cause.strip() + (f", at {excerpt}" if excerpt else "")
    return _error(path, line, name, message)


def _error(path: str, line: int, name: str, cause: str) -> InputError:
    place = f"{path}:{line}" if line else path
    return InputError(f"{place}: {cause}" + (f" (in the rule {name!r})" if name else ""))
