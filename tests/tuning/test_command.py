import subprocess
import tempfile

import pytest

from tilesat import InputError
from tilesat.tuning import command
from tilesat.tuning.bench import Program
from tilesat.worker import Failure

PROGRAM = Program("// 0.25\n", {"layout.csl": "3 ms"})


def measure(line, timeout=60):
    return command.measure(line, PROGRAM, {"m": 16}, timeout)


@pytest.mark.parametrize("word", ["{file}", "'{file}'", '"{file}"'])
def test_a_path_stays_one_word_and_is_never_run(word):
    path = """/tmp/it's a "$(echo no)" `echo no`; {dir} \\ x"""
    line = command.substitute(f"printf %s {word}", {"file": path})
    assert subprocess.check_output(line, shell=True, text=True) == path


def test_other_braces_are_left_alone():
    line = "awk '{print $2}' {file} ${file}"
    assert command.substitute(line, {"file": "x"}) == "awk '{print $2}' x ${file}"


def test_the_last_line_is_the_time(tmp_path, monkeypatch):
    folder = tmp_path / "my files"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    assert measure("echo building; cut -c4- {file}") == 0.25
    assert measure("cat {dir}/layout.csl") == 0.003
    assert measure("tr -cd 0-9 < {config}") == 16
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("echo no licence >&2; exit 3", "error", "exited with status 3: no licence"),
        ("echo fast", "error", "must be its seconds, not 'fast'"),
        ("echo -1", "error", "must be its seconds"),
        ("kill -SEGV $$", "crash", "Segmentation fault"),
    ],
)
def test_a_failure_has_a_status_and_a_cause(line, status, message):
    with pytest.raises(Failure, match=message) as failure:
        measure(line)
    assert failure.value.status == status


def test_a_hang_is_given_up():
    with pytest.raises(Failure) as failure:
        measure("sleep 600 | cat", timeout=0.1)
    assert failure.value.status == "timeout"


def test_a_command_that_cannot_work_is_bad_input():
    with pytest.raises(InputError, match="cannot be run"):
        measure("./no-such-script {file}")
    with pytest.raises(InputError, match=r"must hold \{file\}"):
        command.check("make time")
