"""What knobs and reports call a stage."""

import re
from collections import Counter, defaultdict

from xdsl.ir import Operation

from tilesat.egraph.sites.survey import Site, Survey
from tilesat.ir.location import where


def place_of(op: Operation) -> str:
    return " ".join(filter(None, (where(op), op.name)))


def stage_names(survey: Survey) -> list[str]:
    """`matmul` where that is enough; else `layer.matmul`, `matmul_2` or `layer.matmul_2`."""
    stems = [(_plain(site.function), _stem(site)) for site in survey.site_of]
    functions: defaultdict[str, set[str]] = defaultdict(set)
    for function, stem in stems:
        functions[stem].add(function)
    totals, seen = Counter(stems), Counter[tuple[str, str]]()
    names = []
    for function, stem in stems:
        seen[function, stem] += 1
        prefix = f"{function}." if len(functions[stem]) > 1 else ""
        suffix = f"_{seen[function, stem]}" if totals[function, stem] > 1 else ""
        names.append(prefix + stem + suffix)
    return names


def _stem(site: Site) -> str:
    """The op's name, or for a generic that of its result. It never ends like an ordinal."""
    if site.is_nest:
        return "loops"
    stem = site.op.name.removeprefix("linalg.")
    if stem == "generic" and site.op.results:
        stem = site.op.results[0].name_hint or stem
    return re.sub(r"_(\d+)$", r"\1", _plain(stem))


def _plain(name: str) -> str:
    return re.sub(r"\W+", "_", name, flags=re.ASCII)
