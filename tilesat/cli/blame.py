"""Which rules made `tilesat run --check` fail."""

from tilesat.api.blame import blame
from tilesat.api.space import Candidate, Space
from tilesat.errors import Error
from tilesat.options import Options
from tilesat.tuning.bench import Bench, Program, Workload
from tilesat.worker import Worker


def blame_check(best: Candidate, workload: Workload) -> str:
    """A clause for the end of the error. Each try has its own process, since it may crash."""
    space = best._space
    outcomes = {Program.of(best).digest(): True}

    def fails(options: Options) -> bool:
        try:
            program = Program.of(Space(space._source, options).best())
        except Error:
            return True
        if program.digest() not in outcomes:
            outcomes[program.digest()] = _fails(program, workload)
        return outcomes[program.digest()]

    if not fails(space._options):  # only with its pins, which another set of rules may not have
        return ""
    matched = [name for name, count in best.report["matches"].items() if count]
    rules = blame(space._options, matched, fails)
    return f"; it passes without {rules}" if rules else ""


def _fails(program: Program, workload: Workload) -> bool:
    with Worker(Bench) as worker:
        try:
            worker.call("load", workload)
            worker.call("compile", program)
            return bool(worker.call("check"))
        except Error:
            return True
