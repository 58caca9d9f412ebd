"""`tilesat opt`: write the cheapest program, in one of several forms."""

import json
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tilesat.api import pipeline
from tilesat.api.source import Source
from tilesat.api.space import Candidate
from tilesat.cli import inputs
from tilesat.cli.outputs import emit, emit_json, note
from tilesat.cli.overwriting import require_ours, write_folder
from tilesat.errors import Infeasible, InputError
from tilesat.ir.limits import deep_stack
from tilesat.ir.reading import split_input
from tilesat.text import write_bytes

SEPARATOR = "// -----\n"
_FOR_CPUS = ("llvm", "object", "transform")


def main(args: Namespace) -> None:
    if args.split_input_file:
        _optimize_parts(args)
        return
    if args.emit == "object":
        _check_object_name(args.output)
    best = inputs.best(args, trace=args.emit in ("egraph", "dot"))
    if args.emit in _FOR_CPUS and pipeline.is_wse(best._space._options):
        raise InputError(f"--emit {args.emit} needs a cpu target; for a wse there is --emit csl")
    write: Callable[[], None]
    if args.emit == "csl":
        write = partial(_emit_files, _csl(best), args.output)
    elif args.emit == "object":
        write = partial(_emit_object, *best.object_file(), args.output)
    else:
        write = partial(emit, _text(best, args), args.output)
    if args.report:  # before the output, which is replaced only once nothing else can fail
        emit_json(best.report, args.report)
    write()


def _check_object_name(path: Path | None) -> None:
    if path is None or str(path) == "-" or not path.name or path.suffix.lower() == ".h":
        raise InputError(
            "--emit object writes two files; give -o NAME.o, and NAME.h goes beside it"
        )
    require_ours(path.with_suffix(".h"), b"/* Written by tilesat ")


def _emit_object(code: bytes, header: str, path: Path) -> None:
    write_bytes(path, code)
    emit(header, path.with_suffix(".h"))


def _text(best: Candidate, args: Namespace) -> str:
    if args.emit == "mlir":
        return best.mlir
    if args.emit == "llvm":
        from tilesat.native.kernel import llvm_text

        return llvm_text(best._output.module, best._space._options)

    if args.emit == "transform":
        return _transform(best)

    from tilesat.explain import egraphs

    graph = egraphs.serialize(best._space._saturated.graphs, args.graph)
    if args.emit == "dot" or (args.output and args.output.suffix.lower() in (".dot", ".gv")):
        return egraphs.to_dot(graph)
    return json.dumps(graph) + "\n"


@deep_stack()
def _transform(best: Candidate) -> str:
    from tilesat.extract.tensors.search import CpuSearch
    from tilesat.lowering.tensors.forced_search import ForcedTiling
    from tilesat.lowering.transform.payload import Payload
    from tilesat.lowering.transform.plans import script_for, script_for_forced

    space, search = best._space, best._space._saturated.search
    if not isinstance(search, CpuSearch | ForcedTiling):
        raise InputError("--emit transform needs a program for a cpu, and this one is PE code")
    payload = Payload(space._source.parse(space._options), search.module)
    if isinstance(search, ForcedTiling):
        return payload.text(script_for_forced(search, payload))
    return payload.text(script_for(best._chosen, payload, space._options.noalias))


def _csl(best: Candidate) -> dict[str, str]:
    if not best.csl:
        raise InputError("--emit csl needs --target wse2 or --target wse3")
    return best.csl


def _emit_files(files: dict[str, str], folder: Path | None) -> None:
    if folder is None or str(folder) == "-":
        emit("".join(f"// ----- {name}\n{text}" for name, text in files.items()))
        return
    write_folder(folder, files)
    note(f"wrote {', '.join(files)} in {folder}")


def _optimize_parts(args: Namespace) -> None:
    """Like mlir-opt, go on after a bad part. A file is written only if every part is good."""
    if args.emit != "mlir" or args.report or args.log:
        raise InputError("--split-input-file writes only MLIR, and takes no --report or --log")
    inputs.options(args)  # a bad option is one error, not one for each part
    source, texts, errors = inputs.source(args), [], []
    for part in split_input("".join(source.pieces())):
        try:
            texts.append(inputs.best(args, Source.from_text(part, source.name)).mlir)
        except (InputError, Infeasible) as error:
            note(f"error: {error}")
            texts.append("")
            errors.append(error)
    if not errors or args.output is None:
        emit(SEPARATOR.join(texts), args.output)
    if errors:
        raise type(errors[0])(f"{len(errors)} of {len(texts)} parts failed")
