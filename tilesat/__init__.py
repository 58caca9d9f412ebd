"""An equality-saturation optimizer for MLIR."""

from tilesat.api import Candidate, Space, explore, optimize
from tilesat.api.rules import equal, prove
from tilesat.errors import Error, Infeasible, InputError
from tilesat.tuning import tune
from tilesat.version import VERSION

__version__ = VERSION
__all__ = [
    "Candidate",
    "Error",
    "Infeasible",
    "InputError",
    "Space",
    "equal",
    "explore",
    "optimize",
    "prove",
    "tune",
]
