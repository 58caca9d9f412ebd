import json

import pytest

from tilesat import InputError
from tilesat.api import report
from tilesat.api.source import Source
from tilesat.options import Options
from tilesat.records import log
from tilesat.tuning.saved import load_config

SOURCE, OPTIONS = Source("// a program", "a.mlir"), Options(target="avx2")
HEADER = report.setting(SOURCE, OPTIONS)
TRIALS = [
    log.Trial({"m": 8}, "a", 100.0, 0.5, "ok"),
    log.Trial({"m": 16}, "b", 110.0, None, "crash", "größe"),
    log.Trial({"m": 32}, "c", 120.0, 0.25, "ok"),
]


def resume(path, header):
    if found := log.read(path):
        log.require_same(path, found.header, header, "name another log")
    log.prepare(path, header)
    return found.trials if found else []


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "run.jsonl"
    assert resume(path, HEADER) == []
    for trial in TRIALS:
        log.append(path, trial)
    return path


def test_a_log_cut_at_any_byte_keeps_every_whole_trial_and_goes_on(path):
    data = path.read_bytes()
    header = data.index(b"\n")
    for end in [*range(0, header, 37), *range(header - 2, len(data) + 1)]:
        path.write_bytes(data[:end])
        whole = max(data[: end + 1].count(b"\n") - 1, 0)
        assert resume(path, HEADER) == TRIALS[:whole]
        assert data.startswith(path.read_bytes())
        assert path.read_bytes().endswith(b"\n")


def test_a_tail_of_zeros_after_a_power_cut_is_dropped(path):
    data = path.read_bytes()
    path.write_bytes(data + bytes(100))
    assert resume(path, HEADER) == TRIALS
    assert path.read_bytes() == data


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_log_saved_on_windows_resumes(path, encoding):
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert load_config(path, SOURCE, OPTIONS) == {"m": 32}
    assert resume(path, HEADER) == TRIALS
    log.append(path, TRIALS[0])
    assert resume(path, HEADER) == [*TRIALS, TRIALS[0]]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (Source("// another", "b.mlir"), OPTIONS, "another program than b.mlir"),
        (SOURCE, Options(target="avx512"), "another target"),
        (SOURCE, Options(target="avx2", fast_math=True), "fast_math=False, not True"),
    ],
)
def test_a_log_of_something_else_is_refused_and_left_whole(path, source, options, message):
    path.write_bytes(data := path.read_bytes() + b'{"torn')
    with pytest.raises(InputError, match=message):
        resume(path, report.setting(source, options))
    with pytest.raises(InputError, match=message):
        load_config(path, source, options)
    assert path.read_bytes() == data


def test_a_field_that_a_target_gains_refuses_no_log(path):
    header = {**HEADER, "target": {**HEADER["target"], "new": 1, "costs": {"fork": 1}}}
    assert resume(path, header) == TRIALS


def test_the_program_may_be_renamed(path):
    assert load_config(path, Source(SOURCE.text, "moved.mlir"), OPTIONS) == {"m": 32}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 2, "source"', '"format": 3, "source"', ":1: the log has format 3"),
        ('"options"', '"lost"', ":1: the header is damaged"),
        ('"measured": 0.5', '"measured": "0.5"', ":2: this line is not a trial"),
        ('"measured": 0.5', '"measured": NaN', ":2: this line is not a trial"),
        ('{"config": {"m": 16}', "{", ":3: this line is not a trial"),
        ('"measured": 0.25,', '"measured": 0.25,,', ":4: this line is not a trial"),
        ("tilesat-tuning-log", "notes", ":1: this is not a tuning log"),
    ],
)
def test_damage_is_named_and_nothing_is_written(path, old, new, message):
    path.write_text(text := path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        resume(path, HEADER)
    assert path.read_text() == text


@pytest.mark.parametrize("text", ["my notes", '{"m": 8}', "{" * 2])
def test_a_file_of_one_line_is_not_taken_for_a_torn_header(path, text):
    path.write_text(text)
    with pytest.raises(InputError, match="not a tuning log"):
        resume(path, HEADER)
    assert path.read_text() == text


@pytest.mark.parametrize("saved", [{"m": 8}, {"format": 1, "config": {"m": 8}}])
def test_a_config_or_a_report_gives_pins(path, saved):
    path.write_bytes(json.dumps(saved, indent=2).encode("utf-16"))
    assert load_config(path, SOURCE, OPTIONS) == {"m": 8}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"m": 8,,}', ":2: not JSON"),
        ("[8]", "a config is a JSON object"),
        ('{"format": 9, "config": {}}', "format 9"),
    ],
)
def test_a_bad_config_is_named(path, text, message):
    path.write_text(text)
    with pytest.raises(InputError, match=message):
        load_config(path, SOURCE, OPTIONS)
