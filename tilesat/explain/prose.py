"""An explanation in words. The page uses the same sentences."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from tilesat.explain.facts import Explanation
from tilesat.explain.tables import WIDTH, table_text
from tilesat.extract.search import Decision
from tilesat.tuning.progress import duration

NO_CHANGE = "Nothing: no equal program that the rules found costs less."
_MOST_DECISIONS = 40


def render(facts: Explanation) -> str:
    sections = {
        "What changed": _decisions(facts.changes) or _wrapped(NO_CHANGE, 2),
        "What was held back": _decisions(facts.blocked),
        "Runners-up": table_text(facts.ranking, 2) if len(facts.ranking) > 1 else "",
        "Tuning": _wrapped(tuning(facts), 2) + table_text(failures(facts), 2)
        if facts.trials
        else "",
        "Growth": _wrapped(growth(facts), 2) + table_text(facts.rules, 2),
    }
    head = f"{facts.report['source']['name']}\n{_wrapped(summary(facts.report), 2)}"
    head += _wrapped(timing(facts), 2)
    return head + "".join(f"\n{title}\n{body}" for title, body in sections.items() if body)


def summary(report: Mapping[str, Any]) -> str:
    before, after, target = report["cost_before"], report["cost_after"], report["target"]["name"]
    text = f"Predicted cycles on {target}: {before:,.0f} before, {after:,.0f} after"
    return f"{text}, a speed-up of {before / after:,.2f}." if 0 < after < before else f"{text}."


def timing(facts: Explanation) -> str:
    """The measured time beside the predicted one, or "" if none was measured."""
    if facts.measured is None:
        return ""
    time, cycles = duration(facts.measured, facts.unit), facts.report["cost_after"]
    if facts.hertz is None:
        how = "Simulated" if facts.unit == "cycles" else "Measured"
        return f"{how}: {time}. Predicted: {cycles:,.0f} cycles."
    predicted = duration(cycles / facts.hertz, "seconds")
    return (
        f"Measured: {time}. Predicted: {predicted}, at this machine's {facts.hertz / 1e9:.1f} GHz."
    )


def growth(facts: Explanation) -> str:
    sentences = [
        f"The {name} e-graph went from {sizes[0]:,} to {sizes[-1]:,} nodes in"
        f" {len(sizes) - 1} iteration{'s' * (len(sizes) != 2)}."
        for name, sizes in facts.report["growth"].items()
        if len(sizes) > 1
    ]
    if (stop := facts.report["stop_reason"]) != "saturated":
        sentences.append(f"Saturation stopped at the {stop}, so a cheaper program may exist.")
    if facts.rules and facts.rules[0]["nodes made"]:
        sentences.append(f"The rule that made the most nodes is {facts.rules[0]['rule']}.")
    return " ".join(sentences) or "No rule added anything."


def tuning(facts: Explanation) -> str:
    best = facts.best_trial
    if best is None:
        return f"None of {len(facts.trials)} trials succeeded."
    time, configs = duration(best.measured or 0, facts.unit), [t.config for t in facts.trials]
    if best.config not in configs:
        return f"The best of {len(configs)} trials, put together kernel by kernel, took {time}."
    number = configs.index(best.config) + 1
    return f"The best of {len(configs)} trials was number {number}, which took {time}."


def failures(facts: Explanation) -> list[dict[str, Any]]:
    return [
        {"trial": number, "status": trial.status, "cause": trial.message}
        for number, trial in enumerate(facts.trials, 1)
        if trial.status != "ok"
    ]


def more(count: int) -> str:
    return f"And {count:,} more, which --json lists."


def _decisions(decisions: Sequence[Decision]) -> str:
    text, place = "", None
    for decision in decisions[:_MOST_DECISIONS]:
        if decision["at"] != place:
            place = decision["at"]
            text += f"  {place}\n"
        text += _wrapped(decision["what"], 4)
        if rules := decision.get("rules"):
            text += _wrapped(f"rules: {', '.join(rules)}", 4)
        text += table_text(decision.get("table", ()), 6)
    if len(decisions) > _MOST_DECISIONS:
        text += _wrapped(more(len(decisions) - _MOST_DECISIONS), 2)
    return text


def _wrapped(text: str, indent: int) -> str:
    lines = textwrap.wrap(text, WIDTH - indent, break_long_words=False, break_on_hyphens=False)
    return "".join(f"{' ' * indent}{line}\n" for line in lines)
