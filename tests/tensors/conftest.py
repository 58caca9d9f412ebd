import pytest

from tests.support.tensors import small_caches


@pytest.fixture(scope="session")
def target(tmp_path_factory):
    return small_caches(tmp_path_factory.mktemp("targets"))
