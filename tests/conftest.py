import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.llvm import LLVM

os.environ["TILESAT_CACHE"] = "off"  # the tests of the cache name folders of their own

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("llvm") and not LLVM:
        pytest.skip("needs LLVM 22 as an oracle: apt-get install mlir-22-tools clang-22")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every oracle, so there a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("TILESAT_NO_SKIPS"):
        report.outcome = "failed"
    return report
