"""Running a folder's own host script, with the simulator standing in for the SDK."""

import json
import runpy
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilesat.csl.simulator.commands import Compilation, read_commands
from tilesat.csl.simulator.compiling import Compiled, check
from tilesat.csl.simulator.runtime import MemcpyDataType, MemcpyOrder, Runtime
from tilesat.errors import Error, InputError
from tilesat.text import read_text

_COPY_KEYWORDS = ("streaming", "data_type", "order", "nonblock")
_Built = dict[Path, tuple[Compilation, Compiled]]
"""What has been compiled, by the folder that `cslc` would have written it to."""


class _Folder(Mapping[str, str]):
    """CSL files by their paths from a folder, read when they are imported."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __getitem__(self, name: str) -> str:
        if "\0" in name or not (self._folder / name).is_file():
            raise KeyError(name)
        return read_text(self._folder / name)

    def __iter__(self) -> Iterator[str]:
        return (path.name for path in sorted(self._folder.glob("*.csl")))

    def __len__(self) -> int:
        return len(list(iter(self)))


def run_folder(folder: Path | str, arch: str | None = None, seed: int | None = None) -> int:
    """Do each `cslc` and `cs_python` command of the folder in turn, and give the exit status.

    The scripts run in this process. They work in a temporary folder that has links to the
    folder's files, beside the compiler's `out.json`.
    """
    folder = Path(folder).resolve()
    commands = read_commands(folder, arch)
    outputs = {Path(each.output).parts[:1] for each in commands if isinstance(each, Compilation)}
    built: _Built = {}
    with tempfile.TemporaryDirectory(prefix="tilesat-") as name:
        work = Path(name).resolve()
        for path in folder.iterdir():
            if (path.name,) not in outputs:
                (work / path.name).symlink_to(path)
        for command in commands:
            if isinstance(command, Compilation):
                _compile(command, folder, work, built)
                continue
            if not (script := folder / command[0]).is_file():
                raise InputError(f"{script}: there is no such host script")
            with chdir(work), _as_main(script, command[1:]), _sdk(built, seed):
                if status := _run_script(script):
                    return status
    return 0


def _compile(command: Compilation, folder: Path, work: Path, built: _Built) -> None:
    compiled = check(_Folder(folder), command.arch, command.params, command.layout, command.colors)
    command.check(compiled)
    output = (work / command.output).resolve()
    if work not in output.parents:
        raise InputError(f"{command.script}: cslc's -o has to name a folder inside this one")
    output.mkdir(parents=True, exist_ok=True)
    params = {param: str(value) for param, value in command.params.items()}
    text = json.dumps({"params": params, "colors": command.colors})
    (output / "out.json").write_text(text, "utf-8")
    built[output] = command, compiled


def _run_script(script: Path) -> int:
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as exit:
        if isinstance(exit.code, int | None):
            return exit.code or 0
        print(exit.code, file=sys.stderr)
        return 1
    except Error:
        raise
    except Exception:  # the script's own failure, reported as Python would
        traceback.print_exc()
        return 1
    return 0


@contextmanager
def _as_main(script: Path, arguments: list[str]) -> Iterator[None]:
    argv, path = sys.argv, sys.path
    sys.argv, sys.path = [str(script), *arguments], [str(script.parent), *path]
    try:
        yield
    finally:
        sys.argv, sys.path = argv, path


def _needing(method: Callable[..., Any], keywords: tuple[str, ...]) -> Callable[..., Any]:
    """The SDK has no defaults for these, so a script that leaves one out would fail there."""

    def strict(*arguments: Any, **given: Any) -> Any:
        if missing := [keyword for keyword in keywords if keyword not in given]:
            raise InputError(f"the SDK's {method.__name__}() needs {missing[0]}=")
        return method(*arguments, **given)

    return strict


@contextmanager
def _sdk(built: _Built, seed: int | None) -> Iterator[None]:
    """Make the SDK's modules importable for a while."""
    runtimes: dict[Path, Runtime] = {}

    def output(bindir: str) -> Path:
        if (path := Path(bindir).resolve()) not in built:
            raise InputError(f"no cslc command before this script has -o {bindir}")
        return path

    class Debugger:
        def __init__(self, bindir: str, cmaddr: str | None = None) -> None:
            self._output = output(bindir)

        def read_trace(self, x: int, y: int, key: str) -> list[Any]:
            """The coordinates are the fabric's."""
            west, north = built[self._output][0].offsets
            return runtimes[self._output].read_trace(x - west, y - north, key)

    class SdkRuntime(Runtime):
        def __init__(self, bindir: str, cmaddr: str | None = None, **settings: Any) -> None:
            if cmaddr:
                raise InputError("the simulator cannot connect to a machine; leave out --cmaddr")
            super().__init__(built[output(bindir)][1], seed)
            runtimes[output(bindir)] = self

        memcpy_h2d = _needing(Runtime.memcpy_h2d, _COPY_KEYWORDS)
        memcpy_d2h = _needing(Runtime.memcpy_d2h, _COPY_KEYWORDS)
        launch = _needing(Runtime.launch, ("nonblock",))

    contents: dict[str, dict[str, Any]] = {
        "cerebras": {},
        "cerebras.sdk": {},
        "cerebras.sdk.sdk_utils": {f.__name__: f for f in (memcpy_view, input_array_to_u32)},
        "cerebras.sdk.debug": {},
        "cerebras.sdk.debug.debug_util": {"debug_util": Debugger},
        "cerebras.sdk.runtime": {},
        "cerebras.sdk.runtime.sdkruntimepybind": {
            kind.__name__: kind for kind in (SdkRuntime, MemcpyDataType, MemcpyOrder)
        },
    }
    earlier = {name: sys.modules[name] for name in contents if name in sys.modules}
    for name, members in contents.items():
        module = sys.modules[name] = ModuleType(name)
        vars(module).update(members, __path__=[])
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, module)
    try:
        yield
    finally:
        for name in contents:
            del sys.modules[name]
        sys.modules.update(earlier)


def memcpy_view(words: NDArray[Any], dtype: Any) -> NDArray[Any]:
    """The narrow values in the lower bits of each 32-bit word."""
    view: NDArray[Any] = words.view(dtype)[..., :: 4 // np.dtype(dtype).itemsize]
    return view


def input_array_to_u32(np_arr: NDArray[Any], sentinel: Any, fast_dim_sz: int) -> NDArray[np.uint32]:
    """16-bit values as words. With a sentinel, the upper half holds the position in the row."""
    flat = np.ascontiguousarray(np_arr).ravel()
    if flat.itemsize == 4:
        return flat.view(np.uint32)
    words = flat.view(np.uint16).astype(np.uint32)
    if sentinel is not None:
        words |= np.arange(words.size, dtype=np.uint32) % fast_dim_sz << 16
    return words
