"""The version of what users store, and the one step that brings an earlier one up to it.

Logs, reports, configs and target files share a format number. Nothing outside this file knows an
earlier format.
"""

from typing import Any

from tilesat.errors import InputError

FORMAT = 2
_SIZE_IN_FORMAT_1 = 24  # that every dynamic axis was timed with


def check_format(version: object, what: str) -> None:
    if type(version) is not int or not 1 <= version <= FORMAT:
        raise InputError(
            f"{what} has format {version!r}, and this tilesat reads formats 1 to {FORMAT}; "
            "upgrade tilesat"
        )


def log_header(header: dict[str, Any], what: str) -> dict[str, Any]:
    """The first line of a tuning log, in today's format."""
    check_format(header.get("format"), what)
    if header["format"] == 1 and isinstance(measure := header.get("measure"), dict):
        header = {**header, "measure": {**measure, "sizes": [_SIZE_IN_FORMAT_1]}}
    return {**header, "format": FORMAT}
