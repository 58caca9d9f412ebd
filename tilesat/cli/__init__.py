"""The `tilesat` command. Each subcommand is a module here, loaded only when it is run."""

import sys
from collections.abc import Sequence
from importlib import import_module

from tilesat.cli.outputs import discard_output
from tilesat.cli.overwriting import protect_inputs
from tilesat.cli.parser import parse
from tilesat.errors import Error, Infeasible, InputError


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    args = parse(sys.argv[1:] if argv is None else argv)
    try:
        protect_inputs(args)
        import_module(f"tilesat.cli.{args.command}").main(args)
    except Error as error:
        print(f"tilesat: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 3 if isinstance(error, Infeasible) else 1
    except KeyboardInterrupt:
        print("tilesat: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as in `tilesat opt x.mlir | head`
        discard_output()
        return 141
    except OSError as error:  # above all, a full disk
        where = f"{error.filename}: " if error.filename else ""
        print(f"tilesat: error: {where}{error.strerror or error}", file=sys.stderr)
        return 1
    return 0
