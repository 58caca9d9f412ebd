"""`tilesat opt`: write the cheapest program, in one of several forms."""

import json
from argparse import Namespace
from pathlib import Path

from tilesat.api import pipeline
from tilesat.api.source import Source
from tilesat.api.space import Candidate
from tilesat.cli import inputs
from tilesat.cli.outputs import emit, emit_json, note
from tilesat.cli.overwriting import write_folder
from tilesat.errors import Infeasible, InputError
from tilesat.ir.reading import split_input

SEPARATOR = "// -----\n"


def main(args: Namespace) -> None:
    if args.split_input_file:
        _optimize_parts(args)
        return
    best = inputs.best(args, trace=args.emit in ("egraph", "dot"))
    result = _csl(best) if args.emit == "csl" else _text(best, args)
    if args.report:  # before the output, which is replaced only once nothing else can fail
        emit_json(best.report, args.report)
    if isinstance(result, str):
        emit(result, args.output)
    else:
        _emit_files(result, args.output)


def _text(best: Candidate, args: Namespace) -> str:
    if args.emit == "mlir":
        return best.mlir
    if args.emit == "llvm":
        if pipeline.is_wse(best._space._options):
            raise InputError("--emit llvm needs a cpu target; for a wse there is --emit csl")

        from tilesat.native.kernel import llvm_text

        return llvm_text(best._output.module, best._space._options)

    from tilesat.explain import egraphs

    graph = egraphs.serialize(best._space._saturated.graphs, args.graph)
    if args.emit == "dot" or (args.output and args.output.suffix.lower() in (".dot", ".gv")):
        return egraphs.to_dot(graph)
    return json.dumps(graph) + "\n"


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
