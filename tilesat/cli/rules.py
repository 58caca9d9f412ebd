"""`tilesat rules`: list every rule with its equation."""

from argparse import Namespace
from itertools import groupby

from tilesat.api.values import check_options
from tilesat.cli import inputs
from tilesat.cli.outputs import emit, emit_json
from tilesat.egraph.listing import all_rules, check_rules
from tilesat.errors import unknown


def main(args: Namespace) -> None:
    options = check_options(rules=args.rules, dialects=inputs.dialects(args))
    check_rules(options)
    rules = all_rules(options)
    graphs = list(dict.fromkeys(rule.graph for rule in rules))
    if args.graph is not None and args.graph not in graphs:
        raise unknown("graph", args.graph, graphs)
    rules = [rule for rule in rules if args.graph in (None, rule.graph)]
    rules.sort(key=lambda rule: (graphs.index(rule.graph), rule.is_users, rule.family))
    if args.json:
        emit_json([rule._asdict() | {"is_on": rule.is_on(options.rules)} for rule in rules])
        return
    sections = []
    for (graph, family), group in groupby(rules, lambda rule: (rule.graph, rule.family)):
        rows = {r.name + " (off)" * (not r.is_on(options.rules)): r.equation for r in group}
        width = max(map(len, rows))
        lines = (f"  {name:{width}}  {equation}\n" for name, equation in rows.items())
        sections.append(f"{graph}: {family}\n{''.join(lines)}")
    emit("\n".join(sections))
