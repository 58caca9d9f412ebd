"""Reading a value, however a person or a tuning library spells it: "16" and 16.0 are 16."""

import math
import re
from collections.abc import Mapping
from numbers import Real
from operator import index

from tilesat.errors import Infeasible, InputError, unknown
from tilesat.options import Choice

_WHOLE = re.compile(r"[+-]?[0-9]+(?:[_,][0-9]{3})*(?:\.0*)?|[0-9](?:\.[0-9]+)?[eE]\+?[0-9]{1,2}")
_TRUTH = {"true": True, "yes": True, "on": True, "1": True}
_TRUTH |= {"false": False, "no": False, "off": False, "0": False}


def as_integer(value: object) -> int | None:
    if isinstance(value, str):
        text = value.strip().lower()
        if len(text) > 40 or not _WHOLE.fullmatch(text):
            return None
        text = text.replace(",", "")
        return as_integer(float(text)) if "e" in text else int(text.partition(".")[0])
    if isinstance(value, Real) and not isinstance(value, bool) and value % 1 == 0:
        return index(math.floor(value))
    return None


def _as_truth(value: object) -> bool | None:
    return _TRUTH.get(str(value).strip().lower())


def truth(name: str, value: object) -> bool:
    if (found := _as_truth(value)) is None:
        raise InputError(f"{name} must be True or False, not {value!r}")
    return found


def listed_choice(knobs: Mapping[str, tuple[Choice, ...]], knob: str, value: object) -> Choice:
    """For a knob that takes only the values that it lists."""
    if knob not in knobs:
        raise unknown("knob", knob, knobs)
    choices = knobs[knob]
    if type(value) is type(choices[0]) and value in choices:
        return choices[choices.index(value)]
    number, switch, text = as_integer(value), _as_truth(value), str(value).strip().lower()
    for choice in choices:
        spelled = (
            switch if isinstance(choice, bool) else number if isinstance(choice, int) else text
        )
        if spelled == (choice.lower() if isinstance(choice, str) else choice):
            return choice
    # A size that this space lacks is a fair question with no answer; anything else is a slip.
    is_size = number is not None and any(type(choice) is int for choice in choices)
    is_switch = switch is not None and isinstance(choices[0], bool)
    error = Infeasible if is_size or is_switch else InputError
    raise error(f"{knob} cannot be {value!r}; its choices are {', '.join(map(str, choices))}")
