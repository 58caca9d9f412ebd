"""Loading rules, running egglog, and freezing the result. Only this package imports egglog."""

import os
import sys

EGGLOG_PROCESS = None if "egglog.bindings" in sys.modules else os.getpid()
"""The process that has egglog's thread. If egglog was imported first, a fork may lie between."""

from egglog import bindings  # noqa: E402, F401 (so that it loads in the process noted above)
