"""Reading a config back: from a JSON object of knobs, a report, or a tuning log."""

import json
from pathlib import Path

from tilesat import stored
from tilesat.api.recorded import log_header
from tilesat.api.source import Source
from tilesat.errors import InputError
from tilesat.options import Config, Options
from tilesat.records import log
from tilesat.text import read_text


def load_config(path: Path, source: Source, options: Options) -> Config:
    """The pins in `path`. A log must be of this program, target and options."""
    text = read_text(path)
    if log.is_log(text):
        found = log.parse(text, path)
        log.require_same(path, found.header, log_header(source, options), "pass the same ones")
        if (best := found.best()) is None:
            raise InputError(f"{path}: no trial in it succeeded; run `tilesat tune` on it")
        return best.config
    if not text.strip():
        raise InputError(f"{path}: it is empty")
    try:
        data = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not JSON: {error.msg}") from None
    except (ValueError, RecursionError):
        data = None
    if not isinstance(data, dict):
        raise InputError(f'{path}:1: a config is a JSON object, {{"knob": value, ...}}')
    if not isinstance(data.get("config"), dict):
        return stored.config(data)
    stored.check_format(version := data.get("format", stored.FORMAT), f"{path}:1: the report")
    return stored.config(data["config"], version)
